"""Access to one column of a pytree whose arrays are stacked by column, in a compiled loop."""

import jax
from jaxtyping import Array


def select_column[Tree](stacked: Tree, index: Array | int) -> Tree:
    """Return the entry at `index` on the first axis of every array in `stacked`."""
    return jax.tree.map(lambda array: array[index], stacked)


def replace_column[Tree](stacked: Tree, index: Array, new: Tree) -> Tree:
    """Return `stacked` with the entry at `index` on the first axis replaced by `new`."""
    return jax.tree.map(lambda array, part: array.at[index].set(part), stacked, new)
