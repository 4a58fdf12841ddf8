"""Issued forecasts."""

from datetime import datetime
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict
from sqlalchemy import Connection

from robustcast.tables.io.write import to_csv, to_workbook
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, observations
from robustcast_services.web import chart
from robustcast_services.web.latest import remembering_route
from robustcast_services.web.service import (
    Label,
    Limit,
    Number,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    not_found,
    require_series,
)

_FILES = {
    "csv": (to_csv, "text/csv"),
    "xlsx": (to_workbook, "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
}
Format = Annotated[
    Literal["json", "csv", "xlsx"], Query(description="A file holds every row, and is not paged.")
]


class Issue(Reply):
    id: int
    stream: str
    issued_at: datetime
    origin: Label
    as_of: Label | None
    replay: bool
    """It was made afterwards, as by a backfill, and was never in force."""
    model_version: int
    series_count: int
    row_count: int
    notes: list[str]


class ForecastRow(Reply):
    """Further columns, such as quantiles, follow these where the forecast has them."""

    model_config = ConfigDict(extra="allow")

    series: str
    origin: Label
    time: Label
    step: int
    forecast: float | None
    lo_80: float | None
    hi_80: float | None
    lo_95: float | None
    hi_95: float | None
    model: str
    median: float | None = None


class Forecast(Page[ForecastRow]):
    issue: Issue


class ChartPoint(Reply):
    """The chosen issue's points also have its further columns."""

    model_config = ConfigDict(extra="allow")

    time: Label
    actual: float | None
    forecast: float | None
    issue: int | None
    """Null for a forecast that was never issued, but made afterwards for the monitor to score."""


class Chart(Reply):
    items: list[ChartPoint]
    issue: Issue | None
    """The last forecast that was issued of the period `at`, or else the one in force."""
    earlier: Label | None
    """The `at` for the window before, or null at the start of the data."""
    later: Label | None


def _read(
    connection: Connection,
    issue: forecasts.Issue,
    series: str | None,
    limit: int | None,
    offset: int,
) -> pl.DataFrame:
    rows = forecasts.frame(connection, issue, series=series, limit=limit, offset=offset)
    if series is not None and not offset and rows.is_empty():
        raise not_found(f"This forecast has no series {series!r}.")
    return rows


def _reply(
    connection: Connection,
    issue: forecasts.Issue,
    series: str | None,
    limit: int,
    offset: int,
    form: str,
) -> Forecast | Response:
    if form == "json":
        rows = _read(connection, issue, series, limit + 1, offset)
        return Forecast.of(rows.to_dicts(), limit, offset, issue=issue)
    (write, media_type), state = _FILES[form], observations.describe(connection, issue.stream)
    content = write(_read(connection, issue, series, None, 0), state.grid if state else None)
    name = {"Content-Disposition": f'attachment; filename="forecast-{issue.id}.{form}"'}
    return Response(content, media_type=media_type, headers=name)


def _chart(
    connection: Connection, stream: StreamConfig, series: str | None, at: str | None, periods: int
) -> Chart:
    state = observations.describe(connection, stream.name)
    if state is None:
        raise not_found(f"{stream.name!r} has no observations yet.")
    if series is not None:
        require_series(connection, stream.name, series)
    grid, first, issue = state.grid, state.first_period, forecasts.latest(connection, stream.name)
    present = grid.period_of(issue.origin) if issue else state.last_period + 1
    if at is None:
        start, stop = present - periods, present + stream.horizon
    else:
        end = max(present + stream.horizon, state.last_period + 1)
        if not first <= (period := grid.period_of(at)) < end:
            span = " to ".join(time.isoformat() for time in grid.times([first, end - 1]))
            raise not_found(f"There is nothing at that date. Choose one from {span}.")
        issue = chart.issue_at(connection, stream, grid, period)
        origin = grid.period_of(issue.origin) if issue else period
        start, stop = origin - periods // 2, min(origin + stream.horizon + periods // 2, end)
    span_shown = range(max(start, first), stop)
    points = chart.points(connection, stream, grid, span_shown, series, issue)
    return Chart.model_validate(
        {
            "items": points.to_dicts(),
            "issue": issue,
            "earlier": grid.time(start - 1) if start > first else None,
            "later": grid.time(stop) if stop < present else None,
        }
    )


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["forecasts"])
    files: dict[str, Any] = {media_type: {} for _, media_type in _FILES.values()}
    either: dict[str, Any] = {"response_model": Forecast, "responses": {200: {"content": files}}}

    def latest_forecast(
        stream: str,
        series: Text = None,
        limit: Limit = 1000,
        offset: Offset = 0,
        format: Format = "json",
    ) -> Forecast | Response:
        """The forecast in force, by series and step."""
        with service.store.read() as connection:
            found = forecasts.latest(connection, service.stream(stream).name)
            if found is None:
                raise not_found(f"{stream!r} has no forecast yet. Its first cycle will issue one.")
            return _reply(connection, found, series, limit, offset, format)

    router.add_api_route(
        "/forecast", latest_forecast, route_class_override=remembering_route(service), **either
    )

    @router.get("/forecasts")
    def list_forecasts(stream: str, limit: Limit = 100, offset: Offset = 0) -> Page[Issue]:
        """Every forecast that is kept, latest origin first."""
        with service.store.read() as connection:
            name = service.stream(stream).name
            found = forecasts.history(connection, name, limit=limit + 1, offset=offset)
        return Page[Issue].of(found, limit, offset)

    @router.get("/forecasts/{issue}", **either)
    def issued_forecast(
        stream: str,
        issue: Number,
        series: Text = None,
        limit: Limit = 1000,
        offset: Offset = 0,
        format: Format = "json",
    ) -> Forecast | Response:
        """One forecast, exactly as it was issued."""
        with service.store.read() as connection:
            found = forecasts.find(connection, service.stream(stream).name, issue)
            if found is None:
                raise not_found(f"{stream!r} has no forecast {issue}.")
            return _reply(connection, found, series, limit, offset, format)

    @router.get("/chart")
    def show_chart(
        stream: str,
        series: Text = None,
        at: Text = None,
        periods: Annotated[int, Query(ge=2, le=2000)] = 100,
    ) -> Chart:
        """Actual values and forecasts as issued, around the time `at` or before the present.

        It spans the horizon and `periods` more. With no `series` it gives the total of all.
        """
        with service.store.read() as connection:
            return _chart(connection, service.stream(stream), series, at, periods)

    return router
