"""Forecasts from the live model under other values of the known covariates. Nothing is stored."""

from dataclasses import replace
from typing import Annotated, Literal

import polars as pl
from fastapi import APIRouter, Query, Request

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import TOTAL
from robustcast.tables.io.raw import quoted
from robustcast.tables.read import Upload
from robustcast.tables.table import SERIES, Table
from robustcast_services.config import StreamConfig
from robustcast_services.planning import issued, what_if
from robustcast_services.planning.bases import live_basis
from robustcast_services.planning.issued import Shape
from robustcast_services.store import forecasts, observations
from robustcast_services.trainer.publish import Basis
from robustcast_services.trainer.view import take_view
from robustcast_services.web.routes.forecasts import ForecastRow, Shaped
from robustcast_services.web.service import (
    NO_NUL,
    Label,
    Limit,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    has_words,
    not_found,
    require_series,
)
from robustcast_services.web.uploads import TABLE_BODY, read_upload

_NAME = "the what-if"


class WhatIfRow(ForecastRow):
    baseline: float | None
    """The same model's forecast from the stored covariates."""


class WhatIf(Page[WhatIfRow]):
    model_version: int
    notes: list[str]


class Difference(Reply):
    baseline: float
    forecast: float
    difference: float


class PeriodDifference(Difference):
    time: Label
    lo_80: float | None
    """The band of `forecast`, where that is one series or one total."""
    hi_80: float | None
    planned: float | str | None
    """The covariate's mean over the series, or its commonest label."""
    supposed: float | str | None


class SpanDifference(Difference):
    since: Label
    until: Label


class SeriesDifference(Difference):
    series: str


class Effect(Reply):
    """Means, summed over the series that were changed."""

    model_version: int
    series_count: int
    total: Difference
    span: SpanDifference
    """The same over only the periods that were changed."""
    items: list[PeriodDifference]
    by_series: list[SeriesDifference]
    """The 10 that differ most, where several were changed."""
    notes: list[str]


class Covariate(Reply):
    name: str
    values: list[float | str | None]
    """For each of `times`: the mean over the series, or the commonest label."""
    labels: list[str] | None


class Plan(Reply):
    times: list[Label]
    covariates: list[Covariate]


def _basis(service: Service, stream: StreamConfig, series: list[str] | None) -> Basis:
    if not stream.columns.known:
        raise InputError(f"{stream.name!r} has no known covariates to vary. See columns.known.")
    with service.store.read() as connection:
        basis = live_basis(connection, stream, series)
    if basis is None:
        raise not_found(f"{stream.name!r} has no model yet. Its first cycle will fit one.")
    return basis


def _on_overrides(service: Service, stream: str) -> tuple[str, ...]:
    with service.store.read() as connection:
        issue = forecasts.latest(connection, stream)
        return issued.on_overrides(connection, [issue] if issue else [])


def _with_table(
    service: Service, stream: StreamConfig, body: bytes, series: str | None, shape: Shape
) -> tuple[pl.DataFrame, int, tuple[str, ...]]:
    from robustcast.forecasting.planning.scenarios import forecast_scenarios

    if shape.totals:
        raise InputError("A what-if has no calendar totals. Leave out `totals`.")
    with service.store.read() as connection:
        require_series(connection, stream.name, series)
        names = observations.list_series(connection, stream.name)[SERIES].to_list()
    basis = _basis(service, stream, None if series is None else [series])
    model = replace(basis.model, settings=shape.over(basis.model.settings))
    made = forecast_scenarios(model, basis.table, {_NAME: Upload(_NAME, body)}, basis.origin, names)
    rows = what_if.side_by_side(made, _NAME)
    if series is not None and (rows := rows.filter(series=series)).is_empty():
        raise not_found(f"The forecast has no series {series!r}.")
    return rows, basis.version.version, made.notes + _on_overrides(service, stream.name)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["planning"])

    @router.post("/what-if", openapi_extra=TABLE_BODY, operation_id="what_if")
    async def what_if_with_table(
        stream: str,
        request: Request,
        shape: Shaped,
        series: Text = None,
        limit: Limit = 1000,
        offset: Offset = 0,
    ) -> WhatIf:
        """Forecast from the newest data, with these rows' values of the known covariates.

        A value that is left out stays as stored. Rows that name no series serve them all.
        """
        settings, body = service.stream(stream), await read_upload(request)

        def answer() -> WhatIf:
            rows, version, notes = _with_table(service, settings, body, series, shape)
            page = rows.slice(offset, limit + 1).to_dicts()
            return WhatIf.of(page, limit, offset, model_version=version, notes=notes)

        return await service.in_turn(answer)

    @router.get("/what-if")
    async def what_if_with_change(
        stream: str,
        request: Request,
        covariate: Annotated[str, Query(pattern=NO_NUL)],
        value: Annotated[str, Query(pattern=NO_NUL)],
        how: Literal["set", "add", "percent"] = "set",
        since: Text = None,
        until: Text = None,
        series: Text = None,
        search: Text = None,
    ) -> Effect:
        """Set one known covariate to `value`, or add that amount or percentage to it.

        The change holds for a series, a total's members or all, where the name has each word of
        `search`, and from `since` through `until`.
        """
        settings = service.stream(stream)

        def history() -> Table:
            with service.store.read() as connection:
                mark = observations.mark(connection, stream)
                return observations.load_at(connection, settings, mark)

        def answer() -> Effect:
            from robustcast.forecasting.planning.scenarios import Change

            with service.store.read() as connection:
                hierarchy = require_series(connection, stream, series)
                names = observations.list_series(connection, stream)
            changed, shown = [] if series is None else [series], series
            if series is None and hierarchy.totals:
                shown = TOTAL
            if search and search.strip():
                within = pl.col(SERIES).is_in(hierarchy.members(series)) if series else pl.lit(True)
                changed = names.filter(within, has_words(SERIES, search))[SERIES].to_list()
                if not changed:
                    raise InputError(f"No series' name holds every word of {quoted(search)}.")
                shown = changed[0] if len(changed) == 1 else None
            change = Change(covariate, how, value, tuple(changed), since, until)
            basis = _basis(service, settings, changed or None)
            made = what_if.effect(basis, change, shown, history)
            return Effect.model_validate(
                replace(made, notes=[*made.notes, *_on_overrides(service, stream)])
            )

        return await service.remembered(request, stream, answer)

    @router.get("/plan")
    def show_plan(stream: str, series: Text = None) -> Plan:
        """The stored values of the known covariates, in the periods that a what-if forecasts."""
        with service.store.read() as connection:
            view = take_view(connection, service.stream(stream))
            if view is None:
                raise not_found(f"{stream!r} has no observations yet.")
            hierarchy = require_series(connection, stream, series)
            return Plan.model_validate(what_if.stored_plan(connection, view, hierarchy, series))

    return router
