"""Gibbs updates of the orders and ranks of a Bernstein link."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.distributions.bernstein_link import log_beta_constant
from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.bernstein.prior import BernsteinLinkPrior
from bnpcopula.models.links.components import draw_components, initial_components, statistics
from bnpcopula.numerics import draws
from bnpcopula.numerics.special import compute_normal_tails

_CANDIDATE_COUNT = 4


def unpack_log_sums(sums: Float[Array, "component statistic"]) -> Float[Array, "3 component dim"]:
    """Return each component's count, sum of log u and sum of log(1 - u), stacked."""
    return jnp.stack(jnp.broadcast_arrays(sums[:, :1], *jnp.split(sums[:, 1:], 2, axis=1)))


def compute_rank_logits(
    prior: BernsteinLinkPrior,
    sums: Float[Array, "3 component dim"],
    orders: Int[Array, "*candidate #component dim"],
) -> Float[Array, "*candidate component dim rank"]:
    """Return log p(j | k) + log p(a component's rows | k, j), for j = 1, ..., `max_order`."""
    with jax.ensure_compile_time_eval():
        ranks = jnp.arange(1, prior.max_order + 1)
        constants = jnp.tril(log_beta_constant(ranks[:, None], ranks))
    counts, log_lower, log_upper = sums[..., None]
    k = orders[..., None]
    logits = counts * constants[orders - 1] + (ranks - 1) * log_lower + (k - ranks) * log_upper
    return jnp.where(ranks <= k, logits - jnp.log(k), -jnp.inf)


def compute_order_logits(
    prior: BernsteinLinkPrior,
    sums: Float[Array, "3 component dim"],
    orders: Int[Array, "candidate #component dim"],
) -> Float[Array, "candidate #component dim"]:
    """Return the conditional logits of the candidate `orders`, with the ranks summed out."""
    clipped_orders = jnp.clip(orders, 1, prior.max_order)
    log_evidence = jax.nn.logsumexp(compute_rank_logits(prior, sums, clipped_orders), axis=-1)
    if prior.orders == "column":
        log_evidence = log_evidence.sum(axis=1, keepdims=True)
    return jnp.where(
        orders == clipped_orders,
        prior.compute_order_logits()[clipped_orders - 1] + log_evidence,
        -jnp.inf,
    )


def draw_orders(
    key: PRNGKeyArray,
    prior: BernsteinLinkPrior,
    sums: Float[Array, "3 component dim"],
    orders: Int[Array, "#component dim"],
) -> Int[Array, "#component dim"]:
    """Return a Gibbs draw from a random, evenly spaced grid that contains the current `orders`."""
    key_grid, key_choice = jax.random.split(key)
    stride, offset = jax.random.uniform(key_grid, (2, *orders.shape))
    stride = ((1 + prior.max_order / 2) ** stride).astype(orders.dtype)
    first_order = orders - stride * (offset * _CANDIDATE_COUNT).astype(orders.dtype)
    candidates = first_order + stride * jnp.arange(_CANDIDATE_COUNT)[:, None, None]
    return first_order + stride * draws.sample_categorical(
        key_choice, compute_order_logits(prior, sums, candidates)
    )


@statistics.register
def _(prior: BernsteinLinkPrior, scores: Array) -> Array:
    return jnp.vstack([jnp.ones_like(scores[:1]), *compute_normal_tails(scores)])


@initial_components.register
def _(prior: BernsteinLinkPrior, dim: int) -> Sites:
    shape = (prior.size, dim) if prior.orders == "component" else (dim,)
    return {
        "link_degrees": jnp.full(shape, prior.max_order // 8, jnp.int32),
        "link_ranks": jnp.ones((prior.size, dim), jnp.int32),
    }


@draw_components.register
def _(prior: BernsteinLinkPrior, key: PRNGKeyArray, sites: Sites, sums: Array) -> Sites:
    key_orders, key_ranks = jax.random.split(key)
    sums, degrees = unpack_log_sums(sums), sites["link_degrees"]
    orders = draw_orders(key_orders, prior, sums, jnp.atleast_2d(degrees) + 1)
    ranks = 1 + draws.sample_categorical(
        key_ranks, jnp.moveaxis(compute_rank_logits(prior, sums, orders), -1, 0)
    )
    return {"link_degrees": orders.reshape(degrees.shape) - 1, "link_ranks": ranks}
