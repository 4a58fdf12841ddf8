"""What a message about an incident says, whichever way it travels."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from robustcast.monitoring.settings import Kind
from robustcast_services.store import models
from robustcast_services.store.monitoring import incidents, outbox
from robustcast_services.store.monitoring.incidents import StoredIncident, some, when

TEST = "test"
_HEADLINES: dict[str, str] = {
    Kind.INVARIANCE_REJECTED: "the relation between the inputs and the target has changed",
    Kind.RISK_HIGH: "forecast errors have stayed high",
    Kind.SHOCK: "one extreme block",
    Kind.COVARIATE_SHIFT: "the inputs have moved, and the relation holds",
    Kind.DATA_FAULT: "the data is faulty or late",
    Kind.JOB_FAILED: "a job failed",
    TEST: "this is a test",
}
_PREFIXES = {
    outbox.UPDATED: "Spreading: ",
    outbox.REMINDER: "Still open: ",
    outbox.RESOLVED: "Resolved: ",
}


@dataclass(frozen=True)
class Notice:
    id: str
    """The same in every attempt to send it, so that a receiver can drop a repeat."""
    event: str
    incident: StoredIncident
    model_version: int | None = None
    data_faults: tuple[int, ...] = ()
    """The stream's open incidents about its data."""
    watched: str | None = None
    """The external forecast that the monitor judges in place of the live model."""

    @property
    def title(self) -> str:
        prefix = _PREFIXES.get(self.event, "")
        return f"{prefix}[{self.incident.stream}] {_HEADLINES[self.incident.kind]}"

    def link(self, dashboard_url: str | None) -> str | None:
        return dashboard_url and f"{dashboard_url.rstrip('/')}/#/incidents/{self.incident.id}"

    def text(self, dashboard_url: str | None) -> str:
        incident = self.incident
        if self.event == TEST:
            return incident.message
        facts = {
            "Incident": f"{incident.id} ({incident.kind})",
            "Series": some(incident.series),
            "Variables": some(incident.variables),
            "Since": when(incident.since),
            "Ended": incident.closed and when(incident.closed),
            "Data": self._data_health(),
            "Watched forecast": self.watched,
            "Live model": not self.watched
            and self.model_version
            and f"version {self.model_version}",
            "Dashboard": self.link(dashboard_url),
            "Acknowledge": not (incident.closed or incident.acknowledged_at)
            and f"robustcast alerts acknowledge {incident.id}",
        }
        lead = "It is over. Its last report read: " if incident.has_outdated_message else ""
        lines = (f"{name}: {fact}" for name, fact in facts.items() if fact)
        return "\n".join([lead + incident.message, "", *lines])

    def _data_health(self) -> str | None:
        if self.incident.kind in (Kind.DATA_FAULT, Kind.JOB_FAILED) or self.incident.closed:
            return None
        faults = some([str(number) for number in self.data_faults])
        return f"a fault is open too (incident {faults})" if faults else "no fault is open"


def compose(
    connection: Connection, message: outbox.Message, incident: StoredIncident, watched: str | None
) -> Notice:
    """A queued message, about its incident as that stands now."""
    live = models.live(connection, incident.stream)
    faults = incidents.history(connection, incident.stream, resolved=False, kind=Kind.DATA_FAULT)
    return Notice(
        id=f"{message.id}-{message.queued_at:%Y%m%d%H%M%S}",
        event=message.event,
        incident=incident,
        model_version=live.model.version if live else None,
        data_faults=tuple(fault.id for fault in faults),
        watched=watched,
    )


def trial(now: datetime) -> Notice:
    """What `robustcast alerts test` sends."""
    incident = StoredIncident(
        id=0,
        stream="robustcast",
        key=TEST,
        kind=TEST,
        pages=True,
        since=now,
        opened=now,
        closed=None,
        raised=None,
        timezone="UTC",
        created_at=now,
        updated_at=now,
        resolved_at=None,
        paged_at=now,
        paged_kind=TEST,
        paged_series=0,
        acknowledged_at=None,
        acknowledged_by=None,
        silenced_until=None,
        message="Someone ran `robustcast alerts test`. Pages reach you here. Nothing is wrong.",
        variables=[],
        series=[],
        details={},
    )
    return Notice(f"0-{now:%Y%m%d%H%M%S%f}", TEST, incident)
