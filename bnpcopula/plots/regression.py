"""Plots of a regression's groups and merge probabilities."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bnpcopula.data.covariates import Level
from bnpcopula.data.frames import make_printable
from bnpcopula.plots.common import Distribution, compute_spans, disable_math_text, draw_density

Group = tuple[Sequence[Sequence[Level]], Distribution]
"""A group's block of each covariate that is split, and one response's distribution in it."""

_LEGEND_WIDTH = 34


def _format_block(levels: Sequence[Level]) -> str:
    """Return as many of the level names as fit in a legend, and a count of the others."""
    names = [make_printable(level) for level in levels]
    shown_count = max(1, int((np.cumsum([len(name) + 2 for name in names]) <= _LEGEND_WIDTH).sum()))
    return ", ".join(names[:shown_count]) + f" and {len(names) - shown_count} more" * (
        shown_count < len(names)
    )


@disable_math_text
def plot_densities(fit: Distribution, responses: Sequence[tuple[Sequence[Group], int]]) -> Figure:
    """Return a figure of each response's density in each of its groups.

    Each item of `responses` holds the groups to plot, and the total number of groups.
    """
    figure, grid = plt.subplots(
        len(responses), squeeze=False, figsize=(10, 2.4 * len(responses)), layout="constrained"
    )
    spans = compute_spans(fit, 200, tail=0.005)
    for axes, name, (groups, group_count) in zip(grid[:, 0], fit.columns, responses, strict=True):
        x = spans[name].to_numpy()
        for _, group in groups:
            draw_density(axes, group, x)
        axes.set(xlabel=name, ylabel="density", ylim=(0, None))
        axes.legend(
            axes.lines,
            [" | ".join(map(_format_block, blocks)) or "all" for blocks, _ in groups],
            title=f"largest {len(groups)} of {group_count} groups" * (len(groups) < group_count),
            alignment="left",
            bbox_to_anchor=(1, 1),
            loc="upper left",
            frameon=False,
            fontsize=8,
            title_fontsize=8,
        )
    return figure


@disable_math_text
def plot_merges(probabilities: Mapping[str, Mapping[str, pd.DataFrame]]) -> Figure:
    """Return heat maps of merge `probabilities`, given as `{response: {covariate: table}}`.

    The figure has one row for each covariate, and one column for each response.
    """
    heights = [max(len(table), 4) for table in next(iter(probabilities.values())).values()]
    figure, grid = plt.subplots(
        len(heights),
        len(probabilities),
        squeeze=False,
        height_ratios=heights,
        figsize=(3 + 1.7 * len(probabilities), 1 + 0.19 * sum(heights)),
        layout="constrained",
    )
    for column, (response, tables) in zip(grid.T, probabilities.items(), strict=True):
        column[0].set_title(response, fontsize=10)
        for axes, table in zip(column, tables.values(), strict=True):
            image = axes.imshow(table, vmin=0, vmax=1, cmap="Blues", aspect="auto")
            axes.set(xticks=[], yticks=[])
    for axes, (name, table) in zip(
        grid[:, 0], next(iter(probabilities.values())).items(), strict=True
    ):
        axes.set_yticks(range(len(table)), map(make_printable, table.index), fontsize=8)
        axes.set_ylabel(name)
    figure.align_ylabels()
    figure.supxlabel("In each map, the levels run across in the order that they run down.", size=9)
    figure.colorbar(image, ax=grid, label="probability that two levels merge", shrink=0.6)
    return figure
