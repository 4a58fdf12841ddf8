"""Quantiles around a point forecast, calibrated on forward errors.

An error, on the panel's scale, is a size times a shape. The size starts from the errors that naive
forecasts have had at that step, and is corrected by how this series' own forward errors compared
with those. A regression that pools the series then adjusts it for the time of day, the size of the
forecast, recent turbulence, the candidates' disagreement and unusual inputs. The shape is the
histogram of errors over their sizes, so bands hold whatever their skew and tails.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast._utils.packing import Tagged
from robustcast.forecasting.combine.distribution import LEVELS, expectation
from robustcast.forecasting.combine.tracking import faded, tracked_ratios
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.filters import (
    carried,
    decayed_mean,
    filled,
    to_power,
    trailing_mean,
)
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import CALIBRATING as TUNED

# The trackers of each series' errors. One for each slot of the day or week follows.
_ALL, _NEAR, _MIDDLE, _FAR, _LATELY, _SLOTS = range(6)
_EDGES = np.sinh(np.linspace(-5, 5, 201))
_TERMS = 20


@dataclass(frozen=True)
class Blend:
    """The combined forecast, and what bears on its error. Arrays are (row, series)."""

    centre: Floats
    disagreement: Floats
    """The candidates' weighted mean distance from `centre`."""
    input_effect: Floats
    novelty: Floats
    widening: Floats
    """As in `RegressionForecasts`."""


@dataclass(frozen=True)
class Calibrated:
    """What `Calibration.quantiles` needs for each (row, series), on the panel's scale."""

    centre: Floats
    size: Floats
    """(below or above, row, series)"""
    errors: Floats
    """The training rows' errors over their sizes."""


