"""Streams and their series, ranked by trouble."""

from datetime import UTC, datetime
from enum import StrEnum

import polars as pl
from fastapi import APIRouter
from sqlalchemy import Connection, func, select

from robustcast.monitoring.report import State
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, models, observations, runs
from robustcast_services.store.bulk import select_frame
from robustcast_services.store.monitoring import arrivals, incidents, risk
from robustcast_services.web.routes.forecasts import Issue
from robustcast_services.web.routes.models import Run
from robustcast_services.web.service import Label, Limit, Offset, Page, Reply, Service, Text

_RECENT_BLOCKS = 7


class Status(StrEnum):
    """From the most trouble to the least."""

    FAILING = "failing"
    ALERTING = "alerting"
    STALE = "stale"
    NOTED = "noted"
    WAITING = "waiting"
    INSUFFICIENT_EVIDENCE = "insufficient_evidence"
    HEALTHY = "healthy"


class Standing(Reply):
    name: str
    open_incidents: int
    error: float | None = None
    """The root mean squared error of the last seven blocks."""
    error_ratio: float | None = None
    """`error` over that of a block at the rolling 0.9 quantile. Above 1 is unusual."""
    coverage_80: float | None = None
    last_observed: Label | None = None


class Series(Standing):
    alerting: bool
    """It is part of an open incident of a kind that pages."""


class SeriesPage(Page[Series]):
    total: int


class LiveModel(Reply):
    version: int
    gamma: float
    pinned: bool


class Stream(Standing):
    status: Status
    invariance: State
    target: str
    known: list[str]
    past: list[str]
    horizon: int
    frequency: str | None = None
    timezone: str | None = None
    series_count: int
    model: LiveModel | None
    forecast: Issue | None
    last_runs: list[Run]
    """The newest run of each job."""


def _recent_errors(connection: Connection, stream: str, *, by_series: bool) -> pl.DataFrame:
    table = risk.series_risk if by_series else risk.stream_risk
    times = risk.stream_risk.alias().c
    recent = select(times.time).where(times.stream == stream).order_by(times.time.desc())
    keys = [(table.c.series if by_series else table.c.stream).label("name")]
    figures = [
        func.avg(c, type_=c.type).label(c.name) for c in table.c["risk", "q90", "coverage_80"]
    ]
    query = select(*keys, *figures).group_by(*keys)
    query = query.where(table.c.stream == stream, table.c.time.in_(recent.limit(_RECENT_BLOCKS)))
    return select_frame(connection, query).select(
        "name",
        "coverage_80",
        error=pl.col("risk").sqrt(),
        error_ratio=pl.when(pl.col("q90") > 0).then(pl.col("risk") / pl.col("q90")).sqrt(),
    )


def _describe(connection: Connection, stream: StreamConfig) -> Stream:
    name = stream.name
    unresolved = incidents.unresolved(connection, name)
    last_runs = [run for job in runs.JOBS if (run := runs.latest(connection, name, job))]
    forecast = forecasts.latest(connection, name)
    monitor, feed = risk.standing(connection, name), arrivals.find(connection, name)
    invariance = State(monitor.verdict) if monitor else State.INSUFFICIENT_EVIDENCE
    applies = {
        Status.FAILING: any(run.status == runs.FAILED for run in last_runs)
        or any(incident.kind == Kind.JOB_FAILED for incident in unresolved),
        Status.ALERTING: any(incident.pages for incident in unresolved),
        # The monitor opens an incident for this, unless it has stopped too.
        Status.STALE: feed is not None and datetime.now(UTC) > feed.stale_at,
        Status.NOTED: bool(unresolved),
        Status.WAITING: forecast is None,
        Status.INSUFFICIENT_EVIDENCE: invariance is State.INSUFFICIENT_EVIDENCE,
        Status.HEALTHY: True,
    }
    fields = {
        "name": name,
        "status": next(status for status in Status if applies[status]),
        "open_incidents": len(unresolved),
        "invariance": invariance,
        "target": stream.columns.target,
        "known": stream.columns.known,
        "past": stream.columns.past,
        "horizon": stream.horizon,
        "series_count": observations.list_series(connection, name).height,
        "model": (live := models.live(connection, name))
        and vars(live.model) | {"pinned": live.pinned},
        "forecast": forecast,
        "last_runs": last_runs,
    }
    for errors in _recent_errors(connection, name, by_series=False).to_dicts():
        fields |= errors
    if state := observations.describe(connection, name):
        grid = state.grid
        last = grid.time(state.last_period)
        fields |= {"frequency": grid.name, "timezone": grid.timezone, "last_observed": last}
    return Stream.model_validate(fields)


def _ranked_series(connection: Connection, stream: str, grid: Grid) -> pl.DataFrame:
    listed = observations.list_series(connection, stream).drop_nulls(observations.LAST)
    listed = listed.select(
        name=pl.col(SERIES), last_observed=grid.times(listed[observations.LAST].to_numpy())
    )
    involved = pl.DataFrame(
        [(name, i.pages) for i in incidents.unresolved(connection, stream) for name in i.series],
        schema={"name": pl.String, "pages": pl.Boolean},
        orient="row",
    )
    trouble = involved.group_by("name").agg(open_incidents=pl.len(), alerting=pl.any("pages"))
    return (
        listed.join(trouble, on="name", how="left")
        .with_columns(pl.col("open_incidents").fill_null(0), pl.col("alerting").fill_null(False))
        .join(_recent_errors(connection, stream, by_series=True), on="name", how="left")
        .sort(
            "alerting",
            "error_ratio",
            "name",
            descending=[True, True, False],
            nulls_last=True,
        )
    )


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams", tags=["streams"])

    @router.get("")
    def list_streams(limit: Limit = 100, offset: Offset = 0) -> Page[Stream]:
        """The configured streams, the most troubled first."""
        with service.store.read() as connection:
            found = [_describe(connection, stream) for stream in service.config.streams.values()]
        found.sort(key=lambda s: (list(Status).index(s.status), -(s.error_ratio or 0), s.name))
        return Page[Stream].of(found[offset:], limit, offset)

    @router.get("/{stream}")
    def show_stream(stream: str) -> Stream:
        """Where one stream stands."""
        with service.store.read() as connection:
            return _describe(connection, service.stream(stream))

    @router.get("/{stream}/series")
    def list_series(
        stream: str, search: Text = None, limit: Limit = 100, offset: Offset = 0
    ) -> SeriesPage:
        """The series whose names hold `search`: alerting ones first, then by `error_ratio`."""
        with service.store.read() as connection:
            state = observations.describe(connection, service.stream(stream).name)
            if state is None:
                return SeriesPage.of([], limit, offset, total=0)
            found = _ranked_series(connection, stream, state.grid)
        if search:
            names = pl.col("name").str.to_lowercase()
            found = found.filter(names.str.contains(search.lower(), literal=True))
        page = found.slice(offset, limit + 1).to_dicts()
        return SeriesPage.of(page, limit, offset, total=found.height)

    return router
