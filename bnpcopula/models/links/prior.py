"""The base class of every link's prior."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from numpyro.handlers import block, substitute

from bnpcopula.distributions.link import Link
from bnpcopula.inference.mixture import MixturePrior
from bnpcopula.inference.prior import Sites


@dataclass(frozen=True, kw_only=True)
class LinkPrior(MixturePrior):
    """The prior of a link."""

    prefix = "link"
    truncation_sizes = (32, 64, 128)
    remainder_limit = 0.01
    relative_cost: ClassVar[float] = 1
    """The cost of the link's update, relative to that of `update_mixture`."""

    @abstractmethod
    def sample(self, dim: int) -> Link:
        """Declare the prior as NumPyro sites, and return the link that they define."""

    def make_link(self, sites: Sites, dim: int) -> Link:
        """Return the link at given values of the sites."""
        return block(substitute(self.sample, sites))(dim)
