"""Proposals for one response's partitions, each with its log Hastings ratio."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bnpcopula.distributions.partition import to_canonical

_PAIR_PROBABILITY = 0.25


def move_level(noise: Float[Array, "3 level"], blocks: Array, exists: Array) -> tuple[Array, Array]:
    """Return `blocks` with a random level moved to another block or a new one, and log ratio 0.

    The proposal is symmetric. `noise` holds independent uniform variates.
    """
    index = jnp.arange(len(blocks))
    level = jnp.argmax(noise[0] + exists)
    remaining_blocks = to_canonical(blocks.at[level].set(-1))
    is_singleton = ((blocks == blocks[level]) & exists).sum() == 1
    is_candidate = (
        exists
        & (remaining_blocks == index)
        & jnp.where(index == level, ~is_singleton, blocks != blocks[level])
    )
    return jnp.where(
        index == level, jnp.argmax(noise[1] + is_candidate), remaining_blocks
    ), jnp.zeros(())


def split_or_merge(
    noise: Float[Array, "3 level"], blocks: Array, exists: Array
) -> tuple[Array, Array]:
    """Return `blocks` after a split or a merge, and the log Hastings ratio.

    Two levels are chosen at random. If they share a block, they are separated, and each other level
    of the block joins either with probability 1/2. Otherwise their blocks merge.
    """
    index = jnp.arange(len(blocks))
    first = jnp.argmax(noise[0] + exists)
    second = jnp.argmax(noise[1] + (exists & (index != first)))
    is_involved = exists & ((blocks == blocks[first]) | (blocks == blocks[second]))
    is_split = blocks[first] == blocks[second]
    is_leaving = is_split & (index != first) & ((index == second) | (noise[2] < 0.5))
    proposed = jnp.where(is_involved, jnp.where(is_leaving, -1, blocks[first]), blocks)
    return proposed, jnp.where(is_split, 1, -1) * (is_involved.sum() - 2) * jnp.log(2)


def propose(
    key: PRNGKeyArray,
    blocks: Int[Array, "covariate level"],
    exists: Bool[Array, "covariate level"],
    is_free: Bool[Array, " covariate"],
) -> tuple[Int[Array, "covariate level"], Float[Array, ""]]:
    """Return proposed `blocks` and the log Hastings ratio.

    The proposal changes one of the covariates marked in `is_free` or, with probability
    `_PAIR_PROBABILITY`, two at once, which finds interactions that have no main effects.
    """
    noise = jax.random.uniform(key, (2, 5, max(blocks.shape)))
    is_pair, is_split_merge = noise[0, 4, 0] < _PAIR_PROBABILITY, noise[1, 4, 0] < 0.4
    _, chosen = jax.lax.top_k(noise[0, 3, : len(is_free)] + is_free, min(2, len(is_free)))

    def propose_for_covariate(
        noise: Array, covariate: Array, is_changed: Array
    ) -> tuple[Array, Array]:
        arguments = noise[:3, : blocks.shape[1]], blocks[covariate], exists[covariate]
        proposed, log_ratio = jax.tree.map(
            lambda a, b: jnp.where(is_pair | is_split_merge, a, b),
            split_or_merge(*arguments),
            move_level(*arguments),
        )
        return jnp.where(
            is_changed, to_canonical(proposed) * exists[covariate], arguments[1]
        ), log_ratio * is_changed

    is_selected = is_free[chosen] & (is_pair | (jnp.arange(len(chosen)) == 0))
    proposed, log_ratios = jax.vmap(propose_for_covariate)(
        noise[: len(chosen)], chosen, is_selected
    )
    return blocks.at[chosen].set(proposed), log_ratios.sum()
