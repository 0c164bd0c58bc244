"""The NumPyro model of copula regression with a partition of each covariate for each response."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float, Int
from numpyro.handlers import block, scale, substitute

from bnpcopula.data.cells import Cells
from bnpcopula.data.design import Design
from bnpcopula.distributions import Joint, NormalLink
from bnpcopula.distributions.grouped import Atoms, GroupedMargin
from bnpcopula.distributions.partition import LevelPartition
from bnpcopula.errors import InputError
from bnpcopula.inference.prior import Axes, Draws, Prior, Sites, TruncatedPrior
from bnpcopula.models.links.normal.prior import count_prior_rows
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.models.observation import observe_cells
from bnpcopula.models.regression.groups import Groups

FEATURE_SCALES = np.array([1.0, 0.8, 0.4, 0.3])


def compute_features(means: Float[Array, " component"]) -> Float[Array, "component feature"]:
    """Return smooth, bounded functions of `means`: roughly a shift, a spread and two shapes."""
    t = 4 * jnp.tanh(means / 4)
    return jnp.column_stack([t, jnp.cos(0.8 * t), jnp.sin(1.5 * t), jnp.cos(2 * t)])


def compute_tilted_log_weights(
    log_base: Float[Array, " component"],
    means: Float[Array, " component"],
    tilts: Float[Array, "group feature"],
) -> Float[Array, "component group"]:
    """Return normalised log weights, w_k proportional to base_k exp(features(mean_k) . tilt)."""
    return jax.nn.log_softmax(log_base[:, None] + compute_features(means) @ tilts.T, axis=0)


@dataclass(frozen=True, kw_only=True)
class AtomPrior(MarginPrior):
    """The atoms that all responses share, and each response's stick-breaking base over them."""

    concentration_rate: float = 1.0

    truncation_sizes = (16, 32)
    remainder_limit = 0.1


