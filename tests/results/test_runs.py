"""How chains are run: seeds, compilation, length, truncation and the verdict."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnpcopula as bnp
from bnpcopula.inference import stopping
from bnpcopula.results.diagnostics import Diagnosis
from tests.support import SHORT, fit_without_warnings


def test_a_seed_gives_one_result_on_any_number_of_cores(fit, skewed, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)
    same, other = (
        fit_without_warnings(type(fit.model)(), skewed, **SHORT, seed=seed) for seed in (0, 1)
    )
    np.testing.assert_array_equal(same.logpdf(skewed, True), fit.logpdf(skewed, True))
    assert (other.logpdf(skewed) != fit.logpdf(skewed)).all()


def test_a_second_fit_of_new_data_compiles_nothing(fit, skewed):
    compiled = []

    def record_compilation(event, seconds, **details):
        compiled.extend([details] * event.endswith("backend_compile_duration"))

    fit.summary()
    new_data = skewed + np.random.default_rng(1).normal(0, 0.3, skewed.shape)
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        fit_without_warnings(type(fit.model)(), new_data, **SHORT, seed=5).summary()
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)


def test_a_fit_leaves_jax_in_its_default_precision(fit):
    assert jax.numpy.zeros(1).dtype == np.float32


def test_a_default_fit_runs_until_it_converges(skewed):
    fit = bnp.NormalMixture().fit(skewed)
    diagnostics = fit.diagnostics()
    assert fit.converged
    assert "log_likelihood" in diagnostics.index
    assert diagnostics["r_hat"].max() <= 1.05
    assert diagnostics["ess_bulk"].min() >= 200
    assert "Converged: every R-hat" in fit.summary()


def test_a_fit_that_exhausts_the_iteration_budget_warns_with_advice(skewed, monkeypatch):
    monkeypatch.setattr(stopping, "MAX_COST", 5e5)
    monkeypatch.setattr("bnpcopula.results.diagnostics.MIN_ESS", 5000)
    with pytest.warns(bnp.ConvergenceWarning, match=r"Run longer, with warmup=\d+"):
        fit = bnp.NormalMixture().fit(skewed)
    assert not fit.converged
    assert "NOT CONVERGED" in fit.summary()
    traces = fit.to_arviz(log_likelihood=False).posterior["log_likelihood"]
    assert traces.shape == (4, 250)
    assert len(np.unique(traces)) == 1000


def test_thinning_keeps_every_nth_sweep(skewed):
    def sample_trace(**length):
        fit = fit_without_warnings(bnp.NormalMixture(), skewed, chains=2, warmup=7, **length)
        return fit.to_arviz(log_likelihood=False).posterior["log_likelihood"].to_numpy()

    np.testing.assert_array_equal(sample_trace(draws=50, thin=3), sample_trace(draws=150)[:, 2::3])


def test_the_truncation_grows_unless_the_user_set_it():
    rng = np.random.default_rng(0)
    clusters = 10 * rng.integers(-3, 4, (300, 2)) + rng.normal(size=(300, 2)) / 2
    length = SHORT | {"warmup": 3000}
    grown = fit_without_warnings(bnp.NormalMixture(variance=0.01), clusters, **length)
    fixed = fit_without_warnings(
        bnp.NormalMixture(variance=0.01, truncation=32), clusters, **length
    )
    assert (grown.model.truncation > 32, fixed.model.truncation) == (True, 32)
    assert "may be short" in fixed.summary()


def test_the_verdict_detects_disagreement_slow_mixing_and_too_few_draws():
    def diagnose(trace):
        return Diagnosis(xr.Dataset({"log_likelihood": (("chain", "draw"), trace)}), 1000)

    noise = np.random.default_rng(0).normal(size=(4, 250))
    assert diagnose(noise).required_length_factor <= 1
    for unconverged in (noise + np.eye(4, 1), noise[:, :25].repeat(10, axis=1), noise[:, :3]):
        assert diagnose(unconverged).verdict.startswith("NOT CONVERGED")
        assert diagnose(unconverged).required_length_factor > 1
    assert "worst R-hat is inf" in diagnose(np.arange(4).repeat(250).reshape(4, -1)).verdict


def test_the_progress_bar_shows_only_in_a_terminal(skewed, capsys, monkeypatch):
    fit_without_warnings(bnp.NormalMixture(), skewed, **SHORT | {"progress": True})
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    fit_without_warnings(bnp.NormalMixture(), skewed, **SHORT | {"progress": True})
    assert "Warming up" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option",
    [{"chains": 0}, {"draws": 2.5}, {"thin": 0}, {"seed": -1}, {"posterior": "x"}, {"method": "x"}],
    ids=str,
)
def test_the_error_names_an_invalid_option(skewed, option):
    with pytest.raises(bnp.InputError, match=next(iter(option))):
        bnp.NormalMixture().fit(skewed, **option)


def test_models_are_immutable_values():
    model = bnp.BernsteinGaussian(orders="column")
    assert {model} == {bnp.BernsteinGaussian(orders="column")} != {bnp.BernsteinGaussian()}
    with pytest.raises(AttributeError):
        model.link = None
    with pytest.raises(bnp.InputError, match="no option 'orders'"):
        bnp.NormalMixture(orders="column")


def test_the_summary_flags_serial_correlation(get_fit, skewed):
    assert "Neighbouring rows" not in get_fit("NormalMixture").summary()
    series = skewed.assign(score=pd.Series(skewed["score"]).ewm(alpha=0.3).mean())
    assert (
        "Neighbouring rows" in fit_without_warnings(bnp.NormalMixture(), series, **SHORT).summary()
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["NormalMixture", "BernsteinGaussian", "GaussianCopulaMixture"])
def test_defaults_converge_on_the_papers_density(model):
    truth = bnp.datasets.SkewNormalMixture(2)
    fit, held_out = getattr(bnp, model)().fit(truth.sample(1000)), truth.sample(2000, seed=1)
    assert fit.converged
    assert (np.log(truth.pdf(held_out)) - fit.logpdf(held_out)).mean() < 0.12
