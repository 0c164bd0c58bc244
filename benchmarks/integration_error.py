"""The error of a box probability under one posterior draw."""

import jax
import jax.numpy as jnp
import numpy as np
from common import parse_arguments, publish_table
from scipy import integrate, stats

from bnpcopula.distributions import Joint, NoMargin, NormalLink
from bnpcopula.distributions.link import Boxes

CORRELATION = 0.7
PROBABILITIES = np.array([0.5, 0.9, 0.99, 0.999])


def compute_exact_probability(threshold: float, dim: int) -> float:
    """Return the probability that all `dim` equicorrelated standard normals exceed `threshold`.

    They are independent given their common factor, which is integrated by quadrature.
    """

    def compute_integrand(factor: float) -> float:
        survival = stats.norm.sf(threshold, CORRELATION**0.5 * factor, (1 - CORRELATION) ** 0.5)
        return stats.norm.pdf(factor) * survival**dim

    return integrate.quad(compute_integrand, -10, 10, epsabs=0)[0]


def compute_relative_errors(dim: int, count: int) -> np.ndarray:
    precision = np.linalg.inv(CORRELATION + (1 - CORRELATION) * np.eye(dim))
    link = NormalLink(jnp.log(jnp.full(2, 0.5)), jnp.zeros((2, dim)), jnp.stack([precision] * 2))
    thresholds = jnp.tile(stats.norm.ppf(PROBABILITIES), (dim, 1))
    boxes = Boxes(thresholds, jnp.indices(thresholds.shape)[0], thresholds, thresholds + jnp.inf)
    keys = jax.random.split(jax.random.key(0), count)
    log_estimates = jax.lax.map(lambda key: Joint(NoMargin(), link).log_measure(key, boxes), keys)
    ratios = np.exp(log_estimates) / [
        compute_exact_probability(float(threshold), dim) for threshold in thresholds[0]
    ]
    return np.sqrt(np.mean((ratios - 1) ** 2, axis=0))


def main() -> None:
    arguments = parse_arguments(__doc__)
    with jax.enable_x64(True):
        table = [
            {"Columns": dim}
            | {
                f"Above {q:.1%}": f"{e:.1%}"
                for q, e in zip(PROBABILITIES, compute_relative_errors(dim, 1000), strict=True)
            }
            for dim in ([2] if arguments.quick else [2, 3, 6])
        ]
    publish_table("integration_error", table, arguments.quick)


if __name__ == "__main__":
    main()
