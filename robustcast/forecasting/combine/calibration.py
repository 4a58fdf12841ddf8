"""Quantiles around a blend, calibrated on forward errors.

An error, on the kind's scale, is a size times a shape. The size starts from the errors of naive
forecasts nearby, and grows with the stable model's doubt about the level. It is corrected by how
this series' own forward errors compared with that, and then by a regression that pools the series,
on recent turbulence, the candidates' disagreement and the like. Doubt about effects is added as it
is. The shape is the histogram of errors over their sizes, so bands hold whatever their skew.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast._utils.packing import Tagged
from robustcast.forecasting.combine.combiner import Blend, hats
from robustcast.forecasting.combine.distribution import LEVELS, expectation
from robustcast.forecasting.combine.tracking import faded, tracked_ratios
from robustcast.forecasting.data.filters import (
    carried,
    decayed_mean,
    filled,
    lagged,
    to_power,
    trailing_count,
    trailing_mean,
)
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import CALIBRATING as TUNED

# The trackers of each series' errors: all, the latest, and then those at each distance.
_ALL, _LATELY, _KNOTS = range(3)
_KNOT_COUNT = 4
_EDGES = np.sinh(np.linspace(-5, 5, 201))
_TERMS = 21
_MIDDLE = len(LEVELS) // 2


@dataclass(frozen=True)
class Calibrated:
    """What `Calibration.quantiles` needs for each (row, series)."""

    centre: Floats
    """On the kind's scale, as is `size`."""
    size: Floats
    """(below or above, row, series)"""
    errors: Floats
    """The training rows' errors over their sizes."""
    noise_share: Floats
    """The share of the variance that is noise, and not doubt about the level or the effects."""


