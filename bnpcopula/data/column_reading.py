"""Inferring a column's observation model from its values, and turning its cells into intervals."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnpcopula.data import ties
from bnpcopula.data.cells import WIDE
from bnpcopula.data.column import NO_LIMIT, Column
from bnpcopula.data.observed import Observed, make_point_cells, make_range_cells
from bnpcopula.data.recording import (
    ColumnType,
    Recording,
    fit_heap_map,
    has_few_levels,
    has_hard_edge,
    infer_type,
)
from bnpcopula.data.scale import LevelScale, Scale, Unbounding
from bnpcopula.data.tails import Tail, fit_pareto_tail, fit_uniform_tail
from bnpcopula.errors import InputError

_MAX_GAP = 4.0
_MIN_GAP = 1e-3
_NEGLIGIBLE_WIDTH = 1e-7
_MAX_STATED_LEVELS = 1000
_HEAP_SMOOTHING = 2
"""Heaps are spread over this many times their cells, since a fit is smoother than its cells."""
_KNOT_ROWS = 20
_DTYPE_REACH = 10
"""The limit of an integer dtype joins the support if it is within this many ranges of the data."""
_MIN_HEAP_SHARE = 1e-3
_MAX_UNRECORDED_SHARE = 0.02
_ISOLATED_CELL_MARGIN = 1.0
"""The distance, on the working scale, from an isolated value's cell to the nearest other row."""


@dataclass(frozen=True)
class ColumnOptions:
    """What the options of `fit` state about one column.

    Attributes:
        bounds: the stated bounds, or the default ones.
        has_stated_bounds: whether `bounds` were stated. A finite stated bound is the only edge on
            its side.
        resolution: the width of every cell, or None to infer the widths.
        is_linear: whether two bounds truncate the working scale in place of transforming it.
        dtype_range: the values that the column's dtype can hold.
        uses_format_1_cells: whether to compute the cells that a checkpoint written by version
            0.3.0 has in its fingerprint.
    """

    bounds: tuple[float, float]
    has_stated_bounds: bool = False
    resolution: float | None = None
    type: ColumnType | None = None
    is_linear: bool = False
    dtype_range: tuple[float, float] = (-np.inf, np.inf)
    uses_format_1_cells: bool = False


class ColumnReading(NamedTuple):
    """A column's observation model, its cells, its recorded values and its counts of cells."""

    column: Column
    observed: Observed
    values: np.ndarray
    counts: dict[str, int]


def read_column(
    name: str, start: np.ndarray, stop: np.ndarray, options: ColumnOptions
) -> ColumnReading:
    """Read a column whose cells lie from `start` to `stop`, in the data's units."""
    is_recorded = start == stop
    values = np.where(is_recorded, start, np.nan)
    limits = np.concatenate([start[~is_recorded], stop[~is_recorded]])
    limits = np.clip(limits[np.isfinite(limits)], *options.bounds)
    known = np.concatenate([values[is_recorded], limits])
    if not len(known) or known.min() == known.max():
        content = f"only the value {known[0]:g}" if len(known) else "no value"
        raise InputError(f"Column {name!r} has {content}, so it has no density. Leave it out.")

    distinct, inverse, counts = np.unique(
        values[is_recorded], return_inverse=True, return_counts=True
    )
    _check_type(name, np.unique(known), options)
    column, distinct_widths, is_isolated = _infer_scale(name, distinct, counts, known, options)
    widths = np.zeros(len(values))
    widths[is_recorded] = distinct_widths[inverse]
    observed = _compute_cells(column, start, stop, widths)

    is_censored = ~is_recorded & ~observed.is_missing
    censored_ends = start[is_censored], stop[is_censored]
    column = infer_recording(column, distinct, counts, options, censored_ends)
    if not options.uses_format_1_cells:
        has_two_edges = column.support == (known.min(), known.max())
        if column.recording.type in ("binary", "ordinal") and has_two_edges:
            column = _use_level_scale(column, distinct, counts)
        else:
            column = _add_heaps(column, distinct, counts, distinct_widths, bool(is_censored.any()))
            column = _add_isolated_cells(column, distinct, is_isolated)
            column = replace(column, tails=_fit_tails(column, values, censored_ends))
        rows = np.flatnonzero(column.has_mass(values) | column.is_discrete)
        observed = _use_recorded_cells(column, observed, rows, start[rows], stop[rows])
    if column.recording.type in ("binary", "ordinal"):
        widths[:] = 0
    cell_kinds = {
        "heaped": (widths > 1.5 * column.resolution) & ~column.has_mass(values),
        "on a bound": np.isin(values, options.bounds),
        "on an atom": np.isin(values, column.scale.atoms),
        "censored": is_censored,
        "missing": ~is_recorded & ~is_censored,
    }
    cell_counts = {kind: int(mask.sum()) for kind, mask in cell_kinds.items() if mask.any()}
    return ColumnReading(column, observed, values, cell_counts)


