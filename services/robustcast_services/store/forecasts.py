"""Issued forecasts. An issue is written whole, in one transaction, and never rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Row,
    Table,
    Text,
    UniqueConstraint,
    false,
    func,
    select,
    true,
)

from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label, to_utc

if TYPE_CHECKING:
    import polars as pl

    from robustcast.forecasting.data.hierarchy import Hierarchy

_VALUES = ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")
COLUMNS = ("series", "origin", "time", "step", *_VALUES, "model")
"""Every forecast has these. It may also have `median`, and any others, which go in `extras`."""
DISTRIBUTIONS_KEPT = 3
_MOST_ISSUES = 10_000

forecast_issues = Table(
    "forecast_issues",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("slot", UtcTime, nullable=False),
    Column("issued_at", UtcTime, nullable=False),
    Column("as_of", UtcTime),
    Column("replay", Boolean, nullable=False),
    Column("origin", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("model_version", Integer, nullable=False),
    Column("series_count", Integer, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("last_time", UtcTime),
    Column("layout", JSON),
    # False until thinning has considered it.
    Column("kept", Boolean, nullable=False, server_default=true()),
    Column("sequence", BigInteger),
    Column("point", Text, nullable=False, server_default="median"),
    Column("cumulative", Boolean, nullable=False, server_default=false()),
    Column("hierarchy", JSON(none_as_null=True)),
    UniqueConstraint("stream", "slot", name="forecast_issues_slot"),
    Index("forecast_issues_origin", "stream", "origin", "id"),
    Index("forecast_issues_latest", "stream", "replay", "id"),
    Index("forecast_issues_kept", "stream", "kept", "id"),
    Index("forecast_issues_model", "stream", "model_version"),
    sqlite_autoincrement=True,
)

forecasts = Table(
    "forecasts",
    metadata,
    Column("issue_id", RowId, ForeignKey(forecast_issues.c.id), primary_key=True),
    Column("series", Text, primary_key=True),
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("stream", Text, nullable=False),
    Column("origin", UtcTime, nullable=False),
    Column("time", UtcTime, nullable=False),
    *(Column(name, Double) for name in _VALUES),
    Column("model", Text, nullable=False),
    Column("median", Double),
    # A JSON object. As text, since frames are copied in and out in bulk.
    Column("extras", Text),
    # The mean of the row's own period, where `forecast` is a median or a running total.
    Column("mean", Double),
    # The model's own mean of that period, where an override has changed it.
    Column("model_mean", Double),
    sqlite_with_rowid=False,
)
MEAN = func.coalesce(forecasts.c.mean, forecasts.c.forecast)
"""What adds up over periods and series. The first release stored only a median."""

forecast_distributions = Table(
    "forecast_distributions",
    metadata,
    Column("issue_id", RowId, ForeignKey(forecast_issues.c.id), primary_key=True),
    Column("stream", Text, nullable=False),
    Column("state", LargeBinary, nullable=False),
)


@dataclass(frozen=True)
class Issue:
    id: int
    stream: str
    slot: datetime
    issued_at: datetime
    as_of: datetime | None
    replay: bool
    """Made as of a time before the forecast then in force, which it did not displace."""
    origin: datetime
    """The time of step 1. Like `as_of`, it is labelled as the data is."""
    timezone: str | None
    model_version: int
    series_count: int
    """Without the totals of a hierarchy."""
    row_count: int
    digest: str
    notes: list[str]
    sequence: int | None
    """That of the observations when it was issued. The first release did not record it."""
    point: str
    """Whether `forecast` holds the mean or the median."""
    cumulative: bool
    """Each row is the total from the first step to its own."""

    def knows_more(self, as_of: datetime) -> bool:
        """Whether it may rest on data that came after that time."""
        return to_utc(as_of) < to_utc(self.as_of or self.issued_at)

    def is_ahead_of(self, origin: datetime, as_of: datetime) -> bool:
        """Whether a forecast from that origin, as of that time, is a replay beside this one."""
        if origin > self.origin and self.as_of is None:
            # When the data are history, the clock at which it was issued says nothing of them.
            return False
        return origin < self.origin or self.knows_more(as_of)


_ISSUES = select(*(forecast_issues.c[field.name] for field in fields(Issue)))


def _issue(row: Row[*tuple[Any, ...]]) -> Issue:
    as_of = row.as_of and to_label(row.as_of, row.timezone)
    return Issue(**{**row._mapping, "origin": to_label(row.origin, row.timezone), "as_of": as_of})


def find(connection: Connection, stream: str, issue_id: int) -> Issue | None:
    row = connection.execute(_ISSUES.filter_by(stream=stream, id=issue_id)).first()
    return None if row is None else _issue(row)


def history(
    connection: Connection,
    stream: str,
    *,
    origin: datetime | None = None,
    between: tuple[datetime, datetime] | None = None,
    limit: int = 100,
    offset: int = 0,
) -> list[Issue]:
    """Latest origin first, and within an origin the last issued first. `between` bounds origins."""
    query = _ISSUES.filter_by(stream=stream)
    if origin is not None:
        query = query.filter_by(origin=origin)
    if between is not None:
        query = query.where(forecast_issues.c.origin.between(*between))
    query = query.order_by(forecast_issues.c.origin.desc(), forecast_issues.c.id.desc())
    return [_issue(row) for row in connection.execute(query.limit(limit).offset(offset))]


def previous(connection: Connection, issue: Issue) -> Issue | None:
    """The one after this in `history`: that of the same origin before it, or of the last origin."""
    origin, number = forecast_issues.c.origin, forecast_issues.c.id
    is_before = (origin < issue.origin) | ((origin == issue.origin) & (number < issue.id))
    query = _ISSUES.filter_by(stream=issue.stream).where(is_before)
    row = connection.execute(query.order_by(origin.desc(), number.desc()).limit(1)).first()
    return None if row is None else _issue(row)


def last_for_each_origin(
    connection: Connection, stream: str, first: datetime, last: datetime
) -> list[Issue]:
    """In order of origin, from `first` through `last`. One issued live goes before a replay."""
    found = history(connection, stream, between=(first, last), limit=_MOST_ISSUES)
    found.sort(key=lambda issue: (issue.origin, not issue.replay, issue.id))
    return list({to_utc(issue.origin): issue for issue in found}.values())


def spaced_out(
    issues: Sequence[Issue], series: str | None, most_rows: int, most_issues: int = _MOST_ISSUES
) -> list[Issue]:
    """Evenly spaced from the first, with about `most_rows` rows of one series or of all."""
    rows = sum(i.row_count // (1 if series is None else i.series_count) for i in issues)
    return list(issues[:: 1 + max(rows // most_rows, (len(issues) - 1) // most_issues)])


def tally(connection: Connection, stream: str) -> tuple[Any, ...]:
    """Changes whenever an issue is added or removed."""
    query = select(func.count(), func.max(forecast_issues.c.id))
    return tuple(connection.execute(query.where(forecast_issues.c.stream == stream)).one())


def latest(connection: Connection, stream: str) -> Issue | None:
    """The forecast in force."""
    query = _ISSUES.filter_by(stream=stream, replay=False)
    row = connection.execute(query.order_by(forecast_issues.c.id.desc()).limit(1)).first()
    return None if row is None else _issue(row)


def frame(
    connection: Connection,
    issue: Issue,
    *,
    series: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> "pl.DataFrame":
    """An issue's rows by series and step, with the columns that it was issued with."""
    import polars as pl

    from robustcast_services.store.bulk import select_frame, with_labels

    layout = connection.scalar(select(forecast_issues.c.layout).filter_by(id=issue.id))
    names, extras = (layout["columns"], layout["extras"]) if layout else (COLUMNS, {})
    stored = [name for name in names if name not in extras] + ["extras"] * bool(extras)
    query = select(*(forecasts.c[name] for name in stored)).filter_by(issue_id=issue.id)
    if series is not None:
        query = query.filter_by(series=series)
    query = query.order_by(forecasts.c.series, forecasts.c.step).limit(limit).offset(offset)
    rows = select_frame(connection, query)
    if extras:
        kinds = pl.Struct({name: getattr(pl, kind) for name, kind in extras.items()})
        rows = rows.drop("extras").hstack(rows["extras"].str.json_decode(kinds).struct.unnest())
    return with_labels(rows[list(names)], issue.timezone)


