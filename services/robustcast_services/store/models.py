"""Model versions, which never change, and the log that says which one is live."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Row,
    Table,
    Text,
    func,
    select,
)

from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label

PROMOTED, REFUSED, PINNED, RELEASED = "promoted", "refused", "pinned", "released"

model_versions = Table(
    "model_versions",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("created_at", UtcTime, nullable=False),
    Column("cutoff", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("gamma", Double),
    Column("recipe", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("explanation", JSON, nullable=False),
    Column("state", LargeBinary, nullable=False),
)

model_events = Table(
    "model_events",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("happened_at", UtcTime, nullable=False),
    Column("action", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Index("model_events_stream", "stream", "id"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True)
class ModelVersion:
    stream: str
    version: int
    created_at: datetime
    cutoff: datetime
    """It has learnt only targets from before this time, which is labelled as the data is."""
    timezone: str | None
    gamma: float | None
    """None stands for infinity, which JSON cannot hold."""
    recipe: str
    """A digest of the columns, horizon and model settings."""
    digest: str


@dataclass(frozen=True)
class ModelEvent:
    id: int
    stream: str
    version: int
    happened_at: datetime
    action: str
    reason: str


@dataclass(frozen=True)
class Live:
    model: ModelVersion
    pinned: bool


_SUMMARY = select(*(model_versions.c[field.name] for field in fields(ModelVersion)))


def _version(row: Row[*tuple[Any, ...]]) -> ModelVersion:
    return ModelVersion(**{**row._mapping, "cutoff": to_label(row.cutoff, row.timezone)})


def find(connection: Connection, stream: str, version: int) -> ModelVersion | None:
    row = connection.execute(_SUMMARY.filter_by(stream=stream, version=version)).first()
    return None if row is None else _version(row)


def history(
    connection: Connection, stream: str, *, limit: int = 100, offset: int = 0
) -> list[ModelVersion]:
    """Newest first."""
    query = _SUMMARY.filter_by(stream=stream).order_by(model_versions.c.version.desc())
    return [_version(row) for row in connection.execute(query.limit(limit).offset(offset))]


def state(connection: Connection, model: ModelVersion) -> bytes:
    """The packed `Model`."""
    query = select(model_versions.c.state).filter_by(stream=model.stream, version=model.version)
    return bytes(connection.execute(query).scalar_one())


def explanation(connection: Connection, model: ModelVersion) -> dict[str, Any]:
    """What `Model.explain` said."""
    query = select(model_versions.c.explanation)
    query = query.filter_by(stream=model.stream, version=model.version)
    return dict(connection.execute(query).scalar_one())


def next_version(connection: Connection, stream: str) -> int:
    newest = connection.scalar(select(func.max(model_versions.c.version)).filter_by(stream=stream))
    return (newest or 0) + 1


def add(
    connection: Connection, model: ModelVersion, state: bytes, explanation: dict[str, Any]
) -> None:
    connection.execute(
        model_versions.insert().values(**vars(model), state=state, explanation=explanation)
    )


def log(
    connection: Connection, model: ModelVersion, action: str, reason: str, now: datetime
) -> None:
    connection.execute(
        model_events.insert().values(
            stream=model.stream,
            version=model.version,
            happened_at=now,
            action=action,
            reason=reason,
        )
    )


def events(connection: Connection, stream: str, *, since_version: int = 0) -> list[ModelEvent]:
    """Oldest first."""
    query = select(model_events).filter_by(stream=stream).order_by(model_events.c.id)
    rows = connection.execute(query.where(model_events.c.version >= since_version))
    return [ModelEvent(*row) for row in rows]


def live(connection: Connection, stream: str) -> Live | None:
    """The version that forecasts come from."""
    query = select(model_events).filter_by(stream=stream).where(model_events.c.action != REFUSED)
    event = connection.execute(query.order_by(model_events.c.id.desc()).limit(1)).first()
    model = None if event is None else find(connection, stream, event.version)
    return None if event is None or model is None else Live(model, event.action == PINNED)
