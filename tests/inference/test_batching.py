"""Random choices under `jax.vmap`."""

import jax
import jax.numpy as jnp
import numpy as np

from bnpcopula.numerics.batching import run_with_probability
from tests.support import assert_frequencies, make_keys


def test_vectorised_chains_keep_their_probabilities_and_run_on_the_same_sweeps():
    probabilities, calls = jnp.array([0.05, 0.1, 0.2]), []

    def count_call():
        jax.debug.callback(lambda: calls.append(1))
        return jnp.array(1)

    def step(key, probability):
        return run_with_probability(key, probability, count_call, jnp.array(0))

    def step_tables(keys):
        return jax.vmap(jax.vmap(step), (0, None))(keys, probabilities)

    has_run = np.asarray(jax.lax.map(step_tables, make_keys((2000, 2, 3))))  # sweep, table, chain
    jax.effects_barrier()
    for table, chain in np.ndindex(2, 3):
        probability = probabilities[chain]
        assert_frequencies(has_run[:, table, chain], [1 - probability, probability])
    assert (np.diff(has_run, axis=2) >= 0).all()
    assert_frequencies(has_run[:, :, 2].prod(axis=1), [0.96, 0.04])  # tables are independent
    assert len(calls) == has_run.any(axis=(1, 2)).sum()
