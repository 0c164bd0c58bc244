"""The three models of a joint density."""

from functools import wraps
from typing import Any, ClassVar

from bnpcopula.errors import InputError
from bnpcopula.estimators.model import Model
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.density.variational import STEPS, VariationalOptimiser
from bnpcopula.models.links.bernstein.prior import BernsteinLinkPrior
from bnpcopula.models.links.normal.prior import NormalLinkPrior
from bnpcopula.models.links.prior import LinkPrior
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.results.density import DensityFit

DENSITY_MODELS: dict[str, type[DensityModel]] = {}

_MIN_LARGE_TABLE_ROWS = 50_000


class DensityModel(Model[DensityPrior, DensityFit]):
    """An immutable model of a table's joint density.

    A subclass that sets `default_link` to a `LinkPrior` is a new model.

    Args:
        link: the link's prior.
        margins: the prior of each margin, in a model that has them.
        link_options: fields of the link's prior to change, such as `truncation`.
    """

    fit_type = DensityFit
    default_link: ClassVar[LinkPrior]
    default_margins: ClassVar[MarginPrior | None] = MarginPrior()
    _link_size_offset: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        """Register the model under its class name, by which `load` finds it."""
        super().__init_subclass__()
        if getattr(DENSITY_MODELS.get(cls.__name__), "__module__", None) == __name__:
            raise InputError(f"{cls.__name__} is one of the package's models: choose another name.")
        DENSITY_MODELS[cls.__name__] = cls

    def __init__(
        self,
        *,
        link: LinkPrior | None = None,
        margins: MarginPrior | None = None,
        **link_options: Any,
    ) -> None:
        if self.default_margins is not None:
            margins = self._build_part("margins", margins, self.default_margins)
        elif margins is not None:
            raise InputError(f"{type(self).__name__} has no margins to set.")
        link = self._build_part("link", link, self.default_link, **link_options)
        super().__init__(DensityPrior(link, margins))

    @property
    def link(self) -> LinkPrior:
        """The prior of the link."""
        return self.prior.link

    @property
    def margins(self) -> MarginPrior | None:
        """The prior of each margin, or None for a model without margins."""
        return self.prior.margins

    @wraps(DensityPrior.numpyro_model)
    def numpyro_model(self, *arguments: Any, **options: Any) -> None:
        self.prior.numpyro_model(*arguments, **options)

    @property
    def truncation(self) -> int | None:
        """The link's number of components, or None if a fit is to choose it."""
        return self.link.truncation

    def _make_optimiser(self, steps: int | None, row_count: int) -> VariationalOptimiser:
        """Return the variational optimiser, with truncations that depend on `row_count`.

        An optimisation cannot grow its truncations, so a large table starts at the next entry of
        `truncation_sizes`.
        """
        size_index = int(row_count >= _MIN_LARGE_TABLE_ROWS)
        size_indices = {"margins": size_index, "link": size_index + self._link_size_offset}
        sizes = {
            name: part.truncation or part.truncation_sizes[size_indices[name]]
            for name, part in self.prior.parts.items()
        }
        return VariationalOptimiser(self.prior.replace_sizes(sizes), steps=steps or STEPS)


class NormalMixture(DensityModel):
    """A Dirichlet process mixture of multivariate normals."""

    default_link = NormalLinkPrior()
    default_margins = None


class BernsteinGaussian(DensityModel):
    """A random Bernstein link on Dirichlet process normal margins (Burda and Prokhorov)."""

    default_link = BernsteinLinkPrior()
    _link_size_offset = 1  # product components need a larger truncation to model dependence


class GaussianCopulaMixture(DensityModel):
    """Dirichlet process normal margins, linked by a mixture of normals on their normal scores."""

    default_link = NormalLinkPrior()
