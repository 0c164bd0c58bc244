"""The distribution of a row under one posterior draw, conditional on some of its cells."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.distributions.joint import Joint
from bnpcopula.distributions.kernels import (
    Kernels,
    Step,
    make_lattice,
    select_kernels,
    transform_noise,
    truncate_to_intervals,
)
from bnpcopula.distributions.link import Boxes
from bnpcopula.distributions.margins import Scores, compute_column_values
from bnpcopula.numerics.special import Tails, compute_mixture_tail, compute_probit


class CovariateMixture(NamedTuple):
    """A mixture of densities that differ only in their margins.

    Part p of row i has the margins of row parts[p, i] of `joint`. A model without covariates has
    one part.
    """

    joint: Joint
    parts: Int[Array, "part #obs"]
    log_shares: Float[Array, " part"]

    @classmethod
    def from_joint(cls, joint: Joint) -> CovariateMixture:
        """Return the mixture whose only part is `joint`."""
        return cls(joint, jnp.zeros((1, 1), int), jnp.zeros(1))

    def expand_rows(self, row_count: int) -> tuple[Joint, Float[Array, " part*obs"]]:
        """Return the density and the log weight of each part of each row, ordered by part."""
        rows = jnp.broadcast_to(self.parts, (len(self.parts), row_count)).ravel()
        joint = Joint(self.joint.margins.take(rows), self.joint.link)
        return joint, jnp.repeat(self.log_shares, row_count)

    def log_measures(self, key: PRNGKeyArray | None, boxes: Boxes) -> Float[Array, "label obs"]:
        """Return `Joint.log_measures` of `boxes`, where a label is a component and a part."""
        row_count = boxes.points.shape[1]
        joint, log_shares = self.expand_rows(row_count)
        tiled = Boxes._make(jnp.tile(array, len(self.parts)) for array in boxes)
        return (joint.log_measures(key, tiled) + log_shares).reshape(-1, row_count)


class Given(NamedTuple):
    """The conditions on the last columns: first the intervals (lower, upper], then the points."""

    lower: Float[Array, " interval"]
    upper: Float[Array, " interval"]
    points: Float[Array, " point"]

    @property
    def size(self) -> int:
        return len(self.lower) + len(self.points)

    def append_to(self, boxes: Boxes) -> Boxes:
        """Return `boxes` with these conditions appended to the cells of each row."""
        dim, row_count = boxes.points.shape

        def broadcast_to_rows(array: Array) -> Array:
            return jnp.broadcast_to(array[:, None], (len(array), row_count))

        points = jnp.concatenate([jnp.zeros_like(self.lower), self.points])
        return Boxes(
            jnp.vstack([boxes.points, broadcast_to_rows(points)]),
            jnp.vstack([broadcast_to_rows(dim + jnp.arange(len(self.lower))), boxes.columns]),
            jnp.vstack([broadcast_to_rows(self.lower), boxes.lower]),
            jnp.vstack([broadcast_to_rows(self.upper), boxes.upper]),
        )


class ConditioningState(NamedTuple):
    """Each label's kernels and log weight, after conditioning on the first columns of each row.

    A label is a component and, when conditioning on intervals, one of its particles.
    """

    kernels: Kernels
    log_weights: Float[Array, "label part*obs"]


class LogCdfAndPdf(NamedTuple):
    """A column's log tails and log density, each plus the log measure of the preceding cells."""

    log_lower: Float[Array, "..."]
    log_upper: Float[Array, "..."]
    log_density: Float[Array, "..."]

    def pool_draws(self) -> LogCdfAndPdf:
        """Return the log of the sum over the first axis, which is an unnormalised mixture."""
        return LogCdfAndPdf._make(jax.nn.logsumexp(array, axis=0) for array in self)

    def scores(self) -> Scores:
        """Return the normal scores and their log Jacobian under the normalised distribution."""
        log_total = jnp.logaddexp(self.log_lower, self.log_upper)
        tails = Tails(self.log_lower - log_total, self.log_upper - log_total)
        return Scores.from_tails(tails, self.log_density - log_total)


