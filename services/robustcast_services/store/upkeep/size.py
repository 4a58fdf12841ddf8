"""How large the store is, and how fast it grows."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, Column, Connection, Table, Text, func, select

from robustcast_services.store.database import Store
from robustcast_services.store.schema import UtcTime, metadata
from robustcast_services.store.upkeep.migrate import all_tables

_DAY = timedelta(days=1)
_WINDOW = timedelta(days=30)

store_sizes = Table(
    "store_sizes",
    metadata,
    Column("measured_at", UtcTime, primary_key=True),
    # A backup may move to the other kind of database, where the same rows have another size.
    Column("dialect", Text, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)


@dataclass(frozen=True)
class Size:
    bytes: int
    bytes_per_day: float | None = None
    """The mean growth over the last `days`. None until the store has been in use for a day."""
    days: float | None = None


def bytes_used(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.exec_driver_sql(query).scalar_one())
    sizes = (func.pg_total_relation_size(func.to_regclass(table.name)) for table in all_tables())
    return sum(connection.execute(select(*sizes)).one())


def measure(connection: Connection, now: datetime) -> Size:
    """The size now, and its growth since the oldest note of the last 30 days."""
    size, noted_at = bytes_used(connection), store_sizes.c.measured_at
    notes = select(store_sizes).filter_by(dialect=connection.dialect.name).order_by(noted_at)
    oldest = connection.execute(notes.where(noted_at.between(now - _WINDOW, now - _DAY))).first()
    if oldest is None:
        return Size(size)
    days = (now - oldest.measured_at) / _DAY
    return Size(size, (size - oldest.bytes) / days, days)


def note(store: Store, now: datetime) -> None:
    """Record the size, if that has not been done in the last day."""
    dialect, noted_at = store.engine.dialect.name, store_sizes.c.measured_at
    recent = select(noted_at).filter_by(dialect=dialect).where(noted_at > now - _DAY)
    with store.write("size") as connection:
        if connection.scalar(recent.where(noted_at <= now).limit(1)) is None:
            size = bytes_used(connection)
            entry = store_sizes.insert().values(measured_at=now, dialect=dialect, bytes=size)
            connection.execute(entry)
