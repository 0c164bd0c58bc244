"""The NumPyro model of all three density models: margins times a link."""

from dataclasses import dataclass

import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro.handlers import block, scale, substitute

from bnpcopula.data.cells import Cells
from bnpcopula.distributions import Joint, NoMargin
from bnpcopula.inference.prior import Axes, Prior, Sites
from bnpcopula.models.links.prior import LinkPrior
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.models.observation import observe_cells


@dataclass(frozen=True)
class DensityPrior(Prior):
    """The priors of a link and, unless it acts on the data directly, of its margins."""

    link: LinkPrior
    margins: MarginPrior | None = None

    derived_axes = {"occupied_components": ()}  # noqa: RUF012

    @property
    def has_margins(self) -> bool:
        return self.margins is not None

    @property
    def axes(self) -> Axes:
        axes: Axes = {}
        for part in filter(None, (self.link, self.margins)):
            batch_axes = ("column",) if part is self.margins else ()
            part_axes = {
                f"{part.prefix}_concentration": (),
                f"{part.prefix}_sticks": (f"{part.prefix}_stick",),
                **part.axes,
            }
            axes |= {name: batch_axes + site_axes for name, site_axes in part_axes.items()}
        return axes

    def sample(self, dim: int) -> Joint:
        """Declare the priors as NumPyro sites, and return the density of a row."""
        link = self.link.sample(dim)
        if self.margins is None:
            return Joint(NoMargin(), link)
        with numpyro.plate("column", dim):
            return Joint(self.margins.sample(), link)

    def make_joint(self, sites: Sites, dim: int) -> Joint:
        """Return the density of a row at the values in `sites`."""
        return block(substitute(self.sample, sites))(dim)

    def numpyro_model(
        self,
        data: Cells | Float[Array, "obs dim"] | None = None,
        *,
        shape: tuple[int, int] | None = None,
        sum_labels: bool = False,
    ) -> None:
        """Declare the NumPyro model of rows on the working scale.

        Args:
            data: exact values, or `Cells`. With `Cells` the site `values` is latent, and is
                confined to their intervals.
            shape: rows and columns, in place of `data`, for prior predictive draws.
            sum_labels: sum the link's labels out, as plain NUTS needs.
        """
        if data is not None:
            shape = Cells.from_data(data).shape
        if shape is None:
            raise ValueError("numpyro_model requires `data` or `shape`.")
        row_count, dim = shape
        joint = self.sample(dim)
        weights = data.weights if isinstance(data, Cells) else 1.0
        with numpyro.plate("obs", row_count), scale(scale=weights):
            if not sum_labels:
                labels = numpyro.sample("labels", dist.Categorical(logits=joint.link.log_weights))
                joint = Joint(joint.margins, joint.link, labels)
            if isinstance(data, Cells):
                observe_cells(joint, data)
            else:
                numpyro.sample("values", joint, obs=data)
