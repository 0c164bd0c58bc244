"""The posterior predictive distribution of a row, in the data's own units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.data.column import Column, UnitColumn
from bnpcopula.data.dtypes import DtypeDescription, restore_dtypes
from bnpcopula.data.observed import (
    Observed,
    make_lower_cells,
    make_point_cells,
    make_upper_cells,
    read_query_values,
)
from bnpcopula.errors import InputError, check_result_size, require_count
from bnpcopula.numerics.compute import map_in_threads
from bnpcopula.plots import MAX_PLOTTED_COLUMNS
from bnpcopula.queries import bands, events, extrapolation, integrals, rosenblatt
from bnpcopula.queries.covariates import Covariates
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.sampling import sample_rows
from bnpcopula.queries.tabulate import MarginTable, choose_knot_count, make_copula, tabulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Event = Callable[[Column, np.ndarray], Observed]

_CURVE_POINTS = 21


class Predictive:
    """A distribution of rows, averaged over posterior draws.

    A query `x` is a frame, whose columns are matched by name, or an array of shape (m, d). A
    missing cell is marginalised. With `per_draw=True` a result has a first axis of draws, which
    `draw_weights` weights and `band` summarises.

    Queries describe values as they are recorded, which are those that `sample` returns, except
    that a rounded measurement keeps its density and its continuous quantiles. With
    `rounded=False` they describe the values before rounding.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        columns: Sequence[Column],
        covariates: Covariates | None,
        rows: float,
        dtypes: Mapping[str, DtypeDescription] | None = None,
    ) -> None:
        self._evaluator, self._columns = evaluator, columns
        self._covariates, self._rows, self._dtypes = covariates, rows, dtypes or {}

    @property
    def columns(self) -> list[str]:
        """The names of the modelled columns, in the order that arrays use."""
        return [column.name for column in self._columns]

    @property
    def covariates(self) -> list[str]:
        """The names of a regression's covariates."""
        return self._covariates.names if self._covariates else []

    @property
    def draw_weights(self) -> np.ndarray:
        """Each posterior draw's probability. They are equal until a value or a range is given."""
        return self._evaluator.weights

    def marginal(self, columns: Sequence[str]) -> Predictive:
        """Return the marginal distribution of `columns`."""
        indices = self._find_column_indices(columns, "marginal")
        covariates = self._covariates and replace(self._covariates, sampled=False, required=False)
        selected_columns = [self._columns[index] for index in indices]
        return self._derive(self._evaluator.marginal(indices), selected_columns, covariates)

    def given(self, known: Mapping[str, Any], *, rounded: bool = True) -> Predictive:
        """Return the distribution of the other columns, given values, ranges or covariate levels.

        A range is `(lower, upper)`, with None for an open end. Covariates that are left out are
        averaged over the rows that have the given levels or, if none has, over all the rows.
        """
        known = events.match_names("given", known, [*self.columns, *self.covariates])
        remaining_columns = [column for column in self._columns if column.name not in known]
        if not remaining_columns:
            raise InputError("given must leave a column out. For a whole row, use logpdf.")
        columns = self._get_columns(rounded)
        row = events.make_row(columns, known, ranges_only=False)
        for column, log_factor in zip(columns, row.log_factor[0], strict=True):
            if log_factor == -np.inf:
                reason = column.describe_support()
                raise InputError(f"{column.name!r} cannot be {known[column.name]!r}: {reason}.")
        covariates, evaluator = self._covariates, self._evaluator
        if self._covariates:
            covariates = self._covariates.given(known)
            if covariates.population is not self._covariates.population:
                evaluator = evaluator.average_over(covariates.population)
        # An unbounded range gives no information, but its column is still dropped.
        free_names = np.array(self.columns)[row.is_missing[0]]
        kept = [index for index, name in enumerate(free_names) if name not in known]
        evaluator = evaluator.condition_on(row).marginal(kept)
        if not np.isfinite(evaluator.log_evidence.max()):
            raise InputError(f"The fit gives {known!r} no probability.")
        extrapolation.check_cells(self._columns, row)
        extrapolation.check_weights(evaluator.weights)
        if row.is_interval.all() and not len(evaluator.given.points):
            extrapolation.check_rarity(np.exp(evaluator.log_evidence).mean(axis=0), self._rows)
        return self._derive(evaluator, remaining_columns, covariates)

    def copula(self) -> Predictive:
        """Return the distribution on the unit cube of the marginal cdfs under each draw."""
        columns = [UnitColumn.from_name(name, self._rows) for name in self.columns]
        covariates = self._covariates and replace(self._covariates, known=())
        return Predictive(
            make_copula(self._evaluator, self._tables), columns, covariates, self._rows
        )

    def thinned(self, draws: int) -> Predictive:
        """Return the same distribution from at most `draws` of the draws, for faster queries."""
        require_count("draws", draws, 1)
        return self._derive(self._evaluator.thinned(draws), self._columns, self._covariates)

    def logpdf(self, x: Any, per_draw: bool = False, *, rounded: bool = True) -> np.ndarray:
        """Return the log density of each row of `x`.

        A value of a discrete column, or on an atom or a bound, counts its probability.
        """
        return self._compute_log_measure(make_point_cells, x, per_draw, rounded)

    def pdf(self, x: Any, per_draw: bool = False, *, rounded: bool = True) -> np.ndarray:
        """Return the exponential of `logpdf`."""
        return np.exp(self._compute_log_measure(make_point_cells, x, per_draw, rounded))

    def cdf(self, x: Any, per_draw: bool = False, *, rounded: bool = True) -> np.ndarray:
        """Return the probability that every column is at most its value in each row of `x`."""
        return self._to_probabilities(
            self._compute_log_measure(make_lower_cells, x, per_draw, rounded), per_draw
        )

    def exceedance(self, x: Any, per_draw: bool = False, *, rounded: bool = True) -> np.ndarray:
        """Return the probability that every column is above its value in each row of `x`."""
        return self._to_probabilities(
            self._compute_log_measure(make_upper_cells, x, per_draw, rounded), per_draw
        )

    def probability(
        self, box: Mapping[str, Any], per_draw: bool = False, *, rounded: bool = True
    ) -> np.ndarray | float:
        """Return the probability of a box, ends included, such as `{"a": (1, 2)}`."""
        ranges = events.match_names("probability", box, self.columns)
        row = events.make_row(self._get_columns(rounded), ranges, ranges_only=True)
        extrapolation.check_cells(self._columns, row)
        draw_results = self._to_probabilities(
            self._evaluator.compute_log_measures(row), per_draw=True
        )[:, 0]
        return draw_results if per_draw else float(self.draw_weights @ draw_results)

    def quantile(self, q: Any, per_draw: bool = False, *, rounded: bool = True) -> Any:
        """Return a frame with a row for each of `q`; per draw, an array (draws, len(q), d)."""
        probabilities = events.to_probabilities("q", q)
        extrapolation.check_rarity(np.minimum(probabilities, 1 - probabilities), self._rows)
        pooled = self._compute_quantiles(probabilities, False, rounded)[0]
        extrapolation.check_results(self._get_columns(rounded), pooled)
        if per_draw:
            return self._compute_quantiles(probabilities, True, rounded)
        return pd.DataFrame(pooled, probabilities, self.columns)

    def mean(self, per_draw: bool = False, *, rounded: bool = True) -> Any:
        """Return a series with each column's mean; per draw, an array (draws, d)."""
        draw_results = np.column_stack([table.compute_means(rounded) for table in self._tables])
        means = self.draw_weights @ draw_results
        extrapolation.check_results(self._get_columns(rounded=False), means[None])
        return draw_results if per_draw else pd.Series(means, self.columns)

    def band(self, per_draw: Any, level: float = 0.9) -> pd.DataFrame:
        """Return the posterior mean and central `level` interval of a `per_draw=True` result."""
        values, count = np.asarray(per_draw, float), self._evaluator.count
        if values.shape[:1] != (count,):
            raise InputError(f"band takes a result with per_draw=True: {count} draws on axis 0.")
        return bands.band(values, self.draw_weights, events.to_probability(level))

    def curve(
        self, column: str, along: str, at: Any = None, q: Any = 0.5, level: float = 0.9
    ) -> pd.DataFrame:
        """Return quantiles `q` of `column` given each value `at` of `along`, with intervals.

        By default the values span the middle 99% of `along`, on its support if it is discrete.
        """
        pair, probabilities = self.marginal([column, along]), events.to_probabilities("q", q)
        column, along = pair.columns
        is_discrete = pair._columns[1].is_discrete
        if at is None:
            low, high = pair._compute_quantiles(np.array([0.005, 0.995]), False, True)[0, :, 1]
            at = np.unique(
                pair._columns[1].restrict_to_support(np.linspace(low, high, _CURVE_POINTS))
            )
        tail_probabilities = np.minimum(probabilities, 1 - probabilities)
        extrapolation.check_rarity(tail_probabilities, self._rows)
        values = np.ravel(at).tolist()
        knot_count = choose_knot_count(tail_probabilities.min())

        def summarise_quantiles(conditional: Predictive) -> pd.DataFrame:
            conditional._tables = tabulate(conditional._evaluator, conditional._columns, knot_count)
            draw_results, pooled = (
                conditional._compute_quantiles(probabilities, flag, True) for flag in (True, False)
            )
            return (
                conditional.band(draw_results[..., 0], level)
                .assign(estimate=pooled[0, :, 0])
                .set_axis(probabilities)
            )

        conditionals = [pair.given({along: value}, rounded=is_discrete) for value in values]
        table = pd.concat(
            map_in_threads(summarise_quantiles, conditionals), keys=values, names=[along, "q"]
        )
        extrapolation.check_results(pair._columns[:1], table[["estimate"]].to_numpy())
        return table

    def expect(
        self,
        fn: Callable[[pd.DataFrame], Any],
        q: Any = (0.5, 0.95, 0.99),
        level: float = 0.9,
        *,
        rounded: bool = True,
    ) -> pd.DataFrame:
        """Return a frame with the mean, quantiles and upper tail means of `fn` of a row.

        `fn` takes a frame of many rows and returns a number for each, as
        `lambda rows: rows.sum(axis=1)` does. `estimate` is the predictive's value, `lower` and
        `upper` a credible interval, and `error` the integration error of one draw's value.
        """
        probabilities, level = events.to_probabilities("q", q), events.to_probability(level)
        extrapolation.check_rarity(np.minimum(probabilities, 1 - probabilities), self._rows)
        return integrals.estimate_expectation(
            self._evaluator, self._get_columns(rounded), fn, probabilities, level
        )

    def dependence(
        self, tails: Any = (0.1, 0.05), level: float = 0.9, *, rounded: bool = True
    ) -> pd.DataFrame:
        """Return Kendall's tau, Spearman's rho and tail concentration for each pair of columns.

        The concentration at t is the probability that one column is in its lowest, or highest,
        share t given that the other is. Each measure has the four columns of `expect`.
        """
        shares, level = events.to_probabilities("tails", tails), events.to_probability(level)
        if len(self._columns) < 2:
            raise InputError("Dependence needs at least two columns.")
        if shares.min() < 0.01:
            raise InputError("tails must be at least 0.01. Further out, use copula().cdf.")
        columns = (
            self._columns
            if rounded
            else [replace(c.remove_rounding(), point_masses=()) for c in self._columns]
        )
        return integrals.dependence(self._evaluator, columns, shares, level)

    def sample(self, n: int, seed: int | None = None, rounded: bool = True) -> pd.DataFrame:
        """Return `n` new rows, which differ on every call unless `seed` is given.

        They are recorded as the data were, in the data's dtypes. With `rounded=False` the
        modelled columns are float64.
        """
        require_count("n", n, 0)
        seed = events.resolve_seed(seed)
        check_result_size(n * len(self._columns), "The sample", "Draw it in parts.")
        sample = sample_rows(self._evaluator, n, seed)
        pairs = zip(self._get_columns(rounded), sample.values.T, strict=True)
        recorded = {column.name: column.record(working) for column, working in pairs}
        drawn = (
            self._covariates.sample_levels(self._evaluator, sample, seed)
            if self._covariates
            else {}
        )
        rows = pd.DataFrame(recorded | drawn)
        names = rows.columns if rounded else self.covariates
        return restore_dtypes(rows, {n: d for n, d in self._dtypes.items() if n in names})

    def rosenblatt(self, x: Any, per_draw: bool = False, *, seed: int = 0) -> np.ndarray:
        """Return each column's cdf given the earlier ones, of shape (m, d): independent uniforms.

        A value of a discrete column takes a random point, set by `seed`, in its cdf's jump.
        """
        values = read_query_values(x, self._columns)
        self._check_size(per_draw, len(values) * len(values[0]))
        extrapolation.check_results(self._columns, rows := np.column_stack(values))
        evaluator, seed = self._get_evaluator(x), events.resolve_seed(seed)
        return rosenblatt.forward(
            evaluator, self._columns, lambda: self._tables, rows, per_draw, seed
        )

    def inverse_rosenblatt(self, u: Any) -> np.ndarray:
        """Return the rows, of shape (m, d), whose Rosenblatt transform is `u`."""
        uniforms = np.column_stack(read_query_values(u, self._columns))
        if ((uniforms < 0) | (uniforms > 1)).any():
            raise InputError("u must lie between 0 and 1.")
        extrapolation.check_rarity(np.minimum(uniforms, 1 - uniforms), self._rows)
        rows = rosenblatt.inverse(self._get_evaluator(u), self._columns, uniforms)
        extrapolation.check_results(self._columns, rows)
        return rows

    def plot_margins(self, columns: Sequence[str] | None = None) -> "Figure":
        """Return a figure of each column's density with a 90% band, over the data."""
        from bnpcopula.plots import densities

        return densities.plot_margins(
            *self._select_plotted(columns, max_count=3 * MAX_PLOTTED_COLUMNS)
        )

    def plot_pairs(self, columns: Sequence[str] | None = None) -> "Figure":
        """Return a figure of the margins, and each pair's 50%, 80% and 95% contours."""
        from bnpcopula.plots import densities

        return densities.plot_pairs(*self._select_plotted(columns))

    def plot_copula(self, columns: Sequence[str] | None = None) -> "Figure":
        """Return a figure of each pair's copula density, on the uniform and normal scales."""
        from bnpcopula.plots import copula

        return copula.plot_pairs(*self._select_plotted(columns))

    def plot_curve(
        self, column: str, along: str, at: Any = None, q: Any = (0.05, 0.5, 0.95)
    ) -> "Figure":
        """Return a figure of the quantiles of `curve`, with 90% bands, over the data."""
        from bnpcopula.plots import common, densities

        pair, data = self._select_plotted([column, along])
        table = pair.thinned(common.BAND_DRAWS).curve(column, along, at, q)
        return densities.plot_curves(table, pair.columns[0], data)

    def __repr__(self) -> str:
        return f"<distribution of {self.columns}, from {self._evaluator.count:,} posterior draws>"

    def _get_plot_data(self) -> tuple[pd.DataFrame, np.ndarray] | None:
        """Return the rows to plot with the distribution and their weights, or None."""
        return None

    def _select_plotted(
        self, columns: Sequence[str] | None, max_count: int = MAX_PLOTTED_COLUMNS
    ) -> tuple[Predictive, Any]:
        return self.marginal(
            self.columns[:max_count] if columns is None else columns
        ), self._get_plot_data()

    @cached_property
    def _tables(self) -> list[MarginTable]:
        return tabulate(self._evaluator, self._columns)

    def _find_column_indices(self, columns: Sequence[str], query: str) -> list[int]:
        names = [frames.find_column(name, self.columns, query) for name in frames.to_names(columns)]
        if not names or len(set(names)) < len(names):
            raise InputError(f"{query} needs one or more columns, each once, not {columns!r}.")
        return [self.columns.index(name) for name in names]

    def _derive(
        self, evaluator: Evaluator, columns: Sequence[Column], covariates: Covariates | None
    ) -> Predictive:
        return Predictive(evaluator, columns, covariates, self._rows, self._dtypes)

    def _get_columns(self, rounded: bool) -> Sequence[Column]:
        return self._columns if rounded else [column.remove_rounding() for column in self._columns]

    def _compute_quantiles(
        self, probabilities: np.ndarray, per_draw: bool, rounded: bool
    ) -> np.ndarray:
        """Return an array (draws, len(levels), d), in which the predictive counts as one draw."""
        pairs = zip(self._get_columns(rounded), self._tables, strict=True)
        by_column = [
            c.restrict_to_support(table.compute_quantiles(probabilities, per_draw))
            for c, table in pairs
        ]
        return np.stack(by_column, axis=-1)

    def _to_probabilities(self, log_measures: np.ndarray, per_draw: bool) -> np.ndarray:
        result = np.exp(np.minimum(log_measures, 0))
        extrapolation.check_rarity(self.draw_weights @ result if per_draw else result, self._rows)
        return result

    def _get_evaluator(self, x: Any) -> Evaluator:
        return self._evaluator.set_levels(
            self._covariates.find_levels(x) if self._covariates else None
        )

    @property
    def _part_count(self) -> int:
        """The number of groups of a regression over which each draw's density averages."""
        return self._evaluator.source.parts

    def _check_size(self, per_draw: bool, value_count: int) -> None:
        value_count *= self._evaluator.count * per_draw
        check_result_size(value_count, "The result for every draw", "Ask for fewer rows at a time.")

    def _compute_log_measure(
        self, event: Event, x: Any, per_draw: bool, rounded: bool
    ) -> np.ndarray:
        columns = self._get_columns(rounded)
        cells = map(event, columns, read_query_values(x, columns), strict=True)
        observed = Observed.from_columns(list(cells))
        self._check_size(per_draw, len(observed.lower))
        extrapolation.check_cells(self._columns, observed)
        evaluator = self._get_evaluator(x)
        return (
            evaluator.compute_log_measures(observed)
            if per_draw
            else evaluator.compute_log_predictive(observed)
        )
