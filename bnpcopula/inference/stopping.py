"""When a run ends, and how it continues if it does not."""

import math
from dataclasses import dataclass

import numpy as np

from bnpcopula.inference.prior import Draws
from bnpcopula.inference.schedule import Schedule

MAX_COST = 3.3e7
"""The iteration budget of an automatic schedule, per chain, in units of `Kernel.estimate_cost`."""

_MIN_GROWTH = 1.2
_WARMUP_FRACTION = 0.16
"""The minimum length of warm-up, as a fraction of the sweeps that a lengthened chain keeps."""


@dataclass(frozen=True)
class StoppingRule:
    """Lengthen the chains, and increase `thin`, until they converge or reach the budget.

    Attributes:
        draw_count: the draws that each chain keeps, whatever its length.
        remaining_sweeps: the sweeps of each chain that the budget still allows.
    """

    draw_count: int
    remaining_sweeps: float

    @classmethod
    def from_schedule(cls, schedule: Schedule, sweeps: int, sweep_cost: float) -> StoppingRule:
        """Return the rule after `sweeps` sweeps. A schedule of fixed length has no budget left."""
        remaining_sweeps = MAX_COST / sweep_cost - sweeps if schedule.is_automatic else 0
        return cls(schedule.draw_count, remaining_sweeps)

    def can_restart(self, sweeps: int) -> bool:
        """Return whether the budget allows discarding `sweeps` sweeps and running as many again."""
        return self.remaining_sweeps >= sweeps

    def choose_thinning(self, thin: int, required_length_factor: float) -> int | None:
        """Return the next thinning interval after `thin`, or None if the run ends here."""
        max_thin = thin + int(
            self.remaining_sweeps // round(self.draw_count * (1 + _WARMUP_FRACTION))
        )
        if max_thin < _MIN_GROWTH * thin or required_length_factor <= 1:
            return None
        # A large factor is a noisy estimate, and often falls fast once warm-up has ended.
        max_growth = np.clip(required_length_factor / 3, 2, 4)
        growth = np.clip(required_length_factor, _MIN_GROWTH, max_growth)
        return min(math.ceil(growth * thin), max_thin)

    def thin_draws(self, draws: Draws, thin: int, new_thin: int) -> Draws:
        """Return draws about `new_thin` sweeps apart, less the oldest, which become warm-up."""
        usable_count = (
            self.draw_count - _WARMUP_FRACTION * self.draw_count * (new_thin - thin) / thin
        )
        offsets = np.arange(int(usable_count * thin / new_thin))[::-1] * new_thin // thin
        return {name: array[:, self.draw_count - 1 - offsets] for name, array in draws.items()}
