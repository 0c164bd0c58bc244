"""Held-out log score on the NHANES diet data, of the regression and of simpler models."""

import warnings

import numpy as np
import pandas as pd
from common import parse_arguments, publish_table
from scipy import optimize, stats

import bnpcopula as bnp

COVARIATES = ["sex", "age", "race", "income"]


def compute_log_normal_scores(
    train: pd.DataFrame, test: pd.DataFrame, covariates: list[str]
) -> np.ndarray:
    """Return the log densities of `test` under a log-normal regression with a Gaussian copula.

    The covariates have main effects on the mean and the log variance of each log response. Zero is
    a point mass, and `test` must contain no zero.
    """
    dummies = pd.get_dummies(pd.concat([train, test])[covariates], drop_first=True)
    design, test_design = np.split(dummies.assign(one=1).to_numpy(float), [len(train)])
    residuals, z, total = [], [], 0
    for name in train.columns.drop(COVARIATES):
        positive = (train[name] > 0).to_numpy()
        x, y = design[positive], np.log(train[name][positive].to_numpy())

        def compute_loss(theta: np.ndarray, x: np.ndarray = x, y: np.ndarray = y) -> tuple:
            mean, log_sd = theta.reshape(2, -1) @ x.T
            t = (y - mean) * np.exp(-log_sd)
            gradient = np.concatenate([-(t * np.exp(-log_sd)) @ x, (1 - t**2) @ x])
            return (log_sd + t**2 / 2).sum(), gradient

        start = np.concatenate([np.linalg.lstsq(x, y)[0], np.zeros(x.shape[1])])
        theta = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B").x.reshape(2, -1)
        residual = (y - x @ theta[0]) * np.exp(-x @ theta[1])
        residuals.append(pd.Series(residual, train.index[positive]))
        z.append((np.log(test[name]) - test_design @ theta[0]) * np.exp(-test_design @ theta[1]))
        total += np.log(positive.mean() / test[name]) - test_design @ theta[1]
    correlation = pd.concat(residuals, axis=1).corr()
    return np.array(total) + stats.multivariate_normal(cov=correlation).logpdf(np.transpose(z))


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    data = bnp.datasets.nhanes_diet().sample(frac=0.1 if arguments.quick else 1, random_state=0)
    responses = list(data.columns.drop(COVARIATES))
    test, train = data.iloc[: len(data) // 5], data.iloc[len(data) // 5 :]
    test = test[(test[responses] > 0).all(axis=1)]
    length = {"chains": 2, "warmup": 20 if arguments.quick else 240, "draws": 100, "thin": 2}

    def score_model(model: bnp.CopulaRegression, **options: str) -> np.ndarray:
        return model.fit(train, responses, **length, **options).logpdf(test)

    model, without_income = bnp.CopulaRegression(COVARIATES), COVARIATES[:3]
    scores = {"`CopulaRegression`": score_model(model)}
    if not arguments.quick:
        apart_model = bnp.CopulaRegression(
            without_income, apart=without_income, tensor=bnp.TensorPrior(truncation=120)
        )
        scores["the same, cut posterior"] = score_model(model, posterior="cut")
        scores["the same, no covariates"] = score_model(bnp.CopulaRegression([]))
        scores["the same, sex, age and race kept apart"] = score_model(apart_model)
    scores["log-normal regression, all covariates"] = compute_log_normal_scores(
        train, test, COVARIATES
    )
    scores["log-normal regression, without income"] = compute_log_normal_scores(
        train, test, without_income
    )
    differences = {name: score - scores["`CopulaRegression`"] for name, score in scores.items()}
    rows = [
        {
            "Model": name,
            "Nats a row": f"{scores[name].mean():.3f}",
            "Difference (paired s.e.)": f"{difference.mean():+.3f} ({stats.sem(difference):.3f})"
            * int(difference.any()),
        }
        for name, difference in differences.items()
    ]
    publish_table("nhanes_score", rows, arguments.quick)


if __name__ == "__main__":
    main()
