"""What a user should know about their data before forecasting from it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import Raw, Wanted, counted, fold, listed, quoted
from robustcast.tables.parse.cells import CellReader
from robustcast.tables.parse.rows import prepare
from robustcast.tables.profile.guess import guess_columns
from robustcast.tables.read import Sources, is_pattern, read_raws
from robustcast.tables.table import SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import assemble

_ROWS_EXAMINED = 100_000
_FILES_EXAMINED = 20
_FEWEST_ROWS = 20
_SUMMANDS = 25
_NINES = re.compile(r"-99|-?999+0*(\.9+)?")


@dataclass(frozen=True)
class Survey:
    table: Table
    findings: tuple[str, ...]
    """The frequency, the span, gaps and repeats."""
    warnings: tuple[str, ...]
    """Likely sentinels, and columns that appear to leak the target."""
    unused: tuple[str, ...]
    """Columns that could be covariates."""


def survey(sources: Sources, settings: dict[str, Any]) -> Survey:
    """Read data with the settings of `Columns` that are given, guessing those that it needs."""
    roles = ("time", "series", "known", "past", "wide")
    names = [name for role in roles for name in settings.get(role, ())]
    names += [settings["target"]] if "target" in settings else []
    wanted = Wanted(tuple(names), sheet=settings.get("sheet"), encoding=settings.get("encoding"))
    raws = read_raws(sources, wanted)
    columns = guess_columns(raws, settings)
    copies = [replace(raw, notes=[*raw.notes]) for raw in raws]
    table = assemble(copies, columns, None, partial=False, from_pattern=is_pattern(sources))

    sentinels: dict[float, list[str]] = defaultdict(list)
    leaks: dict[str, str] = {}
    for raw in raws[:_FILES_EXAMINED]:
        if raw.frame.is_empty():
            continue
        prepare(raw, columns)
        numbers = _numeric_columns(raw, columns)
        for name, values in numbers.items():
            for value in _sentinels(values):
                sentinels[value].append(name)
        if (target := raw.find(columns.target)) in numbers:
            where = f" in {raw.name}" if len(raws) > 1 else ""
            for name, how in _leaks(numbers.pop(str(target)), numbers):
                leaks.setdefault(name, f"{how}{where}")

    used = (*columns.time, columns.target, *columns.series, *columns.covariates, *columns.wide)
    taken = {fold(name) for name in (*used, *leaks, columns.known_at or "")}
    unused = [
        name
        for name in raws[0].names
        if fold(name) not in taken and all(name in raw.header for raw in raws)
    ]
    return Survey(
        table,
        (*_describe(table), *table.notes),
        tuple(_warnings(sentinels, leaks, columns)),
        () if "*" in columns.wide else tuple(unused),
    )


def _describe(table: Table) -> Iterator[str]:
    frame = table.latest().frame
    observed = frame.filter(pl.col(TARGET).is_not_null())
    ends = observed.group_by(SERIES).agg(pl.len(), pl.col(TIME).max()).sort(SERIES)
    layout = "%Y-%m-%d %H:%M" if table.grid.unit == "second" else "%Y-%m-%d"
    first, last = observed[TIME].sort()[[0, -1]]
    zone = f" ({table.grid.timezone})" if table.grid.timezone else ""
    yield (
        f"{counted(observed.height, 'value')} in {frame[SERIES].n_unique():,} {table.grid.name} "
        f"series, from {first:{layout}} to {last:{layout}}{zone}."
    )
    ahead = int((frame[TIME] > last).sum())
    if empty := frame.height - observed.height - ahead:
        yield f"The target is missing in {counted(empty, 'row')}."
    if ahead:
        yield f"No target yet in {counted(ahead, 'row')} at the end: these give future covariates."
    for state, series in (
        (f"have fewer than {_FEWEST_ROWS} values", ends.filter(pl.col("len") < _FEWEST_ROWS)),
        ("end before the others", ends.filter(pl.col(TIME) < last)),
    ):
        if series.height and ends.height > 1:
            yield f"Series that {state}: {listed(map(quoted, series[SERIES]), 4)}."


def _warnings(
    sentinels: dict[float, list[str]], leaks: dict[str, str], columns: Columns
) -> Iterator[str]:
    for value, names in sentinels.items():
        text, names = f"{value:.15g}", list(dict.fromkeys(names))
        # Zero is a real value in most columns.
        markers = text if _NINES.fullmatch(text) else ",".join(f"{name}={text}" for name in names)
        yield (
            f"{text} in {listed(map(quoted, names), 4)} lies far from the other values. "
            f"If it means no value, add --missing {shlex.quote(markers)}."
        )
    known, past = ({fold(name) for name in names} for names in (columns.known, columns.past))
    for name, how in leaks.items():
        if fold(name) not in past:
            remedy = (
                "Move it from --known to --past"
                if fold(name) in known
                else "Keep it out of --known"
            )
            yield f"{quoted(name)} appears to leak the target: {how}. {remedy}."


def _numeric_columns(raw: Raw, columns: Columns) -> dict[str, Floats]:
    reader = CellReader(raw, columns.missing, columns.decimal, (*columns.time, *columns.series))
    keys = {fold(name) for name in (*columns.time, *columns.series)}
    numbers = {}
    for name in raw.names:
        cells = raw.frame[name].head(_ROWS_EXAMINED)
        if fold(name) in keys or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
            continue
        try:
            values, bad = reader.parse(cells)
        except InputError:
            continue  # An ambiguous column that is not in use is no reason to stop.
        if values.count() >= max(_FEWEST_ROWS, 10 * bad.sum()):
            numbers[name] = values.to_numpy()
    return numbers


def _sentinels(values: Floats) -> Iterator[float]:
    """An extreme value that stands well apart, and either recurs or is written in nines."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) < 10:
        return
    spread = np.ptp(levels[1:-1])
    for end, neighbour in ((0, 1), (-1, -2)):
        value, gap = float(levels[end]), abs(levels[end] - levels[neighbour])
        nines = _NINES.fullmatch(f"{value:.15g}")
        lone_negative = value == -1 and levels[1] >= 0
        if (nines and gap > spread / 4) or (counts[end] >= 3 and (gap > spread or lone_negative)):
            yield value


