"""A fit's posterior draws, as an argument of compiled queries."""

from abc import ABC, abstractmethod
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Int

from bnpcopula.distributions.conditioning import CovariateMixture
from bnpcopula.inference.info import split_sample_stats
from bnpcopula.inference.prior import Draws, Sites

STATIC = {"static": True}


def put_on_device(draws: Draws, is_on_cpu: bool = False) -> Sites:
    """Return the sites of `draws` on the device, in float64, with the chains concatenated.

    If `is_on_cpu` they are committed to the CPU, so every program that takes them runs there.
    """
    joined = {
        name: np.concatenate(array, dtype=float if array.dtype.kind == "f" else None)
        for name, array in split_sample_stats(draws)[0].items()
    }
    with jax.enable_x64(True):
        return jax.device_put(joined, jax.local_devices(backend="cpu")[0] if is_on_cpu else None)


class Source(ABC):
    """A pytree of posterior draws of the density of a row."""

    @abstractmethod
    def get_mixture(
        self, draw: Int[Array, ""], columns: Int[Array, " selected"] | None
    ) -> CovariateMixture:
        """Return the density of `columns`, or of all columns if None, in the draw `draw`."""

    def get_merged_mixture(
        self, draw: Int[Array, ""], column: Int[Array, " 1"]
    ) -> CovariateMixture:
        """Return the density of one `column`, for queries that do not need its separate parts."""
        return self.get_mixture(draw, column)

    @property
    def parts(self) -> int:
        """The number of parts in each `CovariateMixture`."""
        return 1

    def take(self, rows: np.ndarray) -> Self:
        """Return the source for some `rows` of a query, whose densities may differ."""
        return self
