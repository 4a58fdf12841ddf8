"""What a series' own history and the user's bounds say of its forecast."""

from collections.abc import Iterator

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.filters import lagged, last_set, trailing_count
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.tuning import CALIBRATING


def limited(panel: Panel, queries: Queries, knots: Floats, bounds: tuple[float, float]) -> Floats:
    """(level, row, series) quantiles within the bounds.

    A series that has not been negative stays so, and a counter falls only when it starts again.
    """
    knots = np.clip(knots, np.maximum(panel.floors(queries), bounds[0]), bounds[1])
    values, latest = panel.target, queries.latest
    last_at = last_set(np.isfinite(values))
    moves = values - lagged(np.take_along_axis(values, last_at, 0), 1, np.nan)
    rises, falls = moves > 0, moves < 0
    if (falls.sum(axis=0) > rises.sum(axis=0) / 3 + 12).all():
        return knots
    rising = trailing_count(rises, len(values), latest) >= CALIBRATING.counter
    for cycles in _cycles(panel):
        within = falls & (cycles[:, None] == cycles[lagged(last_at, 1, 0)])
        counter = rising & (trailing_count(within, len(values), latest) == 0)
        rising &= ~counter
        same = cycles[queries.targets, None] == cycles[last_at[latest]]
        last = np.take_along_axis(values, last_at[latest], axis=0)
        knots = np.where(counter & same, np.clip(knots, last, bounds[1]), knots)
        goes_on = (np.diff(queries.origins) == 0) & (np.diff(cycles[queries.targets]) == 0)
        for row in np.flatnonzero(goes_on & counter[1:].any(axis=1)) + 1:
            knots[:, row] = np.where(
                counter[row], knots[:, row - 1 : row + 1].max(1), knots[:, row]
            )
    return knots


def is_whole(panel: Panel, queries: Queries) -> Flags:
    """(row, series): the series has had whole numbers only or, if it has had none, the others."""
    length, latest = len(panel.periods), queries.latest
    fractions = trailing_count(panel.target % 1 > 0, length, latest) > 0
    seen = trailing_count(np.isfinite(panel.target), length, latest) > 0
    return np.where(seen, ~fractions, ~fractions.any(axis=1, keepdims=True))


def _cycles(panel: Panel) -> Iterator[Integers]:
    """For each way in which a counter may start again, the cycle of each period."""
    dates, rhythm = panel.calendar.dates, panel.rhythm
    yield np.zeros(len(dates), np.int64)
    for unit, periods in (
        ("Y", rhythm.per_year),
        ("M", rhythm.per_year // 12),
        ("D", rhythm.per_block),
    ):
        if periods >= 12:
            yield dates.astype(f"datetime64[{unit}]").astype(np.int64)
