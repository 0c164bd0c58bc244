"""Credible intervals from weighted posterior draws."""

import numpy as np
import pandas as pd


def band(per_draw: np.ndarray, weights: np.ndarray, level: float) -> pd.DataFrame:
    """Return the weighted mean and the central `level` interval over axis 0 of `per_draw`.

    The frame has one row for each entry of the remaining axes.
    """
    values = per_draw.reshape(len(per_draw), -1)
    ends = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(values, ends, axis=0, weights=weights, method="inverted_cdf")
    axes = [range(size) for size in per_draw.shape[1:]]
    index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else None
    return pd.DataFrame({"estimate": weights @ values, "lower": lower, "upper": upper}, index)
