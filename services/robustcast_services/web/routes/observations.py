"""Observations: pushed in, and read out beside their forecasts."""

from datetime import UTC, datetime
from typing import Annotated

import polars as pl
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, StringConstraints
from sqlalchemy import Connection

from robustcast_services.config import StreamConfig
from robustcast_services.ingestor import retract
from robustcast_services.ingestor.ingest import push
from robustcast_services.planning import actuals
from robustcast_services.store import forecasts, observations
from robustcast_services.store.monitoring import risk
from robustcast_services.web import chart
from robustcast_services.web.service import (
    NO_NUL,
    Label,
    Limit,
    Number,
    Offset,
    Page,
    Reply,
    Service,
    not_found,
    require_series,
)
from robustcast_services.web.uploads import TABLE_BODY, read_upload

_MOST_PERIODS = 2000
_PUSHES_AT_ONCE = 2


class Pushed(Reply):
    rows: int
    """Rows stored because they held a new or changed value."""
    revised: int
    """Those of them that changed a value."""
    notes: list[str]


Name = Annotated[str, StringConstraints(pattern=NO_NUL)]


class Withdrawal(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    series: Name | list[Name] = []
    """By default, every series."""
    since: Name | None = None
    until: Name | None = None
    """The span to withdraw, with both ends. A date or a month as `until` counts in full."""
    columns: list[Name] = []
    """By default, the target and the past covariates."""


class Retraction(Reply):
    id: int
    series: list[str] | None
    """Null for every series."""
    since: Label
    until: Label
    columns: list[str]
    values: int
    """How many it withdrew."""
    retracted_at: datetime
    undone_at: datetime | None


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
    hierarchy = require_series(connection, stream.name, series)
    state = observations.describe(connection, stream.name)
    if state is None:
        raise not_found(f"{stream.name!r} has no target yet.")
    grid, issue = state.grid, forecasts.latest(connection, stream.name)
    origin = state.last_period + 1 if issue is None else grid.period_of(issue.origin)
    since, until = max(state.first_period, origin - periods), origin + chart.steps(stream)
    table = actuals.load(connection, stream, hierarchy, range(since, until), series)
    actual = actuals.targets(table).drop("series")
    predicted = [risk.scored(connection, stream.name, series)]
    if issue is not None:
        predicted.append(chart.by_period(connection, stream, issue, series))
    predictions = pl.concat(
        (frame.with_columns(grid.conform(frame["time"])) for frame in predicted),
        how="diagonal_relaxed",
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

    @router.post("/retractions")
    def retract_observations(stream: str, wanted: Withdrawal) -> Retraction:
        """Withdraw stored values by series and span, as a revision that can be undone."""
        made = retract.retract(
            service.store,
            service.stream(stream),
            datetime.now(UTC),
            series=[wanted.series] if isinstance(wanted.series, str) else wanted.series,
            since=wanted.since,
            until=wanted.until,
            columns=wanted.columns,
        )
        return Retraction.model_validate(made)

    @router.get("/retractions")
    def list_retractions(stream: str, limit: Limit = 100, offset: Offset = 0) -> Page[Retraction]:
        """The newest first."""
        with service.store.read() as connection:
            made = retract.list_retractions(connection, service.stream(stream))
        return Page[Retraction].of(made[offset:], limit, offset)

    @router.post("/retractions/{number}/undo")
    def undo_retraction(stream: str, number: Number) -> Retraction:
        """Bring back what a retraction withdrew. Values that have arrived since still stand."""
        settings = service.stream(stream)
        with service.store.read() as connection:
            if number > len(retract.list_retractions(connection, settings)):
                raise not_found(f"{stream!r} has no retraction {number}.")
        made = retract.undo(service.store, settings, number, datetime.now(UTC))
        return Retraction.model_validate(made)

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
