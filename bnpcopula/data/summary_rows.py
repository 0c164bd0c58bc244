"""Finding rows that hold totals, subtotals or averages of other rows."""

import numpy as np
import pandas as pd
import pyarrow as pa

from bnpcopula.data.text_cells import match_cells

MAX_COMPARED_COLUMNS = 20

_TOTAL = r"(?:sub-?)?totals?|sum|summe|gesamt|合計|小計|総計"
_MEAN = r"average|avg|mean|mittelwert|平均"
_OTHER_STATISTIC = r"median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|std?\.? ?dev\.?|std"
_LABEL = rf"(?i)(?:.*\s)?(?:{_TOTAL}|{_MEAN})(?:[\s:].*)?"
_RELATIVE_TOLERANCE = 1e-3


def is_summary_label(text: pa.Array) -> np.ndarray:
    """Return whether each cell is a label such as "Total", "East Total" or "Average"."""
    return match_cells(text, _LABEL)


def is_statistic_label(text: pa.Array) -> np.ndarray:
    """Return whether each cell is only the name of a statistic, such as "Mean" or "Max"."""
    return match_cells(text, rf"(?i)(?:grand )?(?:{_TOTAL}|{_MEAN}|{_OTHER_STATISTIC}):?")


def find_summary_rows(labels: pd.Series, values: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the rows of `values` that summarise other rows.

    `labels` maps row indices, in order, to the cells that pass `is_summary_label` or
    `is_statistic_label`. "Total" and "Average" can also be levels, so a label counts only if
    every row with it holds the sums or the means of other rows.
    """
    indices = labels.index.to_numpy()
    text = pa.array(labels.to_numpy(object), pa.large_string())
    is_unique = ~labels.duplicated(keep=False).to_numpy()
    is_summary = _verify_labels(labels, values)
    if is_summary.any():
        # Nested subtotals cover several groups, and so match no range that is verified.
        is_summary |= match_cells(text, rf"(?i).*\s(?:{_TOTAL})") & is_unique
    elif is_unique.any():
        is_summary[is_unique] = _verify_labels(labels[is_unique], values)
    is_in_footer = indices == np.arange(len(values) - len(indices), len(values))
    if (is_summary & is_in_footer).any():
        is_summary |= is_in_footer & is_unique & is_statistic_label(text)
    return indices[is_summary]


def _verify_labels(labels: pd.Series, values: np.ndarray) -> np.ndarray:
    """Return whether all rows with each label match a statistic of the unlabelled rows."""
    indices, row_count = labels.index.to_numpy(), len(values)
    is_data = np.ones(row_count, bool)
    is_data[indices] = False
    is_counted = np.isfinite(values) & is_data[:, None]
    sums, counts = (
        np.pad(array.cumsum(axis=0), ((1, 0), (0, 0)))
        for array in (np.where(is_counted, values, 0), is_counted)
    )
    # Adjacent labelled rows, such as a total and an average, describe the same group of rows.
    boundaries = np.flatnonzero(np.diff(is_data.astype(np.int8), prepend=0) == 1)
    boundaries = np.concatenate([[0], boundaries, [row_count]])
    following = boundaries.searchsorted(indices, side="right")
    ranges = [
        (boundaries[following - 1], indices),
        (indices, boundaries[np.minimum(following + 1, len(boundaries) - 1)]),
        (np.zeros_like(indices), indices),
        (np.zeros_like(indices), np.full_like(indices, row_count)),
    ]
    text = pa.array(labels.to_numpy(object), pa.large_string())
    is_mean = match_cells(text, rf"(?is).*(?:{_MEAN}).*")[:, None]
    stated = values[indices]
    is_informative = np.isfinite(stated) & (stated != 0)
    tolerance = np.maximum(_RELATIVE_TOLERANCE * np.abs(stated), _get_rounding_error(stated))
    required_count = np.maximum(is_informative.sum(axis=1) / 2, 1)
    is_match, has_group = np.zeros((2, len(indices)), bool)
    for start, stop in ranges:
        total, count = sums[stop] - sums[start], counts[stop] - counts[start]
        expected = np.where(is_mean, total / np.maximum(count, 1), total)
        matches = is_informative & (np.abs(stated - expected) <= tolerance)
        is_match |= matches.sum(axis=1) >= required_count
        has_group |= (matches & (count > 1)).sum(axis=1) >= required_count
    is_match &= is_summary_label(text)
    is_verified = pd.Series(is_match).groupby(labels.to_numpy()).transform("all").to_numpy(bool)
    # A copy of a single row is a subtotal only beside subtotals of several rows.
    return is_verified & (is_verified & has_group).any()


def _get_rounding_error(values: np.ndarray) -> np.ndarray:
    """Return half a unit of the last of up to 3 decimals, and 0 for integers."""
    conditions = [values == values.round(decimals) for decimals in range(4)]
    return np.select(conditions, [0, 0.05, 0.005, 0.0005], 0) * (1 + 1e-9)
