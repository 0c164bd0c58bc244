"""Validity checks for saved fits that have no checksum: those of formats 1 and 2."""

import re
import struct

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import constraints

from bnpcopula.inference.info import split_sample_stats
from bnpcopula.inference.prior import Sites
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.regression.prior import RegressionPrior
from bnpcopula.results.record import Record

_TOLERANCE = 1e-3
"""Above the rounding error of a float32 fit."""
_ZERO_RUN_LENGTH = 32
"""This many consecutive zeros in draws of a continuous quantity are taken as erased bytes."""
_GLOBAL_HEAP_SIGNATURE = re.compile(b"GCOL\x01\0\0\0")
_HEAP_HEADER = struct.Struct("<H6xQ")
"""An object's index and size. The header of the heap has its size at the same offset."""


def validate_global_heaps(content: bytes) -> None:
    """Raise `ValueError` if the sizes of the objects in an HDF5 global heap are inconsistent.

    These heaps hold the strings and, unlike other HDF5 metadata, have no checksum. HDF5 loops
    for ever on a zeroed object header, so this check must precede it.
    """
    for match in _GLOBAL_HEAP_SIGNATURE.finditer(content):
        end = match.start() + _HEAP_HEADER.unpack_from(content, match.start())[1]
        offset = match.start() + _HEAP_HEADER.size
        while offset + _HEAP_HEADER.size <= end:
            index, size = _HEAP_HEADER.unpack_from(content, offset)
            # Object 0 is the free space, whose size includes its header. Others are padded to 8.
            length = _HEAP_HEADER.size + size + -size % 8 if index else size
            if not 0 < length <= end - offset:
                raise ValueError(f"the HDF5 global heap is invalid at byte {offset}.")
            offset += length


def validate_record(record: Record) -> None:
    """Raise `ValueError`, naming the array, if `record` holds a value that no fit can produce."""
    _validate_draws(record)
    if record.population is not None:
        combinations, shares = record.population
        _require("shares", (shares > 0).all() and abs(shares.sum() - 1) < _TOLERANCE)
        _validate_levels("combinations", combinations, record)
    if record.traces is not None:
        for name, trace in record.traces.items():
            _require(str(name), np.isfinite(trace.to_numpy()))
        _require("log_likelihood", not _has_zero_run(record.traces["log_likelihood"].to_numpy()))
    _validate_table(record)


def _require(name: str, is_valid: np.ndarray | np.bool_ | bool) -> None:
    if not np.all(is_valid):
        raise ValueError(f"the array {name!r} has invalid values.")


def _has_zero_run(array: np.ndarray) -> bool:
    nonzero_indices = np.concatenate([[-1], np.flatnonzero(array), [array.size]])
    return bool(np.diff(nonzero_indices).max() > _ZERO_RUN_LENGTH)


def _validate_draws(record: Record) -> None:
    (draws, _), schedule = split_sample_stats(record.run.draws), record.run.schedule
    for name, array in draws.items():
        _require(name, array.shape[:2] == (schedule.chains, schedule.draws))
        _require(name, np.isfinite(array))
    for name, support in _trace_supports(record).items():
        _require(name, _is_in_support(draws[name], support))
    for name in draws.keys() & {"link_means", "margin_means"}:
        _require(name, not _has_zero_run(draws[name]))
    for name in draws.keys() & {"occupied_components", "groups"}:
        _require(name, draws[name] >= 1)
    if "link_ranks" in draws and "link_degrees" in draws:
        ranks, degrees = draws["link_ranks"], draws["link_degrees"]
        orders = 1 + (degrees if degrees.ndim == ranks.ndim else degrees[..., None, :])
        _require("link_ranks", (ranks >= 1) & (ranks <= orders))
    if "partitions" in draws:
        partitions = draws["partitions"]
        _require("partitions", (partitions >= 0) & (partitions < partitions.shape[-1]))


def _trace_supports(record: Record) -> dict[str, constraints.Constraint]:
    """Return the support of each site of the prior, unless it depends on other sites."""
    prior, draws, _ = record.run
    column_count, supports = len(record.reading.columns), {}

    def trace_prior(sites: Sites) -> None:
        with handlers.trace() as trace, handlers.substitute(data=sites):
            if isinstance(prior, RegressionPrior):
                prior.sample(column_count, None)
            elif isinstance(prior, DensityPrior):
                prior.sample(column_count)
        for name in trace.keys() & sites.keys():
            support = trace[name]["fn"].support
            while isinstance(support, constraints.independent):
                support = support.base_constraint
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(support)):
                supports[name] = support

    # Abstract evaluation compiles nothing, so loading stays fast.
    jax.eval_shape(trace_prior, {name: draws[name][0, 0] for name in prior.axes})
    return supports


def _is_in_support(array: np.ndarray, support: constraints.Constraint) -> bool:
    # NumPyro's matrix constraints have no tolerance for the rounding of nearly singular matrices.
    if isinstance(support, type(constraints.positive_definite)):
        diagonal = np.diagonal(array, axis1=-2, axis2=-1).astype(float)
        if not (diagonal > 0).all():
            return False
        scales = np.sqrt(diagonal)
        normalised = array / scales[..., :, None] / scales[..., None, :]
        symmetric = (normalised + normalised.swapaxes(-1, -2)) / 2
        return bool((np.linalg.eigvalsh(symmetric) > -_TOLERANCE).all())
    if isinstance(support, type(constraints.corr_cholesky)):
        has_unit_rows = np.allclose(np.linalg.norm(array, axis=-1), 1, atol=_TOLERANCE)
        return has_unit_rows and bool((np.diagonal(array, axis1=-2, axis2=-1) > 0).all())
    return bool(np.all(support(array)))


def _validate_levels(name: str, levels: np.ndarray, record: Record) -> None:
    level_counts = [len(covariate.levels) for covariate in record.reading.covariates] or [1]
    _require(name, (levels >= 0) & (levels < level_counts))


def _validate_table(record: Record) -> None:
    if (table := record.table) is None:
        return
    lower, upper = table.observed.lower, table.observed.upper
    _require("lower", (lower <= upper + _TOLERANCE) & (lower < np.inf))
    _require("upper", upper > -np.inf)
    _require("is_interval", table.observed.is_interval | np.isfinite(lower) & np.isfinite(upper))
    _require("log_factor", np.isfinite(table.observed.log_factor))
    _require("weights", np.isfinite(table.weights) & (table.weights > 0))
    for name, rows in {"rows": table.rows, "empty_rows": table.empty_rows}.items():
        _require(name, np.diff(rows, prepend=0) >= 0)
    if (levels := table.get_levels(slice(None))) is not None:
        _validate_levels("levels", levels, record)
    _require("values", ~np.isinf(table.values))
    # Each interval contains an increasing function of its value, so the two orders must agree.
    for index, values in enumerate(table.values.T):
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        running_lower = np.maximum.accumulate(lower[order, index])
        _require("values", running_lower <= upper[order, index] + _TOLERANCE)
