"""One column's mixture of normals, and the map from its values to normal scores."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.numerics import draws
from bnpcopula.numerics.chunks import map_rows
from bnpcopula.numerics.special import (
    Tails,
    compute_mixture_tail,
    compute_normal_tails,
    compute_probit,
    invert_truncated_normal,
    log_between,
    normal_log_density,
    normal_ratio,
)

_MAX_ITERATIONS = 80


class Scores(NamedTuple):
    """Normal scores z = probit(F(x)), and log dz/dx."""

    value: Float[Array, "..."]
    log_jacobian: Float[Array, "..."]

    @classmethod
    def from_tails(cls, tails: Tails, log_density: Float[Array, "..."]) -> Scores:
        """Return the scores of values at which F has the given `tails` and `log_density`."""
        z = compute_probit(tails)
        return cls(z, log_density - normal_log_density(z))

    @property
    def log_density(self) -> Float[Array, "..."]:
        """log f(x), where f is the density of F."""
        return self.log_jacobian + normal_log_density(self.value)


class AnyMargin(Protocol):
    """An increasing map of each row's value to its score. Methods take one column."""

    def scores(self, x: Float[Array, " obs"]) -> Scores:
        """Return the normal score of each value in `x`, with its log Jacobian."""

    def values(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return the values whose normal scores are `scores`."""

    def take(self, rows: Int[Array, " some"]) -> Self:
        """Return the margins of the rows with indices `rows`."""


def invert(
    function: Callable[[Array], Scores], scores: Array, low: Array, high: Array, start: Array
) -> Array:
    """Return the values between `low` and `high` that `function` maps to `scores`.

    Scores are nearly linear in the value, so Newton's method converges in a few steps from `start`.
    Where a step leaves the bracket or is not under half of the previous step, as between two modes,
    bisection is used instead.
    """
    tolerance = 8 * float(jnp.finfo(start.dtype).eps) ** 0.5

    def step(carry: tuple) -> tuple:
        x, low, high, previous_step, _, iteration = carry
        current = function(x)
        is_below_target = current.value < scores
        low, high = jnp.where(is_below_target, x, low), jnp.where(is_below_target, high, x)
        newton_step = (scores - current.value) * jnp.exp(-current.log_jacobian)
        has_converged = jnp.abs(newton_step) < tolerance * (1 + jnp.abs(x))
        is_newton_accepted = (
            (low < x + newton_step)
            & (x + newton_step < high)
            & (jnp.abs(newton_step) < previous_step / 2)
        )
        # Clip the bracket to a radius around x, so that a bracket of any width shrinks fast.
        radius = 2 + 2 * jnp.abs(x)
        midpoint = (jnp.maximum(low, x - radius) + jnp.minimum(high, x + radius)) / 2
        next_x = jnp.where(has_converged | is_newton_accepted, x + newton_step, midpoint)
        previous_step = jnp.where(is_newton_accepted, jnp.abs(newton_step), jnp.inf)
        return (
            next_x,
            low,
            high,
            previous_step,
            (has_converged | (next_x == x)).all(),
            iteration + 1,
        )

    x, low, high = jnp.broadcast_arrays(jnp.clip(start, low, high), low, high)
    initial_carry = x, low, high, jnp.full_like(x, jnp.inf), jnp.array(False), jnp.array(0)
    return jax.lax.while_loop(
        lambda carry: ~carry[4] & (carry[5] < _MAX_ITERATIONS), step, initial_carry
    )[0]


class Margin(NamedTuple):
    """f(x) = sum_k w_k N(x; mean_k, scale_k^2).

    Methods take one column: margins stacked on a first axis go through `jax.vmap`. In
    `scores_from` and `sample_within`, the weights may have a last axis of rows.
    """

    log_weights: Float[Array, "*dim component"]
    means: Float[Array, "*dim component"]
    scales: Float[Array, "*dim component"]

    def take(self, rows: Int[Array, " some"]) -> Margin:
        """Return this margin, which is the same for all `rows`."""
        return self

    @property
    def _row_log_weights(self) -> Float[Array, "component #obs"]:
        return self.log_weights.reshape(len(self.means), -1)

    def _standardise(self, x: Float[Array, " obs"]) -> Float[Array, "component obs"]:
        return (x - self.means[:, None]) * (1 / self.scales)[:, None]

    def scores(self, x: Float[Array, " obs"]) -> Scores:
        """Return the normal scores of finite `x`, which stay finite arbitrarily far in a tail."""
        weights, is_above_mean = jnp.exp(self.log_weights), x > self.means[:, None]
        return self.scores_from(
            x, *(weights @ side.astype(x.dtype) for side in (is_above_mean, ~is_above_mean))
        )

    def scores_from(
        self, x: Float[Array, " obs"], below: Float[Array, " obs"], above: Float[Array, " obs"]
    ) -> Scores:
        """Return the normal scores of `x`, given the constant terms of its two tails.

        `below` and `above` are the lower and upper tail that would result if each component had all
        its mass on the same side of `x` as its mean.
        """
        t, scales = self._standardise(x), self.scales[:, None]
        log_densities = self._row_log_weights - jnp.log(scales) + normal_log_density(t)
        log_tail, is_lower, log_density = compute_mixture_tail(
            log_densities, scales * normal_ratio(t), below, above
        )
        tails = Tails(jnp.where(is_lower, log_tail, 0), jnp.where(is_lower, 0, log_tail))
        return Scores.from_tails(tails, log_density)

    def values(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return the values whose normal scores are `scores`."""
        quantiles = self.means[:, None] + self.scales[:, None] * scores
        return invert(self.scores, scores, quantiles.min(axis=0), quantiles.max(axis=0), scores)

    def sample_within(
        self, key: PRNGKeyArray, lower: Float[Array, " obs"], upper: Float[Array, " obs"]
    ) -> Float[Array, " obs"]:
        """Return one draw from the margin truncated to each interval (`lower`, `upper`)."""
        key_component, key_value = jax.random.split(key)
        start, stop = self._standardise(lower), self._standardise(upper)
        log_mass = log_between(compute_normal_tails(start), compute_normal_tails(stop))
        labels = draws.sample_categorical(key_component, self._row_log_weights + log_mass)
        mean, scale = self.means[labels], self.scales[labels]
        uniform = draws.sample_open_uniform(key_value, lower.shape)
        t, _ = invert_truncated_normal(uniform, (lower - mean) / scale, (upper - mean) / scale)
        return jnp.clip(mean + scale * t, lower, upper)


class NoMargin(NamedTuple):
    """The identity map, for a model without margins: the score of a value is the value."""

    def scores(self, x: Float[Array, "..."]) -> Scores:
        """Return `x` as its scores, with a log Jacobian of zero."""
        return Scores(x, jnp.zeros_like(x))

    def values(self, scores: Float[Array, "..."]) -> Float[Array, "..."]:
        """Return `scores` unchanged."""
        return scores

    def take(self, rows: Int[Array, " some"]) -> NoMargin:
        """Return this margin, which is the same for all `rows`."""
        return self


def compute_row_scores(margin: AnyMargin, x: Float[Array, " obs"]) -> Scores:
    """Return the scores of one column, computed in chunks of rows."""
    if isinstance(margin, NoMargin):
        return margin.scores(x)
    return map_rows(lambda chunk: chunk.slice_margins(margin).scores(chunk.slice(x)), len(x))


def compute_column_scores(margins: AnyMargin, x: Float[Array, "dim obs"]) -> Scores:
    """Return the scores of every column of `x` under the stacked `margins`.

    It is a loop because XLA does not vectorise broadcasts along three axes, and runs them five
    times slower.
    """
    if isinstance(margins, NoMargin):
        return margins.scores(x)
    return jax.lax.map(lambda column: compute_row_scores(*column), (margins, x))


def compute_column_values(
    margins: AnyMargin, scores: Float[Array, "dim obs"]
) -> Float[Array, "dim obs"]:
    """Return the values of every column of `scores`, which inverts `compute_column_scores`."""
    return jax.lax.map(lambda column: column[0].values(column[1]), (margins, scores))
