"""The rolling state of a forecaster: cohorts of series, learning side by side."""

import re
from collections.abc import Iterator
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast._utils.tasks import one_blas_thread, run_each
from robustcast.forecasting.candidates.pretrained import pinned
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.log import ForecastLog
from robustcast.forecasting.model import Model, check_size, enrolled
from robustcast.forecasting.output import OUTPUT_NAMES
from robustcast.forecasting.publish import publish
from robustcast.forecasting.settings import MAX_HORIZON, ModelSettings
from robustcast.forecasting.totals.evidence import Evidence
from robustcast.forecasting.training.cohort import Cohort, spans
from robustcast.forecasting.training.lineup import Lineup, lineups
from robustcast.forecasting.training.outputs import Outputs
from robustcast.forecasting.training.schedule import Epochs
from robustcast.forecasting.training.timeline import forgetting
from robustcast.forecasting.tuning import SCHEDULE
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table


@dataclass(frozen=True)
class Replayed:
    """What one span of blocks gave."""

    frontier: int
    log: ForecastLog | None = None
    forecasts: Distribution | None = None
    """From the origins that were asked for."""


@dataclass
class Learner:
    """The candidates' state, their weights and the calibration. It holds no observations.

    The state after a block depends on a bounded window of the data alone: not on how that was cut
    into calls, nor on where the work ran.
    """

    grid: Grid
    columns: Columns
    horizon: int
    settings: ModelSettings = field(default_factory=ModelSettings)
    start: int | None = None
    """The period of the stream's first target. By default, the first that it is shown."""
    frontier: int | None = None
    """The first period not yet learnt; None until there has been a whole block."""
    cohorts: list[Cohort] = field(default_factory=list)
    evidence: Evidence | None = None
    """None where there are no totals."""

    def __post_init__(self) -> None:
        if not 1 <= self.horizon <= MAX_HORIZON - self.settings.gap:
            gap = f", after a gap of {self.settings.gap}" * bool(self.settings.gap)
            raise InputError(
                f"The horizon is {self.horizon}{gap}. Use 1 to {MAX_HORIZON:,} periods."
            )
        if taken := [name for name in self.columns.external if re.fullmatch(OUTPUT_NAMES, name)]:
            raise InputError(
                f"The external forecast {taken[0]!r} has the name of a column of the results. "
                "Rename it after its maker, such as 'prophet'."
            )
        for name in self.settings.signs:
            if name not in self.columns.inputs:
                raise InputError(f"{name!r} has a sign, but is no covariate. Name it with --known.")
        if self.settings.pretrained:
            self.settings = replace(self.settings, pretrained=pinned(self.settings.pretrained))
        for name in self.settings.delays:
            if name not in (self.columns.target, *self.columns.past):
                raise InputError(
                    f"{name!r} has a delay. Only the target and past covariates can have one."
                )

    def reads_from(self, until: int, since: int | None = None) -> int | None:
        """The earliest period that advancing to `until` depends on; None means all history.

        `since` is as in `replay`.
        """
        if self.start is None:
            return None
        epochs, rhythm = self._epochs(), Rhythm(self.grid)
        block = rhythm.block(self.frontier or (until if since is None else since))
        begins = epochs.after(block) if self.frontier else epochs.start_of(max(block, epochs.first))
        first = min(block, begins - epochs.warm_up)
        if self.cohorts:
            cutoff = min(cohort.stable.cutoff for cohort in self.cohorts)
            first = (
                min(first, rhythm.block(cutoff))
                if begins <= rhythm.block(until)
                else rhythm.block(cutoff)
            )
        return (
            rhythm.edge(first)
            - epochs.window * rhythm.per_block
            - max(self.settings.delays.values(), default=0)
        )

    def history_for_monitor(self, until: int, n_series: int) -> int:
        """The period from which a first load is logged. Large panels get the present epoch only."""
        rhythm = Rhythm(self.grid)
        blocks = min(
            SCHEDULE.log_cells // max(n_series * rhythm.per_block, 1), SCHEDULE.longest_log
        )
        return rhythm.edge(
            rhythm.block(until) - blocks * (blocks > SCHEDULE.epoch[rhythm.pace] / 2)
        )

    def advance(
        self,
        table: Table | Observations,
        until: int | None = None,
        executor: Executor | None = None,
        since: int | None = None,
    ) -> Iterator[ForecastLog]:
        """Learn every whole block before `until`, and yield the forecast log up to `until`."""
        observations = Observations.of(table)
        until = observations.end if until is None else until
        if until is None:
            return
        since = (
            self.history_for_monitor(until, len(observations.series)) if since is None else since
        )
        for span in self.replay(observations, until, since=since, watch=True, executor=executor):
            if span.log is not None:
                yield from span.log.in_batches()

    def fit(
        self,
        table: Table | Observations,
        until: int | None = None,
        executor: Executor | None = None,
    ) -> "Learner":
        """Learn every whole block before `until`."""
        for _ in self.replay(table, until, executor=executor):
            pass
        return self

    def replay(
        self,
        table: Table | Observations,
        until: int | None = None,
        *,
        origins: ArrayLike = (),
        since: int | None = None,
        watch: bool = False,
        executor: Executor | None = None,
    ) -> Iterator[Replayed]:
        """Learn every whole block before `until` (default: just past the last target).

        On the way, forecast from each of `origins` up to and including `until`, and keep the log
        if `watch` is set. A new learner begins with the epoch that holds the period `since`, or the
        first origin, or `until`. Each cohort is one task for the executor.
        """
        observations, rhythm = Observations.of(table), Rhythm(self.grid)
        self.start = observations.start if self.start is None else self.start
        until = observations.end if until is None else until
        if until is None or self.start is None or until <= self.start:
            return
        check_size(len(observations.series), self.horizon + self.settings.gap)
        pending = np.sort(np.asarray(origins, dtype=np.int64))
        pending = pending[(pending >= (self.frontier or self.start + 1)) & (pending <= until)]
        epochs, last = self._epochs(), rhythm.block(until)
        needed = min(until, *pending[:1].tolist(), until if since is None else since)
        begins = epochs.start_of(max(rhythm.block(needed), epochs.first))
        if self.frontier is None or (not watch and begins > rhythm.block(self.frontier)):
            # The first block has no past to be forecast from.
            begins = max(begins, epochs.first + 1)
            early, pending = _split(pending, rhythm.edge(begins))
            yield from self._from_the_model(observations, early)
            if begins > last:
                return
            yield from self._begin(observations, begins, watch, executor)
        assert self.frontier is not None
        while (block := rhythm.block(self.frontier)) < last:
            ends = epochs.after(block)
            numbers = range(block, min(ends, last))
            extra = (
                epochs.horizon
                * np.count_nonzero(pending < rhythm.edge(numbers.stop))
                / len(numbers)
            )
            if numbers.stop == ends and not (watch or extra):
                numbers = range(0)  # The next epoch owes nothing to this one.
            for span in spans(numbers, self.cohorts, extra) if self.cohorts else ():
                # An origin at the very end would otherwise cost a panel of its own.
                within, pending = _split(
                    pending, rhythm.edge(span.stop) + (span.stop == last < ends)
                )
                made = self._span(observations, span, within, watch, executor)
                if span.stop == ends:
                    # So that the learner is whole, and can be saved, whenever it yields.
                    yield from self._begin(observations, ends, False, executor)
                yield made
            if self.frontier < rhythm.edge(min(ends, last)):
                self.frontier = rhythm.edge(min(ends, last))
                yield from self._begin(observations, ends, False, executor) if ends <= last else ()
                yield Replayed(self.frontier)
        if watch and until > self.frontier:
            yield Replayed(self.frontier, self.model().log(observations, self.frontier, until))
        yield from self._from_the_model(observations, pending)

    def model(self) -> Model:
        cutoff = self.frontier or 0
        cohorts = [cohort.frozen(cutoff) for cohort in self.cohorts]
        evidence = self.evidence and forgetting(self.evidence.frozen(), np.array([cutoff]))
        return Model(
            self.grid, self.columns, self.horizon, self.settings, cutoff, cohorts, evidence
        )

    def _epochs(self) -> Epochs:
        assert self.start is not None
        rhythm = Rhythm(self.grid)
        return Epochs(
            rhythm, self.settings, self.horizon + self.settings.gap, rhythm.block(self.start)
        )

    def _begin(
        self, observations: Observations, block: int, watch: bool, executor: Executor | None
    ) -> Iterator[Replayed]:
        """Start the epoch at a block. With `watch`, yield the log of its warm-up."""
        epochs, stop = self._epochs(), Rhythm(self.grid).edge(block)
        first = replace(self, frontier=None).reads_from(stop) or 0
        tasks = [
            (each, observations.part(each.series, first, stop))
            for each in lineups(observations, epochs, stop)
        ]
        done = run_each(partial(_begin, epochs=epochs, start=stop, watch=watch), tasks, executor)
        self.cohorts, self.frontier = [cohort for cohort, _ in done], stop
        self.evidence = None
        if done and observations.hierarchy.totals:
            self.evidence = Evidence.begin(observations.hierarchy, self.cohorts[0].sampling)
        if done and (numbers := range(epochs.warm_up_rounds(block, False)[0], block)):
            made = self._publish(observations, numbers, [each for _, each in done])
            yield from [Replayed(stop, made.log)] * watch

    def _span(
        self,
        observations: Observations,
        numbers: range,
        origins: Integers,
        watch: bool,
        executor: Executor | None,
    ) -> Replayed:
        rhythm, horizon = Rhythm(self.grid), self.horizon + self.settings.gap
        start, stop = rhythm.edge(numbers.start), rhythm.edge(numbers.stop)
        first = self.reads_from(start) or 0
        tasks = [
            (cohort, observations.part(cohort.series, first, stop + horizon))
            for cohort in enrolled(self.cohorts, observations, start, stop + horizon)
        ]
        done = run_each(
            partial(_replay, numbers=numbers, origins=origins, watch=watch), tasks, executor
        )
        self.cohorts, self.frontier = [cohort for cohort, _ in done], stop
        made = self._publish(observations, numbers, [outputs for _, outputs in done])
        return Replayed(stop, made.log, made.issued)

    def _publish(self, observations: Observations, numbers: range, parts: list[Outputs]) -> Outputs:
        """Learn from the cohorts' errors in some blocks what only all of them together show."""
        if not self.evidence:
            return publish(parts, observations, self.settings)
        forward = [part.forward for part in parts if part.forward]
        evidence = self.evidence.after(numbers, forward, observations.hierarchy)
        self.evidence = forgetting(evidence, evidence.sampling.pending(self.frontier or 0))
        return publish(parts, observations, self.settings, evidence)

    def _from_the_model(self, observations: Observations, origins: Integers) -> Iterator[Replayed]:
        """Origins in a block that is not yet whole."""
        for origin in origins.tolist():
            yield Replayed(
                self.frontier or origin, None, self.model().distribution(observations, origin)
            )


def _split(origins: Integers, period: int) -> tuple[Integers, Integers]:
    return origins[origins < period], origins[origins >= period]


def _begin(
    task: tuple[Lineup, Observations], epochs: Epochs, start: int, watch: bool
) -> tuple[Cohort, Outputs]:
    # A scheduler may run a task twice on the same input, so the input is left as it was.
    with one_blas_thread(), np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        cohort, made = Cohort.begin(task[1], deepcopy(task[0]), epochs, start, watch)
    return cohort, Outputs.end_to_end(made)


def _replay(
    task: tuple[Cohort, Observations], numbers: range, origins: Integers, watch: bool
) -> tuple[Cohort, Outputs]:
    cohort = deepcopy(task[0])
    with one_blas_thread(), np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return cohort, cohort.replay(task[1], numbers, origins, watch)
