"""Groups: the combinations of blocks that hold data. The Cartesian product is never built."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Int, UInt

from bnpcopula.data.design import MAX_LEVELS, Design
from bnpcopula.numerics.keys import compute_splitmix


def group_codes(
    blocks: Int[Array, "covariate level"],
    levels: Int[Array, "covariate row"],
    dtype: DTypeLike = np.uint64,
) -> UInt[Array, " row"]:
    """Return a hash of each row's blocks: a sum of fixed random numbers, one for each block.

    A fit in float32 has codes of 32 bits.
    """
    covariate_count, level_count = blocks.shape
    block_ids = np.arange(covariate_count)[:, None] * MAX_LEVELS + np.arange(level_count)
    block_hashes = jnp.asarray(
        compute_splitmix(np.uint64(0), block_ids.astype(np.uint64)).astype(
            jax.dtypes.canonicalize_dtype(dtype)
        )
    )
    level_hashes = jnp.take_along_axis(block_hashes, blocks, axis=1)
    return (
        reduce(jnp.add, (table[row] for table, row in zip(level_hashes, levels, strict=True))) >> 1
    )


def find_next_code(codes: UInt[Array, " row"], minimum: UInt[Array, ""]) -> UInt[Array, ""]:
    """Return the smallest of `codes` that is at least `minimum`, or the null code if none is."""
    return jnp.where(codes >= minimum, codes, get_null_code(codes)).min()


def get_null_code(codes: Array) -> Array:
    """Return the code that marks an unused group: the maximum of the dtype of `codes`."""
    return jnp.array(jnp.iinfo(codes.dtype).max, codes.dtype)


class Groups(NamedTuple):
    """The sorted codes of the groups that hold data, and the group index of each combination.

    `used` is the number of groups, or `len(codes)` + 1 if they exceed the truncation.
    """

    codes: UInt[Array, "*dim group"]
    used: Int[Array, "*dim"]
    of_combination: Int[Array, "*dim combination"]

    @classmethod
    def from_partitions(
        cls, blocks: Int[Array, "covariate level"], design: Design, size: int
    ) -> Groups:
        """Return one response's groups, found in one pass over the combinations for each group."""
        codes = group_codes(blocks, design.combinations)

        def append(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            sorted_codes, count, code = carry
            return (
                sorted_codes.at[count].set(code, mode="drop"),
                count + 1,
                find_next_code(codes, code + 1),
            )

        start = jnp.full(size, get_null_code(codes)), jnp.int32(0), codes.min()
        sorted_codes, count, _ = jax.lax.while_loop(
            lambda carry: (carry[1] <= size) & (carry[2] < get_null_code(codes)), append, start
        )
        return cls(sorted_codes, count, find_group_indices(sorted_codes, codes))

    @property
    def occupied(self) -> Bool[Array, "*dim group"]:
        return self.codes < get_null_code(self.codes)


def find_group_indices(
    sorted_codes: UInt[Array, " group"], codes: UInt[Array, " row"]
) -> Int[Array, " row"]:
    """Return the insertion index of each of `codes` in `sorted_codes`, at most the last index."""
    return jnp.minimum(
        jnp.searchsorted(sorted_codes, codes, method="compare_all"), len(sorted_codes) - 1
    )
