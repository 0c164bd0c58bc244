"""Drawing values inside the data's cells: to impute them, and to check calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bnpcopula.data.column import Column
from bnpcopula.data.dtypes import restore_dtypes
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.queries import rosenblatt
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.sampling import sample_latent_values

_CALIBRATION_ROWS = 1000
_CALIBRATION_DRAWS = 100


def impute(
    evaluator: Evaluator,
    schema: TableSchema,
    table: Table,
    count: int,
    seed: int,
) -> list[pd.DataFrame]:
    """Return `count` copies of `table`, each completed under a different posterior draw."""
    columns = schema.columns
    positions = np.concatenate([table.rows, table.empty_rows])
    order = np.argsort(positions, kind="stable")

    def insert_empty_rows(array: np.ndarray, fill_value: float) -> np.ndarray:
        return np.pad(array, ((0, len(table.empty_rows)), (0, 0)), constant_values=fill_value)[
            order
        ]

    values = insert_empty_rows(table.values, np.nan)
    is_missing = np.isnan(values)
    is_incomplete = is_missing.any(axis=1)
    completed = np.repeat(values[None], count, axis=0)
    if is_incomplete.any():
        lower = insert_empty_rows(table.observed.lower, -np.inf)[is_incomplete]
        upper = insert_empty_rows(table.observed.upper, np.inf)[is_incomplete]
        lower, upper = schema.clip_to_limits(lower, upper)
        levels = table.get_levels(order[is_incomplete])
        working = sample_latent_values(evaluator.set_levels(levels), lower, upper, count, seed)
        drawn = [
            _record_within(column, working[..., index], lower[:, index], upper[:, index])
            for index, column in enumerate(columns)
        ]
        completed[:, is_incomplete] = np.where(
            is_missing[is_incomplete], np.stack(drawn, axis=-1), values[is_incomplete]
        )
    index = table.get_row_labels(positions[order])
    return [
        restore_dtypes(pd.DataFrame(copy, index, schema.names), schema.dtypes) for copy in completed
    ]


def _record_within(
    column: Column, working: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Return the recorded values, which rounding and heaps do not take out of a censored cell."""
    if column.is_discrete or not column.is_rounded:
        return column.record(working)
    x, start, stop = (column.scale.inverse(array) for array in (working, lower, upper))
    step, tolerance = column.resolution, column.recording.tolerance
    without_heaps = replace(column, recording=replace(column.recording, heap_inputs=()))
    result = column.round(x)
    for fallback in (x, np.where(x - start < stop - x, x + step, x - step)):
        is_outside = (result < start - tolerance) | (result > stop + tolerance)
        result = np.where(is_outside, without_heaps.round(fallback), result)
    return result


def compute_calibration(
    evaluator: Evaluator, schema: TableSchema, table: Table
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the Rosenblatt transform of a random subset of the rows, and their weights.

    Each cell takes a value sampled inside its interval, so that the transform stays uniform with
    ties and missing values.
    """
    rows = np.random.default_rng(0).permutation(len(table.rows))[:_CALIBRATION_ROWS]
    row_evaluator, cells = evaluator.set_levels(table.get_levels(rows)), table.observed.take(rows)
    lower, upper = schema.clip_to_limits(cells.lower, cells.upper)
    (working,) = sample_latent_values(row_evaluator, lower, upper, count=1, seed=0)
    uniforms = rosenblatt.transform_working_values(
        row_evaluator.thinned(_CALIBRATION_DRAWS), working
    )
    return pd.DataFrame(uniforms, columns=schema.names), table.weights[rows]
