"""A cohort's forecast, had a covariate long been held at some value.

Effects add up on the link's scale, so one reading of the basis serves all covariates at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.panel import RawPanel, cut_panel
from robustcast.forecasting.data.queries import Blocks
from robustcast.forecasting.explanation import input_effects
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.stable.inputs import Encoding
from robustcast.forecasting.stable.invariance import Invariance
from robustcast.forecasting.stable.terms import Design
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.tuning import STABLE

AMOUNTS = "forecast", "curve_lo", "curve_hi", "before", "change", "lo_95", "hi_95", "at_once"
"""The columns in the target's units, which add up over series."""
_Z_95, _SLIGHT = 1.96, 0.002
_CURVE_POINTS, _LEAST_RECENT = 7, 60
_ECHO_BLOCKS = {True: 4, False: 16}
"""How long an effect may linger, in data finer than daily and in the rest."""


class Holding:
    def __init__(self, cohort: Cohort, observations: Observations, ahead: range) -> None:
        """`ahead` are the periods of the forecast."""
        self._cohort, self._observations, origin = cohort, observations, ahead.start
        self._stable, self._settings = stable, settings = cohort.stable, cohort.epochs.settings
        self._replay = cohort.forecast(observations, np.array([origin]))
        self._mean, self._planned = self._replay.distribution().mean, input_effects(self._replay)
        self._is_open = ~self._replay.closed(self._replay.queries)
        self._steps = slice(settings.gap, len(ahead))
        rhythm, series, encodings = cohort.epochs.rhythm, cohort.series, stable.basis.encodings
        history = range(origin - cohort.epochs.window * rhythm.per_block, origin)
        self._past = Panel.of(
            cut_panel(observations, series, history, settings, origin), stable, settings
        )
        longest = max((lag for each in encodings for lag in each.lags), default=0)
        self._settles = longest + _ECHO_BLOCKS[rhythm.intraday] * rhythm.per_block
        # A panel cannot reach back beyond the data, so this one ends whole seasons later.
        first = origin + -(-2 * self._settles // rhythm.per_season) * rhythm.per_season
        periods = range(first - 2 * self._settles, first + cohort.epochs.horizon)
        self._blank = cut_panel(observations, series, periods, settings, origin)
        recent = max(rhythm.per_year, _LEAST_RECENT)
        self._points = [
            _points(covariate.values, encoding, recent)
            for covariate, encoding in zip(self._past.covariates, encodings, strict=True)
        ]

    def frames(self) -> Iterator[pl.DataFrame]:
        """For each covariate: its rows of `Effects.points`."""
        invariance = Invariance.of(self._past.structure, self._past.unexplained)
        delays, lacking = zip(*self._responses(), strict=True)
        levels = self._levels(lacking)
        judged = zip(invariance.holds(), invariance.verdicts(), strict=True)
        for k, (holds, verdict) in enumerate(judged):
            yield self._rows(k, np.array(levels[k])).with_columns(
                delay=pl.when(pl.col("lo_95") * pl.col("hi_95") > 0).then(
                    pl.Series(np.tile(delays[k], len(levels[k])))
                ),
                invariant=pl.lit(holds, pl.Boolean),
                icp=pl.lit(verdict),
            )

    def _levels(self, lacking: Sequence[Floats]) -> list[list[list[Floats]]]:
        """By covariate and point, six (series,) forecasts by the stable model's effects alone.

        They are: as estimated; at either end of the doubt about the move from the usual value,
        and about that from point 0; and in the first block.
        """
        structure, rows = self._replay.panel.structure, len(self._mean)
        weights = np.zeros(self._blank.target.shape)
        weights[-rows:][self._steps] = (np.isfinite(self._mean) * self._is_open)[self._steps]
        # A prior that has switched an effect off leaves less doubt than any data could.
        noise = self._stable.spreads[structure.entries, 0]
        least = noise / np.sqrt(np.isfinite(self._past.target).sum() + 1) / 5
        found: list[list[list[Floats]]] = [[] for _ in self._points]
        for point in range(max(map(len, self._points))):
            design = self._held([each[min(point, len(each) - 1)] for each in self._points])
            means = design.means(weights + 1e-12)
            if not point:
                first = means
            unusual, _ = self._doubt(means - structure.usual)
            apart, errors = self._doubt(means - first)
            apart[_Z_95 * errors < least] = np.nan
            for k in (k for k, each in enumerate(self._points) if point < len(each)):
                usual = (structure.usual * structure.coefs)[:, design.variables == k].sum(axis=1)
                change = self._part(design, k)[-rows:] - usual - self._planned[k]
                moves = 0, -unusual[k], unusual[k], -apart[k], apart[k], -lacking[k]
                found[k].append([self._level(self._moved(change + each)) for each in moves])
        return found

    def _doubt(self, moves: Floats) -> tuple[Floats, Floats]:
        """Half the 95% interval of the effects of (series, column) moves, and their standard error.

        Both are (covariate, series).
        """
        structure = self._replay.panel.structure
        owned = structure.design.variables == np.arange(len(self._points))[:, None]
        effects, errors = owned @ (moves * structure.coefs).T, structure.effect_errors(moves)
        return np.hypot(_Z_95 * STABLE.choices * errors, STABLE.shape * effects), errors

    def _from_candidates(self, variable: int) -> Floats:
        """(point, series): what the candidates add to the stable model's what-if."""
        panel, queries = self._replay.panel, self._replay.queries
        covariate, own = panel.covariates[variable], self._stable.basis.encodings[variable].labels
        labels = own and (*dict.fromkeys((*(covariate.labels or ()), *filter(None, own))),)
        raw = RawPanel(**{each.name: getattr(panel, each.name) for each in fields(RawPanel)})
        found = np.zeros(self._points[variable].shape)
        for point, held in enumerate(self._points[variable] if covariate.known else ()):
            if (
                point == 2
                and not own
                and not (abs(found) > _SLIGHT * abs(self._level(self._mean))).any()
            ):
                break
            values = covariate.values.copy()
            values[queries.origins[0] :] = held
            if own and labels and point < len(own) and own[point]:
                values[queries.origins[0] :] = labels.index(own[point])
            changed = replace(covariate, values=values, labels=labels)
            covariates = tuple(changed if each is covariate else each for each in raw.covariates)
            other = Panel.of(replace(raw, covariates=covariates), self._stable, self._settings)
            replay = self._cohort.compete(self._observations, other, queries, Blocks.none())
            expected = self._moved(input_effects(replay)[variable] - self._planned[variable])
            found[point] = self._level(replay.distribution().mean - expected)
        return found

    def _held(self, values: Sequence[Floats]) -> Design:
        """The columns, with each covariate at (series,) or (period, series) values."""
        basis, blank = self._stable.basis, self._blank
        covariates = tuple(
            replace(each, values=np.zeros(each.values.shape) + value, labels=encoding.labels)
            for each, encoding, value in zip(blank.covariates, basis.encodings, values, strict=True)
        )
        return basis.read(replace(blank, covariates=covariates), self._settings).design

    def _part(self, design: Design, variable: int) -> Floats:
        return design.fitted(self._replay.panel.structure.coefs, design.variables == variable)

    def _moved(self, change: Floats) -> Floats:
        """(row, series): the forecast after a change on the link's scale."""
        panel, queries = self._replay.panel, self._replay.queries
        moved = panel.structure.links.moved(panel.shifted(self._mean, queries, -1), change)
        moved = np.maximum(panel.shifted(moved, queries), panel.floors(queries))
        return np.asarray(moved.clip(*self._settings.bounds) * self._is_open)

    def _level(self, forecasts: Floats) -> Floats:
        """(series,): the mean over the periods delivered."""
        delivered = forecasts[self._steps]
        return np.asarray(np.nansum(delivered, axis=0) / np.isfinite(delivered).sum(axis=0))

    def _responses(self) -> Iterator[tuple[Integers, Floats]]:
        """For each covariate's step from point 0 to 1: the periods until it has half its effect,
        and how much of that its first block lacks."""
        has_stepped = np.arange(len(self._blank.periods))[:, None] > self._settles
        designs = [
            self._held([np.where(flags, each[1], each[0]) for each in self._points])
            for flags in (np.zeros(1, bool), has_stepped, np.ones(1, bool))
        ]
        late, block = self._settings.delays, self._blank.rhythm.per_block
        target = self._observations.table.columns.target
        for k, covariate in enumerate(self._blank.covariates):
            before, stepped, after = (self._part(each, k)[self._settles + 1 :] for each in designs)
            # A past covariate stands where it became known.
            published = max(late.get(covariate.name, 0) - late.get(target, 0), 0)
            delay = ((stepped - before) / (after - before) >= 0.5).argmax(axis=0) + published
            yield delay, (after - (before if published >= block else stepped))[:block].mean(axis=0)

    def _rows(self, variable: int, found: Floats) -> pl.DataFrame:
        """`found` is (point, 6, series), as `_levels` gives them."""
        encoding, values = self._stable.basis.encodings[variable], self._points[variable]
        series, labels = self._blank.series, encoding.labels or ()
        point = np.arange(len(values)).repeat(len(series))
        varied = bool(encoding.spread) or len(labels) > 1
        more = self._from_candidates(variable)
        level, curve_lo, curve_hi, low, high, at_once = found.swapaxes(0, 1) + more
        at_once[2:], before = np.nan, level[0] + (0 if varied else np.nan)
        # Where the candidates disagree with the stable model, the interval holds both.
        low, high = low - (more - more[0]).clip(0), high - (more - more[0]).clip(None, 0)
        changes = (each - before for each in (level, low, high, at_once))
        amounts = level, curve_lo, curve_hi, level[0], *changes
        numbers = values + (0 if varied and not labels else np.nan)
        cells = {"value": numbers, "from_value": numbers[0]} | dict(
            zip(AMOUNTS, amounts, strict=True)
        )
        is_curve = bool(encoding.spread) and not encoding.is_flag
        return pl.DataFrame(
            {"series": pl.Series(series * len(values), dtype=pl.String), "point": point}
            | {
                name: pl.Series(np.broadcast_to(each, values.shape).ravel(), nan_to_null=True)
                for name, each in cells.items()
            }
        ).with_columns(
            covariate=pl.lit(self._blank.covariates[variable].name),
            label=pl.Series(labels).gather(point) if len(labels) > 1 else pl.lit(None, pl.String),
            compared=pl.Series(point == 1 if is_curve else point > 0),
            drawn=pl.Series((point > 1 if is_curve else point >= 0) & varied),
        )


def _points(history: Floats, encoding: Encoding, recent: int) -> Floats:
    """(point, series): two values to compare, and then a curve's; or the code of each label.

    They are a series' own, from the last `recent` periods, if it has varied in those.
    """
    everywhere = np.ones(history.shape[1])
    if len(labels := encoding.labels or ()) > 1:
        return np.outer(
            [code if label else np.nan for code, label in enumerate(labels)], everywhere
        )
    if encoding.is_flag or not encoding.spread:
        return np.outer([encoding.centre, encoding.centre + encoding.spread], everywhere)
    fitted = encoding.centre + encoding.spread * np.array([encoding.low, encoding.high])
    usual = widest = np.outer(np.exp(fitted) if encoding.logarithmic else fitted, everywhere)
    for values in (history, history[-recent:]):
        ends = _quantiles(values, [0.1, 0.9, 0.005, 0.995])
        widest = np.where(ends[2] < ends[3], ends[2:], widest)
        usual = np.where(ends[0] < ends[1], ends[:2], widest)
    return np.vstack([usual, np.linspace(widest[0], widest[1], _CURVE_POINTS)])


def _quantiles(values: Floats, levels: list[float]) -> Floats:
    """(level, series): values that have occurred, or NaN for a series with none."""
    ranks = np.outer(levels, np.maximum(np.isfinite(values).sum(axis=0) - 1, 0))
    return np.take_along_axis(np.sort(values, axis=0), ranks.round().astype(int), 0)
