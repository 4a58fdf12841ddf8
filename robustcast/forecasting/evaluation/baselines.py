"""The forecasts that need no model, which a model has to beat."""

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.table import SERIES, TARGET, Table


def with_baselines(forecasts: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Add `seasonal_naive` and `last_value`, each from the targets before its row's origin.

    A season is a week for daily and finer data, and otherwise a year. Where the value of a season
    ago is missing, an earlier season stands in, and failing that the last value.
    """
    grid, targets = table.grid, table.frame[TARGET]
    times, origins = (grid.periods(forecasts[name]) for name in ("time", "origin"))
    observed = targets.is_not_null().to_numpy()
    names = pl.Enum(table.frame[SERIES].unique(maintain_order=True))
    periods = table.periods()[observed]
    # Position 0 is before all data, and is where a search with no answer ends.
    first = int(periods.min()) - 1
    span = int(max(periods.max(), times.max(initial=first))) - first + 1

    def offsets(series: pl.Series) -> Integers:
        return series.cast(names).to_physical().to_numpy().astype(np.int64) * span

    cells = offsets(table.frame[SERIES])[observed] + periods - first
    values = np.full(len(names.categories) * span, np.nan)
    values[cells] = targets.to_numpy()[observed]
    rows = offsets(forecasts["series"])
    latest = cells[np.maximum(np.searchsorted(cells, rows + origins - first) - 1, 0)]
    last = np.where((latest > rows) & (latest < rows + origins - first), values[latest], np.nan)
    before = Rhythm(grid).seasons_before(first + np.arange(span))
    seasonal = _a_season_ago(values, before, rows, times - first, origins - first)
    return forecasts.with_columns(
        seasonal_naive=pl.Series(np.where(np.isnan(seasonal), last, seasonal), nan_to_null=True),
        last_value=pl.Series(last, nan_to_null=True),
    )


def _a_season_ago(
    values: Floats, before: Integers, rows: Integers, times: Integers, origins: Integers
) -> Floats:
    found, waiting = np.full(len(times), np.nan), np.arange(len(times))
    while len(waiting):
        times = before[times]
        found[waiting] = np.where(times < origins[waiting], values[rows[waiting] + times], np.nan)
        again = np.isnan(found[waiting]) & (times > 0)
        waiting, times = waiting[again], times[again]
    return found
