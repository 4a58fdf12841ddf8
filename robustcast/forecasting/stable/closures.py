"""Periods in which a series is closed, or has no values, by a schedule."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Flags, Integers
from robustcast.forecasting.data.calendar.days import Calendar, sums_by
from robustcast.forecasting.data.calendar.occasions import Occasions, occasions
from robustcast.forecasting.data.filters import lagged, last_set, trailing_count
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.tuning import CLOSURES, INPUTS


@dataclass(frozen=True)
class Schedule:
    """The keys of one way in which periods recur, at which each series has always been so."""

    place: str
    kind: int
    """Its position among `_recurrences`."""
    keys: Integers
    flags: Flags
    """(key, series)"""


@dataclass(frozen=True)
class Closures:
    weekly: Flags
    """(slot of the week, series): the target is zero."""
    dated: tuple[Schedule, ...]
    """The same for whole blocks, such as a holiday or a season."""
    absent: tuple[Schedule, ...]
    """Blocks that have no values."""

    @classmethod
    def fit(cls, raw: RawPanel, places: list[str]) -> "Closures":
        rhythm, calendar, target = raw.rhythm, raw.calendar, raw.target
        zero, seen = target == 0, np.isfinite(target)
        weekly = np.zeros((7 * rhythm.per_block * rhythm.has_weekdays, len(places) + 1), bool)
        if rhythm.has_weekdays and zero.any():
            counted = seen & ~_in_long_runs(zero, seen, rhythm.per_season)
            # Within a day, opening hours may move with the time of year.
            for weeks in CLOSURES.weeks[rhythm.intraday :]:
                recent = slice(-weeks * rhythm.per_season, None)
                cells = calendar.slot_of_week[recent], zero[recent], counted[recent]
                weekly |= _always(len(weekly), *cells, least=2 + (not rhythm.intraday))
            if rhythm.intraday:
                cells = calendar.slot_of_week % rhythm.per_block, zero, counted
                weekly |= np.tile(_always(rhythm.per_block, *cells, least=2), (7, 1))
            seen &= ~weekly[calendar.slot_of_week, :-1]
        has_value = calendar.block_sums(seen) > 0
        shut = has_value & (calendar.block_sums(seen & ~zero) == 0)
        present = calendar.block_sums(np.isfinite(target)) > 0
        begun = np.logical_or.accumulate(present)
        if rhythm.has_weekdays:
            # A weekday that never has values is not forecast in any case.
            days = (calendar.numbers % 7).astype(np.int64)
            begun &= (sums_by(days, 7, present) > 0)[days]
        return cls(
            weekly,
            _schedules(calendar, shut, has_value, places),
            _schedules(calendar, begun & ~present, begun, [""] * len(places), dates_only=True),
        )

    def apply(self, raw: RawPanel, places: list[str]) -> tuple[Flags, Flags, Flags]:
        """(period, series), thrice: closed by the week, closed by the date, and absent by it."""
        calendar, count = raw.calendar, len(places)
        weekly = np.zeros(raw.target.shape, bool)
        if self.weekly.any():
            weekly = _for_all(self.weekly, count)[calendar.slot_of_week]
        dated, absent = (
            _flagged(schedules, calendar, count)[calendar.block]
            for schedules in (self.dated, self.absent)
        )
        return weekly, dated, absent


def scheduled_closed(raw: RawPanel, weekly: Flags, dated: Flags) -> Flags:
    """(period, series): the zeros that a schedule or a flag explains."""
    each = np.arange(len(raw.periods))
    explained = weekly | dated | flagged_closed(raw, Queries(each, each + 1, 1))
    return np.asarray((raw.target == 0) & explained)


def flagged_closed(raw: RawPanel, queries: Queries) -> Flags:
    """(row, series): targets that bear a known flag under which the target has only been zero.

    One closure is enough, unless the series is so often zero that chance explains it.
    """
    zero, closed = raw.target == 0, np.zeros((len(queries), len(raw.series)), bool)
    states = [
        covariate.values == value
        for covariate in (raw.covariates if zero.any() else ())
        if covariate.known and len(covariate.labels or ()) <= INPUTS.most_labels
        for value in range(len(covariate.labels or (0, 1)))
    ]
    if not (states := [state for state in states if (state & zero).any()]):
        return closed
    positive = np.abs(raw.target) > 0

    def count(flags: Flags) -> Integers:
        return trailing_count(flags, len(flags), queries.latest)

    zeros, others = count(zero), count(positive)
    for state in states:
        shut, open_ = count(state & zero), count(state & positive)
        by_chance = ((zeros - shut + 0.5) / (zeros - shut + others + 1)) ** shut
        closed |= state[queries.targets] & (open_ == 0) & (by_chance < CLOSURES.declared_chance)
    return closed


def never_observed(raw: RawPanel, queries: Queries) -> Flags:
    """(row, series): targets at a time of the week that has had no value for many weeks.

    A series with no values is taken to be like the others.
    """
    rhythm, present = raw.rhythm, np.isfinite(raw.observed)
    never = np.zeros((len(queries), len(raw.series)), bool)
    if not rhythm.has_weekdays or present[1 : queries.latest.max() + 1].all():
        return never
    slots, (least, most) = raw.calendar.slot_of_week, CLOSURES.empty_weeks
    order = np.argsort(slots, kind="stable")
    # In the order of slots and then of time, each slot's values are a run, and can be counted.
    keys, last = slots[order] * len(slots) + order, last_set(present)
    is_running = (last > 0) & (np.arange(len(last))[:, None] - last < rhythm.per_season)
    last = last[queries.latest]
    low, high = (
        np.searchsorted(keys, slots[queries.targets, None] * len(slots) + edge)
        for edge in (np.maximum(last - most * rhythm.per_season, 0), last + 1)
    )

    def count(flags: Flags) -> Integers:
        counts = np.cumsum(np.vstack([flags[:1], flags[order]]), axis=0, dtype=np.int32)
        return np.asarray(np.take_along_axis(counts, high, 0) - np.take_along_axis(counts, low, 0))

    never, has_values = (count(present) == 0) & (count(is_running) >= least), last > 0
    in_all = (never | ~has_values).all(axis=1) & has_values.any(axis=1)
    return np.asarray(np.where(has_values, never, in_all[:, None]))


def _recurrences(calendar: Calendar, place: str) -> list[Occasions]:
    """The time of year first, and then the other occasions."""
    dates = calendar.rhythm.grid.local(calendar.rhythm.edges(calendar.numbers))
    months, per_year = dates.astype("datetime64[M]"), calendar.rhythm.per_year
    month, day = months.astype(np.int64) % 12, (dates.astype("datetime64[D]") - months).astype(int)
    if calendar.rhythm.has_weekdays:
        return [
            Occasions(month * 32 + day - (month == 1) * (day == 28)),
            *occasions(calendar, place),
        ]
    others = list(occasions(calendar, place))
    return others[::-1] or [Occasions(month)] * (per_year > 1)


def _schedules(
    calendar: Calendar, hits: Flags, seen: Flags, places: list[str], dates_only: bool = False
) -> tuple[Schedule, ...]:
    """From (block, series) flags."""
    rhythm, found = calendar.rhythm, []
    if not hits.any():
        return ()
    # What has lasted a whole year is no season.
    seen = seen & ~_in_long_runs(hits, seen, rhythm.per_year // rhythm.per_block)
    for place in dict.fromkeys(places):
        left = seen & (np.array(places) == place)
        for kind, each in enumerate(_recurrences(calendar, place)[: 1 if dates_only else None]):
            keys, codes = np.unique(each.keys, return_inverse=True)
            codes[each.keys < 0] = -1
            # A date that a leap year has twice is still seen once.
            once = np.where(codes == lagged(codes, 1, -1), -1, codes)
            flags = _always(len(keys), once, hits, left, least=1 if each.declared else 2)
            if not each.yearly:
                flags[:, :-1] |= _beside_due_days(len(keys), codes, hits, left)
            flags[:, :-1] &= np.array(places) == place
            if (some := flags.any(axis=1)).any():
                found.append(Schedule(place, kind, keys[some], flags[some]))
                # An occasion within a closed season says nothing of its own.
                left = left & ~(flags[codes, :-1] & (codes >= 0)[:, None])
    return tuple(found)


def _flagged(schedules: tuple[Schedule, ...], calendar: Calendar, count: int) -> Flags:
    flags = np.zeros((len(calendar.numbers), count), bool)
    for place in {schedule.place for schedule in schedules}:
        kinds = _recurrences(calendar, place)
        for schedule in (each for each in schedules if each.place == place):
            keys = kinds[schedule.kind].keys
            blocks = np.flatnonzero(np.isin(keys, schedule.keys))
            found = schedule.flags[np.searchsorted(schedule.keys, keys[blocks])]
            flags[blocks] |= _for_all(found, count)
    return flags


def _for_all(flags: Flags, count: int) -> Flags:
    """The last column serves every series that came after the fit."""
    return flags[:, np.minimum(np.arange(count), flags.shape[1] - 1)]


def _always(count: int, keys: Integers, hits: Flags, seen: Flags, least: int) -> Flags:
    """(key, series): every row seen with the key is a hit, more often than chance explains.

    One more column says the same of any other series.
    """
    rows, shut = sums_by(keys, count, seen), sums_by(keys, count, hits & seen)
    always = (shut == rows) & (rows >= least)
    # How readily hits begin elsewhere. A sparse series has few such rows, so all count too.
    chances = seen & lagged(~hits, 1, False)
    overall = ((chances & hits).sum(axis=0) + 0.5) / (chances.sum(axis=0) + 0.5)
    rest = chances & ~(always[keys] & (keys >= 0)[:, None])
    chance = ((rest & hits).sum(axis=0) + 0.5 + 2 * overall) / (rest.sum(axis=0) + 2.5)
    most = CLOSURES.declared_chance if least == 1 else CLOSURES.chance
    always &= chance**rows < most
    # A series that has hardly met a key is taken to be like nearly all the others.
    judged = (rows >= least).sum(axis=1)
    usual = ((always.sum(axis=1) > 0.6 * judged) & (judged > 1))[:, None]
    return np.hstack([always | (usual & (shut == rows)), usual])


def _beside_due_days(count: int, keys: Integers, hits: Flags, seen: Flags) -> Flags:
    """(key, series): those with only hits, where the rest crowd on a few keys, as bills do."""
    rows, others = (sums_by(keys + 1, count + 1, each) for each in (seen, seen & ~hits))
    share = (rows * (others > 0)).sum(axis=0) / (rows.sum(axis=0) + 1e-300)
    # The first row with a key only shows which key it is.
    chance = share ** np.maximum(others - 1, 0).sum(axis=0)
    return np.asarray((others[1:] == 0) & (share < 0.5) & (chance < CLOSURES.chance**2))


def _in_long_runs(hits: Flags, seen: Flags, length: int) -> Flags:
    """The hits in runs that span at least so many rows. Rows that were not seen break no run."""
    breaks = seen & ~hits
    before, after = last_set(breaks), len(hits) - 1 - last_set(breaks[::-1])[::-1]
    first = seen.argmax(axis=0)
    return np.asarray(hits & (after - np.maximum(before, first - 1) > length))
