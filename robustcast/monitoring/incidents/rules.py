"""The incident rules: one event is one incident, however many checks and series it sets off."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.change import ALARM
from robustcast.core.sequential.running import mean
from robustcast.forecasting.log import Fault
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.checks.feeds import UNUSUAL
from robustcast.monitoring.diagnosis.causes import Verdict
from robustcast.monitoring.incidents import messages
from robustcast.monitoring.incidents.describe import Scene
from robustcast.monitoring.looks import ACTUAL, RISK, Window
from robustcast.monitoring.report import Cause, Incident
from robustcast.monitoring.settings import Kind

# Each family's kind, and the quiet blocks after which its incident closes.
_FAMILIES = {
    Family.FAULT: (Kind.DATA_FAULT, 3),
    Family.STALE: (Kind.DATA_FAULT, 3),
    Family.MODEL: (Kind.INVARIANCE_REJECTED, 14),
    Family.LIMIT: (Kind.RISK_HIGH, 7),
    Family.SHIFT: (Kind.COVARIATE_SHIFT, 7),
    Family.SHOCK: (Kind.SHOCK, 1),
}
_SLOW_PATIENCE = 3


@dataclass
class Case:
    """An incident, and what the rules need to follow it."""

    incident: Incident
    family: Family
    members: Integers
    onset: int
    first_alarm: int
    """Both are looks."""
    opened: int
    last_active: int
    """Both are ticks."""
    wide: bool
    """It concerns the stream as a whole, and takes in any series that follows."""


@dataclass
class Cases:
    """The open incidents, and the recently closed ones that still bear on new ones."""

    open: list[Case] = field(default_factory=list)
    closed: list[Case] = field(default_factory=list)
    tick: int = 0

    def follow(self, scene: Scene, findings: Sequence[Findings]) -> Iterator[Incident]:
        """Apply the rules to each of the scene's looks, and yield every change in order."""
        raised = np.array([found.alarms.any(axis=(0, 1)) for found in findings])
        risk = np.asarray(next(found.evidence for found in findings if found.of_risk))
        turns = np.diff(scene.looks.ticks, prepend=self.tick) > 0
        for look in np.flatnonzero(raised.any(axis=0) | turns).tolist():
            if self.open or raised[:, look].any():
                now = replace(scene, look=look)
                for position in np.flatnonzero(raised[:, look]).tolist():
                    yield from self._raise(now, findings[position])
                if turns[look]:
                    yield from self._review(now, risk)
        self.tick = int(scene.looks.ticks[-1])

    def corrected(
        self, series: Integers, last_alarms: Integers, history: Window, now: datetime
    ) -> Iterator[Incident]:
        """Close the model incidents and shocks of revised `series` that no longer show."""
        for case in list(self.open):
            if case.family is Family.SHOCK:
                gone = np.isin(case.members, series).all() and not _stands_out(case, history)
            else:
                cleared = np.isin(case.members, series[last_alarms < case.onset])
                gone = case.family is Family.MODEL and cleared.all()
            if gone:
                self.open = [other for other in self.open if other is not case]
                message = f"{case.incident.message} {messages.CORRECTED}"
                yield replace(case.incident, closed=max(now, case.incident.opened), message=message)

    def _raise(self, scene: Scene, found: Findings) -> Iterator[Incident]:
        family, rules, now = found.family, tuning.PAGING, scene.tick
        alarms = found.alarms[:, :, scene.look].max(axis=0)
        cases = [case for case in self.open if case.family is family]
        for case in cases:
            if alarms[case.members].any():
                case.last_active = now
                if family is not Family.MODEL:
                    yield from _describe(scene, case, found)
        for case in self.open:
            # Under a model incident a bad day is no news.
            if case.family is family or (case.family is Family.MODEL and family is Family.SHOCK):
                alarms[case.members] = 0
        recent = [case for case in cases if now - case.opened <= rules.same_event]
        if family in (Family.FAULT, Family.STALE):
            # One that paged nobody must not swallow an outage that follows it.
            recent = [case for case in recent if case.wide or case.incident.pages]
        if family is Family.MODEL and len(recent) >= rules.most_early:
            alarms[alarms != ALARM] = 0
        if not (rows := np.flatnonzero(alarms)).size:
            return
        together = len(rows) + sum(len(case.members) for case in recent)
        if found.evidence is not None:
            together = max(together, (found.evidence[:, :-1, scene.look] >= 0.5).any(axis=0).sum())
        wide = family in (Family.SHIFT, Family.SHOCK) or together > rules.most_separate
        wide |= together > 1 and together >= rules.wide_share * scene.known
        host = next(iter([case for case in cases if case.wide] or (recent if wide else [])), None)
        if host and (family is not Family.MODEL or alarms.max() == ALARM):
            host.members, host.wide, host.last_active = np.union1d(host.members, rows), True, now
            yield from _describe(scene, host, found)
        elif not host:
            for members in [rows] if wide else rows[:, None]:
                yield from self._open(scene, found, members, bool(wide))

    def _open(
        self, scene: Scene, found: Findings, rows: Integers, wide: bool
    ) -> Iterator[Incident]:
        family, alarms, timing = found.family, found.alarms[:, rows, scene.look], scene.timing
        age = 0 if found.ages is None else np.median(found.ages[:, rows, scene.look][alarms > 0])
        if family is Family.MODEL and alarms.max() != ALARM:
            age = min(age, 0.7 * timing.per_block)
        onset, verdict = scene.back(int(age)), None
        if family is Family.MODEL:
            verdict = scene.verdict(rows, onset, scene.key)
            onset = verdict.onset if verdict and verdict.log_odds > 0 else onset
        opened, kind = (
            timing.block_start(scene.key),
            Kind.RISK_HIGH if found.of_risk else _FAMILIES[family][0],
        )
        key = f"{family}:{opened.date()}:{'*' if wide else scene.series[rows[0]]}"
        incident = Incident(key, kind, (), opened, timing.block_start(onset), None, (), False, "")
        case = Case(
            replace(incident, raised=timing.end(scene.key)),
            family,
            rows,
            onset,
            scene.key,
            scene.tick,
            scene.tick,
            wide,
        )
        shifts = (one.members for one in self.open if one.family is Family.SHIFT)
        shifted = any(np.isin(rows, members).mean() > 0.5 for members in shifts)
        if family is Family.MODEL and not _matters(scene, case, found, verdict, shifted):
            return
        if any(_describe(scene, case, found, verdict)) and (
            family is not Family.SHIFT or case.incident.variables
        ):
            pages = case.incident.kind in scene.settings.pages and not self._told(scene, case)
            pages = pages and not _is_routine(scene, case, alarms)
            case.incident = replace(case.incident, pages=pages)
            self.open.append(case)
            yield case.incident

    def _told(self, scene: Scene, new: Case) -> bool:
        """Whether most series of a new incident are explained by one that came just before."""
        rules, told = tuning.PAGING, [np.zeros(0, np.int64)]
        for case in [*self.open, *self.closed]:
            if case.incident.kind is not Kind.DATA_FAULT:
                # A fault has its own remedy, unless a whole panel's collapse flattened the values.
                flat = set(new.incident.details.faults.values()) <= {messages.FAULTS[Fault.STUCK]}
                explains = new.opened - case.last_active <= rules.same_event
                explains &= case.incident.pages or case.family is new.family
                explains &= new.family is not Family.FAULT or (case.wide and flat)
            elif new.incident.kind is Kind.DATA_FAULT:
                recurs = new.incident.details.faults.items() <= case.incident.details.faults.items()
                explains = recurs and new.opened - case.last_active <= 2 * rules.same_event
            else:
                # A brief fault is simply left out. One that lasts upsets the forecast for a while.
                lasted = case.last_active - case.opened + 1 >= rules.lasting_fault
                began = new.opened - (scene.key - new.onset) // scene.timing.rhythm.per_block
                explains = lasted and began - case.last_active <= rules.same_event
            if explains:
                told.append(case.members)
        return bool(np.isin(new.members, np.concatenate(told)).mean() > 0.5)

    def _review(self, scene: Scene, risk: NDArray[Any]) -> Iterator[Incident]:
        rules, slow = tuning.PAGING, "weekly" not in scene.timing.cycles
        self.closed = [
            old for old in self.closed if scene.tick - old.last_active <= 2 * rules.same_event
        ]
        for case in list(self.open):
            # The present block may have only just begun.
            quiet = scene.tick - case.last_active - (scene.timing.per_block > 1)
            patience = _FAMILIES[case.family][1]
            closing = quiet >= (min(patience, _SLOW_PATIENCE) if slow else patience)
            if closing and case.family is Family.MODEL and quiet < 2 * rules.same_event:
                # Errors that are about to alarm belong to this incident, and not to a new one.
                closing = not mean(risk[0, case.members, scene.look]) > 0.4
            due = scene.tick - case.opened in rules.reviews or (closing and slow)
            if case.family is Family.MODEL and due:
                verdict = scene.verdict(case.members, case.onset, case.first_alarm)
                # A break that was soon mended, or that no longer stands out, keeps its cause.
                if (
                    verdict
                    and verdict.cause
                    and (verdict.cause is not Cause.NOISE or not case.incident.details.cause)
                ):
                    case.onset = verdict.onset
                    yield from _describe(scene, case, None, verdict)
            if closing:
                case.incident = scene.closed(case.incident, case.members, quiet)
                self.open = [other for other in self.open if other is not case]
                self.closed += [case] * (case.family not in (Family.SHIFT, Family.SHOCK))
                yield case.incident


