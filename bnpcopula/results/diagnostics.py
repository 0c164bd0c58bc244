"""Label-free traces, and convergence diagnostics that are computed from them."""

import math

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bnpcopula.data.table import Table
from bnpcopula.errors import ConvergenceWarning, InputError, warn
from bnpcopula.inference.prior import Draws
from bnpcopula.queries.evaluator import Evaluator

MAX_R_HAT = 1.05
MIN_ESS = 200
_MAX_OPTIMUM_GAP = 0.05
_NESTED_FALSE_ALARM_RATE = 0.001
_PROBE_COUNT = 4
_MIN_DRAWS = 8
_MAX_INTEGRALS = 1000


def compute_label_free_traces(
    evaluator: Evaluator, table: Table, counts: Draws, max_rows: int | None = None
) -> xr.Dataset:
    """Return traces of quantities that are invariant to relabelling the components.

    They are the log likelihood of the observed data, the model's `counts`, and the log likelihood
    of a few rows that are evenly spaced through the table. The first is estimated from a sample of
    the rows if there are more than `max_rows`, or if they need more than `_MAX_INTEGRALS`
    integrals.
    """
    rows, weights = _select_traced_rows(table, max_rows)
    observed, levels = table.observed.take(rows), table.get_levels(rows)
    row_count = len(weights)
    probe_indices = np.unique(
        ((np.arange(_PROBE_COUNT) + 0.5) * row_count / _PROBE_COUNT).astype(int)
    )

    def reduce_chunk(rows: np.ndarray, measures: np.ndarray, _: np.ndarray) -> np.ndarray:
        probe_measures = [measures[:, rows == index].sum(axis=1) for index in probe_indices]
        return np.stack([measures @ weights[rows], *probe_measures])

    chunks = evaluator.set_levels(levels).map_measures(observed, reduce_chunk, is_approximate=True)
    log_likelihood, *probe_traces = np.sum(chunks, axis=0).reshape(
        -1, *next(iter(counts.values())).shape
    )
    if not np.isfinite(log_likelihood).all():
        raise InputError(
            "The fitted density is not finite. This happens when a column is almost an exact "
            "function of others: leave one of them out."
        )
    traces = {"log_likelihood": log_likelihood, **counts}
    traces |= {f"log_density_{number}": trace for number, trace in enumerate(probe_traces, 1)}
    return xr.Dataset(
        {name: (("chain", "draw"), trace) for name, trace in traces.items()},
        coords={"chain": range(log_likelihood.shape[0]), "draw": range(log_likelihood.shape[1])},
    )


