"""Each series' moments: the products of its columns, once its slowly moving level is taken out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, kernel
from robustcast.forecasting.data.filters import decayed_mean, filled, lagged
from robustcast.forecasting.stable.terms import Design
from robustcast.forecasting.tuning import STABLE


@dataclass(frozen=True)
class Dynamics:
    """How what the model leaves behaves: a level that wanders, and noise that carries over.

    Arrays are (series,).
    """

    half_lives: Floats
    """Of the best running mean for the level, in periods."""
    memories: Floats
    """The share of a departure from that level which is left one period later."""

    def __getitem__(self, series: Integers | slice) -> "Dynamics":
        return Dynamics(self.half_lives[series], self.memories[series])

    @property
    def gains(self) -> Floats:
        """The share of a surprise that goes into the level."""
        return np.asarray(1 - 0.5 ** (1 / self.half_lives))

    @classmethod
    def still(cls, count: int) -> "Dynamics":
        """A fixed level and independent noise, as least squares assumes."""
        return cls(np.full(count, np.inf), np.zeros(count))

    @classmethod
    def of(cls, residuals: Floats, per_block: int) -> tuple["Dynamics", Floats, Floats]:
        """Those that forecast (period, series) residuals best, one period ahead.

        Also gives each residual's departure from the level before it, and that forecast's error.
        """
        count = residuals.shape[1]
        best, least = cls(np.zeros(count), np.zeros(count)), np.full(count, np.inf)
        departures = np.empty(residuals.shape)
        for rank, blocks in enumerate(STABLE.level_half_lives):
            gaps = residuals - lagged(decayed_mean(residuals, blocks * per_block), 1, np.nan)
            present = np.isfinite(gaps)
            tame, rows = np.where(present, gaps, 0), np.maximum(present.sum(axis=0), 1)
            limit = STABLE.wild * np.abs(tame).sum(axis=0) / rows
            np.clip(tame, -limit, limit, out=tame)
            squares = np.einsum("ps,ps->s", tame, tame) + 1e-300
            # A short history shows some carry-over by chance.
            memory = np.einsum("ps,ps->s", tame[1:], tame[:-1]) / squares
            memory = np.clip(memory - 1 / rows / np.maximum(memory, 1e-9), 0, 0.99)
            loss = np.log(squares / rows * (1 - memory**2)) + 2 * rank / rows
            better = loss < least
            least[better], departures[:, better] = loss[better], gaps[:, better]
            best.half_lives[better], best.memories[better] = blocks * per_block, memory[better]
        return best, departures, departures - best.memories * filled(lagged(departures, 1, 0), 0)


@dataclass(frozen=True)
class Rows:
    """What moments are taken of. Arrays are (period, series)."""

    design: Design
    targets: Floats
    """(period, series, target)"""
    precisions: Floats
    """How exactly each row shows the level, beside a usual row's 1. Zero leaves it out."""
    weights: Floats

    def products(
        self, dynamics: Dynamics, series: Integers, cuts: Integers | None = None
    ) -> Floats:
        """(series, part, column, column) for some series, with the targets as the last columns.

        Each column is first reduced to what `dynamics` cannot foresee of it, so that least squares
        on the result is generalised least squares. `cuts` are the periods that end each part.
        """
        design, gains = self.design, dynamics.gains
        cuts = np.array([len(self.weights)]) if cuts is None else cuts
        places = np.flatnonzero(design.is_shared), np.flatnonzero(~design.is_shared)
        precisions, weights = (
            np.ascontiguousarray(part[:, series].T) for part in (self.precisions, self.weights)
        )
        return _products(
            (np.ascontiguousarray(design.shared.T), design.own, *places),
            series,
            np.ascontiguousarray(self.targets[:, series].swapaxes(0, 1)),
            precisions,
            weights,
            (gains**2 / (1 - gains))[series],
            dynamics.memories[series],
            cuts,
        )


@kernel
def _products(
    design: tuple[Floats, NDArray[np.float32], Integers, Integers],
    series: Integers,
    targets: Floats,
    precisions: Floats,
    weights: Floats,
    wanders: Floats,
    memories: Floats,
    cuts: Integers,
) -> Floats:
    """Runs one Kalman filter for the level over all columns at once, and sums its surprises."""
    shared, own, shared_at, own_at = design
    first_target = len(shared_at) + len(own_at)
    width = first_target + targets.shape[2]
    products = np.zeros((len(series), len(cuts), width, width))
    rows, row = np.empty((shared.shape[1], width)), np.empty(width)
    levels, before = np.empty(width), np.empty(width)
    for position in range(len(series)):
        doubt, last, start = -1.0, -1, 0
        for part in range(len(cuts)):
            count = 0
            for period in range(start, cuts[part]):
                if not precisions[position, period] > 0:
                    continue
                for k in range(len(shared_at)):
                    row[shared_at[k]] = shared[k, period]
                for k in range(len(own_at)):
                    row[own_at[k]] = own[k, series[position], period]
                for k in range(targets.shape[2]):
                    row[first_target + k] = targets[position, period, k]
                noise, gap, last = 1 / precisions[position, period], period - last, period
                if doubt < 0:
                    doubt = noise
                    for k in range(width):
                        levels[k], before[k] = row[k], 0.0
                    continue
                doubt += wanders[position] * gap
                gain, memory = doubt / (doubt + noise), memories[position]
                carry = memory if gap == 1 else memory**gap
                share = (1 - memory**2) / (1 - carry**2) / (doubt + noise)
                root, doubt = np.sqrt(weights[position, period] * share), doubt * (1 - gain)
                out = rows[count]
                for k in range(width):
                    surprise = row[k] - levels[k]
                    out[k] = root * (surprise - carry * before[k])
                    levels[k], before[k] = levels[k] + gain * surprise, surprise
                count += 1
            start = cuts[part]
            if count:
                np.dot(rows[:count].T, rows[:count], products[position, part])
    return products
