"""Each diagnostic fails on unconverged chains, and rarely on stationary ones."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
import xarray as xr

import bnpcopula as bnp
from bnpcopula.results import comparison
from bnpcopula.results.diagnostics import (
    MAX_R_HAT,
    Diagnosis,
    VariationalDiagnosis,
    compute_nested_r_hat,
    compute_nested_r_hat_limit,
)
from tests.support import Z_LIMIT


def build_traces(**traces):
    return xr.Dataset({name: (("chain", "draw"), trace) for name, trace in traces.items()})


def diagnose(trace, superchains=8):
    return Diagnosis(build_traces(log_likelihood=trace), 100, superchains)


def sample_noise(chain_count, draw_count=20):
    return np.random.default_rng(0).normal(size=(chain_count, draw_count))


def get_superchain_ids(chain_count):
    return (np.arange(chain_count) % 8)[:, None]


def assert_not_converged(diagnosis):
    assert diagnosis.required_length_factor > 1
    assert diagnosis.verdict.startswith("NOT CONVERGED")


def test_nested_r_hat_equals_arviz():
    trace = sample_noise(64) * (1 + get_superchain_ids(64))
    expected = az.rhat_nested(trace, superchain_ids=np.arange(64) % 8)
    assert diagnose(trace).table["nested_r_hat"].item() == expected


@pytest.mark.parametrize("chain_count", [64, 71, 256, 1024])
def test_superchains_with_fivefold_scales_fail(chain_count):
    noise = sample_noise(chain_count)
    assert diagnose(noise).required_length_factor <= 1
    assert_not_converged(diagnose(noise * np.where(get_superchain_ids(chain_count) % 2, 5, 1)))


@pytest.mark.parametrize("shifts", [np.arange(8) % 2, np.arange(8) / 7, np.eye(8)[0]])
def test_superchains_half_a_deviation_apart_fail_with_1024_chains(shifts):
    diagnosis = diagnose(sample_noise(1024) + 0.56 * shifts[get_superchain_ids(1024)])
    assert diagnosis.table["ess_bulk"].item() > 200
    assert_not_converged(diagnosis)
    assert "at most 1.014 is needed" in diagnosis.verdict


@pytest.mark.parametrize("chain_index", [0, 70])
def test_nested_r_hat_omits_no_chain(chain_index):
    trace = np.zeros((71, 20))
    trace[chain_index] = 1
    assert compute_nested_r_hat(trace, 8) > 1.05


@pytest.mark.parametrize(
    ("chain_count", "correlation", "max_rate"),
    [(64, 0.5, 0.001), (256, 0.99, 0.01), (1024, 0.99, 0.002)],
)
def test_stationary_chains_rarely_fail(chain_count, correlation, max_rate):
    repeats = 200
    traces = np.random.default_rng(0).normal(size=(20, repeats, chain_count))
    for draw in range(1, 20):
        traces[draw] = correlation * traces[draw - 1] + np.sqrt(1 - correlation**2) * traces[draw]
    r_hats = np.array([compute_nested_r_hat(trace, 8) for trace in traces.transpose(1, 2, 0)])
    failure_count = (r_hats > compute_nested_r_hat_limit(chain_count, 20, 8)).sum()
    assert failure_count <= repeats * max_rate + Z_LIMIT * np.sqrt(repeats * max_rate)


def test_nested_limit_falls_with_chain_count_and_stays_below_r_hat_limit():
    limits = [compute_nested_r_hat_limit(count, 20, 8) for count in range(64, 1025)]
    assert max(limits) < MAX_R_HAT
    assert (np.diff(limits) <= 0).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", ["plain", "nested", "variational"])
def test_non_finite_draw_fails(method, value):
    noise = sample_noise(64)
    corrupted = noise.copy()
    corrupted[3, 5] = value
    traces = build_traces(log_likelihood=noise, log_density_1=corrupted)
    if method == "variational":
        diagnosis = VariationalDiagnosis(traces, 100, 1000)
    else:
        diagnosis = Diagnosis(traces, 100, 8 if method == "nested" else None)
    assert_not_converged(diagnosis)
    assert "log_density_1 are NaN or infinite" in diagnosis.verdict


@pytest.mark.parametrize("superchains", [None, 8])
def test_constant_count_passes_but_constant_log_likelihood_fails(superchains):
    constant = np.ones((64, 20))
    traces = build_traces(log_likelihood=sample_noise(64), occupied_components=constant)
    assert Diagnosis(traces, 100, superchains).required_length_factor <= 1
    assert_not_converged(diagnose(constant, superchains))


def test_single_optimisation_is_not_converged():
    def diagnose_optimisations(count):
        return VariationalDiagnosis(build_traces(log_likelihood=sample_noise(count)), 100, 1000)

    assert diagnose_optimisations(2).required_length_factor <= 1
    assert_not_converged(diagnose_optimisations(1))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_compare_counts_nan_shapes_and_uses_good_k(get_fit, monkeypatch):
    fit = get_fit("NormalMixture")
    good_k = az.loo(fit.to_arviz()).good_k
    assert good_k == pytest.approx(0.5)  # the threshold for 100 draws
    shapes = xr.DataArray([0.1, 0.49, 0.6, np.nan, np.inf])
    result = SimpleNamespace(elpd_i=xr.DataArray(-np.ones(5)), pareto_k=shapes, good_k=good_k)
    monkeypatch.setattr(comparison.az, "loo", lambda *_, **__: result)
    assert list(bnp.compare(fit, fit)["unreliable_rows"]) == [3, 3]
