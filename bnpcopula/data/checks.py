"""Validation of the whole table, before any sampling."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnpcopula.data import frames, summary_rows, text_cells
from bnpcopula.errors import InputError

MIN_ROWS = 2
MAX_COLUMNS = frames.MAX_COLUMNS
_MAX_WORKING_NUMBERS = 5e8
_MAX_LABEL_COLUMNS = 3


def get_max_rows(columns: int) -> int:
    """Return the most rows whose statistics and label probabilities fit in 4 GB per core."""
    return int(float(f"{_MAX_WORKING_NUMBERS / (100 + (columns + 2) ** 2 / 2):.2g}"))


def check_size(rows: float, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{columns} columns are over the limit of {MAX_COLUMNS}: choose fewer.")
    if rows < MIN_ROWS:
        raise InputError(f"A fit needs at least {MIN_ROWS} rows of data, but found {rows:.0f}.")
    if rows > get_max_rows(columns):
        raise InputError(
            f"{rows:,.0f} rows are over the limit of {get_max_rows(columns):,} for {columns} "
            "columns: fit a random sample of them."
        )


def check_no_totals(frame: pd.DataFrame, values: np.ndarray) -> None:
    """Raise InputError if a row of `values` holds totals or averages of other rows."""
    if len(values) < 3:
        return
    labels = _find_summary_labels(frame)
    if len(labels) and len(indices := summary_rows.find_summary_rows(labels, values)):
        raise InputError(
            f"Row {frame.index[indices[0]]} holds the totals or averages of other rows "
            f"({labels[indices[0]]!r}): remove it."
        )
    last, previous = values[-1], values[:-1]
    sums = np.nansum(previous, axis=0)
    is_largest = np.abs(last) > np.fmax.reduce(np.abs(previous), initial=0)
    is_close, is_exact = (is_largest & np.isclose(last, sums, rtol, 0) for rtol in (1e-3, 1e-9))
    # A total that was computed before some rows were deleted exceeds the sum.
    is_close |= is_largest & (last > sums) & ~(previous < 0).any(axis=0)
    last_rows = frame.iloc[-2:].to_numpy(object) if is_close.any() else np.empty((2, 0))
    previous_has_label, has_label = (
        summary_rows.is_summary_label(text_cells.convert_to_text(pd.Series(row))).any()
        for row in last_rows
    )
    is_unlabelled_total = len(values) > 10 and is_exact.any() and (is_exact | np.isnan(last)).all()
    if (has_label and not previous_has_label) or is_unlabelled_total:
        raise InputError(f"Row {frame.index[-1]} holds the totals of the rows above: remove it.")


def _find_summary_labels(frame: pd.DataFrame) -> pd.Series:
    """Return the labels such as "Total" in the first string columns, by row index."""
    labels: dict[int, str] = {}
    string_indices = [
        index for index, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.StringDtype)
    ]
    for index in string_indices[:_MAX_LABEL_COLUMNS]:
        text = text_cells.convert_to_text(frame.iloc[:, index])
        rows = np.flatnonzero(summary_rows.is_summary_label(text))
        labels.update(zip(rows.tolist(), text.take(rows).to_pylist(), strict=True))
    return pd.Series(labels).sort_index()


def check_not_collinear(names: Sequence[str], values: np.ndarray) -> None:
    """Raise InputError if a column is a linear function of others."""
    complete = values[np.isfinite(values).all(axis=1)]
    if len(complete) <= len(names) + 1 or len(names) < 2:
        return
    centred = complete - np.median(complete, axis=0)
    units = np.array([np.median(np.abs(c[c != 0])) if c.any() else np.nan for c in centred.T])
    if np.isnan(units).any():
        return
    # Rows are scaled to unit norm, so that a shared outlier does not dominate the SVD.
    padded = np.column_stack([centred / units, np.ones(len(centred))])
    padded /= np.linalg.norm(padded, axis=1, keepdims=True)
    _, singular, directions = np.linalg.svd(padded, full_matrices=False)
    if singular[-1] < 1e-6 * singular[0]:
        weights = np.abs(directions[-1, :-1])
        dependent = [
            name for name, w in zip(names, weights, strict=True) if w > 1e-3 * weights.max()
        ]
        raise InputError(
            f"Column {dependent[-1]!r} is an exact function of "
            f"{', '.join(map(repr, dependent[:-1]))}, so they have no joint density. "
            "Leave one of them out."
        )
