"""A jobs file, expanded into single fits and checked in full."""

import difflib
import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from bnpcopula.data.checks import MAX_COLUMNS, check_size
from bnpcopula.data.files import read_table
from bnpcopula.datasets import SkewNormalMixture
from bnpcopula.errors import InputError, require_count
from bnpcopula.estimators.by_name import READ_OPTIONS, build_model, pop_read_options
from bnpcopula.estimators.options import FIT_DEFAULTS

SIMULATED = "skew-normal-mixture"
MAX_JOBS = 100_000

_KEYS = {*FIT_DEFAULTS, "data", "model", "covariates", "truncation", "rows", "dim", *READ_OPTIONS}
_KEYS -= {"self"}
_LISTS = ("columns", "covariates")
_PATHS = ("data", "start")
_VALUE_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_PATHS, (str, "a path")),
    **dict.fromkeys(_LISTS, (list | str, "names")),
    **dict.fromkeys(READ_OPTIONS, (str, "a string")),
    "sheet": (str | int, "a name or an index"),
    "checkpoint": (bool, "true or false"),
}


@dataclass(frozen=True)
class Job:
    """One fit. Its `name` ends in a digest of its options and of its files' contents."""

    options: dict[str, Any]
    directory: Path
    name: str

    @property
    def truth(self) -> SkewNormalMixture | None:
        """The density of simulated data."""
        simulated = self.options["data"] == SIMULATED
        return SkewNormalMixture(self.options.get("dim", 2)) if simulated else None

    def load_arguments(self, read: Callable[..., pd.DataFrame] = read_table) -> tuple[Any, dict]:
        """Return the table, and the options of `fit_to_file`."""
        options = {key: value for key, value in self.options.items() if key not in ("rows", "dim")}
        options |= {key: self.directory / options[key] for key in _PATHS if key in options}
        path, options["progress"] = options.pop("data"), False
        if truth := self.truth:
            return truth.sample(self.options.get("rows", 1000), options.get("seed", 0)), options
        table = read(path, **pop_read_options(options))
        return table, options


def read_jobs(path: Path) -> tuple[list[Job], Path]:
    """Return every distinct job, and the directory of the results."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    out, grids = shared.pop("out", f"{path.stem}-results"), shared.pop("jobs", [{}])
    if not (isinstance(grids, list) and grids and all(isinstance(grid, dict) for grid in grids)):
        raise InputError(f"{path}: start each grid of jobs with the line [[jobs]].")
    if not isinstance(out, str):
        raise InputError(f"{path}: out must be the name of a directory, not {out!r}.")
    axes = [
        {key: _parse_axis(key, value) for key, value in (shared | grid).items()} for grid in grids
    ]
    if (count := sum(math.prod(map(len, grid.values())) for grid in axes)) > MAX_JOBS:
        raise InputError(f"{path} has {count:,} jobs, over the limit of {MAX_JOBS:,}.")
    directory, digest, jobs = path.resolve().parent, cache(_hash_file), {}
    for grid in axes:
        for values in itertools.product(*grid.values()):
            job = _make_job(dict(zip(grid, values, strict=True)), directory, digest)
            jobs[job.name] = job
    return list(jobs.values()), directory / out


def _parse_axis(key: str, value: Any) -> list:
    """Return the values of `key` in the grid. A list is an axis, unless it is a list of names."""
    if key not in _KEYS:
        hint = "".join(f" Is it {match!r}?" for match in difflib.get_close_matches(key, _KEYS, 1))
        raise InputError(f"A jobs file has no key {key!r}.{hint}")
    if not isinstance(value, list) or (
        key in _LISTS and not any(isinstance(v, list) for v in value)
    ):
        return [value]
    if not value:
        raise InputError(f"{key} is an empty list, which leaves no job.")
    return value


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _make_job(options: dict[str, Any], directory: Path, digest: Callable[[Path], str]) -> Job:
    if "data" not in options:
        raise InputError("Every job needs `data`: the path of a table.")
    for key, (expected_type, expected) in _VALUE_TYPES.items():
        if key in options and not isinstance(options[key], expected_type):
            raise InputError(f"{key} must be {expected}, not {options[key]!r}.")
    simulated = options["data"] == SIMULATED
    if not simulated and ("rows" in options or "dim" in options):
        raise InputError(f"rows and dim go with data = {SIMULATED!r} alone.")
    if simulated and (read_keys := [key for key in READ_OPTIONS if key in options]):
        raise InputError(f"{read_keys[0]} applies to a file, not to data = {SIMULATED!r}.")
    # The same fit has the same name, whether or not its defaults are spelled out.
    identity = {key: value for key, value in options.items() if value != FIT_DEFAULTS.get(key)}
    identity = {
        key: value for key, value in identity.items() if key not in ("checkpoint", "progress")
    }
    files = [digest(directory / options[key]) for key in _PATHS[simulated:] if key in options]
    job_hash = hashlib.sha256(json.dumps([identity, files], sort_keys=True, default=str).encode())
    parts = Path(options["data"]).stem[:40], options.get("model"), f"seed{options.get('seed', 0)}"
    name = re.sub(r"[^\w-]+", "_", "-".join(str(part) for part in parts if part))
    return Job(options, directory, f"{name}-{job_hash.hexdigest()[:10]}")


def check_jobs(jobs: list[Job], check_devices: bool) -> None:
    """Raise the error that any job's options or table would, without fitting."""
    read, passed = cache(read_table), set()
    for job in jobs:
        try:
            require_count("seed", job.options.get("seed", 0), 0, 2**63 - 1)
            if (unseeded := repr(job.options | {"seed": 0})) in passed:
                continue
            require_count("dim", dim := job.options.get("dim", 2), 1, MAX_COLUMNS)
            require_count("rows", rows := job.options.get("rows", 1000), 0)
            check_size(rows, dim)
            data, job_options = job.load_arguments(read)
            model, options = build_model(**job_options | {"checkpoint": None})
            placement = model.plan([data], **options).placement
            if check_devices and placement.device:
                placement.layout  # noqa: B018  (raises if the device is absent)
            passed.add(unseeded)
        except InputError as error:
            label = ", ".join(
                f"{key} = {job.options[key]!r}" for key in ("data", "model") if key in job.options
            )
            raise InputError(f"In the job with {label}: {error}") from error
