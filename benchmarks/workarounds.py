"""What each compiler option and each replacement of a JAX function saves."""

import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from common import parse_arguments, publish_table, time_call
from jax.scipy import special as jax_special

import bnpcopula as bnp
from bnpcopula.inference.chains import Chains, advance
from bnpcopula.numerics import compute, draws, special
from bnpcopula.numerics.keys import make_key

SWEEPS, POINTS = 20, 1_000_000


def time_compiled(function: Callable, *arguments: object, without: str = "") -> float:
    """Return the least time of a call on each core, with our options but for `without`."""
    options = {name: value for name, value in compute._OPTIONS.items() if name != without}
    executable = jax.jit(function).lower(*arguments).compile(options)

    def call_on_each_core() -> None:
        cores = range(os.process_cpu_count() or 1)
        compute.map_in_threads(lambda _: jax.block_until_ready(executable(*arguments)), cores)

    return min(time_call(call_on_each_core)[0] for _ in range(9))


def measure_options(row_count: int) -> dict[str, float]:
    """Return the time of a sweep without each compiler option, over the time with all of them."""
    data = bnp.datasets.SkewNormalMixture(4).sample(row_count).round(2)
    plan = bnp.GaussianCopulaMixture().plan([data])
    chains = Chains(plan.sampler, plan.cells, 1, 0, plan.placement)

    def run_sweeps(cells: object, state: object) -> object:
        return advance.__wrapped__(chains.sampler, False, cells, state, SWEEPS, np.arange(1))

    arguments = run_sweeps, chains.cells[0], chains.states[0]
    baseline = time_compiled(*arguments)
    return {
        f"a sweep without `{name}`": time_compiled(*arguments, without=name) / baseline
        for name in compute._OPTIONS
    }


def measure_functions() -> dict[str, float]:
    """Return the time of each of JAX's functions over that of our replacement."""
    x, shapes = jnp.linspace(0.01, 8, POINTS), jnp.linspace(0.5, 50, POINTS)
    key, jax_key = make_key(0), jax.random.key(0)
    pairs = {
        "`erfcx`": (jax_special.erfcx, special.compute_mills_ratio, x),
        "`ndtri_exp`": (jax_special.ndtri_exp, special.compute_tail_distance, -1 - x),
        "`random.loggamma`": (
            lambda a: jax.random.loggamma(key, a),
            lambda a: draws.sample_log_gamma(key, a),
            shapes,
        ),
        "`random.uniform`, with JAX's generator": (
            lambda a: a * jax.random.uniform(jax_key, a.shape),
            lambda a: a * jax.random.uniform(key, a.shape),
            x,
        ),
    }
    ratios = {
        name: time_compiled(theirs, argument) / time_compiled(ours, argument)
        for name, (theirs, ours, argument) in pairs.items()
    }
    link = bnp.distributions.BernsteinLink(jnp.zeros(1), jnp.array([[64]]), jnp.array([[20]]))
    kernels = link.split(jnp.zeros((1, 1)), jnp.zeros((1, 1), int))[1]
    theirs = time_compiled(lambda z: jax_special.betainc(20.0, 45.0, jax_special.ndtr(z)), x - 4)
    return ratios | {"`betainc`": theirs / time_compiled(lambda z: kernels.ratio(0, z), x - 4)}


def main() -> None:
    options = parse_arguments(__doc__)
    with jax.enable_x64(True):
        ratios = measure_functions() | measure_options(500 if options.quick else 10_000)
    rows = [{"Alternative": name, "Time over ours": f"{x:.2f}"} for name, x in ratios.items()]
    publish_table("workarounds", rows, options.quick)


if __name__ == "__main__":
    main()
