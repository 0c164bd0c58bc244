"""A margin whose weights depend on each row's group, and whose normals may be truncated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from bnpcopula.distributions.margins import Margin, Scores, invert
from bnpcopula.numerics.special import Tails, compute_normal_tails, log_between, normal_log_density

_MAX_LOG_CONSTANT = 60.0
"""Keeps a constant of `Atoms.plateaus` finite where no value inside the limits uses it."""


class Atoms(NamedTuple):
    """Normals truncated to `limits`, or not at all if they are None."""

    means: Float[Array, "*dim component"]
    scales: Float[Array, "*dim component"]
    limits: Float[Array, "*dim 2"] | None

    def tails(self, x: Float[Array, " point"]) -> Tails:
        """Return the tails of each untruncated normal at `x`, of shape (component, point)."""
        return compute_normal_tails((x - self.means[:, None]) / self.scales[:, None])

    def _compute_tails_at_limits(self) -> tuple[Tails, Tails]:
        return self.tails(self.ends[:1]), self.tails(self.ends[1:])

    @property
    def ends(self) -> Float[Array, "*dim 2"]:
        """The truncation limits, which are infinite if `limits` is None."""
        return jnp.array([-jnp.inf, jnp.inf]) if self.limits is None else self.limits

    def log_masses(self) -> Float[Array, "component 1"]:
        """Return the log probability that each untruncated normal gives to the `limits`."""
        if self.limits is None:
            return jnp.zeros((len(self.means), 1))
        return log_between(*self._compute_tails_at_limits())

    def plateaus(self) -> tuple[tuple[ArrayLike, ArrayLike], tuple[ArrayLike, ArrayLike]]:
        """Return the piecewise constant terms of each atom's lower tail and upper tail.

        Each tail is a signed multiple of the normal's tail away from its mean, plus a constant that
        depends on the side of the mean. Each pair is (constant above the mean, constant below it).
        """
        if self.limits is None:
            return (1.0, 0.0), (0.0, 1.0)
        start, stop = jax.tree.map(
            lambda log_tail: jnp.exp(jnp.minimum(log_tail - self.log_masses(), _MAX_LOG_CONSTANT)),
            self._compute_tails_at_limits(),
        )
        return (start[1], -start[0]), (-stop[1], stop[0])

    def table(self, x: Float[Array, " point"]) -> Float[Array, "3 component point"]:
        """Return each atom's density, lower tail and upper tail, at points inside the limits."""
        t = (x - self.means[:, None]) / self.scales[:, None]
        log_density, tails = normal_log_density(t) - jnp.log(self.scales)[:, None], self.tails(x)
        if self.limits is None:
            return jnp.exp(jnp.stack([log_density, *tails]))
        start, stop = self._compute_tails_at_limits()
        log_values = jnp.stack([log_density, log_between(start, tails), log_between(tails, stop)])
        return jnp.exp(log_values - self.log_masses())


class GroupedMargin(NamedTuple):
    """f(x_i) = sum_k w[k, group_i] TN(x_i; mean_k, scale_k^2, limits).

    Methods take one column, as `Margin`'s do.
    """

    log_weights: Float[Array, "*dim component group"]
    atoms: Atoms
    groups: Int[Array, "*dim obs"]

    def take(self, rows: Int[Array, " some"]) -> GroupedMargin:
        """Return the margins of the rows with indices `rows`."""
        return self._replace(groups=self.groups[..., rows])

    def _make_untruncated(self) -> Margin:
        """Return each row's mixture of untruncated normals with the same density in the limits."""
        log_weights = self.log_weights - self.atoms.log_masses()
        return Margin(log_weights[:, self.groups], self.atoms.means, self.atoms.scales)

    def scores(self, x: Float[Array, " obs"]) -> Scores:
        """Return the normal score of each row's value `x`, with its log Jacobian."""
        weights, is_above_mean = (
            jnp.exp(self.log_weights)[:, self.groups],
            x > self.atoms.means[:, None],
        )
        below, above = (
            (weights * jnp.where(is_above_mean, *side)).sum(axis=0)
            for side in self.atoms.plateaus()
        )
        return self._make_untruncated().scores_from(x, below, above)

    def values(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return the values whose normal scores are `scores`."""
        # Truncation moves an atom's quantile less than one scale further from its mode.
        lower, upper = self.atoms.ends
        modes = self.atoms.means.clip(lower, upper)[:, None]
        radius = self.atoms.scales[:, None] * (jnp.abs(scores) + 1)
        low, high = (modes - radius).min(axis=0), (modes + radius).max(axis=0)
        low, high = jnp.maximum(low, lower), jnp.minimum(high, upper)
        inset = (high - low) / 100  # on a limit, the score is infinite
        return invert(self.scores, scores, low, high, scores.clip(low + inset, high - inset))

    def sample_within(
        self, key: PRNGKeyArray, lower: Float[Array, " obs"], upper: Float[Array, " obs"]
    ) -> Float[Array, " obs"]:
        """Return a draw from each row's margin in (`lower`, `upper`), which is in the limits."""
        return self._make_untruncated().sample_within(key, lower, upper)
