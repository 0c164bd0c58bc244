"""Updates of the labels, and of the latent values inside the cells' intervals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from bnpcopula.data.cells import WIDE, Cells, find_finite_intervals
from bnpcopula.distributions import Joint, Link, NoMargin
from bnpcopula.distributions.link import ColumnConditional
from bnpcopula.distributions.margins import (
    AnyMargin,
    Scores,
    compute_column_scores,
    compute_row_scores,
)
from bnpcopula.inference.info import Info, UpdateInfo
from bnpcopula.numerics import draws
from bnpcopula.numerics.chunks import RowChunk, map_rows
from bnpcopula.numerics.compute import compile_function
from bnpcopula.numerics.stacking import replace_column, select_column

_NARROW_WIDTH = 0.1
_BURN_IN_UPDATES = 300


class Rows(NamedTuple):
    """A chain's state for each row. `scores` holds the scores of `values` under the margins."""

    values: Float[Array, "dim obs"]
    scores: Scores
    labels: Int[Array, " obs"]


def draw_labels(
    key: PRNGKeyArray,
    link: Link,
    scores: Float[Array, "dim obs"],
    mirror: Int[Array, " obs"] | None = None,
) -> Int[Array, " obs"]:
    """Return a draw of each row's component, over-relaxed against the labels `mirror` if given."""

    def draw(chunk: RowChunk) -> Array:
        logits = link.log_responsibilities(chunk.slice(scores))
        return draws.sample_categorical(
            jax.random.fold_in(key, chunk.number), logits, chunk.slice(mirror)
        )

    return map_rows(draw, scores.shape[1])


def step_random_walk(
    key: PRNGKeyArray,
    conditional: ColumnConditional,
    margin: AnyMargin,
    values: Float[Array, " obs"],
    scores: Scores,
    lower: Float[Array, " obs"],
    upper: Float[Array, " obs"],
) -> tuple[Float[Array, " obs"], Scores]:
    """Return one column's values and scores after a Metropolis step for each of its cells.

    The step conditions on the other columns and the labels. A cell no wider than `WIDE` has a
    uniform proposal in its interval. A wider cell has a random-walk proposal, whose step size is
    log-uniform from 0.01 to 4.
    """
    key_proposal, key_size, key_accept = jax.random.split(key, 3)
    uniform = jax.random.uniform(key_proposal, values.shape)
    step_size = 0.01 * 400 ** jax.random.uniform(key_size)
    width = upper - lower
    proposal = jnp.where(
        width > WIDE, values + step_size * (2 * uniform - 1), lower + uniform * width
    )
    proposed_scores = compute_row_scores(margin, proposal)
    log_ratio = conditional.log_likelihood(proposed_scores) - conditional.log_likelihood(scores)
    is_accepted = draws.accept(key_accept, log_ratio) & (lower <= proposal) & (proposal <= upper)
    return draws.choose(is_accepted, (proposal, proposed_scores), (values, scores))


def step_independence_sampler(
    key: PRNGKeyArray,
    joint: Joint,
    current_values: Float[Array, "dim obs"],
    scores: Scores,
    lower: Float[Array, "dim obs"],
    upper: Float[Array, "dim obs"],
) -> Rows:
    """Return the rows after an independence Metropolis-Hastings step for their wide cells.

    A random subset of each row's cells wider than `WIDE` is proposed from their margins, truncated
    to their intervals. The row is accepted with its label summed out, and then draws a new label,
    so that a missing value can move between distant clusters.
    """
    key_subset, key_proposal, key_accept, key_labels = jax.random.split(key, 4)
    link_marginals = joint.link.marginals() if isinstance(joint.margins, NoMargin) else None
    is_wide = upper - lower > WIDE
    # The wide cell with the highest priority is always proposed, and so is any other whose
    # priority reaches a random threshold.
    priority = draws.sample_open_uniform(
        key_subset, (len(current_values) + 1, current_values.shape[1])
    )
    threshold, priority = priority[0], jnp.where(is_wide, priority[1:], 0)
    is_proposed = is_wide & (priority >= jnp.minimum(threshold, priority.max(axis=0)))

    def propose(index: Array) -> tuple[Array, Scores, Array]:
        stacked: Any = (
            joint.margins,
            link_marginals,
            is_proposed,
            current_values,
            scores,
            lower,
            upper,
        )
        margin, link_marginal, is_cell_proposed, column_values, column_scores, *bounds = (
            select_column(stacked, index)
        )

        def sample_proposal() -> tuple[Array, Scores, Array]:
            drawn = (link_marginal or margin).sample_within(
                jax.random.fold_in(key_proposal, index), *bounds
            )
            proposed_values = jnp.where(is_cell_proposed, drawn, column_values)
            proposed_scores = margin.scores(proposed_values)
            before, after = (
                map(link_marginal.scores, (column_values, proposed_values))
                if link_marginal
                else (column_scores, proposed_scores)
            )
            log_ratio = (
                proposed_scores.log_jacobian
                - column_scores.log_jacobian
                + before.log_density
                - after.log_density
            )
            return proposed_values, proposed_scores, log_ratio

        return jax.lax.cond(
            is_cell_proposed.any(),
            sample_proposal,
            lambda: (column_values, column_scores, jnp.zeros_like(column_values)),
        )

    proposed_values, proposed_scores, log_ratios = jax.lax.map(
        propose, jnp.arange(len(current_values))
    )
    after, before = jax.lax.map(
        joint.link.log_responsibilities, jnp.stack([proposed_scores.value, scores.value])
    )
    link_log_ratio = jax.nn.logsumexp(after, axis=0) - jax.nn.logsumexp(before, axis=0)
    is_accepted = draws.accept(key_accept, link_log_ratio + log_ratios.sum(axis=0))
    values, scores, logits = draws.choose(
        is_accepted, (proposed_values, proposed_scores, after), (current_values, scores, before)
    )
    return Rows(values, scores, draws.sample_categorical(key_labels, logits))


