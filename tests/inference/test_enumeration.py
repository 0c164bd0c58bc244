"""Tiny cases whose exact posterior is a sum over all their states."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import bnpcopula as bnp
from bnpcopula.data.cells import Cells
from bnpcopula.distributions.sticks import compute_sticks, log_weights
from bnpcopula.inference import sticks
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.density.sweep import DensitySampler
from bnpcopula.models.links.normal.split_merge import split_merge
from bnpcopula.models.links.updates import update_link
from bnpcopula.numerics.keys import make_key
from tests.support import assert_frequencies, assert_mean, make_keys

pytestmark = pytest.mark.usefixtures("float64")

SCORES = np.array([-1.4, -1.0, 0.4, 1.7])
LABELLINGS = np.array(list(itertools.product(range(3), repeat=4)))
PROBABILITIES = (np.arange(200) + 0.5) / 200


def compute_labelling_prior(labels):
    """Return the unnormalised prior probability of `labels` under three truncated sticks.

    The Gamma(2, 1) concentration is integrated out.
    """
    counts, concentration = (
        np.bincount(labels, minlength=3),
        stats.gamma(2).ppf(PROBABILITIES)[:, None],
    )
    tail_counts = counts.sum() - counts.cumsum()
    return (
        (special.beta(1 + counts, concentration + tail_counts) * concentration)[:, :2]
        .prod(1)
        .mean()
    )


def compute_bernstein_evidence(groups):
    pairs = [(k, j) for k in range(1, 7) for j in range(1, k + 1)]
    k, j = np.array(pairs).T
    densities = [stats.beta.pdf(stats.norm.cdf(z)[:, None], j, k - j + 1).prod(0) for z in groups]
    return np.prod([density @ (1 / k**2) / (1 / np.arange(1, 7)).sum() for density in densities])


def compute_normal_evidence(groups):
    """Return the normal-gamma evidence, with scatter and shrinkage integrated on a grid."""
    scatter, shrinkage = (
        stats.gamma(1.5, scale=0.6).ppf(PROBABILITIES),
        stats.expon(0, 0.1).ppf(PROBABILITIES),
    )
    scatter, shrinkage, total = scatter[:, None], shrinkage[None], 1
    for z in groups:
        n, rate = len(z), scatter + z @ z - z.sum() ** 2 / (shrinkage + len(z))
        gammas = special.gamma(1.5 + n / 2) * scatter**1.5 / rate ** (1.5 + n / 2)
        total = total * gammas / special.gamma(1.5) * np.sqrt(shrinkage / (shrinkage + n))
    return total.mean()


@pytest.mark.parametrize(
    ("link", "evidence"),
    [
        (bnp.BernsteinLinkPrior(truncation=3, max_order=6), compute_bernstein_evidence),
        (bnp.NormalLinkPrior(truncation=3), compute_normal_evidence),
    ],
    ids=["bernstein", "normal"],
)
def test_the_link_update_reaches_the_exact_posterior_of_all_81_labellings(link, evidence):
    exact = np.array(
        [
            compute_labelling_prior(c) * evidence([SCORES[c == k] for k in range(3)])
            for c in LABELLINGS
        ]
    )
    prior, cells = DensityPrior(link), Cells.from_data(SCORES[:, None])

    def sample_final_labels(key):
        key_start, key_steps = jax.random.split(key)
        state = DensitySampler(prior).start(key_start, cells, 0)
        (_, rows), _ = jax.lax.scan(
            lambda current_state, key: (update_link(link, key, *current_state, cells)[:2], None),
            (state.parameters, state.rows),
            jax.random.split(key_steps, 50),
        )
        return rows.labels

    labels = jax.lax.map(sample_final_labels, jax.random.split(make_key(0), 10_000))
    assert_frequencies(labels @ 3 ** np.arange(3, -1, -1), exact / exact.sum())


def test_split_merge_alone_reaches_the_exact_posterior_of_all_256_labellings():
    """The data have two columns, the hyperparameters are fixed, and the truncation often binds."""
    link, rows = bnp.NormalLinkPrior(truncation=4), np.column_stack([SCORES, [0.3, -0.5, 1.2, 0.9]])
    concentration, shrinkage, scatter = 1.5, 0.4, np.array([[1.5, 0.4], [0.4, 1.0]])

    def compute_probability(labels):
        """Return the joint density of `labels` and `rows`, up to a constant, by the chain rule.

        Each row has a Student t distribution given the earlier rows with the same label.
        """
        counts = np.bincount(labels, minlength=4)
        total = special.beta(1 + counts, concentration + 4 - counts.cumsum())[:3].prod()
        for i, row in enumerate(rows):
            earlier = rows[:i][labels[:i] == labels[i]]
            weight, dof, sums = shrinkage + len(earlier), 3 + len(earlier), earlier.sum(axis=0)
            rate = scatter + earlier.T @ earlier - np.outer(sums, sums) / weight
            total *= stats.multivariate_t(sums / weight, rate * (1 + 1 / weight) / dof, dof).pdf(
                row
            )
        return total

    def sample_final_labels(key):
        hyperparameters = {"link_concentration": concentration, "link_shrinkage": shrinkage}
        cells, sampler = Cells.from_data(rows), DensitySampler(DensityPrior(link))
        state = sampler.start(key, cells, 0, link_scatter=scatter, **hyperparameters)
        (_, final_rows), _ = jax.lax.scan(
            lambda current_state, key: (
                split_merge(key, link, *current_state, cells.weights)[:2],
                None,
            ),
            (state.parameters, state.rows),
            jax.random.split(state.rng_key, 60),
        )
        return final_rows.labels

    exact = np.array(
        [compute_probability(np.array(c)) for c in itertools.product(range(4), repeat=4)]
    )
    labels = jax.lax.map(sample_final_labels, jax.random.split(make_key(0), 6000))
    assert_frequencies(labels @ 4 ** np.arange(3, -1, -1), exact / exact.sum())


def test_label_swaps_keep_the_exact_distribution_of_orders():
    weights, concentration = np.array([0.6, 0.3, 0.1]), 1.7
    orders = np.array(list(itertools.permutations(range(3))))
    ordered = weights[orders]
    # The density of stick-breaking weights on the simplex.
    exact = ordered[:, -1] ** (concentration - 1) / (1 - ordered[:, 0])
    exact /= exact.sum()
    start = orders[np.random.default_rng(0).choice(6, 100_000, p=exact)]
    swaps = jax.vmap(sticks.draw_order, (0, 0, None))(
        make_keys(len(start)), jnp.log(weights[start]), concentration
    )
    end = np.take_along_axis(start, np.array(swaps), axis=1)
    assert (end != start).any(axis=1).mean() > 0.1
    assert_frequencies((end[:, None] == orders).all(axis=2).argmax(axis=1), exact)


def test_independent_and_mirrored_sticks_have_their_conditional_mean():
    arguments = jnp.array([3.0, 0, 1]), jnp.array(2.0)
    independent = jax.vmap(lambda key: sticks.draw_sticks(key, *arguments))(make_keys(50_000))
    mirrored = jax.vmap(lambda key, e: sticks.reflect_sticks(key, *arguments, e)[0])(
        make_keys(50_000, 1), independent
    )
    for samples in (independent, mirrored):  # v_1 ~ Beta(4, 3) and v_2 ~ Beta(1, 3)
        assert_mean(jnp.exp(log_weights(samples)), [4 / 7, 3 / 7 * 1 / 4, 3 / 7 * 3 / 4])
    assert np.corrcoef(independent[:, 0], mirrored[:, 0])[0, 1] < -0.5


def test_sticks_and_weights_round_trip_at_extremes():
    extreme = jnp.array([1e-12, 800.0, 0.5, 40.0])
    np.testing.assert_allclose(compute_sticks(log_weights(extreme)), extreme, rtol=1e-9)
