"""Structured stochastic variational inference (Hoffman and Blei, 2015) for the density models.

The link's factor is its Gibbs conditional at running sums of minibatch statistics, which is a
natural gradient step. The margins' factor is a normal in their unconstrained coordinates. Its
variances are those of known labels, and Adam moves its mean up the model's log density gradient.
Warm-up optimises; after it, each sweep is a draw from the approximation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.handlers import substitute
from numpyro.infer.util import potential_energy

from bnpcopula.data.cells import WIDE, Cells
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.distributions import Joint
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.inference import sticks
from bnpcopula.inference.info import Info
from bnpcopula.inference.latent import Rows, draw_labels, sample_initial_values, update_values
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sampler import Kernel, State
from bnpcopula.models.density import start
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.density.sweep import DensitySampler
from bnpcopula.models.links.components import draw_components, statistics, sum_statistics
from bnpcopula.models.margins import updates as margins

STEPS = 4000
_BATCH_ROWS = 1024
_START_ROWS = 16_384
_LINK_LEARNING_RATE = 0.2
_MARGIN_LEARNING_RATE = 0.02
_WIDE_UPDATES = 3
_ADAM = optax.scale_by_adam(b2=0.99)


class Approximation(NamedTuple):
    sums: Float[Array, "component statistic"]
    centre: Sites
    moments: optax.OptState


def _sample_minibatch(
    key: PRNGKeyArray, cells: Cells, size: int
) -> tuple[Int[Array, " batch"], Cells]:
    """Return the indices and the cells of `size` random rows, weighted to represent all rows.

    All the rows are returned if there are at most `size`.
    """
    row_count = len(cells.weights)
    indices = (
        jnp.arange(row_count)
        if row_count <= size
        else jax.random.randint(key, (size,), 0, row_count)
    )
    lower, upper, fraction = (
        cells.lower[:, indices],
        cells.upper[:, indices],
        len(indices) / row_count,
    )
    # Wide rows beyond `wide_capacity` skip the independence step until a later minibatch.
    wide_capacity = min(math.ceil(fraction * len(cells.wide_rows) * 1.5), len(indices))
    (wide_rows,) = jnp.nonzero(
        (upper - lower > WIDE).any(axis=0), size=wide_capacity, fill_value=len(indices)
    )
    return indices, Cells(lower, upper, wide_rows, cells.weights[indices] / fraction)


def _transform_to_sites(unconstrained: Sites) -> Sites:
    return {name: margins.TRANSFORMS[name](array) for name, array in unconstrained.items()}


@dataclass(frozen=True)
class VariationalOptimiser(Kernel[DensityPrior]):
    """An optimisation of `steps` steps. Its `State.rows` holds only the latent values."""

    steps: int = STEPS

    first_warmup = STEPS
    first_thin = 1

    def make_cells(self, table: Table, schema: TableSchema) -> Cells:
        """Return the cells of `table`."""
        return table.to_cells()

    def estimate_cost(self, cells: Cells) -> float:
        """Return the cost of a sweep, scaled by the fraction of the rows in a minibatch."""
        return DensitySampler(self.prior).estimate_cost(cells) * min(
            _BATCH_ROWS / len(cells.weights), 1
        )

    def compute_derived_sites(self, state: State, cells: Cells) -> Sites:
        """Return the number of components whose expected count is at least 0.5."""
        return {"occupied_components": (state.approximation.sums[:, 0] >= 0.5).sum()}

    def start(self, key: PRNGKeyArray, cells: Cells, chain: Array) -> State:
        """Return an initial state computed from at most `_START_ROWS` rows."""
        key_rows, key_sites, key_values, key_chain = jax.random.split(key, 4)
        _, batch = _sample_minibatch(key_rows, cells, _START_ROWS)
        sites = start.sample_initial_sites(key_sites, self.prior, batch, use_all_components=True)
        state = DensitySampler(self.prior).make_state(key_chain, sites, batch)
        rows = state.rows
        sums = sum_statistics(self.prior.link, rows.scores.value, rows.labels, batch.weights)
        centre = {
            name: transform.inv(state.parameters[name])
            for name, transform in margins.TRANSFORMS.items()
            if name in sites
        }
        rows = jax.tree.map(lambda array: array[..., :0], rows)
        return state._replace(
            rows=rows._replace(values=sample_initial_values(key_values, cells)),
            approximation=Approximation(sums, centre, _ADAM.init(centre)),
        )

    def step(self, key: PRNGKeyArray, state: State, cells: Cells) -> tuple[State, Info]:
        """Return the state after one draw and, in warm-up, one gradient step, and empty info."""
        key, key_link, key_margins, key_rows, key_values = jax.random.split(key, 5)
        (sums, centre, moments), tuning = state.approximation, state.tuning
        sites, sums = self._draw_link(key_link, state.parameters, sums)
        unconstrained = self._draw_margins(key_margins, centre, cells.weights.sum())
        sites |= _transform_to_sites(unconstrained)

        indices, batch = _sample_minibatch(key_rows, cells, _BATCH_ROWS)
        joint = self.prior.make_joint(sites, len(cells.lower))
        values, scores, _ = _update_rows(key_values, joint, state.rows.values[:, indices], batch)
        responsibilities = jax.nn.softmax(joint.link.log_responsibilities(scores.value), axis=0)
        batch_sums = (
            responsibilities @ (statistics(self.prior.link, scores.value) * batch.weights).T
        )

        # The learning rate is constant for half of the steps, and then decays to 0.
        decay = jnp.clip(2 - 2 * tuning.warmup_done / self.steps, 0, 1)
        rate = (tuning.warmup_left > 0) * decay**2
        sums += _LINK_LEARNING_RATE * rate * (batch_sums - sums)
        if centre:
            fixed_sites = {
                name: array for name, array in sites.items() if name not in unconstrained
            }
            model = substitute(self.prior.numpyro_model, fixed_sites | {"values": values.T})
            gradient = jax.grad(potential_energy, 3)(
                model, (batch,), {"sum_labels": True}, unconstrained
            )
            direction, moments = _ADAM.update(jax.tree.map(jnp.nan_to_num, gradient), moments)
            centre = optax.tree.add_scale(centre, -_MARGIN_LEARNING_RATE * rate, direction)
        rows = state.rows._replace(values=state.rows.values.at[:, indices].set(values))
        approximation = Approximation(sums, centre, moments)
        return State(key, sites, rows, None, tuning.count_sweep(), approximation), {}

    def _draw_link(self, key: PRNGKeyArray, sites: Sites, sums: Array) -> tuple[Sites, Array]:
        """Return a draw of the link's sites, and `sums`, both in order of decreasing count."""
        keys, link = jax.random.split(key, 3), self.prior.link
        order = jnp.argsort(-sums[:, 0])
        sites, sums = sites | {n: sites[n][order] for n in link.component_sites}, sums[order]
        conditional = sticks.make_concentration_conditional(link, sites["link_sticks"], sums[:, 0])
        sites["link_concentration"] = concentration = sticks.draw_gamma(keys[0], conditional)
        sites["link_sticks"] = sticks.draw_sticks(keys[1], sums[:, 0], concentration)
        return sites | draw_components(link, keys[2], sites, sums), sums

    def _draw_margins(self, key: PRNGKeyArray, centre: Sites, total_weight: Array) -> Sites:
        """Return a draw of the margins' unconstrained sites from the normal around `centre`."""
        if (prior := self.prior.margins) is None:
            return {}

        def compute_column_mass(column_sites: Sites) -> Sites:
            return margins.compute_mass(
                prior,
                column_sites,
                total_weight * jnp.exp(margins.make_margin(prior, column_sites).log_weights),
            )

        masses, noise = (
            jax.vmap(compute_column_mass)(_transform_to_sites(centre)),
            optax.tree.random_like(key, centre),
        )
        return {name: centre[name] + noise[name] / jnp.sqrt(masses[name]) for name in centre}


def _update_rows(key: PRNGKeyArray, joint: Joint, values: Array, batch: Cells) -> Rows:
    """Return a minibatch's rows, after new labels and updates that start at `values`."""
    key_labels, key_updates = jax.random.split(key)
    scores = compute_column_scores(joint.margins, values)
    return jax.lax.fori_loop(
        0,
        _WIDE_UPDATES if len(batch.wide_rows) else 1,
        lambda i, rows: update_values(jax.random.fold_in(key_updates, i), joint, rows, batch)[0],
        Rows(values, scores, draw_labels(key_labels, joint.link, scores.value)),
    )
