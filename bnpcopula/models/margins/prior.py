"""The prior of each column's mixture of normals."""

from dataclasses import dataclass
from typing import ClassVar

import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from bnpcopula.distributions import Margin
from bnpcopula.inference.mixture import MixturePrior


@dataclass(frozen=True, kw_only=True)
class MarginPrior(MixturePrior):
    """A Dirichlet process mixture of normals, independently for each column.

    On the working scale::

        rate        ~ Exponential(mean = precision_shape * variance)
        precision_k ~ Gamma(precision_shape, rate)
        mean_k      ~ StudentT(4, 0, mean_scale)
    """

    concentration_rate: float = 2.0
    variance: float = 0.3
    precision_shape: float = 2.0
    mean_scale: float = 1.0

    prefix = "margin"
    truncation_sizes: ClassVar[tuple[int, ...]] = (10, 20, 40)
    remainder_limit = 0.05  # the link compensates for a margin's truncation error
    axes = {  # noqa: RUF012
        "margin_rate": (),
        "margin_precisions": ("margin_component",),
        "margin_means": ("margin_component",),
    }

    def sample(self) -> Margin:
        """Declare one column's sites, or every column's under a plate, and return the margin."""
        return Margin(self.sample_log_weights(), *self.sample_atoms())

    def sample_atoms(self) -> tuple[Array, Array]:
        """Declare the atoms as NumPyro sites, and return the components' means and scales."""
        rate = numpyro.sample(
            "margin_rate", dist.Exponential(1 / (self.precision_shape * self.variance))
        )
        shape = (*rate.shape, self.size)
        precisions = dist.Gamma(self.precision_shape, rate[..., None]).expand(shape).to_event(1)
        means = dist.StudentT(4.0, 0.0, self.mean_scale).expand(shape).to_event(1)
        scales = numpyro.sample("margin_precisions", precisions) ** -0.5
        return numpyro.sample("margin_means", means), scales
