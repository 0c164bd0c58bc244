"""Shared code of the accuracy benchmarks: held-out log densities and their differences."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from common import MODELS, time_call
from peer_estimators import PEERS, compute_peer_scores
from real_sets import REAL_SETS
from scipy import stats

import bnpcopula as bnp
from bnpcopula.estimators.model import Model

Split = tuple[np.ndarray, np.ndarray]

DEFAULT = "GaussianCopulaMixture"
MANY_ROWS = 2500


def read_continuous_rows(directory: Path, name: str) -> np.ndarray:
    """Return the rows of the real data set `name` that have a density, in random order.

    Each value is drawn uniformly from its rounding interval. Rows with a missing or censored cell,
    a point mass or a value on a bound are dropped.
    """
    data, options = REAL_SETS[name].read(directory, name)
    (table, schema), rng = bnp.prepare(data, **options), np.random.default_rng(0)
    masses = [c.has_mass(x) for c, x in zip(schema.columns, table.values.T, strict=True)]
    cells = table.observed.take(~np.any(masses, axis=0) & ~np.isnan(table.values).any(axis=1))
    ends = [
        [c.scale.inverse(w) for c, w in zip(schema.columns, end.T, strict=True)]
        for end in (cells.lower, cells.upper)
    ]
    return rng.permutation(rng.uniform(*ends).T)


def make_folds(rows: np.ndarray) -> list[Split]:
    """Return five (train, test) splits, or three if there are more than `MANY_ROWS` rows.

    The splits have equal sizes, so that each model is compiled once.
    """
    count = 3 if len(rows) > MANY_ROWS else 5
    tests = np.arange(len(rows) // count * count).reshape(count, -1)
    return [(np.delete(rows, test, axis=0), rows[test]) for test in tests]


def fit_short_run(
    model: Model, rows: np.ndarray, length_factor: int = 1, **options: int
) -> bnp.Fit:
    """Return a fit with a short fixed schedule, whose sweeps are multiplied by `length_factor`.

    `NormalMixture` has one link update per sweep instead of three, so it runs three times as many
    sweeps.
    """
    warnings.simplefilter("ignore")
    options = {"warmup": 360, "draws": 40, "thin": 6} | options
    for name in ("warmup", "thin"):
        options[name] *= length_factor * (3 if isinstance(model, bnp.NormalMixture) else 1)
    return model.fit(rows, progress=False, **options)


def compute_held_out_scores(method: str, splits: list[Split]) -> np.ndarray:
    """Return each test row's log density. A peer uses its best setting on those rows."""
    if method in PEERS:
        settings = np.hstack([compute_peer_scores(method, *split) for split in splits])
        return settings[settings.mean(axis=1).argmax()]
    model = getattr(bnp, method)()
    return np.concatenate([fit_short_run(model, train).logpdf(test) for train, test in splits])


def run_tasks(function: Callable, tasks: dict[tuple, tuple], cache_directory: Path | None) -> dict:
    """Return `function(*arguments)` for each of `tasks`, computed in one process per core."""
    cached_function = joblib.Memory(cache_directory, verbose=0).cache(function)

    def run(label: tuple, arguments: tuple) -> object:
        seconds, result = time_call(lambda: cached_function(*arguments))
        print(*label, f"{seconds:.0f} s", sep=", ", file=sys.stderr, flush=True)
        return result

    results = joblib.Parallel(-1, batch_size=1)(joblib.delayed(run)(*t) for t in tasks.items())
    return dict(zip(tasks, results, strict=True))


def format_difference(scores: np.ndarray, baseline_scores: np.ndarray) -> str:
    return f"{np.mean(scores - baseline_scores):+.3f} ({stats.sem(scores - baseline_scores):.3f})"


def score_every_method(
    cases: dict[str, list[Split]], cache_directory: Path | None
) -> dict[str, pd.DataFrame]:
    """Return a frame for each case, with a row per test row and a column per method."""
    methods = [*MODELS, *PEERS]
    largest_first = sorted(cases, key=lambda name: -cases[name][0][0].size)
    tasks = {(name, method): (method, cases[name]) for name in largest_first for method in methods}
    scores = run_tasks(compute_held_out_scores, tasks, cache_directory)
    return {name: pd.DataFrame({m: scores[name, m] for m in methods}) for name in cases}


def format_comparison(scores: pd.DataFrame, baseline: np.ndarray | float = 0) -> dict[str, str]:
    """Return each method's mean score minus `baseline`, and `DEFAULT`'s lead over the best peer."""
    means = scores.sub(baseline, axis=0).mean()
    lead = format_difference(scores[DEFAULT], scores[means[list(PEERS)].idxmax()])
    marks = {name: "**" * (name == means.idxmax()) for name in means.index}
    return {n: f"{marks[n]}{mean:.3f}{marks[n]}" for n, mean in means.items()} | {"Lead": lead}