def _check_type(name: str, distinct: np.ndarray, options: ColumnOptions) -> None:
    prefix = f"types[{name!r}] is {options.type!r}, but"
    if options.type == "binary" and len(distinct) != 2:
        raise InputError(f"{prefix} the column has {len(distinct):,} distinct values, not 2.")
    if options.type == "count" and len(invalid := distinct[(distinct < 0) | (distinct % 1 != 0)]):
        raise InputError(f"{prefix} it holds {invalid[0]:g}: a count is a whole number from 0 up.")
    if options.type == "ordinal" and len(distinct) > _MAX_STATED_LEVELS:
        limit = f"over the limit of {_MAX_STATED_LEVELS:,} levels"
        raise InputError(f"{prefix} the column has {len(distinct):,} distinct values, {limit}.")
    if options.type not in (None, "continuous") and options.resolution == 0:
        raise InputError(f"{prefix} resolution[{name!r}] is 0, which means a continuous column.")


def _infer_scale(
    name: str, distinct: np.ndarray, counts: np.ndarray, known: np.ndarray, options: ColumnOptions
) -> tuple[Column, np.ndarray, np.ndarray]:
    """Return the column, and for each distinct value its cell's width and whether it is isolated.

    `known` holds the recorded values and the finite ends of the censored cells.
    """
    bounds = options.bounds
    unbounding = _infer_unbounding(known, options)
    is_inside = ~np.isin(distinct, bounds)
    step, widths, is_atom = _infer_rounding(distinct, counts, is_inside, unbounding, options)
    is_isolated = np.zeros(len(distinct), bool)
    if not options.uses_format_1_cells:
        is_isolated = ties.find_isolated(counts, unbounding.forward(distinct)) & is_inside
    is_atom = is_atom | is_isolated

    smooth = known[~np.isin(known, [*distinct[is_atom], *bounds])]
    scale = Scale(unbounding, _estimate_spread(unbounding, smooth, known))
    atoms = distinct[is_atom].tolist()
    gaps = [_compute_gap(scale, smooth, *atom) for atom in zip(atoms, counts[is_atom], strict=True)]
    scale = replace(scale, atoms=tuple(atoms), gaps=tuple(gaps))
    point_masses = tuple(distinct[is_atom | ~is_inside].tolist())
    origin = float(np.r_[distinct[~is_atom & is_inside], known][0])
    limits = -NO_LIMIT, NO_LIMIT
    if unbounding.linear:
        bound_counts = [counts[distinct == bound].sum() for bound in bounds]
        limits = _compute_limits(scale, smooth, bound_counts)
    return Column(name, scale, step, origin, point_masses, limits), widths, is_isolated


def _infer_unbounding(values: np.ndarray, options: ColumnOptions) -> Unbounding:
    """A bound that the data touch lies next to them on the working scale; any other, far away."""
    margins = []
    for bound in options.bounds:
        distances = np.abs(values - bound)
        if np.isinf(bound):
            margins.append(0.0)
        elif distances.min() == 0:
            margins.append(float(np.quantile(distances[distances > 0], 0.05)))
        else:
            # The distance to the bound's image grows with the spread of data of many magnitudes.
            log_iqr = np.ptp(np.quantile(np.log(distances), [0.25, 0.75]))
            exponent = 1 if options.uses_format_1_cells else max(log_iqr / 2, 1)
            margins.append(max(float(1e-9**exponent * distances.min()), 1e-300))
    inside = values[~np.isin(values, options.bounds)]
    pivot = np.median(inside) if len(inside) else np.mean(options.bounds)
    extremes = float(values.min()), float(values.max())
    is_linear = options.is_linear and bool(np.isfinite(options.bounds).all())
    return Unbounding(*options.bounds, margins[0], margins[1], float(pivot), *extremes, is_linear)


