"""The periods that a user's events and exclusions cover."""

import numpy as np

from robustcast._utils.arrays import Flags, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.settings import Span
from robustcast.tables.grid import Grid


def covered(
    spans: tuple[Span, ...],
    grid: Grid,
    periods: Integers,
    series: tuple[str, ...],
    longest: float = np.inf,
) -> Flags:
    """Which (period, series) lie in a span of at most `longest` periods.

    An end with no time of day means the whole of the day, week, month, quarter or year named.
    """
    inside = np.zeros((len(periods), len(series)), bool)
    for span in spans:
        end = span.end or span.start
        first, last = grid.period_of(span.start), grid.last_period_of(end)
        if last < first:
            raise InputError(f"{span.name!r} ends at {end}, before it starts. Swap the two times.")
        if last - first >= longest:
            continue
        chosen = np.isin(series, span.series) if span.series else np.ones(len(series), bool)
        inside |= ((periods >= first) & (periods <= last))[:, None] & chosen
    return inside
