"""Each update's conditional has the log ratios of the NumPyro model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density

from bnpcopula.data.cells import Cells
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.inference import sticks
from bnpcopula.inference.knots import Knots
from bnpcopula.models.links.bernstein import updates as bernstein_link
from bnpcopula.models.links.components import sum_statistics
from bnpcopula.models.links.normal import conjugate
from bnpcopula.models.links.normal.collapsed_margins import CollapsedLikelihood
from tests.support import make_keys, make_tiny_models, sample_prior_sites

pytestmark = pytest.mark.usefixtures("float64")

MODELS = make_tiny_models()
LABELS = np.array([0, 2, 1, 0, 2, 0])


@functools.cache
def compile_model(model, dim):
    infinity = np.full((len(LABELS), dim), np.inf)
    cells = Cells.from_bounds(-infinity, infinity)
    sample_sites = jax.jit(lambda key: sample_prior_sites(model, key, shape=infinity.shape))
    return sample_sites, jax.jit(
        lambda sites: log_density(model.numpyro_model, (cells,), {}, sites)[0]
    )


class Case:
    """Two prior draws of a model's sites, in which every component is occupied."""

    def __init__(self, name, dim=2):
        sample_sites, self.log_joint = compile_model(MODELS[name], dim)
        self.model, self.link = MODELS[name], MODELS[name].link
        self.sites, self.other_sites = (
            sample_sites(make_keys(2)[0]) | {"labels": LABELS},
            sample_sites(make_keys(2)[1]),
        )
        self.joint = self.model.prior.make_joint(self.sites, dim)
        self.scores = compute_column_scores(self.joint.margins, self.sites["values"].T)
        self.sums = sum_statistics(
            self.model.link, self.scores.value, jnp.array(LABELS), jnp.ones(len(LABELS))
        )

    def check(self, compute_conditional, **changes):
        """Assert that `changes` shift `compute_conditional` and the log joint equally."""
        changed_sites = self.sites | changes
        expected = float(self.log_joint(changed_sites) - self.log_joint(self.sites))
        assert abs(expected) > 1e-3
        assert float(
            np.sum(compute_conditional(changed_sites) - compute_conditional(self.sites))
        ) == pytest.approx(expected, 1e-7)

    def check_sites(self, compute_conditional, *names):
        self.check(compute_conditional, **{name: self.other_sites[name] for name in names})


every_model = pytest.mark.parametrize("name", MODELS)
normal_links = pytest.mark.parametrize(("name", "dim"), [("normal", 8), ("gaussian-link", 2)])


@every_model
def test_labels(name):
    case = Case(name)
    logits = case.joint.link.log_responsibilities(case.scores.value)
    case.check(lambda sites: logits[sites["labels"], np.arange(6)], labels=LABELS[::-1].copy())


@every_model
def test_sticks_and_concentration(name):
    case = Case(name)
    counts = case.sums[:, 0]
    beta = sticks.make_stick_conditional(counts, case.sites["link_concentration"])
    case.check_sites(
        lambda sites: beta.log_prob(-jnp.expm1(-sites["link_sticks"])) - sites["link_sticks"],
        "link_sticks",
    )
    gamma = sticks.make_concentration_conditional(case.link, case.sites["link_sticks"], counts)
    case.check_sites(
        lambda sites: gamma.log_prob(sites["link_concentration"]), "link_concentration"
    )


@normal_links
def test_normal_components(name, dim):
    case = Case(name, dim)
    moments = conjugate.unpack_moments(case.sums, len(case.scores.value))
    (dof, rate), centre, weight = conjugate.make_component_conditional(
        case.link, case.sites, moments
    )

    def compute_conditional(sites):
        precisions = sites["link_precisions"]
        mean = dist.MultivariateNormal(centre, precision_matrix=weight[:, None, None] * precisions)
        wishart = dist.Wishart(dof, rate_matrix=rate)
        return wishart.log_prob(precisions) + mean.log_prob(sites["link_means"])

    case.check_sites(compute_conditional, "link_precisions", "link_means")


