"""Parsing cells of text as numbers, missing values and censoring limits."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

FORMULA_ERRORS = (
    *("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"),
    *("#GETTING_DATA", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#FIELD!", "#UNKNOWN!", "#PYTHON!"),
    *("#ERROR!", "#NV", "#WERT!", "#ZAHL!", "#BEZUG!", "#VALEUR!", "#¡DIV/0!", "#¡VALOR!"),
)
MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", ".", *map(str.lower, FORMULA_ERRORS)}
)
CURRENCY_SYMBOLS = "$€£¥₹"

_MISSING_MARKER_ARRAY = pa.array(sorted(MISSING_MARKERS), pa.large_string())
_MAGNITUDE = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PLAIN_NUMBER = rf"[-+]?(?:{_MAGNITUDE}|(?i:inf|infinity))"
_SPACE = "[ \u00a0\u202f]?"
_SIGN = "[-+\u2212]?"
_AFFIXED_NUMBER = (
    rf"^(?P<relation>[<>]=?|[≤≥]|){_SPACE}(?P<sign>{_SIGN})(?P<prefix>[{CURRENCY_SYMBOLS}]?)"
    rf"{_SPACE}(?P<inner_sign>{_SIGN})(?P<magnitude>{_MAGNITUDE})"
    rf"{_SPACE}(?P<suffix>[%{CURRENCY_SYMBOLS}]?)$"
)


class ParsedCells(NamedTuple):
    """A column of cells as numbers.

    Attributes:
        values: the number or the censoring limit; NaN where a cell is missing or invalid.
        sides: -1 for a left-censored cell (`<0.5`), 1 for a right-censored one, otherwise 0.
        is_invalid: whether a cell is neither a number nor missing.
    """

    values: np.ndarray
    sides: np.ndarray
    is_invalid: np.ndarray


def match_cells(text: pa.Array, pattern: str) -> np.ndarray:
    """Return whether each cell matches the RE2 `pattern` from its start to its end."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def is_missing_marker(text: pa.Array) -> np.ndarray:
    """Return whether each cell is one of `MISSING_MARKERS`, in any letter case."""
    return pc.is_in(pc.utf8_lower(text), _MISSING_MARKER_ARRAY).to_numpy(zero_copy_only=False)


def convert_to_text(cells: pd.Series) -> pa.Array:
    """Return `cells` of any dtype as stripped strings, which are empty for null cells."""
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object)
        cells = cells.map(str).where(cells.notna(), "")
    text = pa.array(cells, pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    return pc.utf8_trim_whitespace(text.fill_null(""))


def parse_column(cells: pd.Series) -> ParsedCells:
    """Return the numbers in a column of any dtype."""
    if types.is_numeric_dtype(cells) and not types.is_complex_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
        return ParsedCells(values, np.zeros(len(cells), np.int8), np.zeros(len(cells), bool))
    return parse_text(convert_to_text(cells))


def parse_text(text: pa.Array) -> ParsedCells:
    """Return the numbers in one column of stripped strings.

    A percent sign or a currency symbol is ignored, unless the column mixes units.
    """
    values, sides = np.full(len(text), np.nan), np.zeros(len(text), np.int8)
    is_plain = match_cells(text, _PLAIN_NUMBER)
    values[is_plain] = text.filter(is_plain).cast(pa.float64()).to_numpy()
    if is_plain.all():
        return ParsedCells(values, sides, ~is_plain)
    is_invalid = ~is_plain & ~is_missing_marker(text)
    matches = pc.extract_regex(text.filter(is_invalid), _AFFIXED_NUMBER)
    indices = np.flatnonzero(is_invalid)[matches.is_valid().to_numpy(zero_copy_only=False)]
    if len(indices):
        relations, signs, prefixes, inner_signs, magnitudes, suffixes = (
            matches.drop_null().flatten()
        )
        signs, units = _concatenate(signs, inner_signs), _concatenate(prefixes, suffixes)
        numbers = magnitudes.cast(pa.float64()).to_numpy()
        values[indices] = np.where(match_cells(signs, "[-\u2212]"), -numbers, numbers)
        sides[indices] = match_cells(relations, "[>≥]=?")
        sides[indices] -= match_cells(relations, "[<≤]=?")
        is_invalid[indices] = ~match_cells(signs, ".?")
        has_unit = ~match_cells(units, "")
        if has_unit.any():
            first_unit = units[int(has_unit.argmax())]
            differs = pc.not_equal(units, first_unit).to_numpy(zero_copy_only=False)
            is_invalid[indices] |= has_unit & differs
            # Beside 45%, the number 0.4 can be a fraction or a percentage.
            if first_unit.as_py() == "%" and values[is_plain].any():
                is_invalid[indices] |= has_unit
        values[is_invalid], sides[is_invalid] = np.nan, 0
    return ParsedCells(values, sides, is_invalid)


def _concatenate(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(first, second, pa.scalar("", first.type))
