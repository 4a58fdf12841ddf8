"""The one loop: score a block, then learn it. Training and backtests both run through it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.core.errors import InputError
from robustcast.core.rolling import Blocks
from robustcast.forecasting.blend import Blend
from robustcast.forecasting.candidates import BLIND, CHOSEN, Chain, apply
from robustcast.forecasting.features import Features, reach
from robustcast.forecasting.fits import Fits, Prediction
from robustcast.forecasting.history import to_power
from robustcast.forecasting.intervals import Calibration
from robustcast.forecasting.model import Choices, Model
from robustcast.forecasting.panel import Panel, Rows
from robustcast.forecasting.regression import Regression, row_weights
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.sampling import Lesson, lesson, rows_per_target
from robustcast.forecasting.scores import Scores
from robustcast.forecasting.scoring import Stride, batched_scores
from robustcast.forecasting.search import Search
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.timetable import Timetable
from robustcast.forecasting.knobs import K
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table

MAX_HORIZON = 20_000
_CELLS_PER_PANEL = 3_000_000
_ROWS_PER_STRIDE = 40_000
_ROWS_PER_REBUILD = 400_000
_ROWS_PER_FREEZE = 20_000


@dataclass
class Learner:
    """Rolling moments, forward scores and calibration. It holds no observations.

    The state after a block depends on the data alone, never on how it was cut into calls.
    """

    grid: Grid
    columns: Columns
    horizon: int
    settings: ModelSettings = field(default_factory=ModelSettings)
    frontier: int | None = None
    """The first period not yet learnt."""
    first_block: int = 0
    starts: dict[str, int] = field(default_factory=dict)
    """Each series' first period with a target, oldest first."""
    regression: Regression | None = None
    fits: Fits | None = None
    """Those of the last horizon, since a row is scored by the fit that served its origin."""
    search: Search | None = None
    blend: Blend | None = None
    calibrations: list[Calibration] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 1 <= self.horizon <= MAX_HORIZON:
            raise InputError(f"The horizon is {self.horizon}. Use 1 to {MAX_HORIZON:,} periods.")
        for name in self.settings.delays:
            if name not in (self.columns.target, *self.columns.past):
                raise InputError(f"{name!r} has a delay, but is not the target or a past covariate.")
        self.rhythm = Rhythm(self.grid)
        self.timetable = Timetable(self.rhythm, self.settings)
        self.search = self.search or Search.begin(len(self.columns.covariates), self.settings)
        self.calibrations = self.calibrations or [Calibration.begin(self.horizon) for _ in range(2)]

    @property
    def series(self) -> tuple[str, ...]:
        return tuple(self.starts)

    def reads_from(self, until: int) -> int | None:
        """The earliest period that advancing to `until` depends on; None means all history."""
        if self.frontier is None:
            return None
        age = self._age(self.frontier)
        renewal = self.timetable.next_version(age - 1)
        if renewal < self._age(until):
            age = min(age, renewal - self.timetable.window)
        return self._earliest(age)

    def advance(self, table: Table | Rows, until: int | None = None) -> Iterator[Scores]:
        """Learn every whole block before `until`, and yield its forward scores in batches."""
        return batched_scores(self.strides(table, until))

    def strides(self, table: Table | Rows, until: int | None = None) -> Iterator[Stride]:
        """Learn every whole block before `until` (default: past the last target), a few at a time."""
        rows = table if isinstance(table, Rows) else Rows(table)
        until = rows.end if until is None else until
        if until is None or (self.frontier is None and rows.starts.min(initial=until) >= until):
            return
        if self.frontier is None:
            self.first_block = self.rhythm.block(int(rows.starts.min()))
            if self._age(until) < 1:
                return
            self.frontier = self._edge(1)
        self.starts |= rows.newcomers(self.starts, self._edge(self._age(until)))
        while (age := self._age(self.frontier)) < self._age(until):
            yield from self._through_one_panel(rows, age, self._age(until))

    def model(self) -> Model:
        assert self.search is not None
        version = self.regression.version if self.regression else None
        fits = self.fits or self._first_fits(np.zeros(1, np.int64), np.zeros(1), np.ones(1))
        cutoff = self._edge(0) if self.frontier is None else self.frontier
        members = [
            f"{name}, power {view.power:g}"
            for view, chain in zip(version.views, self.regression.chains, strict=True)
            for name in chain.names
        ] if self.regression and version else []
        choices = Choices(
            self.search.gamma,
            *self.search.gamma_evidence(self.settings),
            (*members, "simple"),
            tuple(self.columns.covariates[variable] for variable in self.search.dropped),
            self.search.scored,
        )
        where = self.grid, self.horizon, self.settings, self.series, cutoff
        return Model(*where, version, fits.since(cutoff), choices)

    def _through_one_panel(self, rows: Rows, age: int, end: int) -> Iterator[Stride]:
        assert self.search is not None
        renewing = self.timetable.begins_version(age)
        if renewing:
            self._renew(rows, age)
        assert self.regression is not None and self.fits is not None
        cells_per_block = len(self.series) * self.rhythm.per_block
        end = min(end, self.timetable.next_version(age), age + max(64, _CELLS_PER_PANEL // cells_per_block))
        # It runs a horizon further, so that a backtest can forecast from these blocks.
        stop = self._edge(end) + self.horizon
        panel = Panel.cut(rows, self.series, self._earliest(age), stop, self.settings)
        features = Features(panel, self.regression.version, self.settings)
        if renewing:
            self.regression.version = features.rescale(self._edge(age) - panel.start - 1)
        while age < end:
            if self.timetable.begins_round(age):
                self.regression.renew_judge(self.fits.coefs[-1])
                self.search.next_round(self._edge(age), self.horizon, self.regression.chains[0].pooled, self.regression.version, self.settings.quantile)
            after = min(end, self.timetable.next_round(age), age + self._stride(len(self.series)))
            yield self._score_and_learn(features, age, after)
            age = after

    def _score_and_learn(self, features: Features, age: int, end: int) -> Stride:
        assert self.regression and self.fits and self.search and self.blend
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
        fits.weights[new] = self.blend.learn(prediction.members(CHOSEN) - actual, weights, rows.offsets)
        power = designs[0].power
        spread = np.where(prediction.spread > 0, prediction.spread, np.nan)
        for position, variant in enumerate((CHOSEN, BLIND)[: 1 + bool(self.columns.known)]):
            errors = to_power(actual, power) - to_power(prediction.blended(variant), power)
            fits.offsets[new, position] = self.calibrations[position].learn(
                errors / spread, prediction.bands, rows.offsets
            )
        self.frontier = int(edges[-1])
        self.fits = fits.since(self.frontier - self.horizon)
        return Stride(edges, rows, prediction, self.search.gamma)

    def _renew(self, rows: Rows, age: int) -> None:
        """Freeze a new feature version, and rebuild its moments from a bounded window."""
        assert self.search is not None
        first, series = max(0, age - self.timetable.window), self._begun(age)
        per_target = rows_per_target(self.horizon, self.rhythm.intraday, len(series))
        rows_per_series = (age - first) * self.rhythm.per_block * per_target
        thinning = -(-len(series) // max(100, _ROWS_PER_REBUILD // rows_per_series))
        panel = Panel.cut(rows, series[::thinning], self._earliest(first), self._edge(age), self.settings)
        asks = self._lesson(panel, first, age, per_target, age)[1].asks
        count = min(len(asks.targets), max(200, _ROWS_PER_FREEZE // len(panel.series)))
        sample = np.random.default_rng(0).choice(len(asks.targets), count, replace=False)
        features = Features.frozen(panel, asks.take(np.sort(sample)), self.settings)
        version, width = features.version, len(features.version.groups) + 1
        chains = [Chain.begin(width, len(series), self.rhythm, self.settings) for _ in version.views]
        self.regression = regression = Regression(version, per_target, chains, np.zeros(width), 3.0)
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
            for chain in chains:
                chain.pooled.drop_open_levels()
        prior = np.append(np.tile(K.prior, len(chains)) * (1 - K.simple) / len(chains), K.simple)
        if self.blend is None or len(self.blend.prior) != len(prior):
            self.blend = Blend.begin(prior)
        fits = self._first_fits(np.concatenate(starts), np.concatenate(entries), self.blend.weights)
        self.fits = fits.since(self._edge(age) - self.horizon)
        self.search.forget_challengers()

    def _begun(self, age: int) -> tuple[str, ...]:
        """The series that had begun by an age; later ones must not shape a version."""
        edge = self._edge(age)
        return tuple(name for name, start in self.starts.items() if start < edge)

    def _first_fits(self, starts: Integers, coefs: Floats, weights: Floats) -> Fits:
        offsets = np.array([calibration.offsets() for calibration in self.calibrations])
        return Fits(starts, coefs, *(np.repeat(p[None], len(starts), 0) for p in (weights, offsets)))

    def _lesson(
        self, panel: Panel, age: int, end: int, per_target: int, refit_from: int
    ) -> tuple[Integers, Lesson, Blocks]:
        ages = np.arange(age, end + 1)
        edges = self.rhythm.edges(self.first_block + ages)
        rows = lesson(edges, panel.start, self.horizon, per_target, self.rhythm.intraday)
        closes = ages[1:] % self.rhythm.blocks_per_level == 0
        return edges, rows, Blocks(rows.offsets, closes, (ages[:-1] >= refit_from) | (ages[1:] == end))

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
