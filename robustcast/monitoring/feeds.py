"""Faults by block: the values that the forecaster distrusted, and series that stopped arriving."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast.core.arrays import Flags, Floats, Integers
from robustcast.forecasting.scores import Fault
from robustcast.monitoring.cusum import LEAST_REFERENCE
from robustcast.monitoring.rolling import Running, blank, grown

STALE = max(Fault) + 1
STALE_AFTER = 3
_RETIRED_AFTER = 30
_LONG_AGO = -(10**6)


@dataclass(frozen=True)
class FeedFaults:
    """(column, series, block), the target first."""

    codes: NDArray[np.int8]
    """A `Fault`, or `STALE`."""
    shaken: Flags
    """(series, block): the target was faulty just now, or in the block that lags were read from."""


@dataclass
class Feeds:
    """Follows which columns of which series arrive, and which are faulty."""

    presence: Running = field(default_factory=lambda: Running(least=LEAST_REFERENCE))
    last_seen: Integers = field(default_factory=blank(np.int64))
    last_faulty: Flags = field(default_factory=blank(np.bool_))

    def update(self, faults: NDArray[np.int8], present: Flags, first_block: int) -> FeedFaults:
        """`faults` is (column, series, block, row), and `present` has no rows."""
        codes = faults.max(axis=-1)
        faulty = codes[0] > 0
        before = np.column_stack([grown(self.last_faulty, faulty.shape[:1]), faulty[:, :-1]])
        self.last_faulty = faulty[:, -1].copy()
        codes[self._stale(present, first_block)] = STALE
        return FeedFaults(codes, faulty | before)

    def _stale(self, present: Flags, first_block: int) -> Flags:
        """A column that hardly ever misses a block is absent, while the rest carry on."""
        numbers = first_block + np.arange(present.shape[-1])
        last = grown(self.last_seen, present.shape[:2], _LONG_AGO)[..., None]
        last = np.maximum.accumulate(np.where(present, numbers, last), axis=-1)
        self.last_seen = last[..., -1].copy()
        gaps = numbers - last
        # An input is only missed where its target came, and a target where some other did.
        expected = np.broadcast_to(present[0], present.shape).copy()
        expected[0] = present[0].any(axis=0)
        shares: Floats = np.where(expected & (gaps <= _RETIRED_AFTER), present, np.nan)
        # Counting the gap itself, a long one ends by making the column an irregular one.
        regular = self.presence.before(shares) >= 0.95
        stale: Flags = expected & regular & (gaps >= STALE_AFTER) & (gaps <= _RETIRED_AFTER)
        return stale
