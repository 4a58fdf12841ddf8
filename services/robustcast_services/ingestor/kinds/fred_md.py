"""FRED-MD and FRED-QD: the target as published, the covariates transformed by their codes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import Upload
from robustcast.tables.io.raw import Wanted, fold, quoted
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.read import read_raws
from robustcast.tables.table import KNOWN_AT, TARGET, Table
from robustcast.tables.tidy import assemble
from robustcast_services.ingestor.kinds.file import find, fingerprints
from robustcast_services.ingestor.kinds.url import download
from robustcast_services.ingestor.pull import Pull, Request, SourceError, in_stream_terms
from robustcast_services.ingestor.remote import Refused
from robustcast_services.ingestor.settings import FredMdSource

DATE = "sasdate"
VINTAGE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_m](rev[-_])?(0?[1-9]|1[0-2])(?!\d)", re.IGNORECASE)
_CURRENT = re.compile(r"(.*/(m)onthly|.*/quarterly)/current\.csv")
_MONTHS_SEARCHED = 6


def pull(source: FredMdSource, request: Request) -> Pull:
    if source.url:
        upload, cursor = download_newest(source.url, request.cursor, request.now)
        return Pull([_read(upload, source, request)] if upload else [], cursor)
    files = find(source.path, source.folder, request.cursor)
    months = _vintages([file.path for file in files], request.columns)
    used = list(months) if source.vintages else list(months)[-1:]
    changed = {file.path for file in files if file.changed}
    wanted = {path: months[path] if source.vintages else None for path in used if path in changed}
    seen = fingerprints([file for file in files if file.path in used])
    return Pull(_each(wanted, source, request), {"files": seen})


def download_newest(
    url: str, cursor: dict[str, Any], now: datetime
) -> tuple[Upload | None, dict[str, Any]]:
    """As `download`, but the publisher's `current.csv` stands for its newest dated file.

    The publisher adds a file each month, and may leave `current.csv` as it was. Once a dated file
    has been read, nothing older is.
    """
    place = _CURRENT.fullmatch(url)
    if place is None:
        return download(url, cursor)
    this_month, last_read = now.year * 12 + now.month - 1, cursor.get("month")
    oldest = max(last_read or 0, this_month - _MONTHS_SEARCHED)
    for month in range(this_month, oldest - 1, -1):
        for revised in ("rev-", ""):
            name = f"{month // 12}-{revised}{month % 12 + 1:02}-{'md' if place[2] else 'qd'}.csv"
            try:
                upload, seen = download(
                    f"{place[1]}/{name}", cursor if cursor.get("name") == name else {}
                )
            except Refused:
                continue
            # A file that is not there yet may also be answered with a web page.
            if upload is None or DATE.encode() in upload.data[:100].lower():
                return upload, seen | {"name": name, "month": month}
    if last_read is None:
        return download(url, cursor)
    if last_read < oldest:
        raise SourceError(
            f"The publisher has no file named for any of the last {_MONTHS_SEARCHED} months. "
            "Set `url` to its newest file."
        )
    return None, cursor


def named_month(path: Path) -> int | None:
    """The vintage in a file's name, in months since the year 0."""
    match = VINTAGE.search(path.name)
    return int(match[1]) * 12 + int(match[3]) - 1 if match else None


def month_after(table: Table) -> int:
    """The first month in which a table's last target could have been published."""
    end = table.grid.starts(table.periods()[table.frame[TARGET].is_not_null()].max() + 1).item()
    return int(end.year * 12 + end.month - 1)


