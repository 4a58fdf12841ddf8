"""Notice, by the clock, that a stream's targets have stopped arriving.

What counts is how long ago something new came, not how old it is: published data is often weeks
behind, and a file of history is not a fault.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from robustcast.monitoring.report import Incident
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import DAY, Grid
from robustcast_services.config import StreamConfig
from robustcast_services.monitor.lifecycle import OWN_KEY
from robustcast_services.store import runs
from robustcast_services.store.monitoring import arrivals
from robustcast_services.store.monitoring.arrivals import Feed
from robustcast_services.store.monitoring.incidents import StoredIncident, some

STALE_KEY = f"{OWN_KEY}stale:"
_SHORTEST_ALLOWANCE = 3 * 3600
# Until a whole week has shown whether the feed rests at weekends, allow for a long one.
_LEARNING = timedelta(days=8)
_FIRST_ALLOWANCE = 4.25 * DAY


def track(
    connection: Connection, stream: StreamConfig, grid: Grid, last_period: int, now: datetime
) -> Incident | None:
    """Note what has arrived. Gives the incident if the feed is stale."""
    before = arrivals.find(connection, stream.name) or Feed(
        stream.name, last_period, now, now, now, longest_gap=0, allowance=0
    )
    # A time ahead of now was written by a clock that ran fast.
    before = replace(
        before,
        first_seen_at=min(before.first_seen_at, now),
        advanced_at=min(before.advanced_at, now),
        checked_at=min(before.checked_at, now),
    )
    feed = replace(before, last_period=last_period, checked_at=now)
    if last_period > before.last_period:
        feed = replace(feed, advanced_at=now, longest_gap=_longest_gap(before, grid, now))
    feed = replace(feed, allowance=_allowance(stream, feed, grid))
    arrivals.save(connection, feed)

    deadline = feed.stale_at
    pull = runs.latest(connection, stream.name, "ingest")
    # After downtime the ingestor gets a turn first, unless it misses a second look too.
    had_its_turn = before.checked_at > deadline or (pull and pull.started_at > deadline)
    if now <= deadline or not had_its_turn:
        return None
    return Incident(
        key=f"{STALE_KEY}{feed.advanced_at.isoformat()}",
        kind=Kind.DATA_FAULT,
        series=(),
        opened=now,
        since=feed.advanced_at,
        closed=None,
        variables=(stream.columns.target,),
        pages=Kind.DATA_FAULT in stream.monitor.pages,
        message=(
            f"The feed is stale: no new value of {stream.columns.target} has arrived since "
            f"{feed.advanced_at:%Y-%m-%d %H:%M} UTC, and more than {_span(feed.allowance)} is "
            f"unusual. The newest is for {grid.time(last_period):%Y-%m-%d %H:%M}, so forecasts "
            "are not moving on. Check whatever writes the stream's source. If such pauses are "
            "normal, raise the stream's stale_hours."
        ),
    )


def recovery(incident: StoredIncident, now: datetime) -> str:
    """What a stale feed's incident says once it is over."""
    return (
        f"The feed was stale: no new value of {some(incident.variables)} arrived after "
        f"{incident.since:%Y-%m-%d %H:%M} UTC. At {now:%Y-%m-%d %H:%M} UTC it was no longer "
        "overdue."
    )


def _longest_gap(feed: Feed, grid: Grid, now: datetime) -> float:
    gap = (now - feed.advanced_at).total_seconds()
    half_life = max(28 * DAY, 12 * grid.seconds)
    remembered: float = feed.longest_gap * 0.5 ** (max(gap, 0) / half_life)
    # An outage teaches no more than a pause that was just allowed.
    return max(remembered, min(gap, feed.allowance))


def _allowance(stream: StreamConfig, feed: Feed, grid: Grid) -> float:
    if stream.stale_hours is not None:
        return min(stream.stale_hours * 3600, 100 * 365 * DAY)
    learning = feed.advanced_at - feed.first_seen_at < _LEARNING
    floor = _FIRST_ALLOWANCE if learning else _SHORTEST_ALLOWANCE
    return max(floor, 2.25 * max(feed.longest_gap, grid.seconds))


def _span(seconds: float) -> str:
    return f"{seconds / DAY:.0f} days" if seconds >= 3 * DAY else f"{seconds / 3600:.3g} hours"
