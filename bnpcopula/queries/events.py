"""A user's values, ranges and levels, checked and put on the working scale."""

import secrets
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.data.column import Column
from bnpcopula.data.observed import Observed, make_range_cells, make_recorded_cells
from bnpcopula.errors import InputError, require_count


def to_probabilities(name: str, given: Any) -> np.ndarray:
    """Return `given` as an array of one or more probabilities, strictly between 0 and 1."""
    probabilities = pd.to_numeric(pd.Series(np.ravel(given)), errors="coerce").to_numpy(float)
    if not len(probabilities) or not ((probabilities > 0) & (probabilities < 1)).all():
        raise InputError(f"{name} must be strictly between 0 and 1, not {given!r}.")
    return probabilities


def to_probability(given: Any) -> float:
    """Return the argument `level`, passed as `given`, as one checked probability."""
    return float(to_probabilities("level", given)[0])


def match_names(query: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the mapping `given`, with each key replaced by its match among `names`."""
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if not isinstance(given, Mapping):
        raise InputError(f"{query} takes a dict whose keys are column names, not {given!r}.")
    return {frames.find_column(name, names, query): value for name, value in given.items()}


def make_row(columns: Sequence[Column], cells: Mapping[str, Any], ranges_only: bool) -> Observed:
    """Return the row with the values or ranges in `cells`. Its other cells are missing."""
    return Observed.from_columns(
        [
            _make_cell(column, cells.get(column.name, (None, None)), ranges_only)
            for column in columns
        ]
    )


def _make_cell(column: Column, given: Any, ranges_only: bool) -> Observed:
    match given.tolist() if isinstance(given, np.ndarray | np.bool_) else given:
        case Real() as value if not ranges_only and np.isfinite(float(value)):
            return make_recorded_cells(column, np.array([value], float))
        case (None | Real() | np.bool_() as lower, None | Real() | np.bool_() as upper):
            start = np.array([-np.inf if lower is None else lower], float)
            stop = np.array([np.inf if upper is None else upper], float)
            if start == stop and not ranges_only:
                return make_recorded_cells(column, start)
            if start <= stop:
                return make_range_cells(column, start, stop)
    kinds = "a range" if ranges_only else "a number or a range"
    raise InputError(
        f"{column.name!r} must be {kinds} (lower, upper), with None for an open end, not {given!r}."
    )


def resolve_seed(seed: int | None) -> int:
    """Return `seed` once it is checked or, for None, a new one from the operating system."""
    if seed is None:
        return secrets.randbits(63)
    require_count("seed", seed, 0, 2**63 - 1)
    return int(seed)
