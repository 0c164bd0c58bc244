"""A whole new link: a mixture of normals whose columns are independent within each component."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import bnpcopula as bnp
from bnpcopula.distributions import (
    ColumnConditional,
    Link,
    normal_log_density,
    normal_ratio,
    point_cells,
)


# 1. The density. Every query is written against these methods.
class Normals(NamedTuple):
    """The `Kernels` of some cells of each row, with axes (cell, component, row)."""

    means: jax.Array
    roots: jax.Array
    independent = True

    def log_density(self, step, z):
        noise = (z - self.means[step]) * self.roots[step]
        return normal_log_density(noise) + jnp.log(self.roots[step])

    def ratio(self, step, z):
        return normal_ratio((z - self.means[step]) * self.roots[step]) / self.roots[step]

    def values(self, step, noise):
        return self.means[step] + noise / self.roots[step]

    def after(self, step, z):
        return self


class DiagonalLink(Link):
    pytree_data_fields = ("log_weights", "means", "precisions")

    def __init__(self, log_weights, means, precisions):
        self.log_weights, self.means, self.precisions = log_weights, means, precisions
        super().__init__(event_shape=means.shape[-1:])

    def _log_densities(self, scores, counted):
        pulls = self.precisions * self.means
        constants = (jnp.log(self.precisions / (2 * jnp.pi)) - pulls * self.means) / 2
        z = scores * counted
        return constants @ counted + pulls @ z - self.precisions @ z**2 / 2

    def component_log_densities(self, scores):
        return self._log_densities(scores, jnp.ones((len(scores), 1)))

    def select(self, columns):
        return DiagonalLink(self.log_weights, self.means[:, columns], self.precisions[:, columns])

    def split(self, scores, columns):
        own = (a[:, columns].swapaxes(0, 1) for a in (self.means, jnp.sqrt(self.precisions)))
        return self._log_densities(scores, point_cells(len(scores), columns)), Normals(*own)

    def column_conditional(self, scores, labels, column):
        mean, precision = self.means[labels, column], self.precisions[labels, column]
        coefficients = jnp.stack([precision * mean, -precision / 2])
        return ColumnConditional(coefficients, lambda z: jnp.stack([z, z**2]))


# 2. The prior, as NumPyro sites.
@dataclass(frozen=True, kw_only=True)
class DiagonalLinkPrior(bnp.LinkPrior):
    """precision ~ Gamma(shape, rate), and mean ~ N(0, 1 / (shrinkage * precision))."""

    shape: float = 2.0
    rate: float = 0.3
    shrinkage: float = 0.2

    axes = dict.fromkeys(["link_precisions", "link_means"], ("link_component", "column"))

    def sample(self, dim):
        log_weights = self.sample_log_weights()
        gamma = dist.Gamma(self.shape, self.rate).expand((self.size, dim))
        precisions = numpyro.sample("link_precisions", gamma.to_event())
        normal = dist.Normal(0, (self.shrinkage * precisions) ** -0.5)
        means = numpyro.sample("link_means", normal.to_event())
        return DiagonalLink(log_weights, means, precisions)


# 3. The Gibbs block, which sees only each component's sums of statistics.
@bnp.components.statistics.register
def _(prior: DiagonalLinkPrior, scores):
    return jnp.vstack([jnp.ones_like(scores[:1]), scores, scores**2])


@bnp.components.initial_components.register
def _(prior: DiagonalLinkPrior, dim):
    return dict.fromkeys(prior.axes, jnp.ones((prior.size, dim)))


@bnp.components.draw_components.register
def _(prior: DiagonalLinkPrior, key, sites, sums):
    counts, (totals, squares) = sums[:, :1], jnp.split(sums[:, 1:], 2, axis=1)
    weight, (key_precisions, key_means) = prior.shrinkage + counts, jax.random.split(key)
    rate = prior.rate + (squares - totals**2 / weight) / 2
    precisions = dist.Gamma(prior.shape + counts / 2, rate).sample(key_precisions)
    means = dist.Normal(totals / weight, (weight * precisions) ** -0.5).sample(key_means)
    return {"link_precisions": precisions, "link_means": means}


# 4. The model.
class DiagonalCopula(bnp.DensityModel):
    default_link = DiagonalLinkPrior()
