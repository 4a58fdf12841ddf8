"""Times that lie far from the rest. A mistyped year would move the start of the forecast."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.tables.grid import DAY, MICROSECONDS, Grid

_FAR_DAYS = 300
_FEWEST_TIMES = 8
_TIMES_PER_STRAY = 15
_MOST_STRAY_DAYS = 3


@dataclass(frozen=True)
class History:
    """The first and last period of data that has been accepted already."""

    grid: Grid
    first: int
    last: int


@dataclass(frozen=True)
class Strays:
    times: pl.Series
    first: datetime
    last: datetime
    """The span of the other times."""

    def error(self, time: datetime | None = None, place: str = "") -> InputError:
        return InputError(
            f"{place and f'{place}: '}{time or self.times[0]} is far from the other times, which "
            f"run from {self.first} to {self.last}. Correct the year, or remove it. If it is "
            "right, give the time between as well."
        )


def find_strays(
    times: pl.Series,
    history: History | None = None,
    *,
    now: datetime | None = None,
    only_few: bool = True,
) -> Strays | None:
    """The times that a gap longer than the data itself, and than 300 days, cuts off from it.

    `times` is sorted and distinct. The data is `history`, or else the largest stretch of `times`.
    Times that end near `now` are a feed that has resumed. With `only_few`, many far times are
    taken to be real.
    """
    days = _days(times)
    count = len(days) if history is None else history.last - history.first + 1
    if only_few and count < _FEWEST_TIMES:
        return None
    if history is None:
        far = max(_FAR_DAYS, 1.25 * float(np.ptp(np.quantile(days, [0.1, 0.9]))))
        stretch = np.cumsum(np.diff(days, prepend=days[0]) > far)
        apart = stretch != np.bincount(stretch).argmax()
        if len(np.unique(days[apart] // 1)) > _MOST_STRAY_DAYS:
            return None
        first, last = times.filter(~apart).gather([0, -1])
    else:
        grid = history.grid
        start, end = _days(grid.starts([history.first, history.last + 1]))
        far = max(_FAR_DAYS, end - start)
        if now and abs(days[-1] - _days(pl.Series([grid.instant(now)]))[0]) < far:
            end = max(end, days[-1])
        # Each time's distance from the history, which the times between can bridge.
        outside = np.append(days - days.clip(start, end), 0)
        steps, position = np.unique(outside, return_inverse=True)
        stretch = np.cumsum(np.diff(steps, prepend=steps[0]) > far)[position]
        apart = stretch[:-1] != stretch[-1]
        first, last = grid.times([history.first, history.last])
    if not apart.any() or (only_few and apart.sum() > max(1, count // _TIMES_PER_STRAY)):
        return None
    return Strays(times.filter(apart), first, last)


def _days(times: pl.Series) -> Floats:
    return np.asarray(times.to_physical().to_numpy() / (DAY * MICROSECONDS))
