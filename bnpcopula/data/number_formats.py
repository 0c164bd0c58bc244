"""Inferring a file's decimal mark, and rewriting its numbers with a point and no grouping."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnpcopula.data.grid import NUMBER_PREFIX, NUMBER_SUFFIX, THOUSANDS_SPACES, Grid
from bnpcopula.data.text_cells import match_cells
from bnpcopula.errors import InputError

_OTHER_MARK = {".": ",", ",": "."}
_MIN_DISTINCT_DECIMALS = 10
_MAX_EXAMINED_COLUMNS = 20


class _MarkUsage(NamedTuple):
    """How cells use one mark, the point or the comma.

    Attributes:
        is_decimal: whether a cell is valid only with this decimal mark, as 1.5 and 1,234,567 are.
        is_ambiguous: whether the mark may also separate thousands in a cell, as in 1.234.
        is_decimal_column: whether a column has a cell for which `is_decimal` holds.
    """

    is_decimal: np.ndarray
    is_ambiguous: np.ndarray
    is_decimal_column: np.ndarray


def normalise_numbers(
    body: Grid, names: dict[int, str], separator: str | None, decimal: str | None
) -> tuple[Grid, str | None, list[str]]:
    """Rewrite 1 234,5 and 1,234.5 as 1234.5 in the numeric columns of `body`.

    Returns the new grid, the decimal mark (None if no cell of text has a mark), and the names of
    the columns that had thousands separators. An ambiguous 1.234 raises InputError. An ambiguous
    1,234 is unchanged, so it is an error only if its column is modelled.
    """
    width = max(names) + 1
    is_selected = body.is_number & ~body.is_typed & body.find_numeric_columns(width)[body.columns]
    cells = body.select(is_selected)
    usages = {mark: _get_usage(cells, mark, width) for mark in _OTHER_MARK}
    if decimal is None:
        decimal, is_certain = _infer_decimal_mark(cells, usages, separator)
        if not is_certain:
            _check_points_are_decimal(cells, usages, names, separator)
    else:
        is_certain = True

    thousands_mark = _OTHER_MARK[decimal]
    usage, other_usage = usages[decimal], usages[thousands_mark]
    # Another column sets the meaning of 1,234 only if its own decimal mark is certain.
    is_resolved = (usage.is_decimal_column | is_certain) & ~other_usage.is_decimal_column
    is_resolved = is_resolved[cells.columns]
    grouping = f"[{THOUSANDS_SPACES}{thousands_mark}]"
    is_grouped = _match_numbers(cells.text, rf"[1-9]\d{{0,2}}({grouping}\d{{3}})+([{decimal}]\d+)?")
    is_grouped = is_grouped & (is_resolved | ~other_usage.is_ambiguous) & ~other_usage.is_decimal
    ungrouped = pc.replace_substring_regex(cells.text.filter(is_grouped), grouping, "")
    cells = cells.replace_text(is_grouped, ungrouped)
    is_changed = is_grouped
    if decimal == ",":
        has_comma = usage.is_decimal | (usage.is_ambiguous & (is_resolved | (separator == ";")))
        has_comma &= ~other_usage.is_decimal_column[cells.columns]
        cells = cells.replace_text(
            has_comma, pc.replace_substring(cells.text.filter(has_comma), ",", ".")
        )
        is_changed = is_grouped | has_comma
    is_selected[is_selected] = is_changed
    has_marks = (usage.is_decimal | usage.is_ambiguous | is_changed).any()
    return (
        body.replace_text(is_selected, cells.text.filter(is_changed)),
        decimal if has_marks else None,
        [names[column] for column in np.unique(cells.columns[is_grouped]).tolist()],
    )


def _match_numbers(text: pa.Array, pattern: str) -> np.ndarray:
    return match_cells(text, f"{NUMBER_PREFIX}(?:{pattern}){NUMBER_SUFFIX}")


def _get_usage(cells: Grid, mark: str, width: int) -> _MarkUsage:
    other_mark = _OTHER_MARK[mark]
    is_ambiguous = _match_numbers(cells.text, rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
    is_decimal = ~is_ambiguous & _match_numbers(
        cells.text,
        rf"\d*[{mark}]\d+([eE][-+]?\d+)?"
        rf"|\d{{1,3}}([{THOUSANDS_SPACES}{other_mark}]\d{{3}})+[{mark}]\d+"
        rf"|[1-9]\d{{0,2}}([{other_mark}]\d{{3}}){{2,}}",
    )
    return _MarkUsage(is_decimal, is_ambiguous, cells.count_by_column(is_decimal, width) > 0)


def _infer_decimal_mark(
    cells: Grid, usages: dict[str, _MarkUsage], separator: str | None
) -> tuple[str, bool]:
    """Return the decimal mark, and whether it is certain enough to apply to other columns."""
    has_point, has_comma = (usages[mark].is_decimal.any() for mark in ".,")
    if has_comma and not has_point:
        is_certain = _has_measurements(cells, usages[","], ",")
        if is_certain or separator != "," or not usages["."].is_ambiguous.any():
            return ",", is_certain
    if has_point and not has_comma:
        return ".", separator == "," or _has_measurements(cells, usages["."], ".")
    return ".", False


def _has_measurements(cells: Grid, usage: _MarkUsage, mark: str) -> bool:
    """Return whether a column has decimals that cannot be lists (2,3) or versions (2.1)."""
    for column in np.flatnonzero(usage.is_decimal_column)[:_MAX_EXAMINED_COLUMNS]:
        is_in_column = cells.columns == column
        decimals = cells.text.filter(is_in_column & usage.is_decimal).unique()
        if match_cells(decimals, rf".*\d[{_OTHER_MARK[mark]}]\d{{3}}[{mark}]\d.*").any():
            return True
        has_lists = match_cells(cells.text.filter(is_in_column), rf"\d+([{mark}]\d+){{2,}}").any()
        pairs = pc.extract_regex(decimals, rf"^(?P<first>[1-9]\d*)[{mark}](?P<second>[1-9]\d*)$")
        first, second = (part.cast(pa.float64()) for part in pairs.flatten())
        are_sorted_pairs = pc.all(pc.less(first, second).fill_null(False)).as_py()
        are_lists = has_lists or (mark == "," and are_sorted_pairs)
        if len(decimals) >= _MIN_DISTINCT_DECIMALS and not are_lists:
            return True
    return False


def _check_points_are_decimal(
    cells: Grid, usages: dict[str, _MarkUsage], names: dict[int, str], separator: str | None
) -> None:
    """Raise InputError if the file suggests that the point in a cell like 1.234 groups digits."""
    points = usages["."]
    is_ambiguous = points.is_ambiguous & ~points.is_decimal_column[cells.columns]
    if not is_ambiguous.any():
        return
    has_comma = usages[","].is_decimal.any() and separator != ","
    if not has_comma and (separator != ";" or points.is_decimal.any()):
        is_hundreds = _match_numbers(cells.text, r"[1-9]\d\d")
        is_ambiguous &= (cells.count_by_column(is_hundreds, max(names) + 1) > 0)[cells.columns]
    if is_ambiguous.any():
        index = is_ambiguous.argmax()
        text = cells.get_text(index)
        raise InputError(
            f"column {names[int(cells.columns[index])]!r} has {text!r} in row {cells.rows[index]}, "
            f"which is ambiguous. Pass decimal='.' to read it as {text}, or decimal=',' to read "
            f"it as {text.replace('.', '')} (--decimal)."
        )
