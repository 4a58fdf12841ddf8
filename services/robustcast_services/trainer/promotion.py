"""Whether a refit may replace the live model.

The newer model normally should, and a forecast must not depend on how often refits happened to
run. So the bar is low: only a refit that is broken, or clearly worse, is refused.
"""

from dataclasses import replace

import polars as pl

from robustcast.forecasting.model import Model
from robustcast.tables.table import SERIES, TARGET, TIME, Table

_CLEARLY = 3
_MOST_SERIES = 200


def objection(candidate: Model, live: Model | None, table: Table, origin: int) -> str | None:
    """What is wrong with the candidate, judged by both models' forecasts from `origin`."""
    names = table.frame[SERIES].unique().sort()
    sample = names.gather_every(-(-names.len() // _MOST_SERIES)).implode()
    frame = table.frame.filter(pl.col(SERIES).is_in(sample))
    hidden = pl.col(TIME) >= table.grid.time(origin)
    inputs = replace(
        table,
        frame=frame.with_columns(
            pl.when(~hidden).then(pl.col(name)) for name in (TARGET, *table.columns.past)
        ),
    )
    proposed = candidate.forecast(inputs, origin).frame
    if not proposed["forecast"].is_finite().all(ignore_nulls=False):
        return "Some of its forecasts are not finite."
    if live is None:
        return None
    # Errors count in each series' own spread, so that one lucky forecast cannot set the bar.
    actual = frame.select(
        series=SERIES, time=TIME, actual=TARGET, spread=pl.col(TARGET).std().over(SERIES)
    ).filter(pl.col("spread") > 0)
    compared = proposed.join(actual, on=("series", "time")).join(
        live.forecast(inputs, origin).frame, on=("series", "time"), suffix="_live"
    )
    new, old = compared.select(
        ((pl.col(name) - pl.col("actual")).abs() / pl.col("spread")).mean().alias(name)
        for name in ("forecast", "forecast_live")
    ).row(0)
    if new is not None and old is not None and new > _CLEARLY * max(old, 1):
        return f"Its recent error is {new:.3g} standard deviations; the live model's is {old:.3g}."
    return None
