"""Overrides as people give them, in a file, a frame or a request, and what may be said of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags
from robustcast._utils.errors import InputError
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.overrides import How, Override
from robustcast.tables.columns import Columns
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.raw import LINE, Raw, Wanted, listed, quoted
from robustcast.tables.parse.aliases import spelt_as_in
from robustcast.tables.parse.cells import as_text
from robustcast.tables.read import read_raws
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import place

SCALE, UNTIL, WHY, WHO = "scale", "until", "why", "who"
"""The columns that a table of overrides may have beside the time, the series and the target."""
_VALUE = "__value__"
_BARE_DATE = r"^\s*\d{1,4}[-./]\d{1,2}[-./]\d{1,4}\s*$"


@dataclass(frozen=True)
class Entry:
    """An override with what was said beside it."""

    override: Override
    why: str | None = None
    who: str | None = None


@dataclass(frozen=True)
class Scope:
    """What a stream's overrides can be about."""

    grid: Grid
    columns: Columns
    series: Collection[str]
    hierarchy: Hierarchy
    origin: int
    """The first period that is not past."""
    bounds: tuple[float, float]

    def checked(self, override: Override) -> Override:
        """With its series spelt as the data has it. Raises an InputError with no place."""
        name, value, totals = override.series, override.value, self.hierarchy.totals
        if name is not None and name not in self.series and name not in totals:
            name = spelt_as_in(pl.Series([*self.series, *totals]), pl.Series([name])).get(name)
            if name is None:
                examples = listed(map(quoted, [min(self.series), *[*totals][-1:]]))
                raise InputError(
                    f"There is no series {quoted(override.series)}. Name it as the forecast does, "
                    f"such as {examples}."
                )
        if override.first < self.origin:
            raise InputError(
                f"{self.grid.time(override.first).isoformat()} is past. Overrides can start from "
                f"{self.grid.time(self.origin).isoformat()}."
            )
        if override.last < override.first:
            raise InputError("The override ends before it starts. Swap the two times.")
        count = len(self.hierarchy.members(name)) if name else 1
        low, high = (0, 1e6) if override.how == "scale" else (count * end for end in self.bounds)
        if not (low <= value <= high and abs(value) < 1e100):
            example = ", such as 0.8 for a fifth less" * (override.how == "scale")
            raise InputError(f"{value:g} is out of bounds. Use {low:g} to {high:g}{example}.")
        return replace(override, series=name)

    def entry(
        self,
        series: str | None,
        since: str,
        until: str | None,
        value: float | None,
        scale: float | None,
    ) -> Entry:
        """From times as they are typed. With no `until`, it holds for all that `since` names."""
        first = self.grid.period_of(since, self.columns.dayfirst)
        last = self.grid.last_period_of(until or since, self.columns.dayfirst)
        return Entry(self.checked(Override(series, first, last, *_way(value, scale))))

    def read(self, source: Any) -> list[Entry]:
        """From files or a frame. A row with no series is for each series."""
        wanted = Wanted(
            (*self.columns.time, self.columns.target, SCALE), encoding=self.columns.encoding
        )
        if hasattr(source, "columns"):
            return self._entries(from_frame("The override", source, wanted))
        return [entry for raw in read_raws(source, wanted) for entry in self._entries(raw)]

    def _entries(self, raw: Raw) -> list[Entry]:
        columns, cells = self.columns, raw.frame
        # A table of forecasts, with its own headings, serves too.
        time = columns.time if raw.find(columns.time[0]) or not raw.find("time") else ("time",)
        keys = columns.series if all(map(raw.find, columns.series)) else ()
        keys = keys or ("series",) * bool(raw.find("series"))
        numbers = [raw.find(columns.target), raw.find(SCALE) if columns.target != SCALE else None]
        if not any(numbers):
            raw.column(columns.target, f"--override, or else {SCALE!r}")
        if not keys and any(map(raw.find, columns.series)):
            raise InputError(f"{raw.name} needs all of {listed(columns.series)}, or 'series'.")
        if not keys and len(self.series) > 1:
            # A misspelt heading would otherwise change every series.
            usual = {raw.find(n) for n in (*time, UNTIL, WHY, WHO, columns.target, SCALE)}
            if other := [name for name in raw.names if name not in usual]:
                raise InputError(
                    f"{raw.name} names no series, and has a column {quoted(other[0])}. Call it "
                    "'series' or, for an override of each series, remove it."
                )
        texts = {
            name: dict(zip(cells[LINE], as_text(cells[found]), strict=True))
            for name in (UNTIL, WHY, WHO)
            if (found := raw.find(name))
        }
        if len(time) == 1 and self.grid.seconds < DAY and (found := raw.find(time[0])):
            # A time with no clock names its whole day.
            dates = cells.filter(as_text(cells[found]).str.contains(_BARE_DATE))
            texts[TIME] = dict(zip(dates[LINE], as_text(dates[found]), strict=True))
        read = tuple(filter(None, numbers))
        layout = replace(
            columns.only(()), time=time, target=_VALUE, series=keys, external=read, wide=(),
            known_at=None, gaps="missing", repeats="refuse", frequency=None, missing=(),
        )  # fmt: skip
        lines = replace(raw, frame=cells.clear())
        options = {"partial": True, "from_pattern": False, "whole": False, "as_spelt": True}
        rows, entries = place([raw], layout, self.grid, **options).rows.sort(LINE), []
        for row in rows.iter_rows(named=True):
            said = {
                name: (each.get(row[LINE]) or "").strip() or None for name, each in texts.items()
            }
            try:
                way = _way(*(row[name] if name else None for name in numbers))
                first = last = row[PERIOD]
                if until := said.get(UNTIL) or said.get(TIME):
                    last = self.grid.last_period_of(until, columns.dayfirst)
                override = Override(row[SERIES] if keys else None, first, last, *way)
                entries.append(Entry(self.checked(override), said.get(WHY), said.get(WHO)))
            except InputError as error:
                raise InputError(f"{lines.lines([row[LINE]])}: {error}") from None
        return entries


