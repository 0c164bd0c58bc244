"""The progress of a run, which with the chains' states is sufficient to resume it."""

from typing import NamedTuple

from bnpcopula.inference.prior import Draws


class Phase(NamedTuple):
    """`draws` * `thin` sweeps. Warm-up is discarded. If `may_grow`, truncations may then grow."""

    draws: int
    thin: int
    is_warmup: bool = False
    may_grow: bool = False

    @property
    def sweeps(self) -> int:
        return self.draws * self.thin


class Progress(NamedTuple):
    """The remaining phases of a run, and what it has completed.

    Attributes:
        phases: the current phase, followed by the later ones.
        done: the completed sweeps of the current phase.
        sweeps: the completed sweeps of each chain, over all phases.
        kept: the draws kept so far, in chunks.
    """

    phases: tuple[Phase, ...]
    done: int = 0
    sweeps: int = 0
    kept: tuple[Draws, ...] = ()
