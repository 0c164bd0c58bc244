"""Log tail probabilities of the standard normal, accurate arbitrarily far from the mean."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import erfcx

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_PIVOT = 5.0


def _fit_mills_polynomial(degree: int) -> list[float]:
    """Return the coefficients of a polynomial in y that interpolates (x + c) R(x).

    R is the Mills ratio, c is `_PIVOT`, and y = (x - c) / (x + c), in which the function is smooth
    on [-1, 1].
    """

    def compute_scaled_ratio(y: Any) -> Any:
        x = _PIVOT * (1 + y) / (1 - y)
        return (x + _PIVOT) * math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_scaled_ratio, degree)).tolist()


_MILLS_COEFFICIENTS = _fit_mills_polynomial(18)


class Tails(NamedTuple):
    """log P(X <= x) and log P(X > x). Both are stored, so that each is accurate when small."""

    log_lower: Float[Array, "..."]
    log_upper: Float[Array, "..."]

    @classmethod
    def from_smaller(cls, log_smaller: Array, is_lower: Array) -> Tails:
        """Return both tails from the smaller one, which is the lower tail where `is_lower`."""
        log_larger = jnp.log(1 - jnp.exp(log_smaller))
        return cls(
            jnp.where(is_lower, log_smaller, log_larger),
            jnp.where(is_lower, log_larger, log_smaller),
        )


@jax.custom_jvp
def compute_mills_ratio(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return R(x) = (1 - Phi(x)) / phi(x) for x >= 0, to a relative error of 1e-13.

    It takes one division and a polynomial, so a tail costs little more than the density.
    """
    reciprocal = 1 / (x + _PIVOT)
    y = 1 - 2 * _PIVOT * reciprocal
    terms: list[Any] = _MILLS_COEFFICIENTS
    while len(terms) > 1:  # Estrin's scheme: unlike in Horner's, its products are independent
        pairs = [low + high * y for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, y = pairs + terms[2 * len(pairs) :], y * y
    return terms[0] * reciprocal


compute_mills_ratio.defjvps(lambda tangent, ratio, x: tangent * (x * ratio - 1))


def normal_log_density(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the log density of the standard normal at `z`."""
    return -0.5 * z**2 - LOG_SQRT_TWO_PI


def normal_ratio(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the standard normal's smaller tail over its density: positive for the lower tail."""
    return jnp.where(z > 0, -1, 1) * compute_mills_ratio(jnp.where(z > 0, z, -z))


def compute_mixture_tail(
    log_densities: Float[Array, "component obs"],
    ratios: Float[Array, "component obs"],
    below: Float[Array, " obs"],
    above: Float[Array, " obs"],
) -> tuple[Float[Array, " obs"], Bool[Array, " obs"], Float[Array, " obs"]]:
    """Return a mixture's smaller log tail, whether that is the lower tail, and its log density.

    Each component has a weighted density, and a signed ratio as in `normal_ratio`. `below` and
    `above` are the weights of those whose ratio is negative and positive. So the density and both
    tails share one exponential for each component.
    """
    log_scale = jax.lax.stop_gradient(log_densities.max(axis=0))
    scaled_densities = jnp.exp(log_densities - log_scale)
    ones = jnp.ones(
        len(scaled_densities), scaled_densities.dtype
    )  # XLA vectorises a product better than a sum
    correction = ones @ (scaled_densities * ratios)
    is_lower = below + correction * jnp.exp(log_scale) < 0.5
    constant_term = jnp.where(is_lower, below, above)
    signed_correction = jnp.where(is_lower, correction, -correction)
    # Beyond every mean the tail is the correction alone, which must stay in logs.
    tail = jnp.where(
        constant_term == 0,
        signed_correction,
        constant_term + signed_correction * jnp.exp(log_scale),
    )
    log_tail = jnp.log(tail.clip(jnp.finfo(tail.dtype).tiny)) + (constant_term == 0) * log_scale
    return log_tail, is_lower, log_scale + jnp.log(ones @ scaled_densities)


def compute_normal_tails(z: Float[Array, "..."]) -> Tails:
    """Return the log tails of the standard normal at `z`.

    The optimisation barriers keep XLA from recomputing each logarithm for every use.
    """
    distance, barrier = jnp.where(z < 0, -z, z), jax.lax.optimization_barrier
    log_smaller = barrier(normal_log_density(z) + jnp.log(compute_mills_ratio(distance)))
    return barrier(Tails.from_smaller(log_smaller, z < 0))


@jax.custom_jvp
def compute_tail_distance(log_tail: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the x >= 0 with log(1 - Phi(x)) = `log_tail`, for a finite `log_tail` <= log(1/2).

    Abramowitz and Stegun's formula 26.2.23 has an error below 5e-4, which one Halley step cubes.
    """
    s = jnp.sqrt(-2 * log_tail)
    x = s - (2.515517 + s * (0.802853 + s * 0.010328)) / (
        1 + s * (1.432788 + s * (0.189269 + s * 0.001308))
    )
    x = jnp.maximum(x, 0)
    ratio = compute_mills_ratio(x)
    residual = normal_log_density(x) + jnp.log(ratio) - log_tail
    return x + residual * ratio / (1 + 0.5 * residual * (1 - x * ratio))


compute_tail_distance.defjvps(lambda tangent, x, log_tail: -tangent * compute_mills_ratio(x))


def compute_probit(tails: Tails) -> Float[Array, "..."]:
    """Return the normal score that has the given `tails`, which inverts `compute_normal_tails`."""
    is_lower = tails.log_lower < tails.log_upper
    distance = compute_tail_distance(jnp.where(is_lower, tails.log_lower, tails.log_upper))
    return jnp.where(is_lower, -distance, distance)


def log_between(start: Tails, stop: Tails) -> Float[Array, "..."]:
    """Return log P(start < X <= stop), as a difference of whichever tails are smaller."""
    uses_lower_tails = stop.log_lower < start.log_upper
    outer = jnp.where(uses_lower_tails, stop.log_lower, start.log_upper)
    inner = jnp.where(uses_lower_tails, start.log_lower, stop.log_upper)
    return jnp.where(inner < outer, outer + jnp.log(-jnp.expm1(inner - outer)), -jnp.inf)


def score_between(
    probability: Float[Array, "..."], start: Tails, stop: Tails
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Return the normal score of a quantile within an interval, and the interval's log mass.

    `start` and `stop` are the tails at the two ends, and `probability` is relative to the interval.
    """
    log_mass = log_between(start, stop)
    tails = Tails(
        jnp.logaddexp(start.log_lower, log_mass + jnp.log(probability)),
        jnp.logaddexp(stop.log_upper, log_mass + jnp.log1p(-probability)),
    )
    return compute_probit(tails), log_mass


def invert_truncated_normal(
    probability: Float[Array, "..."], lower: Float[Array, "..."], upper: Float[Array, "..."]
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Return the standard normal's quantile within (`lower`, `upper`), and the log mass there."""
    t, log_mass = score_between(
        probability, compute_normal_tails(lower), compute_normal_tails(upper)
    )
    return jnp.clip(t, lower, upper), log_mass
