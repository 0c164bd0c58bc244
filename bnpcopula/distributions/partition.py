"""Random partitions of a covariate's levels."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from bnpcopula.distributions.validation import ValidatedDistribution


def to_canonical(blocks: Int[Array, "*batch level"]) -> Int[Array, "*batch level"]:
    """Return `blocks` labelled by their first levels, so a partition has one representation."""
    return jnp.argmax(blocks[..., :, None] == blocks[..., None, :], axis=-1).astype(jnp.int32)


class LevelPartition(ValidatedDistribution):
    """With probability 1 - `inclusion`, whatever their number, all the levels share one block.

    Otherwise they follow a Chinese restaurant process of concentration 1, given that it opens
    two blocks or more. A value holds the first level of each level's block. `exists` is False
    past a covariate's last level, where the value is 0. Where `apart`, no levels ever merge.
    """

    arg_constraints = {  # noqa: RUF012
        "inclusion": constraints.unit_interval,
        "exists": constraints.independent(constraints.boolean, 1),
        "apart": constraints.boolean,
    }
    support = constraints.independent(constraints.nonnegative_integer, 1)
    pytree_data_fields = ("inclusion", "exists", "apart")

    def __init__(
        self,
        inclusion: float,
        exists: Bool[Array, "*batch level"],
        apart: Bool[Array, "*batch"] | bool = False,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.inclusion, self.exists, self.apart = inclusion, exists, jnp.asarray(apart)
        super().__init__(exists.shape[:-1], exists.shape[-1:], validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Int[Array, "*batch level"]) -> Float[Array, "*batch"]:
        """Return the log probability of each partition."""
        is_member = (value[..., None] == jnp.arange(value.shape[-1])) & self.exists[..., None]
        block_sizes, level_count = is_member.sum(axis=-2), self.exists.sum(axis=-1)
        block_count = (block_sizes > 0).sum(axis=-1)
        crp_log_prob = gammaln(jnp.maximum(block_sizes, 1.0)).sum(axis=-1) - gammaln(
            level_count + 1.0
        )
        split_log_prob = (
            jnp.log(self.inclusion * level_count / jnp.maximum(level_count - 1, 1)) + crp_log_prob
        )
        unconstrained_log_prob = jnp.where(
            block_count > 1, split_log_prob, jnp.log1p(-self.inclusion)
        )
        return jnp.where(
            self.apart | (level_count == 1),
            jnp.log(block_count == level_count),
            unconstrained_log_prob,
        )

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        """Return partitions of shape `sample_shape + exists.shape`, in canonical form."""
        shape, index = self.shape(sample_shape), jnp.arange(self.exists.shape[-1])
        key_include, key_second, key_parents = jax.random.split(key, 3)
        # Level i opens a block with probability 1 / (i + 1), so the first to do so after level 0
        # is i with probability proportional to 1 / (i (i + 1)).
        logits = jnp.where(self.exists & (index > 0), -jnp.log(index * (index + 1.0)), -jnp.inf)
        second_block_start = jax.random.categorical(key_second, logits, shape=shape[:-1])[..., None]
        parents = jax.random.randint(key_parents, shape, 0, index + 1)
        parents = jnp.where(
            index < second_block_start, 0, jnp.where(index == second_block_start, index, parents)
        )
        for _ in range(len(index).bit_length()):
            parents = jnp.take_along_axis(parents, parents, axis=-1)
        is_included = jax.random.bernoulli(key_include, self.inclusion, (*shape[:-1], 1))
        blocks = jnp.where(jnp.expand_dims(self.apart, -1), index, parents * is_included)
        return (blocks * self.exists).astype(jnp.int32)
