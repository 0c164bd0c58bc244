"""The test density of Burda and Prokhorov (2013, section 5)."""

from typing import Any

import numpy as np
from scipy import optimize, stats

from bnpcopula.errors import require_count

_ANGLES = np.radians([0, 90, 180, 270])
_SHAPE = 5.0
_GRID_STEP = 14 / 49
_GRID_HALF_WIDTH = 7 + _GRID_STEP / 2


class SkewNormalMixture:
    """A mixture of a central normal and four skew-normals, with equal weights, in `dim` columns.

    The paper does not specify the directions: here they are (cos, sin, cos, sin, ...) at 0, 90, 180
    and 270 degrees. Each skew-normal is shifted outwards until, at its location, the central
    density is at most 0.001 times its density. For large `dim` that holds without a shift.
    """

    def __init__(self, dim: int = 2) -> None:
        require_count("dim", dim, 2)
        identity = np.eye(dim)
        self._centre = stats.multivariate_normal(cov=identity - (1 - identity) / dim)
        self._prior_products = stats.multivariate_normal(cov=identity + (1 - identity) / 5)
        self._scales = np.array([1.5] + [0.8] * (dim - 1))
        target_density = 1e-3 * self._compute_skew_normal_pdf(np.zeros((1, dim)))[0]

        def find_shift(direction: np.ndarray) -> np.ndarray:
            def compute_residual(distance: float) -> float:
                return self._centre.pdf(distance * direction) - target_density

            return direction * (
                optimize.brentq(compute_residual, 0, 50) if compute_residual(0) > 0 else 0
            )

        self._shifts = np.array(
            [find_shift(np.resize([np.cos(a), np.sin(a)], dim)) for a in _ANGLES]
        )

    def _compute_skew_normal_pdf(self, x: np.ndarray) -> np.ndarray:
        z = x / self._scales
        return (
            2
            * self._prior_products.pdf(z)
            * stats.norm.cdf(_SHAPE * z.sum(axis=1))
            / self._scales.prod()
        )

    def pdf(self, x: np.ndarray) -> np.ndarray:
        """Return the density at each row of `x`."""
        return (
            self._centre.pdf(x)
            + sum(self._compute_skew_normal_pdf(x - shift) for shift in self._shifts)
        ) / 5

    def sample(self, n: int, seed: int = 0) -> np.ndarray:
        """Return `n` independent rows, as an array of shape (n, dim)."""
        rng = np.random.default_rng(seed)
        z = self._prior_products.rvs(n, random_state=rng).reshape(n, -1)
        z *= np.where(rng.normal(size=n) < _SHAPE * z.sum(axis=1), 1, -1)[:, None]
        labels = rng.integers(5, size=n)
        central_draws = self._centre.rvs(n, random_state=rng).reshape(n, -1)
        return np.where(
            labels[:, None] == 4, central_draws, z * self._scales + self._shifts[labels % 4]
        )

    def errors(self, estimate: Any, points: int = 20_000) -> dict[str, float]:
        """Return the errors of `estimate`, which has `logpdf` and `sample` like those of a fit.

        `kl` is the Kullback-Leibler divergence. `mad` is the paper's sum of absolute errors over a
        grid of 50 points per column on [-7, 7], computed as an integral. Both are estimated from a
        seeded sample of `points` rows, with the standard errors `kl_se` and `mad_se`.
        """
        true_rows = self.sample(points, seed=2**31)
        log_ratios = np.log(self.pdf(true_rows)) - estimate.logpdf(true_rows)
        estimate_rows = np.asarray(estimate.sample(points, seed=0))
        is_true_row_inside, is_estimate_row_inside = (
            (np.abs(x) < _GRID_HALF_WIDTH).all(axis=1) for x in (true_rows, estimate_rows)
        )
        # |f - g| = 2 max(f - g, 0) - f + g, and only the last term needs rows from g.
        absolute_error_terms = (
            is_true_row_inside * (2 * np.maximum(-np.expm1(-log_ratios), 0) - 1)
            + is_estimate_row_inside
        )
        terms = {"mad": absolute_error_terms / _GRID_STEP ** true_rows.shape[1], "kl": log_ratios}
        return {
            name + suffix: float(statistic(values))
            for name, values in terms.items()
            for suffix, statistic in {"": np.mean, "_se": stats.sem}.items()
        }
