"""How often 90% credible intervals contain the true value, over simulated data sets."""

import warnings

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from common import parse_arguments, publish_table
from scipy import stats

import bnpcopula as bnp

ROWS = 500
LENGTH = {"chains": 2, "warmup": 600, "draws": 100, "thin": 16, "progress": False}
MARGINS = stats.gamma(3), stats.lognorm(0.5)
COPULAS = {
    "Gumbel": pv.Bicop(family=pv.BicopFamily.gumbel, parameters=np.array([[2.0]])),
    "t": pv.Bicop(family=pv.BicopFamily.student, parameters=np.array([[0.5**0.5], [4.0]])),
}
TAILS = [0.99, 0.999]


def apply_margin_quantiles(u: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [margin.ppf(column) for margin, column in zip(MARGINS, u.T, strict=True)]
    )


def compute_central_truths(copula: pv.Bicop) -> dict[str, float]:
    return {
        "Kendall's tau": copula.tau,
        "conditional median": MARGINS[1].ppf(copula.hinv1(np.array([[0.75, 0.5]])))[0],
        "95% quantile": MARGINS[0].ppf(0.95),
    }


def compute_central_bands(fit: bnp.Fit) -> list[pd.DataFrame]:
    first_margin = fit.marginal(["x0"])
    return [
        fit.dependence()["kendall_tau"].drop(columns="error"),
        fit.curve("x1", "x0", at=MARGINS[0].ppf(0.75)),
        first_margin.band(first_margin.quantile(0.95, per_draw=True)),
    ]


def measure_coverage(model: str, family: str, count: int, central: bool) -> list[dict]:
    copula, corners = COPULAS[family], np.column_stack([TAILS, TAILS])
    truths = compute_central_truths(copula) if central else {}
    joint = 1 - corners.sum(axis=1) + copula.cdf(corners)
    truths |= {f"joint exceedance of {100 * q:g}%": p for q, p in zip(TAILS, joint, strict=True)}
    bands = []
    for seed in range(count):
        uniforms = np.random.default_rng(seed).random((ROWS, 2))
        data = apply_margin_quantiles(np.column_stack([uniforms[:, 0], copula.hinv1(uniforms)]))
        fit = getattr(bnp, model)().fit(data, seed=seed, **LENGTH)
        tails = fit.band(fit.exceedance(apply_margin_quantiles(corners), per_draw=True))
        bands.append(np.vstack([*(compute_central_bands(fit) if central else []), tails]))
    return [
        {
            "Model": model,
            "Copula": family,
            "Quantity": name,
            "Truth": f"{truth:.3g}",
            "Bias": f"{estimate.mean() / truth - 1:+.0%}",
            "Coverage": f"{np.mean((lower <= truth) & (truth <= upper)):.0%}",
        }
        for (name, truth), (estimate, lower, upper) in zip(
            truths.items(), np.transpose(bands, (1, 2, 0)), strict=True
        )
    ]


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    warnings.simplefilter("ignore", bnp.ExtrapolationWarning)
    rows = []
    for model, central in {"GaussianCopulaMixture": True, "BernsteinGaussian": False}.items():
        for family in COPULAS:
            rows += measure_coverage(model, family, 2 if arguments.quick else 100, central)
    publish_table("coverage", rows, arguments.quick)


if __name__ == "__main__":
    main()
