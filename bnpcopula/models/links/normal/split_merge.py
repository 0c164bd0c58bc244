"""Split and merge a normal link's components, with their parameters and sticks integrated out.

It is the move of Jain and Neal (2004), made on every pair of a random matching at once. Gibbs
updates rarely merge or split tight clusters, since the rows would have to move one at a time.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bnpcopula.distributions import NormalLink
from bnpcopula.inference import sticks
from bnpcopula.inference.info import UpdateInfo
from bnpcopula.inference.latent import Rows
from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.normal.conjugate import (
    log_evidence,
    make_component_conditional,
    sum_moments,
)
from bnpcopula.models.links.normal.prior import NormalLinkPrior
from bnpcopula.numerics import draws
from bnpcopula.numerics.chunks import RowChunk, map_rows
from bnpcopula.numerics.linalg import inverse

_LAUNCH_SCANS = 3


def split_merge(
    key: PRNGKeyArray, prior: NormalLinkPrior, sites: Sites, rows: Rows, weights: Array
) -> tuple[Sites, Rows, UpdateInfo]:
    """Return the sites, the rows and the outcome after one split-merge update.

    The partition moves as under an untruncated process, and a Metropolis step then corrects for the
    truncation. The `weights` must all be 1, or 0 for padding.
    """
    keys = jax.random.split(key, 5)
    scores, concentration = rows.scores.value, sites["link_concentration"]
    labels, has_changed, info = _move_pairs(keys[0], prior, sites, scores, rows.labels, weights)
    moments = sum_moments(prior, scores, labels, weights)
    order, is_within_truncation = _sample_stick_order(keys[1], moments[:, 0, 0], concentration)
    moments, labels = moments[order], jnp.argsort(order).astype(jnp.int32)[labels]
    last_counts = jnp.stack([weights @ (rows.labels == prior.size - 1), moments[-1, 0, 0]])
    # log B(1 + n, concentration), up to a constant. JAX's `betaln` is slow to compile.
    before, after = gammaln(1 + last_counts) - gammaln(1 + last_counts + concentration)
    proposed_sites = make_component_conditional(prior, sites, moments).draw(keys[2])
    proposed_sites["link_sticks"] = sticks.draw_sticks(keys[3], moments[:, 0, 0], concentration)
    is_accepted = has_changed & is_within_truncation & draws.accept(keys[4], before - after)
    sites, labels = draws.choose(
        is_accepted, (sites | proposed_sites, labels), (sites, rows.labels)
    )
    return sites, rows._replace(labels=labels), jax.tree.map(lambda a: a * is_accepted, info)


def _move_pairs(
    key: PRNGKeyArray,
    prior: NormalLinkPrior,
    sites: Sites,
    scores: Float[Array, "dim obs"],
    labels: Int[Array, " obs"],
    weights: Float[Array, " obs"],
) -> tuple[Int[Array, " obs"], Bool[Array, ""], UpdateInfo]:
    """Return the new labels, whether any move was accepted, and the outcome.

    The labels are shuffled, and 2p is paired with 2p + 1. A pair of two occupied components may
    merge, and a pair with one may split.
    """
    key_shuffle, key_launch, key_accept = jax.random.split(key, 3)
    shuffled = jnp.argsort(jax.random.uniform(key_shuffle, (prior.size,))).astype(jnp.int32)
    pairs, sides = jnp.divmod(shuffled[labels], 2)
    pair_count = -(-prior.size // 2)

    def sum_moments_by_side(sides: Array) -> Float[Array, "pair 2 dim+1 dim+1"]:
        moments = sum_moments(prior, scores, 2 * pairs + sides, weights)
        padded = jnp.pad(moments, ((0, prior.size % 2), (0, 0), (0, 0)))
        return padded.reshape(pair_count, 2, *moments.shape[1:])

    def compute_log_target(moments: Array) -> Array:
        size = moments[..., 0, 0]
        log_prior = jnp.log(sites["link_concentration"]) + gammaln(jnp.maximum(size, 1))
        return jnp.where(size > 0, log_prior + log_evidence(prior, sites, moments), 0)

    def run_launch_scan(
        step: Array, carry: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        log_odds = _compute_log_odds(prior, sites, carry[1], scores, pairs)
        sampled_sides = jax.random.bernoulli(
            jax.random.fold_in(key_launch, step), jax.nn.sigmoid(log_odds)
        )
        return sampled_sides, sum_moments_by_side(sampled_sides), log_odds

    current_moments = sum_moments_by_side(sides)
    merged_moments = current_moments.sum(axis=1)
    # The launch state depends only on each pair's union, so a move and its reverse share it.
    directions = jax.random.normal(jax.random.fold_in(key_launch, 0), (len(scores), pair_count))
    centres = merged_moments[:, 0, 1:].T / jnp.maximum(merged_moments[:, 0, 0], 1)
    initial_sides = ((scores - centres[:, pairs]) * directions[:, pairs]).sum(axis=0) > 0
    initial = initial_sides, sum_moments_by_side(initial_sides), jnp.zeros_like(weights)
    proposed_sides, proposed_moments, log_odds = jax.lax.fori_loop(
        1, _LAUNCH_SCANS + 1, run_launch_scan, initial
    )

    is_split = (current_moments[..., 0, 0] > 0).all(axis=1)
    split_moments = jnp.where(is_split[:, None, None, None], current_moments, proposed_moments)
    signed_log_odds = jnp.where(
        jnp.where(is_split[pairs], sides, proposed_sides), log_odds, -log_odds
    )
    log_probabilities = jax.nn.log_sigmoid(signed_log_odds)[:, None] - jnp.outer(
        signed_log_odds, jnp.arange(2)
    )
    log_proposal_by_labelling = jax.ops.segment_sum(
        log_probabilities * weights[:, None], pairs, pair_count
    )
    log_targets = compute_log_target(
        jnp.concatenate([split_moments, merged_moments[:, None]], axis=1)
    )
    log_ratios = log_targets @ jnp.array([1.0, 1, -1]) - jax.nn.logsumexp(
        log_proposal_by_labelling, axis=1
    )
    is_valid = (split_moments[..., 0, 0] > 0).all(axis=1)
    empty_count = prior.size - (current_moments[..., 0, 0] > 0).sum()
    is_accepted = _accept_moves(key_accept, log_ratios, is_split, is_valid, empty_count)
    sides = jnp.where(is_accepted[pairs], proposed_sides & ~is_split[pairs], sides)
    info = UpdateInfo.from_outcome(
        is_accepted.sum() / jnp.maximum(is_valid.sum(), 1),
        is_accepted @ merged_moments[:, 0, 0] / weights.sum(),
    )
    return 2 * pairs + sides, is_accepted.any(), info


def _compute_log_odds(
    prior: NormalLinkPrior,
    sites: Sites,
    moments: Float[Array, "pair 2 dim+1 dim+1"],
    scores: Float[Array, "dim obs"],
    pairs: Int[Array, " obs"],
) -> Float[Array, " obs"]:
    """Return each row's log odds of side 1 against side 0, at the components' posterior means."""
    moments = moments.reshape(-1, *moments.shape[2:])
    (dof, rate), means, _ = make_component_conditional(prior, sites, moments)
    precisions = dof[:, None, None] * inverse(rate)
    link = NormalLink(jnp.log(moments[:, 0, 0] + 0.5), means, precisions, validate_args=False)

    def compute_in_chunk(chunk: RowChunk) -> Array:
        logits = link.log_responsibilities(chunk.slice(scores))
        pair_logits = jnp.take_along_axis(
            logits, 2 * chunk.slice(pairs) + jnp.arange(2)[:, None], axis=0
        )
        return pair_logits[1] - pair_logits[0]

    return map_rows(compute_in_chunk, len(pairs))


def _accept_moves(
    key: PRNGKeyArray,
    log_ratios: Float[Array, " pair"],
    is_split: Bool[Array, " pair"],
    is_valid: Bool[Array, " pair"],
    empty_count: Int[Array, ""],
) -> Bool[Array, " pair"]:
    """Return whether each pair's move is accepted, given the `log_ratios` of their splits.

    Pairs are decided in turn, since a split uses an empty label and a merge frees one.
    """

    def accept_pair(empty_count: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        log_ratio, is_split, is_valid, log_uniform = pair
        log_ratio -= jnp.log(empty_count + is_split)
        is_accepted = is_valid & (log_uniform < jnp.where(is_split, -log_ratio, log_ratio))
        return empty_count + is_accepted * (2 * is_split - 1), is_accepted

    log_uniforms = jnp.log(draws.sample_open_uniform(key, log_ratios.shape))
    return jax.lax.scan(accept_pair, empty_count, (log_ratios, is_split, is_valid, log_uniforms))[1]


def _sample_stick_order(
    key: PRNGKeyArray, counts: Float[Array, " component"], concentration: Float[Array, ""]
) -> tuple[Int[Array, " component"], Bool[Array, ""]]:
    """Return an order of the components under untruncated sticks, and if it fits the truncation.

    The order is that of exponential arrival times. An occupied component's rate is its count, and
    empty components arrive as a Poisson process with rate `concentration`.
    """
    exponentials, interarrival_times = -jnp.log(draws.sample_open_uniform(key, (2, len(counts))))
    arrivals, is_empty = jnp.cumsum(interarrival_times) / concentration, counts == 0
    times = jnp.where(is_empty, arrivals[jnp.cumsum(is_empty) - 1], exponentials / counts)
    return jnp.argsort(times), times.max() < arrivals[is_empty.sum()]
