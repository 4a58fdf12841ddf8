"""The checks on the data: faulty values, and series or columns that have stopped arriving."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Integers, kernel
from robustcast.core.sequential.running import blank, grown
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.looks import Looks
from robustcast.monitoring.settings import MonitorSettings

ROUTINE, UNUSUAL = 1, 2
"""An absence is routine for an input, and for a series that often has long pauses."""
_FEED = np.dtype([("tick", "i4"), ("blocks", "i4"), ("pause", "f4")])


@dataclass
class FaultCheck:
    """Passes on the `Fault` of the target and of each input."""

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        return Findings(Family.FAULT, looks.faults, looks.repeats)


@dataclass
class StaleCheck:
    """Finds a column that has brought nothing new for too long, while the stream went on.

    What counts is when a row arrived, not how old it is. A series that is always late is not stale.
    """

    feeds: NDArray[np.void] = field(default_factory=blank(_FEED))
    """(column, series): when it last came, in how many blocks, and its longest recent pause."""
    tick: int = 0
    newest: int | None = None
    """The block of the last tick."""

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        rules, per_block = tuning.SCREENING, looks.timing.per_block
        blocks = looks.timing.rhythm.blocks(looks.keys)
        # A day of finer rows may simply go on, whereas a single row of a known block is late.
        newest = blocks[0] - 1 if self.newest is None else self.newest
        lateness = np.maximum(newest - blocks + (per_block == 1), 0)
        if looks.ticks[-1] > self.tick:
            self.tick, self.newest = int(looks.ticks[-1]), int(blocks[-1])
        self.feeds = grown(self.feeds, looks.present.shape[:2])
        limits = (
            tuning.MEMORY.least,
            rules.shortest_absence,
            rules.longest_absence,
            rules.retirement,
        )
        alarms, ages = (
            np.zeros(looks.present.shape, np.int8),
            np.zeros(looks.present.shape, np.int16),
        )
        present, excused = map(np.ascontiguousarray, (looks.present, looks.excused))
        _follow(
            present, excused, looks.ticks, lateness, per_block, limits, self.feeds, alarms, ages
        )
        return Findings(Family.STALE, alarms, ages)


@kernel
def _follow(
    present: Flags,
    excused: Flags,
    ticks: Integers,
    lateness: Integers,
    per_block: int,
    limits: tuple[int, int, int, int],
    feeds: Any,
    alarms: NDArray[np.int8],
    ages: NDArray[np.int16],
) -> None:
    least, shortest, longest, retirement = limits
    for column, series in np.ndindex(feeds.shape):
        feed = feeds[column, series]
        for look, tick in enumerate(ticks):
            gap = max(tick - feed.tick, 0)
            if present[column, series, look]:
                pause = max((gap - 1) * (feed.blocks > 0), lateness[look])
                # The memory of a pause loses one block of its length in fifty.
                feed.pause = max(feed.pause - gap / 50, pause * (pause <= retirement))
                # A late row came together with the newest of this batch.
                feed.tick = max(feed.tick, ticks[-1] if lateness[look] else tick)
                feed.blocks += gap > 0
            elif feed.blocks >= least and not excused[series, look]:
                # The present block may have only just begun.
                patience = min(max(2 * np.ceil(feed.pause) + 1, shortest), longest) + (
                    per_block > 1
                )
                if patience <= gap <= retirement and (not column or present[0, series, look]):
                    routine = 0 < column < len(feeds) - 1 or 2 * feed.pause > longest
                    alarms[column, series, look] = ROUTINE if routine else UNUSUAL
                    ages[column, series, look] = (gap - 1) * per_block
