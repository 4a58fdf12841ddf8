"""What an incident says: what happened, where, since when, how much, and what to do."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.log import Fault
from robustcast.monitoring.looks import Timing
from robustcast.monitoring.report import Cause, Change, Details, Incident, Invariance
from robustcast.monitoring.settings import Kind

FAULTS = {
    Fault.STUCK: "is stuck at one value",
    Fault.SENTINEL: "holds a placeholder, such as -9999 or an impossible 0",
    Fault.UNIT_JUMP: "jumped a hundredfold or more, as if its unit had changed",
}
STALE = "has stopped arriving"
CORRECTED = "Resolved: the values behind it were corrected or withdrawn."
NO_OPEN_BREAK = (
    "That alone is no break: ICP asks for one linear relation throughout, while the monitor "
    "looks for a change that the forecast did not foresee."
)
_MOST_LISTED = 4


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def date(time: datetime) -> str:
    return time.date().isoformat()


def window(timing: Timing, first: int, last: int) -> str:
    """The looks from `first` through `last`. Within a day, the later time is the end."""
    if timing.rhythm.intraday:
        start, end = timing.grid.starts(first).item(), timing.end(last)
        day = f"{date(end)} " * (date(end) != date(start))
        return f"from {date(start)} {start:%H:%M} to {day}{end:%H:%M}"
    since, until = (date(timing.grid.time(look)) for look in (first, last))
    if timing.rhythm.has_weekdays:
        return f"on {since}" if first == last else f"from {since} to {until}"
    return f"in the period of {since}" if first == last else f"in the periods of {since} to {until}"


def suspect(cause: Cause | None, variable: str) -> str:
    """A cause in words. `variable` is the input, or the pattern."""
    words = {Cause.SLOPE: f"the effect of {variable}", Cause.PATTERN: f"the {variable}"}
    words |= {Cause.LEVEL: "the level", Cause.NOISE: "more noise"}
    return words[cause] if cause else "several changes at once"


def model(incident: Incident, transform: str) -> str:
    """For `invariance_rejected` and `risk_high`. `transform` says what was done to the inputs."""
    details, series, since = incident.details, where(incident), date(incident.since)
    named, adapts = names(incident.variables), "If the change is real, the forecast has to adapt."
    headline, advice = {
        Cause.SLOPE: (
            f"The effect of {named} on {series} changed around {since}.",
            f"{transform} Check whether the meaning, unit or source of {named} changed. {adapts}",
        ),
        Cause.LEVEL: (
            f"The level of {series} changed around {since}, and no input explains it.",
            f"Look for an event, or a change in what is counted. {adapts}",
        ),
        Cause.PATTERN: (
            f"The {named} of {series} changed around {since}: {details.pattern}.",
            f"Look for a change of habits, opening hours or clocks. {adapts}",
        ),
        None: (
            f"The relation between {series} and its inputs broke around {since}.",
            "Look for an event or a change in the data at that time.",
        ),
    }[None if details.cause is Cause.NOISE else details.cause]
    if incident.kind is Kind.RISK_HIGH:
        headline = f"Forecast errors for {series} have been high since {since}."
        advice = "No input explains it. " * (details.cause is Cause.NOISE) + (
            "Look for a fault in the forecast or a cause that the data lacks, and allow for wider "
            "errors until this resolves."
        )
    if details.of_forecast:
        what = suspect(details.cause, named) if details.cause not in (None, Cause.NOISE) else ""
        headline = (
            f"The forecast of {series} changed around {since}{f', in {what}' if what else ''}, "
            "while the actual values behave as before."
        )
        advice = "Look for a new release of the forecast or of its inputs, and consider undoing it."
    unsure = ""
    if details.suspects and not details.cause:
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in details.suspects.items())
        unsure = f"The evidence does not single out a cause. The suspects are: {listed}."
    figures = (
        *(_change(change, details.of_forecast) for change in details.changes),
        errors(details, details.window),
        _bias(details),
        _sets(details.icp),
    )
    return joined(headline, unsure, *figures, advice.strip())


def pattern(profile: Floats, labels: Sequence[str], *, hourly: bool) -> str:
    """How a pattern has changed, from its earlier values and the mean errors at each place."""
    before, moved = np.nan_to_num(profile - np.nanmedian(profile, axis=1, keepdims=True))
    size = np.abs(moved)
    standing_out = size >= 0.5 * size.max()
    if hourly:
        # A run of hours is named by the one that moved most.
        standing_out &= (size >= np.roll(size, 1)) & (size > np.roll(size, -1))
    places = np.sort(np.argsort(-size * standing_out)[: min(standing_out.sum(), _MOST_LISTED)])
    around = np.minimum(*(np.roll(before, by) for by in (-2, 2))) if hourly else 0
    height = (before - around)[places]
    gone = places[(height > 0) & (np.abs(moved[places] / height + 1) < 0.5)]
    parts = [
        f"{labels[place]} runs {number(size[place])} {'higher' if moved[place] > 0 else 'lower'}"
        for place in np.setdiff1d(places, gone)
    ]
    if gone.size:
        peaks = "peaks have" if len(gone) > 1 else "peak has"
        parts.insert(0, f"the {names([labels[place] for place in gone])} {peaks} gone")
    return ", and ".join(parts)


def fault(incident: Incident) -> str:
    faults = incident.details.faults
    problems = [f"{column} {problem}" for column, problem in faults.items()]
    if STALE in faults.values():
        return (
            f"Missing data for {where(incident)} since {date(incident.since)}: "
            f"{names(problems)}, while the rest goes on. Check the source."
        )
    return (
        f"Bad data for {where(incident)} since {date(incident.since)}: {names(problems)}. "
        "Faulty values are left out of the fit and of the model's alerts, but one that lasts is "
        "taken as the new level. Check the source, and load the corrected values."
    )


def icp(verdict: str, searched: int, varied: int, untold: Sequence[str]) -> str:
    """`untold` are the variables whose effects the data does not show."""
    if searched < varied:
        verdict += f" Only the {searched} likeliest of {varied} variables were searched."
    if untold:
        verdict += (
            f" The effect of {names(untold)} cannot be told: outside planned days, there was too "
            "little variation that other inputs did not share, or the assumptions fail."
        )
    return verdict


def resolved(incident: Incident, error: float | None, blocks: int) -> str:
    """The message with its ending. `error` is that of the last `blocks` blocks."""
    usual = incident.details.usual_error
    if incident.kind not in (Kind.INVARIANCE_REJECTED, Kind.RISK_HIGH) or not usual or not error:
        return incident.message
    outcome = "back to" if error < 1.15 * usual else "at a new level of"
    return (
        f"{incident.message} Resolved: over the last {blocks} blocks, the error is {outcome} "
        f"{number(error)}."
    )


def _change(change: Change, of_forecast: bool) -> str:
    return (
        f"One more unit of {change.variable} now adds about {number(change.before + change.slope)}"
        f"{' to the forecast' * of_forecast}, where it added {number(change.before)}."
    )


def errors(details: Details, when: str) -> str:
    if details.error is None or details.usual_error is None:
        return ""
    return (
        f"The error (RMSE) was {number(details.error)} {when}, against a usual "
        f"{number(details.usual_error)} over {details.reference_blocks} earlier blocks."
    )


def _bias(details: Details) -> str:
    if not details.bias or not details.error or abs(details.bias) < details.error / 3:
        return ""
    side = "above" if details.bias > 0 else "below"
    return f"Actual values ran {number(abs(details.bias))} {side} the forecast."


def _sets(icp: Invariance | None) -> str:
    if icp is None or not icp.variables:
        return ""
    if icp.rejected:
        return "No set of inputs gives the same relation before and since."
    if not icp.causes:
        return ""
    listed = ", ".join("{" + ", ".join(accepted) + "}" for accepted in icp.accepted_sets)
    return f"Sets of inputs not rejected so far: {listed}."


def where(incident: Incident) -> str:
    if len(incident.series) <= _MOST_LISTED:
        return names(incident.series)
    return f"{len(incident.series):,} series ({', '.join(incident.series[:3])}, ...)"


def names(items: Sequence[str]) -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def number(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
