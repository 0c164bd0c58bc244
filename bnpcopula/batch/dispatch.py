"""Submitting jobs to a Dask cluster whose workers can die."""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import Client, KilledWorker

from bnpcopula.batch.jobs import Job

Row = dict[str, Any]

_POLL_SECONDS = 1.0
_GATHER_TIMEOUT_SECONDS = 10.0


class NoWorkersError(RuntimeError):
    """The cluster had no worker for the whole timeout."""


def run_jobs(
    client: Client, function: Callable[[Job], Row], jobs: Sequence[Job], no_workers_timeout: float
) -> Iterator[tuple[Job, Row | Exception]]:
    """Yield each job with `function(job)`, or with its exception, in order of completion.

    Dask counts a worker's death against every task assigned to it, running or not. So a job that
    gets `KilledWorker` is resubmitted alone after the others, and only that outcome is yielded.

    Raises:
        NoWorkersError: if the cluster has no worker for `no_workers_timeout` seconds.
    """
    jobs_to_isolate = []
    for job, outcome in _run_concurrently(client, function, jobs, no_workers_timeout):
        if isinstance(outcome, KilledWorker):
            jobs_to_isolate.append(job)
        else:
            yield job, outcome
    for job in jobs_to_isolate:
        yield from _run_concurrently(client, function, [job], no_workers_timeout)


def _run_concurrently(
    client: Client, function: Callable[[Job], Row], jobs: Sequence[Job], no_workers_timeout: float
) -> Iterator[tuple[Job, Row | Exception]]:
    pending = dict(zip(client.map(function, jobs, pure=False), jobs, strict=True))
    completed: queue.SimpleQueue = queue.SimpleQueue()
    for future in pending:
        future.add_done_callback(completed.put)
    # The timeout is kept here, since an existing scheduler's no-workers-timeout is not ours to set.
    deadline = time.monotonic() + no_workers_timeout
    while pending:
        try:
            future = completed.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            pass
        else:
            if (outcome := _fetch_outcome(future)) is not None:
                job = pending.pop(future)
                future.release()  # or Dask would recompute the result if its worker died
                yield job, outcome
                deadline = time.monotonic() + no_workers_timeout
                continue
            future.add_done_callback(completed.put)
        if client.nthreads():
            deadline = time.monotonic() + no_workers_timeout
        elif time.monotonic() > deadline:
            raise NoWorkersError(f"the cluster had no worker for {no_workers_timeout:g} seconds")


def _fetch_outcome(future: Any) -> Row | Exception | None:
    """Return the result or the exception of `future`, or None if the result was lost."""
    if future.status == "lost":
        time.sleep(_POLL_SECONDS / 10)  # the done callback of a lost future fires at once
        return None
    try:
        return future.result(timeout=_GATHER_TIMEOUT_SECONDS)
    except TimeoutError:
        return future.exception() if future.status == "error" else None
    except Exception as error:  # no exception of one job may stop the other jobs
        return error
