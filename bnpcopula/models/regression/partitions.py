"""An exact reversible jump of one response's partitions and tilts, with the labels summed out.

A short chain explores partitions under Laplace's evidence. Tilts for its last partition are drawn
from Laplace's posterior, and both are accepted on the exact density (Liu's surrogate transition).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.data.design import Design
from bnpcopula.distributions.grouped import Atoms, GroupedMargin
from bnpcopula.distributions.link import ColumnConditional
from bnpcopula.distributions.margins import Scores, compute_row_scores
from bnpcopula.distributions.partition import LevelPartition
from bnpcopula.inference.knots import Knots
from bnpcopula.models.regression import laplace, moves
from bnpcopula.models.regression.groups import Groups
from bnpcopula.models.regression.laplace import Laplace
from bnpcopula.models.regression.prior import compute_tilted_log_weights
from bnpcopula.numerics import draws

_PROPOSALS = 24
_SCREEN_THRESHOLD = 4.0
_SCREEN_LIMIT = 5.0


class Response(NamedTuple):
    """All that one response's partitions and tilts are conditioned on."""

    log_base: Float[Array, " component"]
    atoms: Atoms
    precisions: Float[Array, " feature"]
    values: Float[Array, " obs"]
    weights: Float[Array, " obs"]
    knots: Knots
    conditional: ColumnConditional


class ResponseState(NamedTuple):
    blocks: Int[Array, "covariate level"]
    tilts: Float[Array, "group feature"]
    scores: Scores


class _Candidate(NamedTuple):
    blocks: Int[Array, "covariate level"]
    groups: Groups
    quadratic_log_evidence: Float[Array, ""]
    log_prior: Float[Array, ""]


def draw_partitions(
    key: PRNGKeyArray,
    prior: LevelPartition,
    design: Design,
    response: Response,
    current: ResponseState,
) -> ResponseState:
    """Return one response's updated partitions, tilts and scores, given all the other sites."""
    key_search, key_tilts, key_accept = jax.random.split(key, 3)
    log_base, atoms, precisions, values, weights, knots, conditional = response
    table, size = atoms.table(knots.points), len(current.tilts)
    coefficients = conditional.with_jacobian * weights

    def compute_terms(tilts: Array) -> Float[Array, "term group knot"]:
        return conditional.terms(
            laplace.compute_knot_scores(
                table, compute_tilted_log_weights(log_base, atoms.means, tilts)
            )
        )

    def fit_laplace(groups: Groups) -> Laplace:
        knot_coefficients = knots.compress(coefficients, groups.of_combination[design.rows], size)
        return laplace.approximate(compute_terms, knot_coefficients, groups.used, precisions)

    compute_quadratic_evidence = _make_quadratic_evidence(
        compute_terms, coefficients, response, design
    )

    def make_candidate(blocks: Array) -> _Candidate:
        groups = Groups.from_partitions(blocks, design, size)
        log_prior = prior.log_prob(blocks).sum() + jnp.log(groups.used <= size)
        return _Candidate(blocks, groups, compute_quadratic_evidence(groups), log_prior)

    initial_fit, (final_candidate, final_fit) = _search_partitions(
        key_search, prior, make_candidate, fit_laplace, current.blocks
    )
    tilts = final_fit.sample(key_tilts)
    groups = final_candidate.groups.of_combination[design.rows]
    scores = compute_row_scores(
        GroupedMargin(compute_tilted_log_weights(log_base, atoms.means, tilts), atoms, groups),
        values,
    )
    exact_log_ratio = weights @ (
        conditional.log_likelihood(scores) - conditional.log_likelihood(current.scores)
    )
    laplace_log_ratio = final_fit.log_likelihood(tilts, precisions) - initial_fit.log_likelihood(
        current.tilts, precisions
    )
    is_accepted = draws.accept(key_accept, exact_log_ratio - laplace_log_ratio)
    return draws.choose(is_accepted, ResponseState(final_candidate.blocks, tilts, scores), current)


