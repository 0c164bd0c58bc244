"""Frequency and survey weights."""

from typing import Any

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.errors import InputError

_MIN_WEIGHT = 1e-9
_CDF_PROBABILITIES = [0.1, 0.25, 0.5, 0.75, 0.9]


def read_weights(frame: pd.DataFrame, option: str, given: Any) -> tuple[np.ndarray, list[str]]:
    """Return each row's weight, and a list with the name of the column of weights, if any."""
    if given is None:
        return np.ones(len(frame)), []
    if isinstance(given, str):
        weight_columns = [frames.find_column(given, list(frame.columns), option)]
        weights = frames.read_numbers(frame, weight_columns[0])
    elif np.shape(given) == (len(frame),):
        if isinstance(given, pd.Series) and not given.index.equals(frame.index):
            raise InputError(f"{option} is a Series whose index is not that of the data.")
        weight_columns = []
        weights = frames.read_numbers(
            pd.DataFrame({option: np.asarray(given)}, frame.index), option
        )
    else:
        raise InputError(f"{option} must name a column, or hold {len(frame)} numbers.")
    frames.reject_rows(frame, ~(weights >= 0), f"{option} is missing or negative")
    if option == "frequency_weights":
        hint = "For sampling weights, use survey_weights."
        frames.reject_rows(frame, weights % 1 != 0, f"{option} is not a whole number", hint)
    return weights, weight_columns


def compute_effective_weights(weights: np.ndarray, working: np.ndarray) -> np.ndarray:
    """Return the survey `weights`, scaled to sum to the effective sample size.

    That is Kish's effective size, divided by the largest factor by which informative sampling
    further inflates the variance of a column's mean, or of its cdf at a few quantiles. `working`
    is NaN where a cell has no value.
    """
    if np.ptp(weights) == 0:
        return np.ones(len(weights))
    shares, inflation = weights / weights.sum(), 1.0
    for column in working.T:
        share, values = shares[~np.isnan(column)], column[~np.isnan(column)]
        if len(np.unique(values)) > 1:
            cuts = np.quantile(values, _CDF_PROBABILITIES, weights=share, method="inverted_cdf")
            for statistic in [values, *(values <= cut for cut in cuts[cuts < values.max()])]:
                squares = (statistic - np.average(statistic, weights=share)) ** 2
                ratio = np.average(squares, weights=share**2) / np.average(squares, weights=share)
                inflation = max(inflation, ratio)
    return np.maximum(shares / (shares @ shares) / inflation, _MIN_WEIGHT)
