"""What has plainly changed since the stable model's long memory: a day's pattern, or an effect.

A change is taken out of what candidates read, and added to what they forecast, as an effect is. So
all of them follow it at once. Each is judged from earlier periods only, on the series' link.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.filters import (
    decayed_mean,
    filled,
    lagged,
    memory,
    trailing_count,
    trailing_mean,
)
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable.links import LOG
from robustcast.forecasting.stable.model import Structure
from robustcast.forecasting.tuning import CHANGES, STABLE


@dataclass(frozen=True)
class Changes:
    calendar: Calendar
    patterns: Floats | None
    """(block, working day or weekend, time of day, series), as known before each block."""
    effects: dict[int, tuple[Floats, Floats]]
    """By covariate: its fitted effect, and the share of it to add after each period."""

    @classmethod
    def of(
        cls, raw: RawPanel, target: Floats, structure: Structure, settings: ModelSettings
    ) -> "Changes":
        """`target` is (period, series), without the zeros of closed periods."""
        known = [k for k, covariate in enumerate(raw.covariates) if covariate.known]
        # A gamma above 1 biases effects on purpose.
        if len(known) > STABLE.few_covariates or (settings.gamma or 0) > 1:
            known = []
        if structure.stable.kind is Kind.SPARSE or not (known or raw.rhythm.intraday):
            return cls(raw.calendar, None, {})
        links = structure.links
        left = links.forward(np.where((links.powers == LOG) & (target <= 0), np.nan, target))
        left -= structure.seasons + structure.effects
        patterns = _patterns(left, structure, raw.calendar) if raw.rhythm.intraday else None
        effects, best = {}, np.zeros(left.shape)
        judged = [_gains(left, structure.parts[k], raw.rhythm.per_block) for k in known]
        for _, beliefs in judged:
            best = np.maximum(best, beliefs)
        for k, (gains, beliefs) in zip(known, judged, strict=True):
            # Covariates that move together show one change twice, so the plainest takes it.
            gains = np.where((beliefs == best) & (best > 0), gains * np.minimum(beliefs, 1), 0)
            if raw.covariates[k].name in settings.signs:
                gains = np.maximum(gains, -1)
            if gains.any():
                effects[k] = structure.parts[k], gains
        return cls(raw.calendar, patterns, effects)

    def __bool__(self) -> bool:
        return self.patterns is not None or bool(self.effects)

    def ahead(self, queries: Queries) -> Floats | float:
        """(row, series): the change at each target, as it is known at its origin."""
        calendar, targets = self.calendar, queries.targets
        change: Floats | float = 0.0
        if self.patterns is not None:
            blocks = calendar.block[np.minimum(queries.origins, len(calendar.block) - 1)]
            slots = calendar.slot_of_week[targets] % calendar.rhythm.per_block
            change = self.patterns[blocks, calendar.weekend[targets].astype(int), slots]
        for effect, gains in self.effects.values():
            change = change + effect[targets] * gains[queries.latest]
        return change


def _patterns(left: Floats, structure: Structure, calendar: Calendar) -> Floats | None:
    """The times of day that have lain far from the day's level on each of its last three days."""
    count, per_block = len(calendar.numbers), calendar.rhythm.per_block
    cells = calendar.block, calendar.slot_of_week % per_block
    days, bars = np.full((2, count, per_block, left.shape[1]), np.nan)
    days[cells] = left
    bars[cells] = CHANGES.pattern_bar * structure.stable.spreads[structure.entries, 1]
    bars[cells] *= structure.noise
    middles = np.isfinite(days).sum(axis=1, keepdims=True) // 2
    levels = np.take_along_axis(np.sort(days, axis=1), middles, 1)
    # A trend tilts every day, and is no pattern.
    slopes = filled(levels - lagged(levels, 1, np.nan), 0) / per_block
    days -= levels + slopes * (np.arange(per_block) - (per_block - 1) / 2)[:, None]
    weekend = np.zeros(count, bool)
    weekend[calendar.block] = calendar.weekend
    patterns = np.zeros((count, 2, *days.shape[1:]))
    for kind in (0, 1):
        alike = np.flatnonzero(weekend == kind)
        low, middle, high = np.sort([lagged(days[alike], lag, np.nan) for lag in range(3)], axis=0)
        beliefs = np.maximum(low, -high) / bars[alike] - 1
        found = np.vstack([np.zeros_like(days[:1]), filled(middle * beliefs.clip(0, 1), 0)])
        patterns[:, kind] = found[np.searchsorted(alike, np.arange(count))]
    return patterns if patterns.any() else None


def _gains(left: Floats, effect: Floats, per_block: int) -> tuple[Floats, Floats]:
    """(period, series), twice: how the moves of `left` have followed the effect's, and the belief.

    Belief begins at 0 and is whole at 1. It takes several moves that agree, so one odd promotion
    is no change. The more of the error that a change explains, the fewer it takes.
    """
    moves = left - lagged(left, 1, np.nan)
    causes = effect - lagged(effect, 1, np.nan) + 0 * moves
    half_life = max(CHANGES.effect_rows, CHANGES.effect_blocks * per_block)
    gains, beliefs = _gradual(causes, moves, half_life)
    best = np.zeros(left.shape)
    for count in CHANGES.sudden_moves:
        gain, belief = _sudden(causes, moves, count, count * max(per_block // 2, 1))
        gains = np.where((belief > best) & (belief > np.minimum(beliefs, 1)), gain, gains)
        best = np.maximum(best, belief)
    # Slight moves say little about a large effect.
    moved = decayed_mean(causes**2, half_life) * half_life
    shown = filled(moved / (moved + CHANGES.slight * effect**2), 0)
    return gains * shown, np.maximum(beliefs, best)


def _gradual(causes: Floats, moves: Floats, half_life: float) -> tuple[Floats, Floats]:
    """By the signs of many moves."""
    product, square, spread, agreement = (
        decayed_mean(part, half_life)
        for part in (causes * moves, causes**2, moves**2, causes * np.sign(moves))
    )
    seen = np.cumsum(np.isfinite(moves), axis=0)
    rows = np.minimum(seen - lagged(seen, memory(half_life), 0), 2.5 * half_life)
    beliefs = np.minimum(
        np.abs(agreement) * np.sqrt(rows / square) - CHANGES.effect_bar,
        product**2 / square / spread / CHANGES.effect_share - 1,
    )
    return product / square, filled(beliefs, 0)


def _sudden(causes: Floats, moves: Floats, count: int, length: int) -> tuple[Floats, Floats]:
    """By the likelihood ratio of the last `length` periods, which are worth `count` moves."""
    product, square, spread, size = (
        trailing_mean(part, length)
        for part in (causes * moves, causes**2, moves**2, np.abs(causes))
    )
    seen = trailing_count(np.isfinite(moves), length, np.arange(len(moves))) / length
    # One promotion has two moves, which count for nothing.
    worth = np.clip(3 * (count * seen * size**2 / square - 2), 1, count)
    evidence = (1 - worth) / 2 * np.log(np.maximum(1 - product**2 / square / spread, 1e-6))
    return product / square, filled(evidence - CHANGES.sudden_bar, 0) * (square > 1e-12 * spread)
