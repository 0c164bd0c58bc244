"""The interface of a transition, which the chain runner and the NumPyro kernel call."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.distributions import Joint
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.errors import require_choice
from bnpcopula.inference.hmc import Tuning
from bnpcopula.inference.info import Info
from bnpcopula.inference.knots import compute_bin_edges
from bnpcopula.inference.latent import Rows, burn_in_rows
from bnpcopula.inference.prior import Prior, Sites

_RESUME_BURN_IN_UPDATES = 30


class State(NamedTuple):
    """The state of one chain.

    Under the cut posterior the margins condition only on `uncoupled`, a second copy of the rows
    whose latent values do not depend on the link. Under the joint posterior it is None. Only a
    variational fit has an `approximation`.
    """

    rng_key: PRNGKeyArray
    parameters: Sites
    rows: Rows
    uncoupled: Rows | None
    tuning: Tuning
    approximation: Any = None

    @property
    def z(self) -> Sites:
        """A value for every site of the NumPyro model, and the link's labels."""
        return self.parameters | {"values": self.rows.values.mT, "labels": self.rows.labels}


@dataclass(frozen=True)
class Kernel[AnyPrior: Prior](ABC):
    """A transition that the runner repeats. Being hashable, it is static under jit."""

    prior: AnyPrior

    first_warmup: ClassVar[int]
    first_thin: ClassVar[int]
    """The warm-up and thinning with which an automatic schedule first checks for convergence."""
    min_gpu_rows: ClassVar[float] = 100_000
    """The rows, summed over chains, below which a GPU spends its time on launching kernels."""

    @abstractmethod
    def make_cells(self, table: Table, schema: TableSchema) -> Cells:
        """Return the data of `step` for a table."""

    @abstractmethod
    def start(self, key: PRNGKeyArray, cells: Cells, chain: Array) -> State:
        """Return a dispersed initial state for the chain with index `chain`."""

    @abstractmethod
    def step(self, key: PRNGKeyArray, state: State, cells: Cells) -> tuple[State, Info]:
        """Return the next state, with the next `rng_key`, and the outcome of each update."""

    @abstractmethod
    def compute_derived_sites(self, state: State, cells: Cells) -> Sites:
        """Return what a draw records besides the parameters."""

    @abstractmethod
    def estimate_cost(self, cells: Cells) -> float:
        """Return the cost of a step from sizes alone. A unit is about a microsecond on a core."""


@dataclass(frozen=True)
class Sampler[AnyPrior: Prior](Kernel[AnyPrior]):
    """An MCMC kernel of a prior's joint or `cut` posterior, whose step is a sweep of every site."""

    cut: bool = False

    edges: ClassVar[int]

    @classmethod
    def from_prior(cls, prior: AnyPrior, posterior: str | None) -> Self:
        """Return the sampler of the "joint" `posterior`, which is the default, or the "cut" one."""
        require_choice("posterior", posterior, [None, "joint", "cut"])
        return cls(prior, posterior == "cut" and prior.has_margins)

    @abstractmethod
    def sample_initial_sites(self, key: PRNGKeyArray, cells: Cells, chain: Int[Array, ""]) -> Sites:
        """Return a dispersed value for everything in `State.z`."""

    @abstractmethod
    def make_joint(self, sites: Sites, cells: Cells) -> Joint:
        """Return the density of the rows."""

    @abstractmethod
    def count_hmc_updates(self, dim: int) -> int:
        """Return the number of step sizes to adapt."""

    def make_state(self, key: PRNGKeyArray, sites: Sites, cells: Cells, warmup: int = 0) -> State:
        """Return the state of a chain at `sites`, with `warmup` sweeps of warm-up remaining."""
        values = sites["values"].T
        # Weak types would make the first chunk compile separately from the later ones.
        parameters = {n: jnp.asarray(sites[n], jnp.result_type(sites[n])) for n in self.prior.axes}
        scores = compute_column_scores(self.make_joint(parameters, cells).margins, values)
        rows = Rows(values, scores, sites["labels"].astype(jnp.int32))
        uncoupled = rows._replace(labels=0 * rows.labels) if self.cut else None
        edges = jax.vmap(lambda column: compute_bin_edges(column, self.edges))(values)
        step_sizes = jnp.full(self.count_hmc_updates(len(values)), 0.1, float)
        tuning = Tuning(edges, step_sizes, jnp.asarray(warmup, int), jnp.zeros((), int))
        return State(key, parameters, rows, uncoupled, tuning)

    def start(
        self, key: PRNGKeyArray, cells: Cells, chain: Array, warmup: int = 0, **given: Array
    ) -> State:
        """Return a dispersed initial state, except that the `given` sites keep their values."""
        key_sites, key_chain = jax.random.split(key)
        sites = self.sample_initial_sites(key_sites, cells, chain) | given
        return self.make_state(key_chain, sites, cells, warmup)

    def resume(self, key: PRNGKeyArray, cells: Cells, parameters: Sites) -> State:
        """Return a state at `parameters`, with newly sampled latent values and labels."""
        key_rows, key_chain = jax.random.split(key)
        sites = {
            name: array.astype(float if array.dtype.kind == "f" else array.dtype)
            for name, array in parameters.items()
        }
        values, _, labels = burn_in_rows(
            key_rows, self.make_joint(sites, cells), cells, _RESUME_BURN_IN_UPDATES
        )
        return self.make_state(key_chain, sites | {"values": values.T, "labels": labels}, cells)
