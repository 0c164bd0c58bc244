"""The package's samplers as kernels for `numpyro.infer.MCMC` and `numpyro.infer.Gibbs`."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, MaskedDistribution
from numpyro.handlers import substitute, trace
from numpyro.infer.mcmc import MCMCKernel
from numpyro.ops.provenance import eval_provenance

from bnpcopula.data.cells import Cells
from bnpcopula.inference.prior import Sites
from bnpcopula.inference.sampler import Sampler, State
from bnpcopula.inference.sticks import draw_sticks
from bnpcopula.numerics import draws

Trace = dict[str, dict[str, Any]]


class ModelKernel(MCMCKernel):
    """A kernel that runs a model's full sweep. Pass it the `data` that `numpyro_model` takes.

    Draws omit the site `values`, which equals the data or lies in their intervals. The extra field
    `rows.values` collects it, with axes (column, row).
    """

    sample_field = "z"

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    @property
    def model(self) -> Callable[..., None]:
        return self.sampler.prior.numpyro_model

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable[[Sites], Sites]:
        """Return the function that removes the site `values` from a draw."""
        return lambda sites: {name: value for name, value in sites.items() if name != "values"}

    @jax.default_matmul_precision("highest")
    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Sites | None,
        model_args: tuple,
        model_kwargs: dict[str, Any],
    ) -> State:
        """Return the initial state, in which `init_params` override the dispersed values."""
        cells = Cells.from_data(*model_args, **model_kwargs)

        def start(key: PRNGKeyArray, initial_sites: Sites | None) -> State:
            key_chain, key_start = jax.random.split(key)
            chain = jax.random.randint(key_chain, (), 0, 2)
            return self.sampler.start(key_start, cells, chain, num_warmup, **initial_sites or {})

        return jax.jit(_vectorise_over_chains(start, rng_key))(rng_key, init_params)

    @jax.default_matmul_precision("highest")
    def sample(self, state: State, model_args: tuple, model_kwargs: dict[str, Any]) -> State:
        """Return the state after one sweep."""
        cells = Cells.from_data(*model_args, **model_kwargs)
        return _vectorise_over_chains(
            lambda state: self.sampler.step(state.rng_key, state, cells)[0], state.rng_key
        )(state)


def _vectorise_over_chains(
    function: Callable[..., State], key: PRNGKeyArray
) -> Callable[..., State]:
    """Return `function`, vectorised if `key` is batched, as with `chain_method="vectorized"`."""
    return jax.vmap(function) if jax.random.key_data(key).ndim > 1 else function


class BlockState(NamedTuple):
    z: Sites
    rng_key: PRNGKeyArray


class _Block(MCMCKernel):
    """A kernel for `numpyro.infer.Gibbs` that draws one site, using the trace of the model."""

    sample_field = "z"

    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model

    @abstractmethod
    def _draw(
        self,
        key: PRNGKeyArray,
        name: str,
        trace_model: Callable[[Array], Trace],
        current_value: Array,
    ) -> Array:
        """Return a new value for the site `name`. `trace_model` traces the model at a value."""

    def init(
        self, rng_key: PRNGKeyArray, num_warmup: int, init_params: Sites, *_: Any
    ) -> BlockState:
        """Return the initial state. `init_params` must hold exactly one site."""
        if len(init_params or ()) != 1:
            raise ValueError(f"Use {type(self).__name__} in numpyro.infer.Gibbs, for one site.")
        return BlockState(init_params, rng_key)

    def sample(self, state: BlockState, model_args: tuple, model_kwargs: dict) -> BlockState:
        """Return the state with the site drawn from its full conditional."""
        key, key_draw = jax.random.split(state.rng_key)
        ((name, current_value),) = state.z.items()

        def trace_model(value: Array) -> Trace:
            model = substitute(self.model, {name: value})
            return trace(model).get_trace(*model_args, **model_kwargs)

        return BlockState(
            {
                name: self._draw(key_draw, name, trace_model, current_value).astype(
                    current_value.dtype
                )
            },
            key,
        )

    def refresh(self, state: BlockState, *_: Any) -> BlockState:
        """Return `state` unchanged, since it caches nothing that depends on other sites."""
        return state

    def wrap_model(self, wrapper: Callable) -> _Block:
        """Return a copy of this kernel whose model is `wrapper(model)`."""
        kernel = copy.copy(self)
        kernel.model = wrapper(self.model)
        return kernel


class LabelGibbs(_Block):
    """Draw every row's label at once, honouring `mask` and `scale`.

    The labels must be a categorical site with one label for each index of its plates. A label may
    affect only the sites at its own index, inside plates of the same names.
    """

    def _draw(
        self,
        key: PRNGKeyArray,
        name: str,
        trace_model: Callable[[Array], Trace],
        current_value: Array,
    ) -> Array:
        site = trace_model(current_value)[name]
        plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)
        if (
            not plates
            or site["fn"].event_shape
            or current_value.size != math.prod(p.size for p in plates)
        ):
            raise ValueError(
                f"The labels {name!r}, of shape {current_value.shape}, "
                "must have a plate for each axis."
            )

        def compute_outside_log_probs(labels: Array) -> Sites:
            return {
                other_site["name"]: other_site["fn"].log_prob(other_site["value"])
                for other_site in trace_model(labels).values()
                if other_site["type"] == "sample" and _find_plate_axes(other_site, plates) is None
            }

        for other_name, inputs in eval_provenance(
            compute_outside_log_probs, labels=current_value
        ).items():
            if inputs:
                raise ValueError(
                    f"The site {other_name!r} depends on the labels {name!r}, so it must be "
                    f"inside their plates {[plate.name for plate in plates]}."
                )

        def compute_log_densities(label: Array) -> Array:
            total = jnp.zeros(current_value.size)
            for other_site in trace_model(jnp.full_like(current_value, label)).values():
                if other_site["type"] == "sample" and (
                    axes := _find_plate_axes(other_site, plates)
                ):
                    log_prob = _get_scale(other_site) * other_site["fn"].log_prob(
                        other_site["value"]
                    )
                    log_prob = jnp.moveaxis(log_prob, axes, range(-len(axes), 0))
                    total += log_prob.reshape(-1, current_value.size).sum(axis=0)
            return total

        choices = site["fn"].enumerate_support(expand=False).ravel()
        indices = draws.sample_categorical(key, jax.vmap(compute_log_densities)(choices))
        return choices[indices].reshape(current_value.shape)


class StickGibbs(_Block):
    """Draw the site of `stick_breaking` given the site or sites `labels`.

    The weights must be used by those sites only. Each label is counted with weight `scale`, or with
    weight 0 if it is masked.
    """

    def __init__(self, model: Callable[..., Any], labels: str | Sequence[str]) -> None:
        super().__init__(model)
        self.labels = labels

    def _draw(
        self,
        key: PRNGKeyArray,
        name: str,
        trace_model: Callable[[Array], Trace],
        current_value: Array,
    ) -> Array:
        if current_value.ndim != 1:
            raise ValueError(
                f"The sticks {name!r} must be one vector, not of shape {current_value.shape}."
            )
        sites, counts = trace_model(current_value), jnp.zeros(len(current_value) + 1)
        for label_name in [self.labels] if isinstance(self.labels, str) else self.labels:
            site = sites.get(label_name)
            if site is None or site["type"] != "sample":
                raise ValueError(f"labels={label_name!r} is not a sample site of the model.")
            labels, exponents = jnp.broadcast_arrays(site["value"], _get_exponents(site))
            counts += jnp.bincount(labels.ravel(), exponents.ravel(), length=len(counts))
        # Exponential(rate) to the power s is proportional to Exponential(s * rate).
        rates = _get_exponents(sites[name]) / sites[name]["fn"].mean
        return draw_sticks(key, counts, rates[0])


def _find_plate_axes(site: dict[str, Any], plates: Sequence[Any]) -> list[int] | None:
    """Return the axis of each of `plates` at `site`, or None if the site is outside one."""
    axes = {plate.name: plate.dim for plate in site["cond_indep_stack"]}
    if all(plate.name in axes for plate in plates):
        return [axes[plate.name] for plate in plates]
    return None


def _get_scale(site: dict[str, Any]) -> Array:
    return jnp.asarray(1.0 if site["scale"] is None else site["scale"], float)


def _get_exponents(site: dict[str, Any]) -> Array:
    """Return the power of each element's density in the model: its scale, or 0 if masked."""

    def append_event_axes(array: Array, distribution: Distribution) -> Array:
        return jnp.reshape(array, jnp.shape(array) + (1,) * distribution.event_dim)

    distribution = site["fn"]
    exponents = append_event_axes(_get_scale(site), distribution) * jnp.ones(distribution.shape())
    while distribution is not None:
        if isinstance(distribution, MaskedDistribution):
            exponents *= append_event_axes(distribution._mask, distribution)
        distribution = getattr(distribution, "base_dist", None)
    return exponents
