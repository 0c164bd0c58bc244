"""The chains of one or several tables, advanced by compiled chunks of sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt

from bnpcopula.data.cells import Cells
from bnpcopula.inference import truncation
from bnpcopula.inference.info import flatten_info
from bnpcopula.inference.placement import Placement
from bnpcopula.inference.prior import Draws, Prior, Sites
from bnpcopula.inference.sampler import Kernel, Sampler, State
from bnpcopula.numerics.compute import compile_function
from bnpcopula.numerics.keys import make_key_from_words

_MAX_CHUNK_DRAWS = 50
_CHUNK_COST = 400_000
_ACCELERATOR_SPEEDUP = 50
"""The assumed speed of an accelerator relative to one CPU core."""


class ChainOrigin(NamedTuple):
    """A chain's initialisation. Chains with equal `seed` and `superchain` start at one point."""

    seed: UInt[Array, " 2"]
    chain: Array
    superchain: Array
    parameters: Sites | None


def _vectorise_if_stacked(
    function: Callable[[Cells, Any], Any], is_stacked: bool
) -> Callable[[Cells, Any], Any]:
    """Return `function` of one chain, mapped over the axes (table, chain) if `is_stacked`."""
    return jax.vmap(jax.vmap(function, (None, 0))) if is_stacked else function


@compile_function("sampler", "stacked")
def _initialise_states(sampler: Kernel, stacked: bool, cells: Cells, origin: ChainOrigin) -> State:
    def start(cells: Cells, origin: ChainOrigin) -> State:
        key = jax.random.fold_in(make_key_from_words(origin.seed), origin.superchain)
        if origin.parameters is None:
            state = sampler.start(key, cells, origin.superchain)
        else:
            assert isinstance(sampler, Sampler)
            state = sampler.resume(key, cells, origin.parameters)
        return state._replace(rng_key=jax.random.fold_in(state.rng_key, origin.chain))

    return _vectorise_if_stacked(start, stacked)(cells, origin)


@compile_function("sampler", "stacked")
def advance(
    sampler: Kernel, stacked: bool, cells: Cells, state: State, sweeps: Array, kept_indices: Array
) -> tuple[State, Sites]:
    """Run `sweeps` sweeps, and return the final state and the recorded draws.

    A draw holds the parameters, the derived sites and the sampler statistics. One is recorded after
    each sweep whose index is in `kept_indices`.
    """

    def run(cells: Cells, state: State) -> tuple[State, Sites]:
        def step_and_record(state: State) -> tuple[State, Sites]:
            state, info = sampler.step(state.rng_key, state, cells)
            return state, state.parameters | sampler.compute_derived_sites(
                state, cells
            ) | flatten_info(info)

        # Tracing a sweep takes seconds, so one trace serves for its shapes and for the loop.
        step_and_record = jax.jit(step_and_record, inline=True)

        def step(sweep_index: Array, carry: tuple[State, Sites]) -> tuple[State, Sites]:
            state, draw = step_and_record(carry[0])
            # A slot is overwritten until its sweep has run. Later sweeps write to an extra slot.
            slot = (kept_indices < sweep_index).sum()
            return state, jax.tree.map(
                lambda buffer, value: buffer.at[slot].set(value), carry[1], draw
            )

        shapes = step_and_record.eval_shape(state)[1]
        empty_buffers = jax.tree.map(
            lambda a: jnp.zeros((len(kept_indices) + 1, *a.shape), a.dtype), shapes
        )
        return jax.lax.fori_loop(0, sweeps, step, (state, empty_buffers))

    return _vectorise_if_stacked(run, stacked)(cells, state)


