"""The regression's updates, against enumeration and against its NumPyro model."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

from bnpcopula.data.cells import Cells
from bnpcopula.data.design import Design
from bnpcopula.distributions import Atoms, GroupedMargin, LevelPartition, NormalLink
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.distributions.partition import to_canonical
from bnpcopula.inference.knots import Knots, compute_bin_edges
from bnpcopula.models.regression import continuous
from bnpcopula.models.regression.groups import Groups
from bnpcopula.models.regression.partitions import Response, ResponseState, draw_partitions
from bnpcopula.models.regression.prior import compute_features, compute_tilted_log_weights
from bnpcopula.numerics.keys import make_key
from tests.support import (
    Z_LIMIT,
    assert_frequencies,
    estimate_chain_mean,
    make_keys,
    make_tiny_design,
    make_tiny_regression,
    sample_prior_sites,
)

pytestmark = pytest.mark.usefixtures("float64")


def enumerate_partitions(levels, width):
    labels = jnp.array(list(itertools.product(range(levels), repeat=levels)))
    return np.pad(np.unique(to_canonical(labels), axis=0), ((0, 0), (0, width - levels)))


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_the_partition_prior_sums_to_one_and_includes_at_one_rate(levels):
    prior, partitions = LevelPartition(0.3, np.arange(6) < levels), enumerate_partitions(levels, 6)
    probabilities = np.exp(prior.log_prob(partitions))
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities[0] == pytest.approx(0.7 if levels > 1 else 1)
    samples = np.array(jax.jit(lambda key: prior.sample(key, (30_000,)))(make_keys(1)[0]))
    assert_frequencies((samples[:, None] == partitions).all(axis=2).argmax(axis=1), probabilities)


def test_groups_are_the_observed_combinations_of_blocks():
    rng = np.random.default_rng(0)
    levels = rng.integers(10, size=(300, 20))
    blocks = to_canonical(rng.integers(3, size=(20, 10)) * (np.arange(20) % 7 == 0)[:, None])
    design, merged = Design.from_levels(levels, [10] * 20), np.array(blocks)[np.arange(20), levels]
    groups = Groups.from_partitions(blocks, design, 64)
    group_indices = np.array(groups.of_combination[design.rows])
    np.testing.assert_array_equal(
        group_indices[:, None] == group_indices, (merged[:, None] == merged).all(axis=2)
    )
    assert groups.used == len(np.unique(merged, axis=0))
    assert Groups.from_partitions(blocks, design, 8).used == 9


def test_the_partition_posterior_matches_enumeration():
    """There are two covariates and a copula. Monte Carlo integrates out each group's tilt."""
    rng = np.random.default_rng(0)
    levels = np.array(list(itertools.product(range(2), range(3)))).repeat(3, axis=0)
    values = 0.7 * rng.normal(size=18) + 0.9 * (levels[:, 1] == 2) - 0.4 * levels[:, 0]
    other_scores = 0.6 * values + 0.6 * rng.normal(size=18)
    means, scales = np.array([-1.2, -0.2, 0.5, 1.4]), np.array([0.6, 0.5, 0.4, 0.7])
    log_base, precisions = np.log([0.2, 0.3, 0.3, 0.2]), np.array([0.7, 1.5, 4.0, 9.0])
    design = jax.device_put(Design.from_levels(levels, [2, 3]))
    prior = LevelPartition(0.5, design.exists, np.zeros(2, bool))

    tilts = rng.normal(size=(200_000, 4)) / precisions**0.5
    weights = special.softmax(log_base + tilts @ np.array(compute_features(means)).T, axis=1)
    f, u = (weights @ g(values[:, None], means, scales).T for g in (stats.norm.pdf, stats.norm.cdf))
    z = stats.norm.ppf(u)
    likelihoods = f * stats.norm.pdf(z, 0.6 * other_scores, 0.8) / stats.norm.pdf(z)
    states = np.array(
        list(itertools.product(enumerate_partitions(2, 3), enumerate_partitions(3, 3)))
    )
    exact = np.exp(np.array(prior.log_prob(states)).sum(axis=1))
    for index, blocks in enumerate(states):
        groups = blocks[[0, 1], levels] @ [3, 1]
        exact[index] *= np.prod([likelihoods[:, groups == g].prod(1).mean() for g in set(groups)])

    link = NormalLink(
        jnp.zeros(1), jnp.zeros((1, 2)), jnp.linalg.inv(np.array([[[1, 0.6], [0.6, 1]]]))
    )
    conditional = link.column_conditional(
        jnp.stack([other_scores, other_scores]), jnp.zeros(18, int), 0
    )
    atoms, values = Atoms(jnp.array(means), jnp.array(scales), None), jnp.array(values)
    # Coarse knots, so that the exact acceptance step corrects a substantial error.
    knots = Knots.from_values(compute_bin_edges(values, 2), values)
    response_data = Response(
        log_base, atoms, jnp.array(precisions), values, jnp.ones(18), knots, conditional
    )
    scores = GroupedMargin(
        compute_tilted_log_weights(log_base, means, jnp.zeros((6, 4))), atoms, jnp.zeros(18, int)
    )
    start = ResponseState(jnp.zeros((2, 3), jnp.int32), jnp.zeros((6, 4)), scores.scores(values))

    def step(state, key):
        new_state = draw_partitions(key, prior, design, response_data, state)
        return new_state, new_state.blocks

    _, samples = jax.lax.scan(step, start, jax.random.split(make_key(0), 3000))
    mean, error = estimate_chain_mean(
        (np.array(samples)[None, 50:, None] == states).all(axis=(3, 4))
    )
    np.testing.assert_array_less(np.abs(mean - exact / exact.sum()), Z_LIMIT * error)


