import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bnpcopula as bnp
from tests.support import SHORT, assert_frequencies, assert_mean, fit_without_warnings


@pytest.fixture(scope="module")
def grid(skewed):
    """Cell edges, midpoints and areas of a grid that covers almost all of the probability."""
    edges = np.geomspace(1, 3e6, 241), np.sinh(np.linspace(-3.6, 3.6, 161))
    axes = np.meshgrid(*[(e[1:] + e[:-1]) / 2 for e in edges], indexing="ij")
    return edges, np.stack(axes, axis=-1), np.outer(*map(np.diff, edges))


def test_the_density_integrates_to_one_to_its_cdf_and_to_its_margin(fit, grid):
    edges, points, areas = grid
    mass = fit.pdf(points.reshape(-1, 2)).reshape(areas.shape) * areas
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    corners = [(130, 60), (140, 90), (160, 110)]
    cdf = fit.cdf([[edges[0][i], edges[1][j]] for i, j in corners])
    np.testing.assert_allclose(cdf, [mass[:i, :j].sum() for i, j in corners], atol=2e-3)
    margin = fit.pdf(pd.DataFrame({"cost": np.nan, "score": points[0, :, 1]})) * np.diff(edges[1])
    np.testing.assert_allclose(margin, mass.sum(axis=0), atol=1e-4)


def test_samples_agree_with_the_cdf(fit):
    corners = np.array([[3000, -1], [6000, 1.5], [20_000, 0], [np.inf, 2], [2000, np.inf]])
    rows = fit.sample(40_000, seed=0).to_numpy()
    assert_mean((rows[:, None] <= corners).all(axis=2), fit.cdf(corners))


def test_the_mean_of_a_skewed_column_is_near_the_sample_mean(fit, skewed):
    cost = fit.sample(40_000, seed=0)["cost"]
    assert cost.min() >= 0
    bound_mass = fit.probability({"cost": (0, 0)})  # the extreme tail of an empty component
    assert_frequencies(cost > 0, [bound_mass, 1 - bound_mass])
    assert bound_mass < 1e-4
    assert abs(cost.mean() - skewed["cost"].mean()) < 2 * skewed["cost"].sem()


def test_samples_follow_their_seed(fit):
    pd.testing.assert_frame_equal(fit.sample(5, seed=3), fit.sample(5, seed=3))
    assert not fit.sample(5, seed=3).isin(fit.sample(5, seed=4)).any(axis=None)
    assert fit.sample(0, seed=0).shape == (0, 2)


@pytest.mark.parametrize("factor", [1e-6, 1e9])
def test_rescaling_a_column_changes_only_the_jacobian(fit, skewed, factor):
    rescaled = skewed * [factor, 1]
    other = fit_without_warnings(type(fit.model)(), rescaled, **SHORT)
    np.testing.assert_allclose(other.logpdf(rescaled), fit.logpdf(skewed) - np.log(factor), 0, 1e-6)


def test_the_predictive_is_the_mean_over_draws(fit, skewed):
    per_draw = fit.logpdf(skewed, per_draw=True)
    assert (per_draw.shape, per_draw.dtype) == ((100, 300), np.float64)
    np.testing.assert_allclose(logsumexp(per_draw, axis=0) - np.log(100), fit.logpdf(skewed))


def test_query_columns_are_matched_by_name(fit, skewed):
    shuffled = skewed[["score", "cost"]].assign(note="text")
    np.testing.assert_array_equal(fit.logpdf(shuffled), fit.logpdf(skewed.to_numpy()))
    with pytest.raises(bnp.InputError, match="no column 'cost'"):
        fit.logpdf(skewed[["score"]])
    with pytest.raises(bnp.InputError, match="has 3 columns"):
        fit.logpdf(np.zeros((4, 3)))


def test_extreme_points_and_points_outside_the_support(fit, skewed):
    high, low = skewed.mean() + 1000 * skewed.std(), -1000 * skewed["score"].std()
    extreme = [list(high), [high["cost"], low], [1e-300, 0], [0, low]]
    assert np.isfinite(fit.logpdf(extreme)).all()
    np.testing.assert_allclose(fit.cdf(extreme), [1, 0, 0, 0], atol=1e-4)
    outside = [[-1, 0], [np.inf, np.inf], [5000, -np.inf]]
    assert np.isneginf(fit.logpdf(outside)).all()
    np.testing.assert_allclose(fit.cdf(outside), [0, 1, 0], atol=1e-12)
