"""Whether a refit may replace the live model.

The newer model normally should, and a forecast must not depend on how often refits happened to
run. So the bar is low: only a refit that is broken, or clearly worse, is refused.
"""

import math
from dataclasses import replace

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.packing import OutdatedStateError, unpack
from robustcast.forecasting.model import Model
from robustcast.tables.table import SERIES, TARGET, TIME, Table
from robustcast_services.store import models
from robustcast_services.store.models import ModelVersion

_CLEARLY = 3
_MOST_SERIES = 200


def objection(
    connection: Connection, table: Table, end: int, candidate: Model, live: ModelVersion
) -> str | None:
    """What is wrong with the candidate, judged by its forecast of the horizon before `end`."""
    origin = end - candidate.steps
    error = _error(candidate, table, origin)
    if not math.isfinite(error):
        return "Some of its forecasts are not finite."
    if error <= _CLEARLY:
        return None
    try:
        current = unpack(Model, models.state(connection, live))
    except OutdatedStateError:
        return None
    if any(
        getattr(current, n) != getattr(candidate, n) for n in ("columns", "horizon", "settings")
    ):
        # The user has asked for another model.
        return None
    bar = _error(current, table, origin)
    if error > _CLEARLY * bar:
        return f"Its recent error is {error:.3g} standard deviations; the live one's {bar:.3g}."
    return None


def _error(model: Model, table: Table, origin: int) -> float:
    """The mean absolute error, in each series' own standard deviations; 0 with no evidence."""
    if len(model.series) > _MOST_SERIES:
        # So many series share their fits, which a sample of them shows as well as all.
        sample = model.cohorts[0].series[:_MOST_SERIES]
        table = replace(table, frame=table.frame.filter(pl.col(SERIES).is_in(sample)))
    is_past = pl.col(TIME) < table.grid.time(origin)
    known_then = table.frame.with_columns(
        pl.when(is_past).then(pl.col(name)) for name in (TARGET, *table.columns.past)
    )
    if not known_then[TARGET].count():
        return 0
    plain = replace(model, settings=replace(model.settings, cumulative=False))
    forecast = plain.forecast(replace(table, frame=known_then), origin).frame
    if not forecast["forecast"].is_finite().all(ignore_nulls=False):
        return math.inf
    actual = table.frame.select(
        series=SERIES, time=TIME, actual=TARGET, spread=pl.col(TARGET).std().over(SERIES)
    ).filter(pl.col("time") >= table.grid.time(origin), pl.col("spread") > 0)
    errors = (pl.col("forecast") - pl.col("actual")).abs() / pl.col("spread")
    compared = forecast.join(actual, on=("series", "time"))
    return float(compared.select(errors.mean().fill_null(0)).item())
