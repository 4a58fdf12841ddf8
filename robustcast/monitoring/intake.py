"""From forecast logs to looks: each row is taken once, when it is whole, however late it comes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.sequential.running import blank, grown, mean
from robustcast.forecasting.log import ForecastLog, join
from robustcast.monitoring import tuning
from robustcast.monitoring.looks import (
    ACTUAL,
    ERROR,
    FAULT,
    INPUTS,
    RISK,
    SPREAD,
    Looks,
    Timing,
    Window,
)
from robustcast.monitoring.screening import Screen
from robustcast.tables.grid import DAY

_CELLS_AT_ONCE = 4_000_000
_LARGEST = 1e17
_NEVER = -(2**60)


@dataclass(frozen=True)
class Delivery:
    """What part of a log brought."""

    log: ForecastLog
    fresh: Flags
    """(series, period): the rows that are judged now."""
    looks: Looks
    revised: Integers
    """The series whose judged rows have changed much, or have been withdrawn."""


@dataclass
class Intake:
    """Keeps each series' watermark, the rows that wait behind it, and the recent looks."""

    series: tuple[str, ...] = ()
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    newest: Integers = field(default_factory=blank(np.int64))
    """(column, series): the last period with a value of the target, and of each input."""
    waiting: ForecastLog | None = None
    judged: Window = field(default_factory=lambda: Window(values=np.zeros(0, bool)))
    """By period, as far back as a correction reaches the figures."""
    floor: int = _NEVER
    """The first period for which a late row is taken."""
    ticks: int = 0
    history: Window = field(default_factory=Window)
    """By look: what a diagnosis reads."""
    screen: Screen = field(default_factory=Screen)

    @property
    def end(self) -> int:
        """The period after the newest judged row."""
        return int(self.judged.keys.max(initial=self.floor - 1)) + 1

    def was_judged(self, log: ForecastLog) -> Flags:
        """(series, period) of a log whose series begin with the known ones."""
        keys, flags = self.judged.keys, np.zeros(log.actual.shape, bool)
        inside = (keys >= log.start) & (keys < log.stop)
        known = self.judged.values[0, : len(flags)]
        flags[: len(known), keys[inside] - log.start] = known[:, inside]
        return flags

    def take(self, log: ForecastLog, timing: Timing, complete: bool) -> Iterator[Delivery]:
        """The log's new rows, in order of time. If `complete`, what it lacks has been withdrawn."""
        covered = range(log.start, log.stop) if complete else range(0), set(log.series)
        logs = [self.waiting] if self.waiting else []
        log = join([*logs, _finite(log)], self.series).relabelled(self.labels)
        self.series, self.labels = log.series, log.labels
        if not self.series or log.stop <= max(self.floor, log.start):
            return
        log = log.cut(self.floor, log.stop)
        periods = np.arange(log.start, log.stop)
        looks, (marks, late) = timing.looks(periods), self._watermarks(log, timing)
        held = looks[((periods >= marks[:, None]) & ~np.isnan(log.actual)).any(axis=0)]
        self.waiting = log.cut(int(held[0]), log.stop) if held.size else None
        starts = np.unique(looks, return_index=True)[1]
        at_once = _CELLS_AT_ONCE // (len(self.series) * (len(log.variables) + 8) * timing.periods)
        for first, end in pairwise([*starts[:: max(at_once, 1)].tolist(), len(periods)]):
            part = log.cut(log.start + first, log.start + end)
            yield self._deliver(part, timing, looks[first:end], marks, late, covered)
            self._trim(timing)

    def truncate(self, stop: int) -> Integers:
        """Forget the periods from `stop` on, and return the series that had any."""
        had = np.flatnonzero(self.judged.values[..., self.judged.keys >= stop].any(axis=(0, 2)))
        for window in (self.judged, self.history):
            window.keep(window.keys < stop)
        self.newest, self.floor = self.newest.clip(max=stop - 1), min(self.floor, stop)
        self.waiting = self.waiting.cut(_NEVER, stop) if self.waiting else None
        if self.waiting and self.waiting.start >= stop:
            self.waiting = None
        return had

    def _watermarks(self, log: ForecastLog, timing: Timing) -> tuple[Integers, Flags]:
        """Each series' first look that is not yet whole, and whether it waits for an input."""
        came = _arrived(log)
        last = np.where(came.any(axis=-1), log.stop - 1 - came[..., ::-1].argmax(axis=-1), _NEVER)
        self.newest = np.maximum(grown(self.newest, last.shape, _NEVER), last)
        patience = max(tuning.MEMORY.awaited_days * DAY / timing.grid.seconds, 1)
        awaited = self.newest >= log.stop - 1 - patience
        ends = np.where(awaited, self.newest, self.newest[0]).min(axis=0) + 1
        whole = timing.looks(ends.clip(log.start, log.stop + timing.periods))
        return np.where(awaited[0], whole, ends), ends <= self.newest[0]

    def _deliver(
        self,
        log: ForecastLog,
        timing: Timing,
        looks: Integers,
        marks: Integers,
        late: Flags,
        covered: tuple[range, set[str]],
    ) -> Delivery:
        periods, count = np.arange(log.start, log.stop), len(self.series)
        keys, starts = np.unique(looks, return_index=True)

        def by_look(values: NDArray[Any], reduce: np.ufunc = np.add) -> NDArray[Any]:
            return values if timing.periods == 1 else reduce.reduceat(values, starts, axis=-1)

        known_blocks = timing.rhythm.blocks(np.append(self.judged.keys, self.history.keys))
        places = self.judged.place(periods, (1, count), False)
        arrived, forecast = _arrived(log), ~np.isnan(log.forecast)
        judged = self.judged.values[0][:, places]
        new = arrived[0] & (periods < marks[:, None]) & ~judged
        fresh = new & forecast
        self.judged.values[0][:, places] |= fresh
        self.judged.keep(self.judged.values.any(axis=(0, 1)))

        planned, faults, errors = screened(log)
        cells = np.where(forecast & arrived[0], _columns(log, errors), np.nan)
        categorical = [name in self.labels for name in log.variables]
        if timing.periods > 1:
            # Codes have no mean, so one of the hour's categories stands for it.
            codes = by_look(cells[INPUTS:][categorical], np.fmax)
            cells = by_look(np.nan_to_num(cells)) / by_look(1.0 - np.isnan(cells))
            cells[INPUTS:][categorical] = codes
        values, faults = cells.astype(np.float32), by_look(faults, np.maximum)
        planned, wanted = by_look(planned, np.maximum), by_look(new, np.maximum).any(axis=0)
        values[SPREAD, faults.any(axis=0)] = np.nan
        values[FAULT] = faults.max(axis=0)
        held = np.array([name in covered[1] for name in self.series])
        complete = held[:, None] & (keys >= covered[0].start) & (keys < covered[0].stop)
        revised = self._revise(keys, values, by_look(judged, np.maximum), categorical, complete)

        keys, values = keys[wanted], values[..., wanted]
        places = self.history.place(keys, values.shape[:2])
        stored = self.history.values[..., places]
        # A row that comes after its hour was judged counts towards the figures only.
        taken = by_look(fresh, np.maximum)[:, wanted] & np.isnan(stored[ACTUAL])
        values, faults = np.where(taken, values, np.nan), faults[..., wanted] * taken
        ranges = (by_look(errors, np.fmax) - by_look(errors, np.fmin))[:, wanted]
        ranges, planned = np.where(taken, ranges, np.nan).astype(np.float32), planned[:, wanted]
        repeats = self.screen.update(values, faults, planned, categorical, timing.per_block)
        values[FAULT] = faults.max(axis=0)
        self.history.values[..., places] = np.where(taken, values, stored)

        blocks = timing.rhythm.blocks(keys)
        met = (np.diff(blocks, prepend=_NEVER) > 0) & ~np.isin(blocks, known_blocks)
        ticks = self.ticks + np.cumsum(met)
        self.ticks = int(ticks.max(initial=self.ticks))
        present = by_look(np.vstack([arrived, forecast[None]]) & new, np.maximum)[..., wanted]
        excused = planned | late[:, None] & (keys >= marks[:, None])
        is_sum = np.isin(self.series, log.totals) if log.totals else np.zeros(count, bool)
        batch = Looks(
            timing, keys, ticks, values, ranges, present, excused, faults, repeats, is_sum
        )
        return Delivery(log, fresh, batch, revised)

    def _revise(
        self,
        keys: Integers,
        values: NDArray[np.float32],
        judged: Flags,
        categorical: list[bool],
        complete: Flags,
    ) -> Integers:
        """Put large revisions of judged looks into the history, and return their series."""
        own = np.flatnonzero(judged.any(axis=0) & np.isin(keys, self.history.keys))
        if not own.size:
            return own
        places = self.history.place(keys[own], values.shape[:2])
        old, new = self.history.values[..., places], values[..., own]
        new[INPUTS:][categorical] = old[INPUTS:][categorical]
        new[SPREAD] *= np.where(old[SPREAD] > 0, old[SPREAD], np.where(old[RISK] >= 0, np.nan, 1))
        data = [ACTUAL, *range(INPUTS, len(old))]
        changed = ((old[data] != new[data]) & ~np.isnan(old[data] + new[data])).any(axis=0)
        usual = np.exp(mean(np.log(self.history.values[RISK] + 1e-30), axis=1) / 2)
        slight = np.abs(new[ERROR] - old[ERROR]) <= 2 * tuning.SCREENING.revision * usual[:, None]
        had, has = ~np.isnan(old[ACTUAL]), ~np.isnan(new[ACTUAL])
        # A faulty input may have come as NaN.
        mended = (old[FAULT] > 0) & (new[FAULT] == 0) & has
        mended &= changed | (np.isnan(old[data]) != np.isnan(new[data])).any(axis=0)
        withdrawn = complete[:, own] & had & ~has
        revised = judged[:, own] & (changed & ~slight | has & ~had | mended | withdrawn)
        self.history.values[..., places] = np.where(revised, new, old)
        return np.flatnonzero(revised.any(axis=1))

    def _trim(self, timing: Timing) -> None:
        memory = tuning.MEMORY
        self.history.keep(slice(-timing.history, None))
        blocks = np.unique(timing.rhythm.blocks(self.judged.keys))
        if len(blocks) > memory.lateness:
            self.floor = timing.rhythm.edge(blocks[-memory.lateness])
        if len(blocks) > memory.figures:
            self.judged.keep(self.judged.keys >= timing.rhythm.edge(blocks[-memory.figures]))


