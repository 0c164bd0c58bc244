"""Identities that growth, the cut and weighted sweeps must satisfy to rounding error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density

from bnpcopula.data.cells import Cells
from bnpcopula.inference import truncation
from bnpcopula.models.links.updates import make_margin_coupling, update_mixture
from bnpcopula.models.margins.updates import update_margins
from bnpcopula.numerics.keys import make_key
from tests.support import (
    make_tiny_design,
    make_tiny_models,
    make_tiny_regression,
    sample_prior_sites,
)

pytestmark = pytest.mark.usefixtures("float64")

MODELS = make_tiny_models() | {"regression": make_tiny_regression()}
VALUES = np.array([[-0.9, -0.6], [-0.6, -0.8], [0.8, 0.5], [0.3, 0.4], [1.4, -0.2]])
WEIGHTS = np.array([2, 1, 3, 1, 2])


@pytest.mark.parametrize("name", ["gaussian-link", "bernstein", "regression"])
def test_growing_the_truncations_preserves_the_density(name):
    model = MODELS[name]
    cells = Cells.from_bounds(
        VALUES, VALUES, design=make_tiny_design() if name == "regression" else None
    )
    larger = model.prior.replace_sizes({part: size + 3 for part, size in model.prior.sizes.items()})
    sampler = model.make_sampler()

    @jax.jit
    def compute_log_densities(key, cells):
        sites = sample_prior_sites(model, key, data=cells)
        grown = truncation.grow(sites, model.prior, larger)
        joints = sampler.make_joint(sites, cells), type(sampler)(larger).make_joint(grown, cells)
        return [joint.log_prob(VALUES) for joint in joints], grown["margin_sticks"]

    (before, after), sticks = compute_log_densities(jax.random.key(0), cells)
    assert sticks.shape == (2, model.prior.sizes.get("margins", 3) + 2)
    np.testing.assert_allclose(after, before, rtol=1e-9)


@pytest.mark.parametrize("posterior", ["cut", "joint"])
def test_only_under_the_cut_is_a_margin_independent_of_the_other_columns(posterior):
    sampler = MODELS["bernstein"].make_sampler(posterior)

    @jax.jit
    def run_chain(values):
        cells = Cells.from_data(values)
        start = sampler.start(make_key(0), Cells.from_data(VALUES), 0)
        state = sampler.make_state(make_key(1), start.z | {"values": values}, cells)
        state = jax.lax.fori_loop(0, 30, lambda _, s: sampler.step(s.rng_key, s, cells)[0], state)
        return state.parameters["margin_means"], start.parameters["margin_means"]

    (first, start), (second, _) = run_chain(VALUES), run_chain(VALUES * [1, -1])
    assert (first != start).all()
    assert (first[1] != second[1]).all()
    assert np.array_equal(first[0], second[0]) == (posterior == "cut")


@pytest.mark.parametrize("name", ["gaussian-link", "bernstein"])
def test_integer_weights_update_the_parameters_as_repeated_rows_do(name):
    sampler = MODELS[name].make_sampler()
    prior, indices = sampler.prior, np.repeat(np.arange(5), WEIGHTS)
    weighted = Cells.from_data(VALUES)._replace(weights=jnp.array(WEIGHTS, float))
    state = jax.jit(sampler.start)(make_key(0), weighted, 0)

    @jax.jit
    def update_parameters(rows, cells):
        coupling = make_margin_coupling(prior.link, state.parameters, rows, cells)
        sites, rows, info = update_margins(
            make_key(1),
            prior.margins,
            coupling,
            state.parameters,
            rows,
            cells.weights,
            state.tuning,
        )
        return update_mixture(prior.link, make_key(2), sites, rows, cells.weights)[0], info

    # Every call lists the repeats, with weight 0 if unused, so that it compiles once.
    def list_rows(weights):
        rows = jax.tree.map(lambda array: array[..., indices], state.rows)
        return rows, Cells.from_data(VALUES[indices])._replace(weights=jnp.array(weights, float))

    is_first = np.diff(indices, prepend=-1) > 0
    expected = update_parameters(*list_rows(np.ones(len(indices))))
    actual = update_parameters(*list_rows(WEIGHTS[indices] * is_first))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-7), actual, expected)
    unweighted = update_parameters(*list_rows(is_first))
    assert not np.allclose(unweighted[0]["link_sticks"], expected[0]["link_sticks"])
    assert not np.allclose(unweighted[1].acceptance_rate, expected[1].acceptance_rate)


def test_the_numpyro_model_counts_an_integer_weight_as_repeated_rows():
    model, indices = MODELS["gaussian-link"], np.repeat(np.arange(5), WEIGHTS)
    sites = jax.jit(lambda key: sample_prior_sites(model, key, shape=(5, 2)))(jax.random.key(0))

    @jax.jit
    def compute_log_density(indices, weights):
        rows = {"values": jnp.array(VALUES)[indices], "labels": sites["labels"][indices]}
        cells = Cells.from_data(rows["values"])._replace(weights=weights)
        return log_density(model.numpyro_model, (cells,), {}, sites | rows)[0]

    expected = compute_log_density(indices, np.ones(len(indices)))
    assert compute_log_density(np.arange(5), 1.0 * WEIGHTS) == pytest.approx(float(expected))
