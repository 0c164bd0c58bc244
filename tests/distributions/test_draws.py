import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bnpcopula.numerics import draws
from bnpcopula.numerics.keys import make_key
from tests.support import Z_LIMIT, assert_frequencies, assert_mean, make_keys

pytestmark = pytest.mark.usefixtures("float64")


def test_keys_give_the_reference_splitmix64_stream():
    def generate_reference_stream(state):
        while True:
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    stream = generate_reference_stream(1234567)
    samples = jax.random.bits(make_key(1234567), (5,), jnp.uint64).tolist()
    assert samples == [next(stream) for _ in range(5)]
    assert samples[0] == 6457827717110365317


def test_streams_of_neighbouring_seeds_and_splits_are_uncorrelated():
    split = jax.vmap(lambda seed: jax.random.split(make_key(seed), 4))(jnp.arange(4)).ravel()
    normals = jax.vmap(lambda key: jax.random.normal(key, (20_000,)))(split)
    assert np.abs(np.triu(np.corrcoef(normals), 1)).max() < Z_LIMIT / 20_000**0.5


@pytest.mark.parametrize("shape", [1e-3, 0.4, 1.0, 7.5, 1e5])
def test_log_gamma_has_the_log_gamma_distribution(shape):
    samples = draws.sample_log_gamma(make_key(0), jnp.full(50_000, shape))
    assert stats.kstest(samples, stats.loggamma(shape).cdf).pvalue > 1e-4
    assert_mean(samples, special.digamma(shape))


def test_categorical_follows_its_logits_plain_and_mirrored():
    probabilities = np.array([0, 0.15, 0.6, 0, 0.25, 0])
    logits = jnp.tile(jnp.log(probabilities)[:, None] + 700, 100_000)
    plain = draws.sample_categorical(make_key(1), logits)
    mirrored = draws.sample_categorical(make_key(2), logits, mirror=plain)
    assert_frequencies(plain, probabilities)
    assert_frequencies(mirrored, probabilities)
    assert np.corrcoef(plain, mirrored)[0, 1] < -0.5


@pytest.mark.parametrize("uniform", [0.0, 1 - 2.0**-23])
def test_an_extreme_uniform_never_selects_a_category_of_probability_zero(monkeypatch, uniform):
    monkeypatch.setattr(
        jax.random, "uniform", lambda _, shape, dtype: jnp.full(shape, uniform, dtype)
    )
    logits = jnp.log(jnp.array([0, 0.5, 0.5, 0]))
    for mirror in (None, jnp.array(1), jnp.array(2)):
        assert draws.sample_categorical(make_key(0), logits, mirror) in (1, 2)


def test_wishart_mean_and_variance():
    dof, scale = 4.5, np.array([[2.0, 0.6], [0.6, 0.5]])
    sample_roots = jax.vmap(draws.sample_wishart_root, (0, None, None))
    roots = sample_roots(make_keys(50_000), jnp.array(dof), np.linalg.inv(scale))
    matrices = roots @ roots.mT
    assert_mean(matrices, dof * scale)
    assert_mean((matrices - dof * scale) ** 2, stats.wishart(dof, scale).var())
