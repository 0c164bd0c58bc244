"""Separating a grid's header and data from its titles, units row and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from bnpcopula.data.grid import Grid
from bnpcopula.data.text_cells import parse_text
from bnpcopula.errors import InputError

_MAX_FOOTNOTE_ROWS = 50
_MAX_LISTED_ROWS = 5
_FOOTNOTE_LABEL = re.compile(r"(data )?(sources?|(foot)?notes?|quelle|fuente)\s*:", re.IGNORECASE)
_FOOTNOTE_SYMBOL = re.compile(r"[*†‡©]|# |```")
_NO_UNIT = frozenset("-\u2013\u2014")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%‰$€£¥]|°.?|(?i:units?|years?|yrs?|days?|hours?|min|sec|pp[mbt]|usd|eur|gbp"
    r"|count|deg\w*|in|ft|lbs?|oz|mph|bpm|mmhg)|[kcdhmµμunM]?(m|g|l|L|s|h|mol|Pa|Hz|Wh?|V|J|K|N)"
    r"\^?[23²³]?(/\S+)?"
)


def split_header(grid: Grid) -> tuple[Grid, Grid, list[str]]:
    """Return the header row, the data rows, and sentences about the rows that were skipped."""
    header_row = _find_header_row(grid)
    header, body = grid.select_rows(header_row, header_row + 1), grid.select_rows(header_row + 1)
    is_numeric = body.find_numeric_columns(int(grid.columns.max()) + 1)
    _check_is_header(header, body, is_numeric)
    notes = []
    if titles := grid.select_rows(1, header_row):
        notes.append(f"Skipped above the header: {_describe_rows(titles)}.")
    if body and _is_units_row(units := body.select_rows(0, body.rows[0] + 1), is_numeric):
        notes.append(f"Skipped as units: {_describe_rows(units)}.")
        body = body.select_rows(body.rows[0] + 1)
    if footnote_row := _find_first_footnote_row(body, header, is_numeric):
        notes.append(f"Skipped as footnotes: {_describe_rows(body.select_rows(footnote_row))}.")
        body = body.select_rows(0, footnote_row)
    return header, body, notes


def get_column_names(header: Grid, body: Grid) -> tuple[np.ndarray, list[str]]:
    """Return the indices of the table's columns and their names.

    Only the first column may lack a name, as the row labels of R and pandas do.
    """
    columns, names = header.columns, header.text.to_pylist()
    if body and body.columns.min() < columns[0]:
        columns, names = np.insert(columns, 0, body.columns.min()), ["Unnamed: 0", *names]
    if len(unnamed := np.flatnonzero(~np.isin(body.columns, columns))):
        index = unnamed[0]
        raise InputError(
            f"row {body.rows[index]} has {body.get_text(index)!r} in column "
            f"{body.columns[index] + 1}, which the header in row {header.rows[0]} does not name. "
            "Look for a stray separator, quote or decimal comma, or pass separator=."
        )
    return columns, names


def check_rows_are_complete(header: Grid, body: Grid) -> None:
    """Raise InputError for a short row of a file in which spaces both separate and pad cells."""
    cell_counts = np.bincount(body.rows)
    if len(rows := np.flatnonzero((cell_counts > 0) & (cell_counts < len(header)))):
        raise InputError(
            f"row {rows[0]} has {cell_counts[rows[0]]} cells for {len(header)} columns. With "
            "separator=' ', write NA for a missing value."
        )


def format_rows(rows: Sequence[int], labels: Sequence[str]) -> str:
    """Return a list such as "row 5 ('Total'), row 6 ('Mean')", shortened if it is long."""
    items = [
        f"row {row} ({label[:40]!r})"
        for row, label in zip(rows[:_MAX_LISTED_ROWS], labels, strict=False)
    ]
    remainder = len(rows) - len(items)
    return ", ".join(items) + (f" and {remainder:,} more" if remainder else "")


def _describe_rows(grid: Grid) -> str:
    rows, first_indices = np.unique(grid.rows, return_index=True)
    return format_rows(rows.tolist(), grid.text.take(first_indices).to_pylist())


def _find_header_row(grid: Grid) -> int:
    """Return the number of the first row that has as many cells as the data; a title has fewer."""
    starts = np.flatnonzero(np.diff(grid.rows, prepend=np.int32(0)))
    cell_counts = np.diff(starts, append=len(grid))
    lacks_row_label = grid.columns[starts] > grid.columns.min()
    is_full = cell_counts + lacks_row_label >= np.quantile(cell_counts, 0.9, method="lower")
    return int(grid.rows[starts[is_full.argmax()]])


def _check_is_header(header: Grid, body: Grid, is_numeric: np.ndarray) -> None:
    """Raise InputError if `header` is a row of data."""
    names = header.text.to_pylist()
    if not header.is_number.any() or names == [str(index) for index in range(len(names))]:
        return
    if header.is_word.any():
        if (header.is_word & is_numeric[header.columns]).any():
            return
        word_indices = np.flatnonzero(header.is_word)[:_MAX_LISTED_ROWS].tolist()
        is_level = any(_count_in_column(body, header, index) for index in word_indices)
        if not is_level and _has_numeric_names(header, body):
            return
    raise InputError(
        f"there is no header: row {header.rows[0]} ({', '.join(names[:4])}) holds data. Add the "
        "missing header, a first row that names every column. If it is there, it has fewer cells "
        "than the data: name the other columns, or pass separator=."
    )


def _has_numeric_names(header: Grid, body: Grid) -> bool:
    """Return whether the numbers in `header` are labels, such as years, doses or wavelengths."""
    numbers = header.select(header.is_number)
    values = parse_text(numbers.text).values
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        are_years = ((values % 1 == 0) & (values >= 1900) & (values <= 2100)).all()
        if are_years or (len(steps) > 1 and np.allclose(steps, steps[0])):
            return True
    for column, value in zip(numbers.columns[:_MAX_LISTED_ROWS], values, strict=False):
        data = parse_text(body.text.filter(body.columns == column)).values
        data = data[np.isfinite(data)]
        if len(data) and abs(value - np.median(data)) > 2 * np.ptp(data) > 0:
            return True
    return len(steps) > 3 and bool((steps > 0).all())


def _count_in_column(body: Grid, row: Grid, index: int) -> int:
    """Return how often the cell `index` of `row` occurs in its column of `body`."""
    column = body.text.filter(body.columns == row.columns[index])
    return pc.sum(pc.equal(column, row.get_text(index)), min_count=0).as_py()


def _is_units_row(row: Grid, is_numeric: np.ndarray) -> bool:
    words = row.text.filter(row.is_word & is_numeric[row.columns]).to_pylist()
    words = [word for word in words if word not in _NO_UNIT]
    unit_count = sum(bool(_UNIT.fullmatch(word)) for word in words)
    has_only_dashes = len(row) > 1 and _NO_UNIT.issuperset(row.text.to_pylist())
    return has_only_dashes or (not row.is_number.any() and unit_count >= max(len(words) / 2, 1))


def _find_first_footnote_row(body: Grid, header: Grid, is_numeric: np.ndarray) -> int | None:
    """Return the number of the row at which the text below the data starts, if there is any.

    A last row with a label and no number may be data with missing values. So footnotes start
    with a marker, after an empty row, or with a sentence in a numeric column.
    """
    first_row, remaining = None, body
    for _ in range(_MAX_FOOTNOTE_ROWS):
        if not remaining or len(header) < 2:
            break
        row_number = int(remaining.rows[-1])
        row, remaining = remaining.select_rows(row_number), remaining.select_rows(0, row_number)
        text = row.get_text(0)
        has_label = bool(_FOOTNOTE_LABEL.match(text))
        has_numbers = row.is_number.any() and not (has_label and len(row) < len(header))
        if not remaining or has_numbers or not row.is_word[0] or _count_in_column(body, row, 0) > 1:
            break
        is_sentence = len(row) == 1 and is_numeric[row.columns[0]] and text.count(" ") > 1
        follows_empty_row = remaining.rows[-1] < row_number - 1
        if has_label or _FOOTNOTE_SYMBOL.match(text) or is_sentence or follows_empty_row:
            first_row = row_number
    return first_row
