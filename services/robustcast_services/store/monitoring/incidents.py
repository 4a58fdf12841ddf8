"""Incidents: one row for each, from its first alarm to its end."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, time, timedelta
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    Row,
    Table,
    Text,
    UniqueConstraint,
    func,
    select,
)

from robustcast._utils.errors import InputError
from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label

OPEN, ACKNOWLEDGED, SILENCED, RESOLVED = "open", "acknowledged", "silenced", "resolved"
TURN = "incidents"
"""The turn that every writer of incidents and of the outbox takes."""
LONGEST_SILENCE = timedelta(days=366)
LONGEST_NAME = 100
RECOVERY = "tells_recovery"
"""In `details`: the message was rewritten when the incident ended."""

incidents = Table(
    "incidents",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("pages", Boolean, nullable=False),
    Column("since", UtcTime, nullable=False),
    Column("opened", UtcTime, nullable=False),
    Column("closed", UtcTime),
    Column("timezone", Text),
    Column("created_at", UtcTime, nullable=False),
    Column("updated_at", UtcTime, nullable=False),
    Column("resolved_at", UtcTime),
    Column("paged_at", UtcTime),
    Column("paged_kind", Text),
    Column("paged_series", Integer),
    Column("acknowledged_at", UtcTime),
    Column("acknowledged_by", Text),
    Column("silenced_until", UtcTime),
    Column("message", Text, nullable=False),
    Column("variables", JSON, nullable=False),
    Column("series", JSON, nullable=False),
    Column("details", JSON, nullable=False),
    Column("raised", UtcTime),
    UniqueConstraint("stream", "key", name="incidents_key"),
    Index("incidents_open", "resolved_at", "stream"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True)
class StoredIncident:
    """`since`, `opened` and `closed` are labelled as the data is. The rest is the UTC clock."""

    id: int
    stream: str
    key: str
    kind: str
    pages: bool
    """Whether it notifies someone when it happens live."""
    since: datetime
    opened: datetime
    closed: datetime | None
    timezone: str | None
    created_at: datetime
    updated_at: datetime
    resolved_at: datetime | None
    paged_at: datetime | None
    """When the notifiers were told. None for what was only recorded, and for history."""
    paged_kind: str | None
    """Its kind when they were first told."""
    paged_series: int | None
    """How many series it had when they were last told."""
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    silenced_until: datetime | None
    message: str
    variables: list[str]
    series: list[str]
    details: dict[str, Any]
    raised: datetime | None
    """The end of the last period that it needed. None for one from before this was recorded."""

    @property
    def has_outdated_message(self) -> bool:
        """Whether it is over, and its message still describes it as it was while it lasted."""
        return self.resolved_at is not None and not self.details.get(RECOVERY)

    @property
    def quiet_until(self) -> datetime | None:
        """When messages about it may resume, if it has ever been acknowledged or silenced."""
        if self.acknowledged_at:
            return self.acknowledged_at + LONGEST_SILENCE
        return self.silenced_until

    def is_silenced(self, at: datetime) -> bool:
        return self.silenced_until is not None and self.silenced_until > at

    def status(self, now: datetime) -> str:
        if self.resolved_at:
            return RESOLVED
        if self.is_silenced(now):
            return SILENCED
        return ACKNOWLEDGED if self.acknowledged_at else OPEN

    def as_dict(self, now: datetime) -> dict[str, Any]:
        """The public fields and the status, ready for `json.dumps`."""
        return {"status": self.status(now)} | {
            name: value.isoformat() if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
            if name not in ("key", "paged_kind", "paged_series")
        }


def some(names: list[str], shown: int = 10) -> str:
    """The first few of an incident's series or variables, on one line."""
    first = ", ".join(" ".join(name[:LONGEST_NAME].split()) for name in names[:shown])
    return first if len(names) <= shown else f"{first} and {len(names) - shown:,} more"


def when(moment: datetime) -> str:
    """One of an incident's times, for people."""
    return moment.strftime("%Y-%m-%d" if moment.time() == time() else "%Y-%m-%d %H:%M %Z").strip()


def _incident(row: Row[*tuple[Any, ...]]) -> StoredIncident:
    labels = {
        name: to_label(moment, row.timezone)
        for name in ("since", "opened", "raised", "closed")
        if (moment := getattr(row, name))
    }
    return StoredIncident(**{**row._mapping, **labels})


