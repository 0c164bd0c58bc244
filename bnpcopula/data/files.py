"""Reading a table from a file of any supported format, and writing CSV."""

import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from numbers import Integral
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyreadstat import PyreadstatError, ReadstatError
from python_calamine import CalamineError

from bnpcopula.data import layout, summary_rows
from bnpcopula.data.delimited import read_delimited
from bnpcopula.data.frames import NOTES_KEY
from bnpcopula.data.grid import Grid
from bnpcopula.data.number_formats import normalise_numbers
from bnpcopula.data.text_cells import match_cells, parse_text
from bnpcopula.data.workbooks import read_sheet
from bnpcopula.errors import InputError

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_SAS_SUFFIXES = {".sas7bdat", ".xpt"}
_TYPED_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    **dict.fromkeys([".parquet", ".pq"], pd.read_parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], pd.read_feather),
    **dict.fromkeys([".sav", ".zsav"], pd.read_spss),
    ".dta": pd.read_stata,
}
_FORMAT_ERRORS = (
    *(ValueError, EOFError, OSError, struct.error, pa.ArrowException, CalamineError),
    *(PyreadstatError, ReadstatError, lzma.LZMAError, zipfile.BadZipFile, zlib.error),
    zstd.ZstdError,
)
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_FORMULA_START = r"'*[-+=@\t\r]"
_XPORT_ZERO = 16.0**-65  # the value that pandas returns for 0 in a SAS transport file
_MAX_LISTED_COLUMNS = 10


