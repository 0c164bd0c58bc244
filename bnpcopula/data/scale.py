"""A column's working scale: an increasing map of its values, with its Jacobian and inverse."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import expit, ndtr, ndtri

_COMPRESSION_THRESHOLD = 6.0
"""Standardised values beyond this are compressed by a log, so that outliers cost no precision."""

_MAX_WORKING_VALUE = 1e12
_OUTER_LEVEL_WIDTH = 1.0


@dataclass(frozen=True)
class Unbounding:
    """x, log(x - floor), -log(ceiling - x) or their sum, less its value at `pivot`.

    The poles `floor` and `ceiling` lie a margin outside the bounds, so a bound maps to a finite
    number. A log is continued linearly beyond the data, where it would leave the tail no mean.
    A `linear` map leaves its bounds in place.
    """

    lower: float
    upper: float
    lower_margin: float
    upper_margin: float
    pivot: float
    least: float
    greatest: float
    linear: bool = False

    @property
    def _is_affine(self) -> bool:
        return self.linear or bool(np.isinf([self.lower, self.upper]).all())

    @property
    def attained_bounds(self) -> list[float]:
        """The bounds that the data touch. Only these have a probability."""
        return [bound for bound in (self.lower, self.upper) if bound in (self.least, self.greatest)]

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and the greatest value of `inverse`: just inside a bound not attained."""
        lower, upper = (
            bound
            if bound in self.attained_bounds
            else float(np.nextafter(bound, self.pivot)) + side * sys.float_info.min
            for bound, side in ((self.lower, 1), (self.upper, -1))
        )
        return lower, upper

    def _compute_pole_distances(self, x: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        x = np.asarray(x)
        return x - self.lower + self.lower_margin, self.upper - x + self.upper_margin

    def _get_nonlinear_range(self) -> np.ndarray:
        bounds = np.array([self.lower, self.upper])
        return np.where(np.isfinite(bounds), bounds, [self.least, self.greatest])

    def slope(self, x: np.ndarray) -> np.ndarray:
        """Return the derivative of `forward` at `x`."""
        if self._is_affine:
            return np.ones_like(x)
        below, above = self._compute_pole_distances(np.clip(x, *self._get_nonlinear_range()))
        return 1 / below + 1 / above

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Return the unbounded image of `x`."""
        if self._is_affine:
            return x - self.pivot
        inner = np.clip(x, *self._get_nonlinear_range())
        total = (x - inner) * self.slope(x)
        for sign, distance, pivot_distance in zip(
            (1, -1),
            self._compute_pole_distances(inner),
            self._compute_pole_distances(self.pivot),
            strict=True,
        ):
            if np.isfinite(pivot_distance):
                total = total + sign * np.log(distance / pivot_distance)
        return total

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """Return the value, within `value_range`, whose image is `y`."""
        if self._is_affine:
            return np.clip(y + self.pivot, *self.value_range)
        inner = np.clip(y, *self.forward(self._get_nonlinear_range()))
        below, above = self._compute_pole_distances(self.pivot)
        if np.isinf(above):
            x = self.lower - self.lower_margin + below * np.exp(inner)
        elif np.isinf(below):
            x = self.upper + self.upper_margin - above * np.exp(-inner)
        else:
            share = expit(inner + np.log(below / above))
            x = self.lower - self.lower_margin + (below + above) * share
        return np.clip(x + (y - inner) / self.slope(x), *self.value_range)


@dataclass(frozen=True)
class Scale:
    """Remove the bounds, standardise, compress outliers, and open a gap at each atom.

    Every working value in a gap maps to its atom, and every one past a bound's image to that bound.
    """

    unbounding: Unbounding
    spread: float
    atoms: tuple[float, ...] = ()
    gaps: tuple[float, ...] = ()

    def _compute_standardised_range(self) -> np.ndarray:
        ends = np.array([self.unbounding.least, self.unbounding.greatest])
        return self.unbounding.forward(ends) / self.spread

    def _compress_outliers(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `t` with its outliers compressed, and the slope. It is linear beyond the data."""
        inner = np.clip(t, *self._compute_standardised_range())
        excess = np.maximum(np.abs(inner) - _COMPRESSION_THRESHOLD, 0)
        compressed = np.clip(inner, -_COMPRESSION_THRESHOLD, _COMPRESSION_THRESHOLD) + np.sign(
            inner
        ) * np.log1p(excess)
        return compressed + (t - inner) / (1 + excess), 1 / (1 + excess)

    def _compute_offsets(self) -> np.ndarray:
        """Return the shift of each segment between atoms. The shift at the pivot is 0."""
        offsets = np.concatenate([[0], np.cumsum(self.gaps)])
        sides = [np.searchsorted(self.atoms, self.unbounding.pivot, s) for s in ("left", "right")]
        return offsets - offsets[sides].mean()

    def forward(self, x: np.ndarray, past_atom: bool = False) -> np.ndarray:
        """Return the working value of `x`.

        At an atom, it is the start of the atom's gap or, if `past_atom`, the end.
        """
        smooth, _ = self._compress_outliers(self.unbounding.forward(x) / self.spread)
        segment = np.searchsorted(self.atoms, x, "right" if past_atom else "left")
        return np.clip(
            smooth + self._compute_offsets()[segment], -_MAX_WORKING_VALUE, _MAX_WORKING_VALUE
        )

    def log_jacobian(self, x: np.ndarray) -> np.ndarray:
        """Return the log derivative of `forward` at `x`."""
        _, slope = self._compress_outliers(self.unbounding.forward(x) / self.spread)
        return np.log(slope * self.unbounding.slope(x) / self.spread)

    def inverse(self, w: np.ndarray) -> np.ndarray:
        """Return the value, in the data's units, of each working value `w`."""
        atoms = np.array(self.atoms)
        segment = np.searchsorted(self.forward(atoms, past_atom=True), w)
        smooth = w - self._compute_offsets()[segment]
        inner = np.clip(smooth, *self._compress_outliers(self._compute_standardised_range())[0])
        excess = np.expm1(np.maximum(np.abs(inner) - _COMPRESSION_THRESHOLD, 0))
        t = (
            np.clip(inner, -_COMPRESSION_THRESHOLD, _COMPRESSION_THRESHOLD)
            + np.sign(inner) * excess
            + (smooth - inner) * (1 + excess)
        )
        # Inside a gap the smooth inverse overshoots the atom that the gap stands for.
        ends = np.array([-np.inf, *atoms, np.inf])
        return np.clip(self.unbounding.inverse(t * self.spread), ends[segment], ends[segment + 1])


class ProbitScale(Scale):
    """The working scale of a copula's column."""

    def forward(self, x: np.ndarray, past_atom: bool = False) -> np.ndarray:
        return ndtri(np.clip(x, 1e-300, 1 - 2.0**-53))

    def log_jacobian(self, x: np.ndarray) -> np.ndarray:
        return (self.forward(x) ** 2 + np.log(2 * np.pi)) / 2

    def inverse(self, w: np.ndarray) -> np.ndarray:
        return ndtr(w)


@dataclass(frozen=True, kw_only=True)
class LevelScale(Scale):
    """The working scale of a scale or a heaped count, on which its shares are a normal's.

    It is linear between `knots`, which have the images `heights`, and beyond the outer two.
    """

    knots: tuple[float, ...]
    heights: tuple[float, ...]

    @classmethod
    def from_cuts(cls, cuts: np.ndarray, shares: np.ndarray, values: np.ndarray) -> LevelScale:
        """Return the scale that maps `cuts` to the normal scores of the `shares` below them.

        `values` are the column's distinct values, in order.
        """
        scores, spacings = ndtri(shares), np.diff(values)
        knots = np.r_[cuts[0] - spacings[0], cuts, cuts[-1] + spacings[-1]]
        heights = np.r_[scores[0] - _OUTER_LEVEL_WIDTH, scores, scores[-1] + _OUTER_LEVEL_WIDTH]
        first, middle, last = values[[0, len(values) // 2, -1]].tolist()
        unbounding = Unbounding(-np.inf, np.inf, 0, 0, middle, first, last)
        return cls(unbounding, 1, knots=tuple(knots.tolist()), heights=tuple(heights.tolist()))

    def forward(self, x: np.ndarray, past_atom: bool = False) -> np.ndarray:
        return make_interp_spline(self.knots, self.heights, k=1)(x).clip(
            -_MAX_WORKING_VALUE, _MAX_WORKING_VALUE
        )

    def log_jacobian(self, x: np.ndarray) -> np.ndarray:
        return np.log(make_interp_spline(self.knots, self.heights, k=1)(x, nu=1))

    def inverse(self, w: np.ndarray) -> np.ndarray:
        return make_interp_spline(self.heights, self.knots, k=1)(
            w.clip(-_MAX_WORKING_VALUE, _MAX_WORKING_VALUE)
        )


def load_scale(fields: dict[str, Any]) -> Scale:
    """Return the scale that `dataclasses.asdict` and JSON turned into `fields`."""
    sequences: Any = {name: tuple(v) for name, v in fields.items() if isinstance(v, list)}
    scale_type = LevelScale if "knots" in fields else Scale
    return scale_type(Unbounding(**fields["unbounding"]), fields["spread"], **sequences)
