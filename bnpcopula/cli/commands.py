"""The commands. The docstring of each `run_` function is its help text."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bnpcopula as bnp
from bnpcopula.cli.values import parse_value_or_range
from bnpcopula.data.frames import find_column
from bnpcopula.estimators.by_name import fit_to_file, pop_read_options
from bnpcopula.output import CSV, write_atomically

if TYPE_CHECKING:
    import pandas as pd

_DEMO_COLUMNS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def print_message(message: object, *_: Any, **__: Any) -> None:
    """Print `message` on standard error. The signature also fits `warnings.showwarning`."""
    print(f"bnpcopula: {message}", file=sys.stderr)


def _warn_unless_converged(fit: "bnp.Fit") -> None:
    if not fit.converged:
        print_message(fit.diagnosis.verdict)


def _fit_and_print_summary(data: "pd.DataFrame", **options: Any) -> "bnp.Fit":
    fit = fit_to_file(data, **options)
    print(fit.summary())
    return fit


def run_demo(report: Path, **options: Any) -> None:
    """Fit a shipped data set of penguin measurements, print the summary and write a report."""
    _fit_and_print_summary(bnp.datasets.penguins(), columns=_DEMO_COLUMNS, **options).report(report)
    print(f"\nThe plots are in {report}: open it in a browser.")


def run_fit(
    data: Path, censored: list[tuple[str, dict]], types: list[tuple[str, str]], **options: Any
) -> None:
    """Fit a model to a table, and print the summary."""
    options |= {name: dict(options[name]) for name in ("bounds", "resolution")}
    if types:
        options["types"] = dict(types)
    rules: dict[str, dict] = {}
    for column, rule in censored:
        rules.setdefault(column, {}).update(rule)
    table = bnp.read_table(data, **pop_read_options(options))
    _fit_and_print_summary(table, censored=rules, **options)


def run_summary(fit: Path) -> None:
    """Print the summary of a saved fit."""
    print(bnp.load(fit).summary())


def run_sample(
    fit: Path,
    n: int,
    seed: int | None,
    rounded: bool,
    given: list[tuple[str, str]],
    out: Path | None,
) -> None:
    """Write new rows from a saved fit, as CSV."""

    loaded, known = bnp.load(fit), {}
    for given_name, text in given:
        if (
            name := find_column(given_name, [*loaded.columns, *loaded.covariates], "--given")
        ) in known:
            raise bnp.InputError(f"--given names {name!r} twice.")
        try:
            known[name] = text if name in loaded.covariates else parse_value_or_range(text)
        except ValueError:
            raise bnp.InputError(f"--given {name} takes VALUE or LOW:HIGH, not {text!r}.") from None
    rows = loaded.given(known).sample(n, seed=seed, rounded=rounded)
    _warn_unless_converged(loaded)
    _write_csv(rows, out)


def run_report(fit: Path, out: Path) -> None:
    """Write a saved fit's verdict, summary and plots as one HTML page."""
    loaded = bnp.load(fit)
    loaded.report(out)
    _warn_unless_converged(loaded)


def run_score(fit: Path, data: Path, out: Path | None, **options: Any) -> None:
    """Write a table's rows with their log density under a saved fit, as CSV."""
    rows, loaded = bnp.read_table(data, **pop_read_options(options)), bnp.load(fit)
    scores = loaded.logpdf(rows)
    _warn_unless_converged(loaded)
    _write_csv(rows.drop(columns="logpdf", errors="ignore").assign(logpdf=scores), out)


def run_batch(jobs: Path, scheduler: str | None, workers: int | None) -> int:
    """Run the grid of fits in a jobs file, or what is missing of it."""
    results = bnp.run_batch(jobs, scheduler, workers)
    failed_count = int((results["status"] != "done").sum())
    print(f"{len(results) - failed_count} done, {failed_count} failed. The table is results.csv.")
    return 1 if failed_count else 0


def _write_csv(frame: "pd.DataFrame", out: Path | None) -> None:
    from bnpcopula.data.files import write_csv

    if out is None:
        write_csv(frame, sys.stdout)
    else:
        with write_atomically(out, CSV) as temporary_path:
            write_csv(frame, temporary_path)
