"""One value of a finer covariate for each of the target's periods.

It is a weighted mean over one of three windows, which suit a level, a target that is dated by its
last day, and a rate of growth. Each period takes the window with which the covariates had followed
the target most closely until then, so later data changes nothing.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.tables.finer.completion import continued, season_of
from robustcast.tables.grid import DAY, Grid
from robustcast.tables.io.raw import FILE, LINE, listed, quoted
from robustcast.tables.limits import check_span
from robustcast.tables.parse.frequency import nearest_periods
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME

Window = list[tuple[Integers, Floats]]
"""For each fine period, the coarse one that it counts for and its weight. The first is its own."""
_MEANINGS = (
    "their mean",
    "their mean up to the target's date",
    "a mean that reaches into the period before, as suits a rate of growth",
)
_BAR = 2.0
"""The log-likelihood by which another window must beat the plain mean."""
_FEWEST_PAIRS = 8


def gathered(
    rows: pl.DataFrame, grid: Grid, finer: Mapping[str, Grid], notes: list[str]
) -> pl.DataFrame:
    """`rows`, in order of their key, with each finer number on one row for each period."""
    names = [name for name in finer if rows.schema[name] != pl.String]
    if not names:
        return rows
    series, held = rows[SERIES].unique().sort(), rows[PERIOD].to_numpy()
    periods = range(held.min() - 1, held.max() + 3)
    targets = rows.drop_nulls(TARGET)
    target = _dense(targets, TARGET, series, targets[PERIOD].to_numpy(), periods)
    found = {n: _means(rows.drop_nulls(n), n, series, finer[n], grid, periods) for n in names}
    evidence = np.sum([_evidence(means, target) for means, _ in found.values()], axis=0)
    evidence[0] += _BAR
    chosen = np.append(0, evidence.argmax(axis=0)[:-1]), np.arange(len(periods))
    notes.append(
        f"The target is {grid.name}, and {listed(map(quoted, names))} came more often. Each period "
        f"has {_MEANINGS[chosen[0][-1]]}."
    )
    parts, completed = [rows.drop(names)], {}
    for name, (means, is_open) in found.items():
        at, codes = np.nonzero(np.isfinite(means[chosen]))
        cells = {SERIES: series.gather(codes), PERIOD: at + periods.start}
        parts.append(_stamped(pl.DataFrame(cells | {name: means[chosen][at, codes]}), rows, name))
        if (unfinished := at[is_open[chosen][at, codes]]).size:
            completed[quoted(name)] = periods[unfinished.max()]
    for period in sorted({*completed.values()}):
        whose = listed(name for name in completed if completed[name] == period)
        notes.append(f"The rest of the period of {grid.text(period)} was forecast for {whose}.")
    key = [name for name in (SERIES, PERIOD, KNOWN_AT) if name in rows.columns]
    rows = pl.concat(parts, how="diagonal").sort(key, maintain_order=True)
    return rows.with_columns(pl.col(FILE, LINE, TIME).forward_fill().backward_fill())


def _means(
    rows: pl.DataFrame, name: str, series: pl.Series, fine: Grid, grid: Grid, periods: range
) -> tuple[Floats, Flags]:
    """(window, period, series): a covariate's means, and which of them hold a forecast."""
    places = range(*fine.periods(grid.starts([periods.start, periods.stop])))
    check_span(f"The column {quoted(name)}", len(series), len(places))
    windows = _windows(fine, grid, np.array(places), periods)
    stated = _dense(rows, name, series, nearest_periods(fine, rows[TIME])[0], places)
    values, is_early = _completed(stated, fine, np.bincount(windows[0][0][0]).max())

    def totals(cells: Floats | Flags, reach: int | None = None) -> Floats:
        sums = np.zeros((len(windows), len(periods), len(series)))
        for each, window in zip(sums, windows, strict=True):
            for owners, weights in window[:reach]:
                np.add.at(each, owners, cells * weights[:, None])
        return sums

    means = totals(np.nan_to_num(values)) / totals(np.isfinite(values)).clip(1)
    means[(totals(np.isfinite(stated), 1) == 0) | (totals(is_early, 1) > 0)] = np.nan
    return means, totals(np.isfinite(values) & np.isnan(stated), 1) > 0


