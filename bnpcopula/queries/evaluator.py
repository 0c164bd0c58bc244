"""A fit's draws, evaluated on the working scale in chunks, in float64 on every core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike
from scipy.special import softmax

from bnpcopula.data.covariates import Population
from bnpcopula.data.observed import Observed
from bnpcopula.distributions.conditioning import ConditionalDistribution, CovariateMixture, Given
from bnpcopula.distributions.joint import Joint
from bnpcopula.distributions.link import Boxes
from bnpcopula.distributions.spline import Spline, TransformedMargin
from bnpcopula.models.regression.source import RegressionSource
from bnpcopula.models.source import Source
from bnpcopula.numerics.compute import compile_function, map_in_threads
from bnpcopula.numerics.keys import make_key

# Chunks have a few fixed sizes, so that few compilations serve every query.
_LARGE_CHUNK_ROWS = 512
_SMALL_CHUNK_ROWS = 32
_INTEGRATION_CHUNK_ROWS = 4


class Warp(NamedTuple):
    """A change of each draw's working scales.

    Column c of the fit takes the spline `spline_indices[c]`. Each spline is the identity, under
    every draw, between the two ends in its row of `identity_ranges`.
    """

    splines: Spline
    spline_indices: Int[np.ndarray, " dim"]
    identity_ranges: Float[np.ndarray, "spline 2"]


class Chunk(NamedTuple):
    """Some rows, padded to a fixed number, as a compiled loop takes them."""

    rows: np.ndarray
    evaluator: Evaluator
    boxes: Boxes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Evaluator:
    """Some `columns` of a fit, of which the last are `given`, under some of its `draws`.

    It is a pytree. Its methods split a query into chunks on the host, and pass it to compiled
    functions that loop over the draws.
    """

    source: Source
    draws: Int[np.ndarray, " draw"]
    columns: Int[np.ndarray, " some"]
    given: Given
    warps: tuple[Warp, ...] = ()

    @classmethod
    def from_source(cls, source: Source, draw_count: int, dim: int) -> Evaluator:
        """Return the evaluator of all `dim` columns under all the draws, with nothing given."""
        return cls(source, np.arange(draw_count), np.arange(dim), Given._make(np.zeros((3, 0))))

    @property
    def count(self) -> int:
        """The number of posterior draws."""
        return len(self.draws)

    @property
    def dim(self) -> int:
        """The number of columns that are not given."""
        return len(self.columns) - self.given.size

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """The log measure of `given`, of shape (draws, 1), or (draws, rows) after `set_levels`."""
        if not self.given.size:
            return np.zeros((self.count, 1))
        with jax.enable_x64(True):
            return np.asarray(_compute_log_evidence(self))

    @property
    def weights(self) -> np.ndarray:
        """The posterior probability of each draw, given what is known of the new row."""
        return softmax(self.log_evidence[:, 0])

    def set_levels(self, levels: np.ndarray | None) -> Evaluator:
        """Return the evaluator of rows whose covariates have `levels`, if they have any."""
        if levels is None:
            return self
        return replace(self, source=self.regression_source.set_levels(levels))

    def average_over(self, population: Population) -> Evaluator:
        """Return the evaluator of a row whose covariates are drawn from `population`."""
        return replace(self, source=self.regression_source.average_over(population))

    @property
    def regression_source(self) -> RegressionSource:
        assert isinstance(self.source, RegressionSource)
        return self.source

    def thinned(self, max_count: int) -> Evaluator:
        """Return the evaluator with at most `max_count` draws, evenly spaced."""
        if self.count <= max_count:
            return self
        kept = np.arange(max_count) * self.count // max_count
        with jax.enable_x64(True):
            warps = tuple(
                warp._replace(splines=jax.tree.map(lambda a: a[kept % len(a)], warp.splines))
                for warp in self.warps
            )
        return replace(self, draws=self.draws[kept], warps=warps)

    def add_warp(self, splines: Sequence[Spline], spline_indices: np.ndarray) -> Evaluator:
        """Return the evaluator in which column c goes through `splines[spline_indices[c]]`."""
        stacked = (np.stack(arrays, axis=1) for arrays in zip(*splines, strict=True))
        ranges = np.array([_find_identity_range(spline) for spline in splines])
        with jax.enable_x64(True):
            warp = Warp(Spline._make(map(jax.device_put, stacked)), spline_indices, ranges)
        return replace(self, warps=(*self.warps, warp))

    def marginal(self, indices: Sequence[int]) -> Evaluator:
        """Return the evaluator of the columns at `indices`, given the same cells."""
        return replace(self, columns=np.r_[self.columns[indices], self.columns[self.dim :]])

    def condition_on(self, row: Observed) -> Evaluator:
        """Return the evaluator that is also given the cells of one `row` that are not missing."""
        lower, upper, is_interval = row.lower[0], row.upper[0], row.is_interval[0]
        is_range, is_point = is_interval & ~row.is_missing[0], ~is_interval
        free, ranges, points = np.split(self.columns, [self.dim, self.dim + len(self.given.lower)])
        columns = np.r_[free[row.is_missing[0]], free[is_range], ranges, free[is_point], points]
        added = lower[is_range], upper[is_range], (lower[is_point] + upper[is_point]) / 2
        given = Given._make(np.r_[pair] for pair in zip(added, self.given, strict=True))
        return replace(self, columns=columns, given=given)

    def get_splines(self, position: Array) -> list[Spline]:
        """Return the splines of `columns` under the draw at `position`, innermost first."""
        return [
            Spline._make(a[position % len(a), jnp.asarray(indices)[self.columns]] for a in splines)
            for splines, indices, _ in self.warps
        ]

    def get_mixture(self, position: Array, keep_parts: bool = False) -> CovariateMixture:
        """Return the density of `columns` under the draw at `position`. Call it inside jit."""
        draw, columns = jnp.asarray(self.draws)[position], jnp.asarray(self.columns)
        can_merge = len(columns) == 1 and not keep_parts
        mixture = (self.source.get_merged_mixture if can_merge else self.source.get_mixture)(
            draw, columns
        )
        margins = mixture.joint.margins
        for spline in self.get_splines(position):
            margins = TransformedMargin(spline, margins)
        return mixture._replace(joint=Joint(margins, mixture.joint.link))

    def get_key(self, position: Array) -> PRNGKeyArray:
        """Return the key that fixes the quasi-Monte Carlo points of the draw at `position`."""
        return jax.random.fold_in(make_key(0), jnp.asarray(self.draws)[position])

    def get_conditional(self, position: Array, keep_parts: bool = False) -> ConditionalDistribution:
        """Return the conditional distribution under the draw at `position`. Call it inside jit."""
        return ConditionalDistribution(
            self.get_mixture(position, keep_parts), self.given, self.get_key(position)
        )

    def map_draws[Tree](self, function: Callable[[Array], Tree]) -> Tree:
        """Return `function` of each draw's position, stacked. Call it inside jit."""
        return jax.lax.map(function, jnp.arange(self.count))

    def _select_rows(self, rows: np.ndarray) -> Evaluator:
        source = self.source.take(rows)
        return self if source is self.source else replace(self, source=source)

    def _find_warped_rows(self, observed: Observed) -> np.ndarray:
        """Return which rows have a cell, or are given one, that the warps change."""
        if len(self.warps) != 1:
            return np.full(len(observed.lower), bool(self.warps))
        _, indices, ranges = self.warps[0]
        starts, stops = ranges[indices[self.columns]].T
        is_warped = np.zeros(len(observed.lower), bool)
        for row_ends, given_ends in zip(observed[:2], self.given[:2], strict=True):
            given = np.tile(np.r_[given_ends, self.given.points], (len(row_ends), 1))
            ends = np.hstack([row_ends, given])
            is_warped |= (np.isfinite(ends) & ((ends < starts) | (ends > stops))).any(axis=1)
        return is_warped

    def iterate_chunks(self, observed: Observed, is_approximate: bool = False) -> Iterator[Chunk]:
        """Yield the rows, grouped by their numbers of missing and of interval cells.

        Rows that the warps leave unchanged skip them, which is faster.
        """
        kinds = np.where(observed.is_missing, 1, np.where(observed.is_interval, 0, 2))
        shape = self.dim + 1, self.dim + 1, 2
        keys = (kinds < 2).sum(axis=1), (kinds == 0).sum(axis=1), self._find_warped_rows(observed)
        groups, parts = np.ravel_multi_index(keys, shape), self.source.parts
        unwarped = replace(self, warps=())
        for group in np.unique(groups)[::-1]:  # the slowest first, to balance the threads
            members = np.flatnonzero(groups == group)
            non_point_count, interval_count, is_warped = map(int, np.unravel_index(group, shape))
            has_many_points = not non_point_count and len(members) * parts > 2 * _SMALL_CHUNK_ROWS
            size = _LARGE_CHUNK_ROWS if has_many_points else _SMALL_CHUNK_ROWS
            if interval_count + len(self.given.lower) > 1 and not is_approximate:
                size = _INTEGRATION_CHUNK_ROWS
            size = max(size // parts, 1)
            for start in range(0, len(members), size):
                padded = np.resize(rows := members[start : start + size], size)
                boxes = _make_boxes(
                    observed.take(padded), kinds[padded], non_point_count, interval_count
                )
                yield Chunk(rows, (self if is_warped else unwarped)._select_rows(padded), boxes)

    def map_measures[Result](
        self,
        observed: Observed,
        function: Callable[[np.ndarray, np.ndarray, np.ndarray], Result],
        is_approximate: bool = False,
    ) -> list[Result]:
        """Return `function(rows, log_measures, log_evidence)` for each chunk, with draws on axis 0.

        A row's measure includes that of `given`. If nothing is given, `is_approximate` allows
        approximate integrals.
        """

        def evaluate(chunk: Chunk) -> Result:
            rows, evaluator, boxes = chunk
            evidence = evaluator.log_evidence[:, : len(rows)]
            padded = _compute_log_measures(
                evaluator, boxes, is_approximate and len(boxes.lower) > 1
            )
            measures = np.asarray(padded)[:, : len(rows)]
            return function(rows, measures + observed.log_factor[rows].sum(axis=1), evidence)

        return map_in_threads(evaluate, self.iterate_chunks(observed, is_approximate))

    def _find_distinct_rows(self, observed: Observed) -> tuple[Observed, np.ndarray | slice]:
        """Return the distinct rows, and each row's index among them, if any needs an integral.

        A table of discrete columns has few distinct rows, and each of their integrals is costly.
        """
        needs_integral = (observed.is_interval & ~observed.is_missing).sum(axis=1) > 1
        has_row_densities = self._select_rows(np.zeros(0, int)) is not self
        if has_row_densities or not needs_integral.any():
            return observed, slice(None)
        _, firsts, inverse = np.unique(np.hstack(observed), True, True, axis=0)
        return observed.take(firsts), inverse

    def compute_log_measures(self, observed: Observed) -> np.ndarray:
        """Return the log measure of each row under each draw, of shape (draws, rows)."""
        observed, indices = self._find_distinct_rows(observed)
        result = np.empty((self.count, len(observed.lower)))

        def store(rows: np.ndarray, measures: np.ndarray, evidence: np.ndarray) -> None:
            result[:, rows] = measures - evidence

        self.map_measures(observed, store)
        return result[:, indices]

    def compute_log_predictive(self, observed: Observed) -> np.ndarray:
        """Return the log of each row's measure averaged over the draws.

        Memory use is linear in the number of rows.
        """
        observed, indices = self._find_distinct_rows(observed)
        result = np.empty(len(observed.lower))

        def store(rows: np.ndarray, measures: np.ndarray, evidence: np.ndarray) -> None:
            result[rows] = _compute_log_sum_exp(measures) - _compute_log_sum_exp(evidence)

        self.map_measures(observed, store)
        return result[indices]

    def map_rows(self, function: Callable[..., ArrayLike], x: np.ndarray, size: int) -> np.ndarray:
        """Return `function(evaluator, chunk)` concatenated over chunks of `size` rows of `x`.

        Both `x` and the results have their rows on the last axis.
        """
        count = x.shape[-1]

        def evaluate(start: int) -> np.ndarray:
            rows = np.minimum(np.arange(start, start + size), count - 1)
            return np.asarray(function(self._select_rows(rows), x[..., rows]))

        return np.concatenate(map_in_threads(evaluate, range(0, count, size)), axis=-1)[..., :count]


@compile_function()
def _compute_log_evidence(evaluator: Evaluator) -> Float[Array, "draw #obs"]:
    return evaluator.map_draws(lambda position: evaluator.get_conditional(position).log_evidence())


@compile_function("is_approximate")
def _compute_log_measures(
    evaluator: Evaluator, boxes: Boxes, is_approximate: bool
) -> Float[Array, "draw obs"]:
    """Return the log measure of each row together with what is given.

    If `is_approximate`, integrals take one fixed particle: slightly biased, but free of noise.
    """
    boxes = evaluator.given.append_to(boxes)

    def compute_for_draw(position: Array) -> Array:
        key = None if is_approximate else evaluator.get_key(position)
        return jax.nn.logsumexp(evaluator.get_mixture(position).log_measures(key, boxes), axis=0)

    return evaluator.map_draws(compute_for_draw)


def _find_identity_range(spline: Spline) -> tuple[float, float]:
    """Return the ends of the middle piece if it is the identity, and otherwise an empty range."""
    middle = spline.knots.shape[1] // 2
    knots, heights, slopes = (np.asarray(array)[:, middle - 1 : middle + 1] for array in spline)
    is_identity = (heights == knots).all() and (slopes == 1).all()
    return (knots[0, 0], knots[0, 1]) if is_identity else (np.inf, -np.inf)


def _compute_log_sum_exp(logs: np.ndarray) -> np.ndarray:
    """Return logsumexp over axis 0. It runs on every chunk, so it omits SciPy's input checks."""
    peak = np.nan_to_num(logs.max(axis=0))
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(logs - peak).sum(axis=0))


def _make_boxes(
    observed: Observed, kinds: np.ndarray, non_point_count: int, interval_count: int
) -> Boxes:
    """Return the boxes of rows that each have `non_point_count` cells that are not points.

    Of those cells, `interval_count` are intervals and the others are missing.
    """
    columns = np.argsort(kinds, axis=1, kind="stable")[:, :non_point_count]
    ends = observed.lower, observed.upper
    bounds = (np.take_along_axis(end, columns[:, :interval_count], axis=1) for end in ends)
    points = np.where(observed.is_interval, 0, ends).mean(axis=0)
    return Boxes._make(np.ascontiguousarray(array.T) for array in (points, columns, *bounds))
