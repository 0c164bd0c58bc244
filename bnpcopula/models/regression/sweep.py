"""The sweep of a regression, which alone sets the order of its updates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.data.design import Design
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.distributions import Joint, NormalLink
from bnpcopula.distributions.margins import Scores, compute_column_scores
from bnpcopula.errors import InputError
from bnpcopula.inference.hmc import Tuning
from bnpcopula.inference.info import Info, UpdateInfo
from bnpcopula.inference.knots import Knots
from bnpcopula.inference.latent import Rows, update_values
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sampler import Sampler, State
from bnpcopula.models.regression import continuous, start
from bnpcopula.models.regression.partitions import Response, ResponseState, draw_partitions
from bnpcopula.models.regression.prior import RegressionPrior
from bnpcopula.models.regression.symmetries import draw_symmetries
from bnpcopula.numerics.stacking import replace_column, select_column

_ANNEALING_SWEEPS = 200


def compute_copula_power(tuning: Tuning) -> Array:
    """Return the power of the copula in the margins' updates: 0 to 1 over early warm-up.

    A strong copula makes each response's tilts depend on the others', which would trap a chain in
    the first partitions that it finds.
    """
    rising = jnp.minimum(tuning.warmup_done / _ANNEALING_SWEEPS, 1)
    return jnp.where(tuning.warmup_left > 0, rising, 1)


def temper_link(link: NormalLink, power: ArrayLike) -> NormalLink:
    """Return the link of a Gaussian copula's density raised to `power`, up to a constant."""
    identity = jnp.eye(*link.event_shape)
    return NormalLink(link.log_weights, link.means, identity + power * (link.precisions - identity))


