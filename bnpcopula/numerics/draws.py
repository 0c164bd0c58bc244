"""Random draws that are fast on the small arrays of a Gibbs sweep."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.numerics.linalg import solve_transposed


def sample_open_uniform(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
    """Return uniform draws that are never exactly 0 or 1."""
    return jax.random.uniform(key, shape, minval=float(jnp.finfo(jnp.result_type(float)).eps) / 4)


def accept(key: PRNGKeyArray, log_ratio: Float[Array, "..."]) -> Array:
    """Return a Metropolis decision for each entry of `log_ratio`. NaN is rejected.

    Without the barrier, XLA compiles the ratio again for each array that the decision selects.
    """
    return jax.lax.optimization_barrier(
        jnp.log(sample_open_uniform(key, log_ratio.shape)) < log_ratio
    )


def sample_log_gamma(key: PRNGKeyArray, shape: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return logs of Gamma(`shape`, 1) draws, by Marsaglia and Tsang's rejection method.

    All entries share one loop. Gamma(a) is drawn as Gamma(a + 1) U^(1/a), whose log stays finite
    however small a is.
    """
    centre = shape + 2 / 3

    def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        iteration, is_pending, log_draws = carry
        uniform = sample_open_uniform(jax.random.fold_in(key, iteration), (3, *centre.shape))
        normal = 2**0.5 * jax.lax.erf_inv(2 * uniform[0] - 1)
        root = 1 + normal / jnp.sqrt(9 * centre)
        log_cube = 3 * jnp.log(root)
        log_ratio = 0.5 * normal**2 + centre * (1 - root**3 + log_cube)
        is_rejected = (root <= 0) | (jnp.log(uniform[1]) > log_ratio)
        log_draws = jnp.where(is_pending, log_cube + jnp.log(uniform[2]) / shape, log_draws)
        return iteration + 1, is_pending & is_rejected, log_draws

    initial_carry = jnp.array(0), jnp.ones(centre.shape, bool), jnp.zeros(centre.shape)
    return (
        jnp.log(centre)
        + jax.lax.while_loop(lambda carry: carry[1].any(), propose, initial_carry)[2]
    )


def sample_categorical(
    key: PRNGKeyArray, logits: Float[Array, "choice ..."], mirror: Int[Array, "..."] | None = None
) -> Int[Array, "..."]:
    """Return categorical draws over the first axis of `logits`, by inverting the cdf.

    This needs one uniform per draw, not one per choice. If `mirror` holds the current choices, it
    is an over-relaxed step that leaves the distribution invariant: the uniform is drawn among those
    that give the current choice, and is reflected about 1/2.

    The cdf is summed in float32, which is twice as fast, and whose resolution of 1e-7 is below
    Monte Carlo error. A choice of probability zero is never drawn.
    """
    weights = jnp.exp((logits - logits.max(axis=0)).astype(jnp.float32))
    total, cumulative = jax.lax.scan(
        lambda a, b: (a + b, a + b), jnp.zeros_like(weights[0]), weights
    )
    uniform = jax.random.uniform(key, total.shape, jnp.float32)
    if mirror is None:
        threshold = uniform * total
    else:
        current_cumulative, current_weight = (
            jnp.take_along_axis(a, mirror[None], axis=0)[0] for a in (cumulative, weights)
        )
        threshold = total - current_cumulative + uniform * current_weight
    return (cumulative < jnp.clip(threshold, 1e-30, total)).sum(axis=0, dtype=jnp.int32)


def choose[Tree](is_accepted: Array, proposed: Tree, current: Tree) -> Tree:
    """Return `proposed` where `is_accepted` and `current` elsewhere, leaf by leaf."""
    return jax.tree.map(lambda a, b: jnp.where(is_accepted, a, b), proposed, current)


def sample_wishart_root(
    key: PRNGKeyArray, dof: Float[Array, "*batch"], rate: Float[Array, "*batch dim dim"]
) -> Float[Array, "*batch dim dim"]:
    """Return Bartlett's factor A, such that A A' is Wishart with mean `dof` * inverse(`rate`)."""
    key_diagonal, key_lower = jax.random.split(key)
    dim = rate.shape[-1]
    diagonal = jnp.sqrt(
        2 * jnp.exp(sample_log_gamma(key_diagonal, (dof[..., None] - jnp.arange(dim)) / 2))
    )
    bartlett = jnp.tril(jax.random.normal(key_lower, rate.shape), -1)
    bartlett += diagonal[..., None] * jnp.eye(dim)
    return solve_transposed(jnp.linalg.cholesky(rate), bartlett)
