"""The report of a fit, as one self-contained HTML page with no scripts."""

import base64
import html
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from bnpcopula.errors import suppress_extrapolation_warnings
from bnpcopula.output import REPORT, check_writable, write_atomically
from bnpcopula.plots import MAX_PLOTTED_COLUMNS

_DOTS_PER_INCH = 130
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
img {{ max-width: 100% }}
pre {{ background: #f5f5f5; padding: 1rem; font-size: 0.85rem }}
pre, .table {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-size: 0.85rem }}
th, td {{ padding: 0.2rem 0.7rem; text-align: left; border-bottom: 1px solid #ddd }}
td {{ white-space: nowrap }}
.verdict {{ padding: 0.8rem 1rem; border-left: 6px solid #b3261e; background: #fdecea }}
.converged {{ border-color: #1e7b34; background: #e9f6ec }}
</style>
<h1>{title}</h1>
<p class="verdict {state}">{verdict}</p>
{sections}
</html>
"""


def write(fit: Any, path: Path, has_data: bool) -> None:
    """Write the report of `fit`. An existing file at `path` must be a writable report, or empty."""
    check_writable(path, REPORT)
    with suppress_extrapolation_warnings():
        sections = [
            f"<h2>{title}</h2>\n<p>{html.escape(caption)}</p>\n{_render_html(content, title)}"
            for title, caption, content in _generate_sections(fit, has_data)
        ]
    page = _PAGE.format(
        title=f"{type(fit.model).__name__} fit",
        state="converged" if fit.converged else "",
        verdict=html.escape(fit.diagnosis.verdict),
        sections="\n".join(sections),
    )
    with write_atomically(path, REPORT) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _generate_sections(fit: Any, has_data: bool) -> Iterator[tuple[str, str, Any]]:
    plotted_columns = fit.columns[:MAX_PLOTTED_COLUMNS]
    is_subset = len(plotted_columns) < len(fit.columns)
    subset_note = f" These are the first {len(plotted_columns)} columns." if is_subset else ""
    yield "Summary", "What was fitted, and how each column was read.", fit.summary()
    yield "Margins", "Each column's density, with a 90% credible band.", fit.plot_margins()
    if fit.covariates:
        yield "Groups", "Each response in each group of merged levels.", fit.plot_groups()
        yield "Merged levels", "The probability that two levels merge.", fit.plot_merges()
    if len(plotted_columns) > 1:
        caption = f"The contours hold 50%, 80% and 95% of each pair.{subset_note}"
        yield "Pairs", caption, fit.plot_pairs()
        caption = f"The dependence, with the margins taken out.{subset_note}"
        yield "Copula", caption, fit.plot_copula()
        table = fit.marginal(plotted_columns).dependence(tails=0.05)
        caption = (
            "Estimates, with 90% credible intervals. A tail's concentration is the probability "
            f"that one column is in its outer 5% given that the other is.{subset_note}"
        )
        yield "Dependence", caption, _format_intervals(table)
        along, column = table["kendall_tau", "estimate"].abs().idxmax()
        caption = f"Quantiles of {column} given {along}, the most dependent pair."
        yield "Conditional curve", caption, fit.plot_curve(column, along)
    if has_data:
        caption = "Under a good fit, each column's cdf given the earlier ones is uniform."
        yield "Calibration", caption, fit.plot_calibration()
    yield "Traces", "Chains that have converged overlap, and do not drift.", fit.plot_traces()


def _format_intervals(table: pd.DataFrame) -> pd.DataFrame:
    format_interval = "{0[estimate]:.2f} ({0[lower]:.2f} to {0[upper]:.2f})".format
    titles = ["Kendall's tau", "Spearman's rho", "lower tail", "upper tail"]
    kinds = table.columns.unique(0)
    columns = [pd.DataFrame(table[kind]).apply(format_interval, axis=1) for kind in kinds]
    return pd.concat(columns, axis=1, keys=titles).reset_index()


def _render_html(content: Any, title: str) -> str:
    if isinstance(content, pd.DataFrame):
        return f'<div class="table">{content.to_html(index=False, border=0)}</div>'
    if not isinstance(content, Figure):
        return content._repr_html_()
    buffer = io.BytesIO()
    content.savefig(buffer, format="png", dpi=_DOTS_PER_INCH)
    plt.close(content)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img alt="{title}" width="{96 * content.get_figwidth():.0f}" src="{source}">'
