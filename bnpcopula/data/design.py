"""The covariates of a regression, as its sampler takes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

MAX_LEVELS = 128
"""Saved fits hold group codes, which depend on this number."""


def find_distinct_rows(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct rows of `levels`, and each row's index among them.

    The result equals that of `np.unique` along axis 0, which is much slower.
    """
    indices = np.zeros(len(levels), int)
    for column in levels.T:
        _, first, indices = np.unique(indices * MAX_LEVELS + column, True, True)
    return levels[first], indices


class Design(NamedTuple):
    """What a regression conditions on.

    Attributes:
        exists: each covariate's levels, padded with False.
        combinations: the distinct combinations of levels in the data, padded with repeats.
        rows: each row's combination.
        limits: where each response's normals are truncated, or None if none are.
    """

    exists: Bool[Array, "covariate level"]
    combinations: Int[Array, "covariate combination"]
    rows: Int[Array, " obs"]
    limits: Float[Array, "dim 2"] | None

    @classmethod
    def from_levels(
        cls, levels: np.ndarray, counts: Sequence[int], limits: np.ndarray | None = None
    ) -> Design:
        """Return the design of `levels`, of shape (obs, covariate).

        `counts` holds each covariate's number of levels.
        """
        distinct, rows = find_distinct_rows(levels)
        padded = _pad_combinations(distinct.T.astype(np.int32), len(levels))
        exists = np.arange(max(*counts, 2)) < np.array(counts)[:, None]
        return cls._make([exists, padded, rows.astype(np.int32), limits])

    def repeat(self, indices: np.ndarray) -> Design:
        """Return the design followed by copies of the rows at `indices`."""
        rows = np.r_[self.rows, self.rows[indices]]
        combinations = _pad_combinations(np.asarray(self.combinations), len(rows))
        return Design._make([self.exists, combinations, rows, self.limits])


def _pad_combinations(combinations: np.ndarray, row_count: int) -> np.ndarray:
    """Return `combinations` repeated to one of a few sizes, which share their compiled code."""
    size = min(-(-combinations.shape[1] // 256) * 256, row_count)
    return np.take(combinations, np.arange(size), axis=1, mode="wrap")
