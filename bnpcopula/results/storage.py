"""Saved fits: one netCDF file each, with a checksum."""

import io
from collections.abc import Callable
from pathlib import Path

import dask
import h5py  # type: ignore[import-untyped]
import xarray as xr

from bnpcopula.errors import InputError
from bnpcopula.inference.prior import Prior
from bnpcopula.output import FIT, HDF5_SIGNATURE, write_atomically
from bnpcopula.results import checksum
from bnpcopula.results.record import FORMAT_VERSION, Record, from_tree, to_tree
from bnpcopula.results.validation import validate_global_heaps, validate_record


def write(record: Record, path: Path) -> None:
    """Save `record` atomically. An existing file at `path` must be a writable fit, or empty."""
    # Serialise in memory, since HDF5 crashes the process when a write to disk fails. With a Dask
    # client active, xarray would request a distributed lock on that buffer, which fails.
    with write_atomically(path, FIT) as temporary_path, dask.config.set(scheduler="synchronous"):
        tree = to_tree(record)
        # First, so that it is in the opening bytes, which survive a truncation.
        tree.attrs = {checksum.ATTRIBUTE: checksum.DESCRIPTION, **tree.attrs}
        image = tree.to_netcdf(engine="h5netcdf")
        with temporary_path.open("wb") as file:
            file.write(image)
            file.write(checksum.make_trailer(image))


def read(path: Path, make_prior: Callable[..., Prior]) -> Record:
    """Return the record saved at `path`, verified by its checksum or else by its values."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        content = _read_content(path)
        has_checksum = checksum.verify_checksum(content)
        if not has_checksum:
            validate_global_heaps(content)
        # Read the version alone first, since a later format may have any layout.
        with h5py.File(io.BytesIO(content)) as file:
            file_format = file.attrs["bnpcopula_format"].item()
        if file_format <= FORMAT_VERSION:
            tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
            record = from_tree(tree, make_prior)
            if not has_checksum:
                validate_record(record)
            return record
    except InputError, MemoryError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # HDF5 and its wrappers raise many types on malformed input
        raise InputError(f"{path} is not a bnpcopula fit, or is damaged: {error}") from error
    raise InputError(
        f"{path} has format {file_format}, and this release reads up to {FORMAT_VERSION}: "
        "upgrade bnpcopula."
    )


def is_damaged(path: Path) -> bool:
    """Return whether the signature or the checksum of the file is wrong, without parsing it."""
    try:
        checksum.verify_checksum(_read_content(path))
    except ValueError:
        return True
    return False


def _read_content(path: Path) -> bytes:
    with path.open("rb") as file:
        if file.read(len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
            raise ValueError("it does not start with the netCDF-4 signature.")
        file.seek(0)
        return file.read()
