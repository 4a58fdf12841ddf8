"""A window of a table as dense arrays, so that a lag counts time and never rows."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.faults import find_faults
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.data.spans import covered
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.table import SERIES, TARGET, TIME, Table


@dataclass(frozen=True)
class Covariate:
    name: str
    known: bool
    values: Floats
    """Positions in `labels` for a category. A past covariate stands where it became known."""
    labels: tuple[str, ...] | None


@dataclass(frozen=True)
class Panel:
    """Arrays are (period, series), NaN where missing.

    Position 0 is always empty, so a look-up that reaches back too far is clipped to it.
    """

    rhythm: Rhythm
    series: tuple[str, ...]
    periods: Integers
    actual: Floats
    trusted: Floats
    """The target as lags may read it: without values already known to be faulty."""
    learnable: Flags
    """Nothing in the row is faulty, as judged at the end of its block."""
    covariates: tuple[Covariate, ...]
    faults: NDArray[np.int8]
    """(1 + covariate, period, series)"""

    @property
    def start(self) -> int:
        return int(self.periods[0])

    @classmethod
    def cut(
        cls,
        rows: "Rows",
        series: tuple[str, ...],
        wanted: range,
        reach: int,
        settings: ModelSettings,
    ) -> "Panel":
        """Some periods and up to `reach` before them, for these series in this order."""
        table, rhythm = rows.table, Rhythm(rows.table.grid)
        start, stop = min(max(wanted.start - reach, rows.first), wanted.start), wanted.stop
        periods = np.arange(start - 1, stop)
        place = {name: position for position, name in enumerate(series)}
        places = np.array([place.get(name, -1) for name in rows.series], np.int64)[rows.codes]
        kept = np.flatnonzero((rows.periods >= start) & (rows.periods < stop) & (places >= 0))
        cells = (rows.periods[kept] - start + 1) * len(series) + places[kept]
        edges = 1 + np.flatnonzero(np.diff(rhythm.blocks(periods)))
        faults = np.zeros((1 + len(table.columns.covariates), len(periods), len(series)), np.int8)

        def spread(column: pl.Series, delay: int = 0) -> Floats:
            dense = np.full((len(periods) + delay, len(series)), np.nan)
            dense.ravel()[cells + delay * len(series)] = column.to_numpy()[kept]
            return dense[: len(periods)]

        def screen(values: Floats, position: int) -> Floats:
            online, settled = find_faults(
                values.T, edges, 0, target=position == 0, periods_per_block=rhythm.per_block
            )
            faults[position] = settled.T
            return np.where(online.T == 0, values, np.nan)

        actual = spread(table.frame[TARGET])
        actual[covered(settings.exclude, table.grid, periods, series)] = np.nan
        trusted = screen(actual, 0)
        covariates, absent = [], pl.Series().extend_constant(None, len(places))
        for position, name in enumerate(table.columns.covariates, start=1):
            known = name in table.columns.known
            column = table.frame.get_column(name, default=absent)
            delay, labels = 0 if known else rows.lateness(name, settings), None
            if column.dtype == pl.String:
                labels = tuple(column.drop_nulls().unique().sort())
                values = spread(column.cast(pl.Enum(labels)).to_physical(), delay)
            else:
                values = screen(spread(column.cast(pl.Float64), delay), position)
            covariates.append(Covariate(name, known, values, labels))
        # A faulty past covariate is only ever read as missing, so it spoils no row.
        learnable = np.isfinite(actual) & ~faults[: 1 + len(table.columns.known)].any(axis=0)
        return cls(rhythm, series, periods, actual, trusted, learnable, tuple(covariates), faults)


class Rows:
    """A table's rows with their period numbers and series codes, worked out once."""

    def __init__(self, table: Table) -> None:
        self.table = table = table.latest()
        self.periods = table.periods()
        # A table is sorted by series.
        runs = table.frame[SERIES].rle().struct.unnest()
        self.series: tuple[str, ...] = tuple(runs["value"])
        self.codes = np.repeat(np.arange(len(runs)), runs["len"].to_numpy())
        observed = table.frame[TARGET].is_not_null().to_numpy()
        self.first = int(self.periods.min()) if len(self.periods) else 0
        never = np.iinfo(np.int64).max
        self.starts = np.full(len(runs), never)
        """Each series' first period with a target."""
        np.minimum.at(self.starts, self.codes[observed], self.periods[observed])
        self.end = int(self.periods[observed].max()) + 1 if observed.any() else None
        """The period after the last target."""

    def part(self, series: tuple[str, ...], start: int, stop: int) -> "Rows":
        """What a task needs: some series' rows in some periods. The summaries stay the whole's."""
        wanted = set(series)
        codes = np.array(
            [code for code, name in enumerate(self.series) if name in wanted], np.int64
        )
        if len(codes) == len(self.series) and start <= self.first:
            return self
        # Rows are sorted by series and time, so each series' part is one run.
        low, high = (
            np.searchsorted(self._keys, _key(codes, edge - self.first)) for edge in (start, stop)
        )
        lengths = high - low
        kept = np.arange(lengths.sum()) + np.repeat(low - (np.cumsum(lengths) - lengths), lengths)
        part = object.__new__(Rows)
        part.series, part.starts, part.first, part.end = (
            self.series,
            self.starts,
            self.first,
            self.end,
        )
        part.table = replace(self.table, frame=self.table.frame.drop(SERIES, TIME)[kept])
        part.periods, part.codes = self.periods[kept], self.codes[kept]
        return part

    @cached_property
    def _keys(self) -> Integers:
        return _key(self.codes, self.periods - self.first)

    def require_end(self) -> int:
        if self.end is None:
            raise InputError(
                f"The target {self.table.columns.target!r} has no values. Give some history."
            )
        return self.end

    def newcomers(self, known: Container[str], before: int) -> dict[str, int]:
        """The starts of the other series that have a target before a period, oldest first."""
        order = np.argsort(self.starts, kind="stable")[: np.count_nonzero(self.starts < before)]
        starts = ((self.series[code], int(self.starts[code])) for code in order)
        return {name: start for name, start in starts if name not in known}

    def lateness(self, name: str, settings: ModelSettings) -> int:
        """How much later than the target a past covariate is published."""
        return max(
            0, settings.delays.get(name, 0) - settings.delays.get(self.table.columns.target, 0)
        )


def _key(codes: Integers, offsets: Integers | int) -> Integers:
    return np.asarray((codes << 36) + np.clip(offsets, 0, 2**35))
