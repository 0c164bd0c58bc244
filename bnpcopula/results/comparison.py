"""Ranking fits of one table by leave-one-out cross-validation."""

import warnings
from collections.abc import Mapping, Sequence

import arviz as az
import numpy as np
import pandas as pd

from bnpcopula.errors import InputError
from bnpcopula.results.fit import Fit


def compare(*fits: Fit | Sequence[Fit] | Mapping[str, Fit], **named: Fit) -> pd.DataFrame:
    """Rank fits of the same table by Pareto-smoothed leave-one-out cross-validation, best first.

    Pass the fits as separate arguments, a list, a dict or keywords. Returns a frame with a row for
    each fit. `elpd_loo` is the summed log predictive density, `difference` is that minus the best
    fit's, and `difference_se` is the paired standard error of the difference. `unreliable_rows`
    counts the rows whose Pareto shape is not finite or is above ArviZ's `good_k`, min(1 - 1 /
    log10(draws), 0.7): if there are many, use K-fold cross-validation instead.
    """
    fits_by_name = _name_fits(fits) | named
    if len(fits_by_name) < 2 or not all(isinstance(fit, Fit) for fit in fits_by_name.values()):
        raise InputError("compare takes two or more fits.")
    (first_name, first), *others = fits_by_name.items()
    for name, fit in others:
        if reason := _describe_mismatch(first, fit):
            raise InputError(f"{first_name!r} and {name!r} cannot be compared: {reason}.")
    results = [_compute_loo(fit) for fit in fits_by_name.values()]
    scores, is_reliable = map(np.array, zip(*results, strict=True))
    best_index = np.nan_to_num(scores.sum(axis=1), nan=-np.inf).argmax()
    differences, sqrt_row_count = scores - scores[best_index], scores.shape[1] ** 0.5
    columns = {
        "elpd_loo": scores.sum(axis=1),
        "se": sqrt_row_count * scores.std(axis=1),
        "difference": differences.sum(axis=1),
        "difference_se": sqrt_row_count * differences.std(axis=1),
        "unreliable_rows": (~is_reliable).sum(axis=1),
        "converged": [fit.converged for fit in fits_by_name.values()],
    }
    return pd.DataFrame(columns, list(fits_by_name)).sort_values("elpd_loo", ascending=False)


def _compute_loo(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's leave-one-out log predictive density, and whether it is reliable."""
    with warnings.catch_warnings():
        # `unreliable_rows` counts the rows that these warnings describe.
        warnings.filterwarnings("ignore", "Estimated shape parameter|Input contains infinite or NA")
        result = az.loo(fit.to_arviz(), pointwise=True)
    scores, shapes = result.elpd_i.to_numpy(), result.pareto_k.to_numpy()
    return scores, np.isfinite(scores) & np.isfinite(shapes) & (shapes <= result.good_k)


def _name_fits(fits: Sequence) -> dict[str, Fit]:
    """Return `fits` by name. The default name is the model's, numbered if it repeats."""
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        return dict(fits[0])
    if len(fits) == 1 and isinstance(fits[0], Sequence):
        fits = fits[0]
    names = [type(getattr(fit, "model", fit)).__name__ for fit in fits]
    return {
        name if names.count(name) == 1 else f"{name} {number}": fit
        for number, (name, fit) in enumerate(zip(names, fits, strict=True), 1)
    }


def _describe_mismatch(first: Fit, second: Fit) -> str | None:
    """Return why the two fits' likelihoods are not of the same observations, or None."""
    if sorted(first.columns) != sorted(second.columns):
        return "they model different columns"
    first_table, second_table = (fit._require_table("rows to leave out") for fit in (first, second))
    values = second_table.values[:, [second.columns.index(name) for name in first.columns]]
    if not np.array_equal(first_table.values, values, equal_nan=True):
        return "they were fitted to different rows"
    if not np.allclose(
        first_table.weights / first_table.weights.sum(),
        second_table.weights / second_table.weights.sum(),
        atol=0,
    ):
        return "their rows have different weights"
    column_settings = [
        {
            column.name: (column.resolution, column.point_masses, schema.counts[column.name])
            for column in schema.columns
        }
        for schema in (first._record.reading, second._record.reading)
    ]
    if mismatched_names := [
        name for name in first.columns if column_settings[0][name] != column_settings[1][name]
    ]:
        return (
            f"they read {mismatched_names[0]!r} differently, with other bounds, rounding or "
            "censoring"
        )
    return None
