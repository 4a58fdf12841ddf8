"""The checks on the data: faulty values, and series or columns that have stopped arriving."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Integers, kernel
from robustcast.core.sequential.running import blank, grown
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.looks import ACTUAL, FAULT
from robustcast.monitoring.report import Details, Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind

ROUTINE, UNUSUAL = 1, 2
"""An absence is routine for an input, and for a series that often has long pauses."""
_FEED = np.dtype([("tick", "i4"), ("blocks", "i4"), ("pause", "f4"), ("absent", "?")])


@dataclass
class _DataCheck(Check):
    """Its channels are the scene's columns, and the value of an alarm says what is wrong."""

    kind: ClassVar = Kind.DATA_FAULT
    patience: ClassVar = 3
    problems: ClassVar[dict[Any, str]]

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        codes = found.alarms[:, case.members, scene.look].max(axis=1)
        faults = case.incident.details.faults | {
            scene.columns[column]: self.problems[codes[column]] for column in np.flatnonzero(codes)
        }
        incident = replace(case.incident, variables=tuple(faults), details=Details(faults=faults))
        return replace(incident, message=messages.fault(incident))


def _is_minor(scene: Scene, case: Case) -> bool:
    """Whether a case is about one of many series, with little of the volume."""
    rules = tuning.PAGING
    return not case.wide and scene.known > rules.crowd and scene.share(case) < rules.large_share


@dataclass
class FaultCheck(_DataCheck):
    """Passes on the `Fault` of the target and of each input."""

    name: ClassVar = "fault"
    problems: ClassVar = messages.FAULTS

    def update(self, scene: Scene) -> Findings:
        return Findings(scene.looks.faults, scene.looks.repeats)

    def open(self, scene: Scene, case: Case, found: Findings) -> Incident:
        of_input = found.alarms[1:, case.members, scene.look].any()
        sold_out = not of_input and not scene.looks.values[ACTUAL, case.members, scene.look].any()
        sizes, _ = scene.seasons.year_before(scene.timing, case.members, scene.key)
        pages = not (sold_out and (_is_minor(scene, case) or (sizes == 0).any()))
        return replace(self.describe(scene, case, found), pages=pages)

    def retest(self, revision: Revision, cases: list[Case]) -> list[Case]:
        keys, faults = revision.history.keys, revision.history.values[FAULT]
        revised = (case for case in cases if np.isin(case.members, revision.series).any())
        return [
            case for case in revised if not (faults[case.members][:, keys >= case.onset] > 0).any()
        ]


@dataclass
class StaleCheck(_DataCheck):
    """Finds a column that has brought nothing new for too long, while the stream went on.

    What counts is when a row arrived, not how old it is. A series that is always late is not stale.
    """

    name: ClassVar = "stale"
    problems: ClassVar = dict.fromkeys((ROUTINE, UNUSUAL), messages.STALE)

    feeds: NDArray[np.void] = field(default_factory=blank(_FEED))
    """(column, series): when it last came, in how many blocks, its longest recent pause, and
    whether it is missed now."""
    tick: int = 0
    newest: int | None = None
    """The block of the last tick."""

    def update(self, scene: Scene) -> Findings:
        rules, looks, per_block = tuning.SCREENING, scene.looks, scene.timing.per_block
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
        shape = looks.present.shape
        alarms, ages = np.zeros(shape, np.int8), np.zeros(shape, np.int16)
        found = alarms, ages, np.ones(shape[1:], bool)
        present, excused = map(np.ascontiguousarray, (looks.present, looks.excused))
        _follow(present, excused, looks.ticks, lateness, per_block, limits, self.feeds, found)
        return Findings(alarms, ages, sound=found[2])

    def open(self, scene: Scene, case: Case, found: Findings) -> Incident:
        unusual = found.alarms[:, case.members, scene.look].max() == UNUSUAL
        pages = bool(unusual) and not _is_minor(scene, case)
        return replace(self.describe(scene, case, found), pages=pages)

    def retest(self, revision: Revision, cases: list[Case]) -> list[Case]:
        if self.newest is not None:
            # The newest blocks may have been withdrawn.
            self.newest = min(self.newest, revision.timing.rhythm.block(revision.history.keys[-1]))
        return []


@kernel
def _follow(
    present: Flags,
    excused: Flags,
    ticks: Integers,
    lateness: Integers,
    per_block: int,
    limits: tuple[int, int, int, int],
    feeds: Any,
    found: tuple[NDArray[np.int8], NDArray[np.int16], Flags],
) -> None:
    (least, shortest, longest, retirement), (alarms, ages, sound) = limits, found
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
                feed.absent = False
            elif feed.blocks >= least and not excused[series, look]:
                # The present block may have only just begun.
                patience = min(max(2 * np.ceil(feed.pause) + 1, shortest), longest) + (
                    per_block > 1
                )
                if patience <= gap <= retirement and (not column or present[0, series, look]):
                    routine = 0 < column < len(feeds) - 1 or 2 * feed.pause > longest
                    alarms[column, series, look] = ROUTINE if routine else UNUSUAL
                    ages[column, series, look] = (gap - 1) * per_block
                    feed.absent = True
            sound[series, look] &= not feed.absent
