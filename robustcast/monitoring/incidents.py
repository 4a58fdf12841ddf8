"""The incident rules: one event is one incident, however many tests and series it sets off."""

from dataclasses import dataclass, field, replace

import numpy as np

from robustcast._utils.arrays import Flags, Integers
from robustcast.forecasting.log import Fault
from robustcast.monitoring.findings import Family, Findings
from robustcast.monitoring.report import Incident
from robustcast.monitoring.rolling import WINDOW
from robustcast.monitoring.settings import Kind
from robustcast.tables.grid import DAY

# Alarms within this many blocks of each other are taken to have one cause.
_SAME_EVENT = 14
_REVIEWS = (7, 14, 21)
_WIDE_SHARE = 0.2
_MOST_SEPARATE = 15
_LASTING_FAULT = 3
_CROWD = 50
_FAR_WORSE = 2.5
_STILL_HIGH = 1.5
# A long-memory model takes this many blocks to learn a change, which may show again meanwhile.
_LEARNING = 90


_KINDS = {
    Family.FAULT: Kind.DATA_FAULT,
    Family.STALE: Kind.DATA_FAULT,
    Family.MODEL: Kind.RISK_HIGH,
    Family.LIMIT: Kind.RISK_HIGH,
    Family.SHIFT: Kind.COVARIATE_SHIFT,
    Family.SHOCK: Kind.SHOCK,
}
# The quiet blocks after which an incident closes.
_PATIENCE = {
    Family.FAULT: 3,
    Family.STALE: 3,
    Family.MODEL: 14,
    Family.LIMIT: 7,
    Family.SHIFT: 7,
    Family.SHOCK: 1,
}


@dataclass
class Case:
    """An incident, and what the rules need to follow it. Blocks are numbered from the first."""

    incident: Incident
    family: Family
    members: Integers
    onset: int
    opened: int
    last_active: int
    wide: bool
    """It concerns the stream as a whole, and takes in any series that follows."""


