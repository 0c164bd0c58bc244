"""The one observation model: every cell of a table is an interval on a working scale."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from bnpcopula.data.design import Design
from bnpcopula.errors import InputError

WIDE = 0.5
"""Past this width on the working scale, a density is not taken as flat across a cell."""
_WIDE_ROW_SIZES = (0, *32 * 4 ** np.arange(10))
"""The lengths of `wide_rows`. They are few, so that similar tables share their compiled code."""
_PADDED_ROW_COUNTS = 96, 384, 768, 1280, 1792, 2560, 3584
"""Likewise for all the rows. In a larger table, padding would cost more time than compiling."""


class Cells(NamedTuple):
    """Each cell's value lies in [lower, upper]. An exact value has zero width.

    `wide_rows` lists the rows with a cell wider than `WIDE`, padded with the number of rows.
    `weights` are the powers of the rows' likelihoods: 1 unless the rows are a weighted survey,
    and 0 for padding rows, which come last.
    """

    lower: Float[Array, "dim obs"]
    upper: Float[Array, "dim obs"]
    wide_rows: Int[Array, " wide"]
    weights: Float[Array, " obs"]
    design: Design | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.lower.shape[1], self.lower.shape[0]

    @property
    def regressors(self) -> Design:
        if self.design is None:
            raise InputError("A regression needs cells with a design: use its `cells` method.")
        return self.design

    @classmethod
    def from_bounds(
        cls,
        lower: np.ndarray,
        upper: np.ndarray,
        weights: ArrayLike = 1.0,
        design: Design | None = None,
    ) -> Cells:
        """Return cells on the host, from interval ends `lower` and `upper` of shape (obs, dim)."""
        if design is not None and design.limits is not None:
            lower, upper = (np.clip(end, *np.asarray(design.limits).T) for end in (lower, upper))
        row_count = len(lower)
        wide_indices = np.flatnonzero((upper - lower > WIDE).any(axis=1))
        size = min(size for size in (*_WIDE_ROW_SIZES, row_count) if size >= len(wide_indices))
        padded = np.pad(wide_indices, (0, size - len(wide_indices)), constant_values=row_count)
        arrays: Any = lower.T, upper.T, padded.astype(np.int32), np.ones(row_count) * weights
        return cls._make([*arrays, design])

    @classmethod
    def stack(cls, tables: Sequence[Cells]) -> Cells:
        """Return `tables`, which must have the same shape, stacked along a new first axis."""
        max_length = max(len(cells.wide_rows) for cells in tables)

        def pad_wide_rows(cells: Cells) -> Cells:
            extra = 0, max_length - len(cells.wide_rows)
            wide_rows: Any = np.pad(cells.wide_rows, extra, constant_values=cells.shape[0])
            return cells._replace(wide_rows=wide_rows)

        tables = [pad_wide_rows(cells) for cells in tables]
        if len({str(jax.tree.map(np.shape, cells)) for cells in tables}) > 1:
            raise InputError("Vectorised tables must have the same shape, and the same levels.")
        return jax.tree.map(lambda *arrays: np.stack(arrays), *tables)

    def pad_rows(self, padded_count: int) -> Cells:
        """Return the cells followed by rows of zero weight, up to `padded_count` rows.

        A padding row is a point inside the cells of a real row. No update moves it, so a proposal
        that depends on all the values does not depend on the chain's past through it.
        """
        row_count = len(self.weights)
        copied = np.linspace(0, row_count - 1, padded_count - row_count).astype(int)
        start, stop = find_finite_intervals(self.lower[:, copied], self.upper[:, copied], np)
        lower, upper = (np.hstack([ends, (start + stop) / 2]).T for ends in self[:2])
        weights = np.pad(self.weights, (0, len(copied)))
        return Cells.from_bounds(lower, upper, weights, self.design and self.design.repeat(copied))

    def pad_for_shards(self, count: int) -> Cells:
        """Return the cells padded to a multiple of `count` rows.

        If any row is in `wide_rows`, the result lists every row there, so that no gather is needed.
        """
        padded_count = -(-len(self.weights) // count) * count
        wide_rows: Any = np.arange(padded_count if len(self.wide_rows) else 0, dtype=np.int32)
        return self.pad_rows(padded_count)._replace(wide_rows=wide_rows)

    @classmethod
    def from_data(cls, data: Cells | Float[Array, "obs dim"]) -> Cells:
        """Return `data` as cells on the device. An array is read as exact values."""
        if isinstance(data, Cells):
            return jax.tree.map(jnp.asarray, data)
        values = jnp.asarray(data, float).T
        return cls(values, values, jnp.zeros(0, jnp.int32), jnp.ones(values.shape[1]))


def find_finite_intervals(lower: Any, upper: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Return the ends of a finite part of each cell: all of a narrow one, near 0 in a wide one.

    `xp` is the array module, NumPy or JAX's.
    """
    start = xp.maximum(lower, xp.minimum(upper - 1, -1))
    return start, xp.minimum(upper, xp.maximum(lower + 1, 1))


def get_padded_row_count(row_count: int) -> int:
    """Return the number of rows to which a table is padded, so that it can reuse compiled code."""
    return next((count for count in _PADDED_ROW_COUNTS if count >= row_count), row_count)
