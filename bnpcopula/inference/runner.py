"""Running chains through warm-up and sampling, with a progress bar and checkpoints."""

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import starmap

from tqdm import tqdm

from bnpcopula.errors import InputError
from bnpcopula.inference import truncation
from bnpcopula.inference.chains import Chains, concatenate
from bnpcopula.inference.checkpoint import Checkpoint
from bnpcopula.inference.prior import Draws, Prior
from bnpcopula.inference.progress import Phase, Progress
from bnpcopula.inference.schedule import Run, Schedule
from bnpcopula.inference.stopping import StoppingRule

MAX_KEPT_NUMBERS = 2_000_000_000
"""The limit on the parameter values in all the kept draws of a run: 16 GB in float64."""

_WARMUP_ROUNDS = 3
_ROUND_DRAWS = 20


class Runner:
    """Advances `chains` through the phases of a `schedule`.

    A truncation grows only if it is None in `requested_prior`.
    """

    def __init__(
        self,
        chains: Chains,
        requested_prior: Prior,
        schedule: Schedule,
        checkpoint: Checkpoint | None,
    ) -> None:
        _check_kept_size(chains, schedule.draw_count)
        self._chains, self._requested_prior = chains, requested_prior
        self._schedule, self._checkpoint = schedule, checkpoint
        first_thin = schedule.thin or (chains.sampler.first_thin if schedule.draws is None else 1)
        restored = checkpoint and checkpoint.restore(chains)
        self._progress = restored or Progress(self._plan_phases(first_thin))

    def run[Result](
        self,
        make_result: Callable[[int, Run], Result],
        get_length_factor: Callable[[Result], float],
        show_progress: bool,
    ) -> list[Result]:
        """Return `make_result(index, run)` for each table, once the stopping rule ends the run.

        `get_length_factor` returns how many times longer a result's chains must be to converge.
        """
        is_shown = show_progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        initial = self._progress.sweeps
        with tqdm(initial=initial, unit="sweep", disable=not is_shown, leave=False) as bar:
            while True:
                self._warm_up(bar)
                thin, draws = self._progress.phases[0].thin, self._run_phase(bar)
                sweeps = self._progress.sweeps
                rule = StoppingRule.from_schedule(self._schedule, sweeps, self._chains.sweep_cost)
                if rule.can_restart(sweeps) and self._grow_truncations(draws):
                    # Everything so far becomes warm-up, since kept draws share one truncation.
                    self._progress = Progress(self._plan_phases(thin), sweeps=sweeps)
                    continue
                results = list(starmap(make_result, enumerate(self._collect_runs(draws, thin))))
                new_thin = rule.choose_thinning(thin, max(map(get_length_factor, results)))
                if new_thin is None:
                    break
                kept = rule.thin_draws(draws, thin, new_thin)
                phase = Phase(rule.draw_count - next(iter(kept.values())).shape[1], new_thin)
                self._progress = Progress((phase,), 0, sweeps, (kept,))
        if self._checkpoint:
            self._checkpoint.write()
        return results

    def _plan_phases(self, thin: int) -> tuple[Phase, ...]:
        """Return warm-up in rounds, between which a truncation may grow, then the kept draws."""
        warmup = self._schedule.warmup
        warmup = self._chains.sampler.first_warmup if warmup is None else warmup
        round_thin = warmup // (_WARMUP_ROUNDS * _ROUND_DRAWS)
        rounds = [
            Phase(_ROUND_DRAWS, round_thin, is_warmup=True, may_grow=index < _WARMUP_ROUNDS - 1)
            for index in range(_WARMUP_ROUNDS)
        ]
        first_phase = Phase(1, warmup - sum(phase.sweeps for phase in rounds), is_warmup=True)
        phases = first_phase, *rounds, Phase(self._schedule.draw_count, thin)
        return tuple(phase for phase in phases if phase.sweeps)

    def _warm_up(self, bar: tqdm) -> None:
        """Run the warm-up phases that come next, if there are any."""
        while self._progress.phases[0].is_warmup:
            (phase, *later_phases), draws = self._progress.phases, self._run_phase(bar)
            if phase.may_grow:
                self._grow_truncations({n: a[:, _ROUND_DRAWS // 2 :] for n, a in draws.items()})
            self._progress = Progress(tuple(later_phases), sweeps=self._progress.sweeps)

    def _run_phase(self, bar: tqdm) -> Draws:
        """Finish the current phase, and return all the draws that are kept at its end."""
        phases, done, sweeps, kept = self._progress
        phase = phases[0]
        bar.total = sweeps - done + sum(phase.sweeps for phase in phases)
        bar.set_description("Warming up" if phase.is_warmup else "Sampling")
        self._chains.set_warmup((phase.sweeps - done) * phase.is_warmup)
        while done < phase.sweeps:
            sweep_count, draws = self._chains.run_chunk(done, phase.sweeps, phase.thin)
            done, sweeps, kept = done + sweep_count, sweeps + sweep_count, (*kept, draws)
            self._progress = Progress(phases, done, sweeps, kept)
            if self._checkpoint:
                self._checkpoint.record_progress(self._progress, self._chains)
            bar.update(sweep_count)
        return concatenate(kept)

    def _grow_truncations(self, draws: Draws) -> bool:
        """Grow each truncation that `draws` show to be too small, and return whether any grew."""
        if sizes := truncation.choose_next_sizes(self._requested_prior, self._chains.prior, draws):
            self._chains.grow(sizes)
        return bool(sizes)

    def _collect_runs(self, draws: Draws, thin: int) -> list[Run]:
        """Return the run of each table, with the lengths that the chains have reached."""
        draw_count, chain_count = self._schedule.draw_count, self._schedule.chains
        warmup = self._progress.sweeps - draw_count * thin
        schedule = replace(self._schedule, warmup=warmup, draws=draw_count, thin=thin)
        return [
            Run(
                self._chains.prior,
                {name: array[start : start + chain_count] for name, array in draws.items()},
                replace(schedule, seed=schedule.seed + index),
            )
            for index, start in enumerate(range(0, len(next(iter(draws.values()))), chain_count))
        ]


def _check_kept_size(chains: Chains, draw_count: int) -> None:
    """Raise `InputError` if `draw_count` draws per chain would exceed `MAX_KEPT_NUMBERS`."""
    sites = [site for state in chains.states for site in state.parameters.values()]
    if (number_count := int(draw_count) * sum(site.size for site in sites)) > MAX_KEPT_NUMBERS:
        raise InputError(
            f"With draws={draw_count}, the chains would keep {number_count:,} parameter values, "
            f"over the limit of {MAX_KEPT_NUMBERS:,}. Reduce draws or chains, and increase thin."
        )
