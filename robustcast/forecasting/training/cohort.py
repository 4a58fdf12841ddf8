"""The one loop: score a block, then learn it. Training and backtests both run through it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.candidates.anchor.batch import Batch, together
from robustcast.forecasting.candidates.anchor.breaks import Breaks
from robustcast.forecasting.candidates.anchor.chain import BLIND, CHOSEN, UNANCHORED
from robustcast.forecasting.candidates.anchor.fits import Fits, Prediction
from robustcast.forecasting.candidates.anchor.rebuild import rebuild
from robustcast.forecasting.candidates.anchor.regression import Regression
from robustcast.forecasting.candidates.anchor.search import Search
from robustcast.forecasting.combine.calibration import Calibration
from robustcast.forecasting.combine.combiner import SIMPLE, Blend
from robustcast.forecasting.data.panel import Rows
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.covariates import FEW_COVARIATES
from robustcast.forecasting.features.design import Features
from robustcast.forecasting.features.history import to_power
from robustcast.forecasting.features.terms import Asks, from_origins
from robustcast.forecasting.log import ForecastLog, join
from robustcast.forecasting.model import Choices, CohortModel
from robustcast.forecasting.output import hindcast_frame
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.sampling import Lesson, blocks_at_once
from robustcast.forecasting.training.schedule import Timetable
from robustcast.forecasting.training.scoring import forward_scores
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid

_POWERS = (0.5, 0.25, 1.0)
# Each view costs as much again. Past a cost, and after some scored blocks, it needs a share of the
# blend to stay; a share of 1 keeps only the best.
_TRIALS = ((8e8, 100, 0.25), (8e9, 30, 1.0))

# Some blocks, the forecasts that were made of their rows beforehand, and each block's gamma.
Stride = tuple[Batch, Prediction, Floats]


@dataclass
class Cohort:
    """Series that share one regression."""

    grid: Grid
    columns: Columns
    horizon: int
    settings: ModelSettings
    first_block: int
    search: Search
    calibrations: list[Calibration]
    """With the known covariates, and without."""
    blend: Blend
    breaks: Breaks
    age: int = 0
    """The blocks learnt so far."""
    starts: dict[str, int] = field(default_factory=dict)
    """Each series' first period with a target, oldest first."""
    regression: Regression | None = None
    fits: Fits | None = None
    """Those of the last horizon, since a row is scored by the fit that served its origin."""

    def __post_init__(self) -> None:
        self.timetable = Timetable(Rhythm(self.grid), self.settings, self.horizon, self.first_block)

    @classmethod
    def begin(
        cls, grid: Grid, columns: Columns, horizon: int, settings: ModelSettings, start: int
    ) -> "Cohort":
        search = Search.begin(len(columns.covariates), settings)
        calibrations = [Calibration.begin(horizon) for _ in (CHOSEN, BLIND)]
        blend = Blend.begin(_POWERS, (SIMPLE,))
        # Among many covariates, one slope would always seem to have changed.
        breaks = Breaks.begin(len(columns.covariates) * (len(columns.covariates) <= FEW_COVARIATES))
        first_block = Rhythm(grid).block(start)
        return cls(
            grid, columns, horizon, settings, first_block, search, calibrations, blend, breaks
        )

    @property
    def series(self) -> tuple[str, ...]:
        return tuple(self.starts)

    def next_version(self, block: int) -> int:
        return self.first_block + self.timetable.next_version(block - self.first_block)

    def reads_from(self, until: int) -> int:
        """The earliest period that advancing to `until` depends on."""
        timetable = self.timetable
        renewal = timetable.next_version(self.age)
        if renewal > timetable.age(until):
            return timetable.earliest(self.age)
        return timetable.earliest(min(self.age, renewal - timetable.window))

    def replay(
        self, rows: Rows, stop: int, origins: Integers, watch: bool
    ) -> tuple[ForecastLog | None, list[pl.DataFrame]]:
        """Learn up to a block's edge. Return the forward scores and the origins' forecasts."""
        forecasts: list[pl.DataFrame] = []
        scores, end = [], self.timetable.age(stop)
        while self.age < end:
            if self.regression is None:
                self.age = 1  # The first block has no past to be forecast from.
            for batch, prediction, gammas in self._strides(rows, end):
                edges = batch.edges
                if watch:
                    scores.append(forward_scores(_watched(batch.lesson, prediction), edges, gammas))
                within = origins[(origins >= edges[0]) & (origins < edges[-1])]
                forecasts += self._hindcasts(prediction.features, prediction.fits, within)
            if self.timetable.begins_version(self.age):
                self._renew(rows)
        return join(scores) if scores else None, forecasts

    def model(self) -> CohortModel:
        members = self.regression.members() if self.regression else [SIMPLE]
        choices = Choices(
            self.search.gamma,
            *self.search.gamma_evidence(self.settings),
            tuple(members),
            self.columns.covariates,
            tuple(self.columns.covariates[variable] for variable in self.search.dropped),
            self.search.scored,
        )
        fits = self.fits or self._first_fits(np.zeros(1, np.int64), np.zeros(1), np.ones(1))
        version = self.regression.version if self.regression else None
        return CohortModel(self.series, version, fits.since(self.timetable.edge(self.age)), choices)

    def _strides(self, rows: Rows, end: int) -> Iterator[Stride]:
        """Advance to `end` or to the next feature version, whichever comes first."""
        if self.regression is None or self.fits is None:
            return
        regression, timetable = self.regression, self.timetable
        end = min(end, timetable.next_version(self.age))
        # It runs a horizon further, so that a backtest can forecast from these blocks.
        panel = timetable.panel(rows, self.series, self.age, timetable.edge(end) + self.horizon)
        features = Features(panel, regression.version, self.settings)
        if timetable.begins_version(self.age):
            regression.version = features.rescale(timetable.edge(self.age) - panel.start - 1)
        per_block = len(self.starts) * panel.rhythm.per_block * regression.per_target
        rounds = timetable.rounds(range(self.age, end), blocks_at_once(per_block))
        for ages, parts in together(rounds, per_block):
            batch = Batch.of(features, timetable, ages, regression.per_target)
            coefs, chosen = [self.fits.coefs], []
            for part in map(batch.part, parts):
                if timetable.begins_round(part.ages.start):
                    self._begin_round(regression, coefs[-1][-1], int(part.edges[0]))
                self.search.score(part)
                coefs.append(regression.learn(part, part.blocks(), self.search))
                chosen += [self.search.gamma] * len(part.ages)
            gammas = np.array(chosen)
            fits = self.fits.padded(batch.edges[1:], np.concatenate(coefs), len(self.starts))
            prediction = self._weigh(batch, fits, gammas, regression.per_target)
            self.age, self.fits = ages.stop, prediction.fits.since(batch.edges[-1] - self.horizon)
            yield batch, prediction, gammas

    def _begin_round(self, regression: Regression, coefs: Floats, start: int) -> None:
        regression.renew_judge(coefs)
        overlap = 1 + self.horizon / self.timetable.rhythm.per_block / 2
        self.search.choose(self.settings.quantile, overlap)
        self.search.next_round(start, self.horizon, regression.chains[0].pooled, regression.version)

    def _weigh(self, batch: Batch, fits: Fits, gammas: Floats, per_target: int) -> Prediction:
        """Set the changes, weights and intervals of the entries that follow the batch's blocks."""
        lesson, designs, stakes = batch.lesson, batch.designs, batch.stakes
        actual, new = stakes.actual, slice(-len(batch.ages), None)
        # A row reads only entries from before its block, so each step can fill in the next's.
        prediction = Prediction(batch.features, lesson.asks, designs, fits)
        # Where gamma is large or fixed, errors lean on the inputs by design, which is no break.
        leans = np.repeat((gammas > 1) | (self.settings.gamma is not None), np.diff(lesson.offsets))
        lasting = prediction.unadapted(CHOSEN)[prediction.lasting]
        if leans.any():
            plain = prediction.unadapted(UNANCHORED)[prediction.lasting]
            lasting = np.where(leans[:, None], plain, lasting)
        firsts = slice(None, None, per_target)
        fits.changes[new] = self.breaks.learn(
            np.where(stakes.planned, np.nan, actual - lasting)[firsts],
            prediction.movements()[:, firsts],
            lesson.offsets // per_target,
        )
        errors = (prediction.members(CHOSEN) - actual) * stakes.tempering
        fits.weights[new] = self.blend.learn(errors, stakes.rows, lesson.offsets)
        power, spread = designs[0].power, np.where(prediction.spread > 0, prediction.spread, np.nan)
        for position, variant in enumerate((CHOSEN, BLIND)[: 1 + bool(self.columns.known)]):
            scores = (
                to_power(actual, power) - to_power(prediction.blended(variant), power)
            ) / spread
            self.calibrations[position].learn(
                scores,
                prediction.bands,
                lesson.offsets,
                prediction.entries,
                fits.offsets[:, position],
            )
        return prediction

    def _hindcasts(
        self, features: Features, fits: Fits, origins: Integers
    ) -> Iterator[pl.DataFrame]:
        at_once = blocks_at_once(self.horizon * len(self.starts))
        for first in range(0, len(origins), at_once):
            asks = from_origins(
                origins[first : first + at_once] - features.panel.start, self.horizon
            )
            yield hindcast_frame(Prediction(features, asks, features.designs(asks), fits))

    def _renew(self, rows: Rows) -> None:
        timetable, edge = self.timetable, self.timetable.edge(self.age)
        # Series that begin later must not shape the version.
        series = tuple(name for name, start in self.starts.items() if start < edge)
        cost = self.regression.cost(len(series), timetable.rhythm) if self.regression else 0
        due = [
            share
            for least, blocks, share in _TRIALS
            if cost > least and self.search.scored >= blocks
        ]
        powers = self.blend.ranked(max(due, default=0))
        self.regression, starts, coefs = rebuild(
            rows, series, self.age, timetable, powers, self.search
        )
        version = self.regression.version
        self.blend = self.blend.among(tuple(view.power for view in version.views), version.others)
        self.fits = self._first_fits(starts, coefs, self.blend.weights).since(edge - self.horizon)
        self.search.forget_challengers()

    def _first_fits(self, starts: Integers, coefs: Floats, weights: Floats) -> Fits:
        offsets = np.array([calibration.offsets() for calibration in self.calibrations])
        parts = weights, offsets, self.breaks.changes
        return Fits(starts, coefs, *(np.repeat(part[None], len(starts), axis=0) for part in parts))


def _watched(lesson: Lesson, prediction: Prediction) -> Prediction:
    """The forecasts that the monitor sees."""
    if lesson.watched is not None:
        return prediction.take(lesson.watched)
    features, targets = prediction.features, lesson.asks.targets
    asks = Asks(targets, targets, lesson.asks.horizon)
    return Prediction(features, asks, features.designs(asks), prediction.fits)
