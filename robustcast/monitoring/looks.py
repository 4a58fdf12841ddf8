"""Looks, the unit that checks read: one period, or the mean of an hour of finer periods."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Integers
from robustcast.core.sequential.reference import RegressionRows
from robustcast.core.sequential.running import blank, grown
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.monitoring import tuning
from robustcast.tables.grid import DAY, Grid

ACTUAL, STEADY, ERROR, RISK, SPREAD, FAULT, INPUTS = range(7)
"""The columns of a look: the target, the long-memory forecast, the forecast's mean error and mean
squared error, the relative size of the noise (NaN if the look is no evidence), the highest `Fault`
of any column, and then the inputs."""


@dataclass(frozen=True)
class Timing:
    """How a grid divides into looks. A look is known by its first period."""

    grid: Grid

    @cached_property
    def rhythm(self) -> Rhythm:
        return Rhythm(self.grid)

    @cached_property
    def periods(self) -> int:
        """In a look."""
        return max(round(3600 / self.grid.seconds), 1)

    @cached_property
    def per_block(self) -> int:
        """The number of looks in a block."""
        return max(round(DAY / (self.grid.seconds * self.periods)), 1)

    @cached_property
    def cycles(self) -> dict[str, int]:
        """The number of looks in each cycle that the target may follow, the shortest first."""
        if self.grid.seconds >= 2 * DAY:
            return {"yearly": self.rhythm.per_year} if self.rhythm.per_year > 1 else {}
        daily = {"daily": self.per_block} if self.per_block > 1 else {}
        return daily | {"weekly": 7 * self.per_block}

    @property
    def is_slow(self) -> bool:
        """Whether the data is weekly or slower."""
        return "weekly" not in self.cycles

    @property
    def pattern(self) -> str | None:
        """What the pattern is called, as a variable."""
        return next((f"{cycle} pattern" for cycle in self.cycles), None)

    @property
    def history(self) -> int:
        """How many looks a diagnosis reads."""
        memory = tuning.MEMORY
        return (
            self.per_block * memory.history_hourly if self.per_block > 1 else memory.history_daily
        )

    def looks(self, periods: Integers) -> Integers:
        """The look that holds each period."""
        edges = self.rhythm.edges(self.rhythm.blocks(periods))
        return np.asarray(edges + (periods - edges) // self.periods * self.periods)

    def places(self, looks: Integers) -> Integers:
        """(look, cycle): each look's place in a cycle of one, and then in each of `cycles`."""
        clock = self.grid.local(looks).astype(np.int64) * self.per_block // DAY
        return (looks if "yearly" in self.cycles else clock)[:, None] % np.array(
            [1, *self.cycles.values()], np.int64
        )

    def blocks(self, periods: Integers) -> tuple[Integers, Integers, Integers]:
        """Some periods' blocks, the position of each one's first period, and each one's block."""
        return np.unique(self.rhythm.blocks(periods), return_index=True, return_inverse=True)

    def block_times(self, blocks: Integers) -> pl.Series:
        return self.grid.times(self.rhythm.edges(blocks))

    def block_start(self, look: int) -> datetime:
        return self.grid.time(self.rhythm.edge(self.rhythm.block(look)))

    def end(self, look: int) -> datetime:
        end: datetime = self.grid.starts(look + self.periods).item()
        return end

    def rows(self, looks: Integers, columns: NDArray[Any], spreads: NDArray[Any]) -> RegressionRows:
        """(column, series, look) values as a reference model reads them."""
        values = np.ascontiguousarray(columns.T, float)
        values[np.isnan(spreads.T), 0] = np.nan
        lengths = np.array([1, *self.cycles.values()])
        spreads = np.ascontiguousarray(spreads.T, float)
        return RegressionRows(values, spreads, looks // self.periods, self.places(looks), lengths)

    def relation(self, looks: Integers, values: NDArray[Any]) -> RegressionRows:
        """The target beside the forecast and the inputs, from the columns of some looks."""
        return self.rows(
            looks, np.delete(values, [ERROR, RISK, SPREAD, FAULT], axis=0), values[SPREAD]
        )

    def column(self, looks: Integers, values: NDArray[Any], own: NDArray[Any]) -> RegressionRows:
        """Some other (series, look) values in the target's place, beside the inputs alone."""
        return self.rows(looks, np.vstack([[own, 0 * own], values[INPUTS:]]), values[SPREAD])


@dataclass(frozen=True)
class Looks:
    """The looks with rows to judge, in order. Arrays end in (series, look), NaN without one."""

    timing: Timing
    keys: Integers
    """(look,): each look's first period."""
    ticks: Integers
    """(look,): how many blocks the monitor has met so far. A late row does not turn this back."""
    values: NDArray[np.float32]
    """The columns named by `ACTUAL` and the rest."""
    ranges: NDArray[np.float32]
    """The highest error in the look, less the lowest."""
    present: Flags
    """Whether the target, each input, and the forecast arrived."""
    excused: Flags
    """The series may be absent: the look is planned, or its row waits for an input."""
    faults: NDArray[np.int8]
    """The `Fault` of the target and of each input."""
    repeats: NDArray[np.int16]
    """For how many looks each of those columns has repeated its value."""
    is_sum: Flags
    """(series,): it is a total of a hierarchy."""


@dataclass
class Window:
    """(column, series, key) values under sorted keys, which need not be consecutive."""

    keys: Integers = field(default_factory=blank(np.int64))
    values: NDArray[Any] = field(default_factory=blank(np.float32))

    def place(self, keys: Integers, shape: tuple[int, ...], fill: float = np.nan) -> Integers:
        """Make room for `keys`, and for `shape` columns and series. Returns the keys' places."""
        merged = np.union1d(self.keys, keys)
        if np.array_equal(merged[: len(self.keys)], self.keys):
            self.values = grown(self.values, (*shape, len(merged)), fill)
        else:
            old = grown(self.values, (*shape, len(self.keys)), fill)
            self.values = np.full((*shape, len(merged)), fill, old.dtype)
            self.values[..., np.searchsorted(merged, self.keys)] = old
        self.keys = merged
        return np.searchsorted(merged, keys)

    def keep(self, which: Flags | np.bool_ | slice) -> None:
        self.keys, self.values = self.keys[which], np.ascontiguousarray(self.values[..., which])
