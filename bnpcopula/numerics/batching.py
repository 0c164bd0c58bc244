"""Random choices that stay conditionals under `jax.vmap`.

`vmap` turns a conditional whose predicate differs across the batch into a select, which runs both
branches every time.
"""

from collections.abc import Callable

import jax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from bnpcopula.numerics.draws import choose


@custom_vmap
def _get_first_in_batch(value: Array) -> Array:
    """Return `value`, or that of the first member of the innermost batch."""
    return value


@_get_first_in_batch.def_vmap
def _(size: int, is_batched: list[bool], value: Array) -> tuple[Array, bool]:
    return value[0], False


@custom_vmap
def _is_any_in_batches(predicate: Array) -> Array:
    """Return whether `predicate` is true for any member of any enclosing batch."""
    return predicate


@_is_any_in_batches.def_vmap
def _(size: int, is_batched: list[bool], predicate: Array) -> tuple[Array, bool]:
    return _is_any_in_batches(predicate.any()), False


def run_with_probability[Tree](
    key: PRNGKeyArray, probability: ArrayLike, function: Callable[[], Tree], default: Tree
) -> Tree:
    """Return `function()` with the given `probability`, and otherwise `default`.

    Vectorised chains compare their own probabilities with one shared uniform, so they run
    `function` on the same sweeps, and skip it on the others.
    """
    is_selected = _get_first_in_batch(jax.random.uniform(key)) < probability
    return jax.lax.cond(
        _is_any_in_batches(is_selected),
        lambda: choose(is_selected, function(), default),
        lambda: default,
    )