@dataclass
class Incidents:
    """The open incidents, and the recently closed ones that still bear on new ones."""

    open: list[Case] = field(default_factory=list)
    closed: list[Case] = field(default_factory=list)

    def follow(self, found: Findings) -> list[Incident]:
        """Apply the rules to each block, and return every change in order."""
        stream = np.zeros((1, len(found.reporting)), bool)
        signals = {
            Family.FAULT: np.vstack([found.feeds.codes.any(axis=0), stream]),
            Family.STALE: np.vstack([found.feeds.gaps.any(axis=0), stream]),
            Family.MODEL: found.relation.active.any(axis=0) | found.rise.active[0],
            Family.LIMIT: np.vstack([found.over_limit, stream]),
            Family.SHIFT: found.shift.active.any(axis=0),
            Family.SHOCK: np.vstack([found.shocks, stream]),
        }
        raised = {family: signal.any(axis=0).tolist() for family, signal in signals.items()}
        changes: list[Incident] = []
        for block in range(len(found.reporting)):
            for family, signal in signals.items():
                if raised[family][block]:
                    changes += self._raise(found, family, signal[:, block], block)
            if self.open:
                changes += self._review(found, block)
        return changes

    def _raise(self, found: Findings, family: Family, active: Flags, block: int) -> list[Incident]:
        now = found.first_block + block
        cases = [case for case in self.open if case.family is family]
        fresh, common = active[:-1].copy(), bool(active[-1])
        for case in cases:
            if active[case.members].any() or (case.wide and common):
                case.last_active = now
            fresh[case.members] = False
        if family is Family.FAULT:
            fresh &= found.feeds.distrusted[:, block]
        if family is Family.FAULT and (collapse := self._collapse(now)):
            # Targets that flatten in the midst of a stream-wide break are that break.
            flat = fresh & (found.feeds.codes[0, :, block] == Fault.STUCK)
            collapse.members = np.union1d(collapse.members, np.flatnonzero(flat))
            fresh &= ~flat
        if family is Family.SHOCK:
            for case in self.open:
                if case.family is Family.MODEL:
                    # Under an open incident, only a block far worse than its others is news.
                    known = 2 * (case.incident.details.error or 0) ** 2
                    fresh[case.members] &= found.risk[case.members, WINDOW + block] > known
        if common and not any(case.wide for case in cases):
            fresh |= found.led_by(family, block)
            for case in cases:
                fresh[case.members] = False
        rows = np.flatnonzero(fresh)
        if not rows.size:
            return []

        recent = [case for case in cases if now - case.opened <= _SAME_EVENT]
        together = len(rows) + sum(len(case.members) for case in recent)
        if family is Family.MODEL:
            together = max(together, found.suspects(block))
        wide = (
            common
            or family in (Family.SHIFT, Family.SHOCK)
            or together > _MOST_SEPARATE
            or together >= max(2, _WIDE_SHARE * found.reporting[block])
        )
        hosts = [case for case in cases if case.wide] or (recent if wide else [])
        if hosts:
            host = hosts[0]
            host.members, host.wide, host.last_active = np.union1d(host.members, rows), True, now
            return [_describe(found, host, block, diagnose=False)]
        groups = [rows] if wide else np.split(rows, len(rows))
        return [self._open(found, family, group, block, common, wide) for group in groups]

    def _collapse(self, now: int) -> Case | None:
        recent = (case for case in self.open if now - case.opened <= _SAME_EVENT)
        return next((case for case in recent if case.family is Family.MODEL and case.wide), None)

    def _open(
        self, found: Findings, family: Family, rows: Integers, block: int, common: bool, wide: bool
    ) -> Incident:
        now = found.first_block + block
        tested = np.append(rows, len(found.series)) if common else rows
        kind = _KINDS[family]
        onset = found.onset(family, tested, block)
        if family is Family.MODEL:
            # After a gross break, the test of risk can be a block ahead of the relation's.
            leaning = bool(found.relation.active[:, tested, block].any())
            kind = found.model_kind(rows, block, block - onset + 1, leaning=leaning)
        opened = found.time(block)
        key = f"{family}:{opened.date()}:{'*' if wide else found.series[rows[0]]}"
        incident = Incident(key, kind, (), opened, found.time(onset), None, (), False, "")
        case = Case(incident, family, rows, found.first_block + onset, now, now, wide)
        _describe(found, case, block, diagnose=True)
        pages = kind in found.settings.pages and not self._already_told(found, case, block)
        if family is Family.STALE and _routine_gap(found, case, block):
            pages = False
        case.incident = replace(case.incident, pages=pages)
        self.open.append(case)
        return case.incident

    def _already_told(self, found: Findings, new: Case, block: int) -> bool:
        """Whether every series of a new incident is explained by one that came just before."""
        told = [np.zeros(0, np.int64)]
        for case in [*self.open, *self.closed]:
            if case.incident.kind is not Kind.DATA_FAULT:
                if new.family is Family.FAULT and not case.wide:
                    # A fault has its own remedy, even if a model's page came first.
                    continue
                recent = case.incident.pages and new.opened - case.opened <= _SAME_EVENT
                again = recent or _relapses(new, case) or _lingers(found, new, case, block)
                explains = again and not _dwarfs(new, case)
            elif new.incident.kind is Kind.DATA_FAULT:
                recurs = new.incident.details.faults.items() <= case.incident.details.faults.items()
                explains = recurs and new.opened - case.last_active <= 2 * _SAME_EVENT
            else:
                # A brief fault is simply left out. One that lasts ends up being believed.
                lasted = case.last_active - case.onset + 1 >= _LASTING_FAULT
                explains = lasted and new.onset - case.last_active <= _LASTING_FAULT
            if explains:
                told.append(case.members)
        known = np.isin(new.members, np.concatenate(told))
        return bool(known.mean() > 0.5)

    def _review(self, found: Findings, block: int) -> list[Incident]:
        now = found.first_block + block
        slow = found.grid.seconds > 2 * DAY
        changes = []
        for case in list(self.open):
            quiet = now - case.last_active
            if quiet >= min(_PATIENCE[case.family], 3 if slow else _SAME_EVENT):
                case.incident = found.closed(case.incident, case.members, block, quiet)
                changes.append(case.incident)
                self.open = [other for other in self.open if other is not case]
                if case.family in (Family.FAULT, Family.STALE, Family.MODEL):
                    kept = [old for old in self.closed if now - old.last_active <= _LEARNING]
                    self.closed = [*kept, case]
            elif case.family is Family.MODEL:
                if _reclassify(found, case, block) or now - case.opened in _REVIEWS:
                    changes.append(_describe(found, case, block, diagnose=True))
            elif not quiet and now > case.opened and _spreading(found, case, block):
                changes.append(_describe(found, case, block, diagnose=False))
        return changes


