"""Truncated stick-breaking."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float


def stick_breaking(name: str, concentration: ArrayLike, truncation: int) -> Array:
    """Sample truncated stick-breaking weights inside a NumPyro model, and return their logs::

        v_k ~ Beta(1, concentration) for k < K,  v_K = 1,  w_k = v_k prod_{j<k} (1 - v_j)

    The site `name` holds the K - 1 sticks e_k = -log(1 - v_k), which are
    Exponential(concentration). Unlike v_k, they do not round to a bound.
    """
    rate = jnp.expand_dims(concentration, -1)
    prior = dist.Exponential(jnp.broadcast_to(rate, (*rate.shape[:-1], truncation - 1)))
    return log_weights(numpyro.sample(name, prior.to_event(1)))


def log_weights(sticks: Float[Array, "*batch stick"]) -> Float[Array, "*batch component"]:
    """Return the K log weights of the K - 1 `sticks` e_k = -log(1 - v_k)."""
    stick_count = sticks.shape[-1]
    log_fractions = jnp.log(-jnp.expm1(-sticks)) @ jnp.eye(stick_count, stick_count + 1)
    return log_fractions - sticks @ jnp.tri(stick_count + 1, stick_count, -1).T


def compute_sticks(log_weights: Float[Array, " component"]) -> Float[Array, " stick"]:
    """Return the sticks e_k = log(1 + w_k / sum_{j>k} w_j), which inverts `log_weights`."""
    is_later = ~jnp.tri(len(log_weights) - 1, len(log_weights), dtype=bool)
    log_remainders = jax.nn.logsumexp(log_weights + jnp.where(is_later, 0, -jnp.inf), axis=1)
    return jax.nn.softplus(log_weights[:-1] - log_remainders)
