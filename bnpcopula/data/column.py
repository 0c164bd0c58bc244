"""One column's observation model: the map between recorded values and the working scale."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bnpcopula.data.recording import Recording
from bnpcopula.data.scale import ProbitScale, Scale, Unbounding, load_scale
from bnpcopula.data.tails import Tail, load_tail

NO_LIMIT = 1e13
_BISECTION_STEPS = 60


@dataclass(frozen=True)
class Column:
    """One column's observation model.

    Attributes:
        resolution: the step to which values are rounded, or 0 if they are exact.
        origin: a value on that grid.
        point_masses: the atoms, and the bounds that the data touch. No other value is ever
            rounded onto one, so each keeps exactly its own probability.
        limits: the ends of the working scale. Between a limit and the image of its bound lie the
            values on that bound. Only a linear scale with two bounds has any.
        recording: the column's type, and the other parameters of `round`.
        tails: the shapes that queries give to the mass at the ends of the column.
    """

    name: str
    scale: Scale
    resolution: float
    origin: float
    point_masses: tuple[float, ...]
    limits: tuple[float, float]
    recording: Recording = field(default_factory=Recording)
    tails: tuple[Tail, ...] = ()

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Column:
        """Return the column that `dataclasses.asdict` and JSON turned into `fields`."""
        return cls(
            fields["name"],
            load_scale(fields["scale"]),
            fields["resolution"],
            fields["origin"],
            tuple(fields["point_masses"]),
            tuple(fields["limits"]),
            Recording.from_dict(fields.get("recording", {})),
            tuple(map(load_tail, fields.get("tails", ()))),
        )

    @property
    def is_discrete(self) -> bool:
        return self.recording.type != "continuous"

    @property
    def is_rounded(self) -> bool:
        """Whether `round` changes any value."""
        return bool(self.resolution) or self.recording != Recording()

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value that can be recorded."""
        (lower, upper), (minimum, maximum) = self.bounds, self.recording.support
        return max(lower, minimum), min(upper, maximum)

    def describe_support(self) -> str:
        """Return the clause of an error message that says which values are possible."""
        if levels := self.recording.levels:
            return f"its levels are {', '.join(f'{level:g}' for level in levels)}"
        steps = f", and it is recorded in steps of {self.resolution:g}" * bool(self.resolution)
        return f"its bounds are {self.support}{steps}"

    def remove_rounding(self) -> Column:
        """Return the column of the values before rounding."""
        return replace(self, resolution=0, recording=Recording())

    @property
    def bounds(self) -> tuple[float, float]:
        return self.scale.unbounding.lower, self.scale.unbounding.upper

    def has_mass(self, x: np.ndarray) -> np.ndarray:
        """Return whether each value of `x` has a probability rather than a density."""
        return np.isin(x, [*self.scale.atoms, *self.scale.unbounding.attained_bounds])

    def to_working_interval(
        self, start: np.ndarray, stop: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the image of the values recorded from `start` to `stop`, both included."""
        if self.is_rounded:
            tolerance = self.recording.tolerance
            previous = np.nextafter(start - tolerance, -np.inf)
            return self.find_thresholds(previous), self.find_thresholds(stop + tolerance)
        lower, upper = self.bounds
        finite = (np.where(np.isinf(end), 0, np.clip(end, lower, upper)) for end in (start, stop))
        return (
            np.where(start <= lower, -np.inf, self.scale.forward(next(finite))),
            np.where(stop >= upper, np.inf, self.scale.forward(next(finite), past_atom=True)),
        )

    def find_thresholds(self, x: np.ndarray) -> np.ndarray:
        """Return the greatest working value that is recorded as at most each `x`.

        It bisects `record` itself, so that every probability agrees with the samples.
        """
        targets, inverse = np.unique(x, return_inverse=True)
        extremes = self.record(np.array([-NO_LIMIT, NO_LIMIT]))
        thresholds = np.where(targets < extremes[0], -np.inf, np.inf)
        is_inside = (extremes[0] <= targets) & (targets < extremes[1])
        width = 2 * np.arcsinh(NO_LIMIT)
        low = np.full(is_inside.sum(), -width / 2)
        for _ in range(_BISECTION_STEPS if len(low) else 0):
            width /= 2
            low += width * (self.record(np.sinh(low + width)) <= targets[is_inside])
        thresholds[is_inside] = np.sinh(low)
        return thresholds[inverse]

    def compute_cells(self, x: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends, in the data's units, of cells of `widths` around each `x`.

        No `x` may be a point mass, and no cell extends past one.
        """
        below, above = self._find_adjacent_masses(x)
        snap_distance = np.maximum(widths / 2, 1.001 * self.resolution)
        start = np.where(x - below <= snap_distance, below, x - widths / 2)
        stop = np.where(above - x <= snap_distance, above, x + widths / 2)
        # A cell stops short of a bound that the data never touch, whose image is far away.
        lower, upper = self.bounds
        start = np.where((start <= lower) & (below < lower), (x + lower) / 2, start)
        stop = np.where((stop >= upper) & (above > upper), (x + upper) / 2, stop)
        return start, stop

    def record(self, working: np.ndarray) -> np.ndarray:
        """Return the value that is recorded for each value on the working scale."""
        return self.round(self.scale.inverse(working))

    def restrict_to_support(self, x: np.ndarray) -> np.ndarray:
        """Return `round(x)` for a discrete column, and otherwise `x` within the support."""
        return self.round(x) if self.is_discrete else np.clip(x, *self.recording.support)

    def round(self, x: np.ndarray) -> np.ndarray:
        """Return each `x` as it would be recorded. The map is nondecreasing."""
        if not self.is_rounded:
            return x
        if levels := self.recording.levels:
            return np.take(levels, np.searchsorted(self._compute_level_cuts(), x))
        x = np.where(self.has_mass(x), x, self.recording.apply_heaps(x))
        if self.resolution:
            x = np.where(self.has_mass(x), x, self._round_between_masses(x))
        return np.clip(x, *self.recording.support)

    def _compute_level_cuts(self) -> np.ndarray:
        """Return the greatest value that is recorded as each level but the last."""
        levels = np.array(self.recording.levels)
        is_mass = self.has_mass(levels)
        cuts = np.where(is_mass[:-1] & ~is_mass[1:], levels[:-1], (levels[:-1] + levels[1:]) / 2)
        return np.where(is_mass[1:] & ~is_mass[:-1], np.nextafter(levels[1:], -np.inf), cuts)

    def _find_adjacent_masses(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        masses = np.array([-np.inf, *self.point_masses, np.inf])
        index = np.searchsorted(masses, x).clip(1, len(masses) - 1)
        return masses[index - 1], masses[index]

    def _round_between_masses(self, x: np.ndarray) -> np.ndarray:
        """Round to the grid inside the bounds and strictly between the adjacent point masses.

        Where no grid point lies between two point masses, the nearer of them is recorded.
        """
        (below, above), (lower, upper) = self._find_adjacent_masses(x), self.bounds
        tolerance = 0.01 * self.resolution
        if lower == 0 < self.scale.unbounding.least and not self.is_discrete:
            lower = 2 * tolerance  # a measurement that is always positive is never recorded as 0
        first = np.ceil(self._count_steps(np.maximum(below + tolerance, lower - tolerance)))
        last = np.floor(self._count_steps(np.minimum(above - tolerance, upper + tolerance)))
        steps = np.clip(np.round(self._count_steps(x)), first, last)
        value = self.origin + steps * self.resolution
        decimals = 7 - int(np.floor(np.log10(self.resolution)))  # 0.3, not 0.30000000000000004
        is_short = np.abs(value) < 1e8 * self.resolution
        value = np.where(is_short, np.round(value, decimals), value) + 0.0
        nearest_mass = np.where(x - below < above - x, below, above)
        return np.clip(np.where(first <= last, value, nearest_mass), lower, upper)

    def _count_steps(self, x: np.ndarray) -> np.ndarray:
        return (x - self.origin) / self.resolution


class UnitColumn(Column):
    """A column of a copula."""

    @classmethod
    def from_name(cls, name: str, rows: float) -> UnitColumn:
        """Return a column on (0, 1) whose data range is that of the scaled ranks of `rows` rows."""
        edge = 1 / (rows + 1)
        scale = ProbitScale(Unbounding(0, 1, 0, 0, 0.5, edge, 1 - edge), 1)
        return cls(name, scale, 0, 0, (), (-NO_LIMIT, NO_LIMIT))

    def has_mass(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(np.shape(x), bool)
