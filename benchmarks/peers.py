"""ESS per second of NormalMixture, of bayesm's rDPGibbs and of NIMBLE."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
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
from scipy import special, stats

import bnpcopula as bnp


def sample_log_densities(
    values: np.ndarray, state: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's log density, under parameters drawn given the partition in `state`."""
    (concentration, shrinkage, dof, variance), labels = state[1:5], state[5:]
    groups = [values[labels == label] for label in np.unique(labels)] + [values[:0]]
    log_densities = []
    for rows in groups:
        weight, total = shrinkage + len(rows), rows.sum(axis=0)
        scatter = (
            dof * variance * np.eye(len(total)) + rows.T @ rows - np.outer(total, total) / weight
        )
        covariance = np.atleast_2d(stats.invwishart.rvs(dof + len(rows), scatter, random_state=rng))
        offsets = values - rng.multivariate_normal(total / weight, covariance / weight)
        squares = ((offsets @ np.linalg.inv(covariance)) * offsets).sum(axis=1)
        log_densities.append(-(squares + np.linalg.slogdet(covariance)[1]) / 2)
    weights = rng.dirichlet([len(rows) or concentration for rows in groups])
    return special.logsumexp(log_densities, axis=0, b=weights[:, None])


def time_peer(name: str, values: np.ndarray, length: Length) -> Timing:
    """Time the R sampler `name`.

    Neither time includes the diagnostics. The warm time also excludes R's start-up and compilation.
    """
    draws, thin = length
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(data := Path(directory, "data.csv"), values, delimiter=",")

        def run_chain(seed: int) -> np.ndarray:
            output_path, script = (
                Path(directory, str(seed)),
                Path(__file__).with_name(f"{name.lower()}.R"),
            )
            command = [
                "Rscript",
                script,
                data,
                output_path,
                seed,
                length.warmup + draws * thin,
                thin,
            ]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            subprocess.run(list(map(str, command)), env=one_thread, check=True, **quiet)
            return np.fromfile(output_path).reshape(-1, 5 + len(values))[-draws:]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            cold, states = time_call(lambda: np.array(list(pool.map(run_chain, range(CHAINS)))))
    rng, warm = np.random.default_rng(0), states[:, 0, 0].sum() / min(CHAINS, os.cpu_count())
    log_densities = np.apply_along_axis(
        lambda state: sample_log_densities(values, state, rng), 2, states
    )
    return Timing(cold, warm, compute_diagnostics(log_densities, states[..., 5:]))


def main() -> None:
    arguments, paper_density = (
        parse_arguments(__doc__, needs_data=True),
        bnp.datasets.SkewNormalMixture,
    )
    galaxies, faithful = (
        pd.read_csv(arguments.data / f"{n}.csv") for n in ("galaxies", "faithful")
    )
    cases = {  # (data, draws, thin of NormalMixture, thin of each peer)
        "galaxies": (galaxies, 2000, 2, {"bayesm": 2}),
        "faithful": (faithful, 500, 16, {"bayesm": 16, "NIMBLE": 2}),
        "paper's density, 1,000 x 2": (paper_density(2).sample(1000), 2000, 12, {"bayesm": 4}),
        "paper's density, 10,000 x 4": (paper_density(4).sample(10_000), 500, 16, {"bayesm": 1}),
    }
    table = []
    for name, (data, draws, thin, peers) in list(cases.items())[: 1 if arguments.quick else None]:
        values, length = make_exact_values(data), Length(draws, thin)
        runs = {"NormalMixture": run_in_new_process(time_fit, bnp.NormalMixture(), values, length)}
        runs |= {
            peer: time_peer(peer, values, Length(draws, peer_thin))
            for peer, peer_thin in peers.items()
        }
        table += [
            format_rates({"Data": name, "Sampler": sampler}, run) for sampler, run in runs.items()
        ]
    publish_table("peers", table, arguments.quick)


if __name__ == "__main__":
    main()
