import subprocess
import sys
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.handlers import block, substitute

from bnpcopula.numerics.compute import compile_function, map_in_threads


def test_threads_that_trace_models_do_not_see_each_others_handlers(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)

    def model():
        time.sleep(0.1)
        return numpyro.sample("x", dist.Normal())

    @compile_function()
    def echo(value):
        return block(substitute(model, {"x": value}))()

    values = [np.arange(size, dtype=float) for size in range(1, 5)]
    for echoed, value in zip(map_in_threads(echo, values), values, strict=True):
        np.testing.assert_array_equal(echoed, value)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the limit")
def test_code_is_dropped_before_it_uses_up_the_memory_maps():
    program = """
import jax, bnpcopula.numerics.compute as compute
def count_maps(): return len(open("/proc/self/maps").readlines())
double = jax.jit(lambda x: 2 * x)
double(jax.numpy.zeros(1))
before = count_maps()
for size in range(2, 30): double(jax.numpy.zeros(size))
compute.clear_jit_cache_if_needed()
uncleared, compute._MAX_MAP_SHARE = count_maps(), 0
compute.clear_jit_cache_if_needed()
assert count_maps() - before < (uncleared - before) / 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
