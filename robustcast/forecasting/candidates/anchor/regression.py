"""Anchor regression on a design of lags, seasons and covariates, refitted after every block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.anchor import mean_squared_error
from robustcast.core.anchor.rolling import GROUPS, ROWS, Steps
from robustcast.core.trees import Trees
from robustcast.forecasting.candidates.anchor import trees
from robustcast.forecasting.candidates.anchor.breaks import Breaks
from robustcast.forecasting.candidates.anchor.chain import CHOSEN, UNANCHORED, Chain, apply
from robustcast.forecasting.candidates.anchor.named import NamedAnchors
from robustcast.forecasting.candidates.anchor.robust import NAMES, RobustFits
from robustcast.forecasting.candidates.anchor.search import Choices, Search
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.features.covariates import FEW_COVARIATES
from robustcast.forecasting.features.design import Design, Features, FeatureVersion
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.schedule import Sampling
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import REGRESSION as TUNED
from robustcast.forecasting.tuning import ROBUST, TREES

_CELLS_AT_ONCE = 12_000
_ROWS_PER_FREEZE = 10_000


@dataclass(frozen=True)
class RegressionForecasts:
    """Arrays are (row, series), in the units of the panel's values unless noted."""

    members: Floats
    """(name, row, series)"""
    unanchored: Floats
    """(name, row, series): the same at gamma = 1."""
    steady: Floats
    """The long memory, with no break followed."""
    input_effect: Floats
    """What the known covariates add, on the panel's scale."""
    widening: Floats
    """How much larger errors are where the known covariates have no value; elsewhere 1."""
    novelty: Floats
    """How far the known covariates lie outside their range in training, in standard deviations."""
    scale: Floats
    """Zero where the series gives the regression nothing to work with."""


@dataclass
class Learning:
    """The part of the regression's state that forecasting does not need."""

    chain: Chain
    search: Search
    breaks: Breaks
    anchors: NamedAnchors
    reference: Floats
    """The coefficients whose errors set the rows' robust weights, through one round."""
    slow_every: int
    """The blocks between solves of the long memory, which is wide and changes slowly."""
    error: float = 1.0
    """The root mean square error of `reference`."""