@dataclass
class Calibration(Tagged):
    trackers: Floats = field(default_factory=lambda: np.zeros((2, _KNOTS + _KNOT_COUNT, 0)))
    moments: Floats = field(default_factory=lambda: np.zeros((2, _TERMS + 1, _TERMS + 1)))
    counts: Floats = field(default_factory=lambda: np.zeros(len(_EDGES) - 1))
    ratios: Timeline = field(
        default_factory=lambda: Timeline.of(np.zeros((_KNOTS + _KNOT_COUNT, 0)))
    )
    """(entry, tracker, series), as `tracked_ratios` gives them."""
    coefs: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((2, _TERMS))))
    """(entry, below or above, term)"""
    shapes: Timeline = field(
        default_factory=lambda: Timeline.of(_shapes(np.zeros((1, len(_EDGES) - 1)))[0])
    )
    """(entry, level): the quantiles of an error over its size."""

    def frozen(self) -> Self:
        return replace(self, trackers=self.trackers[..., :0])

    def replay(
        self,
        panel: Panel,
        queries: Queries,
        blocks: Blocks,
        blend: Blend,
        actual: Floats,
        drift: Floats,
    ) -> Calibrated:
        """Learn from the training rows' `actual` values, and size each row as at its origin.

        `drift` is the variance that the level has gained by each target, on its link.
        """
        power, origins, rows = panel.kind.power, queries.origins + panel.start, blocks.rows
        centre, structure, targets = (
            to_power(blend.regular, power),
            panel.structure,
            queries.targets,
        )
        noise, reach, terms = _naive_errors(panel, queries)
        doubt = (structure.doubt + structure.novelty + structure.unplanned)[targets]
        doubt += panel.step_variance(queries)
        # Sizes are mean absolute errors, which are 0.8 of a normal's standard deviation.
        checked = noise**2 + 0.64 * drift
        linked = np.sqrt(checked + 0.64 * doubt)
        naive, share = (
            _on_scale(panel, queries, blend.regular, linked),
            filled(checked / linked**2, 1),
        )
        errors = to_power(actual, power) - centre[rows]
        errors[~(naive[rows] > 0)] = np.nan
        sizes = np.minimum(np.abs(errors) / naive[rows], TUNED.most_ratio)
        sizes[blend.coldness[rows] > 0.5] = np.nan
        basis = hats(queries.steps, _KNOT_COUNT).T
        if len(blocks):
            self._track(panel, blocks, sizes, basis[rows])
        logs = np.log1p(widened(self.ratios.values, len(panel.series)))
        entries = self.ratios.serving(origins)
        by_step = (basis[:, None] @ logs[entries, _KNOTS:])[:, 0]
        own, lately = logs[entries, _ALL] + by_step, logs[entries, _LATELY]
        base = naive * np.exp(own * share)
        apart = to_power(blend.regular + blend.disagreement, power) - centre
        apart = np.log(np.clip(apart / base, 0.05, 3) + 0.2)
        pushed = np.arcsinh(structure.effects_ahead(queries) / linked / 2)
        usual = to_power(
            panel.shifted(
                trailing_mean(panel.values, panel.rhythm.per_season)[queries.latest], queries
            ),
            power,
        )
        height = np.log(np.clip((np.abs(centre) + base) / (np.abs(usual) + base), 0.2, 5))
        lean = np.arcsinh((centre - usual) / base / 2)
        terms = [
            *basis.T[..., None],
            *terms,
            *(own.clip(-2, 2), by_step, lately, lately * reach, apart, pushed, np.abs(pushed)),
            *(height, lean, np.abs(lean), 1 - noise**2 / checked),
            np.log(structure.noise[targets]),
            structure.is_occasion[targets].astype(float),
        ]
        design = np.empty((len(queries), _TERMS + 1, len(panel.series)))
        for position, term in enumerate(terms):
            design[:, position] = term
        design[rows, -1] = np.log(sizes * np.exp(-(own * share)[rows]) + 0.2)
        weights = (
            np.isfinite(sizes) * blocks.weights[:, None] * (share * (1 - blend.coldness))[rows]
        )
        np.nan_to_num(design, copy=False, nan=0, posinf=0, neginf=0)
        if len(blocks):
            self._regress(design[rows], weights, errors > 0, blocks)
        # What is learnt from series with a history says little of those with none.
        fitted = (self.coefs.at(origins) @ design[:, :-1]).swapaxes(0, 1)
        corrections = (own + fitted * (1 - blend.coldness)).clip(*TUNED.corrections)
        # Far forecasts overlap, so a short history has checked the level's doubt only a few times.
        seen = np.isfinite(panel.values).cumsum(axis=0)[queries.latest]
        spans = seen.sum(axis=1) / queries.steps
        corrections *= 1 - filled(0.64 * drift / checked, 0) / (1 + spans / TUNED.spans)[:, None]
        size = np.where(naive > 0, naive, 0) * np.exp(corrections * share)
        errors /= np.where(errors > 0, size[1, rows], size[0, rows])
        if len(blocks):
            added = _histograms(errors, weights, blocks.offsets, _EDGES, float(TUNED.wild_block))
            counts = faded(added, self.counts, TUNED.pooled)
            self.shapes = self.shapes.extended(blocks.ends, _shapes(counts))
        # In a short series, up to half of what looks like noise is the candidates' own error.
        noise_share = filled(noise**2 / linked**2, 1) * (1 - 0.5 / (1 + seen / TUNED.short))
        # A new series is a draw from its donors, whose skew belongs in its mean as noise's does.
        noise_share[(seen == 0) & ~structure.is_fitted] = 1
        return Calibrated(
            to_power(blend.centre, power), size * blend.narrowing, errors, noise_share
        )

    def quantiles(
        self, panel: Panel, queries: Queries, calibrated: Calibrated, rows: Integers | slice
    ) -> Floats:
        """(level, row, series) quantiles in the user's units, for some of the rows."""
        shapes = self.shapes.at(queries.origins[rows] + panel.start).T[..., None]
        below, above = calibrated.size[:, rows]
        middle, noise = shapes[_MIDDLE], calibrated.noise_share[rows]
        errors = np.where(shapes > middle, above, below) * (shapes - middle)
        # Errors that lean one way for a while do not go on doing so. So the median moves toward
        # where it has been only as far as puts the mean error at zero, as skew demands.
        lean = middle * np.where(middle > 0, above, below)
        shift = np.clip(-expectation(errors), np.minimum(lean, 0), np.maximum(lean, 0))
        centre = calibrated.centre[rows] + shift * noise**0.5
        floors = panel.floors(queries[rows])
        knots = np.maximum(panel.unscaled(centre + errors), floors)
        # Noise may be skewed, but doubt far ahead must not carry the mean away from the median.
        sound = np.maximum(panel.unscaled(centre + errors * noise**0.5), floors)
        upper = np.maximum(knots - sound, 0)
        excess = filled((expectation(knots) - expectation(sound)) / expectation(upper), 0)
        return np.asarray(knots - upper * np.clip(excess, 0, 1))

    def _track(self, panel: Panel, blocks: Blocks, sizes: Floats, basis: Floats) -> None:
        ones, weights = np.ones((len(basis), 1)), blocks.weights[:, None] / panel.rhythm.per_block
        basis = np.hstack([ones, ones, basis]) * weights
        spans = np.maximum(6.0 ** np.arange(_KNOT_COUNT) / panel.rhythm.per_block, 1)
        lives = np.array([TUNED.slow, TUNED.fast, *np.maximum(TUNED.slow, 2 * spans)])
        priors = TUNED.series_caution * np.array([1, 0.6, *spans**0.5])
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
        shared, skew = np.split(np.linalg.solve(gram, right)[..., 0], 2, axis=1)
        self.coefs = self.coefs.extended(blocks.ends, np.stack([shared - skew, shared + skew], 1))


