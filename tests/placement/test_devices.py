"""Vectorised chains and float32, on a CPU and, with `-m gpu`, on a GPU."""

import json
import re

import jax
import numpy as np
import pytest
import xarray as xr

import bnpcopula as bnp
from bnpcopula.inference.chains import Chains, advance
from bnpcopula.inference.placement import Placement
from bnpcopula.models.regression.groups import group_codes
from bnpcopula.queries.sampling import transform_uniforms
from bnpcopula.results.diagnostics import Diagnosis
from tests.support import (
    SHORT,
    Z_LIMIT,
    compute_z_scores,
    estimate_chain_mean,
    fit_without_warnings,
)

slow = pytest.mark.slow
LONG = {"chains": 4, "warmup": 600, "draws": 150, "thin": 8}

pytestmark = pytest.mark.filterwarnings("ignore::bnpcopula.ConvergenceWarning")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    return request.param


def assert_same_posterior(first, second):
    for name, trace in first.diagnosis.traces.items():
        estimates = map(estimate_chain_mean, (trace, second.diagnosis.traces[name]))
        assert compute_z_scores(*estimates) < Z_LIMIT, name


def test_vectorised_tables_and_chains_are_the_single_fits(skewed, device):
    tables, model = [skewed, skewed[:9:-1] * 2], bnp.NormalMixture()
    length = SHORT | {"warmup": 0, "draws": 20, "thin": 1}  # too short for rounding errors to grow
    length["survey_weights"] = "weight"  # so that no chain splits or merges, which chains share
    tables = [table.assign(weight=1 + table.index % 2) for table in tables]
    together = model.fit_many(tables, parallel="vectorised", device=device, seed=3, **length)
    for seed, (table, fit) in enumerate(zip(tables, together, strict=True), 3):
        alone = model.fit(table, seed=seed, device="cpu", **length)
        for name, expected in alone.to_arviz(False)["parameters"].items():
            actual = fit.to_arviz(False)["parameters"][name]
            assert actual.shape[:2] == (2, 20)
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, err_msg=name)
    with pytest.raises(bnp.InputError, match="same shape"):
        model.fit_many([skewed, skewed[["cost"]]], parallel="vectorised", device=device)


@slow
@pytest.mark.parametrize("name", ["NormalMixture", "GaussianCopulaMixture"])
def test_float32_gives_the_posterior_of_float64(skewed, name, device):
    model = getattr(bnp, name)()
    single = model.fit(skewed, precision="float32", device=device, **LONG)
    assert single.to_arviz(False)["parameters"]["link_sticks"].dtype == np.float32
    assert single.logpdf(skewed).dtype == np.float64
    assert_same_posterior(single, model.fit(skewed, device="cpu", **LONG))


def test_a_float64_query_can_compute_the_group_codes_of_a_float32_fit():
    blocks, levels = np.array([[0, 1, 1], [0, 0, 2]]), np.array([[0, 1, 2], [2, 1, 0]])
    single = group_codes(blocks, levels)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(group_codes(blocks, levels, single.dtype), single)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_regression_in_float32_finds_its_groups_again_in_float64_queries(skewed, device):
    data = skewed.assign(group=skewed.index % 3, score=skewed["score"] / 3 + 2 * (skewed.index % 3))
    length = {"chains": 2, "warmup": 150, "draws": 50}
    fit = bnp.CopulaRegression(["group"]).fit(data, precision="float32", device=device, **length)
    for level, scores in data.groupby("group")["score"]:
        assert (
            abs(fit.given({"group": level}).mean()["score"] - scores.mean())
            < Z_LIMIT * scores.sem()
        )


@slow
def test_a_chunk_has_exact_products_and_no_transfer_to_the_host(skewed, device):
    options = {"parallel": "vectorised", "device": device, "precision": "float32"}
    plan = bnp.GaussianCopulaMixture().plan([skewed], **options)
    chains = Chains(plan.sampler, plan.cells, 2, 0, plan.placement)
    with plan.placement.activate():
        traced = advance.trace(chains.sampler, True, *chains.cells, *chains.states, 3, np.arange(3))
        program = traced.lower().as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", program)


def test_many_short_chains_are_judged_by_nested_r_hat(skewed, device, tmp_path):
    bnp.NormalMixture().fit(skewed, chains=64, device=device).save(tmp_path / "fit.nc")
    fit = bnp.load(tmp_path / "fit.nc")
    assert fit.diagnosis.traces.sizes["draw"] == 20
    assert fit.diagnostics()["nested_r_hat"].max() <= 1.05
    assert "Converged: every nested R-hat" in fit.summary()


def test_nested_r_hat_forgives_short_chains_but_not_a_remembered_start():
    def diagnose(trace):
        return Diagnosis(xr.Dataset({"x": (("chain", "draw"), trace)}), 1, 8).table.loc["x"]

    rng = np.random.default_rng(0)
    sticky = rng.normal(size=(256, 1)) + 0.3 * rng.normal(size=(256, 10))
    assert diagnose(sticky)["nested_r_hat"] < 1.05 < diagnose(sticky)["r_hat"]
    assert diagnose(sticky + 0.3 * (np.arange(256) % 8)[:, None])["nested_r_hat"] > 1.05


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is one")
def test_a_missing_gpu_is_named(skewed):
    with pytest.raises(bnp.InputError, match="`cuda` extra"):
        fit_without_warnings(bnp.NormalMixture(), skewed, device="gpu")


@pytest.fixture
def mock_gpu(monkeypatch):
    """Make the default layout that of a GPU, on whichever device JAX has."""

    def get_layout(placement):
        return placement.parallel or ("threads" if placement.device == "cpu" else "vectorised")

    monkeypatch.setattr(Placement, "layout", property(get_layout))


@pytest.mark.usefixtures("mock_gpu")
def test_by_default_only_a_large_run_of_a_density_model_uses_a_gpu(skewed):
    def get_layout(model, table=skewed, **options):
        return model.plan([table], **options).placement.layout

    assert get_layout(bnp.NormalMixture()) == "threads"
    assert get_layout(bnp.NormalMixture(), chains=512) == "vectorised"
    assert get_layout(bnp.NormalMixture(), parallel="vectorised") == "vectorised"
    table = skewed.assign(group=skewed.index % 3)
    assert get_layout(bnp.CopulaRegression(["group"]), table, chains=512) == "threads"


@pytest.mark.usefixtures("mock_gpu")
def test_a_small_run_resumes_on_the_gpu_that_wrote_its_checkpoint(skewed, tmp_path):
    on_gpu = bnp.NormalMixture().plan([skewed], parallel="vectorised")
    header = json.dumps({"fingerprint": on_gpu._compute_fingerprint()})
    np.savez(path := tmp_path / "run.npz", header=header)
    assert bnp.NormalMixture().plan([skewed], checkpoint=path).placement.layout == "vectorised"


def test_the_queries_of_a_fit_on_the_cpu_run_there(skewed):
    fit = bnp.NormalMixture().fit(skewed, device="cpu", **SHORT)
    uniforms = np.full((128, 3, 32), 0.5)
    with jax.enable_x64(True):
        rows, _ = transform_uniforms(fit._evaluator, np.zeros(128, int), uniforms)
    assert (rows.committed, rows.device.platform) == (True, "cpu")