def _leaks(target: Floats, others: dict[str, Floats]) -> Iterator[tuple[str, str]]:
    # Rows where the target is zero are left out: sparse columns agree there by chance.
    informative = ~np.isnan(target) & (target != 0)

    def reproduces(values: Floats) -> bool:
        both = informative & ~np.isnan(values)
        close = np.isclose(values[both], target[both], rtol=1e-6, atol=0)
        return bool(len(close) >= _FEWEST_ROWS and close.mean() > 0.95)

    # Changes, not levels: any two series with trends are correlated.
    closeness = {name: _correlation(np.diff(target), np.diff(x)) for name, x in others.items()}
    summands = []
    for name in sorted(others, key=closeness.__getitem__, reverse=True):
        if reproduces(others[name]):
            yield name, "it equals the target"
        elif closeness[name] > 0.995:
            yield name, "it moves in step with the target"
        elif closeness[name] > 0:
            summands.append(name)
    for a, b in combinations(summands[:_SUMMANDS], 2):
        for first, sign, second in ((a, 1, b), (a, -1, b), (b, -1, a)):
            if reproduces(others[first] + sign * others[second]):
                how = f"the target equals {first} {'+' if sign > 0 else '-'} {second}"
                yield from ((a, how), (b, how))


def _correlation(a: Floats, b: Floats) -> float:
    both = np.isfinite(a) & np.isfinite(b)
    if both.sum() < _FEWEST_ROWS or np.ptp(a[both]) == 0 or np.ptp(b[both]) == 0:
        return 0.0
    return float(abs(np.corrcoef(a[both] / np.ptp(a[both]), b[both] / np.ptp(b[both]))[0, 1]))
