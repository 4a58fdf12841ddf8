"""A verdict as an incident's details: the cause by name, in the user's units."""

import calendar
from dataclasses import replace
from datetime import datetime

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.diagnosis.causes import Verdict
from robustcast.monitoring.diagnosis.hypotheses import Suspect
from robustcast.monitoring.diagnosis.invariance import find_invariance
from robustcast.monitoring.report import Cause, Change, Incident
from robustcast.monitoring.scene import Scene
from robustcast.monitoring.settings import Kind


def diagnosed(scene: Scene, incident: Incident, members: Integers, verdict: Verdict) -> Incident:
    """The incident with the cause that a verdict singles out, or else with its suspects."""
    leader, cause = next(iter(verdict.suspects)), verdict.cause
    # High errors are a break only on good evidence: the forecast itself may have gone wrong.
    of_risk, noise = incident.kind is Kind.RISK_HIGH, verdict.suspects[Suspect(Cause.NOISE)]
    changed = verdict.log_odds > 0 or not of_risk
    of_forecast = verdict.of_forecast and verdict.log_odds > 0
    noisy = not changed or noise > (1 - tuning.DIAGNOSIS.certainty if of_risk else 0.5)
    named: tuple[str, ...] = (
        (_name(scene, leader),) if cause in (Cause.SLOPE, Cause.PATTERN) else ()
    )
    before, slope = (
        verdict.frozen.slope(leader.variable, verdict.first)
        if cause is Cause.SLOPE
        else (np.nan, 0)
    )
    sized = np.isfinite(before) and named[0] not in scene.categorical
    details = replace(
        incident.details,
        cause=cause,
        of_forecast=of_forecast,
        suspects={
            messages.suspect(suspect.cause, _name(scene, suspect)): round(share, 2)
            for suspect, share in verdict.suspects.items()
            if changed and share >= 0.05
        },
        changes=(Change(named[0], slope, before),) if sized else (),
        pattern=_pattern(scene, verdict) if cause is Cause.PATTERN else "",
        icp=None,
    )
    if not (noisy or of_forecast):
        keys, values = scene.recent(members)
        since = np.broadcast_to(keys >= verdict.onset, values.shape[1:])
        date = messages.date(incident.since)
        environments = {f"before {date}": ~since, f"since {date}": since}
        suspects = named if cause is Cause.SLOPE else ()
        icp = find_invariance(
            scene.timing, keys, values, environments, scene.columns[1:-1], suspects
        )
        details = replace(details, icp=icp)
    kind = Kind.RISK_HIGH if noisy or of_forecast else Kind.INVARIANCE_REJECTED
    return replace(incident, kind=kind, variables=named, details=details)


def _name(scene: Scene, suspect: Suspect) -> str:
    if suspect.cause is Cause.SLOPE:
        return scene.columns[1 + suspect.variable]
    return scene.timing.pattern or ""


def _pattern(scene: Scene, verdict: Verdict) -> str:
    cycle, length = next(iter(scene.timing.cycles.items()))
    keys = scene.key - scene.timing.periods * np.arange(length)
    places, times = scene.timing.places(keys)[:, 1], scene.timing.grid.times(keys)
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