class ConditionalDistribution(NamedTuple):
    """The distribution of the first columns of a `CovariateMixture`, given the remaining ones.

    `key` fixes the randomisation of the quasi-Monte Carlo integration over given intervals.
    """

    mixture: CovariateMixture
    given: Given
    key: PRNGKeyArray

    @property
    def dim(self) -> int:
        return self.mixture.joint.event_shape[0] - self.given.size

    def log_evidence(self) -> Float[Array, " #obs"]:
        """Return the log measure of the conditions in `given`, which must not be empty."""
        given_joint = self.mixture.joint.select(self.dim + jnp.arange(self.given.size))
        boxes = self.given.append_to(_make_missing_rows(0, self.mixture.parts.shape[1]))
        return jax.nn.logsumexp(
            self.mixture._replace(joint=given_joint).log_measures(self.key, boxes), 0
        )

    def start(self, row_count: int) -> ConditioningState:
        """Return the state of `row_count` rows, conditioned on `given` and on no other column."""
        joint, log_shares = self.mixture.expand_rows(
            distinct_row_count := self.mixture.parts.shape[1]
        )
        boxes, log_jacobian = joint.scored(
            self.given.append_to(_make_missing_rows(self.dim, len(log_shares)))
        )
        log_densities, kernels = joint.link.split(boxes.points, boxes.columns[:, :1])
        log_weights = joint.link.log_weights[:, None] + log_densities + log_jacobian + log_shares
        uniforms = make_lattice(self.key, kernels, len(boxes.lower), len(log_weights))
        particles = jax.vmap(
            partial(truncate_to_intervals, kernels, boxes.lower, boxes.upper, log_weights)
        )(uniforms)

        def merge_particle_axis(array: Array) -> Array:
            merged = jax.lax.collapse(jnp.moveaxis(array, 0, -2), array.ndim - 3, array.ndim - 1)
            return (
                merged
                if array.shape[-1] == 1
                else merged.repeat(row_count // distinct_row_count, axis=-1)
            )

        kernels, log_weights = jax.tree.map(merge_particle_axis, particles)
        zeros = jnp.zeros(len(self.mixture.parts) * row_count)  # used only for broadcasting
        return ConditioningState(
            kernels.after(0, zeros), log_weights + zeros - jnp.log(len(uniforms))
        )

    def _compute_scores(self, column: Step, x: Float[Array, " obs"]) -> Scores:
        margins = self.mixture.expand_rows(len(x))[0].margins
        margin = jax.tree.map(lambda array: array[column], margins)
        return margin.scores(jnp.tile(x, len(self.mixture.parts)))

    def evaluate_column(
        self, state: ConditioningState, column: Step, x: Float[Array, " obs"]
    ) -> LogCdfAndPdf:
        """Return the log tails and the log density at `x` of `column`, the next one in `state`."""
        (z, log_jacobian), step = self._compute_scores(column, x), len(self.given.lower) + column
        log_total = jax.nn.logsumexp(state.log_weights, axis=0)
        log_weights = state.log_weights - jnp.where(log_total > -jnp.inf, log_total, 0)
        ratios, ones = state.kernels.ratio(step, z), jnp.ones(len(log_weights))
        side_weights = (
            ones @ jnp.where(side, jnp.exp(log_weights), 0) for side in (ratios < 0, ratios > 0)
        )
        log_densities = log_weights + state.kernels.log_density(step, z)
        log_tail, is_lower, log_density = compute_mixture_tail(log_densities, ratios, *side_weights)
        log_values = jnp.stack(
            [*Tails.from_smaller(log_tail, is_lower), log_density + log_jacobian]
        )
        by_part = jnp.where(log_total > -jnp.inf, log_total + log_values, -jnp.inf)
        return LogCdfAndPdf._make(by_part.reshape(3, -1, len(x))).pool_draws()

    def condition_on_column(
        self, state: ConditioningState, column: Step, x: Float[Array, " obs"]
    ) -> ConditioningState:
        """Return `state` conditioned on its next column, `column`, being equal to `x`."""
        (z, log_jacobian), step = self._compute_scores(column, x), len(self.given.lower) + column
        log_density = state.kernels.log_density(step, z) + log_jacobian
        return ConditioningState(state.kernels.after(step, z), state.log_weights + log_density)

    def sample(
        self, uniforms: Float[Array, "1+dim obs"], skip_margins: bool = False
    ) -> tuple[Float[Array, "dim obs"], Int[Array, " obs"]]:
        """Return the rows to which `uniforms` map, and the index of each row's part.

        The first uniform of a row selects its label, and the others are inverted column by column.
        With `skip_margins`, the rows hold the link's scores, which cost far less than the values.
        """
        kernels, log_weights = self.start(1)
        cumulative_weights = jnp.cumsum(jax.nn.softmax(log_weights.T.ravel()))
        index = jnp.searchsorted(
            cumulative_weights, uniforms[0] * cumulative_weights[-1], method="scan_unrolled"
        )
        part, label = jnp.unravel_index(index, log_weights.T.shape)
        noise = compute_probit(Tails(jnp.log(uniforms[1:]), jnp.log1p(-uniforms[1:])))
        scores = transform_noise(select_kernels(kernels, label, part), noise, len(self.given.lower))
        if skip_margins:
            return scores, part
        margins = self.mixture.joint.margins.take(self.mixture.parts[part, 0])
        sampled_margins = jax.tree.map(lambda array: array[: self.dim], margins)
        return compute_column_values(sampled_margins, scores), part


def _make_missing_rows(dim: int, row_count: int) -> Boxes:
    """Return `row_count` rows in which all `dim` cells are missing."""
    no_intervals = jnp.zeros((0, row_count))
    return Boxes(
        jnp.zeros((dim, row_count)), jnp.indices((dim, row_count))[0], no_intervals, no_intervals
    )
