"""The queue of packed forecast logs, from the trainer to the monitor."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Boolean, Column, Connection, Index, LargeBinary, Table, Text, select

from robustcast_services.store.schema import RowId, UtcTime, metadata

score_queue = Table(
    "score_queue",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("queued_at", UtcTime, nullable=False),
    Column("ends_pass", Boolean, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Index("score_queue_stream", "stream", "id"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True)
class QueuedScores:
    id: int
    stream: str
    queued_at: datetime
    ends_pass: bool
    """With this batch the trainer had caught up with the data."""
    state: bytes
    """A packed `ForecastLog`."""


def enqueue(
    connection: Connection, stream: str, state: bytes, now: datetime, *, ends_pass: bool = True
) -> None:
    connection.execute(
        score_queue.insert().values(stream=stream, queued_at=now, ends_pass=ends_pass, state=state)
    )


def waiting(connection: Connection, stream: str) -> list[int]:
    """The ids of a stream's batches, oldest first."""
    query = select(score_queue.c.id).filter_by(stream=stream).order_by(score_queue.c.id)
    return list(connection.scalars(query))


def find(connection: Connection, batch_id: int) -> QueuedScores | None:
    row = connection.execute(select(score_queue).filter_by(id=batch_id)).first()
    return None if row is None else QueuedScores(*row)


def remove(connection: Connection, batch_id: int) -> None:
    """Take a batch off in the transaction that stores its results."""
    connection.execute(score_queue.delete().filter_by(id=batch_id))