def _stamped(values: pl.DataFrame, rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """A period's value is known once its newest part is."""
    if KNOWN_AT not in rows.columns:
        return values
    stamps = rows.drop_nulls(name).group_by(SERIES, PERIOD).agg(pl.max(KNOWN_AT)).sort(PERIOD)
    return values.join_asof(stamps, on=PERIOD, by=SERIES, check_sortedness=False)


def _dense(rows: pl.DataFrame, name: str, series: pl.Series, at: Integers, span: range) -> Floats:
    """(period of `span`, series): a column's newest value, or the mean of repeats, or NaN."""
    codes = pl.col(SERIES).cast(pl.Enum(series)).to_physical()
    cells = rows.with_columns(codes, pl.Series(PERIOD, at - span.start))
    if KNOWN_AT in rows.columns:
        cells = cells.filter(pl.col(KNOWN_AT).eq_missing(pl.max(KNOWN_AT).over(SERIES, PERIOD)))
    cells = cells.group_by(SERIES, PERIOD).agg(pl.mean(name))
    dense = np.full((len(span), len(series)), np.nan)
    dense[cells[PERIOD].to_numpy(), cells[SERIES].to_numpy()] = cells[name].to_numpy()
    return dense


def _windows(fine: Grid, grid: Grid, places: Integers, periods: range) -> list[Window]:
    """In the order of `_MEANINGS`. Coarse periods count from the first of `periods`."""
    top, ones = len(periods) - 1, np.ones(len(places))
    own = (grid.periods(fine.times(places)) - periods.start).clip(0, top)
    ending = np.searchsorted(fine.periods(grid.times(periods)), places).clip(0, top)
    # The growth of a period's mean weighs its parts' growth 1, 2, 3, 2, 1, for quarters of months.
    into = np.arange(len(own)) - np.searchsorted(own, own)
    growth = [(own, 1.0 * np.bincount(own)[own] - into), ((own + 1).clip(0, top), 1.0 * into)]
    return [[(own, ones)], [(ending, ones)], growth]


def _completed(values: Floats, fine: Grid, steps: int) -> tuple[Floats, Flags]:
    """With forecasts after each series' last value, and what is missed before its first."""
    is_stated, positions = np.isfinite(values), np.arange(len(values))
    # Times of the week that never have a value, such as a shop's nights, are not missed.
    slots = positions % (round(7 * DAY / fine.seconds) if fine.seconds < 2 * DAY else 1)
    is_usual = np.zeros((slots.max() + 1, values.shape[1]), bool)
    np.logical_or.at(is_usual, slots, is_stated)
    some, completed = np.flatnonzero(is_stated.any(axis=0)), values.copy()
    lasts = len(values) - 1 - is_stated[::-1, some].argmax(axis=0)
    ahead = continued(values[:, some], lasts, steps, season_of(fine))
    completed[lasts + 1 + np.arange(steps)[:, None], some] = ahead
    completed[~is_usual[slots]] = np.nan
    return completed, is_usual[slots] & (positions[:, None] < is_stated.argmax(axis=0))


def _evidence(means: Floats, target: Floats) -> Floats:
    """(window, period): the log-likelihood of the target so far, on a straight line of each."""
    # Changes, since any two trends go together.
    x, y = (np.diff(each, axis=-2, prepend=np.nan) for each in (means, target))
    is_pair = np.isfinite(x).all(axis=0) & np.isfinite(y)
    xy, xx, yy, n = (
        np.cumsum(np.where(is_pair, each, 0), axis=-2) for each in (x * y, x * x, y * y, is_pair)
    )
    left = (1 - xy**2 / (xx * yy + 1e-300)).clip(1e-9)
    # Neighbouring changes share a value, so each is half a witness.
    return np.asarray((-n / 4 * np.log(left) * (n >= _FEWEST_PAIRS)).sum(axis=2))