def find(connection: Connection, incident_id: int) -> StoredIncident | None:
    if not 0 < incident_id < 2**63:
        return None
    row = connection.execute(select(incidents).filter_by(id=incident_id)).first()
    return None if row is None else _incident(row)


def find_key(connection: Connection, stream: str, key: str) -> StoredIncident | None:
    row = connection.execute(select(incidents).filter_by(stream=stream, key=key)).first()
    return None if row is None else _incident(row)


def _matching(
    stream: str | None, resolved: bool | None, kind: str | None
) -> Iterator[ColumnElement[bool]]:
    if stream is not None:
        yield incidents.c.stream == stream
    if resolved is not None:
        ended = incidents.c.resolved_at
        yield ended.is_not(None) if resolved else ended.is_(None)
    if kind is not None:
        yield incidents.c.kind == kind


def history(
    connection: Connection,
    stream: str | None = None,
    *,
    resolved: bool | None = None,
    kind: str | None = None,
    limit: int | None = 100,
    offset: int = 0,
) -> list[StoredIncident]:
    """Those still open first, then the newest first."""
    query = select(incidents).where(*_matching(stream, resolved, kind))
    query = query.order_by(
        incidents.c.resolved_at.is_not(None), incidents.c.opened.desc(), incidents.c.id.desc()
    )
    return [_incident(row) for row in connection.execute(query.limit(limit).offset(offset))]


def count(
    connection: Connection,
    stream: str | None = None,
    *,
    resolved: bool | None = None,
    kind: str | None = None,
) -> int:
    query = select(func.count()).select_from(incidents).where(*_matching(stream, resolved, kind))
    return connection.execute(query).scalar_one()


def unresolved(connection: Connection, stream: str | None = None) -> list[StoredIncident]:
    return history(connection, stream, resolved=False, limit=None)


def paged(connection: Connection, resolved_since: datetime) -> list[StoredIncident]:
    """Those that notifiers were told of, and that are open or only just resolved."""
    ended = incidents.c.resolved_at
    query = select(incidents).where(
        incidents.c.paged_at.is_not(None), ended.is_(None) | (ended >= resolved_since)
    )
    return sorted(map(_incident, connection.execute(query)), key=lambda incident: incident.id)


def add(connection: Connection, now: datetime, **values: Any) -> StoredIncident:
    entry = incidents.insert().values(created_at=now, updated_at=now, **values)
    return _incident(connection.execute(entry.returning(incidents)).one())


def change(connection: Connection, incident: StoredIncident, **values: Any) -> StoredIncident:
    update = incidents.update().filter_by(id=incident.id).values(**values)
    return _incident(connection.execute(update.returning(incidents)).one())


def acknowledge(
    connection: Connection, incident_id: int, now: datetime, by: str | None = None
) -> StoredIncident:
    """Someone is on it: nothing but its resolution is sent. The first acknowledgement stands."""
    incident = _still_open(connection, incident_id)
    if by is not None and not (len(by) <= LONGEST_NAME and by.isprintable()):
        raise InputError(f"Give a name on one line, of at most {LONGEST_NAME} characters.")
    if incident.acknowledged_at:
        return incident
    return change(connection, incident, acknowledged_at=now, acknowledged_by=by)


def silence(
    connection: Connection, incident_id: int, until: datetime | None, now: datetime
) -> StoredIncident:
    """Send nothing but its resolution before `until`. None ends a silence."""
    incident = _still_open(connection, incident_id)
    if until is not None and not now < until <= now + LONGEST_SILENCE:
        raise InputError(
            f"A silence cannot end at {until.isoformat(timespec='minutes')}. "
            f"Give a time within the next {LONGEST_SILENCE.days} days."
        )
    # An ended silence keeps its end, so that its copy in Alertmanager is ended too.
    return change(connection, incident, silenced_until=until or now)


def require(connection: Connection, incident_id: int) -> StoredIncident:
    incident = find(connection, incident_id)
    if incident is None:
        raise InputError(f"There is no incident {incident_id}. `robustcast alerts` lists them.")
    return incident


def _still_open(connection: Connection, incident_id: int) -> StoredIncident:
    incident = require(connection, incident_id)
    if incident.resolved_at:
        raise InputError(f"Incident {incident_id} is already resolved.")
    return incident
