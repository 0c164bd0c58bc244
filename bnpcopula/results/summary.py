"""The text summary of a fit: its model, how its columns were read, and its diagnostics."""

import html
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bnpcopula.data.column import Column
from bnpcopula.data.frames import make_printable
from bnpcopula.results.diagnostics import Diagnosis
from bnpcopula.results.record import Record

_PROBABILITIES = [0.05, 0.5, 0.95]
_LINE_WIDTH = 96
_MAX_LISTED_VALUES = 6


class Summary(str):
    """A string that is displayed without quotes or escapes at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(self)}</pre>'


def summarise(
    record: Record, structure: dict[str, str], diagnosis: Diagnosis, sample: pd.DataFrame
) -> Summary:
    """Return the summary of `record`.

    `structure` maps the titles of the model's sections to their text, and `sample` holds posterior
    predictive rows, from which the quantiles are computed.
    """
    schema, names = record.reading, [make_printable(name) for name in record.reading.names]
    descriptions = [
        _describe_column(column, schema.counts[column.name]) for column in schema.columns
    ]
    width = max(map(len, names))
    column_lines = [
        f"{name:<{width}}  {text}" for name, text in zip(names, descriptions, strict=True)
    ]
    column_lines += map(_wrap, _describe_isolated_values(record))
    if any(column.is_discrete for column in schema.columns):
        column_lines.append("To read a column as another type, use `types` (--types).")
    if schema.left_out:
        reasons = (f"{make_printable(name)} ({reason})" for name, reason in schema.left_out.items())
        override = "To model other columns, list them in `columns` (--columns)."
        column_lines.append(_wrap(f"Left out: {', '.join(reasons)}. {override}"))
    column_lines += [_wrap(make_printable(note)) for note in schema.notes]
    if schema.empty_rows:
        column_lines.append(f"Rows with no value in these columns: {schema.empty_rows:,}.")
    if schema.effective_rows is not None:
        column_lines.append(f"Survey weights make the rows worth {schema.effective_rows:,.0f}.")
    formats = {"r_hat": "{:.3f}".format, "ess_bulk": "{:.0f}".format, "ess_tail": "{:.0f}".format}
    formats["nested_r_hat"] = formats["r_hat"]
    sections = {
        "Columns": "\n".join(column_lines),
        **structure,
        "Quantiles": _tabulate_quantiles(record, sample).set_axis(names).to_string(),
    }
    if record.method == "mcmc":
        sections["Diagnostics"] = diagnosis.table.to_string(formatters=formats)
    section_texts = [f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items()]
    notes = [
        *_generate_truncation_notes(record),
        *_generate_autocorrelation_notes(record),
        diagnosis.verdict,
    ]
    return Summary(
        "\n\n".join(["\n".join(_generate_heading(record)), *section_texts, *map(_wrap, notes)])
    )


def _wrap(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _generate_heading(record: Record) -> Iterator[str]:
    schedule = record.run.schedule
    yield (
        f"{record.model_name}, {record.posterior} posterior: "
        f"{_format_count(record.reading.rows, 'row')}, "
        f"{_format_count(len(record.reading.columns), 'column')}"
    )
    if record.method == "variational":
        yield (
            f"  variational: {_format_count(schedule.chains, 'optimisation')} of "
            f"{schedule.warmup:,} steps, with {schedule.draws:,} draws from each; "
            f"seed {schedule.seed}"
        )
        return
    yield (
        f"  {_format_count(schedule.chains, 'chain')} of {schedule.sweeps:,} sweeps, with "
        f"{schedule.warmup:,} as warm-up and {schedule.draws:,} kept; seed {schedule.seed}"
    )


def _format_values(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values[:_MAX_LISTED_VALUES]) + ", ..." * (
        len(values) > _MAX_LISTED_VALUES
    )


def _describe_column(column: Column, counts: dict[str, int]) -> str:
    """Return a column's type, its support, its rounding and its counts of unusual cells."""
    recording, (minimum, maximum) = column.recording, column.support
    if column.is_discrete:
        scale = ""
    else:
        scale = ["", " (log scale)", " (logit scale)"][np.isfinite(column.bounds).sum()]
        scale = " (linear scale)" if column.scale.unbounding.linear else scale
    support = {
        (False, False): "unbounded",
        (True, False): f"at least {minimum:g}",
        (False, True): f"at most {maximum:g}",
        (True, True): f"from {minimum:g} to {maximum:g}",
    }[minimum > -np.inf, maximum < np.inf]
    if recording.levels:
        parts = [recording.type, f"levels {_format_values(recording.levels)}"]
    else:
        parts = [recording.type, support + scale]
        if not (column.is_discrete and column.resolution == 1):
            parts.append(f"rounded to {column.resolution:g}" if column.resolution else "exact")
    if column.is_discrete:
        counts = {kind: count for kind, count in counts.items() if not kind.startswith("on a")}
    elif point_masses := column.scale.atoms:
        parts.append(
            f"{_format_count(len(point_masses), 'atom')} at {_format_values(point_masses)}"
        )
    return "; ".join([*parts, *(f"{count:,} {kind}" for kind, count in counts.items())])


