"""Solves and inverses of stacked positive definite matrices."""

import jax.numpy as jnp
from jax.numpy.linalg import cholesky
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float


def solve_transposed(
    roots: Float[Array, "*batch dim dim"], right: Float[Array, "*batch dim column"]
) -> Float[Array, "*batch dim column"]:
    """Return the x with L' x = `right`, for the lower triangular `roots` L.

    If L L' is a precision matrix and `right` is standard normal, x has that precision.
    """
    return solve_triangular(roots, right, lower=True, trans="T")


def inverse(matrices: Float[Array, "*batch dim dim"]) -> Float[Array, "*batch dim dim"]:
    """Return the inverses of positive definite `matrices`."""
    identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1]), matrices.shape)
    roots = solve_transposed(cholesky(matrices), identity)
    return roots @ roots.mT
