"""Every query describes the rows that `sample` draws, and those rows look like the data.

Every table has 1,000 rows and two columns, so that the fits share their compiled code.
"""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bnpcopula as bnp
from tests.support import Z_LIMIT, assert_mean, fit_without_warnings

pytestmark = pytest.mark.usefixtures("shared_sweep")

ROW_COUNT, SAMPLE_SIZE = 1000, 100_000
LATENT, NOISE, COIN = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
UNIFORM, INDEX = stats.norm.cdf(LATENT), np.arange(ROW_COUNT)
LENGTH = {"chains": 2, "warmup": 500, "draws": 50, "thin": 10}
LOSSES = 20_000 * np.exp(0.8 * LATENT)
AGES = np.round(45 + 12 * LATENT).clip(10)

COLUMNS = {
    "rare count": ("count", stats.poisson(0.3).ppf(UNIFORM).astype(int)),
    "count": ("count", stats.poisson(2).ppf(UNIFORM).astype("int16")),
    "heaped count": ("count", np.where(COIN > 0, (AGES / 15).round() * 5, (AGES / 3).round())),
    "flag": ("binary", UNIFORM > 0.85),
    "four levels": ("ordinal", np.digitize(UNIFORM, [0.1, 0.5, 0.9]) + 1),
    "month": ("ordinal", np.ceil(12 * UNIFORM).astype(int)),
    "year": ("ordinal", 2006 + np.ceil(3 * UNIFORM).astype(int)),
    "doses": ("ordinal", np.float32([0.1, 0.5, 2, 10])[(4 * UNIFORM).astype(int)]),
    "coarse": ("continuous", (2 * LATENT).round() / 2),
    "zeros": ("continuous", np.where(UNIFORM < 0.4, 0, LOSSES / 1000).round(1)),
    "heaped age": ("continuous", np.where(COIN > 0.5, (AGES / 5).round() * 5, AGES)),
    "policy limits": ("continuous", np.choose(np.minimum(INDEX % 8, 2), [25e3, 30e3, LOSSES])),
    "missing code": ("continuous", np.where(INDEX < 3, -999, 50 + 10 * LATENT)),
}


@functools.cache
def get_case(name, model="NormalMixture"):
    """Return the data, their fit and a large sample from it."""
    data = pd.DataFrame({"k": COLUMNS[name][1], "y": 0.6 * LATENT + 0.8 * NOISE})
    estimator = bnp.CopulaRegression([]) if model == "CopulaRegression" else getattr(bnp, model)()
    fit = fit_without_warnings(estimator, data, columns=["k", "y"], **LENGTH)
    return data, fit, fit.sample(SAMPLE_SIZE, seed=1)


def assert_share(is_inside, probability):
    error = (probability * (1 - probability) / len(is_inside)) ** 0.5
    assert abs(is_inside.mean() - probability) <= Z_LIMIT * error + 3 / len(is_inside)


def check_case(name, model="NormalMixture"):
    data, fit, rows = get_case(name, model)
    assert f"k  {COLUMNS[name][0]};" in fit.summary()
    assert rows.dtypes.equals(data.dtypes)
    shares = data["k"].value_counts(normalize=True)
    sampled = rows["k"].value_counts(normalize=True).reindex(shares.index, fill_value=0)
    np.testing.assert_allclose(sampled, shares, atol=0.02)
    assert_mean(rows, fit.mean().to_numpy())
    assert abs(fit.mean()["k"] - data["k"].mean()) < 2 * data["k"].sem()
    if COLUMNS[name][0] in ("binary", "ordinal"):
        assert set(rows["k"]) == set(data["k"])


@pytest.mark.parametrize("name", COLUMNS)
def test_samples_and_means_agree_with_the_data(name):
    check_case(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["GaussianCopulaMixture", "BernsteinGaussian", "CopulaRegression"]
)
@pytest.mark.parametrize("name", ["rare count", "four levels", "policy limits"])
def test_every_model_agrees_with_the_data(name, model):
    check_case(name, model)


@given(
    name=st.sampled_from(list(COLUMNS)),
    indices=st.tuples(st.integers(0, ROW_COUNT - 1), st.integers(0, ROW_COUNT - 1)),
    offset=st.sampled_from([0, 0, -0.001, 0.3]),
    cut=st.floats(-1, 1),
)
@settings(max_examples=150)
def test_probabilities_agree_with_samples(name, indices, offset, cut):
    data, fit, rows = get_case(name)
    k, margin = rows["k"].astype(float), fit.marginal(["k"])
    low, high = np.sort(data["k"].to_numpy(float)[list(indices)]) + offset
    assert_share(k.between(low, high), fit.probability({"k": (low, high)}))
    assert_share(k >= high, fit.probability({"k": (high, None)}))
    assert_share(k <= low, margin.cdf(low)[0])
    assert margin.cdf(low)[0] + margin.exceedance(low)[0] == pytest.approx(1)
    assert_share((k > low) & (rows["y"] > cut), fit.exceedance([low, cut])[0])
    if COLUMNS[name][0] != "continuous":
        assert_share(k == low, margin.pdf(low)[0])


@pytest.mark.parametrize("name", ["rare count", "flag", "four levels", "doses", "coarse", "zeros"])
def test_conditionals_and_expectations_agree_with_samples(name):
    data, fit, rows = get_case(name)
    k, value = rows["k"].astype(float), data["k"].mode()[0]
    assert_mean(rows["y"][k == value], fit.given({"k": value}).mean()["y"])
    assert_mean(rows["y"][k >= value], fit.given({"k": (value, None)}).mean()["y"])
    assert_mean(k[rows["y"] > 1], fit.given({"y": (1, None)}).mean()["k"])
    assert_share(k == value, fit.expect(lambda x: x["k"] == value)["estimate"]["mean"])


