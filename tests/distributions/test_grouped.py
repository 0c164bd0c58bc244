"""A margin of truncated normals, against SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bnpcopula.distributions.grouped import Atoms, GroupedMargin

pytestmark = pytest.mark.usefixtures("float64")

# The last two atoms lie so far outside the limits that their mass inside underflows.
MEANS, SCALES = np.array([-0.5, 1.0, -4.0, 6.0]), np.array([0.6, 1.5, 0.05, 0.08])
WEIGHTS = np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.85, 0.02, 0.03]]).T
X = np.array([-0.9995, -0.99, -0.3, 0.4, 1.9, 2.49, 2.4995])
GROUPS = np.arange(len(X)) % 2


@pytest.mark.parametrize("limits", [None, (-1, 2.5), (-1, 1e6), (-1e6, 2.5)], ids=str)
def test_scores_follow_the_formula_and_values_invert_them(limits):
    lower, upper = (np.array(limits or (-np.inf, np.inf))[:, None] - MEANS) / SCALES
    atom, weights = stats.truncnorm(lower, upper, MEANS, SCALES), WEIGHTS.T[GROUPS]
    cdf, pdf = ((weights * f(X[:, None])).sum(axis=1) for f in (atom.cdf, atom.pdf))
    atoms = Atoms(jnp.array(MEANS), jnp.array(SCALES), limits and jnp.array(limits, float))
    margin = GroupedMargin(jnp.log(WEIGHTS), atoms, jnp.array(GROUPS))

    scores = jax.jit(GroupedMargin.scores)(margin, X)
    np.testing.assert_allclose(stats.norm.cdf(scores.value), cdf, 1e-7)
    np.testing.assert_allclose(np.exp(scores.log_density), pdf, 1e-7)
    np.testing.assert_allclose(jax.jit(GroupedMargin.values)(margin, scores.value), X, 1e-7)
    table = jax.jit(Atoms.table)(atoms, X)
    np.testing.assert_allclose((weights.T * table).sum(axis=1), [pdf, cdf, 1 - cdf], 1e-7)
