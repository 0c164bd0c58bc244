"""ESS per second of bnpcopula's samplers, and of NumPyro's NUTS on the same model."""

import jax
import numpy as np
from common import parse_arguments, publish_table, run_in_new_process, time_call
from efficiency import (
    CHAINS,
    Length,
    Timing,
    compute_diagnostics,
    format_rates,
    make_exact_values,
    time_fit,
)
from numpyro.infer import NUTS, init_to_median

import bnpcopula as bnp
from bnpcopula.distributions.margins import compute_column_scores
from bnpcopula.inference.latent import draw_labels
from bnpcopula.numerics.compute import compile_function, map_in_threads

ROWS, TRUNCATION = 500, 16


def time_nuts(model: bnp.DensityModel, values: np.ndarray, warmup: int, draws: int) -> Timing:
    """Time NUTS with each chain as one compiled loop on a separate thread.

    The warm time excludes initialisation, and neither time includes computing the traces.
    """
    kernel = NUTS(
        model.numpyro_model, max_tree_depth=8, init_strategy=init_to_median(num_samples=3)
    )
    arguments = (values,), {"sum_labels": True}

    def step(state: object, _: None) -> tuple:
        state = kernel.sample(state, *arguments)
        return state, (state.z, state.rng_key)

    def compute_trace(draw: tuple) -> tuple:
        joint = model.prior.make_joint(kernel.postprocess_fn(*arguments)(draw[0]), values.shape[1])
        scores = compute_column_scores(joint.margins, values.T).value
        return joint.log_prob(values), draw_labels(draw[1], joint.link, scores)

    def compile_chain() -> tuple:
        start = jax.jit(lambda key: kernel.init(key, warmup, None, *arguments))
        starts = [start(jax.random.key(chain)) for chain in range(CHAINS)]
        chain = compile_function()(
            lambda state: jax.lax.scan(step, state, length=warmup + draws)[1]
        )
        return chain.lower(starts[0]).compile(), starts

    with jax.enable_x64(True):
        setup, (chain, starts) = time_call(compile_chain)
        warm, all_draws = time_call(
            lambda: map_in_threads(lambda s: jax.block_until_ready(chain(s)), starts)
        )
        compute_traces = compile_function()(
            lambda chain_draws: jax.lax.map(compute_trace, chain_draws)
        )
        log_densities, labels = map(np.array, zip(*map(compute_traces, all_draws), strict=True))
    return Timing(
        setup + warm, warm, compute_diagnostics(log_densities[:, warmup:], labels[:, warmup:])
    )


def main() -> None:
    arguments = parse_arguments(__doc__)
    values, table = make_exact_values(bnp.datasets.SkewNormalMixture(2).sample(ROWS)), []
    cases = {"NormalMixture": 6, "GaussianCopulaMixture": 2}
    for name, thin in list(cases.items())[: 1 if arguments.quick else None]:
        model, length = (
            getattr(bnp, name)(truncation=TRUNCATION),
            (10, 10) if arguments.quick else (120, 200),
        )
        runs = {
            "ours": (time_fit, model, values, Length(2000, thin)),
            "NUTS": (time_nuts, model, values, *length),
        }
        table += [
            format_rates({"Model": name, "Sampler": s}, run_in_new_process(*run))
            for s, run in runs.items()
        ]
    publish_table("nuts", table, arguments.quick)


if __name__ == "__main__":
    main()
