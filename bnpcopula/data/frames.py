"""Finding the columns of a frame, and reading them as numbers."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from bnpcopula.data import text_cells
from bnpcopula.data.column_roles import get_label_kind
from bnpcopula.errors import InputError

NOTES_KEY = "bnpcopula_notes"
MAX_COLUMNS = 100

_NUMBER_WITH_UNIT = (
    "[-+\u2212(<>]?[$€£¥]?[ \u00a0]?(\\p{Nd}{1,3}([.,' \u00a0\u202f]\\d{3})+|\\p{Nd}+)([.,]\\d+)?"
    "[-)]?[ \u00a0]?[^\\d\\s+-]{0,6}"
)
_REASONS_BY_INFERRED_TYPE = {
    **dict.fromkeys(["datetime64", "datetime", "date", "time", "period"], "dates or times"),
    **dict.fromkeys(["timedelta64", "timedelta"], "durations"),
    **dict.fromkeys(["boolean", "categorical"], "categories"),
    **dict.fromkeys(["complex", "interval"], "not real numbers"),
    "bytes": "binary",
}
_MAX_LISTED_NAMES = 30


def to_frame(data: Any) -> pd.DataFrame:
    """Return a pandas frame with string labels, from a frame, a dict or an array."""
    if hasattr(data, "to_pandas"):
        data = _convert_to_pandas(data)
    if has_names(data):
        frame = pd.DataFrame(data)
        frame.columns = pd.Index([str(name) for name in frame.columns])
        frame.attrs = getattr(data, "attrs", {})
        return frame
    array = (
        np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else np.asarray(data)
    )
    if array.ndim not in (1, 2):
        hint = " To read a file, use bnpcopula.read_table." if array.ndim == 0 else ""
        raise InputError(f"Expected a table or an array of shape (rows, columns).{hint}")
    return pd.DataFrame(array).add_prefix("x")


def _convert_to_pandas(data: Any) -> pd.DataFrame | pd.Series:
    try:
        return data.to_pandas()
    except pa.ArrowException:
        # Arrow has no type for some polars columns, such as Int128.
        if hasattr(data, "get_columns"):
            return pd.DataFrame({cells.name: _convert_to_pandas(cells) for cells in data})
        return pd.Series(data.to_list(), name=data.name, dtype=object)


def get_notes(frame: pd.DataFrame, modelled_columns: Sequence[str]) -> tuple[str, ...]:
    """Return the sentences about the source of `frame` that the summary prints."""
    notes = tuple(frame.attrs.get(NOTES_KEY, ()))
    error_counts = [
        f"{count:,} in {name!r}"
        for name in modelled_columns
        if not types.is_numeric_dtype(frame[name])
        and (count := frame[name].isin(text_cells.FORMULA_ERRORS).sum())
    ]
    if error_counts:
        return (*notes, f"Formula errors read as missing values: {', '.join(error_counts)}.")
    return notes


def has_names(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series | dict) or hasattr(data, "to_pandas")


def to_names(names: Iterable[object]) -> tuple[str, ...]:
    """Return a tuple of column names, from one name or an iterable of names."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def make_printable(name: object) -> str:
    """Return a column name or a level as text, with its control characters escaped."""
    text = "(missing)" if name is None else str(name)
    return text if text.isprintable() else repr(text)


def find_column(name: object, among: Sequence[str], option: str) -> str:
    """Return the element of `among` that equals `name`, or else matches it in any letter case."""
    for fold in (str, lambda text: str(text).strip().casefold()):
        matches = [column for column in among if fold(column) == fold(name)]
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}: rename them.")
        if matches:
            return matches[0]
    raise InputError(
        f"{option}: there is no column {name!r} among {_join(list(map(repr, among)))}."
    )


def _join(items: Sequence[str]) -> str:
    remainder = len(items) - _MAX_LISTED_NAMES
    return ", ".join(items[:_MAX_LISTED_NAMES]) + (f" and {remainder:,} more" * (remainder > 0))


