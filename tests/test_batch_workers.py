"""Batches on a real local cluster, with jobs that exit their worker."""

import os
import signal
import time

import dask
import pytest

import bnpcopula as bnp
from bnpcopula.batch import cluster, run

pytestmark = pytest.mark.slow

TIMEOUT_SECONDS = 240
FATAL_SEED = 0


@pytest.fixture(autouse=True)
def timeout():
    """Fail a test that hangs."""

    def fail_test(*_):
        pytest.fail(f"The batch did not end in {TIMEOUT_SECONDS} seconds.")

    previous_handler = signal.signal(signal.SIGALRM, fail_test)
    signal.alarm(TIMEOUT_SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


def run_stub_job(job, output_directory):
    if job.options["seed"] == FATAL_SEED:
        (output_directory / "worker-exited").touch()
        time.sleep(0.5)  # lets the scheduler queue the next job on this worker
        os._exit(1)
    return {"status": "done"}


@pytest.fixture
def jobs_path(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_run_job", run_stub_job)
    (path := tmp_path / "jobs.toml").write_text('data = "skew-normal-mixture"\nseed = [0, 1]')
    return path


def test_only_the_job_that_exits_its_worker_fails(jobs_path, monkeypatch):
    # With two tasks and one thread, Dask assigns both to the worker and attributes its exit to
    # both tasks.
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    expected_environment = dict(os.environ)
    # Every restart now exceeds this timeout, as a restart on a busy machine exceeds the default.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}):
        results = bnp.run_batch(jobs_path, workers=1)
    assert results["status"].tolist() == ["failed", "done"]
    assert results["error"][0].startswith("KilledWorker")
    assert dict(os.environ) == expected_environment


def test_a_batch_ends_when_no_worker_can_restart(jobs_path, monkeypatch):
    marker = jobs_path.with_name("jobs-results") / "worker-exited"
    (preload := jobs_path.with_name("block_restart.py")).write_text(
        f"import os, time\nwhile os.path.exists({str(marker)!r}):\n    time.sleep(0.1)\n"
    )
    monkeypatch.setitem(cluster._LOCAL_CONFIG, "distributed.worker.preload", [str(preload)])
    monkeypatch.setattr(run, "_LOCAL_NO_WORKERS_SECONDS", 2)
    results = bnp.run_batch(jobs_path, workers=1)
    assert results["status"][0] == "failed"
    assert results["error"][0] == "NoWorkersError: the cluster had no worker for 2 seconds"
    assert "not run" not in results["status"].tolist()
