"""Queries of posterior draws that are known Gaussians."""

import warnings

import numpy as np
import pytest
from scipy import stats

import bnpcopula as bnp
from bnpcopula.data.column import NO_LIMIT, Column
from bnpcopula.data.scale import Scale, Unbounding
from bnpcopula.models.density.source import DensitySource
from bnpcopula.models.source import put_on_device
from bnpcopula.queries.evaluator import Evaluator
from tests.support import Z_LIMIT, assert_mean

MEAN = np.array([0.3, -0.2, 0.1])
COVARIANCE = np.array([[1.0, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 1.2]])
SCALES = np.sqrt(np.diag(COVARIANCE))
CORRELATION = COVARIANCE / np.outer(SCALES, SCALES)
DRAWS = 100


def make_gaussian_predictive(means):
    """Return a predictive whose draws are Gaussians with the given `means`.

    The working scale of its columns is the identity on [-5, 5].
    """
    model = bnp.NormalMixture(truncation=2)
    draws = {
        "link_concentration": np.ones(DRAWS),
        "link_sticks": np.ones((DRAWS, 1)),
        "link_scatter": np.tile(np.eye(3), (DRAWS, 1, 1)),
        "link_shrinkage": np.ones(DRAWS),
        "link_precisions": np.tile(np.linalg.inv(COVARIANCE), (DRAWS, 2, 1, 1)),
        "link_means": np.resize(means, (DRAWS, 1, 3)).repeat(2, axis=1),
    }
    source = DensitySource(
        model.prior, 3, put_on_device({name: a[None] for name, a in draws.items()})
    )
    scale = Scale(Unbounding(-np.inf, np.inf, 0, 0, 0, -5, 5), 1)
    columns = [Column(name, scale, 0, 0, (), (-NO_LIMIT, NO_LIMIT)) for name in "abc"]
    evaluator = Evaluator.from_source(source, DRAWS, 3)
    return bnp.Predictive(evaluator, columns, None, rows=1000)


@pytest.fixture(scope="module")
def gaussian():
    return make_gaussian_predictive(MEAN)


def test_means_quantiles_and_conditionals(gaussian):
    np.testing.assert_allclose(gaussian.mean(), MEAN, atol=1e-5)
    probabilities = np.array([[0.001], [0.5], [0.99]])
    expected = stats.norm.ppf(probabilities, MEAN, SCALES)
    np.testing.assert_allclose(gaussian.quantile(probabilities), expected, atol=1e-8)
    slopes = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[1:, 0])
    a = stats.norm(MEAN[0] + slopes @ ([1, -1] - MEAN[1:]), (1 - slopes @ COVARIANCE[1:, 0]) ** 0.5)
    chained = gaussian.given({"c": -1}).given({"B": 1})
    assert chained.columns == ["a"]
    np.testing.assert_allclose(chained.logpdf([0.0, 2.0]), a.logpdf([0, 2]))
    np.testing.assert_allclose(chained.quantile(0.9), a.ppf(0.9))
    assert stats.kstest(chained.sample(5000, seed=0)["a"], a.cdf).pvalue > 1e-4
    curve = gaussian.curve("a", "b", at=[0, 1])
    np.testing.assert_allclose(curve.T, [MEAN[0] + 0.75 * (np.arange(2) - MEAN[1])] * 3)


def test_boxes_and_two_given_ranges(gaussian):
    lower, upper = np.array([-0.5, 0.5, -9]), np.array([1, 9, 0])
    box = {name: ends for name, *ends in zip("abc", lower, upper, strict=True)}
    exact = stats.multivariate_normal.cdf(upper, MEAN, COVARIANCE, lower_limit=lower, rng=0)
    assert_mean(gaussian.probability(box, per_draw=True), exact)
    rows = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 200_000)
    selected = rows[((lower < rows) & (rows < upper))[:, 1:].all(axis=1), 0]
    given = gaussian.given({"b": box["b"]}).given({"c": box["c"]})
    assert_mean((selected > -0.5) & (selected < 1), given.probability({"a": box["a"]}))
    assert_mean(selected, given.mean()["a"])
    assert stats.ks_2samp(selected, given.sample(10_000, seed=0)["a"]).pvalue > 1e-4


def test_the_rosenblatt_transform_whitens(gaussian):
    x = np.array([[0.0, 1.0, -1.0], [2.0, np.nan, 0.0]])
    expected = stats.norm.cdf(np.linalg.solve(np.linalg.cholesky(COVARIANCE), x[0] - MEAN))
    probabilities = gaussian.rosenblatt(x)
    np.testing.assert_allclose(probabilities, [expected, [stats.norm.cdf(1.7), np.nan, np.nan]])
    np.testing.assert_allclose(gaussian.rosenblatt(x[0], per_draw=True), [[expected]] * DRAWS)
    np.testing.assert_allclose(gaussian.inverse_rosenblatt(probabilities[:1]), x[:1], atol=1e-9)


def test_the_copula_and_its_conditionals(gaussian):
    copula, u = gaussian.copula(), np.array([[0.2, 0.4, 0.9], [0.99, 0.95, 0.01]])
    z = stats.norm.ppf(u)
    exact = stats.multivariate_normal(cov=CORRELATION).logpdf(z) - stats.norm.logpdf(z).sum(axis=1)
    np.testing.assert_allclose(copula.logpdf(u), exact, atol=1e-6)
    rho = CORRELATION[0, 1]
    h = stats.norm.cdf((z[0, 1] - rho * z[0, 0]) / (1 - rho**2) ** 0.5)
    assert copula.given({"a": 0.2}).cdf([0.4, np.nan])[0] == pytest.approx(h)
    precision = np.linalg.inv(COVARIANCE)
    partial = -precision[1, 2] / np.sqrt(precision[1, 1] * precision[2, 2])
    nested = copula.given({"a": 0.2}).copula().pdf([0.5, 0.5])
    assert nested[0] == pytest.approx((1 - partial**2) ** -0.5, abs=1e-4)


