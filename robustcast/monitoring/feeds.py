"""Faults by block: the values that the forecaster distrusted, and series that stopped arriving."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.monitoring.repeats import Repeats
from robustcast.monitoring.rolling import LEAST_REFERENCE, Running, blank, grown

_STALE_AFTER = 3, 14
_RETIRED_AFTER = 30
_FEW_INPUTS = 8
# The memory of a gap loses one block of its length in this many blocks.
_FADING = 50
_LONG_AGO = -(10**6)


@dataclass(frozen=True)
class FeedFaults:
    """(column, series, block), the target first."""

    codes: NDArray[np.int8]
    """Each a `Fault`."""
    distrusted: Flags
    """(series, block): the forecaster has not yet taken the faulty value as the new level."""
    runs: Integers
    """For how many blocks a column has only repeated one value."""
    gaps: Integers
    """For how many blocks a stale column has been absent."""
    gappy: Flags
    """(block,): the stream has lately had long gaps that closed by themselves."""
    shaken: Flags
    """(series, block): no evidence, as the target or its lag is faulty, or a value may be stuck."""


@dataclass
class Feeds:
    """Follows which columns of which series arrive, and which are faulty."""

    presence: Running = field(default_factory=lambda: Running(least=LEAST_REFERENCE))
    last_seen: Integers = field(default_factory=blank(np.int64))
    gap_record: int = 0
    last_faulty: Flags = field(default_factory=blank(np.bool_))
    repeats: Repeats = field(default_factory=Repeats)

    def update(
        self,
        values: Floats,
        faults: NDArray[np.int8],
        present: Flags,
        planned: Flags,
        first_block: int,
    ) -> FeedFaults:
        """Arrays are (column, series, block, row): `present` has no rows, `planned` no columns."""
        codes, runs, doubtful = self.repeats.update(values, faults.max(axis=-1), _RETIRED_AFTER)
        faulty = codes[0] > 0
        before = np.column_stack([grown(self.last_faulty, faulty.shape[:1]), faulty[:, :-1]])
        self.last_faulty = faulty[:, -1].copy()
        shaken = faulty | before
        if values.shape[-1] == 1:
            shaken |= doubtful[0]
            # An input may well repeat once, and among many there is always one that rests.
            if len(values) <= 1 + _FEW_INPUTS:
                shaken |= (doubtful[1:] & (runs[1:] > 1)).any(axis=0)
        gaps, gappy = self._stale(present, planned, first_block)
        return FeedFaults(codes, np.asarray(faults.any(axis=(0, -1))), runs, gaps, gappy, shaken)

    def _stale(self, present: Flags, planned: Flags, first_block: int) -> tuple[Integers, Flags]:
        """The length of each gap in a regular column that is too long, while the rest carry on."""
        numbers = first_block + np.arange(present.shape[-1])
        before = grown(self.last_seen, present.shape[:2], _LONG_AGO)[..., None]
        last = np.maximum.accumulate(np.where(present, numbers, before), axis=-1)
        self.last_seen = last[..., -1].copy()
        gaps = numbers - last
        # A stream whose gaps have closed by themselves earns patience.
        closed = (numbers - 1 - np.concatenate([before, last[..., :-1]], axis=-1)) * present
        closed = np.where(closed <= _RETIRED_AFTER, closed, 0).max(axis=(0, 1))
        record = np.maximum.accumulate(np.maximum(closed * _FADING + numbers, self.gap_record))
        self.gap_record = int(record[-1])
        patience = 2 * ((record - numbers + _FADING - 1) // _FADING) + 1
        # An input is only missed where its target came, and a target where some other did.
        expected = np.broadcast_to(present[0], present.shape).copy()
        expected[0] = present[0].any(axis=0)
        expected &= (gaps <= _RETIRED_AFTER) & ~planned
        # A new gap counts against its column, but not enough to hide itself.
        regular = self.presence.before(np.where(expected & (gaps <= 3), present, np.nan)) >= 0.9
        too_long = gaps >= patience.clip(*_STALE_AFTER)
        return np.where(expected & regular & too_long, gaps, 0), patience > _STALE_AFTER[1]
