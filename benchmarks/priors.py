"""The change in the default model's held-out score when a hyperparameter changes fourfold."""

import numpy as np
from common import parse_arguments, publish_table
from scoring import Split, fit_short_run, read_continuous_rows, run_tasks

import bnpcopula as bnp

TRAINING_ROWS = 250
SETS = ["penguins", "uranium", "eustock_returns", "abalone", "nhanes_diet", "gvhd", "diamonds"]
PARTS = {
    "link": (bnp.NormalLinkPrior, "variance extra_dof shrinkage_rate concentration_rate"),
    "margins": (bnp.MarginPrior, "variance precision_shape mean_scale concentration_rate"),
}


def compute_scores(
    changes: dict[str, dict[str, float]], seed: int, splits: list[Split]
) -> np.ndarray:
    priors = {part: PARTS[part][0](**fields) for part, fields in changes.items()}
    model = bnp.GaussianCopulaMixture(**priors)
    return np.array(
        [fit_short_run(model, rows, seed=seed).logpdf(test).mean() for rows, test in splits]
    )


def main() -> None:
    arguments = parse_arguments(__doc__, needs_data=True, resumes=True)
    names = SETS[: 1 if arguments.quick else None]
    tables = (
        read_continuous_rows(arguments.data, name)[: TRAINING_ROWS + 2000, :4] for name in names
    )
    splits = [tuple(np.split(rows, [TRAINING_ROWS])) for rows in tables]
    tasks = {("default",): ({}, 0, splits), ("none: another seed",): ({}, 1, splits)}
    for part, (prior, fields) in () if arguments.quick else PARTS.items():
        for field in fields.split():
            for value in getattr(prior(), field) * np.array([0.25, 4]):
                tasks[f"{part}: `{field}={value:g}`",] = {part: {field: float(value)}}, 0, splits
    results = run_tasks(compute_scores, tasks, arguments.keep)
    default, table = results.pop(("default",)), []
    for (label,), result in results.items():
        differences = result - default
        row = {"Change": label, "Mean": f"{differences.mean():+.3f}"}
        for heading, index in {"Worst": differences.argmin(), "Best": differences.argmax()}.items():
            row[heading] = f"{differences[index]:+.3f} ({names[index]})"
        table.append(row)
    publish_table("priors", table, arguments.quick)


if __name__ == "__main__":
    main()
