"""What the monitor has measured, and its own state. Times are the starts of blocks."""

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
    Index,
    Integer,
    LargeBinary,
    Select,
    Table,
    Text,
    bindparam,
    func,
    select,
)

from robustcast_services.store.schema import RowId, UtcTime, metadata, to_label

if TYPE_CHECKING:
    import polars as pl

QUANTILES = {"q50": 0.5, "q90": 0.9, "q95": 0.95, "q99": 0.99}
QUANTILE_BLOCKS = 90
"""The window of the monitor's rolling quantiles."""
_ROLLING = (*QUANTILES, "coverage_80", "coverage_95", "shift")
_FIGURES = ("risk", "informed_risk", "inside_80", "inside_95", "gamma", *_ROLLING)
_COUNTS = ("replayed_rows", "replayed_blocks")
# Releases up to 0.2.0 filled these. They stay for those who read their history with SQL.
_RETIRED = tuple(f"unanchored_{name}" for name in ("risk", *QUANTILES))

stream_risk = Table(
    "stream_risk",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("time", UtcTime, primary_key=True),
    Column("row_count", Integer, nullable=False),
    *(Column(name, Double) for name in _FIGURES + _RETIRED),
    *(Column(name, Integer) for name in _COUNTS),
    sqlite_with_rowid=False,
)

# Keyed by time before series, so that a new block appends and an old one drops off the front.
series_risk = Table(
    "series_risk",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("time", UtcTime, primary_key=True),
    Column("series", Text, primary_key=True),
    Column("row_count", Integer, nullable=False),
    *(Column(name, Double) for name in _FIGURES + _RETIRED),
    *(Column(name, Integer) for name in _COUNTS),
    sqlite_with_rowid=False,
)

SCORED = ("actual", "forecast", "lo_80", "hi_80", "lo_95", "hi_95")

scored_forecasts = Table(
    "scored_forecasts",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("time", UtcTime, primary_key=True),
    Column("series", Text, primary_key=True),
    *(Column(name, Double) for name in SCORED),
    Column("informed", Double),
    Column("replayed", Boolean),
    sqlite_with_rowid=False,
)

invariance_evidence = Table(
    "invariance_evidence",
    metadata,
    Column("stream", Text, nullable=False),
    Column("time", UtcTime, nullable=False),
    Column("variable", Text),
    Column("evidence", Double),
    Column("series", Text),
    Index("invariance_evidence_time", "stream", "time"),
)

icp_results = Table(
    "icp_results",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("time", UtcTime, nullable=False),
    Column("timezone", Text),
    Column("incident_id", RowId),
    Column("rejected", Boolean, nullable=False),
    Column("summary", Text, nullable=False),
    Column("result", JSON, nullable=False),
    Index("icp_results_time", "stream", "time"),
    sqlite_autoincrement=True,
)

_TIMED_TABLES = (stream_risk, series_risk, scored_forecasts, invariance_evidence, icp_results)

