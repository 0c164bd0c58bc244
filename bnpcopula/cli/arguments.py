"""The commands' arguments."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import bnpcopula as bnp
from bnpcopula.cli import commands, values
from bnpcopula.estimators.by_name import MODELS

_COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": commands.run_demo,
    "fit": commands.run_fit,
    "summary": commands.run_summary,
    "sample": commands.run_sample,
    "score": commands.run_score,
    "report": commands.run_report,
    "batch": commands.run_batch,
}


def make_parser() -> argparse.ArgumentParser:
    """Return the parser. It stores the command's name as `command` and its function as `run`."""
    parser = argparse.ArgumentParser(prog="bnpcopula", description=bnp.__doc__)
    parser.add_argument("--version", action="version", version=version("bnpcopula"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    add = {}
    for command, run in _COMMANDS.items():
        subparser = subparsers.add_parser(command, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run, command=command)
        add[command] = subparser.add_argument

    for command in ("summary", "sample", "score", "report"):
        add[command]("fit", type=Path, help="a saved fit")
    for command in ("fit", "score"):
        add[command]("data", type=Path, help="a CSV, TSV, Parquet or Excel file")
        add[command]("--encoding", help="of a text file, such as cp1250 (default: detected)")
        add[command]("--separator", help=r"of a text file, such as ';' or '\t' (default: detected)")
        add[command]("--decimal", help="the decimal mark, '.' or ',' (default: detected)")
        add[command]("--sheet", metavar="NAME", help="of a workbook, or its zero-based index")
    add["sample"]("-n", type=int, default=1000, help="how many rows (default: %(default)s)")
    for command in ("sample", "score"):
        add[command]("--out", type=Path, help="a CSV file (default: standard output)")
    for command in ("demo", "fit"):
        add[command]("--out", type=Path, help="save the fit to this netCDF file")
        add[command](
            "--model", choices=MODELS, help="default: the first; with covariates, the last"
        )
        add[command](
            "--covariates",
            type=values.parse_names,
            metavar="C,D",
            help="categorical columns to condition on",
        )
        add[command]("--truncation", type=int, help="components (default: as many as needed)")
        add[command]("--posterior", choices=["joint", "cut"], help="default: joint")
        add[command](
            "--method", choices=["mcmc", "variational"], default="mcmc", help="default: mcmc"
        )
        add[command]("--start", type=Path, metavar="FIT", help="start the chains at a saved fit")
        add[command]("--checkpoint", type=Path, default=True, help="a file (default: beside --out)")
        add[command]("--no-checkpoint", dest="checkpoint", action="store_false")
        add[command]("--device", choices=["cpu", "gpu"], help="default: a GPU for a large run")
        add[command](
            "--precision",
            choices=["float64", "float32"],
            default="float64",
            help="default: float64",
        )
        add[command](
            "--parallel", choices=["threads", "vectorised", "rows"], help="default: by the device"
        )
        add[command]("--chains", type=int, default=4, help="default: %(default)s")
        add[command]("--warmup", type=int, help="sweeps to discard from each chain")
        add[command]("--draws", type=int, help="draws to keep from each chain")
        add[command](
            "--thin", type=int, help="sweeps per draw; with none of the three, until converged"
        )
        add[command]("--progress", action=argparse.BooleanOptionalAction, default=True)
        add[command]("--seed", type=int, default=0, help="default: %(default)s")

    add["batch"]("jobs", type=Path, help="a TOML file")
    add["batch"](
        "--scheduler", metavar="ADDRESS", help="of a Dask cluster (default: start one here)"
    )
    add["batch"]("--workers", type=int, help="to start (default: one for each GPU, or four cores)")
    add["report"]("--out", type=Path, required=True, help="an HTML file")
    add["demo"]("--report", type=Path, default="bnpcopula-demo.html", help="default: %(default)s")
    add["sample"](
        "--given",
        help="or A=LOW:HIGH, or a covariate's level",
        **values.make_repeatable_option(values.parse_given, "A=VALUE"),
    )
    add["sample"]("--seed", type=int, help="default: different rows on every run")
    add["sample"](
        "--no-rounded", dest="rounded", action="store_false", help="write values before rounding"
    )
    add["fit"]("--columns", type=values.parse_names, metavar="A,B", help="default: numeric")
    add["fit"](
        "--types",
        help="continuous, count, binary or ordinal (default: detected)",
        **values.make_repeatable_option(values.parse_type, "A=TYPE"),
    )
    add["fit"](
        "--bounds",
        help="an end may be empty",
        **values.make_repeatable_option(values.parse_bounds, "A=LOW:HIGH"),
    )
    add["fit"](
        "--resolution",
        help="0 for exact",
        **values.make_repeatable_option(values.parse_resolution, "A=STEP"),
    )
    add["fit"](
        "--censored",
        help="or A=left:FLAG, or A=lower:B,upper:C",
        **values.make_repeatable_option(values.parse_censored, "A=right:FLAG"),
    )
    add["fit"]("--frequency-weights", metavar="COLUMN", help="how many times each row occurred")
    add["fit"]("--survey-weights", metavar="COLUMN", help="how many each row stands for")
    return parser
