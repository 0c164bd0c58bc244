"""The sweep of a density model, which alone sets the order of its updates."""

import jax
from jaxtyping import Array, PRNGKeyArray

from bnpcopula.data.cells import WIDE, Cells
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.distributions import Joint, NormalLink
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.inference.info import Info, average_infos
from bnpcopula.inference.latent import Rows, update_values
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sampler import Sampler, State
from bnpcopula.models.density import start
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.links.updates import make_margin_coupling, update_link
from bnpcopula.models.margins.updates import (
    FixedLinkCoupling,
    MarginCoupling,
    update_margins,
)


class DensitySampler(Sampler[DensityPrior]):
    """The MCMC sampler of a `DensityPrior`."""

    first_warmup = 600
    first_thin = 4
    edges = 32

    @property
    def link_updates(self) -> int:
        """The number of link updates in a sweep.

        The link is cheaper to update than the margins, and mixes more slowly. Under the cut it must
        also re-equilibrate after each update of the margins.
        """
        return 1 if self.prior.margins is None else 8 if self.cut else 3

    def make_cells(self, table: Table, schema: TableSchema) -> Cells:
        """Return the cells of `table`."""
        return table.to_cells()

    def sample_initial_sites(self, key: PRNGKeyArray, cells: Cells, chain: Array) -> Sites:
        """Return a dispersed value for every site."""
        return start.sample_initial_sites(key, self.prior, cells)

    def make_joint(self, sites: Sites, cells: Cells) -> Joint:
        """Return the density of a row at the values in `sites`."""
        return self.prior.make_joint(sites, len(cells.lower))

    def count_hmc_updates(self, dim: int) -> int:
        """Return `dim`, since each column's margin has one HMC update."""
        return dim

    def compute_derived_sites(self, state: State, cells: Cells) -> Sites:
        """Return the number of link components that hold a row of positive weight."""
        counts = jax.ops.segment_sum(cells.weights, state.rows.labels, self.prior.link.size)
        return {"occupied_components": (counts > 0).sum()}

    def estimate_cost(self, cells: Cells) -> float:
        """Return the cost of a sweep, in approximate microseconds on one core."""
        (dim, row_count), prior = cells.lower.shape, self.prior
        component_cost = 1.5 + 0.03 * dim**2 + row_count * (1.5e-3 + 1e-4 * dim + 2e-5 * dim**2)
        link_cost = self.link_updates * prior.link.size * component_cost
        link_cost *= prior.link.relative_cost
        margin_cost = (
            0 if prior.margins is None else dim * prior.margins.size * (14 + 7e-3 * row_count)
        )
        wide_columns = int((cells.upper - cells.lower > WIDE).any(axis=1).sum())
        wide_cost = 0.04 * wide_columns * len(cells.wide_rows) * (prior.margins or prior.link).size
        return link_cost + margin_cost + wide_cost + 0.02 * dim * row_count

    def step(self, key: PRNGKeyArray, state: State, cells: Cells) -> tuple[State, Info]:
        """Return the state after one sweep, and the outcome of each update."""
        next_key, key_margins, key_uncoupled, key_link, key_values = jax.random.split(key, 5)
        _, sites, rows, uncoupled, tuning, _ = state
        prior, weights, info = self.prior, cells.weights, {}

        if prior.margins is not None and uncoupled is not None:
            independence = NormalLink.independence(len(rows.values))
            coupling: MarginCoupling = FixedLinkCoupling(independence, uncoupled.labels, weights)
            sites, uncoupled, info["margins"] = update_margins(
                key_margins, prior.margins, coupling, sites, uncoupled, weights, tuning
            )
            margins = self.make_joint(sites, cells).margins
            uncoupled, _ = update_values(
                key_uncoupled, Joint(margins, independence), uncoupled, cells
            )
            rows = rows._replace(scores=compute_column_scores(margins, rows.values))

        def step_link(carry: tuple[Sites, Rows], key: PRNGKeyArray) -> tuple[tuple, Info]:
            sites, rows, link_info = update_link(prior.link, key, *carry, cells)
            return (sites, rows), link_info

        link_keys = jax.random.split(key_link, self.link_updates)
        (sites, rows), link_infos = jax.lax.scan(step_link, (sites, rows), link_keys)
        if prior.margins is not None and uncoupled is None:
            coupling = make_margin_coupling(prior.link, sites, rows, cells)
            sites, rows, info["margins"] = update_margins(
                key_margins, prior.margins, coupling, sites, rows, weights, tuning
            )
        if prior.margins is not None:
            tuning = tuning.adapt_step_sizes(info["margins"].acceptance_rate)
        rows, values_info = update_values(key_values, self.make_joint(sites, cells), rows, cells)
        info |= average_infos(link_infos) | values_info
        return State(next_key, sites, rows, uncoupled, tuning), info
