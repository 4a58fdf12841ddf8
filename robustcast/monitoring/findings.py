"""Everything that the tests found in a run of blocks, and the incidents that it describes."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.monitoring import messages
from robustcast.monitoring.cusum import Alarms
from robustcast.monitoring.diagnosis import explains_errors, find_changes
from robustcast.monitoring.feeds import FeedFaults
from robustcast.monitoring.invariance import find_invariance
from robustcast.monitoring.moments import RollingMoments
from robustcast.monitoring.reference import seasons
from robustcast.monitoring.report import Change, Details, Incident
from robustcast.monitoring.rivals import Cause, Verdict, likeliest_cause
from robustcast.monitoring.rolling import WINDOW, series_mean
from robustcast.monitoring.settings import Kind, MonitorSettings
from robustcast.tables.grid import Grid

_WILD = 10
# The most blocks that count as since the onset. The rest of the window is the reference.
_LONGEST = WINDOW * 2 // 3


class Family(StrEnum):
    """A series is in at most one open incident of each family."""

    FAULT = "fault"
    STALE = "stale"
    MODEL = "model"
    LIMIT = "limit"
    SHIFT = "shift"
    SHOCK = "shock"


@dataclass(frozen=True)
class Findings:
    """Arrays end in (series, block). `block` arguments count from the first of these blocks."""

    grid: Grid
    settings: MonitorSettings
    series: tuple[str, ...]
    columns: tuple[str, ...]
    """The target, and then the variables."""
    categorical: tuple[str, ...]
    first_block: int
    """How many blocks the monitor had seen before."""
    starts: Integers
    """The first period of each block, with the `WINDOW` blocks before these."""
    relation: Alarms
    rise: Alarms
    shift: Alarms
    shocks: Flags
    over_limit: Flags
    feeds: FeedFaults
    planned: Flags
    reporting: Integers
    """(block,): the number of series with data."""
    risk: NDArray[np.float32]
    """With the `WINDOW` blocks before these."""
    moments: RollingMoments

    def time(self, block: int) -> datetime:
        return self.grid.time(int(self.starts[WINDOW + block]))

    def onset(self, family: Family, rows: Integers, block: int) -> int:
        """The block at which the trouble that these rows' tests show most likely began."""
        if family is Family.STALE:
            return block + 1 - int(self.feeds.gaps[:, rows, block].max())
        if family is Family.FAULT:
            faulty = self.feeds.codes[:, rows, block] > 0
            return block - min(int(self.feeds.runs[:, rows, block][faulty].max()), _LONGEST)
        for tests in self.alarms(family):
            runs = tests.run[:, rows, block][tests.active[:, rows, block]]
            if runs.size:
                return block + 1 - int(np.median(runs))
        return block

    def alarms(self, family: Family) -> tuple[Alarms, ...]:
        """The sequential tests behind a family, the most telling first."""
        return {Family.MODEL: (self.relation, self.rise), Family.SHIFT: (self.shift,)}.get(
            family, ()
        )

    def faults(self, family: Family, members: Integers, block: int) -> dict[str, str]:
        """What is wrong with each column that is faulty, or else stale."""
        stale = family is Family.STALE
        found = (self.feeds.gaps if stale else self.feeds.codes)[:, members, block].max(axis=1)
        return {
            self.columns[column]: messages.STALE if stale else messages.FAULTS[found[column]]
            for column in np.flatnonzero(found)
        }

    def suspects(self, block: int) -> int:
        """How many series are well on the way to an alarm."""
        own = np.abs(self.relation.evidence[:, :-1, block]).max(axis=0)
        return int((np.maximum(own, self.rise.evidence[0, :-1, block]) >= 0.7).sum())

    def led_by(self, family: Family, block: int) -> Flags:
        """The series whose own evidence backs the stream's alarm."""
        support = np.zeros(len(self.series))
        for tests in self.alarms(family):
            raised = tests.evidence[tests.active[:, -1, block], :, block]
            backing = raised[:, :-1] * np.sign(raised[:, -1:])
            support = np.maximum(support, backing.max(axis=0, initial=0))
        return support >= min(0.3, support.max() / 2)

    def model_kind(self, members: Integers, block: int, length: int, *, leaning: bool) -> Kind:
        """Whether the errors of the last `length` blocks are a change of relation, or just high.

        `leaning` says that a test of the relation is in alarm.
        """
        moments, length = self.moments.window(block, members), min(length, _LONGEST)
        if verdict := self._verdict(moments, members, block, length):
            broken = verdict.cause is not Cause.NOISE
        else:
            broken = leaning or explains_errors(moments, length)
        return Kind.INVARIANCE_REJECTED if broken else Kind.RISK_HIGH

    def error(self, members: Integers, block: int, length: int) -> float | None:
        """The root mean squared error over `length` blocks, ending with this one."""
        end = WINDOW + block + 1
        return _root_mean(self.risk[members, end - length : end].astype(float))

    def bias(self, members: Integers, block: int, length: int) -> float:
        """The mean of actual minus forecast over `length` blocks, ending with this one."""
        return self.moments.window(block, members).mean_scale(0, slice(-length, None))

    def describe(
        self,
        incident: Incident,
        family: Family,
        members: Integers,
        block: int,
        length: int,
        *,
        diagnose: bool,
    ) -> Incident:
        """The incident as of a block, `length` blocks after its onset.

        The diagnosis is costly, and only tells while the model has not yet learnt the change.
        """
        length = min(length, _LONGEST)
        risk = self.risk[members, block + 1 : block + 1 + WINDOW].astype(float)
        details = incident.details
        if details.usual_error is None:
            reference = int((~np.isnan(risk[:, :-length])).any(axis=0).sum())
            details = Details(reference, usual_error=_usual_error(risk[:, :-length]))
        incident = replace(
            incident,
            series=tuple(self.series[member] for member in members),
            details=replace(details, error=self.error(members, block, length)),
        )
        if incident.kind is Kind.DATA_FAULT:
            faults = incident.details.faults | self.faults(family, members, block)
            incident = replace(incident, variables=tuple(faults), details=Details(faults=faults))
            return replace(incident, message=messages.fault(incident))
        if incident.kind is Kind.COVARIATE_SHIFT:
            return self._describe_shift(incident, members, block)
        bias = self.bias(members, block, length)
        incident = replace(incident, details=replace(incident.details, bias=bias))
        if incident.kind is Kind.SHOCK:
            planned = bool(self.planned[members, block].any())
            return replace(incident, message=messages.shock(incident, planned=planned))
        if diagnose and incident.kind is Kind.INVARIANCE_REJECTED:
            incident = self._diagnose(incident, members, block, length)
        moved = self._moved(members, block)
        limit = self.settings.risk_limit if family is Family.LIMIT else None
        message = messages.model(incident, moved, limit, self.settings.risk_quantile)
        return replace(incident, message=message)

    def closed(self, incident: Incident, members: Integers, block: int, quiet: int) -> Incident:
        """The incident once its tests have been `quiet` for some blocks."""
        error = self.error(members, block, quiet)
        incident = replace(incident, closed=self.time(block))
        return replace(incident, message=messages.resolved(incident, error, quiet))

    def _diagnose(self, incident: Incident, rows: Integers, block: int, length: int) -> Incident:
        variables, moments = self.columns[1:], self.moments.window(block, rows)
        evidence = self._evidence(rows, block)
        if incident.details.icp or incident.variables:
            # The evidence drains once an alarm is up, so the last verdict keeps its lead.
            leader = self.columns.index(incident.variables[0], 1) if incident.variables else 0
            evidence[leader] = 2
        changes: tuple[Change, ...] = ()
        verdict = self._verdict(moments, rows, block, length)
        if verdict and verdict.cause is Cause.SLOPE:
            changes = (Change(variables[verdict.variable], verdict.slope, verdict.before),)
        elif not verdict or verdict.cause is not Cause.LEVEL:
            changes = find_changes(moments, length, evidence, variables)
        named = tuple(change.variable for change in changes)
        # A category has no unit, and an input that never moved before has no earlier slope.
        earlier = np.asarray(moments.moves[:, :-length].any(axis=(0, 1)))
        moved = dict(zip(variables, earlier, strict=True))
        changes = tuple(
            one for one in changes if moved[one.variable] and one.variable not in self.categorical
        )
        since, every = messages.date(incident.since), slice(None)
        environments: dict[str, tuple[Integers | slice, slice]] = {
            f"before {since}": (every, slice(WINDOW - length)),
            f"since {since}": (every, slice(WINDOW - length, None)),
        }
        icp = find_invariance(moments, environments, variables, named)
        details = replace(incident.details, changes=changes, icp=icp)
        return replace(incident, variables=named, details=details)

    def _verdict(
        self, moments: RollingMoments, rows: Integers, block: int, length: int
    ) -> Verdict | None:
        season = seasons(self.grid, self.starts[block + 1 : block + 1 + WINDOW])
        return likeliest_cause(moments, length, season, self._evidence(rows, block))

    def _evidence(self, rows: Integers, block: int) -> Floats:
        """For the level and then each input: the series' own, or else the stream's."""
        strength = np.abs(self.relation.evidence[:, :, block]).astype(float)
        return np.asarray(
            np.maximum(strength[:, rows].mean(axis=1), strength[:, -1] * (len(rows) > 1))
        )

    def _moved(self, members: Integers, block: int) -> tuple[str, ...]:
        """The inputs that are outside their usual range, the most widely so first."""
        active = self.shift.active[:, :, block]
        counts = active[:, members].sum(axis=1) + active[:, -1]
        order = np.argsort(-counts, kind="stable")
        return tuple(self.columns[1 + column] for column in order if counts[column])

    def _describe_shift(self, incident: Incident, members: Integers, block: int) -> Incident:
        moved = tuple(dict.fromkeys(incident.variables + self._moved(members, block)))
        incident = replace(incident, variables=moved)
        return replace(incident, message=messages.shift(incident))


def _usual_error(risks: Floats) -> float | None:
    """Without the odd wild block: an earlier shock is not what is usual."""
    means = series_mean(risks)[0]
    known = means[means > 0]
    ceiling = _WILD * np.quantile(known, 0.9) if known.size else np.inf
    return _root_mean(risks[:, means <= ceiling])


def _root_mean(risks: Floats) -> float | None:
    known = risks[np.isfinite(risks)]
    return float(np.sqrt(known.mean())) if known.size else None
