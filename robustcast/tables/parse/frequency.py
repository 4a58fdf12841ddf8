"""Infer the grid that times lie on, through gaps, and put each time on it."""

from dataclasses import replace
from itertools import accumulate
from math import gcd

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.tables.columns import parse_frequency
from robustcast.tables.grid import DAY, MICROSECONDS, Grid

_MOST = 0.9
_FILLED = 0.3
_HOUR = 3600
_ROUND_STEPS = 60 * np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720])
_MONTH = 365.2425 / 12
_MONDAY = 4  # Days from 1970-01-01.
_FISCAL_DRIFT = 12
"""Days by which a month of whole weeks may begin or end away from the calendar's."""
_GAPS_EXAMINED = 100_000
_SPARSEST = 20
"""Typical periods between rows, beyond which times count as irregular events."""


def infer_grid(
    times: pl.Series, distinct: pl.Series, same_series: NDArray[np.bool_]
) -> Grid | None:
    """The coarsest grid that nearly all times lie on; None if they are too few or irregular.

    `times` is sorted within series, `distinct` holds each of them once, in order, and
    `same_series[i]` says whether rows i and i + 1 are of one series.
    """
    moves = same_series & (times.slice(1) != times.head(-1)).to_numpy()
    if not moves.any():
        # With one time for each series, only the series together can show a step.
        times, moves = distinct, np.ones(len(distinct) - 1, dtype=bool)
    rows = np.flatnonzero(moves)
    if not len(rows):
        return None
    if len(rows) > _GAPS_EXAMINED:
        # At random, since every nth gap could always be a weekend.
        rows = rows[np.random.default_rng(0).integers(len(rows), size=_GAPS_EXAMINED)]
    before, after = times.gather(rows), times.gather(rows + 1)
    zone = times.dtype.time_zone if isinstance(times.dtype, pl.Datetime) else None
    gaps, wall = _gaps(_seconds(before), _seconds(after)), _wall_seconds(distinct)
    if len(gaps) and np.mean(gaps >= 0.8 * DAY) >= _MOST:
        grid = _calendar_grid(
            wall, _gaps(_wall_seconds(before) // DAY, _wall_seconds(after) // DAY)
        )
        return replace(grid, timezone=zone) if grid else None
    if zone:
        local = _clock_grid(wall, _gaps(_wall_seconds(before), _wall_seconds(after)))
        if local and local.count > 3600 and np.mean(wall % local.count == local.phase) > 0.99:
            return replace(local, timezone=zone, wall_clock=True)
    grid = _clock_grid(_seconds(distinct), gaps)
    return replace(grid, timezone=zone) if grid else None


def is_even(gaps: pl.Series) -> bool:
    """Whether nearly all of these spans of time are about as long, as those of months are."""
    lengths = gaps.drop_nulls().to_physical().to_numpy()
    return len(lengths) > 1 and bool(np.isclose(lengths, np.median(lengths), 0.15).mean() >= _MOST)


def declared_grid(frequency: str, inferred: Grid | None, times: pl.Series) -> Grid:
    """The grid of a declared frequency: the data's own, or else one aligned with the calendar."""
    unit, count = parse_frequency(frequency)
    if inferred and (inferred.unit, inferred.count) == (unit, count):
        return inferred
    zone = times.dtype.time_zone if isinstance(times.dtype, pl.Datetime) else None
    if unit == "second":
        if zone and count > 3600:
            return Grid(unit, count, timezone=zone, wall_clock=True)
        first = times.head(1)
        offset = _wall_seconds(first) - _seconds(first)
        return Grid(unit, count, int(-offset[0] % count), timezone=zone)
    if unit == "day" and count % 7 == 0:
        phases = np.unique(_wall_seconds(times) // DAY % count)
        return Grid(unit, count, int(phases[0]) if len(phases) == 1 else _MONDAY, timezone=zone)
    return Grid(unit, count, timezone=zone)


def nearest_periods(grid: Grid, times: pl.Series) -> tuple[Integers, NDArray[np.bool_]]:
    """Each time's period, allowing for a late logger or a holiday, and which times fit none."""
    if grid.unit == "second":
        slack = _clock_slack(grid.count)
        early = pl.Series([slack * MICROSECONDS + MICROSECONDS // 2]).cast(pl.Duration("us"))
        periods = grid.periods(times + early)
        return periods, np.abs(_seconds(times) - _seconds(grid.times(periods))) > slack
    wall = times.dt.replace_time_zone(None)
    local = replace(grid, timezone=None)
    if grid.fiscal:
        periods = local.periods(wall.dt.offset_by("-15d" if grid.month_end else "15d"))
        return periods, np.abs(
            _seconds(wall) - _seconds(local.times(periods))
        ) > _FISCAL_DRIFT * DAY
    slack = 7 if grid.unit == "month" else min(grid.count // 3, 3) * (grid.unit == "day")
    periods = local.periods(wall.dt.offset_by(f"{slack}d") if grid.unit == "day" else wall)
    days = _seconds(wall) // DAY
    off = np.abs(days - _seconds(local.times(periods)) // DAY) > slack
    if grid.unit == "month":
        # Another source may date the same months by their first or last day.
        first, after = (_seconds(local.starts(periods + i)) // DAY for i in (0, 1))
        off &= (days != first) & (days != after - 1)
    return periods, off


def across_midnight(distinct: pl.Series, grid: Grid | None) -> pl.Series | None:
    """Days that another zone's clock change dates 23:00 or 00:00 by turns, all dated one way.

    Left as they are, two would share a date in spring, and a date be empty in autumn.
    """
    if (grid and grid.unit == "second") or np.any(np.diff(_seconds(distinct)) < DAY - _HOUR):
        return None
    clocks, usual = _wall_seconds(distinct) % DAY, grid.label_seconds % DAY if grid else 0
    in_local_time = distinct.dtype not in (pl.Datetime("us"), pl.Datetime("us", "UTC"))
    if in_local_time or {usual, *clocks} != {0, DAY - _HOUR} or not (grid or 0 in clocks):
        return None
    shifts = (clocks != usual) * (-_HOUR if usual else _HOUR) * MICROSECONDS
    return distinct + pl.Series(shifts).cast(pl.Duration("us"))


def _seconds(times: pl.Series) -> Integers:
    """To the nearest second: a spreadsheet's ten o'clock may be 09:59:59.997."""
    return np.asarray((times.to_physical().to_numpy() + MICROSECONDS // 2) // MICROSECONDS)


def _wall_seconds(times: pl.Series) -> Integers:
    return _seconds(times.dt.replace_time_zone(None))


def _gaps(before: Integers, after: Integers) -> Integers:
    return (after - before)[after > before]


def _commonest_first(values: Integers) -> list[int]:
    counts = pl.Series("value", values).value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].head(50).to_list()


def _distance(values: Integers, step: int) -> Integers:
    """How far each value is from a multiple of `step`."""
    return np.abs((values + step // 2) % step - step // 2)


def _step(gaps: Integers) -> int:
    """The largest step of which nearly all gaps are multiples."""
    steps = dict.fromkeys(accumulate(_commonest_first(gaps), gcd))
    return next((step for step in steps if np.mean(gaps % step == 0) >= _MOST), 1)


def _is_irregular(gaps: Integers, step: int) -> bool:
    """The 1st, 11th and 21st of each month lie on a daily grid, but are no daily series."""
    never_seen = len(gaps) >= 10 and gaps.min() > 1.5 * step
    return bool(never_seen or np.median(gaps) > _SPARSEST * step)


def _clock_slack(step: int) -> int:
    return min(step // 12, 300)


def _clock_grid(seconds: Integers, gaps: Integers) -> Grid | None:
    if not len(gaps):
        return None
    step, typical = _step(gaps), np.median(gaps)
    rounded = int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / typical)).argmin()])
    slack = _clock_slack(rounded)
    # Gaps of a few seconds are no wobble around a minute.
    if step < slack * 2 and typical > slack and np.mean(_distance(gaps, rounded) <= slack) >= _MOST:
        step = rounded
    # Any time is some whole minute or second, so those make a grid only where rows fill it.
    if _is_irregular(gaps, step) or (step in (1, 60) and np.mean(gaps == step) < _FILLED):
        return None
    phase = _commonest_first(seconds % step)[0]
    wobbles = np.mean(seconds % step == phase) < _MOST
    if wobbles and np.mean(_distance(seconds, step) <= _clock_slack(step)) >= _MOST:
        phase = 0
    return Grid("second", step, phase)


def _calendar_grid(wall: Integers, gaps: Integers) -> Grid | None:
    if not len(gaps):
        return None
    days, clock = np.divmod(wall, DAY)
    usual = _commonest_first(clock)[0]
    label = usual if np.mean(clock == usual) >= 0.5 else 0
    if (
        monthly := _fiscal_grid(days, gaps)
        or _month_grid(days, gaps)
        or _half_month_grid(days, gaps)
    ):
        return replace(monthly, label_seconds=monthly.label_seconds + label)
    step = _step(gaps)
    if (
        step < 7
        and np.mean((gaps >= 5) & (_distance(gaps, 7) <= 2)) >= _MOST
        and np.median(gaps) == 7
    ):
        step = 7
    weekdays = (days - _MONDAY) % 7
    if _is_irregular(gaps, step):
        # Such as a market on Mondays, Wednesdays and Fridays.
        keeps_weekdays = step == 1 and len(np.unique(weekdays)) <= 3 and np.median(gaps) < 7
        return Grid("day", label_seconds=label) if keeps_weekdays else None
    if step == 1 and weekdays.max() < 5 and len(days) >= 8:
        return Grid("weekday", label_seconds=label)
    return Grid("day", step, _commonest_first(days % step)[0], label_seconds=label)


def _in_month(days: Integers) -> tuple[NDArray[np.datetime64], Integers, Integers]:
    """Each day's month, and how many of its days come before that day and after it."""
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    into = days - months.astype("datetime64[D]").astype(np.int64)
    left = (months + 1).astype("datetime64[D]").astype(np.int64) - 1 - days
    return months, into, left


def _fiscal_grid(days: Integers, gaps: Integers) -> Grid | None:
    """Months of four or five weeks, as in a 4-4-5 year, dated either side of the month's turn."""
    if np.any(gaps % 7) or np.mean(np.isin(gaps, (28, 35, 42))) < _MOST or np.ptp(gaps) == 0:
        return None
    _, into, left = _in_month(days)
    early = into < left
    if np.minimum(into, left).max() >= _FISCAL_DRIFT:
        return None
    if early.all() or not early.any():
        # Such as each first Friday, which is of the month that holds it.
        return None
    # Weeks begin on a Sunday or a Monday, so another day ends one.
    return Grid("month", month_end=(days[0] - _MONDAY) % 7 not in (0, 6), fiscal=True)


def _half_month_grid(days: Integers, gaps: Integers) -> Grid | None:
    """Two fixed days of each month, such as the 1st and 15th, or the 15th and the last."""
    _, into, left = _in_month(days)
    first, second, *_ = [*sorted(_commonest_first(into)[:2]), 0]
    if len(days) < 4 or np.ptp(gaps) == 0 or np.median(gaps) > 17:
        return None
    if np.mean((into == 14) | (left == 0)) >= _MOST:
        return Grid("half-month", month_end=True)
    if (
        np.mean(np.isin(into, (first, second))) >= _MOST
        and 14 <= second - first <= 15
        and second < 28
    ):
        return Grid("half-month", label_seconds=first * DAY, first_half_days=second - first)
    return None


def _month_grid(days: Integers, gaps: Integers) -> Grid | None:
    spans = np.round(gaps / _MONTH).astype(np.int64)
    if np.mean((spans > 0) & (np.abs(gaps - spans * _MONTH) <= 7)) < _MOST:
        return None
    months, into, left = _in_month(days)
    fixed = np.ptp(into) == 0 or left.max() == 0
    if not fixed and np.ptp(gaps) == 0 and len(gaps) > 2:
        return None  # Every 28 or 91 days drifts through the months.
    count = _step(spans[spans > 0])
    position = _commonest_first(months.astype(np.int64) % count)[0]
    if np.mean(left <= 6) >= _MOST and not (np.ptp(into) == 0 and into[0] < 28):
        return Grid("month", count, (position + 1) % count, month_end=True)
    day = 0 if np.ptp(into) and np.mean(into <= 6) >= _MOST else _commonest_first(into)[0]
    if np.mean(np.abs(into - day) <= 7) < _MOST:
        return None
    # A date in the last month of a calendar quarter or year names that quarter or year.
    late = position if 12 % count == 0 and position == count - 1 else 0
    return Grid(
        "month", count, position - late, label_months=late, label_seconds=min(day, 27) * DAY
    )
