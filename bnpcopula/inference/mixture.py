"""The base class of the priors of all the mixtures."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from bnpcopula.distributions.sticks import stick_breaking
from bnpcopula.inference.prior import Axes, Draws, TruncatedPrior


@dataclass(frozen=True, kw_only=True)
class MixturePrior(TruncatedPrior):
    """A Dirichlet process, truncated, with a Gamma(shape, rate) prior on its concentration."""

    concentration_shape: float = 2.0
    concentration_rate: float = 1.0

    remainder_limit: ClassVar[float]
    """The largest acceptable mean weight of the last component, which holds the truncated mass."""
    axes: ClassVar[Axes]
    """The axes of each site, except the concentration and the sticks."""

    def check_truncation(self, draws: Draws) -> str | None:
        """Return a message if the last mean weight exceeds `remainder_limit`, or else None."""
        last_weight = np.exp(-draws[f"{self.prefix}_sticks"].sum(axis=-1)).mean(axis=(0, 1)).max()
        if last_weight <= self.remainder_limit:
            return None
        return f"the last component has a mean weight of {last_weight:.3f}"

    @property
    def component_sites(self) -> list[str]:
        """The sites with one entry per component."""
        return [name for name, axes in self.axes.items() if f"{self.prefix}_component" in axes]

    def sample_log_weights(self) -> Array:
        """Declare the concentration and the sticks as NumPyro sites, and return the log weights."""
        prior = dist.Gamma(self.concentration_shape, self.concentration_rate)
        concentration = numpyro.sample(f"{self.prefix}_concentration", prior)
        return stick_breaking(f"{self.prefix}_sticks", concentration, self.size)
