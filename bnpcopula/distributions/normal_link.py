"""A mixture of multivariate normals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpyro.distributions import constraints

from bnpcopula.distributions.kernels import Step
from bnpcopula.distributions.link import ColumnConditional, Link, point_cells
from bnpcopula.distributions.margins import Margin
from bnpcopula.distributions.validation import log_simplex, positive_definite
from bnpcopula.numerics.linalg import inverse
from bnpcopula.numerics.special import (
    LOG_SQRT_TWO_PI,
    normal_log_density,
    normal_ratio,
)


def compute_powers(z: Float[Array, " obs"]) -> Float[Array, "2 obs"]:
    """Return z and z^2, the sufficient statistics of a univariate normal."""
    return jnp.stack([z, z**2])


def compute_products(scores: Float[Array, "dim obs"]) -> Float[Array, "statistic obs"]:
    """Return a normal's sufficient statistics: the upper triangle of (1, z)(1, z)'."""
    padded = jnp.pad(scores, ((1, 0), (0, 0)), constant_values=1)
    return jnp.vstack([padded[i] * padded[i:] for i in range(len(padded))])


class NormalLink(Link):
    """p(z) = sum_k w_k N(z; mean_k, inverse(precision_k))."""

    arg_constraints = {  # noqa: RUF012
        "log_weights": log_simplex,
        "means": constraints.real_vector,
        "precisions": positive_definite,
    }
    pytree_data_fields = ("log_weights", "means", "precisions")

    def __init__(
        self,
        log_weights: Float[Array, " component"],
        means: Float[Array, "component dim"],
        precisions: Float[Array, "component dim dim"],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.log_weights, self.means, self.precisions = log_weights, means, precisions
        super().__init__(event_shape=means.shape[-1:], validate_args=validate_args)

    @classmethod
    def independence(cls, dim: int) -> NormalLink:
        """Return the standard normal link, under which the `dim` columns are independent."""
        return cls(jnp.zeros(1), jnp.zeros((1, dim)), jnp.eye(dim)[None])

    def marginals(self) -> Margin:
        """Return the marginal mixture of each column, stacked on the first axis."""
        variances = jnp.diagonal(inverse(self.precisions), axis1=1, axis2=2).T
        return Margin(
            jnp.broadcast_to(self.log_weights, variances.shape), self.means.T, jnp.sqrt(variances)
        )

    def _get_natural_means(self) -> Float[Array, "component dim"]:
        return (self.precisions * self.means[:, None, :]).sum(axis=-1)

    def component_log_densities(
        self, scores: Float[Array, "dim obs"]
    ) -> Float[Array, "component obs"]:
        """Return each component's log density at each row of `scores`."""
        dim, natural_means = len(scores), self._get_natural_means()
        cholesky_diagonals = jnp.diagonal(jnp.linalg.cholesky(self.precisions), axis1=1, axis2=2)
        constant = (
            jnp.log(cholesky_diagonals) - LOG_SQRT_TWO_PI - 0.5 * natural_means * self.means
        ).sum(axis=1)
        rows, columns = np.triu_indices(dim)
        quadratic = self.precisions[:, rows, columns] * jnp.where(rows == columns, -0.5, -1.0)
        return jnp.column_stack([constant, natural_means, quadratic]) @ compute_products(scores)

    def select(self, columns: Int[Array, " some"]) -> NormalLink:
        """Return the marginal link of `columns`, in the given order."""

        def select_block(matrices: Array) -> Array:
            return matrices[:, columns[:, None], columns]

        is_permutation = len(columns) == self.event_shape[0]
        precisions = (
            select_block(self.precisions)
            if is_permutation
            else inverse(select_block(inverse(self.precisions)))
        )
        means = self.means[:, columns]
        return NormalLink(self.log_weights, means, precisions, validate_args=self._validate_args)

    def split(
        self, scores: Float[Array, "dim obs"], columns: Int[Array, "open #obs"]
    ) -> tuple[Float[Array, "component obs"], Regressions]:
        """Return each component's log density outside `columns`, and the kernels of `columns`."""
        points = jnp.where(point_cells(len(scores), columns), scores, 0)
        # Given the points, the open cells y have the log density c + linear . y - y' block y / 2.
        block = jnp.moveaxis(self.precisions[:, columns[:, None], columns], 0, 2)
        natural_means = self._get_natural_means()[..., None] - self.precisions @ points
        linear = jnp.take_along_axis(natural_means, columns[None], axis=1).swapaxes(0, 1)
        kernels = Regressions.from_precision_block(block, linear)
        log_integral = -normal_log_density(kernels.centres * kernels.roots) - jnp.log(kernels.roots)
        return self.component_log_densities(points) + log_integral.sum(axis=0), kernels

    def column_conditional(
        self, scores: Float[Array, "dim obs"], labels: Int[Array, " obs"], column: Int[Array, ""]
    ) -> ColumnConditional:
        """Return the normal density of `column` given the others, within each row's component."""
        row = self.precisions[:, column]
        off_diagonal = jnp.where(jnp.arange(len(scores)) == column, 0, row)
        linear = self._get_natural_means()[labels, column] - (
            off_diagonal.T[:, labels] * scores
        ).sum(axis=0)
        return ColumnConditional(jnp.stack([linear, -0.5 * row[labels, column]]), compute_powers)


class Regressions(NamedTuple):
    """The kernels y_i | earlier y ~ N(centre_i - slope_i . y, 1 / root_i^2)."""

    centres: Float[Array, "open *batch"]
    slopes: Float[Array, "open open *#batch"]
    roots: Float[Array, "open *#batch"]

    @classmethod
    def from_precision_block(cls, block: Array, linear: Array) -> Regressions:
        """Return the kernels of the density proportional to exp(linear . y - y' block y / 2).

        They result from integrating out each y_i in turn, from the last to the first.
        """

        def marginalise_cell(carry: tuple[Array, Array], i: Array) -> tuple[tuple, Regressions]:
            block, linear = carry
            pivot = block[i, i]
            slope = block[i] / pivot
            reduced = block - slope[:, None] * block[i], linear - slope * linear[i]
            return reduced, cls(linear[i] / pivot, slope, jnp.sqrt(pivot))

        return jax.lax.scan(
            marginalise_cell, (block, linear), jnp.arange(len(linear)), reverse=True
        )[1]

    @property
    def independent(self) -> bool:
        return False

    def _standardise(self, step: Step, z: Array) -> Array:
        return (z - self.centres[step]) * self.roots[step]

    def log_density(self, step: Step, z: Array) -> Array:
        """Return the log density of the score `z` in the cell with index `step`."""
        return normal_log_density(self._standardise(step, z)) + jnp.log(self.roots[step])

    def ratio(self, step: Step, z: Array) -> Array:
        """Return the ratio of the smaller tail to the density, positive for the lower tail."""
        return normal_ratio(self._standardise(step, z)) / self.roots[step]

    def values(self, step: Step, noise: Array) -> Array:
        """Return the quantile at probability Phi(`noise`) of the cell with index `step`."""
        return self.centres[step] + noise / self.roots[step]

    def after(self, step: Step, z: Array) -> Regressions:
        """Return the kernels conditioned on the cell with index `step` having the score `z`."""
        return self._replace(centres=self.centres - self.slopes[:, step] * z)
