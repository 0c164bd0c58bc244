"""Selecting and reading a sheet of an Excel or OpenDocument workbook."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bnpcopula.data.grid import Grid
from bnpcopula.data.text_cells import MISSING_MARKERS
from bnpcopula.errors import InputError


def read_sheet(path: Path, sheet: str | int | None) -> tuple[Grid, str]:
    """Return the cells of a sheet, and a sentence that names it and the other sheets."""
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        is_visible = {
            metadata.name: metadata.visible == SheetVisibleEnum.Visible
            for metadata in workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet
        }
        if sheet is None:
            candidates = [name for name in is_visible if is_visible[name]]
        else:
            candidates = [_find_sheet(sheet, list(is_visible))]
        grids = {}
        for name in candidates:
            grids[name] = _read_cells(workbook.get_sheet_by_name(name, load_merged_cells=True))
            if grids[name].is_number.any():
                break
    if not any(grids.values()):
        subject = "every visible sheet" if sheet is None else f"sheet {candidates[0]!r}"
        raise InputError(f"{subject} is empty. Pass sheet= with one of {list(is_visible)}.")
    selected = max(grids, key=lambda name: (grids[name].is_number.any(), bool(grids[name])))
    note = f"Read sheet {selected!r}."
    other_names = [
        repr(name) if is_visible[name] else f"{name!r} (hidden)"
        for name in is_visible
        if name != selected
    ]
    if other_names:
        note += f" Other sheets: {', '.join(other_names)}. Select one with `sheet` (--sheet)."
    return grids[selected], note


def _find_sheet(sheet: str | int, names: list[str]) -> str:
    """Return the name of the sheet with that name or zero-based index.

    A string is first matched as a name, and an int as an index.
    """
    key = str(sheet).strip().casefold()
    by_name = [name for name in names if name.strip().casefold() == key]
    by_index = names[int(key) : int(key) + 1] if key.isdecimal() else []
    if matches := by_name + by_index if isinstance(sheet, str) else by_index + by_name:
        return matches[0]
    raise InputError(
        f"sheet={sheet!r} is neither one of {names} nor an index from 0 to {len(names) - 1}."
    )


def _read_cells(sheet: CalamineSheet) -> Grid:
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A label that is merged over several rows applies to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and isinstance(rows[top][left], str):
                row[left] = rows[top][left]
    is_typed = np.fromiter((not isinstance(cell, str) for row in rows for cell in row), bool)
    return Grid.from_rows(([_format_cell(cell) for cell in row] for row in rows), is_typed)


def _format_cell(cell: Any) -> str:
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case CellError():
            return cell.value if cell.value.lower() in MISSING_MARKERS else "#ERROR!"
        case datetime.date():
            return str(pd.Timestamp(cell))
        case _:
            return str(cell)
