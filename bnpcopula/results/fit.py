"""The result of fitting a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bnpcopula.data.table import Table
from bnpcopula.errors import InputError, check_result_size, require_count
from bnpcopula.inference.prior import Draws, Sites
from bnpcopula.inference.sampler import Sampler
from bnpcopula.models.source import Source, put_on_device
from bnpcopula.numerics.cache import enable_compilation_cache
from bnpcopula.queries.covariates import Covariates
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.events import resolve_seed
from bnpcopula.queries.margins import adjust_margins
from bnpcopula.results import storage
from bnpcopula.results.diagnostics import Diagnosis, VariationalDiagnosis, compute_label_free_traces
from bnpcopula.results.imputation import compute_calibration, impute
from bnpcopula.results.plan import join_records, plan_extension
from bnpcopula.results.predictive import Predictive
from bnpcopula.results.record import Record, to_tree
from bnpcopula.results.summary import Summary, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY_ROWS = 15_000
_TRACED_ROWS = 4000


class Fit(Predictive, ABC):
    """A posterior over densities. Get one from a model's `fit`, or from `bnpcopula.load`."""

    sampler_type: ClassVar[type[Sampler]]

    def __init__(self, record: Record, model: Any) -> None:
        enable_compilation_cache()
        self._record, schema, (_, draws, schedule) = record, record.reading, record.run
        self.model = model
        """The model, with the truncations that the kept draws share."""
        draw_count = schedule.chains * (schedule.draws or 0)
        source = self._make_source(put_on_device(draws, record.is_on_cpu))
        self._model_evaluator = Evaluator.from_source(source, draw_count, len(schema.columns))
        """The sampler's own density, which the diagnostics and the log likelihood describe."""
        self._columns, self._dtypes = schema.columns, schema.dtypes
        self._covariates = record.population and Covariates(schema.covariates, record.population)
        self._rows = schema.effective_rows or schema.rows

    @cached_property
    def _evaluator(self) -> Evaluator:  # type: ignore[override]
        """The density that queries describe. Its margins are adjusted on first use."""
        return adjust_margins(self._model_evaluator, self._columns, self._rows)

    def __reduce__(self) -> tuple:
        """Pickle the record and the model alone: JAX would unpickle its own arrays in float32."""
        return type(self), (self._record, self.model)

    @abstractmethod
    def _make_source(self, sites: Sites) -> Source:
        """Return the posterior `sites` as a source for queries."""

    @abstractmethod
    def _get_count_traces(self) -> Draws:
        """Return label-free traces of the model's discrete structure."""

    @abstractmethod
    def _describe_structure(self) -> dict[str, str]:
        """Return the summary's sections on the discrete structure, keyed by title."""

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The label-free traces, and the `verdict` on them."""
        record, schedule = self._record, self._record.run.schedule
        traces, is_exact = record.traces, record.method == "mcmc"
        if traces is None:
            max_rows = None if is_exact else _TRACED_ROWS
            traces = compute_label_free_traces(
                self._model_evaluator,
                self._require_table("rows"),
                self._get_count_traces(),
                max_rows,
            )
        if is_exact:
            return Diagnosis(traces, schedule.sweeps, schedule.superchains)
        return VariationalDiagnosis(traces, schedule.warmup or 0, self._rows)

    @property
    def converged(self) -> bool:
        """Whether the chains agree: every R-hat at most 1.05, and every bulk ESS at least 200.

        From 64 chains on, nested R-hat and its lower limit apply.
        """
        return self.diagnosis.required_length_factor <= 1

    def diagnostics(self) -> pd.DataFrame:
        """Return `r_hat`, `ess_bulk` and `ess_tail` of quantities invariant to label switching."""
        return self.diagnosis.table.copy()

    def summary(self) -> Summary:
        """Return a summary of the model, how each column was read, and the convergence checks."""
        sample = self.sample(_SUMMARY_ROWS, seed=0)[self.columns].astype(float)
        return summarise(self._record, self._describe_structure(), self.diagnosis, sample)

    def extend(self, draws: int, **options: Any) -> Self:
        """Return a fit with `draws` more draws in each chain, at the same thinning.

        Each chain continues from its last draw, after a short warm-up. The options are
        `checkpoint`, `device`, `parallel` and `progress`, as in `fit`.
        """
        self._require_table("rows to sample on")
        record = self._record
        sampler = self.sampler_type.from_prior(record.run.prior, record.posterior)
        (fit,) = plan_extension(sampler, record, draws, **options).run(
            lambda extension: type(self)(join_records(record, extension), self.model),
            attrgetter("diagnosis"),
        )
        fit.diagnosis.warn_unless_converged()
        return fit

    def impute(self, m: int = 5, seed: int | None = None) -> list[pd.DataFrame]:
        """Return `m` copies of the modelled columns, with every missing and censored cell drawn.

        Each copy comes from its own posterior draw, so Rubin's rules apply. Rows keep the index
        of the fitted frame; a loaded fit has their positions in it. Columns keep their dtypes.
        The copies differ on every call unless `seed` is given.
        """
        require_count("m", m, 1)
        seed = resolve_seed(seed)
        table = self._require_table("cells to impute")
        check_result_size(m * table.values.size, "The imputations", "Ask for fewer.")
        return impute(self._evaluator, self._record.reading, table, m, seed)

    def plot(self, columns: Sequence[str] | None = None) -> "Figure":
        """Return a figure with `plot_pairs`, the log-likelihood trace and the calibration check."""
        from bnpcopula.plots import checks

        calibration = None if self._record.table is None else self._compute_calibration()
        title = f"{self._record.model_name}: {self._state}"
        return checks.plot_overview(
            *self._select_plotted(columns), self.diagnosis.traces, calibration, title
        )

    def plot_traces(self) -> "Figure":
        """Return a figure of each chain's trace of the quantities in `diagnostics`."""
        from bnpcopula.plots import checks

        return checks.plot_traces(self.diagnosis.traces, self.diagnosis.table)

    def plot_calibration(self) -> "Figure":
        """Return a figure that compares each column's Rosenblatt transform with the uniform."""
        from bnpcopula.plots import checks

        return checks.plot_calibration(self._compute_calibration())

    def report(self, path: str | Path) -> None:
        """Write one self-contained HTML page with the verdict, the summary and the plots."""
        from bnpcopula.results import report

        report.write(self, Path(path), has_data=self._record.table is not None)

    def to_arviz(self, log_likelihood: bool = True) -> xr.DataTree:
        """Return a DataTree for ArviZ, with each row's log likelihood if the fit has its data.

        `posterior` holds the label-free quantities, `parameters` the model's own sites, and
        `sample_stats` the acceptance rate, jump distance and step size of each update.
        """
        table, traces = self._record.table, self.diagnosis.traces
        tree = to_tree(replace(self._record, traces=traces))
        if log_likelihood and table is not None:
            value_count = self._model_evaluator.count * len(table.rows)
            check_result_size(
                value_count, "The pointwise log likelihood", "Pass log_likelihood=False."
            )
            evaluator = self._model_evaluator.set_levels(table.levels)
            pointwise = evaluator.compute_log_measures(table.observed) * table.weights
            shaped = pointwise.reshape(*traces["log_likelihood"].shape, -1)
            tree["log_likelihood"] = xr.Dataset(
                {"values": (("chain", "draw", "obs"), shaped)},
                coords={**traces.coords, "obs": tree["observed_data"]["obs"]},
            )
        return tree

    def save(self, path: str | Path, include_data: bool = True) -> None:
        """Write one netCDF file. It holds the modelled columns, unless `include_data=False`."""
        record = replace(self._record, traces=self.diagnosis.traces)
        if not include_data:
            schema = replace(record.reading, left_out={}, notes=())
            record = replace(record, table=None, reading=schema)
        storage.write(record, Path(path))

    @property
    def _state(self) -> str:
        return "converged" if self.converged else "not converged"

    def __repr__(self) -> str:
        state = self._state
        rows = self._record.reading.rows
        return f"<{self._record.model_name} fit of {rows:,} rows of {self.columns}, {state}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _require_table(self, purpose: str) -> Table:
        if self._record.table is None:
            raise InputError(f"This fit was saved without its data, so it has no {purpose}.")
        return self._record.table

    def _get_plot_data(self) -> tuple[pd.DataFrame, np.ndarray] | None:
        if (table := self._record.table) is None:
            return None
        return pd.DataFrame(table.values, columns=self.columns), table.weights

    def _compute_calibration(self) -> tuple[pd.DataFrame, np.ndarray]:
        return compute_calibration(
            self._model_evaluator, self._record.reading, self._require_table("rows to check")
        )
