"""Laplace's approximation to the posterior of each group's tilt, from a response's knots."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.distributions.margins import Scores
from bnpcopula.numerics import draws
from bnpcopula.numerics.linalg import solve_transposed
from bnpcopula.numerics.special import compute_tail_distance, normal_log_density

_CHUNK_GROUPS = 8
_RIDGE = 0.03
"""The unit of damping per row of a group. The first term's coefficients sum to its row count."""
_MAX_ITERATIONS = 30
_TOLERANCE = 0.05


def compute_knot_scores(
    table: Float[Array, "3 component knot"], log_weights: Float[Array, "component group"]
) -> Scores:
    """Return each group's scores at the knots, given the `table` from `Atoms.table`.

    The density and the tail probabilities have a floor, so scores are constant far from all atoms.
    """
    floor = float(jnp.finfo(table.dtype).tiny) ** (1 / 3)
    density, lower, upper = (jnp.exp(log_weights).T @ part + floor for part in table)
    is_lower = lower < upper
    z = jnp.where(is_lower, -1, 1) * compute_tail_distance(
        jnp.log(jnp.where(is_lower, lower, upper))
    )
    return Scores(z, jnp.log(density) - normal_log_density(z))


class Laplace(NamedTuple):
    """Each group's normal approximation: mode, Cholesky factor of the precision, log evidence."""

    modes: Float[Array, "group feature"]
    roots: Float[Array, "group feature feature"]
    log_evidence: Float[Array, " group"]

    def sample(self, key: PRNGKeyArray) -> Float[Array, "group feature"]:
        """Return a draw of each group's tilt."""
        noise = jax.random.normal(key, (*self.modes.shape, 1))
        return self.modes + solve_transposed(self.roots, noise)[..., 0]

    def log_likelihood(
        self, tilts: Float[Array, "group feature"], precisions: Float[Array, " feature"]
    ) -> Float[Array, ""]:
        """Return the implied log likelihood of `tilts`: log(evidence * posterior / prior)."""
        whitened = ((tilts - self.modes)[:, :, None] * self.roots).sum(axis=1)
        quadratic = (precisions * tilts**2 - whitened**2).sum() / 2
        return (
            self.log_evidence.sum()
            + _compute_log_shrinkage(self.roots, precisions).sum()
            + quadratic
        )


def _compute_log_shrinkage(roots: Array, precisions: Array) -> Float[Array, " group"]:
    """Return each group's log ratio of the prior's volume to the posterior's."""
    return jnp.log(jnp.diagonal(roots, axis1=1, axis2=2) / jnp.sqrt(precisions)).sum(axis=1)


def approximate(
    compute_terms: Callable[[Float[Array, "group feature"]], Float[Array, "term group knot"]],
    coefficients: Float[Array, "term group knot"],
    count: Int[Array, ""],
    precisions: Float[Array, " feature"],
) -> Laplace:
    """Return Laplace's approximation to the posterior of each group's tilt.

    The log likelihood is `sum(coefficients * compute_terms(tilts))`, and the prior is normal with
    mean 0 and these `precisions`. Only the first `count` groups hold data, and only their chunks
    are fitted. The optimisation starts from zero, so that the result depends on the groups and not
    on a chain's tilts.
    """
    size, prior_precision = coefficients.shape[1], jnp.diag(precisions)
    chunk_size = min(_CHUNK_GROUPS, size)

    def fit_chunk(chunk_index: Array, result: Laplace) -> Laplace:
        chunk_coefficients = jax.lax.dynamic_slice_in_dim(
            coefficients, chunk_index * chunk_size, chunk_size, axis=1
        )

        def compute_log_posteriors(tilts: Array) -> Float[Array, " group"]:
            return (chunk_coefficients * compute_terms(tilts)).sum(
                axis=(0, 2)
            ) - tilts**2 @ precisions / 2

        ridge = prior_precision + _RIDGE * chunk_coefficients[0].sum(axis=1)[
            :, None, None
        ] * jnp.eye(len(prior_precision))
        modes, maxima, curvatures = _maximise(compute_log_posteriors, ridge)
        roots = jnp.linalg.cholesky(curvatures)
        roots = jnp.where(
            jnp.isfinite(roots).all(axis=(1, 2), keepdims=True), roots, prior_precision**0.5
        )
        chunk_result = Laplace(modes, roots, maxima - _compute_log_shrinkage(roots, precisions))
        return jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, chunk_index * chunk_size, 0),
            result,
            chunk_result,
        )

    empty = Laplace(
        jnp.zeros((size, len(prior_precision))),
        jnp.tile(prior_precision**0.5, (size, 1, 1)),
        jnp.zeros(size),
    )
    return jax.lax.fori_loop(0, -(-count // chunk_size), fit_chunk, empty)


def _maximise(
    objectives: Callable[[Array], Array], ridge: Float[Array, "group feature feature"]
) -> tuple[Array, Array, Array]:
    """Return the modes, maxima and curvatures of independent objectives, by Levenberg's method."""
    group_count, feature_count, _ = ridge.shape
    start = jnp.zeros((group_count, feature_count))

    def compute_gradients(x: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(objectives, x)
        return pull_back(jnp.ones_like(values))[0], values

    def iterate(carry: tuple) -> tuple:
        iteration, _, trial, damping, best = carry
        gradient, apply_hessian, value = jax.linearize(compute_gradients, trial, has_aux=True)
        directions = jnp.broadcast_to(
            jnp.eye(feature_count)[:, None], (feature_count, group_count, feature_count)
        )
        is_better = value > best[1]
        candidate = trial, value, -jax.vmap(apply_hessian, out_axes=1)(directions), gradient
        best = x, _, curvature, gradient = jax.vmap(draws.choose)(is_better, candidate, best)
        damping = jnp.where(is_better, damping / 8, 8 * damping + 1)
        root = jnp.linalg.cholesky(curvature + damping[:, None, None] * ridge)
        step = cho_solve((root, True), gradient[..., None])[..., 0]
        has_converged = ((step * gradient).sum(axis=1) * (1 + damping) < _TOLERANCE).all()
        return iteration + 1, has_converged, x + step, damping, best

    initial_best = start, jnp.full(group_count, -jnp.inf), ridge, start
    initial = 0, False, start, jnp.full(group_count, 8.0), initial_best
    return jax.lax.while_loop(lambda c: (c[0] < _MAX_ITERATIONS) & ~c[1], iterate, initial)[-1][:3]
