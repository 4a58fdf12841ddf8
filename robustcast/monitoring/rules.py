"""The incident rules: one event is one incident, however many checks and series it sets off."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.log import Fault
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check, Findings
from robustcast.monitoring.report import Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind


@dataclass
class Cases:
    """The open incidents, and the recently closed ones that still bear on new ones."""

    open: list[Case] = field(default_factory=list)
    closed: list[Case] = field(default_factory=list)
    tick: int = 0
    newest: int | None = None
    """The newest look before the present batch."""

    def follow(
        self, scene: Scene, findings: Sequence[tuple[Check, Findings]]
    ) -> Iterator[Incident]:
        """Apply the rules to each of the scene's looks, and yield every change in order."""
        raised = np.array([found.alarms.any(axis=(0, 1)) for _, found in findings])
        turns = np.diff(scene.looks.ticks, prepend=self.tick) > 0
        alarmed = np.asarray(raised.any(axis=0))
        for look, turn in enumerate(turns):
            if alarmed[look]:
                for position in np.flatnonzero(raised[:, look]).tolist():
                    yield from self._raise(replace(scene, look=look), *findings[position])
            for check, found in findings if self.open else ():
                for case in self._of(check) if turn or found.sound is not None else ():
                    if found.sound is not None and found.sound[case.members, look].all():
                        yield self._close(replace(scene, look=look), check, case)
                    elif turn:
                        yield from self._review(replace(scene, look=look), check, found, case)
        self.tick = int(scene.looks.ticks[-1])
        self.newest = int(scene.history.keys[-1])
        self.closed = [old for old in self.closed if _is_remembered(old, self.tick)]

    def retest(self, checks: Sequence[Check], revision: Revision) -> Iterator[Incident]:
        """Close the incidents that no longer show in revised values. They leave no trace."""
        for check in checks:
            for case in check.retest(revision, self._of(check)):
                self.open.remove(case)
                now = revision.timing.block_start(revision.history.keys[-1])
                message = f"{case.incident.message} {messages.CORRECTED}"
                yield replace(case.incident, closed=max(now, case.incident.opened), message=message)

    def _of(self, check: Check) -> list[Case]:
        return [case for case in self.open if case.check == check.name]

    def _raise(self, scene: Scene, check: Check, found: Findings) -> Iterator[Incident]:
        rules, now, cases = tuning.PAGING, scene.tick, self._of(check)
        alarmed = found.alarms[:, :, scene.look].max(axis=0) > 0
        for case in cases:
            if alarmed[case.members].any():
                case.last_active = now
                yield from _changed(case, check.renew(scene, case, found))
        for case in cases + check.excused(scene):
            alarmed[case.members] = False
        recent = [case for case in cases if now - case.opened <= rules.same_event]
        if check.kind is Kind.DATA_FAULT:
            # One that paged nobody must not swallow an outage that follows it.
            recent = [case for case in recent if case.wide or case.incident.pages]
        proven = alarmed if found.early is None else alarmed & ~found.early[:, scene.look]
        rows = np.flatnonzero(proven if len(recent) >= rules.most_early else alarmed)
        if not rows.size:
            return
        together = len(rows) + sum(len(case.members) for case in recent)
        if found.near is not None:
            together = max(together, int(found.near[:, scene.look].sum()))
        wide = check.passing or together > rules.most_separate
        wide = wide or (together > 1 and together >= rules.wide_share * scene.known)
        hosts = [case for case in cases if case.wide] or (recent if wide else [])
        if not hosts:
            for members in [rows] if wide else rows[:, None]:
                yield from self._open(scene, check, found, members, wide=wide)
        elif proven.any():
            host = hosts[0]
            host.members, host.wide, host.last_active = np.union1d(host.members, rows), True, now
            host.incident = replace(host.incident, series=_names(scene, host.members))
            host.incident = check.describe(scene, host, found)
            yield host.incident

    def _open(
        self, scene: Scene, check: Check, found: Findings, members: Integers, *, wide: bool
    ) -> Iterator[Incident]:
        timing, alarmed = scene.timing, found.alarms[:, members, scene.look] > 0
        age = 0 if found.ages is None else np.median(found.ages[:, members, scene.look][alarmed])
        onset, opened = scene.back(int(age)), timing.block_start(scene.key)
        draft = Incident(
            key=f"{check.name}:{opened.date()}:{'*' if wide else scene.series[members[0]]}",
            kind=check.kind,
            series=_names(scene, members),
            opened=opened,
            since=timing.block_start(onset),
            closed=None,
            variables=(),
            pages=True,
            message="",
            raised=timing.end(scene.key),
        )
        case = Case(draft, check.name, members, onset, scene.key, scene.tick, scene.tick, wide)
        if incident := check.open(scene, case, found):
            case.incident = incident
            pages = incident.pages and incident.kind in scene.settings.pages
            case.incident = replace(incident, pages=pages and not self._told(scene, case))
            self.open.append(case)
            yield case.incident

    def _told(self, scene: Scene, new: Case) -> bool:
        """Whether most series of a new incident are explained by one that came just before."""
        earlier = self.open + [old for old in self.closed if _is_remembered(old, scene.tick)]
        told = [case.members for case in earlier if _explains(scene, case, new)]
        return bool(told) and bool(np.isin(new.members, np.concatenate(told)).mean() > 0.5)

    def _review(
        self, scene: Scene, check: Check, found: Findings, case: Case
    ) -> Iterator[Incident]:
        rules, timing = tuning.PAGING, scene.timing
        # The present block may have only just begun.
        quiet = scene.tick - case.last_active - (timing.per_block > 1)
        patience = min(check.patience, rules.slow_patience) if timing.is_slow else check.patience
        closing = quiet >= patience
        if closing and found.near is not None and quiet < 2 * rules.same_event:
            # An alarm that is about to come belongs to this incident, and not to a new one.
            closing = found.near[case.members, scene.look].mean() <= 0.5
        yield from _changed(case, check.review(scene, case, closing=closing))
        if closing:
            error = scene.error(case.members, quiet * timing.per_block)
            message = messages.resolved(case.incident, error, quiet)
            case.incident = replace(case.incident, message=message)
            yield self._close(scene, check, case, back=timing.per_block > 1)

    def _close(self, scene: Scene, check: Check, case: Case, back: int = 0) -> Incident:
        """End a case in the block of the look that is `back` periods before the scene's."""
        # A late row ends it when it comes, and not at its own time.
        now = max(scene.key - back, case.first_alarm, self.newest or case.first_alarm)
        closed = scene.timing.block_start(now)
        case.incident = replace(case.incident, closed=closed)
        self.open.remove(case)
        if not check.passing:
            self.closed.append(case)
        return case.incident


