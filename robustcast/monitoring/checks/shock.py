"""The check for one extreme block, or a few extreme hours or minutes."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.core.sequential.running import Norm, RunningMean, mean
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.checks.model import ModelCheck
from robustcast.monitoring.looks import RISK, SPREAD
from robustcast.monitoring.report import Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind


@dataclass
class ShockCheck(Check):
    """Compares the log risk of the last few hours, or of the last row, with its own history.

    A few minutes hardly move that risk, so it does the same with the errors' range in each hour.
    """

    name: ClassVar = "shock"
    kind: ClassVar = Kind.SHOCK
    patience: ClassVar = 1
    passing: ClassVar = True

    recent: RunningMean = field(default_factory=RunningMean)
    usual: RunningMean = field(default_factory=RunningMean)
    norm: Norm = field(default_factory=Norm)
    worst: Norm = field(default_factory=Norm)
    ranges: Norm = field(default_factory=Norm)

    def update(self, scene: Scene) -> Findings:
        looks, per_block = scene.looks, scene.timing.per_block
        spreads = np.nan_to_num(looks.values[SPREAD], nan=1)
        risk = looks.values[RISK] / spreads**2
        recent = self.recent.update(risk, max(per_block / 4, 1), including=True)
        usual = self.usual.update(np.sqrt(recent), tuning.MEMORY.usual * per_block)
        alarms = self._high_risk(recent, usual, per_block)
        if scene.timing.periods > 1:
            alarms |= self._wide_range(looks.ranges / spreads, usual, per_block)
        return Findings(alarms[None])

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        incident, planned = scene.measured(case), scene.looks.excused[case.members, scene.look]
        message = messages.joined(
            f"Extreme forecast errors for {messages.where(incident)} {incident.details.window}.",
            messages.errors(incident.details, "in that time"),
            "A holiday or event was planned."
            if planned.any()
            else "Nothing to do unless it lasts.",
        )
        return replace(incident, message=message)

    def excused(self, scene: Scene) -> list[Case]:
        return [case for case in scene.cases if case.check == ModelCheck.name]

    def retest(self, revision: Revision, cases: list[Case]) -> list[Case]:
        series = revision.series[revision.series < len(self.recent.state)]
        if series.size:
            # Any excess in the last few hours' risk came from values that are gone.
            recent, usual = self.recent.state[series, 0, 1], self.usual.state[series, 0, 1]
            self.recent.state[series, 0, 1] = np.minimum(recent, usual**2)
        revised = (case for case in cases if np.isin(case.members, revision.series).all())
        return [case for case in revised if not _stands_out(case, revision)]

    def _high_risk(self, recent: Floats, usual: Floats, per_block: int) -> Flags:
        rules, learning = tuning.SCREENING, _learning(per_block)
        # The floor stops a lucky row from making a huge negative logarithm.
        logs = np.log(recent + np.where(usual > 0, usual**2 / per_block, np.nan))
        away, spread = self.norm.update(np.vstack([mean(logs, axis=0), logs]), *learning)
        large, deviations = away > np.log(rules.least_shock), away / spread
        # Among many series one is always extreme: a shock must stand out among those, too.
        worst = np.fmax.reduce(deviations[1:], keepdims=True).clip(max=20)
        ahead, scatter = self.worst.update(worst, *learning)
        by_chance = np.sqrt(rules.shock_deviations**2 + 2 * np.log(np.isfinite(logs).sum(axis=0)))
        bar = np.fmax(worst - ahead + rules.shock_deviations * scatter, by_chance)
        common = large[0] & (deviations[0] > rules.shock_deviations)
        return np.asarray(large[1:] & (deviations[1:] > np.where(common, 2, bar)))

    def _wide_range(self, ranges: Floats, usual: Floats, per_block: int) -> Flags:
        rules = tuning.SCREENING
        logs = np.log(ranges + np.where(usual > 0, usual / 4, np.nan))
        away, spread = self.ranges.update(logs, *_learning(per_block)[:2])
        bar = np.sqrt(rules.range_deviations**2 + 2 * np.log(np.isfinite(logs).sum(axis=0)))
        return np.asarray((away > bar * spread) & (ranges > rules.least_range * usual))


def _learning(per_block: int) -> tuple[float, int, float]:
    """A norm's memory, the looks that it needs, and its doubt. A day of hours is enough."""
    least = max(tuning.MEMORY.least, per_block)
    return tuning.MEMORY.usual * per_block, least, tuning.SCREENING.shock_doubt * (per_block - 1)


def _stands_out(case: Case, revision: Revision) -> bool:
    """Whether any look since the onset has an error large enough for a shock."""
    risk, since = revision.history.values[RISK, case.members], revision.history.keys >= case.onset
    usual = mean(risk[:, ~since], axis=1)
    return bool((risk[:, since] > tuning.SCREENING.least_shock * usual[:, None]).any())
