"""The functions that each link registers: statistics, initial values and a Gibbs update."""

from functools import singledispatch

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.prior import LinkPrior
from bnpcopula.numerics.chunks import RowChunk, sum_rows


@singledispatch
def statistics(prior: LinkPrior, scores: Float[Array, "dim obs"]) -> Float[Array, "statistic obs"]:
    """Return each row's sufficient statistics for a component. The first statistic is 1."""
    raise NotImplementedError(f"{type(prior).__name__} has registered no statistics.")


@singledispatch
def initial_components(prior: LinkPrior, dim: int) -> Sites:
    """Return any valid values of the components' sites. The first sweep replaces them."""
    raise NotImplementedError(f"{type(prior).__name__} has registered no initial values.")


@singledispatch
def draw_components(
    prior: LinkPrior, key: PRNGKeyArray, sites: Sites, sums: Float[Array, "component statistic"]
) -> Sites:
    """Return the components' sites updated given `sums`, each component's summed `statistics`."""
    raise NotImplementedError(f"{type(prior).__name__} has registered no Gibbs update.")


def sum_statistics(
    prior: LinkPrior,
    scores: Float[Array, "dim obs"],
    labels: Int[Array, " obs"],
    weights: Float[Array, " obs"],
) -> Float[Array, "component statistic"]:
    """Return the weighted sum of `statistics` over the rows of each component."""

    def compute_in_chunk(chunk: RowChunk, weights: Array) -> Array:
        weighted = statistics(prior, chunk.slice(scores)) * weights
        # Without the barrier, XLA fuses this with the transpose and does not vectorise it.
        weighted = jax.lax.optimization_barrier(weighted)
        return jax.ops.segment_sum(weighted.T, chunk.slice(labels), prior.size)

    return sum_rows(compute_in_chunk, weights)