def _explains(scene: Scene, old: Case, new: Case) -> bool:
    rules, faults = tuning.PAGING, new.incident.details.faults
    since = new.opened - old.last_active
    if old.incident.kind is Kind.DATA_FAULT and new.incident.kind is Kind.DATA_FAULT:
        return faults.items() <= old.incident.details.faults.items()
    if old.incident.kind is Kind.DATA_FAULT:
        # A brief fault is simply left out. One that lasts upsets the forecast for a while.
        lasted = old.last_active - old.opened + 1 >= rules.lasting_fault
        age = (scene.key - new.onset) // scene.timing.rhythm.per_block
        return lasted and since - age <= rules.same_event
    if old.check == new.check and old.incident.pages and new.onset <= old.first_alarm:
        # The same change has raised a second alarm, before it was quite learnt.
        return True
    if since > rules.same_event or not (old.incident.pages or old.check == new.check):
        return False
    # A fault has its own remedy, unless a whole panel's collapse flattened the values.
    return not faults or (old.wide and set(faults.values()) == {messages.FAULTS[Fault.STUCK]})


def _is_remembered(case: Case, tick: int) -> bool:
    return tick - case.last_active <= 2 * tuning.PAGING.same_event


def _names(scene: Scene, members: Integers) -> tuple[str, ...]:
    return tuple(scene.series[row] for row in members)


def _changed(case: Case, incident: Incident) -> Iterator[Incident]:
    if incident != case.incident:
        case.incident = incident
        yield incident