@dataclass
class Calibration(Tagged):
    trackers: Floats = field(default_factory=lambda: np.zeros((2, 0, 0)))
    moments: Floats = field(default_factory=lambda: np.zeros((2, _TERMS + 1, _TERMS + 1)))
    counts: Floats = field(default_factory=lambda: np.zeros(len(_EDGES) - 1))
    ratios: Timeline = field(default_factory=Timeline)
    """(entry, tracker, series), as `tracked_ratios` gives them."""
    coefs: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((2, _TERMS))))
    """(entry, below or above, term)"""
    shapes: Timeline = field(
        default_factory=lambda: Timeline.of(_shapes(np.zeros((1, len(_EDGES) - 1)))[0])
    )
    """(entry, level): the quantiles of an error over its size."""

    def frozen(self) -> Self:
        return replace(self, trackers=self.trackers[..., :0])

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks, blend: Blend) -> Calibrated:
        """Learn from the training rows' errors, and size each row as at its origin."""
        power, origins, rows = panel.kind.power, queries.origins + panel.start, blocks.rows
        centre = to_power(blend.centre, power)
        naive, reach, terms = _naive_errors(panel, queries, centre)
        naive, slots = naive * blend.widening, panel.rhythm.slots(panel.periods)[queries.targets]
        errors = to_power(panel.actual[queries.targets[rows]], power) - centre[rows]
        errors[~(naive[rows] > 0)] = np.nan
        sizes = np.minimum(np.abs(errors) / naive[rows], TUNED.most_ratio)
        basis = _hats(np.log(queries.steps) / np.log(max(queries.horizon, 2)))
        if not len(self.ratios.starts):
            self.trackers = np.zeros((2, _SLOTS + _slot_count(panel), 0))
            self.ratios = Timeline.of(self.trackers[0])
        if len(blocks):
            self._track(panel, queries, blocks, sizes, basis[rows], slots[rows])
        logs = np.log1p(widened(self.ratios.values, len(panel.series)))
        entries = self.ratios.serving(origins)
        by_step = (basis[:, None] @ logs[entries, _NEAR:_LATELY])[:, 0]
        own, lately = logs[entries, _ALL] + by_step, logs[entries, _LATELY]
        base = naive * np.exp(own)
        apart = to_power(blend.centre + blend.disagreement, power) - centre
        apart = np.log(np.clip(apart / base, 0.05, 3) + 0.2)
        pushed = np.arcsinh(blend.input_effect / base / 2)
        terms = [
            logs[entries, _SLOTS + slots],
            np.minimum(blend.novelty, 2),
            *terms,
            *(own.clip(-2, 2), by_step, lately, lately * reach, apart, pushed, np.abs(pushed)),
            panel.calendar.planned[queries.targets].astype(float),
        ]
        design = np.empty((len(queries), _TERMS + 1, len(panel.series)))
        for position, term in enumerate(terms):
            design[:, position] = term
        design[rows, -1] = np.log(sizes * np.exp(-own[rows]) + 0.2)
        weights = np.isfinite(errors) * blocks.weights[:, None]
        np.nan_to_num(design, copy=False, nan=0, posinf=0, neginf=0)
        if len(blocks):
            self._regress(design[rows], weights, errors > 0, blocks)
        # Inputs outside their range widen the band before they have been seen to need it.
        fitted = self.coefs.at(origins) @ design[:, :-1] + TUNED.novelty * design[:, 1:2]
        size = np.where(naive > 0, base, 0) * np.exp(fitted.clip(-2.5, 2.5)).swapaxes(0, 1)
        errors /= np.where(errors > 0, size[1, rows], size[0, rows])
        if len(blocks):
            added = _histograms(errors, weights, blocks.offsets, _EDGES, float(TUNED.wild_block))
            counts = faded(added, self.counts, TUNED.pooled)
            self.shapes = self.shapes.extended(blocks.ends, _shapes(counts))
        return Calibrated(centre, size, errors)

    def quantiles(
        self, panel: Panel, queries: Queries, calibrated: Calibrated, rows: Integers | slice
    ) -> tuple[Floats, Floats]:
        """For some of the rows: the (row, series) mean, and the (level, row, series) quantiles."""
        shapes = self.shapes.at(queries.origins[rows] + panel.start).T[..., None]
        below, above = calibrated.size[:, rows]
        middle = shapes[len(LEVELS) // 2]
        errors = np.where(shapes > middle, above, below) * (shapes - middle)
        # Errors that lean one way for a while do not go on doing so. So the median moves toward
        # where it has been only as far as puts the mean error at zero, as skew demands.
        lean = middle * np.where(middle > 0, above, below)
        shift = np.clip(-expectation(errors), np.minimum(lean, 0), np.maximum(lean, 0))
        knots = panel.unscaled(calibrated.centre[rows] + shift + errors)
        return expectation(knots), knots

    def _track(
        self,
        panel: Panel,
        queries: Queries,
        blocks: Blocks,
        sizes: Floats,
        basis: Floats,
        slots: Integers,
    ) -> None:
        count, span = _slot_count(panel), max(queries.horizon / panel.rhythm.per_block, 1)
        ones, weights = np.ones((len(basis), 1)), blocks.weights[:, None] / panel.rhythm.per_block
        # Each step's tracker counts a period once, however few of its rows are at that step.
        basis = np.hstack([ones, 3 * basis, ones, count * np.eye(count)[slots]]) * weights
        slow = max(TUNED.slow, 2 * span)
        lives = np.array([*[slow] * 4, TUNED.fast, *[TUNED.slot] * count])
        priors = TUNED.series_caution * np.array([0.5, 2, 2, 2, 0.3, *[count**0.5 * 2] * count])
        self.trackers = widened(self.trackers, len(panel.series))
        tuned = 0.5 ** (1 / lives), priors
        ratios = tracked_ratios(
            sizes, np.ones_like(sizes), basis, blocks.offsets, *tuned, self.trackers
        )
        self.ratios = self.ratios.extended(blocks.ends, ratios)

    def _regress(self, design: Floats, weights: Floats, above: Flags, blocks: Blocks) -> None:
        """`design` is (row, term and then target, series). Each side is shrunk toward the other."""
        added = _products(design, weights, above, blocks.offsets)
        # The rows of one block are far from independent.
        counts = np.add.reduceat(weights.sum(axis=1), blocks.offsets[:-1])
        added /= np.maximum(counts, 1)[:, None, None, None] ** (1 - TUNED.independence)
        moments = faded(added, self.moments, TUNED.pooled)
        both, apart = moments[:, 1] + moments[:, 0], moments[:, 1] - moments[:, 0]
        gram = np.block(
            [[both[:, :-1, :-1], apart[:, :-1, :-1]], [apart[:, :-1, :-1], both[:, :-1, :-1]]]
        )
        gram += np.diag(np.repeat([TUNED.ridge, TUNED.skew_ridge], _TERMS))
        right = np.hstack([both[:, :-1, -1:], apart[:, :-1, -1:]])
        right[:, 0] += TUNED.ridge  # A slot's errors are taken to be as they have been.
        shared, skew = np.split(np.linalg.solve(gram, right)[..., 0], 2, axis=1)
        self.coefs = self.coefs.extended(blocks.ends, np.stack([shared - skew, shared + skew], 1))


def _slot_count(panel: Panel) -> int:
    return 24 if panel.rhythm.intraday else 7 if panel.rhythm.has_weekdays else 1


def _hats(reach: Floats) -> Floats:
    """(row, 3): linear interpolation between the first, the middle and the last step."""
    return np.asarray(np.maximum(1 - 2 * np.abs(reach[:, None] - [0, 0.5, 1]), 0))


def _naive_errors(
    panel: Panel, queries: Queries, centre: Floats
) -> tuple[Floats, Floats, list[Floats]]:
    """The size of naive forecasts' errors at each row's step; that step from 0 to 1; and terms."""
    rhythm, values, latest, horizon = panel.rhythm, panel.scaled, queries.latest, queries.horizon
    day, each, memory = rhythm.per_block, np.arange(len(values)), 24 * rhythm.per_block
    cycle = day if rhythm.intraday else rhythm.per_season

    def mean_size(changes: Floats, half_life: float) -> Floats:
        return carried(decayed_mean(np.abs(changes), half_life), rhythm.per_year)[latest]

    def change(part: Floats, lag: int) -> Floats:
        return np.asarray(part - part[np.maximum(each - lag, 0)])

    moves = values - carried(values, 7)[np.maximum(each - 1, 0)]
    plain, level = mean_size(moves, memory), mean_size(values, 4 * day)
    seasonal = change(moves, cycle) / 2**0.5
    adjusted = mean_size(seasonal, memory)
    near = np.fmin(plain, adjusted)
    recent = np.where(adjusted < plain, mean_size(seasonal, 3 * day), mean_size(moves, 3 * day))
    # One value says nothing about the spread but the size of the numbers.
    near = filled(near, level / 4)
    lag = min(max(horizon, 2), 28 * day)
    far = np.fmin(*(mean_size(change(values, k), memory) for k in (lag, -(-lag // cycle) * cycle)))
    growth = np.log(np.clip(filled(far / near, lag**0.5), 1, lag))
    # A series that is late is forecast from further back.
    steps = queries.targets[:, None] - panel.last_value_at[latest]
    reach = np.minimum(np.log(np.maximum(steps, 1)) / np.log(lag), 1.5)
    near[~(near > 1e-9 * level)] = 0
    height = np.log(np.clip((np.abs(centre) + near) / (level + near), 0.2, 5))
    turbulence = np.log(np.clip(recent / near, 0.25, 4))
    noise = np.log(np.clip(near / level, 0.01, 1)) / 2 + 1
    usual = filled(trailing_mean(values, cycle)[latest], centre)
    lean = np.arcsinh((centre - usual) / (near * np.exp(growth)) / 2)
    terms = [
        np.ones(1),
        reach,
        reach**2,
        growth * reach,
        turbulence,
        turbulence * reach,
        height,
        noise,
        lean,
        np.abs(lean),
    ]
    return near * np.exp(growth * reach), reach, terms


def _shapes(counts: Floats) -> Floats:
    """(entry, level) quantiles from (entry, bin) counts, which are shrunk toward Student's t."""
    density = (1 + (_EDGES[1:] + _EDGES[:-1]) ** 2 / 4 / 1.1**2 / TUNED.tails) ** (
        -(TUNED.tails + 1) / 2
    )
    prior = density * np.diff(_EDGES)
    return _quantiles(counts + TUNED.shape_caution * prior / prior.sum(), _EDGES, LEVELS)


@kernel
def _products(design: Floats, weights: Floats, above: Flags, offsets: Integers) -> Floats:
    """(block, below or above, term, term): weighted sums of products of the terms."""
    _, size, width = design.shape
    products = np.zeros((len(offsets) - 1, 2, size, size))
    for block in range(len(products)):
        first, stop = offsets[block], offsets[block + 1]
        cells, counts = np.empty((2, (stop - first) * width, size)), np.zeros(2, np.int64)
        for row in range(first, stop):
            for series in range(width):
                if weights[row, series] > 0:
                    side, root = int(above[row, series]), np.sqrt(weights[row, series])
                    for term in range(size):
                        cells[side, counts[side], term] = root * design[row, term, series]
                    counts[side] += 1
        for side in range(2):
            if counts[side]:
                kept = cells[side, : counts[side]]
                np.dot(kept.T, kept, products[block, side])
    return products


@kernel
def _histograms(
    errors: Floats, weights: Floats, offsets: Integers, edges: Floats, wild: float
) -> Floats:
    """(block, bin). A value is shared by the two nearest bins, so rounding moves little."""
    counts = np.zeros((len(offsets) - 1, len(edges) - 1))
    last, per_unit = len(edges) - 2, (len(edges) - 1) / 2 / np.arcsinh(edges[-1])
    for block in range(len(counts)):
        for row in range(offsets[block], offsets[block + 1]):
            for series in range(errors.shape[1]):
                error, weight = errors[row, series], weights[row, series]
                if weight > 0 and error == error:
                    place = min(max(np.arcsinh(error) * per_unit + last / 2, 0), last - 1e-9)
                    counts[block, int(place)] += weight * (1 - place % 1)
                    counts[block, int(place) + 1] += weight * (place % 1)
        # A block that is wild throughout has already raised the sizes, and must not count twice.
        total = size = 0.0
        for position in range(last + 1):
            total += counts[block, position]
            size += counts[block, position] * abs(edges[position] + edges[position + 1]) / 2
        divisor = max(total, 1.0) ** 0.5 * max(size / (wild * total + 1e-300), 1.0) ** 2
        for position in range(last + 1):
            counts[block, position] /= divisor
    return counts


@kernel
def _quantiles(counts: Floats, edges: Floats, levels: Floats) -> Floats:
    result = np.empty((len(counts), len(levels)))
    for entry in range(len(counts)):
        total, below, position = counts[entry].sum(), 0.0, 0
        for k, level in enumerate(levels):
            while below + counts[entry, position] < level * total:
                below, position = below + counts[entry, position], position + 1
            share = (level * total - below) / counts[entry, position]
            result[entry, k] = edges[position] + share * (edges[position + 1] - edges[position])
    return result
