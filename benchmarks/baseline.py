"""The working tree beside version 0.3.0: start-up, commands, queries and sweeps."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from common import MODELS, parse_arguments, publish_table, time_call
from real_sets import REAL_SETS

BASELINE_COMMIT = "289812c"
ROOT = Path(__file__).resolve().parents[1]
WORKER = Path(__file__).resolve().with_name("baseline_worker.py")
COMMANDS = ["summary fit.nc", "sample fit.nc -n 1000 --out rows.csv", "score fit.nc data.csv"]
FIT_PROGRAM = """
import bnpcopula as bnp, pandas as pd
bnp.GaussianCopulaMixture().fit(pd.read_csv("data.csv")[{rows}]).save("fit.nc")
"""
SWEEP_CASES = [
    *(
        (name, *size)
        for size in [(1000, 2, 400), (10_000, 4, 80), (10_000, 10, 40)]
        for name in MODELS
    ),
    ("GaussianCopulaMixture", 1000, 50, 8),
]
"""Each case's model, rows, columns and timed sweeps."""


class Version(NamedTuple):
    """The source tree of one version, and its own working directory, which holds its cache."""

    source: Path
    directory: Path

    def run_python(self, *arguments: object) -> tuple[float, str]:
        """Return the seconds and the output of a new Python process."""
        environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
        environment |= {"PYTHONPATH": str(self.source), "MPLBACKEND": "Agg"}
        environment["XDG_CACHE_HOME"] = str(self.directory / "cache")
        command = [sys.executable, *map(str, arguments)]
        return time_call(
            lambda: subprocess.check_output(command, cwd=self.directory, env=environment, text=True)
        )

    def time_first_use(self, *arguments: str) -> float:
        shutil.rmtree(self.directory / "cache", ignore_errors=True)
        return self.run_python(*arguments)[0]

    def time_later_use(self, *arguments: str) -> float:
        return min(self.run_python(*arguments)[0] for _ in range(3))

    def time_resized_fit(self) -> float:
        self.run_python("-c", FIT_PROGRAM.format(rows=":"))
        return self.run_python("-c", FIT_PROGRAM.format(rows="27:"))[0]

    def run_worker(self, *arguments: object) -> dict[str, float]:
        return json.loads(self.run_python(WORKER, json.dumps(arguments))[1])


def generate_cases(quick: bool) -> Iterator[Callable[[Version], dict[str, float]]]:
    """Yield functions that each return some timings of a version, keyed by their labels."""
    if not quick:
        example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        yield lambda v: {"the README's example, empty cache": v.time_first_use("-c", example)}
        yield lambda v: {"`demo`, empty cache": v.time_first_use("-m", "bnpcopula", "demo")}
        yield lambda v: {"a default fit, after one with 10% more rows": v.time_resized_fit()}
        for words in map(str.split, COMMANDS):
            yield lambda v, w=words: {f"`{w[0]}`, again": v.time_later_use("-m", "bnpcopula", *w)}
        yield lambda v: v.run_worker("time_queries")
        yield lambda v: v.run_worker("time_ratings")
    for case in SWEEP_CASES[: 1 if quick else None]:
        yield lambda v, case=case: v.run_worker("time_sweeps", *case)


def main() -> None:
    arguments = parse_arguments(__doc__, needs_data=True)
    data, options = REAL_SETS["faithful"].read(arguments.data, "faithful")
    table = []
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "source")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
        subprocess.run(["git", "-C", source, "checkout", "--quiet", BASELINE_COMMIT], check=True)
        versions = Version(source, Path(temporary, "old")), Version(ROOT, Path(temporary, "new"))
        for version in versions:
            version.directory.mkdir()
            data[options["columns"]].to_csv(version.directory / "data.csv", index=False)
            imported = version.run_python("-c", "import bnpcopula; print(bnpcopula.__file__)")[1]
            assert Path(imported.strip()).is_relative_to(version.source)
        for measure in generate_cases(arguments.quick):
            old, new = map(measure, versions)
            for label in old:
                row = {"Case": label, "0.3.0": f"{old[label]:.1f}", "Now": f"{new[label]:.1f}"}
                table.append(row | {"Speed-up": f"{old[label] / new[label]:.2f}"})
                print(table[-1], file=sys.stderr)
    publish_table("baseline", table, arguments.quick)


if __name__ == "__main__":
    main()
