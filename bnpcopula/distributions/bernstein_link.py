"""A link that is a mixture of products of the beta densities of the Bernstein basis."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpyro.distributions import constraints
from scipy.special import gammaln

from bnpcopula.distributions.kernels import Step, compute_tails
from bnpcopula.distributions.link import ColumnConditional, Link, point_cells
from bnpcopula.distributions.margins import Scores, invert
from bnpcopula.distributions.validation import is_traced, log_simplex
from bnpcopula.numerics.special import (
    Tails,
    compute_normal_tails,
    compute_probit,
    normal_log_density,
)

MAX_ORDER = 512
"""The largest order that a prior allows, and the last entry of the table of log factorials."""
_ORDER_LIMITS = {"float32": 2048, "float64": 100_000}
"""The log density of order k cancels terms of size k log k, so precision limits the order."""
_UNROLLED_TERMS = 8


def compute_beta_statistics(z: Float[Array, "..."]) -> Float[Array, "3 ..."]:
    """Return log u, log(1 - u) and log du/dz on a new first axis, for u = Phi(z)."""
    return jnp.stack([*compute_normal_tails(z), normal_log_density(z)])


def log_beta_constant(orders: Array, ranks: Array) -> Array:
    """Return the log normalising constant of Beta(j, k - j + 1), for k up to `MAX_ORDER`."""
    log_factorials = jnp.asarray(gammaln(np.arange(MAX_ORDER + 1) + 1))
    return log_factorials[orders] - log_factorials[ranks - 1] - log_factorials[orders - ranks]


def _get_order_limit() -> int:
    """Return the largest order that the current floating-point precision supports."""
    return _ORDER_LIMITS[jnp.result_type(float).name]


class BernsteinLink(Link):
    """The scores z = probit(u) of u ~ sum_c w_c prod_s Beta(u_s; j_cs, k_cs - j_cs + 1).

    k are the `orders` and j, from 1 to k, the `ranks`: that beta is the distribution of the
    j-th smallest of k uniforms. An order above 100,000, or above 2,048 in float32, raises
    ValueError. Traced arguments cannot raise, so an invalid order or rank then gives NaN.
    """

    arg_constraints = {  # noqa: RUF012
        "log_weights": log_simplex,
        "orders": constraints.positive_integer,
        "ranks": constraints.positive_integer,
    }
    pytree_data_fields = ("log_weights", "orders", "ranks")

    def __init__(
        self,
        log_weights: Float[Array, " component"],
        orders: Int[Array, "#component dim"],
        ranks: Int[Array, "component dim"],
        *,
        validate_args: bool | None = None,
    ) -> None:
        if (
            not is_traced(orders)
            and (order := np.asarray(orders).max(initial=0)) > _get_order_limit()
        ):
            raise ValueError(
                f"BernsteinLink got orders up to {order}, above the limit of "
                f"{_get_order_limit()} in {jnp.result_type(float).name}."
            )
        self.log_weights, self.ranks = log_weights, ranks
        with jax.ensure_compile_time_eval():  # concrete orders stay concrete under jit
            self.orders = jnp.broadcast_to(orders, ranks.shape)
        super().__init__(event_shape=ranks.shape[-1:], validate_args=validate_args)

    def _is_valid_argument(self, name: str, value: Any) -> bool:
        if (
            name == "ranks"
            and not is_traced(self.orders)
            and (np.asarray(value) > np.asarray(self.orders)).any()
        ):
            return False
        return super()._is_valid_argument(name, value)

    def _compute_log_constants(self) -> Float[Array, "component dim"]:
        """Return each beta's log normalising constant, or NaN if its order or rank is invalid."""
        orders, ranks = self.orders, self.ranks
        tabulated = log_beta_constant(orders, ranks)

        def extend_table() -> Array:
            lgamma = jax.scipy.special.gammaln
            computed = lgamma(orders + 1.0) - lgamma(1.0 * ranks) - lgamma(orders - ranks + 1.0)
            return jnp.where(orders > MAX_ORDER, computed.astype(tabulated.dtype), tabulated)

        constants = jax.lax.cond((orders > MAX_ORDER).any(), extend_table, lambda: tabulated)
        is_valid = (ranks >= 1) & (ranks <= orders) & (orders <= _get_order_limit())
        return jnp.where(is_valid, constants, jnp.nan)

    def _compute_coefficients(self) -> Float[Array, "3 component dim"]:
        return jnp.stack([self.ranks - 1.0, self.orders - self.ranks, jnp.ones(self.ranks.shape)])

    def component_log_densities(
        self, scores: Float[Array, "dim obs"]
    ) -> Float[Array, "component obs"]:
        """Return each component's log density at each row of `scores`."""
        constant = self._compute_log_constants().sum(axis=1, keepdims=True)
        return constant + jnp.hstack(self._compute_coefficients()) @ jnp.vstack(
            compute_beta_statistics(scores)
        )

    def select(self, columns: Int[Array, " some"]) -> BernsteinLink:
        """Return the marginal link of `columns`, in the given order."""
        orders, ranks = self.orders[:, columns], self.ranks[:, columns]
        return BernsteinLink(self.log_weights, orders, ranks, validate_args=self._validate_args)

    def split(
        self, scores: Float[Array, "dim obs"], columns: Int[Array, "open #obs"]
    ) -> tuple[Float[Array, "component obs"], OrderStatistics]:
        """Return each component's log density outside `columns`, and the kernels of `columns`."""
        is_point = point_cells(len(scores), columns).astype(scores.dtype)
        constants = self._compute_log_constants()
        total = jnp.hstack(self._compute_coefficients()) @ jnp.vstack(
            compute_beta_statistics(scores) * is_point
        )

        def select_cell_kernels(column: Array) -> OrderStatistics:
            indicators = jax.nn.one_hot(column, len(scores), axis=0)  # much faster than a gather
            return OrderStatistics(
                self.orders @ indicators, self.ranks @ indicators, constants @ indicators
            )

        return total + constants @ is_point, jax.lax.map(select_cell_kernels, columns)

    def column_conditional(
        self, scores: Float[Array, "dim obs"], labels: Int[Array, " obs"], column: Int[Array, ""]
    ) -> ColumnConditional:
        """Return the density of `column` in each row's component. It ignores the other columns."""
        return ColumnConditional(
            self._compute_coefficients()[:, :, column][:, labels], compute_beta_statistics
        )


