"""The training loop run over the past, forecasting from each origin with what was known there."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.evaluation import shifts
from robustcast.forecasting.evaluation.baselines import with_actuals, with_baselines
from robustcast.forecasting.evaluation.summary import (
    UNANCHORED,
    UNANCHORED_MEDIAN,
    Backtest,
    summarise,
)
from robustcast.forecasting.evaluation.vintages import shared_vintages
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast.forecasting.output import beyond_bounds, forecast_frame, worded
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.calendar import BEFORE, Begun, calendar_of, period_ends
from robustcast.forecasting.training.checkpoints import CheckpointedLearner
from robustcast.tables.grid import DAY
from robustcast.tables.io.raw import counted, listed
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, Table

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1."""
Watcher = Callable[[Table, ForecastLog], None]

MAX_FORECASTS = 50_000_000
_KEYS = ["series", "origin", "time"]
_NAIVE_NOTE = "The naive forecasts read the recent targets that were kept from ours."
_LATEST_NOTE = "This test learnt from the latest values, and not from those published at the time."
_LONGEST_WAIT = 1024
"""Periods. An origin whose newest published target is older than this gets no forecast."""


def backtest(
    table: Table,
    horizon: int,
    settings: ModelSettings,
    start: str | date,
    step: int | None = None,
    *,
    unseen: bool = False,
    freeze: bool = False,
    watcher: Watcher | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> Backtest:
    """Forecast from `start` and every `step` periods after it, and score against the latest values.

    `watcher` is given the forecast log in order, from well before `start`, with its table.
    """
    latest = Observations(table)
    origins = _origins(latest, horizon, start, horizon if step is None else step)
    run = _Run(table, horizon, settings, origins, watcher, progress or (lambda _: None), executor)
    revised = KNOWN_AT in table.frame.columns and table.frame[KNOWN_AT].count() > 0
    is_shifted = unseen or freeze

    def forecasts(run: _Run) -> pl.DataFrame:
        if is_shifted:
            parts = list(run.withheld(latest, unseen=unseen, freeze=freeze))
        else:
            parts = list(run.by_vintage() if revised else run.at_once(latest))
        frame = with_actuals(pl.concat(parts), latest, settings) if parts else pl.DataFrame()
        if settings.totals and frame.height:
            return period_ends(frame.drop(BEFORE), calendar_of(latest, settings))
        return frame

    frame = forecasts(run)
    if frame.is_empty() or not frame["actual"].count():
        raise InputError(
            f"No forecast from {start} on could be scored: too little was known before it, or "
            "there are no targets after it. Give another --start"
            f"{f', or a horizon that covers a {settings.totals}' * bool(settings.totals)}."
        )
    if settings.gamma != 1 and (is_shifted or settings.gamma is not None):
        plain = forecasts(replace(run, settings=replace(settings, gamma=1.0), watcher=None))
        plain = plain.select(*_KEYS, **{UNANCHORED: "mean", UNANCHORED_MEDIAN: "median"})
        frame = frame.join(plain, _KEYS, "left", maintain_order="left")
    notes = (*table.notes, *_notes(frame, run, latest, revised and not is_shifted))
    result = summarise(frame, latest, settings, horizon, origins[0], run.explanation, notes)
    if not is_shifted:
        return result
    shift = shifts.risks(result.scored, latest, unseen=unseen)
    notes = (*notes, _NAIVE_NOTE, *[_LATEST_NOTE] * revised)
    return replace(result, shift=shift, verdict=shifts.shift_verdict(shift), notes=notes)


@dataclass
class _Run:
    table: Table
    horizon: int
    settings: ModelSettings
    origins: Integers
    watcher: Watcher | None
    progress: Progress
    executor: Executor | None
    explanation: dict[str, Any] = field(default_factory=dict)
    """Of the last model."""
    longest_wait: int = 0

    @property
    def delay(self) -> int:
        """The periods by which the target is published late."""
        return self.settings.delays.get(self.table.columns.target, 0)

    def at_once(self, observations: Observations) -> Iterator[pl.DataFrame]:
        """With no revisions, an origin knows the table up to a fixed delay before it."""
        delay = self.delay
        learner, origins, parts = self._learner(delay), self.origins - delay, []
        until = observations.require_end() if self.watcher else int(origins[-1])
        for frontier, forecasts in self._replay(learner, observations, until, origins):
            self.progress(min(max((frontier - origins[0]) / max(until - origins[0], 1), 0), 1))
            parts += [self._issued(forecasts, observations, delay)] if forecasts else []
        if parts:
            yield with_baselines(pl.concat(parts), observations, self.settings, delay)

    def by_vintage(self) -> Iterator[pl.DataFrame]:
        """Each origin sees its own table, and the learner goes back to the first revised value."""
        states: dict[int, CheckpointedLearner] = {}
        for run in shared_vintages(self.table, self.origins, self.horizon, self.settings):
            self.progress(int(np.searchsorted(self.origins, run[0])) / len(self.origins))
            origin = int(run[-1])
            known = self.table.as_of(self.table.grid.starts(origin).item(), self.settings.delays)
            observations = Observations(known)
            if (end := observations.end) is None or origin - end > _LONGEST_WAIT:
                continue
            # Rounded up, so that an irregular publisher needs few learners.
            wait = origin - end and 1 << (origin - end - 1).bit_length()
            state = states.get(wait) or CheckpointedLearner(self._learner(wait))
            states[wait] = state = state.ready_for(known)
            for _, forecasts in self._replay(state.learner, observations, end, run - origin + end):
                if forecasts:
                    frame = self._issued(forecasts, observations, origin - end)
                    yield with_baselines(frame, observations, self.settings, origin - end)

    def withheld(
        self, latest: Observations, *, unseen: bool, freeze: bool
    ) -> Iterator[pl.DataFrame]:
        """With each series' own targets withheld, or all from the first origin on, or both."""
        origins, parts = self.origins - self.delay, []
        folds = shifts.folds(latest) if unseen else [()]
        for done, hidden in enumerate(folds):
            self.progress(done / len(folds))
            rows = shifts.without(self.table.latest(), hidden, origins[0] if freeze else None)
            learner, known = self._learner(self.delay), Observations(rows)
            if freeze:
                made = [learner.fit(known).model().distribution(known, origins)]
                self.explanation = learner.model().explain()
            else:
                spans = self._replay(learner, known, int(origins[-1]), origins)
                made = [each for _, each in spans if each]
            parts.append(
                [
                    each.of([n for n in hidden if n in each.series]) if unseen else each
                    for each in made
                ]
            )
        for each in shifts.together(parts, latest if unseen else None, self.settings):
            frame = self._issued(each, latest, self.delay)
            yield with_baselines(frame, latest, self.settings, self.delay)

    def _learner(self, wait: int) -> Learner:
        return Learner(self.table.grid, self.table.columns, self.horizon + wait, self.settings)

    def _replay(
        self, learner: Learner, observations: Observations, until: int, origins: Integers
    ) -> Iterator[tuple[int, Distribution | None]]:
        since, watch = None, self.watcher is not None
        if watch and not self.explanation:
            since = learner.history_for_monitor(int(origins[0]), len(observations.series))
        for span in learner.replay(
            observations, until, origins=origins, since=since, watch=watch, executor=self.executor
        ):
            if self.watcher and span.log is not None:
                self.watcher(observations.table, span.log)
            yield span.frontier, span.forecasts
        self.explanation = learner.model().explain()

    def _issued(self, forecasts: Distribution, known: Observations, wait: int) -> pl.DataFrame:
        """Forecasts from the end of the published targets, as issued `wait` periods after it."""
        self.longest_wait = max(self.longest_wait, wait)
        forecasts = replace(forecasts, origins=forecasts.origins + wait)
        ahead = forecasts.targets - forecasts.origins - self.settings.gap
        forecasts = forecasts.steps((ahead >= 0) & (ahead < self.horizon))
        begun = Begun.of(forecasts, known, self.settings, wait) if self.settings.totals else None
        return forecast_frame(forecasts, self.settings, begun, scored=True)


def _origins(observations: Observations, horizon: int, start: str | date, step: int) -> Integers:
    grid, end, first = observations.table.grid, observations.require_end(), observations.start or 0
    if step < 1:
        raise InputError(f"The step is {step}. Use 1 period or more.")
    origin, rhythm = grid.period_of(start, observations.table.columns.dayfirst), Rhythm(grid)
    if not first < origin < end:
        raise InputError(
            f"--start {start} leaves nothing to {'test on' if origin >= end else 'learn from'}: "
            f"the targets run from {grid.time(first)} to {grid.time(end - 1)}. "
            "Give a time between the two."
        )
    origins = np.arange(origin, end + rhythm.per_block, step, dtype=np.int64)
    if rhythm.intraday and step * grid.seconds % DAY == 0:
        # Whole days apart, origins keep their local time through clock changes.
        clock = grid.local(origin) + ((origins - origin) * int(grid.seconds)).astype(
            "timedelta64[s]"
        )
        origins[1:] = grid.periods(pl.Series(clock.astype("datetime64[us]")))[1:]
    origins = origins[origins < end]
    if (count := len(origins) * horizon * len(observations.series)) > MAX_FORECASTS:
        raise InputError(
            f"This backtest would make {count:,} forecasts; the limit is {MAX_FORECASTS:,}. "
            "Give a larger --step or a later --start."
        )
    return origins


def _notes(frame: pl.DataFrame, run: _Run, latest: Observations, revised: bool) -> Iterator[str]:
    table = run.table
    dated = table.frame.drop_nulls(KNOWN_AT) if revised else table.frame.clear()
    if recorded := [name for name in table.columns.known if not dated[name].count()]:
        yield (
            f"The forecasts were given the recorded values of {listed(recorded, 8)}. "
            "Where those would really have been forecasts, as weather is, they flatter this "
            "result: expect larger errors live, or move them to --past and compare."
        )
    if revised:
        yield (
            "Each origin used only the values published by then. Actuals are the latest values, "
            "so the errors include later revisions, which the intervals do not allow for."
        )
    yield from worded(beyond_bounds(latest, run.settings, latest.require_end()))
    if run.longest_wait:
        waited = counted(run.longest_wait, "period")
        yield f"The target was unpublished for up to {waited} before an origin."
    firsts = run.origins + run.settings.gap
    testable = run.origins[latest.count(TARGET, firsts, firsts + run.horizon).any(axis=1)]
    if unserved := len(np.setdiff1d(testable, table.grid.periods(frame["origin"].unique()))):
        yield f"{counted(unserved, 'origin')} had no recent history, and so no forecast."
    if absent := sorted(set(table.frame[SERIES].unique()) - set(frame["series"].unique())):
        yield f"No forecast for {listed(absent)}: there was no recent history at any origin."
    scored = frame["model"].filter(frame["actual"].is_not_null())
    if simple := (scored == "fallback").sum():
        yield f"{simple:,} of {len(scored):,} forecasts are simple fallbacks, for want of history."
