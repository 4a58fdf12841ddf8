"""A table's rows, indexed so that any series and periods can be cut out as dense arrays."""

from collections.abc import Container
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import Hierarchy, with_totals
from robustcast.tables.table import SERIES, TARGET, TIME, Table


class Observations:
    """The latest values of a table, with the totals of its hierarchy as further series."""

    def __init__(self, table: Table) -> None:
        self.hierarchy = Hierarchy.of(table := table.latest())
        self.table = table = with_totals(table, self.hierarchy)
        self.periods = table.periods()
        # A table's rows come series by series.
        runs = table.frame[SERIES].rle().struct.unnest()
        self.series: tuple[str, ...] = tuple(runs["value"])
        self.codes = np.repeat(np.arange(len(runs)), runs["len"].to_numpy())
        self.first = int(self.periods.min()) if len(self.periods) else 0
        observed = self.periods[table.frame[TARGET].is_not_null().to_numpy()]
        self.start = int(observed.min()) if len(observed) else None
        """The period of the first target."""
        self.end = int(observed.max()) + 1 if len(observed) else None
        """The period after the last target."""

    @classmethod
    def of(cls, data: "Table | Observations") -> "Observations":
        return data if isinstance(data, Observations) else cls(data)

    def require_end(self) -> int:
        if self.end is None:
            raise InputError(
                f"The target {self.table.columns.target!r} has no values. Give some history."
            )
        return self.end

    def active(self, start: int, stop: int) -> tuple[str, ...]:
        """The series with a target in some periods."""
        counts = self.count(TARGET, np.array([start]), np.array([stop]))[0]
        return tuple(self.series[code] for code in np.flatnonzero(counts))

    def with_rows(self, start: int, stop: int, but: Container[str] = ()) -> tuple[str, ...]:
        """The series with a row in some periods, in the order of their first one there."""
        rows = np.flatnonzero((self.periods >= start) & (self.periods < stop))
        firsts = rows[np.flatnonzero(np.diff(self.codes[rows], prepend=-1))]
        names = (self.series[code] for code in self.codes[firsts])
        order = sorted(zip(self.periods[firsts].tolist(), names, strict=True))
        return tuple(name for _, name in order if name not in but)

    def by_content(self, series: Container[str], start: int, stop: int) -> tuple[str, ...]:
        """Some series, ordered by their targets in some periods, so that names change nothing."""
        values = self.table.frame[TARGET].to_numpy()
        rows = np.isfinite(values) & (self.periods >= start) & (self.periods < stop)
        # Roots add up without overflow, and the second sum tells apart equal totals.
        roots, ages = np.sqrt(np.abs(values[rows])), np.sqrt(stop - self.periods[rows])
        sums = [
            np.bincount(self.codes[rows], part, len(self.series)) for part in (roots * ages, roots)
        ]
        return tuple(name for k in np.lexsort(sums) if (name := self.series[k]) in series)

    def count(self, column: str | None, starts: Integers, stops: Integers) -> Integers:
        """(span, series): how many values of a column, or else rows, lie from start up to stop."""
        low, high = self._spans(self._keys_of(column), starts, stops)
        return high - low

    def targets_between(self, starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
        """(span, series): the first and last period with a target. With none, first > last."""
        keys = self._keys_of(TARGET)
        low, high = self._spans(keys, starts, stops)
        periods = np.append(keys % 2**36 + self.first, 0)
        return np.where(high > low, periods[low], 1), np.where(high > low, periods[high - 1], 0)

    def _keys_of(self, column: str | None) -> Integers:
        if column is None:
            return self._keys
        values = self.table.frame.get_column(column, default=None)
        return self._keys[:0] if values is None else self._keys[values.is_not_null().to_numpy()]

    def _spans(
        self, keys: Integers, starts: Integers, stops: Integers
    ) -> tuple[Integers, Integers]:
        codes = np.arange(len(self.series))
        low, high = (_key(codes, edges[:, None] - self.first) for edges in (starts, stops))
        return np.searchsorted(keys, low), np.searchsorted(keys, high)

    def part(self, series: tuple[str, ...], start: int, stop: int) -> "Observations":
        """Only some series' rows in some periods. `first`, `start` and `end` stay the whole's."""
        kept, _ = self._locate(series, start, stop)
        if len(kept) == len(self.periods):
            return self
        part = copy(self)
        vars(part).pop("_keys")
        columns = self.table.columns
        unread = {*columns.levels} - {*columns.inputs, *columns.static, *columns.anchor}
        frame = self.table.frame.drop(SERIES, TIME, *unread, strict=False)[kept]
        part.table, part.hierarchy = replace(self.table, frame=frame, parts=None), Hierarchy()
        part.periods, part.codes = self.periods[kept], self.codes[kept]
        return part

    def window(self, series: tuple[str, ...], start: int, stop: int) -> "Window":
        kept, places = self._locate(series, start, stop)
        cells = (self.periods[kept] - start + 1) * len(series) + places
        return Window(self.table.frame, kept, cells, (stop - start + 1, len(series)))

    def _locate(self, series: tuple[str, ...], start: int, stop: int) -> tuple[Integers, Integers]:
        """The rows of some series in some periods, and the place of each one's series."""
        place = {name: position for position, name in enumerate(series)}
        places = np.array([place.get(name, -1) for name in self.series], np.int64)
        codes = np.flatnonzero(places >= 0)
        low, high = (
            np.searchsorted(self._keys, _key(codes, edge - self.first)) for edge in (start, stop)
        )
        lengths = high - low
        kept = np.arange(lengths.sum()) + np.repeat(low - (np.cumsum(lengths) - lengths), lengths)
        return kept, np.repeat(places[codes], lengths)

    @cached_property
    def _keys(self) -> Integers:
        return _key(self.codes, self.periods - self.first)


class Window:
    """Some series and periods of a table, after one empty period."""

    def __init__(
        self, frame: pl.DataFrame, rows: Integers, cells: Integers, shape: tuple[int, int]
    ) -> None:
        self._frame, self._rows, self._cells, self._shape = frame, rows, cells, shape

    def has_row(self) -> Flags:
        flags = np.zeros(self._shape, bool)
        flags.ravel()[self._cells] = True
        return flags

    def column(self, name: str, delay: int = 0) -> tuple[Floats, tuple[str, ...] | None]:
        """A column as a (period, series) array, NaN where missing and `delay` periods later.

        Text gives positions in its labels, which are returned too.
        """
        length, width = self._shape
        dense, labels = np.full((length + delay, width), np.nan), None
        if name in self._frame.columns:
            values = self._frame[name]
            if values.dtype == pl.String:
                values = values.gather(self._rows)
                labels = tuple(values.drop_nulls().unique().sort())
                numbers = values.cast(pl.Enum(labels)).to_physical().to_numpy()
            else:
                numbers = values.cast(pl.Float64).to_numpy()[self._rows]
            dense.ravel()[self._cells + delay * width] = numbers
        return dense[:length], labels


def _key(codes: Integers, offsets: Integers | int) -> Integers:
    return np.asarray((codes << 36) + np.clip(offsets, 0, 2**35))
