"""HMC for one column's margin under the link, with the margin's own labels summed out."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions.transforms import ExpTransform, IdentityTransform
from numpyro.handlers import block, substitute
from numpyro.infer.util import log_density

from bnpcopula.distributions import Margin
from bnpcopula.distributions.link import ColumnConditional, Link
from bnpcopula.distributions.margins import Scores, compute_row_scores
from bnpcopula.inference import hmc, sticks
from bnpcopula.inference.info import UpdateInfo
from bnpcopula.inference.knots import Knots
from bnpcopula.inference.latent import Rows
from bnpcopula.inference.prior import Sites
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.numerics import draws
from bnpcopula.numerics.stacking import replace_column, select_column

SurrogateLogLikelihood = Callable[[Scores], Array]

_LEAPFROG_STEPS = 8
TRANSFORMS = {"margin_means": IdentityTransform()} | {
    f"margin_{name}": ExpTransform() for name in ("concentration", "sticks", "rate", "precisions")
}


class MarginStep(NamedTuple):
    sites: Sites
    scores: Scores
    cache: Any


class ColumnLikelihood(Protocol):
    """The log likelihood of the rows, as a function of one column's scores."""

    def make_surrogate(self, knots: Knots) -> SurrogateLogLikelihood:
        """Return an approximate log likelihood, as a function of the scores at `knots`."""

    def compute_log_ratio(self, current: Scores, proposed: Scores) -> tuple[Array, Any]:
        """Return the exact log likelihood of `proposed` minus `current`, and the updated cache."""


class FixedComponentLikelihood(NamedTuple):
    """The `ColumnLikelihood` of any link, given its components and the labels."""

    conditional: ColumnConditional
    weights: Float[Array, " obs"]

    def make_surrogate(self, knots: Knots) -> SurrogateLogLikelihood:
        """Return the interpolated log likelihood, as a function of the scores at `knots`."""
        coefficients = knots.compress(self.conditional.with_jacobian * self.weights)[:, 0]
        return lambda scores: (coefficients * self.conditional.terms(scores)).sum()

    def compute_log_ratio(self, current: Scores, proposed: Scores) -> tuple[Array, None]:
        """Return the log likelihood of `proposed` minus that of `current`, and no cache."""
        before, after = (self.conditional.log_likelihood(scores) for scores in (current, proposed))
        return self.weights @ (after - before), None


def make_margin(prior: MarginPrior, sites: Sites) -> Margin:
    """Return the margin at the values in `sites`."""
    return block(substitute(prior.sample, sites))()


def compute_mass(prior: MarginPrior, sites: Sites, counts: Float[Array, "*dim component"]) -> Sites:
    """Return each coordinate's log posterior curvature, given labels with these `counts`.

    Columns stacked on the first axis of the counts share their atoms.
    """
    sticks, stick_counts = sites["margin_sticks"], counts[..., :-1]
    tail_counts = counts @ jnp.tri(prior.size, prior.size - 1, -1)
    # The variance, over the labels, of the slope of their log weight in the log of a stick.
    slope = sticks * jnp.exp(-sticks) / -jnp.expm1(-sticks)
    mean_correction = (stick_counts * slope - tail_counts * sticks) ** 2 / counts.sum(
        axis=-1, keepdims=True
    )
    pooled_counts = counts.reshape(-1, prior.size).sum(axis=0)
    return {
        "margin_concentration": jnp.full(counts.shape[:-1], prior.concentration_shape + prior.size),
        "margin_rate": jnp.array(1 + prior.precision_shape * prior.size),
        "margin_sticks": 1 + stick_counts * slope**2 + tail_counts * sticks**2 - mean_correction,
        "margin_precisions": prior.precision_shape + pooled_counts / 2,
        "margin_means": prior.mean_scale**-2 + pooled_counts * sites["margin_precisions"],
    }


