"""Fitting for the command line and jobs files, which select a model by name and save its fit."""

import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import bnpcopula as bnp
from bnpcopula.errors import ConvergenceWarning, InputError, require_choice

MODELS = {
    "gaussian-copula-mixture": "GaussianCopulaMixture",
    "bernstein-gaussian": "BernsteinGaussian",
    "normal-mixture": "NormalMixture",
    "copula-regression": "CopulaRegression",
}
READ_OPTIONS = ("encoding", "separator", "decimal", "sheet")


def pop_read_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of `read_table` from `options`, and return those that are set."""
    popped = {name: options.pop(name, None) for name in READ_OPTIONS}
    if popped["separator"] == r"\t":  # shells and TOML's literal strings do not expand it
        popped["separator"] = "\t"
    return {name: value for name, value in popped.items() if value is not None}


def build_model(
    model: str | None = None,
    covariates: Sequence[str] | None = None,
    truncation: int | None = None,
    **options: Any,
) -> tuple[Any, dict[str, Any]]:
    """Return the model that the options describe, and the remaining options for its `fit`."""
    name = model or ("copula-regression" if covariates else "gaussian-copula-mixture")
    require_choice("model", name, list(MODELS))
    if (name == "copula-regression") != bool(covariates):
        raise InputError(
            "covariates is required by model='copula-regression', and no other model accepts it."
        )
    if options.get("start"):
        options["start"] = bnp.load(options["start"])
    arguments = [covariates] if covariates else []
    return getattr(bnp, MODELS[name])(*arguments, truncation=truncation), options


@contextmanager
def _create_checkpoint_directory(out: Path) -> Iterator[Path]:
    """Yield the directory `<out>.checkpoints`, and delete its checkpoints if the block succeeds."""
    directory = out.with_name(out.name + ".checkpoints")
    directory.mkdir(mode=0o700, exist_ok=True)
    try:
        yield directory
        for checkpoint in directory.glob("*.checkpoint"):
            checkpoint.unlink(missing_ok=True)
        for temporary_directory in directory.glob(".bnpcopula-*"):  # of a write that was killed
            shutil.rmtree(temporary_directory)
    finally:
        with suppress(OSError):
            directory.rmdir()


def fit_to_file(data: Any, out: Path | None, checkpoint: Path | bool = True, **options: Any) -> Any:
    """Fit `data`, save the fit to `out`, and return it. The caller holds the lock on `out`.

    With `checkpoint=True`, checkpoints are kept in `<out>.checkpoints` until the fit is saved.
    """
    if checkpoint is True and out and (out.is_file() or not out.exists()):
        with _create_checkpoint_directory(out) as directory:
            return fit_to_file(data, out, directory, **options)
    model, fit_options = build_model(**options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # callers report the verdict
        fit = model.fit(
            data, checkpoint=None if isinstance(checkpoint, bool) else checkpoint, **fit_options
        )
    if out:
        fit.save(out)
    return fit
