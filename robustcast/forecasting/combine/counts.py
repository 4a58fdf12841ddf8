"""Quantiles around a forecast mean, for series that are often zero.

Demand is zero with the chance exp(-k mean), as it is when orders arrive at random, and otherwise
has a gamma distribution. The variance is a multiple of the mean. Both k and that multiple start
from each series' history, and are corrected by its forward errors.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.combine.calibration import Calibrated, Calibration
from robustcast.forecasting.combine.combiner import Blend
from robustcast.forecasting.combine.distribution import LEVELS, normal_scores
from robustcast.forecasting.combine.tracking import tracked_ratios
from robustcast.forecasting.data.filters import decayed_mean, filled
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.training.timeline import Timeline, widened
from robustcast.forecasting.tuning import SPARSE as TUNED


@dataclass(frozen=True)
class CalibratedCounts(Calibrated):
    """`size` has one line: the standard deviation."""

    chance: Floats
    """Of a value above zero."""
    least: Floats
    """The least such value: 1 for whole numbers, and otherwise 0."""


@dataclass
class CountCalibration(Calibration):
    trackers: Floats = field(default_factory=lambda: np.zeros((2, 3, 0)))
    ratios: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((3, 0))))
    order_trackers: Floats = field(default_factory=lambda: np.zeros((2, 1, 0)))
    orders: Timeline = field(default_factory=lambda: Timeline.of(np.zeros((1, 0))))
    """(entry, 1, series): how many more orders came than the history's k implied."""

    def frozen(self) -> Self:
        return replace(super().frozen(), order_trackers=self.order_trackers[..., :0])

    def replay(
        self,
        panel: Panel,
        queries: Queries,
        blocks: Blocks,
        blend: Blend,
        actual: Floats,
        drift: Floats,
    ) -> Calibrated:
        values, rhythm, rows, count = (
            panel.regimes.values,
            panel.rhythm,
            blocks.rows,
            len(panel.series),
        )
        life, origins = (
            TUNED.half_lives[rhythm.pace][-1] * rhythm.per_block,
            queries.origins + panel.start,
        )
        usual, square, busy, fractions = (
            decayed_mean(part, life)[queries.latest]
            for part in (
                values,
                values**2,
                np.sign(values),
                np.sign(values % 1),
            )
        )
        mean, whole = np.maximum(blend.centre, 0), ~(fractions > 0)
        # With no sale yet, orders are taken to be single.
        rate = filled(-np.log1p(-np.minimum(busy, 0.97)) / usual, 1)
        dispersion = np.fmax(filled(square / usual - usual, 1), 0.5 / rate)
        structure, weights = panel.structure, blocks.weights[:, None] / rhythm.per_block / 2
        doubt = (structure.doubt + structure.novelty + structure.unplanned)[queries.targets]
        dispersion += mean * np.minimum(doubt + drift * blend.coldness, 2)
        reach = np.minimum(np.log(queries.steps)[:, None] / np.log(36), 1)
        if len(blocks):
            decays, offsets = np.full(3, 0.5 ** (rhythm.per_block / life)), blocks.offsets
            orders = rate[rows] * mean[rows]
            # The expected number of orders, given whether there were any.
            came = np.sign(actual) * (orders + 1e-9) / -np.expm1(-orders - 1e-9)
            squares = np.minimum(
                (actual - mean[rows]) ** 2 / dispersion[rows], 50 * (mean[rows] + 1 / rate[rows])
            )
            self.order_trackers = widened(self.order_trackers, count)
            self.trackers = widened(self.trackers, count)
            priors = TUNED.prior_dispersion * np.array([1.0, 5, 5])
            more = tracked_ratios(
                came, orders, weights, offsets, decays, priors, self.order_trackers
            )
            basis = np.hstack([weights, 2 * weights * (1 - reach[rows]), 2 * weights * reach[rows]])
            tops, bottoms = squares * rate[rows], orders
            ratios = tracked_ratios(tops, bottoms, basis, offsets, decays, priors, self.trackers)
            self.orders = self.orders.extended(blocks.ends, more)
            self.ratios = self.ratios.extended(blocks.ends, ratios)
        every, near, far = 1 + self.ratios.at(origins, count).swapaxes(0, 1)
        size = np.sqrt(mean * dispersion * every * (near + (far - near) * reach))
        chance = -np.expm1(
            -mean * rate * (1 + self.orders.at(origins, count)[:, 0]) ** TUNED.order_gain
        )
        chance = np.where(whole, np.minimum(chance, mean), chance)
        errors = (actual - mean[rows]) / np.where(size[rows] > 0, size[rows], np.nan)
        return CalibratedCounts(mean, size[None], errors, np.ones(1), chance, whole.astype(float))

    def quantiles(
        self, panel: Panel, queries: Queries, calibrated: Calibrated, rows: Integers | slice
    ) -> Floats:
        from scipy.special import ndtri

        assert isinstance(calibrated, CalibratedCounts)
        mean, chance, least = (
            calibrated.centre[rows],
            calibrated.chance[rows],
            calibrated.least[rows],
        )
        # Whole numbers are a gamma from one half upward, rounded.
        start, lot = least / 2, mean / chance
        variance = (calibrated.size[0, rows] ** 2 + mean**2) / chance - lot**2
        ninth = np.clip(variance / (lot - start) ** 2, 0.02, 3) / 9
        knots = np.zeros((len(LEVELS), *mean.shape)) + 0 * mean
        for knot, level in zip(knots, LEVELS, strict=True):
            cells = chance > 1 - level
            scores = ndtri(1 - (1 - level) / chance[cells])
            # Wilson and Hilferty's cube.
            cube = np.maximum(1 - ninth[cells] + scores * np.sqrt(ninth[cells]), 0) ** 3
            knot[cells] = start[cells] * 1.0001 + (lot - start)[cells] * cube
        return _crossing_at(knots, chance, least > 0)


def _crossing_at(knots: Floats, chance: Floats, whole: Flags) -> Floats:
    """Between the last knot of zero and the next, whole numbers must pass a half at `chance`."""
    from scipy.special import ndtri

    scores, upper = normal_scores(LEVELS), (knots <= 0).sum(axis=0)
    cells = whole & (upper > 0) & (upper < len(LEVELS))
    rows, series = np.nonzero(cells)
    upper, crossing = upper[cells], -ndtri(chance[cells])
    share = ((crossing - scores[upper - 1]) / (scores[upper] - scores[upper - 1])).clip(0, 0.9999)
    high = knots[upper, rows, series]
    knots[upper - 1, rows, series] = np.maximum((0.5 - share * high) / (1 - share), 0)
    knots[upper, rows, series] = np.minimum(high, 0.5 / np.maximum(share, 1e-9))
    return knots
