"""How a column records the model's continuous value: its type, its support and its heaps."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

ColumnType = Literal["continuous", "count", "binary", "ordinal"]
COLUMN_TYPES: tuple[str, ...] = get_args(ColumnType)

_MAX_ORDINAL_LEVELS = 12
_MIN_ROWS_PER_LEVEL = 4
_MAX_COUNT_MEDIAN = 30
_EDGE_WINDOW_ROWS = 20
_MAX_DECAY_RATIO = 0.97
_EDGE_LOG_P_VALUE = -9.0
_HEAP_SUBDIVISIONS = 9


@dataclass(frozen=True)
class Recording:
    """The parameters of the nondecreasing map that `Column.round` applies.

    Attributes:
        support: the least and the greatest value that can be recorded.
        levels: every value that can be recorded, if they do not fill a grid.
        heap_inputs, heap_outputs: the knots of a piecewise linear map, applied before rounding,
            that takes a wider interval to each heap than to the values between heaps.
        isolated_cells: `(value, start, stop)` for each repeated value far from the other rows.
            It is recorded for everything from `start` to `stop`.
        tolerance: the distance within which a number in a query equals a recorded value.
    """

    type: ColumnType = "continuous"
    support: tuple[float, float] = (-np.inf, np.inf)
    levels: tuple[float, ...] = ()
    heap_inputs: tuple[float, ...] = ()
    heap_outputs: tuple[float, ...] = ()
    isolated_cells: tuple[tuple[float, float, float], ...] = ()
    tolerance: float = 0.0

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Recording:
        """Return the recording that `dataclasses.asdict` and JSON turned into `fields`."""

        def to_tuples(value: Any) -> Any:
            return tuple(map(to_tuples, value)) if isinstance(value, list) else value

        return cls(**{name: to_tuples(value) for name, value in fields.items()})

    def apply_heaps(self, x: np.ndarray) -> np.ndarray:
        """Return `x` with the values around each heap and each isolated value moved onto it."""
        moved = x
        if knots := self.heap_inputs:
            is_inside = (knots[0] < x) & (x < knots[-1])
            moved = np.where(is_inside, np.interp(x, knots, self.heap_outputs), x)
        for value, start, stop in self.isolated_cells:
            moved = np.where((start <= x) & (x <= stop), value, moved)
        return moved


def has_hard_edge(positions: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the rows stop too abruptly at `positions[0]` for a tail to continue.

    `positions` are increasing grid indices, with `counts` rows each. If a tail decays by the
    ratio r from one value to the next, m rows tie at the sample extreme with probability about
    (1 - r)^m. The ratio comes from the outermost window of rows and the window after it.
    """
    offsets = positions - positions[0]
    width = offsets[min(np.searchsorted(np.cumsum(counts), _EDGE_WINDOW_ROWS), len(counts) - 2)] + 1
    inner_width = min(width, offsets[-1] + 1 - width)
    outer_density = counts[offsets < width].sum() / width
    inner_density = counts[(width <= offsets) & (offsets < 2 * width)].sum() / inner_width
    steps = (offsets < width).sum() * (width + inner_width) / (2 * width)
    ratio = (outer_density / max(inner_density, outer_density)) ** (1 / steps)
    return bool(counts[0] * np.log1p(-min(ratio, _MAX_DECAY_RATIO)) < _EDGE_LOG_P_VALUE)


def has_few_levels(counts: np.ndarray) -> bool:
    """Return whether distinct values with these `counts` can be the levels of a scale."""
    is_repeated = counts.sum() >= _MIN_ROWS_PER_LEVEL * len(counts)
    return bool(2 <= len(counts) <= _MAX_ORDINAL_LEVELS and is_repeated)


def infer_type(
    distinct: np.ndarray, counts: np.ndarray, step: float, has_two_edges: bool
) -> ColumnType:
    """Return the type of a column whose sorted `distinct` values have `counts` rows each."""
    is_integer = step == 1 and bool((distinct % 1 == 0).all())
    is_scale = has_few_levels(counts)
    if is_scale and has_two_edges:
        return "binary" if len(distinct) == 2 else "ordinal"
    if is_integer and len(distinct) and distinct[0] >= 0:
        median = np.quantile(distinct, 0.5, weights=counts, method="inverted_cdf")
        if median <= _MAX_COUNT_MEDIAN:
            return "count"
    return "ordinal" if is_scale and is_integer else "continuous"


def fit_heap_map(
    distinct: np.ndarray,
    counts: np.ndarray,
    step: float,
    heaps: np.ndarray,
    heap_cells: tuple[np.ndarray, np.ndarray],
    fixed_points: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots (inputs, outputs) of the map that gives each heap its share of the rows.

    The fit spreads the rows of `distinct[heaps]` over `heap_cells`. If G is the cdf of the rows
    so spread and F that of the rows as recorded, the map is F^-1(G(x)), which is the identity
    wherever no heap's cell reaches. No cell may contain one of `fixed_points`.
    """
    starts, stops = heap_cells
    half_step = step / 2 or 1e-9 * (stops - starts).min()

    def compute_cdf(x: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
        ends = np.maximum.accumulate(np.ravel([distinct - half_step, distinct + half_step], "F"))
        totals = np.cumsum(row_counts)
        # A small uniform density keeps the cdf invertible between rows.
        floor = 1e-6 * (x - starts.min()) / (stops.max() - starts.min())
        return np.interp(x, ends, np.ravel([totals - row_counts, totals], "F")) + floor

    grid = np.union1d(np.linspace(starts, stops, _HEAP_SUBDIVISIONS), fixed_points)
    density_steps, heights = np.zeros(len(grid)), counts[heaps] / (stops - starts)
    np.add.at(density_steps, np.searchsorted(grid, [starts, stops]), [heights, -heights])
    heap_rows = np.cumsum(np.r_[0, np.cumsum(density_steps)[:-1].clip(0) * np.diff(grid)])
    other_counts = np.where(np.isin(np.arange(len(counts)), heaps), 0, counts)
    spread_cdf = heap_rows + compute_cdf(grid, other_counts)

    centres = distinct[heaps]
    anchors = np.union1d(np.r_[starts, stops], fixed_points)
    anchors = anchors[np.abs(anchors[:, None] - centres).min(axis=1) > 1.001 * half_step]
    probes = np.r_[centres - half_step, centres + half_step, anchors]
    outputs = np.r_[centres - step / 2, centres + step / 2, anchors]
    inputs = np.interp(compute_cdf(probes, counts), spread_cdf, grid)
    inputs = np.where(np.isin(outputs, fixed_points), outputs, inputs)
    return np.sort(inputs), np.sort(outputs)
