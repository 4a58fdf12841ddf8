"""Forecasts from the live model under other values of the known covariates. Nothing is stored."""

from dataclasses import replace

import polars as pl
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import DAY
from robustcast.tables.io.raw import fold, listed, quoted
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import Upload, read_future, read_raws
from robustcast.tables.table import SERIES, TARGET, TIME, Table
from robustcast_services.config import StreamConfig
from robustcast_services.trainer.publish import Basis, live_basis
from robustcast_services.web.routes.forecasts import ForecastRow
from robustcast_services.web.service import Limit, Offset, Page, Service, Text, not_found
from robustcast_services.web.uploads import TABLE_BODY, read_upload

_AT_ONCE = 2


class WhatIfRow(ForecastRow):
    baseline: float | None
    """The same model's forecast from the stored covariates."""


class WhatIf(Page[WhatIfRow]):
    model_version: int
    notes: list[str]


def _supposed(basis: Basis, body: bytes) -> Table:
    table, end = basis.table, basis.origin + basis.model.steps
    span = " to ".join(table.grid.time(period).isoformat() for period in (basis.origin, end - 1))
    try:
        supposed = read_future(Upload("the what-if", body), table)
    except InputError as error:
        raise InputError(f"{error} The forecast runs from {span}.") from None
    _refuse_unknown_columns(body, table.columns)
    too_late = supposed.periods() >= end
    if too_late.any() and supposed.frame.filter(~too_late).equals(table.frame):
        raise InputError(f"The what-if changes nothing from {span}. Give rows for those times.")
    return supposed


def _refuse_unknown_columns(body: bytes, columns: Columns) -> None:
    """A mistyped name would leave its covariate as it is, and the answer would look right."""
    wanted = wanted_for(columns)
    names = {fold(name) for name in (*wanted.names, "series")}
    for raw in read_raws(Upload("the what-if", body), wanted):
        if unknown := [name for name in raw.header if fold(name) not in names]:
            raise InputError(
                f"The what-if has a column {quoted(unknown[0])}, which the model does not read. "
                f"It can vary {listed(columns.known)}."
            )


def _with_stand_ins(basis: Basis) -> Table:
    """The stored table, with each known covariate's latest values where it has no plan.

    Without a plan the baseline would come from another model, one that reads no covariates.
    """
    table, grid = basis.table, basis.table.grid
    known = [name for name in table.columns.known if name in table.frame.columns]
    ahead = grid.times(range(basis.origin, basis.origin + basis.model.steps)).alias(TIME)
    wanted = table.frame.select(SERIES).unique().join(ahead.to_frame(), how="cross")
    frame = table.frame.join(wanted, [SERIES, TIME], "full", coalesce=True).sort(SERIES, TIME)
    is_ahead = pl.col(TIME) >= ahead[0]
    planned = frame.filter(is_ahead)
    if not (unplanned := [name for name in known if planned[name].has_nulls()]):
        return table
    time = pl.col(TIME).dt
    weekly = (time.weekday(), time.time()) if grid.seconds < 2 * DAY else ()
    for name in unplanned:
        alike = pl.col(name).forward_fill().over(SERIES, *weekly)
        latest = alike.fill_null(pl.col(name).forward_fill().over(SERIES))
        frame = frame.with_columns(pl.when(is_ahead).then(latest).otherwise(name).alias(name))
    note = (
        f"Where no future value of {listed(unplanned)} is stored, the latest one"
        f"{' for the same time of the week' if weekly else ''} stands in. So `baseline` differs "
        "from the forecast in force."
    )
    return replace(table, frame=frame, notes=(*table.notes, note))


def _only(table: Table, series: str) -> Table:
    rows = table.frame.filter(pl.col(SERIES) == series)
    if not rows[TARGET].count():
        raise not_found(f"The forecast has no series {series!r}.")
    return replace(table, frame=rows)


def _forecast(
    service: Service, stream: StreamConfig, body: bytes, series: str | None, limit: int, offset: int
) -> WhatIf:
    if not stream.columns.known:
        raise InputError(f"{stream.name!r} has no known covariates to vary. See columns.known.")
    with service.store.read() as connection:
        basis = live_basis(connection, stream)
    if basis is None:
        raise not_found(f"{stream.name!r} has no model yet. Its first cycle will fit one.")
    basis = replace(basis, table=_with_stand_ins(basis))
    supposed, stored = _supposed(basis, body), basis.table
    if series is not None:
        supposed, stored = _only(supposed, series), _only(stored, series)
    forecast = basis.model.forecast(supposed, basis.origin)
    baseline = basis.model.forecast(stored, basis.origin).frame
    rows = forecast.frame.join(
        baseline.select("series", "step", baseline="forecast"), on=["series", "step"], how="left"
    ).sort("series", "step")
    # The model takes the series that were left out for ones with no history.
    left_out = series is not None and not rows.is_empty()
    notes = [note for note in forecast.notes if not (left_out and "no recent target" in note)]
    return WhatIf.of(
        rows.slice(offset, limit + 1).to_dicts(),
        limit,
        offset,
        model_version=basis.version.version,
        notes=[*supposed.notes, *notes],
    )


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["forecasts"])
    turns = CapacityLimiter(_AT_ONCE)

    @router.post("/what-if", openapi_extra=TABLE_BODY)
    async def what_if(
        stream: str, request: Request, series: Text = None, limit: Limit = 1000, offset: Offset = 0
    ) -> WhatIf:
        """Forecast from the newest data, with these rows' values of the known covariates.

        A value that is left out stays as stored. Rows that name no series serve them all.
        """
        settings, body = service.stream(stream), await read_upload(request)
        return await to_thread.run_sync(
            _forecast, service, settings, body, series, limit, offset, limiter=turns
        )

    return router
