"""Random keys that are cheap to split: Steele, Lea and Flood's SplitMix64.

A sweep splits and uses some fifty keys. With JAX's own generators their rounds are more than half
of the program, and XLA takes about twice as long to compile it. These keys need 64-bit mode.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, PRNGKeyArray

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def compute_splitmix(state: Any, positions: Any) -> Any:
    """Return the outputs at `positions` of the stream from `state`, in NumPy's or JAX's uint64."""
    z = state + _INCREMENT * (positions + 1)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _generate_at(key: Array, positions: ArrayLike) -> Array:
    return compute_splitmix(jax.lax.bitcast_convert_type(key, jnp.uint64), jnp.uint64(positions))


def _generate_first(key: Array, shape: tuple[int, ...]) -> Array:
    return _generate_at(key, jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape))


def _to_key_data(number: Array) -> Array:
    return jax.lax.bitcast_convert_type(number.astype(jnp.uint64), jnp.uint32)


_SPLITMIX = define_prng_impl(
    name="splitmix64",
    key_shape=(2,),
    seed=_to_key_data,
    split=lambda key, shape: _to_key_data(_generate_first(key, shape)),
    fold_in=lambda key, data: _to_key_data(_generate_at(key, data)),
    random_bits=lambda key, width, shape: _generate_first(key, shape).astype(f"uint{width}"),
)


def make_key(seed: ArrayLike) -> PRNGKeyArray:
    """Return the SplitMix64 key of `seed`. It requires 64-bit mode."""
    return jax.random.key(seed, impl=_SPLITMIX)


def make_key_from_words(words: Array) -> PRNGKeyArray:
    """Return the key of a seed's two 32-bit `words`: outside 64-bit mode, a default JAX key."""
    return jax.random.wrap_key_data(words, impl=_SPLITMIX if jax.enable_x64.value else None)
