"""Argument validation for the package's NumPyro distributions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution, constraints
from scipy.special import logsumexp

_TOLERANCE = 1e-3
"""Above the rounding error of a float32 matrix inverse or sum of weights."""


def is_traced(tree: Any) -> bool:
    """Return whether any leaf of `tree` is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class HostConstraint(constraints.Constraint):
    """A constraint that NumPy evaluates on concrete arrays, so that it compiles nothing."""

    def __init__(self, predicate: Callable[[np.ndarray], Any], event_dim: int) -> None:
        self._predicate, self._event_dim = predicate, event_dim

    @property
    def event_dim(self) -> int:
        return self._event_dim

    def __call__(self, value: Any) -> Any:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self._predicate(np.asarray(value, float))

    def tree_flatten(self) -> tuple:
        return (), ((), {"_predicate": self._predicate, "_event_dim": self._event_dim})


def _is_log_simplex(log_weights: np.ndarray) -> np.ndarray:
    return np.abs(logsumexp(log_weights, axis=-1)) < _TOLERANCE


def _is_positive_definite(matrices: np.ndarray) -> np.ndarray:
    scales = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    scaled = matrices / scales[..., :, None] / scales[..., None, :]
    is_symmetric = (np.abs(scaled - scaled.mT) < _TOLERANCE).all(axis=(-2, -1))
    finite = np.where(np.isfinite(scaled), scaled, 0)
    return is_symmetric & (np.linalg.eigvalsh(finite)[..., 0] > 0)


log_simplex = HostConstraint(_is_log_simplex, event_dim=1)
positive_definite = HostConstraint(_is_positive_definite, event_dim=2)


class ValidatedDistribution(Distribution):
    """Validates concrete arguments as NumPyro does, and adds no operation for traced ones."""

    def validate_args(self, strict: bool = True) -> None:
        """Raise ValueError for an invalid argument and, if `strict`, RuntimeError for a tracer."""
        for name, value in self.get_args().items():
            if is_traced(value):
                if strict:
                    raise RuntimeError("Cannot validate arguments inside jitted code.")
            elif not self._is_valid_argument(name, value):
                raise ValueError(
                    f"{type(self).__name__} distribution got invalid {name} parameter."
                )

    def _is_valid_argument(self, name: str, value: Any) -> bool:
        """Return whether the concrete `value` satisfies the constraint of the argument `name`."""
        constraint = self.arg_constraints[name]
        with jax.ensure_compile_time_eval():
            return constraints.is_dependent(constraint) or bool(np.all(constraint(value)))
