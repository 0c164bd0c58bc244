"""The kernels and Gibbs updates under NumPyro's inference classes, in its default float32."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.handlers import mask, scale
from numpyro.infer import MCMC, NUTS, Gibbs, Predictive, log_likelihood
from numpyro.infer.util import log_density

import bnpcopula as bnp
from bnpcopula.inference.numpyro_kernels import BlockState
from tests.support import (
    Z_LIMIT,
    assert_frequencies,
    assert_mean,
    compute_z_scores,
    estimate_chain_mean,
    make_keys,
)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (bnp.NormalMixture(), {"num_chains": 2, "chain_method": "vectorized"}),
        (bnp.BernsteinGaussian(), {}),
        pytest.param(bnp.GaussianCopulaMixture(), {}, marks=pytest.mark.slow),
    ],
    ids=["normal", "bernstein", "gaussian-link"],
)
def test_a_kernel_under_mcmc_learns_the_density(model, options):
    truth = dist.MultivariateNormal(jnp.zeros(2), jnp.array([[1, 0.8], [0.8, 1]]))
    data, held_out = truth.sample(jax.random.key(0), (2, 300))
    mcmc = MCMC(model.kernel(), num_warmup=300, num_samples=100, progress_bar=False, **options)
    mcmc.run(jax.random.key(1), data)
    draws = mcmc.get_samples()
    assert draws["labels"].shape[1:] == (300,)
    scores = jax.jit(
        jax.vmap(lambda site_values: model.prior.make_joint(site_values, 2).log_prob(held_out))
    )(draws)
    predictive = jax.nn.logsumexp(scores, axis=0) - np.log(len(scores))
    # Ignoring the dependence would cost 0.51 nats per row.
    assert (truth.log_prob(held_out) - predictive).mean() < 0.15

    assert "values" not in draws
    compute_log_probs = jax.jit(
        jax.vmap(lambda site_values: model.prior.make_joint(site_values, 2).log_prob(data))
    )
    pointwise = log_likelihood(model.numpyro_model, draws, data, sum_labels=True)["values"]
    np.testing.assert_allclose(pointwise, compute_log_probs(draws), atol=1e-3)
    replicates = Predictive(model.numpyro_model, draws)(jax.random.key(2), shape=data.shape)
    assert (replicates["values"] != data).mean() > 0.99


def test_kernel_uses_full_matrix_precision():
    kernel, data = bnp.NormalMixture(truncation=3).kernel(), jnp.zeros((6, 2))
    initialisation = jax.jit(lambda key: kernel.init(key, 5, None, (data,), {})).trace(
        make_keys(1)[0]
    )
    sweep = jax.jit(lambda state: kernel.sample(state, (data,), {})).trace(initialisation.out_info)
    programs = initialisation.lower().as_text() + sweep.lower().as_text()
    products = re.findall(r"stablehlo\.dot_general.*", programs)
    assert products
    assert all("HIGHEST" in product for product in products)


def sample_updates(kernel, name, value, count=4000):
    """Return independent draws of one update of the site `name`."""

    def update(key):
        return kernel.sample(BlockState({name: value}, key), (), {}).z[name]

    return np.asarray(jax.jit(jax.vmap(update))(make_keys(count)))


LABELS = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 0]])
ROW_MASK = np.array([True, True, False, False])


@pytest.mark.parametrize(
    ("label_mask", "label_scale", "stick_scale", "has_plates"),
    [
        (True, 1.0, 1.0, True),
        (ROW_MASK, 1.0, 1.0, True),
        (False, 1.0, 1.0, True),
        (True, np.array([9, 0.5, 1, 0.1]), 1.0, True),
        (ROW_MASK, 3.0, 4.0, True),
        (ROW_MASK[:3], np.array([0.2, 5, 1]), 1.0, False),
    ],
    ids=["plates", "mask", "all-masked", "scale", "scaled-sticks", "event-axis"],
)
def test_stick_gibbs_matches_log_density(label_mask, label_scale, stick_scale, has_plates):
    def model():
        with scale(scale=stick_scale):
            labelling = dist.Categorical(logits=bnp.stick_breaking("sticks", 1.5, 2))
        with mask(mask=label_mask), scale(scale=label_scale):
            if has_plates:
                with numpyro.plate("column", 4), numpyro.plate("row", 3):
                    numpyro.sample("labels", labelling, obs=LABELS)
            else:
                numpyro.sample("labels", labelling.expand((3, 4)).to_event(1), obs=LABELS)

    grid = (np.arange(20_000) + 0.5) / 2000
    log_densities = jax.jit(jax.vmap(lambda e: log_density(model, (), {}, {"sticks": e[None]})[0]))
    expected = jax.nn.softmax(log_densities(grid)) @ -np.expm1(-grid)
    sticks = sample_updates(bnp.StickGibbs(model, "labels"), "sticks", jnp.ones(1))
    assert_mean(-np.expm1(-sticks[:, 0]), float(expected))


def test_stick_gibbs_counts_several_label_sites():
    def model():
        labelling = dist.Categorical(logits=bnp.stick_breaking("sticks", 2.0, 3))
        numpyro.sample("first", labelling, obs=np.array([0, 0, 2]))
        numpyro.sample("second", labelling, obs=np.array([0, 1]))

    sticks = sample_updates(bnp.StickGibbs(model, ["first", "second"]), "sticks", jnp.ones(2))
    assert_mean(-np.expm1(-sticks), [4 / 8, 2 / 5])  # Beta(4, 4) and Beta(2, 3)
    with pytest.raises(ValueError, match="labels='third' is not a sample site"):
        sample_updates(bnp.StickGibbs(model, "third"), "sticks", jnp.ones(2))
    with pytest.raises(ValueError, match="must be one vector"):
        sample_updates(bnp.StickGibbs(model, "first"), "sticks", jnp.ones((4, 2)))


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_label_gibbs_matches_log_density(shape):
    observations = np.random.default_rng(0).normal(0.5, 1, (3, 2))

    def model():
        labelling = dist.Categorical(jnp.array([0.3, 0.7]))
        with numpyro.plate("obs", 3), scale(scale=np.array([2.0, 1.0, 0.5])):
            if len(shape) == 1:
                labels = numpyro.sample("labels", labelling)[:, None]
            else:
                with numpyro.plate("column", 2):
                    labels = numpyro.sample("labels", labelling).T
        # The same plates, on other axes.
        with numpyro.plate("obs", 3, dim=-2), numpyro.plate("column", 2, dim=-1):
            likelihood = dist.Normal(labels, 0.7).mask(observations < 1)
            numpyro.sample("y", likelihood, obs=observations)

    states = np.array(list(np.ndindex((2,) * np.prod(shape)))).reshape(-1, *shape)
    log_densities = jax.vmap(lambda z: log_density(model, (), {}, {"labels": z})[0])(states)
    labels = sample_updates(bnp.LabelGibbs(model), "labels", jnp.zeros(shape, int))
    indices = np.ravel_multi_index(labels.reshape(len(labels), -1).T, (2,) * np.prod(shape))
    assert_frequencies(indices, jax.nn.softmax(log_densities))


def test_label_gibbs_refuses_dependent_site_outside_plate():
    def model():
        with numpyro.plate("obs", 3):
            labels = numpyro.sample("labels", dist.Categorical(jnp.array([0.3, 0.7])))
        numpyro.sample("y", dist.Normal(labels, 1.0), obs=jnp.ones(3))

    with pytest.raises(ValueError, match="site 'y' depends on the labels"):
        sample_updates(bnp.LabelGibbs(model), "labels", jnp.zeros(3, int))


def regression_mixture_model(x, y, sum_labels=False):
    concentration = numpyro.sample("concentration", dist.Gamma(2.0, 2.0))
    labelling = dist.Categorical(logits=bnp.stick_breaking("sticks", concentration, 3))
    slopes = numpyro.sample("slopes", dist.Normal(0.0, 2.0).expand([3]).to_event(1))
    noise = numpyro.sample("noise", dist.LogNormal(-0.5, 0.3))
    mixture = dist.MixtureSameFamily(labelling, dist.Normal(slopes, noise))
    numpyro.deterministic("density", jnp.exp(mixture.log_prob(jnp.array([-1.5, 0.0, 1.0]))))
    with numpyro.plate("obs", len(x)):
        if sum_labels:
            rows = dist.MixtureSameFamily(labelling, dist.Normal(slopes * x[:, None], noise))
        else:
            rows = dist.Normal(slopes[numpyro.sample("labels", labelling)] * x, noise)
        numpyro.sample("y", rows, obs=y)


@pytest.mark.parametrize("sticks_by", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_users_mixture_of_regressions_agrees_with_plain_nuts(sticks_by):
    rng = np.random.default_rng(0)
    x = rng.normal(size=14)
    y = np.where(np.arange(14) < 9, 1.0, -1.5) * x + 0.6 * rng.normal(size=14)

    def estimate_density(kernel, **arguments):
        mcmc = MCMC(kernel, num_warmup=500, num_samples=8000, progress_bar=False)
        mcmc.run(jax.random.key(0), jnp.array(x), jnp.array(y), **arguments)
        return estimate_chain_mean(mcmc.get_samples(group_by_chain=True)["density"])

    updates = [
        (bnp.LabelGibbs(regression_mixture_model), ["labels"]),
        (NUTS(regression_mixture_model), None),
    ]
    if sticks_by == "gibbs":
        updates.append((bnp.StickGibbs(regression_mixture_model, "labels"), ["sticks"]))
    actual = estimate_density(Gibbs(updates))
    assert actual[0][0] > 2 * actual[0][1] < actual[0][2]
    assert (
        compute_z_scores(
            actual, estimate_density(NUTS(regression_mixture_model), sum_labels=True)
        ).max()
        < Z_LIMIT
    )
