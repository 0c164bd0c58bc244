"""Decoding and parsing delimited text files."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from compression import zstd
from itertools import islice
from pathlib import Path

import chardet
import clevercsv
import numpy as np

from bnpcopula.data.grid import Grid
from bnpcopula.data.text_cells import match_cells
from bnpcopula.errors import InputError

# A table has too few distinct words to distinguish single-byte encodings. With cp1250 among the
# candidates, a third of cp1252 files are decoded wrongly.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932"),
)
_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 20_000


def _extract_zip(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise ValueError(f"the archive must hold one file, not {len(names)}.")
        return archive.read(names[0])


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": zstd.decompress,
    ".zip": _extract_zip,
}


def read_delimited(
    path: Path, encoding: str | None, separator: str | None
) -> tuple[Grid, str, str]:
    """Return the cells of a text file, and the encoding and the separator that were used."""
    text, encoding = _decode(
        DECOMPRESSORS.get(path.suffix.lower(), bytes)(path.read_bytes()), encoding
    )
    lines = io.StringIO(text, newline=None)
    sample = _sample_lines(lines)
    candidates = [separator] if separator else _get_separator_candidates(sample)
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates) if sample.strip() else None
    separator = separator or getattr(dialect, "delimiter", "") or ","  # one column has none
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if getattr(dialect, "quotechar", '"') else csv.QUOTE_NONE,
        escapechar="\\" if getattr(dialect, "escapechar", "") == "\\" else None,
        skipinitialspace=True,
    )
    try:
        grid = Grid.from_rows(reader)
    except csv.Error as error:
        raise InputError(f"{error} at line {reader.line_num}. Look for a stray quote.") from error
    if '"' in text:
        _check_no_rows_in_quotes(grid, separator)
    return grid, encoding, separator


def _decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text of `content`, and the canonical name of its encoding."""
    encoding = (
        encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    try:
        text = content.decode(encoding) if encoding else None
    except UnicodeError as error:
        raise ValueError(f"{error}. Pass the file's encoding as encoding=.") from error
    if text and "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line_number} has a NUL character. Remove it, or pass encoding=.")
    if encoding is None or text is None:
        raise ValueError(
            "it is not text. Pass encoding= if it is, or give the file the extension of its "
            "format: .xlsx, .ods, .parquet, .feather, .dta, .sav, .sas7bdat, .xpt, .gz or .zip."
        )
    return text.removeprefix("\ufeff"), codecs.lookup(encoding).name


def _sample_lines(lines: io.StringIO) -> str:
    """Return the first lines and the first later lines with a quote, and rewind `lines`."""
    first_lines = list(islice(lines, _SAMPLE_LINES))
    quoted_lines = list(islice((line for line in lines if '"' in line), _SAMPLE_LINES))
    lines.seek(0)
    sample = "".join(first_lines + quoted_lines)
    if len(sample) <= _SAMPLE_CHARACTERS:
        return sample
    # Long lines: omit those without a quote first, and cut a line only if it alone is too long.
    quoted_lines = [line for line in first_lines[3:] if '"' in line] + quoted_lines
    parts = ("".join(part)[:_SAMPLE_CHARACTERS] for part in (first_lines[:3], quoted_lines))
    return "\n".join(part.rpartition("\n")[0] or part for part in parts)


def _get_separator_candidates(sample: str) -> list[str]:
    """Return the usual separators, or the space if most lines have it and none of those."""
    lines = [line.strip() for line in sample.split("\n") if line.strip()]
    count = sum(" " in line and not any(mark in line for mark in _SEPARATORS) for line in lines)
    return [" "] if count > len(lines) / 2 else _SEPARATORS


def _check_no_rows_in_quotes(grid: Grid, separator: str) -> None:
    """Raise InputError if a quoted cell spans lines that have the fields of data rows."""
    if not grid:
        return
    last_columns = grid.columns[np.diff(grid.rows, append=0) != 0]
    separators_per_row = max(int(np.quantile(last_columns, 0.9, method="lower")), 1)
    boundary = f"[{re.escape(separator)}\n]"
    for index in np.flatnonzero(match_cells(grid.text, r"(?s).*\n.*")):
        cell = grid.get_text(index)
        line_count, count = cell.count("\n"), cell.count(separator)
        has_rows = count >= line_count * separators_per_row or (
            line_count > 2 and count >= (line_count - 1) * separators_per_row
        )
        if has_rows and re.search(rf"{boundary}-?\d[\d.,]*({boundary}|$)", cell):
            raise InputError(
                f"the quote before {cell.partition('\n')[0][:40]!r} in row {grid.rows[index]} "
                f"encloses the next {line_count} rows. Close the quote or remove it."
            )
