"""Geweke's joint distribution test of full sweeps, with hyperpriors and every kind of cell.

Independent chains start from exact draws of the NumPyro model, and alternate a sweep with a new
draw of the data. A correct sweep leaves the model's joint distribution invariant.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnpcopula.data.cells import Cells
from bnpcopula.distributions import Joint
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.inference import sticks
from bnpcopula.inference.hmc import Tuning
from bnpcopula.models.links.normal import split_merge, updates
from bnpcopula.models.links.normal.collapsed_margins import CollapsedLikelihood
from bnpcopula.models.margins.updates import FixedComponentLikelihood
from bnpcopula.models.regression import moves, partitions
from bnpcopula.numerics import chunks
from bnpcopula.numerics.keys import make_key
from notebooks.diagonal_link import DiagonalCopula
from tests.support import (
    Z_LIMIT,
    compute_z_scores,
    estimate_mean,
    make_keys,
    make_tiny_design,
    make_tiny_models,
    make_tiny_regression,
    sample_prior_sites,
)

pytestmark = pytest.mark.usefixtures("float64")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)

MODELS = make_tiny_models() | {"regression": make_tiny_regression()}
MODELS["example-link"] = DiagonalCopula(truncation=3, margins=MODELS["bernstein"].margins)
KINDS = np.array(
    [
        ["exact", "rounded"],
        ["missing", "exact"],
        ["right", "left"],
        ["coarse", "missing"],
        ["rounded", "right"],
    ]
).T
LIMITS = np.array([[-1.0, 2.5], [-1.5, 0.8]])
CHAINS, STEPS = 1500, 20


def make_cells(name, values):
    """Return the cells that coarsen `values`, of shape (dim, obs), according to `KINDS`."""
    step = np.where(KINDS == "rounded", 0.45, 2.0)
    binned = np.isin(KINDS, ["rounded", "coarse"])
    lower = jnp.where(binned, jnp.floor(values / step) * step, values)
    upper = jnp.where(binned, lower + step, values)
    right, left = (KINDS == "right") & (values > -0.3), (KINDS == "left") & (values < 0.3)
    lower = jnp.where((KINDS == "missing") | left, -jnp.inf, jnp.where(right, -0.3, lower))
    upper = jnp.where((KINDS == "missing") | right, jnp.inf, jnp.where(left, 0.3, upper))
    if name == "regression":
        lower, upper = (jnp.clip(end, *LIMITS.T[..., None]) for end in (lower, upper))
    return Cells(lower, upper, jnp.arange(1, 5), jnp.ones(5), make_tiny_design(LIMITS))


def compute_statistics(sites, joint):
    """Return bounded functions of every site and of the rows' log densities."""
    scores, labels = compute_column_scores(joint.margins, sites["values"].T), sites["labels"]
    log_densities = joint.link.component_log_densities(scores.value)[labels, jnp.arange(5)]
    by_row = [log_densities, scores.value, scores.log_density, log_densities + scores.log_jacobian]
    by_row += [joint.link.log_weights[labels], labels[1:] == labels[0]]
    parts = [jnp.arctan(part / 2.0) for part in [sites[n] for n in sorted(sites)] + by_row]
    parts += [part**2 for part in parts]
    return jnp.concatenate([jnp.append(part.ravel(), part.mean()) for part in parts])


@functools.cache
def sample_joint_distribution(name):
    model, cells = MODELS[name], make_cells(name, np.zeros((2, 5)))

    def sample_sites(key):
        arguments = {"data": cells} if name == "regression" else {"shape": cells.shape}
        samples = {"labels": jnp.zeros(5, int)} | sample_prior_sites(model, key, **arguments)
        sites = {site: samples[site] for site in [*model.prior.axes, "values", "labels"]}
        sites = {s: a.astype(jnp.int32) if a.dtype.kind == "i" else a for s, a in sites.items()}
        return sites, compute_statistics(sites, model.make_sampler().make_joint(sites, cells))

    sites, samples = jax.lax.map(sample_sites, make_keys(40_000), batch_size=500)
    return jax.tree.map(lambda a: a[:CHAINS], sites), estimate_mean(samples[CHAINS:])


