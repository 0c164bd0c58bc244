"""The prior of a mixture of multivariate normals."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bnpcopula.distributions import NormalLink
from bnpcopula.models.links.prior import LinkPrior


def count_prior_rows(dim: int) -> int:
    """Return the prior sample size of a covariance, in rows of independent standard normals.

    It is 0 up to five columns. Without these rows, a high-dimensional covariance matrix is nearly
    singular under its prior.
    """
    return dim**2 // 30


@dataclass(frozen=True, kw_only=True)
class NormalLinkPrior(LinkPrior):
    """Normal-Wishart components, with hyperpriors on their size and their spread.

    With m = dim^2 // 30 and nu = dim + extra_dof + m::

        scatter     ~ Wishart(nu + 2 m, mean = (variance * (nu - m) + m) I)
        shrinkage   ~ Gamma(shrinkage_shape, shrinkage_rate)
        precision_k ~ Wishart(nu, inverse(scatter))
        mean_k      ~ N(0, inverse(shrinkage * precision_k))
    """

    variance: float = 0.3
    extra_dof: float = 2.0
    shrinkage_shape: float = 1.0
    shrinkage_rate: float = 10.0

    relative_cost = 1.5  # for split-merge
    axes = {  # noqa: RUF012
        "link_scatter": ("column", "other_column"),
        "link_shrinkage": (),
        "link_precisions": ("link_component", "column", "other_column"),
        "link_means": ("link_component", "column"),
    }

    def compute_dof(self, dim: int) -> float:
        """Return nu, the prior degrees of freedom of each component's precision."""
        return dim + self.extra_dof + count_prior_rows(dim)

    def get_scatter_prior(self, dim: int) -> tuple[float, float]:
        """Return the scatter's degrees of freedom, and the diagonal entry of its rate matrix."""
        dof = self.compute_dof(dim) + 2 * count_prior_rows(dim)
        return dof, dof / self.get_scatter_mean(dim)

    def get_scatter_mean(self, dim: int) -> float:
        """Return the diagonal entry of the scatter's prior mean."""
        return self.variance * (dim + self.extra_dof) + count_prior_rows(dim)

    def sample(self, dim: int) -> NormalLink:
        """Declare the prior as NumPyro sites, and return the link that they define."""
        log_weights = self.sample_log_weights()
        dof, (scatter_dof, rate) = self.compute_dof(dim), self.get_scatter_prior(dim)
        scatter = numpyro.sample("link_scatter", dist.Wishart(scatter_dof, jnp.eye(dim) / rate))
        shrinkage = numpyro.sample(
            "link_shrinkage", dist.Gamma(self.shrinkage_shape, self.shrinkage_rate)
        )
        with numpyro.plate("link_component", self.size):
            precisions = numpyro.sample("link_precisions", dist.Wishart(dof, rate_matrix=scatter))
            means = numpyro.sample(
                "link_means",
                dist.MultivariateNormal(jnp.zeros(dim), precision_matrix=shrinkage * precisions),
            )
        return NormalLink(log_weights, means, precisions)
