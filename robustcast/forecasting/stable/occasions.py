"""What single holidays, dates and pay days do, found in what the stable model's columns leave.

An occasion's effect is the mean departure of its past blocks from those around them, kept only as
far as it stands out from chance. Effects are found for all series together, and then for each on
what is left. Within a day, an occasion may also give a working day the shape of a day off.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar, sums_by
from robustcast.forecasting.data.calendar.occasions import Occasions, occasions
from robustcast.forecasting.data.filters import centred_mean, filled
from robustcast.forecasting.tuning import OCCASIONS


@dataclass(frozen=True)
class Table:
    """The effects of one kind of occasion in one place."""

    place: str
    kind: int
    """Its position among `occasions`."""
    keys: Integers
    series: Integers
    """Positions among the fitted series, or -1 for every series of the place."""
    effects: Floats


@dataclass(frozen=True)
class OccasionEffects:
    """Arrays are (period, series), on the link's scale. `seasons` is a week's pattern."""

    levels: tuple[Table, ...] = ()
    days_off: tuple[Table, ...] = ()
    """How far each occasion gives a working day the shape of a day off, from 0 to 1."""

    @classmethod
    def of(
        cls, calendar: Calendar, left: Floats, noise: Floats, seasons: Floats, places: list[str]
    ) -> Self:
        """From what the columns leave, NaN where missing, and the factors on its noise."""
        if not _has_occasions(calendar):
            return cls()
        seen, per_block = np.isfinite(left), calendar.rhythm.per_block
        counts = calendar.block_sums(seen)
        means, weights = calendar.block_sums(filled(left, 0)) / counts, counts / per_block
        weights = (
            weights * (calendar.block_sums(np.ones(noise.shape)) / calendar.block_sums(noise)) ** 2
        )
        levels = _find(calendar, _from_neighbours(means, weights), weights, places)
        if per_block < 12:
            return cls(levels)
        shape = _sunday_shape(calendar, seasons) * seen
        weights = calendar.block_sums(shape**2)
        shares = calendar.block_sums(filled(left - means[calendar.block], 0) * shape) / weights
        return cls(levels, _find(calendar, _from_neighbours(shares, weights), weights, places))

    @classmethod
    def of_counts(
        cls, calendar: Calendar, counts: Floats, expected: Floats, places: list[str]
    ) -> Self:
        if not _has_occasions(calendar):
            return cls()
        weights = calendar.block_sums(expected)
        excess = calendar.block_sums(filled(counts, 0)) / weights - 1
        return cls(_find(calendar, excess, weights, places, ratios=True))

    def at(self, calendar: Calendar, seasons: Floats, places: list[str]) -> tuple[Floats, Flags]:
        """The effects, and whether each comes from a yearly occasion."""
        effects, rare = _looked_up(self.levels, calendar, places)
        if not self.days_off:
            return effects, rare
        shares, idle = _looked_up(self.days_off, calendar, places)
        return effects + shares.clip(-1, 1.2) * _sunday_shape(calendar, seasons), rare | idle


def _has_occasions(calendar: Calendar) -> bool:
    return calendar.rhythm.per_year >= 26 and len(calendar.numbers) >= OCCASIONS.least_blocks


def _sunday_shape(calendar: Calendar, seasons: Floats) -> Floats:
    """What each period would add, were its day a Sunday, less that day's mean of it."""
    slots, day = calendar.slot_of_week, calendar.rhythm.per_block
    week = np.zeros((7 * day, seasons.shape[1]))
    week[slots] = seasons
    days = week.reshape(7, day, -1)
    days = days - days.mean(axis=1, keepdims=True)
    return np.asarray((days[6] - days).reshape(week.shape)[slots] * ~calendar.weekend[:, None])


def _find(
    calendar: Calendar, departures: Floats, weights: Floats, places: list[str], ratios: bool = False
) -> tuple[Table, ...]:
    """From (block, series) departures, and the precision of each, which is zero if missing."""
    tables = []
    for place in dict.fromkeys(places):
        series = np.flatnonzero(np.array(places) == place)
        left, precisions = filled(departures[:, series], 0), weights[:, series]
        noises = np.abs(left * np.sqrt(precisions)).sum(axis=0) / ((precisions > 0).sum(axis=0) + 1)
        precisions = precisions / (noises**2 + 1e-12)
        kinds = _in_order(occasions(calendar, place), left, precisions)
        if len(series) > 1:
            # No series may rule the others because it is smooth.
            shares = precisions / np.maximum(np.median(noises) / (noises + 1e-6), 1) ** 2
            total = shares.sum(axis=1, keepdims=True)
            mean = (left * shares).sum(axis=1, keepdims=True) / (total + 1e-300)
            for kind, keys, effects in _estimates(mean, total, kinds, left, False, ratios):
                found = effects[:, 0] != 0
                everyone = np.full(found.sum(), -1)
                tables.append(Table(place, kind, keys[found], everyone, effects[found, 0]))
        for kind, keys, effects in _estimates(
            left, precisions, kinds, None, len(series) > 1, ratios
        ):
            rows, own = np.nonzero(effects)
            tables.append(Table(place, kind, keys[rows], series[own], effects[rows, own]))
    return tuple(table for table in tables if len(table.keys))


