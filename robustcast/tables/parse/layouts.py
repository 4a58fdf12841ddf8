"""Layouts that publishers use: times across the header, and periods of several lengths at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import FREQUENCIES, Columns, parse_frequency
from robustcast.tables.io.raw import LINE, Raw, counted, listed, quoted
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.parse.spellings import months_in, parse_part
from robustcast.tables.parse.times import looks_like_time, read_stamps

# For each kind of part, how many of them make up the next larger period.
_OF_A_YEAR = {"half": [2], "quarter": [4], "month": [12], "week": [52, 53], "day": [365, 366]}
_OF_A_DATE = {"day": [31], "weekday": [5, 6, 7], "hour": [24, 25], "clock": [24, 48, 96]}
_YEAR = r"^\s*[12]\d{3}([.,]0+)?\s*$"
# The year's own figure: M13, Q05, S03 and A01 are the US Bureau of Labor Statistics' codes for it.
_WHOLE_YEAR = r"(?i)\s*(m13|q05|s03|a01|(annual|year|total|average|sum)\b.*)\s*"
_LONGEST_PERIOD_NAME = 16
_MOST_PERIODS = 20_000


@dataclass(frozen=True)
class Parts:
    """Labels that each name a part of a larger period, such as the months of a year."""

    kind: str
    """As `parse_part` gives it."""
    numbers: dict[str, int]
    is_sure: bool
    """Whether they could hardly be anything else. M1 to M3, or 1 to 12, may name series."""


def find_parts(labels: Iterable[str], *, within_year: bool) -> Parts | None:
    """The largest set of `labels` that are parts of one kind, of a year or else of a date."""
    sizes = _OF_A_YEAR if within_year else _OF_A_DATE
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for label in labels:
        part = (
            None if re.fullmatch(_WHOLE_YEAR, label) else parse_part(label, within_year=within_year)
        )
        if part and part[0] in (*sizes, "number"):
            groups[part[0]][label] = part[1]
    kind, numbers = max(groups.items(), key=lambda group: len(group[1]), default=("", {}))
    distinct = set(numbers.values())
    if len(distinct) < 2:
        return None
    if kind == "clock" or not any(re.search(r"\d", label) for label in numbers):
        return Parts(kind, numbers, is_sure=len(distinct) > 2)
    is_whole = min(distinct) <= 1 and max(distinct) - min(distinct) + 1 == len(distinct)
    # S1 and S2 are as likely to be stores as halves.
    is_sure = is_whole and len(distinct) in sizes.get(kind, ()) and kind != "half"
    return Parts(kind, numbers, is_sure)


def is_whole_period(parts: Parts, *, within_year: bool) -> bool:
    """Whether there are as many as some larger period has."""
    sizes = _OF_A_YEAR if within_year else _OF_A_DATE
    usual = {size for kind in sizes if kind not in ("half", "weekday") for size in sizes[kind]}
    return len(parts.numbers) in usual and min(parts.numbers.values()) <= 1


def holds_years(raw: Raw, time: Sequence[str]) -> bool:
    """Whether these columns of the time are just a year."""
    cells = as_text(raw.column(time[0], "--time").drop_nulls().head(200))
    return len(time) == 1 and cells.str.contains(_YEAR).sum() * 2 > len(cells)


def periods_across(names: Sequence[str]) -> list[str]:
    """The columns that are named after whole times, if enough of them are."""
    periods = [name for name in names if looks_like_time(name)]
    return periods if len(periods) >= max(2, len(names) / 3) else []


def split_packed_key(raw: Raw) -> None:
    """Eurostat's first column, `unit,geo\\TIME_PERIOD`, also becomes the columns unit and geo."""
    packed = raw.names[0] if raw.names else ""
    match = re.fullmatch(r"(\w+(?:,\w+)*)\\\w+", packed)
    names = match[1].split(",") if match else []
    if names and len(set(names)) == len(names) and not any(map(raw.find, names)):
        keys = as_text(raw.frame[packed]).str.splitn(",", len(names)).struct.rename_fields(names)
        raw.frame = keys.struct.unnest().hstack(raw.frame)
        raw.header = [*names, *raw.header]


def unpivot_times(raw: Raw, columns: Columns) -> None:
    """Give each cell a row, where the header holds the time or one part of it.

    That part and the target are then the two names that are no columns.
    """
    absent = [name for name in columns.time if not raw.find(name)]
    if raw.find(columns.target) or len(absent) > 1 or not raw.names:
        return
    if absent == [columns.time[0]]:
        if periods := periods_across(raw.names):
            _drop_rows_around(raw, periods)
            _unpivot(raw, periods, absent[0], columns.target)
        return
    if columns.wide or columns.repeats == "count":
        return
    present = [name for name in columns.time if name not in absent]
    used = {raw.find(name) for name in (*present, *columns.series, *columns.covariates)}
    free = [name for name in raw.names if name not in used]
    parts = find_parts(free, within_year=holds_years(raw, present))
    if parts is None or not (absent or parts.is_sure):
        return
    if not absent:
        raise InputError(
            f"{raw.name} has no column {quoted(columns.target)}, but one for each {parts.kind}. "
            f"To read them as one series, use --time {','.join([*present, parts.kind])}."
        )
    _unpivot(raw, list(parts.numbers), absent[0], columns.target)
    labels = raw.frame[absent[0]]
    numbers = labels.replace_strict(parts.numbers, return_dtype=pl.Int64)
    if parts.kind == "weekday":
        labels = _days_from_row(raw, present, columns.dayfirst, numbers)
    elif parts.kind == "day":
        labels = numbers
    raw.frame = raw.frame.with_columns(labels.alias(absent[0]))
    if parts.kind != "clock":
        # Not every row has a 25th hour, a 29th day or a 53rd week.
        reader = CellReader(raw, columns.missing, columns.decimal)
        values, bad = reader.parse(raw.frame[columns.target])
        raw.frame = raw.frame.filter(values.is_not_null() | bad | (numbers < 25))


