import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import bnpcopula as bnp
from bnpcopula.results.diagnostics import _select_traced_rows
from tests.support import SHORT, fit_without_warnings


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_is_slightly_below_the_in_sample_score(fit, skewed):
    loo = az.loo(fit.to_arviz(), pointwise=True)
    assert 0 < fit.logpdf(skewed).sum() - float(loo.elpd_i.sum()) < 40


def test_arviz_summary_agrees_with_the_fit_diagnostics(fit):
    expected, actual = az.summary(fit.to_arviz(), round_to="none"), fit.diagnostics()
    np.testing.assert_allclose(expected.loc[actual.index, actual.columns].astype(float), actual)


def test_plot_trace_draws_the_label_free_traces(get_fit):
    plt.close("all")
    az.plot_trace(get_fit("NormalMixture").to_arviz())
    assert sum(len(axes.lines) for axes in plt.gcf().axes) >= 2 * 6
    plt.close("all")


def test_the_pointwise_log_likelihood_sums_to_the_trace(fit, skewed):
    result = fit.to_arviz()
    pointwise = result.log_likelihood["values"]
    np.testing.assert_allclose(pointwise.sum("obs"), result.posterior["log_likelihood"])
    np.testing.assert_allclose(pointwise.to_numpy().reshape(100, -1), fit.logpdf(skewed, True))


@pytest.fixture(scope="module")
def ratings():
    """Two five-point scales, whose highest cell is narrow on the log scale."""
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 300)
    return np.clip(np.round(3.3 + 1.1 * z), 1, 5)


def test_a_rating_counts_as_the_probability_of_its_cell(ratings):
    fit = fit_without_warnings(bnp.NormalMixture(), ratings, **SHORT)
    assert bnp.prepare(ratings)[0].observed.is_interval.all()
    totals = fit.to_arviz().log_likelihood["values"].sum("obs")
    _, counts = np.unique(ratings, axis=0, return_counts=True)
    saturated = counts @ np.log(counts / 300)
    assert saturated - 40 < totals.min() < totals.max() < saturated
    np.testing.assert_allclose(fit.diagnosis.traces["log_likelihood"], totals, 0.005)


def test_the_trace_subsamples_rows_that_need_integration(ratings):
    data = np.tile(ratings, (20, 1))
    data[:1000, 0] = np.nan
    rows, weights = _select_traced_rows(bnp.prepare(data)[0], None)
    np.testing.assert_array_equal(rows[:1000], np.arange(1000))
    np.testing.assert_allclose(weights, np.repeat([1, 5], 1000))


def test_deduplication_preserves_the_probability_of_each_discrete_row(ratings):
    fit = fit_without_warnings(bnp.NormalMixture(), ratings, **SHORT)
    rows = ratings[[0, 1, 0, 2, 1]]
    expected = np.hstack([fit.logpdf(row, per_draw=True) for row in rows])
    assert len(np.unique(expected[0])) == len(np.unique(rows, axis=0)) > 1
    np.testing.assert_allclose(fit.logpdf(rows, per_draw=True), expected)
    np.testing.assert_allclose(fit.pdf(rows), np.exp(expected).mean(axis=0))
