"""A ridge regression on the target's recent past, refitted from rolling moments.

It forecasts every step directly. One fit pools all series. Where the series are few, each also has
its own, shrunk toward the pooled one. A few plain columns are then fitted again, with short
memories, to what those leave, so that a changed pattern or effect is followed within days.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.trees import Trees
from robustcast.forecasting.candidates import trees
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.combine.tracking import faded
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features import history
from robustcast.forecasting.features.design import Design, Features, FeatureVersion
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.schedule import Sampling
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import REGRESSION as TUNED
from robustcast.forecasting.tuning import TREES

_CELLS_AT_ONCE = 12_000
_CHOICES_AT_ONCE = 32
_MEMORIES = "regression", "own regression", "recent regression"


@dataclass
class Regression(Candidate):
    settings: ModelSettings
    sampling: Sampling
    epoch_start: int
    has_trees: bool
    version: FeatureVersion | None = None
    products: Floats = field(default_factory=lambda: np.zeros(0))
    """(fit, column, column), with a constant and the target last. The last fit is pooled."""
    lasting: Floats = field(default_factory=lambda: np.zeros(0))
    """(fit, column): the long memory's latest coefficients."""
    error: float = 1.0
    """The pooled fit's root mean square error."""
    quick: Floats = field(default_factory=lambda: np.zeros(0))
    """(memory, fit, quick column, column): the same, with shorter memories."""
    coefs: Timeline = field(default_factory=Timeline)
    """(entry, fit, memory, column)"""
    trees: Trees | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (*_MEMORIES, "trees") if self.has_trees else _MEMORIES

    def priors(self, blocks_ahead: float) -> tuple[float, ...]:
        near = (
            blocks_ahead <= 1.3 * self._furthest / self.sampling.rhythm.per_block
            or blocks_ahead == np.inf
        )
        return tuple(prior * near for prior in (*TUNED.priors, TREES.prior)[: len(self.names)])

    def fading(self, steps: Integers) -> Floats:
        return np.asarray(np.clip(3 * steps / (self._furthest + 1) - 2, 0, 1))

    def reach(self, rhythm: Rhythm) -> float:
        return history.reach(rhythm)

    def frozen(self) -> Self:
        return replace(self, products=np.zeros(0), lasting=np.zeros(0), quick=np.zeros(0))

    def prepare(self, panel: Panel) -> None:
        features, window = self._sampled(panel)
        most = TUNED.freezing_cells / len(features.series)
        queries = self._rows(window or range(window.stop, window.stop + 1), panel.start, most)[0]
        sample = queries[np.flatnonzero(queries.targets < len(panel.periods))]
        self.version = version = features.freeze(sample)
        count = len(panel.series)
        fits = 1 + count * (1 < count <= TUNED.most_own_fits and len(features.series) == count)
        width, quick = len(version.ridges) + 1, int(version.quick.sum())
        self.products, self.lasting = np.zeros((fits, width, width)), np.zeros((fits, width - 1))
        self.quick = np.zeros((2, fits, quick, width))

    def fit(self, panel: Panel) -> None:
        """The first round learns a sample of the older rows, and the epoch's start grows trees."""
        assert self.version is not None
        is_first = not self.coefs.values.size
        grows = self.has_trees and panel.structure.stable.cutoff == self.epoch_start
        if not (is_first or grows):
            return
        features, window = self._sampled(panel)
        if is_first:
            self._learn_window(features, window)
        if grows and len(window):
            queries = self._rows(window, panel.start, TREES.most_rows / len(features.series))[0]
            design = features.design(queries, self.version, for_trees=True)
            fitted = design.fitted(self.lasting[self._fits(features.series)])
            self.trees = trees.grow(panel, queries, design, fitted, self.settings.method)

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        assert self.version is not None
        count = len(panel.series)
        features = Features(panel, np.arange(count), self.settings, int(queries.latest.min()))
        made = np.full((len(self.names), len(queries), count), np.nan)
        near = np.flatnonzero(queries.steps <= self._furthest)
        training, others = np.split(near, [np.searchsorted(near, len(blocks.weights))])
        for first, stop in _chunks(blocks, count):
            part, span = blocks.part(first, stop)
            rows = training[(training >= span.start) & (training < span.stop)]
            design = features.design(queries[rows], self.version, for_trees=self.trees is not None)
            offsets = np.searchsorted(rows, span.start + part.offsets)
            self._learn(
                design, replace(part, offsets=offsets, weights=blocks.weights[rows]), panel.kind
            )
            made[:, rows] = self._forecast(design, queries.origins[rows] + panel.start)
        size = 2 * _CELLS_AT_ONCE // count + 1
        for rows in np.split(others, range(size, len(others), size)) if len(others) else ():
            design = features.design(queries[rows], self.version, for_trees=self.trees is not None)
            made[:, rows] = self._forecast(design, queries.origins[rows] + panel.start)
        return made

    @property
    def _furthest(self) -> int:
        """The last step that it forecasts."""
        rhythm = self.sampling.rhythm
        return TUNED.furthest[rhythm.pace] * rhythm.per_block

    def _fits(self, series: Integers) -> Integers:
        """The fit of each series: its own if it has one."""
        return np.minimum(series, len(self.lasting) - 1)

    def _rows(self, numbers: range, start: int, most: float) -> tuple[Queries, Blocks]:
        """About so many of some blocks' training rows at most."""
        sampling = replace(self.sampling, horizon=min(self.sampling.horizon, self._furthest))
        rows = len(numbers) * sampling.rhythm.per_block * sampling.per_target * sampling.share
        return sampling.rows(numbers, start, min(1, most / max(rows, 1)))

    def _sampled(self, panel: Panel) -> tuple[Features, range]:
        """As many series of a fit's panel as it can afford, and the panel's whole blocks."""
        count, rhythm = len(panel.series), panel.rhythm
        affordable = max(TUNED.rebuild_cells // max(len(panel.periods), 1), TUNED.least_sample)
        every = 1 if len(self.lasting) > 1 else -(-count // affordable)
        some = np.arange(count)[::every]
        window = range(rhythm.block(panel.start + 1) + 1, rhythm.block(int(panel.periods[-1]) + 1))
        return Features(panel, some, self.settings), window

    def _learn_window(self, features: Features, window: range) -> None:
        assert self.version is not None
        panel, some, version = features.panel, features.series, self.version
        rows = TUNED.rebuild_rows / len(some) / max(len(window), 1)
        first = window.start
        while first < window.stop:
            # Early fits weigh the next rows badly, so the runs begin short.
            stop = min(window.stop, first + max(16, 2 * (first - window.start)))
            queries, blocks = self._rows(range(first, stop), panel.start, rows * (stop - first))
            blocks = replace(blocks, weights=blocks.weights * len(panel.series) / len(some))
            self._add(features.design(queries, version), blocks, panel.kind)
            self._solve()
            first = stop
        self.coefs = Timeline.of(self._with_quick(self.lasting[None], self.quick[None])[0])

    def _learn(self, design: Design, blocks: Blocks, kind: Kind) -> None:
        assert self.version is not None
        every = np.minimum(
            TUNED.solve_every[self.sampling.rhythm.pace],
            2 ** np.log2(np.maximum(blocks.ages // 12, 1)).astype(np.int64),
        )
        solves = (blocks.numbers + 1) % every == 0
        lasting, added = [], []
        for first, stop in pairwise(np.unique([0, *np.flatnonzero(solves) + 1, len(blocks)])):
            part, rows = blocks.part(first, stop)
            some = design.take(rows)
            weights = self._add(some, part, kind)
            added.append(
                _by_block(some, self.version.quick, weights, part.offsets, len(self.lasting))
            )
            lasting += [self.lasting] * (stop - first)
            if solves[stop - 1]:
                self._solve()
                lasting[-1] = self.lasting
        lives = TUNED.quick_half_lives[not self.sampling.rhythm.has_weekdays]
        quick = [
            faded(np.concatenate(added), state, life)
            for state, life in zip(self.quick, lives, strict=True)
        ]
        self.coefs = self.coefs.extended(
            blocks.ends, self._with_quick(np.array(lasting), np.stack(quick, 1))
        )

    def _add(self, design: Design, blocks: Blocks, kind: Kind) -> Floats:
        """Add rows to the long memory. Gives their (row, series) weights."""
        rhythm, own = self.sampling.rhythm, min(len(self.lasting) - 1, design.base.shape[1])
        fitted = design.fitted(self.lasting[self._fits(np.arange(design.base.shape[1]))])
        errors, weights = design.columns[-1] - fitted, design.usable * blocks.weights[:, None]
        # In sparse data the large values are the signal.
        if kind is not Kind.SPARSE:
            limit = TUNED.huber[rhythm.intraday] * self.error
            weights = weights * design.cost(fitted) / np.maximum(np.abs(errors) / limit, 1)
        half_life = self.settings.half_life or TUNED.half_life[not rhythm.has_weekdays]
        decay = 1.0 if self.settings.window else 0.5 ** (1 / half_life)
        ages = np.repeat(np.arange(len(blocks))[::-1], np.diff(blocks.offsets))
        roots = np.sqrt(weights * decay ** ages[:, None])
        self.products *= decay ** len(blocks)
        if own:
            rows = np.ascontiguousarray(
                (design.columns[..., :own] * roots[:, :own]).transpose(2, 0, 1)
            )
            self.products[:own] += rows @ rows.swapaxes(1, 2)
        rows = (design.columns * (roots * np.sqrt(design.sizes))).reshape(len(design.columns), -1)
        self.products[-1] += rows @ rows.T
        return np.asarray(weights)

    def _solve(self) -> None:
        assert self.version is not None
        ridges, (gram, right) = (
            self.version.ridges,
            (self.products[:, :-1, :-1], self.products[:, :-1, -1]),
        )
        # Columns that nearly repeat one another may part when the stable model is fitted again.
        steadying = TUNED.steadying * gram[-1, -1, -1]
        pooled = np.linalg.solve(gram[-1] + np.diag(ridges + steadying), right[-1])
        rest = (right[:-1] - gram[:-1] @ pooled)[..., None]
        own = np.linalg.solve(gram[:-1] + np.diag(ridges + TUNED.own_ridge), rest)[..., 0]
        self.lasting, contrast = np.vstack([pooled + own, pooled]), np.append(-pooled, 1)
        # A young fit flatters itself, so it starts from the naive error, which is 1.
        squares, weight = contrast @ self.products[-1] @ contrast, gram[-1, -1, -1]
        self.error = float(max(squares + len(pooled), 1e-9) / (weight + len(pooled))) ** 0.5

    def _with_quick(self, lasting: Floats, quick: Floats) -> Floats:
        """(block, fit, memory, column), from each block's long fits and quick products."""
        assert self.version is not None
        ridge = np.multiply.outer(TUNED.quick_ridges, np.eye(quick.shape[-2]))[:, None]
        left = quick[..., -1:] - quick[..., :-1] @ lasting[:, None, :, :, None]
        added = np.linalg.solve(quick[..., :-1][..., self.version.quick] + ridge, left)[..., 0]
        coefs = np.stack(
            [np.broadcast_to(lasting[:, -1:], lasting.shape), lasting, lasting], axis=2
        )
        coefs[:, :, 1:, self.version.quick] += added.swapaxes(1, 2)
        return coefs

    def _forecast(self, design: Design, origins: Integers) -> Floats:
        fitted = _applied(design, self.coefs.values, self.coefs.serving(origins))
        if self.has_trees:
            grown = np.full(design.base.shape, np.nan)
            if self.trees is not None:
                grown = self.trees.predict(design.tree_inputs().T).reshape(grown.shape)
                grown[origins < self.epoch_start] = np.nan
            fitted = np.vstack([fitted, fitted[1:2] + grown])
        return np.where(design.scale > 0, design.restore(fitted), np.nan)


def _by_block(
    design: Design, quick: Flags, weights: Floats, offsets: Integers, fits: int
) -> Floats:
    """(block, fit, quick column, column): the weighted products of each block's rows."""
    columns, weighted = design.columns, design.columns[:-1][quick] * weights
    pooled = weighted * design.sizes
    products = np.empty((len(offsets) - 1, fits, len(weighted), len(columns)))
    for block, (first, stop) in zip(products, pairwise(offsets), strict=True):
        own = (
            np.ascontiguousarray(part[:, first:stop, : fits - 1].T) for part in (weighted, columns)
        )
        block[:-1] = next(own).swapaxes(1, 2) @ next(own)
        block[-1] = np.tensordot(pooled[:, first:stop], columns[:, first:stop], ((1, 2), (1, 2)))
    return products


def _applied(design: Design, coefs: Floats, which: Integers) -> Floats:
    """(memory, row, series), from (choice, fit, memory, column) `coefs` and each row's choice."""
    _, n_rows, n_series = design.columns.shape
    own, inputs = coefs.shape[1] - 1, design.columns[:-1]
    fitted = np.empty((coefs.shape[2], n_rows, n_series))
    for series in range(own):
        fitted[..., series] = np.einsum("rmc,cr->mr", coefs[which, series], inputs[..., series])
    fitted[..., own:] = (coefs[which, -1] @ inputs[..., own:].swapaxes(0, 1)).swapaxes(0, 1)
    return fitted


def _chunks(blocks: Blocks, n_series: int) -> Iterator[tuple[int, int]]:
    """Runs of blocks whose design matrix stays small."""
    size = max(1, _CELLS_AT_ONCE * len(blocks) // max(len(blocks.weights) * n_series, 1))
    return pairwise([*range(0, len(blocks), size), len(blocks)])
