"""Guess the roles of a bare table's columns, for a draft that the user then corrects."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import Raw, fold, is_plain, listed, quoted
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.parse.rows import drop_blank_rows, prepare
from robustcast.tables.parse.spellings import parse_clock
from robustcast.tables.parse.times import PART_NAMES, looks_like_time, part_named

_TARGET_NAMES = ("target", "y", "value")
_TIME_NAME = re.compile(r"date|time|period|^(ds|ts|t|day|week|month|quarter|year)$")
_YEAR = re.compile(r"\s*[12]\d{3}(\.0)?\s*")
# A spreadsheet's serial number from 1995 to 2036, or run-together digits.
_NUMERIC_DATE = re.compile(r"(3[5-9]|4\d)\d{3}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")
_DOTTED = re.compile(r"[012]?\d\.[0-5]\d")
_SAMPLE_ROWS = 2000
_SAMPLE_TIMES = 50
_KEY_CANDIDATES = 10


def guess_columns(raws: Sequence[Raw], settings: dict[str, Any]) -> Columns:
    """Complete `settings` with a time, a target and any series key.

    Covariates are never guessed: no file says whether a column is known ahead.
    """
    if settings.get("time") and settings.get("target"):
        return Columns(**settings)
    raw = replace(max(raws, key=lambda raw: raw.frame.height), notes=[])
    drop_blank_rows(raw)
    if raw.frame.is_empty():
        raise InputError(f"{raw.name} has a header but no rows. Export it again.")
    names = [
        name
        for name in raw.names
        if name != "*"
        and all(other.find(name) for other in raws if other.header)
        and is_plain(raw.frame.schema[name])
    ]
    periods = [name for name in names if looks_like_time(name)]
    if len(periods) >= max(2, len(names) / 3) and not settings.get("time"):
        settings = {"time": ("time",), "target": "value", **settings}
    time = settings.get("time") or _guess_time(raw, names)
    if looks_like_time(time[0]):
        raise InputError(f"{raw.name} has no header. Add a first line that names the columns.")
    draft = Columns(
        **{"target": "value" if settings.get("wide") else "\0", **settings, "time": time}
    )
    prepare(raw, draft)
    taken = (*time, *draft.series, *draft.covariates, *draft.wide, draft.known_at or "")
    free = [n for n in names if n not in periods and fold(n) not in set(map(fold, taken))]
    if draft.target == "\0":
        draft = replace(draft, target=_guess_target(raw, free, draft))
    target = raw.find(draft.target)
    if draft.series or draft.frequency or draft.known_at or target is None:
        return draft
    times = [raw.column(name, "--time").name for name in time]
    return replace(draft, series=_guess_key(raw, times, target, [n for n in free if n != target]))


def _sample(raw: Raw, name: str) -> pl.Series:
    cells = raw.frame[name].drop_nulls()
    return cells.gather_every(max(1, len(cells) // _SAMPLE_ROWS))


def _mostly(raw: Raw, name: str, test: Any) -> bool:
    text = as_text(_sample(raw, name)).drop_nulls()
    text = text.gather_every(max(1, len(text) // 40))
    return len(text) > 0 and sum(bool(test(cell)) for cell in text) > 0.7 * len(text)


def _guess_time(raw: Raw, names: list[str]) -> tuple[str, ...]:
    def is_date(cell: str) -> bool:
        return not re.fullmatch(r"\s*\d+(\.\d+)?\s*", cell) and looks_like_time(cell)

    def is_clock(cell: str) -> bool:
        clock = cell.strip().lower().removeprefix("1899-12-31 ").removesuffix(".000")
        dotted = clock.count(".") == 2 and not looks_like_time(clock)
        return (":" in clock or dotted) and parse_clock(clock) is not None

    parts = {part_named(name): name for name in reversed(names)}
    clocks = [name for name in names if _mostly(raw, name, is_clock)][:1]
    clocks = (
        clocks
        or [
            name for name in names if "time" in fold(name) and _mostly(raw, name, _DOTTED.fullmatch)
        ][:1]
    )
    clocks = clocks or [parts[part] for part in list(PART_NAMES)[-3:] if part in parts]
    dates = [
        name
        for name in names
        if name not in clocks
        and (raw.frame.schema[name] in (pl.Date, pl.Datetime) or _mostly(raw, name, is_date))
    ]
    if not dates and "year" in parts and _mostly(raw, parts["year"], _YEAR.fullmatch):
        within = next((p for p in ("month", "week", "quarter", "day of year") if p in parts), None)
        steps = ["year", within or "", *(["day"] if within in ("month", None) else [])]
        calendar = [parts[step] for step in steps if step in parts]
        return (*calendar, *(clocks if "day" in parts or within == "day of year" else []))
    dates = dates or [n for n in names if _TIME_NAME.search(fold(n)) and n not in clocks]
    dates = dates or [name for name in names if _mostly(raw, name, _NUMERIC_DATE.fullmatch)][:1]
    if not dates:
        raise InputError(
            f"No column of {raw.name} looks like a time. Name one with --time; the columns are "
            f"{listed(map(quoted, raw.names), 25)}."
        )
    date = max(dates, key=lambda name: raw.frame[name].n_unique())
    has_clock = as_text(_sample(raw, date)).str.contains(r"[1-9]\d?:\d\d").any()
    return (date,) if has_clock else (date, *clocks)


def _guess_target(raw: Raw, free: list[str], columns: Columns) -> str:
    reader = CellReader(raw, columns.missing, columns.decimal or ".")
    other = replace(reader, decimal=",")

    def is_measure(name: str) -> bool:
        cells = _sample(raw, name)
        if cells.dtype.is_temporal() or name not in raw.header:
            return False
        readings = [each.parse(cells) for each in (reader, other)]
        return any(values.count() > 10 * bad.sum() for values, bad in readings)

    named = [name for name in free if fold(name) in _TARGET_NAMES]
    varying = [name for name in reversed(free) if _sample(raw, name).n_unique() > 2]
    # In a panel, a column that all series share, such as the weather, is no target.
    times = [raw.column(name, "--time").name for name in columns.time]
    rows = _some_times(raw, times)
    varying.sort(key=lambda name: rows.n_unique([*times, name]) < 1.5 * rows.n_unique(times))
    target = next(filter(is_measure, [*named, *varying, *reversed(free)]), None)
    if target is None:
        raise InputError(f"No column of {raw.name} is left that holds numbers. Set --target.")
    return target


def _some_times(raw: Raw, time: list[str]) -> pl.DataFrame:
    moment = pl.struct(time).hash()
    some = raw.frame.select(moment.unique().sort().head(_SAMPLE_TIMES)).to_series()
    return raw.frame.filter(moment.is_in(some.implode()))


def _guess_key(raw: Raw, time: list[str], target: str, free: list[str]) -> tuple[str, ...]:
    """The fewest columns that leave one target for each time, labels before numbers."""
    rows = _some_times(raw, time)

    def suffices(key: Sequence[str]) -> bool:
        return rows.n_unique([*time, *key]) == rows.n_unique([*time, *key, target])

    if suffices(()):
        return ()
    text = {name: as_text(rows[name]) for name in free}
    candidates = sorted(
        (name for name in free if not text[name].str.contains(r"^-?\d+[.,]\d+$").any()),
        key=lambda name: (text[name].str.contains(r"^\d+$").all(), text[name].n_unique()),
    )[:_KEY_CANDIDATES]
    for size in (1, 2, 3):
        for key in combinations(candidates, size):
            # A row number also tells rows apart, but leaves no series any length.
            if rows.n_unique(key) * 2 <= rows.height and suffices(key):
                return tuple(name for name in free if name in key)
    return ()
