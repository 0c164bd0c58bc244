"""The base class of the models, which fit a table or provide an MCMC kernel to NumPyro."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import jax
import pandas as pd

from bnpcopula.data.cells import Cells
from bnpcopula.data.preparation import Bounds, DataOptions, read_data
from bnpcopula.data.recording import ColumnType
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.errors import InputError
from bnpcopula.estimators.options import Posterior, RunOptions, split_options
from bnpcopula.inference.numpyro_kernels import ModelKernel
from bnpcopula.inference.prior import Prior, TruncatedPrior
from bnpcopula.inference.sampler import Kernel, Sampler
from bnpcopula.results.fit import Fit
from bnpcopula.results.plan import Plan
from bnpcopula.results.record import Record


class Model[AnyPrior: Prior, AnyFit: Fit]:
    """An immutable value that holds a `prior`, with its truncations, and starts runs."""

    prior: AnyPrior

    fit_type: ClassVar[type[Fit]]

    def __init__(self, prior: AnyPrior) -> None:
        object.__setattr__(self, "prior", prior)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A model is immutable: create a new model instead.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.prior == other.prior

    def __hash__(self) -> int:
        return hash((type(self), self.prior))

    def __repr__(self) -> str:
        return type(self).__name__ + repr(self.prior).removeprefix(type(self.prior).__name__)

    def _repr_html_(self) -> str:
        settings = pd.json_normalize({n: v for n, v in asdict(self.prior).items() if v}).iloc[0]
        settings = settings.where(settings.notna(), "as needed")
        return settings.to_frame(type(self).__name__).to_html(classes="mathjax_ignore")

    @classmethod
    def make_fit(cls, record: Record) -> AnyFit:
        """Return the fit of `record`, whose `model` has the truncations of its draws."""
        model = cls.__new__(cls)
        object.__setattr__(model, "prior", record.run.prior)
        return cast(AnyFit, cls.fit_type(record, model))

    def _make_optimiser(self, steps: int | None, row_count: int) -> Kernel:
        raise InputError(f"{type(self).__name__} has no variational method: use 'mcmc'.")

    def _read_data(
        self, data: Any, options: DataOptions, uses_format_1_cells: bool = False
    ) -> tuple[Table, TableSchema]:
        return read_data(data, options, None, uses_format_1_cells)

    def cells(self, data: Any, **options: Any) -> Cells:
        """Return a table as `numpyro_model` and `kernel` take it, read with options of `fit`."""
        return jax.device_put(
            self.make_sampler().make_cells(*self._read_data(data, DataOptions(**options)))
        )

    def make_sampler(self, posterior: Posterior | None = None) -> Sampler:
        """Return the MCMC transition of the "joint" or the "cut" `posterior`."""
        return self.fit_type.sampler_type.from_prior(self.prior, posterior)

    def kernel(self, posterior: Posterior | None = None) -> ModelKernel:
        """Return the model's sampler as a kernel for `numpyro.infer.MCMC`."""
        return ModelKernel(self.make_sampler(posterior))

    def fit(
        self,
        data: Any,
        columns: Sequence[str] | None = None,
        *,
        types: Mapping[str, ColumnType] | None = None,
        bounds: Bounds | None = None,
        resolution: Mapping[str, float] | None = None,
        censored: Mapping[str, Mapping[str, str]] | None = None,
        frequency_weights: Any = None,
        survey_weights: Any = None,
        posterior: Posterior | None = None,
        checkpoint: str | Path | None = None,
        method: Literal["mcmc", "variational"] = "mcmc",
        start: Fit | None = None,
        chains: int = 4,
        seed: int = 0,
        progress: bool = True,
        warmup: int | None = None,
        draws: int | None = None,
        thin: int | None = None,
        device: Literal["cpu", "gpu"] | None = None,
        precision: Literal["float64", "float32"] = "float64",
        parallel: Literal["threads", "vectorised", "rows"] | None = None,
    ) -> AnyFit:
        """Sample the posterior of the density of a table.

        Args:
            data: a pandas or polars frame, or an array whose columns are named x0, x1, ...
            columns: the columns to model. By default the numeric ones, except IDs, flags and
                weights.
            types: `{name: type}`, where a type is "continuous", "count", "binary" or "ordinal".
                By default it is read from the data.
            bounds: `{name: (lower, upper)}`, with None for no bound. By default a column with
                no negative value is bounded below at zero.
            resolution: `{name: step}` to which values were rounded, with 0 for exact values.
                By default it is read from the data.
            censored: `{name: {"right": flag_column}}`, the same with "left", or
                `{name: {"lower": column, "upper": column}}`.
            frequency_weights: how many times each row occurred: a column's name, or an array.
            survey_weights: the population size that each row represents, in any unit. The
                fit then describes the population.
            posterior: "joint", the default, or "cut", in which the link does not inform the
                margins.
            checkpoint: a file, or a directory for it. The run is saved there periodically, and
                repeating the same call resumes it.
            method: "mcmc", or "variational" for a density model of very many rows. Then
                `chains` counts separate optimisations, and `warmup` their steps.
            start: a fit of the same model and table, such as a variational one, at whose draws
                the chains start.
            chains: how many chains to run, from dispersed starts.
            seed: the same seed gives the same fit.
            progress: show a progress bar, in a terminal or a notebook.
            warmup: sweeps to discard from each chain.
            draws: draws to keep from each chain.
            thin: sweeps per kept draw. With none of these three, the chains run until they
                converge or exhaust the iteration budget.
            device: by default a GPU, if JAX has one and the run is large enough to gain from it.
            precision: the sampler's floating-point type. Queries always run in float64.
            parallel: "threads", one for each chain, is the default on a CPU, and "vectorised" on
                a GPU. "rows" splits the table over all of JAX's devices.

        Returns:
            The fit, which answers queries and has the diagnostics.

        Warns:
            ConvergenceWarning: if the chains have not converged. It suggests a longer run.
        """
        data_options = DataOptions(
            columns, bounds, resolution, censored, frequency_weights, survey_weights, types
        )
        run_options = RunOptions(
            posterior=posterior,
            checkpoint=checkpoint,
            method=method,
            start=start,
            chains=chains,
            seed=seed,
            progress=progress,
            warmup=warmup,
            draws=draws,
            thin=thin,
            device=device,
            precision=precision,
            parallel=parallel,
        )
        return self._run_plan(self._make_plan([data], data_options, run_options))[0]

    def fit_many(self, tables: Sequence[Any], **options: Any) -> Sequence[AnyFit]:
        """Return a fit of each of `tables`, from one run with the options of `fit`.

        Table t uses `seed` + t. On a GPU, the tables are vectorised together with their
        chains. The fits share their length and their truncations.
        """
        if not isinstance(tables, list | tuple) or not tables:
            raise InputError("fit_many takes a list of tables.")
        return self._run_plan(self.plan(tables, **options))

    def plan(self, tables: Sequence[Any], **options: Any) -> Plan:
        """Return the run of `fit_many`, validated and with its tables read, but not started."""
        return self._make_plan(tables, *split_options(options))

    def _make_plan(
        self, tables: Sequence[Any], data_options: DataOptions, options: RunOptions
    ) -> Plan:
        kernel: Kernel = (sampler := self.make_sampler(options.posterior))
        schedule, placement = options.make_schedule(), options.make_placement()
        parsed_tables = [self._read_data(data, data_options) for data in tables]
        if options.method == "variational":
            unsupported = {
                "posterior='cut'": sampler.cut,
                "parallel='rows'": options.parallel == "rows",
                "thin": options.thin,
                "start": options.start,
            }
            if names := [name for name, value in unsupported.items() if value]:
                raise InputError(f"method='variational' does not take {names[0]}.")
            kernel = self._make_optimiser(
                options.warmup, max(schema.rows for _, schema in parsed_tables)
            )
        plan = Plan(
            type(self).__name__,
            kernel,
            parsed_tables,
            schedule,
            placement,
            options.checkpoint,
            options.progress,
        )
        if options.start:
            plan = plan.start_from(options.start._record)
        chosen_plan = plan.choose_device()
        if chosen_plan.has_other_checkpoint():
            with suppress(InputError):  # version 0.3.0 refused this table, so it has no checkpoint
                parsed_tables = [self._read_data(data, data_options, True) for data in tables]
                old_plan = replace(plan, tables=parsed_tables).choose_device()
                if old_plan.has_checkpoint():
                    return old_plan
        return chosen_plan

    def _run_plan(self, plan: Plan) -> list[AnyFit]:
        fits = plan.run(self.make_fit, lambda fit: fit.diagnosis)
        for fit in fits:
            fit.diagnosis.warn_unless_converged()
        return fits

    def _build_part[AnyPart: TruncatedPrior](
        self, name: str, part: Any, default: AnyPart, **options: Any
    ) -> AnyPart:
        """Return `part`, or `default` if that is None, with the fields in `options` replaced."""
        model_name, part_type = type(self).__name__, type(default)
        if part is not None and type(part) is not part_type:
            raise InputError(f"The {name} of {model_name} must be a {part_type.__name__}.")
        field_names = [field.name for field in fields(default)]
        if unknown := [option for option in options if option not in field_names]:
            raise InputError(
                f"{model_name} has no option {unknown[0]!r}. It has {', '.join(field_names)}."
            )
        return replace(part or default, **options)
