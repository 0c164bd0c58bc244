"""Default fits of every real set by every model: how long they take, and whether they converge."""

import argparse
import sys
import warnings
from pathlib import Path

import joblib
from common import MODELS, parse_arguments, publish_table, run_in_new_process, time_call
from real_sets import REAL_SETS

import bnpcopula as bnp

REGRESSION = "CopulaRegression"
SMALL_ROWS = 4000


def run_default_fit(directory: Path, name: str, model: str) -> tuple[bool, float, float]:
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    data, data_options = REAL_SETS[name].read(directory, name)
    covariates = [REAL_SETS[name].covariates.split()] * (model == REGRESSION)
    fit = getattr(bnp, model)(*covariates).fit(data, **data_options, progress=False)
    return fit.converged, fit.diagnostics()["r_hat"].max(), fit.diagnostics()["ess_bulk"].min()


def format_cell(directory: Path, name: str, model: str) -> str:
    seconds, (converged, r_hat, ess) = time_call(
        lambda: run_in_new_process(run_default_fit, directory, name, model)
    )
    text = f"{seconds:.0f} s" if converged else f"**no**: {seconds:.0f} s, {r_hat:.2f}, {ess:.0f}"
    print(name, model, text, file=sys.stderr, flush=True)
    return text


def publish_convergence_table(size: str, arguments: argparse.Namespace) -> None:
    format_cached_cell = joblib.Memory(arguments.keep, verbose=0).cache(format_cell)
    sets = [
        (name, MODELS + [REGRESSION] * bool(real_set.covariates))
        for name, real_set in REAL_SETS.items()
        if (len(real_set.read(arguments.data, name)[0]) > SMALL_ROWS) == (size == "large")
    ]
    table = [
        {"Data": name}
        | {model: format_cached_cell(arguments.data, name, model) for model in models}
        for name, models in sets[: 1 if arguments.quick else None]
    ]
    publish_table(f"convergence_{size}", table, arguments.quick)


def main() -> None:
    arguments = parse_arguments(__doc__, needs_data=True, resumes=True)
    for size in ["small", "large"][: 1 if arguments.quick else None]:
        publish_convergence_table(size, arguments)


if __name__ == "__main__":
    main()
