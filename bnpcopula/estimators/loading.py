"""Loading saved fits."""

from pathlib import Path
from typing import Any

from bnpcopula.errors import InputError
from bnpcopula.estimators.density import DENSITY_MODELS
from bnpcopula.estimators.model import Model
from bnpcopula.estimators.regression import CopulaRegression
from bnpcopula.inference.prior import Prior
from bnpcopula.models.margins.prior import MarginPrior
from bnpcopula.models.regression.prior import TensorPrior
from bnpcopula.results import storage
from bnpcopula.results.fit import Fit


def _find_model_type(name: str) -> type[Model]:
    model_types = {**DENSITY_MODELS, CopulaRegression.__name__: CopulaRegression}
    if name not in model_types:
        raise InputError(f"The fit's model, {name!r}, is not known: import its module first.")
    return model_types[name]


def _make_prior(name: str, **saved: Any) -> Prior:
    """Return the prior of the model that a file describes."""
    model_type: Any = _find_model_type(name)
    if model_type is CopulaRegression:
        tensor = TensorPrior(**saved["tensor"])
        return model_type(
            saved["covariates"], apart=saved["apart"], tensor=tensor, **saved["atoms"]
        ).prior
    margins = saved["margins"] and MarginPrior(**saved["margins"])
    return model_type(margins=margins, **saved["link"]).prior


def load(path: str | Path) -> Fit:
    """Return the fit that `Fit.save` wrote to `path`. No code in the file is ever run."""
    record = storage.read(Path(path), _make_prior)
    return _find_model_type(record.model_name).make_fit(record)