@pytest.mark.parametrize("name", ["count", "flag", "four levels", "doses"])
def test_discrete_quantiles_and_transforms_stay_on_the_support(name):
    _, fit, rows = get_case(name)
    x, probabilities = rows.to_numpy(float)[:2000], np.array([0.05, 0.35, 0.62, 0.97])
    quantiles, margin = fit.quantile(probabilities)["k"], fit.marginal(["k"])
    assert (margin.cdf(quantiles - 0.01) < probabilities).all()
    assert (probabilities <= margin.cdf(quantiles)).all()
    assert set(fit.curve("k", "y", at=[-1, 1])["estimate"]) <= set(x[:, 0])
    assert set(fit.curve("y", "k").index.unique("k")) <= set(rows["k"].astype(float))
    uniforms = fit.rosenblatt(x)
    assert min(stats.kstest(column, "uniform").pvalue for column in uniforms.T) > 1e-4
    assert_mean((uniforms - 0.5).prod(axis=1), 0)
    np.testing.assert_allclose(fit.inverse_rosenblatt(uniforms[:30]), x[:30], atol=1e-6)
    dependence = fit.dependence().iloc[0]
    batches = rows.astype(float).groupby(rows.index % 50)
    for measure, method in {"kendall_tau": "kendall", "spearman_rho": "spearman"}.items():
        estimates = [batch.corr(method).iloc[0, 1] for _, batch in batches]
        assert_mean(estimates, dependence[measure, "estimate"])


def test_rounded_false_gives_the_values_before_rounding():
    _, fit, _ = get_case("count")
    latent = fit.sample(SAMPLE_SIZE, seed=2, rounded=False)["k"]
    assert_share(latent >= 2, fit.probability({"k": (2, None)}, rounded=False))
    assert_share(latent <= 2, fit.cdf([2, np.nan], rounded=False)[0])
    assert_mean(latent, fit.mean(rounded=False)["k"])
    assert fit.probability({"k": (2, 2)}, rounded=False) == 0


def test_an_impossible_value_has_no_probability_and_cannot_be_given():
    _, fit, _ = get_case("four levels")
    np.testing.assert_array_equal(fit.pdf([[0, 0], [2.5, 0], [5, 0]]), 0)
    with pytest.raises(bnp.InputError, match=r"'k' cannot be 2\.5: its levels are 1, 2, 3, 4"):
        fit.given({"k": 2.5})


def test_a_count_with_a_thin_tail_exceeds_its_sample_maximum():
    data, _, rows = get_case("count")
    assert 0 < (rows["k"] > data["k"].max()).mean() < 0.005


def test_a_missing_value_code_keeps_its_mass_and_is_named():
    data, fit, rows = get_case("missing code")
    assert rows["k"].min() == -999
    assert not rows["k"].between(-998, data["k"][3:].min() - 15).any()
    assert (rows["k"] == -999).mean() == pytest.approx(0.003, abs=0.003)
    assert "k repeats -999, far from its other values" in fit.summary()


def test_policy_limits_keep_the_cdf():
    data, fit, _ = get_case("policy limits")
    expected = (data["k"] <= 25_000).mean()
    assert fit.probability({"k": (None, 25_000)}) == pytest.approx(expected, abs=0.02)


def test_imputed_values_stay_on_the_support_and_keep_their_dtype():
    data = get_case("four levels")[0].astype({"k": "Int64"})
    data.loc[::3, "k"] = pd.NA
    fit = fit_without_warnings(bnp.NormalMixture(), data, **LENGTH)
    first, second = fit.impute(1)[0], fit.impute(1)[0]
    assert first.dtypes.equals(data.dtypes)
    assert set(first["k"][::3]) == {1, 2, 3, 4}
    assert not first.equals(second)
    pd.testing.assert_frame_equal(fit.impute(1, seed=3)[0], fit.impute(1, seed=3)[0])


def test_a_loop_over_conditional_samples_draws_fresh_noise():
    conditional = get_case("coarse")[1].given({"k": 0.0})
    assert len({conditional.sample(1)["y"].item() for _ in range(20)}) == 20


def test_a_saved_fit_keeps_its_types_heaps_and_dtypes(tmp_path):
    for name in ("heaped count", "doses", "missing code"):
        _, fit, rows = get_case(name)
        fit.save(tmp_path / "fit.nc", include_data=False)
        pd.testing.assert_frame_equal(bnp.load(tmp_path / "fit.nc").sample(SAMPLE_SIZE, 1), rows)


def test_hard_edges_raise_no_extrapolation_warning():
    _, fit, _ = get_case("four levels")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.quantile([0.01, 0.99])
        fit.probability({"k": (4, None)})
        fit.expect(lambda rows: rows["k"] == 4)


def test_the_shares_of_levels_have_at_least_their_multinomial_uncertainty():
    _, fit, _ = get_case("month")
    shares = fit.marginal(["k"]).pdf(np.arange(1, 13), per_draw=True)
    ratios = shares.std(axis=0) / (1 / 12 * 11 / 12 / ROW_COUNT) ** 0.5
    np.testing.assert_allclose(ratios, 1, atol=Z_LIMIT / (2 * len(shares)) ** 0.5)
