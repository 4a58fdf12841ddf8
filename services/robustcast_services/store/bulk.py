"""Move polars frames in and out of tables by each database's fast path."""

from collections.abc import Iterator
from datetime import datetime
from io import BytesIO
from typing import Any

import polars as pl
import polars.selectors as cs
from sqlalchemy import Connection, Executable, Select, Table
from sqlalchemy.types import TypeEngine

from robustcast_services.store.schema import UtcTime

_ROWS_AT_ONCE = 50_000
_SQLITE_TIME = "%Y-%m-%d %H:%M:%S%.6f"
_TIME = pl.Datetime("us", "UTC")
_TYPES: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    bytes: pl.Binary(),
    datetime: _TIME,
    float: pl.Float64(),
    int: pl.Int64(),
    str: pl.String(),
}


def insert_frame(connection: Connection, table: Table, frame: pl.DataFrame) -> None:
    """Append a frame whose columns are named as the table's. NaN is stored as NULL."""
    quote = connection.dialect.identifier_preparer.quote
    target = f"{quote(table.name)} ({', '.join(map(quote, frame.columns))})"
    if connection.dialect.name == "sqlite":
        statement = f"INSERT INTO {target} VALUES ({', '.join('?' * frame.width)})"
        for part in _parts(frame):
            rows = part.with_columns(cs.datetime().dt.strftime(_SQLITE_TIME)).rows()
            connection.exec_driver_sql(statement, rows)
        return
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
        for part in _parts(frame):
            text = BytesIO()
            part.with_columns(
                cs.binary().bin.encode("hex").str.replace("^", r"\x"),
                cs.datetime().dt.strftime(f"{_SQLITE_TIME}+00"),
            ).write_csv(text, include_header=False)
            copy.write(text.getbuffer())


def _parts(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for part in frame.iter_slices(_ROWS_AT_ONCE):
        yield part.with_columns(
            cs.float().fill_nan(None), cs.datetime().dt.convert_time_zone("UTC")
        )


def select_frame(connection: Connection, query: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    """A query's rows, typed by its columns (not JSON ones), with times in UTC."""
    schema = {name: _polars_type(column.type) for name, column in query.selected_columns.items()}
    if connection.dialect.name != "sqlite":
        return _fetch(connection, query, schema)
    as_stored = {pl.Boolean(): pl.Int8(), _TIME: pl.String()}
    frame = _fetch(connection, query, {k: as_stored.get(kind, kind) for k, kind in schema.items()})
    return frame.select(
        frame[name].str.to_datetime(_SQLITE_TIME, time_unit="us", time_zone="UTC")
        if kind == _TIME
        else frame[name].cast(kind)
        for name, kind in schema.items()
    )


def _fetch(
    connection: Connection, query: Executable, schema: dict[str, pl.DataType]
) -> pl.DataFrame:
    # The driver's own rows skip SQLAlchemy's conversion of each cell.
    parts = [pl.DataFrame(schema=schema)]
    with connection.execute(query) as result:
        while rows := result.cursor.fetchmany(_ROWS_AT_ONCE):
            parts.append(pl.DataFrame(rows, schema=schema, orient="row"))
    return pl.concat(parts, rechunk=True)


def _polars_type(kind: TypeEngine[Any]) -> pl.DataType:
    return _TIME if isinstance(kind, UtcTime) else _TYPES[kind.python_type]


def with_labels(frame: pl.DataFrame, timezone: str | None) -> pl.DataFrame:
    """Stored times as the user's data has them: in their zone, or with none."""
    times = cs.datetime().dt
    return frame.with_columns(
        times.replace_time_zone(None) if timezone is None else times.convert_time_zone(timezone)
    )
