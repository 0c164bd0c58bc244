"""Running the jobs that have no result yet, and the table of all the results."""

import json
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import pandas as pd

from bnpcopula.batch.cluster import connect_client
from bnpcopula.batch.dispatch import NoWorkersError, Row, run_jobs
from bnpcopula.batch.jobs import Job, check_jobs, read_jobs
from bnpcopula.data.files import write_csv
from bnpcopula.errors import suppress_extrapolation_warnings
from bnpcopula.estimators.by_name import fit_to_file
from bnpcopula.output import CSV, FIT, check_writable, lock_output, write_atomically
from bnpcopula.results import storage

_SCORED_DRAWS = 200
_LOCAL_NO_WORKERS_SECONDS = 300
_REMOTE_NO_WORKERS_SECONDS = 3600
"""Longer, since the workers of an existing cluster may be waiting in a job queue."""
_JOB_LOCK_SECONDS = 600


def run_batch(
    path: str | Path, scheduler: str | None = None, workers: int | None = None
) -> pd.DataFrame:
    """Run a jobs file, and return the table of results that it writes.

    Args:
        path: the jobs file.
        scheduler: the address of a Dask scheduler whose workers see the same files.
        workers: how many workers to start on this machine otherwise.
    """
    jobs, output_directory = read_jobs(Path(path))
    rows = {job.name: row for job in jobs if (row := _read_result(job, output_directory))}
    missing = [job for job in jobs if job.name not in rows]
    with jax.default_device("cpu"):  # the GPUs' memory is for the workers
        check_jobs(missing, check_devices=scheduler is None)
    output_directory.mkdir(parents=True, exist_ok=True)
    check_writable(results_path := output_directory / "results.csv", CSV)

    def record_outcome(job: Job, outcome: Row | Exception) -> None:
        if isinstance(outcome, Exception):
            outcome = {"status": "failed", "error": f"{type(outcome).__name__}: {outcome}"}
        rows[job.name] = outcome
        status = f"{outcome['status']} {outcome.get('error', '')}".strip()
        print(f"[{len(rows)}/{len(jobs)}] {job.name}: {status}", file=sys.stderr)

    with lock_output(results_path):
        count = f"{len(missing)} of {len(jobs)}"
        print(f"{count} jobs to run, into {output_directory}", file=sys.stderr)
        timeout = _REMOTE_NO_WORKERS_SECONDS if scheduler else _LOCAL_NO_WORKERS_SECONDS
        run_job = partial(_run_job, output_directory=output_directory)
        try:
            if missing:
                with connect_client(scheduler, workers) as client:
                    for job, outcome in run_jobs(client, run_job, missing, timeout):
                        record_outcome(job, outcome)
        except NoWorkersError as error:
            for job in missing:
                if job.name not in rows:
                    record_outcome(job, _read_result(job, output_directory) or error)
        finally:
            table = pd.DataFrame([_describe_job(job) | rows.get(job.name, {}) for job in jobs])
            with write_atomically(results_path, CSV) as temporary_path:
                write_csv(table, temporary_path)
    return table


def _describe_job(job: Job) -> Row:
    options = {
        key: json.dumps(value, default=str) if isinstance(value, list | dict) else value
        for key, value in job.options.items()
    }
    return {"job": job.name, "status": "not run", **options}


def _read_result(job: Job, output_directory: Path) -> Row | None:
    """Return the result of `job`, or None if its result or its fit is missing or damaged."""
    fit_path = output_directory / f"{job.name}.nc"
    with suppress(FileNotFoundError, IsADirectoryError, KeyError, TypeError, ValueError):
        row = json.loads((output_directory / f"{job.name}.json").read_text())
        if fit_path.stat().st_size == row["bytes"] and not storage.is_damaged(fit_path):
            return row
    return None


def _run_job(job: Job, output_directory: Path) -> Row:
    """Run `job` on a worker, unless another worker finishes it first, and return its result."""
    fit_path = output_directory / f"{job.name}.nc"
    # A worker that has lost its scheduler or its client may still be running this job.
    with lock_output(fit_path, _JOB_LOCK_SECONDS):
        if row := _read_result(job, output_directory):
            return row
        check_writable(fit_path)
        if fit_path.is_file() and not FIT.matches(fit_path):
            fit_path.unlink()  # the name has the job's digest, so this is a damaged fit
        row = _fit_job(job, fit_path)
        # The result is written last, so that its presence implies a complete fit.
        with write_atomically(output_directory / f"{job.name}.json") as temporary_path:
            temporary_path.write_text(json.dumps(row))
    return row


def _fit_job(job: Job, fit_path: Path) -> Row:
    start_time = time.perf_counter()
    data, options = job.load_arguments()
    fit = fit_to_file(data, fit_path, **options)
    diagnostics = fit.diagnostics()
    row = {
        "status": "done",
        "fit": fit_path.name,
        "converged": bool(fit.converged),
        "r_hat": diagnostics["r_hat"].max(),
        "ess_bulk": diagnostics["ess_bulk"].min(),
        "log_likelihood": float(fit.diagnosis.traces["log_likelihood"].mean()),
        "seconds": round(time.perf_counter() - start_time, 1),
        "bytes": fit_path.stat().st_size,
    }
    if truth := job.truth:
        with suppress_extrapolation_warnings():
            row |= truth.errors(fit.thinned(_SCORED_DRAWS))
    return row
