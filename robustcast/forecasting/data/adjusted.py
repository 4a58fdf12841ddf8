"""The panel that candidates read: calendar effects taken out, and untrusted values missing."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar, DayMark
from robustcast.forecasting.data.calendar.effects import CalendarEffects
from robustcast.forecasting.data.closures import flagged_closed, surprises
from robustcast.forecasting.data.faults import Fault, is_code
from robustcast.forecasting.data.filters import last_set, to_power, trailing_count
from robustcast.forecasting.data.one_offs import NEVER, one_off_ends
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.data.spikes import spikes
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import DOUBTS, EFFECTS, KINDS


class Kind(Enum):
    """What a series is like. Series of one kind are learnt together."""

    POSITIVE = "positive"
    SIGNED = "signed"
    SPARSE = "sparse"

    @property
    def power(self) -> float:
        """The scale on which errors are about even: square roots, or the target itself."""
        return 0.5 if self is Kind.POSITIVE else 1.0


def kinds_of(target: Floats, rhythm: Rhythm) -> list[Kind]:
    """From a (period, series) array of recent targets."""
    target = np.where(is_code(target) & (target < 0), np.nan, target)
    season = rhythm.per_block if rhythm.intraday else rhythm.per_season
    recent = target[-KINDS.blocks * rhythm.per_block :]
    recent = np.vstack([np.full((-len(recent) % season, target.shape[1]), np.nan), recent])
    by_slot = recent.reshape(-1, season, target.shape[1])
    # Zeros that come round like clockwork, at night or on Sundays, do not make a series sparse.
    regular = ~(by_slot > 0).any(axis=0) & ((by_slot == 0).sum(axis=0) >= KINDS.regular_zeros)
    counted = np.isfinite(by_slot) & ~regular
    count, zeros = counted.sum(axis=(0, 1)), (counted & (by_slot == 0)).sum(axis=(0, 1))
    small = ~(recent % 1 > 0).any(axis=0) & (np.nansum(recent, axis=0) < KINDS.small_mean * count)
    sparse = (zeros >= KINDS.zero_share * count) | (small & (zeros > 0))
    sparse &= np.isfinite(recent).any(axis=0)
    return [
        Kind.SIGNED if negative else Kind.SPARSE if is_sparse else Kind.POSITIVE
        for negative, is_sparse in zip(np.sum(target < 0, axis=0), sparse, strict=True)
    ]


@dataclass(frozen=True)
class Panel(RawPanel):
    """What a candidate is given. Arrays are (period, series), NaN where missing.

    `values` runs past the origins, so a candidate must read only the positions before each.
    """

    kind: Kind
    reach: int
    """How many periods before an origin are sure to be here, if the series has them."""
    calendar: Calendar
    factors: Floats
    """The calendar effects. Candidates forecast the target over these."""
    values: Floats
    """The target over `factors`, without the values that were untrusted when they came."""
    actual: Floats
    """The same to learn from and to be scored on, as judged at the end of each block."""
    withheld: Flags
    """Targets that may be a fault or a new truth, and are missing from `values`."""
    surged: Flags
    """Targets that a known flag lifted far, and are missing from `values`."""
    one_offs_known: Integers
    """The periods from which one-off spells are known to have ended, in order."""

    @cached_property
    def scaled(self) -> Floats:
        """`values` on the kind's scale, without brief events."""
        return to_power(np.where(self.calendar.brief_events, np.nan, self.values), self.kind.power)

    @cached_property
    def last_value_at(self) -> Integers:
        """The position of the latest of `values`, up to each period."""
        return last_set(np.isfinite(self.values))

    def unscaled(self, scaled: Floats) -> Floats:
        return to_power(scaled, 1 / self.kind.power)

    def floors(self, queries: Queries) -> Floats:
        """(row, series): a series that has not been negative is not forecast to be."""
        negative = self.values < 0
        if not negative.any():
            return np.zeros((len(queries), len(self.series)))
        return np.where(trailing_count(negative, self.reach, queries.latest) > 0, -np.inf, 0.0)


@dataclass(frozen=True)
class Adjustments:
    """What turns a cohort's raw panels into those that candidates read. Fixed for an epoch."""

    start: int
    """The epoch's first period."""
    kind: Kind
    reach: int
    marks: tuple[DayMark, ...]
    effects: CalendarEffects

    def apply(
        self, raw: RawPanel, settings: ModelSettings, known_until: int | None = None
    ) -> Panel:
        """One-offs are left out if they had ended by the period `known_until`, or the epoch."""
        rhythm, observed = raw.rhythm, raw.observed
        factors, learnt = self.effects.factors(rhythm, raw.periods, settings.places(raw.series))
        each = np.arange(len(observed))
        # A flag explains a zero as soon as that zero is known.
        explained = flagged_closed(raw, Queries(each, each + 1, 1), self.reach)
        explained |= factors < EFFECTS.closed
        faults = raw.faults[0]
        jumped = faults == Fault.UNIT_JUMP
        if jumped.any():
            jumped &= each[:, None] - last_set(~jumped) < DOUBTS.blocks * rhythm.per_block
        withheld = jumped | (faults == Fault.STUCK) | ((faults == Fault.SENTINEL) & (observed == 0))
        if self.kind is not Kind.SPARSE:
            withheld |= surprises(raw)
        left_out = explained | withheld | (faults == Fault.SENTINEL)
        values = np.where(left_out, np.nan, observed) / np.maximum(factors, EFFECTS.closed)
        ends = (
            one_off_ends(raw, to_power(np.where(withheld, observed, values), self.kind.power))
            if self.kind is not Kind.SPARSE
            else None
        )
        if ends is not None:
            values[ends <= (self.start if known_until is None else known_until)] = np.nan
        believed = (faults == Fault.UNIT_JUMP) & ~jumped
        actual = np.where(raw.sound | believed, values, np.nan)
        calendar = Calendar(raw, self.marks, learnt, settings)
        surged = np.zeros(values.shape, bool)
        if self.kind is not Kind.SPARSE:
            # Both kinds are learnt from, but neither is carried on.
            odd, surged = (cells & ~believed & ~calendar.planned for cells in spikes(raw, values))
            values[odd | surged], withheld = np.nan, withheld | odd
        return Panel(
            **{name: getattr(raw, name) for name in raw.__dataclass_fields__},
            kind=self.kind,
            reach=self.reach,
            calendar=calendar,
            factors=factors,
            values=values,
            actual=actual,
            withheld=withheld & ~explained,
            surged=surged,
            one_offs_known=np.unique([NEVER] if ends is None else ends),
        )