def _in_order(
    kinds: Iterable[Occasions], left: Floats, precisions: Floats
) -> list[tuple[int, Occasions]]:
    """With their positions. The ways of counting a month's days overlap, so the best goes first."""

    def unexplained(kind: Occasions) -> float:
        if kind.yearly:
            return np.inf
        count = kind.keys.max() + 1
        sums, totals = (sums_by(kind.keys, count, each) for each in (precisions * left, precisions))
        return -float(np.maximum(sums**2 / (totals + 1e-300) - OCCASIONS.bar**2, 0).sum())

    return sorted(enumerate(kinds), key=lambda each: unexplained(each[1]))


def _looked_up(
    tables: tuple[Table, ...], calendar: Calendar, places: list[str]
) -> tuple[Floats, Flags]:
    """(period, series): the effect, and whether it comes from a yearly occasion."""
    effects = np.zeros((len(calendar.numbers), len(places)))
    rare = np.zeros(effects.shape, bool)
    for place in sorted({table.place for table in tables}):
        kinds, here = list(occasions(calendar, place)), np.array(places) == place
        for table in (table for table in tables if table.place == place):
            keys, rows = np.unique(table.keys, return_inverse=True)
            blocks = np.flatnonzero(np.isin(kinds[table.kind].keys, keys))
            by_key = np.zeros((len(keys), len(places) if table.series[0] >= 0 else 1))
            by_key[rows, table.series] = table.effects
            found = by_key[np.searchsorted(keys, kinds[table.kind].keys[blocks])] * here
            effects[blocks] += found
            rare[blocks] |= (found != 0) & kinds[table.kind].yearly
    return effects[calendar.block], rare[calendar.block]


def _from_neighbours(values: Floats, weights: Floats) -> Floats:
    """(block, series): each value less the level around it, on which odd blocks have little say."""
    level = centred_mean(values, weights, OCCASIONS.level_blocks)
    sizes = np.abs(values - level) * np.sqrt(weights)
    usual = np.nansum(sizes, axis=0) / np.maximum(np.isfinite(sizes).sum(axis=0), 1)
    tamed = weights / np.maximum(filled(sizes / (OCCASIONS.odd * usual + 1e-300), 1), 1) ** 3
    return np.asarray(values - centred_mean(values, tamed, OCCASIONS.level_blocks))


def _estimates(
    left: Floats,
    precisions: Floats,
    kinds: list[tuple[int, Occasions]],
    others: Floats | None,
    among_many: bool,
    ratios: bool,
) -> list[tuple[int, Integers, Floats]]:
    """For each kind in turn: its position, its keys, and their (key, series) effects.

    The effects are taken out of `left`, and of `others`.
    """
    found, seen = [], precisions > 0
    # The mean size of a normal error is 0.8 of its standard deviation.
    noises = np.abs(left * np.sqrt(precisions)).sum(axis=0) / (0.8 * seen.sum(axis=0) + 1e-9)
    for position, kind in kinds:
        keys, places = np.unique(kind.keys, return_inverse=True)
        places[kind.keys < 0] = -1
        counts, totals, sums, squares = (
            sums_by(places, len(keys), part)
            for part in (seen.astype(float), precisions, precisions * left, precisions * left**2)
        )
        means = sums / (totals + 1e-300)
        # Occurrences that disagree are their own evidence of noise.
        apart = np.maximum(squares - sums * means, 0) / np.maximum(counts - 1, 1)
        errors = np.maximum(noises**2, apart) / (totals + 1e-300)
        if ratios:
            # A count that is higher is noisier too.
            errors *= np.maximum(1 + means, 1)
        bar = OCCASIONS.declared_bar if kind.declared else OCCASIONS.bar + among_many
        chance = (bar**2 * errors / (means**2 + 1e-300)).clip(0, 1)
        effects = means * (1 - chance**2)
        if not kind.declared:
            effects *= np.where(counts > 1, 1, _once(means, len(left) <= 104 and kind.yearly))
        found.append((position, keys, np.log1p(np.maximum(effects, -0.99)) if ratios else effects))
        taken = np.where(places[:, None] >= 0, effects[places], 0)
        for part in (left, others):
            if part is not None:
                part[:] = (part - taken) / np.maximum(1 + taken, 0.1) if ratios else part - taken
    return found


def _once(means: Floats, is_all_there_is: bool) -> Floats:
    """The share of an effect that is expected again, after one occurrence."""
    return np.asarray(
        OCCASIONS.once * is_all_there_is / (1 + np.minimum(np.abs(means) / 1.2, 10) ** 6)
    )