def propose_margin(
    key: PRNGKeyArray,
    prior: MarginPrior,
    sites: Sites,
    values: Float[Array, " obs"],
    total_weight: Float[Array, ""],
    scores: Scores,
    likelihood: ColumnLikelihood,
    edges: Float[Array, " edge"],
    step_size: Float[Array, ""],
) -> tuple[MarginStep, hmc.Proposal]:
    """Return an HMC proposal for a column's sites, given its values, with its full log ratio.

    The gradients are computed at knots, so a leapfrog step costs the same for any number of rows.
    The end point is accepted on the exact density.
    """
    knots = Knots.from_values(edges, values)
    surrogate = likelihood.make_surrogate(knots)

    target = hmc.Target(
        TRANSFORMS,
        log_prior=lambda trial_sites: log_density(prior.sample, (), {}, trial_sites)[0],
        surrogate_log_likelihood=lambda trial_sites: surrogate(
            make_margin(prior, trial_sites).scores(knots.points)
        ),
        mass=lambda trial_sites: compute_mass(
            prior, trial_sites, total_weight * jnp.exp(make_margin(prior, trial_sites).log_weights)
        ),
    )
    proposal = hmc.propose(key, target, sites, step_size, _LEAPFROG_STEPS)
    proposed = compute_row_scores(make_margin(prior, proposal.sites), values)
    likelihood_log_ratio, cache = likelihood.compute_log_ratio(scores, proposed)
    return MarginStep(proposal.sites, proposed, cache), proposal._replace(
        log_ratio=proposal.log_ratio + likelihood_log_ratio
    )


class MarginCoupling(Protocol):
    """The interface of a link for the margins' updates. It may integrate out the link's sites."""

    def make_cache(self, scores: Float[Array, "dim obs"]) -> Any:
        """Return the statistics of the rows that pass from one column's update to the next."""

    def get_likelihood(
        self, scores: Float[Array, "dim obs"], cache: Any, index: Array
    ) -> ColumnLikelihood:
        """Return the log likelihood as a function of the scores of the column `index`."""

    def sample_link_sites(self, key: PRNGKeyArray, cache: Any) -> Sites:
        """Return a draw of the sites that were integrated out, given the final `cache`."""


class FixedLinkCoupling(NamedTuple):
    """The `MarginCoupling` of any link, which holds its components and the `labels` fixed."""

    link: Link
    labels: Int[Array, " obs"]
    weights: Float[Array, " obs"]

    def make_cache(self, scores: Array) -> None:
        """Return None, since this coupling caches no statistics."""
        return None

    def get_likelihood(self, scores: Array, cache: None, index: Array) -> ColumnLikelihood:
        """Return the log likelihood as a function of the scores of the column `index`."""
        conditional = self.link.column_conditional(scores, self.labels, index)
        return FixedComponentLikelihood(conditional, self.weights)

    def sample_link_sites(self, key: PRNGKeyArray, cache: None) -> Sites:
        """Return no sites, since none is integrated out."""
        return {}


def update_margins(
    key: PRNGKeyArray,
    prior: MarginPrior,
    coupling: MarginCoupling,
    sites: Sites,
    rows: Rows,
    weights: Array,
    tuning: hmc.Tuning,
) -> tuple[Sites, Rows, UpdateInfo]:
    """Update each column's margin in turn, given the values and the labels.

    Returns:
        The new sites, the rows with their new scores, and the outcome for each column.
    """
    key_columns, key_link = jax.random.split(key)
    stacked = {name: value for name, value in sites.items() if name.startswith(prior.prefix)}

    def update_column(
        carry: tuple[Scores, Any], index: Array
    ) -> tuple[tuple, tuple[Sites, UpdateInfo]]:
        scores, cache = carry
        key_order, key_proposal, key_accept = jax.random.split(
            jax.random.fold_in(key_columns, index), 3
        )
        column_sites, _ = sticks.reorder(key_order, prior, select_column(stacked, index))
        values, column_scores, edges, step_size = select_column(
            (rows.values, scores, *tuning[:2]), index
        )
        likelihood = coupling.get_likelihood(scores.value, cache, index)
        proposed, proposal = propose_margin(
            key_proposal,
            prior,
            column_sites,
            values,
            weights.sum(),
            column_scores,
            likelihood,
            edges,
            step_size,
        )
        is_accepted = draws.accept(key_accept, proposal.log_ratio)
        current = MarginStep(column_sites, column_scores, cache)
        column_sites, column_scores, cache = draws.choose(is_accepted, proposed, current)
        info = proposal.make_info(is_accepted, step_size)
        return (replace_column(scores, index, column_scores), cache), (column_sites, info)

    initial = rows.scores, coupling.make_cache(rows.scores.value)
    (scores, cache), (margin_sites, info) = jax.lax.scan(
        update_column, initial, jnp.arange(len(rows.values))
    )
    sites = sites | margin_sites | coupling.sample_link_sites(key_link, cache)
    return sites, rows._replace(scores=scores), info
