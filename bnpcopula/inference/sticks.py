"""Updates of stick-breaking weights: the sticks, their concentration and their order."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.distributions.sticks import compute_sticks, log_weights
from bnpcopula.inference.info import UpdateInfo
from bnpcopula.inference.mixture import MixturePrior
from bnpcopula.inference.prior import Sites
from bnpcopula.numerics import draws

_REFRESH_PROBABILITY = 0.05


def make_stick_conditional(
    counts: Float[Array, " component"], concentration: Float[Array, ""]
) -> dist.Beta:
    """Return Beta(1 + n_k, concentration + sum_{j>k} n_j), the law of v_k given `counts` n."""
    return dist.Beta(1.0 + counts[:-1], concentration + (counts.sum() - jnp.cumsum(counts))[:-1])


def draw_sticks(
    key: PRNGKeyArray, counts: Float[Array, " component"], concentration: Float[Array, ""]
) -> Float[Array, " stick"]:
    """Return a draw of e_k = -log(1 - v_k), with v_k from `make_stick_conditional`.

    It is computed from a ratio of gamma variates in log space.
    """
    beta = make_stick_conditional(counts, concentration)
    log_gamma_a, log_gamma_b = draws.sample_log_gamma(
        key, jnp.stack([beta.concentration1, beta.concentration0])
    )
    return jax.nn.softplus(log_gamma_a - log_gamma_b)


def reflect_sticks(
    key: PRNGKeyArray,
    counts: Float[Array, " component"],
    concentration: Float[Array, ""],
    sticks: Float[Array, " stick"],
) -> tuple[Float[Array, " stick"], UpdateInfo]:
    """Return the sticks after an over-relaxed Metropolis step, and its outcome.

    The proposal reflects logit v_k about its conditional mode. Together with over-relaxed labels,
    this suppresses random-walk behaviour in the weights of overlapping components. The sticks of
    empty components, and each other with probability `_REFRESH_PROBABILITY`, are instead drawn from
    their conditional.
    """
    key_gibbs, key_accept, key_refresh = jax.random.split(key, 3)
    beta = make_stick_conditional(counts, concentration)
    shape_a, shape_b = beta.concentration1, beta.concentration0
    logit = sticks + jnp.log(-jnp.expm1(-sticks))
    reflected = 2 * jnp.log(shape_a / shape_b) - logit
    proposal = jax.nn.softplus(reflected)
    log_ratio = shape_a * (reflected - logit) - (shape_a + shape_b) * (proposal - sticks)
    is_accepted = draws.accept(key_accept, log_ratio)
    is_refreshed = (counts[:-1] == 0) | jax.random.bernoulli(
        key_refresh, _REFRESH_PROBABILITY, sticks.shape
    )
    metropolis_sticks = jnp.where(is_accepted, proposal, sticks)
    updated = jnp.where(
        is_refreshed, draw_sticks(key_gibbs, counts, concentration), metropolis_sticks
    )
    acceptance_rate = is_accepted.mean(where=counts[:-1] > 0)
    jump_distance = ((updated - sticks) ** 2).mean(where=counts[:-1] > 0)
    return updated, UpdateInfo.from_outcome(acceptance_rate, jump_distance)


def make_concentration_conditional(
    prior: MixturePrior, sticks: Float[Array, " stick"], counts: Float[Array, " component"]
) -> dist.Gamma:
    """Return the concentration's conditional given the sticks up to the last occupied component.

    Later sticks depend on the concentration alone, so they are integrated out. The caller must draw
    them next.
    """
    is_included = (jnp.cumsum(counts) - counts < counts.sum())[:-1]
    return dist.Gamma(
        prior.concentration_shape + is_included.sum(),
        prior.concentration_rate + sticks @ is_included,
    )


def draw_gamma(key: PRNGKeyArray, gamma: dist.Gamma) -> Array:
    """Return a draw from `gamma`, computed in log space."""
    return jnp.exp(draws.sample_log_gamma(key, gamma.concentration)) / gamma.rate


def draw_order(
    key: PRNGKeyArray, log_weights: Float[Array, " component"], concentration: Float[Array, ""]
) -> Int[Array, " component"]:
    """Return a permutation of the components, from a Metropolis step that preserves the mixture.

    Stick-breaking lists weights in size-biased order, so that is the proposal. Truncation
    leaves the Metropolis ratio (w'_K / w_K)^concentration.
    """
    key_order, key_accept = jax.random.split(key)
    order = jnp.argsort(
        jnp.log(-jnp.log(draws.sample_open_uniform(key_order, log_weights.shape))) - log_weights
    )
    is_accepted = draws.accept(
        key_accept, concentration * (log_weights[order[-1]] - log_weights[-1])
    )
    return jnp.where(is_accepted, order, jnp.arange(len(order)))


def reorder(
    key: PRNGKeyArray, prior: MixturePrior, sites: Sites
) -> tuple[Sites, Int[Array, " component"]]:
    """Apply `draw_order` to one mixture. Return its sites, and the new label of each old label."""
    stick_site = f"{prior.prefix}_sticks"
    log_w = log_weights(sites[stick_site])
    order = draw_order(key, log_w, sites[f"{prior.prefix}_concentration"])
    permuted = {name: sites[name][order] for name in prior.component_sites}
    labels = jnp.arange(len(order), dtype=jnp.int32)
    return sites | permuted | {stick_site: compute_sticks(log_w[order])}, labels.at[order].set(
        labels
    )
