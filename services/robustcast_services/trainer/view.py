"""A stream's stored observations as they were known at one time."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from importlib.metadata import version

from sqlalchemy import Connection

from robustcast._utils.packing import pack
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.table import TARGET, TIME, Table
from robustcast_services.config import StreamConfig
from robustcast_services.store import observations

Progress = Callable[[float], None]
"""Told the share done. It may raise to stop the work, which later resumes at a checkpoint."""

_LONGEST_GAP_SECONDS = 7 * DAY
_RELEASE = version("robustcast")


@dataclass(frozen=True)
class View:
    """Load from it in the transaction in which it was taken."""

    stream: StreamConfig
    grid: Grid
    as_of: datetime | None
    mark: observations.Mark
    start: int
    end: int
    """The span of the known targets, in periods; `end` is just past the last."""

    @property
    def recipe(self) -> str:
        """Changes when what was learnt no longer applies. A release may build other features."""
        settings = _RELEASE, self.grid, self.stream.columns, self.stream.horizon, self.stream.model
        return sha256(pack(settings)).hexdigest()[:16]

    @property
    def periods_per_day(self) -> int:
        return max(1, round(DAY / self.grid.seconds))

    @property
    def origin(self) -> int:
        """The first period to forecast: the present one, unless the data stop long before it."""
        present = self.end if self.as_of is None else self.grid.period_of(self.as_of)
        near = max(self.stream.horizon, self.periods_per_day)
        gap = present - self.end
        is_near = gap <= near and gap * self.grid.seconds <= _LONGEST_GAP_SECONDS
        return present if is_near else self.end

    def load(self, connection: Connection, since: int | None, until: int | None = None) -> Table:
        table = observations.load(connection, self.stream, since, self.as_of, until)
        assert table is not None
        return table


def take_view(
    connection: Connection, stream: StreamConfig, as_of: str | datetime | None = None
) -> View | None:
    """None while no target is known."""
    state = observations.stored_state(connection, stream.name)
    if state is None:
        return None
    instant = None if as_of is None else state.grid.instant(as_of, stream.columns.dayfirst)
    mark = observations.mark(connection, stream.name, instant)
    span = observations.target_span(connection, stream.name, mark)
    start, end = span.start, span.stop
    if instant is None:
        return View(stream, state.grid, None, mark, start, end) if span else None
    # The last target known then is found by reading ever further back.
    end, reach = min(end, state.grid.period_of(instant)), 4
    while end > start:
        table = observations.load(connection, stream, end - reach, instant, end)
        if table is not None and (times := table.frame.drop_nulls(TARGET)[TIME]).len():
            end = int(state.grid.periods(times).max()) + 1
            return View(stream, state.grid, instant, mark, start, end)
        end, reach = end - reach, reach * 16
    return None
