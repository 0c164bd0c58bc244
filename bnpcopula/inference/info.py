"""What a transition reports about each of its updates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

PREFIX = "sample_stats/"
"""Marks the statistics among the arrays of a kept draw."""


class UpdateInfo(NamedTuple):
    """The outcome of one update, as scalars or with an axis of columns.

    Attributes:
        acceptance_rate: the Metropolis acceptance probability, or the fraction of proposals that
            were accepted. It is 1 for a Gibbs update, and NaN if the update did not run.
        jump_distance: the mean squared change of the coordinates. A discrete coordinate that
            changes counts as 1.
        step_size: the leapfrog step size, or None if the update is not HMC.
    """

    acceptance_rate: Array
    jump_distance: Array
    step_size: Array | None = None

    @classmethod
    def from_outcome(cls, acceptance_rate: ArrayLike, jump_distance: ArrayLike) -> UpdateInfo:
        """Return the record of an update that has no step size, with float fields."""
        return cls(jnp.asarray(acceptance_rate, float), jnp.asarray(jump_distance, float))

    @classmethod
    def from_skipped_update(cls) -> UpdateInfo:
        """Return the record of an update that did not run, with NaN fields."""
        return cls.from_outcome(jnp.nan, jnp.nan)


Info = dict[str, UpdateInfo]
"""The outcome of each update of a sweep, by the update's name."""


def average_infos(stacked: Info) -> Info:
    """Return the mean, over the first axis, of the repetitions in which each update ran."""
    return jax.tree.map(lambda array: jnp.nanmean(array, axis=0), stacked)


def flatten_info(info: Info) -> dict[str, Array]:
    """Return one array for each statistic, named `PREFIX` + `<update>_<statistic>`."""
    return {
        f"{PREFIX}{update}_{statistic}": value
        for update, outcome in info.items()
        for statistic, value in outcome._asdict().items()
        if value is not None
    }


def split_sample_stats[Value](draws: dict[str, Value]) -> tuple[dict[str, Value], dict[str, Value]]:
    """Return the sites among `draws`, and the statistics without their prefix."""
    sites = {name: array for name, array in draws.items() if not name.startswith(PREFIX)}
    stats = {name.removeprefix(PREFIX): draws[name] for name in draws if name not in sites}
    return sites, stats
