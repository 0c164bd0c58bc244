"""Interpolation knots, which approximate a smooth function of a column's values at low cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bnpcopula.numerics.chunks import RowChunk, sum_rows


def compute_bin_edges(values: Float[Array, " obs"], count: int) -> Float[Array, " edge"]:
    """Return `count` sorted bin edges for `values`.

    Half are quantiles. The others are evenly spaced, to subdivide sparse regions and tails.
    """
    probabilities = (jnp.arange(count // 2) + 0.5) / (count // 2)
    uniform_edges = values.min() + probabilities * jnp.ptp(values)
    return jnp.sort(jnp.concatenate([jnp.quantile(values, probabilities), uniform_edges]))


class Knots(NamedTuple):
    """Piecewise quadratic interpolation through each bin's minimum, midpoint and maximum.

    A `table` holds a function's values at the knots, for each group of rows.
    """

    points: Float[Array, "*dim knot"]
    bins: Int[Array, "*dim obs"]
    basis: Float[Array, "*dim 3 obs"]

    @classmethod
    def from_values(cls, edges: Float[Array, " edge"], values: Float[Array, " obs"]) -> Knots:
        """Return the knots of the bins between `edges`, with each value's bin and basis weights."""
        bins = (edges[:, None] < values).sum(axis=0, dtype=jnp.int32)
        extrema = jax.ops.segment_max(jnp.column_stack([-values, values]), bins, len(edges) + 1)
        minimum, maximum = jnp.where(
            jnp.isfinite(extrema), extrema * jnp.array([-1, 1]), edges[0]
        ).T
        midpoint, half_width = (minimum + maximum) / 2, (maximum - minimum) / 2
        t = (values - midpoint[bins]) / jnp.where(half_width > 0, half_width, 1)[bins]
        basis = jnp.stack([t * (t - 1) / 2, 1 - t**2, t * (t + 1) / 2])
        return cls(jnp.column_stack([minimum, midpoint, maximum]).ravel(), bins, basis)

    def interpolate(
        self, table: Float[Array, "group knot"], groups: Int[Array, " obs"] | int = 0
    ) -> Float[Array, " obs"]:
        """Return the function in `table` interpolated at each row, using the row's group."""
        knot_values = table.reshape(-1, 3)[groups * (len(self.points) // 3) + self.bins]
        return (knot_values * self.basis.T).sum(axis=1)

    def compress(
        self, weights: Float[Array, "sum obs"], groups: Int[Array, " obs"] | int = 0, size: int = 1
    ) -> Float[Array, "sum group knot"]:
        """Return the coefficients of a table's entries in weighted sums over the rows.

        For any table of `size` groups, `(result[s] * table).sum()` equals `weights[s] @
        interpolate(table, groups)`.
        """
        bin_count = len(self.points) // 3
        segment_indices = groups * bin_count + self.bins

        def compute_in_chunk(chunk: RowChunk, mask: Array) -> Array:
            chunk_weights, bins, basis = chunk.slice((weights, segment_indices, self.basis))
            terms = (chunk_weights * mask).T[:, :, None] * basis.T[:, None, :]
            return jax.ops.segment_sum(terms, bins, size * bin_count)

        totals = sum_rows(compute_in_chunk, jnp.ones_like(weights[0]))
        return totals.swapaxes(0, 1).reshape(len(weights), size, -1)
