"""FRED-MD and FRED-QD: the target as published, the covariates transformed by their codes."""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import Upload
from robustcast.tables.io.raw import Wanted, fold, quoted
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.read import read_raws
from robustcast.tables.table import KNOWN_AT, Table
from robustcast.tables.tidy import assemble
from robustcast_services.ingestor.kinds.file import find, fingerprints
from robustcast_services.ingestor.kinds.url import download
from robustcast_services.ingestor.pull import Pull, Request, in_stream_terms
from robustcast_services.ingestor.settings import FredMdSource

DATE = "sasdate"
VINTAGE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_m](0?[1-9]|1[0-2])(?!\d)", re.IGNORECASE)


def pull(source: FredMdSource, request: Request) -> Pull:
    if source.url:
        upload, cursor = download(source.url, request.cursor)
        return Pull([_read(upload, source, request)] if upload else [], cursor)
    files = find(source.path, source.folder, request.cursor)
    files.sort(key=lambda file: release_order(file.path))
    if not source.vintages:
        files = files[-1:]
    for one, other in pairwise(file.path for file in files):
        if vintage(one) == vintage(other):
            raise InputError(
                f"{one} and {other} are of the same vintage. Put each one's YYYY-MM in its name, "
                "or narrow `path`."
            )
    changed = [file.path for file in files if file.changed]
    return Pull(_each(changed, source, request), {"files": fingerprints(files)})


def vintage(path: Path) -> datetime | None:
    """A file is published in the course of its month, so it counts as known when that ends."""
    match = VINTAGE.search(path.name)
    if match is None:
        return None
    year, month = int(match[1]), int(match[2])
    return datetime(year, month, calendar.monthrange(year, month)[1], 23, 59, 59)


def release_order(path: Path) -> tuple[datetime, str]:
    """A file with no vintage in its name, such as current.csv, is the newest."""
    return vintage(path) or datetime.max, path.name


def _each(paths: list[Path], source: FredMdSource, request: Request) -> Iterator[Table]:
    for path in paths:
        table = _read(path, source, request)
        request = replace(request, grid=table.grid)
        if source.vintages and (released := vintage(path)):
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