class Chains:
    """`count` chains for each table. The draws depend on `seed`, not on thread scheduling.

    Table t uses the seed `seed` + t. If `superchains` is set, it is the number of distinct initial
    points. A chain starts at a dispersed point or, if `start` is given, at the last draw of one of
    its chains.
    """

    def __init__(
        self,
        sampler: Kernel,
        tables: Sequence[Cells],
        count: int,
        seed: int,
        placement: Placement = Placement(),  # noqa: B008
        superchains: int | None = None,
        start: Draws | None = None,
    ) -> None:
        sized_prior = sampler.prior.replace_sizes(sampler.prior.sizes)
        self.sampler, self.placement = replace(sampler, prior=sized_prior), placement
        self._tables, self._count = tables, count
        self.stacked = placement.layout == "vectorised"
        # A variational fit samples its minibatches from all the rows, so it takes no padding.
        self.cells = placement.put_cells(tables, count, may_pad=isinstance(sampler, Sampler))

        def make_origin(table: int, chain: int) -> ChainOrigin:
            superchain = chain % (superchains or count)
            last_draw = start and {
                name: start[name][superchain % len(start[name]), -1] for name in sized_prior.axes
            }
            words = np.array(divmod(seed + table, 2**32)[::-1], np.uint32)
            return ChainOrigin(words, np.int32(chain), np.int32(superchain), last_draw)  # type: ignore[arg-type]

        origins = [make_origin(table, chain) for table, chain in np.ndindex(len(tables), count)]
        if self.stacked:
            shape = len(tables), count
            origins = [jax.tree.map(lambda *a: np.reshape(a, shape + np.shape(a[0])), *origins)]
        self.states: list[State] = placement.map(
            lambda *arguments: placement.shard_state(
                _initialise_states(self.sampler, self.stacked, *arguments)
            ),
            self.cells,
            origins,
        )

    @property
    def prior(self) -> Prior:
        return self.sampler.prior

    @property
    def sweep_cost(self) -> float:
        """The cost of one sweep, in the units of the iteration budget."""
        cost = max(map(self.sampler.estimate_cost, self._tables))
        is_cpu = self.placement.devices[0].platform == "cpu"
        return cost if is_cpu else max(cost * self._count / _ACCELERATOR_SPEEDUP, min(cost, 1000))

    def grow(self, sizes: dict[str, int]) -> None:
        """Increase the truncations of the prior to `sizes`, and pad the states to match."""
        old_prior, self.sampler = (
            self.prior,
            replace(self.sampler, prior=self.prior.replace_sizes(sizes)),
        )
        grow_sites = _vectorise_if_stacked(
            lambda _, sites: truncation.grow(sites, old_prior, self.prior), self.stacked
        )
        self.states = self.placement.map(
            lambda state: state._replace(parameters=grow_sites(None, state.parameters)),  # type: ignore[arg-type]
            self.states,
        )

    def set_warmup(self, sweeps: int) -> None:
        """Mark the next `sweeps` sweeps as warm-up, during which step sizes adapt."""

        def set_state_warmup(state: State) -> State:
            warmup_done = state.tuning.warmup_done
            warmup_left = np.full(warmup_done.shape, sweeps, warmup_done.dtype)
            return state._replace(tuning=state.tuning._replace(warmup_left=warmup_left))

        self.states = [set_state_warmup(state) for state in self.states]

    def run_chunk(self, done: int, total: int, thin: int) -> tuple[int, Draws]:
        """Run the next chunk of a phase of `total` sweeps, of which `done` are complete.

        Returns the number of sweeps run, and the draws at each `thin`-th sweep of the phase. The
        first axis of the draws holds the chains of all the tables.
        """
        sweeps = int(
            np.clip(_CHUNK_COST / self.sweep_cost, 1, min(_MAX_CHUNK_DRAWS * thin, total - done))
        )
        kept_indices = (-done - 1) % thin + thin * np.arange(_MAX_CHUNK_DRAWS)

        def reshape_by_chain(array: np.ndarray) -> np.ndarray:
            return np.concatenate(array) if self.stacked else array[None]

        def run(cells: Cells, state: State) -> tuple[State, Draws]:
            state = self.placement.shard_state(state)
            state, draws = advance(self.sampler, self.stacked, cells, state, sweeps, kept_indices)
            count = (kept_indices < sweeps).sum()
            return state, {n: reshape_by_chain(np.asarray(a))[:, :count] for n, a in draws.items()}

        states, draws = zip(*self.placement.map(run, self.cells, self.states), strict=True)
        self.states = list(states)
        return sweeps, concatenate(draws, axis=0)


def concatenate(parts: Sequence[Draws], axis: int = 1) -> Draws:
    """Return `parts` joined along `axis`, with NaN for sampler statistics that a part lacks."""

    def get_array(part: Draws, name: str) -> np.ndarray:
        if name in part:
            return part[name]
        shape, template = next(iter(part.values())).shape[:2], parts[-1][name]
        return np.full(shape + template.shape[2:], np.nan, template.dtype)

    return {name: np.concatenate([get_array(p, name) for p in parts], axis) for name in parts[-1]}
