import json
import os
import shutil
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnpcopula as bnp
from bnpcopula.results import checksum
from tests.support import SHORT, fit_without_warnings

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def append_checksum(path):
    image = path.read_bytes()
    path.write_bytes(image + checksum.make_trailer(image))


def overwrite_with_zeros(content, offset, size=4096):
    return content[:offset] + bytes(size) + content[offset + size :]


def test_a_loaded_fit_is_the_same_fit(fit, skewed, path):
    fit.save(path)
    loaded = bnp.load(str(path))
    assert (loaded.model, loaded.summary()) == (fit.model, fit.summary())
    np.testing.assert_array_equal(loaded.logpdf(skewed, True), fit.logpdf(skewed, True))
    assert "log_likelihood" in az.from_netcdf(path).posterior


@pytest.mark.parametrize("name", sorted(json.loads((SAVED / "expected.json").read_text())))
def test_fits_saved_by_released_formats_load_unchanged(name):
    """These files are never regenerated: each new format adds new files."""
    expected, fit = json.loads((SAVED / "expected.json").read_text())[name], bnp.load(SAVED / name)
    np.testing.assert_allclose(fit.logpdf(pd.DataFrame(expected["rows"])), expected["logpdf"], 1e-7)
    result = fit.to_arviz()
    pointwise = result.log_likelihood["values"]
    np.testing.assert_allclose(pointwise.sum("obs"), result.posterior["log_likelihood"], 1e-2)
    assert "censored" in fit.summary()


def test_a_custom_model_loads_once_it_is_defined(get_fit, skewed, path):
    get_fit("GaussianCopulaMixture").save(path)
    with h5py.File(path, "r+") as file:
        description = file.attrs["bnpcopula_fit"]
        file.attrs["bnpcopula_fit"] = description.replace("GaussianCopulaMixture", "Mine")
    append_checksum(path)
    with pytest.raises(bnp.InputError, match="'Mine', is not known: import"):
        bnp.load(path)

    class Mine(bnp.DensityModel):
        default_link = bnp.NormalLinkPrior()

    assert type(bnp.load(path).model) is Mine
    with pytest.raises(bnp.InputError, match="choose another name"):
        type("NormalMixture", (Mine,), {})


def test_a_file_contains_only_the_modelled_columns_and_can_omit_them(skewed, path):
    table = skewed.assign(hiv_status="Secret Name").set_axis([f"Secret {i}" for i in range(300)])
    fit = fit_without_warnings(bnp.NormalMixture(), table, **SHORT)
    value_bytes = skewed["cost"].sort_values().iloc[77].tobytes()
    fit.save(path)
    assert b"Secret" not in path.read_bytes()
    assert value_bytes in path.read_bytes()
    fit.save(path, include_data=False)
    assert value_bytes not in path.read_bytes()
    assert "hiv_status" in fit.summary()
    assert b"hiv_status" not in path.read_bytes()
    shared = bnp.load(path)
    np.testing.assert_array_equal(shared.logpdf(skewed), fit.logpdf(skewed))
    assert "Diagnostics" in shared.summary()
    with pytest.raises(bnp.InputError, match="without its data"):
        shared.impute()


