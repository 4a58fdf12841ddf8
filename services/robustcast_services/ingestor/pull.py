"""What every kind of source is asked, and how it answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError, RobustcastError
from robustcast.tables.columns import DESCRIBING, Columns, LaterRows, Repeats
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.io.naming import undated
from robustcast.tables.io.raw import FILE, Raw
from robustcast.tables.parse.repeats import counted_once
from robustcast.tables.parse.stamps import as_exported
from robustcast.tables.parse.unfinished import future_problem, future_rows, when_written
from robustcast.tables.parse.zones import UNSURE
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import Placed, place, settle, tidy
from robustcast_services.ingestor.settings import BaseSource, PushSource, RemoteSource, TableSource

TIME_COLUMN = "period start"
VINTAGE_COLUMN = "published at"
PUSH = "push"
"""The name under which pushes are stored, as if they were one source."""
ORIGIN = "__origin__"
_NOTHING = "It gave no values."
_WEEK = 7 * DAY
_ROLES = ("known", "past", "categorical", *DESCRIBING)


class SourceError(RobustcastError):
    """A source could not be reached, or gave no usable answer. The next pull may succeed."""


@dataclass(frozen=True)
class Request:
    columns: Columns
    now: datetime
    """In UTC."""
    grid: Grid | None = None
    cursor: dict[str, Any] = field(default_factory=dict)
    """What the last pull left for this one."""
    partial: bool = False
    """Other sources may hold some of the columns."""
    piece: bool = False
    """The rows are a piece of something larger, so a time far from the rest may be right."""
    clock: datetime | None = None
    """The real time, where `now` may be that of a replay. Later values lie in the future."""
    gaps_are_zero: bool = False
    """In the stream. `columns` leaves gaps missing, since the store makes the zeros."""


@dataclass(frozen=True, eq=False)
class Delivery(Table):
    """A table, with what the store needs in order to join it to the rows that came before."""

    events: pl.DataFrame | None = None
    """The rows that `rule` combined, each with its PERIOD and the ORIGIN that names its file."""
    rule: Repeats = "refuse"
    later_rows: LaterRows | None = None
    event_notes: tuple[str, ...] = ()
    """The notes that hold for `events` too."""
    unsure: pl.DataFrame | None = None
    """SERIES and TIME of the rows that may be from the second pass of an hour that came twice."""
    written: pl.DataFrame | None = None
    """As `when_written` gives it, for rows from files."""
    homes: dict[str, str] = field(default_factory=dict)
    """Where gaps are zeros, the undated name of the file with each series' newest target."""


@dataclass(frozen=True)
class Pull:
    tables: Iterable[Table] = ()
    """A large source is read as these are taken."""
    cursor: dict[str, Any] = field(default_factory=dict)
    """Complete once the tables have been taken."""
    notes: tuple[str, ...] = ()
    written: float | None = None
    """All its files have been written since then, in seconds since 1970."""


def own_columns(source: TableSource, columns: Columns) -> Columns:
    """The stream's columns as this source lays them out and names them."""
    check_names(source.rename.values(), columns)
    theirs = {ours: name for name, ours in source.rename.items()}
    renamed: dict[str, Any] = {
        role: tuple(theirs.get(name, name) for name in getattr(columns, role)) for role in _ROLES
    }
    renamed["watch"] = columns.watch and theirs.get(columns.watch, columns.watch)
    renamed["target"] = theirs.get(columns.target, columns.target)
    if source.series is not None:
        renamed |= {"series": (), "wide": ()}
    own = replace(columns, **renamed | source.columns.model_dump(exclude_none=True))
    if own.repeated_hour == own.repeats == "refuse" and not own.known_at:
        # Nobody is there to ask, and a refusal would stop the source at every pull from then on.
        own = replace(own, repeated_hour="order")
    return own


def read_rows(
    raws: Sequence[Raw],
    columns: Columns,
    source: TableSource,
    request: Request,
    from_pattern: bool = False,
    check: Callable[[Placed], None] = lambda placed: None,
) -> Table:
    """Tidy what was read with `own_columns`. `check` may refuse the rows once they are placed."""
    partial, counting = request.partial, columns.repeats == "count"
    if partial and counting and not any(raws[0].find(name) for name in columns.covariates):
        # A count has no column of its own, so the events are the rows with no covariate.
        columns, partial = columns.only(()), False
    whole = request.grid is None or not request.piece
    # The store judges spellings, but it cannot combine the events of two of them.
    as_spelt = columns.repeats == "refuse"
    placed = place(
        raws,
        columns,
        request.grid,
        partial=partial,
        from_pattern=from_pattern,
        whole=whole,
        as_spelt=as_spelt,
    )
    check(placed)
    table = delivered(placed, source, request, partial=partial)
    if counting and request.columns.repeats == "count":
        # These zeros stand for absent rows, and absence must not overwrite a stored count.
        table = replace(table, frame=table.frame.filter(pl.col(TARGET).ne_missing(0)))
    return table