def _make_quadratic_evidence(
    compute_terms: Callable[[Array], Array], coefficients: Array, response: Response, design: Design
) -> Callable[[Groups], Array]:
    """Return a function that approximates the log evidence of a grouping in closed form.

    It treats each row's log likelihood as quadratic in the tilt.
    """
    scales, weights = response.precisions**-0.5, response.weights
    slopes = jax.jacfwd(lambda tilt: compute_terms(tilt[None] * scales)[:, 0])(0 * scales)
    nearest_knots = 3 * response.knots.bins + response.knots.basis.argmax(axis=0)
    gradients = (coefficients[..., None] * slopes[:, nearest_knots]).sum(axis=0)
    gradients -= weights[:, None] * gradients.sum(axis=0) / weights.sum()
    information, eigenvectors = jnp.linalg.eigh(
        gradients.T @ (gradients / jnp.where(weights > 0, weights, 1)[:, None]) / weights.sum()
    )
    by_row = jnp.column_stack([weights, gradients @ eigenvectors])
    by_combination = jax.ops.segment_sum(by_row, design.rows, design.combinations.shape[1])

    def compute_log_evidence(groups: Groups) -> Array:
        totals = jax.ops.segment_sum(by_combination, groups.of_combination, len(groups.codes))
        precisions = 1 + totals[:, :1] * information
        return jnp.nan_to_num((totals[:, 1:] ** 2 / precisions - jnp.log(precisions)).sum() / 2)

    return compute_log_evidence


def _search_partitions(
    key: PRNGKeyArray,
    prior: LevelPartition,
    make_candidate: Callable[[Array], _Candidate],
    fit_laplace: Callable[[Groups], Laplace],
    blocks: Array,
) -> tuple[Laplace, tuple[_Candidate, Laplace]]:
    """Run Metropolis steps on the partitions under Laplace's evidence.

    Returns the initial partitions' Laplace fit, and the final candidate with its fit.

    Acceptance is delayed: a first stage, which uses the quadratic evidence, rejects most poor
    proposals before they are fitted. Its log ratio is an odd function of the approximate log ratio,
    which keeps the chain reversible, and is bounded, so that it cannot rule out a move.
    """
    is_free = ~prior.apart & prior.exists[:, 1]

    def step(i: Array, carry: tuple) -> tuple:
        # Step 0 proposes the start, so that the fit is compiled once.
        initial_fit, (current, current_fit) = carry
        key_move, key_screen, key_accept = jax.random.split(jax.random.fold_in(key, i), 3)
        proposed_blocks, log_hastings = moves.propose(
            key_move, current.blocks, prior.exists, is_free & (i > 0)
        )
        proposed = make_candidate(proposed_blocks)
        log_ratio = proposed.log_prior - current.log_prior + log_hastings
        approximate_ratio = (
            log_ratio + proposed.quadratic_log_evidence - current.quadratic_log_evidence
        )
        screen_log_ratio = jnp.sign(approximate_ratio) * jnp.clip(
            (jnp.abs(approximate_ratio) - _SCREEN_THRESHOLD) / 2, 0, _SCREEN_LIMIT
        )
        has_passed = (
            draws.accept(key_screen, screen_log_ratio) & jnp.isfinite(log_ratio) & is_free.any()
        )
        proposed_fit = jax.lax.cond(
            has_passed | (i == 0), fit_laplace, lambda _: current_fit, proposed.groups
        )
        log_ratio += proposed_fit.log_evidence.sum() - current_fit.log_evidence.sum()
        is_accepted = (has_passed & draws.accept(key_accept, log_ratio - screen_log_ratio)) | (
            i == 0
        )
        selected = draws.choose(is_accepted, (proposed, proposed_fit), (current, current_fit))
        return draws.choose(i == 0, proposed_fit, initial_fit), selected

    def make_placeholder(function: Callable, argument: object) -> tuple:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, argument))

    start = _Candidate(blocks, *make_placeholder(make_candidate, blocks)[1:])
    placeholder_fit = make_placeholder(fit_laplace, start.groups)
    return jax.lax.fori_loop(0, _PROPOSALS + 1, step, (placeholder_fit, (start, placeholder_fit)))
