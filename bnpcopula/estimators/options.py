"""The options of `fit` that describe the run, and their separation from those of the table."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from bnpcopula.data.preparation import DataOptions
from bnpcopula.errors import InputError, require_choice
from bnpcopula.inference.placement import Placement
from bnpcopula.inference.schedule import Schedule
from bnpcopula.results.fit import Fit

Posterior = Literal["joint", "cut"]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of `fit` that say how to sample. `Model.fit` documents them."""

    posterior: Posterior | None = None
    checkpoint: str | Path | None = None
    method: Literal["mcmc", "variational"] = "mcmc"
    start: Fit | None = None
    chains: int = 4
    seed: int = 0
    progress: bool = True
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None
    device: Literal["cpu", "gpu"] | None = None
    precision: Literal["float64", "float32"] = "float64"
    parallel: Literal["threads", "vectorised", "rows"] | None = None

    def __post_init__(self) -> None:
        require_choice("method", self.method, ["mcmc", "variational"])
        if not isinstance(self.start, Fit | None):
            raise InputError(f"start must be a fit, not {self.start!r}.")

    def make_schedule(self) -> Schedule:
        """Return the schedule of the chains, with superchains if there are enough chains."""
        return Schedule(
            self.chains, self.seed, self.warmup, self.draws, self.thin
        ).add_superchains()

    def make_placement(self) -> Placement:
        """Return the device, precision and parallel layout of the chains."""
        return Placement(self.device, self.precision, self.parallel)


FIT_DEFAULTS = {field.name: field.default for field in fields(DataOptions) + fields(RunOptions)}
"""The name and the default of every option of `fit`."""


def split_options(options: Mapping[str, Any]) -> tuple[DataOptions, RunOptions]:
    """Return the options of `fit`, given by name, as its two groups."""
    data_names = {field.name for field in fields(DataOptions)} & set(options)
    run_options = {name: value for name, value in options.items() if name not in data_names}
    return DataOptions(**{name: options[name] for name in data_names}), RunOptions(**run_options)
