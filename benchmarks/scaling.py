"""Time per sweep and peak memory, as the rows and the columns grow, and the paper's longest run."""

import os
import warnings

from common import (
    MODELS,
    get_peak_gigabytes,
    measure_sweep_seconds,
    parse_arguments,
    publish_table,
    run_in_new_process,
    time_call,
)

import bnpcopula as bnp

SIZES = [(10**power, 4) for power in range(3, 7)] + [(10_000, dim) for dim in (2, 10, 50)]
PAPER = {"chains": 1, "warmup": 1000, "draws": 200, "thin": 50}


def measure_sweep(name: str, rows: int, dim: int) -> str:
    data, sweeps = bnp.datasets.SkewNormalMixture(dim).sample(rows), 6 + 4_000_000 // (rows * dim)
    seconds = measure_sweep_seconds(getattr(bnp, name)(), data, os.cpu_count(), sweeps)
    return f"{float(f'{1e3 * seconds:.3g}'):g} ms, {get_peak_gigabytes():.1f} GB"


def time_longest_run() -> dict:
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    data = bnp.datasets.SkewNormalMixture(4).sample(3000)
    (cold, _), (warm, fit) = (
        time_call(lambda: bnp.BernsteinGaussian().fit(data, **PAPER)) for _ in "12"
    )
    return {"Seconds, warm (cold)": f"{warm:.0f} ({cold:.0f})", "Truncation": fit.model.truncation}


def main() -> None:
    arguments = parse_arguments(__doc__)
    table = [
        {"Rows": f"{rows:,}", "Columns": dim}
        | {name: run_in_new_process(measure_sweep, name, rows, dim) for name in MODELS}
        for rows, dim in SIZES[: 1 if arguments.quick else None]
    ]
    publish_table("scaling", table, arguments.quick)
    if not arguments.quick:
        publish_table("longest_run", [run_in_new_process(time_longest_run)], arguments.quick)


if __name__ == "__main__":
    main()
