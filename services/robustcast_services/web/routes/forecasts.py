"""Issued forecasts."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import ConfigDict
from sqlalchemy import Connection

from robustcast_services.store import forecasts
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
)


class Issue(Reply):
    id: int
    stream: str
    issued_at: datetime
    origin: Label
    as_of: Label | None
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


def _read(
    connection: Connection, issue: forecasts.Issue, series: str | None, limit: int, offset: int
) -> Forecast:
    rows = forecasts.frame(connection, issue, series=series, limit=limit + 1, offset=offset)
    if series is not None and not offset and rows.is_empty():
        raise not_found(f"This forecast has no series {series!r}.")
    return Forecast.of(rows.to_dicts(), limit, offset, issue=issue)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["forecasts"])

    def latest_forecast(
        stream: str, series: Text = None, limit: Limit = 1000, offset: Offset = 0
    ) -> Forecast:
        """The forecast in force, by series and step."""
        with service.store.read() as connection:
            found = forecasts.latest(connection, service.stream(stream).name)
            if found is None:
                raise not_found(f"{stream!r} has no forecast yet. Its first cycle will issue one.")
            return _read(connection, found, series, limit, offset)

    router.add_api_route(
        "/forecast", latest_forecast, route_class_override=remembering_route(service)
    )

    @router.get("/forecasts")
    def list_forecasts(stream: str, limit: Limit = 100, offset: Offset = 0) -> Page[Issue]:
        """Every forecast issued, latest origin first."""
        with service.store.read() as connection:
            name = service.stream(stream).name
            found = forecasts.history(connection, name, limit=limit + 1, offset=offset)
        return Page[Issue].of(found, limit, offset)

    @router.get("/forecasts/{issue}")
    def issued_forecast(
        stream: str, issue: Number, series: Text = None, limit: Limit = 1000, offset: Offset = 0
    ) -> Forecast:
        """One forecast, exactly as it was issued."""
        with service.store.read() as connection:
            found = forecasts.find(connection, service.stream(stream).name, issue)
            if found is None:
                raise not_found(f"{stream!r} has no forecast {issue}.")
            return _read(connection, found, series, limit, offset)

    return router
