"""The interface of a link. Samplers and queries depend only on this interface."""

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from bnpcopula.distributions.kernels import (
    Kernels,
    integrate_intervals,
    select_kernels,
    transform_noise,
)
from bnpcopula.distributions.margins import Margin, Scores
from bnpcopula.distributions.validation import ValidatedDistribution
from bnpcopula.numerics import draws


class ColumnConditional(NamedTuple):
    """The density of one column's scores given the other columns and the labels.

    Up to a constant, row i has the log density coefficients[:, i] . statistics(z_i).
    """

    coefficients: Float[Array, "statistic obs"]
    statistics: Callable[[Float[Array, " obs"]], Float[Array, "statistic obs"]]

    @property
    def with_jacobian(self) -> Float[Array, "term obs"]:
        """The coefficients of `terms` in the log density of the column's values."""
        return jnp.pad(self.coefficients, ((1, 0), (0, 0)), constant_values=1)

    def terms(self, scores: Scores) -> Float[Array, "term ..."]:
        """Return the log Jacobian and the statistics of `scores`, stacked on the first axis."""
        return jnp.concatenate([scores.log_jacobian[None], self.statistics(scores.value)])

    def log_likelihood(self, scores: Scores) -> Float[Array, " obs"]:
        """Return the terms of each row's log density that involve this column."""
        return scores.log_jacobian + self.log_density(scores.value)

    def log_density(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return each row's conditional log density of `scores`, up to a constant."""
        # XLA vectorises this, but not a reduction over stacked statistics.
        terms = map(jnp.multiply, self.coefficients, self.statistics(scores), strict=True)
        return reduce(jnp.add, terms)


class Boxes(NamedTuple):
    """Rows that all have the same numbers of point cells and of open (interval or missing) cells.

    `columns` lists a row's cells in (lower, upper], then its missing ones. `points` holds any
    finite number in those cells.
    """

    points: Float[Array, "dim obs"]
    columns: Int[Array, "open obs"]
    lower: Float[Array, "interval obs"]
    upper: Float[Array, "interval obs"]

    @property
    def interval_columns(self) -> Int[Array, "interval obs"]:
        return self.columns[: len(self.lower)]


def point_cells(dim: int, columns: Int[Array, "open #obs"]) -> Bool[Array, "dim #obs"]:
    """Return a mask of the cells of each row that are not among its open `columns`."""
    return (columns[:, None] != jnp.arange(dim)[:, None]).all(axis=0)


class Link(ValidatedDistribution):
    """A finite mixture on the normal scores of a row.

    Methods other than `log_prob` and `sample` keep rows on the last axis.
    """

    support = constraints.real_vector
    log_weights: Float[Array, " component"]

    @abstractmethod
    def component_log_densities(
        self, scores: Float[Array, "dim obs"]
    ) -> Float[Array, "component obs"]:
        """Return each component's log density at each row of `scores`."""

    @abstractmethod
    def select(self, columns: Int[Array, " some"]) -> Self:
        """Return the marginal link of `columns`, in the given order."""

    @abstractmethod
    def split(
        self, scores: Float[Array, "dim obs"], columns: Int[Array, "open #obs"]
    ) -> tuple[Float[Array, "component obs"], Kernels]:
        """Return each component's log density of the cells outside `columns`, and the kernels.

        The kernels are the distribution of the cells in `columns`, given the other cells.
        """

    @abstractmethod
    def column_conditional(
        self, scores: Float[Array, "dim obs"], labels: Int[Array, " obs"], column: Int[Array, ""]
    ) -> ColumnConditional:
        """Return the density of `column` given the other columns, within each row's component."""

    def marginals(self) -> Margin:
        """Return the stacked marginal mixtures of the columns, for a model without margins."""
        raise NotImplementedError(f"{type(self).__name__} needs margins, or a method `marginals`.")

    def log_responsibilities(
        self, scores: Float[Array, "dim obs"]
    ) -> Float[Array, "component obs"]:
        """Return the joint log density of each label and each row of `scores`."""
        return self.log_weights[:, None] + self.component_log_densities(scores)

    def log_measures(self, key: PRNGKeyArray | None, boxes: Boxes) -> Float[Array, "component obs"]:
        """Return the joint log measure of each label and each row of `boxes`.

        A measure is the density of the row's points times the probability of its intervals. `key`
        randomises quasi-Monte Carlo integration where there is no closed form. None selects a
        deterministic approximation with one particle.
        """
        if not len(boxes.columns):
            return self.log_responsibilities(boxes.points)
        log_densities, kernels = self.split(boxes.points, boxes.columns)
        joint = self.log_weights[:, None] + log_densities
        return (
            integrate_intervals(key, kernels, boxes.lower, boxes.upper, joint)
            if len(boxes.lower)
            else joint
        )

    def sample_components(
        self, key: PRNGKeyArray, labels: Int[Array, " obs"]
    ) -> Float[Array, "dim obs"]:
        """Return one row of scores from the component of each of `labels`."""
        (dim,) = self.event_shape
        _, kernels = self.split(jnp.zeros((dim, 1)), jnp.arange(dim)[:, None])
        noise = jax.random.normal(key, (dim, len(labels)))
        return transform_noise(select_kernels(kernels, labels, 0 * labels), noise)

    @validate_sample
    def log_prob(self, value: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
        """Return the log density of each row of scores, with the component summed out."""
        with jax.default_matmul_precision("highest"):
            joint = self.log_responsibilities(value.reshape(-1, value.shape[-1]).T)
        return jax.nn.logsumexp(joint, axis=0).reshape(value.shape[:-1])

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        """Return rows of scores, of shape `sample_shape + event_shape`."""
        key_labels, key_scores = jax.random.split(key)
        logits = jnp.broadcast_to(self.log_weights, (*sample_shape, len(self.log_weights)))
        labels = draws.sample_categorical(key_labels, logits.reshape(-1, len(self.log_weights)).T)
        return self.sample_components(key_scores, labels).T.reshape(self.shape(sample_shape))
