"""One raw table to typed rows, long in shape but not yet on a grid."""

import re
from dataclasses import dataclass

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import DESCRIBING, Columns
from robustcast.tables.io.raw import LINE, EmptyTableError, Raw, Wanted, fold, quoted
from robustcast.tables.limits import MAX_LABEL
from robustcast.tables.parse.cells import CellReader, as_text, clean_labels
from robustcast.tables.parse.layouts import keep_one_period_length, split_packed_key, unpivot_times
from robustcast.tables.parse.numbering import OF_DAY, WEEK
from robustcast.tables.parse.times import looks_like_time, read_stamps
from robustcast.tables.parse.zones import OFFSET
from robustcast.tables.table import KNOWN_AT, SERIES, TARGET, TIME

KEY_JOINER = " / "
KNOWN_OFFSET = "__known_offset__"
_HEADING_ROWS = 10
_FOOTING_ROWS = 30


@dataclass(frozen=True)
class Rows:
    """`frame` has LINE, wall-clock TIME, TARGET and the covariates.

    It may also have SERIES, WEEK, OF_DAY, KNOWN_AT, and the times' offsets from UTC.
    """

    frame: pl.DataFrame
    zone: str | None
    dayfirst: bool | None


def wanted_for(columns: Columns) -> Wanted:
    names = (*columns.time, columns.target, *columns.series, *columns.covariates, *columns.wide)
    known_at = (columns.known_at,) if columns.known_at else ()
    melted = () if columns.wide else (*columns.time, columns.target)
    return Wanted((*names, *known_at), "*" in columns.wide, columns.sheet, columns.encoding, melted)


def drop_blank_rows(raw: Raw) -> None:
    def blank(name: str) -> pl.Expr:
        cells = pl.nth(raw.frame.columns.index(name))
        if raw.frame.schema[name] == pl.String:
            return cells.is_null() | ~cells.str.contains(r"[^\s\x00\x1a]")
        return cells.is_null()

    # One column rules out nearly every row, so that the others are hardly looked at.
    suspects = raw.frame
    for name in raw.names:
        if suspects.is_empty():
            return
        suspects = suspects.filter(blank(name))
    if not suspects.is_empty():
        raw.frame = raw.frame.filter(~pl.col(LINE).is_in(suspects[LINE].implode()))


def prepare(raw: Raw, columns: Columns) -> None:
    """Leave only rows of data, with their times in columns."""
    drop_blank_rows(raw)
    split_packed_key(raw)
    # Margins are rows of the file, so they go first unless the header holds what marks them.
    if is_across := not raw.find(columns.time[0]):
        unpivot_times(raw, columns)
    if raw.frame.is_empty() and not raw.names:
        raise EmptyTableError(f"{raw.name} is empty. Export it again, with a header and rows.")
    times = raw.column(columns.time[0], "--time")
    if times.dtype == pl.String and (again := times == times.name).any():
        raw.frame = raw.frame.filter(~again.fill_null(False))
    target = raw.find(columns.target)
    _drop_margins(raw, times.name, target and raw.column(target, "--target").name)
    if not is_across:
        unpivot_times(raw, columns)
    keep_one_period_length(raw, columns)


def _drop_margins(raw: Raw, time: str, target: str | None) -> None:
    """Leave out units and codes under the header, and totals and notes under the table."""

    def margin(rows: pl.DataFrame) -> int:
        values = as_text(rows[target]) if target else [None] * rows.height
        for count, (cell, value) in enumerate(zip(as_text(rows[time]), values, strict=True)):
            text = (cell or "").strip()
            has_value = bool(re.fullmatch(r"[-+\d.,e ]*\d", value or ""))
            is_total = re.search(r"\b(total|sum|average|mean)", text, re.IGNORECASE)
            worded = re.search(r"[^\W\d]{3}", text) and not looks_like_time(text)
            if re.search(r"\d", text) and not is_total and (has_value or not worded):
                return count
            # Only a last row may have a value and no time: it is a total.
            if not text and has_value and rows[LINE][count] != raw.frame[LINE][-1]:
                return count
        return 0

    top = margin(raw.frame.head(_HEADING_ROWS))
    bottom = margin(raw.frame.slice(top).tail(_FOOTING_ROWS).reverse())
    if top or bottom:
        lines = [*raw.frame[LINE].head(top), *raw.frame[LINE].tail(bottom)]
        raw.notes.append(f"{raw.lines(lines)}: left out, with no time in {quoted(time)}.")
        raw.frame = raw.frame.slice(top, raw.frame.height - top - bottom)


