"""The Rosenblatt transform and its inverse, in the data's units."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from bnpcopula.data.column import Column
from bnpcopula.data.observed import Observed, make_range_cells
from bnpcopula.distributions.kernels import PARTICLES
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.scores import compute_sequential_scores, invert_sequential_scores
from bnpcopula.queries.tabulate import MarginTable

_CANDIDATE_COUNT = 32
_WEIGHTING_DRAWS = 30
_FORWARD_ROWS = 128
_INVERSE_ROWS = 32
"""The inverse holds every draw's kernels for this many rows at once."""


def _compute_chunk_size(evaluator: Evaluator, max_rows: int) -> int:
    copies = evaluator.source.parts * (PARTICLES if len(evaluator.given.lower) else 1)
    return max(max_rows // (copies * (1 + evaluator.dim // 8)), 1)


def transform_working_values(
    evaluator: Evaluator, working: np.ndarray, per_draw: bool = False
) -> np.ndarray:
    """Return the Rosenblatt transform of the rows `working`, of shape (rows, dim).

    The rows are on the working scale. With `per_draw`, the result has a leading axis of draws.
    """
    if not len(working):
        return np.empty((evaluator.count,) * per_draw + working.shape)
    scores = evaluator.map_rows(
        lambda chunk_evaluator, x: compute_sequential_scores(chunk_evaluator, x)[per_draw].value,
        working.T,
        _compute_chunk_size(evaluator, _FORWARD_ROWS),
    )
    return np.swapaxes(ndtr(scores), -1, -2)


def _draw_within_cells(
    evaluator: Evaluator,
    tables: Sequence[MarginTable],
    x: np.ndarray,
    working: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return `working` with each discrete cell of `x` drawn inside its interval, given its row.

    Candidates come from each column's marginal distribution, and one is resampled by its weight.
    """
    rng, shape = np.random.default_rng(seed), (_CANDIDATE_COUNT, len(x))
    candidates, log_weights = np.tile(working, (_CANDIDATE_COUNT, 1, 1)), rng.gumbel(size=shape)
    for index, table in enumerate(tables):
        if table.column.is_discrete:
            cells = make_range_cells(table.column, x[:, index], x[:, index])
            rows = cells.log_factor == 0
            shares = rng.uniform(2.0**-54, 1, shape)[:, rows]
            values, log_densities = table.invert_within(
                cells.lower[rows], cells.upper[rows], shares
            )
            candidates[:, rows, index] = values
            log_weights[:, rows] -= log_densities
    is_missing, thinned = np.isnan(x), evaluator.thinned(_WEIGHTING_DRAWS)
    for candidate, log_weight in zip(candidates, log_weights, strict=True):
        ends = (np.where(is_missing, end, candidate) for end in (-np.inf, np.inf))
        log_weight += thinned.compute_log_predictive(Observed(*ends, is_missing, np.zeros(x.shape)))  # type: ignore[call-arg]
    return candidates[log_weights.argmax(axis=0), np.arange(len(x))]


def forward(
    evaluator: Evaluator,
    columns: Sequence[Column],
    get_tables: Callable[[], Sequence[MarginTable]],
    x: np.ndarray,
    per_draw: bool,
    seed: int,
) -> np.ndarray:
    """Return the transform. A missing cell leaves its own result and the later ones missing."""
    working = np.column_stack(
        [
            c.scale.forward(
                np.clip(np.nan_to_num(values, posinf=1e200, neginf=-1e200), *c.bounds), True
            )
            for c, values in zip(columns, x.T, strict=True)
        ]
    )
    if len(x) and any(column.is_discrete for column in columns):
        working = _draw_within_cells(evaluator, get_tables(), x, working, seed)
    uniforms = transform_working_values(evaluator, working, per_draw)
    return np.where(np.logical_or.accumulate(np.isnan(x), axis=1), np.nan, uniforms)


def inverse(evaluator: Evaluator, columns: Sequence[Column], u: np.ndarray) -> np.ndarray:
    """Return the rows, in the data's units, whose Rosenblatt transform is `u`."""
    if not len(u):
        return u
    limits = np.array([column.limits for column in columns])
    scores = ndtri(np.clip(np.nan_to_num(u, nan=0.5), 1e-300, 1 - 2.0**-53))
    working = evaluator.map_rows(
        lambda chunk_evaluator, z: invert_sequential_scores(chunk_evaluator, z, limits),
        scores.T,
        _compute_chunk_size(evaluator, _INVERSE_ROWS),
    )
    x = np.column_stack(
        [c.restrict_to_support(c.scale.inverse(w)) for c, w in zip(columns, working, strict=True)]
    )
    return np.where(np.logical_or.accumulate(np.isnan(u), axis=1), np.nan, x)