class OrderStatistics(NamedTuple):
    """The kernels of the score of the `ranks`-th smallest of `orders` uniforms."""

    orders: Float[Array, "open *batch"]
    ranks: Float[Array, "open *batch"]
    log_constants: Float[Array, "open *batch"]

    @property
    def independent(self) -> bool:
        return True

    def log_density(self, step: Step, z: Array) -> Array:
        """Return the log density of the score `z` in the cell with index `step`."""
        k, j, constant = (array[step] for array in self)
        log_lower, log_upper, log_jacobian = compute_beta_statistics(z)
        return constant + (j - 1) * log_lower + (k - j) * log_upper + log_jacobian

    def ratio(self, step: Step, z: Array) -> Array:
        """Return the ratio of the smaller tail to the density, positive for the lower tail.

        The smaller tail is a binomial sum, whose terms fall below 1e-14 within 4 sqrt(k) terms.
        """
        k, j, u = self.orders[step], self.ranks[step], compute_normal_tails(z)
        is_lower = jnp.exp(u.log_lower) * (k + 1) < j
        first_index = jnp.where(is_lower, j, k - j + 1)
        log_odds = u.log_lower - u.log_upper
        odds = jnp.where(is_lower, jnp.exp(log_odds), jnp.exp(-log_odds))
        iteration_count = jnp.ceil(4 * jnp.sqrt(k.max()) / _UNROLLED_TERMS).astype(int)

        def apply_horner_steps(iteration: Array, total: Array) -> Array:
            for term in range(_UNROLLED_TERMS):
                i = first_index + ((iteration_count - iteration) * _UNROLLED_TERMS - term)
                total = 1 + total * odds * jnp.maximum(k - i + 1, 0) / i
            return total

        series = jax.lax.fori_loop(0, iteration_count, apply_horner_steps, jnp.ones_like(odds))
        lower, upper = (jnp.exp(log_tail - normal_log_density(z)) for log_tail in u)
        return jnp.where(is_lower, lower, -upper) * series / first_index

    def values(self, step: Step, noise: Array) -> Array:
        """Return the quantile at probability Phi(`noise`), or NaN for an invalid order or rank."""

        def compute_scores(z: Array) -> Scores:
            return Scores.from_tails(compute_tails(self, step, z), self.log_density(step, z))

        k, j = self.orders[step], self.ranks[step]
        probability = (j - 0.375) / (k + 0.25)  # Blom's approximation to the mean score
        centre = compute_probit(Tails(jnp.log(probability), jnp.log1p(-probability)))
        scale = jnp.sqrt(probability * (1 - probability) / (k + 1)) * jnp.exp(
            -normal_log_density(centre)
        )
        bound = jnp.abs(noise) + 5
        quantiles = invert(compute_scores, noise, -bound, bound, centre + scale * noise)
        return jnp.where(jnp.isnan(self.log_constants[step]), jnp.nan, quantiles)

    def after(self, step: Step, z: Array) -> OrderStatistics:
        """Return the kernels unchanged, since cells are independent within a component."""
        return self
