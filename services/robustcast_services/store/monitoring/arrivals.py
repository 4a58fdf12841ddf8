"""When each stream's targets last arrived, and how long they may stay away."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, select

from robustcast_services.store.schema import UtcTime, metadata

feeds = Table(
    "feeds",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("last_period", BigInteger, nullable=False),
    Column("first_seen_at", UtcTime, nullable=False),
    Column("advanced_at", UtcTime, nullable=False),
    Column("checked_at", UtcTime, nullable=False),
    Column("longest_gap", Double, nullable=False),
    Column("allowance", Double, nullable=False),
)


@dataclass(frozen=True)
class Feed:
    """When a stream's targets arrive. Spans are in seconds."""

    stream: str
    last_period: int
    first_seen_at: datetime
    advanced_at: datetime
    checked_at: datetime
    longest_gap: float
    allowance: float

    @property
    def stale_at(self) -> datetime:
        """When it counts as stale, if nothing comes."""
        return self.advanced_at + timedelta(seconds=self.allowance)


def find(connection: Connection, stream: str) -> Feed | None:
    row = connection.execute(select(feeds).filter_by(stream=stream)).first()
    return None if row is None else Feed(*row)


def save(connection: Connection, feed: Feed) -> None:
    connection.execute(feeds.delete().filter_by(stream=feed.stream))
    connection.execute(feeds.insert().values(**vars(feed)))