def typed_rows(raw: Raw, columns: Columns, *, partial: bool) -> Rows:
    """Interpret the cells of a prepared table."""
    reader = CellReader(raw, columns.missing, columns.decimal, (*columns.time, *columns.series))
    roles = [
        (n, f"--{role}") for role in ("known", "past", *DESCRIBING) for n in getattr(columns, role)
    ]
    covariates = {n: raw.column(n, option) for n, option in roles if not partial or raw.find(n)}
    keys = [raw.column(name, "--series") for name in columns.series]
    targets = _target_cells(raw, columns, partial)
    times = [raw.column(name, "--time") for name in columns.time]
    stamps = read_stamps(raw, times, columns.dayfirst, numbered=bool(columns.periods_per_day))

    parts = {TIME: stamps.wall, OFFSET: stamps.offset, WEEK: stamps.week, OF_DAY: stamps.of_day}
    cells = [raw.frame[LINE]]
    cells += [part.alias(name) for name, part in parts.items() if part is not None]
    if keys:
        cells.append(_series_names(raw, keys))
    for name, column in covariates.items():
        read = reader.numbers if name in columns.external else reader.numbers_or_labels
        read = reader.labels if name in (*columns.categorical, *columns.levels) else read
        cells.append(read(column).alias(name))
        _check_length(raw, cells[-1])
    if columns.known_at and (not partial or raw.find(columns.known_at)):
        column = raw.column(columns.known_at, "--known-at")
        order = columns.dayfirst if stamps.dayfirst is None else stamps.dayfirst
        known_at = read_stamps(raw, [column], order, required=False)
        cells.append(known_at.wall.alias(KNOWN_AT))
        if known_at.offset is not None:
            cells.append(known_at.offset.alias(KNOWN_OFFSET))
    frame = pl.DataFrame(cells)

    if columns.repeats == "count":
        frame = frame.with_columns(pl.lit(None if partial else 1.0, pl.Float64).alias(TARGET))
    elif not targets:
        frame = frame.with_columns(pl.lit(None, pl.Float64).alias(TARGET))
    elif not columns.wide:
        frame = frame.with_columns(reader.numbers(targets[0]).alias(TARGET))
    else:
        prefix = pl.col(SERIES) + KEY_JOINER if keys else pl.lit("")
        frame = pl.concat(
            frame.with_columns(
                reader.numbers(target).alias(TARGET), (prefix + pl.lit(target.name)).alias(SERIES)
            )
            for target in targets
        )
    return Rows(frame, stamps.zone, stamps.dayfirst)


def _target_cells(raw: Raw, columns: Columns, partial: bool) -> list[pl.Series]:
    if columns.repeats == "count":
        return []
    names, option = (columns.wide, "--wide") if columns.wide else ((columns.target,), "--target")
    if "*" in names:
        taken = (*columns.time, *columns.series, *columns.covariates, columns.known_at or "")
        used = {fold(name) for name in taken}
        headed = set(raw.header)
        names = tuple(name for name in raw.names if fold(name) not in used and name in headed)
        if not names and not partial:
            raise InputError(f"{raw.name} has no column left for --wide. Name fewer covariates.")
    return [raw.column(name, option) for name in names if not partial or raw.find(name)]


def _check_length(raw: Raw, cells: pl.Series) -> None:
    if cells.dtype == pl.String and (cells.str.len_bytes() > MAX_LABEL).any():
        problem = f"is longer than {MAX_LABEL} characters"
        raw.refuse(cells, cells.str.len_chars() > MAX_LABEL, problem, "Use a shorter label.")


def _series_names(raw: Raw, keys: list[pl.Series]) -> pl.Series:
    labels = [clean_labels(key) for key in keys]
    for key, label in zip(keys, labels, strict=True):
        raw.refuse(key, label.is_null(), "names no series", "Fill in the series on every row.")
        _check_length(raw, label)
    if len(labels) == 1:
        return labels[0].alias(SERIES)
    parts = pl.DataFrame(labels)
    joined = pl.concat_str(pl.all(), separator=KEY_JOINER).alias(SERIES)
    names = parts.unique().select(joined).to_series()
    if names.is_duplicated().any():
        raise InputError(
            f"{raw.name}: two series would both be called "
            f"{quoted(names.filter(names.is_duplicated())[0])}. Take '/' out of their names."
        )
    return parts.select(joined).to_series()