class RegressionSampler(Sampler[RegressionPrior]):
    """The MCMC sampler of a `RegressionPrior`."""

    first_warmup = 240
    first_thin = 1
    edges = 16
    min_gpu_rows = math.inf  # its nested loops and conditionals are slower on a GPU

    def make_cells(self, table: Table, schema: TableSchema) -> Cells:
        """Return the cells of `table`, after checking the number of groups that `apart` creates."""
        prior = self.prior
        assert table.levels is not None
        is_fixed = [name in prior.apart for name in prior.covariates] or [False]
        if (group_count := len(np.unique(table.levels * is_fixed, axis=0))) > prior.tensor.size:
            raise InputError(
                f"apart={list(prior.apart)} creates {group_count:,} groups, above "
                f"tensor.truncation={prior.tensor.size}: pass "
                f"tensor=TensorPrior(truncation={group_count}) or more."
            )
        level_counts = [len(covariate.levels) for covariate in schema.covariates] or [1]
        return table.to_cells(Design.from_levels(table.levels, level_counts, schema.limits))

    def sample_initial_sites(self, key: PRNGKeyArray, cells: Cells, chain: Array) -> Sites:
        """Return a dispersed value for every site."""
        return start.sample_initial_sites(key, self.prior, cells, chain)

    def resume(self, key: PRNGKeyArray, cells: Cells, parameters: Sites) -> State:
        """Return a state at `parameters`, in which the annealing of the copula is complete."""
        state = super().resume(key, cells, parameters)
        annealed = state.tuning.warmup_done + _ANNEALING_SWEEPS
        return state._replace(tuning=state.tuning._replace(warmup_done=annealed))

    def make_joint(self, sites: Sites, cells: Cells) -> Joint:
        """Return the density of the rows of `cells` at the values in `sites`."""
        design = cells.regressors
        groups = self.prior.find_groups(sites["partitions"], design).of_combination[:, design.rows]
        return self.prior.make_parameters(sites, design.limits).make_joint(groups)

    def count_hmc_updates(self, dim: int) -> int:
        """Return 2: one update of the margins, and one of the correlation matrix."""
        return 2

    def compute_derived_sites(self, state: State, cells: Cells) -> Sites:
        """Return each response's number of groups, and their codes."""
        groups = self.prior.find_groups(state.parameters["partitions"], cells.regressors)
        return {"groups": groups.used, "group_codes": groups.codes}

    def estimate_cost(self, cells: Cells) -> float:
        """Return the cost of a sweep, in approximate microseconds on one core."""
        dim, row_count = cells.lower.shape
        per_response = (
            2500 + 15 * self.prior.tensor.size + 0.025 * row_count * self.prior.atoms.size
        )
        return dim * (per_response + 0.1 * cells.regressors.combinations.size)

    def step(self, key: PRNGKeyArray, state: State, cells: Cells) -> tuple[State, Info]:
        """Return the state after one sweep, and the outcome of each update."""
        key, *keys = jax.random.split(key, 8)
        info: Info = {}
        _, sites, rows, uncoupled, tuning, _ = state
        prior, design = self.prior, cells.regressors
        margin_rows = rows if uncoupled is None else uncoupled
        link = prior.make_parameters(sites, design.limits).link
        link = temper_link(link, 0.0 if self.cut else compute_copula_power(tuning))

        knots = jax.vmap(Knots.from_values)(tuning.edges, margin_rows.values)
        sites, scores, info["partitions"] = self.update_partitions(
            keys[0], sites, link, margin_rows, knots, cells
        )
        groups = prior.find_groups(sites["partitions"], design)
        row_groups = groups.of_combination[:, design.rows]
        sites = draw_symmetries(keys[1], sites, groups.occupied)
        sites |= continuous.draw_precisions(keys[2], prior.tensor, sites["tilts"], groups.occupied)
        arguments = link, row_groups, margin_rows.values, scores, knots, cells, tuning.step_sizes[0]
        sites, scores, info["margins"] = continuous.draw_margins(keys[3], prior, sites, *arguments)
        margin_rows = margin_rows._replace(scores=scores)

        if uncoupled is None:
            rows = margin_rows
        else:
            margins = prior.make_parameters(sites, design.limits).make_joint(row_groups).margins
            uncoupled, _ = update_values(keys[4], Joint(margins, link), margin_rows, cells)
            rows = rows._replace(scores=compute_column_scores(margins, rows.values))
        sites, info["correlation"] = continuous.draw_correlation(
            keys[5], prior, sites, rows.scores.value, cells.weights, tuning.step_sizes[1]
        )
        joint = prior.make_parameters(sites, design.limits).make_joint(row_groups)
        rows, values_info = update_values(keys[6], joint, rows, cells)
        acceptance_rates = [info[name].acceptance_rate for name in ("margins", "correlation")]
        tuning = tuning.adapt_step_sizes(jnp.stack(acceptance_rates))
        return State(key, sites, rows, uncoupled, tuning), info | values_info

    def update_partitions(
        self,
        key: PRNGKeyArray,
        sites: Sites,
        link: NormalLink,
        rows: Rows,
        knots: Knots,
        cells: Cells,
    ) -> tuple[Sites, Scores, UpdateInfo]:
        """Update each response's partitions and tilts in turn, given the other responses' scores.

        Returns the new sites, the new scores, and the outcome for each response.
        """
        design = cells.regressors
        parameters = self.prior.make_parameters(sites, design.limits)
        stacked = parameters.log_base, parameters.atoms, sites["tilt_precisions"], rows.values

        def update_response(index: Array, states: ResponseState) -> ResponseState:
            conditional = link.column_conditional(states.scores.value, rows.labels, index)
            updated = draw_partitions(
                jax.random.fold_in(key, index),
                self.prior.make_partition_prior(design.exists),
                design,
                Response(
                    *select_column(stacked, index),
                    cells.weights,
                    select_column(knots, index),
                    conditional,
                ),
                select_column(states, index),
            )
            return replace_column(states, index, updated)

        current = ResponseState(sites["partitions"], sites["tilts"], rows.scores)
        blocks, tilts, scores = jax.lax.fori_loop(0, len(rows.values), update_response, current)
        # An accepted jump always draws new tilts, even if it keeps the partitions.
        is_accepted = (tilts != sites["tilts"]).any(axis=(1, 2))
        changed_fraction = (blocks != sites["partitions"]).sum(axis=(1, 2)) / design.exists.sum()
        info = UpdateInfo.from_outcome(is_accepted, changed_fraction)
        return sites | {"partitions": blocks, "tilts": tilts}, scores, info