def _way(value: float | None, scale: float | None) -> tuple[How, float]:
    if value is not None and scale is None:
        return "set", value
    if scale is not None and value is None:
        return "scale", scale
    raise InputError("Give either a value or a scale.")


def read_overrides(source: Any, table: Table, settings: ModelSettings) -> tuple[Override, ...]:
    """Those of some files or a frame, if any is given, for a forecast from the end of a table."""
    if source is None:
        return ()
    table = table.latest()
    origin = int(table.periods()[table.frame[TARGET].is_not_null().to_numpy()].max()) + 1
    series, hierarchy = {*table.frame[SERIES].unique()}, Hierarchy.of(table)
    scope = Scope(table.grid, table.columns, series, hierarchy, origin, settings.bounds)
    return tuple(entry.override for entry in scope.read(source))


def remarks(forecasts: Distribution, overrides: Sequence[Override]) -> list[tuple[str, str]]:
    """Pairs of a text and a series, for the overrides that a forecast does not show in full."""
    places, found = {name: place for place, name in enumerate(forecasts.series)}, []
    claimed: dict[str | None, Any] = {}
    for each in reversed(overrides):
        rows = (forecasts.targets >= each.first) & (forecasts.targets <= each.last)
        name, later = each.series or "", claimed.get(each.series, False)
        rows, claimed[each.series] = rows & ~np.asarray(later), rows | later
        if each.first > forecasts.targets[-1]:
            found.append((f"{'an' if name else 'An'} override begins after the horizon.", name))
        elif name and rows.any():
            means = forecasts.mean[rows, places[name]] if name in places else np.array([np.nan])
            if np.isnan(means).all():
                found.append(("an override is for periods with no forecast to change.", name))
            elif _falls_short(each, forecasts, (rows, places[name])):
                found.append(("its members' overrides or bounds keep it from its own.", name))
    return list(dict.fromkeys(found))


def _falls_short(override: Override, forecasts: Distribution, cells: tuple[Flags, int]) -> bool:
    """Whether the forecasts in its (row, series) cells differ from what it asks for."""
    assert forecasts.unadjusted is not None
    wanted = override.value * (1 if override.how == "set" else forecasts.unadjusted[cells])
    return bool((np.abs(forecasts.mean[cells] - wanted) > 1e-6 * (1 + np.abs(wanted))).any())
