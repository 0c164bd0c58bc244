"""The interval of each censored cell, from the `censored` option or text such as `<0.5`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.errors import InputError

_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True}
_FLAGS |= {"0": False, "0.0": False, "false": False, "no": False}


def find_helper_columns(frame: pd.DataFrame, name: str, rule: Mapping[str, str]) -> dict[str, str]:
    """Return the columns that `rule` names, by their role."""
    roles = set(rule) if isinstance(rule, Mapping) else set()
    if not roles or not (roles <= {"left", "right"} or roles == {"lower", "upper"}):
        raise InputError(
            f"censored[{name!r}] must be {{'right': flag column}}, {{'left': flag column}}, both, "
            f"or {{'lower': column, 'upper': column}}, not {rule!r}."
        )
    return {role: frames.find_column(rule[role], list(frame.columns), "censored") for role in rule}


def read_intervals(
    frame: pd.DataFrame, name: str, helpers: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's ends in the data's units: equal if it is exact, infinite if open."""
    values, sides = frames.read_limits(frame, name)
    is_missing = np.isnan(values)
    start = np.where(is_missing | (sides < 0), -np.inf, values)
    stop = np.where(is_missing | (sides > 0), np.inf, values)
    if "lower" in helpers:
        lower, upper = (
            frames.read_numbers(frame, helpers[role], True) for role in ("lower", "upper")
        )
        given = ~(np.isnan(lower) & np.isnan(upper))
        start = np.where(given, np.where(np.isnan(lower), -np.inf, lower), start)
        stop = np.where(given, np.where(np.isnan(upper), np.inf, upper), stop)
        empty = (start > stop) | (start == np.inf) | (stop == -np.inf)
        frames.reject_rows(frame, empty, f"The interval of {name!r} ends before it starts")
        return start, stop
    flags = {
        role: _read_flags(frame, column, is_missing | (sides != 0))
        for role, column in helpers.items()
    }
    left, right = (sides < 0) | flags.get("left", False), (sides > 0) | flags.get("right", False)
    frames.reject_rows(frame, left & right, f"{name!r} is censored on both sides")
    return np.where(left, -np.inf, start), np.where(right, np.inf, stop)


def _read_flags(frame: pd.DataFrame, name: str, is_optional: np.ndarray) -> np.ndarray:
    flags = frame[name].astype(str).str.strip().str.casefold().map(_FLAGS)
    fix = "Use 1 or true for a censored value, and 0 or false for the others."
    frames.reject_rows(frame, flags.isna() & ~is_optional, f"The flag {name!r} cannot be read", fix)
    return flags.eq(True).to_numpy()
