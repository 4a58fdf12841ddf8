"""What every area's tables share: the metadata, and column types that agree on both databases."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, MetaData, TypeDecorator

metadata = MetaData()

# SQLite numbers rows by itself only in a column that is spelt INTEGER.
RowId = BigInteger().with_variant(Integer(), "sqlite")


def to_utc(time: datetime) -> datetime:
    """The instant in UTC. A time with no zone keeps its wall clock."""
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def to_label(time: datetime, timezone: str | None) -> datetime:
    """A stored time as the user's data has it: in their zone, or with none."""
    return time.replace(tzinfo=None) if timezone is None else time.astimezone(ZoneInfo(timezone))


class UtcTime(TypeDecorator[datetime]):
    """A time kept and returned in UTC. Left alone, SQLite drops an offset without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else to_utc(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else to_utc(value)
