"""Gibbs updates of normal-Wishart components and their hyperparameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bnpcopula.distributions.normal_link import compute_products
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sticks import draw_gamma
from bnpcopula.models.links.components import (
    draw_components,
    initial_components,
    statistics,
    sum_statistics,
)
from bnpcopula.models.links.normal.prior import NormalLinkPrior
from bnpcopula.numerics import draws
from bnpcopula.numerics.linalg import solve_transposed


class Wishart(NamedTuple):
    """The Wishart distribution with mean dof * inverse(rate)."""

    dof: Float[Array, "*batch"]
    rate: Float[Array, "*batch dim dim"]

    def draw(self, key: PRNGKeyArray) -> Float[Array, "*batch dim dim"]:
        """Return one matrix for each batch element."""
        root = draws.sample_wishart_root(key, self.dof, self.rate)
        return root @ root.mT


class NormalWishart(NamedTuple):
    """precision ~ Wishart, and mean | precision ~ N(centre, inverse(weight * precision))."""

    precision: Wishart
    centre: Float[Array, "component dim"]
    weight: Float[Array, " component"]

    def draw(self, key: PRNGKeyArray) -> Sites:
        """Return a draw of the sites `link_precisions` and `link_means`."""
        key_precision, key_mean = jax.random.split(key)
        precisions = self.precision.draw(key_precision)
        noise = jax.random.normal(key_mean, self.centre.shape) / jnp.sqrt(self.weight)[:, None]
        offsets = solve_transposed(jnp.linalg.cholesky(precisions), noise[..., None])[..., 0]
        return {"link_precisions": precisions, "link_means": self.centre + offsets}


def unpack_moments(
    sums: Float[Array, "component statistic"], dim: int
) -> Float[Array, "component dim+1 dim+1"]:
    """Return the sum of (1, z)(1, z)' over each component's rows, from its upper triangle."""
    indices = np.zeros((dim + 1, dim + 1), int)
    upper = np.triu_indices(dim + 1)
    indices[upper] = indices.T[upper] = np.arange(len(upper[0]))
    return sums[:, indices]


def sum_moments(
    prior: NormalLinkPrior,
    scores: Float[Array, "dim obs"],
    labels: Int[Array, " obs"],
    weights: Float[Array, " obs"],
) -> Float[Array, "component dim+1 dim+1"]:
    """Return the weighted sum of (1, z)(1, z)' over each component's rows, with z the `scores`."""
    return unpack_moments(sum_statistics(prior, scores, labels, weights), len(scores))


def make_component_conditional(
    prior: NormalLinkPrior, sites: Sites, moments: Float[Array, "component dim+1 dim+1"]
) -> NormalWishart:
    """Return each component's conditional given its `moments` and the hyperparameters."""
    counts, sums, squares = moments[:, 0, 0], moments[:, 0, 1:], moments[:, 1:, 1:]
    weight = sites["link_shrinkage"] + counts
    centre = sums / weight[:, None]
    rate = sites["link_scatter"] + squares - sums[:, :, None] * centre[:, None, :]
    return NormalWishart(Wishart(prior.compute_dof(sums.shape[1]) + counts, rate), centre, weight)


def log_evidence(
    prior: NormalLinkPrior, sites: Sites, moments: Float[Array, "*batch dim+1 dim+1"]
) -> Float[Array, "*batch"]:
    """Return the log marginal likelihood of each component's rows, up to a constant per row."""
    dim = moments.shape[-1] - 1
    padded_moments = jnp.pad(moments.reshape(-1, dim + 1, dim + 1), ((0, 1), (0, 0), (0, 0)))
    (dof, rate), _, weight = make_component_conditional(prior, sites, padded_moments)
    log_roots = jnp.log(jnp.diagonal(jnp.linalg.cholesky(rate), axis1=1, axis2=2))
    terms = gammaln((dof[:, None] - jnp.arange(dim)) / 2) - dof[:, None] * log_roots
    log_normalisers = terms.sum(axis=1) - dim * jnp.log(weight) / 2
    return (log_normalisers[:-1] - log_normalisers[-1]).reshape(moments.shape[:-2])


def make_scatter_conditional(
    prior: NormalLinkPrior, sites: Sites, is_occupied: Bool[Array, " component"]
) -> Wishart:
    """Return the scatter's conditional, with the empty components integrated out."""
    dim = sites["link_means"].shape[1]
    total = (sites["link_precisions"] * is_occupied[:, None, None]).sum(axis=0)
    dof, rate = prior.get_scatter_prior(dim)
    return Wishart(dof + prior.compute_dof(dim) * is_occupied.sum(), rate * jnp.eye(dim) + total)


def make_shrinkage_conditional(
    prior: NormalLinkPrior, sites: Sites, is_occupied: Bool[Array, " component"]
) -> dist.Gamma:
    """Return the shrinkage's conditional, with the empty components integrated out."""
    means = sites["link_means"] * is_occupied[:, None]
    distance = (means[:, :, None] * sites["link_precisions"] * means[:, None, :]).sum()
    return dist.Gamma(
        prior.shrinkage_shape + is_occupied.sum() * means.shape[1] / 2,
        prior.shrinkage_rate + distance / 2,
    )


@statistics.register
def _(prior: NormalLinkPrior, scores: Array) -> Array:
    return compute_products(scores)


@initial_components.register
def _(prior: NormalLinkPrior, dim: int) -> Sites:
    return {
        "link_scatter": prior.get_scatter_mean(dim) * jnp.eye(dim),
        "link_shrinkage": jnp.array(prior.shrinkage_shape / prior.shrinkage_rate),
        "link_precisions": jnp.tile(jnp.eye(dim) / prior.variance, (prior.size, 1, 1)),
        "link_means": jnp.ones((prior.size, dim)),
    }


@draw_components.register
def _(prior: NormalLinkPrior, key: PRNGKeyArray, sites: Sites, sums: Array) -> Sites:
    key_scatter, key_shrinkage, key_components = jax.random.split(key, 3)
    moments = unpack_moments(sums, len(sites["link_scatter"]))
    is_occupied = moments[:, 0, 0] > 0
    hyperparameters = {
        "link_scatter": make_scatter_conditional(prior, sites, is_occupied).draw(key_scatter),
        "link_shrinkage": draw_gamma(
            key_shrinkage, make_shrinkage_conditional(prior, sites, is_occupied)
        ),
    }
    return hyperparameters | make_component_conditional(prior, hyperparameters, moments).draw(
        key_components
    )
