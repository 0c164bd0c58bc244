"""Assertions whose tolerances come from Monte Carlo error, and other shared helpers."""

import warnings

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from numpyro.handlers import seed, trace

import bnpcopula as bnp
from bnpcopula.data.design import Design

Z_LIMIT = 4.5
"""A correct sampler exceeds this many standard errors in about 1 comparison of 150,000."""

SHORT = {"chains": 2, "warmup": 300, "draws": 50, "thin": 6, "progress": False}


def fit_without_warnings(model, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bnp.ConvergenceWarning)
        return model.fit(data, **options)


def estimate_mean(draws):
    """Return the mean and its standard error, for independent `draws` along the first axis."""
    draws = np.asarray(draws, float)
    return draws.mean(axis=0), draws.std(axis=0, ddof=1) / len(draws) ** 0.5


def estimate_chain_mean(draws):
    """Return the mean and its standard error, for MCMC `draws` of shape (chain, draw, ...)."""
    draws = np.asarray(draws, float)
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)) / effective_sample_size(draws) ** 0.5


def compute_z_scores(first, second):
    """Return the absolute z-scores between two independent (mean, standard error) estimates."""
    return np.abs(first[0] - second[0]) / np.hypot(first[1], second[1]).clip(1e-9)


def assert_mean(draws, expected):
    mean, error = estimate_mean(draws)
    np.testing.assert_array_less(np.abs(mean - expected), Z_LIMIT * error + 1e-12)


def assert_frequencies(outcomes, probabilities):
    """Assert that the independent integer `outcomes` have the given `probabilities`."""
    outcomes, probabilities = np.asarray(outcomes), np.asarray(probabilities)
    counts, size = np.bincount(outcomes, minlength=len(probabilities)), len(outcomes)
    tolerance = Z_LIMIT * np.sqrt(size * probabilities * (1 - probabilities))
    tolerance += 3 * (probabilities > 0)  # a rare outcome's count is skewed
    assert (np.abs(counts - size * probabilities) <= tolerance).all(), (
        counts / size,
        probabilities,
    )


def make_keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def sample_prior_sites(model, key, **arguments):
    """Return a prior draw of every sample site of `model.numpyro_model`."""
    sites = trace(seed(model.numpyro_model, key)).get_trace(**arguments)
    return {name: site["value"] for name, site in sites.items() if site["type"] == "sample"}


def make_tiny_models():
    """Return every density model, with at most three components and all its hyperpriors."""
    margins = bnp.MarginPrior(truncation=2)
    bernstein = {"truncation": 3, "max_order": 6, "margins": margins}
    return {
        "normal": bnp.NormalMixture(truncation=3),
        "gaussian-link": bnp.GaussianCopulaMixture(truncation=3, margins=margins),
        "bernstein": bnp.BernsteinGaussian(**bernstein),
        "bernstein-column": bnp.BernsteinGaussian(**bernstein, orders="column"),
    }


def make_tiny_regression():
    return bnp.CopulaRegression(["a", "b"], truncation=3, tensor=bnp.TensorPrior(truncation=5))


def make_tiny_design(limits=None):
    """Return a design of five rows, with covariates of two and of four levels."""
    levels = np.array([[0, 0], [0, 1], [1, 2], [1, 3], [0, 3]])
    return jax.device_put(Design.from_levels(levels, [2, 4], limits))
