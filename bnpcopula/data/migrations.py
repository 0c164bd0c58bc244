"""What files saved by released versions need of the table reader."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import starmap

import numpy as np
import pandas as pd

from bnpcopula.data.column import Column
from bnpcopula.data.column_reading import ColumnOptions, infer_recording
from bnpcopula.data.table import Table, TableSchema

_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[Dd]$|^(?i:index|row|rownames|unnamed: 0)$")
_MIN_PATTERN_ROWS = 20
_MAX_GRID_SIZE = 1000


def choose_format_1_columns(
    frame: pd.DataFrame, reserved: Collection[str], required: Collection[str]
) -> list[str]:
    """Return the columns that version 0.3.0 modelled by default, which its checkpoints hold."""

    def is_modelled(name: str, cells: pd.Series) -> bool:
        if pd.api.types.is_bool_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
            return False
        values = pd.to_numeric(cells.astype(str).str.strip(), errors="coerce").dropna()
        is_whole, is_long = (values % 1 == 0).all(), len(values) >= _MIN_PATTERN_ROWS
        is_flag = is_long and set(values.unique()) in ({0, 1}, {1, 2})
        is_sequence = is_long and values.is_unique and np.ptp(values) < 2 * len(values)
        is_id = is_whole and (is_sequence or _ID_NAME.search(name))
        words = cells[cells.astype(str).str.contains(r"[^\W\d]{5}", na=False)]
        return len(values) > len(words) and not is_flag and not is_id

    return [
        str(name)
        for name, cells in frame.items()
        if name not in reserved and (name in required or is_modelled(str(name), cells))
    ]


def add_recordings(reading: TableSchema, table: Table | None) -> TableSchema:
    """Return the reading of a fit of format 1 or 2, with each column's type and support."""

    def add_recording(index: int, column: Column) -> Column:
        unbounding, step = column.scale.unbounding, column.resolution
        is_censored = "censored" in reading.counts[column.name]
        if table is not None:
            values = table.values[:, index]
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        elif step and (size := (unbounding.greatest - unbounding.least) / step) < _MAX_GRID_SIZE:
            distinct = np.linspace(unbounding.least, unbounding.greatest, round(size) + 1)
            counts = _guess_counts(distinct, unbounding.pivot, reading.rows)
        else:
            distinct, counts = np.zeros(0), np.zeros(0, int)
        # The ends of censored cells are not saved in the data's units, so they count as open.
        censored_ends = np.full(int(is_censored), -np.inf), np.full(int(is_censored), np.inf)
        options = ColumnOptions(column.bounds, resolution=None if step else 0)
        return infer_recording(column, distinct, counts, options, censored_ends)

    return replace(reading, columns=tuple(starmap(add_recording, enumerate(reading.columns))))


def _guess_counts(grid: np.ndarray, median: float, row_count: int) -> np.ndarray:
    """Return the rows at each value of `grid`, for a fit that was saved without its data.

    Up to 12 values that do not start at 0 are taken as a scale with two hard edges. Any other
    column has one row at each value and the rest at its median, so it has no hard edge.
    """
    if len(grid) <= 12 and grid[0] != 0:
        return np.full(len(grid), row_count // len(grid))
    return 1 + max(row_count - len(grid), 0) * (grid == grid[np.abs(grid - median).argmin()])
