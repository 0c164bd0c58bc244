"""The plot of the copula of each pair of columns."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import stats

from bnpcopula.errors import InputError
from bnpcopula.plots import common
from bnpcopula.plots.common import Data, Distribution, disable_math_text

_SCORE_GRID = np.linspace(-3.2, 3.2, 48)
_CONTOUR_HEIGHTS = [0.003, 0.01, 0.03, 0.1, 0.2, 0.4]


@disable_math_text
def plot_pairs(distribution: Distribution, data: Data) -> Figure:
    """Return a figure of each pair's copula density.

    Panels above the diagonal use the uniform scale, and those below it the normal scale.
    """
    names = distribution.columns
    if len(names) < 2:
        raise InputError("A copula needs at least two columns.")
    copula = common.thin_for_contours(distribution).copula()
    side_inches = max(6.0, common.PANEL_INCHES * len(names))
    figure = plt.figure(figsize=(side_inches + 1, side_inches), layout="constrained")
    panels = common.make_pair_grid(figure, len(names), lambda row, column: True)
    probabilities, normal_density = stats.norm.cdf(_SCORE_GRID), stats.norm.pdf(_SCORE_GRID)
    for (row, column), axes in panels.items():
        if row == column:
            axes.text(0.5, 0.5, names[row], ha="center", va="center", size=9, in_layout=False)
            axes.set_axis_off()
        elif row > column:
            pair_names = [names[column], names[row]]
            density = common.evaluate_on_grid(
                copula.marginal(pair_names), probabilities, probabilities
            )
            if data is not None:
                x, y = (
                    _compute_rank_scores(data[0][name].to_numpy(), data[1]) for name in pair_names
                )
                common.draw_rows(axes, x, y, data[1])
            score_density = density * np.outer(normal_density, normal_density)
            axes.contour(
                _SCORE_GRID,
                _SCORE_GRID,
                score_density,
                _CONTOUR_HEIGHTS,
                colors=common.FIT_COLOUR,
                linewidths=1,
            )
            axes.set(
                xlim=_SCORE_GRID[[0, -1]],
                ylim=_SCORE_GRID[[0, -1]],
                xticks=[-2, 0, 2],
                yticks=[-2, 0, 2],
            )
            upper_axes = panels[column, row]
            mesh = upper_axes.pcolormesh(
                probabilities,
                probabilities,
                density.T.clip(1e-3),
                norm=LogNorm(0.1, 10),
                cmap="RdBu_r",
                shading="gouraud",
            )
            upper_axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    label = "copula density: 1 is independence"
    figure.colorbar(mesh, ax=list(panels.values()), label=label, shrink=0.6, format="%g")
    figure.supxlabel("Above the diagonal, the uniform scale. Below it, normal scores.", size=9)
    return figure


def _compute_rank_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the normal scores of the weighted ranks of `values`, with ties broken at random."""
    order = np.lexsort((np.random.default_rng(len(np.unique(values))).random(len(values)), values))
    observed_weights, scores = weights * ~np.isnan(values), np.full(len(values), np.nan)
    scores[order] = stats.norm.ppf(
        (np.cumsum(observed_weights[order]) - observed_weights[order] / 2)
        / (observed_weights.sum() or 1)
    )
    return np.where(np.isnan(values), np.nan, scores)
