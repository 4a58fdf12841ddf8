"""The one loop: score a block, then learn it. Training and backtests both run through it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcast.core.arrays import Floats, Integers
from robustcast.core.rolling import Blocks
from robustcast.forecasting.blend import Blend
from robustcast.forecasting.candidates import BLIND, CHOSEN
from robustcast.forecasting.features import Features, reach
from robustcast.forecasting.fits import Fits, Prediction
from robustcast.forecasting.history import to_power
from robustcast.forecasting.intervals import Calibration
from robustcast.forecasting.model import Choices, CohortModel
from robustcast.forecasting.output import hindcast_frame
from robustcast.forecasting.panel import Panel, Rows
from robustcast.forecasting.regression import Regression, row_weights
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.sampling import Lesson, lesson, rows_per_target
from robustcast.forecasting.scores import Scores
from robustcast.forecasting.scoring import end_to_end, forward_scores
from robustcast.forecasting.search import Search
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.terms import from_origins
from robustcast.forecasting.timetable import Timetable
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid

_POWERS = (0.5, 0.25, 1.0)
_COSTLY = 8e8
_TRIAL_BLOCKS = 100
_CELLS_PER_PANEL = 3_000_000
_ROWS_PER_STRIDE = 40_000
_ROWS_PER_REBUILD = 400_000
_ROWS_PER_FREEZE = 20_000

# Some blocks' edges, their rows, and the forecasts that were made of those beforehand.
Stride = tuple[Integers, Lesson, Prediction]


@dataclass
class Cohort:
    """Series that share one regression. Its age is the number of blocks since its first target."""

    grid: Grid
    columns: Columns
    horizon: int
    settings: ModelSettings
    first_block: int
    search: Search
    calibrations: list[Calibration]
    blend: Blend
    age: int = 1
    starts: dict[str, int] = field(default_factory=dict)
    """Each series' first period with a target, oldest first."""
    regression: Regression | None = None
    fits: Fits | None = None
    """Those of the last horizon, since a row is scored by the fit that served its origin."""

    def __post_init__(self) -> None:
        self.rhythm = Rhythm(self.grid)
        self.timetable = Timetable(self.rhythm, self.settings)

    @classmethod
    def begin(
        cls, grid: Grid, columns: Columns, horizon: int, settings: ModelSettings, start: int
    ) -> "Cohort":
        search = Search.begin(len(columns.covariates), settings)
        calibrations = [Calibration.begin(horizon) for _ in (CHOSEN, BLIND)]
        return cls(
            grid,
            columns,
            horizon,
            settings,
            Rhythm(grid).block(start),
            search,
            calibrations,
            Blend.begin(_POWERS),
        )

    @property
    def series(self) -> tuple[str, ...]:
        return tuple(self.starts)

    def next_version(self, block: int) -> int:
        return self.first_block + self.timetable.next_version(block - self.first_block)

    def reads_from(self, until: int) -> int:
        """The earliest period that advancing to `until` depends on."""
        age, renewal = self.age, self.timetable.next_version(self.age - 1)
        if renewal < self._age(until):
            age = min(age, renewal - self.timetable.window)
        return self._earliest(age)

    def replay(
        self, rows: Rows, stop: int, origins: Integers, watch: bool
    ) -> tuple[Scores | None, list[pl.DataFrame]]:
        """Learn up to a block's edge. Return the forward scores and the origins' forecasts."""
        scores, forecasts = [], []
        while self.age < self._age(stop):
            for edges, lesson, prediction in self._through_one_panel(rows, self._age(stop)):
                if watch:
                    scores.append(
                        forward_scores(prediction.take(lesson.watched), edges, self.search.gamma)
                    )
                features, fits = prediction.features, prediction.fits
                within = (
                    origins[(origins >= edges[0]) & (origins < edges[-1])] - features.panel.start
                )
                at_once = max(1, _ROWS_PER_STRIDE // (self.horizon * len(self.starts)))
                for first in range(0, len(within), at_once):
                    asks = from_origins(within[first : first + at_once], self.horizon)
                    forecasts.append(
                        hindcast_frame(Prediction(features, asks, features.designs(asks), fits))
                    )
        return end_to_end(scores) if scores else None, forecasts

    def model(self) -> CohortModel:
        members = self.regression.members() if self.regression else []
        choices = Choices(
            self.search.gamma,
            *self.search.gamma_evidence(self.settings),
            (*members, "simple"),
            tuple(self.columns.covariates[variable] for variable in self.search.dropped),
            self.search.scored,
        )
        fits = self.fits or self._first_fits(np.zeros(1, np.int64), np.zeros(1), np.ones(1))
        version = self.regression.version if self.regression else None
        return CohortModel(self.series, version, fits.since(self._edge(self.age)), choices)

    def _through_one_panel(self, rows: Rows, end: int) -> Iterator[Stride]:
        age = self.age
        renewing = self.timetable.begins_version(age)
        if renewing:
            self._renew(rows, age)
        assert self.regression is not None and self.fits is not None
        cells_per_block = len(self.series) * self.rhythm.per_block
        end = min(
            end,
            self.timetable.next_version(age),
            age + max(64, _CELLS_PER_PANEL // cells_per_block),
        )
        # It runs a horizon further, so that a backtest can forecast from these blocks.
        stop = self._edge(end) + self.horizon
        panel = self._panel(rows, self.series, age, stop)
        features = Features(panel, self.regression.version, self.settings)
        if renewing:
            self.regression.version = features.rescale(self._edge(age) - panel.start - 1)
        while age < end:
            if self.timetable.begins_round(age):
                self.regression.renew_judge(self.fits.coefs[-1])
                self.search.next_round(
                    self._edge(age),
                    self.horizon,
                    self.regression.chains[0].pooled,
                    self.regression.version,
                    self.settings.quantile,
                )
            after = min(end, self.timetable.next_round(age), age + self._stride(len(self.series)))
            yield self._score_and_learn(features, age, after)
            age = after

    def _score_and_learn(self, features: Features, age: int, end: int) -> Stride:
        assert self.regression and self.fits
        panel = features.panel
        edges, rows, blocks = self._lesson(panel, age, end, self.regression.per_target, age)
        designs = features.designs(rows.asks)
        weights = row_weights(features, rows, designs)
        actual = np.where(weights > 0, panel.actual[rows.asks.targets], np.nan)
        self.search.score(designs[0], rows, actual, panel.start)
        coefs = self.regression.learn(features, rows, designs, weights, blocks, self.search)
        fits, new = self.fits.padded(edges[1:], coefs), slice(len(self.fits.starts), None)
        # A row reads only entries from before its block, so each step can fill in the next's.
        prediction = Prediction(features, rows.asks, designs, fits)
        fits.weights[new] = self.blend.learn(
            prediction.members(CHOSEN) - actual, weights, rows.offsets
        )
        power = designs[0].power
        spread = np.where(prediction.spread > 0, prediction.spread, np.nan)
        for position, variant in enumerate((CHOSEN, BLIND)[: 1 + bool(self.columns.known)]):
            errors = to_power(actual, power) - to_power(prediction.blended(variant), power)
            fits.offsets[new, position] = self.calibrations[position].learn(
                errors / spread, prediction.bands, rows.offsets
            )
        self.age, self.fits = end, fits.since(int(edges[-1]) - self.horizon)
        return edges, rows, prediction

    def _renew(self, rows: Rows, age: int) -> None:
        """Freeze a new feature version, and rebuild its moments from a bounded window."""
        first, series = max(0, age - self.timetable.window), self._begun(age)
        per_target = rows_per_target(self.horizon, self.rhythm.intraday, len(series))
        rows_per_series = (age - first) * self.rhythm.per_block * per_target
        thinning = -(-len(series) // max(100, _ROWS_PER_REBUILD // rows_per_series))
        panel = self._panel(rows, series[::thinning], first, self._edge(age))
        asks = self._lesson(panel, first, age, per_target, age)[1].asks
        # Every view costs as much again, so costly ones must earn their place.
        costly = (
            self.regression is not None and self.regression.cost(len(series), self.rhythm) > _COSTLY
        )
        powers = self.blend.ranked(0.25 if costly and self.search.scored >= _TRIAL_BLOCKS else 0)
        count = min(len(asks.targets), max(200, _ROWS_PER_FREEZE // len(panel.series)))
        sample = np.random.default_rng(0).choice(len(asks.targets), count, replace=False)
        features = Features.frozen(panel, asks.take(np.sort(sample)), powers, self.settings)
        version = features.version
        self.regression = regression = Regression.begin(
            version, per_target, len(series), self.rhythm, self.settings
        )
        served = self._age(self._edge(age) - self.horizon)
        starts, entries = [], []
        while first < age:
            end = min(age, first + min(max(16, first // 2), self._stride(len(panel.series))))
            edges, lesson, blocks = self._lesson(panel, first, end, per_target, served - 1)
            designs = features.designs(lesson.asks)
            weights = row_weights(features, lesson, designs) * thinning
            coefs = regression.learn(features, lesson, designs, weights, blocks, self.search)
            regression.renew_judge(coefs[-1])
            starts.append(edges[1:][blocks.refit])
            entries.append(coefs[blocks.refit])
            first = end
        if thinning > 1:
            for chain in regression.chains:
                chain.pooled.drop_open_levels()
        self.blend = self.blend.among(tuple(view.power for view in version.views))
        fits = self._first_fits(np.concatenate(starts), np.concatenate(entries), self.blend.weights)
        self.fits = fits.since(self._edge(age) - self.horizon)
        self.search.forget_challengers()

    def _panel(self, rows: Rows, series: tuple[str, ...], age: int, stop: int) -> Panel:
        start = self._edge(age)
        return Panel.cut(
            rows, series, range(start, stop), start - self._earliest(age), self.settings
        )

    def _begun(self, age: int) -> tuple[str, ...]:
        """The series that had begun by an age; later ones must not shape a version."""
        edge = self._edge(age)
        return tuple(name for name, start in self.starts.items() if start < edge)

    def _first_fits(self, starts: Integers, coefs: Floats, weights: Floats) -> Fits:
        offsets = np.array([calibration.offsets() for calibration in self.calibrations])
        return Fits(
            starts, coefs, *(np.repeat(p[None], len(starts), 0) for p in (weights, offsets))
        )

    def _lesson(
        self, panel: Panel, age: int, end: int, per_target: int, refit_from: int
    ) -> tuple[Integers, Lesson, Blocks]:
        ages = np.arange(age, end + 1)
        edges = self.rhythm.edges(self.first_block + ages)
        rows = lesson(edges, panel.start, self.horizon, per_target, self.rhythm.intraday)
        closes = ages[1:] % self.rhythm.blocks_per_level == 0
        return (
            edges,
            rows,
            Blocks(rows.offsets, closes, (ages[:-1] >= refit_from) | (ages[1:] == end)),
        )

    def _stride(self, n_series: int) -> int:
        assert self.regression is not None
        rows_per_block = n_series * self.rhythm.per_block * self.regression.per_target
        return max(1, _ROWS_PER_STRIDE // rows_per_block)

    def _age(self, period: int) -> int:
        return self.rhythm.block(period) - self.first_block

    def _edge(self, age: int) -> int:
        return self.rhythm.edge(self.first_block + age)

    def _earliest(self, age: int) -> int:
        return self._edge(age) - self.horizon - reach(self.rhythm, self.settings)
