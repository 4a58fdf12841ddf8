"""An incident's life in the store, and the messages that each step queues.

Each step runs inside `store.write(incidents.TURN)`, so it commits with its messages.
"""

import json
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from robustcast.monitoring.report import Incident
from robustcast_services.monitor.settings import Alertmanager, Notifier
from robustcast_services.store.monitoring import incidents, outbox
from robustcast_services.store.monitoring.incidents import StoredIncident

OWN_KEY = "service:"
"""Begins the key of an incident that the service raises by the clock, not the monitor from data."""

# Alertmanager forgets its alerts when it restarts, so it is told again and again.
RESEND_EVERY = timedelta(minutes=1)
RESEND_RESOLVED_FOR = timedelta(minutes=5)


def finite(figures: dict[str, Any]) -> dict[str, Any]:
    """With null for NaN and infinity, which PostgreSQL and JSON readers refuse."""
    return dict(json.loads(json.dumps(figures), parse_constant=lambda not_finite: None))


def record(
    connection: Connection, stream: str, incident: Incident, timezone: str | None, now: datetime
) -> StoredIncident:
    """Open, update or resolve the incident that has this key. Opening alone pages nobody."""
    values = {
        "kind": incident.kind.value,
        "pages": incident.pages,
        "since": incident.since,
        "opened": incident.opened,
        "raised": incident.raised or incident.opened,
        "closed": incident.closed,
        "message": incident.message.replace("\0", ""),
        "variables": list(incident.variables),
        "series": list(incident.series),
        "details": finite(incident.as_dict()["details"]),
    }
    stored = incidents.find_key(connection, stream, incident.key)
    if stored is None:
        resolved_at = incident.closed and now
        return incidents.add(
            connection,
            now,
            stream=stream,
            key=incident.key,
            timezone=timezone,
            resolved_at=resolved_at,
            **values,
        )
    if stored.resolved_at and incident.closed:
        return stored
    if stored.resolved_at:
        # It was taken to be over, and the monitor finds that it lasts.
        values |= {"resolved_at": None, "paged_at": None, "acknowledged_at": None}
    stored = incidents.change(connection, stored, updated_at=now, **values)
    if incident.closed:
        return resolve(connection, stored, incident.closed, now)
    return _tell_if_spread(connection, stored, now)


def resolve(
    connection: Connection,
    incident: StoredIncident,
    closed: datetime,
    now: datetime,
    message: str | None = None,
) -> StoredIncident:
    """End an incident, and tell those who heard of it. `message` replaces its last report."""
    for notifier in outbox.newest_about(connection, incident.id):
        outbox.queue(connection, incident.id, notifier, outbox.RESOLVED, now)
    ended: dict[str, Any] = {"closed": closed, "resolved_at": now, "updated_at": now}
    if message:
        ended |= {"message": message, "details": incident.details | {incidents.RECOVERY: True}}
    return incidents.change(connection, incident, **ended)


def close_departed(connection: Connection, incident: StoredIncident, now: datetime) -> None:
    """End the incident of a stream that is no longer configured, as nothing else will."""
    reason = f"It was closed because the stream {incident.stream!r} has left the configuration."
    resolve(connection, incident, now, now, f"{reason} Its last report read: {incident.message}")


def page(
    connection: Connection, notifiers: tuple[Notifier, ...], incident: StoredIncident, now: datetime
) -> None:
    """Tell the stream's notifiers of an incident, once, if it is of a kind that pages."""
    if incident.paged_at or not incident.pages:
        return
    incidents.change(
        connection,
        incident,
        paged_at=now,
        paged_kind=incident.kind,
        paged_series=len(incident.series),
    )
    for notifier in notifiers:
        if notifier.covers(incident.stream):
            outbox.queue(connection, incident.id, notifier.name, outbox.OPENED, now)


def _tell_if_spread(
    connection: Connection, incident: StoredIncident, now: datetime
) -> StoredIncident:
    """An update is news only when the incident has at least doubled in extent."""
    told = incident.paged_series
    if not (incident.paged_at and told) or len(incident.series) < 2 * told:
        return incident
    for notifier, last in outbox.newest_about(connection, incident.id).items():
        # A message that still waits will describe the incident as it is by then.
        if last.status != outbox.PENDING:
            outbox.queue(connection, incident.id, notifier, outbox.UPDATED, now)
    return incidents.change(connection, incident, paged_series=len(incident.series))


def repeat(
    connection: Connection, notifier: Notifier, incident: StoredIncident, now: datetime
) -> None:
    """Queue what time alone has made due: a reminder, a resend, or the page that it still lacks."""
    last = outbox.newest_about(connection, incident.id).get(notifier.name)
    status = incident.status(now)
    if last is None:
        if status != incidents.RESOLVED:
            outbox.queue(connection, incident.id, notifier.name, outbox.OPENED, now)
    elif last.status == outbox.PENDING:
        return
    elif isinstance(notifier, Alertmanager):
        if abs(now - (last.tried_at or last.queued_at)) >= RESEND_EVERY:
            outbox.change(connection, last, status=outbox.PENDING, due_at=now, failures=0)
    elif status == incidents.OPEN:
        # Daily runs drift by minutes, and should not miss a daily reminder for that.
        pause = timedelta(hours=notifier.remind_hours) * 0.98
        if outbox.all_dropped(connection, incident.id, notifier.name):
            outbox.queue(connection, incident.id, notifier.name, outbox.OPENED, now)
        elif pause and abs(now - last.queued_at) >= pause:
            outbox.queue(connection, incident.id, notifier.name, outbox.REMINDER, now)
