"""Output files: which ones may be replaced, atomic writes, and locks against concurrent runs."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bnpcopula.errors import InputError, warn

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 2**20


class FileKind(NamedTuple):
    """A kind of output, and a predicate that recognises an existing file of that kind."""

    description: str
    matches: Callable[[Path], bool]


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_fit(path: Path) -> bool:
    # The root attributes come first in the file. HDF5 is not called: it can hang on damaged bytes.
    head = _read_head(path)
    attributes = b"bnpcopula_checksum", b"bnpcopula_format"
    return head.startswith(HDF5_SIGNATURE) and any(name in head for name in attributes)


def _is_report(path: Path) -> bool:
    head = _read_head(path)
    return head.startswith(b"<!doctype html>") and b'<p class="verdict ' in head


def _is_csv(path: Path) -> bool:
    """Return whether `path` is text named *.csv, or parses as CSV with a numeric column."""
    import pandas as pd

    if path.suffix.lower() == ".csv":
        return b"\0" not in _read_head(path) and not _is_report(path)
    try:
        frame = pd.read_csv(path, nrows=100)  # decompresses by suffix, as `to_csv` compresses
    except Exception:  # each decompressor has its own exception types
        return False
    is_rectangular = isinstance(frame.index, pd.RangeIndex)
    return is_rectangular and bool(frame.select_dtypes("number").notna().any(axis=None))


FIT = FileKind("a bnpcopula fit", _is_fit)
REPORT = FileKind("a bnpcopula report", _is_report)
CSV = FileKind("a CSV file", _is_csv)


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written directly and never locked."""
    return path.exists() and not path.is_file() and not path.is_dir()


def check_writable(path: Path, kind: FileKind | None = None) -> None:
    """Raise `InputError` unless `path` can be written.

    An existing file must have write permission and, if `kind` is given, be empty or of that kind.
    """
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory.")
    # os.access is always true for root, so the mode bits are tested too.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only.")
    if is_special_file(path):
        return
    directory = (path.resolve() if path.is_symlink() else path).parent
    if not directory.is_dir():
        raise InputError(f"Cannot write {path}: the directory {directory} does not exist.")
    if not os.access(directory, os.W_OK):
        raise InputError(f"Cannot write {path}: the directory {directory} is read-only.")
    if kind and path.exists() and path.stat().st_size and not kind.matches(path):
        raise InputError(
            f"Cannot write {path}: it exists and is not {kind.description}. "
            "Delete it, or choose another path."
        )


@contextmanager
def write_atomically(path: Path, kind: FileKind | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it atomically to `path` if the block succeeds."""
    check_writable(path, kind)
    if is_special_file(path):
        yield path
        return
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bnpcopula-") as directory:
        temporary_path = Path(directory, target.name)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)


@contextmanager
def lock_output(path: Path, timeout: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on the output `path`, or raise `InputError` after `timeout` seconds.

    The operating system releases the lock when the process ends, so the lock file that a killed
    run leaves does not block the next run.
    """
    import filelock

    if is_special_file(path):
        yield
        return
    target = path.resolve()
    lock_path = target.with_name(f".{target.name}.lock")
    lock = filelock.FileLock(lock_path, timeout)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Cannot write {path}: another run is writing it. "
            "Wait for that run to finish, or choose another path."
        ) from None
    except OSError as error:  # for example ENOLCK, on NFS without a lock daemon
        warn(f"Cannot lock {path}, so a concurrent run is not detected: {error}", RuntimeWarning)
    try:
        yield
    finally:
        # Unlink before releasing: filelock retries if it has locked a file that is unlinked.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
