"""Drawing new rows, and latent values inside the cells of given rows."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bnpcopula.data.cells import Cells, get_padded_row_count
from bnpcopula.distributions.joint import Joint
from bnpcopula.inference.latent import burn_in_latent_values
from bnpcopula.models.source import Source
from bnpcopula.numerics.compute import compile_function, map_in_threads
from bnpcopula.numerics.keys import make_key
from bnpcopula.queries.evaluator import Evaluator

_SLOT_COUNT = 128
_SLOT_ROWS = 32


class Sample(NamedTuple):
    """Rows, and for each the draw and the part of the population that it came from."""

    values: np.ndarray
    draws: np.ndarray
    parts: np.ndarray


def sample_rows(evaluator: Evaluator, size: int, seed: int) -> Sample:
    """Return `size` rows from the posterior predictive."""
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(size, evaluator.weights)
    slot_counts = -(-counts // _SLOT_ROWS)
    positions = np.repeat(np.arange(evaluator.count), slot_counts)
    padded = np.resize(positions, (len(positions) // _SLOT_COUNT + 1, _SLOT_COUNT))

    def sample_chunk(chunk: int) -> tuple[np.ndarray, np.ndarray]:
        shape = _SLOT_COUNT, 1 + evaluator.dim, _SLOT_ROWS
        uniforms = np.random.default_rng([seed, chunk, 1]).uniform(2.0**-54, 1, shape)
        values, parts = map(np.asarray, transform_uniforms(evaluator, padded[chunk], uniforms))
        return values.swapaxes(1, 2).reshape(-1, evaluator.dim), parts.ravel()

    values, parts = map(
        np.concatenate, zip(*map_in_threads(sample_chunk, range(len(padded))), strict=True)
    )
    unused = slot_counts * _SLOT_ROWS - counts
    kept = rng.permutation(np.arange(size) + np.repeat(np.cumsum(unused) - unused, counts))
    return Sample(values[kept], evaluator.draws[positions[kept // _SLOT_ROWS]], parts[kept])


def resample_draws(weights: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of `count` draws, chosen systematically in proportion to `weights`."""
    order = np.argsort(weights, kind="stable")
    totals = np.cumsum(weights[order])
    return order[np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])]


def sample_pilot_rows(evaluator: Evaluator, weights: np.ndarray) -> np.ndarray:
    """Return one chunk of rows, of shape (dim, rows), from a few draws chosen by `weights`."""
    shape = _SLOT_COUNT, 1 + evaluator.dim, _SLOT_ROWS
    uniforms = np.random.default_rng(0).uniform(2.0**-54, 1, shape)
    with jax.enable_x64(True):
        values, _ = transform_uniforms(evaluator, resample_draws(weights, _SLOT_COUNT), uniforms)
    return np.hstack(list(np.asarray(values)))


def sample_latent_values(
    evaluator: Evaluator, lower: np.ndarray, upper: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return values between `lower` and `upper`, under each of `count` evenly spaced draws.

    The rows must have all the columns of the fit. The result has shape (count, rows, dim).
    """
    rows = np.resize(np.arange(len(lower)), get_padded_row_count(len(lower)))
    source, cells = evaluator.source.take(rows), Cells.from_bounds(lower[rows], upper[rows])

    def sample_for_draw(sample_index: int) -> np.ndarray:
        key = jax.random.fold_in(make_key(seed), sample_index)
        position = sample_index * evaluator.count // count
        values = burn_in_latent_values(key, _get_joint(source, position), cells)
        warped = _warp_values(replace(evaluator, source=source), position, values)
        return np.clip(np.asarray(warped).T[: len(lower)], lower, upper)

    return np.stack(map_in_threads(sample_for_draw, range(count)))


@compile_function("skip_margins")
def transform_uniforms(
    evaluator: Evaluator,
    positions: Int[Array, " slot"],
    uniforms: Float[Array, "slot 1+dim obs"],
    skip_margins: bool = False,
) -> tuple[Float[Array, "slot dim obs"], Int[Array, "slot obs"]]:
    """Return `ConditionalDistribution.sample` of each slot's `uniforms`, with separate particles.

    A slot is a fixed number of rows that share the draw at one of `positions`.
    """

    def transform_slot(slot: tuple[Array, Array]) -> tuple[Array, Array]:
        position, slot_uniforms = slot
        key = make_key(jax.lax.bitcast_convert_type(slot_uniforms[-1, -1], jnp.int64))
        return (
            evaluator.get_conditional(position, keep_parts=True)
            ._replace(key=key)
            .sample(slot_uniforms, skip_margins)
        )

    return jax.lax.map(transform_slot, (positions, uniforms))


@compile_function()
def _get_joint(source: Source, draw: int) -> Joint:
    return source.get_mixture(jnp.asarray(draw), None).joint


@compile_function()
def _warp_values(
    evaluator: Evaluator, position: int, x: Float[Array, "dim obs"]
) -> Float[Array, "dim obs"]:
    """Return values `x` of the sampler's density on the scale of the draw at `position`."""
    for splines in evaluator.get_splines(jnp.asarray(position)):
        x = jax.vmap(lambda spline, column: spline.scores(column).value)(splines, x)
    return x
