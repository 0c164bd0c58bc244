"""The widths of a variational fit's credible intervals, relative to those of MCMC."""

import warnings

import numpy as np
from common import MODELS, parse_arguments, publish_table

import bnpcopula as bnp

TRUTH = bnp.datasets.SkewNormalMixture(2)


def compute_widths(fit: bnp.Fit) -> dict[str, np.ndarray]:
    bands = {
        "Density": fit.band(fit.pdf(TRUTH.sample(200, seed=1), per_draw=True)),
        "Mean": fit.band(fit.mean(per_draw=True)),
        "95% quantile": fit.band(fit.quantile(0.95, per_draw=True)),
        "Kendall's tau": fit.dependence()["kendall_tau"],
    }
    return {name: (band["upper"] - band["lower"]).to_numpy() for name, band in bands.items()}


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    data, table = TRUTH.sample(3000), []
    for name in MODELS[: 1 if arguments.quick else None]:
        model = getattr(bnp, name)()
        mcmc = compute_widths(model.fit(data, thin=4 if arguments.quick else 16))
        variational = compute_widths(model.fit(data, method="variational"))
        table.append(
            {"Model": name} | {k: f"{np.median(variational[k] / mcmc[k]):.2f}" for k in variational}
        )
    publish_table("variational_intervals", table, arguments.quick)


if __name__ == "__main__":
    main()
