"""The check on the model: has the target's relation changed, and have the errors grown?"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.change import ALARM, SURGE, ChangeTest, Evidence
from robustcast.core.sequential.channel import LEVEL, NEW_PATTERN, PATTERN, SLOPES
from robustcast.core.sequential.rule import Rule
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.checks.shift import ShiftCheck
from robustcast.monitoring.diagnosis.causes import Verdict, diagnose
from robustcast.monitoring.diagnosis.details import diagnosed
from robustcast.monitoring.looks import RISK, SPREAD, Timing
from robustcast.monitoring.report import Cause, Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind, MonitorSettings

_MOST_DIAGNOSED = 50


def rule_for(per_block: int, daily: Rule, hourly: Rule) -> Rule:
    """The rule for blocks of so many looks: between the two on a log scale."""
    share = min(math.log(per_block, 24), 1)
    return Rule(*(a ** (1 - share) * b**share for a, b in zip(daily, hourly, strict=True)))


@dataclass
class ModelCheck(Check):
    """Its channels are its two tests, each against a reference model of the monitor's own."""

    name: ClassVar = "model"
    kind: ClassVar = Kind.INVARIANCE_REJECTED
    patience: ClassVar = 14

    relation: ChangeTest = field(default_factory=ChangeTest)
    """Of the target."""
    errors: ChangeTest = field(default_factory=ChangeTest)
    """Of the forecast's errors."""

    def update(self, scene: Scene) -> Findings:
        looks = scene.looks
        tests = self._run(scene.timing, looks.keys, looks.values, scene.settings, alone=False)
        alarms, ages = np.stack([_alarms(test, looks.present[0]) for test in tests], axis=1)
        early = alarms.max(axis=0) == SURGE
        ages = np.where(early, np.minimum(ages, 0.7 * scene.timing.per_block), ages)
        near = np.any([np.fmax.reduce(test.strength[:, :-1], 2).T >= 0.5 for test in tests], 0)
        strength = tests[0].strength.T
        evidence: dict[str | None, NDArray[Any]] = {None: strength[LEVEL]}
        if pattern := scene.timing.pattern:
            evidence[pattern] = np.fmax(strength[PATTERN], strength[NEW_PATTERN])
        evidence |= zip(scene.columns[1:-1], strength[SLOPES:], strict=True)
        return Findings(alarms, ages, early=early, near=near, evidence=evidence)

    def open(self, scene: Scene, case: Case, found: Findings) -> Incident | None:
        alarms, verdict = found.alarms[:, case.members, scene.look], _verdict(scene, case)
        if verdict and verdict.log_odds > 0:
            case.onset = verdict.onset
        if not alarms[0].any():
            case.incident = replace(case.incident, kind=Kind.RISK_HIGH)
        proven = alarms.max() == ALARM
        matters = _matters(scene, case, verdict) if proven else _is_sure(scene, verdict)
        return _described(scene, case, verdict) if matters else None

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        return _described(scene, case, None)

    def renew(self, scene: Scene, case: Case, found: Findings) -> Incident:
        return case.incident

    def review(self, scene: Scene, case: Case, *, closing: bool) -> Incident:
        due = scene.tick - case.opened in tuning.PAGING.reviews
        verdict = _verdict(scene, case) if due or (closing and scene.timing.is_slow) else None
        # A break that was soon mended, or that no longer stands out, keeps its cause.
        if not verdict or not verdict.cause:
            return case.incident
        if verdict.cause is Cause.NOISE and case.incident.details.cause:
            return case.incident
        case.onset = verdict.onset
        return _described(scene, case, verdict)

    def retest(self, revision: Revision, cases: list[Case]) -> list[Case]:
        series, keys, values = revision.series, revision.history.keys, revision.history.values
        self.relation.forget(series)
        self.errors.forget(series)
        values = np.where(np.isin(np.arange(values.shape[1]), series)[:, None], values, np.nan)
        tests = self._run(revision.timing, keys, values, revision.settings, alone=True)
        alarmed = np.max([test.states[:, series].max(axis=2) for test in tests], axis=0) == ALARM
        return [
            case
            for case in cases
            if np.isin(case.members, series[~alarmed[keys >= case.onset].any(axis=0)]).all()
        ]

    def _run(
        self,
        timing: Timing,
        keys: Integers,
        values: NDArray[Any],
        settings: MonitorSettings,
        *,
        alone: bool,
    ) -> tuple[Evidence, Evidence]:
        # Weeks and months are few, and a lower threshold still keeps well within their budget.
        run_length, per_block = settings.false_page_every / (1 + timing.is_slow), timing.per_block
        # The offset keeps whole numbers from being taken for counts.
        size = (values[RISK] / values[SPREAD] ** 2) ** 0.25 * np.pi
        rows = timing.rows(keys, np.stack([size, 0 * size]), 1 + 0 * size)
        if timing.is_slow:
            # A year's cycle comes round too seldom for the noise at each place to be learnt.
            rows = rows._replace(places=rows.places[:, :1].copy(), lengths=rows.lengths[:1])
        one = rule_for(per_block, tuning.RELATION_DAILY, tuning.RELATION_HOURLY)
        two = rule_for(per_block, tuning.RISK_DAILY, tuning.RISK_HOURLY)
        return (
            self.relation.update(
                timing.relation(keys, values), per_block, one, run_length, alone=alone
            ),
            self.errors.update(rows, per_block, two, run_length, alone=alone),
        )


