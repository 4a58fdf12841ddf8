"""Distributions as the tables and notes that users read."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast.forecasting.combine.distribution import BOUNDS, Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.totals.calendar import BEFORE, Begun, period_ends, to_date
from robustcast.tables.io.raw import listed
from robustcast.tables.table import SERIES, TARGET

OUTPUT_NAMES = (
    "series|origin|time|step|forecast|(lo|hi)_(80|95)|model|median|mean|level|q_.*|p_above_.*|"
    "actual|unanchored|seasonal_naive|last_value|recent_mean|block|mae|coverage_.*|stream|scenario|"
    "model_forecast|actual_so_far"
)
"""A pattern for the columns of forecast tables and backtests."""
_NAMES_SHOWN = 5
_ABSENT = (
    "there is no recent target, so there is no forecast. It needs rows for the periods ahead, "
    "and other series with enough history to learn from: a month, for daily data."
)


def forecast_frame(
    forecasts: Distribution,
    settings: ModelSettings,
    begun: Begun | None = None,
    *,
    scored: bool = False,
) -> pl.DataFrame:
    """The forecast table. With `begun`, its rows are the totals of calendar periods.

    `scored` adds what a backtest needs: `mean` and, with `begun`, a row for each step to date.
    """
    if begun:
        begun = begun.only(forecasts.series)
        forecasts = to_date(forecasts, begun, running=settings.cumulative)
    elif settings.cumulative:
        forecasts = forecasts.cumulative()
    mean, median, before = forecasts.mean, forecasts.median, forecasts.unadjusted
    # An override is of the mean, and is shown as it was given.
    point = median if before is None else np.where(np.isnan(before), median, mean)
    columns: dict[str, Any] = {"forecast": mean if settings.point == "mean" else point}
    columns |= {name: forecasts.quantile(level) for name, level in BOUNDS.items()}
    columns |= {"model": forecasts.models, "median": median}
    columns |= {f"q_{_number(level)}": forecasts.quantile(level) for level in settings.quantiles}
    columns |= {f"p_above_{_number(limit)}": forecasts.exceeds(limit) for limit in settings.exceeds}
    columns |= {"actual_so_far": begun.actual} if begun else {}
    columns |= {} if before is None else {"model_forecast": before}
    hidden = {"mean": mean} if scored else {}
    hidden |= {BEFORE: begun.actual + begun.guessed} if scored and begun else {}
    frame = long_frame(forecasts, columns | hidden)
    frame = frame.with_columns(model=pl.Series(forecasts.model_names).gather(frame["model"]))
    if forecasts.hierarchy.totals:
        frame.insert_column(frame.width - len(hidden), forecasts.hierarchy.levels(frame["series"]))
    return period_ends(frame, begun.calendar) if begun and not scored else frame


def shares_frame(forecasts: Distribution, shares: dict[str, Floats]) -> pl.DataFrame:
    named = {f"share_{name}": share for name, share in shares.items()}
    history = forecasts.mean - sum(shares.values())
    return long_frame(forecasts, {"forecast": forecasts.mean, "history": history, **named})


def long_frame(forecasts: Distribution, values: dict[str, Any]) -> pl.DataFrame:
    """(step, series) arrays as a frame in order of series. Where there is no mean, no row."""
    order = np.array(sorted(range(len(forecasts.series)), key=forecasts.series.__getitem__), int)
    series, rows = np.nonzero(np.isfinite(forecasts.mean.T)[order])
    series, grid = order[series], forecasts.grid
    keys = {
        "series": pl.Series(forecasts.series, dtype=pl.String).gather(series),
        "origin": grid.times(forecasts.origins).gather(rows),
        "time": grid.times(forecasts.targets).gather(rows),
        "step": (forecasts.targets - forecasts.origins + 1)[rows],
    }
    cells = {
        name: pl.Series(array[rows, series], nan_to_null=True) for name, array in values.items()
    }
    return pl.DataFrame(keys | cells)


def notes(
    found: list[tuple[str, str]],
    forecasts: Distribution,
    observations: Observations,
    settings: ModelSettings,
    origin: int,
) -> tuple[str, ...]:
    """From pairs of a text and a series. Every series that has no forecast is named."""
    names, made = np.array(forecasts.series, object), np.isfinite(forecasts.mean)
    served = {*names[made.any(axis=0)]}
    found = [(_ABSENT, name) for name in observations.series if name not in served] + found
    unknown = sorted(settings.named_series - {*observations.series})
    found += [("the settings name a series that the data lacks.", name) for name in unknown]
    found += beyond_bounds(observations, settings, origin)
    return worded(found)


def beyond_bounds(
    observations: Observations, settings: ModelSettings, stop: int
) -> list[tuple[str, str]]:
    """A text and a series, for each with a target before the period `stop` that passes a bound."""
    found, frame = [], observations.table.frame
    low, high = settings.bounds
    for side, bound, passes in (
        ("below the lower", low, pl.col(TARGET) < low),
        ("above the upper", high, pl.col(TARGET) > high),
    ):
        if np.isfinite(bound):
            text = (
                f"the history has targets {side} bound of {_number(bound)}, which no forecast "
                "passes. Check the bounds, or those values."
            )
            names = frame.filter(passes, pl.Series(observations.periods < stop))[SERIES].unique()
            # Bounds are those of the lowest series.
            found += [(text, name) for name in names if name not in observations.hierarchy.totals]
    return found


class Note(str):
    """A sentence that names a few of the `series` that it concerns, and knows them all."""

    series: list[str]

    @classmethod
    def of(cls, text: str, series: list[str]) -> "Note":
        note = cls(f"{listed(series, _NAMES_SHOWN)}: {text}" if series[0] else text)
        note.series = list(filter(None, series))
        return note


def worded(found: list[tuple[str, str]]) -> tuple[str, ...]:
    """One note for each text, with the series that it concerns."""
    concerned = defaultdict(list)
    for text, name in found:
        concerned[text].append(name)
    return tuple(Note.of(text, sorted(whose)) for text, whose in concerned.items())


def _number(value: float) -> str:
    return np.format_float_positional(value, trim="-")
