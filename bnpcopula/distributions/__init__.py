"""Pure densities, cdfs and samplers. `Joint` and the links are NumPyro distributions."""

from bnpcopula.distributions.bernstein_link import BernsteinLink
from bnpcopula.distributions.grouped import Atoms, GroupedMargin
from bnpcopula.distributions.joint import Joint
from bnpcopula.distributions.kernels import Kernels
from bnpcopula.distributions.link import ColumnConditional, Link, point_cells
from bnpcopula.distributions.margins import Margin, NoMargin
from bnpcopula.distributions.normal_link import NormalLink
from bnpcopula.distributions.partition import LevelPartition
from bnpcopula.numerics.special import normal_log_density, normal_ratio

__all__ = [
    "Atoms",
    "BernsteinLink",
    "ColumnConditional",
    "GroupedMargin",
    "Joint",
    "Kernels",
    "LevelPartition",
    "Link",
    "Margin",
    "NoMargin",
    "NormalLink",
    "normal_log_density",
    "normal_ratio",
    "point_cells",
]
