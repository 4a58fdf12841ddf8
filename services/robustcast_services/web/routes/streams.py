"""Streams and their series, ranked by trouble."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

import polars as pl
from fastapi import APIRouter
from sqlalchemy import Connection

from robustcast.forecasting.data.hierarchy import BOTTOM
from robustcast.monitoring.report import State
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.table import SERIES
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, models, observations, runs
from robustcast_services.store.monitoring import arrivals, incidents, reach, risk
from robustcast_services.store.monitoring.recent import FIGURES, recent
from robustcast_services.store.schema import to_label
from robustcast_services.web.routes.forecasts import Issue
from robustcast_services.web.routes.models import Run
from robustcast_services.web.service import (
    Label,
    Limit,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    has_words,
)

SortKey = Literal["name", "open_incidents", "error", "error_ratio", "coverage_80", "last_observed"]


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
    """The root mean squared error of the rows of the last seven blocks, as they were issued."""
    informed_error: float | None = None
    """The same, had the known covariates been planned as they were later observed."""
    error_ratio: float | None = None
    """`error` over that of a block at the newest rolling 0.9 quantile. Above 1 is unusual."""
    coverage_80: float | None = None
    """The share of values inside the 80% band, over the same blocks."""
    coverage_95: float | None = None
    last_observed: Label | None = None


class Series(Standing):
    alerting: bool
    """It is part of an open incident of a kind that pages."""
    level: str | None = None
    """In a hierarchy: `series`, or the level of which it is a total."""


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
    watch: str | None
    """The external forecast that errors and incidents describe, if not our own."""
    horizon: int
    issued_horizon: int | None
    """That of the forecast in force, whose model may be from before a change of `horizon`."""
    gap: int
    hierarchy: list[str]
    """The labels that give totals: the nested ones, and then any crossed groups."""
    splits: list[str]
    """The columns of attributes and labels that a scorecard can be split by."""
    frequency: str | None = None
    timezone: str | None = None
    period: str | None = None
    """The finest unit in a period's name: second, minute, day, week, month, quarter or year."""
    block: str | None = None
    """What a block is: a day, week, month, quarter, year or period."""
    recent_blocks: int
    """The blocks that `error` and the coverage span: at most seven. One for which no forecast
    was issued is not among them."""
    oldest_block: Label | None = None
    newest_block: Label | None = None
    replayed: bool
    """Those blocks are from before the stream went live, and a replay stands in."""
    quantile_blocks: int = risk.QUANTILE_BLOCKS
    """The blocks that a rolling quantile of risk spans."""
    unheard_incidents: int
    """Open incidents whose page reached nobody."""
    series_count: int
    """Without the totals of a hierarchy."""
    model: LiveModel | None
    forecast: Issue | None
    last_runs: list[Run]
    """The newest run of each job."""


def _period_name(grid: Grid) -> str:
    if grid.unit == "second":
        return "second" if grid.count % 60 else "minute"
    if grid.unit != "month":
        return "week" if (grid.unit, grid.count) == ("day", 7) else "day"
    # A fiscal quarter or year has no name that all would agree on.
    return {3: "quarter", 12: "year"}.get(0 if grid.phase else grid.count, "month")


def _block_name(grid: Grid) -> str:
    names = {"weekly": "week", "monthly": "month", "quarterly": "quarter", "yearly": "year"}
    return "day" if grid.seconds < 2 * DAY else names.get(grid.name, "period")


