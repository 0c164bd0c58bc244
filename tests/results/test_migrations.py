"""Files that version 0.3.0 wrote for a table of discrete columns. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnpcopula as bnp
from tests.support import assert_mean, fit_without_warnings

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def data():
    values = bnp.load(SAVED / "format-2-discrete.nc").to_arviz(False).observed_data["values"]
    return pd.DataFrame(values.to_numpy(), columns=["visits", "rating", "year"])


@pytest.mark.parametrize("name", ["format-2-discrete.nc", "format-2-discrete-no-data.nc"])
def test_a_released_fit_describes_recorded_values(name, data):
    fit = bnp.load(SAVED / name)
    rows = fit.sample(50_000, seed=0)
    assert "visits  count" in fit.summary()
    assert set(rows["rating"]) == {1, 2, 3, 4}
    assert set(rows["year"]) == {2007, 2008, 2009}
    probability = fit.probability({"visits": (1, None)})
    assert_mean(rows["visits"] >= 1, probability)
    assert_mean(rows, fit.mean().to_numpy())
    assert abs(probability - (data["visits"] >= 1).mean()) < 2 * (data["visits"] >= 1).sem()


@pytest.mark.parametrize("is_directory", [False, True])
def test_a_released_checkpoint_resumes_with_its_original_columns_and_cells(
    is_directory, data, tmp_path
):
    with np.load(SAVED / "format-1-discrete.checkpoint") as saved:
        expected, fingerprint = (
            saved["draws/link_means"],
            json.loads(saved["header"].item())["fingerprint"],
        )
    path = shutil.copy(
        SAVED / "format-1-discrete.checkpoint", tmp_path / f"{fingerprint[:16]}.checkpoint"
    )
    options = {"chains": 2, "warmup": 300, "draws": 10, "thin": 6}
    model = bnp.NormalMixture(truncation=4)
    fit = fit_without_warnings(
        model, data, checkpoint=tmp_path if is_directory else path, **options
    )
    assert fit.columns == ["visits", "rating", "year"]
    np.testing.assert_array_equal(fit.to_arviz(False).parameters["link_means"], expected)
    assert set(fit.sample(5000, seed=0)["rating"]) == {1, 2, 3, 4}
