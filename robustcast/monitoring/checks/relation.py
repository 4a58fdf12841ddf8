"""The checks on the model: has the target's relation changed, and have the errors grown?"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.change import ALARM, ChangeTest, Evidence
from robustcast.core.sequential.reference import RegressionRows
from robustcast.core.sequential.rule import Rule
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.looks import RISK, SPREAD, Looks, Timing, Window
from robustcast.monitoring.settings import MonitorSettings


def rule_for(per_block: int, daily: Rule, hourly: Rule) -> Rule:
    """The rule for blocks of so many looks: between the two on a log scale."""
    share = min(math.log(per_block, 24), 1)
    return Rule(*(a ** (1 - share) * b**share for a, b in zip(daily, hourly, strict=True)))


@dataclass
class RelationCheck:
    """Tests the level, the pattern and each slope against the monitor's own reference model."""

    test: ChangeTest = field(default_factory=ChangeTest)

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings:
        """Alarms are `SURGE` or `ALARM`. One of the pool counts for every series that reported."""
        found = self._run(looks.timing, looks.keys, looks.values, settings, alone=False)
        states, ages = found.states.T, found.ages.T
        pooled = (states[:, -1:] == ALARM) & looks.present[0]
        alarms = np.where(pooled, np.int8(ALARM), states[:, :-1])
        ages = np.where(pooled, ages[:, -1:], ages[:, :-1])
        return Findings(Family.MODEL, alarms, ages, found.strength.T, isinstance(self, RiskCheck))

    def replay(
        self, timing: Timing, history: Window, series: Integers, settings: MonitorSettings
    ) -> Integers:
        """Test some series afresh on their history. Returns the look of each one's last alarm."""
        self.test.forget(series)
        found = self._run(timing, history.keys, history.values, settings, alone=True)
        alarmed = (found.states[:, series] == ALARM).any(axis=2).T
        return np.asarray(np.where(alarmed, history.keys, history.keys[0] - 1).max(axis=1))

    def _run(
        self,
        timing: Timing,
        keys: Integers,
        values: NDArray[Any],
        settings: MonitorSettings,
        alone: bool,
    ) -> Evidence:
        rows, daily, hourly = self._design(timing, keys, values)
        rule, run_length = rule_for(timing.per_block, daily, hourly), settings.false_page_every
        # Weeks and months are few, and a lower threshold still keeps well within their budget.
        run_length /= 1 if "weekly" in timing.cycles else 2
        return self.test.update(rows, timing.per_block, rule, run_length, alone=alone)

    def _design(
        self, timing: Timing, keys: Integers, values: NDArray[Any]
    ) -> tuple[RegressionRows, Rule, Rule]:
        return timing.relation(keys, values), tuning.RELATION_DAILY, tuning.RELATION_HOURLY


@dataclass
class RiskCheck(RelationCheck):
    """The same test on the square root of the forecast's absolute error, which is about normal."""

    def _design(
        self, timing: Timing, keys: Integers, values: NDArray[Any]
    ) -> tuple[RegressionRows, Rule, Rule]:
        # The offset keeps whole numbers from being taken for counts.
        size = (values[RISK] / values[SPREAD] ** 2) ** 0.25 * np.pi
        rows = timing.rows(keys, np.stack([size, 0 * size]), 1 + 0 * size)
        if "weekly" not in timing.cycles:
            # A year's cycle comes round too seldom for the noise at each place to be learnt.
            rows = rows._replace(places=rows.places[:, :1].copy(), lengths=rows.lengths[:1])
        return rows, tuning.RISK_DAILY, tuning.RISK_HOURLY
