"""Hamiltonian Monte Carlo proposals, whose gradients may come from a surrogate likelihood."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions.transforms import Transform

from bnpcopula.inference.info import UpdateInfo
from bnpcopula.inference.prior import Sites

_LOG_MASS_NOISE_SCALE = 0.4
_TARGET_ACCEPTANCE = 0.7
_ADAPTATION_RATE = 0.05


class Target(NamedTuple):
    """The target distribution and the mass matrix of an HMC trajectory.

    Attributes:
        transforms: the map from unconstrained coordinates onto each site to update.
        log_prior: the log prior density of the sites.
        surrogate_log_likelihood: replaces the log likelihood in the leapfrog gradients.
        mass: the approximate curvature of the log posterior in each unconstrained coordinate.
        steady: the sites whose mass does not depend on the updated sites.
    """

    transforms: Mapping[str, Transform]
    log_prior: Callable[[Sites], Array]
    surrogate_log_likelihood: Callable[[Sites], Array]
    mass: Callable[[Sites], Sites]
    steady: Collection[str] = ()


class Proposal(NamedTuple):
    """The end of a trajectory.

    Attributes:
        log_ratio: the log Metropolis ratio, without the term of the exact likelihood.
        squared_distance: the mean squared change of the coordinates, each scaled by its mass.
    """

    sites: Sites
    log_ratio: Float[Array, ""]
    squared_distance: Float[Array, ""]

    def make_info(self, is_accepted: Array, step_size: Array) -> UpdateInfo:
        """Return the outcome of the update, once `log_ratio` is complete."""
        acceptance_rate = jnp.nan_to_num(jnp.exp(jnp.minimum(self.log_ratio, 0)))
        return UpdateInfo(
            acceptance_rate, jnp.where(is_accepted, self.squared_distance, 0), step_size
        )


def propose(
    key: PRNGKeyArray, target: Target, sites: Sites, step_size: Array, steps: int
) -> Proposal:
    """Return the end of a trajectory of `steps` leapfrog steps from `sites`.

    The ideal masses depend on the position, which HMC does not allow. The log masses are therefore
    an auxiliary variable, drawn around their ideal values, whose density enters the potential.
    """
    key_noise, key_step = jax.random.split(key)
    unconstrained = {
        name: transform.inv(sites[name]) for name, transform in target.transforms.items()
    }
    start, unravel = ravel_pytree(unconstrained)
    has_varying_mass, _ = ravel_pytree(
        {n: jnp.full(unconstrained[n].shape, n not in target.steady) for n in unconstrained}
    )

    def transform_to_sites(position: Array) -> Sites:
        return sites | {
            name: target.transforms[name](array) for name, array in unravel(position).items()
        }

    def compute_ideal_log_mass(trial_sites: Sites) -> Array:
        return jnp.log(ravel_pytree(target.mass(trial_sites))[0])

    noise, momentum = jax.random.normal(key_noise, (2, len(start)))
    log_mass = compute_ideal_log_mass(sites) + _LOG_MASS_NOISE_SCALE * noise * has_varying_mass

    def compute_log_prior(position: Array) -> Array:
        trial_sites = transform_to_sites(position)
        log_jacobian = sum(
            target.transforms[name].log_abs_det_jacobian(array, trial_sites[name]).sum()
            for name, array in unravel(position).items()
        )
        mass_residual = (log_mass - compute_ideal_log_mass(trial_sites)) / _LOG_MASS_NOISE_SCALE
        return target.log_prior(trial_sites) + log_jacobian - mass_residual @ mass_residual / 2

    compute_gradient = jax.grad(
        lambda position: (
            compute_log_prior(position)
            + target.surrogate_log_likelihood(transform_to_sites(position))
        )
    )
    inverse_mass, momentum = jnp.exp(-log_mass), momentum * jnp.exp(log_mass / 2)
    jittered_step_size = step_size * jax.random.uniform(key_step, minval=0.2, maxval=1.8)

    def step_leapfrog(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # One loop includes both momentum half steps, so that the gradient is compiled once.
        position, momentum = carry
        momentum += jnp.where(
            (i == 0) | (i == steps), jittered_step_size / 2, jittered_step_size
        ) * compute_gradient(position)
        return position + jittered_step_size * (i < steps) * inverse_mass * momentum, momentum

    end, end_momentum = jax.lax.fori_loop(0, steps + 1, step_leapfrog, (start, momentum))
    start_log_prior, end_log_prior = jax.vmap(compute_log_prior)(jnp.stack([start, end]))
    log_ratio = end_log_prior - start_log_prior - inverse_mass @ (end_momentum**2 - momentum**2) / 2
    return Proposal(transform_to_sites(end), log_ratio, ((end - start) ** 2 / inverse_mass).mean())


class Tuning(NamedTuple):
    """Each column's bin edges, and each HMC update's step size, which adapts during warm-up."""

    edges: Float[Array, "dim edge"]
    step_sizes: Float[Array, " update"]
    warmup_left: Array | np.ndarray
    warmup_done: Array

    def count_sweep(self) -> Tuning:
        """Return the tuning with its warm-up counters advanced by one sweep."""
        is_warmup = self.warmup_left > 0
        warmup_left = jnp.asarray(self.warmup_left) - is_warmup
        return self._replace(warmup_left=warmup_left, warmup_done=self.warmup_done + is_warmup)

    def adapt_step_sizes(self, acceptance: Float[Array, " update"]) -> Tuning:
        """Return the tuning after a sweep whose HMC updates had these `acceptance` rates."""
        learning_rate = (self.warmup_left > 0) * _ADAPTATION_RATE
        step_sizes = self.step_sizes * jnp.exp(learning_rate * (acceptance - _TARGET_ACCEPTANCE))
        return self.count_sweep()._replace(step_sizes=step_sizes)
