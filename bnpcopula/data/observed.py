"""Rows as the likelihood takes them: points and intervals on the working scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bnpcopula.data import frames
from bnpcopula.data.column import Column
from bnpcopula.errors import InputError

_NARROW_WIDTH = 0.05
"""Below this width on the working scale, a query takes the density as constant across a cell."""


class Observed(NamedTuple):
    """Arrays of shape (rows, columns).

    A cell that `is_interval` counts the probability of [lower, upper]; a missing one has no
    finite end. Any other counts the density at its centre, times exp(log_factor): the Jacobian
    of an exact value, or the width of a narrow cell.
    """

    lower: np.ndarray
    upper: np.ndarray
    is_interval: np.ndarray
    log_factor: np.ndarray

    @classmethod
    def from_columns(cls, columns: Sequence[Observed]) -> Observed:
        """Return the table whose columns are the one-dimensional `columns`."""
        return cls(*map(np.column_stack, zip(*columns, strict=True)))

    @property
    def widths(self) -> np.ndarray:
        return self.upper - self.lower

    @property
    def is_missing(self) -> np.ndarray:
        return np.isneginf(self.lower) & np.isposinf(self.upper)

    def take(self, rows: np.ndarray) -> Observed:
        """Return the cells of the given `rows`."""
        return Observed(*(array[rows] for array in self))

    def put(self, rows: np.ndarray, cells: Observed) -> Observed:
        """Return a copy in which `cells` replace the given `rows`."""
        result = Observed(*(array.copy() for array in self))
        for array, part in zip(result, cells, strict=True):
            array[rows] = part
        return result


def read_query_values(x: Any, columns: Sequence[Column]) -> list[np.ndarray]:
    """Return the values of `columns` in `x`: by name from a frame, by position from an array."""
    if frames.has_names(x):
        frame = frames.to_frame(x)
        names = [
            frames.find_column(column.name, list(frame.columns), "The query") for column in columns
        ]
    else:
        is_single_row = np.ndim(x) == 0 or (np.ndim(x) == 1 and len(columns) > 1)
        frame = frames.to_frame(np.reshape(x, (1, -1)) if is_single_row else x)
        names = list(frame.columns)
        if len(names) != len(columns):
            fitted = ", ".join(repr(column.name) for column in columns)
            raise InputError(f"The query has {len(names)} columns, but the fit has {fitted}.")
    return [frames.read_numbers(frame, name, allow_infinite=True) for name in names]


def make_point_cells(column: Column, x: np.ndarray) -> Observed:
    """Return the cells of the density at `x`. NaN is marginalised.

    A point mass, and any value of a discrete column, counts its probability instead.
    """
    lower, upper = column.bounds
    is_possible = (lower <= x) & (x <= upper) & np.isfinite(x)
    inside = np.where(is_possible, x, column.scale.unbounding.pivot)
    working = column.scale.forward(inside)
    log_factor = np.where(is_possible, column.scale.log_jacobian(inside), -np.inf)
    cells = Observed(working, working, np.zeros(len(x), bool), log_factor)
    is_missing = np.isnan(x)
    rows = np.flatnonzero(is_missing | (is_possible & (column.has_mass(x) | column.is_discrete)))
    start, stop = (np.where(is_missing, end, x)[rows] for end in (-np.inf, np.inf))
    return cells.put(rows, _approximate_narrow_cells(make_range_cells(column, start, stop), column))


def make_recorded_cells(column: Column, x: np.ndarray) -> Observed:
    """Return the cells of `make_point_cells`, with an interval for a coarsely rounded value."""
    cells, recorded = make_point_cells(column, x), make_range_cells(column, x, x)
    rows = np.flatnonzero((recorded.log_factor == 0) & (recorded.widths > _NARROW_WIDTH))
    return cells.put(rows, recorded.take(rows))


def _approximate_narrow_cells(cells: Observed, column: Column) -> Observed:
    """Replace the probability of a narrow cell of a discrete column by density times width."""
    rows = np.flatnonzero((cells.widths < _NARROW_WIDTH) & column.is_discrete)
    narrow = cells.take(rows)
    narrow = narrow._replace(is_interval=~narrow.is_interval, log_factor=np.log(narrow.widths))
    return cells.put(rows, narrow)


def make_range_cells(column: Column, start: np.ndarray, stop: np.ndarray) -> Observed:
    """Return the cells of the probability of a value from `start` to `stop`, both included."""
    minimum, maximum = column.bounds if column.is_rounded else column.scale.unbounding.value_range
    is_possible = (stop >= minimum) & (start <= maximum) & (stop > -np.inf) & (start < np.inf)
    lower, upper = column.to_working_interval(
        np.where(is_possible, start, -np.inf), np.where(is_possible, stop, np.inf)
    )
    return _make_intervals(lower, upper, is_possible)


def make_lower_cells(column: Column, x: np.ndarray) -> Observed:
    """Return the cells of the probability of a value at most `x`. NaN is marginalised."""
    return make_range_cells(column, np.full(len(x), -np.inf), np.where(np.isnan(x), np.inf, x))


def make_upper_cells(column: Column, x: np.ndarray) -> Observed:
    """Return the cells of the probability of a value greater than `x`. NaN is marginalised."""
    below = make_lower_cells(column, np.where(np.isnan(x), -np.inf, x))
    start = np.where(below.log_factor == 0, below.upper, -np.inf)
    return _make_intervals(start, np.full(len(x), np.inf), np.ones(len(x), bool))


def _make_intervals(lower: np.ndarray, upper: np.ndarray, is_possible: np.ndarray) -> Observed:
    """Return interval cells. An impossible or empty one is the real line, with a factor of zero."""
    is_possible = is_possible & (lower < upper)
    return Observed(
        np.where(is_possible, lower, -np.inf),
        np.where(is_possible, upper, np.inf),
        np.ones(len(lower), bool),
        np.where(is_possible, 0, -np.inf),
    )
