"""What a series' own history says of its forecast: its range, and any run still in doubt."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.combine.distribution import LEVELS, expectation, normal_scores
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.data.faults import Fault
from robustcast.forecasting.data.filters import last_set, trailing_count, trailing_max
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.tuning import CALIBRATING, DOUBTS

_FINE = (np.arange(400) + 0.5) / 400


def limited(
    panel: Panel,
    queries: Queries,
    mean: Floats,
    knots: Floats,
    bounds: tuple[float, float],
    exact: Flags,
) -> tuple[Floats, Floats]:
    """Clip forecasts to the user's bounds, and to what the series' history makes believable.

    A series that has not been negative stays so, a counter does not fall, and no quantile is
    many times the largest value.

    `mean` is (row, series) and `knots` (level, row, series). The mean follows the quantiles,
    except where it is `exact`.
    """
    latest, values = queries.latest, panel.values * panel.factors
    largest = trailing_max(np.abs(values), panel.reach)[latest]
    middle = np.abs(knots[len(LEVELS) // 2])
    most = np.fmax(CALIBRATING.most_times_largest * largest, 2 * middle)
    beyond = (1.0 + (np.abs(LEVELS - 0.5) > 0.48))[:, None, None]
    low, high = np.maximum(panel.floors(queries), bounds[0]), bounds[1]
    moves = np.diff(values, axis=0, prepend=np.nan)
    counter = trailing_count(moves < 0, panel.reach, latest) == 0
    if counter.any():
        counter &= trailing_count(moves > 0, panel.reach, latest) >= DOUBTS.counter
        last = np.take_along_axis(values, panel.last_value_at[latest], axis=0)
        low = np.where(counter, np.maximum(low, last), low)
    clipped = np.clip(np.clip(knots, -most * beyond, most * beyond), low, high)
    if panel.kind is not Kind.SPARSE:
        mean = np.where(exact, mean, mean + expectation(clipped - knots))
    mean = np.clip(mean, low, high)
    runs = queries.origins[1:] == queries.origins[:-1]
    for row in np.flatnonzero(runs & counter[1:].any(axis=1)) + 1:
        for part in (mean, clipped):
            rising = np.maximum(part[..., row, :], part[..., row - 1, :])
            part[..., row, :] = np.where(counter[row], rising, part[..., row, :])
    return mean, clipped


def is_whole(panel: Panel, queries: Queries) -> Flags:
    return np.asarray(trailing_count(panel.observed % 1 > 0, panel.reach, queries.latest) == 0)


@dataclass(frozen=True)
class Runs:
    """The runs that end at each origin and may be faults. Arrays are (row, series)."""

    blocks: Floats
    """How long each has lasted; 0 where there is none."""
    values: Floats
    """The run's value; for a jump of unit, the mean of its last few."""
    jumps: Flags
    """The run is a jump of unit, and not one value repeated."""

    @classmethod
    def of(cls, panel: Panel, queries: Queries) -> "Runs | None":
        jumped = panel.faults[0] == Fault.UNIT_JUMP
        if not (panel.withheld.any() or jumped.any()):
            return None
        observed, day = panel.observed, panel.rhythm.per_block
        ends = last_set(np.isfinite(observed))[queries.latest]

        def at(array: Any, positions: Integers) -> Any:
            return np.take_along_axis(array, np.maximum(positions, 0), axis=0)

        goes_on = (np.diff(observed, axis=0, prepend=np.nan) == 0) | (
            jumped & np.roll(jumped, 1, 0)
        )
        starts, is_jump = at(last_set(~goes_on), ends), at(jumped, ends)
        doubted = (at(last_set(panel.withheld), ends) >= np.maximum(starts, 1)) | is_jump
        blocks = np.where(doubted, (ends - starts + 1) / day, 0)
        blocks[blocks > 2 * DOUBTS.longest_closure] = 0
        sums = np.nancumsum(np.where(jumped, observed, 0), axis=0)
        count = np.minimum(ends - starts + 1, 3 * day)
        recent = (at(sums, ends) - at(sums, ends - count)) / count
        return cls(blocks, np.where(is_jump, recent, at(observed, ends)), is_jump)

    @property
    def believed(self) -> Flags:
        return self.blocks >= DOUBTS.blocks

    def mixed(self, origins: Integers, mean: Floats, knots: Floats) -> tuple[Floats, Floats]:
        """A band that holds both readings, around the one that is believed."""
        cells = (self.blocks > 0) & np.isfinite(mean)
        if not cells.any():
            return mean, knots
        _, groups = np.unique(origins, return_inverse=True)
        sums = np.zeros((groups.max() + 1, mean.shape[1]))
        np.add.at(sums, groups, np.nan_to_num(mean))
        level = (sums / np.bincount(groups)[:, None])[groups][cells]
        blocks, believed, value = self.blocks[cells], self.believed[cells], self.values[cells]
        own = _finely(knots[:, cells])
        scalable = self.jumps[cells] & (level * value > 0)
        ratio = np.divide(value, level, out=np.ones(len(value)), where=scalable)
        other = np.where(scalable, own * ratio, value)
        unlikely, possible = DOUBTS.shares
        share = np.where((blocks > 1) & (blocks < 2 * DOUBTS.blocks), possible, unlikely)
        share = np.where(believed, 1 - share * (blocks <= DOUBTS.forgotten), share)
        values = np.vstack([own, other])
        order = values.argsort(axis=0, kind="stable")
        below = np.where(order < len(own), 1 - share, share).cumsum(axis=0) / len(own)
        places = np.array([(below < level).sum(axis=0) for level in LEVELS.clip(1e-3, 1 - 1e-3)])
        mean, knots = mean.copy(), knots.copy()
        knots[:, cells] = np.take_along_axis(np.take_along_axis(values, order, 0), places, 0)
        mean[cells] = np.where(
            believed, np.where(scalable, mean[cells] * ratio, value), mean[cells]
        )
        return mean, knots


def _finely(knots: Floats) -> Floats:
    """(level, cell) quantiles at evenly spaced levels."""
    places = np.interp(normal_scores(_FINE), normal_scores(LEVELS), range(len(LEVELS)))
    lower = places.astype(np.int64)
    return np.asarray(knots[lower] + (places - lower)[:, None] * (knots[lower + 1] - knots[lower]))
