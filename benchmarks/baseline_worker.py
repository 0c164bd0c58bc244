"""Timings for `baseline.py`, which use only the interface that both versions have."""

import json
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

import bnpcopula as bnp


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the least time of `repeats` calls of `function`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_sweeps(name: str, row_count: int, dim: int, sweeps: int) -> dict[str, float]:
    """Return the time of 1,000 sweeps of 2 chains, as the difference between two warm fits."""
    data, model = bnp.datasets.SkewNormalMixture(dim).sample(row_count), getattr(bnp, name)
    options = {} if name == "NormalMixture" else {"margins": bnp.MarginPrior(truncation=10)}
    model = model(truncation=32, **options)

    def fit(thin: int) -> None:
        model.fit(data, chains=2, warmup=0, draws=8, thin=thin)

    fit(1)
    short, long = (measure_seconds(lambda t=thin: fit(t), 2) for thin in (1, 1 + sweeps // 8))
    return {f"1,000 sweeps, {name}, {row_count:,} x {dim}": 1000 * (long - short) / sweeps}


def time_queries() -> dict[str, float]:
    fit = bnp.load("fit.nc")
    rows = fit.sample(10_000, seed=0)
    queries = {
        "`logpdf`, 10,000 rows": lambda: fit.logpdf(rows),
        "`curve`": lambda: fit.curve(*fit.columns),
        "`dependence`": fit.dependence,
        "`report`": lambda: fit.report("report.html"),
    }
    return {f"warm {name}": measure_seconds(query, 3) for name, query in queries.items()}


def time_ratings() -> dict[str, float]:
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 3))
    ratings = pd.DataFrame(latent.round().clip(-2, 2) + 3, columns=list("abc"))
    fit = bnp.NormalMixture().fit(ratings, chains=2, warmup=200, draws=50)
    return {"`to_arviz`, 2,000 rows of three five-point scales": measure_seconds(fit.to_arviz)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[function](*arguments)))
