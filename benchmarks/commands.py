"""Wall time of each command, with an empty and then with a filled compilation cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import parse_arguments, publish_table, time_call

import bnpcopula as bnp

COMMANDS = [
    "--help",
    "fit data.csv --out fit.nc",
    "summary fit.nc",
    "sample fit.nc -n 10000 --out rows.csv",
    "score fit.nc rows.csv",
    "report fit.nc --out report.html",
]
TABLES = {
    "500 x 2": (500, 2, ""),
    "100,000 x 4, variational": (100_000, 4, " --method variational"),
}


def time_command(command: str, directory: str) -> str:
    arguments = [sys.executable, "-m", "bnpcopula", *command.split()]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(directory, "compiled"))}
    settings = {"cwd": directory, "env": environment, "capture_output": True, "check": True}
    times = (time_call(lambda: subprocess.run(arguments, **settings))[0] for _ in range(2))
    return "; ".join(f"{time:.2g}" for time in times)


def main() -> None:
    arguments = parse_arguments(__doc__)
    table = [{"Command": f"`{command}`"} for command in COMMANDS[: 2 if arguments.quick else None]]
    for label, (rows, dim, flags) in list(TABLES.items())[: 1 if arguments.quick else None]:
        with tempfile.TemporaryDirectory() as directory:
            data = pd.DataFrame(bnp.datasets.SkewNormalMixture(dim).sample(rows)).add_prefix("x")
            data.to_csv(Path(directory, "data.csv"), index=False)
            for row, command in zip(table, COMMANDS, strict=False):
                row[label] = time_command(command + flags * command.startswith("fit"), directory)
    publish_table("commands", table, arguments.quick)


if __name__ == "__main__":
    main()
