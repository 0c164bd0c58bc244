"""Checking a user's table, and reading it into intervals on the working scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bnpcopula.data import censoring, checks, frames
from bnpcopula.data.column_reading import ColumnOptions, read_column
from bnpcopula.data.covariates import MAX_COVARIATES, find_level_indices, read_covariate
from bnpcopula.data.dtypes import describe_dtype, get_integer_range
from bnpcopula.data.migrations import choose_format_1_columns
from bnpcopula.data.observed import Observed
from bnpcopula.data.recording import COLUMN_TYPES, ColumnType
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.data.weights import compute_effective_weights, read_weights
from bnpcopula.errors import InputError, require_choice

Bounds = Mapping[str, tuple[float | None, float | None]]


@dataclass(frozen=True)
class DataOptions:
    """The options of `fit` that describe the table."""

    columns: Sequence[str] | None = None
    bounds: Bounds | None = None
    resolution: Mapping[str, float] | None = None
    censored: Mapping[str, Mapping[str, str]] | None = None
    frequency_weights: Any = None
    survey_weights: Any = None
    types: Mapping[str, ColumnType] | None = None


def prepare(
    data: Any,
    columns: Sequence[str] | None = None,
    bounds: Bounds | None = None,
    resolution: Mapping[str, float] | None = None,
    censored: Mapping[str, Mapping[str, str]] | None = None,
    frequency_weights: Any = None,
    survey_weights: Any = None,
    covariates: Sequence[str] | None = None,
    types: Mapping[str, ColumnType] | None = None,
) -> tuple[Table, TableSchema]:
    """Check a table and read it, without fitting. The arguments are those of `fit`.

    With `covariates`, even none, it is read for a regression, which keeps a column with two bounds
    linear.

    Returns:
        The rows as intervals on the working scale, and how each column was read.
    """
    options = DataOptions(
        columns, bounds, resolution, censored, frequency_weights, survey_weights, types
    )
    return read_data(data, options, covariates)


def read_data(
    data: Any,
    options: DataOptions,
    covariates: Sequence[str] | None = None,
    uses_format_1_cells: bool = False,
) -> tuple[Table, TableSchema]:
    """Return the same as `prepare`.

    `uses_format_1_cells` reads the table as the checkpoints of version 0.3.0 have it.
    """
    columns, censored = options.columns, options.censored
    frequency_weights, survey_weights = options.frequency_weights, options.survey_weights
    frame = frames.to_frame(data)
    repeats, frequency_columns = read_weights(frame, "frequency_weights", frequency_weights)
    weights, survey_columns = read_weights(frame, "survey_weights", survey_weights)
    repeats = repeats * (weights > 0)
    checks.check_size(repeats.sum(), 1)
    rules = _match_column_keys("censored", censored, list(frame.columns))
    helpers = {
        name: censoring.find_helper_columns(frame, name, rule) for name, rule in rules.items()
    }
    flags = [column for roles in helpers.values() for column in roles.values()]
    covariate_names = [
        frames.find_column(name, list(frame.columns), "covariates") for name in covariates or ()
    ]
    reserved = [
        name
        for name in [*frequency_columns, *survey_columns, *flags, *covariate_names]
        if name not in rules
    ]
    if columns is None and not frames.has_names(data):
        columns = [name for name in frame.columns if name not in reserved]
    required = [*rules, *_match_column_keys("types", options.types, list(frame.columns))]
    if columns is None and uses_format_1_cells:
        columns = choose_format_1_columns(frame, reserved, required)
    names, left_out = frames.choose_columns(frame, columns, reserved, required)
    checks.check_size(repeats.sum(), len(names))
    if len(covariate_names) > MAX_COVARIATES:
        raise InputError(
            f"{len(covariate_names)} covariates are over the limit of {MAX_COVARIATES}."
        )
    if duplicates := [
        name for name in covariate_names if [*covariate_names, *names].count(name) > 1
    ]:
        raise InputError(
            f"{duplicates[0]!r} is listed twice among the covariates and the responses."
        )
    _match_column_keys("censored", censored, names)
    options = replace(
        options,
        bounds=_match_column_keys("bounds", options.bounds, names),
        resolution=_match_column_keys("resolution", options.resolution, names),
        types=_match_column_keys("types", options.types, names),
    )

    ends = [censoring.read_intervals(frame, name, helpers.get(name, {})) for name in names]
    numbers = np.column_stack([np.where(np.isfinite(start), start, stop) for start, stop in ends])
    numbers[np.isinf(numbers)] = np.nan
    is_informative: Any = np.isfinite(np.concatenate(ends)).any(axis=0)
    repeated_rows = np.repeat(np.arange(len(frame)), repeats.astype(int))
    rows, empty = (
        repeated_rows[is_informative[repeated_rows]],
        repeated_rows[~is_informative[repeated_rows]],
    )
    checks.check_size(len(rows), len(names))
    checks.check_no_totals(frame[is_informative], numbers[is_informative])

    read_covariates = tuple(read_covariate(frame[name][repeats > 0]) for name in covariate_names)
    levels = find_level_indices(frame.iloc[np.concatenate([rows, empty])], read_covariates)
    is_regression = covariates is not None
    row_levels, empty_levels = np.split(levels, [len(rows)]) if is_regression else (None, None)
    column_results = [
        read_column(
            name,
            start[rows],
            stop[rows],
            _make_column_options(
                frame, name, (start, stop), options, is_regression, uses_format_1_cells
            ),
        )
        for name, (start, stop) in zip(names, ends, strict=True)
    ]
    read_columns, cells, values, counts = zip(*column_results, strict=True)
    recorded = list(zip(read_columns, values, strict=True))
    checks.check_not_collinear(names, np.column_stack(values))
    checks.check_not_collinear(
        names, np.column_stack([c.scale.unbounding.forward(x) for c, x in recorded])
    )
    working = np.column_stack([c.scale.forward(x) for c, x in recorded])
    weights = compute_effective_weights(weights[rows], working)
    observed = Observed.from_columns(cells)
    table = Table(
        np.column_stack(values),
        observed,
        weights,
        rows,
        row_levels,
        empty,
        empty_levels,
        frame.index,
    )
    effective_rows = None if survey_weights is None else float(weights.sum())
    cell_counts = dict(zip(names, counts, strict=True))
    notes = frames.get_notes(frame, names)
    dtypes = {
        name: dtype for name in [*names, *covariate_names] if (dtype := describe_dtype(frame[name]))
    }
    return table, TableSchema(
        read_columns,
        read_covariates,
        left_out,
        len(rows),
        len(empty),
        effective_rows,
        cell_counts,
        notes,
        dtypes,
    )


def _match_column_keys(
    option: str, given: Mapping[str, Any] | None, names: Sequence[str]
) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{option} must be a dict whose keys are column names, not {given!r}.")
    return {frames.find_column(name, names, option): value for name, value in (given or {}).items()}


def _resolve_bounds(
    frame: pd.DataFrame, name: str, start: np.ndarray, stop: np.ndarray, given: Bounds
) -> tuple[float, float]:
    """Return the bounds in `given` or, by default, a lower bound of 0 if no value is negative."""
    if name not in given:
        is_negative = ((start < 0) & np.isfinite(start)) | (stop < 0)
        return (-np.inf if is_negative.any() else 0.0), np.inf
    match given[name]:
        case (None | Real() as lower, None | Real() as upper):
            ends = (
                float(-np.inf if lower is None else lower),
                float(np.inf if upper is None else upper),
            )
            if ends[0] < ends[1]:
                is_outside = (stop < ends[0]) | (start > ends[1])
                frames.reject_rows(
                    frame, is_outside, f"Column {name!r} is outside its bounds {ends}"
                )
                return ends
    raise InputError(
        f"bounds[{name!r}] must be (lower, upper), with None for no bound, not {given[name]!r}."
    )


def _make_column_options(
    frame: pd.DataFrame,
    name: str,
    ends: tuple[np.ndarray, np.ndarray],
    options: DataOptions,
    is_linear: bool,
    uses_format_1_cells: bool,
) -> ColumnOptions:
    """Return the checked options of column `name`. `options` is keyed by the frame's names."""
    resolution, column_type = (options.resolution or {}).get(name), (options.types or {}).get(name)
    if resolution is not None and not (isinstance(resolution, Real) and 0 <= resolution < np.inf):
        raise InputError(
            f"resolution[{name!r}] must be a number of at least 0, not {resolution!r}."
        )
    require_choice(f"types[{name!r}]", column_type, [None, *COLUMN_TYPES])
    stated_bounds = options.bounds or {}
    return ColumnOptions(
        _resolve_bounds(frame, name, *ends, stated_bounds),
        name in stated_bounds,
        resolution,
        column_type,
        is_linear,
        get_integer_range(describe_dtype(frame[name])),
        uses_format_1_cells,
    )
