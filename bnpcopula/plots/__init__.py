"""Plots of fits. Their modules load matplotlib, so they are imported on first use."""

MAX_PLOTTED_COLUMNS = 8
"""The maximum number of columns in a pair plot, unless `columns` is given."""
