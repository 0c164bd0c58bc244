"""A table after reading: its rows, and the schema that describes its columns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bnpcopula.data.cells import Cells
from bnpcopula.data.column import NO_LIMIT, Column
from bnpcopula.data.covariates import Covariate
from bnpcopula.data.design import Design
from bnpcopula.data.dtypes import DtypeDescription
from bnpcopula.data.observed import Observed

_SNAP_STEP = 2.0**-32


@dataclass(frozen=True)
class Table:
    """The rows that a fit models.

    Attributes:
        values: the recorded values, NaN where a cell is missing or censored.
        weights: the power of each row's likelihood: 1 without survey weights.
        rows: each row's position in the user's table, repeated by its frequency weight.
        levels: each row's level of each covariate, or None for a density model. A regression
            without covariates has one column of zeros.
        empty_rows, empty_levels: the same for rows with no modelled value, which say nothing of
            the density.
        index: the labels of the user's rows. They may name people, so they are never saved.
    """

    values: np.ndarray
    observed: Observed
    weights: np.ndarray
    rows: np.ndarray
    levels: np.ndarray | None
    empty_rows: np.ndarray
    empty_levels: np.ndarray | None
    index: pd.Index | None = None

    def get_levels(self, rows: np.ndarray | slice) -> np.ndarray | None:
        """Return the `levels` of some `rows`, where the empty rows follow the others."""
        if self.levels is None or self.empty_levels is None:
            return None
        return np.concatenate([self.levels, self.empty_levels])[rows]

    def get_row_labels(self, positions: np.ndarray) -> pd.Index:
        """Return the index labels of the rows at `positions` or, in a loaded fit, the positions."""
        return pd.Index(positions) if self.index is None else self.index[positions]

    def to_cells(self, design: Design | None = None) -> Cells:
        """Return the cells that `numpyro_model` and the kernels take.

        Interval ends are snapped to a fine grid, so that a change of units gives identical chains.
        """
        arrays = self.observed.lower, self.observed.upper, self.weights
        lower, upper, weights = (np.round(array / _SNAP_STEP) * _SNAP_STEP for array in arrays)
        return Cells.from_bounds(lower, upper, weights, design)


@dataclass(frozen=True)
class TableSchema:
    """How a table was read. Unlike `Table`, it holds no row."""

    columns: tuple[Column, ...]
    covariates: tuple[Covariate, ...]
    left_out: dict[str, str]
    rows: int
    empty_rows: int
    effective_rows: float | None
    """The effective sample size of the table, if it has survey weights."""
    counts: dict[str, dict[str, int]]
    """For each column, the number of cells of each unusual kind."""
    notes: tuple[str, ...] = ()
    """Sentences about the source file. They can name columns and rows that are not modelled."""
    dtypes: dict[str, DtypeDescription] = field(default_factory=dict)
    """The dtype of each modelled column and covariate that was not text."""

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> TableSchema:
        """Return the schema that `dataclasses.asdict` and JSON turned into `saved`."""
        covariates = tuple(Covariate(c["name"], tuple(c["levels"])) for c in saved["covariates"])
        columns = tuple(map(Column.from_dict, saved["columns"]))
        notes = tuple(saved.get("notes", ()))
        return replace(cls(**saved), columns=columns, covariates=covariates, notes=notes)

    @property
    def limits(self) -> np.ndarray | None:
        """Where each column's normals are truncated, or None if none are."""
        limits = np.array([column.limits for column in self.columns])
        return limits if (np.abs(limits) < NO_LIMIT).any() else None

    def clip_to_limits(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return the working-scale ends `lower` and `upper`, clipped to the columns' limits."""
        return np.clip([lower, upper], *np.array([column.limits for column in self.columns]).T)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]
