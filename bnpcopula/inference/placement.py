"""The devices, the precision and the parallel layout of the chains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bnpcopula.data.cells import Cells, get_padded_row_count
from bnpcopula.errors import InputError, require_choice
from bnpcopula.inference.sampler import State
from bnpcopula.numerics.compute import map_in_threads


@dataclass(frozen=True)
class Placement:
    """The options `device`, `precision` and `parallel` of `fit`."""

    device: str | None = None
    precision: str = "float64"
    parallel: str | None = None

    def __post_init__(self) -> None:
        require_choice("device", self.device, [None, "cpu", "gpu"])
        require_choice("precision", self.precision, ["float64", "float32"])
        require_choice("parallel", self.parallel, [None, "threads", "vectorised", "rows"])

    @cached_property
    def devices(self) -> list:
        """The devices that the chains use: one, or those of all hosts if the rows are sharded."""
        try:
            if self.parallel == "rows":
                return jax.devices(self.device)
            return jax.local_devices(backend=self.device)[:1]
        except RuntimeError as error:
            hint = "For an NVIDIA GPU, install bnpcopula with its `cuda` extra."
            raise InputError(f"device is {self.device!r}, but JAX finds none. {hint}") from error

    @property
    def layout(self) -> str:
        return self.parallel or ("threads" if self.devices[0].platform == "cpu" else "vectorised")

    def prefer_cpu(self) -> Placement:
        """Return this placement on the CPU, unless it names a device or a layout."""
        if self.device or self.parallel or self.layout == "threads":
            return self
        try:
            jax.local_devices(backend="cpu")
        except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
            return self
        return replace(self, device="cpu")

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("rows",))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Return a context manager that applies this placement's thread-local JAX settings."""
        local_device = next(
            device for device in self.devices if device.process_index == jax.process_index()
        )
        mesh = nullcontext() if self.layout == "threads" else jax.set_mesh(self._mesh)
        with jax.enable_x64(self.precision == "float64"), jax.default_device(local_device), mesh:
            yield

    def map(self, function: Callable[..., Any], *sequences: Sequence) -> list:
        """Return `function` applied to each unit of `sequences`, under this placement.

        A unit is one chain, or all the chains if they are vectorised.
        """

        def call(arguments: tuple) -> Any:
            with self.activate():
                return function(*arguments)

        units = zip(*sequences, strict=True)
        return map_in_threads(call, units) if self.layout == "threads" else list(map(call, units))

    def _put_on_mesh[Tree](self, tree: Tree, is_sharded: bool) -> Tree:
        def put(array: Any) -> jax.Array:
            axes = [None] * (np.ndim(array) - 1) + ["rows"] if is_sharded else []
            return jax.device_put(array, NamedSharding(self._mesh, PartitionSpec(*axes)))

        return jax.tree.map(put, tree)

    def put_cells(self, tables: Sequence[Cells], chains: int, may_pad: bool) -> list[Cells]:
        """Return the cells of each unit of `map`, transferred to its devices.

        If `may_pad`, a table is padded to share compiled code, and vectorised tables to one size.
        """
        if may_pad and self.layout != "rows":
            counts = [len(cells.weights) for cells in tables]
            if self.layout == "vectorised":
                counts = [max(counts)] * len(counts)
            tables = [
                cells.pad_rows(get_padded_row_count(count))
                for cells, count in zip(tables, counts, strict=True)
            ]
        with self.activate():
            if self.layout == "vectorised":
                return [jax.device_put(Cells.stack(tables))]
            device_tables = map(
                jax.device_put if self.layout == "threads" else self._shard_cells, tables
            )
            return [cells for cells in device_tables for _ in range(chains)]

    def _shard_cells(self, cells: Cells) -> Cells:
        cells = cells.pad_for_shards(len(self.devices))
        design = cells.design and self._put_on_mesh(cells.design, False)._replace(
            rows=self._put_on_mesh(cells.design.rows, True)
        )
        return self._put_on_mesh(cells._replace(design=None), True)._replace(design=design)

    def shard_state(self, state: State) -> State:
        """Return `state` with its rows sharded like the cells, if the layout is "rows"."""
        if self.layout != "rows":
            return state
        rows, uncoupled = self._put_on_mesh((state.rows, state.uncoupled), True)
        replicated = self._put_on_mesh(state._replace(rows=None, uncoupled=None), False)  # type: ignore[arg-type]
        return replicated._replace(rows=rows, uncoupled=uncoupled)
