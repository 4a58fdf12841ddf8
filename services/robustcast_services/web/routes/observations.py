"""Observations: pushed in, and read out beside their forecasts."""

from datetime import UTC, datetime
from typing import Annotated

import polars as pl
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request
from sqlalchemy import Connection

from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.ingest import push
from robustcast_services.store import forecasts, observations
from robustcast_services.store.monitoring import risk
from robustcast_services.web.service import NO_NUL, Label, Reply, Service, require_series
from robustcast_services.web.uploads import TABLE_BODY, read_upload

_MOST_PERIODS = 2000
_PUSHES_AT_ONCE = 2
_FORECAST = ("time", "forecast", "lo_80", "hi_80", "lo_95", "hi_95")


class Pushed(Reply):
    rows: int
    """Rows stored because they held a new or changed value."""
    revised: int
    """Those of them that changed a value."""
    notes: list[str]


class Point(Reply):
    time: Label
    actual: float | None = None
    forecast: float | None = None
    lo_80: float | None = None
    hi_80: float | None = None
    lo_95: float | None = None
    hi_95: float | None = None


class Timeline(Reply):
    items: list[Point]


def _timeline(
    connection: Connection, stream: StreamConfig, series: str, periods: int
) -> pl.DataFrame:
    require_series(connection, stream.name, series)
    state = observations.describe(connection, stream.name)
    assert state is not None
    grid, issue = state.grid, forecasts.latest(connection, stream.name)
    origin = state.last_period + 1 if issue is None else grid.period_of(issue.origin)
    since, until = max(state.first_period, origin - periods), origin + stream.horizon
    table = observations.load(connection, stream, since, until=until)
    assert table is not None
    actual = table.frame.filter(pl.col(SERIES) == series).select(time=TIME, actual=TARGET)
    predicted = [risk.scored(connection, stream.name, series)]
    if issue is not None:
        predicted.append(forecasts.frame(connection, issue, series=series))
    predictions = pl.concat(
        frame.select(_FORECAST).with_columns(grid.conform(frame["time"])) for frame in predicted
    )
    return (
        pl.DataFrame({"time": grid.times(range(since, until))})
        .join(actual, on="time", how="left")
        .join(predictions.unique("time", keep="last"), on="time", how="left")
        .sort("time")
    )


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["observations"])
    # A table takes many times its upload's size in memory, and readers need the threads.
    turns = CapacityLimiter(_PUSHES_AT_ONCE)

    @router.post("/observations", openapi_extra=TABLE_BODY)
    async def push_observations(stream: str, request: Request) -> Pushed:
        """Store rows that have the stream's columns, all or none. It is safe to send them again."""
        settings, body = service.stream(stream), await read_upload(request)
        kind = request.headers.get("content-type", "")
        stored = await to_thread.run_sync(
            lambda: push(service.store, settings, body, kind, datetime.now(UTC)), limiter=turns
        )
        return Pushed.model_validate(stored)

    @router.get("/timeline")
    def show_timeline(
        stream: str,
        series: Annotated[str, Query(pattern=NO_NUL)],
        periods: Annotated[int, Query(ge=0, le=_MOST_PERIODS)] = 100,
    ) -> Timeline:
        """One series over the forecast in force and the `periods` before it.

        Before the origin, the forecasts are those that the monitor scored: each was made from the
        start of its block, before the block was learnt.
        """
        with service.store.read() as connection:
            points = _timeline(connection, service.stream(stream), series, periods)
        return Timeline.model_validate({"items": points.to_dicts()})

    return router
