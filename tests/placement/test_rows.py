"""One fit across simulated devices, and across two processes."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bnpcopula as bnp
from tests.support import Z_LIMIT

pytestmark = pytest.mark.slow


def start_process(devices, *arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, Path(__file__).with_name("sharded.py"), *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def check_process(process, devices):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    result = json.loads(output.splitlines()[-1])
    assert (result["devices"], result["rows_on_a_device"]) == (devices, -(-1001 // devices))
    shapes, kinds = zip(*result["collectives"], strict=True)
    assert set(kinds) == {"all-reduce"}
    sizes = {int(size) for size in re.findall(r"(?<=[\[,])\d+(?=[\],])", " ".join(shapes))}
    assert all(size % result["rows_on_a_device"] for size in sizes)
    data = bnp.datasets.SkewNormalMixture(2).sample(1001)
    np.testing.assert_allclose(
        result["mean"], data.mean(axis=0), atol=Z_LIMIT * data.std() / 1001**0.5
    )
    return result


def test_the_only_collectives_are_reductions():
    check_process(start_process(2, "GaussianCopulaMixture"), devices=2)


def test_two_processes_give_the_same_fit_as_one():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
    processes = [start_process(1, "NormalMixture", address, str(index)) for index in range(2)]
    first, second = (check_process(process, devices=2)["log_likelihood"] for process in processes)
    single_process = check_process(start_process(2, "NormalMixture"), devices=2)["log_likelihood"]
    assert first == second
    np.testing.assert_allclose(first, single_process, rtol=1e-9)