def _describe_isolated_values(record: Record) -> Iterator[str]:
    for column in record.reading.columns:
        if values := [value for value, _, _ in column.recording.isolated_cells]:
            yield (
                f"{make_printable(column.name)} repeats {_format_values(values)}, far from its "
                "other values. If that is a code for a missing value, empty those cells and fit "
                "again."
            )


def _tabulate_quantiles(record: Record, sample: pd.DataFrame) -> pd.DataFrame:
    """Return formatted quantiles of the predictive `sample` and of the recorded values."""
    quantiles = {"fit": sample.quantile(_PROBABILITIES).to_numpy()}
    if record.table is not None:
        quantiles["data"] = np.column_stack(
            [_compute_weighted_quantiles(x, record.table.weights) for x in record.table.values.T]
        )
    # Enough decimals to show a hundredth of each column's 90% range.
    ranges = (sample.quantile(0.95) - sample.quantile(0.05)).replace(0, 1)
    decimals = np.maximum(2 - np.floor(np.log10(ranges)), 0).astype(int)
    return pd.DataFrame(
        {
            (f"{probability:.0%}", source): [
                f"{value:.{digits}f}" for value, digits in zip(table[row], decimals, strict=True)
            ]
            for row, probability in enumerate(_PROBABILITIES)
            for source, table in quantiles.items()
        }
    )


def _compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not (is_observed := ~np.isnan(values)).any():
        return np.full(len(_PROBABILITIES), np.nan)
    return np.quantile(
        values[is_observed], _PROBABILITIES, weights=weights[is_observed], method="inverted_cdf"
    )


def _generate_truncation_notes(record: Record) -> Iterator[str]:
    for name, part in record.run.prior.parts.items() if record.method == "mcmc" else ():
        if reason := part.check_truncation(record.run.draws):
            yield (
                f"The truncation of the {name}, {part.size}, may be short: {reason}. A larger one "
                "allows more detail."
            )


def _generate_autocorrelation_notes(record: Record) -> Iterator[str]:
    if record.table is None:
        return
    _, first_indices = np.unique(record.table.rows, return_index=True)
    ranks = pd.DataFrame(record.table.values[first_indices], columns=record.reading.names).rank()
    with np.errstate(divide="ignore", invalid="ignore"):
        autocorrelations = (
            ranks.corrwith(ranks.shift()).fillna(0) if len(ranks) >= 30 else pd.Series([0.0])
        )
    name, strongest = max(autocorrelations.items(), key=lambda item: abs(item[1]))
    if abs(strongest) > max(0.1, 4 / len(ranks) ** 0.5):
        yield (
            f"Neighbouring rows are correlated (lag-1 rank correlation {strongest:.2f} in "
            f"{make_printable(name)}). The model takes rows as independent: if they are a time "
            "series, it understates its uncertainty. If the table is only sorted, the fit is "
            "unaffected."
        )
