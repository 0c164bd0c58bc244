"""Two changes to each posterior draw's margins, which queries apply and the sampler does not.

Tails: the value beyond which a share p of a column's mass lies moves to the point beyond which
the column's `Tail` has that share.

Levels: a `LevelScale` is set from the observed shares, so the draws alone understate the
uncertainty of those shares. The cuts between levels move by enough to restore it.

Each change is an increasing map of one column, so it keeps the copula, and every query sees it as
one more change of scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from bnpcopula.data.column import NO_LIMIT, Column
from bnpcopula.data.scale import LevelScale
from bnpcopula.data.tails import ParetoTail, Tail
from bnpcopula.distributions.spline import Spline
from bnpcopula.numerics.compute import map_in_threads
from bnpcopula.numerics.special import LOG_SQRT_TWO_PI
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.scores import compute_sequential_scores
from bnpcopula.queries.tabulate import KNOT_COUNT

_KNOT_OFFSETS = np.r_[0, np.geomspace(0.01, 1000, 62)]
"""The distances of a tail's knots from its start, on the working scale."""
_MAX_DEPTH = 30.0
"""Past this negative log of the tail's remaining share, the map has slope 1."""
_MIN_SLOPE = 1e-6
_MAX_TAIL_ROWS = 2
_NO_TAIL_START = 1000.0

type _Map = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A spline's knots, and its heights and slopes under each draw."""


def adjust_margins(evaluator: Evaluator, columns: Sequence[Column], row_count: float) -> Evaluator:
    """Return `evaluator`, of all the `columns` of a fit to `row_count` rows, with those changes."""
    if not any(column.tails or _needs_level_noise(column) for column in columns):
        return evaluator

    def make_spline(index: int) -> Spline:
        column, margin = columns[index], evaluator.marginal([index])
        make_map = _make_level_map if _needs_level_noise(column) else _make_tail_map
        knots, heights, slopes = make_map(margin, column, row_count)
        ends = [-NO_LIMIT, NO_LIMIT]
        arrays: Any = (
            np.r_[ends[0], knots, ends[1]][None],
            np.pad(heights, ((0, 0), (1, 1)), constant_values=ends),
            np.pad(slopes, ((0, 0), (1, 1)), constant_values=1),
        )
        return Spline._make(arrays)

    splines = map_in_threads(make_spline, range(len(columns)))
    return evaluator.add_warp(splines, np.arange(len(columns)))


def _compute_scores(margin: Evaluator, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one column's normal scores and their log slopes, each of shape (draw, point)."""
    padded = np.resize(points, (1, -(-len(points) // KNOT_COUNT) * KNOT_COUNT))  # as in `tabulate`
    _, by_draw = compute_sequential_scores(margin, padded)
    scores, log_jacobians = (np.asarray(array)[:, 0, : len(points)] for array in by_draw)
    return scores, log_jacobians


def _needs_level_noise(column: Column) -> bool:
    return isinstance(column.scale, LevelScale) and len(column.recording.levels) > 3


def _make_level_map(margin: Evaluator, column: Column, row_count: float) -> _Map:
    """Return the map that gives the shares of the levels at least their multinomial variance.

    The square roots of multinomial shares have variance 1 / (4 n) in every direction, so noise is
    added in each direction in which the draws vary by less.
    """
    assert isinstance(column.scale, LevelScale)
    cuts = np.array(column.scale.heights[1:-1])
    scores, _ = _compute_scores(margin, cuts)
    roots = np.sqrt(np.diff(ndtr(scores), prepend=0, append=1).clip(0))
    variances, directions = np.linalg.eigh(np.cov(roots.T, ddof=0))
    deviations = np.sqrt(np.maximum(1 / (4 * row_count) - variances, 0))
    noise = np.random.default_rng(0).normal(size=roots.shape)
    shares = (roots + (noise - noise.mean(axis=0)) @ (directions * deviations) @ directions.T) ** 2
    totals = np.cumsum(shares, axis=1)
    moved_cuts = cuts + ndtri((totals[:, :-1] / totals[:, -1:]).clip(1e-12, 1 - 1e-12)) - scores
    knots = np.linspace(cuts[0] - 1, cuts[-1] + 1, 2 * len(_KNOT_OFFSETS))
    shifts = [np.interp(knots, np.sort(moved), cuts - np.sort(moved)) for moved in moved_cuts]
    heights = knots + np.array(shifts) + _MIN_SLOPE * knots
    return knots, heights, np.gradient(heights, knots, axis=1)


def _make_tail_map(margin: Evaluator, column: Column, row_count: float) -> _Map:
    """Return the map that gives each draw the column's tails, and is the identity between them."""
    starts = {tail.side: column.scale.forward(np.array(tail.start)) for tail in column.tails}
    knots = np.r_[
        starts.get(-1, -_NO_TAIL_START) - _KNOT_OFFSETS[::-1],
        starts.get(1, _NO_TAIL_START) + _KNOT_OFFSETS,
    ]
    heights, slopes = np.tile(knots, (margin.count, 1)), np.ones((margin.count, len(knots)))
    if column.tails:
        scores, log_jacobians = _compute_scores(margin, knots)
    for tail in column.tails:
        outward = len(_KNOT_OFFSETS) - (tail.side < 0) + tail.side * np.arange(len(_KNOT_OFFSETS))
        log_tails = log_ndtr(-tail.side * scores[:, outward])
        log_densities = log_jacobians[:, outward] - scores[:, outward] ** 2 / 2 - LOG_SQRT_TWO_PI
        hazards = np.exp(np.minimum(log_densities - log_tails, _MAX_DEPTH))
        heights[:, outward], slopes[:, outward] = _map_tail(
            column, tail, knots[outward], log_tails, hazards, row_count
        )
    return knots, heights, slopes


def _map_tail(
    column: Column,
    tail: Tail,
    knots: np.ndarray,
    log_tails: np.ndarray,
    hazards: np.ndarray,
    row_count: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the map's heights and slopes, of shape (draw, knot), at `knots` that run outward.

    `log_tails` is each draw's log probability beyond each knot, and `hazards` its density there
    over that probability.
    """
    side, scale, first_knot = tail.side, column.scale, 0
    if isinstance(tail, ParetoTail) and tail.is_incomplete:
        # Missing and censored cells can put many rows beyond the recorded extreme. The model then
        # keeps its fitted shape out to where the typical draw has only a few rows left.
        first_knot = int((np.median(log_tails, axis=0) > np.log(_MAX_TAIL_ROWS / row_count)).sum())
        first_knot = min(first_knot, len(knots) - 1)
    start = float(scale.inverse(knots[first_knot]))
    depths = np.maximum.accumulate(
        log_tails[:, first_knot, None] - log_tails[:, first_knot:], axis=1
    )
    distances, rates = tail.compute_distances(np.minimum(depths, _MAX_DEPTH), start)
    x = np.clip(start + side * distances, *scale.unbounding.value_range)
    steps = np.diff(knots[first_knot:], prepend=knots[first_knot])
    is_past = depths > _MAX_DEPTH
    heights, slopes = np.tile(knots, (len(depths), 1)), np.ones(log_tails.shape)
    heights[:, first_knot + 1 :] = (
        scale.forward(x) + np.cumsum(steps * np.where(is_past, 1, _MIN_SLOPE), axis=1)
    )[:, 1:]
    exact_slopes = np.exp(scale.log_jacobian(x)) * rates * hazards[:, first_knot:]
    slopes[:, first_knot + 1 :] = np.where(is_past, 1, exact_slopes + _MIN_SLOPE)[:, 1:]
    return heights, slopes
