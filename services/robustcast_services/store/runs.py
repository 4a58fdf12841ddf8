"""The ledger: one row for each stream, job and slot.

Rows are numbered in the order of their last attempts. "Newest" goes by that number and never by a
time, which a wrong clock may have written.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    func,
    select,
)

from robustcast_services.roles import Job
from robustcast_services.store.schema import RowId, UtcTime, metadata

JOBS = tuple(job.value for job in Job)
SUCCEEDED, FAILED = "succeeded", "failed"
_CAUSES_KEPT = 20

runs = Table(
    "runs",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("slot", UtcTime, nullable=False),
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("error", Text),
    Column("details", JSON, nullable=False),
    Column("earlier_failures", JSON, nullable=False, server_default="[]"),
    UniqueConstraint("stream", "job", "slot", name="runs_slot"),
    Index("runs_latest", "stream", "job", "status", "id"),
    sqlite_autoincrement=True,
)


@dataclass(frozen=True)
class Run:
    id: int
    stream: str
    job: str
    slot: datetime
    """When the schedule called for it, or when `robustcast run` began."""
    status: str
    attempts: int
    started_at: datetime
    seconds: float
    error: str | None
    details: dict[str, Any]
    earlier_failures: list[dict[str, str]]
    """The `started_at` and `error` of the slot's earlier attempts: the first for each cause."""


def find(connection: Connection, stream: str, job: str, slot: datetime) -> Run | None:
    row = connection.execute(select(runs).filter_by(stream=stream, job=job, slot=slot)).first()
    return None if row is None else Run(*row)


def latest(connection: Connection, stream: str, job: str, status: str | None = None) -> Run | None:
    """The job's newest run, or its newest with this status."""
    if status is None:
        ends = (latest(connection, stream, job, end) for end in (SUCCEEDED, FAILED))
        return max(filter(None, ends), key=lambda run: run.id, default=None)
    query = select(runs).filter_by(stream=stream, job=job, status=status)
    row = connection.execute(query.order_by(runs.c.id.desc()).limit(1)).first()
    return None if row is None else Run(*row)


def first_success(
    connection: Connection, stream: str, job: str, start: datetime, end: datetime
) -> Run | None:
    """The job's first success at a slot from `start` to `end`."""
    query = select(runs).filter_by(stream=stream, job=job).where(runs.c.slot.between(start, end))
    with connection.execute(query.order_by(runs.c.slot)) as rows:
        return next((Run(*row) for row in rows if row.status == SUCCEEDED), None)


def is_premature(connection: Connection, run: Run) -> bool:
    """Whether a fast clock ran it before its slot: the job has run since, at an earlier time."""
    later = select(runs.c.id).filter_by(stream=run.stream, job=run.job)
    later = later.where(runs.c.status.in_((SUCCEEDED, FAILED)), runs.c.id > run.id)
    return connection.scalar(later.where(runs.c.started_at < run.slot).limit(1)) is not None


def failures_in_a_row(connection: Connection, stream: str, job: str) -> int:
    """The attempts that have failed since the job last succeeded, over all its slots."""
    query = select(func.sum(runs.c.attempts)).filter_by(stream=stream, job=job, status=FAILED)
    if success := latest(connection, stream, job, SUCCEEDED):
        query = query.where(runs.c.id > success.id)
    return connection.scalar(query) or 0


def history(
    connection: Connection,
    stream: str | None = None,
    *,
    failed: bool = False,
    limit: int = 100,
    offset: int = 0,
) -> list[Run]:
    """Newest first. `failed` keeps those with a failed attempt, whether or not one succeeded."""
    query = select(runs) if stream is None else select(runs).filter_by(stream=stream)
    if failed:
        query = query.where((runs.c.status == FAILED) | (runs.c.attempts > 1))
    query = query.order_by(runs.c.id.desc()).limit(limit).offset(offset)
    return [Run(*row) for row in connection.execute(query)]


def record(
    connection: Connection,
    stream: str,
    job: str,
    slot: datetime,
    *,
    started_at: datetime,
    seconds: float,
    details: dict[str, Any] | None = None,
    error: str | None = None,
) -> None:
    """Enter an attempt's outcome. A slot that has succeeded stays as it is."""
    attempts, failures = 1, []
    if earlier := find(connection, stream, job, slot):
        if earlier.status == SUCCEEDED:
            return
        attempts, failures = earlier.attempts + 1, _with_last_failure(earlier)
        connection.execute(runs.delete().filter_by(id=earlier.id))
    connection.execute(
        runs.insert().values(
            stream=stream,
            job=job,
            slot=slot,
            status=SUCCEEDED if error is None else FAILED,
            attempts=attempts,
            started_at=started_at,
            seconds=seconds,
            error=error,
            details=details or {},
            earlier_failures=failures,
        )
    )


def _with_last_failure(run: Run) -> list[dict[str, str]]:
    known = run.earlier_failures
    if len(known) == _CAUSES_KEPT or any(failure["error"] == run.error for failure in known):
        return known
    return [*known, {"started_at": run.started_at.isoformat(), "error": str(run.error)}]
