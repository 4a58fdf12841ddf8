"""A query against any database that SQLAlchemy reaches. Nothing is ever committed there."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl
from sqlalchemy import URL, Connection, Date, NullPool, bindparam, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.raw import fold
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.table import KNOWN_AT, PERIOD, Table
from robustcast_services.ingestor.pull import (
    Delivery,
    Pull,
    Request,
    SourceError,
    own_columns,
    pull_recent,
    read_rows,
)
from robustcast_services.ingestor.remote import secret
from robustcast_services.ingestor.settings import SqlSource

_BEGINNING = date(1753, 1, 1)
_ROWS_AT_ONCE = 100_000
_QUOTED_OR_COMMENT = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*[\s\S]*?\*/"""
_SINCE = r"(?<![:\w]):since\b"
_NATIVE = (str, bytes, int, float, date, time, timedelta, type(None))


def pull(source: SqlSource, request: Request) -> Pull:
    incremental = re.search(_SINCE, re.sub(_QUOTED_OR_COMMENT, " ", source.query)) is not None
    columns = own_columns(source, request.columns)

    def fetch(since: datetime | None) -> Table | None:
        # A date, and a day early, compares rightly with dates, times in any zone and ISO text.
        day = since.date() - timedelta(days=1) if since else _BEGINNING
        frame = _query(source, columns, day if incremental else None)
        if frame.is_empty():
            return None
        table = read_rows(
            [from_frame("the query", frame, wanted_for(columns))], columns, source, request
        )
        return table if since is None else _from(table, table.grid.period_of(since))

    return pull_recent(source, request if incremental else replace(request, cursor={}), fetch)


def _from(table: Table, period: int) -> Table:
    """Without earlier periods, which an answer has in part: its extra day, or rows loaded late."""
    table = replace(table, frame=table.frame.filter(table.periods() >= period))
    if not isinstance(table, Delivery) or table.events is None:
        return table
    # Stamps tell which of the stored events the answer speaks for.
    if KNOWN_AT in table.events.columns and table.later_rows != "replace":
        return table
    return replace(table, events=table.events.filter(pl.col(PERIOD) >= period))


def _query(source: SqlSource, columns: Columns, since: date | None) -> pl.DataFrame:
    try:
        url = _address(source)
        engine = create_engine(url, poolclass=NullPool, hide_parameters=True)
    except InputError:
        raise
    except (ArgumentError, ValueError, ImportError) as error:
        cause = f"Install {error.name}." if isinstance(error, ImportError) else "Correct it."
        raise InputError(f"The database URL cannot be used. {cause}") from None
    try:
        connection = engine.connect()
    except SQLAlchemyError as error:
        raise SourceError(f"The database could not be opened: {_cause(error, url)}") from None
    with connection:
        try:
            return _rows(connection, source.query, columns, since)
        except SQLAlchemyError as error:
            lost = isinstance(error, DBAPIError) and error.connection_invalidated
            kind = SourceError if lost else InputError
            raise kind(f"The query failed: {_cause(error, url)}") from None


def _address(source: SqlSource) -> URL:
    url = make_url(source.url or secret(str(source.url_env)))
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
        return url.update_query_dict({"connect_timeout": "10", **url.query})
    if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
        # Opened for writing, a mistyped path would become an empty database.
        file = (source.folder / url.database).absolute().as_uri()
        return url.set(database=file).update_query_dict({"mode": "ro", "uri": "true"})
    return url


def _rows(connection: Connection, query: str, columns: Columns, since: date | None) -> pl.DataFrame:
    statement = text(re.sub(f"{_QUOTED_OR_COMMENT}|{_SINCE}(?=::)", _for_sqlalchemy, query))
    if since is not None:
        statement = statement.bindparams(bindparam("since", since, Date))
    result = connection.execute(statement, execution_options={"yield_per": _ROWS_AT_ONCE})
    names = list(result.keys())
    if len(set(names)) < len(names):
        raise InputError("The query gives two columns the same name. Rename one with AS.")
    labels = {fold(name) for name in (*columns.series, *columns.categorical)}
    parts = [
        pl.DataFrame(
            _column(name, cells, is_label=fold(name) in labels)
            for name, cells in zip(names, zip(*rows, strict=True), strict=True)
        )
        for rows in result.partitions()
    ]
    return pl.concat(parts, how="vertical_relaxed") if parts else pl.DataFrame()


def _for_sqlalchemy(match: re.Match[str]) -> str:
    """SQLAlchemy sees parameters inside quotes and comments, and none before a `::` cast."""
    if match[0] == ":since":
        return "(:since)"
    return re.sub(r"(?<![:\w\\]):(?=\w+\b(?!:))", r"\\:", match[0])


def _column(name: str, cells: Sequence[Any], *, is_label: bool) -> pl.Series:
    """A driver's values as a column. Types that polars lacks, such as UUID, become text."""
    kinds = set(map(type, cells))
    if kinds <= {Decimal, int, float, type(None)} and Decimal in kinds and not is_label:
        # Each NUMERIC has its own scale. Polars' decimals share one, and drop what does not fit.
        return pl.Series(name, [None if cell is None else float(cell) for cell in cells])
    if not all(issubclass(kind, _NATIVE) for kind in kinds):
        cells = [None if cell is None else str(cell) for cell in cells]
    return pl.Series(name, cells, strict=False)


def _cause(error: SQLAlchemyError, url: URL) -> str:
    cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
    return cause.replace(url.password, "***") if url.password else cause
