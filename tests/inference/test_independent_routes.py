"""Each sampler, under `numpyro.infer.MCMC`, agrees with methods that share none of its updates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS

from bnpcopula.data.cells import Cells
from bnpcopula.distributions import Joint, NormalLink
from bnpcopula.distributions.link import Boxes
from tests.support import (
    Z_LIMIT,
    compute_z_scores,
    estimate_chain_mean,
    make_keys,
    make_tiny_models,
    sample_prior_sites,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]

MODELS = make_tiny_models()
DATA = np.array([[-0.9, -0.6], [-0.6, -0.8], [0.8, 0.5], [0.3, 0.4]])
PROBES = np.array([[-0.7, -0.7], [0.7, 0.6], [-0.7, 0.7], [2.0, 0.0]])


def compute_summaries(joint):
    return jnp.arctan(joint.log_prob(PROBES) + 2)


def estimate_by_mcmc(model, kernel, data, transform=lambda joint: joint, draws=20_000, **arguments):
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), data, **arguments)
    sites = {name: mcmc.get_samples()[name] for name in model.prior.axes}
    values = jax.jit(
        jax.vmap(
            lambda site_values: compute_summaries(transform(model.prior.make_joint(site_values, 2)))
        )
    )(sites)
    return estimate_chain_mean(values[None])


def estimate_by_importance_sampling(model, transform):
    """Return the mean and standard error of the summaries by importance sampling from the prior.

    The data are `DATA[1:]`, with the last cell right-censored.
    """
    censored_box = Boxes(
        jnp.array(DATA[3:].T), jnp.array([[1]]), jnp.array([[0.4]]), jnp.array([[jnp.inf]])
    )

    def sample_weighted_summaries(key):
        joint = transform(model.prior.make_joint(sample_prior_sites(model, key, shape=(1, 2)), 2))
        return joint.log_prob(DATA[1:3]).sum() + joint.log_measure(key, censored_box)[
            0
        ], compute_summaries(joint)

    log_weights, values = jax.lax.map(
        sample_weighted_summaries, make_keys(600_000), batch_size=10_000
    )
    weights = np.array(jax.nn.softmax(log_weights))
    effective_draws = 1 / (weights @ weights)
    assert effective_draws > 500
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def make_censored_cells():
    upper = DATA.copy()
    upper[3, 1] = np.inf
    return Cells.from_bounds(DATA[1:], upper[1:])


@pytest.mark.parametrize("name", ["normal", "gaussian-link", "bernstein"])
def test_the_sampler_agrees_with_importance_sampling(name):
    model = MODELS[name]
    actual = estimate_by_mcmc(model, model.kernel(), make_censored_cells())
    assert (
        compute_z_scores(actual, estimate_by_importance_sampling(model, lambda joint: joint)).max()
        < Z_LIMIT
    )


def test_the_margins_of_the_cut_posterior_ignore_the_link():
    def remove_link(joint):
        return Joint(joint.margins, NormalLink.independence(2))

    model = MODELS["gaussian-link"]
    actual = estimate_by_mcmc(model, model.kernel("cut"), make_censored_cells(), remove_link)
    assert (
        compute_z_scores(actual, estimate_by_importance_sampling(model, remove_link)).max()
        < Z_LIMIT
    )


@pytest.mark.parametrize("name", ["normal", "gaussian-link"])
def test_the_sampler_agrees_with_nuts_on_the_label_summed_model(name):
    model = MODELS[name]
    nuts = NUTS(model.numpyro_model, target_accept_prob=0.95, max_tree_depth=8)
    expected = estimate_by_mcmc(model, nuts, DATA, draws=2500, sum_labels=True)
    assert compute_z_scores(estimate_by_mcmc(model, model.kernel(), DATA), expected).max() < Z_LIMIT