def _vintages(paths: Sequence[Path], columns: Columns) -> dict[Path, int | None]:
    """The files to use, oldest first, each with its month. A lone undated file has none.

    Among others, a file such as current.csv is dated by its content, and counts only if it is
    newer than the dated ones. A month's revised file replaces its first one.
    """
    if len(paths) == 1:
        return {paths[0]: named_month(paths[0])}
    newest = max(named_month(path) or 0 for path in paths)
    found: dict[tuple[int, bool], Path] = {}
    for path in paths:
        if (month := named_month(path)) is None:
            month = month_after(read_panel(path, columns, None).table)
            if month <= newest:
                continue
        name = VINTAGE.search(path.name)
        if (other := found.setdefault((month, bool(name and name[2])), path)) != path:
            raise InputError(
                f"{other} and {path} are of the same vintage. Put each one's YYYY-MM in its name, "
                "or narrow `path`."
            )
    by_month = {month: path for (month, _), path in sorted(found.items())}
    return {path: month for month, path in by_month.items()}


def _each(
    months: dict[Path, int | None], source: FredMdSource, request: Request
) -> Iterator[Table]:
    for path, month in months.items():
        table = _read(path, source, request)
        request = replace(request, grid=table.grid)
        if month is not None:
            # A file is published in the course of its month, so it counts as known when that ends.
            year, following = divmod(month + 1, 12)
            released = datetime(year, following + 1, 1) - timedelta(seconds=1)
            known_at = pl.lit(table.grid.instant(released), table.grid.dtype)
            table = replace(table, frame=table.frame.with_columns(known_at.alias(KNOWN_AT)))
        yield table


@dataclass(frozen=True)
class Panel:
    table: Table
    """Levels, as published."""
    codes: dict[str, int]


def read_panel(
    content: Path | Upload, columns: Columns, grid: Grid | None, *, every_series: bool = False
) -> Panel:
    """Series come and go between vintages, so the covariates that a file lacks are left out."""
    raw = read_raws(content, Wanted((DATE, columns.target), others=True))[0]
    labels = as_text(raw.column(DATE, "the date of FRED-MD").head(5)).fill_null("")
    row = next((i for i, label in enumerate(labels) if fold(label).startswith("transform")), None)
    if row is None:
        raise InputError(
            f"{raw.name} has no row of transformation codes. Is it FRED-MD or FRED-QD?"
        )
    target = raw.column(columns.target, "the target").name
    names = [name for name in columns.covariates if raw.find(name)]
    if every_series:
        names = [name for name in raw.header if name and name not in (labels.name, target)]
    heading = replace(raw, frame=raw.frame.slice(row, 1))
    codes = {}
    for name in names:
        code = CellReader(heading).numbers(heading.column(name, "--past"))[0]
        if code not in range(1, 8):
            raise InputError(f"{raw.name}: the code of {quoted(name)} is {code}, not 1 to 7.")
        codes[name] = int(code)
    raw.frame = raw.frame.slice(row + 1)
    layout = Columns(
        (DATE,),
        columns.target,
        past=tuple(names),
        missing=columns.missing,
        timezone=columns.timezone,
        dayfirst=columns.dayfirst,
        decimal=columns.decimal,
    )
    return Panel(assemble([raw], layout, grid, partial=False), codes)


def _read(content: Path | Upload, source: FredMdSource, request: Request) -> Table:
    panel = read_panel(content, request.columns, request.grid)
    table = panel.table
    follows = pl.lit(pl.Series(table.periods()).diff() == 1)
    frame = table.frame.with_columns(
        transformed(pl.nth(table.frame.columns.index(name)), code, follows).alias(name)
        for name, code in panel.codes.items()
    )
    return in_stream_terms(replace(table, frame=frame, notes=()), source, request.columns)


def transformed(level: pl.Expr, code: int, follows: pl.Expr) -> pl.Expr:
    """McCracken and Ng's codes. `follows` marks the rows that come one period after the last."""

    def before(values: pl.Expr) -> pl.Expr:
        return pl.when(follows).then(values.shift())

    values = level
    if code in (4, 5, 6):
        values = level.log()
    elif code == 7:
        values = level / before(level) - 1
    for _ in range({1: 0, 2: 1, 3: 2, 4: 0, 5: 1, 6: 2, 7: 1}[code]):
        values = values - before(values)
    return pl.when(values.is_finite()).then(values)
