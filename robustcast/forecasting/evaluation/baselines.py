"""What forecasts are compared with: the actual values, and forecasts that need no model."""

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.filters import filled, last_set, trailing_mean
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.calendar import BEFORE, calendar_of
from robustcast.tables.table import TARGET

NAIVE = {
    "seasonal_naive": "seasonal naive",
    "last_value": "last value",
    "recent_mean": "recent mean",
}
"""Columns of naive forecasts, and what people call them."""
SCALE = "__scale__"
"""The column of MASE's denominator."""


def with_baselines(
    forecasts: pl.DataFrame, known: Observations, settings: ModelSettings, wait: int = 0
) -> pl.DataFrame:
    """Add the `NAIVE` forecasts, any external ones, and `SCALE`.

    Each reads the targets up to `wait` periods before its row's origin. A season is a week for
    daily and finer data, and otherwise a year. Where the value of a season ago is missing, an
    earlier season stands in, and failing that the last value. The recent mean is of four weeks,
    or of a year or four periods.
    """
    cells, rhythm = _Cells(forecasts, known), Rhythm(known.table.grid)
    values, columns = cells.column(TARGET), cells.series
    latest = (known.table.grid.periods(forecasts["origin"]) - wait - 1 - cells.start).clip(0)
    last = values[last_set(np.isfinite(values))[latest, columns], columns]
    before = rhythm.seasons_before(cells.start + np.arange(len(values)))
    seasonal, times, waiting = last.copy(), cells.times, np.arange(len(last))
    while len(waiting):
        times = before[times]
        found = np.where(times <= latest[waiting], values[times, columns[waiting]], np.nan)
        seasonal[waiting] = filled(found, last[waiting])
        again = np.isnan(found) & (times > 0)
        waiting, times = waiting[again], times[again]
    length = 4 * rhythm.per_season if rhythm.has_weekdays else max(rhythm.per_season, 4)
    # As in the forecasting contests: a day for finer data, and one period for weekly data.
    lag = (
        rhythm.per_block if rhythm.intraday else 1 if rhythm.pace == "weeks" else rhythm.per_season
    )
    changes = np.abs(values - values[np.maximum(np.arange(len(values)) - lag, 0)])
    added = {
        "seasonal_naive": seasonal,
        "last_value": last,
        "recent_mean": filled(trailing_mean(values, length)[latest, columns], last),
        **{name: cells.at_times(cells.column(name)) for name in known.table.columns.external},
        SCALE: trailing_mean(changes, len(values))[latest, columns],
    }
    return _added(forecasts, added, known, settings)


def with_actuals(
    forecasts: pl.DataFrame, latest: Observations, settings: ModelSettings
) -> pl.DataFrame:
    """Add `actual`, which is null in gaps and excluded spans. Rows past the last target go."""
    grid = latest.table.grid
    forecasts = forecasts.filter(pl.col("time") <= grid.time(latest.require_end() - 1))
    if forecasts.is_empty():
        return forecasts
    cells = _Cells(forecasts := forecasts.sort("series", maintain_order=True), latest)
    values = cells.column(TARGET)
    values[covered(settings.exclude, grid, cells.start + np.arange(len(values)), latest.series)] = (
        np.nan
    )
    return _added(forecasts, {"actual": cells.at_times(values)}, latest, settings)


def _added(
    forecasts: pl.DataFrame,
    columns: dict[str, Floats],
    known: Observations,
    settings: ModelSettings,
) -> pl.DataFrame:
    frame = forecasts.with_columns(pl.Series(name, values) for name, values in columns.items())
    keys, is_calendar = [pl.col("series"), pl.col("origin")], BEFORE in frame.columns
    if is_calendar and not settings.cumulative:
        keys.append(
            pl.lit(calendar_of(known, settings).times(known.table.grid.periods(frame["time"])))
        )
    if settings.cumulative or is_calendar:
        # A total that lacks one value is unknown.
        frame = frame.with_columns(pl.col(*columns).cum_sum().over(keys))
    if is_calendar:
        frame = frame.with_columns(pl.col([n for n in columns if n != SCALE]) + pl.col(BEFORE))
    return frame.with_columns(pl.col(*columns).fill_nan(None))


class _Cells:
    """Where the rows of a table of forecasts lie in dense (period, series) arrays of the data."""

    def __init__(self, forecasts: pl.DataFrame, observations: Observations) -> None:
        self.start = observations.first - 1
        self.times: Integers = observations.table.grid.periods(forecasts["time"]) - self.start
        self.series = (
            forecasts["series"].cast(pl.Enum(observations.series)).to_physical().to_numpy()
        )
        stop = self.start + int(self.times.max(initial=0)) + 1
        self._window = observations.window(observations.series, observations.first, stop)

    def column(self, name: str) -> Floats:
        return self._window.column(name)[0]

    def at_times(self, values: Floats) -> Floats:
        return np.asarray(values[self.times, self.series])
