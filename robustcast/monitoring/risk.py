"""Conditional risk: its rolling figures, and the tests for a lasting rise and for a shock."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.monitoring.cusum import Alarms, Cusum, Rule
from robustcast.monitoring.rolling import (
    LEAST_REFERENCE,
    WINDOW,
    Running,
    blank,
    block_mean,
    grown,
    rolling_quantiles,
    series_mean,
)
from robustcast.monitoring.settings import MonitorSettings

_QUANTILES = {"q50": 0.5, "q90": 0.9, "q95": 0.95, "q99": 0.99}
_RISKS = ("risk", *_QUANTILES)
FIGURES = (
    *_RISKS,
    *(f"unanchored_{name}" for name in _RISKS),
    "coverage_80",
    "coverage_95",
    "shift",
)
_LEAST_RISE = 2.0
_SHOCK_DEVIATIONS = 2.75
_LEAST_SHOCK = 3.0


@dataclass(frozen=True)
class Tracked:
    """The stream comes first here, and then the series."""

    columns: dict[str, Floats]
    """(1 + series, block) figures, by their names in `Report.risk`."""
    history: NDArray[np.float32]
    """(series, block) risk, with the `WINDOW` blocks before these."""
    over_limit: Flags
    """(series, block)."""


@dataclass
class RiskTracker:
    """The figures that dashboards show, in the user's units."""

    recent: NDArray[np.float32] = field(default_factory=blank(np.float32))
    coverage: Running = field(default_factory=lambda: Running(WINDOW))
    present_shift: Running = field(default_factory=lambda: Running(7))
    usual_shift: Running = field(default_factory=lambda: Running(365, cap=20))

    def update(
        self, errors: Floats, covered: Floats, residual: Floats, settings: MonitorSettings
    ) -> Tracked:
        """`errors` are the model's and then gamma = 1's; `covered` is for 80% and then 95%."""
        rows = (~np.isnan(errors[0])).sum(axis=-1)
        risks = _with_stream(block_mean(errors**2), rows)
        shape = (*risks.shape[:2], WINDOW)
        history = np.concatenate([grown(self.recent, shape, np.nan), risks], -1, dtype=np.float32)
        self.recent = history[..., -WINDOW:].copy()
        levels = np.array([*_QUANTILES.values(), settings.risk_quantile])
        own = rolling_quantiles(history[0], levels)
        unanchored = rolling_quantiles(history[1], levels[:-1])
        coverage = self.coverage.after(_with_stream(block_mean(covered), rows))
        # Anchor regression with gamma guards against block means of the residual whose square is
        # up to gamma times what it was in training.
        offset = block_mean(residual) ** 2
        shift = self.present_shift.after(offset / self.usual_shift.before(offset))
        shift = np.vstack([series_mean(shift), shift])
        figures = (risks[0], *own[:-1], risks[1], *unanchored, *coverage, shift)
        columns = dict(zip(FIGURES, figures, strict=True))
        columns["rows"] = np.vstack([rows.sum(axis=0), rows])
        over = np.zeros(rows.shape, bool)
        if settings.risk_limit is not None:
            known = np.cumsum(~np.isnan(history[0, 1:]), axis=-1)
            # A quantile that rests on a few blocks is only the worst of them.
            enough = known[:, WINDOW:] - known[:, :-WINDOW] >= 2 * LEAST_REFERENCE
            over = enough & (own[-1, 1:] > settings.risk_limit)
        return Tracked(columns, history[0, 1:], over)


def _with_stream(means: Floats, rows: Integers) -> Floats:
    """Put the mean over every row of every series before the series' own."""
    weights = np.where(np.isnan(means), 0, rows)
    stream = np.where(weights, means * weights, 0).sum(axis=1) / weights.sum(axis=1)
    return np.concatenate([stream[:, None], means], axis=1)


@dataclass
class RiskTests:
    """Tests on log block risk, whose spread is about even whatever the volatility."""

    usual: Running = field(default_factory=lambda: Running(cap=10))
    rise: Cusum = field(default_factory=Cusum)
    centre: Running = field(default_factory=Running)
    variance: Running = field(default_factory=lambda: Running(cap=9, least=LEAST_REFERENCE))
    worst_centre: Running = field(default_factory=Running)
    worst_variance: Running = field(default_factory=lambda: Running(cap=9, least=LEAST_REFERENCE))

    def update(
        self, residual: Floats, error: Floats, excused: Flags, run_length: float
    ) -> tuple[Alarms, Flags]:
        """Alarms for a lasting rise, and (series, block) shocks.

        A rise only matters if the published forecast's `error` shows it too. `excused` blocks can
        be shocks, but are no evidence of a rise.
        """
        risks = block_mean(np.stack([residual, error]) ** 2)
        # The floor stops a few lucky rows from making a huge negative logarithm.
        logs = np.log(risks / self.usual.before(risks) + 0.5 / (~np.isnan(residual)).sum(axis=-1))
        logs[np.isinf(logs)] = np.nan
        scores = np.where(excused, np.nan, logs[:1])
        rule = Rule(run_length, 0.75, np.log(_LEAST_RISE), 0.2, two_sided=False)
        return self.rise.update(scores, logs.min(axis=0, keepdims=True), rule), self._shocks(
            logs[0]
        )

    def _shocks(self, logs: Floats) -> Flags:
        logs = np.vstack([series_mean(logs), logs])
        surprise = logs - self.centre.before(logs)
        deviations = surprise / np.sqrt(self.variance.before(surprise**2))
        # Among many series some block is always extreme: it must stand out among those, too.
        worst = np.fmax.reduce(deviations[1:], axis=0, keepdims=True).clip(max=20)
        centre = self.worst_centre.before(worst)
        bar = centre + _SHOCK_DEVIATIONS * np.sqrt(
            self.worst_variance.before((worst - centre) ** 2)
        )
        by_chance = np.sqrt(_SHOCK_DEVIATIONS**2 + 2 * np.log(np.isfinite(logs[1:]).sum(axis=0)))
        large = surprise > np.log(_LEAST_SHOCK)
        common = large[0] & (deviations[0] > _SHOCK_DEVIATIONS)
        shocks: Flags = large[1:] & (deviations[1:] > np.where(common, 2, np.fmax(bar, by_chance)))
        return shocks
