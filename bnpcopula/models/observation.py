"""The NumPyro statement that latent rows lie in their observed cells."""

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import MaskedDistribution

from bnpcopula.data.cells import Cells
from bnpcopula.distributions.joint import Joint


class _LatentValues(MaskedDistribution):
    """A site that needs no value: sampled without a key, it sets `is_marginalised`."""

    is_marginalised = False

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """Return a draw or, if `key` is None, NaN placeholders."""
        if key is not None:
            return super().sample(key, sample_shape)
        self.is_marginalised = True
        return jnp.full(self.shape(sample_shape), jnp.nan)


def observe_cells(joint: Joint, cells: Cells) -> None:
    """Declare, in a NumPyro model's plate of rows, that rows from `joint` lie in `cells`.

    The latent site `values` samples from `joint`, and the observed site `observed` holds the full
    log density, log joint(values) + log 1[lower <= values <= upper]. If `values` has neither a
    value nor a key, as under `numpyro.infer.log_likelihood`, `observed` holds its integral.
    """
    latent = _LatentValues(joint.expand(cells.shape[:1]), False)
    values = numpyro.sample("values", latent)
    if latent.is_marginalised:
        lower, upper = jnp.asarray(cells.lower), jnp.asarray(cells.upper)
        if cells.design is not None and (limits := cells.design.limits) is not None:
            # The score at a limit is infinite, and rounding can make it NaN.
            is_interval = lower < upper
            lower = jnp.where(is_interval & (lower <= limits[:, :1]), -jnp.inf, lower)
            upper = jnp.where(is_interval & (upper >= limits[:, 1:]), jnp.inf, upper)
        log_likelihood = joint.log_prob_between(jax.random.key(0), lower, upper)
    else:
        is_inside = ((cells.lower <= values.T) & (cells.upper >= values.T)).all(axis=0)
        log_likelihood = joint.log_prob(values) + jnp.log(is_inside)
    numpyro.factor("observed", log_likelihood)
