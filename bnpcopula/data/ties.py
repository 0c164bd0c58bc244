"""Inference of a column's resolution, heaps and atoms from its tied values."""

from typing import NamedTuple

import numpy as np
from scipy import stats

_GRID_TOLERANCE = 0.01
_GRID_DIVISIONS = 100
_NEIGHBOUR_COUNT = 5
_SIGNIFICANCE_LEVEL = 1e-4
_MAX_PEER_COUNT_RATIO = 4
MIN_HEAP_ROWS = 5
_MAX_POINT_MASS_PEERS = 4
_MIN_POINT_MASS_STEPS = 10
_ISOLATION_SPREADS = 3
_MAX_ISOLATED_VALUES = 3
_HEAP_PERIODS = (2, 3, 4, 5, 6, 10, 12, 20, 25, 50, 100, 250, 500, 1000)
_MIN_HEAP_RATIO = 1.25
_MIN_HEAPED_SHARE = 0.02
NORMAL_IQR = 1.349


def find_grid_step(distinct: np.ndarray) -> float:
    """Return the largest step that divides every difference of the sorted `distinct`, or 0.

    It uses ratios, not decimal digits, so that it scales with the column's units.
    """
    gaps = np.sort(np.diff(distinct))
    gaps = gaps[gaps > 1e-14 * np.abs(distinct).max(initial=0)]  # 0.1 + 0.2 is 0.3
    for division in range(1, _GRID_DIVISIONS + 1) if len(gaps) else ():
        step = gaps[0] / division
        # The smaller gaps refine the step, whose rounding error the larger ones would magnify.
        for gap_subset in (gaps[: 1 + len(gaps) // 2], gaps):
            multiples = np.round(gap_subset / step)
            step = gap_subset.sum() / multiples.sum()
            if np.abs(gap_subset / step - multiples).max() > _GRID_TOLERANCE:
                break
        else:
            return _round_step(float(step))
    return float(len(gaps) > 0 and (distinct % 1 == 0).all())


def _round_step(step: float) -> float:
    """Return `step` to three significant digits if the rest is rounding error, as in 0.09999999."""
    rounded = float(f"{step:.3g}")
    return rounded if abs(rounded / step - 1) < 1e-5 else step


class Ties(NamedTuple):
    """For each distinct value, the width of its cell, and whether it is an atom."""

    widths: np.ndarray
    is_atom: np.ndarray


def read_ties(distinct: np.ndarray, counts: np.ndarray, step: float, scaled: np.ndarray) -> Ties:
    """Return the cell widths and atoms, from the ties that rounding to `step` does not explain.

    Such a value is a heap, as wide as the distance to the nearest value that is comparably
    frequent. If there is none within half an interquartile range of the `scaled` values, it is
    an atom.
    """
    index = np.arange(len(distinct))
    first, last = (
        np.maximum(index - _NEIGHBOUR_COUNT, 0),
        np.minimum(index + _NEIGHBOUR_COUNT, index[-1]),
    )
    cumulative_counts = np.concatenate([[0], np.cumsum(counts)])
    neighbour_counts = cumulative_counts[last + 1] - cumulative_counts[first] - counts
    expected = neighbour_counts * step / (distinct[last] - distinct[first])
    is_unexplained = (counts > 3 * expected) & (
        stats.poisson.sf(counts - 2, expected) < _SIGNIFICANCE_LEVEL
    )

    widths, is_atom = np.full(len(distinct), step), np.zeros(len(distinct), bool)
    max_distance = np.ptp(np.quantile(scaled, [0.25, 0.75])) / 2
    for count in np.unique(counts[is_unexplained]):
        heaps = np.flatnonzero(is_unexplained & (counts == count))
        peers = np.flatnonzero(counts * _MAX_PEER_COUNT_RATIO >= count)
        peer_indices = np.searchsorted(peers, heaps)
        is_isolated = (count >= MIN_HEAP_ROWS) & (
            _compute_neighbour_distances(scaled[peers])[peer_indices] > max_distance * (1 + 1e-9)
        )
        is_atom[heaps] = is_isolated
        widths[heaps] = np.where(
            is_isolated, 0, _compute_neighbour_distances(distinct[peers])[peer_indices]
        )
    return Ties(widths, is_atom)


def _compute_neighbour_distances(ordered: np.ndarray) -> np.ndarray:
    gaps = np.diff(ordered, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


def is_scale_free(distinct: np.ndarray) -> bool:
    """Return whether most of the sorted values are too small, beside the largest, for a grid."""
    magnitudes = np.abs(distinct[distinct != 0])
    return len(magnitudes) > 2 and bool(np.quantile(magnitudes, 0.4) < 1e-14 * magnitudes.max())


def find_isolated(counts: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """Return which distinct values are repeated and far from the other rows, as a code -999 is."""
    if len(counts) <= _MAX_ISOLATED_VALUES:
        return np.zeros(len(counts), bool)
    quartiles = np.quantile(scaled, [0.25, 0.75], weights=np.sqrt(counts), method="inverted_cdf")
    is_gap = np.diff(scaled) > _ISOLATION_SPREADS * (np.ptp(quartiles) or np.inf) / NORMAL_IQR
    clusters = np.r_[0, np.cumsum(is_gap)]
    sizes = np.bincount(clusters)
    is_small = (sizes <= _MAX_ISOLATED_VALUES) & (sizes < sizes.max())
    return (counts > 1) & is_small[clusters]


def refine_ties(
    ties: Ties, distinct: np.ndarray, counts: np.ndarray, step: float, is_inside: np.ndarray
) -> Ties:
    """Return `ties` with a few lone heaps turned into atoms, and with periodic heaps added.

    Rounding makes a series of heaps. A wide heap with few values as frequent as itself, such as
    a policy limit, is a point mass. `is_inside` marks the values that are not on a bound.
    """
    widths = ties.widths.copy()
    for index in np.flatnonzero(_find_spikes(distinct, counts * is_inside, step)):
        peers = np.delete(distinct, index)[
            np.delete(counts, index) * _MAX_PEER_COUNT_RATIO >= counts[index]
        ]
        widths[index] = np.abs(peers - distinct[index]).min(initial=np.ptp(distinct))
    sorted_counts = np.sort(counts[is_inside])
    peer_counts = len(sorted_counts) - np.searchsorted(
        sorted_counts * _MAX_PEER_COUNT_RATIO, counts
    )
    is_wide = (widths > _MIN_POINT_MASS_STEPS * step) & (counts >= MIN_HEAP_ROWS)
    is_atom = ties.is_atom | (is_wide & (peer_counts <= _MAX_POINT_MASS_PEERS))
    if step:
        periods = _find_heap_periods(distinct / step, counts * (is_inside & ~is_atom))
        widths = np.maximum(widths, step * np.where(counts >= MIN_HEAP_ROWS, periods, 1))
    return Ties(np.where(is_atom, 0, widths), is_atom)


def _find_spikes(distinct: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """Return which values are far more frequent than both values next to them on the grid.

    This finds a heap that larger heaps nearby hide from `read_ties`.
    """
    is_adjacent = np.diff(distinct) < 1.5 * step
    neighbours = np.maximum(np.r_[0, counts[:-1] * is_adjacent], np.r_[counts[1:] * is_adjacent, 0])
    is_significant = stats.poisson.sf(counts - 1, neighbours + 1) < _SIGNIFICANCE_LEVEL
    return (counts > _MAX_PEER_COUNT_RATIO * neighbours) & is_significant & bool(step)


def _find_heap_periods(positions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each grid position, the longest period whose multiples are preferred, or 1.

    Pooling all the multiples finds a preference, such as for ages that end in 0 or 5, that is too
    weak to show in one value.
    """
    indices, periods = np.round(positions), np.ones(len(positions))
    if not counts.any() or np.abs(positions - indices).max() > _GRID_TOLERANCE:
        return periods
    iqr = np.ptp(np.quantile(indices, [0.25, 0.75], weights=counts, method="inverted_cdf"))
    preferred = [1]
    for period in (period for period in _HEAP_PERIODS if period <= iqr):
        divisor = max(shorter for shorter in preferred if period % shorter == 0)
        residues = indices % period
        baseline = sum(counts[residues == r].sum() for r in (divisor, period - divisor)) / 2
        on_multiples = np.sort(counts[residues == 0])
        # One frequent value is not a preference, so it counts as the second most frequent does.
        total = on_multiples[:-1].sum() + on_multiples[-2:-1].sum()
        if (
            total > _MIN_HEAP_RATIO * baseline
            and total - baseline > _MIN_HEAPED_SHARE * counts.sum()
            and stats.norm.sf((total - baseline) / (total + baseline) ** 0.5) < _SIGNIFICANCE_LEVEL
        ):
            preferred.append(period)
            periods[residues == 0] = period
    return periods
