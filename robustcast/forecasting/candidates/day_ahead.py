"""A regression for each step of the next day on whole days, as electricity prices are forecast.

One training row is one earlier day, seen from the origin's time of day. It holds the shape of the
last day, of the days before it and of the usual week, and each known covariate over the next day
and the last. So 08:00 has its own coefficients, and can depend on any other hour.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.filters import carried, filled, profile
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import DAY_AHEAD as TUNED
from robustcast.forecasting.tuning import STABLE

_DAYS_READ = 28


@dataclass
class DayAhead(Candidate):
    settings: ModelSettings

    @property
    def names(self) -> tuple[str, ...]:
        return ("day-ahead",)

    def priors(self, blocks_ahead: float) -> tuple[float, ...]:
        return (float(blocks_ahead <= 2),)

    def reach(self, rhythm: Rhythm) -> float:
        return (TUNED.window + TUNED.refit_every + _DAYS_READ + 2) * rhythm.per_block

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        """Each time of day costs a fit of its own, so only each target's first row is scored."""
        rhythm, rows = panel.rhythm, np.arange(len(queries))
        wanted = (rows >= len(blocks.weights)) | (rows % blocks.per_target == 0)
        # Nor may a score depend on covariates from after its block, which may not have come yet.
        origins, steps = queries.origins + panel.start, min(queries.horizon, rhythm.per_block)
        wanted &= rhythm.blocks(origins) == rhythm.blocks(origins + steps - 1)
        wanted = (wanted | (rows >= len(rows) - queries.issued)) & (queries.steps <= steps)
        made = np.full((len(queries), len(panel.series)), np.nan)
        made[wanted] = self.forecast(panel, queries[rows[wanted]])
        return made

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        day, made = panel.rhythm.per_block, np.full((len(queries), len(panel.series)), np.nan)
        dates, times = np.divmod(panel.rhythm.grid.local(panel.periods).astype(np.int64), 86_400)
        each = np.arange(len(dates))
        usual = profile(panel.scaled, panel.season_before, Queries(each, each, 1), 2, 4)
        gapless, lines = filled(carried(panel.scaled, day // 12), usual), self._lines(panel)
        is_late_enough = queries.origins > _DAYS_READ * day
        for time in np.unique(times[queries.origins[is_late_enough]]):
            rows = np.flatnonzero((times[queries.origins] == time) & is_late_enough)
            origins = each[(times == time) & (each > _DAYS_READ * day)]
            origins = origins[origins <= queries.origins[rows].max()]
            days = Days(origins, dates[origins], day, min(day, queries.horizon))
            wanted = np.searchsorted(origins, queries.origins[rows])
            for series in range(len(panel.series)):
                inputs = [line[:, series] for line in lines]
                paths = days.paths(gapless[:, series], panel.scaled[:, series], inputs, wanted)
                made[rows, series] = paths[wanted, queries.steps[rows] - 1]
        return panel.unscaled(made)

    def _lines(self, panel: Panel) -> list[Floats]:
        """The known numbers, in standard units. A given sign or gamma must hold, so has none."""
        known = [
            lines.values[0]
            for covariate, lines in zip(panel.covariates, panel.structure.lines, strict=True)
            if covariate.known
            and len(lines.values) == 1
            and covariate.name not in self.settings.signs
        ]
        is_free = len(known) <= STABLE.few_covariates and (self.settings.gamma or 0) <= 1
        return known if is_free else []


@dataclass(frozen=True)
class Days:
    """Origins a day apart, as positions in a panel."""

    origins: Integers
    dates: Integers
    length: int
    """The periods in a day."""
    steps: int

    def paths(
        self, gapless: Floats, actual: Floats, inputs: list[Floats], wanted: Integers
    ) -> Floats:
        """(origin, step) forecasts of one series, for the `wanted` ones among the origins."""
        last, design = self._past(gapless, 1, 1), self._history(gapless)
        change = np.abs(self._past(gapless, 1, 24) - self._past(gapless, 2, 24)).mean(axis=1)
        ahead = self._means(actual, 0, self.steps, self.steps)
        is_complete: Flags = np.asarray(np.isfinite(design).all(axis=1))
        is_usable = is_complete & (np.isfinite(ahead).mean(axis=1) > 0.7)
        ahead = filled(ahead, self._means(gapless, 0, self.steps, self.steps))
        is_usable &= np.isfinite(ahead).all(axis=1)
        design, ahead, others = design - last, ahead - last, self._others(inputs)
        paths = np.full(ahead.shape, np.nan)
        refits = self.dates[wanted] // TUNED.refit_every * TUNED.refit_every
        for refit in np.unique(refits):
            ages = refit - self.dates - 1
            old = np.flatnonzero(is_usable & (ages >= 0) & (ages < TUNED.window))
            new = np.unique(wanted[(refits == refit) & is_complete[wanted]])
            if len(old) < TUNED.least_days or not (unit := np.median(change[old])) > 0:
                continue
            columns = np.hstack([design / unit, others])
            # Days that follow wild ones count for less.
            weights = 0.5 ** (ages[old] / TUNED.half_life) / (0.5 + 0.5 * change[old] / unit)
            paths[new] = last[new] + columns[new] @ _robust_ridge(columns[old], ahead[old], weights)
        return paths

    def _history(self, values: Floats) -> Floats:
        week = sum(self._past(values, back, 8) for back in range(1, 8)) / 7
        weekday = sum(self._past(values, 7 * back, 24) for back in range(1, 5)) / 4
        days = (self._past(values, back, count) for back, count in ((1, 24), (2, 8), (7, 8)))
        return np.hstack([*days, week, weekday])

    def _others(self, inputs: list[Floats]) -> Floats:
        """(origin, column): the weekday, and each covariate's next day, last day and change."""
        columns = [TUNED.weekday_size * np.eye(7)[self.dates % 7]]
        for line in inputs:
            coming = self._means(line, 0, self.steps, 8)
            week = self._means(line, -7 * self.length, 7 * self.length, 1)
            parts = coming, self._past(line, 1, 8), coming.mean(axis=1, keepdims=True) - week
            columns.append(TUNED.input_size * filled(np.hstack(parts), 0))
        return np.hstack(columns)

    def _past(self, values: Floats, days_back: int, count: int) -> Floats:
        return self._means(values, -days_back * self.length, self.length, count)

    def _means(self, values: Floats, first: int, length: int, count: int) -> Floats:
        """(origin, count): means of equal parts of `length` periods from each origin + `first`."""
        periods = self.origins[:, None] + np.arange(first, first + length)
        cuts = np.unique(np.arange(count) * length // count)
        sums = np.add.reduceat(values[np.minimum(periods, len(values) - 1)], cuts, axis=1)
        return np.asarray(sums / np.diff(cuts, append=length))


def _robust_ridge(design: Floats, target: Floats, weights: Floats) -> Floats:
    """(column, step). A second fit gives less weight to the days that the first one missed."""

    def solved(weights: Floats) -> Floats:
        weighted = design.T * weights
        gram = weighted @ design + TUNED.ridge * np.eye(design.shape[1])
        return np.asarray(linalg.cho_solve(linalg.cho_factor(gram), weighted @ target))

    misses = np.sqrt(np.mean((target - design @ solved(weights)) ** 2, axis=1)) + 1e-300
    return solved(weights * np.minimum(np.median(misses) / misses, 1))
