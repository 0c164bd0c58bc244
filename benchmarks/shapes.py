"""Held-out log density of each estimator on simulated shapes, relative to the true density."""

from collections.abc import Callable
from functools import partial

import numpy as np
from common import parse_arguments, publish_table
from scipy import special, stats
from scoring import format_comparison, score_every_method

TRAINING_ROWS = 1000
ROWS = TRAINING_ROWS + 4000
MARGINS = [stats.gamma(2), stats.lognorm(0.8), stats.skewnorm(5), stats.gumbel_r()]

Shape = tuple[np.ndarray, np.ndarray]
"""Rows, and their true log densities."""


def apply_skewed_margins(uniforms: np.ndarray, log_densities: np.ndarray) -> Shape:
    """Map `uniforms` through the quantile functions of `MARGINS`, cycling over the columns."""
    margins = [MARGINS[column % len(MARGINS)] for column in range(uniforms.shape[1])]
    columns = [margin.ppf(u) for margin, u in zip(margins, uniforms.T, strict=True)]
    jacobian = sum(margin.logpdf(x) for margin, x in zip(margins, columns, strict=True))
    return np.column_stack(columns), log_densities + jacobian


def sample_clayton(rng: np.random.Generator, dim: int = 4, theta: float = 2) -> Shape:
    frailty = rng.gamma(1 / theta, size=(ROWS, 1))
    u = (1 + rng.exponential(size=(ROWS, dim)) / frailty) ** (-1 / theta)
    log_density = np.log(1 + theta * np.arange(dim)).sum() - (1 + theta) * np.log(u).sum(axis=1)
    return apply_skewed_margins(
        u, log_density - (dim + 1 / theta) * np.log((u**-theta).sum(axis=1) - dim + 1)
    )


def sample_student(rng: np.random.Generator, dim: int = 4) -> Shape:
    joint, margin = stats.multivariate_t(shape=0.7 + 0.3 * np.eye(dim), df=4), stats.t(4)
    t = joint.rvs(ROWS, random_state=rng)
    return apply_skewed_margins(margin.cdf(t), joint.logpdf(t) - margin.logpdf(t).sum(axis=1))


def sample_ring(rng: np.random.Generator) -> Shape:
    radius = stats.norm(1, 0.1)
    r, angle = radius.rvs(ROWS, random_state=rng), rng.uniform(0, 2 * np.pi, ROWS)
    rows = np.column_stack([r * np.cos(angle), r * np.sin(angle)])
    return rows, radius.logpdf(r) - np.log(2 * np.pi * r)


def sample_mixture(rng: np.random.Generator, dim: int, skew: bool) -> Shape:
    """Sample a mixture of three normals with distinct means and autoregressive correlations."""
    lags = np.abs(np.subtract.outer(np.arange(dim), np.arange(dim)))
    normals = [stats.multivariate_normal(rng.normal(size=dim), r**lags) for r in (-0.5, 0.3, 0.8)]
    component_rows = np.array([normal.rvs(ROWS, random_state=rng) for normal in normals])
    x = component_rows[rng.integers(3, size=ROWS), np.arange(ROWS)]
    log_density = special.logsumexp([normal.logpdf(x) for normal in normals], axis=0, b=1 / 3)
    if not skew:
        return x, log_density
    reference = stats.norm(0, 1.5)
    return apply_skewed_margins(reference.cdf(x), log_density - reference.logpdf(x).sum(axis=1))


SHAPES: dict[str, Callable[[np.random.Generator], Shape]] = {
    "ring, 2 columns": sample_ring,
    "Clayton, 4, skewed": sample_clayton,
    "t copula, 4, skewed": sample_student,
    "mixture, 10": partial(sample_mixture, dim=10, skew=False),
    "mixture, 10, skewed": partial(sample_mixture, dim=10, skew=True),
    "mixture, 20": partial(sample_mixture, dim=20, skew=False),
    "mixture, 20, skewed": partial(sample_mixture, dim=20, skew=True),
}


def main() -> None:
    arguments = parse_arguments(__doc__, resumes=True)
    names = list(SHAPES)[: 1 if arguments.quick else None]
    shapes = {name: SHAPES[name](np.random.default_rng(0)) for name in names}
    cases = {name: [tuple(np.split(rows, [TRAINING_ROWS]))] for name, (rows, _) in shapes.items()}
    table = [
        {"Shape": name} | format_comparison(scores, shapes[name][1][TRAINING_ROWS:])
        for name, scores in score_every_method(cases, arguments.keep).items()
    ]
    publish_table("shapes", table, arguments.quick)


if __name__ == "__main__":
    main()
