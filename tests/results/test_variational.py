import numpy as np
import pandas as pd
import pytest

import bnpcopula as bnp
from tests.support import SHORT, Z_LIMIT, fit_without_warnings

slow = pytest.mark.slow
VARIATIONAL_OPTIONS = {"method": "variational", "chains": 2, "warmup": 1000, "draws": 50}


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("NormalMixture", 0.03),
        pytest.param("GaussianCopulaMixture", 0.03),
        pytest.param("BernsteinGaussian", 0.05, marks=slow),
    ],
)
def test_minibatches_find_the_papers_density(name, loss):
    truth = bnp.datasets.SkewNormalMixture(2)
    fit = getattr(bnp, name)().fit(truth.sample(10_000), **VARIATIONAL_OPTIONS)
    assert fit.converged
    assert truth.errors(fit, points=5000)["kl"] < loss


@slow
def test_values_missing_at_random_and_survey_weights_leave_no_bias():
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 30_000)
    inclusion_probability = np.where(x[:, 0] < 0, 0.2, 0.6)
    x[(x[:, 0] > 0) & (rng.random(len(x)) < 0.7), 1] = np.nan
    is_sampled = rng.random(len(x)) < inclusion_probability
    fit = bnp.NormalMixture().fit(
        x[is_sampled], survey_weights=1 / inclusion_probability[is_sampled], **VARIATIONAL_OPTIONS
    )
    np.testing.assert_allclose(fit.mean(), 0, atol=Z_LIMIT / (0.2 * len(x)) ** 0.5)


def test_a_variational_fit_loads_reports_its_method_and_initialises_mcmc(get_fit, skewed, tmp_path):
    model, mcmc_fit = bnp.NormalMixture(), get_fit("NormalMixture")
    model.fit(skewed, **VARIATIONAL_OPTIONS).save(tmp_path / "fit.nc", include_data=False)
    fit = bnp.load(tmp_path / "fit.nc")
    assert "intervals are approximate" in " ".join(fit.summary().split())
    assert "intervals are approximate" not in " ".join(mcmc_fit.summary().split())
    assert fit.logpdf(skewed).mean() == pytest.approx(mcmc_fit.logpdf(skewed).mean(), abs=0.02)

    def compute_initial_log_likelihood(**options):
        short_fit = fit_without_warnings(
            model, skewed, **SHORT | {"warmup": 0, "thin": 1}, **options
        )
        return short_fit.diagnosis.traces["log_likelihood"][:, 0].min()

    traces = mcmc_fit.diagnosis.traces["log_likelihood"]
    assert (
        compute_initial_log_likelihood()
        < traces.mean() - Z_LIMIT * traces.std()
        < compute_initial_log_likelihood(start=fit)
    )
    with pytest.raises(bnp.InputError, match="same kind of BernsteinGaussian"):
        bnp.BernsteinGaussian().fit(skewed, start=fit)
    with pytest.raises(bnp.InputError, match="same columns"):
        model.fit(skewed, ["cost"], start=fit)


def test_optimisations_that_disagree_are_reported(skewed):
    with pytest.warns(bnp.ConvergenceWarning, match="optimisations differ by"):
        bnp.NormalMixture().fit(skewed, **VARIATIONAL_OPTIONS | {"warmup": 1, "chains": 8})


@pytest.mark.parametrize(
    "option", [{"thin": 2}, {"posterior": "cut"}, {"parallel": "rows"}], ids=str
)
def test_unsupported_options_are_refused(skewed, option):
    with pytest.raises(bnp.InputError, match=next(iter(option))):
        bnp.GaussianCopulaMixture().fit(skewed, method="variational", **option)


def test_a_regression_has_no_variational_method(skewed):
    with pytest.raises(bnp.InputError, match="no variational method"):
        bnp.CopulaRegression([]).fit(pd.DataFrame(skewed), method="variational")