def _is_routine(scene: Scene, case: Case, alarms: NDArray[Any]) -> bool:
    """Whether a fault is too ordinary to page. `alarms` is (column, member)."""
    one_of_many = not case.wide and scene.known > tuning.PAGING.crowd
    if case.family is Family.STALE:
        return one_of_many or bool(alarms.max() != UNUSUAL)
    if case.family is Family.FAULT and one_of_many and not alarms[1:].any():
        return bool((scene.looks.values[ACTUAL, case.members, scene.look] == 0).all())
    return False


def _stands_out(case: Case, history: Window) -> bool:
    """Whether any look since the onset has an error large enough for a shock."""
    risk, since = history.values[RISK, case.members], history.keys >= case.onset
    usual = mean(risk[:, ~since], axis=1)
    return bool((risk[:, since] > tuning.SCREENING.least_shock * usual[:, None]).any())


def _matters(
    scene: Scene, case: Case, found: Findings, verdict: Verdict | None, shifted: bool
) -> bool:
    """Whether an alarm on the model is worth an incident. `shifted` is said of its inputs."""
    needs = tuning.DIAGNOSIS
    if found.alarms[:, case.members, scene.look].max() != ALARM:
        # Within a day only a slope can be told from a shock, and only if it explains the errors.
        if not verdict or verdict.cause is not Cause.SLOPE:
            return False
        tests = scene.known * scene.settings.false_page_every / 730
        sure = (1 - verdict.certainty) * tests <= needs.surge_doubt
        return sure and verdict.log_odds >= needs.surge_log_odds + math.log(tests)
    details = scene.measured(case.incident, case.members, case.onset).details
    rise, change = needs.least_rise, needs.least_change
    if shifted:
        rise, change = needs.shifted_rise, needs.shifted_change
    risen = (details.error or 0) ** 2 >= rise * (details.usual_error or 0) ** 2
    if verdict is None or found.of_risk or risen:
        return risen
    # A forecast may soon adapt to a break, but cannot foresee it. It may well follow a drift, or
    # be right after a shift.
    lasting = shifted or len(verdict.missed) > needs.gradual_looks
    missed = verdict.missed[-1] / 2 if lasting else np.fmax.reduce(verdict.missed)
    return bool(verdict.size >= change and missed >= needs.least_surprise)


def _describe(
    scene: Scene, case: Case, found: Findings | None, verdict: Verdict | None = None
) -> Iterator[Incident]:
    """Bring a case's incident up to date, and yield it if it has changed."""
    incident = replace(case.incident, since=scene.timing.block_start(case.onset))
    if found and case.family in (Family.FAULT, Family.STALE, Family.SHIFT):
        incident = scene.with_columns(incident, found, case.members)
    elif case.family is not Family.LIMIT or len(incident.series) != len(case.members):
        incident = scene.measured(incident, case.members, case.onset)
    if verdict:
        incident = scene.diagnosed(incident, case.members, verdict)
    incident = replace(incident, message=scene.message(incident, case.family, case.members))
    if incident != case.incident:
        case.incident = incident
        yield incident
