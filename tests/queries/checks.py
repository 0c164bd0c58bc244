"""Properties of every model's queries. A subclass supplies `joint`, a fit of two columns."""

import numpy as np
import pytest
from scipy import stats

from tests.support import Z_LIMIT, assert_mean


class QueryChecks:
    @pytest.fixture
    def rows(self, joint):
        return joint.sample(100_000, seed=1, rounded=False)[joint.columns]

    def test_the_joint_is_the_marginal_times_the_conditional(self, joint, rows):
        (first, second), x = joint.columns, rows.to_numpy()[:5].copy()
        x[:, 1] = x[0, 1]
        parts = joint.marginal([second]).logpdf(x[:, 1]) + joint.given({second: x[0, 1]}).logpdf(
            x[:, 0]
        )
        np.testing.assert_allclose(parts, joint.logpdf(x), atol=1e-9)
        swapped = joint.marginal([second, first])
        np.testing.assert_allclose(swapped.logpdf(x[:, ::-1]), joint.logpdf(x), atol=1e-9)

    def test_means_quantiles_and_probabilities_agree_with_samples(self, joint, rows):
        assert_mean(rows, joint.mean().to_numpy())
        quantiles = joint.quantile([0.1, 0.8])
        for probability, threshold in quantiles.iterrows():
            assert_mean(rows <= threshold, probability)
            assert_mean((rows > threshold).all(axis=1), joint.exceedance(threshold.to_numpy())[0])
        box = {name: tuple(ends) for name, ends in quantiles.items()}
        inside = (rows > quantiles.iloc[0]) & (rows < quantiles.iloc[1])
        assert_mean(inside.all(axis=1), joint.probability(box))
        first = joint.marginal(joint.columns[:1])
        np.testing.assert_allclose(first.cdf(quantiles.to_numpy()[:, 0]), [0.1, 0.8], atol=1e-6)

    def test_a_given_range_agrees_with_the_samples_that_fall_in_it(self, joint, rows):
        first, second = joint.columns
        threshold = rows[second].quantile(0.8)
        given, selected = (
            joint.given({second: (threshold, None)}),
            rows[first][rows[second] > threshold],
        )
        median = given.quantile(0.5).iloc[0, 0]
        assert_mean(selected, given.mean()[first])
        assert_mean(selected <= median, 0.5)
        assert given.cdf(median)[0] == pytest.approx(0.5, abs=2e-3)
        assert (
            stats.ks_2samp(selected, given.sample(20_000, seed=0, rounded=False)[first]).pvalue
            > 1e-4
        )

    def test_the_rosenblatt_transform_is_uniform_and_invertible(self, joint, rows):
        x = rows.to_numpy()[:2000]
        uniforms = joint.rosenblatt(x)
        assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-4
        assert_mean((uniforms - 0.5).prod(axis=1), 0)
        np.testing.assert_allclose(joint.inverse_rosenblatt(uniforms[:30]), x[:30], 1e-6, 1e-6)
        given = joint.given({joint.columns[0]: x[0, 0]})
        assert given.cdf(x[0, 1])[0] == pytest.approx(uniforms[0, 1])

    def test_the_copula_has_uniform_margins_and_the_same_dependence(self, joint, rows):
        copula, u = joint.copula(), np.array([0.001, 0.02, 0.3, 0.5, 0.77, 0.999])
        for name in joint.columns:
            margin = copula.marginal([name])
            np.testing.assert_allclose(margin.cdf(u, per_draw=True) - u, 0, atol=1e-3)
        uniforms = copula.sample(20_000, seed=0).to_numpy()
        dependence = joint.dependence().iloc[0]
        assert_mean(12 * (uniforms - 0.5).prod(axis=1), dependence["spearman_rho", "estimate"])
        assert_mean((uniforms < 0.1).all(axis=1) / 0.1, dependence["lower_tail_0.1", "estimate"])
        assert_mean((uniforms > 0.95).all(axis=1) / 0.05, dependence["upper_tail_0.05", "estimate"])
        signs = np.sign(uniforms[::2] - uniforms[1::2]).prod(axis=1)
        assert_mean(signs, dependence["kendall_tau", "estimate"])

    def test_expect_agrees_with_samples_and_with_the_exact_mean(self, joint, rows):
        table, total = joint.expect(lambda x: x.sum(axis=1), q=0.9), rows.sum(axis=1)
        mean, threshold, tail_mean = table["estimate"]
        assert abs(mean - joint.mean().sum()) < Z_LIMIT * table["error"]["mean"]
        assert_mean(total <= threshold, 0.9)
        assert_mean(total[total > threshold], tail_mean)
        assert (table["lower"] < table["estimate"]).all()
        assert (table["estimate"] < table["upper"]).all()
