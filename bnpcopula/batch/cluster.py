"""The Dask cluster that runs a batch."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import jax
from distributed import Client, Nanny, Scheduler, SpecCluster, Status

from bnpcopula.errors import InputError, require_count

_CORES_PER_WORKER = 4
"""One for each of a fit's default chains."""

_LOCAL_CONFIG = {
    # By default SpecCluster closes, and never replaces, a nanny whose worker takes 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "365 days",
    # Keep waiting tasks on the scheduler, where a worker's death does not count against them.
    "distributed.scheduler.worker-saturation": 1.0,
    # `run_jobs` resubmits a job after KilledWorker, so each job has four attempts in all.
    "distributed.scheduler.allowed-failures": 1,
}
_STARTUP_TIMEOUT_SECONDS = 300


class _Nanny(Nanny):
    """A nanny that can close while its worker is starting. Dask's waits for the startup to end."""

    async def kill(self, *arguments: Any, **keywords: Any) -> None:
        if (worker := self.process) and worker.status == Status.starting:
            await worker.process.kill()
            await worker.stopped.wait()
        await super().kill(*arguments, **keywords)


def list_visible_gpus() -> list[str]:
    """Return the CUDA identifiers of the GPUs that JAX can use."""
    count = len(jax.devices()) if jax.default_backend() == "gpu" else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else [str(index) for index in range(count)])[:count]


def make_environments(workers: int | None, gpus: list[str]) -> list[dict[str, str]]:
    """Return each local worker's environment variables. By default each GPU has one worker."""
    if workers is None:
        workers = len(gpus) or max((os.process_cpu_count() or 1) // _CORES_PER_WORKER, 1)
    require_count("workers", workers, 1, len(gpus) or 1024)
    return [{"CUDA_VISIBLE_DEVICES": gpus[index]} if gpus else {} for index in range(workers)]


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Restore `os.environ` on exit: a nanny sets its worker's variables in the parent process."""
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def connect_client(scheduler: str | None, workers: int | None) -> Iterator[Client]:
    """Yield a client of `scheduler`, or of a new cluster that listens on the loopback interface."""
    if scheduler:
        try:
            client = Client(scheduler)
        except ValueError as error:
            raise InputError(f"The scheduler's address must be HOST:PORT: {error}") from error
        with client:
            yield client
        return
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    nanny_options = loopback | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    nanny_options["death_timeout"] = _STARTUP_TIMEOUT_SECONDS
    worker_specs = {
        index: {"cls": _Nanny, "options": nanny_options | {"env": variables}}
        for index, variables in enumerate(make_environments(workers, list_visible_gpus()))
    }
    scheduler_spec = {"cls": Scheduler, "options": loopback | {"port": 0}}
    with (
        _restore_environment(),
        dask.config.set(_LOCAL_CONFIG),
        SpecCluster(worker_specs, scheduler_spec, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        yield client
