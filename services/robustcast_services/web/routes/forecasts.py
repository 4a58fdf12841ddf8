"""Issued forecasts."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Depends, Query, Response
from pydantic import ConfigDict
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import TOTAL
from robustcast.forecasting.settings import Point, Unit
from robustcast.tables.io.raw import quoted
from robustcast.tables.io.write import to_csv, to_workbook
from robustcast.tables.table import SERIES
from robustcast_services.config import StreamConfig
from robustcast_services.planning import issued
from robustcast_services.planning.issued import Shape
from robustcast_services.store import forecasts, observations
from robustcast_services.trainer.publish import PINNED_NOTE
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
    require_issue,
    require_series,
)

_FILES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
Members = Annotated[bool, Query(description="A total comes with the series that it adds up.")]
Format = Annotated[
    Literal["json", "csv", "xlsx"], Query(description="A file holds every row, and is not paged.")
]
Numbers = Annotated[list[str] | None, Query(description="Numbers with commas between, or none.")]


def _shape(
    point: Point | None = None,
    quantiles: Numbers = None,
    exceeds: Numbers = None,
    cumulative: bool | None = None,
    totals: Unit | None = None,
) -> Shape:
    numbers = _numbers("quantiles", quantiles), _numbers("exceeds", exceeds)
    return Shape(point, *numbers, cumulative, totals)


def _numbers(name: str, texts: list[str] | None) -> tuple[float, ...] | None:
    if texts is None:
        return None
    given = ",".join(texts)
    # "7,000" is not the two numbers 7 and 0.
    if not re.search(r"\d,0\d", given):
        with suppress(ValueError):
            return tuple(float(word) for word in given.split(",") if word.strip())
    raise InputError(f"{name} is {quoted(given)}. Use numbers, with commas only between them.")


Shaped = Annotated[Shape, Depends(_shape)]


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
    """Without the totals of a hierarchy."""
    row_count: int
    notes: list[str]
    point: str
    """Whether it was issued with the `mean` or the `median` as `forecast`."""
    cumulative: bool
    """It was issued as running totals."""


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
    notes: list[str]
    """On calendar totals, beside those of the issue."""


class Total(Reply):
    series: str | None
    """Null for the sum of all series, in a stream with no hierarchy."""
    level: str | None
    total: float
    """The sum of the means over the horizon."""
    lo_80: float | None = None
    """The band of that sum, while the forecast has its distribution."""
    hi_80: float | None = None


class Totals(Page[Total]):
    """`items` are what the one in question, `own`, adds up: the largest first."""

    own: Total
    above: list[str]
    """The totals that it counts toward, from the top down."""
    ways: list[str]
    """The levels by which it can be split. Crossed groups give the top total several."""
    total: int


class ChartPoint(Reply):
    """The chosen issue's points also have its further columns."""

    model_config = ConfigDict(extra="allow")

    time: Label
    actual: float | None
    partial: float | None = None
    """For the sum of all series, where some have no value: the sum of the others."""
    missing: int | None = None
    """How many have none."""
    forecast: float | None
    issue: int | None
    """Null for a forecast that was never issued, but made afterwards for the monitor to score."""


class Chart(Reply):
    items: list[ChartPoint]
    issue: Issue | None
    """The forecast that starts at `at`, or the last one issued of it, or the one in force."""
    earlier: Label | None
    """The `at` for the window before, or null at the start of the data."""
    later: Label | None
    absence: str | None
    """Why `issue` has no rows here, if it has none."""
    notes: list[str]
    """Those of its notes that concern this series."""


def _reply(
    connection: Connection,
    stream: StreamConfig,
    issue: forecasts.Issue,
    shape: Shape,
    series: str | None,
    members: bool,
    limit: int,
    offset: int,
    form: str,
) -> Forecast | Response:
    most, skipped = (limit + 1, offset) if form == "json" else (None, 0)
    notes = issued.calendar_notes(connection, stream, issue, shape, series)
    rows = issued.rows(
        connection, stream, issue, shape, series=series, members=members, limit=most, offset=skipped
    )
    if series is not None and not skipped and rows.is_empty():
        raise not_found(f"This forecast has no series {series!r}.")
    if form == "json":
        return Forecast.of(rows.to_dicts(), limit, offset, issue=issue, notes=notes)
    state = observations.describe(connection, issue.stream)
    grid, is_running = state.grid if state else None, shape.is_running(issue)
    if form == "csv":
        content = to_csv(rows, grid)
    else:
        about = issued.about(
            replace(issue, notes=[*issue.notes, *notes]), shape, stream.columns.target, rows.columns
        )
        content = to_workbook(rows, grid, "Running totals" if is_running else "Forecast", about)
    by = f"-by-{shape.totals}" * bool(shape.totals)
    name = f"{'running-totals-of-' * is_running}forecast-{issue.id}{by}.{form}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=_FILES[form], headers=headers)


