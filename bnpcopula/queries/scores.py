"""The compiled loops of the Rosenblatt transform, on the working scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bnpcopula.distributions.conditioning import ConditioningState, LogCdfAndPdf
from bnpcopula.distributions.margins import Scores, invert
from bnpcopula.numerics.compute import compile_function
from bnpcopula.queries.evaluator import Evaluator


@compile_function()
def compute_sequential_scores(
    evaluator: Evaluator, x: Float[Array, "dim obs"]
) -> tuple[Scores, Scores]:
    """Return each cell's normal score given the earlier cells of its row.

    The first result is under the posterior predictive, and the second under each draw.
    """

    def evaluate_draw(position: Array) -> LogCdfAndPdf:
        conditional = evaluator.get_conditional(position)

        def step(state: ConditioningState, column: Array) -> tuple[ConditioningState, LogCdfAndPdf]:
            return conditional.condition_on_column(
                state, column, x[column]
            ), conditional.evaluate_column(state, column, x[column])

        return jax.lax.scan(step, conditional.start(x.shape[1]), jnp.arange(len(x)))[1]

    evaluations = evaluator.map_draws(evaluate_draw)
    return evaluations.pool_draws().scores(), evaluations.scores()


@compile_function()
def invert_sequential_scores(
    evaluator: Evaluator, scores: Float[Array, "dim obs"], limits: Float[Array, "dim 2"]
) -> Float[Array, "dim obs"]:
    """Return the rows that have the sequential `scores` under the posterior predictive."""
    positions = jnp.arange(evaluator.count)

    def step(states: ConditioningState, column: Array) -> tuple[ConditioningState, Array]:
        def compute_pooled_scores(x: Array) -> Scores:
            evaluations = jax.lax.map(
                lambda p: evaluator.get_conditional(p[0]).evaluate_column(p[1], column, x),
                (positions, states),
            )
            return evaluations.pool_draws().scores()

        low, high = limits[column]
        start = scores[column].clip(low + 1e-3, high - 1e-3)  # on a limit, the score is infinite
        x = invert(compute_pooled_scores, scores[column], low, high, start)
        return jax.lax.map(
            lambda p: evaluator.get_conditional(p[0]).condition_on_column(p[1], column, x),
            (positions, states),
        ), x

    states = jax.lax.map(
        lambda position: evaluator.get_conditional(position).start(scores.shape[1]), positions
    )
    return jax.lax.scan(step, states, jnp.arange(len(scores)))[1]