@dataclass(frozen=True, kw_only=True)
class TensorPrior(TruncatedPrior):
    """The partitions, and the core tensor: one tilt of the base for each group::

        precision_j ~ Gamma(tilt_shape, (tilt_shape - 1) (tilt_scale FEATURE_SCALES_j)^2)
        tilt_mj     ~ N(0, 1 / precision_j)

    Partitions under which more than `truncation` groups hold data have no probability.
    """

    inclusion: float = 0.5
    tilt_scale: float = 1.0
    tilt_shape: float = 3.0

    prefix = "tensor"
    truncation_sizes = (64, 256, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inclusion >= 1 or self.tilt_shape <= 1:
            raise InputError(
                "inclusion must be below 1, and tilt_shape above 1, "
                f"not inclusion={self.inclusion} and tilt_shape={self.tilt_shape}."
            )

    def check_truncation(self, draws: Draws) -> str | None:
        """Return a message if a response has more than `size` / 2 groups, or else None."""
        max_groups = draws["groups"].max()  # a split can double the number of groups
        return f"a response has {max_groups} groups" if 2 * max_groups > self.size else None

    def make_precision_prior(self) -> dist.Gamma:
        """Return the Gamma prior of the tilts' precision for each feature."""
        variances = (self.tilt_scale * FEATURE_SCALES) ** 2
        return dist.Gamma(self.tilt_shape, (self.tilt_shape - 1) * variances)


class Parameters(NamedTuple):
    """The continuous parameters, stacked by response."""

    log_base: Float[Array, "dim component"]
    atoms: Atoms
    tilts: Float[Array, "dim group feature"]
    link: NormalLink

    @property
    def log_weights(self) -> Float[Array, "dim component group"]:
        return jax.vmap(compute_tilted_log_weights)(self.log_base, self.atoms.means, self.tilts)

    def make_joint(self, groups: Int[Array, "dim obs"]) -> Joint:
        """Return the density of rows that belong to `groups`."""
        return Joint(GroupedMargin(self.log_weights, self.atoms, groups), self.link)


@dataclass(frozen=True)
class RegressionPrior(Prior):
    """The prior of a copula regression. Levels of the covariates in `apart` never merge."""

    covariates: tuple[str, ...]
    apart: tuple[str, ...]
    atoms: AtomPrior
    tensor: TensorPrior

    derived_axes = {"groups": ("column",), "group_codes": ("column", "tensor_group")}  # noqa: RUF012

    @property
    def axes(self) -> Axes:
        return self.atoms.axes | {
            "margin_concentration": ("column",),
            "margin_sticks": ("column", "margin_stick"),
            "tilt_precisions": ("column", "feature"),
            "tilts": ("column", "tensor_group", "feature"),
            "partitions": ("column", "covariate", "level"),
            "correlation_root": ("column", "other_column"),
        }

    def make_partition_prior(self, exists: Bool[Array, "covariate level"]) -> LevelPartition:
        """Return the prior of one response's partitions. `exists` marks each covariate's levels."""
        apart = [name in self.apart for name in self.covariates] or [False]
        return LevelPartition(self.tensor.inclusion, exists, jnp.array(apart))

    def sample_link(self, dim: int) -> NormalLink:
        """Declare the correlation matrix as a NumPyro site, and return its Gaussian copula.

        Up to five responses, the prior of the correlation matrix is uniform.
        """
        if dim > 1:
            prior = dist.LKJCholesky(dim, 1 + count_prior_rows(dim) / 2)
        else:
            prior = dist.Delta(jnp.ones((1, 1)), event_dim=2)
        whitening = jax.scipy.linalg.solve_triangular(
            numpyro.sample("correlation_root", prior), jnp.eye(dim), lower=True
        )
        return NormalLink(jnp.zeros(1), jnp.zeros((1, dim)), (whitening.T @ whitening)[None])

    def sample(self, dim: int, limits: Float[Array, "dim 2"] | None) -> Parameters:
        """Declare the continuous parameters as NumPyro sites, and return them."""
        means, scales = (jnp.tile(shared, (dim, 1)) for shared in self.atoms.sample_atoms())
        with numpyro.plate("column", dim):
            log_base = self.atoms.sample_log_weights()
            precisions = numpyro.sample(
                "tilt_precisions", self.tensor.make_precision_prior().to_event(1)
            )
            scales_by_group = jnp.repeat(precisions[:, None] ** -0.5, self.tensor.size, axis=1)
            tilts = numpyro.sample("tilts", dist.Normal(0, scales_by_group).to_event(2))
        return Parameters(log_base, Atoms(means, scales, limits), tilts, self.sample_link(dim))

    def make_parameters(self, sites: Sites, limits: Float[Array, "dim 2"] | None) -> Parameters:
        """Return the continuous parameters at the values in `sites`."""
        return block(substitute(self.sample, sites))(len(sites["tilts"]), limits)

    def find_groups(self, partitions: Int[Array, "dim covariate level"], design: Design) -> Groups:
        """Return the groups that hold data under `partitions`, stacked by response."""
        return jax.lax.map(
            partial(Groups.from_partitions, design=design, size=self.tensor.size), partitions
        )

    def numpyro_model(self, data: Cells) -> None:
        """Declare the model of cells that have a `design`. The atoms' labels are summed out.

        The site `values` is latent, and is confined to the cells' intervals.
        """
        (dim, row_count), design = data.lower.shape, data.regressors
        parameters = self.sample(dim, design.limits)
        with numpyro.plate("column", dim):
            partitions = numpyro.sample(
                "partitions", self.make_partition_prior(design.exists).to_event(1)
            )
        groups = self.find_groups(partitions, design)
        numpyro.factor("truncation", jnp.log(groups.used.max() <= self.tensor.size))
        with numpyro.plate("obs", row_count), scale(scale=data.weights):
            joint = parameters.make_joint(groups.of_combination[:, design.rows])
            observe_cells(joint, data)
