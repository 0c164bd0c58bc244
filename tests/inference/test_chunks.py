"""Loops over chunks of rows count each row once, and use independent random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnpcopula.distributions import NormalLink
from bnpcopula.inference.latent import draw_labels
from bnpcopula.numerics import chunks
from tests.support import assert_frequencies, make_keys


@pytest.mark.parametrize("rows", [1, 7, 8, 23])
def test_chunked_results_equal_unchunked_results(rows, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 7)
    x, weights = jnp.arange(2.0 * rows).reshape(2, rows), jnp.arange(1.0, rows + 1)
    np.testing.assert_array_equal(chunks.map_rows(lambda chunk: chunk.slice(x) ** 2, rows), x**2)
    np.testing.assert_allclose(
        chunks.sum_rows(lambda chunk, w: chunk.slice(x) @ w, weights), x @ weights
    )


def test_chunks_draw_independently():
    link = NormalLink(jnp.log(jnp.array([0.3, 0.7])), jnp.zeros((2, 1)), jnp.ones((2, 1, 1)))
    labels = jax.jit(draw_labels)(make_keys(1)[0], link, jnp.zeros((1, 2 * chunks.CHUNK_ROWS)))
    first, second = labels.reshape(2, -1)
    assert_frequencies(2 * first + second, np.outer([0.3, 0.7], [0.3, 0.7]).ravel())