def _describe(connection: Connection, stream: StreamConfig) -> Stream:
    name, columns, now = stream.name, stream.columns, datetime.now(UTC)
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
        Status.STALE: feed is not None and now > feed.stale_at,
        Status.NOTED: bool(unresolved),
        Status.WAITING: forecast is None,
        Status.INSUFFICIENT_EVIDENCE: invariance is State.INSUFFICIENT_EVIDENCE,
        Status.HEALTHY: True,
    }
    fields = {
        "name": name,
        "status": next(status for status in Status if applies[status]),
        "open_incidents": len(unresolved),
        "unheard_incidents": sum(each.unheard for each in reach.of(connection, unresolved, now)),
        "invariance": invariance,
        "target": stream.columns.target,
        "known": stream.columns.known,
        "past": stream.columns.past,
        "watch": columns.watch,
        "horizon": stream.horizon,
        "issued_horizon": forecast and forecasts.steps(connection, forecast) - stream.model.gap,
        "gap": stream.model.gap,
        "hierarchy": columns.levels,
        "splits": [*dict.fromkeys(columns.attributes + columns.keep)],
        "series_count": observations.list_series(connection, name).height,
        "model": (live := models.live(connection, name))
        and vars(live.model) | {"pinned": live.pinned},
        "forecast": forecast,
        "last_runs": last_runs,
    }
    newest = recent(connection, name)
    fields["recent_blocks"] = len(newest.blocks)
    fields["replayed"] = newest.replayed and not columns.watch
    for errors in newest.figures(connection):
        fields |= errors
    if state := observations.describe(connection, name):
        grid = state.grid
        last = grid.time(state.last_period)
        fields |= {"frequency": grid.name, "timezone": grid.timezone, "last_observed": last}
        fields |= {"period": _period_name(grid), "block": _block_name(grid)}
        if blocks := [to_label(time, grid.timezone) for time in newest.blocks]:
            fields |= {"oldest_block": blocks[-1], "newest_block": blocks[0]}
    return Stream.model_validate(fields)


def _names(connection: Connection, stream: str, grid: Grid) -> pl.DataFrame:
    """`name`, `last_observed` and any `level` of all that have a target or a forecast."""
    issue, last = forecasts.latest(connection, stream), observations.LAST
    stored, hierarchy = (
        observations.list_series(connection, stream),
        forecasts.hierarchy(connection, issue),
    )
    seen = stored.drop_nulls(last)
    names = seen.select(name=SERIES, last_observed=grid.times(seen[last].to_numpy()))
    if issue and seen.height < stored.height:
        forecast = forecasts.sums(connection, issue).select(name="series")
        new = stored.filter(pl.col(last).is_null()).select(name=SERIES).join(forecast, "name")
        names = pl.concat([names, new], how="diagonal")
    if not hierarchy.totals:
        return names.with_columns(level=pl.lit(None, pl.String))
    above = pl.Series([hierarchy.above(name) for name in names["name"]], dtype=pl.List(pl.String))
    totals = names.with_columns(name=above).explode("name").drop_nulls("name")
    names = pl.concat([names, totals.group_by("name").agg(pl.max("last_observed"))])
    return names.with_columns(hierarchy.levels(names["name"]))


def _ranked_series(
    connection: Connection, stream: str, grid: Grid, only: str | None
) -> pl.DataFrame:
    listed = _names(connection, stream, grid)
    if only is not None:
        listed = listed.filter(name=only)
    involved = pl.DataFrame(
        [(name, i.pages) for i in incidents.unresolved(connection, stream) for name in i.series],
        schema={"name": pl.String, "pages": pl.Boolean},
        orient="row",
    )
    trouble = involved.group_by("name").agg(open_incidents=pl.len(), alerting=pl.any("pages"))
    figures = pl.DataFrame(
        recent(connection, stream).figures(connection, by_series=True, only=only),
        schema={"name": pl.String} | dict.fromkeys(FIGURES, pl.Float64),
    )
    return (
        listed.join(trouble, on="name", how="left")
        .with_columns(pl.col("open_incidents").fill_null(0), pl.col("alerting").fill_null(False))
        .join(figures, on="name", how="left")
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
        stream: str,
        search: Text = None,
        series: Text = None,
        totals: bool | None = None,
        sort: SortKey | None = None,
        descending: bool = False,
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> SeriesPage:
        """Those whose names hold each word of `search`, or the one called `series`.

        A hierarchy's totals are among them, unless `totals` asks for only them or for none. With
        no `sort`, alerting ones come first, and then the rest by `error_ratio`.
        """
        with service.store.read() as connection:
            state = observations.describe(connection, service.stream(stream).name)
            if state is None:
                return SeriesPage.of([], limit, offset, total=0)
            found = _ranked_series(connection, stream, state.grid, series)
        found = found.filter(has_words("name", search))
        if totals is not None:
            found = found.filter((pl.col("level") != BOTTOM).fill_null(False) == totals)
        if sort:
            key = pl.col("name").str.to_lowercase() if sort == "name" else sort
            found = found.sort(key, descending=descending, nulls_last=True, maintain_order=True)
        page = found.slice(offset, limit + 1).to_dicts()
        return SeriesPage.of(page, limit, offset, total=found.height)

    return router
