"""`Predictive` and `log_likelihood` on models whose values are latent inside cells."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, Predictive, log_likelihood
from numpyro.infer.util import log_density
from scipy import stats

import bnpcopula as bnp
from bnpcopula.data.cells import Cells
from bnpcopula.distributions import Joint
from tests.support import (
    assert_mean,
    make_keys,
    make_tiny_design,
    make_tiny_regression,
    sample_prior_sites,
)

pytestmark = pytest.mark.usefixtures("float64")

# An exact row, a censored cell, a missing cell, and two rounded rows.
LOWER = np.array([[0.3, -0.2], [0.3, 0.1], [-np.inf, 0.4], [-0.5, 1.0], [0.9, 0.0]])
UPPER = np.array([[0.3, -0.2], [0.3, np.inf], [np.inf, 0.4], [-0.2, 1.0], [0.9, 0.7]])


def test_kernel_draws_give_likelihood_of_cells_and_new_rows():
    model, cells = bnp.NormalMixture(truncation=2), Cells.from_bounds(LOWER, UPPER)
    mcmc = MCMC(model.kernel(), num_warmup=5, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), cells, extra_fields=["rows.values"])
    draws, latent_values = mcmc.get_samples(), mcmc.get_extra_fields()["rows.values"].mT
    assert ((latent_values >= LOWER) & (latent_values <= UPPER)).all()

    links = jax.vmap(lambda sites: model.prior.make_joint(sites, 2).link)(draws)
    indices = np.arange(200)[:, None], draws["labels"]
    means, covariances = np.array(links.means[indices]), np.linalg.inv(links.precisions[indices])
    first = stats.norm(means[:, 1, 0], np.sqrt(covariances[:, 1, 0, 0]))
    slopes = covariances[:, 1, 0, 1] / covariances[:, 1, 0, 0]
    second = stats.norm(
        means[:, 1, 1] + slopes * (0.3 - means[:, 1, 0]),
        np.sqrt(covariances[:, 1, 1, 1] - slopes * covariances[:, 1, 0, 1]),
    )
    pointwise = log_likelihood(model.numpyro_model, draws, cells)["observed"]
    np.testing.assert_allclose(pointwise[:, 1], first.logpdf(0.3) + second.logsf(0.1), 1e-6)

    replicates = Predictive(model.numpyro_model, draws)(jax.random.key(1), cells)["values"]
    noise = (replicates - means) / np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    assert_mean(noise, 0)
    assert_mean(noise**2, 1)


def test_given_values_carry_their_density_in_observed_site():
    model, weights = bnp.NormalMixture(truncation=2), np.arange(1.0, 6)
    cells = Cells.from_bounds(LOWER, UPPER, weights)
    sites = jax.jit(lambda key: sample_prior_sites(model, key, shape=(5, 2)))(make_keys(1)[0])
    sites["values"] = jnp.clip(sites["values"], LOWER, UPPER)
    joint = model.prior.make_joint(sites, 2)
    expected = Joint(joint.margins, joint.link, sites["labels"]).log_prob(sites["values"])
    pointwise = log_likelihood(model.numpyro_model, sites, cells, batch_ndims=0)["observed"]
    np.testing.assert_allclose(pointwise, expected)

    log_prior = log_density(model.prior.sample, (2,), {}, sites)[0]
    log_rows = weights @ (expected + joint.link.log_weights[sites["labels"]])
    compute_total = jax.jit(
        lambda site_values: log_density(model.numpyro_model, (cells,), {}, site_values)[0]
    )
    assert compute_total(sites) == pytest.approx(log_prior + log_rows)
    assert compute_total(sites | {"values": sites["values"] + 1}) == -np.inf


def test_regression_likelihood_matches_frequency_of_predictive_rows():
    model, design = make_tiny_regression(), make_tiny_design(np.array([[-1, 2.0]] * 2))
    lower = np.tile([-np.inf, -np.inf], (5, 1))
    upper = np.column_stack([np.linspace(-0.5, 1.5, 5), np.full(5, np.inf)])
    cells = Cells.from_bounds(lower, upper, design=design)
    sites = jax.jit(lambda key: sample_prior_sites(model, key, data=cells))(make_keys(1)[0])
    draws = {name: sites[name][None] for name in model.prior.axes}
    pointwise = jax.jit(
        lambda site_values: log_likelihood(model.numpyro_model, site_values, cells)
    )(draws)
    copies = {name: jnp.repeat(value, 2000, axis=0) for name, value in draws.items()}
    replicates = Predictive(model.numpyro_model, copies)(jax.random.key(1), cells)["values"]
    assert_mean((replicates <= upper).all(axis=-1), np.exp(pointwise["observed"][0]))
