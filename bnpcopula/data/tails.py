"""The shape of a column's tails where the mixture has too few rows to learn it.

A mixture's outermost mass belongs to empty and nearly empty components, whose shape is the
prior's. Queries keep that mass and take its shape from the most extreme rows instead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

_MIN_TAIL_ROWS = 5
_MAX_TAIL_ROWS = 200
_POSTERIOR_DRAWS = 31
"""A prime, so that evenly thinned posterior draws still use all of them."""
_SHAPE_GRID = np.linspace(-0.5, 1, 31)
_SHAPE_PRIOR = stats.norm(0.1, 0.3)
_MAX_SHAPE = 0.45
"""Below 1/2, so that every column has a variance."""
_OUTLIER_DEPTH = 4.0
"""Past this depth every tail has `_MAX_SHAPE`, so that a gross outlier keeps a usable density."""
_MIN_BOUND_ROWS = 10
_MIN_EDGE_ROWS = 100
"""With fewer, the end of an ordinary small cluster can pass for an abrupt edge."""
_MAX_LOG_INDEX = 0.4
_EDGE_TAIL_INDEX = 3


@dataclass(frozen=True)
class ParetoTail:
    """A generalised Pareto tail beyond `start`, the sample extreme on a `side` of -1 or 1.

    `scales` and `shapes` are draws from the posterior of its parameters. `is_incomplete` says
    that the column has enough missing or censored cells for many rows to lie beyond `start`.
    """

    side: int
    start: float
    scales: tuple[float, ...]
    shapes: tuple[float, ...]
    is_incomplete: bool = False

    def compute_distances(self, depths: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance past `start` at each depth, and its derivative in the depth.

        `depths`, of shape (draw, knot), are -log P(X beyond x | X beyond `start`).
        """
        scales, shapes = (np.resize(a, (len(depths), 1)) for a in (self.scales, self.shapes))
        scales = scales + shapes * abs(start - self.start)
        near, far = np.minimum(depths, _OUTLIER_DEPTH), np.maximum(depths - _OUTLIER_DEPTH, 0)
        far_scales = scales * np.exp(shapes * near)
        distances = scales * near * special.exprel(shapes * near)
        distances += far_scales * far * special.exprel(_MAX_SHAPE * far)
        return distances, far_scales * np.exp(_MAX_SHAPE * far)


@dataclass(frozen=True)
class UniformTail:
    """A constant density from `start` to `edge`, on a `side` of -1 or 1.

    `overshoot` is 0 if `edge` is a bound. If `edge` is the sample extreme, it is the mean spacing
    of the rows there: the mass of that much more width lies past `edge`, in a Pareto tail.
    """

    side: int
    start: float
    edge: float
    overshoot: float

    def compute_distances(self, depths: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the same as `ParetoTail.compute_distances`."""
        width = abs(self.edge - start) + self.overshoot
        remaining = width * np.exp(-depths)
        if not self.overshoot:
            return width - remaining, remaining
        growth = np.maximum(self.overshoot / remaining, 1) ** (1 / _EDGE_TAIL_INDEX)
        inside = width - np.maximum(remaining, self.overshoot)
        distances = inside + _EDGE_TAIL_INDEX * self.overshoot * (growth - 1)
        return distances, np.maximum(remaining, self.overshoot * growth)


type Tail = ParetoTail | UniformTail


def load_tail(fields: dict[str, Any]) -> Tail:
    """Return the tail that `dataclasses.asdict` and JSON turned into `fields`."""
    if "edge" in fields:
        return UniformTail(**fields)
    draws: dict[str, Any] = {name: tuple(fields[name]) for name in ("scales", "shapes")}
    return ParetoTail(**fields | draws)


def fit_uniform_tail(values: np.ndarray, side: int, bound: float) -> UniformTail | None:
    """Return the tail of `values` if their density is finite and positive where they end.

    They end at `bound` if it is finite, and otherwise at their extreme. The distances d from that
    edge must have a cdf proportional to d^index, and Hill's estimate of the index must be near 1
    at two numbers of rows.
    """
    is_bound = bool(np.isfinite(bound))
    edge = bound if is_bound else side * float((side * values).max())
    row_count = int(min(len(values) / 4, (2 if is_bound else 4) * len(values) ** 0.5))
    if row_count < (_MIN_BOUND_ROWS if is_bound else _MIN_EDGE_ROWS):
        return None
    distances = np.sort(side * (edge - values))[int(not is_bound) :][: row_count + 1]
    if distances[0] <= 0:
        return None
    for count in (row_count, row_count // 4):
        inverse_index = np.log(distances[count] / distances[:count]).mean()
        tolerance = 3 / count**0.5 if count < row_count else min(3 / count**0.5, _MAX_LOG_INDEX)
        if not np.exp(-tolerance) < inverse_index < np.exp(tolerance):
            return None
    start = edge - side * float(distances[row_count // 2])
    return UniformTail(side, start, edge, 0.0 if is_bound else float(distances[-1] / row_count))


def fit_pareto_tail(values: np.ndarray, is_censored: np.ndarray, side: int) -> ParetoTail | None:
    """Return the tail fitted to the most extreme of `values`, or None if they are too few.

    Where `is_censored`, the true value lies further out than the given one. The posterior is
    computed on a grid, under a flat prior for the log scale.
    """
    row_count = int(min(len(values) / 4, 2 * len(values) ** 0.5, _MAX_TAIL_ROWS))
    order = np.argsort(-side * values, kind="stable")[: row_count + 1]
    excesses = side * (values[order[:-1]] - values[order[-1:]])
    is_exact = ~is_censored[order[:-1]]
    if (is_exact & (excesses > 0)).sum() < _MIN_TAIL_ROWS:
        return None
    scale_grid = np.median(excesses[excesses > 0]) * np.exp(np.linspace(-2.5, 2.5, 61))
    scales, shapes = (grid.reshape(-1, 1) for grid in np.meshgrid(scale_grid, _SHAPE_GRID))
    log_posterior = (
        _SHAPE_PRIOR.logpdf(shapes[:, 0])
        + stats.genpareto.logpdf(excesses[is_exact], shapes, scale=scales).sum(axis=1)
        + stats.genpareto.logsf(excesses[~is_exact], shapes, scale=scales).sum(axis=1)
    )
    probabilities = (np.arange(_POSTERIOR_DRAWS) + 0.5) / _POSTERIOR_DRAWS
    chosen = np.searchsorted(np.cumsum(special.softmax(log_posterior)), probabilities)
    chosen = np.random.default_rng(0).permutation(chosen)
    scales, shapes = scales[chosen, 0], shapes[chosen, 0]
    # A negative shape would end the support, so it only shrinks the scale at the extreme.
    scales = np.maximum(scales + shapes * excesses[0], scales / 2)
    shapes = np.clip(shapes, 0, _MAX_SHAPE)
    return ParetoTail(side, float(values[order[0]]), tuple(scales.tolist()), tuple(shapes.tolist()))