def _relapses(new: Case, old: Case) -> bool:
    """Whether the same slope is off in the same direction, before the model could learn it."""
    leaders = [case.incident.details.changes[:1] for case in (new, old)]
    moves = {(change.variable, change.slope > 0) for leader in leaders for change in leader}
    return all(leaders) and len(moves) == 1 and new.opened - old.last_active <= _LEARNING


def _lingers(found: Findings, new: Case, old: Case, block: int) -> bool:
    """Whether the forecasts have been off by much the same ever since an earlier break."""
    gap, before = new.opened - old.last_active, old.incident.details
    if not (new.family is old.family is Family.MODEL and 0 < gap <= _LEARNING):
        return False
    if not before.bias or not before.error or abs(before.bias) < before.error / 3:
        return False
    return found.bias(new.members, block, gap) / before.bias > 0.5


def _dwarfs(new: Case, old: Case) -> bool:
    """Whether the errors are far worse than in an incident that is over, which makes them news."""
    now, then = (case.incident.details for case in (new, old))
    if not (old.incident.closed and now.error and now.usual_error and then.error):
        return False
    return now.error > _FAR_WORSE * max(then.error, now.usual_error)


def _routine_gap(found: Findings, case: Case, block: int) -> bool:
    """An absence that needs nobody: of an input, in a gappy stream, or of one series in a crowd."""
    target_absent = found.feeds.gaps[0, case.members, block].any()
    retiring = not case.wide and found.reporting[block] > _CROWD
    return bool(retiring or found.feeds.gappy[block] or not target_absent)


def _reclassify(found: Findings, case: Case, block: int) -> bool:
    """Judge a model incident's kind again where there is reason to, and say if it changed."""
    now, before = found.first_block + block, case.incident.kind
    active = found.relation.active[:, :, block]
    alarmed = bool(active[:, case.members].any() or (case.wide and active[:, -1].any()))
    broken = before is Kind.INVARIANCE_REJECTED
    reviewing = now - case.opened == _REVIEWS[0]
    if broken:
        # A break that was soon mended would pass for noise, too.
        lately, usual = found.error(case.members, block, 4), case.incident.details.usual_error
        if not (reviewing and lately and usual and lately > _STILL_HIGH * usual):
            return False
    elif not (reviewing or alarmed):
        return False
    kind = found.model_kind(case.members, block, now - case.onset + 1, leaning=alarmed or broken)
    if kind is before:
        return False
    details = replace(case.incident.details, changes=(), icp=None)
    case.incident = replace(case.incident, kind=kind, variables=(), details=details)
    return True


def _spreading(found: Findings, case: Case, block: int) -> bool:
    """Whether a fault or a shift has reached another column, or a shock another block."""
    if case.incident.kind is Kind.DATA_FAULT:
        return not found.faults(case.family, case.members, block).keys() <= set(
            case.incident.variables
        )
    if case.family is Family.SHIFT:
        columns = 1 + np.flatnonzero(found.shift.active[:, case.members, block].any(axis=1))
        return not {found.columns[column] for column in columns} <= set(case.incident.variables)
    return case.family is Family.SHOCK


def _describe(found: Findings, case: Case, block: int, *, diagnose: bool) -> Incident:
    length = found.first_block + block - case.onset + 1
    case.incident = found.describe(
        case.incident, case.family, case.members, block, length, diagnose=diagnose
    )
    return case.incident
