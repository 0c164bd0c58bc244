"""Other density estimators, each with several settings. A benchmark reports the best one."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pyvinecopulib as pv
from scipy import spatial, special, stats
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

LogDensity = Callable[[np.ndarray], np.ndarray]
Estimator = Callable[[np.ndarray], LogDensity]

SIZES = [*range(1, 11), 12, 14, 16, 20, 24, 28, 32, 40, 48, 64]
MAX_SIZES_WITHOUT_IMPROVEMENT = 4
BANDWIDTHS = np.geomspace(0.02, 1.5, 20)


def fit_mixture_by_bic(rows: np.ndarray) -> GaussianMixture:
    """Return the Gaussian mixture with the lowest BIC, from two initialisations at each size.

    The search stops after `MAX_SIZES_WITHOUT_IMPROVEMENT` consecutive sizes do not lower the BIC.
    """
    fits, bics = [], []
    for size in SIZES:
        fits.append(GaussianMixture(size, n_init=2, max_iter=300, random_state=0).fit(rows))
        bics.append(fits[-1].bic(rows))
        if len(bics) - np.argmin(bics) > MAX_SIZES_WITHOUT_IMPROVEMENT:
            break
    return fits[np.argmin(bics)]


def make_log_density(mixture: BayesianGaussianMixture) -> LogDensity:
    """Return the log density of `mixture`, whose `score_samples` is not normalised."""
    normals = list(
        map(stats.multivariate_normal, mixture.means_, mixture.covariances_, strict=True)
    )
    return lambda x: special.logsumexp(
        [normal.logpdf(x) for normal in normals], axis=0, b=mixture.weights_[:, None]
    )


def fit_bayesian_mixture(rows: np.ndarray, size: int, spread: float) -> LogDensity:
    """Return the log density of a Bayesian Gaussian mixture fitted to `rows`.

    `spread=1` is scikit-learn's default prior, and a smaller value favours narrower components.
    """
    mixture = BayesianGaussianMixture(
        n_components=min(size, len(rows) // 4),
        covariance_prior=spread * np.atleast_2d(np.cov(rows.T)),
        mean_precision_prior=spread,
        weight_concentration_prior=1.0,
        max_iter=150,
        random_state=0,
    )
    return make_log_density(mixture.fit(rows))


def fit_kernel_estimate(rows: np.ndarray, sphered: bool) -> LogDensity:
    """Return the log density of a Gaussian kernel estimate.

    The bandwidth maximises the leave-one-out likelihood of the first 500 `rows`.
    """
    covariance = np.atleast_2d(np.cov(rows.T)) if sphered else np.eye(rows.shape[1])
    root = np.linalg.cholesky(np.linalg.inv(covariance))

    def compute_squared_distances(x: np.ndarray) -> np.ndarray:
        return spatial.distance.cdist(x @ root, rows @ root, "sqeuclidean")

    def score(squared_distances: np.ndarray, bandwidth: float) -> np.ndarray:
        volume = np.log(np.diag(root) / (bandwidth * np.sqrt(2 * np.pi))).sum() - np.log(len(rows))
        nearest = squared_distances.min(axis=1)
        total = np.exp((nearest[:, None] - squared_distances) / (2 * bandwidth**2)).sum(axis=1)
        return np.log(total) - nearest / (2 * bandwidth**2) + volume

    leave_one_out_distances = compute_squared_distances(rows[:500])
    np.fill_diagonal(leave_one_out_distances, np.inf)
    best = max(BANDWIDTHS, key=lambda bandwidth: score(leave_one_out_distances, bandwidth).sum())
    return lambda x: score(compute_squared_distances(x), best)


def fit_vine(rows: np.ndarray, families: list[pv.BicopFamily]) -> LogDensity:
    """Return the log density of a vine with kernel margins and pair `families` chosen by AIC."""
    method = "itau" if len(families) > 1 else "mle"
    controls = pv.FitControlsVinecop(
        family_set=families, parametric_method=method, selection_criterion="aic"
    )
    return pv.Vinedist.from_data(rows, controls).logpdf


PEERS: dict[str, list[Estimator]] = {
    "BIC mixture": [lambda rows: fit_mixture_by_bic(rows).score_samples],
    "Bayesian mixture": [
        partial(fit_bayesian_mixture, size=size, spread=spread)
        for size in (3, 10, 30)
        for spread in (1, 0.1)
    ],
    "KDE": [partial(fit_kernel_estimate, sphered=sphered) for sphered in (False, True)],
    "Vine": [
        partial(fit_vine, families=[*families, pv.BicopFamily.tll]) for families in ([], pv.itau)
    ],
}


def fit_with_heavy_tails(estimator: Estimator, rows: np.ndarray) -> LogDensity:
    """Return the log density of `estimator`, mixed with a Student t that has one row's weight.

    The heavy tail prevents a single outlier from dominating the mean score.
    """
    parts = estimator(rows), stats.multivariate_t(shape=np.cov(rows.T), df=3).logpdf
    weights = np.array([[len(rows)], [1]]) / (len(rows) + 1)
    return lambda x: special.logsumexp([part(x) for part in parts], axis=0, b=weights)


def compute_peer_scores(name: str, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return the log densities of `test` under the peer `name`, with shape (setting, row).

    Each setting is fitted with and without a log transform of the positive columns.
    """
    warnings.simplefilter("ignore")
    positive = (np.vstack([train, test]) > 0).all(axis=0)
    scores = []
    for is_logged in [positive & False, positive][: 1 + positive.any()]:
        fitted, scored = (np.log(x, out=x.copy(), where=is_logged) for x in (train, test))
        mean, sd = fitted.mean(axis=0), fitted.std(axis=0)
        jacobian = -scored @ is_logged - np.log(sd).sum()
        scores += [
            fit_with_heavy_tails(estimator, (fitted - mean) / sd)((scored - mean) / sd) + jacobian
            for estimator in PEERS[name]
        ]
    return np.array(scores)
