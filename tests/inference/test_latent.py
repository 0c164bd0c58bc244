import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnpcopula.data.cells import Cells
from bnpcopula.distributions import Joint, Margin, NormalLink
from bnpcopula.inference.latent import burn_in_latent_values
from bnpcopula.numerics.keys import make_key
from tests.support import assert_mean


@pytest.mark.usefixtures("float64")
def test_latent_values_follow_the_density_inside_each_kind_of_cell():
    scales = jnp.array([[0.15, 0.7], [0.5, 1.0]])
    margins = Margin(jnp.log(jnp.full((2, 2), 0.5)), jnp.array([[0, 1.0], [-1, 0.5]]), scales)
    precisions = jnp.linalg.inv(jnp.array([[[0.6, 0.5], [0.5, 0.7]], [[0.4, -0.2], [-0.2, 0.5]]]))
    link = NormalLink(jnp.log(jnp.array([0.6, 0.4])), jnp.array([[0.3, 0], [-1, 1]]), precisions)
    joint, copy_count = Joint(margins, link), 3000
    intervals = np.array([[0.05, 0.5], [-np.inf, np.inf], [0.3, np.inf], [-1.0, 1.0]])
    lower, upper = (np.column_stack([end, [0.4] * 4]).repeat(copy_count, 0) for end in intervals.T)
    samples = burn_in_latent_values(make_key(0), joint, Cells.from_bounds(lower, upper))[0].reshape(
        4, copy_count
    )

    grid = np.arange(-6, 8, 0.001) + 0.0005
    density = np.exp(jax.jit(joint.log_prob)(np.column_stack([grid, np.full_like(grid, 0.4)])))
    for values, (start, stop) in zip(samples, intervals, strict=True):
        inside = density * ((start < grid) & (grid < stop))
        for power in (1, 2):
            assert_mean(values**power, np.average(grid**power, weights=inside))
