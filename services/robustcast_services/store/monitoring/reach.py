"""Whether an incident's page has reached anyone."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection

from robustcast_services.store.monitoring import incidents, outbox
from robustcast_services.store.monitoring.incidents import StoredIncident

_LONGEST_SENDING = timedelta(minutes=2)


class Told(StrEnum):
    NOT_PAGED = "not_paged"
    DELIVERED = "delivered"
    SENDING = "sending"
    SILENCED = "silenced"
    ACKNOWLEDGED = "acknowledged"
    UNDELIVERED = "undelivered"
    NO_NOTIFIER = "no_notifier"


WARNINGS = {
    Told.UNDELIVERED: "Nobody was told: no message about it has been delivered.",
    Told.NO_NOTIFIER: "Nobody was told: no notifier covers its stream.",
}


@dataclass(frozen=True)
class Reach:
    told: Told
    told_at: datetime | None = None
    """When the first message arrived."""
    unheard: bool = False
    """Its page reached nobody, and nobody has dealt with it."""


def of(connection: Connection, found: list[StoredIncident], now: datetime) -> list[Reach]:
    """One for each incident, in order."""
    reports = defaultdict(list)
    for message in outbox.about(connection, *(each.id for each in found if each.paged_at)):
        if message.event != outbox.RESOLVED:
            reports[message.incident_id].append(message)
    return [_reach(incident, reports[incident.id], now) for incident in found]


def described(
    connection: Connection, found: list[StoredIncident], now: datetime
) -> list[dict[str, object]]:
    """Each incident's public fields with those of its reach, and a `warning` if it is unheard."""
    return [
        incident.as_dict(now)
        | vars(reach)
        | {"warning": WARNINGS[reach.told] if reach.unheard else None}
        for incident, reach in zip(found, of(connection, found, now), strict=True)
    ]


def _reach(incident: StoredIncident, reports: list[outbox.Message], now: datetime) -> Reach:
    if incident.paged_at is None:
        return Reach(Told.NOT_PAGED)
    # An incident that has reopened was paged anew.
    times = (m.delivered_at for m in reports if m.delivered_at and m.queued_at >= incident.paged_at)
    if first := min(times, default=None):
        return Reach(Told.DELIVERED, first)
    if any(m.tried_at is None and _is_on_its_way(m, now) for m in reports):
        return Reach(Told.SENDING)
    if reports and all(m.status == outbox.DROPPED for m in reports):
        return Reach(Told.ACKNOWLEDGED if incident.acknowledged_at else Told.SILENCED)
    told = Told.UNDELIVERED if reports else Told.NO_NOTIFIER
    return Reach(told, unheard=incident.status(now) == incidents.OPEN)


def _is_on_its_way(message: outbox.Message, now: datetime) -> bool:
    return message.status == outbox.PENDING and now - message.queued_at < _LONGEST_SENDING
