"""A regression for each step on whole days, as electricity prices are forecast (LEAR).

One training row is one earlier day, seen from the origin's time of day. It holds the shape of the
last day, of the days before it and of the usual week, and each known covariate over the horizon
and over the last day. So 08:00 has its own coefficients, and can depend on any other hour.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.data.filters import carried, filled, profile
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.tuning import DAY_AHEAD as TUNED

_DAYS_READ = 28


@dataclass
class DayAhead(Candidate):
    @property
    def names(self) -> tuple[str, ...]:
        return ("day-ahead",)

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        """Each time of day costs a fit of its own, so it is scored from the blocks' starts only."""
        rows = np.arange(len(queries))
        rows = rows[(rows >= len(blocks.weights)) | (rows % blocks.per_target == 0)]
        # Nor may a score depend on covariates from after its block, which may not have come yet.
        ends = queries.origins[rows] + min(queries.horizon, panel.rhythm.per_block) - 1
        first, last = (
            panel.rhythm.blocks(part + panel.start) for part in (queries.origins[rows], ends)
        )
        rows = rows[(first == last) | (rows >= len(queries) - queries.issued)]
        result = np.full((1, len(queries), len(panel.series)), np.nan)
        result[0, rows] = self.forecast(panel, queries[rows])
        return result

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        rhythm, result = panel.rhythm, np.full((len(queries), len(panel.series)), np.nan)
        clock = rhythm.grid.local(panel.periods).astype(np.int64)
        days, times = np.divmod(clock, 86_400)
        each, any_day = np.arange(len(clock)), np.zeros(panel.scaled.shape, bool)
        usual = profile(
            panel.scaled, any_day, any_day, panel.season_before, Queries(each, each, 1), 2, 4
        )
        gapless = filled(carried(panel.scaled, rhythm.per_block // 12), usual)
        inputs = [
            carried(covariate.values, rhythm.per_block // 4)
            for covariate in panel.covariates
            if covariate.known and covariate.labels is None
        ][: TUNED.most_inputs]
        for time in np.unique(times[queries.origins]):
            rows = np.flatnonzero(times[queries.origins] == time)
            origins = np.flatnonzero(times == time)
            origins = origins[origins > _DAYS_READ * rhythm.per_block]
            origins = origins[origins <= queries.origins[rows].max()]
            rows = rows[queries.origins[rows] > _DAYS_READ * rhythm.per_block]
            if len(origins) < TUNED.least_days:
                continue
            wanted = np.searchsorted(origins, queries.origins[rows])
            for series in range(len(panel.series)):
                own = gapless[:, series], panel.scaled[:, series], [x[:, series] for x in inputs]
                paths = _paths(
                    panel, *own, origins, days[origins], np.unique(wanted), queries.horizon
                )
                result[rows, series] = paths[wanted, queries.steps[rows] - 1]
        return panel.unscaled(result)


def _paths(
    panel: Panel,
    values: Floats,
    targets: Floats,
    inputs: list[Floats],
    origins: Integers,
    days: Integers,
    wanted: Integers,
    horizon: int,
) -> Floats:
    """(origin, step) forecasts of one series, for the `wanted` ones among `origins`."""
    day, paths = panel.rhythm.per_block, np.full((len(origins), horizon), np.nan)

    def spans(column: Floats, first: int, length: int, count: int) -> Floats:
        """(origin, count): means of equal parts of `length` periods from origin + `first`."""
        cells = column[
            np.minimum(origins[:, None] + np.arange(first, first + length), len(column) - 1)
        ]
        cuts = np.unique(np.arange(count) * length // count)
        return np.asarray(np.add.reduceat(cells, cuts, axis=1) / np.diff(cuts, append=length))

    def past(days_back: int, count: int) -> Floats:
        return spans(values, -days_back * day, day, count)

    week = sum(past(back, 8) for back in range(1, 8)) / 7
    same_weekday = sum(past(7 * back, 24) for back in range(1, 5)) / 4
    own = np.hstack([past(1, 24), past(2, 8), past(7, 8), week, same_weekday])
    ahead, last = spans(targets, 0, horizon, horizon), past(1, 1)
    change = np.abs(past(1, 24) - past(2, 24)).mean(axis=1)
    parts = [np.eye(7)[days % 7]]
    for column in inputs:
        coming = spans(column, 0, horizon, min(8 * -(-horizon // day), 16))
        trend = coming.mean(axis=1, keepdims=True) - spans(column, -7 * day, 7 * day, 1)
        parts.append(np.hstack([coming, spans(column, -day, day, 8), trend]))
    complete = np.isfinite(own).all(axis=1)
    usable = complete & (np.isfinite(ahead).mean(axis=1) > 0.7)
    ahead = filled(ahead, spans(values, 0, horizon, horizon))
    usable &= np.isfinite(ahead).all(axis=1)
    periods = days[wanted] // TUNED.refit_every * TUNED.refit_every
    for refit in np.unique(periods):
        age = refit - days - -(-horizon // day)
        rows = np.flatnonzero(usable & (age >= 0) & (age < TUNED.window))
        new = wanted[(periods == refit) & complete[wanted]]
        if len(rows) >= TUNED.least_days and len(new) and np.median(change[rows]) > 0:
            training = own, last, ahead, parts, change, 0.5 ** (age[rows] / TUNED.half_life)
            paths[new] = _ridge(*training, rows, new, spiky=panel.kind is Kind.SIGNED)
    return paths


def _ridge(
    own: Floats,
    last: Floats,
    ahead: Floats,
    parts: list[Floats],
    change: Floats,
    weights: Floats,
    rows: Integers,
    new: Integers,
    *,
    spiky: bool,
) -> Floats:
    """Fit on `rows`, and return the (origin, step) forecasts of `new`."""
    both, count, unit = np.r_[rows, new], len(rows), np.median(change[rows])
    own, last, ahead = own[both], last[both], ahead[rows]
    middle = np.median(ahead[:, ::5])
    width = TUNED.asinh_width * np.median(np.abs(ahead[:, ::5] - middle)) + unit
    if spiky:
        own, last, ahead = (
            width * np.arcsinh((part - middle) / width) for part in (own, last, ahead)
        )
    columns = [(own - last) / unit, TUNED.weekday_size * parts[0][both]]
    for part in parts[1:]:
        seen = part[rows, :-1]
        seen = seen[np.isfinite(seen)]
        if len(seen) and (spread := seen.std()) > 0:
            centres = np.append(np.full(part.shape[1] - 1, seen.mean()), 0)
            columns.append(TUNED.input_size * np.clip((part[both] - centres) / spread, -6, 6))
    design = np.hstack(columns)
    # With a covariate that has no value to come, it would do worse than it has been seen to.
    lacking = np.isnan(design[count:]).mean(axis=1) > 0.2
    design, target = filled(design, 0), (ahead - last[:count]) / unit
    # Days that follow wild ones, or were wild themselves, count for less.
    weights = weights / (0.5 + 0.5 * change[rows] / unit)
    for passes in range(2):
        weighted = design[:count] * weights[:, None] ** 0.5
        gram = weighted.T @ weighted + TUNED.ridge * np.eye(design.shape[1])
        right = weighted.T @ (target * weights[:, None] ** 0.5)
        coefs = lapack.dposv(gram.T, right, overwrite_a=True)[1]
        if not passes:
            surprise = np.sqrt(np.mean((target - design[:count] @ coefs) ** 2, axis=1)) + 1e-9
            weights = weights * np.minimum(np.median(surprise) / surprise, 1)
    paths = last[count:] + unit * design[count:] @ coefs
    paths = middle + width * np.sinh(np.clip(paths / width, -5, 5)) if spiky else paths
    return np.where(lacking[:, None], np.nan, paths)
