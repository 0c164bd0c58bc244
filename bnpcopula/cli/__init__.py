"""The `bnpcopula` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any

import bnpcopula as bnp
from bnpcopula.cli.arguments import make_parser
from bnpcopula.cli.commands import print_message
from bnpcopula.output import CSV, FIT, REPORT, check_writable, is_special_file, lock_output

_OUT_KINDS = {"demo": FIT, "fit": FIT, "sample": CSV, "score": CSV, "report": REPORT}


def _check_outputs(command_name: str, options: dict[str, Any]) -> list[Path]:
    """Raise `InputError` unless every output can be written, and return their paths."""
    kinds = {"out": _OUT_KINDS.get(command_name), "report": REPORT}
    outputs = {name: options[name] for name in kinds if options.get(name)}
    inputs = [options[name] for name in ("data", "fit", "start") if options.get(name)]
    inputs = [path for path in inputs if path.exists()]
    for name, path in outputs.items():
        if path.is_file() and any(path.samefile(input_path) for input_path in inputs):
            raise bnp.InputError(f"--{name} {path} would overwrite an input: choose another name.")
        check_writable(path, kinds[name])
    written = {name: options.get(name) for name in (*kinds, "checkpoint")}
    files = {name: path for name, path in written.items() if isinstance(path, Path)}
    for (name, path), (other_name, other_path) in combinations(files.items(), 2):
        if path.resolve() == other_path.resolve() and not is_special_file(path):
            raise bnp.InputError(f"--{name} and --{other_name} are both {path}: change one.")
    return list(outputs.values())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = vars(make_parser().parse_args(arguments))
    try:
        with warnings.catch_warnings(), ExitStack() as locks:
            warnings.showwarning = print_message
            for path in _check_outputs(options.pop("command"), options):
                locks.enter_context(lock_output(path))
            return options.pop("run")(**options) or 0
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (bnp.InputError, OSError, UnicodeEncodeError) as error:
        print_message(error)
        return 2
    except KeyboardInterrupt:
        checkpoint = options.get("checkpoint")
        if "jobs" in options or isinstance(checkpoint, Path) or (checkpoint and options["out"]):
            print_message("interrupted. The same command resumes the run.")
        return 130
    return 0