def test_dependence_and_expectations_are_within_their_stated_errors(gaussian):
    def assert_within(table, exact):
        assert (table["error"] > 0).all()
        bias = 1 / 4096  # upper bound for the rank statistics
        assert (abs(table["estimate"] - exact) < Z_LIMIT * table["error"] / 200**0.5 + bias).all()
        width = (table["upper"] - table["lower"]) / table["error"]
        np.testing.assert_allclose(width, 2 * 1.645, rtol=0.3)

    dependence, rho = gaussian.dependence(), CORRELATION[np.triu_indices(3, 1)]
    assert list(dependence.index) == [("a", "b"), ("a", "c"), ("b", "c")]
    assert_within(dependence["kendall_tau"], 2 / np.pi * np.arcsin(rho))
    assert_within(dependence["spearman_rho"], 6 / np.pi * np.arcsin(rho / 2))
    corner = [stats.norm.ppf(0.1)] * 2
    tails = [stats.multivariate_normal(cov=[[1, r], [r, 1]]).cdf(corner) / 0.1 for r in rho]
    assert_within(dependence["upper_tail_0.1"], tails)
    total, z = stats.norm(MEAN.sum(), COVARIANCE.sum() ** 0.5), stats.norm.ppf(0.95)
    exact = total.mean() + total.std() * np.array([0, z, stats.norm.pdf(z) / 0.05])
    assert_within(gaussian.expect(lambda rows: rows.sum(axis=1), q=0.95), exact)


def test_an_expectation_counts_rare_large_values_in_full(gaussian):
    threshold = MEAN[0] + stats.norm.isf(1e-5)  # under 1 row in each draw's 8,192
    mean = gaussian.expect(lambda rows: 1e5 * (rows["a"] > threshold)).loc["mean", "estimate"]
    assert abs(mean - 1) < Z_LIMIT * (1e5 / (200 * 8192)) ** 0.5
    assert mean > 0


def test_conditioning_reweights_the_draws():
    means = np.array([MEAN, MEAN + 1])
    given = make_gaussian_predictive(means).given({"b": 1.5}).marginal(["a"])
    weights = stats.norm.pdf(1.5, means[:, 1], SCALES[1])
    weights, centres = weights / weights.sum(), means[:, 0] + 0.75 * (1.5 - means[:, 1])
    np.testing.assert_allclose(given.draw_weights[:2] * DRAWS / 2, weights)
    densities = stats.norm.pdf(1.0, centres, (1 - 0.6 * 0.75) ** 0.5)
    np.testing.assert_allclose(given.pdf(1.0, per_draw=True)[:2, 0], densities)
    assert given.pdf(1.0)[0] == pytest.approx(weights @ densities)
    assert given.mean()["a"] == pytest.approx(weights @ centres, abs=1e-5)
    assert given.cdf(given.quantile(0.3))[0] == pytest.approx(0.3, abs=1e-6)
    assert_mean(given.sample(100_000, seed=0)["a"], weights @ centres)
    assert given.expect(lambda rows: rows["a"])["estimate"]["mean"] == pytest.approx(
        weights @ centres, abs=0.005
    )
    band = given.band(given.mean(per_draw=True), level=0.5).iloc[0]  # means[0] has weight 0.18
    np.testing.assert_allclose(band, [weights @ centres, centres[1], centres[1]], atol=1e-5)


def test_only_queries_beyond_the_data_warn_of_extrapolation(gaussian):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gaussian.given({"c": -5}).cdf([np.inf, 40])
        gaussian.quantile(0.999)
        gaussian.exceedance([2, 2, np.nan])
    for query in (
        lambda: gaussian.given({"c": -6}),
        lambda: gaussian.logpdf([0, 0, 7]),
        lambda: gaussian.quantile(1e-5),
        lambda: gaussian.exceedance([4.5, 4.5, np.nan]),
    ):
        with pytest.warns(bnp.ExtrapolationWarning):
            query()


@pytest.mark.parametrize(
    ("query", "argument", "message"),
    [
        ("given", {"d": 1}, "no column 'd'"),
        ("given", {"a": "high"}, "'a' must be a number or a range"),
        ("given", {"a": np.nan}, "'a' must be a number or a range"),
        ("given", {"a": (2, 1)}, "'a' must be a number or a range"),
        ("given", dict.fromkeys("abc", 0), "leave a column out"),
        ("probability", {"a": 1}, "'a' must be a range"),
        ("marginal", ["a", "A"], "each once"),
        ("quantile", [0.5, 1], "strictly between"),
        ("inverse_rosenblatt", [0.5, 0.5, 2], "between 0 and 1"),
        ("expect", lambda rows: rows.sum(), "one number for each"),
        ("band", np.zeros(3), "per_draw=True"),
    ],
)
def test_an_invalid_query_raises_a_specific_error(gaussian, query, argument, message):
    with pytest.raises(bnp.InputError, match=message):
        getattr(gaussian, query)(argument)
