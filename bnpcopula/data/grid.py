"""The non-empty cells of a text file or a sheet, with their coordinates.

All columns share one array, so the cost of an operation is linear in the number of cells for a
table of any shape.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import batched, chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnpcopula.data.text_cells import CURRENCY_SYMBOLS, is_missing_marker, match_cells

THOUSANDS_SPACES = " \u00a0\u202f'\u2019"
NUMBER_PREFIX = f"[-+\u2212<>=≤≥{CURRENCY_SYMBOLS} \u00a0\u202f]*"
NUMBER_SUFFIX = f"[%{CURRENCY_SYMBOLS} \u00a0\u202f]*"

_DIGITS = rf"\d+([.,{THOUSANDS_SPACES}]\d{{3}})*([.,]\d*)?|[.,]\d+|\d+(,\d+)+"
_NUMBER = rf"{NUMBER_PREFIX}({_DIGITS})([eE][-+]?\d+)?{NUMBER_SUFFIX}"
_CHUNK_ROWS = 500


@dataclass(frozen=True)
class Grid:
    """Cells in row-major order.

    Attributes:
        text: the stripped content of each cell.
        rows: its row number in the file, from 1.
        columns: its column index in the file, from 0.
        is_number: whether it has the characters of a number, with any marks and affixes.
        is_word: whether it is neither such a number nor a missing marker.
        is_typed: whether a workbook stores it as a number, so that it has no locale.
    """

    text: pa.Array
    rows: np.ndarray
    columns: np.ndarray
    is_number: np.ndarray
    is_word: np.ndarray
    is_typed: np.ndarray

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[str]], is_typed: np.ndarray | None = None) -> Grid:
        """Return the grid of `rows`. `is_typed` has an element for every cell, even empty ones."""
        chunks, row_lengths = [], list[int]()
        for chunk in batched(rows, _CHUNK_ROWS, strict=False):
            row_lengths.extend(map(len, chunk))
            chunks.append(pa.array(list(chain.from_iterable(chunk)), pa.large_string()))
        text = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.large_string()))
        is_filled = pc.not_equal(text, "").to_numpy()
        text = text.filter(is_filled).combine_chunks()
        lengths = np.array(row_lengths, np.int64)
        row_numbers = np.repeat(np.arange(1, len(lengths) + 1, dtype=np.int32), lengths)[is_filled]
        columns = np.flatnonzero(is_filled) - (lengths.cumsum() - lengths)[row_numbers - 1]
        is_number = match_cells(text, _NUMBER)
        is_word = ~is_number
        is_word[~is_number] = ~is_missing_marker(text.filter(is_word))
        is_typed = np.zeros(len(text), bool) if is_typed is None else is_typed[is_filled]
        return cls(text, row_numbers, columns.astype(np.int32), is_number, is_word, is_typed)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, selection: np.ndarray | slice) -> Grid:
        """Return the cells in a boolean mask or a slice."""
        text = self.text[selection] if isinstance(selection, slice) else self.text.filter(selection)
        return Grid(text, *(getattr(self, field.name)[selection] for field in fields(self)[1:]))

    def select_rows(self, start: int, stop: int | None = None) -> Grid:
        """Return the cells whose row number is in [`start`, `stop`), without a copy."""
        stop_index = len(self) if stop is None else self.rows.searchsorted(np.int32(stop))
        return self.select(slice(self.rows.searchsorted(np.int32(start)), stop_index))

    def get_text(self, index: int | np.integer) -> str:
        return self.text[int(index)].as_py()

    def replace_text(self, mask: np.ndarray, replacements: pa.Array) -> Grid:
        """Return a grid in which the cells in `mask` hold `replacements`."""
        if not mask.any():
            return self
        return replace(self, text=pc.replace_with_mask(self.text, pa.array(mask), replacements))

    def count_by_column(self, mask: np.ndarray, width: int) -> np.ndarray:
        """Return the number of cells in `mask` for each of the first `width` columns."""
        return np.bincount(self.columns[mask], minlength=width)[:width]

    def find_numeric_columns(self, width: int) -> np.ndarray:
        """Return whether each of the first `width` columns has numbers, and no more words."""
        number_counts = self.count_by_column(self.is_number, width)
        return number_counts >= np.maximum(self.count_by_column(self.is_word, width), 1)

    def to_frame(self, columns: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
        """Return a frame of strings indexed by row number. Every cell is in one of `columns`."""
        starts_row = np.diff(self.rows, prepend=np.int32(0)) > 0
        row_numbers = self.rows[starts_row].astype(np.int64)
        # The index len(self) points to the empty string that is appended below.
        indices = np.full((len(columns), len(row_numbers)), len(self))
        indices[columns.searchsorted(self.columns), starts_row.cumsum() - 1] = np.arange(len(self))
        text = pa.concat_arrays([self.text, pa.array([""], self.text.type)]).take(indices.ravel())
        height, dtype = len(row_numbers), pd.StringDtype("pyarrow", np.nan)
        arrays = {
            index: pd.array(text.slice(index * height, height), dtype=dtype)
            for index in range(len(columns))
        }
        frame = pd.DataFrame(arrays, index=row_numbers, copy=False)
        frame.columns = pd.Index(names)
        return frame
