"""The prior of a random Bernstein density."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from bnpcopula.distributions import BernsteinLink
from bnpcopula.distributions.bernstein_link import MAX_ORDER
from bnpcopula.errors import InputError, require_count
from bnpcopula.models.links.prior import LinkPrior


@dataclass(frozen=True, kw_only=True)
class BernsteinLinkPrior(LinkPrior):
    """Atoms y uniform in the unit cube, held as the ranks j = ceil(k y) that they select::

        P(k) proportional to 1 / k for k = 1, ..., max_order
        j | k uniform on 1, ..., k

    With `orders="column"` all components share each column's order k, as in Burda and Prokhorov.
    The site `link_degrees` is k - 1.
    """

    orders: Literal["component", "column"] = "component"
    max_order: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("max_order", self.max_order, 1, MAX_ORDER)
        if self.orders not in ("component", "column"):
            raise InputError(f"orders must be 'component' or 'column', not {self.orders!r}.")

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        component_axes = ("link_component", "column")
        return {
            "link_degrees": component_axes if self.orders == "component" else component_axes[1:],
            "link_ranks": component_axes,
        }

    def compute_order_logits(self) -> Float[Array, " order"]:
        """Return the unnormalised log prior probability, -log k, of each order k."""
        return -jnp.log(jnp.arange(1.0, self.max_order + 1))

    def sample(self, dim: int) -> BernsteinLink:
        """Declare the prior as NumPyro sites, and return the link that they define."""
        log_weights = self.sample_log_weights()
        shape = (self.size, dim) if self.orders == "component" else (dim,)
        degrees = dist.Categorical(logits=self.compute_order_logits()).expand(shape).to_event()
        orders = 1 + numpyro.sample("link_degrees", degrees)
        ranks = dist.DiscreteUniform(1, jnp.broadcast_to(orders, (self.size, dim))).to_event()
        return BernsteinLink(log_weights, orders, numpyro.sample("link_ranks", ranks))
