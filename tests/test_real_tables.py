"""Kinds of data that break mixture and copula libraries, each with its right answer.

Every table has 500 rows and two columns, so that the fits share their compiled code.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnpcopula as bnp
from tests.support import Z_LIMIT, fit_without_warnings

pytestmark = pytest.mark.usefixtures("shared_sweep")

ROWS = np.arange(500)
A, B = np.random.default_rng(0).normal(size=(2, 500))
LENGTH = {"chains": 2, "warmup": 600, "draws": 100, "thin": 6}


@pytest.fixture(
    params=[
        "GaussianCopulaMixture",
        pytest.param("NormalMixture", marks=pytest.mark.slow),
        pytest.param("BernsteinGaussian", marks=pytest.mark.slow),
        pytest.param("CopulaRegression", marks=pytest.mark.slow),
    ]
)
def fitted(request):
    def fit(columns, **options):
        if request.param == "CopulaRegression":  # its sweeps are longer, and go further
            model, length = bnp.CopulaRegression([]), LENGTH | {"warmup": 300, "thin": 2}
        else:
            model, length = getattr(bnp, request.param)(), LENGTH
        return fit_without_warnings(model, pd.DataFrame(columns), **length | options)

    return fit


def estimate_spread(values):
    return stats.iqr(values, scale="normal")


def test_tight_clusters_far_apart_and_single_units_on_a_large_offset(fitted):
    data = pd.DataFrame({"a": 1000 + 1000 * (ROWS % 2) + A, "b": 1.7e9 + (3 * B).round()})
    new = fitted(data).sample(20_000, seed=0, rounded=False)
    for centre in (1000, 2000):
        near = new["a"][(new["a"] - centre).abs() < 500]
        assert estimate_spread(near) == pytest.approx(1, rel=0.15)
    assert estimate_spread(new["b"]) == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("second", [B, 7.5 * (ROWS % 5 < 2)], ids=["continuous", "two values"])
def test_a_float32_column_of_two_values(fitted, second):
    data = pd.DataFrame({"a": np.float32(9999) * (ROWS % 2).astype("float32"), "b": second})
    fit = fitted(data)
    assert np.isfinite(fit.logpdf(data)).all()
    assert fit.sample(5000, seed=0)["a"].value_counts(normalize=True)[[0, 9999]].min() > 0.45


def test_two_repeated_points_are_refused(fitted):
    with pytest.raises(bnp.InputError, match="exact function"):
        fitted(np.repeat([[0.3, 1.0], [2.0, -4.0]], 50, axis=0))


def test_atoms_keep_their_share_and_the_rest_its_shape(fitted):
    data = pd.DataFrame({"a": np.where(ROWS % 5, 0.25, A), "b": np.where(ROWS % 11 < 3, 40, B)})
    fit = fitted(data)
    new = fit.sample(20_000, seed=0)
    for name, atom in [("a", 0.25), ("b", 40)]:
        share = (data[name] == atom).mean()
        assert (new[name] == atom).mean() == pytest.approx(share, abs=0.03)
        query = pd.DataFrame({"a": [np.nan], "b": [np.nan]} | {name: [atom]})
        assert fit.pdf(query)[0] == pytest.approx(share, abs=0.03)
        rest = (frame[name][frame[name] != atom] for frame in (new, data))
        assert stats.ks_2samp(*rest).pvalue > 0.05


def test_zeros_bounds_and_integers_are_reproduced_by_samples(fitted):
    data = {"a": np.where(ROWS % 10 < 3, 0, np.exp(A)), "b": np.clip((7 + 3 * B).round(), 0, 10)}
    new = fitted(data, bounds={"b": (0, 10)}).sample(20_000, seed=0)
    assert new["a"].min() == 0
    assert (new["a"] == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert set(new["b"]) == set(range(11))
    assert (new["b"] == 10).mean() == pytest.approx((data["b"] == 10).mean(), abs=0.03)


def test_one_outlier_leaves_the_bulk_alone(fitted):
    grid, step = np.linspace(-6, 6, 241, retstep=True)
    query = pd.DataFrame({"a": grid, "b": np.nan})
    clean, spoilt = (fitted({"a": a, "b": B}).pdf(query) for a in (A, np.where(ROWS, A, 1e6)))
    assert np.abs(clean - spoilt).sum() * step / 2 < 0.05


def test_codes_1_2_3_fit_as_1000_2000_3000(fitted):
    codes = np.digitize(A, [-0.5, 0.7]) + 1
    small, large = (fitted({"a": unit * codes, "b": B}).sample(200, seed=0) for unit in (1, 1000))
    pd.testing.assert_frame_equal(small * [1000, 1], large)
    assert (small["a"] % 1 == 0).all()


def test_values_missing_at_random_are_used_and_imputed(fitted):
    complete = pd.DataFrame({"a": A, "b": 0.8 * A + 0.6 * B}, index=ROWS[::-1] + 1000)
    missing = np.random.default_rng(1).uniform(size=500) < stats.norm.cdf(1.5 * A - 0.95)
    data = complete.assign(b=complete["b"].mask(missing))
    fit = fitted(data)
    mean, correlation = complete["b"].mean(), complete["a"].corr(complete["b"])
    assert data["b"].mean() < mean - 0.25
    imputed = fit.impute(20, seed=0)
    for copy in imputed:
        pd.testing.assert_frame_equal(copy.mask(data.isna()), data)
    for statistic, truth in [
        (lambda rows: rows["b"].mean(), mean),
        (lambda rows: rows["a"].corr(rows["b"]), correlation),
    ]:
        values = [statistic(copy) for copy in imputed]
        assert abs(np.mean(values) - truth) < 3 * np.std(values, ddof=1)
    assert fit.sample(20_000, seed=0)["b"].mean() == pytest.approx(
        mean, abs=2 * complete["b"].sem() / 0.7
    )
    pointwise = fit.to_arviz().log_likelihood["values"].to_numpy().reshape(-1, 500)
    np.testing.assert_allclose(pointwise, fit.logpdf(data, per_draw=True))


def test_a_row_with_no_value_is_imputed_too():
    data = pd.DataFrame({"a": A, "b": B})
    data.loc[3] = np.nan
    (copy,) = fit_without_warnings(bnp.NormalMixture(), data, warmup=20, draws=10).impute(1, seed=0)
    assert np.isfinite(copy.loc[3]).all()
    pd.testing.assert_frame_equal(copy.drop(3), data.drop(3))


def test_censored_values_count_as_beyond_their_limits(fitted):
    loss, limit = np.exp(A), np.exp(0.7 + np.random.default_rng(1).normal(size=500))
    data = {"a": np.minimum(loss, limit), "b": 0.6 * A + 0.8 * B, "capped": loss > limit}
    fit = fitted(data, censored={"a": {"right": "capped"}})
    above = 1 - fit.cdf([[2, np.inf]], per_draw=True)
    assert abs(above.mean() - (loss > 2).mean()) < 3 * above.std() < 0.09
    assert (data["a"] > 2).mean() < (loss > 2).mean() - 0.09
    assert (fit.impute(1, seed=0)[0]["a"] > limit)[data["capped"]].all()


def test_heavy_tails(fitted):
    truths = {"a": stats.pareto(1.5), "b": stats.cauchy()}
    levels = {"a": stats.norm.cdf(A), "b": stats.norm.cdf(B)}
    new = fitted({name: truths[name].ppf(levels[name]) for name in truths}).sample(50_000, seed=0)
    assert np.isfinite(new).all(axis=None)
    for name, truth in truths.items():
        low, high = stats.beta(496, 5).interval(0.99)  # the level of the sample's 99% quantile
        assert low < truth.cdf(new[name].quantile(0.99)) < high


def test_frequency_weights_give_the_very_fit_of_repeated_rows(fitted):
    data, counts = pd.DataFrame({"a": A, "b": B}), np.tile([0, 1, 3, 0, 1], 100)
    weighted = fitted(data.assign(count=counts), frequency_weights="count")
    repeated = fitted(data.loc[data.index.repeat(counts)])
    np.testing.assert_array_equal(weighted.logpdf(data, True), repeated.logpdf(data, True))


def make_informative_sample(seed):
    """Rows of a standard normal population, taken with a chance proportional to exp(0.6 a)."""
    a, noise = np.random.default_rng(seed).normal([[0.6], [0]], size=(2, 500))
    return pd.DataFrame({"a": a, "b": 0.5 * a + 0.75**0.5 * noise, "weight": np.exp(-0.6 * a)})


def test_survey_weights_fit_the_population(fitted):
    data = make_informative_sample(0)
    below = fitted(data, survey_weights="weight").cdf([[0, np.inf]], True)
    design_error = 0.5 * (np.exp(0.6**2) / 500) ** 0.5  # of the weighted share
    assert below.mean() == pytest.approx(0.5, abs=3 * design_error)  # unweighted, it is 0.27
    worth = bnp.prepare(data, survey_weights="weight")[1].effective_rows
    assert design_error < below.std() < 0.5 / worth**0.5


def test_equal_survey_weights_change_nothing(fitted):
    plain, weighted = (fitted({"a": A, "b": B}, survey_weights=w) for w in (None, [3.7] * 500))
    pd.testing.assert_frame_equal(plain.sample(50, seed=0), weighted.sample(50, seed=0))


@pytest.mark.slow
def test_survey_intervals_cover_under_informative_sampling():
    points, truth = [[0, np.inf], [-1, np.inf], [np.inf, 0]], stats.norm.cdf([0, -1, 0])
    covered = []
    for seed in range(100):
        options = LENGTH | {"survey_weights": "weight", "warmup": 300, "thin": 3}
        fit = fit_without_warnings(
            bnp.NormalMixture(truncation=32), make_informative_sample(seed), **options
        )
        low, high = np.quantile(fit.cdf(points, per_draw=True), [0.05, 0.95], axis=0)
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered, axis=0).min() > 0.9 - Z_LIMIT * (0.9 * 0.1 / 100) ** 0.5


@pytest.mark.slow
@pytest.mark.timeout(900, method="thread")
def test_thirty_rows_of_fifty_columns():
    """Chains on every core must not deadlock in factorisations of this size."""
    data, held_out = np.random.default_rng(0).normal(size=(2, 30, 50))
    fit = fit_without_warnings(bnp.NormalMixture(), data, chains=2, warmup=100, draws=25, thin=2)
    assert (stats.norm.logpdf(held_out).sum(axis=1) - fit.logpdf(held_out)).mean() / 50 < 0.3
