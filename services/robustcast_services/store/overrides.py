"""A planner's overrides. One that is withdrawn stays on record."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Column, Connection, Double, Index, Row, Table, Text, select

from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label

overrides = Table(
    "overrides",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("series", Text),
    Column("since", UtcTime, nullable=False),
    Column("until", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("how", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("who", Text, nullable=False),
    Column("why", Text),
    Column("made_at", UtcTime, nullable=False),
    Column("withdrawn_at", UtcTime),
    Column("withdrawn_by", Text),
    Index("overrides_until", "stream", "until"),
)


@dataclass(frozen=True)
class StoredOverride:
    id: int
    series: str | None
    """None: each series."""
    since: datetime
    until: datetime
    """Its first and last period, labelled as the data is."""
    how: Literal["set", "scale"]
    value: float
    who: str
    why: str | None
    made_at: datetime
    withdrawn_at: datetime | None
    withdrawn_by: str | None


def _stored(row: Row[*tuple[Any, ...]]) -> StoredOverride:
    values = {field.name: row._mapping[field.name] for field in fields(StoredOverride)}
    values |= {name: to_label(values[name], row.timezone) for name in ("since", "until")}
    return StoredOverride(**values)


def add(connection: Connection, rows: Sequence[dict[str, Any]]) -> list[StoredOverride]:
    entry = overrides.insert().returning(overrides, sort_by_parameter_order=True)
    return [_stored(row) for row in connection.execute(entry, list(rows))]


def find(connection: Connection, stream: str, number: int) -> StoredOverride | None:
    row = connection.execute(select(overrides).filter_by(stream=stream, id=number)).first()
    return None if row is None else _stored(row)


def history(
    connection: Connection, stream: str, reaching: datetime | None = None
) -> list[StoredOverride]:
    """The oldest first. With `reaching`, only those that last until then or later."""
    query = select(overrides).filter_by(stream=stream).order_by(overrides.c.id)
    if reaching is not None:
        query = query.where(overrides.c.until >= reaching)
    return [_stored(row) for row in connection.execute(query)]


def in_force(connection: Connection, stream: str, origin: datetime) -> list[StoredOverride]:
    return [each for each in history(connection, stream, origin) if each.withdrawn_at is None]


def withdraw(connection: Connection, stream: str, number: int, who: str, now: datetime) -> None:
    """One that was withdrawn before keeps that record."""
    entry = overrides.update().filter_by(stream=stream, id=number, withdrawn_at=None)
    connection.execute(entry.values(withdrawn_at=now, withdrawn_by=who))