def _finite(log: ForecastLog) -> ForecastLog:
    """Without external forecasts, and without values so large that their squares would overflow."""
    arrays = {name: getattr(log, name) for name in ("actual", "forecast", "steady", "inputs")}
    cleared = {
        name: np.where(np.abs(values) < _LARGEST, values, np.nan)
        for name, values in arrays.items()
        if values is not None and (np.abs(values) >= _LARGEST).any()
    }
    return replace(log, external={}, **cleared)  # type: ignore[arg-type]


def _arrived(log: ForecastLog) -> Flags:
    """(column, series, period), the target first. A faulty input may come as NaN, but did come."""
    came = ~np.isnan(np.vstack([log.actual[None], log.inputs]))
    return np.asarray(came if log.faults is None else came | (log.faults > 0))


def screened(log: ForecastLog) -> tuple[Flags, NDArray[np.int8], Floats]:
    """The planned rows, the faults, and the errors of the sound targets."""
    shape = log.actual.shape
    planned = np.zeros(shape, bool) if log.planned is None else log.planned
    faults = np.zeros((1 + len(log.inputs), *shape), np.int8) if log.faults is None else log.faults
    # A closure on a planned day looks like a dead sensor.
    faults = np.where(planned & (log.actual == 0), 0, faults)
    return planned, faults, np.where(faults[0], np.nan, log.actual - log.forecast)


def _columns(log: ForecastLog, errors: Floats) -> Floats:
    """The columns of a look, for each row."""
    steady = log.forecast if log.steady is None else log.steady
    steady = np.where(np.isnan(steady), log.forecast, steady)
    ones = np.ones_like(errors)
    return np.vstack([[log.actual, steady, errors, errors**2, ones, ones], log.inputs])