@pytest.mark.parametrize("column", [0, 1])
def test_the_evidence_and_the_margins_with_the_components_integrated_out(column):
    """p(rows) is the joint density divided by the components' conditional, at any components."""
    case, weights = Case("gaussian-link"), jnp.ones(len(LABELS))
    changed_sites = case.sites | {"values": case.sites["values"].at[:, column].multiply(0.6)}

    def compute_collapsed_terms(sites):
        scores = compute_column_scores(case.joint.margins, sites["values"].T)
        moments = conjugate.sum_moments(case.link, scores.value, jnp.array(LABELS), weights)
        (dof, rate), centre, weight = conjugate.make_component_conditional(
            case.link, sites, moments
        )
        precisions = sites["link_precisions"]
        mean = dist.MultivariateNormal(centre, precision_matrix=weight[:, None, None] * precisions)
        log_conditional = dist.Wishart(dof, rate_matrix=rate).log_prob(precisions)
        expected = (
            case.log_joint(sites) - (log_conditional + mean.log_prob(sites["link_means"])).sum()
        )
        evidence = (
            conjugate.log_evidence(case.link, sites, moments).sum() + scores.log_jacobian.sum()
        )
        return expected, evidence, moments, jax.tree.map(lambda a: a[column], scores)

    before, after = compute_collapsed_terms(case.sites), compute_collapsed_terms(changed_sites)
    arguments = before[2], case.scores.value, jnp.array(LABELS), weights, column
    likelihood = CollapsedLikelihood(case.link, case.sites, *arguments)
    log_ratio, moments = likelihood.compute_log_ratio(before[3], after[3])
    np.testing.assert_allclose(moments, after[2], atol=1e-12)
    # With a bin for each row, the knots are the rows, and the surrogate is exact.
    x = case.sites["values"][:, column]
    knots, margin = (
        Knots.from_values(jnp.sort(x), x),
        jax.tree.map(lambda a: a[column], case.joint.margins),
    )
    surrogate_values = [
        likelihood.make_surrogate(knots)(margin.scores(factor * knots.points))
        for factor in (1, 0.6)
    ]
    log_ratios = [log_ratio, after[1] - before[1], surrogate_values[1] - surrogate_values[0]]
    np.testing.assert_allclose(log_ratios, after[0] - before[0], rtol=1e-6)


@normal_links
def test_normal_hyperparameters(name, dim):
    case, occupied = Case(name, dim), jnp.ones(3, bool)
    dof, rate = conjugate.make_scatter_conditional(case.link, case.sites, occupied)
    wishart = dist.Wishart(dof, rate_matrix=rate)
    case.check_sites(lambda sites: wishart.log_prob(sites["link_scatter"]), "link_scatter")
    gamma = conjugate.make_shrinkage_conditional(case.link, case.sites, occupied)
    case.check_sites(lambda sites: gamma.log_prob(sites["link_shrinkage"]), "link_shrinkage")


@pytest.mark.parametrize("name", ["bernstein", "bernstein-column"])
def test_orders_and_ranks(name):
    case = Case(name)
    sums = bernstein_link.unpack_log_sums(case.sums)

    def compute_conditional(sites):
        orders = jnp.atleast_2d(sites["link_degrees"]) + 1
        ranks = jax.nn.log_softmax(bernstein_link.compute_rank_logits(case.link, sums, orders))
        log_rank_probabilities = jnp.take_along_axis(
            ranks, sites["link_ranks"][..., None].astype(int) - 1, axis=-1
        )
        return (
            bernstein_link.compute_order_logits(case.link, sums, orders[None]).sum()
            + log_rank_probabilities.sum()
        )

    case.check_sites(compute_conditional, "link_degrees", "link_ranks")


@every_model
@pytest.mark.parametrize("column", [0, 1])
def test_latent_values_and_margins(name, column):
    case = Case(name)
    column_conditional = case.joint.link.column_conditional(case.scores.value, LABELS, column)

    def compute_conditional(sites):
        scores = compute_column_scores(
            case.model.prior.make_joint(sites, 2).margins, sites["values"].T
        )
        total = column_conditional.log_likelihood(jax.tree.map(lambda a: a[column], scores)).sum()
        if prior := case.model.margins:
            margin_sites = {
                site: sites[site][column] for site in sites if site.startswith("margin")
            }
            total += log_density(prior.sample, (), {}, margin_sites)[0]
        return total

    case.check(compute_conditional, values=case.sites["values"].at[:, column].add(0.2))
    if case.model.margins:
        margin_names = [site for site in case.sites if site.startswith("margin")]
        case.check(
            compute_conditional,
            **{s: case.sites[s].at[column].set(case.other_sites[s][column]) for s in margin_names},
        )
