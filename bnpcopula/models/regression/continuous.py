"""Updates of the atoms, the bases, the tilts and the correlation matrix, given the partitions."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions.transforms import CorrCholeskyTransform, IdentityTransform
from numpyro.infer.util import log_density

from bnpcopula.data.cells import Cells
from bnpcopula.distributions import NormalLink
from bnpcopula.distributions.grouped import Atoms
from bnpcopula.distributions.margins import Scores, compute_column_scores
from bnpcopula.inference import hmc
from bnpcopula.inference.info import UpdateInfo
from bnpcopula.inference.knots import Knots
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sticks import draw_gamma
from bnpcopula.models.links.normal.prior import count_prior_rows
from bnpcopula.models.margins import updates as margins
from bnpcopula.models.regression.laplace import compute_knot_scores
from bnpcopula.models.regression.prior import RegressionPrior, TensorPrior
from bnpcopula.numerics import draws
from bnpcopula.numerics.chunks import RowChunk, sum_rows

_MARGIN_STEPS = 6
_CORRELATION_STEPS = 8
_TILT_INFORMATION = 0.3
"""The approximate Fisher information of one row about one coefficient of a tilt."""
_EMPTY_GROUP_MASS = 1e8
"""The mass added to the tilts of empty groups, so that HMC leaves them almost fixed."""


def compute_copula_log_likelihood(
    link: NormalLink, z: Float[Array, "dim obs"], weights: Array
) -> Array:
    """Return the terms of the weighted log density under `link` that involve the scores `z`."""
    return -(link.precisions[0] * ((z * weights) @ z.T)).sum() / 2


def draw_margins(
    key: PRNGKeyArray,
    prior: RegressionPrior,
    sites: Sites,
    link: NormalLink,
    groups: Int[Array, "dim obs"],
    values: Float[Array, "dim obs"],
    scores: Scores,
    knots: Knots,
    cells: Cells,
    step_size: Array,
) -> tuple[Sites, Scores, UpdateInfo]:
    """Return the sites, scores and outcome after an HMC step on the atoms, bases and tilts.

    The atoms' labels are summed out. The gradients use each group's scores at the knots, and the
    proposal is accepted on the exact density.
    """
    key_proposal, key_accept = jax.random.split(key)
    weights, limits, size = cells.weights, cells.regressors.limits, prior.tensor.size
    knot_weights = jax.vmap(lambda k, g: k.compress(weights[None], g, size)[0])(knots, groups)
    counts = knot_weights.sum(axis=-1, keepdims=True)

    def compute_surrogate(trial_sites: Sites) -> Array:
        parameters = prior.make_parameters(trial_sites, limits)
        tables = jax.vmap(Atoms.table)(parameters.atoms, knots.points)
        knot_scores = jax.vmap(compute_knot_scores)(tables, parameters.log_weights)

        def compute_in_chunk(chunk: RowChunk, weights: Array) -> Array:
            bins, basis, chunk_groups = chunk.slice((knots.bins, knots.basis, groups))
            z = jax.vmap(Knots.interpolate)(
                Knots(knots.points, bins, basis), knot_scores.value, chunk_groups
            )
            return compute_copula_log_likelihood(link, z, weights)

        return (knot_weights * knot_scores.log_jacobian).sum() + sum_rows(compute_in_chunk, weights)

    def compute_masses(trial_sites: Sites) -> Sites:
        atom_counts = (jnp.exp(prior.make_parameters(trial_sites, limits).log_weights) @ counts)[
            ..., 0
        ]
        tilt_masses = trial_sites["tilt_precisions"][:, None] + _TILT_INFORMATION * counts
        return margins.compute_mass(prior.atoms, trial_sites, atom_counts) | {
            "tilts": tilt_masses + _EMPTY_GROUP_MASS * (counts == 0)
        }

    def compute_log_likelihood(trial_scores: Scores) -> Array:
        return (trial_scores.log_jacobian @ weights).sum() + compute_copula_log_likelihood(
            link, trial_scores.value, weights
        )

    target = hmc.Target(
        margins.TRANSFORMS | {"tilts": IdentityTransform()},
        lambda trial_sites: log_density(prior.sample, (len(values), limits), {}, trial_sites)[0],
        compute_surrogate,
        compute_masses,
        steady=["tilts"],
    )
    proposal = hmc.propose(key_proposal, target, sites, step_size, _MARGIN_STEPS)
    proposed = compute_column_scores(
        prior.make_parameters(proposal.sites, limits).make_joint(groups).margins, values
    )
    proposal = proposal._replace(
        log_ratio=proposal.log_ratio
        + (compute_log_likelihood(proposed) - compute_log_likelihood(scores))
    )
    is_accepted = draws.accept(key_accept, proposal.log_ratio)
    sites, scores = draws.choose(is_accepted, (proposal.sites, proposed), (sites, scores))
    return sites, scores, proposal.make_info(is_accepted, step_size)


def make_precision_conditional(
    prior: TensorPrior,
    tilts: Float[Array, "dim group feature"],
    is_occupied: Bool[Array, "dim group"],
) -> dist.Gamma:
    """Return the conditional of the tilts' precisions, with the empty groups integrated out."""
    gamma, is_occupied = prior.make_precision_prior(), is_occupied[..., None]
    rate = gamma.rate + (is_occupied * tilts**2).sum(axis=1) / 2
    return dist.Gamma(
        jnp.broadcast_to(gamma.concentration + is_occupied.sum(1) / 2, rate.shape), rate
    )


