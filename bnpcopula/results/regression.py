"""The result of fitting a regression."""

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd

from bnpcopula.data import frames
from bnpcopula.data.covariates import Level, Population
from bnpcopula.data.frames import make_printable
from bnpcopula.errors import InputError
from bnpcopula.inference.prior import Draws, Sites
from bnpcopula.models.regression.prior import RegressionPrior
from bnpcopula.models.regression.source import RegressionSource
from bnpcopula.models.regression.sweep import RegressionSampler
from bnpcopula.queries.covariates import Covariates
from bnpcopula.results import selection
from bnpcopula.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PLOTTED_GROUPS = 10


class RegressionFit(Fit):
    """A posterior over conditional densities.

    A query that is a frame must hold the covariates. An array has none: they are averaged over
    the data.
    """

    sampler_type = RegressionSampler
    _covariates: Covariates

    def _make_source(self, sites: Sites) -> RegressionSource:
        prior, population = self._record.run.prior, self._record.population
        assert isinstance(prior, RegressionPrior)
        assert population is not None
        return RegressionSource(prior, self._record.reading.limits, sites).average_over(population)

    def partitions(self) -> dict[str, dict[str, list[list[Level]]]]:
        """Return a point estimate of the blocks: `{response: {covariate: [block, ...]}}`."""

        def list_blocks(response: int, index: int) -> list[list[Level]]:
            partition = selection.find_point_partition(self._get_partition_draws(response, index))
            levels = np.array(self._covariates.known[index].levels, object)
            return [levels[partition == block].tolist() for block in np.unique(partition)]

        return {
            response: {name: list_blocks(i, j) for j, name in enumerate(self.covariates)}
            for i, response in enumerate(self.columns)
        }

    def inclusion(self) -> pd.DataFrame:
        """Return the posterior probability that each covariate (column) affects each response."""
        probabilities = self._record.run.draws["partitions"].any(axis=-1).mean(axis=(0, 1))
        return pd.DataFrame(probabilities[:, : len(self.covariates)], self.columns, self.covariates)

    def merge_probabilities(self, response: str, covariate: str) -> pd.DataFrame:
        """Return the posterior probability that two levels of `covariate` merge for `response`.

        The frame has a row and a column for each level.
        """
        row = self.columns.index(frames.find_column(response, self.columns, "response"))
        index = self.covariates.index(frames.find_column(covariate, self.covariates, "covariate"))
        levels = pd.Index(np.array(self._covariates.known[index].levels, object))
        return pd.DataFrame(
            selection.merge_probabilities(self._get_partition_draws(row, index)), levels, levels
        )

    def correlation(self) -> pd.DataFrame:
        """Return the posterior mean of the copula's correlation matrix."""
        roots = self._record.run.draws["correlation_root"]
        return pd.DataFrame((roots @ roots.mT).mean(axis=(0, 1)), self.columns, self.columns)

    def clusters(self) -> NoReturn:
        """Raise `InputError`, since a regression has no clusters of rows."""
        raise InputError("A regression groups levels, not rows: see partitions().")

    def plot_groups(self) -> "Figure":
        """Return a figure of each response's density by group of `partitions`, with 90% bands."""
        from bnpcopula.plots import regression

        return regression.plot_densities(
            self,
            [
                self._select_largest_groups(name, partitions)
                for name, partitions in self.partitions().items()
            ],
        )

    def _select_largest_groups(
        self, response: str, partitions: dict[str, list[list[Level]]]
    ) -> tuple[list, int]:
        """Return the largest groups as (blocks, distribution) pairs, and the number of groups."""
        combinations, shares = self._covariates.population
        blocks = np.zeros_like(combinations)
        for index, covariate in enumerate(self._covariates.known):
            for block_index, block in enumerate(partitions[covariate.name]):
                levels = list(map(covariate.find_index, block))
                blocks[np.isin(combinations[:, index], levels), index] = block_index
        groups, group_indices = np.unique(blocks, axis=0, return_inverse=True)
        margin, plotted_groups = self.marginal([response]), []
        for group in np.sort(np.argsort(-np.bincount(group_indices, shares))[:_MAX_PLOTTED_GROUPS]):
            members = Population.from_levels(
                combinations[group_indices == group], shares[group_indices == group]
            )
            evaluator = margin._evaluator.average_over(members)
            covariates = replace(
                self._covariates, population=members, sampled=False, required=False
            )
            group_blocks = zip(partitions.values(), groups[group], strict=False)
            split_blocks = [
                partition[block] for partition, block in group_blocks if len(partition) > 1
            ]
            plotted_groups.append(
                (split_blocks, margin._derive(evaluator, margin._columns, covariates))
            )
        return plotted_groups, len(groups)

    def plot_merges(self) -> "Figure":
        """Return a figure with a heat map of `merge_probabilities` per response and covariate."""
        from bnpcopula.plots import regression

        if not self.covariates:
            raise InputError("This fit has no covariates, so no levels to merge.")
        probabilities = {
            response: {
                covariate: self.merge_probabilities(response, covariate)
                for covariate in self.covariates
            }
            for response in self.columns
        }
        return regression.plot_merges(probabilities)

    def _get_partition_draws(self, response: int, covariate: int) -> np.ndarray:
        level_count = len(self._covariates.known[covariate].levels)
        return np.concatenate(
            self._record.run.draws["partitions"][:, :, response, covariate, :level_count]
        )

    def _get_count_traces(self) -> Draws:
        """Return a trace of each response's number of blocks, summed over the covariates."""
        partitions = self._record.run.draws["partitions"]
        block_counts = (partitions == np.arange(partitions.shape[-1])).sum(axis=(-2, -1))
        return {
            f"blocks_{number}": trace
            for number, trace in enumerate(np.moveaxis(block_counts, -1, 0), 1)
        }

    def _describe_structure(self) -> dict[str, str]:
        lines = []
        for response, partitions in self.partitions().items():
            split = {name: blocks for name, blocks in partitions.items() if len(blocks) > 1}
            lines.append(make_printable(response) + ": no covariate" * (not split))
            for name, blocks in split.items():
                listed = " | ".join(", ".join(map(make_printable, block)) for block in blocks)
                lines += textwrap.wrap(
                    f"  {make_printable(name)}: {listed}", 94, subsequent_indent=" " * 6
                )

        def format_table(frame: pd.DataFrame) -> str:
            return frame.rename(index=make_printable, columns=make_printable).to_string(
                float_format="{:.2f}".format
            )

        selection_sections = {
            "Inclusion probabilities": format_table(self.inclusion()),
            "Merged levels": "\n".join(lines),
        }
        return (selection_sections if self.covariates else {}) | {
            "Copula correlation": format_table(self.correlation())
        }
