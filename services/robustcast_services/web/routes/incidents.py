"""Incidents, and what someone on call does about them."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from robustcast.monitoring.settings import Kind
from robustcast_services.monitor.lifecycle import OWN_KEY
from robustcast_services.store.monitoring import incidents, outbox, reach
from robustcast_services.store.monitoring.incidents import StoredIncident
from robustcast_services.web.service import (
    SMALL_BODY,
    Label,
    Limit,
    Number,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    not_found,
)


class Incident(Reply):
    id: int
    stream: str
    kind: Kind
    status: Literal["open", "acknowledged", "silenced", "resolved"]
    pages: bool
    """Whether it notifies someone when it happens live."""
    message: str
    series: list[str]
    variables: list[str]
    """Ordered by evidence."""
    since: Label
    """When the change most likely began."""
    opened: Label
    raised: Label | None
    """The end of the last period that it needed."""
    closed: Label | None
    created_at: datetime
    paged_at: datetime | None
    """When its page was queued. `told` says what became of it."""
    told: reach.Told
    told_at: datetime | None
    unheard: bool
    """Its page reached nobody, and it is neither acknowledged nor silenced."""
    by_clock: bool
    """`since`, `opened` and `closed` are times of the service's clock, and not of the data."""
    has_outdated_message: bool
    """It is over, and `message` describes it as it was while it lasted."""
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    silenced_until: datetime | None
    resolved_at: datetime | None
    details: dict[str, Any]


class Delivery(Reply):
    notifier: str
    event: str
    status: str
    queued_at: datetime
    tried_at: datetime | None
    failures: int
    error: str | None


class DeliveredIncident(Incident):
    deliveries: list[Delivery]


class Acknowledgement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    by: str | None = Field(default=None, max_length=incidents.LONGEST_NAME)


class Silence(BaseModel):
    model_config = ConfigDict(extra="forbid")

    hours: float = Field(
        ge=0,
        le=incidents.LONGEST_SILENCE / timedelta(hours=1),
        strict=True,
        description="How long from now. 0 ends a silence.",
    )


def _fields(connection: Connection, *found: StoredIncident) -> list[dict[str, Any]]:
    now = datetime.now(UTC)
    return [
        vars(incident)
        | vars(reached)
        | {
            "status": incident.status(now),
            "by_clock": incident.key.startswith(OWN_KEY),
            "has_outdated_message": incident.has_outdated_message,
        }
        for incident, reached in zip(found, reach.of(connection, list(found), now), strict=True)
    ]


def _find(connection: Connection, number: int) -> StoredIncident:
    incident = incidents.find(connection, number)
    if incident is None:
        raise not_found(f"There is no incident {number}.")
    return incident


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/incidents", tags=["incidents"], max_body_size=SMALL_BODY)

    def change(number: int, action: Callable[[Connection, datetime], StoredIncident]) -> Incident:
        with service.store.write(incidents.TURN) as connection:
            if _find(connection, number).resolved_at:
                raise HTTPException(HTTPStatus.CONFLICT, f"Incident {number} is already resolved.")
            return Incident(**_fields(connection, action(connection, datetime.now(UTC)))[0])

    @router.get("")
    def list_incidents(
        stream: Text = None,
        resolved: bool | None = None,
        kind: Kind | None = None,
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> Page[Incident]:
        """Those still open first, then the newest first."""
        name = None if stream is None else service.stream(stream).name
        with service.store.read() as connection:
            found = incidents.history(
                connection, name, resolved=resolved, kind=kind, limit=limit + 1, offset=offset
            )
            return Page[Incident].of(_fields(connection, *found), limit, offset)

    @router.get("/{incident}")
    def show_incident(incident: Number) -> DeliveredIncident:
        """One incident, with the messages that were sent about it."""
        with service.store.read() as connection:
            [fields] = _fields(connection, _find(connection, incident))
            fields["deliveries"] = outbox.about(connection, incident)
        return DeliveredIncident(**fields)

    @router.post("/{incident}/acknowledge")
    def acknowledge_incident(incident: Number, body: Acknowledgement | None = None) -> Incident:
        """Someone is on it, so reminders stop."""
        by = body.by if body else None
        return change(incident, lambda to, now: incidents.acknowledge(to, incident, now, by))

    @router.post("/{incident}/silence")
    def silence_incident(incident: Number, body: Silence) -> Incident:
        """Send nothing about it for a while, except its resolution."""
        span = timedelta(hours=body.hours)
        return change(
            incident,
            lambda to, now: incidents.silence(to, incident, now + span if span else None, now),
        )

    return router