def test_conditionals_have_the_log_ratios_of_the_model():
    model, infinity = make_tiny_regression(), np.full((5, 2), np.inf)
    cells = Cells.from_bounds(
        -infinity, infinity, design=make_tiny_design(np.array([[-1, 2.0]] * 2))
    )
    current, proposed = map(
        jax.jit(lambda key: sample_prior_sites(model, key, data=cells)), make_keys(2)
    )
    log_joint = jax.jit(lambda sites: log_density(model.numpyro_model, (cells,), {}, sites)[0])

    @jax.jit
    def compute_conditionals(sites):
        joint = model.make_sampler().make_joint(sites, cells)
        scores = compute_column_scores(joint.margins, sites["values"].T)
        first = joint.link.column_conditional(scores.value, jnp.zeros(5, int), 0)
        copula = continuous.compute_copula_log_likelihood(joint.link, scores.value, cells.weights)
        gamma = continuous.make_precision_conditional(
            model.tensor, sites["tilts"], jnp.ones((2, 5), bool)
        )
        prior = log_density(model.prior.sample, (2, cells.design.limits), {}, sites)[0]
        response = first.log_likelihood(jax.tree.map(lambda a: a[0], scores)).sum()
        return {
            "response": prior
            + model.prior.make_partition_prior(cells.design.exists)
            .log_prob(sites["partitions"])
            .sum()
            + response,
            "margins": prior + scores.log_jacobian.sum() + copula,
            "precisions": gamma.log_prob(sites["tilt_precisions"]).sum(),
        }

    changes = {
        "response": {
            name: current[name].at[0].set(proposed[name][0]) for name in ("partitions", "tilts")
        },
        "margins": {
            name: proposed[name] for name in proposed if name.startswith(("margin", "tilts"))
        },
        "precisions": {"tilt_precisions": proposed["tilt_precisions"]},
    }
    for update, change in changes.items():
        ratio = (
            compute_conditionals(current | change)[update] - compute_conditionals(current)[update]
        )
        assert float(ratio) == pytest.approx(
            float(log_joint(current | change) - log_joint(current)), 1e-7
        )


def test_a_grouped_margin_is_a_mixture_of_truncated_normals():
    weights, x = np.array([[0.2, 0.9], [0.8, 0.1]]), np.array([-0.999, 0.3, 0.3, 1.49])
    means, scales, groups = np.array([-1.5, 0.6]), np.array([0.7, 0.4]), np.array([0, 0, 1, 1])
    margin = GroupedMargin(jnp.log(weights), Atoms(means, scales, jnp.array([-1, 1.5])), groups)
    atoms = stats.truncnorm((-1 - means) / scales, (1.5 - means) / scales, means, scales)
    f, u = ((g(x[:, None]) * weights.T[groups]).sum(axis=1) for g in (atoms.pdf, atoms.cdf))
    scores = jax.jit(GroupedMargin.scores)(margin, x)
    np.testing.assert_allclose(
        [np.exp(scores.log_density), stats.norm.cdf(scores.value)], [f, u], 1e-6
    )
    np.testing.assert_allclose(jax.jit(GroupedMargin.values)(margin, scores.value), x, atol=1e-8)
