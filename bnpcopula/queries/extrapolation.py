"""Warnings for queries that extrapolate beyond the fitted data."""

from collections.abc import Sequence

import numpy as np

from bnpcopula.data.column import Column
from bnpcopula.data.observed import Observed, make_point_cells
from bnpcopula.errors import ExtrapolationWarning, warn

_MAX_POINT_DISTANCE = 0.5
"""The allowed distance past the data's extremes, in robust standard deviations (working scale)."""
_ROUNDING_ERROR = 1e-9
_MAX_EXTRAPOLATED_SHARE = 0.5
_MIN_EXPECTED_ROWS = 0.1
_MIN_EFFECTIVE_SHARE = 0.05


def _warn(reason: str) -> None:
    message = f"Extrapolating: {reason}. The answer rests on the model's tails, not on the data."
    warn(message, ExtrapolationWarning)


def is_beyond_data(column: Column, x: np.ndarray) -> np.ndarray:
    """Return which of the values `x`, in the data's units, lie outside the column's extremes."""
    unbounding, tolerance = column.scale.unbounding, column.recording.tolerance
    return (x < unbounding.least - tolerance) | (x > unbounding.greatest + tolerance)


def _describe_range(column: Column) -> str:
    unbounding = column.scale.unbounding
    return f"{column.name!r} has data only from {unbounding.least:g} to {unbounding.greatest:g}"


def check_cells(columns: Sequence[Column], observed: Observed) -> None:
    """Warn of a point that lies far beyond a column's data, or an interval wholly beyond them."""
    is_possible = (observed.log_factor > -np.inf).all(axis=1)
    for index, column in enumerate(columns):
        lower, upper, is_interval, _ = (array[is_possible, index] for array in observed)
        start = column.scale.forward(np.array(column.scale.unbounding.least))
        stop = column.scale.forward(np.array(column.scale.unbounding.greatest), past_atom=True)
        margin = np.where(is_interval, _ROUNDING_ERROR, _MAX_POINT_DISTANCE)
        if ((upper < start - margin) | (lower > stop + margin)).any():
            _warn(f"{_describe_range(column)}, and the query lies beyond them")
            return


def check_results(columns: Sequence[Column], values: np.ndarray) -> None:
    """Apply `check_cells` to the rows, of shape (rows, dim), that a query is about to return."""
    check_cells(
        columns, Observed.from_columns(list(map(make_point_cells, columns, values.T, strict=True)))
    )


def check_contributions(columns: Sequence[Column], beyond: np.ndarray, total: float) -> None:
    """Warn of an expectation that comes mostly from rows beyond the data.

    `total` sums the absolute deviations of a function of sampled rows from their median, and
    `beyond` sums them over the rows that lie beyond each column's data.
    """
    if total == 0:
        _warn("fn has one value on every row that was drawn")
    elif (share := beyond.max() / total) > _MAX_EXTRAPOLATED_SHARE:
        column = columns[int(beyond.argmax())]
        _warn(f"{_describe_range(column)}, and rows beyond them give {share:.0%} of the result")


def check_rarity(probabilities: np.ndarray, rows: float) -> None:
    """Warn if a positive probability is so small that its event is rare among `rows` rows."""
    smallest = probabilities[probabilities > 0].min(initial=1)
    if smallest * rows < _MIN_EXPECTED_ROWS:
        _warn(f"a probability of {smallest:.2g} is far below one in the {rows:,.0f} rows fitted")


def check_weights(weights: np.ndarray) -> None:
    """Warn if conditioning leaves the draws' `weights` with a small effective sample size."""
    effective_draw_count = 1 / (weights @ weights)
    if effective_draw_count < _MIN_EFFECTIVE_SHARE * len(weights):
        _warn(
            f"what is given leaves {effective_draw_count:.0f} effective draws of {len(weights):,}"
        )
