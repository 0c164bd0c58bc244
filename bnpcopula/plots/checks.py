"""Diagnostic plots: traces, calibration, and an overview that adds them to the pair plot."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnpcopula.plots import densities
from bnpcopula.plots.common import DATA_COLOUR, Data, Distribution, disable_math_text

_MAX_PLOTTED_CHAINS = 8
_MAX_LEGEND_ENTRIES = 10
_KOLMOGOROV_95 = 1.358


def _draw_trace(axes: Axes, trace: xr.DataArray) -> None:
    axes.plot(trace.to_numpy()[:_MAX_PLOTTED_CHAINS].T, linewidth=0.6, alpha=0.8)
    axes.set(xlabel="draw", ylabel=trace.name)


@disable_math_text
def plot_traces(traces: xr.Dataset, diagnostics: pd.DataFrame) -> Figure:
    """Return a figure with a panel for each trace, titled with its R-hat and bulk ESS."""
    row_count = -(-len(traces) // 2)
    figure = plt.figure(figsize=(10, 2.0 * row_count), layout="constrained")
    for index, (name, row) in enumerate(diagnostics.iterrows(), 1):
        axes = figure.add_subplot(row_count, 2, index)
        _draw_trace(axes, traces[name])
        title = f"{name}: R-hat {row['r_hat']:.3f}, bulk ESS {row['ess_bulk']:.0f}"
        axes.set(xlabel="", ylabel="")
        axes.set_title(title, size=10, loc="left")
    figure.supxlabel("draw, with one colour for each chain", size=10)
    return figure


def _draw_calibration(axes: Axes, probabilities: pd.DataFrame, weights: np.ndarray) -> None:
    """Draw each column's empirical cdf minus the uniform cdf, with Kolmogorov's 95% band."""
    half_width = _KOLMOGOROV_95 * np.linalg.norm(weights) / weights.sum()
    axes.axhspan(-half_width, half_width, color=DATA_COLOUR, alpha=0.15, linewidth=0)
    for values in probabilities.to_numpy().T:
        order = np.argsort(values)
        axes.plot(
            values[order], np.cumsum(weights[order]) / weights.sum() - values[order], linewidth=1
        )
    limit = max(1.3 * half_width, *np.abs(axes.get_ylim()))
    axes.set(xlim=(0, 1), ylim=(-limit, limit), xlabel="probability, given the earlier columns")
    axes.set_ylabel("empirical cdf minus probability")
    if probabilities.shape[1] <= _MAX_LEGEND_ENTRIES:
        names = list(probabilities.columns)
        axes.legend(
            axes.lines, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
        )


@disable_math_text
def plot_calibration(calibration: tuple[pd.DataFrame, np.ndarray]) -> Figure:
    """Return the plot of `calibration`: the Rosenblatt transform of the rows, and their weights."""
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    _draw_calibration(axes, *calibration)
    axes.set_title(
        "Under a calibrated fit, 19 lines in 20 stay inside the grey band", size=10, loc="left"
    )
    return figure


@disable_math_text
def plot_overview(
    distribution: Distribution, data: Data, traces: xr.Dataset, calibration: Data, title: str
) -> Figure:
    """Return a figure with the pair plot, the log-likelihood trace and any `calibration`."""
    width = max(densities.compute_side_inches(len(distribution.columns)), 8.0)
    height = width if len(distribution.columns) > 1 else 3.0
    figure = plt.figure(figsize=(width, height + 2.8), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[height, 2.8])[:, 0]
    densities.draw_pairs(top, distribution, data)
    panels = bottom.subplots(1, 1 + (calibration is not None), squeeze=False)[0]
    _draw_trace(panels[0], traces["log_likelihood"])
    if calibration is not None:
        _draw_calibration(panels[1], *calibration)
    figure.suptitle(title, size=11)
    return figure