monitors = Table(
    "monitors",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("verdict", Text, nullable=False),
    Column("timezone", Text),
    Column("updated_at", UtcTime, nullable=False),
    Column("end_period", BigInteger, nullable=False),
    Column("history_end", BigInteger),
    Column("layout", Text, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Column("looked_ahead", Text),
)


@dataclass(frozen=True)
class Standing:
    """Where a stream's monitor stands."""

    stream: str
    verdict: str
    """A `robustcast.monitoring.report.State`."""
    timezone: str | None
    updated_at: datetime
    end_period: int
    """The period after the newest row that it has judged."""
    history_end: int | None
    """Where the first load ended. None while that is still being read."""
    layout: str
    """A digest of what it watches. When that changes, it starts afresh."""
    looked_ahead: str | None = None
    """Marks the stored data as it was when the monitor last went ahead of the trainer."""


@dataclass(frozen=True)
class IcpResult:
    id: int
    stream: str
    time: datetime
    timezone: str | None
    incident_id: int | None
    """The incident that called for it, or None for a routine one."""
    rejected: bool
    summary: str
    result: dict[str, Any]
    """The fields of `robustcast.monitoring.report.Invariance`."""


def standing(connection: Connection, stream: str) -> Standing | None:
    query = select(*(monitors.c[field.name] for field in fields(Standing)))
    row = connection.execute(query.filter_by(stream=stream)).first()
    return None if row is None else Standing(*row)


def monitor_state(connection: Connection, stream: str) -> bytes:
    """The packed `Monitor`."""
    query = select(monitors.c.state).filter_by(stream=stream)
    return bytes(connection.execute(query).scalar_one())


def save_monitor(connection: Connection, place: Standing, state: bytes) -> None:
    connection.execute(monitors.delete().filter_by(stream=place.stream))
    connection.execute(monitors.insert().values(**vars(place), state=state))


def put_blocks(
    connection: Connection,
    stream: str,
    whole: "pl.DataFrame",
    by_series: "pl.DataFrame",
    evidence: "pl.DataFrame",
) -> None:
    """Store a `Report`'s rows, in place of the earlier ones for their blocks."""
    import polars as pl

    names, has_rows = {"rows": "row_count"}, pl.col("row_count") > 0
    _put(connection, stream_risk, stream, whole.rename(names), "time", only=has_rows)
    _put(connection, series_risk, stream, by_series.rename(names), "time", "series", only=has_rows)
    _put(connection, invariance_evidence, stream, evidence, "time")


def add_scored(connection: Connection, stream: str, rows: "pl.DataFrame") -> None:
    """A row whose target was withdrawn keeps its forecast, in case the target comes back."""
    import polars as pl

    has_forecast = pl.col("forecast").is_not_null()
    _put(connection, scored_forecasts, stream, rows, "time", "series", only=has_forecast)


def _put(
    connection: Connection,
    table: Table,
    stream: str,
    rows: "pl.DataFrame",
    *keys: str,
    only: "pl.Expr | bool" = True,
) -> None:
    """Delete the stored rows that have the same `keys` as any of `rows`, and append `only` some."""
    import polars as pl

    from robustcast_services.store.bulk import insert_frame

    if rows.is_empty():
        return
    rows = rows.sort(keys).with_columns(stream=pl.lit(stream))
    rows = rows.select(column.name for column in _in_use(table))
    if newest := connection.scalar(select(_newest(table, stream))):
        again = rows.filter(pl.col("time").dt.epoch("us") <= round(newest.timestamp() * 1e6))
        same = table.delete().filter_by(stream=stream, **{key: bindparam(key) for key in keys})
        if again.height:
            connection.execute(same, again.select(keys).unique().to_dicts())
    insert_frame(connection, table, rows.filter(only))


def drop_before(connection: Connection, table: Table, stream: str, time: datetime) -> None:
    connection.execute(table.delete().filter_by(stream=stream).where(table.c.time < time))


def forget(connection: Connection, stream: str, since: datetime | None = None) -> None:
    """Drop a stream's figures, or those from a time on. Its incidents stay."""
    for table in _TIMED_TABLES:
        rows = table.delete().filter_by(stream=stream)
        connection.execute(rows.where(table.c.time >= since) if since else rows)


def newest_before(connection: Connection, stream: str, time: datetime) -> datetime | None:
    """The last judged block that began before a time, labelled as the data is."""
    table = invariance_evidence
    query = select(func.max(table.c.time)).filter_by(stream=stream).where(table.c.time < time)
    newest, place = connection.scalar(query), standing(connection, stream)
    return to_label(newest, place.timezone) if newest and place else None


def latest(connection: Connection, stream: str) -> dict[str, Any] | None:
    """The stream's figures for its newest block, with the time as stored."""
    query = select(*_in_use(stream_risk)).filter_by(stream=stream)
    row = connection.execute(query.order_by(stream_risk.c.time.desc()).limit(1)).first()
    return None if row is None else dict(row._mapping)


def latest_evidence(connection: Connection, stream: str) -> dict[str | None, float]:
    """The newest block's evidence by variable (None for the level), strongest first."""
    table = invariance_evidence
    query = select(table.c.variable, table.c.evidence).where(
        table.c.stream == stream, table.c.time == _newest(table, stream), table.c.evidence >= 0
    )
    rows = connection.execute(query.order_by(table.c.evidence.desc(), table.c.variable))
    return {row.variable: row.evidence for row in rows}


def blocks(
    connection: Connection,
    stream: str,
    *,
    series: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> "pl.DataFrame":
    """The risk of a stream or of one series, in time order. `offset` counts from the newest."""
    table = stream_risk if series is None else series_risk
    query = _without_stream(table, stream)
    if series is not None:
        # Naming the blocks turns a scan of every series into one look-up a block.
        times = select(stream_risk.c.time).filter_by(stream=stream)
        query = query.filter_by(series=series).where(table.c.time.in_(times))
    query = query.order_by(table.c.time.desc()).limit(limit).offset(offset)
    return _labelled(connection, stream, query).reverse()


def scored(connection: Connection, stream: str, series: str) -> "pl.DataFrame":
    """The recent forecasts that the monitor judged, beside what happened, in time order."""
    query = _without_stream(scored_forecasts, stream).filter_by(series=series)
    return _labelled(connection, stream, query.order_by(scored_forecasts.c.time))


def scored_between(
    connection: Connection, stream: str, first: datetime, last: datetime
) -> "pl.DataFrame":
    """The same for all series, in no order."""
    query = _without_stream(scored_forecasts, stream)
    return _labelled(connection, stream, query.where(scored_forecasts.c.time.between(first, last)))


def evidence(
    connection: Connection, stream: str, *, since: datetime | None = None
) -> "pl.DataFrame":
    """Evidence against invariance by block and variable, in time order."""
    query = _without_stream(invariance_evidence, stream)
    if since is not None:
        query = query.where(invariance_evidence.c.time >= since)
    return _labelled(connection, stream, query).sort("time", "variable")


def add_icp(
    connection: Connection,
    place: Standing,
    time: datetime,
    result: dict[str, Any],
    incident_id: int | None = None,
) -> None:
    connection.execute(
        icp_results.insert().values(
            stream=place.stream,
            time=time,
            timezone=place.timezone,
            incident_id=incident_id,
            rejected=result["rejected"],
            summary=result["summary"],
            result=result,
        )
    )


def has_icp(connection: Connection, incident_id: int, stream: str) -> bool:
    query = select(icp_results.c.id).filter_by(stream=stream, incident_id=incident_id)
    return connection.scalar(query.limit(1)) is not None


def icp_history(
    connection: Connection, stream: str, *, limit: int = 100, offset: int = 0
) -> list[IcpResult]:
    """Newest first."""
    query = select(icp_results).filter_by(stream=stream)
    query = query.order_by(icp_results.c.time.desc(), icp_results.c.id.desc())
    return [
        IcpResult(**{**row._mapping, "time": to_label(row.time, row.timezone)})
        for row in connection.execute(query.limit(limit).offset(offset))
    ]


def _newest(table: Table, stream: str) -> Any:
    inner = table.alias()
    return select(func.max(inner.c.time)).where(inner.c.stream == stream).scalar_subquery()


def _in_use(table: Table) -> list[Column[Any]]:
    return [column for column in table.columns if column.name not in _RETIRED]


def _without_stream(table: Table, stream: str) -> Select[*tuple[Any, ...]]:
    columns = (column for column in _in_use(table) if column.name != "stream")
    return select(*columns).where(table.c.stream == stream)


def _labelled(
    connection: Connection, stream: str, query: Select[*tuple[Any, ...]]
) -> "pl.DataFrame":
    from robustcast_services.store.bulk import select_frame, with_labels

    place = standing(connection, stream)
    return with_labels(select_frame(connection, query), place.timezone if place else None)
