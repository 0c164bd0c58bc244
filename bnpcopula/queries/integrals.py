"""Summaries with no closed form, by randomised quasi-Monte Carlo under each of many draws."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from bnpcopula.data.column import Column
from bnpcopula.errors import InputError
from bnpcopula.numerics.compute import map_in_threads
from bnpcopula.queries import extrapolation
from bnpcopula.queries.bands import band
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.sampling import resample_draws, transform_uniforms

DRAWS = 200
POINTS = 4096
"""Each draw takes two independent sets of this many points, to estimate the integration error."""

_SLOT_ROWS = 256
_BITS = 30
_PARTNER_COUNT = 32


def _evaluate_under_draws(
    evaluator: Evaluator, function: Callable[[np.ndarray], np.ndarray], skip_margins: bool = False
) -> np.ndarray:
    """Return `function` of samples of shape (dim, POINTS), stacked on leading axes (draw, 2).

    The draws are resampled by their weights, so that they count equally.
    """
    positions = resample_draws(evaluator.weights, DRAWS)
    sobol = qmc.Sobol(1 + evaluator.dim, bits=_BITS, rng=0).random(POINTS)
    digits = (sobol * 2**_BITS).astype(np.int64)

    def evaluate_replicate(replicate: int) -> np.ndarray:
        rng = np.random.default_rng(replicate)
        # Shuffled, so that neighbours are a random pair.
        shifted = digits[rng.permutation(POINTS)] ^ rng.integers(2**_BITS, size=digits.shape[1])
        uniforms = ((shifted + 0.5) / 2**_BITS).reshape(-1, _SLOT_ROWS, digits.shape[1]).mT
        values, _ = transform_uniforms(
            evaluator, np.full(len(uniforms), positions[replicate // 2]), uniforms, skip_margins
        )
        return function(np.hstack(list(np.asarray(values))))

    results = np.array(map_in_threads(evaluate_replicate, range(2 * DRAWS)))
    return results.reshape(DRAWS, 2, *results.shape[1:])


def _make_band_with_error(per_draw: np.ndarray, halves: np.ndarray, level: float) -> pd.DataFrame:
    error = np.sqrt(np.mean((halves[:, 0] - halves[:, 1]) ** 2, axis=0)) / 2
    return band(per_draw, np.full(DRAWS, 1 / DRAWS), level).assign(error=error)


def dependence(
    evaluator: Evaluator, columns: Sequence[Column], tails: np.ndarray, level: float
) -> pd.DataFrame:
    """Return a row for each pair of columns, and a group of columns for each measure.

    Tied values share their ranks, which makes Kendall's tau the tau-b. A tie that straddles the
    edge of a tail counts in proportion to its part inside.
    """
    names = [column.name for column in columns]
    pairs = np.triu_indices(len(names), 1)
    tied_indices = [
        i for i, column in enumerate(columns) if column.is_discrete or column.point_masses
    ]

    def compute_correlations(features: np.ndarray) -> np.ndarray:
        products = features @ features.T
        norms = np.sqrt(np.diag(products))
        with np.errstate(invalid="ignore"):
            return (products / np.outer(norms, norms))[pairs]

    def compute_measures(values: np.ndarray) -> np.ndarray:
        # Each value holds the ranks from `first` up to, but not including, `first + size`.
        first, size = np.empty(values.shape, np.float32), np.ones(values.shape, np.float32)
        np.put_along_axis(first, values.argsort(axis=1), np.arange(POINTS)[None], axis=1)
        for index in tied_indices:
            recorded = columns[index].record(values[index])
            _, inverse, counts = np.unique(recorded, return_inverse=True, return_counts=True)
            first[index], size[index] = (np.cumsum(counts) - counts)[inverse], counts[inverse]
        ranks = first + (size - POINTS) / 2
        partners = np.lib.stride_tricks.sliding_window_view(np.tile(ranks, 2), POINTS, axis=1)
        signs = np.sign(ranks[:, None] - partners[:, 1 : 1 + _PARTNER_COUNT]).reshape(
            len(ranks), -1
        )
        results = [compute_correlations(signs), compute_correlations(ranks)]
        for count in np.round(tails * POINTS).tolist():
            for depth in (first, POINTS - first - size):
                shares = np.clip((count - depth) / size, 0, 1)
                results.append((shares @ shares.T)[pairs] / count)
        return np.concatenate(results, dtype=float)

    # Without ties, a margin that is the same for every row changes no rank.
    skip_margins = not tied_indices and evaluator.source.parts == 1
    halves = _evaluate_under_draws(evaluator, compute_measures, skip_margins)
    kinds = ["kendall_tau", "spearman_rho"]
    kinds += [f"{side}_tail_{tail:g}" for tail in tails for side in ("lower", "upper")]
    index = pd.MultiIndex.from_tuples(combinations(names, 2), names=["first", "second"])
    table = _make_band_with_error(halves.mean(axis=1), halves, level)
    rows = np.arange(len(table)).reshape(len(kinds), -1)
    tables = {
        kind: table.iloc[kind_rows].set_axis(index)
        for kind, kind_rows in zip(kinds, rows, strict=True)
    }
    return pd.concat(tables, axis=1)


def estimate_expectation(
    evaluator: Evaluator,
    columns: Sequence[Column],
    function: Callable[[pd.DataFrame], Any],
    probabilities: np.ndarray,
    level: float,
) -> pd.DataFrame:
    """Return the mean of `function` of a row, and its quantiles and upper tail means.

    There is one of each for each of `probabilities`. The credible intervals have coverage `level`.
    """

    def compute_outcomes(values: np.ndarray) -> np.ndarray:
        """Return the function of each row, then the sums for `check_contributions`."""
        rows = {column.name: column.record(w) for column, w in zip(columns, values, strict=True)}
        result = np.asarray(function(pd.DataFrame(rows)), float)
        if result.shape != (POINTS,):
            raise InputError(
                "fn takes a frame of many rows and must return one number for each, as "
                f"`lambda rows: rows.sum(axis=1)` does. For {POINTS} rows it gave the shape "
                f"{result.shape}."
            )
        if not np.isfinite(result).all():
            raise InputError("fn returned a value that is missing or infinite.")
        deviations = np.abs(result - np.median(result))
        is_beyond = [extrapolation.is_beyond_data(column, rows[column.name]) for column in columns]
        return np.r_[result, np.array(is_beyond) @ deviations, deviations.sum()]

    def compute_statistics(x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        # This form of the tail mean is right for outcomes with ties too.
        tail_means = [
            cut + np.maximum(x - cut[..., None], 0).mean(axis=-1) / (1 - q)
            for q, cut in zip(probabilities, quantiles, strict=True)
        ]
        return np.stack(np.broadcast_arrays(x.mean(axis=-1), *quantiles, *tail_means), axis=-1)

    halves, sums = np.split(_evaluate_under_draws(evaluator, compute_outcomes), [POINTS], axis=-1)
    *beyond, total = sums.sum(axis=(0, 1))
    extrapolation.check_contributions(columns, np.array(beyond), total)
    x = halves.reshape(DRAWS, -1)
    per_draw_statistics, by_half = (
        compute_statistics(a, np.quantile(a, probabilities, axis=-1)) for a in (x, halves)
    )
    estimate = compute_statistics(x, np.quantile(x, probabilities)).mean(axis=0)
    names = [
        "mean",
        *(f"{kind}_{q:g}" for kind in ("quantile", "tail_mean") for q in probabilities),
    ]
    return (
        _make_band_with_error(per_draw_statistics, by_half, level)
        .assign(estimate=estimate)
        .set_axis(names)
    )
