"""The result of fitting a model without covariates."""

import numpy as np
import pandas as pd

from bnpcopula.inference.prior import Draws, Sites
from bnpcopula.models.density.prior import DensityPrior
from bnpcopula.models.density.source import DensitySource
from bnpcopula.models.density.sweep import DensitySampler
from bnpcopula.queries import clusters
from bnpcopula.results.fit import Fit


class DensityFit(Fit):
    """A posterior over joint densities."""

    sampler_type = DensitySampler

    @property
    def _prior(self) -> DensityPrior:
        prior = self._record.run.prior
        assert isinstance(prior, DensityPrior)
        return prior

    def clusters(self) -> pd.DataFrame:
        """Return each fitted row's `cluster`, numbered from the largest, and its `certainty`.

        The partition minimises the posterior expected variation of information. A row's
        certainty is the expected share of its component that lies in its cluster.
        """
        table = self._require_table("rows to cluster")
        labels, certainty = clusters.find_point_partition(
            clusters.draw_labels(self._model_evaluator, table.observed)
        )
        rows, first_indices = np.unique(table.rows, return_index=True)
        columns = {"cluster": labels[first_indices], "certainty": certainty[first_indices]}
        return pd.DataFrame(columns, table.get_row_labels(rows))

    def _make_source(self, sites: Sites) -> DensitySource:
        return DensitySource(self._prior, len(self._record.reading.columns), sites)

    def _get_count_traces(self) -> Draws:
        return {"occupied_components": self._record.run.draws["occupied_components"]}

    def _describe_structure(self) -> dict[str, str]:
        lower, median, upper = np.quantile(
            self._get_count_traces()["occupied_components"], [0.05, 0.5, 0.95]
        )
        interval = f"90% interval {lower:.0f} to {upper:.0f}"
        text = f"{median:.0f} of {self._prior.link.size} occupied ({interval})"
        if self._prior.margins:
            text += f" in the link; up to {self._prior.margins.size} in each margin"
        return {"Components": text}
