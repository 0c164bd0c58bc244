"""Dispersed initial values of a regression's sites."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.data.design import Design
from bnpcopula.distributions.partition import to_canonical
from bnpcopula.distributions.sticks import compute_sticks
from bnpcopula.inference.latent import sample_initial_values
from bnpcopula.inference.prior import Sites
from bnpcopula.models.regression.groups import Groups
from bnpcopula.models.regression.prior import AtomPrior, RegressionPrior

_EM_STEPS = 40
_EM_ROWS = 20_000


def sample_initial_blocks(
    key: PRNGKeyArray, prior: RegressionPrior, design: Design, is_split: Bool[Array, ""]
) -> Int[Array, "covariate level"]:
    """Return initial partitions, with all levels merged or, if `is_split`, all separate.

    Random blocks are then merged until the groups fit the truncation. The levels of covariates in
    `prior.apart` always stay separate.
    """
    size, is_fixed = prior.tensor.size, prior.make_partition_prior(design.exists).apart[:, None]
    index = jnp.arange(design.exists.shape[1], dtype=jnp.int32)

    def merge(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, blocks = carry
        noise = jax.random.uniform(jax.random.fold_in(key, count), (2, *blocks.shape))
        is_block_start = (blocks == index) & (index > 0) & ~is_fixed
        covariate, level = jnp.unravel_index(jnp.argmax(noise[0] + is_block_start), blocks.shape)
        covariate_blocks = blocks[covariate]
        merged = jnp.where(
            covariate_blocks == level,
            covariate_blocks[(noise[1, 0, 0] * level).astype(int)],
            covariate_blocks,
        )
        return count + 1, blocks.at[covariate].set(to_canonical(merged))

    def is_over_truncation(carry: tuple[Array, Array]) -> Array:
        return (Groups.from_partitions(carry[1], design, size).used > size) & (
            carry[1] * ~is_fixed
        ).any()

    start = index * (design.exists & (is_split | is_fixed))
    return jax.lax.while_loop(is_over_truncation, merge, (jnp.array(0), start))[1]


def sample_initial_atoms(
    key: PRNGKeyArray, prior: AtomPrior, values: Float[Array, "dim obs"]
) -> Sites:
    """Return the margins' sites: atoms at randomly offset quantiles, refined by steps of EM.

    HMC alone takes thousands of sweeps to shrink an atom onto a very tight cluster.
    """
    shape = prior.precision_shape

    def step_em(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, means, precisions, rate = carry
        offsets = values[:, None] - means[:, None]
        logits = (
            jnp.log(weights * precisions**0.5)[..., None] - precisions[:, None] * offsets**2 / 2
        )
        responsibilities = jax.nn.softmax(logits, axis=1)
        counts = responsibilities.sum(axis=2)
        shifts = (responsibilities * offsets).sum(axis=(0, 2)) / (counts.sum(axis=0) + 1)
        squares = (responsibilities * (offsets - shifts[:, None]) ** 2).sum(axis=(0, 2))
        precisions = (shape + counts.sum(axis=0) / 2) / (rate + squares / 2)
        weights = (counts + 0.1) / (counts + 0.1).sum(axis=1, keepdims=True)
        return weights, means + shifts, precisions, shape / precisions.mean()

    probabilities = (jax.random.uniform(key) + jnp.arange(prior.size)) / prior.size
    equal_weights = jnp.ones((len(values), prior.size), values.dtype)
    rate = jnp.array(shape * prior.variance, values.dtype)
    start = (
        equal_weights,
        jnp.quantile(values, probabilities),
        equal_weights[0] / prior.variance,
        rate,
    )
    weights, means, precisions, rate = jax.lax.fori_loop(0, _EM_STEPS, step_em, start)
    order = jnp.argsort(-weights.sum(axis=0))
    concentration = prior.concentration_shape / prior.concentration_rate
    return {
        "margin_concentration": jnp.full(len(values), concentration),
        "margin_sticks": jax.vmap(compute_sticks)(jnp.log(weights[:, order])),
        "margin_rate": rate,
        "margin_precisions": precisions[order],
        "margin_means": means[order],
    }


def sample_initial_sites(
    key: PRNGKeyArray, prior: RegressionPrior, cells: Cells, chain: Array
) -> Sites:
    """Return a dispersed value for every site of the model.

    Chains with an odd index `chain` start with the levels separate, and the others with them
    merged.
    """
    key_values, key_atoms, key_tilts, key_blocks = jax.random.split(key, 4)
    values = sample_initial_values(key_values, cells)
    dim, row_count = values.shape
    scores = jax.scipy.special.ndtri((jnp.argsort(jnp.argsort(values)) + 0.5) / row_count)
    precisions = prior.tensor.make_precision_prior().mean
    return sample_initial_atoms(key_atoms, prior.atoms, values[:, :: 1 + row_count // _EM_ROWS]) | {
        "values": values.T,
        "labels": jnp.zeros(row_count, jnp.int32),
        "tilt_precisions": jnp.tile(precisions, (dim, 1)),
        "tilts": 0.1 * jax.random.normal(key_tilts, (dim, prior.tensor.size, len(precisions))),
        "partitions": jax.lax.map(
            lambda key: sample_initial_blocks(key, prior, cells.regressors, chain % 2 == 1),
            jax.random.split(key_blocks, dim),
        ),
        "correlation_root": jnp.linalg.cholesky(
            0.9 * jnp.corrcoef(scores).reshape(dim, dim) + 0.1 * jnp.eye(dim)
        ),
    }
