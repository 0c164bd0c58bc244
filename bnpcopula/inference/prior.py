"""The interface of a prior, which the runner and the fits use."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array

from bnpcopula.errors import InputError, require_count

Sites = dict[str, Array]
Axes = dict[str, tuple[str, ...]]
Draws = dict[str, np.ndarray]
"""Arrays whose first axes are (chain, draw)."""


@dataclass(frozen=True, kw_only=True)
class TruncatedPrior(ABC):
    """A part of a prior that is truncated to a fixed size.

    A `truncation` of None starts at the first size of `truncation_sizes`, and warm-up moves to
    the next sizes as the data require. Its sites and axes are named `<prefix>_...`.
    """

    truncation: int | None = None

    prefix: ClassVar[str]
    truncation_sizes: ClassVar[tuple[int, ...]]

    def __post_init__(self) -> None:
        if self.truncation is not None:
            require_count("truncation", self.truncation, 2, 4 * self.truncation_sizes[-1])
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is float and not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise InputError(f"{field.name} must be a positive number, not {value!r}.")

    @property
    def size(self) -> int:
        return self.truncation or self.truncation_sizes[0]

    @abstractmethod
    def check_truncation(self, draws: Draws) -> str | None:
        """Return a message if `draws` show that the truncation is too small, or else None."""


@dataclass(frozen=True)
class Prior(ABC):
    """The prior of a complete model, whose parts are its `TruncatedPrior` fields."""

    derived_axes: ClassVar[Axes]
    """The axes of the derived sites, which a draw records besides the parameters."""

    @property
    def parts(self) -> Mapping[str, TruncatedPrior]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: part for name, part in values.items() if isinstance(part, TruncatedPrior)}

    @property
    def has_margins(self) -> bool:
        """Whether the model has margins, so that its cut posterior differs from its joint one."""
        return True

    @property
    def sizes(self) -> dict[str, int]:
        """Each part's truncation, or the first of its `truncation_sizes` if that is None."""
        return {name: part.size for name, part in self.parts.items()}

    def replace_sizes(self, sizes: Mapping[str, int]) -> Self:
        """Return a copy in which the parts named in `sizes` have those truncations."""
        return replace(self, **{n: replace(self.parts[n], truncation=s) for n, s in sizes.items()})

    @property
    @abstractmethod
    def axes(self) -> Axes:
        """The axes of every parameter's site."""

    @abstractmethod
    def numpyro_model(self, data: Any) -> None:
        """Declare the NumPyro model of `data`, whose rows are on the working scale."""
