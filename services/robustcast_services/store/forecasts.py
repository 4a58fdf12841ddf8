"""Issued forecasts. An issue is written whole, in one transaction, and never rewritten."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    Row,
    Table,
    Text,
    UniqueConstraint,
    select,
)

from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label, to_utc

if TYPE_CHECKING:
    import polars as pl

_VALUES = ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")
COLUMNS = ("series", "origin", "time", "step", *_VALUES, "model")

forecast_issues = Table(
    "forecast_issues",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("slot", UtcTime, nullable=False),
    Column("issued_at", UtcTime, nullable=False),
    Column("as_of", UtcTime),
    Column("replay", Boolean, nullable=False),
    Column("origin", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("model_version", Integer, nullable=False),
    Column("series_count", Integer, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("notes", JSON, nullable=False),
    UniqueConstraint("stream", "slot", name="forecast_issues_slot"),
    Index("forecast_issues_origin", "stream", "origin", "id"),
    Index("forecast_issues_latest", "stream", "replay", "id"),
    sqlite_autoincrement=True,
)

forecasts = Table(
    "forecasts",
    metadata,
    Column("issue_id", RowId, ForeignKey(forecast_issues.c.id), primary_key=True),
    Column("series", Text, primary_key=True),
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("stream", Text, nullable=False),
    Column("origin", UtcTime, nullable=False),
    Column("time", UtcTime, nullable=False),
    *(Column(name, Double) for name in _VALUES),
    Column("model", Text, nullable=False),
    sqlite_with_rowid=False,
)


@dataclass(frozen=True)
class Issue:
    id: int
    stream: str
    slot: datetime
    issued_at: datetime
    as_of: datetime | None
    replay: bool
    """Made as of a time before the forecast then in force, which it did not displace."""
    origin: datetime
    """The first time forecast. Like `as_of`, it is labelled as the data is."""
    timezone: str | None
    model_version: int
    series_count: int
    row_count: int
    digest: str
    notes: list[str]

    def knows_more(self, as_of: datetime) -> bool:
        """Whether it may rest on data that came after that time."""
        return to_utc(as_of) < to_utc(self.as_of or self.issued_at)

    def is_ahead_of(self, origin: datetime, as_of: datetime) -> bool:
        """Whether a forecast from that origin, as of that time, is a replay beside this one."""
        if origin > self.origin and self.as_of is None:
            # When the data are history, the clock at which it was issued says nothing of them.
            return False
        return origin < self.origin or self.knows_more(as_of)


def _issue(row: Row[*tuple[Any, ...]]) -> Issue:
    as_of = row.as_of and to_label(row.as_of, row.timezone)
    return Issue(**{**row._mapping, "origin": to_label(row.origin, row.timezone), "as_of": as_of})


def find(connection: Connection, stream: str, issue_id: int) -> Issue | None:
    row = connection.execute(select(forecast_issues).filter_by(stream=stream, id=issue_id)).first()
    return None if row is None else _issue(row)


def history(
    connection: Connection,
    stream: str,
    *,
    origin: datetime | None = None,
    limit: int = 100,
    offset: int = 0,
) -> list[Issue]:
    """Latest origin first, and within an origin the last issued first."""
    query = select(forecast_issues).filter_by(stream=stream)
    if origin is not None:
        query = query.filter_by(origin=origin)
    query = query.order_by(forecast_issues.c.origin.desc(), forecast_issues.c.id.desc())
    return [_issue(row) for row in connection.execute(query.limit(limit).offset(offset))]


def latest(connection: Connection, stream: str) -> Issue | None:
    """The forecast in force."""
    query = select(forecast_issues).filter_by(stream=stream, replay=False)
    row = connection.execute(query.order_by(forecast_issues.c.id.desc()).limit(1)).first()
    return None if row is None else _issue(row)


def frame(
    connection: Connection,
    issue: Issue,
    *,
    series: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> "pl.DataFrame":
    """An issue's rows, as `robustcast forecast` would write them."""
    from robustcast_services.store.bulk import select_frame, with_labels

    query = select(*(forecasts.c[name] for name in COLUMNS)).filter_by(issue_id=issue.id)
    if series is not None:
        query = query.filter_by(series=series)
    query = query.order_by(forecasts.c.series, forecasts.c.step).limit(limit).offset(offset)
    return with_labels(select_frame(connection, query), issue.timezone)


def publish(
    connection: Connection,
    stream: str,
    rows: "pl.DataFrame",
    *,
    slot: datetime,
    now: datetime,
    as_of: datetime | None,
    timezone: str | None,
    model_version: int,
    notes: list[str],
) -> Issue:
    """Issue a forecast. If the slot has one already, or it repeats the last, give that instead."""
    from hashlib import sha256

    import polars as pl

    from robustcast_services.store.bulk import insert_frame

    taken = connection.execute(select(forecast_issues).filter_by(stream=stream, slot=slot)).first()
    if taken is not None:
        return _issue(taken)
    rows = rows.select(COLUMNS).sort("series", "step")
    origin = rows.select(pl.max("origin")).item()
    digest = sha256(rows.write_csv().encode()).hexdigest()
    current = latest(connection, stream)
    replay = bool(as_of and current and current.is_ahead_of(origin, as_of))
    for last in history(connection, stream, origin=origin) if replay else [current]:
        if last and (last.digest, last.model_version) == (digest, model_version):
            return last
    entry = forecast_issues.insert().values(
        stream=stream,
        slot=slot,
        issued_at=now,
        as_of=as_of,
        replay=replay,
        origin=origin,
        timezone=timezone,
        model_version=model_version,
        series_count=rows["series"].n_unique(),
        row_count=rows.height,
        digest=digest,
        notes=notes,
    )
    issue = _issue(connection.execute(entry.returning(forecast_issues)).one())
    rows = rows.with_columns(issue_id=pl.lit(issue.id), stream=pl.lit(stream))
    insert_frame(connection, forecasts, rows)
    return issue
