"""Prepares looks for the checks: the scale of their noise, and which of them are no evidence."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, kernel
from robustcast.core.sequential.running import RunningMean, blank, grown, learning_rate
from robustcast.forecasting.log import Fault
from robustcast.monitoring import tuning
from robustcast.monitoring.looks import ACTUAL, INPUTS, RISK, SPREAD, STEADY

_RUN = np.dtype([(name, "f4") for name in ("last", "length", "fault", "count", "share", "shut")])
_STUCK = int(Fault.STUCK)


@dataclass
class Screen:
    planned: RunningMean = field(default_factory=RunningMean)
    sizes: RunningMean = field(default_factory=RunningMean)
    moments: RunningMean = field(default_factory=RunningMean)
    categories: RunningMean = field(default_factory=RunningMean)
    runs: NDArray[np.void] = field(default_factory=blank(_RUN))

    def update(
        self,
        values: NDArray[np.float32],
        faults: NDArray[np.int8],
        planned: Flags,
        categorical: list[bool],
        per_block: int,
    ) -> NDArray[np.int16]:
        """Complete the `values` and `faults` of some looks in place, and return `Looks.repeats`."""
        repeats, rules = np.zeros(faults.shape, np.int16), tuning.SCREENING
        if not values.size:
            return repeats
        memory, doubted = tuning.MEMORY.usual * per_block, np.zeros(faults.shape, bool)
        self.runs = grown(self.runs, faults.shape[:2])
        limits = rules.rare_repeats, rules.doubted_looks, rules.retirement * per_block
        _follow_runs(
            values[[ACTUAL, *range(INPUTS, len(values))]],
            faults,
            self.runs,
            limits,
            repeats,
            doubted,
        )
        share = self.planned.update(np.where(np.isnan(values[ACTUAL]), np.nan, planned), memory)
        left_out = planned & ~(share > rules.usually_planned) | doubted[0] | faults.any(axis=0)
        values[SPREAD, left_out] = np.nan
        values[SPREAD] *= self._spreads(values[STEADY], values[RISK] * values[SPREAD], memory)
        if any(categorical):
            values[INPUTS:][categorical] = self._effects(values, categorical, memory)
        return repeats

    def _spreads(self, forecast: NDArray[Any], risk: NDArray[Any], memory: int) -> Floats:
        """The forecast's relative size, to the power with which errors have grown with it."""
        size, signed = self.sizes.update(
            np.stack([np.abs(forecast), forecast]), 3 * memory, including=True
        )
        # A series that takes both signs has no size for its noise to grow with.
        x = np.log(np.where(np.abs(signed) > 0.9 * size, np.abs(forecast) / size, 1) + 0.1)
        y = np.log(np.where(risk > 0, risk, np.nan)) / 2
        terms = np.stack([x + 0 * y, y, x * x + 0 * y, x * y])
        mean_x, mean_y, square, product = self.moments.update(terms, memory, least=30)
        variance, covariance = square - mean_x**2, product - mean_x * mean_y
        # The slope is shrunk to zero where the forecast varies too little to show it.
        power = np.nan_to_num(covariance / (variance + 0.02))
        return np.asarray(np.exp(x * power.clip(0, tuning.SCREENING.steepest_spread)))

    def _effects(self, values: NDArray[np.float32], categorical: list[bool], memory: int) -> Floats:
        """Each category as a number: the target's running mean under it, less that under all."""
        codes = np.vstack([0 * values[None, ACTUAL], values[INPUTS:][categorical]])
        target = values[ACTUAL] + 0 * values[SPREAD] * codes
        groups = np.nan_to_num(codes).astype(np.int64)
        means = self.categories.update(target, 2 * memory, least=3, groups=groups)
        return np.asarray(np.nan_to_num(means[1:] - means[0]) + 0 * codes[1:])


@kernel
def _follow_runs(
    values: NDArray[np.float32],
    faults: NDArray[np.int8],
    runs: Any,
    limits: tuple[float, int, int],
    repeats: NDArray[np.int16],
    doubted: Flags,
) -> None:
    """Count repeats. A stuck value stays faulty while it lasts, whatever the log says."""
    rare, longest_doubt, longest_fault = limits
    for column, series in np.ndindex(runs.shape):
        run = runs[column, series]
        for look in range(values.shape[2]):
            value, fault = values[column, series, look], faults[column, series, look]
            if np.isnan(value) and fault != _STUCK:
                continue
            same = run.count > 0 and (np.isnan(value) or value == run.last) and fault in (0, _STUCK)
            run.length, run.last = (run.length + 1) * same, run.last if same else value
            run.fault = _STUCK * (fault == _STUCK or (run.fault and 0 < run.length < longest_fault))
            faults[column, series, look] = fault or run.fault
            repeats[column, series, look] = min(run.length, longest_fault)
            doubted[column, series, look] = run.share < rare and 0 < run.length < longest_doubt
            # A series that has not yet opened, or has closed, says nothing of how it runs.
            run.shut = value == 0 and (not run.count or run.fault or (run.shut and same))
            if run.shut:
                doubted[column, series, look] = True
                run.count = max(run.count, 1)
                continue
            run.count += 1
            if not doubted[column, series, look] or run.length == 1:
                run.share += (same - run.share) * learning_rate(run.count, 100.0)
