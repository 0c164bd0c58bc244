"""A regression's fit, on data whose partitions are known."""

import io

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC
from scipy import stats

import bnpcopula as bnp
from bnpcopula.cli import main
from tests.queries.checks import QueryChecks
from tests.support import assert_mean, fit_without_warnings, make_keys

MARKUP_NAME = r"<b>$\x_1$</b>"
COVARIATES = ["dose", "smoker", "site"]
MODEL = bnp.CopulaRegression(COVARIATES)
LENGTH = {"chains": 2, "warmup": 150, "draws": 50, "thin": 2}


@pytest.fixture(scope="module")
def data():
    """Dose shifts the first response, smoking scales the second, and site has no effect."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.choice([1, 2, 10, 20], 700),
            "smoker": rng.uniform(size=700) < 0.5,
            "site": rng.choice(["north", "_south", None], 700),
        }
    )
    z = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 700)
    frame[MARKUP_NAME] = z[:, 0] + (frame["dose"] >= 10)
    frame["b"] = z[:, 1] * (1 + frame["smoker"])
    return frame[(frame["dose"] != 20) | (frame["site"] != "north")].reset_index(drop=True)


@pytest.fixture(scope="module")
def fit(data):
    return fit_without_warnings(MODEL, data, **LENGTH)


def test_partitions_are_selected_per_response(fit):
    sites = [["_south", "north", None]]
    assert fit.partitions() == {
        MARKUP_NAME: {"dose": [[1, 2], [10, 20]], "smoker": [[False, True]], "site": sites},
        "b": {"dose": [[1, 2, 10, 20]], "smoker": [[False], [True]], "site": sites},
    }
    np.testing.assert_allclose(
        fit.inclusion().loc[[MARKUP_NAME, "b"], COVARIATES], np.eye(2, 3), atol=0.3
    )
    merged = fit.merge_probabilities(MARKUP_NAME, "dose")
    assert merged.loc[1, 20] < 0.05 < 0.5 < merged.loc[10, 20]
    assert fit.correlation().loc["b", MARKUP_NAME] == pytest.approx(0.6, abs=0.08)
    assert "dose: 1, 2 | 10, 20" in fit.summary()
    assert {"log_likelihood", "blocks_1", "blocks_2"} <= set(fit.diagnostics().index)


def test_given_levels_has_the_true_means_and_quantiles(fit):
    smokers = fit.given({"smoker": True}).given({"dose": 10})
    np.testing.assert_allclose(smokers.mean(), [1, 0], atol=0.25)
    expected = np.array([1, 0]) + stats.norm.ppf([[0.1], [0.9]]) * [1, 2]
    np.testing.assert_allclose(smokers.quantile([0.1, 0.9]), expected, atol=0.4)


@pytest.mark.parametrize("levels", [{}, {"smoker": False}, {"dose": 20, "site": "north"}], ids=str)
def test_samples_agree_with_means_quantiles_and_the_cdf(fit, levels):
    given = fit.given(levels)
    samples = given.sample(20_000, seed=0)
    assert list(samples.columns) == [MARKUP_NAME, "b", *COVARIATES]
    assert all((samples[name] == level).all() for name, level in levels.items())
    values = samples[fit.columns].to_numpy()
    assert_mean(values, given.mean().to_numpy())
    assert_mean(values <= given.quantile(0.8).to_numpy(), 0.8)
    assert_mean((values <= [0.7, 0.5]).all(axis=1), given.cdf([0.7, 0.5])[0])


def test_omitted_covariates_are_averaged_over_the_data(fit, data):
    rows = data[data["smoker"]].assign(**{MARKUP_NAME: 0.3, "b": -1.0})
    assert fit.given({"smoker": True}).pdf([0.3, -1.0])[0] == pytest.approx(fit.pdf(rows).mean())


class TestQueries(QueryChecks):
    @pytest.fixture
    def joint(self, fit):
        return fit


def test_a_given_response_changes_the_covariates_by_bayes_rule(fit, data):
    samples = fit.given({"b": 3.0}).sample(20_000, seed=0)
    densities = fit.marginal(["b"]).pdf(data.assign(b=3.0))
    assert_mean(samples["smoker"], np.average(data["smoker"], weights=densities))
    assert samples["smoker"].mean() > data["smoker"].mean() + 0.2


def test_a_frames_covariates_reach_marginals_conditionals_and_the_rosenblatt_transform(fit, data):
    rows = data[:40].assign(b=1.5)
    parts = fit.marginal(["b"]).logpdf(rows) + fit.given({"b": 1.5}).logpdf(rows)
    np.testing.assert_allclose(parts, fit.logpdf(rows), atol=1e-9)
    uniforms = pd.DataFrame(fit.rosenblatt(rows), columns=fit.columns)
    np.testing.assert_allclose(uniforms[MARKUP_NAME], fit.marginal([MARKUP_NAME]).cdf(rows))
    np.testing.assert_allclose(fit.inverse_rosenblatt(rows.assign(**uniforms)), rows[fit.columns])


def test_dependence_at_given_levels_is_the_gaussian_copulas(fit):
    tau = fit.given({"dose": 1, "smoker": True, "site": "north"}).dependence()["kendall_tau"]
    expected = 2 / np.pi * np.arcsin(fit.correlation().iloc[0, 1])
    assert tau["estimate"].item() == pytest.approx(expected, abs=0.002)


def test_a_conditional_density_integrates_to_one(fit):
    grid, step = np.linspace(-12, 12, 121, retstep=True)
    rows = pd.DataFrame(np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2), columns=fit.columns)
    unseen = rows.assign(dose=20, smoker=True, site="north")
    assert fit.pdf(unseen).sum() * step**2 == pytest.approx(1, abs=2e-3)


def test_query_errors_name_the_invalid_input(fit, data):
    with pytest.raises(bnp.InputError, match=r"no level 3\. Its levels are 1, 2, 10, 20"):
        fit.logpdf(data.assign(dose=3))
    with pytest.raises(bnp.InputError, match="no column 'site'"):
        fit.logpdf(data.drop(columns="site"))
    with pytest.raises(bnp.InputError, match=r"no column 'c' among .*'dose'"):
        fit.given({"c": 1.0})
    with pytest.raises(bnp.InputError, match="partitions"):
        fit.clusters()


def test_the_type_and_size_of_codes_change_nothing(fit, data):
    recoded = data.assign(dose=1000.0 * data["dose"], smoker=data["smoker"].astype("category"))
    other = fit_without_warnings(MODEL, recoded, **LENGTH)
    np.testing.assert_array_equal(other.logpdf(recoded[recoded.columns[::-1]]), fit.logpdf(data))


@pytest.mark.parametrize(
    ("covariates", "options", "message"),
    [
        (["b"], {}, "'b' looks continuous.*Bin it"),
        (["sex"], {}, "covariates: there is no column 'sex'"),
        (["dose"], {"columns": ["b", "dose"]}, "'dose' is listed twice"),
    ],
)
def test_bad_covariates_are_refused(data, covariates, options, message):
    with pytest.raises(bnp.InputError, match=message):
        bnp.CopulaRegression(covariates).fit(data, **options)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_saving_and_arviz(fit, data, tmp_path):
    fit.save(tmp_path / "fit.nc", include_data=False)
    loaded = bnp.load(tmp_path / "fit.nc")
    assert (loaded.model, loaded.partitions()) == (fit.model, fit.partitions())
    np.testing.assert_array_equal(loaded.logpdf(data), fit.logpdf(data))
    pd.testing.assert_frame_equal(loaded.sample(9, seed=0), fit.sample(9, seed=0))
    assert az.loo(fit.to_arviz()).se > 0


def test_plots_show_names_verbatim(fit):
    for figure in (fit.plot_groups(), fit.plot_merges(), fit.plot()):
        figure.canvas.draw()  # the name is not valid mathtext
        assert any(text.get_text() == MARKUP_NAME for text in figure.findobj(plt.Text))
    legend = fit.plot_groups().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["1, 2", "10, 20"]
    plt.close("all")


def test_the_command_line(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", index=False)
    length = " ".join(f"--{name} {value}" for name, value in LENGTH.items())
    assert main(f"fit data.csv --covariates dose,smoker,site --out fit.nc {length}".split()) == 0
    assert "dose: 1, 2 | 10, 20" in capsys.readouterr().out
    assert main(["sample", "fit.nc", "--given", "dose=10", "--given", "smoker=true"]) == 0
    samples = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert (set(samples["dose"]), set(samples["smoker"])) == ({10}, {True})
    assert main(["score", "fit.nc", "data.csv", "--out", "scores.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("scores.csv")["logpdf"], bnp.load("fit.nc").logpdf(data))


@pytest.mark.slow
def test_the_cut_with_bounds_missing_values_and_levels_kept_apart(data):
    bounded = data.assign(b=data["b"].clip(-1, None).mask(data.index % 9 == 0))
    model = bnp.CopulaRegression(COVARIATES, apart=["site"])
    fit = fit_without_warnings(model, bounded, bounds={"b": (-1, 10)}, posterior="cut", **LENGTH)
    assert fit.partitions()["b"]["site"] == [["_south"], ["north"], [None]]
    assert fit.correlation().loc["b", MARKUP_NAME] == pytest.approx(0.6, abs=0.1)
    samples, bound_fraction = fit.sample(10_000, seed=0)["b"], (bounded["b"].dropna() == -1).mean()
    assert samples.between(-1, 10).all()
    assert (samples == -1).mean() == pytest.approx(bound_fraction, abs=0.03)
    assert np.isfinite(fit.logpdf(bounded.assign(b=10))).all()
    assert fit.impute(1, seed=0)[0]["b"].between(-1, 10).all()


@pytest.mark.slow
def test_twenty_covariates_of_ten_levels_under_numpyro_mcmc():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(10, size=(1000, 20))).add_prefix("c")
    model = bnp.CopulaRegression(frame.columns)
    frame["y"] = rng.normal(size=1000) + 1.5 * (frame["c7"] < 5)
    mcmc = MCMC(model.kernel(), num_warmup=200, num_samples=1000, progress_bar=False)
    mcmc.run(make_keys(1)[0], model.cells(frame))
    inclusion = mcmc.get_samples()["partitions"].any(axis=-1).mean(axis=(0, 1))
    np.testing.assert_array_equal(inclusion > 0.5, np.arange(20) == 7, str(inclusion))
