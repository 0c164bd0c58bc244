"""Types, constants and drawing functions that the plots share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from bnpcopula.data.column import Column
from bnpcopula.errors import suppress_extrapolation_warnings

Arguments = ParamSpec("Arguments")
Data = tuple[pd.DataFrame, np.ndarray] | None
"""The data rows to draw with a distribution, and their weights."""


class Distribution(Protocol):
    """The queries of a `Predictive` that the plots call."""

    _columns: Sequence[Column]

    @property
    def columns(self) -> list[str]: ...
    @property
    def _part_count(self) -> int: ...
    def marginal(self, columns: Sequence[str]) -> Distribution: ...
    def thinned(self, draws: int) -> Distribution: ...
    def copula(self) -> Distribution: ...
    def pdf(self, x: Any, per_draw: bool = False) -> np.ndarray: ...
    def band(self, per_draw: Any) -> pd.DataFrame: ...
    def sample(self, n: int, seed: int | None = None, rounded: bool = True) -> pd.DataFrame: ...


BAND_DRAWS = 200
_MAX_CONTOUR_DRAWS = 40
_MAX_CONTOUR_DENSITIES = 500
FIT_COLOUR, DATA_COLOUR = "#1f5fa8", "#8a8a8a"
PANEL_INCHES = 1.9
_MAX_SCATTER_POINTS = 2000
_SPAN_SAMPLE_SIZE = 20_000


def disable_math_text[**Arguments](
    plot: Callable[Arguments, Figure],
) -> Callable[Arguments, Figure]:
    """Return `plot` wrapped so that the text in its figure is never parsed as mathematics.

    The wrapper also suppresses `ExtrapolationWarning`.
    """

    @wraps(plot)
    def plot_without_math_text(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with suppress_extrapolation_warnings():
            figure = plot(*arguments, **keywords)
        for text in figure.findobj(Text):
            text.set(parse_math=False, usetex=False)
        return figure

    return plot_without_math_text


def compute_spans(
    distribution: Distribution, point_count: int, tail: float = 0.002
) -> pd.DataFrame:
    """Return a grid of `point_count` evenly spaced values for each column.

    A grid spans the quantiles `tail` to 1 - `tail`, and holds the midpoints of its intervals, so
    that it avoids the column's bounds. A discrete column's range includes half a step beyond its
    first and last values.
    """
    rows = distribution.sample(_SPAN_SAMPLE_SIZE, seed=0, rounded=False)
    fractions, spans = (np.arange(point_count) + 0.5) / point_count, {}
    for column in distribution._columns:
        values = column.restrict_to_support(rows[column.name].to_numpy())
        start, stop = np.quantile(values, [tail, 1 - tail], method="inverted_cdf")
        padding = (
            np.diff(np.unique(values)).min(initial=np.ptp(values) or 1) / 2 * column.is_discrete
        )
        spans[column.name] = start - padding + fractions * (stop - start + 2 * padding)
    return pd.DataFrame(spans)


def list_support(column: Column, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values at which to evaluate a density on the grid `x`, and each x's index in them.

    They are `x` itself for a continuous column, and the nearest possible values for a discrete one.
    """
    if not column.is_discrete:
        return x, np.arange(len(x))
    if column.recording.levels:
        levels = np.array(column.recording.levels)
        nearest = levels[np.abs(x[:, None] - levels).argmin(axis=1)]
    else:
        steps = np.round((x - column.origin) / column.resolution)
        nearest = np.clip(column.origin + steps * column.resolution, *column.support)
    values, indices = np.unique(nearest, return_inverse=True)
    return values, indices


def draw_density(axes: Axes, margin: Distribution, x: np.ndarray, **style: Any) -> None:
    """Draw one column's density with its band, or a discrete column's probabilities with bars."""
    thinned, (values, _) = margin.thinned(BAND_DRAWS), list_support(margin._columns[0], x)
    band = thinned.band(thinned.pdf(values, per_draw=True))
    if not margin._columns[0].is_discrete:
        return draw_band(axes, values, band, **style)
    (line,) = axes.plot(values, band["estimate"], "o", markersize=3, **style)
    axes.vlines(values, band["lower"], band["upper"], color=line.get_color(), linewidth=1.3)


def draw_band(axes: Axes, x: np.ndarray, band: pd.DataFrame, **style: Any) -> None:
    """Draw the `estimate` of `band` as a line, and shade from its `lower` to its `upper`."""
    (line,) = axes.plot(x, band["estimate"], linewidth=1.3, **style)
    axes.fill_between(x, band["lower"], band["upper"], color=line.get_color(), alpha=0.25, lw=0)


def draw_rows(axes: Axes, x: Any, y: Any, weights: np.ndarray) -> None:
    """Draw a scatter plot of a sample of the rows, with areas proportional to `weights`."""
    rows = np.random.default_rng(0).permutation(len(weights))[:_MAX_SCATTER_POINTS]
    areas = np.clip(120 / len(rows) ** 0.5, 2, 12) * weights[rows] / weights.mean()
    x, y = np.array([x, y])[:, rows]
    axes.scatter(x, y, areas, DATA_COLOUR, alpha=0.55, linewidths=0)


def make_pair_grid(canvas: FigureBase, size: int, is_shown: Callable[[int, int], bool]) -> dict:
    """Return axes by (row, column), for the cells of a square grid that satisfy `is_shown`."""
    grid = canvas.add_gridspec(size, size)
    panels = {
        cell: canvas.add_subplot(grid[cell]) for cell in np.ndindex(size, size) if is_shown(*cell)
    }
    for axes in panels.values():
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return panels


def thin_for_contours(distribution: Distribution) -> Distribution:
    """Return `distribution` with few draws, and fewer if each is a mixture of many groups."""
    part_count = distribution._part_count
    return distribution.thinned(
        int(np.clip(_MAX_CONTOUR_DENSITIES // part_count, 4, _MAX_CONTOUR_DRAWS))
    )


def evaluate_on_grid(pair: Distribution, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the density of the two columns of `pair` on a grid, of shape (len(y), len(x))."""
    (x, x_indices), (y, y_indices) = map(list_support, pair._columns, (x, y), strict=True)
    density = pair.pdf(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2))
    return density.reshape(len(y), len(x))[np.ix_(y_indices, x_indices)]
