"""The plan of a fit, which is validated and ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from bnpcopula.data.cells import Cells
from bnpcopula.data.covariates import Population
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.errors import InputError, require_count
from bnpcopula.inference.chains import Chains, concatenate
from bnpcopula.inference.checkpoint import Checkpoint, compute_fingerprint, list_fingerprints
from bnpcopula.inference.placement import Placement
from bnpcopula.inference.runner import Runner
from bnpcopula.inference.sampler import Kernel, Sampler
from bnpcopula.inference.schedule import Run, Schedule
from bnpcopula.models.density.variational import VariationalOptimiser
from bnpcopula.numerics.cache import enable_compilation_cache
from bnpcopula.numerics.compute import clear_jit_cache_if_needed
from bnpcopula.results.diagnostics import Diagnosis
from bnpcopula.results.record import Record


@dataclass(frozen=True)
class Plan:
    """The tables of a run, read and checked, with its kernel and its settings."""

    model_name: str
    sampler: Kernel
    tables: Sequence[tuple[Table, TableSchema]]
    schedule: Schedule
    placement: Placement
    checkpoint: str | Path | None
    progress: bool
    start: Run | None = None

    def __post_init__(self) -> None:
        self.cells  # noqa: B018  (building the cells validates the tables)

    @cached_property
    def cells(self) -> list[Cells]:
        """The data of the kernel, for each table."""
        return [self.sampler.make_cells(table, schema) for table, schema in self.tables]

    def start_from(self, record: Record) -> Self:
        """Return this plan with chains that start at the last draws and truncations of `record`."""
        prior, start_prior = self.sampler.prior, record.run.prior
        if self.model_name != record.model_name or prior.axes != start_prior.axes:
            raise InputError(f"start must be a fit of the same kind of {self.model_name}.")
        for name, part in prior.parts.items():
            if part.truncation not in (None, size := start_prior.parts[name].size):
                raise InputError(f"The truncation of the {name} must be that of start, {size}.")
        for _, schema in self.tables:
            if (schema.names, schema.covariates) != (
                record.reading.names,
                record.reading.covariates,
            ):
                raise InputError("start must be a fit of the same columns and covariates.")
        return replace(self, start=record.run)

    def choose_device(self) -> Self:
        """Return this plan on the CPU if a GPU would be slower, unless its checkpoint needs one."""
        row_count = self.schedule.chains * sum(len(cells.weights) for cells in self.cells)
        placement = self.placement.prefer_cpu()
        if placement is self.placement or row_count >= self.sampler.min_gpu_rows:
            return self
        return self if self.has_checkpoint() else replace(self, placement=placement)

    @property
    def _method(self) -> str:
        return "variational" if isinstance(self.sampler, VariationalOptimiser) else "mcmc"

    @property
    def _is_cut(self) -> bool:
        return isinstance(self.sampler, Sampler) and self.sampler.cut

    def has_checkpoint(self) -> bool:
        """Return whether `checkpoint` holds a checkpoint with this run's fingerprint."""
        return self._compute_fingerprint() in list_fingerprints(self.checkpoint)

    def has_other_checkpoint(self) -> bool:
        """Return whether `checkpoint` holds checkpoints, but none of this run."""
        return bool(list_fingerprints(self.checkpoint)) and not self.has_checkpoint()

    def run[Result](
        self, make_fit: Callable[[Record], Result], get_diagnosis: Callable[[Result], Diagnosis]
    ) -> list[Result]:
        """Run the chains, and return `make_fit` of each table's record."""
        enable_compilation_cache()
        clear_jit_cache_if_needed()
        sampler, schedule, method = self.sampler, self.schedule, self._method
        if isinstance(sampler, VariationalOptimiser):
            schedule = replace(schedule, warmup=sampler.steps, thin=1, superchains=None)
        if self.start:
            sampler = replace(sampler, prior=sampler.prior.replace_sizes(self.start.prior.sizes))
        posterior = "cut" if self._is_cut else "joint"
        populations = [
            None if table.levels is None else Population.from_levels(table.levels, table.weights)
            for table, _ in self.tables
        ]

        def make_result(index: int, run: Run) -> Result:
            (table, schema), population = self.tables[index], populations[index]
            record = Record(
                self.model_name, run, posterior, schema, population, table, None, method
            )
            return make_fit(replace(record, is_on_cpu=self.placement.device == "cpu"))

        checkpoint = None
        if self.checkpoint is not None:
            checkpoint = Checkpoint(Path(self.checkpoint), self._compute_fingerprint())
        chains = Chains(
            sampler,
            self.cells,
            schedule.chains,
            schedule.seed,
            self.placement,
            schedule.superchains,
            self.start.draws if self.start else None,
        )
        runner = Runner(chains, self.sampler.prior, schedule, checkpoint)
        try:
            return runner.run(
                make_result, lambda fit: get_diagnosis(fit).required_length_factor, self.progress
            )
        except KeyboardInterrupt:
            if checkpoint:
                checkpoint.write()
            raise

    def _compute_fingerprint(self) -> str:
        """Return a hash of every input on which the draws depend.

        The cells are rounded to float32, since their last bits may differ between machines.
        """
        prior, placement = self.sampler.prior, self.placement
        placement_settings = placement.precision, placement.layout, len(placement.devices)
        model = self.model_name, asdict(prior), self._is_cut
        data = [
            (
                table.values,
                # Checkpoints of format 1 hash a constant covariate for a density model.
                np.zeros((len(table.rows), 1), np.int32) if table.levels is None else table.levels,
                *map(np.float32, (cells.lower, cells.upper, cells.weights)),
            )
            for (table, _), cells in zip(self.tables, self.cells, strict=True)
        ]
        settings = model, self._method, asdict(self.schedule), placement_settings
        return compute_fingerprint(settings, (data, self.start and self.start.draws))


def plan_extension(
    sampler: Sampler,
    record: Record,
    draws: int,
    *,
    checkpoint: str | Path | None = None,
    device: str | None = None,
    parallel: str | None = None,
    progress: bool = True,
) -> Plan:
    """Return the plan that continues each chain of `record` for `draws` more draws."""
    require_count("draws", draws, 1)
    if record.method != "mcmc":
        raise InputError("A variational fit has no chains to extend. Pass it to `fit` as start.")
    assert record.table is not None
    previous = record.run.schedule
    seed = int(np.random.default_rng([previous.seed, previous.sweeps]).integers(2**62))
    warmup = sampler.first_warmup // 2
    schedule = replace(previous, seed=seed, warmup=warmup, draws=draws, superchains=None)
    placement = Placement(device, record.run.precision, parallel)
    tables = [(record.table, record.reading)]
    return Plan(
        record.model_name, sampler, tables, schedule, placement, checkpoint, progress, record.run
    ).choose_device()


def join_records(first: Record, second: Record) -> Record:
    """Return `first` with the draws of its extension `second` appended to each chain."""
    old, new = first.run.schedule, second.run.schedule
    warmup, draw_count = (old.warmup or 0) + (new.warmup or 0), (old.draws or 0) + (new.draws or 0)
    draws = concatenate([first.run.draws, second.run.draws])
    run = Run(first.run.prior, draws, replace(old, warmup=warmup, draws=draw_count))
    return replace(first, run=run, traces=None, is_on_cpu=second.is_on_cpu)
