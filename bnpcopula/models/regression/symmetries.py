"""Moves that change no group's density, and so are accepted on the prior alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bnpcopula.distributions.sticks import compute_sticks, log_weights
from bnpcopula.inference.prior import Sites
from bnpcopula.models.regression.prior import compute_features
from bnpcopula.numerics import draws

_ROUNDS = 4


def _compute_log_base_prior(log_base: Float[Array, "dim component"], concentration: Array) -> Array:
    """Return the stick-breaking log density of each response's log weight ratios, unnormalised."""
    log_remainders = jax.lax.cumlogsumexp(log_base, axis=1, reverse=True)
    return (log_base - log_remainders).sum(axis=1) + concentration * log_base[:, -1]


def draw_symmetries(
    key: PRNGKeyArray, sites: Sites, is_occupied: Bool[Array, "dim group"]
) -> Sites:
    """Return `sites` after `_ROUNDS` rounds of two Metropolis moves.

    The first swaps two atoms. The second adds one vector to the tilts of a response's occupied
    groups, and applies the opposite tilt to its base.
    """
    concentration, precisions = sites["margin_concentration"], sites["tilt_precisions"]
    counts, size = is_occupied.sum(axis=1, keepdims=True), len(sites["margin_means"])

    def update(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_base, order, totals = carry
        keys = jax.random.split(jax.random.fold_in(key, i), 4)
        first, second = (size * jax.random.uniform(keys[0], (2,))).astype(int)
        swap = jnp.arange(size).at[first].set(second).at[second].set(first)
        before = _compute_log_base_prior(log_base, concentration)
        after = _compute_log_base_prior(log_base[:, swap], concentration)
        log_base, order, before = draws.choose(
            draws.accept(keys[1], (after - before).sum()),
            (log_base[:, swap], order[swap], after),
            (log_base, order, before),
        )
        shift = jax.random.normal(keys[2], totals.shape) / jnp.sqrt(2 + 2 * counts * precisions)
        proposed_log_base = jax.nn.log_softmax(
            log_base - shift @ compute_features(sites["margin_means"][order]).T
        )
        log_ratio = _compute_log_base_prior(proposed_log_base, concentration) - before
        log_ratio -= (precisions * shift * (totals + counts * shift / 2)).sum(axis=1)
        is_accepted = draws.accept(keys[3], log_ratio)[:, None]
        return (
            jnp.where(is_accepted, proposed_log_base, log_base),
            order,
            totals + is_accepted * counts * shift,
        )

    totals = (sites["tilts"] * is_occupied[..., None]).sum(axis=1)
    start = log_weights(sites["margin_sticks"]), jnp.arange(size), totals
    log_base, order, shifted = jax.lax.fori_loop(0, _ROUNDS, update, start)
    return sites | {
        "margin_sticks": jax.vmap(compute_sticks)(log_base),
        "margin_means": sites["margin_means"][order],
        "margin_precisions": sites["margin_precisions"][order],
        "tilts": sites["tilts"] + is_occupied[..., None] * ((shifted - totals) / counts)[:, None],
    }
