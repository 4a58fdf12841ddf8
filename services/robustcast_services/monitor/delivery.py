"""Drain the outbox. A message arrives at least once, and an incident's messages arrive in order."""

import logging
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import Connection

from robustcast_services.config import Config
from robustcast_services.monitor import lifecycle
from robustcast_services.monitor.notice import Notice, compose
from robustcast_services.monitor.settings import Alertmanager, Notifier, Slack
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents, outbox

FIRST_RETRY = timedelta(seconds=15)
LONGEST_RETRY = timedelta(minutes=10)
GIVE_UP_AFTER = timedelta(days=7)
SLACK_PAUSE = 1.0
"""Seconds between messages: Slack takes about one a second."""

_log = logging.getLogger(__name__)
# Where no logging is set up, as in `robustcast run`, the caller prints the errors.
_log.addHandler(logging.NullHandler())


@dataclass
class Delivery:
    sent: int = 0
    errors: list[str] = field(default_factory=list)
    """One line for each message that did not arrive."""


def deliver(store: Store, config: Config, now: datetime) -> Delivery:
    """Send what is due. A notifier that fails neither raises nor holds up the others."""
    outcome = Delivery()
    _close_departed(store, config, now)
    if not config.notifiers:
        return outcome
    with store.lock("delivery", wait=False) as held:
        if held:
            _queue_repeats(store, config, now)
            for notifier in config.notifiers:
                _drain(store, config, notifier, now, outcome)
    return outcome


def _close_departed(store: Store, config: Config, now: datetime) -> None:
    def departed(connection: Connection) -> list[incidents.StoredIncident]:
        return [i for i in incidents.unresolved(connection) if i.stream not in config.streams]

    with store.read() as connection:
        if not departed(connection):
            return
    with store.write(incidents.TURN) as connection:
        for incident in departed(connection):
            lifecycle.close_departed(connection, incident, now)


def _queue_repeats(store: Store, config: Config, now: datetime) -> None:
    recently = now - lifecycle.RESEND_RESOLVED_FOR
    with store.read() as connection:
        if not incidents.paged(connection, recently):
            return
    with store.write(incidents.TURN) as connection:
        for incident in incidents.paged(connection, recently):
            for notifier in config.notifiers:
                if notifier.covers(incident.stream):
                    lifecycle.repeat(connection, notifier, incident, now)


def _drain(
    store: Store, config: Config, notifier: Notifier, now: datetime, outcome: Delivery
) -> None:
    with store.read() as connection:
        waiting = outbox.pending(connection, notifier.name)
    held_up: set[int] = set()
    pause = 0.0
    for message in waiting:
        if not message.is_due(now) or message.incident_id in held_up:
            held_up.add(message.incident_id)
            continue
        with store.read() as connection:
            incident = incidents.find(connection, message.incident_id)
            if incident is None:
                continue
            stream = config.streams.get(incident.stream)
            notice = compose(
                connection, message, incident, stream.columns.watch if stream else None
            )
            unwanted = _is_unwanted(connection, notifier, notice, now)
        if unwanted:
            with store.write(incidents.TURN) as connection:
                outbox.change(connection, message, status=outbox.DROPPED)
            continue
        time.sleep(pause)
        pause = SLACK_PAUSE if isinstance(notifier, Slack) else 0
        if not _attempt(store, notifier, message, notice, now, outcome):
            return


def _is_unwanted(connection: Connection, notifier: Notifier, notice: Notice, now: datetime) -> bool:
    incident = notice.incident
    if isinstance(notifier, Alertmanager):
        return False
    if notice.event == outbox.RESOLVED:
        return outbox.all_dropped(connection, incident.id, notifier.name)
    if notice.event == outbox.OPENED:
        return bool(incident.acknowledged_at) or incident.is_silenced(incident.resolved_at or now)
    return incident.status(now) != incidents.OPEN


def _attempt(
    store: Store,
    notifier: Notifier,
    message: outbox.Message,
    notice: Notice,
    now: datetime,
    outcome: Delivery,
) -> bool:
    """Whether the notifier is fit for the next message."""
    # Most rounds send nothing, and need not import the clients.
    from robustcast_services.monitor.notifiers import send
    from robustcast_services.monitor.transport import DeliveryError

    try:
        send(notifier, notice, now)
    except DeliveryError as error:
        expired = now - message.queued_at > GIVE_UP_AFTER and notice.incident.resolved_at
        status = outbox.FAILED if error.final or expired else outbox.PENDING
        backoff = min(FIRST_RETRY * 2 ** min(message.failures, 16), LONGEST_RETRY)
        due_at = now + max(backoff, timedelta(seconds=error.retry_after))
        with store.write(incidents.TURN) as connection:
            outbox.change(
                connection,
                message,
                status=status,
                tried_at=now,
                due_at=due_at,
                failures=message.failures + 1,
                error=str(error),
            )
            if error.retry_after:
                outbox.postpone(connection, notifier.name, due_at)
        outcome.errors.append(f"The notifier {notifier.name!r} was not told: {error}.")
        facts = {"notifier": notifier.name, "incident": message.incident_id, "status": status}
        _log.warning(outcome.errors[-1], extra=facts)
        return error.final
    with store.write(incidents.TURN) as connection:
        times = {"tried_at": now, "delivered_at": message.delivered_at or now}
        outbox.change(connection, message, status=outbox.SENT, error=None, **times)
    outcome.sent += 1
    return True
