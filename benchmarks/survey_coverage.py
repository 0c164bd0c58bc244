"""Coverage of 90% intervals for a population's cdf, from samples with informative weights."""

import warnings

import numpy as np
import pandas as pd
from common import parse_arguments, publish_table
from scipy import stats

import bnpcopula as bnp

POINTS = {"P(a < -1)": [-1, np.inf], "P(a < 0)": [0, np.inf], "P(b < 0)": [np.inf, 0]}


def check_coverage(tilt: float, seed: int) -> np.ndarray:
    """Return whether the 90% interval of the cdf contains the true value at each of `POINTS`.

    The population has standard normal columns a and b with correlation 0.5. Rows are sampled with
    probability proportional to exp(`tilt` * a).
    """
    a, noise = np.random.default_rng(seed).normal([[tilt], [0]], size=(2, 500))
    data = pd.DataFrame({"a": a, "b": 0.5 * a + 0.75**0.5 * noise})
    fit = bnp.NormalMixture(truncation=32).fit(
        data, survey_weights=np.exp(-tilt * a), chains=2, warmup=300, draws=100, thin=3
    )
    points = np.array(list(POINTS.values()))
    low, high = np.quantile(fit.cdf(points, per_draw=True), [0.05, 0.95], axis=0)
    truth = stats.norm.cdf(points).prod(axis=1)
    return (low < truth) & (truth < high)


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    rows = []
    for tilt in (0.0, 0.3, 0.6, 1.0):
        rates = np.mean(
            [check_coverage(tilt, 1000 + seed) for seed in range(2 if arguments.quick else 100)], 0
        )
        rows.append(
            {"Tilt": str(tilt)} | {n: f"{r:.0%}" for n, r in zip(POINTS, rates, strict=True)}
        )
    publish_table("survey_coverage", rows, arguments.quick)


if __name__ == "__main__":
    main()
