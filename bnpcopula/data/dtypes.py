"""The dtype of each column of the fitted table, which new and imputed rows take too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

type DtypeDescription = str | dict[str, Any]
"""A dtype as JSON holds it: its name, or the arguments of a `CategoricalDtype`."""


def describe_dtype(cells: pd.Series) -> DtypeDescription | None:
    """Return the dtype of `cells`, or None for text and other dtypes that JSON cannot restore."""
    dtype = cells.dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        is_plain_number = dtype.kind in "biuf" and not isinstance(dtype, pd.SparseDtype)
        return str(dtype) if is_plain_number else None
    categories = dtype.categories.tolist()
    if all(isinstance(category, str | int | float) for category in categories):
        return {"categories": categories, "ordered": bool(dtype.ordered)}
    return None


def _to_numpy_dtype(name: str) -> Any:
    dtype = types.pandas_dtype(name)
    return getattr(dtype, "numpy_dtype", dtype)


def get_integer_range(description: DtypeDescription | None) -> tuple[float, float]:
    """Return the range of an integer dtype of under 64 bits, and infinite ends for any other."""
    if isinstance(description, str) and types.is_integer_dtype(description):
        limits = np.iinfo(_to_numpy_dtype(description))
        if limits.bits < 64:
            return float(limits.min), float(limits.max)
    return -np.inf, np.inf


def restore_dtypes(
    rows: pd.DataFrame, descriptions: Mapping[str, DtypeDescription]
) -> pd.DataFrame:
    """Return `rows` with each column in its described dtype, where that dtype holds its values."""

    def restore_dtype(cells: pd.Series, description: DtypeDescription) -> pd.Series:
        if isinstance(description, dict):
            is_known = cells.isna() | cells.isin(description["categories"])
            return cells.astype(pd.CategoricalDtype(**description)) if is_known.all() else cells
        if types.is_float_dtype(description):
            # A value past the range of a short float becomes neither 0 nor infinite.
            limits = np.finfo(_to_numpy_dtype(description))
            x = cells.to_numpy(float)
            x = np.sign(x) * np.abs(x).clip(float(limits.smallest_subnormal), float(limits.max))
            return pd.Series(x, cells.index).astype(types.pandas_dtype(description))
        cells = cells.clip(*get_integer_range(description)) if cells.dtype == float else cells
        numbers = cells.astype(float).dropna()
        is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2.0**63)).all()
        return cells.astype(types.pandas_dtype(description)) if is_whole else cells

    described = [name for name in rows.columns if name in descriptions]
    restored = rows.copy(deep=False)
    for name in described:
        restored[name] = restore_dtype(rows[name], descriptions[name])
    return restored
