"""Loops over chunks of rows, so that an array with an entry for each component stays in cache.

Arrays keep their rows on the last axis. Under a device mesh all rows form one chunk, because an
accelerator is fastest on full arrays, and a chunk must not cross a shard boundary.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

CHUNK_ROWS = 2048


class RowChunk(NamedTuple):
    """The chunk with index `number`: `size` rows from `start`, or all rows if `start` is None."""

    number: Array | int
    start: Array | None
    size: int

    def slice[Tree](self, arrays: Tree) -> Tree:
        """Return this chunk's rows of every array in the pytree `arrays`."""
        if (start := self.start) is None:
            return arrays
        return jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, self.size, -1), arrays)

    def slice_margins(self, margins: Any) -> Any:
        """Return the `margins` of this chunk's rows."""
        return margins if self.start is None else margins.take(self.start + jnp.arange(self.size))


def is_on_mesh() -> bool:
    """Return whether the chains are vectorised or the rows sharded, as on accelerators."""
    return not jax.sharding.get_abstract_mesh().empty


def _count_chunks(row_count: int) -> int:
    return 1 if is_on_mesh() else -(-row_count // CHUNK_ROWS)


def _make_chunk(index: Array, row_count: int) -> RowChunk:
    """Return the chunk at `index`. Chunks have equal size, so the last two may overlap."""
    size = -(-row_count // _count_chunks(row_count))
    return RowChunk(index, jnp.minimum(index * size, row_count - size), size)


def map_rows[Tree](function: Callable[[RowChunk], Tree], row_count: int) -> Tree:
    """Return the results of `function` on each chunk, concatenated on the last axis.

    The result for a row must not depend on any other row.
    """
    if _count_chunks(row_count) <= 1:
        return function(RowChunk(0, None, row_count))

    def store_chunk(index: Array, output: Tree) -> Tree:
        chunk = _make_chunk(index, row_count)
        return jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, chunk.start, -1),  # type: ignore[arg-type]
            output,
            function(chunk),
        )

    shapes = jax.eval_shape(lambda: function(_make_chunk(jnp.array(0), row_count)))
    empty = jax.tree.map(lambda a: jnp.zeros((*a.shape[:-1], row_count), a.dtype), shapes)
    return jax.lax.fori_loop(0, _count_chunks(row_count), store_chunk, empty)


def sum_rows(function: Callable[[RowChunk, Array], Array], weights: Float[Array, " obs"]) -> Array:
    """Return the sum over chunks of `function(chunk, chunk_weights)`.

    `function` must return a sum over the chunk's rows that is weighted by `chunk_weights`.
    """
    row_count = len(weights)
    if _count_chunks(row_count) <= 1:
        return function(RowChunk(0, None, row_count), weights)

    @jax.checkpoint  # so that differentiation stores no per-row residuals
    def sum_chunk(index: Array) -> Array:
        chunk = _make_chunk(index, row_count)
        is_new = chunk.start + jnp.arange(chunk.size) >= index * chunk.size  # type: ignore[operator]
        return function(chunk, chunk.slice(weights) * is_new)

    initial_total = jnp.zeros_like(jax.eval_shape(sum_chunk, jnp.array(0)))
    return jax.lax.fori_loop(
        0, _count_chunks(row_count), lambda index, total: total + sum_chunk(index), initial_total
    )
