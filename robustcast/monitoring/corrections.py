"""Finds the blocks whose targets have changed since they were judged, so that figures can follow.

Rows would take too much room, so each series and block keeps only a checksum of its targets.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from robustcast.forecasting.log import ForecastLog, join
from robustcast.monitoring import tuning
from robustcast.monitoring.intake import Intake
from robustcast.monitoring.looks import Timing, Window
from robustcast.monitoring.report import Scored


@dataclass
class Checksums:
    sums: Window = field(default_factory=lambda: Window(values=np.zeros(0, np.uint32)))
    """By series and block."""

    def add(self, judged: ForecastLog, timing: Timing) -> None:
        """Take in a log whose only targets are those that were judged just now."""
        blocks, starts, _ = timing.blocks(np.arange(judged.start, judged.stop))
        sums = np.add.reduceat(_hashes(judged), starts, axis=1, dtype=np.uint32)
        met = sums.any(axis=0)
        places = self.sums.place(blocks[met], (1, len(sums)), 0)
        self.sums.values[0][:, places] += sums[:, met]
        self.sums.keep(slice(-tuning.MEMORY.figures, None))

    def compare(
        self, log: ForecastLog, intake: Intake, timing: Timing, *, complete: bool
    ) -> Scored | None:
        """All judged rows of each series and whole block in which the log changes a target.

        Only if it is `complete` does a missing target of one of its series count as withdrawn.
        """
        known, rhythm = self.sums.keys, timing.rhythm
        firsts, ends = rhythm.edges(known), rhythm.edges(known + 1).clip(max=intake.end)
        if not (held := (firsts >= log.start) & (firsts < ends) & (ends <= log.stop)).any():
            return None
        series = intake.series[: self.sums.values.shape[1]]
        present = np.isin(series, log.series)[:, None]
        log = join([log.cut(int(firsts[held][0]), int(ends[held][-1]))], series)
        judged = intake.was_judged(log)
        blocks, starts, which = timing.blocks(np.arange(log.start, log.stop))
        hashes = (_hashes(log) * judged)[: len(series)]
        sums = np.add.reduceat(hashes, starts, axis=1, dtype=np.uint32)
        places = np.searchsorted(known, blocks)
        old = self.sums.values[0][:, places]
        changed = (sums != old) & present & (known[places] == blocks)
        if not complete:
            lacking = (judged & np.isnan(log.actual))[: len(series)]
            changed &= ~np.logical_or.reduceat(lacking, starts, axis=1)
        if not changed.any():
            return None
        row, block = np.nonzero(changed)
        self.sums.values[0, row, places[block]] = sums[changed]
        rows = np.zeros_like(judged)
        rows[: len(series)] = judged[: len(series)] & changed[:, which]
        return Scored(replace(log, actual=np.where(rows, log.actual, np.nan)), rows)

    def truncate(self, block: int) -> None:
        """Forget the blocks from this one on."""
        self.sums.keep(self.sums.keys < block)


def _hashes(log: ForecastLog) -> NDArray[np.uint32]:
    """Of each target with its period, so that a swap shows too. Zero where there is none."""
    periods = np.arange(log.start, log.stop).astype(np.uint32)
    mixed = log.actual.astype(np.float32).view(np.uint32) ^ (periods * np.uint32(0x9E3779B1))
    mixed *= np.uint32(0x85EBCA6B)
    mixed ^= mixed >> 15
    return np.where(np.isnan(log.actual), np.uint32(0), mixed + np.uint32(1))