def add_padding_rows(sites, cells, count):
    """Return `sites` and `cells` with `count` more rows, which are points of zero weight."""

    def pad(array, value):
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count)], constant_values=value)

    sites = sites | {"values": pad(sites["values"].T, 0.7).T, "labels": pad(sites["labels"], 0)}
    lower, upper, weights = pad(cells.lower, 0.7), pad(cells.upper, 0.7), pad(cells.weights, 0)
    return sites, cells._replace(lower=lower, upper=upper, weights=weights)


def compute_max_z_score(name, padding_count=0, batch_size=None):
    sampler = MODELS[name].make_sampler()
    starts, expected = sample_joint_distribution(name)
    tuning = Tuning(jnp.tile(jnp.linspace(-3, 3, 5), (2, 1)), jnp.full(2, 0.25), 0, 0)

    def step(sites, key):
        key_sweep, key_data = jax.random.split(key)
        sites, cells = add_padding_rows(sites, make_cells(name, sites["values"].T), padding_count)
        state = sampler.make_state(key_sweep, sites, cells)._replace(tuning=tuning)
        sites = sampler.step(state.rng_key, state, cells)[0].z
        sites |= {site: sites[site][:5] for site in ("values", "labels")}
        joint = sampler.make_joint(sites, cells)
        new_values = Joint(joint.margins, joint.link, sites["labels"]).sample(key_data)
        return sites | {"values": new_values}, compute_statistics(sites, joint)

    def run_chain(start):
        return jax.lax.scan(step, *start)[1].mean(axis=0)

    means = jax.lax.map(
        run_chain, (starts, jax.random.split(make_key(1), (CHAINS, STEPS))), batch_size=batch_size
    )
    return compute_z_scores(estimate_mean(means), expected).max()


@pytest.fixture(autouse=True)
def move_settings(monkeypatch):
    monkeypatch.setattr(partitions, "_PROPOSALS", 2)
    monkeypatch.setattr(partitions, "_SCREEN_THRESHOLD", 0.0)  # so that screening rejects some
    monkeypatch.setattr(updates, "_SPLIT_MERGE_RATE", 0.4)


@pytest.mark.parametrize(
    "name",
    [
        "normal",
        *map(
            slow, ["gaussian-link", "bernstein", "bernstein-column", "regression", "example-link"]
        ),
    ],
)
def test_a_sweep_preserves_the_joint_distribution(name):
    assert compute_max_z_score(name) < Z_LIMIT


@pytest.mark.slow
def test_padded_vectorised_sweeps_in_overlapping_chunks_preserve_the_joint_distribution(
    monkeypatch,
):
    sample_joint_distribution("gaussian-link")
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 3)
    assert compute_max_z_score("gaussian-link", padding_count=2, batch_size=4) < Z_LIMIT


def swap_at_random(key, log_weights, concentration):
    return jax.random.permutation(key, len(log_weights))


def compute_ratio_without_link(self, current, proposed):
    return self.weights @ (proposed.log_density - current.log_density), None


def return_zero_evidence(prior, sites, moments):
    return 0.0


def compute_residuals_without_regression(self, products):
    return (products + self._prior_products)[:, self._index]


def propose_without_hastings_ratio(*arguments, original=moves.split_or_merge):
    return original(*arguments)[0], 0.0


@pytest.mark.parametrize(
    ("name", "module", "function", "broken"),
    [
        ("normal", sticks, "draw_order", swap_at_random),
        slow("normal", split_merge, "log_evidence", return_zero_evidence),
        slow(
            "gaussian-link",
            CollapsedLikelihood,
            "_compute_residuals",
            compute_residuals_without_regression,
        ),
        slow(
            "bernstein", FixedComponentLikelihood, "compute_log_ratio", compute_ratio_without_link
        ),
        slow("regression", moves, "split_or_merge", propose_without_hastings_ratio),
    ],
    ids=["label swaps", "split-merge", "collapsed margins", "margins", "partitions"],
)
def test_the_geweke_test_detects_a_broken_update(monkeypatch, name, module, function, broken):
    monkeypatch.setattr(module, function, broken)
    assert compute_max_z_score(name) > Z_LIMIT