def _alarms(test: Evidence, reported: NDArray[np.bool_]) -> NDArray[np.int16]:
    """(2, series, look): the highest state of any channel, and the age of an alarm.

    An alarm of the pool counts for every series that has `reported`.
    """
    found = np.zeros((2, *test.states.shape[1::-1]), np.int16)
    looks, series, _ = cells = np.nonzero(test.states)
    np.maximum.at(found[0], (series, looks), test.states[cells])
    np.maximum.at(found[1], (series, looks), test.ages[cells])
    pooled = (found[0, -1] == ALARM) & reported
    return np.where(pooled, found[:, -1:], found[:, :-1])


def _verdict(scene: Scene, case: Case) -> Verdict | None:
    keys, values = scene.recent(case.members[:: -(-len(case.members) // _MOST_DIAGNOSED)])
    return diagnose(scene.timing, keys, values, int((keys >= case.onset).sum()), case.first_alarm)


def _described(scene: Scene, case: Case, verdict: Verdict | None) -> Incident:
    incident = scene.measured(case)
    if verdict:
        incident = diagnosed(scene, incident, case.members[:_MOST_DIAGNOSED], verdict)
    return replace(incident, message=messages.model(incident, scene.transform))


def _is_sure(scene: Scene, verdict: Verdict | None) -> bool:
    """Within a day only a slope can be told from a shock, and only if it explains the errors."""
    if not verdict or verdict.cause is not Cause.SLOPE:
        return False
    needs, tests = tuning.DIAGNOSIS, scene.known * scene.settings.false_page_every / 730
    sure = (1 - verdict.certainty) * tests <= needs.surge_doubt
    return sure and verdict.log_odds >= needs.surge_log_odds + math.log(tests)


def _matters(scene: Scene, case: Case, verdict: Verdict | None) -> bool:
    """Whether a proven change is worth an incident."""
    needs, details = tuning.DIAGNOSIS, scene.measured(case).details
    shifts = (one.members for one in scene.cases if one.check == ShiftCheck.name)
    shifted = any(np.isin(case.members, members).mean() > 0.5 for members in shifts)
    rise, change = needs.least_rise, needs.least_change
    if shifted:
        rise, change = needs.shifted_rise, needs.shifted_change
    risen = (details.error or 0) ** 2 >= rise * (details.usual_error or 0) ** 2
    if verdict is None or case.incident.kind is Kind.RISK_HIGH or risen:
        return risen
    # A forecast may soon adapt to a break, but cannot foresee it. It may well follow a drift, or
    # be right after a shift.
    lasting = shifted or len(verdict.missed) > needs.gradual_looks
    missed = verdict.missed[-1] / 2 if lasting else np.fmax.reduce(verdict.missed)
    return bool(verdict.size >= change and missed >= needs.least_surprise)