def read_table(
    path: str | Path,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """Read delimited text, a workbook, or a Parquet, Feather, Stata, SPSS or SAS file.

    Args:
        path: the file. Its extension selects the format and the compression.
        encoding: the codec of a text or SAS file, such as "cp1250". Detected by default.
        separator: the character between the cells of a text file, or "tab" or "space".
            Detected by default.
        decimal: "." or ",", the decimal mark of numbers that are stored as text. Inferred by
            default.
        sheet: the name or zero-based index of a workbook's sheet. By default, the first visible
            sheet that has a number.

    Returns:
        The data rows. Cells of a text file or a workbook are strings, indexed by their row number
        in the file. `attrs` holds the sentences that a fit's summary prints about the file.

    Raises:
        InputError: if an option is invalid, or the file is malformed or ambiguous.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    separator = _SEPARATOR_ALIASES.get(str(separator), separator)
    _check_options(suffix, encoding, separator, decimal, sheet)
    try:
        if suffix in _TYPED_READERS or suffix in _SAS_SUFFIXES:
            frame, notes = _read_typed_file(path, encoding), list[str]()
        elif suffix in _WORKBOOK_SUFFIXES:
            frame, notes = _read_workbook(path, decimal, sheet)
        else:
            frame, notes = _read_text_file(path, encoding, separator, decimal)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _FORMAT_ERRORS as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise InputError(f"{path} cannot be read as a table: {error}") from error
    frame.attrs = {NOTES_KEY: tuple(notes)} if notes else {}
    return frame


def _check_options(
    suffix: str, encoding: object, separator: object, decimal: object, sheet: object
) -> None:
    if encoding is not None:
        try:
            "a".encode(encoding)  # type: ignore[arg-type]
        except LookupError, TypeError, ValueError:
            raise InputError(
                f"encoding must name a text codec, such as 'utf-8' or 'cp1250', not {encoding!r}."
            ) from None
    is_character = isinstance(separator, str) and len(separator) == 1
    if separator is not None and (not is_character or str(separator) in '"\\\r\n\0'):
        raise InputError(
            f"separator must be 'tab', 'space' or one character, such as ';', not {separator!r}."
        )
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if isinstance(sheet, bool) or not isinstance(sheet, str | Integral | None):
        raise InputError(f"sheet must be a name or a zero-based index, not {sheet!r}.")
    is_workbook = suffix in _WORKBOOK_SUFFIXES
    is_text = not (is_workbook or suffix in _TYPED_READERS or suffix in _SAS_SUFFIXES)
    for option, value, is_supported in [
        ("encoding", encoding, is_text or suffix in _SAS_SUFFIXES),
        ("separator", separator, is_text),
        ("decimal", decimal, is_text or is_workbook),
        ("sheet", sheet, is_workbook),
    ]:
        if value is not None and not is_supported:
            raise InputError(f"{option}={value!r} does not apply to a {suffix or 'text'} file.")


def _read_typed_file(path: Path, encoding: str | None) -> pd.DataFrame:
    """Return a file that stores column types, with its named index levels as columns."""
    suffix = path.suffix.lower()
    if suffix == ".xpt":
        frame = pd.read_sas(path, format="xport", encoding=encoding or "utf-8")
        frame = frame.replace(_XPORT_ZERO, 0.0)
    elif suffix == ".sas7bdat":
        frame = pd.read_sas(path, format="sas7bdat", encoding=encoding or "infer")
    else:
        frame = _TYPED_READERS[suffix](path)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _read_workbook(
    path: Path, decimal: str | None, sheet: str | int | None
) -> tuple[pd.DataFrame, list[str]]:
    grid, sheet_note = read_sheet(path, sheet)
    try:
        frame, decimal, notes = _convert_grid(grid, None, decimal)
    except InputError as error:
        raise InputError(f"{error} {sheet_note}") from None
    if decimal:
        notes.insert(0, f"Numbers stored as text have decimal mark {decimal!r}.")
    return frame, [sheet_note, *notes]


def _read_text_file(
    path: Path, encoding: str | None, separator: str | None, decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    grid, used_encoding, separator = read_delimited(path, encoding, separator)
    frame, found_decimal, notes = _convert_grid(grid, separator, decimal)
    format_note = (
        f"Read with encoding {used_encoding}, separator {separator!r} and decimal mark "
        f"{decimal or found_decimal or '.'!r}."
    )
    if encoding is None and used_encoding.startswith("cp"):
        format_note += " If names or levels look wrong, pass `encoding` (--encoding)."
    return frame, [format_note, *notes]


def _convert_grid(
    grid: Grid, separator: str | None, decimal: str | None
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Return the data rows of `grid`, their decimal mark, and sentences about what changed."""
    if not grid:
        raise InputError("the table is empty.")
    header, body, notes = layout.split_header(_unescape_formulas(grid))
    if separator == " ":
        layout.check_rows_are_complete(header, body)
    columns, names = layout.get_column_names(header, body)
    names_by_column = dict(zip(columns.tolist(), names, strict=True))
    body, decimal, grouped_names = normalise_numbers(body, names_by_column, separator, decimal)
    if grouped_names:
        listed = ", ".join(map(repr, grouped_names[:_MAX_LISTED_COLUMNS]))
        remainder = " and others" if len(grouped_names) > _MAX_LISTED_COLUMNS else ""
        notes.append(f"Removed thousands separators in {listed}{remainder}.")
    body, summary_notes = _drop_summary_rows(body)
    return body.to_frame(columns, names), decimal, notes + summary_notes


def _drop_summary_rows(body: Grid) -> tuple[Grid, list[str]]:
    """Return `body` without its totals and averages, and sentences that name those rows."""
    words = body.select(body.is_word)
    is_label = summary_rows.is_summary_label(words.text)
    if not is_label.any():
        return body, []
    words = words.select(is_label | summary_rows.is_statistic_label(words.text))
    row_numbers, row_indices = np.unique(body.rows, return_inverse=True)
    labels = pd.Series(words.text.to_pylist(), row_numbers.searchsorted(words.rows))
    labels = labels[~labels.index.duplicated()]
    is_numeric = body.find_numeric_columns(int(body.columns.max()) + 1)
    columns = np.flatnonzero(is_numeric)[: summary_rows.MAX_COMPARED_COLUMNS]
    values = np.full((len(row_numbers), len(columns)), np.nan)
    for index, column in enumerate(columns):
        is_in_column = body.columns == column
        values[row_indices[is_in_column], index] = parse_text(body.text.filter(is_in_column)).values
    dropped = labels[summary_rows.find_summary_rows(labels, values)]
    kept = labels.drop(dropped.index).drop_duplicates(keep=False)
    kept = kept[summary_rows.is_summary_label(pa.array(kept.tolist(), pa.string()))]
    notes = [
        f"{action}: {layout.format_rows(row_numbers[rows.index].tolist(), rows.tolist())}."
        for action, rows in [
            ("Skipped as totals or averages of other rows", dropped),
            ("Kept as data, since they match no total or average of other rows", kept),
        ]
        if len(rows)
    ]
    return body.select(~np.isin(row_indices, dropped.index)), notes


def _unescape_formulas(grid: Grid) -> Grid:
    """Return `grid` without the quotes that `write_csv` adds."""
    is_escaped = grid.is_word.copy()
    is_escaped[grid.is_word] = match_cells(
        grid.text.filter(grid.is_word), f"(?s)'{_FORMULA_START}.*"
    )
    return grid.replace_text(is_escaped, pc.utf8_slice_codeunits(grid.text.filter(is_escaped), 1))


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write CSV in which a spreadsheet evaluates no text as a formula.

    Such text gets a leading quote, which `read_table` removes.
    """
    escaped = pd.concat([_escape_formulas(cells) for _, cells in frame.items()], axis=1)
    header = list(_escape_formulas(pd.Series(frame.columns)))
    escaped.to_csv(target, header=header, index=False, float_format="%.15g", lineterminator="\n")


def _escape_formulas(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype(object).map(str).astype(str)
    is_formula = text.str.match(_FORMULA_START, na=False)
    is_formula &= pd.to_numeric(text.where(is_formula), errors="coerce").isna()
    return cells.astype(object).mask(is_formula, "'" + text)
