"""Incidents, and what someone on call does about them."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from robustcast.monitoring.settings import Kind
from robustcast_services.store.monitoring import incidents, outbox
from robustcast_services.store.monitoring.incidents import StoredIncident
from robustcast_services.web.service import (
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

_BODY_BYTES = 4096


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
    closed: Label | None
    created_at: datetime
    paged_at: datetime | None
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


def _fields(incident: StoredIncident) -> dict[str, Any]:
    return vars(incident) | {"status": incident.status(datetime.now(UTC))}


def _find(connection: Connection, number: int) -> StoredIncident:
    incident = incidents.find(connection, number)
    if incident is None:
        raise not_found(f"There is no incident {number}.")
    return incident


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/incidents", tags=["incidents"], max_body_size=_BODY_BYTES)

    def change(number: int, action: Callable[[Connection, datetime], StoredIncident]) -> Incident:
        with service.store.write(incidents.TURN) as connection:
            if _find(connection, number).resolved_at:
                raise HTTPException(HTTPStatus.CONFLICT, f"Incident {number} is already resolved.")
            return Incident(**_fields(action(connection, datetime.now(UTC))))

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
        return Page[Incident].of([_fields(incident) for incident in found], limit, offset)

    @router.get("/{incident}")
    def show_incident(incident: Number) -> DeliveredIncident:
        """One incident, with the messages that were sent about it."""
        with service.store.read() as connection:
            fields = _fields(_find(connection, incident))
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
