"""How well the regression recovers known partitions, under a correct and a misspecified copula."""

import warnings

import numpy as np
import pandas as pd
from common import parse_arguments, publish_table
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import bnpcopula as bnp

LEVELS = {"a": 2, "b": 3, "c": 4, "d": 6, "e": 10}
TRUE_BLOCKS = {
    ("shift", "e"): np.arange(10) % 5 < 2,
    ("spread", "c"): np.arange(4) % 2 == 1,
    ("interaction", "b"): np.arange(3) == 1,
    ("interaction", "d"): np.arange(6) % 2 == 0,
}


def simulate_rows(rows: int, copula: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return rows with normal margins and a `copula` whose Kendall's tau is 1/3 for every pair."""
    frame = pd.DataFrame({name: rng.integers(count, size=rows) for name, count in LEVELS.items()})
    if copula == "Gaussian":
        z = rng.multivariate_normal(np.zeros(3), (1 + np.eye(3)) / 2, rows).T
    else:
        z = stats.norm.ppf(1 / (1 + rng.exponential(size=(3, rows)) / rng.exponential(size=rows)))
    e, c, b, d = (blocks[frame[name]] for (_, name), blocks in TRUE_BLOCKS.items())
    return frame.assign(
        shift=z[0] + 0.5 * e, spread=z[1] * (1 + 0.5 * c), interaction=z[2] + 0.5 * (b ^ d)
    )


def run_replication(copula: str, posterior: str, seed: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(seed)
    data, held_out = simulate_rows(3000, copula, rng), simulate_rows(3000, copula, rng)
    length = {"chains": 2, "warmup": 240, "draws": 50, "thin": 2}
    fit = bnp.CopulaRegression(list(LEVELS)).fit(data, posterior=posterior, seed=seed, **length)
    partitions, rand_index = fit.partitions(), []
    for (response, name), truth in TRUE_BLOCKS.items():
        block_indices = {
            level: i for i, block in enumerate(partitions[response][name]) for level in block
        }
        rand_index.append(
            adjusted_rand_score(truth, [block_indices[level] for level in sorted(block_indices)])
        )
    null_inclusions = fit.inclusion().stack().drop(list(TRUE_BLOCKS))
    return np.mean(rand_index), (null_inclusions > 0.5).mean(), fit.logpdf(held_out).mean()


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    cases = [("Gaussian", "joint", 20), ("Clayton", "joint", 8), ("Clayton", "cut", 8)]
    rows = []
    for copula, posterior, count in [("Gaussian", "joint", 1)] if arguments.quick else cases:
        rand_index, false_inclusion_rate, score = np.mean(
            [run_replication(copula, posterior, s) for s in range(count)], 0
        )
        rows.append(
            {
                "True copula": copula,
                "Posterior": posterior,
                "Replications": count,
                "Adjusted Rand index": f"{rand_index:.3f}",
                "False inclusions": f"{false_inclusion_rate:.1%}",
                "Held-out log score": f"{score:.4f}",
            }
        )
    publish_table("selection", rows, arguments.quick)


if __name__ == "__main__":
    main()
