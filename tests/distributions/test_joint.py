"""Each density agrees with its formula, its integrals, its margins and its samples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bnpcopula.distributions import BernsteinLink, Joint, Margin, NoMargin, NormalLink, kernels
from bnpcopula.distributions.link import Boxes
from tests.support import Z_LIMIT, assert_mean, estimate_mean, make_keys

pytestmark = pytest.mark.usefixtures("float64")

WEIGHTS = np.array([0.3, 0.7])
MEANS = np.array([[-1.0, 0.5], [0.6, -0.2]])
COVARIANCES = np.array([[[0.5, 0.3], [0.3, 0.4]], [[0.8, -0.5], [-0.5, 0.9]]])
ORDERS, RANKS = np.array([[5, 9], [3, 1]]), np.array([[1, 7], [3, 1]])
MARGIN_MEANS, SCALES = np.array([[-1.0, 1.0], [0.0, 0.5]]), np.array([[0.5, 0.8], [1.0, 0.3]])
POINTS = np.array([[0.0, 0.0], [-1.3, 0.8], [2.0, -1.5]])
GRID, STEP = np.linspace(-9, 9, 601, retstep=True)


@pytest.fixture(params=["normal", "gaussian-link", "bernstein"])
def kind(request):
    return request.param


@pytest.fixture
def joint(kind, float64):
    margins = Margin(jnp.log(np.tile(WEIGHTS, (2, 1))), jnp.array(MARGIN_MEANS), jnp.array(SCALES))
    if kind == "bernstein":
        return Joint(margins, BernsteinLink(jnp.log(WEIGHTS), ORDERS, jnp.array(RANKS)))
    link = NormalLink(jnp.log(WEIGHTS), jnp.array(MEANS), jnp.linalg.inv(COVARIANCES))
    return Joint(NoMargin() if kind == "normal" else margins, link)


log_prob = jax.jit(Joint.log_prob)


def test_the_density_is_the_formula(joint, kind):
    f, u = (
        g(POINTS[..., None], MARGIN_MEANS, SCALES) @ WEIGHTS
        for g in (stats.norm.pdf, stats.norm.cdf)
    )
    z = POINTS if kind == "normal" else stats.norm.ppf(u)
    if kind == "bernstein":
        link = stats.beta.pdf(u[:, None], RANKS, ORDERS - RANKS + 1).prod(axis=2) @ WEIGHTS
    else:
        normals = map(stats.multivariate_normal, MEANS, COVARIANCES, strict=True)
        link = WEIGHTS @ [normal.pdf(z) for normal in normals]
    factor = {"normal": 1 + 0 * f, "gaussian-link": f / stats.norm.pdf(z), "bernstein": f}[kind]
    np.testing.assert_allclose(np.exp(log_prob(joint, POINTS)), link * factor.prod(axis=1), 1e-8)


def test_the_density_integrates_to_one_and_to_its_margin(joint):
    density = np.exp(log_prob(joint, np.stack(np.meshgrid(GRID, GRID, indexing="ij"), axis=-1)))
    assert density.sum() * STEP**2 == pytest.approx(1, abs=1e-6)
    no_intervals = jnp.zeros((0, len(GRID)))
    second_missing = Boxes(
        jnp.stack([GRID, GRID]), jnp.ones((1, len(GRID)), int), no_intervals, no_intervals
    )
    margin = np.exp(jax.jit(Joint.log_measure)(joint, make_keys(1)[0], second_missing))
    np.testing.assert_allclose(margin, density.sum(axis=1) * STEP, atol=1e-6)


def test_box_probabilities_match_samples(joint):
    lower = np.array([[-np.inf, -np.inf], [-1.0, 0.2], [0.5, -np.inf]])
    upper = np.array([[0.3, 0.4], [0.5, np.inf], [np.inf, -0.2]])
    boxes = Boxes(jnp.zeros((2, 3)), jnp.tile(jnp.arange(2)[:, None], 3), lower.T, upper.T)
    estimates = jax.jit(jax.vmap(Joint.log_measure, (None, 0, None)))(joint, make_keys(2000), boxes)
    rows = np.array(jax.jit(lambda key: joint.sample(key, (100_000,)))(make_keys(1)[0]))[:, None]
    assert_mean(((lower < rows) & (rows <= upper)).all(axis=2), np.exp(estimates).mean(axis=0))


def test_rows_with_mixed_cells_match_quadrature(joint):
    inf = np.inf
    lower = np.array([[0.3, -0.2], [-inf, -0.2], [0.3, 0.1], [0.299, -0.2], [-1, 0], [-inf, -inf]])
    upper = np.array([[0.3, -0.2], [inf, -0.2], [0.3, inf], [0.301, -0.2], [0.5, inf], [inf, inf]])

    def integrate(row_lower, row_upper):
        nodes, weights = np.polynomial.legendre.leggauss(300)
        start, stop = row_lower.clip(-9, 9), row_upper.clip(-9, 9)
        grids = start[:, None] + (stop - start)[:, None] * (nodes + 1) / 2
        density = np.exp(log_prob(joint, np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1)))
        return weights @ density @ weights / 4 * np.where(stop > start, stop - start, 1).prod()

    expected = np.array(list(map(integrate, lower, upper, strict=True)))
    estimate = jax.jit(jax.vmap(Joint.log_prob_between, (None, 0, None, None)))
    estimates = np.exp(estimate(joint, make_keys(200), lower.T, upper.T))
    mean, error = estimate_mean(estimates)
    np.testing.assert_array_less(np.abs(mean - expected), Z_LIMIT * error + 1e-5 * expected)


def test_extreme_points_have_a_finite_log_density(joint):
    assert np.isfinite(log_prob(joint, np.array([[1e3, 1e3], [-1e3, 1e3], [0, -1e6]]))).all()


def test_a_margin_samples_within_intervals():
    margin = Margin(jnp.log(WEIGHTS), jnp.array(MARGIN_MEANS[0]), jnp.array(SCALES[0]))
    samples = jax.jit(margin.sample_within)(
        make_keys(1)[0], *jnp.tile(jnp.array([[-1.2], [0.9]]), 20_000)
    )

    def cdf(x):
        return stats.norm.cdf(np.asarray(x)[..., None], MARGIN_MEANS[0], SCALES[0]) @ WEIGHTS

    assert (
        stats.kstest((cdf(samples) - cdf(-1.2)) / (cdf(0.9) - cdf(-1.2)), "uniform").pvalue > 1e-4
    )


@pytest.mark.parametrize("order", [1, 7, 64, 512, 2000])
def test_bernstein_kernels_have_the_beta_tails_and_quantiles(order):
    ranks = np.unique(np.linspace(1, order, 9).astype(int))[:, None]
    log_weights = jnp.full(len(ranks), -np.log(len(ranks)))
    link = BernsteinLink(log_weights, jnp.array(order), jnp.array(ranks))
    _, order_statistics = link.split(jnp.zeros((1, 1)), jnp.zeros((1, 1), int))
    z, beta = np.linspace(-4, 4, 81), stats.beta(ranks, order - ranks + 1)
    actual = jax.jit(kernels.compute_tails)(order_statistics, 0, z)
    expected = beta.cdf(stats.norm.cdf(z)), beta.sf(stats.norm.cdf(z))
    np.testing.assert_allclose(np.exp(actual), expected, rtol=1e-8, atol=1e-200)
    values = jax.jit(type(order_statistics).values)(order_statistics, 0, z)
    np.testing.assert_allclose(stats.norm.cdf(values), beta.ppf(stats.norm.cdf(z)), rtol=1e-8)


def test_a_margin_with_widely_separated_components_is_inverted():
    margin = Margin(jnp.log(WEIGHTS), jnp.array([-30.0, 40.0]), jnp.array([0.01, 2.0]))
    scores = jnp.linspace(-30, 30, 601)
    values = jax.jit(margin.values)(scores)
    np.testing.assert_allclose(jax.jit(margin.scores)(values).value, scores, atol=1e-6)
