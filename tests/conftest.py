import functools
import os

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import bnpcopula as bnp
from bnpcopula.numerics.compute import clear_jit_cache_if_needed
from tests.support import SHORT, fit_without_warnings

pytest.register_assert_rewrite("tests.queries.checks")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MODELS = ["NormalMixture", "BernsteinGaussian", "GaussianCopulaMixture"]


def pytest_configure(config):
    """Share one compilation cache between workers, notebooks, commands and later test runs."""
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or config.cache.mkdir("compiled")
    settings = {"compilation_cache_dir": str(cache), "persistent_cache_min_compile_time_secs": 0.1}
    for name, value in settings.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # so that workers can share a GPU


@pytest.fixture(autouse=True)
def limit_jit_cache():
    clear_jit_cache_if_needed()


@pytest.fixture(scope="module")
def shared_sweep():
    """List every row as wide, so that all the tables of one shape compile a single sweep."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bnpcopula.data.cells._WIDE_ROW_SIZES", ())
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def skewed():
    """A positive, skewed column, and a bimodal one that depends on it."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    other = 0.5 * z + 0.6 * rng.normal(size=300) + rng.choice([-1.5, 1.5], 300)
    return pd.DataFrame({"cost": 5000 * np.exp(0.8 * z), "score": other})


@pytest.fixture(scope="session")
def get_fit(skewed):
    return functools.cache(lambda name: fit_without_warnings(getattr(bnp, name)(), skewed, **SHORT))


@pytest.fixture(scope="session", params=MODELS)
def fit(request, get_fit):
    """A short fit of `skewed`, by each density model."""
    return get_fit(request.param)