def _drop_rows_around(raw: Raw, across: list[str]) -> None:
    """Leave out units above the table and notes under it, which fill only the first period."""
    cells = raw.frame.select(as_text(raw.frame[name]).str.strip_chars() for name in across)
    first, others = pl.first(), pl.exclude(across[0])
    is_data = first.str.contains(r"^[-+\d.,e ]*\d\W*$") | pl.any_horizontal(
        others.str.len_bytes() > 0
    )
    rows = cells.select(is_data).to_series().arg_true()
    if len(rows) > 0 and (kept := raw.frame[rows[0] : rows[-1] + 1]).height < raw.frame.height:
        lines = set(raw.frame[LINE]) - set(kept[LINE])
        raw.notes.append(f"{raw.lines(lines)}: left out, with no value for any period.")
        raw.frame = kept


def _unpivot(raw: Raw, across: list[str], time: str, target: str) -> None:
    others = [name for name in raw.frame.columns if name not in across]
    cells = raw.frame.with_columns(as_text(raw.frame[name]) for name in across)
    raw.frame = cells.unpivot(across, index=others, variable_name=time, value_name=target)


def _days_from_row(
    raw: Raw, time: Sequence[str], dayfirst: bool | None, weekdays: pl.Series
) -> pl.Series:
    """How far each weekday is from its row's date, which begins the week or ends it."""
    cells = [raw.column(name, "--time") for name in time]
    own = read_stamps(raw, cells, dayfirst).wall.dt.weekday() - 1
    ends = own == weekdays[-1]
    remedy = "Date each row by the day of its first or its last column."
    raw.refuse(cells[0], (own != weekdays[0]) & ~ends, "neither begins nor ends its week", remedy)
    days = (-((own - weekdays) % 7)).zip_with(ends, (weekdays - own) % 7)
    return pl.select(pl.duration(days=pl.lit(days))).to_series()


def keep_one_period_length(raw: Raw, columns: Columns) -> None:
    """Where years, quarters and months are mixed, keep those of `frequency`, or the commonest."""
    if len(columns.time) > 2 or (len(columns.time) == 2 and not holds_years(raw, columns.time[:1])):
        return
    cells = raw.column(columns.time[-1], "--time")
    lengths = _lengths(cells, are_parts=len(columns.time) == 2)
    counts = Counter(lengths.values())
    if len(counts) < 2:
        return
    months = cells.replace_strict(lengths, default=None, return_dtype=pl.Int64)
    names = {count: name for name, (unit, count) in FREQUENCIES.items() if unit == "month"}
    unit, kept = parse_frequency(columns.frequency) if columns.frequency else ("", 0)
    if unit != "month" or kept not in counts:
        rows = Counter(months.drop_nulls())
        kept = max(rows, key=lambda length: (rows[length], -length))
        choices = " or ".join(names[length] for length in sorted(counts))
        problem = f"is shorter than the {names[kept]} periods of most rows"
        raw.refuse(cells, months < kept, problem, f"Correct it, or set --frequency {choices}.")
    other = (months != kept).fill_null(False)
    left_out = listed(names[length] for length in sorted(counts) if length != kept)
    raw.notes.append(
        f"{raw.name}: read the {names[kept]} values, and left out "
        f"{counted(int(other.sum()), f'{left_out} one')}; see --frequency."
    )
    if len(columns.time) == 2 and kept == 12:
        raw.frame = raw.frame.with_columns(pl.lit("M01").alias(cells.name))
    raw.frame = raw.frame.filter(~other)


def _lengths(cells: pl.Series, *, are_parts: bool) -> dict[str, int]:
    """The months in each distinct cell, for a column that is mostly such periods."""
    if cells.dtype != pl.String:
        return {}

    def length(text: str) -> int | None:
        if len(text.strip()) > _LONGEST_PERIOD_NAME:
            return None
        if not are_parts:
            return months_in(text)
        if re.fullmatch(_WHOLE_YEAR, text):
            return 12
        kind, _ = parse_part(text, within_year=True) or ("", 0)
        return {"half": 6, "quarter": 3, "month": 1}.get(kind)

    sample = cells.gather_every(max(1, len(cells) // 20)).drop_nulls()
    if sum(length(text) is not None for text in sample) * 2 <= len(sample):
        return {}
    distinct = cells.drop_nulls().unique().head(_MOST_PERIODS)
    return {text: months for text in distinct if (months := length(text))}
