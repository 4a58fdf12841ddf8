"""The training loop run over the past, forecasting from each origin with what was known there."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.spans import covered
from robustcast.forecasting.evaluation.baselines import with_baselines
from robustcast.forecasting.evaluation.summary import Backtest, summarise
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.rewind import Follower, end_of
from robustcast.tables.io.raw import counted, listed
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME, Table

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1."""
Watcher = Callable[[Table, ForecastLog], None]

MAX_FORECASTS = 50_000_000
_LONGEST_WAIT = 1024
"""Periods. An origin whose newest published target is older than this gets no forecast."""


def backtest(
    table: Table,
    horizon: int,
    settings: ModelSettings,
    start: str | date,
    step: int | None = None,
    *,
    watcher: Watcher | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> Backtest:
    """Forecast from `start` and every `step` periods after it, and score against the latest values.

    `watcher` is given the forward scores of all history, in order, with the table that they are of.
    """
    latest = table.latest()
    origins, end = _origins(latest, horizon, start, horizon if step is None else step)
    run = _Run(table, horizon, settings, origins, watcher, progress or (lambda _: None), executor)
    revised = KNOWN_AT in table.frame.columns and table.frame[KNOWN_AT].count() > 0
    parts = list(run.by_vintage() if revised else run.at_once(latest, end))
    frame = _with_actuals(pl.concat(parts), latest, settings, end) if parts else pl.DataFrame()
    if frame.is_empty() or not frame["actual"].count():
        raise InputError(
            f"No forecast from {start} on could be scored: too little was known before it, or "
            "there are no targets after it. Give another --start."
        )
    learner = run.learner
    assert learner is not None
    notes = (*table.notes, *_notes(frame, run, revised))
    return summarise(frame, latest, settings, horizon, origins[0], learner.model().explain(), notes)


@dataclass
class _Run:
    table: Table
    horizon: int
    settings: ModelSettings
    origins: Integers
    watcher: Watcher | None
    progress: Progress
    executor: Executor | None
    learner: Learner | None = None
    """The one that ran last."""
    longest_wait: int = 0

    @property
    def delay(self) -> int:
        return self.settings.delays.get(self.table.columns.target, 0)

    def at_once(self, table: Table, end: int) -> Iterator[pl.DataFrame]:
        """With no revisions, an origin knows the table up to a fixed delay before it."""
        learner, first = self._begin(self.delay), int(table.periods().min())
        origins = self.origins - self.delay
        parts = []
        for frontier, forecasts in self._replay(learner, table, end, origins[origins > first]):
            self.progress((frontier - first) / (end - first))
            if forecasts is not None:
                parts.append(forecasts)
        if parts:
            yield self._issued_later(with_baselines(pl.concat(parts), table), self.delay)

    def by_vintage(self) -> Iterator[pl.DataFrame]:
        """Each origin sees its own table, and the learner goes back to the first revised value."""
        followers: dict[int, Follower] = {}
        for done, origin in enumerate(self.origins.tolist()):
            self.progress(done / len(self.origins))
            known = self.table.as_of(self.table.grid.starts(origin).item(), self.settings.delays)
            end = end_of(known)
            if end is None or origin - end > _LONGEST_WAIT:
                continue
            # Rounded up, so that an irregular publisher needs few learners.
            wait = origin - end and 1 << (origin - end - 1).bit_length()
            follower = followers.setdefault(wait, Follower(self._begin(wait)))
            for until in follower.stops(known):
                origins = np.array([end] * (until == end), np.int64)
                for _, forecasts in self._replay(follower.learner, known, until, origins):
                    if forecasts is not None:
                        yield self._issued_later(with_baselines(forecasts, known), origin - end)

    def _begin(self, wait: int) -> Learner:
        return Learner(self.table.grid, self.table.columns, self.horizon + wait, self.settings)

    def _replay(
        self, learner: Learner, table: Table, until: int, origins: Integers
    ) -> Iterator[tuple[int, pl.DataFrame | None]]:
        self.learner = learner
        for batch in learner.replay(
            table, until, origins=origins, watch=self.watcher is not None, executor=self.executor
        ):
            if self.watcher and batch.scores is not None:
                self.watcher(table, batch.scores)
            yield batch.frontier, batch.forecasts

    def _issued_later(self, forecasts: pl.DataFrame, wait: int) -> pl.DataFrame:
        """Forecasts from the end of the published targets, as issued `wait` periods after it."""
        self.longest_wait = max(self.longest_wait, wait)
        if not wait:
            return forecasts
        grid = self.table.grid
        return forecasts.with_columns(
            origin=grid.times(grid.periods(forecasts["origin"]) + wait), step=pl.col("step") - wait
        ).filter(pl.col("step").is_between(1, self.horizon))


def _origins(table: Table, horizon: int, start: str | date, step: int) -> tuple[Integers, int]:
    """The origins, and the period after the last target."""
    grid, end = table.grid, end_of(table)
    if step < 1:
        raise InputError(f"The step is {step}. Use 1 period or more.")
    if end is None:
        raise InputError(f"The target {table.columns.target!r} has no values. Give some history.")
    first = int(table.periods()[table.frame[TARGET].is_not_null().to_numpy()].min())
    origin = grid.period_of(start, table.columns.dayfirst)
    if not first < origin < end:
        raise InputError(
            f"--start {start} leaves nothing to {'test on' if origin >= end else 'learn from'}: "
            f"the targets run from {grid.time(first)} to {grid.time(end - 1)}. "
            "Give a time between the two."
        )
    origins = np.arange(origin, end, step, dtype=np.int64)
    count = len(origins) * horizon * table.frame[SERIES].n_unique()
    if count > MAX_FORECASTS:
        raise InputError(
            f"This backtest would make {count:,} forecasts; the limit is {MAX_FORECASTS:,}. "
            "Give a larger --step or a later --start."
        )
    return origins, end


def _with_actuals(
    forecasts: pl.DataFrame, latest: Table, settings: ModelSettings, end: int
) -> pl.DataFrame:
    grid = latest.grid
    actuals = latest.frame.select(series=SERIES, time=TIME, actual=TARGET)
    if settings.exclude:
        periods, rows = np.unique(latest.periods(), return_inverse=True)
        names = tuple(actuals["series"].unique(maintain_order=True))
        codes = actuals["series"].rle_id().to_numpy()
        actuals = actuals.filter(~covered(settings.exclude, grid, periods, names)[rows, codes])
    rivals = ("actual", "unanchored", "seasonal_naive", "last_value")
    return (
        forecasts.drop("actual")
        .filter(pl.col("time") <= grid.time(end - 1))
        .join(actuals, on=["series", "time"], how="left", maintain_order="left")
        .select(pl.exclude(rivals), *rivals)
        .sort("series", maintain_order=True)
    )


def _notes(frame: pl.DataFrame, run: _Run, revised: bool) -> Iterator[str]:
    table = run.table
    if table.columns.known:
        yield (
            f"The forecasts were given the recorded values of {listed(table.columns.known, 8)}. "
            "Where those would really have been forecasts, as weather is, they flatter this "
            "result: expect larger errors live, or move them to --past and compare."
        )
    if revised:
        yield (
            "Each origin used only the values published by then. Actuals are the latest values, "
            "so the errors include later revisions, which the intervals do not allow for."
        )
    if run.longest_wait:
        waited = counted(run.longest_wait, "period")
        yield f"The target was unpublished for up to {waited} before an origin."
    if unserved := len(run.origins) - frame["origin"].n_unique():
        yield f"{counted(unserved, 'origin')} had no recent history, and so no forecast."
    if absent := sorted(set(table.frame[SERIES].unique()) - set(frame["series"].unique())):
        yield f"No forecast for {listed(absent)}: there was no recent history at any origin."
    scored = frame["model"].filter(frame["actual"].is_not_null())
    if simple := (scored == "fallback").sum():
        yield f"{simple:,} of {len(scored):,} forecasts are simple fallbacks, for want of history."
