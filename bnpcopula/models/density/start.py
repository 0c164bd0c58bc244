"""Dispersed initial values of a density model's sites."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.distributions.sticks import compute_sticks
from bnpcopula.inference.latent import sample_initial_values
from bnpcopula.inference.prior import Sites
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.links.components import initial_components
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.numerics.chunks import RowChunk, map_rows

_ROWS_PER_COLUMN = 40


def sample_partition(
    key: PRNGKeyArray,
    values: Float[Array, "dim obs"],
    row_count: Int[Array, ""],
    size: int,
    use_all_components: bool,
) -> Int[Array, " obs"]:
    """Return labels that assign each row to the nearest of several randomly chosen rows.

    The number of centres is uniform from `size` / 8 to `size` / 2. It is smaller if there are few
    rows per column: a component with fewer rows than columns fits them so closely that no row ever
    leaves it. With `use_all_components`, there is at least one centre for each `_ROWS_PER_COLUMN` *
    dim rows, up to `size`. Rows after the first `row_count` are padding.
    """
    dim = len(values)
    uniforms = jax.random.uniform(key, (size + 1,))
    centre_count = jnp.minimum(size / 2, row_count / (2 * dim)) * (1 + 3 * uniforms[0]) / 4
    if use_all_components:
        centre_count = jnp.maximum(centre_count, row_count / (_ROWS_PER_COLUMN * dim))
    centres = values[:, (uniforms[1:] * row_count).astype(int).clip(max=row_count - 1)]
    squared_norms = jnp.where(jnp.arange(size) < centre_count, (centres**2).sum(axis=0), jnp.inf)

    def find_nearest_centres(chunk: RowChunk) -> Array:
        distances = squared_norms[:, None] - 2 * centres.T @ chunk.slice(values)
        return jnp.argmin(distances, axis=0).astype(jnp.int32)

    return map_rows(find_nearest_centres, values.shape[1])


def _sample_initial_margin(
    key: PRNGKeyArray,
    prior: MarginPrior,
    values: Float[Array, " obs"],
    row_count: Int[Array, ""],
    use_all_components: bool,
) -> Sites:
    """Return normals fitted to the clusters of a random partition, each with one prior row."""
    labels = sample_partition(key, values[None], row_count, prior.size, use_all_components)
    powers = values[:, None] ** jnp.arange(3) * (jnp.arange(len(values)) < row_count)[:, None]
    moments = jax.ops.segment_sum(powers, labels, prior.size).T
    counts, means = moments[0] + 1, moments[1] / (moments[0] + 1)
    variances = (moments[2] + prior.variance) / counts - means**2
    return {
        "margin_concentration": jnp.array(prior.concentration_shape / prior.concentration_rate),
        "margin_sticks": compute_sticks(jnp.log(counts / counts.sum())),
        "margin_rate": prior.precision_shape / (1 / variances).mean(),
        "margin_precisions": 1 / variances,
        "margin_means": means,
    }


def sample_initial_sites(
    key: PRNGKeyArray, prior: DensityPrior, cells: Cells, use_all_components: bool = False
) -> Sites:
    """Return a dispersed value for every site of the model.

    A method that cannot create components sets `use_all_components`, to start with as many as
    the rows can fill.
    """
    key_values, key_labels, key_margins = jax.random.split(key, 3)
    values, link = sample_initial_values(key_values, cells), prior.link
    row_count = (cells.weights > 0).sum()
    sites = initial_components(link, len(values)) | {
        "values": values.T,
        "labels": sample_partition(key_labels, values, row_count, link.size, use_all_components),
        "link_concentration": jnp.array(link.concentration_shape / link.concentration_rate),
        "link_sticks": jnp.full(link.size - 1, link.concentration_rate / link.concentration_shape),
    }
    if (margins := prior.margins) is not None:
        keys = jax.random.split(key_margins, len(values))
        sites |= jax.vmap(
            lambda column_key, column_values: _sample_initial_margin(
                column_key, margins, column_values, row_count, use_all_components
            )
        )(keys, values)
    return sites
