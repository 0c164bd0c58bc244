"""Growing a prior's truncations without changing the density that a chain holds."""

import jax.numpy as jnp

from bnpcopula.inference.prior import Draws, Prior, Sites


def choose_next_sizes(requested: Prior, current: Prior, draws: Draws) -> dict[str, int]:
    """Return the next size of each part that is too small, unless `requested` sets its size."""
    return {
        name: min(size for size in part.truncation_sizes if size > part.size)
        for name, part in current.parts.items()
        if requested.parts[name].truncation is None
        and part.size < part.truncation_sizes[-1]
        and part.check_truncation(draws)
    }


def grow(parameters: Sites, old_prior: Prior, new_prior: Prior) -> Sites:
    """Return `parameters` padded from the truncations of `old_prior` to those of `new_prior`.

    The last component, or the last group, is copied. The copies of a component share its weight.
    """
    added_sizes = {
        part.prefix: new_prior.parts[name].size - part.size
        for name, part in old_prior.parts.items()
    }
    sites = {}
    for site, axes in old_prior.axes.items():
        widths = [(0, added_sizes.get(axis.partition("_")[0], 0)) for axis in axes]
        if site.endswith("_sticks"):
            sites[site] = jnp.pad(parameters[site], widths, constant_values=0.2)
        else:
            sites[site] = jnp.pad(parameters[site], widths or 0, mode="edge")
    return sites
