"""Stored values with no events behind them: pushed totals, and those of earlier releases."""

from dataclasses import replace

import polars as pl
from sqlalchemy import Connection

from robustcast.tables.io.raw import counted
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.arrival.identity import CELL, STAMPS
from robustcast_services.ingestor.settings import Layout, TableSource
from robustcast_services.store.observations import retractions, segments, stored_series
from robustcast_services.store.observations import state as states
from robustcast_services.store.observations.events import StoredEvents
from robustcast_services.store.observations.segments import NUMBER

STORED = "__stored__"


def partly_seen(
    view: pl.DataFrame, cells: pl.DataFrame, *, adds_up: bool, is_push: bool, start: int
) -> pl.DataFrame:
    """Those `cells` of which the view's events may be only a part, so that the stored value stays.

    `cells` have the view's TARGET, the STORED one and its STAMPS. `start` is the stream's
    first period.
    """
    sizes = segments.stack([view]).group_by(CELL).agg(rows=pl.len(), stamp=pl.min(KNOWN_AT))
    first_stamp = pl.col(STAMPS).list.min()
    sizes = sizes.with_columns(is_full=2 * pl.col("rows") > pl.mean("rows").over(SERIES))
    agrees = pl.col(TARGET).is_close(pl.col(STORED))
    is_stamped = pl.col("stamp").is_not_null() & first_stamp.is_not_null()
    # A rolling export begins in mid-period, and a file of late events has a few for many periods.
    is_inner = pl.col(PERIOD) > view[PERIOD].min()
    is_whole = is_inner & (pl.col("is_full") | (agrees.mean() > 0.5)) & (not is_push)
    # A stored value with a stamp may be a fragment itself, so a larger one shows nothing.
    has_grown = (pl.col(TARGET) > pl.col(STORED)) & adds_up & ~is_stamped
    reaches_back = (pl.col("stamp") <= first_stamp) & (is_inner | (pl.col(PERIOD) == start))
    is_part = ~pl.any_horizontal(agrees, is_whole, has_grown, reaches_back).fill_null(False)
    return cells.join(sizes, CELL).filter(is_part & pl.col(TARGET).is_not_null())


def fragment_notes(connection: Connection, stream: StreamConfig) -> list[str]:
    """Name the periods in which, before events were kept, each stamp's rows replaced the total."""
    name, state = stream.name, states.stored_state(connection, stream.name)
    if state is None or state.unchecked_until is None:
        return []
    periods: list[int] = []
    if _has_stamped_events(stream):
        span, series = (state.first_period, state.unchecked_until), stored_series(connection, name)
        found = segments.read(connection, name, None, span[1] + 1)
        rows = segments.stack(frame for _, frame in found)
        withdrawn = retractions.in_force(connection, name)
        rows = retractions.without_withdrawn(rows, withdrawn, series, state.aliases)
        cells = rows.drop_nulls(TARGET).group_by(NUMBER, PERIOD).len().filter(pl.col("len") > 1)
        cells = cells.join(series, NUMBER)
        for events in StoredEvents(connection, name, span, lambda frame: frame).frames:
            cells = cells.join(events, CELL, "anti")
        periods = sorted(set(cells[PERIOD]))
    states.update_state(
        connection, name, replace(state, unchecked_until=max(periods, default=None))
    )
    if not periods:
        return []
    first, last = (state.grid.time(period).isoformat() for period in (periods[0], periods[-1]))
    return [
        f"From {first} to {last}, {counted(len(periods), 'period')} may hold only the rows that "
        "came last, and the source no longer has the others. Export or push them all again, or "
        f"withdraw them: robustcast retract --since {first} --until {last}"
    ]


def _has_stamped_events(stream: StreamConfig) -> bool:
    layouts = [source.columns for source in stream.sources if isinstance(source, TableSource)]
    return any(
        (layout.known_at or stream.columns.known_at)
        and (layout.repeats or stream.columns.repeats) != "refuse"
        for layout in [*layouts, Layout()]
    )
