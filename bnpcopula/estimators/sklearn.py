"""The adapter for scikit-learn, which only this module imports."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bnpcopula.estimators.density import GaussianCopulaMixture
from bnpcopula.estimators.model import Model


class DensityEstimator(DensityMixin, BaseEstimator):
    """A model as a scikit-learn estimator, for `cross_val_score`, searches and pipelines.

    Args:
        model: by default `GaussianCopulaMixture()`.
        options: other options of the model's `fit`, such as `bounds`.
        chains, warmup, draws, thin, seed: as in `fit`.

    Attributes:
        fit_: the fit, with all its queries.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        options: dict[str, Any] | None = None,
        chains: int = 4,
        warmup: int | None = None,
        draws: int | None = None,
        thin: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.options, self.seed = model, options, seed
        self.chains, self.warmup, self.draws, self.thin = chains, warmup, draws, thin

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the model to the rows of `X`, and return this estimator."""
        run_options = {name: getattr(self, name) for name in ("chains", "warmup", "draws", "thin")}
        options = {"progress": False, "seed": self.seed, **run_options, **(self.options or {})}
        self.fit_ = (self.model or GaussianCopulaMixture()).fit(X, **options)
        self.n_features_in_ = np.shape(X)[1] if np.ndim(X) > 1 else 1
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log predictive density of each row of `X`."""
        check_is_fitted(self)
        return self.fit_.logpdf(X)

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean log predictive density of the rows of `X`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> pd.DataFrame:
        """Return `n_samples` rows from the posterior predictive distribution."""
        check_is_fitted(self)
        return self.fit_.sample(n_samples, check_random_state(random_state).randint(2**31 - 1))
