"""The checks for events that page nobody: one extreme block, and inputs outside their range."""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.sequential.running import RunningMean, mean
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.looks import INPUTS, RISK, SPREAD, Looks
from robustcast.monitoring.settings import MonitorSettings


@dataclass
class _Norm:
    """The running mean and standard deviation of some values."""

    centre: RunningMean = field(default_factory=RunningMean)
    variance: RunningMean = field(default_factory=RunningMean)

    def update(self, values: Floats, per_block: int) -> tuple[Floats, Floats]:
        """Each value less the mean before it, and the standard deviation before it."""
        memory, least = tuning.MEMORY.usual * per_block, tuning.MEMORY.least * per_block
        away = values - self.centre.update(values, memory)
        return away, np.sqrt(self.variance.update(away**2, memory, least=least))


@dataclass
class ShockCheck:
    """Compares the log risk of the last few hours, or of the last row, with its own history."""

    recent: RunningMean = field(default_factory=RunningMean)
    usual: RunningMean = field(default_factory=RunningMean)
    norm: _Norm = field(default_factory=_Norm)
    worst: _Norm = field(default_factory=_Norm)

    def forget(self, series: Integers) -> None:
        """Drop any excess in the last few hours' risk, whose values have been revised."""
        series = series[series < len(self.recent.state)]
        if series.size:
            recent, usual = self.recent.state[series, 0, 1], self.usual.state[series, 0, 1]
            self.recent.state[series, 0, 1] = np.minimum(recent, usual**2)

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        per_block, rules = looks.timing.per_block, tuning.SCREENING
        risk = looks.values[RISK] / np.nan_to_num(looks.values[SPREAD], nan=1) ** 2
        recent = self.recent.update(risk, max(per_block / 4, 1), including=True)
        # The floor stops a lucky row from making a huge negative logarithm.
        floor = self.usual.update(np.sqrt(recent), tuning.MEMORY.usual * per_block) ** 2 / per_block
        logs = np.log(recent + floor + 0 * np.log(floor))
        away, spread = self.norm.update(np.vstack([mean(logs, axis=0), logs]), per_block)
        large, deviations = away > np.log(rules.least_shock), away / spread
        # Among many series one is always extreme: a shock must stand out among those, too.
        worst = np.fmax.reduce(deviations[1:], keepdims=True).clip(max=20)
        ahead, usual = self.worst.update(worst, per_block)
        by_chance = np.sqrt(rules.shock_deviations**2 + 2 * np.log(np.isfinite(logs).sum(axis=0)))
        bar = np.fmax(worst - ahead + rules.shock_deviations * usual, by_chance)
        common = large[0] & (deviations[0] > rules.shock_deviations)
        return Findings(
            Family.SHOCK, (large[1:] & (deviations[1:] > np.where(common, 2, bar)))[None]
        )


@dataclass
class ShiftCheck:
    """Compares each input's mean over the last week with its usual range."""

    inputs: _Norm = field(default_factory=_Norm)
    recent: RunningMean = field(default_factory=RunningMean)
    wandering: RunningMean = field(default_factory=RunningMean)

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        per_block, least = looks.timing.per_block, tuning.SCREENING.least_shift
        away, spread = self.inputs.update(looks.values[INPUTS:].astype(float), per_block)
        moved = np.abs(
            self.recent.update((away / spread).clip(-4, 4), 5 * per_block, including=True)
        )
        memory, young = tuning.MEMORY.usual * per_block, 2 * tuning.MEMORY.least * per_block
        usual = self.wandering.update(moved.clip(max=least) ** 2, memory, least=young)
        # Among many inputs and series, one is always far out.
        tests = np.isfinite(moved).sum(axis=(0, 1))
        bar = np.maximum(least, np.sqrt(2 * usual * np.log(20 * tests)))
        return Findings(Family.SHIFT, moved > bar, np.broadcast_to(4 * per_block, moved.shape))
