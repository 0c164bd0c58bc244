"""The ends of a column: beyond its data, and at its bounds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnpcopula as bnp
from tests.support import Z_LIMIT, assert_mean, fit_without_warnings

LENGTH = {"chains": 2, "warmup": 500, "draws": 100, "thin": 5}


@pytest.fixture(
    scope="module",
    params=["NormalMixture", pytest.param("GaussianCopulaMixture", marks=pytest.mark.slow)],
)
def model(request):
    return getattr(bnp, request.param)()


@pytest.fixture(scope="module")
def percentages(model):
    shares = np.random.default_rng(0).dirichlet([4, 3, 2], 500)
    return fit_without_warnings(
        model, pd.DataFrame((100 * shares).round(1), columns=list("abc")), **LENGTH
    )


@pytest.fixture(scope="module")
def bounded(model):
    """Two columns whose densities are 1 at their bounds, and one that spans 60 magnitudes."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"wait": rng.exponential(size=2000), "share": rng.uniform(size=2000)})
    data["p_value"] = np.float32(10 ** -rng.uniform(30, 44, 2000))
    return fit_without_warnings(model, data, bounds={"share": (0, 1)}, **LENGTH)


def test_empty_components_give_no_absurd_rows(percentages):
    totals = percentages.sample(100_000, seed=0).sum(axis=1)
    assert totals.quantile(0.9999) < 250
    assert totals.max() < 1000


def test_a_far_stop_loss_premium_agrees_with_direct_sampling(percentages):
    def compute_payout(rows):
        return (rows["a"] - 95).clip(0)

    with pytest.warns(bnp.ExtrapolationWarning, match="'a' has data only from"):
        premium = percentages.expect(compute_payout)["estimate"]["mean"]
    assert_mean(compute_payout(percentages.sample(500_000, seed=0)), premium)


def test_every_query_reports_extrapolation(percentages):
    for query in (
        lambda: percentages.inverse_rosenblatt([1 - 1e-6, 0.5, 0.5]),
        lambda: percentages.probability({"a": (95, None)}),
        lambda: percentages.probability({"a": (80, None), "b": (65, None)}),
        lambda: percentages.cdf([12, 6, 3]),
        lambda: percentages.given({"a": (80, None), "b": (65, None)}),
        lambda: percentages.expect(lambda rows: (rows["a"] - 1e6).clip(0)),
        lambda: percentages.curve("a", "b", at=30, q=1e-6),
    ):
        with pytest.warns(bnp.ExtrapolationWarning):
            query()


def test_a_density_that_is_finite_at_its_bound_is_estimated_so(bounded):
    distances = np.geomspace(1e-6, 0.1, 16)
    wait, share = bounded.marginal(["wait"]), bounded.marginal(["share"])
    densities = (
        wait.pdf(distances) * np.exp(distances),
        share.pdf(distances),
        share.pdf(1 - distances),
    )
    np.testing.assert_array_less(np.abs(np.log(densities)), np.log(1.5))
    band = wait.band(wait.pdf(1e-6, per_draw=True)).iloc[0]
    assert 0.5 < band["lower"] < band["estimate"] < band["upper"] < 2
    rows = bounded.sample(100_000, seed=0)
    for limit in (1e-3, 1e-2):
        assert_mean(rows["wait"] <= limit, wait.cdf(limit)[0])


def test_a_bound_that_the_data_never_touch_is_never_sampled(bounded):
    rows = bounded.sample(100_000, seed=0)
    assert rows.min(axis=None) > 0
    assert rows["share"].max() < 1
    assert bounded.probability({"wait": (0, 0)}) == 0


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="the mixture's 90% intervals cover 63% of the time")
def test_intervals_cover_a_far_pareto_quantile():
    truth, sample_count = stats.pareto(1.5), 60
    covered = []
    for seed in range(sample_count):
        fit = fit_without_warnings(
            bnp.NormalMixture(), truth.rvs((500, 1), random_state=seed), **LENGTH
        )
        band = fit.band(fit.quantile(0.995, per_draw=True)).iloc[0]
        covered.append(band["lower"] < truth.ppf(0.995) < band["upper"])
    assert np.mean(covered) > 0.9 - Z_LIMIT * (0.9 * 0.1 / sample_count) ** 0.5
