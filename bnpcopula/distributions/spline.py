"""A monotone spline of a column's normal scores, and margins transformed by such a spline."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bnpcopula.distributions.margins import AnyMargin, Scores


class _Segment(NamedTuple):
    """The piece of a spline in which each point lies. The slopes are relative to its secant's."""

    start: Array
    width: Array
    base: Array
    rise: Array
    left_slope: Array
    right_slope: Array

    def evaluate(self, t: Array) -> Scores:
        """Return the height and the log slope at the fraction `t` of the width."""
        _, width, base, rise, left_slope, right_slope = self
        cross_term = t * (1 - t)
        denominator = 1 + (left_slope + right_slope - 2) * cross_term
        numerator = right_slope * t**2 + 2 * cross_term + left_slope * (1 - t) ** 2
        height = base + rise * (t**2 + left_slope * cross_term) / denominator
        return Scores(height, jnp.log(rise / width * numerator / denominator**2))


class Spline(NamedTuple):
    """Gregory and Delbourgo's rational quadratic through given heights and slopes.

    It is increasing, and its inverse has a closed form. Arguments are clipped to its range. Methods
    take one column.
    """

    knots: Float[Array, "*batch knot"]
    heights: Float[Array, "*batch knot"]
    slopes: Float[Array, "*batch knot"]

    def _find_segments(self, breakpoints: Array, x: Array) -> _Segment:
        # One gather, after a search that stays a loop, takes a fraction of the time to compile.
        index = jnp.searchsorted(breakpoints[1:-1], x, method="scan")
        table = jnp.stack(self)
        ends = jnp.concatenate([table[:, :-1], table[:, 1:]])[:, index]
        start, base, left_slope, stop, top, right_slope = ends
        width, rise = stop - start, top - base
        return _Segment(
            start, width, base, rise, left_slope * width / rise, right_slope * width / rise
        )

    def scores(self, x: Float[Array, " obs"]) -> Scores:
        """Return the spline's value at `x`, with the log of its slope."""
        segment = self._find_segments(self.knots, x)
        return segment.evaluate(jnp.clip((x - segment.start) / segment.width, 0, 1))

    def invert(self, scores: Float[Array, " obs"]) -> tuple[Array, Array]:
        """Return the points at which the spline equals `scores`, and the log of its slope there."""
        segment = self._find_segments(self.heights, scores)
        y = jnp.clip((scores - segment.base) / segment.rise, 0, 1)
        linear = segment.left_slope - y * (segment.left_slope + segment.right_slope - 2)
        root = jnp.sqrt(linear**2 + 4 * (1 - linear) * y)
        t = jnp.where(linear > 0, 2 * y / (linear + root), (root - linear) / (2 - 2 * linear))
        return segment.start + segment.width * t, segment.evaluate(t.clip(0, 1)).log_jacobian

    def values(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return the points at which the spline equals `scores`."""
        return self.invert(scores)[0]


class TransformedMargin(NamedTuple):
    """The margins of t = spline(x), where x has the `inner` margins."""

    spline: Spline
    inner: AnyMargin

    def scores(self, t: Float[Array, " obs"]) -> Scores:
        """Return the normal scores of the transformed values `t`, with log dz/dt."""
        x, log_slope = jax.lax.optimization_barrier(self.spline.invert(t))
        z, log_jacobian = self.inner.scores(x)
        return Scores(z, log_jacobian - log_slope)

    def values(self, scores: Float[Array, " obs"]) -> Float[Array, " obs"]:
        """Return the transformed values whose normal scores are `scores`."""
        return self.spline.scores(self.inner.values(scores)).value

    def take(self, rows: Int[Array, " some"]) -> TransformedMargin:
        """Return the margins of the rows with indices `rows`."""
        return TransformedMargin(self.spline, self.inner.take(rows))