def test_missing_damaged_foreign_and_newer_files_are_refused(get_fit, path):
    with pytest.raises(bnp.InputError, match="no file"):
        bnp.load(path)
    get_fit("NormalMixture").save(path)
    original = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file.attrs["bnpcopula_format"] = 99
    with pytest.raises(bnp.InputError, match="upgrade bnpcopula"):
        bnp.load(path)
    append_checksum(path)
    with pytest.raises(bnp.InputError, match=r"has format 99.*upgrade bnpcopula"):
        bnp.load(path)
    for content in (original[: len(original) // 2], b"a,b\n", bytes(xr.Dataset().to_netcdf())):
        path.write_bytes(content)
        with pytest.raises(bnp.InputError, match="not a bnpcopula fit"):
            bnp.load(path)


def test_a_save_that_exceeds_the_file_size_limit_keeps_the_old_file(get_fit, path):
    resource = pytest.importorskip("resource")
    fit, limits = get_fit("NormalMixture"), resource.getrlimit(resource.RLIMIT_FSIZE)
    fit.save(path)
    old = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [old]


def generate_damaged_copies(content):
    for offset in np.linspace(0, len(content) - 4096, 30, dtype=int):
        yield overwrite_with_zeros(content, offset)
    offsets = np.random.default_rng(0).integers(len(content), size=200)
    for offset in [*offsets, *range(len(content) - 100, len(content))]:
        yield content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        yield content[:offset]
    yield content + b"\n"


def test_any_damage_is_detected_before_hdf5_parses_the_file(get_fit, path, monkeypatch):
    get_fit("NormalMixture").save(path)
    monkeypatch.setattr(h5py, "File", lambda *_: pytest.fail("HDF5 was given damaged bytes."))
    for content in generate_damaged_copies(path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(bnp.InputError, match=r"is damaged: .*(checksum|signature)"):
            bnp.load(path)


def test_xarray_opens_a_saved_fit_without_an_engine_or_a_suffix(get_fit, tmp_path):
    get_fit("NormalMixture").save(tmp_path / "fit")
    assert xr.load_datatree(tmp_path / "fit")["parameters"].sizes["draw"] == SHORT["draws"]
    assert os.listdir(tmp_path) == ["fit"]


@pytest.mark.parametrize(
    ("name", "array", "value"),
    [
        ("1-normal", "parameters/link_means", np.nan),
        ("1-normal", "parameters/link_sticks", 0),
        ("1-normal", "parameters/link_shrinkage", -1),
        ("1-normal", "parameters/link_precisions", 0),
        ("1-normal", "parameters/link_scatter", 1e6),
        ("1-normal", "posterior/log_likelihood", np.inf),
        ("1-regression", "population/shares", 0),
        ("1-normal", "constant_data/weights", 0),
        ("1-normal", "constant_data/lower", np.nan),
        ("1-normal", "constant_data/log_factor", np.nan),
        ("1-normal", "constant_data/rows", -1),
        ("1-normal", "observed_data/values", np.inf),
        ("1-gaussian-link", "parameters/margin_precisions", 0),
        ("1-bernstein", "parameters/link_ranks", 0),
        ("1-bernstein", "parameters/link_ranks", 65),
        ("1-bernstein", "parameters/link_degrees", 64),
        ("1-regression", "parameters/correlation_root", 2),
        ("1-regression", "parameters/tilt_precisions", 0),
        ("1-regression", "parameters/partitions", 99),
        ("1-regression", "constant_data/levels", 99),
        ("2-variational", "parameters/link_concentration", 0),
    ],
)
def test_an_invalid_value_in_a_file_without_a_checksum_is_refused(path, name, array, value):
    shutil.copyfile(SAVED / f"format-{name}.nc", path)
    with h5py.File(path, "r+") as file:
        values = file[array][...]
        values.flat[-2 if array.endswith("scatter") else -1] = value  # -2 is off the diagonal
        file[array][...] = values
    with pytest.raises(bnp.InputError, match=f"damaged: the array '{array.split('/')[1]}'"):
        bnp.load(path)


def test_zeroed_means_in_a_file_without_a_checksum_are_refused(path):
    shutil.copyfile(SAVED / "format-1-normal.nc", path)
    with h5py.File(path, "r+") as file:
        file["parameters/link_means"][0] = 0
    with pytest.raises(bnp.InputError, match="'link_means' has invalid values"):
        bnp.load(path)


def test_a_zeroed_global_heap_is_refused_before_hdf5_loops_on_it(path, monkeypatch):
    content = (SAVED / "format-2-variational.nc").read_bytes()
    path.write_bytes(overwrite_with_zeros(content, content.index(b"GCOL") + 16, 512))
    monkeypatch.setattr(h5py, "File", lambda *_: pytest.fail("HDF5 was given the damaged heap."))
    with pytest.raises(bnp.InputError, match="global heap is invalid"):
        bnp.load(path)


def test_a_float32_fit_passes_the_checks_of_files_without_a_checksum(skewed, path):
    fit = fit_without_warnings(bnp.NormalMixture(), skewed, precision="float32", **SHORT)
    fit.to_arviz(log_likelihood=False).to_netcdf(path, engine="h5netcdf")
    assert not checksum.verify_checksum(path.read_bytes())
    np.testing.assert_array_equal(bnp.load(path).logpdf(skewed), fit.logpdf(skewed))