def _on_scale(panel: Panel, queries: Queries, centre: Floats, linked: Floats) -> Floats:
    """Sizes on each series' link, as sizes on the kind's scale around a centre in user's units."""
    links, power = panel.structure.links, panel.kind.power
    level = np.abs(panel.shifted(centre, queries, -1)) / links.sizes
    # Next to zero, a series on any link has some noise.
    slope = np.maximum(level, linked.clip(1e-3, 1) ** 2 / 4) ** (1 - links.powers) * links.sizes
    size = linked * slope if power == 1 else panel.shifted(linked * slope, queries)
    if panel.kind is Kind.SIGNED:
        return np.asarray(size)
    low = np.maximum(centre - size / 2, 0)
    return np.asarray(np.sqrt(low + size) - np.sqrt(low))


def _naive_errors(panel: Panel, queries: Queries) -> tuple[Floats, Floats, list[Floats]]:
    """The size of naive errors on the link; each step, from 0 to 1; and terms for the sizes."""
    rhythm, structure, latest = panel.rhythm, panel.structure, queries.latest
    day, memory = rhythm.per_block, 24 * rhythm.per_block
    first = max(int(latest.min()) - 5 * memory - 2 * rhythm.per_season, 0)
    values, noise, latest = panel.remainder[first:], structure.noise[first:], latest - first
    cycle = day if rhythm.intraday else rhythm.per_season

    def mean_size(changes: Floats, half_life: float) -> Floats:
        return decayed_mean(np.abs(changes) / noise, half_life)[latest]

    moves = values - lagged(carried(values, 7), 1, np.nan)
    seasonal = (moves - lagged(moves, cycle, np.nan)) / 2**0.5
    plain, adjusted = mean_size(moves, memory), mean_size(seasonal, memory)
    recent = np.where(adjusted < plain, mean_size(seasonal, 3 * day), mean_size(moves, 3 * day))
    near, fitted = np.fmin(plain, adjusted), structure.stable.spreads[structure.entries]
    # With few changes to go by, a series is taken to be as noisy as the fit found it, or others.
    count = trailing_count(np.isfinite(moves), 4 * memory, latest)
    usual = np.where(
        fitted[:, 0] > 0, 1.2 * fitted[:, 0], np.where(count > 1, near, TUNED.unknown_noise)
    )
    # A series that has long been constant is taken to stay so.
    usual = usual * ~((near < 1e-9) & (count >= 12))
    near = np.where(count > 0, near + (usual - near) * 4 / (4 + count**2), usual)
    lag = max(cycle if rhythm.has_weekdays else 1, 1)
    far = mean_size(values - lagged(values, lag, np.nan), memory) if lag > 1 else near
    typical = fitted[:, 1] / fitted[:, 0]
    growth = np.log(np.clip(filled(filled(far / near, typical), 1), 1, lag))
    distances = np.log(panel.distances(queries))
    reach = np.minimum(distances / np.log(6 * max(lag, 3)), 1)
    near[~(near > 1e-9)] = 0
    turbulence = np.log(np.clip(recent / near, 0.25, 4))
    terms = [growth * reach, turbulence, turbulence * reach, np.log(np.clip(near, 0.02, 2)) / 2 + 1]
    grown = np.exp(growth * np.minimum(distances / np.log(max(lag, 2)), 1))
    # A change from one period to the next holds the noise of both, as far as that does not last.
    dynamics = structure.dynamics
    near *= np.sqrt((1 + dynamics.gains + dynamics.memories * (1 - dynamics.gains)) / 2)
    return near * grown * structure.noise[queries.targets], reach, terms


def _shapes(counts: Floats) -> Floats:
    """(entry, level) quantiles from (entry, bin) counts, which are shrunk toward Student's t."""
    density = (1 + (_EDGES[1:] + _EDGES[:-1]) ** 2 / 4 / 1.08**2 / TUNED.tails) ** (
        -(TUNED.tails + 1) / 2
    )
    prior = density * np.diff(_EDGES)
    shapes = _quantiles(counts + TUNED.shape_caution * prior / prior.sum(), _EDGES, LEVELS)
    # A spell in which the sizes were far too small says nothing of the tails.
    most = TUNED.widest_tails * np.abs(_quantiles(prior[None], _EDGES, LEVELS)) + 0.5
    return np.clip(shapes, -most, most)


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
