"""The rest of an unfinished period, forecast from the covariate's own past."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.tables.grid import DAY, Grid

_SEASONS_READ = 12
_LEAST_READ = 120
_PENALTY = 0.5
"""In rows of data: enough to hold a fit that has few."""
_WILD = 4
"""Standard deviations, beyond which a value teaches no more."""


def season_of(grid: Grid) -> int:
    """The periods in a day or, for daily data, in a week. Slower data has those of a year."""
    span = DAY if grid.seconds < DAY else 7 * DAY if grid.seconds < 2 * DAY else 365.25 * DAY
    return max(1, round(span / grid.seconds))


def continued(values: Floats, lasts: Integers, steps: int, season: int) -> Floats:
    """(step, series): what follows each series' position in `lasts`, of (period, series) values.

    It is a ridge regression on the last value, a recent mean, and that time in past seasons.
    """
    positions = lasts - np.arange(max(_LEAST_READ, _SEASONS_READ * season))[::-1, None]
    past = np.where(positions < 0, np.nan, np.take_along_axis(values, positions.clip(0), 0))
    centre, spread = np.nanmean(past, axis=0), np.nanstd(past, axis=0) + 1e-150
    reach, is_seen = max(3 * season, 6), np.isfinite(past)
    line = np.pad(np.nan_to_num((past - centre) / spread), ((reach, steps), (0, 0)))

    def features(line: Floats, at: Integers) -> Floats:
        lags = ([1], range(1, 7), [season], [season + 1], [2 * season, 3 * season])
        return np.array([np.mean([line[at - k] for k in each], axis=0) for each in lags])

    tame, known = line.clip(-_WILD, _WILD), reach + np.arange(len(past))
    inputs = features(tame, known) * is_seen
    gram = np.einsum("its,jts->sij", inputs, inputs) + _PENALTY * np.eye(len(inputs))
    moments = np.einsum("its,ts->si", inputs, tame[known])
    weights = np.linalg.solve(gram, moments[..., None])[..., 0].T
    # A trend may leave the range a little. A fit that explodes must not.
    low, high = tame.min(axis=0) - 1, tame.max(axis=0) + 1
    for at in known[-1] + 1 + np.arange(steps):
        line[at] = (features(line, at) * weights).sum(axis=0).clip(low, high)
    ahead = centre + spread * line[known[-1] + 1 :]
    return np.asarray(np.where(np.nanmin(past, axis=0) >= 0, ahead.clip(0), ahead))
