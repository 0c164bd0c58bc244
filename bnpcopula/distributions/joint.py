"""The joint density of a row, which combines the margins with a link."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from bnpcopula.distributions.grouped import GroupedMargin
from bnpcopula.distributions.kernels import Kernels, compute_tails, make_lattice
from bnpcopula.distributions.link import Boxes, Link, point_cells
from bnpcopula.distributions.margins import (
    AnyMargin,
    Margin,
    compute_column_scores,
    compute_column_values,
)
from bnpcopula.distributions.validation import ValidatedDistribution, log_simplex
from bnpcopula.numerics.special import score_between

_MIDPOINT_WIDTH = 0.005
"""Below this width, an interval's probability is its width times the density at its midpoint."""


def _has_valid_normals(means: Array, scales: Array) -> bool:
    return bool(np.isfinite(np.asarray(means)).all() and (np.asarray(scales) > 0).all())


class Joint(ValidatedDistribution):
    """p(x) = link(z) prod_s dz_s/dx_s, where z_s = probit(F_s(x_s)).

    It is a batch of rows if they have `labels`, each selecting a component of the link, or if the
    margins put them in groups.
    """

    arg_constraints = dict.fromkeys(["margins", "link", "labels"], constraints.dependent)
    support = constraints.real_vector
    pytree_data_fields = ("margins", "link", "labels")

    def __init__(
        self,
        margins: AnyMargin,
        link: Link,
        labels: Int[Array, " obs"] | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.margins, self.link, self.labels = margins, link, labels
        rows = margins.groups[0] if isinstance(margins, GroupedMargin) else labels
        super().__init__(
            () if rows is None else rows.shape, link.event_shape, validate_args=validate_args
        )

    def _is_valid_argument(self, name: str, value: Any) -> bool:
        if name == "link":
            value.validate_args(strict=False)
        elif name == "labels" and value is not None:
            labels = np.asarray(value)
            return bool(((labels >= 0) & (labels < self.link.log_weights.shape[-1])).all())
        elif isinstance(value, Margin):
            return (
                _has_valid_normals(value.means, value.scales)
                and log_simplex(value.log_weights).all()
            )
        elif isinstance(value, GroupedMargin):
            return _has_valid_normals(value.atoms.means, value.atoms.scales)
        return True

    def _tile_margins(self, row_count: int) -> AnyMargin:
        """Return the margins of a sample of batches that is flattened into `row_count` rows."""
        return self.margins.take(jnp.arange(row_count) % math.prod(self.batch_shape))

    @validate_sample
    @jax.default_matmul_precision("highest")
    def log_prob(self, value: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
        """Return the log density of each row, within its component if there are `labels`."""
        shape = jnp.broadcast_shapes(value.shape[:-1], self.batch_shape)
        rows = jnp.broadcast_to(value, shape + self.event_shape).reshape(-1, *self.event_shape)
        scores = compute_column_scores(self._tile_margins(len(rows)), rows.T)
        if self.labels is None:
            link_log_density = jax.nn.logsumexp(
                self.link.log_responsibilities(scores.value), axis=0
            )
        else:
            labels = jnp.broadcast_to(self.labels, shape).ravel()
            link_log_density = self.link.component_log_densities(scores.value)[
                labels, jnp.arange(len(rows))
            ]
        return (link_log_density + scores.log_jacobian.sum(axis=0)).reshape(shape)

    @jax.default_matmul_precision("highest")
    def log_prob_between(
        self, key: PRNGKeyArray, lower: Float[Array, "dim obs"], upper: Float[Array, "dim obs"]
    ) -> Float[Array, " obs"]:
        """Return each row's log likelihood, within its component if there are `labels`.

        A cell with `lower` equal to `upper` contributes a density, and any other the probability
        of its interval. Unlike in `log_measure`, rows may differ in their number of intervals.
        It is exact for one interval in a row. For more, `key` randomises Genz's method.
        """
        width = upper - lower
        is_point = width < _MIDPOINT_WIDTH
        ends = jnp.where(is_point, (lower + upper) / 2, jnp.stack([lower, upper]))
        scores = [
            compute_column_scores(self.margins, jnp.where(jnp.isfinite(e), e, 0)) for e in ends
        ]
        ends = jnp.where(jnp.isfinite(ends), jnp.stack([score.value for score in scores]), ends)
        log_factors = scores[0].log_jacobian + jnp.log(jnp.where(width > 0, width, 1))
        log_factor = jnp.where(is_point, log_factors, 0).sum(axis=0)

        # Condition on the points first, and on the missing cells last.
        is_missing = jnp.isinf(lower) & jnp.isinf(upper)
        columns = jnp.argsort(is_missing.astype(int) - is_point, axis=0)
        is_point, lower, upper = (jnp.take_along_axis(a, columns, 0) for a in (is_point, *ends))
        _, initial_kernels = self.link.split(jnp.zeros(lower.shape), columns)

        def integrate_particle(probabilities: Array) -> Array:
            def condition_on_cell(kernels: Kernels, step: Array) -> tuple[Kernels, Array]:
                end_tails = (compute_tails(kernels, step, end[step]) for end in (lower, upper))
                noise, log_mass = score_between(probabilities[step], *end_tails)
                has_mass = ~is_point[step] & (log_mass > -jnp.inf)
                interior_score = kernels.values(step, jnp.where(has_mass, noise, 0))
                z = jnp.where(is_point[step], lower[step], interior_score)
                log_term = jnp.where(is_point[step], kernels.log_density(step, z), log_mass)
                return kernels.after(step, z), log_term

            steps = jnp.arange(len(lower))
            return jax.lax.scan(condition_on_cell, initial_kernels, steps)[1].sum(axis=0)

        lattice = make_lattice(key, initial_kernels, len(lower), len(self.link.log_weights))
        particles = jax.lax.map(integrate_particle, lattice)
        by_component = jax.nn.logsumexp(particles, axis=0) - jnp.log(len(lattice)) + log_factor
        if self.labels is None:
            return jax.nn.logsumexp(by_component + self.link.log_weights[:, None], axis=0)
        return by_component[self.labels, jnp.arange(lower.shape[1])]

    def select(self, columns: Int[Array, " some"]) -> Joint:
        """Return the marginal distribution of `columns`, in the given order."""
        margins = jax.tree.map(lambda array: array[columns], self.margins)
        link = self.link.select(columns)
        return Joint(margins, link, self.labels, validate_args=self._validate_args)

    def scored(self, boxes: Boxes) -> tuple[Boxes, Float[Array, " obs"]]:
        """Return `boxes` mapped to normal scores, and the log Jacobian of each row's points."""
        scores = compute_column_scores(self.margins, boxes.points)

        def compute_end_scores(ends: Float[Array, "interval obs"]) -> Float[Array, "interval obs"]:
            cells = boxes.interval_columns, jnp.arange(ends.shape[1])
            x = boxes.points.at[cells].set(jnp.where(jnp.isfinite(ends), ends, 0))
            return jnp.where(
                jnp.isfinite(ends), compute_column_scores(self.margins, x).value[cells], ends
            )

        is_point = point_cells(len(boxes.points), boxes.columns)
        score_boxes = Boxes(
            scores.value, boxes.columns, *map(compute_end_scores, (boxes.lower, boxes.upper))
        )
        return score_boxes, jnp.where(is_point, scores.log_jacobian, 0).sum(axis=0)

    def log_measures(self, key: PRNGKeyArray | None, boxes: Boxes) -> Float[Array, "component obs"]:
        """Return the joint log measure of each label and each row of `boxes`.

        A measure is the density of the row's points times the probability of its intervals.
        """
        score_boxes, log_jacobian = self.scored(boxes)
        return self.link.log_measures(key, score_boxes) + log_jacobian

    def log_measure(self, key: PRNGKeyArray, boxes: Boxes) -> Float[Array, " obs"]:
        """Return the log of each row's density of points times its probability of intervals."""
        return jax.nn.logsumexp(self.log_measures(key, boxes), axis=0)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        """Return draws of shape `sample_shape + batch_shape + event_shape`."""
        if self.labels is None:
            scores = self.link.sample(key, (math.prod(sample_shape + self.batch_shape),)).T
        else:
            labels = jnp.broadcast_to(self.labels, sample_shape + self.batch_shape)
            scores = self.link.sample_components(key, labels.ravel())
        values = compute_column_values(self._tile_margins(scores.shape[1]), scores)
        return values.T.reshape(self.shape(sample_shape))
