"""A million rows of 5 columns: variational fits, MCMC and scikit-learn, each in a new process."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    MODELS,
    get_peak_gigabytes,
    parse_arguments,
    publish_table,
    run_in_new_process,
    time_call,
)
from scipy import special, stats
from sklearn.mixture import BayesianGaussianMixture

import bnpcopula as bnp

TRUTH = bnp.datasets.SkewNormalMixture(5)
HELD_OUT = TRUTH.sample(20_000, seed=1)
LENGTH = {"warmup": 30, "draws": 10, "thin": 1}
TIMEOUT_FACTOR = 4
"""scikit-learn's timeout, as a multiple of the time of the first variational fit."""


def format_row(
    model: str, method: str, seconds: float, scores: np.ndarray, path: Path | None
) -> dict:
    result = {
        "Model": model,
        "Method": method,
        "Seconds": round(seconds),
        "Peak memory (GB)": f"{get_peak_gigabytes():.2f}",
        "Loss (nats a row)": f"{np.mean(np.log(TRUTH.pdf(HELD_OUT)) - scores):.4f}",
        "File (MB)": f"{path.stat().st_size / 1e6:.0f}" if path else "",
    }
    print(result, file=sys.stderr)
    return result


def measure_fit(name: str, method: str, rows: int, directory: Path) -> dict:
    warnings.simplefilter("ignore")
    data, path = pd.DataFrame(TRUTH.sample(rows)).add_prefix("x"), directory / f"{method}.nc"
    if name == "CopulaRegression":
        data[["a", "b"]] = np.random.default_rng(1).integers([2, 5], size=(rows, 2))
        model, settings = bnp.CopulaRegression(["a", "b"]), {"warmup": 4, "draws": 4}
    elif method == "mcmc":
        model, settings = getattr(bnp, name)(), LENGTH | {"start": bnp.load(directory / "start.nc")}
    else:
        model, settings = getattr(bnp, name)(), {}
    seconds, fit = time_call(lambda: model.fit(data, method=method, **settings))
    fit.save(path)
    if method == "variational":
        fit.save(directory / "start.nc", include_data=False)
    else:
        method = f"MCMC, {settings['warmup'] + settings['draws']} sweeps"
    return format_row(name, method, seconds, fit.logpdf(HELD_OUT), path)


def measure_peer(components: int, rows: int, timeout: float, target_loss: float) -> dict:
    """Fit scikit-learn's mixture until it converges, reaches `target_loss` or exceeds `timeout`.

    Return its table row. Its `score_samples` is not a normalised density, so the density is
    computed from the fitted parameters.
    """
    warnings.simplefilter("ignore")
    data, seconds, steps = TRUTH.sample(rows), 0.0, 0
    mixture = BayesianGaussianMixture(
        n_components=components, max_iter=10, warm_start=True, random_state=0
    )
    while True:
        seconds += time_call(lambda: mixture.fit(data))[0]
        steps += mixture.n_iter_
        normals = map(stats.multivariate_normal, mixture.means_, mixture.covariances_, strict=True)
        log_densities = np.column_stack([normal.logpdf(HELD_OUT) for normal in normals])
        scores = special.logsumexp(log_densities, axis=1, b=mixture.weights_)
        result = format_row(
            f"scikit-learn, {components} components", f"{steps} steps", seconds, scores, None
        )
        if (
            mixture.converged_
            or seconds > timeout
            or float(result["Loss (nats a row)"]) <= target_loss
        ):
            return result


def main() -> None:
    arguments = parse_arguments(__doc__)
    rows, table = 20_000 if arguments.quick else 1_000_000, []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for model in MODELS[: 1 if arguments.quick else None]:
            table += [
                run_in_new_process(measure_fit, model, m, rows, directory)
                for m in ("variational", "mcmc")
            ]
        if not arguments.quick:
            table.append(
                run_in_new_process(measure_fit, "CopulaRegression", "mcmc", rows, directory)
            )
    stopping_criteria = TIMEOUT_FACTOR * table[0]["Seconds"], float(table[0]["Loss (nats a row)"])
    table += [
        run_in_new_process(measure_peer, components, rows, *stopping_criteria)
        for components in (16, 32)
    ]
    publish_table("million", table, arguments.quick)


if __name__ == "__main__":
    main()
