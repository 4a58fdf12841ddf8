"""The check on the model: has the target's relation to its inputs changed, or the forecast's?"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.change import ALARM, SURGE, ChangeTest, Evidence
from robustcast.core.sequential.channel import LEVEL, NEW_PATTERN, PATTERN, SLOPES
from robustcast.core.sequential.reference import FORECAST, TARGET
from robustcast.core.sequential.running import mean
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.checks.shift import ShiftCheck
from robustcast.monitoring.diagnosis.causes import Verdict, diagnose
from robustcast.monitoring.diagnosis.details import diagnosed
from robustcast.monitoring.looks import ACTUAL, ERROR, INPUTS, Timing
from robustcast.monitoring.report import Cause, Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind, MonitorSettings

_MOST_DIAGNOSED = 50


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
        # A sum may be older than the history, some of which must be left to say what is usual.
        keys = scene.recent(case.members[:1])[0]
        case.onset = max(case.onset, int(keys[len(keys) // 3]))
        alarms, alarm = found.alarms[:, case.members, scene.look], replace(case)
        verdict = _verdict(scene, case, of_errors=bool(alarms[1].any()))
        if verdict and verdict.log_odds > 0:
            case.onset = verdict.onset
        if alarms.max() != ALARM:
            return _described(scene, case, verdict) if _is_sure(scene, verdict) else None
        changed = bool(alarms[0].any()) and _has_changed(scene, alarm, verdict)
        if not (changed or _has_risen(scene, alarm) or _has_risen(scene, case)):
            return None
        if not (verdict and alarms[0].any()):
            case.incident = replace(case.incident, kind=Kind.RISK_HIGH)
        incident = _described(scene, case, verdict)
        of_input = incident.details.cause is Cause.SLOPE
        return replace(incident, pages=of_input or not _is_seasonal(scene, case))

    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        return _described(scene, case, None)

    def renew(self, scene: Scene, case: Case, found: Findings) -> Incident:
        return case.incident

    def review(self, scene: Scene, case: Case, *, closing: bool) -> Incident:
        due = scene.tick - case.opened in tuning.PAGING.reviews
        if not (due or (closing and scene.timing.is_slow)):
            return case.incident
        # A forecast that has followed a break may err again when that is mended.
        verdict = _verdict(scene, case, of_errors=case.incident.kind is Kind.RISK_HIGH)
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
        run_length, per_block = settings.false_page_every, timing.per_block
        rule = tuning.rule_for(per_block)
        target, errors = timing.relation(keys, values), timing.column(keys, values, values[ERROR])
        needs = tuning.DIAGNOSIS
        # Errors are no counts, and have no volume.
        rare = rule._replace(count_mean=0, stake=0, noise_bar=rule.noise_bar - needs.errors_relief)
        of_target = self.relation.update(target, per_block, rule, run_length, alone=alone)
        # A forecast that the first test has blanked is no evidence for the second.
        errors.values[np.isnan(target.values[..., FORECAST]), TARGET] = np.nan
        rarer = run_length * needs.errors_rarity
        return of_target, self.errors.update(errors, per_block, rare, rarer, alone=alone)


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


def _verdict(scene: Scene, case: Case, *, of_errors: bool) -> Verdict | None:
    """On the target. With `of_errors`, on the errors instead if that blames the forecast better."""
    keys, values = scene.recent(case.members[:: -(-len(case.members) // _MOST_DIAGNOSED)])
    timing, when = scene.timing, (int((keys >= case.onset).sum()), case.first_alarm)
    world = diagnose(timing, keys, values, timing.relation(keys, values), *when)
    if of_errors:
        errors = diagnose(timing, keys, values, timing.column(keys, values, values[ERROR]), *when)
        bar = 0 if not world or world.of_forecast else max(world.log_odds, 0)
        if errors and errors.of_forecast and errors.log_odds > bar:
            return errors
    if world and world.cause is not Cause.SLOPE and _is_switched(scene, case.members, world.onset):
        return None
    return world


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


def _has_changed(scene: Scene, case: Case, verdict: Verdict | None) -> bool:
    """Whether a proven change of relation is large, and came as a surprise to the forecast."""
    needs, looks = tuning.DIAGNOSIS, (scene.key - case.onset) // scene.timing.periods
    least = needs.shifted_change if _is_shifted(scene, case) else needs.least_change
    if verdict is None or verdict.size < least or verdict.surprise < needs.least_surprise:
        return False
    details = scene.measured(case).details
    error, usual = details.error or 0, details.usual_error or 0
    # A forecast may soon adapt to a break, but cannot foresee it. It may well follow a drift.
    gradual = looks > min(needs.gradual_blocks * scene.timing.per_block, needs.gradual_looks)
    if gradual:
        return error > usual and verdict.missed >= needs.least_missed
    return error >= needs.least_error * usual


def _has_risen(scene: Scene, case: Case) -> bool:
    """Whether the errors are much larger than before, and than a higher level would explain."""
    needs, details = tuning.DIAGNOSIS, scene.measured(case).details
    before, since = _levels(scene, case)
    least = needs.shifted_rise if _is_shifted(scene, case) else needs.least_rise
    least = needs.switched_rise if _is_switched(scene, case.members, case.onset) else least
    usual = (details.usual_error or 0) * np.fmax(np.divide(since, before), 1)
    return bool((details.error or 0) ** 2 >= least * usual**2)


def _is_seasonal(scene: Scene, case: Case) -> bool:
    """Whether the errors are high, and were about as high at this time last year."""
    sizes, risks = scene.seasons.year_before(scene.timing, case.members, case.onset)
    then = mean(risks) * np.fmax(_levels(scene, case)[1] / mean(sizes), 1) ** 2
    error = scene.measured(case).details.error or 0
    return bool(then >= tuning.DIAGNOSIS.last_year * error**2) and _has_risen(scene, case)


def _is_switched(scene: Scene, members: Integers, onset: int) -> bool:
    """Whether a flag that is seldom on has mostly been on since the onset.

    A shutdown or a sale has a pattern of its own, and the reference knows only the usual one.
    """
    keys, values = scene.recent(members)
    inputs, since = values[INPUTS:], keys >= onset
    is_flag = ((inputs == 0) | (inputs == 1) | np.isnan(inputs)).all(axis=(1, 2))
    before, after = (mean(inputs[..., part], axis=(1, 2)) for part in (~since, since))
    return bool((is_flag & (before < 0.2) & (after > 0.5)).any())


def _levels(scene: Scene, case: Case) -> tuple[float, float]:
    """The mean size of the forecast before the onset and since. Noise may grow with it."""
    keys, values = scene.recent(case.members)
    forecast, since = values[ACTUAL] - values[ERROR], keys >= case.onset
    if (values[ACTUAL] < 0).any():
        return np.nan, np.nan
    return float(mean(forecast[:, ~since])), float(mean(forecast[:, since]))


def _is_shifted(scene: Scene, case: Case) -> bool:
    """Whether the inputs are outside their usual range, where any model errs."""
    shifts = (one.members for one in scene.cases if one.check == ShiftCheck.name)
    return any(np.isin(case.members, members).mean() > 0.5 for members in shifts)
