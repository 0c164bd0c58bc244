"""The checksum of a saved fit, which is verified before HDF5 parses any byte.

A file is a netCDF image followed by a trailer, which HDF5 ignores: `_TRAILER_PREFIX` and the
hexadecimal SHA-256 digest of the image. The image has the root attribute `ATTRIBUTE`, so a file
that has lost its trailer is not mistaken for one of format 1 or 2, which have no checksum.
"""

import hashlib

ATTRIBUTE = "bnpcopula_checksum"
DESCRIPTION = "SHA-256 of the netCDF image, in a trailer at the end of the file"
_TRAILER_PREFIX = b"\nbnpcopula-sha256:"
_TRAILER_BYTES = len(_TRAILER_PREFIX) + 64


class ChecksumError(ValueError):
    """The bytes of a file are not those that were saved."""


def make_trailer(image: bytes | memoryview) -> bytes:
    """Return the bytes to append to the netCDF `image`."""
    return _TRAILER_PREFIX + hashlib.sha256(image).hexdigest().encode()


def verify_checksum(content: bytes) -> bool:
    """Return True if `content` matches its checksum, and False if its format has none.

    Raises:
        ChecksumError: if the checksum differs, or is declared and absent.
    """
    trailer = content[-_TRAILER_BYTES:]
    if trailer.startswith(_TRAILER_PREFIX):
        if trailer != make_trailer(memoryview(content)[:-_TRAILER_BYTES]):
            raise ChecksumError("its content does not match its checksum.")
        return True
    if ATTRIBUTE.encode() in content:
        raise ChecksumError(
            "its checksum is missing, so it was truncated or modified after it was saved. "
            "If a later release wrote it, upgrade bnpcopula."
        )
    return False
