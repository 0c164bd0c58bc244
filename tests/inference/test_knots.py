import jax.numpy as jnp
import numpy as np
import pytest

from bnpcopula.inference.knots import Knots, compute_bin_edges


@pytest.mark.usefixtures("float64")
def test_knots_sum_quadratics_exactly_and_smooth_functions_closely():
    rng = np.random.default_rng(0)
    values, weights = jnp.array(rng.standard_t(5, 2000)), rng.uniform(size=(2, 2000))
    knots = Knots.from_values(compute_bin_edges(values, 32), values)
    points, totals = knots.points, knots.compress(jnp.array(weights))[:, 0]
    np.testing.assert_allclose(knots.interpolate(points[None] ** 2), values**2, atol=1e-10)
    np.testing.assert_allclose(totals @ (points - 1) ** 2, weights @ (values - 1) ** 2, rtol=1e-10)
    np.testing.assert_allclose(totals @ np.cos(points), weights @ np.cos(values), rtol=1e-3)
