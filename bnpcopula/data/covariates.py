"""Categorical covariates: their levels, and each row's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.data.design import MAX_LEVELS, find_distinct_rows
from bnpcopula.data.text_cells import MISSING_MARKERS
from bnpcopula.errors import InputError

Level = str | int | float | bool | None

MAX_COVARIATES = 50
_MAX_INTEGER_LEVELS = 24
_MAX_FRACTIONAL_LEVELS = 10
_MIN_WORD_LENGTH = 3
# "None" is a common level, as of a treatment or a symptom.
_MISSING_LEVELS = MISSING_MARKERS - {"none"}


def _normalise_level(value: Any) -> Level:
    """Return `value` as a JSON scalar. None is the missing level."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if pd.isna(value) is True or str(value).strip() == "":
        return None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float) else str(value).strip()


def _get_match_key(level: Level) -> str:
    """Return a key that ignores letter case, Unicode form and a trailing ".0"."""
    text = "" if level is None else unicodedata.normalize("NFC", str(level)).casefold()
    return re.sub(r"^([-+]?\d+)\.0*$", r"\1", text)


def _get_sort_key(level: Level) -> tuple:
    """Return a key that sorts numbers by value, "2-9" before "10-19", and None last."""
    number = pd.to_numeric(pd.Series([level], dtype=object), errors="coerce").fillna(np.inf)[0]
    pieces = re.split(r"(\d+)", str(level))
    return level is None, number, [int(p) if i % 2 else p for i, p in enumerate(pieces)]


def _factorize(cells: pd.Series) -> tuple[np.ndarray, list[Level]]:
    """Return each cell's index among the distinct values, and those values as levels."""
    try:
        codes, values = pd.factorize(cells.astype(object), use_na_sentinel=False)
    except TypeError as error:
        raise InputError(f"Covariate {cells.name!r} must hold scalars: {error}.") from error
    return codes, [_normalise_level(value) for value in values]


@dataclass(frozen=True)
class Covariate:
    name: str
    levels: tuple[Level, ...]

    def find_index(self, value: Any) -> int:
        """Return the index of the level that equals `value`, or else has its match key."""
        level = _normalise_level(value)
        if level in self.levels:
            return self.levels.index(level)
        matches = [
            i
            for i, known in enumerate(self.levels)
            if _get_match_key(known) == _get_match_key(level)
        ]
        if not matches and None in self.levels and _get_match_key(level) in _MISSING_LEVELS:
            return self.levels.index(None)
        if len(matches) != 1:
            known = ", ".join(map(repr, self.levels))
            raise InputError(f"{self.name!r} has no level {level!r}. Its levels are {known}.")
        return matches[0]

    def find_indices(self, cells: pd.Series) -> np.ndarray:
        codes, values = _factorize(cells)
        return np.array([self.find_index(value) for value in values], np.int32)[codes]

    def values(self, positions: np.ndarray) -> pd.Series:
        return pd.Series(self.levels).take(positions).reset_index(drop=True)


def _merge_spellings(name: str, counts: Counter[Level]) -> list[Level]:
    """Return one level for each match key: its most frequent spelling, or None if it is missing.

    Letter case can distinguish codes, such as the genotypes Aa and AA, so only words are merged.
    """
    spellings_by_key = defaultdict(list)
    for level, _ in counts.most_common():
        key = _get_match_key(level)
        spellings_by_key["" if key in _MISSING_LEVELS else key].append(level)
    for key, spellings in spellings_by_key.items():
        forms = {unicodedata.normalize("NFC", s) for s in spellings if isinstance(s, str)}
        is_word = len(key) >= _MIN_WORD_LENGTH and all(
            form in (form.lower(), form.upper(), form.title(), form.capitalize()) for form in forms
        )
        if len(forms) > 1 and re.search(r"[^\W\d]", key) and not is_word and key != "no":
            raise InputError(
                f"Covariate {name!r} has the levels {', '.join(map(repr, sorted(forms)))}, which "
                "differ only in letter case. If they are one level, use one spelling. If not, "
                "rename them or make the column categorical."
            )
    return [spellings[0] if key else None for key, spellings in spellings_by_key.items()]


def read_covariate(cells: pd.Series) -> Covariate:
    """Return the covariate whose levels occur in `cells`. Declared categories are never merged."""
    name, (codes, values) = str(cells.name), _factorize(cells)
    counts = Counter[Level]()
    for level, count in zip(values, np.bincount(codes).tolist(), strict=True):
        counts[level] += count
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    levels = list(counts) if is_categorical else _merge_spellings(name, counts)
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").dropna().astype(float)
    max_count = _MAX_INTEGER_LEVELS if (numbers % 1 == 0).all() else _MAX_FRACTIONAL_LEVELS
    if len(numbers) > max_count and not is_categorical:
        raise InputError(
            f"Covariate {name!r} looks continuous: it has {len(numbers):,} distinct numbers. Bin "
            f"it, for example with pandas.qcut(data[{name!r}], 8). If the numbers are codes, make "
            "the column categorical, or text."
        )
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Covariate {name!r} has {len(levels):,} levels, over the limit of {MAX_LEVELS}: "
            "pool the rare ones."
        )
    declared = [_normalise_level(level) for level in cells.cat.categories] if is_categorical else []
    order = [level for level in declared if level in levels]
    rest = sorted((level for level in levels if level not in order), key=_get_sort_key)
    return Covariate(name, (*order, *rest))


def find_level_indices(frame: pd.DataFrame, covariates: Sequence[Covariate]) -> np.ndarray:
    """Return level indices of shape (rows, covariates), or zeros if there is no covariate."""
    names = [frames.find_column(c.name, list(frame.columns), "The covariates") for c in covariates]
    columns = [c.find_indices(frame[name]) for c, name in zip(covariates, names, strict=True)]
    return np.column_stack(columns or [np.zeros(len(frame), np.int32)])


class Population(NamedTuple):
    """The distinct combinations of levels in some rows, and the share of the rows in each."""

    combinations: np.ndarray
    shares: np.ndarray

    @classmethod
    def from_levels(cls, levels: np.ndarray, weights: np.ndarray) -> Population:
        combinations, indices = find_distinct_rows(levels)
        return cls(combinations, np.bincount(indices, weights) / weights.sum())

    def given(self, fixed: dict[int, int]) -> Population:
        """Return the rows that have the levels `fixed`; if none does, all rows set to them."""
        covariates, levels = list(fixed), list(fixed.values())
        matching = (self.combinations[:, covariates] == levels).all(axis=1)
        kept = matching | ~matching.any()
        combinations = self.combinations[kept]
        combinations[:, covariates] = levels
        return Population.from_levels(combinations, self.shares[kept])