def _infer_rounding(
    distinct: np.ndarray,
    counts: np.ndarray,
    is_inside: np.ndarray,
    unbounding: Unbounding,
    options: ColumnOptions,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the resolution, each distinct value's cell width, and which values are atoms."""
    step = options.resolution
    if step is None and not options.uses_format_1_cells and ties.is_scale_free(distinct):
        step = 0.0
    is_stated = step is not None
    if step is None:
        step = ties.find_grid_step(distinct)
    if len(distinct) < 2:
        return step, np.full(len(distinct), step), np.zeros(len(distinct), bool)
    scaled = unbounding.forward(distinct)
    found = ties.read_ties(distinct, counts, step, scaled)
    # An atom, such as an imputed mean, may lie off the grid of the other values.
    rest = distinct[is_inside & ~found.is_atom]
    if not is_stated and rest.size > 10 and ties.find_grid_step(rest) > step:
        step = ties.find_grid_step(rest)
        found = ties.read_ties(distinct, counts, step, scaled)
    if not options.uses_format_1_cells:
        found = ties.refine_ties(found, distinct, counts, step, is_inside)
    widths = np.full(len(distinct), step) if is_stated else found.widths
    return step, widths, found.is_atom & is_inside


def _estimate_spread(unbounding: Unbounding, smooth: np.ndarray, known: np.ndarray) -> float:
    """Return a robust standard deviation, which is positive for a column of mostly one value."""
    for values in (smooth, np.unique(smooth), np.unique(known)):
        if len(values) and (iqr := np.ptp(np.quantile(unbounding.forward(values), [0.25, 0.75]))):
            break
    return float(iqr) / ties.NORMAL_IQR


def _compute_gap(scale: Scale, smooth: np.ndarray, atom: float, count: int) -> float:
    """Return the width over which an atom's `count` rows are about as dense as their neighbours."""
    distances = np.sort(np.abs(scale.forward(smooth) - scale.forward(np.array(atom))))
    near = distances[distances <= distances[len(distances) // 5]] if len(smooth) else [np.inf]
    return float(min(2 * near[-1] * count / len(near), _MAX_GAP)) if count else 0.0


def _compute_limits(scale: Scale, smooth: np.ndarray, counts: list[int]) -> tuple[float, float]:
    """Return each bound's image, moved outward by a gap that holds the `counts` rows on it."""

    def compute_limit(bound: float, count: int, side: int) -> float:
        gap = max(_compute_gap(scale, smooth, bound, count) / 2, _MIN_GAP)
        return round(float(scale.forward(np.array(bound))) + side * gap, 6)

    lower, upper = scale.unbounding.lower, scale.unbounding.upper
    return compute_limit(lower, counts[0], -1), compute_limit(upper, counts[1], 1)


def _compute_cells(
    column: Column, start: np.ndarray, stop: np.ndarray, widths: np.ndarray
) -> Observed:
    """Return the cells on the working scale, where a recorded value's cell has its `widths`."""
    values, unrounded = np.where(start == stop, start, np.nan), column.remove_rounding()
    _, _, is_interval, log_factor = make_point_cells(unrounded, values)
    lower, upper = unrounded.to_working_interval(start, stop)
    rounded = np.flatnonzero((widths > 0) & ~is_interval)
    cell_start, cell_stop = column.compute_cells(values[rounded], widths[rounded])
    low, high = column.scale.forward(cell_start, past_atom=True), column.scale.forward(cell_stop)
    log_factor[rounded] += np.log(widths[rounded])
    has_width = high - low > _NEGLIGIBLE_WIDTH
    lower[rounded[has_width]], upper[rounded[has_width]] = low[has_width], high[has_width]
    log_factor[rounded[has_width]] = np.log((high - low)[has_width])
    is_interval |= upper - lower > WIDE
    if is_interval[rounded].sum() > len(rounded) / 2:
        # So few values leave the density's shape free, even inside the narrowest of their cells.
        is_interval[rounded[has_width]] = True
    return Observed(lower, upper, is_interval, np.where(is_interval, 0, log_factor))


def _use_recorded_cells(
    column: Column, observed: Observed, rows: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> Observed:
    """Give `rows` the exact set of working values that are recorded from `start` to `stop`."""
    cells = make_range_cells(column, start, stop)
    is_possible = cells.log_factor == 0
    is_interval = observed.is_interval[rows] | (cells.widths > WIDE)
    is_interval |= is_interval[~cells.is_missing].sum() > (~cells.is_missing).sum() / 2
    log_factor = np.where(is_interval, 0, np.log(cells.widths))
    cells = cells._replace(is_interval=is_interval, log_factor=log_factor)
    is_usable = (cells.widths > _NEGLIGIBLE_WIDTH) & is_possible
    return observed.put(rows[is_usable], cells.take(is_usable))


def infer_recording(
    column: Column,
    distinct: np.ndarray,
    counts: np.ndarray,
    options: ColumnOptions,
    censored_ends: tuple[np.ndarray, np.ndarray],
) -> Column:
    """Return `column` with its type and support, given its `distinct` values and their `counts`."""
    step, unbounding = column.resolution, column.scale.unbounding
    extremes = np.array([unbounding.least, unbounding.greatest])
    fills_grid = bool(step) and np.ptp(extremes) / step < 2 * len(distinct) > 4
    is_scale = has_few_levels(counts) and options.resolution != 0
    positions = np.round((distinct - extremes[0]) / (step or 1))
    if is_scale and not fills_grid:
        positions = np.arange(len(distinct))

    def is_edge(end: int) -> bool:
        bound, side = column.bounds[end], 2 * end - 1
        if extremes[end] == bound:
            return True
        is_stated = options.has_stated_bounds and np.isfinite(bound)
        if (
            is_stated
            or len(distinct) < 2
            or (side * (censored_ends[end] - distinct[-end]) > 0).any()
        ):
            return False
        if extremes[end] in column.point_masses or (is_scale and len(distinct) == 2):
            return True
        return bool(step or is_scale) and has_hard_edge(-side * positions[::-side], counts[::-side])

    has_edges = np.array([is_edge(0), is_edge(1)])
    column_type = options.type or infer_type(
        distinct, counts, step, bool(is_scale and has_edges.all())
    )
    if options.type in ("binary", "ordinal"):
        has_edges[:] = True
    elif options.type:
        has_edges &= column.has_mass(extremes)
    if options.type == "count":
        step = options.resolution or 1.0
    levels: tuple[float, ...] = ()
    if column_type in ("binary", "ordinal") and has_edges.all() and not fills_grid:
        levels = tuple(np.union1d(distinct, extremes).tolist())
    has_edges &= (extremes != column.bounds) & bool(step or levels or column.scale.atoms)
    is_reachable = np.abs(options.dtype_range - extremes) <= _DTYPE_REACH * np.ptp(extremes)
    dtype_range = np.where(is_reachable, options.dtype_range, [-np.inf, np.inf])
    least, greatest = np.where(has_edges, extremes, dtype_range).tolist()

    tolerance = 0.0
    if step:
        on_grid = distinct[~column.has_mass(distinct)]
        offsets = (on_grid - column.origin) / step
        error = np.abs(offsets - np.round(offsets)).max(initial=0)
        tolerance = step * min(2 * error + 1e-6, 0.02)
    elif levels:
        tolerance = 1e-6 * np.diff(levels).min()
    recording = Recording(column_type, (least, greatest), levels, tolerance=float(tolerance))
    return replace(column, resolution=step, recording=recording)


def _use_level_scale(column: Column, distinct: np.ndarray, counts: np.ndarray) -> Column:
    """Return `column`, which has two hard edges, with its levels on a `LevelScale`.

    A level of the grid that no row has counts as half a row.
    """
    levels, step = np.array(column.recording.levels), column.resolution
    if not len(levels):
        grid = np.arange(column.support[0], column.support[1] + step / 2, step)
        levels = np.union1d(distinct, grid[np.abs(grid[:, None] - distinct).min(axis=1) > step / 2])
    level_counts = np.full(len(levels), 0.5)
    level_counts[np.searchsorted(levels, distinct)] = counts
    shares = np.cumsum(level_counts)[:-1] / level_counts.sum()
    scale = LevelScale.from_cuts((levels[:-1] + levels[1:]) / 2, shares, levels)
    return _replace_scale(column, scale, tuple(levels.tolist()))


def _use_heap_scale(
    column: Column, distinct: np.ndarray, counts: np.ndarray, heaps: np.ndarray
) -> Column:
    """Return a discrete `column` on a `LevelScale` that gives each of its `heaps` its share.

    The scale has knots around each heap, at the extremes, and after every `_KNOT_ROWS` other rows.
    Half a row lies beyond each extreme, and between two knots that have no row between them.
    """
    totals, half_step = np.cumsum(counts), column.resolution / 2
    has_knot = np.diff(totals // _KNOT_ROWS, prepend=0) > 0
    cuts = np.r_[distinct[[0, *heaps]] - half_step, distinct[[-1, *heaps]] + half_step]
    cuts = np.r_[cuts, distinct[has_knot] + half_step]
    cuts = np.unique(np.round((cuts - column.origin) / half_step)) * half_step + column.origin
    rows_below = np.r_[0, totals][np.searchsorted(distinct, cuts)]
    rows_below = rows_below + 0.5 * np.cumsum(np.diff(rows_below, prepend=0) == 0)
    scale = LevelScale.from_cuts(cuts, rows_below / (rows_below[-1] + 0.5), distinct)
    return _replace_scale(column, scale)


def _replace_scale(column: Column, scale: LevelScale, levels: tuple[float, ...] = ()) -> Column:
    """Return `column` on `scale`, which has no bounds or atoms, with the same support."""
    recording = replace(column.recording, support=column.support, levels=levels)
    limits = -NO_LIMIT, NO_LIMIT
    return Column(column.name, scale, column.resolution, column.origin, (), limits, recording)


def _add_heaps(
    column: Column,
    distinct: np.ndarray,
    counts: np.ndarray,
    widths: np.ndarray,
    has_censored_cells: bool,
) -> Column:
    """Return `column` with a scale or a recording that gives each large heap its share of rows."""
    is_smooth = ~column.has_mass(distinct)
    min_rows = max(ties.MIN_HEAP_ROWS, _MIN_HEAP_SHARE * counts[is_smooth].sum())
    is_heap = (widths > 1.5 * column.resolution) & (counts >= min_rows) & is_smooth
    if not is_heap.any():
        return column
    if column.is_discrete and not has_censored_cells:
        return _use_heap_scale(column, distinct, counts, np.flatnonzero(is_heap | ~is_smooth))
    distinct, counts, widths = distinct[is_smooth], counts[is_smooth], widths[is_smooth]
    heaps = np.flatnonzero(is_heap[is_smooth])
    cells = column.compute_cells(distinct[heaps], _HEAP_SMOOTHING * widths[heaps])
    inputs, outputs = fit_heap_map(
        distinct, counts, column.resolution, heaps, cells, np.array(column.point_masses)
    )
    recording = replace(
        column.recording, heap_inputs=tuple(inputs.tolist()), heap_outputs=tuple(outputs.tolist())
    )
    return replace(column, recording=recording)


def _add_isolated_cells(column: Column, distinct: np.ndarray, is_isolated: np.ndarray) -> Column:
    """Return `column` with the empty range around each isolated value recorded as that value.

    A few rows cannot make a component narrow, so their mass would otherwise fill that range.
    """
    scale = column.scale
    ends = scale.forward(distinct, past_atom=True)[:-1], scale.forward(distinct)[1:]
    margins = np.minimum((ends[1] - ends[0]) / 2, _ISOLATED_CELL_MARGIN)
    indices = np.flatnonzero(is_isolated)
    starts = np.r_[-np.inf, scale.inverse(ends[0] + margins)][indices]
    stops = np.r_[scale.inverse(ends[1] - margins), np.inf][indices]
    cells = tuple(map(tuple, np.column_stack([distinct[indices], starts, stops]).tolist()))
    return replace(column, recording=replace(column.recording, isolated_cells=cells))


def _fit_tails(
    column: Column, values: np.ndarray, censored_ends: tuple[np.ndarray, np.ndarray]
) -> tuple[Tail, ...]:
    """Return a tail for each end of the column at which the rows show one."""
    unbounding, step = column.scale.unbounding, column.resolution
    smooth = np.sort(values[~np.isnan(values) & ~column.has_mass(values)])
    # Rounded rows are spread evenly over their cells, so that no two of them tie.
    _, firsts, inverse, counts = np.unique(smooth, True, True, True)
    smooth += step * ((np.arange(len(smooth)) - firsts[inverse] + 0.5) / counts[inverse] - 0.5)

    def fit_tail(end: int) -> Tail | None:
        side, bound = 2 * end - 1, column.bounds[end]
        extreme = (unbounding.least, unbounding.greatest)[end]
        if extreme in (bound, column.recording.support[end]) or unbounding.linear:
            return None
        if not (column.is_discrete or len(censored_ends[0]) or not len(smooth)):
            tail = fit_uniform_tail(smooth, side, bound)
            if tail and all(side * (mass - tail.start) < 0 for mass in column.point_masses):
                return tail
        if np.isfinite(bound):
            return None
        limits = censored_ends[1 - end][np.isinf(censored_ends[end])]
        is_censored = np.arange(len(smooth) + len(limits)) >= len(smooth)
        pareto = fit_pareto_tail(np.r_[smooth, limits], is_censored, side)
        is_incomplete = bool(np.isnan(values).mean() > _MAX_UNRECORDED_SHARE)
        return pareto and replace(
            pareto, start=extreme + side * step / 2, is_incomplete=is_incomplete
        )

    return tuple(filter(None, map(fit_tail, (0, 1))))