def _summarise_proposals(before: ArrayLike, after: Array, is_proposed: Array) -> UpdateInfo:
    """Return the outcome of proposals for latent values, which moved if they were accepted."""
    acceptance_rate = (after != before).mean(where=is_proposed)
    return UpdateInfo.from_outcome(acceptance_rate, ((after - before) ** 2).mean(where=is_proposed))


def update_wide_rows(
    key: PRNGKeyArray, joint: Joint, rows: Rows, cells: Cells
) -> tuple[Rows, UpdateInfo]:
    """Apply `step_independence_sampler` to `cells.wide_rows`, and return the rows and outcome.

    If `cells.wide_rows` lists every row, the gather and the scatter are skipped.
    """
    indices, margins = cells.wide_rows, joint.margins
    arguments = rows.values, rows.scores, cells.lower, cells.upper
    if is_subset := len(indices) < len(rows.labels):
        margins = margins.take(indices)
        arguments = jax.tree.map(lambda array: array[:, indices], arguments)

    def draw(chunk: RowChunk) -> Rows:
        subset = Joint(chunk.slice_margins(margins), joint.link)
        return step_independence_sampler(
            jax.random.fold_in(key, chunk.number), subset, *chunk.slice(arguments)
        )

    updated_rows = map_rows(draw, len(indices))
    values, _, lower, upper = arguments
    is_wide = (upper - lower > WIDE).any(axis=0) & (not is_subset or indices < len(rows.labels))
    info = _summarise_proposals(0, jnp.linalg.norm(updated_rows.values - values, axis=0), is_wide)
    if is_subset:
        updated_rows = jax.tree.map(
            lambda full, subset: full.at[..., indices].set(subset, mode="drop"), rows, updated_rows
        )
    return updated_rows, info


def update_values(key: PRNGKeyArray, joint: Joint, rows: Rows, cells: Cells) -> tuple[Rows, Info]:
    """Return the rows with updated latent values, and the outcome of each update.

    Each column is updated in turn, and then the rows that have a wide cell.
    """
    key_selection, key_random_walk, key_independence = jax.random.split(key, 3)

    def update_column(index: Array, rows: Rows) -> tuple[Rows, UpdateInfo]:
        conditional = joint.link.column_conditional(rows.scores.value, rows.labels, index)
        arguments = select_column(
            (joint.margins, rows.values, rows.scores, cells.lower, cells.upper), index
        )
        updated = step_random_walk(
            jax.random.fold_in(key_random_walk, index), conditional, *arguments
        )
        _, values, _, lower, upper = arguments
        info = _summarise_proposals(values, updated[0], lower < upper)
        return Rows(*replace_column(rows[:2], index, updated), rows.labels), info

    def update_if_selected(rows: Rows, index: Array) -> tuple[Rows, UpdateInfo]:
        skipped = UpdateInfo.from_skipped_update()
        return jax.lax.cond(
            is_selected[index], update_column, lambda _, rows: (rows, skipped), index, rows
        )

    # Latent values in very narrow cells have little effect, so their column is updated less often.
    width = jnp.minimum(cells.upper - cells.lower, 1).mean(axis=1, where=cells.weights > 0)
    is_selected = jax.random.bernoulli(key_selection, jnp.clip(width / _NARROW_WIDTH, 0.1, 1)) & (
        width > 0
    )
    info: Info = {}
    rows, info["latent_values"] = jax.lax.scan(
        update_if_selected, rows, jnp.arange(len(rows.values))
    )
    if len(cells.wide_rows):
        rows, info["wide_rows"] = update_wide_rows(key_independence, joint, rows, cells)
    return rows, info


def burn_in_rows(key: PRNGKeyArray, joint: Joint, cells: Cells, updates: int) -> Rows:
    """Return the rows after `updates` updates from initial values, under the fixed `joint`."""
    key_values, key_labels, key_updates = jax.random.split(key, 3)
    values = sample_initial_values(key_values, cells)
    scores = compute_column_scores(joint.margins, values)
    rows = Rows(values, scores, draw_labels(key_labels, joint.link, scores.value))

    def update(step: Array, rows: Rows) -> Rows:
        return update_values(jax.random.fold_in(key_updates, step), joint, rows, cells)[0]

    return jax.lax.fori_loop(0, updates, update, rows)


@compile_function()
def burn_in_latent_values(key: PRNGKeyArray, joint: Joint, cells: Cells) -> Float[Array, "dim obs"]:
    """Return latent values under the fixed `joint`, after `_BURN_IN_UPDATES` updates."""
    cells = cells._replace(wide_rows=jnp.arange(len(cells.weights)))  # to update every label
    return burn_in_rows(key, joint, cells, _BURN_IN_UPDATES).values


def sample_initial_values(key: PRNGKeyArray, cells: Cells) -> Float[Array, "dim obs"]:
    """Return a value inside every cell: uniform in a narrow one, and near 0 in a wide one."""
    lower, upper = cells.lower, cells.upper
    start, stop = find_finite_intervals(lower, upper, jnp)
    return jnp.clip(start + (stop - start) * jax.random.uniform(key, lower.shape), lower, upper)
