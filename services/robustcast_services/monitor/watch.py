"""The monitor role: turn queued scores, a silent feed and failed jobs into stored incidents."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.monitoring.report import Incident
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import Grid
from robustcast_services.config import Config, StreamConfig
from robustcast_services.monitor import feeds, lifecycle
from robustcast_services.store import checkpoints, observations
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents, risk, scores
from robustcast_services.store.monitoring.incidents import StoredIncident
from robustcast_services.trainer.view import take_view

_LONGEST_ERROR = 1000
_ADVICE = (
    "Nothing stored is lost. Fix the cause, then wait for the next slot or use `robustcast run`."
)


@dataclass(frozen=True)
class WatchResult:
    blocks: int
    """Blocks seen for the first time."""
    opened: int
    resolved: int


def watch(
    store: Store, config: Config, stream: StreamConfig, now: datetime, as_of: str | None = None
) -> WatchResult:
    """Judge the rows that have become whole, and check that the feed is alive."""
    with store.lock(f"monitor {stream.name}"):
        with store.read() as connection:
            data = observations.describe(connection, stream.name)
            queued = scores.waiting(connection, stream.name)
            place = risk.standing(connection, stream.name)
            ahead = _unlearnt(connection, stream, place, as_of) if data else None
            before = _tally(connection, stream.name)
        if data is None:
            return WatchResult(0, 0, 0)
        blocks = 0
        if queued or ahead or (place and _has_lost(place.end_period, data.grid, data.last_period)):
            # Only now, as most looks find nothing and the detectors are slow to import.
            from robustcast_services.monitor.backlog import consume

            blocks = consume(store, config, stream, data, queued, now, as_of, ahead)
        with store.write(incidents.TURN) as connection:
            _check_feed(connection, config, stream, data.grid, data.last_period, now)
            after = _tally(connection, stream.name)
    return WatchResult(blocks, after[0] - before[0], after[1] - before[1])


def job_failed(
    store: Store, config: Config, stream: str, job: str, error: str, now: datetime
) -> None:
    """Open an incident for a job, or update the one that its earlier failures opened."""
    with store.write(incidents.TURN) as connection:
        earlier = _find_open(connection, stream, _job_key(job))
        since = min(earlier.since, now) if earlier else now
        incident = Incident(
            key=earlier.key if earlier else f"{_job_key(job)}{now.isoformat()}",
            kind=Kind.JOB_FAILED,
            series=(),
            opened=since,
            since=since,
            closed=None,
            variables=(),
            pages=Kind.JOB_FAILED in config.streams[stream].monitor.pages,
            message=(
                f"The {job} job has been failing since {since:%Y-%m-%d %H:%M} UTC: "
                f"{error[:_LONGEST_ERROR].rstrip('. ')}. {_ADVICE}"
            ),
        )
        stored = lifecycle.record(connection, stream, incident, "UTC", now)
        lifecycle.page(connection, config.notifiers, stored, now)


def job_succeeded(store: Store, config: Config, stream: str, job: str, now: datetime) -> None:
    """Resolve the job's incident, if it has one."""
    with store.read() as connection:
        if _find_open(connection, stream, _job_key(job)) is None:
            return
    with store.write(incidents.TURN) as connection:
        if failure := _find_open(connection, stream, _job_key(job)):
            cause = failure.message.partition(" UTC: ")[2].removesuffix(_ADVICE).rstrip()
            message = (
                f"The {job} job failed from {failure.since:%Y-%m-%d %H:%M} UTC, and succeeded "
                f"again at {now:%Y-%m-%d %H:%M} UTC. The cause was: {cause}"
            )
            lifecycle.resolve(connection, failure, now, now, message)


def _check_feed(
    connection: Connection,
    config: Config,
    stream: StreamConfig,
    grid: Grid,
    last_period: int,
    now: datetime,
) -> None:
    stale = feeds.track(connection, stream, grid, last_period, now)
    known = _find_open(connection, stream.name, feeds.STALE_KEY)
    if known and (stale is None or stale.key != known.key):
        lifecycle.resolve(connection, known, now, now, feeds.recovery(known, now))
    # A failing ingest job explains a silent feed, and has paged already.
    elif stale and not known and not _find_open(connection, stream.name, _job_key("ingest")):
        stored = lifecycle.record(connection, stream.name, stale, "UTC", now)
        lifecycle.page(connection, config.notifiers, stored, now)


def _unlearnt(
    connection: Connection, stream: StreamConfig, place: risk.Standing | None, as_of: str | None
) -> str | None:
    """A mark of data finer than daily that neither the trainer nor the monitor has seen."""
    view = take_view(connection, stream, as_of) if place and place.history_end else None
    if not (place and view and view.periods_per_day > 1 and view.end >= place.end_period):
        return None
    seen = {
        f"{each.sequence} {each.as_of}"
        for each in checkpoints.newest_first(connection, stream.name)
    }
    mark = f"{view.mark.sequence} {view.mark.as_of}"
    return None if mark in {*seen, place.looked_ahead} else mark


def _has_lost(end_period: int, grid: Grid, last_period: int) -> bool:
    """Whether the monitor has judged a block whose targets have since been retracted."""
    rhythm = Rhythm(grid)
    return rhythm.block(end_period - 1) > rhythm.block(last_period)


def _job_key(job: str) -> str:
    return f"{lifecycle.OWN_KEY}{job}:"


def _find_open(connection: Connection, stream: str, key_start: str) -> StoredIncident | None:
    still_open = incidents.unresolved(connection, stream)
    return next((each for each in still_open if each.key.startswith(key_start)), None)


def _tally(connection: Connection, stream: str) -> tuple[int, int]:
    return incidents.count(connection, stream), incidents.count(connection, stream, resolved=True)