def delivered(placed: Placed, source: TableSource, request: Request, *, partial: bool) -> Delivery:
    """Rows that were read with `own_columns`, settled and in the stream's terms."""
    rows, read = placed.rows, placed.columns
    if request.clock and (future := future_rows(rows, placed.grid, read, request.clock)[0]).height:
        problem = future_problem(future, placed.raws)
        if isinstance(source, PushSource):
            raise InputError(f"{problem}. Correct the year or the date, or check the clock.")
        placed.notes.append(f"{problem}, and was set aside.")
    columns, event_notes = replace(request.columns, dayfirst=read.dayfirst), tuple(placed.notes)

    def ours(frame: pl.DataFrame) -> pl.DataFrame:
        return in_stream_terms(Table(frame, placed.grid, read), source, columns).frame

    events = unsure = None
    if read.repeats != "refuse":
        events = ours(_events(placed))
    elif UNSURE in rows.columns and read.repeated_hour == "order":
        unsure = ours(rows.filter(UNSURE).select(SERIES, TIME))
    written = when_written(rows, placed.grid, read, placed.raws)
    homes = {}
    if request.gaps_are_zero:
        lasts = (
            rows.drop_nulls(TARGET).group_by(SERIES).agg(pl.col(FILE).sort_by(TIME, FILE).last())
        )
        names = [undated(raw.name) for raw in placed.raws]
        homes = {series: names[file] for series, file in ours(lasts).iter_rows()}
    table = settle(placed, partial=partial)
    return Delivery(
        ours(table.frame),
        table.grid,
        columns,
        table.notes,
        events,
        read.repeats,
        read.later_rows,
        event_notes,
        unsure,
        None if written is None else ours(written),
        homes,
    )


def _events(placed: Placed) -> pl.DataFrame:
    """The rows as `Delivery.events` has them. Of several exports, only those that still stand."""
    rows, columns = placed.rows, placed.columns
    names = [name for name in (KNOWN_AT, TARGET, *columns.covariates) if name in rows.columns]
    if columns.later_rows == "replace" and KNOWN_AT in names:
        rows = as_exported(counted_once(rows, [SERIES, TIME, *names]), placed.grid)
        rows = rows.filter(pl.col(KNOWN_AT).eq_missing(pl.max(KNOWN_AT).over(SERIES, PERIOD)))
        # The newest export answers for them all.
        rows = rows.with_columns(pl.col(FILE).sort_by(KNOWN_AT, TIME, FILE).last().over(SERIES))
    origins = pl.Series([raw.name for raw in placed.raws]).gather(rows[FILE]).alias(ORIGIN)
    return rows.select(SERIES, PERIOD, TIME, origins, pl.selectors.by_name(names))


def in_stream_terms(table: Table, source: BaseSource, columns: Columns) -> Table:
    """Undo `own_columns`, and name the series that the source leaves unnamed."""
    frame, read = table.frame, table.columns
    if isinstance(source, TableSource):
        frame = frame.rename(source.rename, strict=False)
    label = source.series or columns.target
    if label != read.target and not (read.series or read.wide):
        frame = frame.with_columns(pl.col(SERIES).replace(read.target, label))
    return replace(table, frame=frame, columns=columns)


def check_names(names: Iterable[str], columns: Columns) -> None:
    for name in names:
        if name not in (columns.target, *columns.covariates):
            raise InputError(
                f"The source has {name!r}, which is neither the stream's target nor among its "
                "covariates. Correct it, or add it to `known` or `past`."
            )


def from_provider(
    frame: pl.DataFrame, source: BaseSource, request: Request, *, known_at: str | None = None
) -> Table | None:
    """Tidy a provider's answer, which has a column `TIME_COLUMN` and the stream's own names."""
    if frame.is_empty():
        return None
    columns, present = request.columns, request.columns.only(frame.columns)
    layout = Columns(
        time=(TIME_COLUMN,),
        target=columns.target,
        **{role: getattr(present, role) for role in _ROLES},
        missing=columns.missing,
        timezone=columns.timezone,
        frequency=columns.frequency,
        repeats=columns.repeats,
        known_at=known_at,
    )
    table = tidy(frame, layout, request.grid, partial=True, name="the answer")
    return in_stream_terms(table, source, columns)


def pull_recent(
    source: RemoteSource, request: Request, fetch: Callable[[datetime | None], Table | None]
) -> Pull:
    """Fetch from a look-back before the newest values, or everything when a comparison is due.

    `fetch` is given the start of a period, in the grid's convention.
    """
    cursor, grid, table = request.cursor, request.grid, None
    compared = datetime.fromisoformat(cursor["compared"]) if cursor else request.now
    if cursor and grid and abs(request.now - compared) < timedelta(days=source.compare_every_days):
        table = fetch(grid.starts(cursor["edge"]).item())
        if table is None:
            return Pull(cursor=cursor, notes=(_NOTHING,))
        # A change at the very edge probably reaches further back, as a rebased index does.
        if _digest(table, cursor["edge"]) != cursor["digest"]:
            table = None
    if table is None:
        table, compared = fetch(None), request.now
    newest = None if table is None else _newest(table, request.now)
    if table is None or newest is None:
        return Pull(cursor=cursor, notes=(_NOTHING,))
    lookback = source.lookback
    if lookback is None:
        lookback = max(12, round(_WEEK / table.grid.seconds))
    periods = table.periods()
    edge = int(periods[periods <= newest - lookback].max(initial=periods.min()))
    progress = {"edge": edge, "digest": _digest(table, edge), "compared": compared.isoformat()}
    return Pull([table], progress)


def _digest(table: Table, period: int) -> int:
    rows = table.frame.filter(table.periods() == period)
    return int(rows.hash_rows().sum())


def _newest(table: Table, now: datetime) -> int | None:
    """The period up to which every column has arrived."""
    # An attribute may stand on one old row only.
    columns = table.columns
    varying = (TARGET, *columns.inputs, *columns.anchor, *columns.external)
    names = [name for name in dict.fromkeys(varying) if name in table.frame.columns]
    ends = table.frame.select(
        pl.col(TIME).filter(pl.col(name).is_not_null()).max().alias(name) for name in names
    )
    end = ends.min_horizontal().item()
    return None if end is None else min(table.grid.period_of(end), table.grid.period_of(now))
