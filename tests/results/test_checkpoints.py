"""Interrupting, resuming and extending."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import bnpcopula as bnp
from bnpcopula.cli import main
from bnpcopula.inference import checkpoint, stopping
from bnpcopula.inference.chains import Chains
from tests.support import SHORT, Z_LIMIT, compute_z_scores, estimate_chain_mean

SAVED = Path(__file__).parents[1] / "saved"

pytestmark = pytest.mark.filterwarnings("ignore::bnpcopula.ConvergenceWarning")


def assert_same_draws(first, second):
    assert first._record.run.schedule == second._record.run.schedule
    for name, array in first._record.run.draws.items():
        np.testing.assert_array_equal(array, second._record.run.draws[name])


@pytest.fixture
def run_with_interruptions(monkeypatch):
    """Call a function again and again, with Ctrl-C after every few chunks, until it returns."""

    def run(function, chunks=2):
        original, left = Chains.run_chunk, [0]

        def interrupted(*arguments):
            left[0] -= 1
            result = original(*arguments)
            if left[0] < 0:
                raise KeyboardInterrupt
            return result

        with monkeypatch.context() as patch:
            patch.setattr(Chains, "run_chunk", interrupted)
            for interruptions in range(200):
                left[0] = chunks
                try:
                    return function(), interruptions
                except KeyboardInterrupt:
                    pass
        raise AssertionError("The run makes no progress.")

    return run


def test_an_interrupted_fit_resumes_to_the_same_draws(
    fit, skewed, run_with_interruptions, tmp_path, monkeypatch
):
    monkeypatch.setattr("bnpcopula.inference.chains._CHUNK_COST", 5_000)
    model = type(fit.model)()
    resumed, count = run_with_interruptions(
        lambda: model.fit(skewed, checkpoint=tmp_path / "c", **SHORT), 5
    )
    assert count >= 1
    assert_same_draws(resumed, fit)


def test_growth_and_lengthening_survive_an_interruption_after_any_chunk(
    run_with_interruptions, tmp_path, monkeypatch
):
    monkeypatch.setattr(stopping, "MAX_COST", 2.5e6)
    rng = np.random.default_rng(0)
    clusters = 10 * rng.integers(-3, 4, (300, 2)) + rng.normal(size=(300, 2)) / 2
    model = bnp.NormalMixture(variance=0.01)
    unbroken = model.fit(clusters, chains=2)
    assert unbroken.model.truncation > 32
    assert unbroken._record.run.schedule.thin > 4
    resumed, count = run_with_interruptions(
        lambda: model.fit(clusters, chains=2, checkpoint=tmp_path), chunks=1
    )
    assert count > 8
    assert_same_draws(resumed, unbroken)


@pytest.mark.parametrize("change", [{"seed": 1}, {"draws": 51}, {"precision": "float32"}, "data"])
def test_a_checkpoint_of_other_data_or_settings_is_refused_and_kept(skewed, tmp_path, change):
    path = tmp_path / "c"
    bnp.NormalMixture().fit(skewed, checkpoint=path, **SHORT)
    before, other = path.read_bytes(), skewed.copy()
    other.iloc[7, 1] += 1e-12 * (change == "data")
    with pytest.raises(bnp.InputError, match="other data or settings"):
        bnp.NormalMixture().fit(
            other, checkpoint=path, **SHORT | ({} if change == "data" else change)
        )
    assert path.read_bytes() == before


def test_a_truncated_altered_or_foreign_file_is_refused_and_kept(skewed, tmp_path):
    path = tmp_path / "c"
    bnp.NormalMixture().fit(skewed, checkpoint=path, **SHORT)
    unbroken = path.read_bytes()
    for content in (unbroken[:-99], unbroken[:9000] + b"x" + unbroken[9001:], b"", b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(bnp.InputError, match="not a checkpoint, or is damaged"):
            bnp.NormalMixture().fit(skewed, checkpoint=path, **SHORT)
        assert path.read_bytes() == content


def test_a_full_disk_leaves_the_last_checkpoint(get_fit, skewed, tmp_path, monkeypatch):
    def fill_the_disk(file, save=np.savez, calls=[], **arrays):  # noqa: B006
        calls.append(save(file, **arrays))
        if len(calls) == 3:
            file.truncate(100)
            raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "_MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_MAX_WRITE_FRACTION", 1e9)
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        bnp.NormalMixture().fit(skewed, checkpoint=tmp_path, **SHORT)
    assert [path.suffix for path in tmp_path.iterdir()] == [".checkpoint"]
    resumed = bnp.NormalMixture().fit(skewed, checkpoint=tmp_path, **SHORT)
    assert_same_draws(resumed, get_fit("NormalMixture"))


def test_a_checkpoint_of_a_released_format_resumes(skewed, tmp_path):
    """The file is never regenerated. It stops after 40 of the 50 draws."""
    path = shutil.copy(SAVED / "format-1.checkpoint", tmp_path)
    fit = bnp.GaussianCopulaMixture().fit(skewed.round(2), checkpoint=path, **SHORT)
    with np.load(SAVED / "format-1.checkpoint") as saved:
        means = fit._record.run.draws["margin_means"]
        np.testing.assert_array_equal(means[:, :40], saved["draws/margin_means"])
    assert means.shape[1] == 50
    traces = fit.diagnosis.traces["log_likelihood"].to_numpy()
    assert len(np.unique(traces)) == traces.size
    assert compute_z_scores(*map(estimate_chain_mean, (traces[:, :40], traces[:, 40:]))) < Z_LIMIT
    is_missing = fit.to_arviz(False).sample_stats["labels_jump_distance"].isnull()
    np.testing.assert_array_equal(is_missing, np.tile(np.arange(50) < 40, (2, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=lambda sent: sent.name)
@pytest.mark.filterwarnings("ignore:os.fork")
def test_the_same_command_resumes_after_a_signal(skewed, tmp_path, monkeypatch, sent):
    monkeypatch.chdir(tmp_path)
    skewed.to_csv("data.csv", index=False)
    command = [
        "fit",
        "data.csv",
        "--model",
        "normal-mixture",
        "--chains",
        "2",
        "--draws",
        "50",
        "--thin",
        "400",
        "--out",
    ]
    eager = "import bnpcopula.inference.checkpoint as c, bnpcopula.cli as cli; "
    eager += "c._MIN_WRITE_INTERVAL = 0; "
    arguments = [sys.executable, "-c", eager + "raise SystemExit(cli.main())", *command, "fit.nc"]
    with subprocess.Popen(
        arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not list(Path().glob("fit.nc.checkpoints/*.checkpoint")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(sent)
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    assert main([*command, "fit.nc"]) == main([*command, "whole.nc", "--no-checkpoint"]) == 0
    assert_same_draws(bnp.load("fit.nc"), bnp.load("whole.nc"))
    assert sorted(os.listdir()) == ["data.csv", "fit.nc", "whole.nc"]


def test_extend_keeps_the_old_draws_and_goes_on_in_the_same_posterior(get_fit, skewed, tmp_path):
    fit = get_fit("GaussianCopulaMixture")
    fit.save(tmp_path / "fit.nc")
    longer = fit.extend(150)
    assert_same_draws(bnp.load(tmp_path / "fit.nc").extend(150), longer)
    traces = longer.diagnosis.traces["log_likelihood"].to_numpy()
    np.testing.assert_allclose(traces[:, :50], fit.diagnosis.traces["log_likelihood"])
    assert len(np.unique(traces)) == 400
    assert (
        compute_z_scores(estimate_chain_mean(traces[:, :50]), estimate_chain_mean(traces[:, 50:]))
        < Z_LIMIT
    )
    assert "200 kept" in longer.summary()
    # The new draws are exactly those of chains that start at the last of the old ones.
    seed = int(np.random.default_rng([0, fit._record.run.schedule.sweeps]).integers(2**62))
    options = SHORT | {"draws": 150, "seed": seed}
    continued = fit.model.fit(skewed, start=fit, **options)  # its truncations cannot grow
    for name, expected in continued._record.run.draws.items():
        np.testing.assert_array_equal(longer._record.run.draws[name][:, 50:], expected)


@pytest.mark.slow
def test_a_regression_of_a_released_format_extends():
    fit = bnp.load(SAVED / "format-1-regression.nc")
    longer = fit.extend(200)
    old, new = (f.diagnosis.traces["log_likelihood"].to_numpy() for f in (fit, longer))
    assert new.shape[1] == old.shape[1] + 200
    for name, expected in fit._record.run.draws.items():
        np.testing.assert_array_equal(longer._record.run.draws[name][:, : old.shape[1]], expected)
    # The old draws are too few to estimate their own error, so it comes from the new ones.
    mean, error = estimate_chain_mean(new[:, -200:])
    assert (
        compute_z_scores((mean, error), (old.mean(), error * (200 / old.shape[1]) ** 0.5)) < Z_LIMIT
    )
    assert longer.to_arviz(False).sample_stats["partitions_acceptance_rate"].mean() > 0
