import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bnpcopula.numerics.special import compute_normal_tails, compute_probit, invert_truncated_normal

pytestmark = pytest.mark.usefixtures("float64")
POINTS = np.array([-1000, -40, -6, -1, -1e-9, 0, 0.3, 2, 9, 1000])


def test_tails_match_scipy_at_extreme_points():
    tails = compute_normal_tails(jnp.array(POINTS))
    np.testing.assert_allclose(tails.log_lower, special.log_ndtr(POINTS), rtol=1e-11, atol=1e-15)
    np.testing.assert_allclose(tails.log_upper, special.log_ndtr(-POINTS), rtol=1e-11, atol=1e-15)


def test_probit_inverts_the_tails_with_unit_gradient():
    value, slope = jax.vmap(jax.value_and_grad(lambda z: compute_probit(compute_normal_tails(z))))(
        POINTS
    )
    np.testing.assert_allclose(value, POINTS, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(slope, 1, rtol=1e-8)


@pytest.mark.parametrize(
    ("lower", "upper"), [(-np.inf, np.inf), (-1, 0.5), (30, 31), (-np.inf, -50)]
)
def test_truncated_normal_quantiles_match_scipy(lower, upper):
    probabilities = np.array([1e-6, 0.3, 0.999])
    value, _ = invert_truncated_normal(probabilities, jnp.float64(lower), jnp.float64(upper))
    np.testing.assert_allclose(value, stats.truncnorm.ppf(probabilities, lower, upper), atol=1e-8)