def columns(connection: Connection, issue: Issue) -> list[str]:
    """The names of the columns that it was issued with."""
    layout = connection.scalar(select(forecast_issues.c.layout).filter_by(id=issue.id))
    return list(layout["columns"] if layout else COLUMNS)


def noted(connection: Connection, issue: Issue) -> list[list[str]]:
    """The series that each of its notes concerns. Empty for all, or where that was not stored."""
    layout = connection.scalar(select(forecast_issues.c.layout).filter_by(id=issue.id))
    return list((layout or {}).get("noted") or [[] for _ in issue.notes])


def steps(connection: Connection, issue: Issue) -> int:
    """How many periods from its origin an issue reaches."""
    query = select(forecasts.c.step).filter_by(issue_id=issue.id)
    last = query.order_by(forecasts.c.series.desc(), forecasts.c.step.desc()).limit(1)
    return connection.scalar(last) or 0


def means(
    connection: Connection, issue: Issue, series: str | None = None, *, own: bool = False
) -> "pl.DataFrame":
    """`series`, `time` and the `mean` of each single period: with `own`, before any override."""
    from robustcast_services.store.bulk import select_frame, with_labels

    mean = (func.coalesce(forecasts.c.model_mean, MEAN) if own else MEAN).label("mean")
    query = select(*forecasts.c["series", "time"], mean).filter_by(issue_id=issue.id)
    if series is not None:
        query = query.filter_by(series=series)
    return with_labels(select_frame(connection, query), issue.timezone)


