"""Table 1 of Burda and Prokhorov (2013), with all three density models and scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import MODELS, parse_arguments, publish_table
from peer_estimators import fit_mixture_by_bic
from scoring import fit_short_run, run_tasks

import bnpcopula as bnp

ROWS = [250, 500, 750, 1000, 2000, 3000]
PAPER = {
    "Paper, normal": {
        2: [11.09, 9.86, 9.23, 8.42, 7.79, 7.49],
        3: [38.93, 34.18, 32.07, 29.72, 28.00, 27.46],
        4: [178.77, 175.74, 173.17, 168.58, 160.71, 158.66],
    },
    "Paper, Bernstein": {
        2: [7.31, 7.12, 7.07, 7.00, 6.95, 6.93],
        3: [30.28, 28.06, 27.21, 26.63, 26.06, 25.80],
        4: [155.65, 154.63, 152.83, 150.68, 149.02, 148.43],
    },
}
METHODS = [*MODELS, "BIC mixture"]
CHECKED_CELLS = [(2, 250), (4, 1000)]
CHECKED_SAMPLES = 3


def compute_errors(
    method: str, dim: int, rows: int, sample_count: int, length_factor: int
) -> pd.DataFrame:
    truth, results = bnp.datasets.SkewNormalMixture(dim), []
    for seed in range(sample_count):
        data = truth.sample(rows, seed)
        if method in MODELS:
            length = {"chains": 1, "warmup": 300, "draws": 100, "thin": 8, "seed": seed}
            estimate = fit_short_run(getattr(bnp, method)(), data, length_factor, **length)
        else:
            peer = fit_mixture_by_bic(data)
            estimate = SimpleNamespace(
                logpdf=peer.score_samples, sample=lambda n, seed, peer=peer: peer.sample(n)[0]
            )
        results.append(truth.errors(estimate, 10_000))
    return pd.DataFrame(results)


def main() -> None:
    arguments = parse_arguments(__doc__, resumes=True)
    cells = [(dim, rows) for dim in (2, 3, 4) for rows in ROWS][: 1 if arguments.quick else None]
    sample_count = CHECKED_SAMPLES if arguments.quick else 10
    keys = [(method, *cell, sample_count, 1) for cell in cells[::-1] for method in METHODS]
    checks = [
        (m, *cell, CHECKED_SAMPLES, 10) for cell in CHECKED_CELLS if cell in cells for m in MODELS
    ]
    results = run_tasks(compute_errors, {key: key for key in checks + keys}, arguments.keep)

    def format_error_row(dim: int, rows: int) -> dict:
        row = {"d": dim, "n": f"{rows:,}"}
        row |= {name: f"{errors[dim][ROWS.index(rows)]:.2f}" for name, errors in PAPER.items()}
        for method in METHODS:
            mean = results[method, dim, rows, sample_count, 1].mean()
            row[method] = f"{mean['mad']:.2f} ({mean['kl']:.3f})"
        return row

    def format_length_check_row(
        method: str, dim: int, rows: int, count: int, length_factor: int
    ) -> dict:
        short = results[method, dim, rows, sample_count, 1][:count]
        long = results[method, dim, rows, count, length_factor]
        changes = {
            n.upper(): f"{np.mean(long[n]) / np.mean(short[n]) - 1:+.1%}" for n in ("mad", "kl")
        }
        return {"d": dim, "n": f"{rows:,}", "Model": method} | changes

    publish_table("burda_prokhorov", [format_error_row(*cell) for cell in cells], arguments.quick)
    publish_table("run_length", [format_length_check_row(*key) for key in checks], arguments.quick)


if __name__ == "__main__":
    main()
