"""Compiling code, and running it in float64 on every core."""

import gc
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import jax

# benchmarks/workarounds.py measures these. The first turns off a library fusion that slows a sweep.
# The second keeps each operation on one core, so that no program depends on the number of cores;
# the chains or the chunks already fill them.
_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}

_MAX_MAP_SHARE = 0.6

# NumPyro keeps one stack of handlers for all threads, so only one may trace a model at a time.
_TRACING = threading.Lock()


def compile_function[Result](
    *static: str,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Return `jax.jit` with our options, for functions that no other compiled function calls."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def trace_function(*arguments: Any, **keywords: Any) -> Result:
            # A GPU's default float32 product keeps 10 bits, too few for a quadratic form.
            with _TRACING, jax.default_matmul_precision("highest"):
                return function(*arguments, **keywords)

        return jax.jit(trace_function, static_argnames=static, compiler_options=_OPTIONS)

    return decorate


def clear_jit_cache_if_needed() -> None:
    """Drop JAX's compiled code if it nears Linux's limit on memory maps, where XLA would crash.

    A sampler takes thousands of maps, so a process reaches it after some dozens of table shapes.
    """
    with suppress(OSError):  # other systems have neither the files nor the limit
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > _MAX_MAP_SHARE * limit:
            jax.clear_caches()
            gc.collect()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function` of each item, in float64, which JAX enables for each thread separately."""

    def call(item: Item) -> Result:
        with jax.enable_x64(True):
            return function(item)

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return list(pool.map(call, items))
