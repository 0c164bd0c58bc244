"""Plots of marginal densities, pairs and conditional quantile curves, with the data."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from bnpcopula.data.column import Column
from bnpcopula.plots import common
from bnpcopula.plots.common import Data, Distribution, disable_math_text

_GRID_POINT_COUNT = 240
_CONTOUR_STRIDE = 5
_CONTOUR_MASSES = (0.95, 0.8, 0.5)
_BIN_COUNT = 30


def _draw_histogram(
    axes: Axes, column: Column, x: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> None:
    """Draw the data on the scale of the fit: densities, or a discrete column's probabilities."""
    style: dict[str, Any] = {"color": common.DATA_COLOUR, "alpha": 0.35}
    total, step = weights.sum() or 1, column.resolution
    if column.is_discrete:
        levels, indices = np.unique(values, return_inverse=True)
        width = 0.8 * np.diff(levels).min(initial=np.ptp(x))
        axes.bar(levels, np.bincount(indices, weights) / total, width, **style)
        return
    width, start = np.ptp(x) / _BIN_COUNT, 1.5 * x[0] - 0.5 * x[1]
    if step:  # each bin must hold the same number of possible values
        width = step * max(round(width / step), 1)
        start = column.origin + step * (round((x[0] - column.origin) / step) - 0.5)
    edges = np.arange(start, x[-1] + width, width)
    axes.stairs(
        np.histogram(values, edges, weights=weights)[0] / (width * total), edges, fill=True, **style
    )


def _draw_margin(axes: Axes, margin: Distribution, x: np.ndarray, data: Data) -> None:
    if data is not None:
        values = data[0][margin.columns[0]].to_numpy()
        is_observed = ~np.isnan(values)
        _draw_histogram(axes, margin._columns[0], x, values[is_observed], data[1][is_observed])
    common.draw_density(axes, margin, x, color=common.FIT_COLOUR)
    axes.set(xlim=(x[0], x[-1]), ylim=(0, None))


@disable_math_text
def plot_margins(distribution: Distribution, data: Data) -> Figure:
    """Return a figure of each column's density and 90% credible band, over a data histogram."""
    names, spans = distribution.columns, common.compute_spans(distribution, _GRID_POINT_COUNT)
    column_count = len(names) if len(names) <= 3 else 2 if len(names) == 4 else 3
    row_count = -(-len(names) // column_count)
    figure = plt.figure(figsize=(3.6 * column_count, 2.6 * row_count), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, column_count, index, xlabel=name)
        _draw_margin(axes, distribution.marginal([name]), spans[name].to_numpy(), data)
    figure.supylabel("density or probability, with 90% band", size=10)
    return figure


def draw_pairs(canvas: FigureBase, distribution: Distribution, data: Data) -> None:
    """Draw the margins on the diagonal of `canvas`, and each pair's contours below it."""
    names, spans = distribution.columns, common.compute_spans(distribution, _GRID_POINT_COUNT)
    thinned = common.thin_for_contours(distribution)
    panels = common.make_pair_grid(canvas, len(names), lambda row, column: row >= column)
    for (row, column), axes in panels.items():
        x_name, y_name = names[column], names[row]
        x, y = spans[x_name].to_numpy(), spans[y_name].to_numpy()
        if row == column:
            _draw_margin(axes, distribution.marginal([x_name]), x, data)
        else:
            if data is not None:
                common.draw_rows(axes, data[0][x_name], data[0][y_name], data[1])
            _draw_contours(axes, thinned.marginal([x_name, y_name]), x, y)
        is_last_row, has_y_label = row == len(names) - 1, column == 0 and row > 0
        axes.set(xlabel=x_name * is_last_row, ylabel=y_name * has_y_label, xlim=(x[0], x[-1]))
        axes.tick_params(labelbottom=is_last_row, labelleft=has_y_label, left=row > column)


def _draw_contours(axes: Axes, pair: Distribution, x: np.ndarray, y: np.ndarray) -> None:
    """Draw the contours of the highest-density regions of probability `_CONTOUR_MASSES`."""
    point_count = _GRID_POINT_COUNT // _CONTOUR_STRIDE
    x, y = (np.linspace(values[0], values[-1], point_count) for values in (x, y))
    density = common.evaluate_on_grid(pair, x, y)
    outside_masses = [1 - mass for mass in _CONTOUR_MASSES]
    heights = np.quantile(
        density.ravel(), outside_masses, weights=density.ravel(), method="inverted_cdf"
    )
    widths = [0.7, 1.0, 1.4]
    axes.contour(x, y, density, np.unique(heights), colors=common.FIT_COLOUR, linewidths=widths)
    axes.set_ylim(y[0], y[-1])


def compute_side_inches(column_count: int) -> float:
    """Return the side, in inches, of a pair plot of `column_count` columns."""
    return max(5.0, common.PANEL_INCHES * column_count)


@disable_math_text
def plot_pairs(distribution: Distribution, data: Data) -> Figure:
    """Return a square figure with the plot of `draw_pairs`."""
    side_inches = compute_side_inches(len(distribution.columns))
    figure = plt.figure(figsize=(side_inches, side_inches), layout="constrained")
    draw_pairs(figure, distribution, data)
    return figure


@disable_math_text
def plot_curves(table: pd.DataFrame, column: str, data: Data) -> Figure:
    """Return a figure of the conditional quantiles of `column`. `table` is a result of `curve`."""
    x_name = str(table.index.names[0])
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    if data is not None:
        common.draw_rows(axes, data[0][x_name], data[0][column], data[1])
    for probability in sorted(table.index.unique("q"), reverse=True):
        band = table[table.index.get_level_values("q") == probability].droplevel("q").sort_index()
        common.draw_band(axes, band.index.to_numpy(), band, label=f"{100 * probability:g}%")
    axes.set(xlabel=x_name, ylabel=column)
    axes.legend(title="quantile, with 90% band", frameon=False, alignment="left")
    return figure
