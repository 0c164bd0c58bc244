"""A link's components as sequences of univariate conditionals, and algorithms on them."""

from typing import Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.numerics.special import Tails, log_between, score_between

Step = int | Int[Array, ""]

PARTICLES = 16


class Kernels(Protocol):
    """Within each component, the distribution of each open cell's score given the earlier cells.

    An open cell is one that is an interval or is missing. This is a pytree of arrays whose last
    axes broadcast to (component, obs). The distribution of a step is correct once `after` has been
    called with every earlier score.
    """

    @property
    def independent(self) -> bool:
        """Whether the cells are independent within a component, so that `after` has no effect."""

    def log_density(self, step: Step, z: Array) -> Array:
        """Return the log density of the score `z` in the open cell with index `step`."""

    def ratio(self, step: Step, z: Array) -> Array:
        """Return the ratio of a tail at `z` to the density: positive only for the lower tail.

        The tail is the smaller one, except that either may be used near the median.
        """

    def values(self, step: Step, noise: Array) -> Array:
        """Return the quantile at probability Phi(`noise`) of the open cell with index `step`."""

    def after(self, step: Step, z: Array) -> Self:
        """Return the kernels conditioned on the cell with index `step` having the score `z`."""


def compute_tails(kernels: Kernels, step: Step, z: Array) -> Tails:
    """Return each component's log tails at the scores `z`, which may be infinite."""
    finite_z = jnp.where(jnp.isfinite(z), z, 0)
    ratio = kernels.ratio(step, finite_z)
    log_smaller = kernels.log_density(step, finite_z) + jnp.log(jnp.abs(ratio))
    return Tails.from_smaller(
        jnp.where(jnp.isfinite(z), log_smaller, -jnp.inf), jnp.where(jnp.isfinite(z), ratio, -z) > 0
    )


def select_kernels(kernels: Kernels, component: Array, obs: Array) -> Kernels:
    """Return the kernels at the index pairs (`component`, `obs`), along one last axis."""
    return jax.tree.map(lambda array: array[..., component, obs % array.shape[-1]], kernels)


def transform_noise(
    kernels: Kernels, noise: Float[Array, "step obs"], first: int = 0
) -> Float[Array, "step obs"]:
    """Return the scores, from step `first` on, to which selected kernels map normal `noise`."""

    def sample_cell(kernels: Kernels, step: Array) -> tuple[Kernels, Array]:
        z = kernels.values(first + step, noise[step])
        return kernels.after(first + step, z), z

    return jax.lax.scan(sample_cell, kernels, jnp.arange(len(noise)))[1]


def make_lattice(
    key: PRNGKeyArray | None, kernels: Kernels, interval_count: int, component_count: int
) -> Float[Array, "particle interval component 1"]:
    """Return uniforms for `truncate_to_intervals`, from a randomised grid.

    The grid is randomly permuted, randomly shifted, and folded by the tent map. If `key` is None,
    there is one particle, whose uniforms are all 0.5.
    """
    if key is None:
        return jnp.full((1, interval_count, component_count, 1), 0.5)
    particle_count = PARTICLES if interval_count and not kernels.independent else 1
    key_order, key_shift = jax.random.split(key)
    order = jnp.argsort(
        jax.random.uniform(key_order, (particle_count, interval_count, 1, 1)), axis=0
    )
    grid = (
        order + jax.random.uniform(key_shift, (interval_count, component_count, 1))
    ) / particle_count
    return jnp.clip(1 - jnp.abs(2 * grid - 1), 1e-7, 1 - 1e-7)


def truncate_to_intervals(
    kernels: Kernels,
    lower: Float[Array, "interval obs"],
    upper: Float[Array, "interval obs"],
    log_weights: Float[Array, "component obs"],
    uniforms: Float[Array, "interval component 1"],
) -> tuple[Kernels, Float[Array, "component obs"]]:
    """Return the conditioned kernels and the log weights of one particle of Genz's method.

    Each of the first cells is set to its quantile at `uniforms` within its interval. Averaged over
    `uniforms`, the weight is the component's weight times the probability of the intervals.
    """

    def condition_on_interval(step: Array, carry: tuple[Kernels, Array]) -> tuple[Kernels, Array]:
        kernels, weights = carry
        end_tails = (compute_tails(kernels, step, end[step]) for end in (lower, upper))
        noise, log_mass = score_between(uniforms[step], *end_tails)
        z = kernels.values(step, jnp.where(log_mass > -jnp.inf, noise, 0))
        return kernels.after(step, z), weights + log_mass

    initial_carry = kernels, log_weights
    return (
        jax.lax.fori_loop(0, len(lower), condition_on_interval, initial_carry)
        if len(lower)
        else initial_carry
    )


def integrate_intervals(
    key: PRNGKeyArray | None,
    kernels: Kernels,
    lower: Float[Array, "interval obs"],
    upper: Float[Array, "interval obs"],
    log_weights: Float[Array, "component obs"],
) -> Float[Array, "component obs"]:
    """Return `log_weights` plus the log probability of the intervals of the first cells.

    The probability is exact for one interval and for independent cells. Otherwise it is an
    estimate, which is unbiased unless `key` is None.
    """
    last = len(lower) - 1

    def integrate_particle(uniforms: Array) -> Array:
        conditioned, weights = truncate_to_intervals(
            kernels, lower[:last], upper[:last], log_weights, uniforms
        )
        return weights + log_between(
            *(compute_tails(conditioned, last, end[last]) for end in (lower, upper))
        )

    particle_log_weights = jax.lax.map(
        integrate_particle, make_lattice(key, kernels, last, len(log_weights))
    )
    return jax.nn.logsumexp(particle_log_weights, axis=0) - jnp.log(len(particle_log_weights))
