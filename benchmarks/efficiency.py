"""Shared code of the sampler comparisons: input values, timing, and rows of ESS per second."""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from common import time_call

import bnpcopula as bnp
from bnpcopula.estimators.model import Model
from bnpcopula.results.diagnostics import Diagnosis

CHAINS = 4


class Length(NamedTuple):
    """The length of a chain.

    The ESS cannot far exceed `draws`, so a chain that mixes well must keep many draws.
    """

    draws: int
    thin: int

    @property
    def warmup(self) -> int:
        return self.draws * self.thin // 5


class Timing(NamedTuple):
    cold: float
    warm: float
    diagnostics: pd.DataFrame


def make_exact_values(data: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Return the input of every sampler: `data` standardised and, if rounded, dequantised."""
    cells = bnp.prepare(data)[0].observed
    return np.random.default_rng(0).uniform(cells.lower, cells.upper)


def time_fit(model: Model, values: np.ndarray, length: Length) -> Timing:
    """Return the cold and warm times of `model.fit`, which include its diagnostics."""
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    names = [f"x{i}" for i in range(values.shape[1])]
    settings = {"bounds": dict.fromkeys(names, (None, None)), "resolution": dict.fromkeys(names, 0)}
    settings |= {"chains": CHAINS, "warmup": length.warmup, **length._asdict()}
    (cold, _), (warm, fit) = (time_call(lambda: model.fit(values, **settings)) for _ in "12")
    return Timing(cold, warm, fit.diagnostics())


def compute_diagnostics(log_densities: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """Return the diagnostics of a peer's run, from arrays of shape (chain, draw, row)."""
    probe_rows = ((np.arange(4) + 0.5) * labels.shape[2] / 4).astype(int)
    traces = {
        "log_likelihood": log_densities.sum(axis=2),
        "occupied_components": np.apply_along_axis(lambda draw: len(np.unique(draw)), 2, labels),
    } | {f"log_density_{row}": log_densities[..., row] for row in probe_rows}
    dataset = xr.Dataset({name: (("chain", "draw"), trace) for name, trace in traces.items()})
    return Diagnosis(dataset, 0).table


def format_rates(labels: dict[str, str], timing: Timing) -> dict[str, str]:
    ess = timing.diagnostics["ess_bulk"]
    samples = {
        "Log likelihood": ess["log_likelihood"],
        "Components": ess["occupied_components"],
        "Density": ess.filter(like="log_density").min(),
    }
    row = labels | {"Seconds, warm (cold)": f"{timing.warm:.1f} ({timing.cold:.1f})"}
    row |= {name: f"{float(f'{count / timing.warm:.3g}'):g}" for name, count in samples.items()}
    row["Worst R-hat"] = f"{timing.diagnostics['r_hat'].max():.2f}"
    print(row, file=sys.stderr, flush=True)
    return row
