"""The covariates that a distribution is averaged over, or takes from a query's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.data.covariates import Covariate, Population, find_level_indices
from bnpcopula.queries.evaluator import Evaluator
from bnpcopula.queries.sampling import Sample


@dataclass(frozen=True)
class Covariates:
    """The covariates of a regression.

    Attributes:
        fixed: whether some levels are given, so that a query's rows need none.
        sampled: whether `sample` returns them.
        required: whether a frame must hold them, rather than may.
    """

    known: tuple[Covariate, ...]
    population: Population
    fixed: bool = False
    sampled: bool = True
    required: bool = True

    @property
    def names(self) -> list[str]:
        return [covariate.name for covariate in self.known]

    def given(self, levels: Mapping[str, Any]) -> Covariates:
        """Return the covariates with the population restricted to `levels`, keyed by name."""
        positions = {
            index: covariate.find_index(levels[covariate.name])
            for index, covariate in enumerate(self.known)
            if covariate.name in levels
        }
        if not positions:
            return replace(self, required=False)
        return replace(self, population=self.population.given(positions), fixed=True)

    def find_levels(self, x: Any) -> np.ndarray | None:
        """Return the level indices of the rows of `x`, or None if they are to be averaged over."""
        if self.fixed or not self.known or not frames.has_names(x):
            return None
        frame = frames.to_frame(x)
        frame_names = {name.strip().casefold() for name in frame.columns}
        if not self.required and frame_names.isdisjoint(
            name.strip().casefold() for name in self.names
        ):
            return None
        return find_level_indices(frame, self.known)

    def sample_levels(
        self, evaluator: Evaluator, sample: Sample, seed: int
    ) -> dict[str, pd.Series]:
        """Return the sampled covariate values of the rows of `sample`, keyed by name."""
        if not (self.sampled and self.known):
            return {}
        uniforms = np.random.default_rng([seed, 2]).uniform(1e-9, 1 - 1e-9, len(sample.parts))
        members = evaluator.regression_source.choose_members(self.population, *sample[1:], uniforms)
        levels = self.population.combinations[members]
        return {c.name: c.values(levels[:, i]) for i, c in enumerate(self.known)}
