"""Shared benchmark code: argument parsing, timing, and publication of tables in the docs."""

import argparse
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from bnpcopula.estimators.model import Model
from bnpcopula.inference.chains import Chains

DOCS = Path(__file__).parents[1] / "docs"
MODELS = ["NormalMixture", "BernsteinGaussian", "GaussianCopulaMixture"]


def parse_arguments(
    description: str, needs_data: bool = False, resumes: bool = False
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run; does not edit the docs")
    if resumes:
        parser.add_argument("--keep", type=Path, help="a cache directory, to resume a run")
    if needs_data:
        parser.add_argument("data", type=Path, help="the data directory; see docs/benchmarks.md")
    return parser.parse_args()


def run_in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Return `function(*arguments)`, called in a new process with an empty JIT cache."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_gigabytes() -> float:
    """Return the peak resident memory of this process, in GB (Linux only)."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_sweep_seconds(model: Model, data: object, chains: int, sweeps: int, **options) -> float:
    """Return the seconds in which all `chains` run one sweep, after compilation and warm-up."""
    plan = model.plan([data], **options)
    sampled_chains = Chains(plan.sampler, plan.cells, chains, 0, plan.placement)

    def run(count: int) -> None:
        completed_sweeps = 0
        while completed_sweeps < count:
            completed_sweeps += sampled_chains.run_chunk(completed_sweeps, count, count)[0]

    sampled_chains.set_warmup(sweeps // 2)
    run(sweeps // 2)
    return time_call(lambda: run(sweeps))[0] / sweeps


def publish_table(name: str, rows: list[dict], quick: bool) -> None:
    """Print `rows` as a table and, unless `quick`, write it to the docs at the marker `name`."""
    table = pd.DataFrame(rows).fillna("").astype(str)
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    text += (
        f"\n\nMeasured on {os.cpu_count()} cores ({_describe_processor()}), with Python "
        f"{platform.python_version()} and JAX {version('jax')}."
    )
    print(text)
    if not quick:
        (page,) = (p for p in DOCS.glob("*.md") if f"<!-- {name} -->" in p.read_text())
        page.write_text(replace_table(page.read_text(), name, text))


def replace_table(page: str, name: str, table: str) -> str:
    """Return `page` with `table` between the marker `name` and the next end marker."""
    start = page.index(marker := f"<!-- {name} -->\n") + len(marker)
    return page[:start] + table + "\n" + page[page.index("<!-- end -->", start) :]


def _describe_processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    match = re.search(r"model name\s*: (.*)", text)
    vector_extension = ", AVX-512" if "avx512f" in text else ", AVX2" if "avx2" in text else ""
    return (match[1] if match else platform.machine()) + vector_extension