def _select_traced_rows(table: Table, max_rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the weights of a stratified sample of the rows.

    Rows with several interval-censored cells form one stratum, and the others a second. The weights
    are rescaled so that each stratum keeps its total weight.
    """
    interval_counts = (table.observed.is_interval & ~table.observed.is_missing).sum(axis=1)
    order = np.random.default_rng(0).permutation(len(interval_counts))
    weights, max_fraction = np.zeros(len(order)), (max_rows or len(order)) / len(order)
    is_costly = interval_counts[order] > 1
    max_costly_fraction = _MAX_INTEGRALS / max(np.maximum(interval_counts - 1, 0).sum(), 1)
    for rows, fraction in (
        (order[is_costly], min(max_fraction, max_costly_fraction)),
        (order[~is_costly], max_fraction),
    ):
        if len(sampled_rows := rows[: math.ceil(fraction * len(rows))]):
            weights[sampled_rows] = table.weights[sampled_rows] * (
                table.weights[rows].sum() / table.weights[sampled_rows].sum()
            )
    return np.flatnonzero(weights), weights[weights > 0]


class Diagnosis:
    """Convergence diagnostics of the label-free `traces` of chains of `sweeps` sweeps.

    Chains that start in `superchains` are assessed by nested R-hat, since each may be short.
    """

    def __init__(self, traces: xr.Dataset, sweeps: int, superchains: int | None = None) -> None:
        self.traces, self._sweeps = traces, sweeps
        statistics = {
            name: _compute_statistics(np.asarray(trace, float)) for name, trace in traces.items()
        }
        self.table = pd.DataFrame(statistics, index=["r_hat", "ess_bulk", "ess_tail"]).T
        self._non_finite_names = [
            str(name) for name, trace in traces.items() if not np.isfinite(trace.to_numpy()).all()
        ]
        self._r_hat_column, self._r_hat_name, self._r_hat_limit = "r_hat", "R-hat", MAX_R_HAT
        if superchains:
            self.table["nested_r_hat"] = [
                compute_nested_r_hat(np.asarray(trace, float), superchains)
                for trace in traces.values()
            ]
            self._r_hat_column, self._r_hat_name = "nested_r_hat", "nested R-hat"
            self._r_hat_limit = compute_nested_r_hat_limit(
                traces.sizes["chain"], traces.sizes["draw"], superchains
            )
        # A count may be constant, but a constant log likelihood means that no chain has moved.
        if "log_likelihood" in traces:
            values = traces["log_likelihood"].to_numpy()
            if values.size > 1 and values.min() == values.max():
                self.table.loc["log_likelihood", self._r_hat_column] = np.inf
        self._r_hat = self.table[self._r_hat_column]

    @property
    def required_length_factor(self) -> float:
        """The approximate factor by which the chains must grow: at most 1 after convergence."""
        excess = (self._r_hat - 1) / (self._r_hat_limit - 1)
        return float(pd.concat([excess, MIN_ESS / self.table["ess_bulk"]]).fillna(np.inf).max())

    @property
    def verdict(self) -> str:
        """A message that says whether every trace has converged and, if not, what to change."""
        r_hat, ess = self._r_hat, self.table["ess_bulk"]
        limit = f"{self._r_hat_limit:.4g}"
        if self._non_finite_names:
            return self._describe_non_finite_traces()
        if r_hat.isna().any() or ess.isna().any():
            return "NOT CONVERGED: too few draws to tell. Run with the default length."
        if self.required_length_factor <= 1:
            return (
                f"Converged: every {self._r_hat_name} is at most {limit} (worst {r_hat.max():.3f}) "
                f"and every bulk ESS at least {MIN_ESS} (worst {ess.min():.0f})."
            )
        thin = max(4, int(self._sweeps * min(2 * self.required_length_factor, 8)) // 250)
        return (
            f"NOT CONVERGED after {self._sweeps:,} sweeps a chain: the worst {self._r_hat_name} is "
            f"{r_hat.max():.3f} ({r_hat.idxmax()}; at most {limit} is needed) and the worst "
            f"bulk ESS is {ess.min():.0f} ({ess.idxmin()}; at least {MIN_ESS} is needed). Do not "
            f"rely on the fit's uncertainty. Run longer, with warmup={50 * thin}, draws=250, "
            f"thin={thin}, or fit fewer columns."
        )

    def warn_unless_converged(self) -> None:
        """Issue the verdict as a `ConvergenceWarning` if the chains have not converged."""
        if not self.required_length_factor <= 1:
            warn(self.verdict, ConvergenceWarning)

    def _describe_non_finite_traces(self) -> str:
        return (
            f"NOT CONVERGED: some draws of {', '.join(self._non_finite_names)} are NaN or "
            "infinite. Do not rely on the fit. Refit with precision='float64', or fewer columns."
        )


class VariationalDiagnosis(Diagnosis):
    """Whether the separate optimisations of a variational fit to `rows` rows agree."""

    def __init__(self, traces: xr.Dataset, steps: int, rows: float) -> None:
        super().__init__(traces, steps)
        self._optimum_gap = np.inf
        if traces.sizes["chain"] > 1 and not self._non_finite_names:
            self._optimum_gap = np.ptp(traces["log_likelihood"].mean("draw").to_numpy()) / rows

    @property
    def required_length_factor(self) -> float:
        return float(self._optimum_gap / _MAX_OPTIMUM_GAP)

    @property
    def verdict(self) -> str:
        caveat = (
            "This is a variational fit: its credible intervals are approximate, and R-hat does "
            "not apply. For exact ones, start MCMC from it."
        )
        if self._non_finite_names:
            return self._describe_non_finite_traces()
        if (count := self.traces.sizes["chain"]) == 1:
            return (
                "NOT CONVERGED: one optimisation has no other to check it against. "
                f"Run with chains=2 or more. {caveat}"
            )
        gap = f"{self._optimum_gap:.3f} nats a row"
        if self.required_length_factor <= 1:
            return f"Converged: {count} optimisations agree within {gap}. {caveat}"
        return (
            f"NOT CONVERGED: {count} optimisations differ by {gap}, and {_MAX_OPTIMUM_GAP} is "
            f"allowed. Run longer, with warmup={4 * self._sweeps}. {caveat}"
        )


def compute_nested_r_hat(trace: np.ndarray, superchain_count: int) -> float:
    """Return ArviZ's rank-normalised, folded nested R-hat, or NaN if `trace` is not finite.

    Chain c is in superchain c mod `superchain_count`. ArviZ needs superchains of equal size, so
    this is the maximum over the first and the last chains that fill them, which omits no chain.
    """
    if not np.isfinite(trace).all():
        return np.nan
    if np.ptp(trace) == 0:
        return 1.0
    remainder = len(trace) % superchain_count
    superchain_ids = np.arange(len(trace) - remainder) % superchain_count
    windows = [trace[start : start + len(superchain_ids)] for start in {0, remainder}]
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hats = [
            az.rhat_nested(window, superchain_ids=superchain_ids) if np.ptp(window) else 1.0
            for window in windows
        ]
    return float(np.max(r_hats))


def compute_nested_r_hat_limit(chain_count: int, draw_count: int, superchain_count: int) -> float:
    """Return the largest nested R-hat that counts as converged.

    Nested R-hat is sqrt(1 + B / W), for the variances between and within K superchains of M chains.
    Stationary chains give the largest B / W when each holds one effective draw. It is then about
    1 / M (Margossian and others, 2024), and M B / W follows F(K - 1, K (M - 1)). The limit is that
    distribution's 99.9% point, capped at the equivalent of `MAX_R_HAT`: splitting chains of N
    draws inflates W by up to (N + 2) / (N + 1), so the cap on B / W is lower by that factor.
    """
    size = chain_count // superchain_count
    degrees_of_freedom = superchain_count - 1, superchain_count * (size - 1)
    ratio = stats.f.isf(_NESTED_FALSE_ALARM_RATE, *degrees_of_freedom) / size
    max_ratio = (MAX_R_HAT**2 - 1) * (draw_count + 1) / (draw_count + 2)
    return math.sqrt(1 + np.fmin(ratio, max_ratio))


def _compute_statistics(trace: np.ndarray) -> list[float]:
    """Return split R-hat, bulk ESS and tail ESS: NaN for too few or non-finite draws."""
    if trace.shape[1] < _MIN_DRAWS or not np.isfinite(trace).all():
        return [np.nan] * 3
    if np.ptp(trace) == 0:
        return [1.0, trace.size, trace.size]
    # ArviZ needs two chains for R-hat, so a single one is compared between its halves.
    chains = trace if len(trace) > 1 else trace[0, trace.size % 2 :].reshape(2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        labelled_trace = xr.DataArray(trace, dims=["chain", "draw"])
        effective_sizes = (az.ess(labelled_trace, method=method) for method in ("bulk", "tail"))
        # Chains that are each constant would give a ratio of rounding errors.
        r_hat = az.rhat(chains) if np.ptp(chains, axis=1).any() else np.inf
        return [float(result) for result in (r_hat, *effective_sizes)]
