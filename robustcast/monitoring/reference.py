"""A slow linear fit that the monitor keeps for itself, where a block is one row.

On so few rows the forecaster's errors are a blunt tool: they carry the noise of its many
coefficients, and its lags chase a break. This fit predicts each of those errors from the forecast,
the inputs, the row before and the season. Where a plain linear model is the better one it becomes
that model, and elsewhere it leaves the forecast alone. What it cannot predict is close to white.
"""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.monitoring.rolling import LEAST_REFERENCE, Running, blank, grown
from robustcast.tables.grid import DAY, Grid

_MEMORY = 300
_MOST_INPUTS = 8
_MOST_REPEATS = 0.3
# In rows' worth of a column's variance. It only has to tame columns that copy each other.
_RIDGE = 0.1
_YEAR, _MOST_PLACES = 365.2425 * DAY, 12


def seasons(grid: Grid, periods: Integers) -> Floats:
    """(column, period): each place in a short cycle but one, or else a wave over the cycle."""
    cycle = (7 * DAY if grid.seconds < 2 * DAY else _YEAR) / grid.seconds
    places = round(cycle)
    if places <= _MOST_PLACES and abs(cycle - places) < 0.01:
        return np.asarray(periods % max(places, 1) == np.arange(1, places)[:, None], float)
    angles = 2 * np.pi * periods / cycle
    return np.stack([np.sin(angles), np.cos(angles)])


@dataclass
class Reference:
    """One weighted least squares fit for each series, updated row by row."""

    usual_error: Running = field(default_factory=lambda: Running(cap=4))
    spread: Running = field(default_factory=lambda: Running(cap=6, least=LEAST_REFERENCE))
    previous: Running = field(default_factory=lambda: Running(1))
    repeats: Running = field(default_factory=lambda: Running(60))
    factors: Floats = field(default_factory=blank())
    """(pair of columns, series): the weighted scatter's LDL' factors, row after row."""
    variances: Floats = field(default_factory=blank())
    last: Floats = field(default_factory=blank())
    """(column, series): the last usable row."""
    counts: Floats = field(default_factory=blank())

    def errors(
        self, actual: Floats, forecast: Floats, unit: Floats, inputs: Floats, season: Floats
    ) -> Floats:
        """(series, block) errors from before each row is learnt, over their usual absolute size.

        `actual` is NaN where a row is to be left out. `season` is (column, block).
        """
        size = np.abs(actual - forecast) / unit
        # Huber's weights keep a shock out of the fit, and slow its learning of a break.
        weights = np.fmin(2 * self.usual_error.before(size) / size, 1).clip(1e-6)
        kept = inputs if len(inputs) <= _MOST_INPUTS else inputs[:0]
        rows = np.vstack([kept, forecast[None], actual[None]])
        width, series = 2 * len(rows) + len(season) + 1, len(actual)
        self.factors = grown(self.factors, (width * (width + 1) // 2, series))
        self.variances = grown(self.variances, (width, series))
        self.last = grown(self.last, (len(rows), series))
        self.counts = grown(self.counts, (series,))
        errors = np.empty(actual.shape[::-1])
        _fit(
            np.ascontiguousarray(rows.transpose(2, 0, 1)),
            np.ascontiguousarray(season.T),
            np.ascontiguousarray(np.where(np.isfinite(size), unit**2, np.nan).T),
            np.ascontiguousarray(weights.T),
            (self.factors, self.variances, self.last, self.counts),
            errors,
        )
        # The errors of sparse counts, or of a value set in steps, follow no smooth law.
        moved = np.abs(actual - self.previous.before(actual)) > 1e-9 * np.abs(actual)
        lumpy = self.repeats.after(np.where(np.isnan(actual), np.nan, ~moved)) > _MOST_REPEATS
        errors = np.where(lumpy, np.nan, errors.T)
        return errors / self.spread.before(np.abs(errors))


@kernel
def _fit(
    rows: Floats,
    season: Floats,
    noises: Floats,
    trust: Floats,
    state: tuple[Floats, Floats, Floats, Floats],
    errors: Floats,
) -> None:
    """Gentleman's update, which yields each row's error and its leverage on the way.

    Series are the last axis, so that the inner loops are vectorised.
    """
    factors, variances, last, counts = state
    width, series = variances.shape
    row = np.empty((width, series))
    weight, gain, rate = np.empty(series), np.empty(series), np.empty(series)
    for block in range(len(rows)):
        _lay_out(rows[block], season[block], noises[block], last, counts, row)
        for one in range(series):
            used = counts[one] > 1 and noises[block, one] > 0
            weight[one] = trust[block, one] / noises[block, one] if used else 0.0
            rate[one] = max(1 / counts[one], 1 / _MEMORY) if used else 0.0
        first, place = weight.copy(), 0
        for column in range(width - 1):
            pivot, power, variance = row[column], factors[place], variances[column]
            for one in range(series):
                added = weight[one] * pivot[one] ** 2
                power[one] *= 1 - rate[one]
                known = power[one] + _RIDGE * variance[one] + 1e-200
                share = weight[one] / (known + added)
                gain[one], weight[one] = share * pivot[one], share * known
                power[one] += added
            for later in range(column + 1, width):
                values, slopes = row[later], factors[place + later - column]
                for one in range(series):
                    values[one] -= pivot[one] * slopes[one]
                    slopes[one] += gain[one] * values[one]
                if not column:
                    variance = variances[later]
                    for one in range(series):
                        variance[one] += 2 * rate[one] * (values[one] ** 2 - variance[one])
            place += width - column
        for one in range(series):
            leverage = 1 / weight[one] - 1 / first[one]
            error = row[-1, one] / np.sqrt(noises[block, one] + leverage)
            # With fewer rows than columns, the leverage would shrink it to nothing.
            errors[block, one] = error if counts[one] > width + 2 else np.nan


@kernel
def _lay_out(
    now: Floats, season: Floats, noises: Floats, last: Floats, counts: Floats, row: Floats
) -> None:
    """The level, the season, each column's last and present values, and the error in the end."""
    row[0] = 1
    for column in range(len(season)):
        row[1 + column] = season[column]
    for column in range(len(now)):
        before, present = row[len(season) + 1 + 2 * column], row[len(season) + 2 + 2 * column]
        values, kept = now[column], last[column]
        for one in range(len(noises)):
            before[one] = kept[one]
            present[one] = (
                values[one] if noises[one] > 0 and values[one] == values[one] else kept[one]
            )
            kept[one] = present[one]
    for one in range(len(noises)):
        row[-1, one] -= row[-3, one]
        counts[one] += noises[one] > 0