@dataclass
class Regression(Candidate):
    settings: ModelSettings
    sampling: Sampling
    version: FeatureVersion
    memories: tuple[str, ...]
    learning: Learning | None
    coefs: Timeline
    """(entry, fit, memory, variant, column)"""
    robust: RobustFits
    gammas: Timeline
    changes: Timeline
    """(entry, variable, series): the breaks being followed, as `Breaks` gives them."""
    trees: Trees | None = None
    has_trees: bool = False
    warm_up_ends: int = 0
    final_choices: Choices | None = None

    @property
    def choices(self) -> Choices:
        choices = (
            self.learning.search.choices(self.settings) if self.learning else self.final_choices
        )
        assert choices is not None
        return choices

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.memories, *self._robust_names, *("trees",) * self.has_trees)

    @property
    def priors(self) -> tuple[float, ...]:
        robust = ROBUST.priors[: len(self._robust_names)]
        return (*TUNED.priors, *robust, *(TREES.prior,) * self.has_trees)

    @classmethod
    def begin(
        cls,
        panel: Panel,
        settings: ModelSettings,
        sampling: Sampling,
        window: range,
        warm_up: range,
        n_series: int,
    ) -> tuple["Regression", Features]:
        """Freeze the features on the blocks of `window`, and learn those before `warm_up`.

        `panel` may hold only a sample of the cohort's `n_series` series.
        """
        queries = sampling.rows(window, panel.start)[0]
        count = min(len(queries), max(200, _ROWS_PER_FREEZE // len(panel.series)))
        sample = np.sort(np.random.default_rng(0).choice(len(queries), count, replace=False))
        features = Features.frozen(panel, queries[sample])
        version, n_inputs = features.version, len(panel.covariates)
        chain, width = (
            Chain.begin(version, n_series, panel.rhythm, settings),
            len(version.groups) + 1,
        )
        # Among many covariates, one slope would always seem to have changed.
        breaks = Breaks.begin(n_inputs * (n_inputs <= FEW_COVARIATES))
        search = Search.begin(n_inputs, settings, named_anchors=bool(panel.anchors))
        slow_every = TUNED.slow_every if min(width, len(window)) > TUNED.wide else 1
        regression = cls(
            settings,
            sampling,
            version,
            chain.names,
            Learning(chain, search, breaks, NamedAnchors.begin(panel), np.zeros(width), slow_every),
            Timeline.of(np.zeros((len(chain.own) + 1, 3, 2, width))),
            RobustFits(),
            Timeline.of(1.0 if settings.gamma is None else settings.gamma),
            Timeline.of(breaks.changes),
            has_trees=trees.are_wanted(
                settings.method, len(queries) * n_series / sampling.share, panel
            ),
            warm_up_ends=panel.rhythm.edge(warm_up.stop),
        )
        regression._learn_older(features, range(window.start, warm_up.start), n_series)
        regression._next_round(features, panel.rhythm.edge(warm_up.start))
        if len(panel.series) < n_series:
            # What is kept by series is the sample's.
            regression.version = replace(version, scales=np.zeros(0))
            chain.pooled.drop_open_groups()
        return regression, features

    def grow_trees(self, features: Features, window: range) -> None:
        """After the warm-up, on a sample of the window's rows. They forecast from then on."""
        panel = features.panel
        queries, blocks = self.sampling.rows(window, panel.start)
        count = min(len(queries), TREES.most_rows // len(panel.series) + 1)
        sample = np.sort(np.random.default_rng(0).choice(len(queries), count, replace=False))
        queries, blocks = queries[sample], replace(blocks, weights=blocks.weights[sample])
        rows = TrainingRows.of(features, queries, blocks, design := features.design(queries))
        coefs = self.coefs.values[-1:, :, self._lasting, None, CHOSEN]
        fitted = apply(design, coefs, np.zeros(count, np.int64))[0]
        self.trees = trees.grow(panel, rows, fitted, self.settings.method, self.gammas.values[-1])

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        return self.detailed(panel, queries, blocks).members

    def frozen(self) -> Self:
        return replace(self, learning=None, final_choices=self.choices, robust=self.robust.frozen())

    def detailed(self, panel: Panel, queries: Queries, blocks: Blocks) -> RegressionForecasts:
        """`replay`, with what the rest of the pipeline needs to know about each forecast."""
        features, shape = Features(panel, self.version), (len(queries), len(panel.series))
        if len(blocks) and not len(self.version.scales):
            self.version = features.rescale(
                min(blocks.ends[-1], self.warm_up_ends) - panel.start - 1
            )
        parts = np.empty((2 * len(self.names) + 5, *shape))
        others = np.arange(len(blocks.weights), len(queries))
        for first, stop in _chunks(blocks, len(panel.series)):
            some, rows = blocks.part(first, stop)
            training = TrainingRows.of(
                features, queries[rows], some, features.design(queries[rows])
            )
            self._learn(features, training)
            self._forecast(features, training.queries, training.design, parts[:, rows])
            due = queries.origins[others] < some.ends[-1] - panel.start
            self._forecast_others(features, queries, others[due], parts)
            others, self.coefs = others[~due], self.coefs.only(self.sampling.pending(some.ends[-1]))
        self._forecast_others(features, queries, others, parts)
        members, unanchored = np.split(parts[:-5], 2)
        return RegressionForecasts(members, unanchored, *parts[-5:])

    def effects(self, panel: Panel, queries: Queries, mix: Floats) -> Floats:
        """(covariate, row, series): what each adds beside its usual value, on the panel's scale.

        `mix` is (memory, series), and says how the memories are averaged.
        """
        design, origins = (
            Features(panel, self.version).design(queries),
            queries.origins + panel.start,
        )
        owned = np.append(self.version.variables, -1) == np.arange(len(panel.covariates))[:, None]
        which, effects = self.coefs.serving(origins), []
        for memory in range(len(self.memories)):
            coefs = self.coefs.values[:, :, memory, None, CHOSEN] * owned
            effects.append(apply(design, coefs, which) * design.scale)
        followed = self._adaptations(design, origins)
        mixed = np.einsum("mvrs,ms->vrs", effects, mix)
        mixed = np.where(followed.any(axis=0), effects[self._lasting], mixed)
        slope = np.abs(design.base) ** (1 / design.power - 1) / design.power
        mixed[: len(followed) - 1] += followed[1:] / np.where(slope > 0, slope, 1)
        return np.asarray(mixed * ~panel.lacks_known(queries))

    @property
    def _robust_names(self) -> tuple[str, ...]:
        return NAMES if len(self.robust.coefs.starts) else ()

    @property
    def _lasting(self) -> int:
        """The memory that is a series' best long one: its own, if series have their own."""
        return int(self.coefs.values.shape[1] > 1)

    def _learn_older(self, features: Features, numbers: range, n_series: int) -> None:
        """Moments from a sample of the rows before the warm-up, with few fits on the way."""
        panel, sampling = features.panel, self.sampling
        cells = len(panel.series) * panel.rhythm.per_block * sampling.per_target * sampling.share
        affordable = (
            TUNED.rebuild_budget / (len(self.version.groups) + 100) / max(len(numbers) * cells, 1)
        )
        share = min(1, max(affordable, 4 / panel.rhythm.per_block / sampling.share))
        longest, copies = (
            max(1, int(4 * _CELLS_AT_ONCE / cells / share)),
            round(n_series / len(panel.series)),
        )
        first = numbers.start
        while first < numbers.stop:
            # Early fits weigh the next rows badly, so the runs begin short.
            stop = min(numbers.stop, first + min(max(16, first - numbers.start), 256, longest))
            queries, blocks = sampling.rows(range(first, stop), panel.start, share)
            rows = TrainingRows.of(features, queries, blocks, features.design(queries), copies)
            last = blocks.numbers == stop - 1
            self.coefs = Timeline(blocks.ends[-1:], self._roll(panel, rows, last, last)[-1:])
            self._end_round()
            first = stop

    def _learn(self, features: Features, rows: TrainingRows) -> None:
        assert self.learning is not None
        panel, search, blocks = features.panel, self.learning.search, rows.blocks
        ends_round = (blocks.numbers + 1) % TUNED.round_blocks[panel.rhythm.pace] == 0
        for first, stop in pairwise(np.unique([0, *np.flatnonzero(ends_round) + 1, len(blocks)])):
            part = rows.part(first, stop)
            search.score(part, panel.start)
            if len(features.known_columns) and len(plainest := self._plainest()):
                self.robust.learn(part, plainest, self.learning.reference)
            slow = (part.blocks.numbers + 1) % self.learning.slow_every == 0
            coefs = self._roll(panel, part, np.ones_like(slow), slow)
            self.coefs = self.coefs.extended(part.blocks.ends, coefs)
            self.gammas = self.gammas.extended(part.blocks.ends[:1], np.array([search.gamma]))
            self._test_for_breaks(panel, part)
            if ends_round[stop - 1]:
                self._end_round()
                overlap = 1 + rows.queries.horizon / panel.rhythm.per_block / 2
                search.choose(self.settings.risk_quantile, overlap)
                self._next_round(features, blocks.ends[stop - 1])

    def _roll(self, panel: Panel, rows: TrainingRows, refit: Flags, slow: Flags) -> Floats:
        assert self.learning is not None
        state, rhythm = self.learning, panel.rhythm
        huber = TUNED.huber_intraday if rhythm.intraday else TUNED.huber
        weights = rows.robust_weights(state.reference, huber * state.error, panel.kind)
        state.anchors.learn(panel, rows, weights * rows.series_weights)
        closes = (rows.blocks.numbers + 1) % rhythm.blocks_per_group == 0
        steps, ridge = (
            Steps(rows.blocks.offsets, closes, refit, slow),
            state.search.penalties(self.version),
        )
        return state.chain.roll(
            rows.design, weights, rows.series_weights, steps, state.search.gamma, ridge
        )

    def _end_round(self) -> None:
        assert self.learning is not None
        state = self.learning
        explained = state.anchors.end_round(len(state.reference))
        # Below 1, gamma would take out what the groups and the anchors both explain twice.
        if explained is not None and state.search.gamma >= 1:
            state.chain.add_anchored(explained)
        state.reference = coefs = self.coefs.values[-1, -1, 0, CHOSEN].copy()
        total = state.chain.pooled.moments(0, ROWS)
        error = mean_squared_error(total, coefs[:-1], coefs[-1]) if total.weight else 0.0
        # A young fit flatters itself, so it starts from the naive error, which is 1.
        state.error = (
            float((error * total.weight + len(coefs)) / (total.weight + len(coefs))) ** 0.5
        )

    def _next_round(self, features: Features, start: int) -> None:
        assert self.learning is not None
        search, pooled = self.learning.search, self.learning.chain.pooled
        moments = pooled.moments(0, ROWS), pooled.moments(0, GROUPS)
        search.next_round(start, *moments, self.version)
        ridge, broke = search.penalties(self.version), bool(self.changes.values[-1, 1:].any())
        self.robust.refit(start, moments, search.gamma, ridge, features, after_break=broke)

    def _test_for_breaks(self, panel: Panel, rows: TrainingRows) -> None:
        assert self.learning is not None
        firsts = slice(None, None, rows.blocks.per_target)
        design, origins = rows.design.take(firsts), rows.queries.origins[firsts] + panel.start
        # Where gamma is large or fixed, errors lean on the inputs by design, which is no break.
        leans = (self.gammas.at(origins) > 1) | (self.settings.gamma is not None)
        coefs = self.coefs.values[:, :, self._lasting]
        chosen, unanchored = design.restore(apply(design, coefs, self.coefs.serving(origins)))
        errors = rows.actual[firsts] - np.where(leans[:, None], unanchored, chosen)
        explained = rows.planned[firsts] | panel.surged[rows.queries.targets[firsts]]
        changes = self.learning.breaks.learn(
            np.where(explained, np.nan, errors),
            self._movements(design),
            rows.blocks.offsets // rows.blocks.per_target,
        )
        self.changes = self.changes.extended(rows.blocks.ends, changes)

    def _movements(self, design: Design) -> Floats:
        """(variable, row, series): 1 for the level, then each covariate's plainest column."""
        plainest = self._plainest()
        owned = self.version.variables[plainest] == np.arange(len(plainest))
        moves = design.columns[plainest] * owned[:, None, None]
        return np.concatenate([np.ones((1, *design.base.shape)), moves])

    def _plainest(self) -> Integers:
        """The first column of each covariate that is tested for breaks."""
        variables = np.arange(self.changes.values.shape[1] - 1)
        return np.asarray((self.version.variables == variables[:, None]).argmax(axis=1))

    def _adaptations(self, design: Design, origins: Integers) -> Floats:
        """(variable, row, series): what the breaks being followed add to the long memory."""
        changes = widened(self.changes.at(origins), design.base.shape[1])
        return np.asarray(changes.swapaxes(0, 1) * self._movements(design))

    def _forecast_others(
        self, features: Features, queries: Queries, rows: Integers, parts: Floats
    ) -> None:
        size = 2 * _CELLS_AT_ONCE // parts.shape[2] + 1
        for first in range(0, len(rows), size):
            some = rows[first : first + size]
            made = np.empty((len(parts), len(some), parts.shape[2]))
            self._forecast(features, queries[some], features.design(queries[some]), made)
            parts[:, some] = made

    def _forecast(self, features: Features, queries: Queries, design: Design, out: Floats) -> None:
        """Fill `out` with the fields of `RegressionForecasts`, one after the other."""
        panel, coefs, origins = (
            features.panel,
            self.coefs.values,
            queries.origins + features.panel.start,
        )
        which, (members, unanchored) = self.coefs.serving(origins), np.split(out[:-5], 2)
        novelty = features.novelty(queries)
        blind, widening, *robust = self.robust.forecast(design, origins, novelty)
        lacking, followed = (
            panel.lacks_known(queries),
            self._adaptations(design, origins).sum(axis=0),
        )
        grown = np.full(design.base.shape, np.nan)
        if self.trees is not None:
            inputs = design.columns[:-1].reshape(len(design.columns) - 1, -1).T
            grown = self.trees.predict(inputs).reshape(grown.shape)
            grown[lacking | (origins < self.warm_up_ends)[:, None]] = np.nan
        for variant, made in ((CHOSEN, members), (UNANCHORED, unanchored)):
            if variant == UNANCHORED and np.array_equal(
                coefs[..., CHOSEN, :], coefs[..., variant, :]
            ):
                made[:] = members
                continue
            fitted = apply(design, coefs[:, :, :, variant], which)
            if variant == CHOSEN:
                out[-4] = np.where(lacking | np.isnan(blind), 0, fitted[0] - blind) * design.scale
            if lacking.any():
                fitted = np.where(lacking & np.isfinite(blind), blind, fitted)
            more = [np.where(lacking, np.nan, each) for each in robust]
            more += [fitted[self._lasting] + grown] * self.has_trees
            made[:] = design.restore(np.array([*fitted, *more]))
            if variant == CHOSEN:
                out[-5] = made[self._lasting]
            if followed.any():
                # Shorter memories have learnt some unknown part of it, so the long one stands in.
                made[:3] = np.where(followed != 0, made[self._lasting] + followed, made[:3])
                made[3 + len(robust) :] += followed
        out[-3], out[-2] = np.where(lacking, widening, 1), novelty
        out[-1] = design.scale


def _chunks(blocks: Blocks, n_series: int) -> Iterator[tuple[int, int]]:
    """Runs of blocks whose design matrix stays small."""
    size = max(1, _CELLS_AT_ONCE * len(blocks) // max(len(blocks.weights) * n_series, 1))
    return pairwise([*range(0, len(blocks), size), len(blocks)])
