"""Messages to notifiers, queued in the transaction that changes their incident."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    select,
)

from robustcast_services.store.monitoring.incidents import incidents
from robustcast_services.store.schema import RowId, UtcTime, metadata

OPENED, UPDATED, REMINDER, RESOLVED = "opened", "updated", "reminder", "resolved"
PENDING, SENT, FAILED, DROPPED = "pending", "sent", "failed", "dropped"

outbox = Table(
    "outbox",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("incident_id", RowId, ForeignKey(incidents.c.id, ondelete="CASCADE"), nullable=False),
    Column("notifier", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("queued_at", UtcTime, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    Column("tried_at", UtcTime),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
    Column("delivered_at", UtcTime),
    Index("outbox_incident", "incident_id", "notifier"),
    Index("outbox_status", "status", "notifier"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True)
class Message:
    id: int
    incident_id: int
    notifier: str
    """Its name. Addresses are never stored."""
    event: str
    status: str
    queued_at: datetime
    due_at: datetime
    tried_at: datetime | None
    failures: int
    error: str | None
    delivered_at: datetime | None
    """When it first arrived. Alertmanager is sent the same message again and again."""

    def is_due(self, now: datetime) -> bool:
        """A pause that began after `now` was timed by a clock that ran fast, and does not count."""
        return not (self.tried_at or self.queued_at) <= now < self.due_at


def queue(
    connection: Connection, incident_id: int, notifier: str, event: str, now: datetime
) -> None:
    connection.execute(
        outbox.insert().values(
            incident_id=incident_id,
            notifier=notifier,
            event=event,
            status=PENDING,
            queued_at=now,
            due_at=now,
            failures=0,
        )
    )


def change(connection: Connection, message: Message, **values: Any) -> None:
    connection.execute(outbox.update().filter_by(id=message.id).values(**values))


def postpone(connection: Connection, notifier: str, until: datetime) -> None:
    early = outbox.update().filter_by(status=PENDING, notifier=notifier)
    connection.execute(early.where(outbox.c.due_at < until).values(due_at=until))


def about(connection: Connection, *incident_ids: int) -> list[Message]:
    """The messages about these incidents, oldest first."""
    query = select(outbox).where(outbox.c.incident_id.in_(incident_ids)).order_by(outbox.c.id)
    return [Message(*row) for row in connection.execute(query)]


def newest_about(connection: Connection, incident_id: int) -> dict[str, Message]:
    """The last message to each notifier that knows of an incident."""
    return {message.notifier: message for message in about(connection, incident_id)}


def all_dropped(connection: Connection, incident_id: int, notifier: str) -> bool:
    """Whether every report of an incident has been withheld from a notifier."""
    reports = (m for m in about(connection, incident_id) if m.event != RESOLVED)
    return all(m.status == DROPPED for m in reports if m.notifier == notifier)


def pending(connection: Connection, notifier: str) -> list[Message]:
    """What waits to be sent, oldest first."""
    query = select(outbox).filter_by(status=PENDING, notifier=notifier).order_by(outbox.c.id)
    return [Message(*row) for row in connection.execute(query)]


def last_tried(connection: Connection, notifier: str) -> Message | None:
    query = select(outbox).filter_by(notifier=notifier).where(outbox.c.tried_at.is_not(None))
    newest = query.order_by(outbox.c.tried_at.desc(), outbox.c.id.desc()).limit(1)
    row = connection.execute(newest).first()
    return None if row is None else Message(*row)
