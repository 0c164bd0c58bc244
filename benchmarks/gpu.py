"""A GPU against two CPU cores: sweeps at a million rows, and ESS from many chains."""

import os
import warnings

import jax
from common import (
    MODELS,
    measure_sweep_seconds,
    parse_arguments,
    publish_table,
    run_in_new_process,
    time_call,
)

import bnpcopula as bnp


def measure_rates(name: str, device: str, quick: bool) -> tuple[float, float]:
    """Return the chain sweeps per second and the minimum bulk ESS per second, both compiled."""
    if device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    model, truth = getattr(bnp, name)(truncation=32), bnp.datasets.SkewNormalMixture(4)
    large_data = truth.sample(10_000 if quick else 1_000_000)
    sweep_seconds = measure_sweep_seconds(
        model, large_data, 4, 4 if device == "cpu" else 100, device=device
    )
    chains, draws, thin = (4, 250, 16) if device == "cpu" else (256, 20, 50)
    length = {"chains": chains, "warmup": 1000, "draws": draws, "thin": 1 if quick else thin}
    data = truth.sample(3000)
    model.fit(data, device=device, **length | {"warmup": 1, "thin": 1})
    seconds, fit = time_call(lambda: model.fit(data, device=device, **length))
    return 4 / sweep_seconds, fit.diagnostics()["ess_bulk"].min() / seconds


def get_gpu_name() -> str | None:
    return jax.devices()[0].device_kind if jax.default_backend() == "gpu" else None


def main() -> None:
    arguments = parse_arguments(__doc__)
    if (gpu := run_in_new_process(get_gpu_name)) is None:
        print("Skipped: JAX finds no GPU. For an NVIDIA one, install the `cuda` extra.")
        return
    table = []
    for name in MODELS[: 1 if arguments.quick else None]:
        on_cpu, on_gpu = (
            run_in_new_process(measure_rates, name, d, arguments.quick) for d in ("cpu", "gpu")
        )
        table += [
            {
                "Model": name,
                "Rate": rate,
                "2 cores": f"{cpu_rate:.3g}",
                gpu: f"{gpu_rate:.3g}",
                "Ratio": f"{gpu_rate / cpu_rate:.0f}",
            }
            for rate, cpu_rate, gpu_rate in zip(
                ["sweeps a second", "ESS a second"], on_cpu, on_gpu, strict=True
            )
        ]
    publish_table("gpu", table, arguments.quick)


if __name__ == "__main__":
    main()
