"""Spells that came abruptly and have passed, in data slower than daily.

Such a spell, a lockdown or a strike, would be replayed a year later, and would drag on every
average until then. Once it is seen to have ended, it is treated as missing.
"""

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.tuning import DOUBTS

NEVER = np.iinfo(np.int64).max


def one_off_ends(panel: RawPanel, values: Floats) -> Integers | None:
    """(period, series): for a value in a spell, the first origin that knows its end, or `NEVER`.

    That is a period number. None if there is no spell.
    """
    season = panel.rhythm.per_season
    if panel.rhythm.has_weekdays:
        return None
    longest, reference = max(2 * season // 3, 2), max(min(4 * season, 104), 16)
    ends = _ends(np.ascontiguousarray(values.T), season, longest, reference, DOUBTS.one_off).T
    return np.where(ends > 0, ends + panel.start, NEVER) if ends.any() else None


@kernel
def _ends(values: Floats, season: int, longest: int, reference: int, limit: float) -> Integers:
    """(series, period) positions, 0 for no spell."""
    ends = np.zeros(values.shape, np.int64)
    for series in range(len(values)):
        own = values[series]
        changes, moves = np.full(len(own), np.nan), np.zeros(len(own))
        for t in range(season, len(own)):
            changes[t] = own[t] - own[t - season]
        for t in range(season + 2, len(own)):
            moves[t] = abs(changes[t] - changes[t - 2])
        t = season + 12
        while t < len(own):
            t, start = t + 1, t
            # Few periods pass this first test, and only those pay for a median.
            if not moves[start] > limit / 2 * np.nanmean(moves[start - 12 : start - 1]):
                continue
            before = changes[max(start - reference, season) : start]
            growth = np.nanmedian(before)
            spread = max(np.nanmedian(np.abs(before - growth)), 1e-3 * abs(own[start - season]))
            peak = last = 0.0
            for end in range(start, min(start + longest + 1, len(own))):
                gap = changes[end] - growth
                if end >= 2 * season and abs(own[end] - own[end - 2 * season] - 2 * growth) < abs(
                    gap
                ):
                    # It was last year that was odd.
                    gap = own[end] - own[end - 2 * season] - 2 * growth
                levelled = abs(gap) < peak / 2 and abs(gap - last) < 2 * spread
                if abs(gap) < limit * spread / (1 + (end > start)) or levelled:
                    ends[series, start:end], t = end + 1, end + 1
                    break
                if gap == gap:
                    peak, last = max(peak, abs(gap)), gap
    return ends
