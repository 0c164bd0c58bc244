"""The updates that a normal link registers in place of the defaults."""

import jax
from jaxtyping import Array, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.inference.info import Info, UpdateInfo
from bnpcopula.inference.latent import Rows
from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.normal.collapsed_margins import CollapsedCoupling
from bnpcopula.models.links.normal.prior import NormalLinkPrior
from bnpcopula.models.links.normal.split_merge import split_merge
from bnpcopula.models.links.updates import make_margin_coupling, update_link, update_mixture
from bnpcopula.numerics.batching import run_with_probability

_SPLIT_MERGE_RATE = 0.015
_MAX_CONCENTRATION = 15


@update_link.register
def _(
    prior: NormalLinkPrior, key: PRNGKeyArray, sites: Sites, rows: Rows, cells: Cells
) -> tuple[Sites, Rows, Info]:
    key_move = jax.random.split(key, 6)[-1]
    sites, rows, info = _run_split_merge_at_random(key_move, prior, sites, rows, cells.weights)
    sites, rows, mixture_info = update_mixture(prior, key, sites, rows, cells.weights)
    return sites, rows, {"split_merge": info} | mixture_info


@make_margin_coupling.register
def _(prior: NormalLinkPrior, sites: Sites, rows: Rows, cells: Cells) -> CollapsedCoupling:
    return CollapsedCoupling(prior, sites, rows.labels, cells.weights)


def _run_split_merge_at_random(
    key: PRNGKeyArray, prior: NormalLinkPrior, sites: Sites, rows: Rows, weights: Array
) -> tuple[Sites, Rows, UpdateInfo]:
    """Run split-merge with probability 0.015 x min(concentration, 15), if no row is weighted.

    The move helps most where components are many. It leaves the concentration unchanged, so its
    probability may depend on it. Survey weights define no likelihood of a partition.
    """
    key_selection, key_move = jax.random.split(key)
    probability = _SPLIT_MERGE_RATE * sites["link_concentration"].clip(max=_MAX_CONCENTRATION)
    return run_with_probability(
        key_selection,
        probability * ((weights == 1) | (weights == 0)).all(),
        lambda: split_merge(key_move, prior, sites, rows, weights),
        (sites, rows, UpdateInfo.from_skipped_update()),
    )
