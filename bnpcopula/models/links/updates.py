"""The updates that the density sweep asks of a link, with the defaults that suit any link.

A link overrides one by registering a function for its prior's class. `update_link` receives the
cells and owns the labels, so a link can add a latent scale for each row or a factor for nominal
columns without a change to the sweep.
"""

from functools import singledispatch

import jax
from jaxtyping import Array, PRNGKeyArray

from bnpcopula.data.cells import Cells
from bnpcopula.inference import sticks
from bnpcopula.inference.info import Info, UpdateInfo
from bnpcopula.inference.latent import Rows, draw_labels
from bnpcopula.inference.prior import Sites
from bnpcopula.models.links.components import draw_components, sum_statistics
from bnpcopula.models.links.prior import LinkPrior
from bnpcopula.models.margins.updates import FixedLinkCoupling, MarginCoupling


@singledispatch
def update_link(
    prior: LinkPrior, key: PRNGKeyArray, sites: Sites, rows: Rows, cells: Cells
) -> tuple[Sites, Rows, Info]:
    """Return the link's sites and the labels updated given the scores, and the outcomes."""
    return update_mixture(prior, key, sites, rows, cells.weights)


@singledispatch
def make_margin_coupling(
    prior: LinkPrior, sites: Sites, rows: Rows, cells: Cells
) -> MarginCoupling:
    """Return the `MarginCoupling` through which the margins' updates use the link."""
    return FixedLinkCoupling(prior.make_link(sites, len(rows.values)), rows.labels, cells.weights)


def update_mixture(
    prior: LinkPrior, key: PRNGKeyArray, sites: Sites, rows: Rows, weights: Array
) -> tuple[Sites, Rows, Info]:
    """Update the concentration, the sticks, the components, their order and the labels.

    Returns the new sites, the rows with their new labels, and the outcomes. It uses the first five
    keys of `jax.random.split(key, 6)`, and leaves the last to its caller.
    """
    keys, scores, info = jax.random.split(key, 6), rows.scores.value, {}
    sums = sum_statistics(prior, scores, rows.labels, weights)
    counts = sums[:, 0]
    conditional = sticks.make_concentration_conditional(prior, sites["link_sticks"], counts)
    concentration = sticks.draw_gamma(keys[0], conditional)
    new_sticks, info["sticks"] = sticks.reflect_sticks(
        keys[1], counts, concentration, sites["link_sticks"]
    )
    sites = sites | {"link_concentration": concentration, "link_sticks": new_sticks}
    sites |= draw_components(prior, keys[2], sites, sums)
    sites, new_label_of = sticks.reorder(keys[3], prior, sites)
    relabelled = new_label_of[rows.labels]
    labels = draw_labels(keys[4], prior.make_link(sites, len(scores)), scores, relabelled)
    info["labels"] = UpdateInfo.from_outcome(1, (labels != relabelled).mean(where=weights > 0))
    return sites, rows._replace(labels=labels), info
