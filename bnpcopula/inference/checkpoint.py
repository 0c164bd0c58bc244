"""Checkpoints: a run's progress and its chains' states, as arrays and JSON in one NumPy archive."""

import hashlib
import json
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bnpcopula.errors import InputError
from bnpcopula.inference.chains import Chains, concatenate
from bnpcopula.inference.progress import Phase, Progress
from bnpcopula.inference.sampler import State
from bnpcopula.output import check_writable, write_atomically

FORMAT_VERSION = 2
SUFFIX = ".checkpoint"
_CORRUPTION_ERRORS = EOFError, KeyError, ValueError, zipfile.BadZipFile
_MIN_WRITE_INTERVAL = 5.0
_MAX_WRITE_FRACTION = 0.05
"""The largest fraction of a run's time that writing checkpoints may take."""


def compute_fingerprint(settings: object, data: object) -> str:
    """Return the SHA-256 digest of JSON-serialisable `settings` and a pytree `data` of arrays."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=float).encode())
    for array in map(np.ascontiguousarray, jax.tree.leaves(data)):
        digest.update(str(array.shape).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def list_fingerprints(path: str | Path | None) -> set[str]:
    """Return the fingerprints of the readable checkpoints in a file or a directory."""
    if path is None:
        return set()
    path, fingerprints = Path(path), set()
    for file_path in path.glob("*" + SUFFIX) if path.is_dir() else [path]:
        with suppress(OSError, *_CORRUPTION_ERRORS), file_path.open("rb") as file:
            header = np.lib.npyio.NpzFile(file, allow_pickle=False)["header"]
            fingerprints.add(json.loads(header.item())["fingerprint"])
    return fingerprints


class _Snapshot(NamedTuple):
    progress: Progress
    sizes: dict[str, int]
    states: list[State]


def _get_array_name(path: tuple) -> str:
    return "states/" + jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class Checkpoint:
    """The checkpoint file of the run with a given `fingerprint`.

    `path` is the file, or a directory in which the file is named after the fingerprint.
    """

    def __init__(self, path: Path, fingerprint: str) -> None:
        if jax.process_count() > 1:
            raise InputError("A multi-host fit does not support `checkpoint`: use `extend`.")
        self.path = path / (fingerprint[:16] + SUFFIX) if path.is_dir() else path
        check_writable(self.path)
        self._fingerprint, self._next_write_time = (
            fingerprint,
            time.monotonic() + _MIN_WRITE_INTERVAL,
        )
        self._unsaved: _Snapshot | None = None
        self._saved = self._read() if self.path.exists() else None

    def _read(self) -> tuple[dict, dict[str, np.ndarray]]:
        """Return the header and the arrays. Raise `InputError` if this run cannot use the file."""
        hint = "Delete it, or give another path."
        try:
            with self.path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].item())
            version, saved_fingerprint = header["format"], header["fingerprint"]
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"{self.path} is not a checkpoint, or is damaged. {hint}") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} is from a later release: upgrade bnpcopula.")
        if saved_fingerprint != self._fingerprint:
            raise InputError(f"{self.path} is the checkpoint of other data or settings. {hint}")
        return header, arrays

    def restore(self, chains: Chains) -> Progress | None:
        """Load any saved states into `chains`, and return the saved progress or None."""
        if self._saved is None:
            return None
        (header, arrays), self._saved = self._saved, None

        def restore_leaf(path: tuple, leaf: Any) -> Any:
            saved: Any = arrays[_get_array_name(path)]
            if _is_key(leaf):
                return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(leaf))
            if saved.shape != leaf.shape:  # format 1 has no padding rows
                saved = np.concatenate([saved, np.asarray(leaf)[..., saved.shape[-1] :]], axis=-1)
            return jax.device_put(saved)

        chains.grow(header["sizes"])
        with chains.placement.activate():
            chains.states = jax.tree.map_with_path(restore_leaf, chains.states)
        draws = {n.removeprefix("draws/"): a for n, a in arrays.items() if n.startswith("draws/")}
        phases = tuple(Phase(**phase) for phase in header["legs"])
        return Progress(phases, header["done"], header["sweeps"], (draws,) if draws else ())

    def record_progress(self, progress: Progress, chains: Chains) -> None:
        """Record a snapshot to resume from, and write it if the write interval has elapsed."""
        self._unsaved = _Snapshot(progress, chains.prior.sizes, chains.states)
        if (start := time.monotonic()) >= self._next_write_time:
            self.write()
            elapsed = time.monotonic() - start
            self._next_write_time = start + max(_MIN_WRITE_INTERVAL, elapsed / _MAX_WRITE_FRACTION)

    def write(self) -> None:
        """Write the last recorded snapshot, unless it is already written."""
        if self._unsaved is None:
            return
        (phases, done, sweeps, kept_draws), sizes, states = self._unsaved
        header = {"format": FORMAT_VERSION, "fingerprint": self._fingerprint, "sizes": sizes}
        header |= {"legs": [phase._asdict() for phase in phases], "done": done, "sweeps": sweeps}
        arrays: dict[str, Any] = {"header": json.dumps(header)}
        for path, leaf in jax.tree.leaves_with_path(states):
            arrays[_get_array_name(path)] = jax.random.key_data(leaf) if _is_key(leaf) else leaf
        if kept_draws:
            arrays |= {f"draws/{name}": array for name, array in concatenate(kept_draws).items()}
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)
        self._unsaved = None
