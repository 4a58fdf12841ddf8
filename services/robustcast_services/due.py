"""Which slot a job has to fill now. It follows from the clock and the ledger, so replicas agree."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection

from robustcast_services.config import StreamConfig
from robustcast_services.roles import UPSTREAM
from robustcast_services.store import runs

_TICK = timedelta(microseconds=1)
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(hours=1)


@dataclass(frozen=True)
class Due:
    slot: datetime
    run: runs.Run | None
    """The slot's entry in the ledger, if it has been tried."""
    is_fed: bool
    """The jobs that feed it have succeeded, so no further slot can come before the schedule's."""


def find_due(connection: Connection, stream: StreamConfig, job: str, now: datetime) -> Due:
    """The schedule's newest slot, or an extra one after it.

    A job gets an extra slot when it went ahead without a job that feeds it, and that one has
    succeeded since. It also gets one when a clock that ran fast has used up the schedule's.
    """
    return _due(connection, stream, job, stream.schedule.last_slot(job, now), now)


def retry_time(run: runs.Run) -> datetime:
    """When the pause after a failed attempt ends."""
    pause: timedelta = _FIRST_RETRY * 3 ** min(run.attempts - 1, 10)
    return run.started_at + timedelta(seconds=run.seconds) + min(pause, _LONGEST_RETRY)


def next_try(
    connection: Connection, stream: StreamConfig, run: runs.Run, now: datetime
) -> datetime | None:
    """When a scheduler would try a failed job again. None unless it is the job's newest run."""
    if run.status != runs.FAILED or run != runs.latest(connection, run.stream, run.job):
        return None
    due = find_due(connection, stream, run.job, now)
    if due.run is None:
        return due.slot
    following = stream.schedule.next_slot(run.job, now)
    return min(retry_time(due.run), following) if due.run.status == runs.FAILED else following


def _due(
    connection: Connection, stream: StreamConfig, job: str, slot: datetime, now: datetime
) -> Due:
    inputs = []
    for other in UPSTREAM[job]:
        start = _due(connection, stream, other, stream.schedule.last_slot(other, slot), now).slot
        inputs.append(runs.first_success(connection, stream.name, other, start, max(start, now)))
    while run := runs.find(connection, stream.name, job, slot):
        missed = [each.started_at for each in inputs if each and each.id > run.id]
        if not (missed or runs.is_premature(connection, run)):
            break
        slot = max([slot + _TICK, *missed])
    return Due(slot, run, all(inputs))
