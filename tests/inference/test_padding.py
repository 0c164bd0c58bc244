"""Padding rows, which let tables of similar sizes share their compiled code."""

import jax
import numpy as np
import pytest

import bnpcopula as bnp
from bnpcopula.data.cells import Cells
from bnpcopula.data.design import Design
from tests.support import (
    SHORT,
    Z_LIMIT,
    compute_z_scores,
    estimate_chain_mean,
    fit_without_warnings,
)


@pytest.fixture
def compiled_names():
    """The names of the programs that are compiled, or read from the cache, during the test."""
    names = []

    def record_name(event, duration, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record_name)
    yield names
    jax.monitoring.unregister_event_duration_listener(record_name)


def test_padding_rows_are_finite_points_of_zero_weight_inside_real_cells():
    lower = np.array([[0.1, -np.inf], [2.0, 0.3], [-np.inf, -3.0]])
    upper = np.array([[0.2, np.inf], [np.inf, 0.3], [-4.0, -1.0]])
    design = Design.from_levels(np.array([[0], [2], [1]]), [3])
    cells = Cells.from_bounds(lower, upper, 2.0, design).pad_rows(6)
    np.testing.assert_array_equal(cells.weights, [2, 2, 2, 0, 0, 0])
    np.testing.assert_array_equal(cells.wide_rows, [0, 1, 2, 6, 6, 6])
    np.testing.assert_array_equal(cells.design.rows, [0, 2, 1, 0, 2, 1])
    points = cells.lower.T[3:]
    np.testing.assert_array_equal(points, cells.upper.T[3:])
    assert (np.isfinite(points) & (lower <= points) & (points <= upper)).all()


def test_a_table_with_a_tenth_fewer_rows_compiles_nothing(skewed, compiled_names):
    def fit_and_query(table):
        fit = fit_without_warnings(bnp.NormalMixture(), table, **SHORT)
        fit.summary()
        fit.logpdf(table)
        fit._compute_calibration()

    fit_and_query(skewed)
    jax.jit(lambda x: x + 1)(0)
    assert compiled_names.pop() == "jit(<lambda>)"  # so the listener works
    compiled_names.clear()
    fit_and_query(skewed[:270])
    assert compiled_names == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NormalMixture", "CopulaRegression"])
def test_padding_leaves_the_posterior_unchanged(skewed, monkeypatch, name):
    table = skewed[:20].assign(group=list("ab" * 10))
    table.loc[:2, "score"] = np.nan
    model = getattr(bnp, name)(*[["group"]] * (name == "CopulaRegression"))
    length = {"chains": 2, "warmup": 300, "draws": 400, "thin": 4}
    padded = fit_without_warnings(model, table, **length).diagnosis.traces
    monkeypatch.setattr("bnpcopula.data.cells._PADDED_ROW_COUNTS", ())
    expected = fit_without_warnings(model, table, seed=1, **length).diagnosis.traces
    for trace in expected:
        estimates = map(estimate_chain_mean, (padded[trace], expected[trace]))
        assert compute_z_scores(*estimates) < Z_LIMIT, trace
