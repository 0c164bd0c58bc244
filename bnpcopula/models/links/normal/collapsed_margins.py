"""The likelihood of one column's scores under a normal link with its components integrated out.

Given the components, the one with the smallest variance limits how far a margin can move. With them
integrated out, the margin is constrained only by how well the other columns predict this one within
each component.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.distributions.margins import Scores
from bnpcopula.inference.knots import Knots
from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.normal.conjugate import make_component_conditional, sum_moments
from bnpcopula.models.links.normal.prior import NormalLinkPrior
from bnpcopula.models.margins.updates import SurrogateLogLikelihood
from bnpcopula.numerics.chunks import RowChunk, sum_rows
from bnpcopula.numerics.linalg import inverse

Moments = Float[Array, "component dim+1 dim+1"]
Products = Float[Array, "component dim+1"]
"""One row of the moment matrix: the sums of a column's score times (1, z)."""

_MIN_RELATIVE_RESIDUAL = 1e-3


class CollapsedLikelihood:
    """The log evidence as a function of one column: -sum_k dof_k log(residual_k) / 2.

    A residual is the Schur complement of that column in a component's moments, with the prior's
    added: the residual sum of squares of its regression on the other columns.
    """

    def __init__(
        self,
        prior: NormalLinkPrior,
        sites: Sites,
        moments: Moments,
        scores: Float[Array, "dim obs"],
        labels: Int[Array, " obs"],
        weights: Float[Array, " obs"],
        column: Int[Array, ""],
    ) -> None:
        self._moments, self._labels, self._weights = moments, labels, weights
        self._padded, self._index = jnp.pad(scores, ((1, 0), (0, 0)), constant_values=1), column + 1
        self._is_column = jnp.arange(len(self._padded)) == self._index
        prior_moments = jax.scipy.linalg.block_diag(sites["link_shrinkage"], sites["link_scatter"])
        is_other_entry = ~self._is_column[:, None] & ~self._is_column
        self._inverse_of_others = (
            inverse(jnp.where(is_other_entry, moments + prior_moments, jnp.eye(len(prior_moments))))
            * is_other_entry
        )
        self._prior_products, self._dof = (
            prior_moments[self._index],
            prior.compute_dof(len(scores)) + moments[:, 0, 0],
        )

    def _compute_residuals(self, products: Products) -> Float[Array, " component"]:
        totals = products + self._prior_products
        return totals[:, self._index] - (
            (self._inverse_of_others * totals[:, None]).sum(-1) * totals
        ).sum(-1)

    def make_surrogate(self, knots: Knots) -> SurrogateLogLikelihood:
        """Return the interpolated log evidence, as a function of the scores at `knots`."""
        table = knots.compress(self._padded * self._weights, self._labels, len(self._dof))
        knot_weights, min_residual = (
            table[0].sum(axis=0),
            _MIN_RELATIVE_RESIDUAL * self._prior_products[self._index],
        )

        def compute_log_likelihood(scores: Scores) -> Array:
            linear = (table.reshape(-1, len(knot_weights)) @ scores.value).reshape(len(table), -1).T
            products = jnp.where(self._is_column, (table[0] @ scores.value**2)[:, None], linear)
            # Interpolation can take a tight component's residual below zero.
            residuals = jnp.maximum(self._compute_residuals(products), min_residual)
            return knot_weights @ scores.log_jacobian - self._dof @ jnp.log(residuals) / 2

        return compute_log_likelihood

    def compute_log_ratio(self, current: Scores, proposed: Scores) -> tuple[Array, Moments]:
        """Return the log likelihood of `proposed` minus `current`, and the updated moments."""

        def compute_in_chunk(chunk: RowChunk, weights: Array) -> Array:
            padded, z, labels = chunk.slice((self._padded, proposed.value, self._labels))
            terms = jnp.where(self._is_column[:, None], z, padded) * z * weights
            return jax.ops.segment_sum(terms.T, labels, len(self._dof))

        current_products, products = (
            self._moments[:, self._index],
            sum_rows(compute_in_chunk, self._weights),
        )
        log_ratio = self._weights @ (proposed.log_jacobian - current.log_jacobian)
        log_ratio -= (
            self._dof
            @ jnp.log(self._compute_residuals(products) / self._compute_residuals(current_products))
            / 2
        )
        return log_ratio, self._moments.at[:, self._index].set(products).at[:, :, self._index].set(
            products
        )


class CollapsedCoupling(NamedTuple):
    """The `MarginCoupling` that integrates out the components. Its cache is their moments."""

    prior: NormalLinkPrior
    sites: Sites
    labels: Int[Array, " obs"]
    weights: Float[Array, " obs"]

    def make_cache(self, scores: Array) -> Moments:
        """Return each component's moments of `scores`."""
        return sum_moments(self.prior, scores, self.labels, self.weights)

    def get_likelihood(self, scores: Array, cache: Moments, index: Array) -> CollapsedLikelihood:
        """Return the log evidence as a function of the scores of the column `index`."""
        return CollapsedLikelihood(
            self.prior, self.sites, cache, scores, self.labels, self.weights, index
        )

    def sample_link_sites(self, key: PRNGKeyArray, cache: Moments) -> Sites:
        """Return a draw of the components given their moments in `cache`."""
        return make_component_conditional(self.prior, self.sites, cache).draw(key)
