"""Each column's marginal cdf as a spline for each draw, for quantiles, means and the copula."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy.special import ndtr, ndtri

from bnpcopula.data.column import Column
from bnpcopula.distributions.spline import Spline
from bnpcopula.numerics.compute import compile_function, map_in_threads
from bnpcopula.numerics.special import invert_truncated_normal
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.sampling import sample_pilot_rows
from bnpcopula.queries.scores import compute_sequential_scores

KNOT_COUNT = 320
_CENTRAL_KNOT_COUNT = 100
_MIN_CENTRAL_TAIL = 0.025
_MIN_SLOPE = 1e-10
_MEAN_PIECES = 4


class MarginTable(NamedTuple):
    """A column's normal scores on its working scale: under each draw, and the predictive's."""

    column: Column
    each: Spline
    pooled: Spline

    def compute_quantiles(self, probabilities: np.ndarray, per_draw: bool) -> np.ndarray:
        """Return unrounded quantiles, of shape (draws, len(probabilities)).

        Unless `per_draw`, axis 0 has length 1 and holds the posterior predictive's quantiles.
        """
        with jax.enable_x64(True):
            working = _evaluate_inverse_splines(
                self.each if per_draw else self.pooled, ndtri(probabilities)
            )
        return self.column.scale.inverse(np.asarray(working))

    def compute_means(self, rounded: bool) -> np.ndarray:
        """Return the mean under each draw, by the midpoint rule.

        If `rounded`, the pieces are also cut where the recorded value changes.
        """
        column = self.column if rounded else self.column.remove_rounding()
        knots = np.asarray(self.each.knots[0])
        indices = np.arange((len(knots) - 1) * _MEAN_PIECES + 1) / _MEAN_PIECES
        edges = np.interp(indices, np.arange(len(knots)), knots)
        cuts = column.find_thresholds(column.record(edges)) if column.is_rounded else edges
        edges = np.sort(np.r_[edges, np.clip(cuts, edges[0], edges[-1])])
        with jax.enable_x64(True):
            masses = np.diff(ndtr(np.asarray(_evaluate_splines(self.each, edges))), axis=1)
        return masses @ column.record((edges[1:] + edges[:-1]) / 2) / masses.sum(axis=1)

    def invert_within(
        self, lower: np.ndarray, upper: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at `shares` of the predictive mass from `lower` to `upper`.

        Also returns the predictive's log density at them. All are on the working scale.
        """
        with jax.enable_x64(True):
            values, log_densities = _invert_within(self.pooled, lower, upper, shares)
        return np.asarray(values), np.asarray(log_densities)


@compile_function()
def _invert_within(
    pooled: Spline, lower: Array, upper: Array, shares: Array
) -> tuple[Array, Array]:
    spline = Spline._make(array[0] for array in pooled)
    start, stop = (spline.scores(end).value for end in (lower, upper))
    values = spline.values(invert_truncated_normal(shares, start, stop)[0]).clip(lower, upper)
    return values, spline.scores(values).log_density


@compile_function()
def _evaluate_inverse_splines(splines: Spline, scores: Array) -> Array:
    return jax.vmap(lambda *arrays: Spline(splines.knots[0], *arrays).values(scores))(*splines[1:])


@compile_function()
def _evaluate_splines(splines: Spline, x: Array) -> Array:
    return jax.vmap(lambda *arrays: Spline(splines.knots[0], *arrays).scores(x).value)(*splines[1:])


def choose_knot_count(min_tail_probability: float) -> int:
    """Return the number of knots that quantiles this far into a tail need."""
    return _CENTRAL_KNOT_COUNT if min_tail_probability >= _MIN_CENTRAL_TAIL else KNOT_COUNT


def tabulate(
    evaluator: Evaluator, columns: Sequence[Column], knot_count: int = KNOT_COUNT
) -> list[MarginTable]:
    """Return a table for each column. The draws share knots, chosen from a pooled pilot sample."""
    pilot = sample_pilot_rows(evaluator, (evaluator.weights + 1 / evaluator.count) / 2)

    def tabulate_column(index: int) -> MarginTable:
        knots = _choose_knots(pilot[index], columns[index].limits, knot_count)
        pooled, each = compute_sequential_scores(evaluator.marginal([index]), knots[None])
        return MarginTable(columns[index], _make_spline(knots, *each), _make_spline(knots, *pooled))

    return map_in_threads(tabulate_column, range(len(columns)))


def _choose_knots(sample: np.ndarray, limits: tuple[float, float], count: int) -> np.ndarray:
    """Return `count` sorted knots for the column of which `sample` is a sample.

    Quantiles resolve narrow peaks, even steps cover regions of low density, and growing steps
    extend to `limits`.
    """
    inner_count, outer_count = 4 * count // 10, count // 10
    probabilities = (np.arange(inner_count) + 0.5) / inner_count
    ends = np.quantile(sample, [1e-3, 1 - 1e-3])
    inner = (
        np.quantile(sample, 0.002 + 0.996 * probabilities),
        np.linspace(ends[0], ends[1], inner_count),
    )
    steps = np.geomspace(np.ptp(ends) / 100, 1e3, outer_count)
    outer = (
        end + (limit - end) * steps / (steps + abs(limit - end))
        for end, limit in zip(ends, limits, strict=True)
    )
    return np.sort(np.concatenate([*inner, *outer]))


def _make_spline(knots: np.ndarray, scores: Array, log_slopes: Array) -> Spline:
    """Return a spline that is strictly increasing, even across an interval with no mass."""
    heights, slopes = (np.reshape(np.asarray(a), (-1, len(knots))) for a in (scores, log_slopes))
    heights = np.maximum.accumulate(heights, axis=1) + _MIN_SLOPE * knots
    return Spline(knots[None], heights, np.exp(slopes) + _MIN_SLOPE)  # type: ignore[arg-type]


def make_copula(evaluator: Evaluator, tables: Sequence[MarginTable]) -> Evaluator:
    """Return the evaluator whose free columns are mapped to their normal scores under each draw."""
    original, first = evaluator, tables[0].each
    identity_knots = np.sinh(np.linspace(-1, 1, first.knots.shape[1]) * np.arcsinh(1e13))
    heights = np.broadcast_to(identity_knots, first.heights.shape)
    identity: Any = identity_knots[None], heights, np.ones(heights.shape)
    spline_indices = np.full(original.columns.max() + 1, len(tables))
    spline_indices[original.columns[: original.dim]] = np.arange(len(tables))
    return evaluator.add_warp(
        [*(table.each for table in tables), Spline._make(identity)], spline_indices
    )
