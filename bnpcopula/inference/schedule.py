"""The number and the length of the chains, and the draws of a finished run."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from bnpcopula.errors import InputError, require_count
from bnpcopula.inference.prior import Draws, Prior

DRAWS = 250
MANY_CHAINS = 64
"""With at least this many chains, each is short, and they form superchains for nested R-hat."""
MAX_SWEEPS = 100_000_000
"""The limit on `warmup`, and on `draws` * `thin`."""
MAX_TOTAL_DRAWS = 10_000_000
"""The limit on `chains` * `draws`."""

_SUPERCHAINS = 8
_SHORT_DRAWS = 20


@dataclass(frozen=True)
class Schedule:
    """The lengths of the chains: each runs `warmup` sweeps, and then `draws` * `thin`.

    If all three are None, the schedule is automatic, and runs until the chains converge.
    """

    chains: int = 4
    seed: int = 0
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None
    superchains: int | None = None

    def __post_init__(self) -> None:
        require_count("chains", self.chains, 1, 1024)
        require_count("seed", self.seed, 0, 2**63 - 1)
        for name, minimum in {"warmup": 0, "draws": 1, "thin": 1}.items():
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), minimum)
        # Python integers, since a product of NumPy integers can overflow.
        draws, thin = int(self.draws or DRAWS), int(self.thin or 1)
        if (total_draws := int(self.chains) * draws) > MAX_TOTAL_DRAWS:
            raise InputError(
                f"chains={self.chains} and draws={draws} keep {total_draws:,} draws, over the "
                f"limit of {MAX_TOTAL_DRAWS:,}. For longer chains, increase thin instead."
            )
        if draws * thin > MAX_SWEEPS:
            raise InputError(
                f"draws={draws} and thin={thin} take {draws * thin:,} sweeps per chain, over the "
                f"limit of {MAX_SWEEPS:,}."
            )
        if (self.warmup or 0) > MAX_SWEEPS:
            raise InputError(f"warmup={self.warmup} is over the limit of {MAX_SWEEPS:,} sweeps.")

    def add_superchains(self) -> Schedule:
        """Return a copy that has superchains if `chains` is at least `MANY_CHAINS`."""
        return replace(self, superchains=_SUPERCHAINS if self.chains >= MANY_CHAINS else None)

    @property
    def draw_count(self) -> int:
        """The draws that each chain keeps."""
        return self.draws or (_SHORT_DRAWS if self.superchains else DRAWS)

    @property
    def sweeps(self) -> int:
        """The length of each chain, once the schedule has been followed."""
        return (self.warmup or 0) + (self.draws or 0) * (self.thin or 1)

    @property
    def is_automatic(self) -> bool:
        return self.warmup is None and self.draws is None and self.thin is None


class Run(NamedTuple):
    """The kept draws, the prior with their truncations, and the schedule that was followed."""

    prior: Prior
    draws: Draws
    schedule: Schedule

    @property
    def precision(self) -> str:
        return next(array.dtype.name for array in self.draws.values() if array.dtype.kind == "f")
