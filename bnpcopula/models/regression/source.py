"""A regression's draws, at given levels or averaged over a population."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bnpcopula.data.covariates import Population
from bnpcopula.distributions import GroupedMargin, Joint
from bnpcopula.distributions.conditioning import CovariateMixture
from bnpcopula.inference.prior import Sites
from bnpcopula.models.regression.groups import find_group_indices, group_codes
from bnpcopula.models.regression.prior import RegressionPrior
from bnpcopula.models.source import STATIC, Source
from bnpcopula.numerics.keys import compute_splitmix, make_key

_UNSEEN_STREAM = 2**31


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RegressionSource(Source):
    """The posterior draws of a regression, as an argument of compiled queries.

    With `log_shares`, each draw is a mixture over that draw's parts. Without it, each row has its
    own `levels`. A part is a set of all the combinations of levels that share a group in every
    response.
    """

    prior: RegressionPrior = field(metadata=STATIC)
    limits: Any
    sites: Sites
    levels: Int[np.ndarray, "#draw row covariate"] | None = None
    log_shares: Float[np.ndarray, "draw row"] | None = None

    def get_mixture(
        self, draw: Int[Array, ""], columns: Int[Array, " selected"] | None
    ) -> CovariateMixture:
        """Return the density of `columns`, or of all columns if None, in the draw `draw`."""
        levels = jnp.asarray(self.levels)
        joint = self._make_joint(draw, levels[draw % len(levels)].T)
        joint = joint if columns is None else joint.select(columns)
        rows = jnp.arange(levels.shape[1])
        if self.log_shares is None:
            return CovariateMixture(joint, rows[None], jnp.zeros(1))
        return CovariateMixture(joint, rows[:, None], jnp.asarray(self.log_shares)[draw])

    def get_merged_mixture(
        self, draw: Int[Array, ""], column: Int[Array, " 1"]
    ) -> CovariateMixture:
        """Return the density of one `column`, with the parts of a population merged into one.

        The copula's margins are uniform, so mixing one response's parts averages their weights.
        """
        mixture = self.get_mixture(draw, column)
        if self.log_shares is None:
            return mixture
        margins = mixture.joint.margins
        assert isinstance(margins, GroupedMargin)
        log_weights = jax.nn.logsumexp(margins.log_weights + mixture.log_shares, -1, keepdims=True)
        averaged = GroupedMargin(log_weights, margins.atoms, jnp.zeros((1, 1), int))
        return CovariateMixture.from_joint(Joint(averaged, mixture.joint.link))

    def _make_joint(self, draw: Int[Array, ""], levels: Int[Array, "covariate row"]) -> Joint:
        """Return the density of rows at `levels`. An empty group draws its tilt from the prior."""

        def get_row_tilts(
            key: Array, blocks: Array, fitted_codes: Array, fitted_tilts: Array, precisions: Array
        ) -> Array:
            codes = group_codes(blocks, levels, fitted_codes.dtype)
            indices = find_group_indices(fitted_codes, codes)
            is_seen = fitted_codes[indices] == codes

            def sample_unseen_tilts() -> Array:
                keys = jax.vmap(jax.random.fold_in, (None, 0))(key, codes.astype(jnp.uint32))
                noise = jax.vmap(lambda key: jax.random.normal(key, precisions.shape))(keys)
                return jnp.where(
                    is_seen[:, None], fitted_tilts[indices], noise / jnp.sqrt(precisions)
                )

            return jax.lax.cond(is_seen.all(), lambda: fitted_tilts[indices], sample_unseen_tilts)

        sites = {name: array[draw] for name, array in self.sites.items()}
        key = jax.random.fold_in(jax.random.fold_in(make_key(0), _UNSEEN_STREAM), draw)
        response_sites = (
            sites[name] for name in ("partitions", "group_codes", "tilts", "tilt_precisions")
        )
        keys = jax.random.split(key, len(sites["tilts"]))
        row_tilts = jax.lax.map(lambda response: get_row_tilts(*response), (keys, *response_sites))
        parameters = self.prior.make_parameters(sites, self.limits)._replace(tilts=row_tilts)
        return parameters.make_joint(jnp.indices(row_tilts.shape[:2])[1])

    @property
    def parts(self) -> int:
        return 1 if self.log_shares is None else self.log_shares.shape[1]

    def set_levels(self, levels: np.ndarray) -> Self:
        """Return the source of rows that each have their own `levels`."""
        return replace(self, levels=levels[None], log_shares=None)

    def take(self, rows: np.ndarray) -> Self:
        """Return the source for the given `rows` of a query."""
        if self.levels is None or self.log_shares is not None:
            return self
        return self.set_levels(self.levels[0, rows])

    def _find_parts(self, population: Population, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each part's first combination, and each combination's part."""
        blocks = np.asarray(self.sites["partitions"])[draw].astype(np.uint64)
        streams = np.arange(blocks[..., 0].size, dtype=np.uint64).reshape(*blocks.shape[:2], 1)
        level_hashes = compute_splitmix(streams << np.uint64(32), blocks).sum(axis=0)
        codes = level_hashes[np.arange(len(level_hashes)), population.combinations].sum(axis=1)
        return np.unique(codes, return_index=True, return_inverse=True)[1:]

    def average_over(self, population: Population) -> Self:
        """Return the source of a row drawn from `population`."""
        first_indices, shares = [], []
        for draw in range(len(self.sites["partitions"])):
            first, part = self._find_parts(population, draw)
            first_indices.append(first)
            shares.append(np.bincount(part, population.shares))
        size = (
            1 << (max(map(len, first_indices)) - 1).bit_length()
        )  # so that few sizes are compiled
        levels = population.combinations[[np.resize(first, size) for first in first_indices]]
        log_shares = np.full((len(shares), size), -np.inf)
        for row, draw_shares in zip(log_shares, shares, strict=True):
            row[: len(draw_shares)] = np.log(draw_shares)
        with jax.enable_x64(True):
            levels, log_shares = jax.device_put((levels, log_shares))
        return replace(self, levels=levels, log_shares=log_shares)

    def choose_members(
        self, population: Population, draws: np.ndarray, parts: np.ndarray, uniforms: np.ndarray
    ) -> np.ndarray:
        """Return the index of a combination of `population` for each of `draws` and `parts`.

        It is chosen within the part, in proportion to its share, by inverting `uniforms`.
        """
        member_indices, draw_order = np.zeros_like(parts), np.argsort(draws, kind="stable")
        unique_draws, starts = np.unique(draws[draw_order], return_index=True)
        for draw, rows in zip(unique_draws, np.split(draw_order, starts[1:]), strict=False):
            part = self._find_parts(population, draw)[1]
            order = np.argsort(part, kind="stable")
            conditional_shares = (population.shares / np.bincount(part, population.shares)[part])[
                order
            ]
            # Shares add up to 1 in each part, so part p covers (p, p + 1] of their running sum.
            indices = np.searchsorted(np.cumsum(conditional_shares), parts[rows] + uniforms[rows])
            member_indices[rows] = order[np.minimum(indices, len(order) - 1)]
        return member_indices