def sums(connection: Connection, issue: Issue, series: str | None = None) -> "pl.DataFrame":
    """Each `series` with the `total` of its means over the horizon."""
    from robustcast_services.store.bulk import select_frame

    query = select(forecasts.c.series, func.sum(MEAN).label("total")).filter_by(issue_id=issue.id)
    if series is not None:
        query = query.filter_by(series=series)
    return select_frame(connection, query.group_by(forecasts.c.series))


def hierarchy(connection: Connection, issue: Issue | None) -> "Hierarchy":
    """Which of an issue's series are totals, and of what. Empty with no hierarchy or no issue."""
    from robustcast.forecasting.data.hierarchy import Hierarchy

    query = select(forecast_issues.c.hierarchy).filter_by(id=issue.id if issue else 0)
    return Hierarchy(**connection.scalar(query) or {})


def has_distribution(connection: Connection, issue: Issue) -> bool:
    query = select(forecast_distributions.c.issue_id).filter_by(issue_id=issue.id)
    return connection.scalar(query) is not None


def distribution(connection: Connection, issue: Issue) -> bytes | None:
    """What the trainer stored beside the rows. Only the newest few issues keep it."""
    query = select(forecast_distributions.c.state).filter_by(issue_id=issue.id)
    state = connection.scalar(query)
    return None if state is None else bytes(state)


def remove(connection: Connection, issue_id: int) -> None:
    for table in (forecasts, forecast_distributions):
        connection.execute(table.delete().filter_by(issue_id=issue_id))
    connection.execute(forecast_issues.delete().filter_by(id=issue_id))


def publish(
    connection: Connection,
    stream: str,
    rows: "pl.DataFrame",
    *,
    slot: datetime,
    now: datetime,
    as_of: datetime | None,
    timezone: str | None,
    model_version: int,
    notes: list[str],
    distribution: bytes | None = None,
    sequence: int | None = None,
    point: str = "mean",
    cumulative: bool = False,
    hierarchy: "Hierarchy | None" = None,
) -> Issue:
    """Issue a forecast. If the slot has one already, or it repeats the last, give that instead.

    `rows` has one row for each series and step. Beside COLUMNS it may have any columns of numbers,
    text or booleans. `mean` and `model_mean` are kept, but are not among those issued.
    """
    from hashlib import sha256

    import polars as pl

    from robustcast_services.store.bulk import insert_frame

    taken = connection.execute(_ISSUES.filter_by(stream=stream, slot=slot)).first()
    if taken is not None:
        return _issue(taken)
    rows = rows.sort("series", "step")
    origin, last_time = rows["origin", "time"].max().row(0)
    digest = sha256(rows.write_csv().encode()).hexdigest()
    current = latest(connection, stream)
    replay = bool(as_of and current and current.is_ahead_of(origin, as_of))
    for last in history(connection, stream, origin=origin) if replay else [current]:
        if last and (last.digest, last.model_version) == (digest, model_version):
            return last
    stored, extras = _with_extras(rows)
    totals = hierarchy.totals if hierarchy else {}
    entry = forecast_issues.insert().values(
        stream=stream,
        slot=slot,
        issued_at=now,
        as_of=as_of,
        replay=replay,
        origin=origin,
        timezone=timezone,
        model_version=model_version,
        series_count=len({*rows["series"].unique()} - totals.keys()),
        row_count=rows.height,
        digest=digest,
        notes=notes,
        last_time=last_time,
        layout={
            "columns": rows.drop("mean", "model_mean", strict=False).columns,
            "extras": extras,
            "noted": [getattr(note, "series", []) for note in notes],
        },
        sequence=sequence,
        point=point,
        cumulative=cumulative,
        hierarchy=vars(hierarchy) if totals else None,
        # Someone asked for each replay.
        kept=replay,
    )
    issue = _issue(connection.execute(entry.returning(*_ISSUES.selected_columns)).one())
    stored = stored.with_columns(issue_id=pl.lit(issue.id), stream=pl.lit(stream))
    insert_frame(connection, forecasts, stored)
    if distribution is not None and not replay:
        _keep_distribution(connection, issue, distribution)
    return issue


def _with_extras(rows: "pl.DataFrame") -> tuple["pl.DataFrame", dict[str, str]]:
    """The rows as the table holds them, and the name of the type of each column in `extras`."""
    import polars as pl

    own = [name for name in rows.columns if name in (*COLUMNS, "median", "mean", "model_mean")]
    extras = rows.drop(own).cast({pl.selectors.enum() | pl.selectors.categorical(): pl.String})
    if not extras.width:
        return rows, {}
    packed = extras.to_struct("extras").struct.json_encode()
    return rows[own].with_columns(packed), {name: str(kind) for name, kind in extras.schema.items()}


def _keep_distribution(connection: Connection, issue: Issue, state: bytes) -> None:
    table = forecast_distributions
    connection.execute(table.insert().values(issue_id=issue.id, stream=issue.stream, state=state))
    newest = select(table.c.issue_id).filter_by(stream=issue.stream)
    old = newest.order_by(table.c.issue_id.desc()).offset(DISTRIBUTIONS_KEPT)
    connection.execute(table.delete().where(table.c.issue_id.in_(old)))
