"""Model versions, which never change, and the log that says which one is live."""

from collections import defaultdict
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Row,
    Table,
    Text,
    UniqueConstraint,
    func,
    select,
    true,
)

from robustcast._utils.errors import InputError
from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label

# These make their version the live one.
PROMOTED, PINNED, RELEASED = "promoted", "pinned", "released"
# These do not: it did badly, another is pinned, or it was fitted as of an earlier time.
REFUSED, HELD, REPLAYED = "refused", "held", "replayed"

model_versions = Table(
    "model_versions",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("created_at", UtcTime, nullable=False),
    Column("cutoff", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("gamma", Double, nullable=False),
    Column("known", JSON, nullable=False),
    Column("past", JSON, nullable=False),
    Column("digest", Text, nullable=False),
    Column("explanation", JSON, nullable=False),
    Column("state", LargeBinary, nullable=False),
    # False until thinning has considered it.
    Column("kept", Boolean, nullable=False, server_default=true()),
    UniqueConstraint("stream", "digest", name="model_versions_digest"),
    Index("model_versions_kept", "stream", "kept", "version"),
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
    gamma: float
    known: list[str]
    past: list[str]
    """The covariates that it reads."""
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


def with_digest(connection: Connection, stream: str, digest: str) -> ModelVersion | None:
    row = connection.execute(_SUMMARY.filter_by(stream=stream, digest=digest)).first()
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


def replace_state(connection: Connection, model: ModelVersion, state: bytes) -> None:
    """For a version that was fitted again because its format is no longer read."""
    query = model_versions.update().filter_by(stream=model.stream, version=model.version)
    connection.execute(query.values(state=state))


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
    entry = model_versions.insert().values(**vars(model), state=state, explanation=explanation)
    connection.execute(entry.values(kept=False))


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
    query = select(model_events).filter_by(stream=stream)
    query = query.where(model_events.c.action.in_((PROMOTED, PINNED, RELEASED)))
    event = connection.execute(query.order_by(model_events.c.id.desc()).limit(1)).first()
    model = None if event is None else find(connection, stream, event.version)
    return None if event is None or model is None else Live(model, event.action == PINNED)


def with_standing(
    connection: Connection, stream: str, versions: list[ModelVersion]
) -> list[dict[str, Any]]:
    """The fields of versions that run from newest to oldest, with `live`, `pinned` and `events`."""
    current = live(connection, stream)
    if current is None or not versions:
        return []
    logs = defaultdict(list)
    for event in events(connection, stream, since_version=versions[-1].version):
        logs[event.version].append(event)
    return [
        vars(model)
        | {
            "live": model == current.model,
            "pinned": model == current.model and current.pinned,
            "events": logs[model.version],
        }
        for model in versions
    ]


def roll_back(
    connection: Connection, stream: str, version: int | None, now: datetime
) -> ModelVersion:
    """Pin a version through later refits: by default, the one that was live before this one."""
    current = live(connection, stream)
    if current is None:
        raise InputError(f"{stream!r} has no model yet. Fit one with `robustcast run`.")
    if version is None:
        earlier = select(func.max(model_events.c.version)).filter_by(stream=stream, action=PROMOTED)
        older = select(model_versions.c.version).filter_by(stream=stream)
        older = older.where(model_versions.c.version < current.model.version)
        version = connection.scalar(earlier.where(model_events.c.version.in_(older)))
    model = find(connection, stream, version) if version and 0 < version < 2**31 else None
    if model is None:
        wanted = "earlier version" if version is None else f"version {version}"
        raise InputError(f"{stream!r} has no {wanted}. `robustcast models` lists them.")
    replaced = current.model.version
    way = "Rolled back" if model.version < replaced else "Moved on"
    reason = "It was live already." if model == current.model else f"{way} from version {replaced}."
    log(connection, model, PINNED, reason, now)
    return model


def release(connection: Connection, stream: str, now: datetime) -> ModelVersion:
    """End a pin, so that the next refit may replace the version."""
    current = live(connection, stream)
    if current is None or not current.pinned:
        raise InputError(f"{stream!r} has no pinned version to release.")
    log(connection, current.model, RELEASED, "The next refit may replace it.", now)
    return current.model
