"""The contents of a fit, and their layout as a tree of labelled arrays."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bnpcopula.data.covariates import Population
from bnpcopula.data.migrations import add_recordings
from bnpcopula.data.observed import Observed
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.inference import info
from bnpcopula.inference.info import split_sample_stats
from bnpcopula.inference.prior import Axes, Prior
from bnpcopula.inference.schedule import Run, Schedule
from bnpcopula.models.regression.prior import RegressionPrior

FORMAT_VERSION = 3
_CELL_AXES = ("obs", "column")
_ROW_AXES: Axes = {"weights": ("obs",), "rows": ("obs",), "empty_rows": ("empty_row",)}
_LEVEL_AXES: Axes = {"levels": ("obs", "covariate"), "empty_levels": ("empty_row", "covariate")}
_POPULATION_AXES: Axes = {"combinations": ("combination", "covariate"), "shares": ("combination",)}


@dataclass(frozen=True)
class Record:
    """A fit's contents.

    `table` is None if the fit was saved without its data. `traces`, which need the table, are
    None until it is saved. Only a regression has a `population`. `is_on_cpu`, which is not
    saved, keeps the queries on the CPU where JAX's default device is another.
    """

    model_name: str
    run: Run
    posterior: str
    reading: TableSchema
    population: Population | None
    table: Table | None
    traces: xr.Dataset | None = None
    method: str = "mcmc"
    is_on_cpu: bool = False


def to_tree(record: Record) -> xr.DataTree:
    """Return `record` as a tree with ArviZ's groups, whose `posterior` is the label-free traces."""
    run, table = record.run, record.table
    description = {
        "model": {"name": record.model_name, **asdict(run.prior)},
        "posterior": record.posterior,
        "method": record.method,
        "schedule": asdict(run.schedule),
        "reading": asdict(record.reading),
    }
    attributes = {
        "bnpcopula_format": FORMAT_VERSION,
        "bnpcopula_version": version("bnpcopula"),
        "bnpcopula_fit": json.dumps(description, default=lambda number: number.item()),
    }
    column_coords = {"column": record.reading.names}
    axes = run.prior.axes | run.prior.derived_axes
    parameters = {name: (("chain", "draw", *axes[name]), run.draws[name]) for name in axes}
    draw_coords = {"chain": range(run.schedule.chains), "draw": range(run.schedule.draws or 0)}
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": record.traces,
        "parameters": xr.Dataset(parameters, coords=draw_coords | column_coords),
    }
    if stats := split_sample_stats(run.draws)[1]:
        dims = "chain", "draw", "column"
        variables = {name: (dims[: array.ndim], array) for name, array in stats.items()}
        groups["sample_stats"] = xr.Dataset(variables, coords=draw_coords | column_coords)
    row_axes = _ROW_AXES
    if record.population is not None:
        groups["population"] = _to_dataset(record.population, _POPULATION_AXES)
        row_axes = _ROW_AXES | _LEVEL_AXES
    if table is not None:
        coords: dict[str, Any] = {"obs": np.arange(len(table.rows)), **column_coords}
        constants = _to_dataset(table.observed, dict.fromkeys(Observed._fields, _CELL_AXES))
        groups["observed_data"] = _to_dataset(table, {"values": _CELL_AXES}).assign_coords(coords)
        groups["constant_data"] = constants.merge(_to_dataset(table, row_axes)).assign_coords(
            coords
        )
    return xr.DataTree.from_dict(groups)


def _to_dataset(source: object, axes: Axes) -> xr.Dataset:
    """Return the attributes of `source` that `axes` names, as a dataset with those dimensions."""
    return xr.Dataset({name: (axes[name], getattr(source, name)) for name in axes})


def from_tree(tree: xr.DataTree, make_prior: Callable[..., Prior]) -> Record:
    """Return the record in `tree`, which inverts `to_tree`. It reads only numbers and JSON."""

    def read_arrays(group: str, names: Iterable[str]) -> dict[str, Any]:
        return {name: tree[group][name].to_numpy() for name in names}

    description: dict[str, Any] = json.loads(tree.attrs["bnpcopula_fit"])
    prior, table, population = make_prior(**description["model"]), None, None
    draws = read_arrays("parameters", prior.axes | prior.derived_axes)
    if "sample_stats" in tree.children:
        stats = read_arrays("sample_stats", map(str, tree["sample_stats"].data_vars))
        draws |= {info.PREFIX + name: array for name, array in stats.items()}
    # Formats 1 and 2 store a constant covariate for a density model too, which is ignored.
    if is_regression := isinstance(prior, RegressionPrior):
        population = Population(**read_arrays("population", _POPULATION_AXES))
    if "observed_data" in tree.children:
        rows = read_arrays("observed_data", ["values"]) | read_arrays("constant_data", _ROW_AXES)
        rows |= (
            read_arrays("constant_data", _LEVEL_AXES)
            if is_regression
            else dict.fromkeys(_LEVEL_AXES)
        )
        table = Table(observed=Observed(**read_arrays("constant_data", Observed._fields)), **rows)
    schema = TableSchema.from_dict(description["reading"])
    if tree.attrs["bnpcopula_format"] < 3:
        schema = add_recordings(schema, table)
    return Record(
        description["model"]["name"],
        Run(prior, draws, Schedule(**description["schedule"])),
        description["posterior"],
        schema,
        population,
        table,
        tree["posterior"].to_dataset(),
        description.get("method", "mcmc"),  # format 1 has no other method
    )
