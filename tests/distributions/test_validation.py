"""The public distributions honour `validate_args`, and are accurate or raise at any order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bnpcopula.distributions import BernsteinLink, Joint, LevelPartition, Margin, NormalLink
from tests.support import assert_mean

LOG_WEIGHTS = np.log([0.3, 0.7])
NORMAL = {
    "log_weights": LOG_WEIGHTS,
    "means": np.zeros((2, 2)),
    "precisions": np.stack([np.eye(2)] * 2),
}
MARGINS = Margin(np.tile(LOG_WEIGHTS, (2, 1)), np.zeros((2, 2)), np.ones((2, 2)))
VALID_ARGUMENTS = {
    NormalLink: NORMAL,
    BernsteinLink: {
        "log_weights": LOG_WEIGHTS,
        "orders": np.array([3, 4]),
        "ranks": np.array([[1, 4], [3, 2]]),
    },
    LevelPartition: {"inclusion": 0.5, "exists": np.ones(2, bool), "apart": False},
    Joint: {"margins": MARGINS, "link": NormalLink(**NORMAL), "labels": np.array([0, 1])},
}


@pytest.mark.parametrize(
    ("distribution", "name", "value"),
    [
        (NormalLink, "log_weights", np.zeros(2)),
        (NormalLink, "means", np.full((2, 2), np.nan)),
        (NormalLink, "precisions", -NORMAL["precisions"]),
        (NormalLink, "precisions", np.array([[[1, 2], [2, 1.0]]] * 2)),
        (NormalLink, "precisions", np.array([[[1, 0.5], [0, 1.0]]] * 2)),
        (BernsteinLink, "log_weights", np.array([np.nan, 0])),
        (BernsteinLink, "orders", np.array([0, 4])),
        (BernsteinLink, "ranks", np.array([[4, 4], [3, 2]])),
        (BernsteinLink, "ranks", np.array([[0, 4], [3, 2]])),
        (LevelPartition, "inclusion", 1.5),
        (LevelPartition, "exists", np.array([1, 2])),
        (Joint, "labels", np.array([0, 2])),
        (Joint, "margins", MARGINS._replace(scales=-MARGINS.scales)),
        (Joint, "margins", MARGINS._replace(log_weights=np.zeros((2, 2)))),
    ],
)
def test_invalid_argument_raises_only_with_validation(distribution, name, value):
    arguments = VALID_ARGUMENTS[distribution] | {name: value}
    unchecked = distribution(**arguments, validate_args=False)
    with pytest.raises(ValueError, match=f"invalid {name} parameter"):
        distribution(**arguments, validate_args=True)
    with pytest.raises(ValueError, match=f"invalid {name} parameter"):
        unchecked.validate_args()


@pytest.mark.parametrize("distribution", VALID_ARGUMENTS)
def test_value_outside_support_warns_and_has_no_density(distribution):
    instance = distribution(**jax.device_put(VALID_ARGUMENTS[distribution]), validate_args=True)
    value = jnp.array([0, -1] if distribution is LevelPartition else [0, np.nan])
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert np.isneginf(instance.log_prob(value)).all()


@pytest.mark.parametrize("distribution", VALID_ARGUMENTS)
def test_validation_adds_no_operation_under_jit(distribution):
    def trace_constructor(validate_args):
        def construct_leaves(arguments):
            return jax.tree.leaves(distribution(**arguments, validate_args=validate_args))

        return str(jax.make_jaxpr(construct_leaves)(VALID_ARGUMENTS[distribution]))

    assert trace_constructor(True) == trace_constructor(False)
    with pytest.raises(RuntimeError, match="inside jitted code"):
        jax.jit(distribution.validate_args)(distribution(**VALID_ARGUMENTS[distribution]))


def build_link(order, **options):
    return BernsteinLink(jnp.zeros(1), order, jnp.full((1, 1), order // 4), **options)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("order", [512, 513, 2000, 100_000])
def test_bernstein_link_matches_beta_at_high_orders(order):
    beta = stats.beta(order // 4, order - order // 4 + 1)
    u = beta.ppf([0.001, 0.5, 0.9])
    z = stats.norm.ppf(u)
    log_density = jax.jit(lambda order: build_link(order).log_prob(z[:, None]))(order)
    np.testing.assert_allclose(log_density, beta.logpdf(u) + stats.norm.logpdf(z), atol=1e-7)
    scores = jax.jit(lambda order: build_link(order).sample(jax.random.key(0), (2000,)))(order)
    assert_mean(np.asarray(scores) < z, [0.001, 0.5, 0.9])


@pytest.mark.parametrize(("is_float64", "order"), [(False, 2049), (True, 100_001)])
def test_bernstein_link_refuses_orders_beyond_precision(is_float64, order):
    def evaluate(order):
        link = build_link(order, validate_args=False)
        return link.log_prob(jnp.zeros(1)), link.sample(jax.random.key(0))[0]

    with jax.enable_x64(is_float64):
        for function in (lambda: evaluate(order), jax.jit(lambda: evaluate(order))):
            with pytest.raises(ValueError, match=f"orders up to {order}, above the limit"):
                function()
        assert np.isnan(jax.jit(evaluate)(order)).all()
