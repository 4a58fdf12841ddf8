"""Zeros and collapses that say nothing about ordinary periods, and periods that never have data."""

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.filters import last_set, trailing_count
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.tuning import DOUBTS

_MOST_LABELS = 12


def surprises(panel: RawPanel) -> Flags:
    """(period, series): zeros where there have been none, and single deep collapses."""
    longest = DOUBTS.longest_closure * panel.rhythm.per_block
    share = 0.0 if panel.rhythm.intraday else DOUBTS.collapse
    # Where a season is a year, waiting for a second one would leave zeros undoubted for too long.
    limits = longest, share, DOUBTS.least_count, 1 + panel.rhythm.has_weekdays
    return _surprises(panel.observed, panel.season_before, *limits)


def flag_states(panel: RawPanel) -> list[Flags]:
    """Where each known covariate is 0, is 1, or has each of its labels."""
    return [
        covariate.values == value
        for covariate in panel.covariates
        if covariate.known and len(covariate.labels or ()) <= _MOST_LABELS
        for value in range(len(covariate.labels or (0, 1)))
    ]


def flagged_closed(panel: RawPanel, queries: Queries, reach: int) -> Flags:
    """(row, series): targets that bear a flag under which the target has only ever been zero.

    One closure is enough, unless the series is so often zero that chance explains it.
    """
    zero, closed = panel.observed == 0, np.zeros((len(queries), len(panel.series)), bool)
    states = [state for state in flag_states(panel) if (state & zero).any()] if zero.any() else []
    if not states:
        return closed
    positive, latest = np.abs(panel.observed) > 0, queries.latest
    zeros, others = (trailing_count(flags, reach, latest) for flags in (zero, positive))
    for state in states:
        shut, open_ = (trailing_count(state & flags, reach, latest) for flags in (zero, positive))
        by_chance = ((zeros - shut + 0.5) / (zeros - shut + others + 1)) ** shut
        closed |= state[queries.targets] & (open_ == 0) & (by_chance < DOUBTS.closure_chance)
    return closed


def never_observed(panel: RawPanel, queries: Queries) -> Flags:
    """(row, series): targets at a time of the week that has had no value for many weeks."""
    rhythm, present = panel.rhythm, np.isfinite(panel.observed)
    if not rhythm.has_weekdays:
        return np.zeros((len(queries), len(panel.series)), bool)
    rows = queries.targets, last_set(present)[queries.latest], present.argmax(axis=0)
    return _never_observed(present, panel.season_before, *rows, *DOUBTS.empty_weeks)


@kernel
def _never_observed(
    present: Flags,
    earlier: Integers,
    targets: Integers,
    latest: Integers,
    firsts: Integers,
    least: int,
    most: int,
) -> Flags:
    never = np.zeros(latest.shape, np.bool_)
    for row, target in enumerate(targets):
        for series in range(present.shape[1]):
            period, weeks = earlier[target], 0
            while period > latest[row, series]:
                period = earlier[period]
            while period >= max(firsts[series], 1) and weeks < most and not present[period, series]:
                period, weeks = earlier[period], weeks + 1
            never[row, series] = weeks == most or (
                weeks >= least and period < max(firsts[series], 1)
            )
    return never


@kernel
def _surprises(
    values: Floats, earlier: Integers, longest: int, share: float, least: float, seasons: int
) -> Flags:
    found, runs = np.zeros(values.shape, np.bool_), np.zeros(values.shape[1], np.int64)
    for period in range(1, len(values)):
        for series in range(values.shape[1]):
            value = values[period, series]
            runs[series] = runs[series] + 1 if value == 0 else 0
            if not (value == 0 or 0 < value < share * values[earlier[period], series]):
                continue
            # The same point of the last few seasons, from before any run of zeros.
            low, high, count, before = np.inf, 0.0, 0, earlier[period]
            while before > period - runs[series]:
                before = earlier[before]
            for _ in range(4):
                other, before = values[before, series], earlier[before]
                if other == other:
                    low, high, count = min(low, other), max(high, other), count + 1
            large = low >= least or (low > high / 4 and low != np.floor(low))
            if value == 0:
                found[period, series] = large and count >= seasons and runs[series] <= longest
            elif large and count > 1 and value < share * low and low > high / 2:
                last, usual = values[period - 1, series], values[earlier[period - 1], series]
                found[period, series] = last > 1.5 * share * usual
    return found
