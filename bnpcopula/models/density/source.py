"""The posterior draws of a density model, as an argument of compiled queries."""

from dataclasses import dataclass, field

import jax
from jaxtyping import Array, Int

from bnpcopula.distributions.conditioning import CovariateMixture
from bnpcopula.inference.prior import Sites
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.source import STATIC, Source


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DensitySource(Source):
    prior: DensityPrior = field(metadata=STATIC)
    dim: int = field(metadata=STATIC)
    sites: Sites

    def get_mixture(
        self, draw: Int[Array, ""], columns: Int[Array, " selected"] | None
    ) -> CovariateMixture:
        """Return the density of `columns`, or of all columns if None, in the draw `draw`."""
        joint = self.prior.make_joint({name: a[draw] for name, a in self.sites.items()}, self.dim)
        return CovariateMixture.from_joint(joint if columns is None else joint.select(columns))
