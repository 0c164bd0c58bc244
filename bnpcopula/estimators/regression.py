"""The model of a density given categorical covariates."""

from collections.abc import Sequence
from typing import Any

from bnpcopula.data import frames
from bnpcopula.data.cells import Cells
from bnpcopula.data.preparation import DataOptions, read_data
from bnpcopula.data.table import Table, TableSchema
from bnpcopula.estimators.model import Model
from bnpcopula.models.regression.prior import AtomPrior, RegressionPrior, TensorPrior
from bnpcopula.results.regression import RegressionFit


class CopulaRegression(Model[RegressionPrior, RegressionFit]):
    """Density regression that selects predictors for each response (Toto, Müller and Sarkar).

    Args:
        covariates: the categorical columns on which the responses may depend.
        apart: the covariates whose levels must never merge.
        atoms: the prior of the normals that the responses share.
        tensor: the prior of the partitions, and of the weights in each group.
        atom_options: fields of `atoms` to change, such as `truncation`.
    """

    fit_type = RegressionFit

    def __init__(
        self,
        covariates: Sequence[str],
        *,
        apart: Sequence[str] = (),
        atoms: AtomPrior | None = None,
        tensor: TensorPrior | None = None,
        **atom_options: Any,
    ) -> None:
        names = frames.to_names(covariates)
        prior = RegressionPrior(
            names,
            tuple(frames.find_column(name, names, "apart") for name in frames.to_names(apart)),
            self._build_part("atoms", atoms, AtomPrior(), **atom_options),
            self._build_part("tensor", tensor, TensorPrior()),
        )
        super().__init__(prior)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the covariates."""
        return self.prior.covariates

    @property
    def apart(self) -> tuple[str, ...]:
        """The covariates whose levels never merge."""
        return self.prior.apart

    @property
    def atoms(self) -> AtomPrior:
        """The prior of the normals that the responses share."""
        return self.prior.atoms

    @property
    def tensor(self) -> TensorPrior:
        """The prior of the partitions, and of the weights in each group."""
        return self.prior.tensor

    @property
    def truncation(self) -> int | None:
        """The number of atoms, or None if a fit is to choose it."""
        return self.atoms.truncation

    def numpyro_model(self, data: Cells) -> None:
        """Declare the NumPyro sample sites for `data`, which is a result of `cells`."""
        self.prior.numpyro_model(data)

    def _read_data(
        self, data: Any, options: DataOptions, uses_format_1_cells: bool = False
    ) -> tuple[Table, TableSchema]:
        return read_data(data, options, self.covariates, uses_format_1_cells)
