"""Guess the roles of a bare table's columns, for a draft that the user then corrects."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, takewhile
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import Raw, as_option, fold, is_plain, listed, quoted
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.parse.layouts import (
    Parts,
    find_parts,
    holds_years,
    is_whole_period,
    periods_across,
    split_packed_key,
)
from robustcast.tables.parse.parts import PART_NAMES, part_named
from robustcast.tables.parse.rows import drop_blank_rows, prepare
from robustcast.tables.parse.spellings import parse_clock
from robustcast.tables.parse.times import looks_like_time

_TARGET_NAMES = ("target", "y", "value")
_TIME_NAME = re.compile(r"date|time|period|^(ds|ts|t|day|week|month|quarter|year)$")
_YEAR = re.compile(r"\s*[12]\d{3}(\.0)?\s*")
# A spreadsheet's serial number from 1995 to 2036, or run-together digits.
_NUMERIC_DATE = re.compile(r"(3[5-9]|4\d)\d{3}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")
_DOTTED = re.compile(r"[012]?\d\.[0-5]\d")
_SAMPLE_ROWS = 2000
_SAMPLE_TIMES = 50
_KEY_CANDIDATES = 10
_MOST_PARTS = 400


def guess_columns(raws: Sequence[Raw], settings: dict[str, Any]) -> Columns:
    """Complete `settings` with a time, a target and any series key.

    Covariates are never guessed: no file says whether a column is known ahead.
    """
    if settings.get("time") and settings.get("target"):
        return Columns(**settings)
    for each in raws:
        split_packed_key(each)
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
    given_time = bool(settings.get("time"))
    if periods_across(names) and not given_time:
        settings = {"time": ("time",), "target": "value", **settings}
    time = settings.get("time") or _guess_time(raw, names)
    if looks_like_time(time[0]):
        raise InputError(f"{raw.name} has no header. Add a first line that names the columns.")
    target_is_free = not (settings.get("wide") or raw.find(settings.get("target", "value")))
    if target_is_free and (part := _part_across(raw, time, names, settings)):
        time, settings = (*time, part), {"target": "value", **settings}
    elif not all(map(raw.find, time)):
        settings = {"target": "value", **settings}
    draft = Columns(
        **{"target": "value" if settings.get("wide") else "\0", **settings, "time": time}
    )
    prepare(raw, draft)
    taken = (*time, *draft.series, *draft.covariates, *draft.wide, draft.known_at or "")
    free = [
        name
        for name in names
        if name in raw.names and not looks_like_time(name) and fold(name) not in map(fold, taken)
    ]
    splitter, parts = _part_down(raw, time, free) if not given_time else (None, None)
    if splitter and parts and parts.is_sure:
        time, free = (*time, splitter), [name for name in free if name != splitter]
        draft = replace(draft, time=time)
        prepare(raw, draft)
    if draft.target == "\0":
        draft = replace(draft, target=_guess_target(raw, free, draft))
    target = raw.find(draft.target)
    if draft.series or draft.frequency or draft.known_at or target is None:
        return draft
    times = [raw.column(name, "--time").name for name in time]
    key = _guess_key(raw, times, target, [name for name in free if name != target])
    if splitter in key and parts:
        raise InputError(
            f"{raw.name}: column {quoted(splitter)} ({listed(parts.numbers, 3)}) could be a part "
            f"of the time, or name series. {_as_time(raw, time, str(splitter), parts)} "
            f"Otherwise add --series {shlex.quote(as_option(key))}."
        )
    return replace(draft, series=key)


def _part_across(
    raw: Raw, time: Sequence[str], names: list[str], settings: dict[str, Any]
) -> str | None:
    """A name for the part of the time that runs across the header, if one does."""
    if not all(map(raw.find, time)):
        return None
    within_year = holds_years(raw, time)
    named = [name for role in ("series", "known", "past") for name in settings.get(role, ())]
    used = {raw.find(name) for name in (*time, *named)}
    free = [name for name in names if name not in used]
    parts = find_parts(free, within_year=within_year)
    if parts is None or len(parts.numbers) * 2 < len(free):
        return None
    name = parts.kind
    if name == "number":
        sizes = {
            4: "quarter",
            12: "month",
            31: "day",
            48: "period",
            52: "week",
            53: "week",
            96: "period",
            365: "doy",
            366: "doy",
        }
        name = sizes.get(len(parts.numbers), "month" if within_year else "hour")
    if not parts.is_sure:
        raise InputError(
            f"{raw.name}: the columns {listed(map(quoted, parts.numbers), 3)} could be parts of "
            f"the time, or series. {_as_time(raw, time, name, parts)} "
            "Otherwise name one with --target, or all with --wide '*'."
        )
    return name


def _as_time(raw: Raw, time: Sequence[str], name: str, parts: Parts) -> str:
    """How to have `parts` read as the next part of the time, under `name`."""
    if parts.kind == "weekday":
        return "If it is the time, write it as dates."
    return f"If it is the time, add --time {shlex.quote(as_option((*time, name)))}."


def _part_down(
    raw: Raw, time: Sequence[str], free: list[str]
) -> tuple[str, Parts] | tuple[None, None]:
    """A column that may divide each of these times into parts, such as a year into M01 to M12."""
    within_year = holds_years(raw, time)
    times = [raw.column(name, "--time").name for name in time]
    rows = _some_times(raw, times)
    if not within_year and as_text(rows[times[-1]]).str.contains(r"[1-9]\d?:\d\d").any():
        return None, None
    for name in free:
        labels = as_text(rows[name]).drop_nulls().unique(maintain_order=True)
        parts = find_parts(labels, within_year=within_year) if len(labels) <= _MOST_PARTS else None
        if parts is None or len(parts.numbers) < 0.6 * len(labels):
            continue
        per_time = rows.n_unique([*times, name]) / rows.n_unique(times)
        is_likely = parts.kind != "number" or is_whole_period(parts, within_year=within_year)
        if is_likely and per_time > max(1.2, len(parts.numbers) / 2):
            return name, replace(parts, is_sure=parts.is_sure and parts.kind != "weekday")
    return None, None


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
    # With no headings, the years show by their cells, and the other parts follow them.
    unheaded = tuple(takewhile(lambda name: name not in raw.header, names))
    if not dates and unheaded and _mostly(raw, unheaded[0], _YEAR.fullmatch):
        return unheaded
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
