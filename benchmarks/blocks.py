"""Each update's share of a sweep, and the time of the label update over its hardware limit."""

from collections.abc import Callable

import jax
import numpy as np
from common import MODELS, parse_arguments, publish_table, time_call
from threadpoolctl import threadpool_limits

import bnpcopula as bnp
from bnpcopula.inference import latent
from bnpcopula.inference.sampler import State
from bnpcopula.models.links import components
from bnpcopula.models.links.updates import update_link
from bnpcopula.numerics.compute import compile_function
from bnpcopula.numerics.keys import make_key

ROWS, DIM, REPEATS = 10_000, 4, 200


def measure_peak_flops() -> float:
    """Return the FLOP/s of one core in a large float64 matrix product."""
    matrix = np.ones((2000, 2000))
    with threadpool_limits(1):
        return 2 * 2000**3 / min(time_call(lambda: matrix @ matrix)[0] for _ in range(3))


def measure_update_shares(name: str) -> dict:
    """Return the table row of the model `name`: its sweep time and each update's share of it."""
    model = getattr(bnp, name)()
    sampler = model.make_sampler()
    cells = model.cells(bnp.datasets.SkewNormalMixture(DIM).sample(ROWS).round(2))
    state = compile_function()(lambda: sampler.start(make_key(0), cells, 0, REPEATS))()

    def measure_seconds(update: Callable[[jax.Array, State, object], State]) -> float:
        """Return the seconds per call of `update`, starting from the last measured `state`."""
        nonlocal state

        @compile_function()
        def run_updates(state: State, cells: object) -> State:
            def step(i: jax.Array, state: State) -> State:
                return update(jax.random.fold_in(state.rng_key, i), state, cells)

            return jax.lax.fori_loop(0, REPEATS, step, state)

        state = jax.block_until_ready(run_updates(state, cells))
        return time_call(lambda: jax.block_until_ready(run_updates(state, cells)))[0] / REPEATS

    def step_link(key: jax.Array, state: State, cells: object) -> State:
        sites, rows, _ = update_link(model.link, key, state.parameters, state.rows, cells)
        return state._replace(parameters=sites, rows=rows)

    def step_labels(key: jax.Array, state: State, cells: object) -> State:
        rows, link = state.rows, sampler.make_joint(state.parameters, cells).link
        labels = latent.draw_labels(key, link, rows.scores.value, rows.labels)
        return state._replace(rows=rows._replace(labels=labels))

    def step_values(key: jax.Array, state: State, cells: object) -> State:
        joint = sampler.make_joint(state.parameters, cells)
        return state._replace(rows=latent.update_values(key, joint, state.rows, cells)[0])

    sweep_seconds = measure_seconds(
        lambda _, state, cells: sampler.step(state.rng_key, state, cells)[0]
    )
    label_seconds, update_count = measure_seconds(step_labels), sampler.link_updates
    parts = {
        "Labels": update_count * label_seconds,
        "Rest of the link": update_count * (measure_seconds(step_link) - label_seconds),
        "Latent values": measure_seconds(step_values),
    }
    parts["Margins"] = (sweep_seconds - sum(parts.values())) * bool(model.margins)
    statistic_count = len(components.statistics(model.link, state.rows.scores.value))
    limit_seconds = 2 * statistic_count * model.link.size * ROWS / measure_peak_flops()
    return (
        {"Model": name, "Sweep (ms)": f"{1e3 * sweep_seconds:.2f}"}
        | {
            part: f"{time / sum(parts.values()):.0%}" if time else ""
            for part, time in parts.items()
        }
        | {"Label step over its limit": f"{label_seconds / limit_seconds:.0f}x"}
    )


def main() -> None:
    arguments = parse_arguments(__doc__)
    with jax.enable_x64(True):
        publish_table(
            "blocks",
            [measure_update_shares(name) for name in MODELS[: 1 if arguments.quick else None]],
            arguments.quick,
        )


if __name__ == "__main__":
    main()