def draw_precisions(
    key: PRNGKeyArray, prior: TensorPrior, tilts: Array, is_occupied: Array
) -> Sites:
    """Return a draw of the tilts' precisions, and the tilts with those of empty groups redrawn."""
    key_precisions, key_tilts = jax.random.split(key)
    precisions = draw_gamma(key_precisions, make_precision_conditional(prior, tilts, is_occupied))
    prior_tilts = jax.random.normal(key_tilts, tilts.shape) / jnp.sqrt(precisions[:, None])
    return {
        "tilt_precisions": precisions,
        "tilts": jnp.where(is_occupied[..., None], tilts, prior_tilts),
    }


def draw_correlation(
    key: PRNGKeyArray,
    prior: RegressionPrior,
    sites: Sites,
    z: Float[Array, "dim obs"],
    weights: Float[Array, " obs"],
    step_size: Array,
) -> tuple[Sites, UpdateInfo]:
    """Return the sites and outcome after an HMC step on the correlation matrix, given `z`."""
    dim, name = len(z), "correlation_root"
    if dim == 1:
        return sites, UpdateInfo.from_outcome(1, 0)._replace(step_size=step_size)
    key_proposal, key_accept = jax.random.split(key)
    scatter, total_weight = (z * weights) @ z.T, weights.sum()

    def compute_log_likelihood(trial_sites: Sites) -> Array:
        precision = handlers.block(handlers.substitute(prior.sample_link, trial_sites))(
            dim
        ).precisions[0]
        return (
            -total_weight * jnp.log(jnp.diag(trial_sites[name])).sum()
            - (precision * scatter).sum() / 2
        )

    target = hmc.Target(
        {name: CorrCholeskyTransform()},
        lambda trial_sites: log_density(prior.sample_link, (dim,), {}, trial_sites)[0],
        compute_log_likelihood,
        lambda _: {
            name: jnp.full(dim * (dim - 1) // 2, total_weight + dim + count_prior_rows(dim))
        },
        steady=[name],
    )
    proposal = hmc.propose(key_proposal, target, sites, step_size, _CORRELATION_STEPS)
    log_ratio = proposal.log_ratio + (
        compute_log_likelihood(proposal.sites) - compute_log_likelihood(sites)
    )
    is_accepted = draws.accept(key_accept, log_ratio)
    info = proposal._replace(log_ratio=log_ratio).make_info(is_accepted, step_size)
    return draws.choose(is_accepted, proposal.sites, sites), info