def read_limits(
    frame: pd.DataFrame, name: str, allow_infinite: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return a column as float64, with NaN where it is missing, and each cell's censoring side.

    The side is -1 for a cell such as `<0.5`, 1 for `>10`, and 0 for the others.
    """
    values, sides, is_invalid = text_cells.parse_column(frame[name])
    if is_invalid.any():
        index = int(is_invalid.argmax())
        cell = str(frame[name].iloc[index]).strip()
        fix = "Write numbers without units, leave missing cells empty, or leave the column out."
        if re.search(r"\d[,.]\d{3}\b|\d,\d", cell):
            fix = f"In a file, pass decimal=',' or decimal='.' to read_table (--decimal). {fix}"
        raise InputError(
            f"Column {name!r} has {cell!r} in row {frame.index[index]}, which is not a plain "
            f"number ({is_invalid.sum()} such cells). {fix}"
        )
    if not allow_infinite:
        reject_rows(frame, np.isinf(values), f"Column {name!r} is infinite")
    return values, sides


def read_numbers(frame: pd.DataFrame, name: str, allow_infinite: bool = False) -> np.ndarray:
    """Return a column as float64, with NaN where it is missing. A censored cell is an error."""
    values, sides = read_limits(frame, name, allow_infinite)
    if sides.any():
        cell = frame[name].iloc[np.flatnonzero(sides)[0]]
        fix = "Only the modelled columns of a fit can be censored: use a number or an empty cell."
        reject_rows(frame, sides != 0, f"Column {name!r} has the censored value {cell!r}", fix)
    return values


def reject_rows(frame: pd.DataFrame, is_invalid: Any, message: str, fix: str = "") -> None:
    """Raise InputError with the label of the first row for which `is_invalid` holds, if any."""
    if len(rows := frame.index[np.asarray(is_invalid)]):
        others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        raise InputError(f"{message} in row {rows[0]}{others}. {fix}".strip())


def find_exclusion_reason(cells: pd.Series) -> str | None:
    """Return why a column is not modelled by default, or None if it is.

    A column that is mostly numbers is never text, so that its other cells raise an error.
    """
    inferred_type = types.infer_dtype(cells)
    if inferred_type in _REASONS_BY_INFERRED_TYPE:
        return _REASONS_BY_INFERRED_TYPE[inferred_type]
    is_zero_padded = False
    if types.is_numeric_dtype(cells):
        values, sides, is_invalid = text_cells.parse_column(cells)
    else:
        if inferred_type != "string" and any(map(types.is_list_like, cells.dropna().head(1))):
            return "lists"
        text = text_cells.convert_to_text(cells)
        values, sides, is_invalid = text_cells.parse_text(text)
        # Without exact values, cells such as <20 and >60 are the labels of bins.
        has_exact_values = (~np.isnan(values) & (sides == 0)).any()
        number_count = (~np.isnan(values)).sum() if has_exact_values else 0
        unit_count = text_cells.match_cells(text.filter(is_invalid), _NUMBER_WITH_UNIT).sum()
        if number_count + 2 * unit_count < is_invalid.sum() + sides.any() * (not has_exact_values):
            return "text"
        is_zero_padded = bool(text_cells.match_cells(text, r"0\d{3,}").any())
    values = values[~np.isnan(values)]
    if not len(values) and not is_invalid.any():
        return "empty"
    if sides.any() or not (np.isfinite(values) & (values == values.round())).all():
        return None
    if inferred_type == "integer" and np.abs(values).max() >= 2.0**64:
        return "an ID"
    return get_label_kind(str(cells.name), values, is_zero_padded)


def choose_columns(
    frame: pd.DataFrame,
    columns: Sequence[object] | None,
    reserved: Collection[str],
    required: Collection[str],
) -> tuple[list[str], dict[str, str]]:
    """Return the columns to model, and the reason why each other column is left out.

    If `columns` is None, the columns in `reserved` are not modelled, and those in `required` are
    modelled regardless of their values.
    """
    names = list(frame.columns)
    if columns is None:
        chosen, left_out = _choose_default_columns(frame, reserved, required)
    else:
        name_counts = Counter(names)
        chosen = [
            name if name_counts[name] == 1 else find_column(name, names, "columns")
            for name in to_names(columns)
        ]
        used = {*chosen, *reserved}
        left_out = {name: "not chosen" for name in names if name not in used}
    if not chosen:
        found = _join([f"{name!r} ({reason})" for name, reason in left_out.items()]) or "nothing"
        advice = f"Left out: {found}. To model one of them, list it in `columns` (--columns)."
        raise InputError(
            " ".join(["There is no numeric column to model.", advice, *get_notes(frame, ())])
        )
    if repeated := [name for name, count in Counter(chosen).items() if count > 1]:
        raise InputError(f"columns lists {repeated[0]!r} more than once.")
    return chosen, left_out


def _choose_default_columns(
    frame: pd.DataFrame, reserved: Collection[str], required: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}: rename them.")
    chosen, left_out = list[str](), {}
    for name in frame.columns:
        if name in reserved:
            continue
        if name not in required and (reason := find_exclusion_reason(frame[name])):
            left_out[name] = reason
        else:
            chosen.append(name)
        if len(chosen) > MAX_COLUMNS:
            raise InputError(
                f"The table has {frame.shape[1]:,} columns, and its numeric ones are over the "
                f"limit of {MAX_COLUMNS}: list fewer in `columns` (--columns)."
            )
    return chosen, left_out
