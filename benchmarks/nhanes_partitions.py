"""The default regression on the NHANES diet data: time, agreement of starts, and partitions."""

import time
import warnings

import pandas as pd
from common import parse_arguments, publish_table, run_in_new_process

import bnpcopula as bnp

COVARIATES = ["sex", "age", "race", "income"]
POSTER = {
    "total_vegetables": "age: under 10 / 10-19 / 20+",
    "refined_grains": "sex; age: under 2 / 2+",
    "total_protein": "sex; age: under 2 / 2-9 / 10-19 / 20+",
    "sodium": "sex; age: under 2 / 2-9 / 10+",
    "fatty_acids": "age: under 20 / 20+; race: Asian, Black / the rest",
    "saturated_fat": "sex; race: White / the rest",
}


def format_partitions(partitions: dict) -> str:
    parts = [
        name if name == "sex" else f"{name}: " + " / ".join(map(", ".join, blocks))
        for name, blocks in partitions.items()
        if len(blocks) > 1
    ]
    return "<br>".join(parts).replace("Non-Hispanic ", "")


def run_default_fit(scaled: bool, seed: int, quick: bool) -> tuple[dict, dict]:
    """Return a row of the table of runs, and the selected partitions."""
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    data = bnp.datasets.nhanes_diet().head(600 if quick else None)
    settings = {"warmup": 10, "draws": 10} if quick else {}
    if scaled:
        data = data.assign(**{name: data[name] / data[name].max() * 10 for name in POSTER})
        settings["bounds"] = dict.fromkeys(POSTER, (0, 10))
    fit = bnp.CopulaRegression(COVARIATES).fit(data, seed=seed, **settings)
    r_hat = fit.diagnostics()["r_hat"]
    partition_draws = fit.to_arviz(log_likelihood=False).parameters["partitions"].to_numpy()
    merged_start, split_start = (
        partition_draws[first::2].any(axis=-1).mean(axis=(0, 1)) for first in (0, 1)
    )
    differences = pd.DataFrame(abs(merged_start - split_start), fit.columns, COVARIATES).stack()
    worst_pair = " by ".join(differences.idxmax())
    return {
        "Atoms": fit.model.atoms.size,
        "Room for groups": fit.model.tensor.size,
        "Largest gap in inclusion": f"{differences.max():.2f} ({worst_pair})",
        "R-hat of the log likelihood": f"{r_hat['log_likelihood']:.2f}",
        "Worst R-hat": f"{r_hat.max():.2f}",
        "Converged": "yes" if fit.converged else "no",
    }, fit.partitions()


def main() -> None:
    arguments = parse_arguments(__doc__)
    runs, rows = [], [{"Response": name, "Poster": text} for name, text in POSTER.items()]
    cases = [(False, 0), (False, 1), (False, 2), (True, 0)]
    for scaled, seed in cases[: 1 if arguments.quick else None]:
        label, start = "scaled to [0, 10]" if scaled else "as recorded", time.perf_counter()
        run, partitions = run_in_new_process(run_default_fit, scaled, seed, arguments.quick)
        seconds = f"{time.perf_counter() - start:.0f}"
        runs.append({"Responses": label, "Seed": seed, "Seconds": seconds, **run})
        for row, response_partitions in zip(rows, partitions.values(), strict=True):
            row.setdefault(f"Ours, {label}", format_partitions(response_partitions))
    publish_table("nhanes_runs", runs, arguments.quick)
    publish_table("nhanes_partitions", rows, arguments.quick)


if __name__ == "__main__":
    main()
