"""What an incident says: what happened, where, since when, how much, and what to do."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from robustcast.forecasting.log import Fault
from robustcast.monitoring.report import Change, Details, Incident, Invariance
from robustcast.monitoring.settings import Kind

FAULTS = {
    Fault.STUCK: "is stuck at one value",
    Fault.SENTINEL: "holds a placeholder, such as -9999 or an impossible 0",
    Fault.UNIT_JUMP: "jumped a hundredfold or more, as if its unit had changed",
}
STALE = "has stopped arriving"
NO_OPEN_BREAK = (
    "That alone is no break: ICP asks for one linear relation throughout, while the monitor "
    "follows the forecaster's errors, which allow for curves, seasons and changes already learnt."
)
_MOST_LISTED = 4


def date(time: datetime) -> str:
    return time.date().isoformat()


def model(incident: Incident, moved: Sequence[str], limit: float | None, quantile: float) -> str:
    """For `invariance_rejected` and `risk_high`. `moved` are the inputs that have shifted too."""
    details, where, since = incident.details, _where(incident), date(incident.since)
    if limit is not None:
        headline = (
            f"The {quantile:g} quantile of block risk for {where} has been above the limit of "
            f"{_number(limit)} since {since}."
        )
        advice = "Allow for wider errors in what depends on this forecast, or revisit the limit."
    elif incident.kind is Kind.RISK_HIGH:
        headline = f"Forecast errors for {where} have been high since {since}."
        advice = (
            "No input explains it. Look for a cause that the data lacks, and rely on the "
            "intervals, not the point forecast, until this resolves."
        )
    elif incident.variables:
        headline = f"The effect of {_names(incident.variables)} on {where} changed around {since}."
        advice = (
            f"Check whether the meaning, unit or source of {incident.variables[0]} changed. "
            "If the change is real, the forecaster adapts by itself."
        )
    else:
        headline = f"The level of {where} changed around {since}, and no input explains it."
        advice = (
            "Look for an event, or a change in what is counted. Declare a temporary one as an "
            "event; the forecaster adapts to a lasting one by itself."
        )
    sentences = [
        headline,
        *map(_change, details.changes),
        _errors(details),
        _bias(details),
        f"Also outside their usual range: {_names(moved)}." if moved else "",
        _sets(details.icp),
        advice,
    ]
    return " ".join(filter(None, sentences))


def shock(incident: Incident, *, planned: bool) -> str:
    headline = f"Extreme forecast errors for {_where(incident)} on {date(incident.since)}."
    advice = "A holiday or event was planned." if planned else "Nothing to do unless it lasts."
    return " ".join(filter(None, [headline, _errors(incident.details), advice]))


def shift(incident: Incident) -> str:
    return (
        f"{_names(incident.variables)} left the usual range for {_where(incident)} around "
        f"{date(incident.since)}. That alone does not break the forecast: nothing to do."
    )


def fault(incident: Incident) -> str:
    faults = incident.details.faults
    problems = [f"{column} {problem}" for column, problem in faults.items()]
    if STALE in faults.values():
        return (
            f"Missing data for {_where(incident)} since {date(incident.since)}: "
            f"{_names(problems)}, while the rest goes on. Check the source."
        )
    return (
        f"Bad data for {_where(incident)} since {date(incident.since)}: {_names(problems)}. "
        "Faulty values are left out of the fit and of the model's alerts, but one that lasts is "
        "taken as the new level. Check the source, and load the corrected values."
    )


def icp(verdict: str, searched: int, varied: int, untold: Sequence[str]) -> str:
    """`untold` are the variables whose effects the data does not show."""
    if searched < varied:
        verdict += f" Only the {searched} likeliest of {varied} variables were searched."
    if untold:
        verdict += (
            f" The effect of {_names(untold)} cannot be told: outside planned days, there was too "
            "little variation that other inputs did not share."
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
        f"{_number(error)}."
    )


def _change(change: Change) -> str:
    return (
        f"One more unit of {change.variable} now adds about "
        f"{_number(change.before + change.slope)}, where it added {_number(change.before)}."
    )


def _errors(details: Details) -> str:
    if details.error is None or details.usual_error is None:
        return ""
    return (
        f"The error (RMSE) is {_number(details.error)}, against {_number(details.usual_error)} "
        f"over {details.reference_blocks} earlier blocks."
    )


def _bias(details: Details) -> str:
    if not details.bias or not details.error or abs(details.bias) < details.error / 3:
        return ""
    side = "above" if details.bias > 0 else "below"
    return f"Actual values run {_number(abs(details.bias))} {side} the forecast."


def _sets(icp: Invariance | None) -> str:
    if icp is None or not icp.variables:
        return ""
    if icp.rejected:
        return "No set of inputs gives the same relation before and since."
    if not icp.accepted_sets or () in icp.accepted_sets:
        return "It is too early to say which sets of inputs still hold."
    listed = ", ".join("{" + ", ".join(accepted) + "}" for accepted in icp.accepted_sets)
    return f"Sets of inputs not rejected so far: {listed}."


def _where(incident: Incident) -> str:
    if len(incident.series) <= _MOST_LISTED:
        return _names(incident.series)
    return f"{len(incident.series):,} series ({', '.join(incident.series[:3])}, ...)"


def _names(names: Sequence[str]) -> str:
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _number(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