def _totals(
    connection: Connection,
    issue: forecasts.Issue,
    series: str | None,
    by: str | None,
    limit: int,
    offset: int,
) -> Totals:
    hierarchy = forecasts.hierarchy(connection, issue)
    series = TOTAL if series is None and hierarchy.totals else series
    has_members = series is None or series in hierarchy.totals
    sums = forecasts.sums(connection, issue, None if has_members else series)
    sums = sums.with_columns(
        level=hierarchy.levels(sums["series"]) if hierarchy.totals else pl.lit(None, pl.String)
    )
    own, members = sums.select(pl.sum("total")), sums
    ways = hierarchy.below(series) if series in hierarchy.totals else {}
    if series is not None:
        below = ways.get(by or "") or next(iter(ways.values()), [])
        own, members = sums.filter(series=series), sums.filter(pl.col("series").is_in(below))
    if own.is_empty():
        raise not_found(f"This forecast has no series {series!r}.")
    page = members.sort("total", "series", descending=[True, False]).slice(offset, limit + 1)
    rows = pl.concat([own, page], how="diagonal_relaxed").cast({"series": pl.String})
    bands = issued.total_bands(connection, issue, rows["series"].drop_nulls().to_list())
    first, *rest = rows.join(bands, "series", "left", maintain_order="left").to_dicts()
    above = hierarchy.above(series)[::-1] if series else []
    return Totals.of(
        rest, limit, offset, own=first, above=above, ways=[*ways], total=members.height
    )


def _chart(
    connection: Connection, stream: StreamConfig, series: str | None, at: str | None, periods: int
) -> Chart:
    state = observations.describe(connection, stream.name)
    if state is None:
        raise not_found(f"{stream.name!r} has no observations yet.")
    hierarchy, steps = require_series(connection, stream.name, series), chart.steps(stream)
    series = TOTAL if series is None and hierarchy.totals else series
    grid, first, issue = state.grid, state.first_period, forecasts.latest(connection, stream.name)
    present = grid.period_of(issue.origin) if issue else state.last_period + 1
    listed = observations.list_series(connection, stream.name)
    lowest = [] if series is None else hierarchy.members(series)
    last = listed.filter(pl.col(SERIES).is_in(lowest)).select(pl.max(observations.LAST)).item()
    if at is None:
        start, stop = present - periods, present + steps
        has_stopped = last is not None and last < present
        if has_stopped and issue and forecasts.sums(connection, issue, series).is_empty():
            start, stop = last + 1 - periods, last + 1 + steps
    else:
        end = max(present + steps, state.last_period + 1)
        period = grid.period_of(at)
        # A date names all of its periods.
        named = range(max(period, first), min(max(period, grid.last_period_of(at)) + 1, end))
        if not named:
            span = " to ".join(grid.text(each) for each in (first, end - 1))
            raise not_found(f"There is nothing at that date. Choose one from {span}.")
        issue = chart.issue_at(connection, stream, grid, named)
        origin = grid.period_of(issue.origin) if issue else named.start
        start, stop = origin - periods // 2, min(origin + steps + periods // 2, end)
    span_shown = range(max(start, first), stop)
    points = chart.points(connection, stream, grid, hierarchy, span_shown, series, issue)
    notes = issue.notes if issue else []
    if issue and series is not None:
        notes = issued.notes_on(notes, forecasts.noted(connection, issue), {series, *lowest})
    # The stream's heading shows a pin, for as long as it lasts.
    notes = [note for note in notes if issue and note != PINNED_NOTE.format(issue.model_version)]
    is_shown = issue is not None and issue.id in points["issue"]
    return Chart.model_validate(
        {
            "items": points.to_dicts(),
            "issue": issue,
            "earlier": grid.time(start - 1) if start > first else None,
            "later": grid.time(stop) if stop < present else None,
            "absence": None if is_shown else chart.absence(grid, issue, at, last),
            "notes": notes,
        }
    )


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["forecasts"])
    files: dict[str, Any] = {media_type: {} for media_type in _FILES.values()}
    either: dict[str, Any] = {"response_model": Forecast, "responses": {200: {"content": files}}}

    def latest_forecast(
        stream: str,
        shape: Shaped,
        series: Text = None,
        members: Members = False,
        limit: Limit = 1000,
        offset: Offset = 0,
        format: Format = "json",
    ) -> Forecast | Response:
        """The forecast in force, by series and step, or by the setting `totals`."""
        settings = service.stream(stream)
        shape = replace(shape, totals=shape.totals or settings.model.totals)
        with service.store.read() as connection:
            found = forecasts.latest(connection, stream)
            if found is None:
                raise not_found(f"{stream!r} has no forecast yet. Its first cycle will issue one.")
            return _reply(
                connection, settings, found, shape, series, members, limit, offset, format
            )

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
        shape: Shaped,
        series: Text = None,
        members: Members = False,
        limit: Limit = 1000,
        offset: Offset = 0,
        format: Format = "json",
    ) -> Forecast | Response:
        """One forecast as it was issued, unless other quantiles, chances or sums are asked for."""
        settings = service.stream(stream)
        with service.store.read() as connection:
            found = require_issue(connection, stream, issue)
            return _reply(
                connection, settings, found, shape, series, members, limit, offset, format
            )

    @router.get("/forecasts/{issue}/totals")
    def list_totals(
        stream: str,
        issue: Number,
        series: Text = None,
        by: Annotated[
            Text, Query(description="One of the `ways`. Any other gives the first.")
        ] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Offset = 0,
    ) -> Totals:
        """Sums over the horizon: of a series, a total or all, and of each of its members."""
        with service.store.read() as connection:
            found = require_issue(connection, service.stream(stream).name, issue)
            return _totals(connection, found, series, by, limit, offset)

    @router.get("/chart")
    def show_chart(
        stream: str,
        series: Text = None,
        at: Text = None,
        periods: Annotated[int, Query(ge=2, le=2000)] = 100,
    ) -> Chart:
        """Actual values and forecasts as issued, around the time `at` or before the present.

        It spans the horizon and `periods` more. With no `series` it gives the total of all.
        Each point is of its own period, also where the issue holds running totals.
        """
        with service.store.read() as connection:
            return _chart(connection, service.stream(stream), series, at, periods)

    return router
