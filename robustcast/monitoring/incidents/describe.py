"""An incident's figures, diagnosis and message, from the looks up to the present one."""

import calendar
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.running import mean
from robustcast.monitoring import tuning
from robustcast.monitoring.checks.base import Family, Findings
from robustcast.monitoring.diagnosis.causes import Verdict, diagnose
from robustcast.monitoring.diagnosis.hypotheses import Suspect
from robustcast.monitoring.diagnosis.invariance import find_invariance
from robustcast.monitoring.incidents import messages
from robustcast.monitoring.looks import ACTUAL, ERROR, RISK, Looks, Timing, Window
from robustcast.monitoring.report import Cause, Change, Details, Incident
from robustcast.monitoring.settings import Kind, MonitorSettings

_MOST_DIAGNOSED = 50


@dataclass(frozen=True)
class Scene:
    """The stream as it stood at one of a batch's looks."""

    looks: Looks
    look: int
    """The position in `looks`."""
    history: Window
    settings: MonitorSettings
    series: tuple[str, ...]
    columns: tuple[str, ...]
    """The target, the inputs and the forecast."""
    categorical: tuple[str, ...]
    transform: str

    @property
    def timing(self) -> Timing:
        return self.looks.timing

    @property
    def key(self) -> int:
        return int(self.looks.keys[self.look])

    @property
    def tick(self) -> int:
        return int(self.looks.ticks[self.look])

    @property
    def known(self) -> int:
        """How many series have had a row lately."""
        return int(np.isfinite(self.history.values[ACTUAL, :, self._span]).any(axis=1).sum())

    @property
    def _span(self) -> slice:
        stop = int(np.searchsorted(self.history.keys, self.key, "right"))
        return slice(max(stop - self.timing.history, 0), stop)

    def back(self, age: int) -> int:
        """The look that is `age` looks before this one."""
        return int(self.history.keys[self._span][-1 - age :][0])

    def recent(self, members: Integers) -> tuple[Integers, NDArray[np.float32]]:
        """The keys and columns of some series' history, up to this look."""
        return self.history.keys[self._span], self.history.values[:, members, self._span]

    def verdict(self, members: Integers, onset: int, latest: int) -> Verdict | None:
        """On a change that began near the look `onset`, and by the look `latest`."""
        keys, values = self.recent(members[:: -(-len(members) // _MOST_DIAGNOSED)])
        return diagnose(self.timing, keys, values, int((keys >= onset).sum()), latest)

    def measured(self, incident: Incident, members: Integers, onset: int) -> Incident:
        """The incident with its series, and its errors since the `onset` and before."""
        (keys, values), details = self.recent(members), incident.details
        since = keys >= onset
        if details.usual_error is None:
            risks = mean(values[RISK][:, ~since], axis=0)
            known = np.isfinite(risks)
            blocks = len(np.unique(self.timing.rhythm.blocks(keys[~since][known])))
            # An earlier shock is not what is usual.
            usual = risks[known & (risks <= 10 * np.quantile(np.r_[risks[known], 0], 0.9))]
            details = replace(details, reference_blocks=blocks, usual_error=_root_mean(usual))
        bias = float(np.nan_to_num(mean(values[ERROR][:, since])))
        window = messages.window(self.timing, min(onset, self.key), self.key)
        details = replace(
            details, error=_root_mean(values[RISK][:, since]), window=window, bias=bias
        )
        return replace(incident, series=tuple(self.series[row] for row in members), details=details)

    def diagnosed(self, incident: Incident, members: Integers, verdict: Verdict) -> Incident:
        """The incident with the cause that a verdict singles out, or else with its suspects."""
        leader, cause = next(iter(verdict.suspects)), verdict.cause
        # High errors are a break only on good evidence: the forecast itself may have gone wrong.
        of_risk, noise = incident.kind is Kind.RISK_HIGH, verdict.suspects[Suspect(Cause.NOISE)]
        changed = verdict.log_odds > 0 or not of_risk
        noisy = not changed or noise > (1 - tuning.DIAGNOSIS.certainty if of_risk else 0.5)
        named: tuple[str, ...] = (
            (self._name(leader),) if cause in (Cause.SLOPE, Cause.PATTERN) else ()
        )
        before, slope = (
            verdict.frozen.slope(leader.variable, verdict.first)
            if cause is Cause.SLOPE
            else (np.nan, 0)
        )
        sized = np.isfinite(before) and named[0] not in self.categorical
        details = replace(
            incident.details,
            cause=cause,
            suspects={
                messages.suspect(suspect.cause, self._name(suspect)): round(share, 2)
                for suspect, share in verdict.suspects.items()
                if changed and share >= 0.05
            },
            changes=(Change(named[0], slope, before),) if sized else (),
            pattern=self._pattern(verdict) if cause is Cause.PATTERN else "",
            icp=None,
        )
        if not noisy:
            keys, values = self.recent(members[:_MOST_DIAGNOSED])
            since = np.broadcast_to(keys >= verdict.onset, values.shape[1:])
            date = messages.date(incident.since)
            environments = {f"before {date}": ~since, f"since {date}": since}
            suspects = named if cause is Cause.SLOPE else ()
            icp = find_invariance(
                self.timing, keys, values, environments, self.columns[1:-1], suspects
            )
            details = replace(details, icp=icp)
        kind = Kind.RISK_HIGH if noisy else Kind.INVARIANCE_REJECTED
        return replace(incident, kind=kind, variables=named, details=details)

    def with_columns(self, incident: Incident, found: Findings, members: Integers) -> Incident:
        """The incident with the columns that are faulty, stale or shifted at this look added."""
        alarms = found.alarms[:, members, self.look].max(axis=1)
        names = self.columns[found.family is Family.SHIFT :]
        codes = {names[channel]: alarms[channel] for channel in np.flatnonzero(alarms)}
        codes = {name: code for name, code in codes.items() if name not in self.categorical}
        faults = incident.details.faults
        if found.family is not Family.SHIFT:
            stale = found.family is Family.STALE
            faults = faults | {
                name: messages.STALE if stale else messages.FAULTS[code]
                for name, code in codes.items()
            }
        variables = tuple(dict.fromkeys([*incident.variables, *codes]))
        series = tuple(self.series[row] for row in members)
        return replace(incident, series=series, variables=variables, details=Details(faults=faults))

    def message(self, incident: Incident, family: Family, members: Integers) -> str:
        if family is Family.SHOCK:
            planned = bool(self.looks.excused[members, self.look].any())
            return messages.shock(incident, planned=planned)
        if family is Family.LIMIT:
            return messages.limit(incident, self.settings)
        if family is Family.MODEL:
            return messages.model(incident, self.transform)
        return messages.shift(incident) if family is Family.SHIFT else messages.fault(incident)

    def closed(self, incident: Incident, members: Integers, quiet: int) -> Incident:
        """The incident once its checks have been `quiet` for some blocks."""
        error = _root_mean(self.recent(members)[1][RISK, :, -quiet * self.timing.per_block :])
        message = messages.resolved(incident, error, quiet)
        return replace(
            incident,
            closed=self.timing.block_start(self.key - (self.timing.per_block > 1)),
            message=message,
        )

    def _name(self, suspect: Suspect) -> str:
        if suspect.cause is Cause.SLOPE:
            return self.columns[1 + suspect.variable]
        return self.timing.pattern or ""

    def _pattern(self, verdict: Verdict) -> str:
        cycle, length = next(iter(self.timing.cycles.items()))
        keys = self.key - self.timing.periods * np.arange(length)
        places, times = self.timing.places(keys)[:, 1], self.timing.grid.times(keys)
        labels = dict.fromkeys(range(length), "") | {
            place: _label(time, cycle, length) for place, time in zip(places, times, strict=True)
        }
        return messages.pattern(
            verdict.frozen.profile(verdict.first), list(labels.values()), hourly=length >= 24
        )


def _label(time: datetime, cycle: str, length: int) -> str:
    if cycle == "yearly":
        return f"week {time:%V}" if length > 12 else calendar.month_name[time.month]
    return f"{time:%H:%M}" if cycle == "daily" else calendar.day_name[time.weekday()]


def _root_mean(risks: NDArray[np.floating]) -> float | None:
    return float(np.sqrt(mean(risks))) if np.isfinite(mean(risks)) else None
