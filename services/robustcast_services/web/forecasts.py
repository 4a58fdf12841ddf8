"""Issued forecasts."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from time import monotonic

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from robustcast_services.store import forecasts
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

_TRUSTED_SECONDS = 0.25
_CACHE_BYTES = 32 << 20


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


class Forecast(Page[ForecastRow]):
    issue: Issue


def _read(
    connection: Connection, issue: forecasts.Issue, series: str | None, limit: int, offset: int
) -> Forecast:
    rows = forecasts.frame(connection, issue, series=series, limit=limit + 1, offset=offset)
    if series is not None and not offset and rows.is_empty():
        raise not_found(f"This forecast has no series {series!r}.")
    return Forecast.of(rows.to_dicts(), limit, offset, issue=issue)


@dataclass
class _InForce:
    issue: forecasts.Issue
    checked: float


class LatestForecasts:
    """The pages of the forecasts in force, ready to send.

    An issue is never rewritten, so its pages stay right. Which issue is in force is asked of the
    store, where another process may have published, at most four times a second.
    """

    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._in_force: dict[str, _InForce] = {}
        self._turns = {name: asyncio.Lock() for name in service.config.streams}
        self._pages: dict[tuple[int, str | None, int, int], bytes] = {}
        self._size = 0

    async def page(self, stream: str, series: str | None, limit: int, offset: int) -> bytes:
        issue = await self._issue(stream)
        key = (issue.id, series, limit, offset)
        if (page := self._pages.get(key)) is None:
            page = await run_in_threadpool(self._render, issue, series, limit, offset)
            if self._size > _CACHE_BYTES:
                self._pages, self._size = {}, 0
            self._pages[key] = page
            self._size += len(page) + len(series or "")
        return page

    async def _issue(self, stream: str) -> forecasts.Issue:
        async with self._turns[stream]:
            known = self._in_force.get(stream)
            if known is None or monotonic() - known.checked > _TRUSTED_SECONDS:
                issue = await run_in_threadpool(self._latest, stream)
                known = self._in_force[stream] = _InForce(issue, monotonic())
            return known.issue

    def _latest(self, stream: str) -> forecasts.Issue:
        with self._store.read() as connection:
            issue = forecasts.latest(connection, stream)
        if issue is None:
            raise not_found(f"{stream!r} has no forecast yet. Its first cycle will issue one.")
        return issue

    def _render(self, issue: forecasts.Issue, series: str | None, limit: int, offset: int) -> bytes:
        with self._store.read() as connection:
            return _read(connection, issue, series, limit, offset).model_dump_json().encode()


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["forecasts"])
    latest = LatestForecasts(service)

    @router.get("/forecast", response_model=Forecast)
    async def latest_forecast(
        stream: str, series: Text = None, limit: Limit = 1000, offset: Offset = 0
    ) -> Response:
        """The forecast in force, by series and step."""
        page = await latest.page(service.stream(stream).name, series, limit, offset)
        return Response(page, media_type="application/json")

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
