"""`robustcast explain`: why a forecast moved between two issues, and what it is made of."""

from typing import TYPE_CHECKING, Annotated

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    one_stream,
)
from robustcast_services.config_file import DEFAULT_PATH

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from robustcast_services.config import StreamConfig
    from robustcast_services.planning.explain import Change, MakeUp
    from robustcast_services.store.forecasts import Issue

_MOST_ROWS = 10
_LEAST_WEIGHT = 0.005


def explain(
    forecast: Annotated[
        str | None,
        typer.Argument(help="A forecast's number or its origin.", show_default="the one in force"),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="FORECAST", help="Compare with this one. Default: the one before."),
    ] = None,
    series: Annotated[
        str | None, typer.Option(help="One series or total. Default: the sum of all.")
    ] = None,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Say why a forecast moved: new observations, revisions, changed covariates or the refit."""
    from robustcast_services.cli.output import console, print_json, print_notes
    from robustcast_services.config import load_config
    from robustcast_services.planning import explain
    from robustcast_services.store import forecasts
    from robustcast_services.store.database import Store

    config = load_config(config_path)
    settings = config.streams[one_stream(config_path, stream)]
    with Store(config.store) as store:
        with store.read() as connection:
            issue = _find(connection, settings, forecast)
            other = (
                _find(connection, settings, against)
                if against
                else forecasts.previous(connection, issue)
            )
        change, notes = None, [] if other else ["No earlier forecast is kept to compare it with."]
        try:
            change = other and explain.change(store, settings, issue, other, series)
        except explain.NothingSharedError as error:
            if against:
                raise
            notes.append(str(error))
        make_up = explain.make_up(store, settings, issue, series)
    print_notes(dict.fromkeys([*notes, *(change.notes if change else ()), *make_up.notes]))
    if as_json:
        print_json({"change": change, "make_up": make_up})
        return
    scope = series or (f"all {issue.series_count:,} series" if issue.series_count > 1 else None)
    console.print(", ".join(filter(None, [settings.columns.target, scope])), style="bold")
    if change:
        _print_change(change)
    _print_make_up(make_up)


def _find(connection: "Connection", stream: "StreamConfig", wanted: str | None) -> "Issue":
    from robustcast_services.cli.output import cell
    from robustcast_services.store import forecasts, observations

    name, state = stream.name, observations.stored_state(connection, stream.name)
    if (issue := forecasts.latest(connection, name)) is None or state is None:
        raise InputError(f"{name!r} has no forecast yet. Run `robustcast run` first.")
    if wanted is None:
        return issue
    if wanted.isdecimal() and len(wanted) < 10:
        issue = forecasts.find(connection, name, int(wanted))
    else:
        origin = state.grid.time(state.grid.period_of(wanted, stream.columns.dayfirst))
        issue = next(iter(forecasts.last_for_each_origin(connection, name, origin, origin)), None)
    if issue is None:
        newest = forecasts.history(connection, name, limit=5)
        kept = ", ".join(f"{each.id} from {cell(each.origin)}" for each in newest)
        raise InputError(f"{name!r} has no forecast {wanted}. The newest are {kept}.")
    return issue


def _print_change(change: "Change") -> None:
    from robustcast.forecasting.planning.movement import PARTS
    from robustcast_services.cli.output import cell, console, print_rows

    total, times = change.total, [cell(row["time"]) for row in change.items]
    parts = {key: title for key, title in PARTS.items() if key in change.reasons or total[key]}
    before, after = (
        f"forecast {i.id}, from {cell(i.origin)}" for i in (change.before, change.after)
    )
    print_rows(
        ("", "mean", ""),
        [
            (before, total["before"], ""),
            *(
                (f"+ {title}", total[key], change.reasons.get(key, ""))
                for key, title in parts.items()
            ),
            (f"= {after}", total["after"], ""),
        ],
        f"\nWhy it moved, summed from {times[0]} to {times[-1]}",
    )
    key, rows = ("series", change.by_series) if change.by_series else ("time", change.items)
    console.print()
    print_rows(
        (key, "before", "after", *parts.values()),
        (
            [row[name] for name in (key, "before", "after", *parts)]
            for row in sorted(rows, key=lambda row: -abs(row["change"]))[:_MOST_ROWS]
        ),
        "Where it moved most",
    )


def _print_make_up(make_up: "MakeUp") -> None:
    from robustcast_services.cli.output import cell, console, print_rows

    total, times = make_up.total, [cell(row["time"]) for row in make_up.items]
    shares = sorted(total["shares"].items(), key=lambda share: -abs(share[1]))
    print_rows(
        ("", "mean"),
        [
            ("history and the calendar", total["history"]),
            *((f"+ {name}, beside its usual value", share) for name, share in shares if share),
            (f"= forecast {make_up.issue.id}", total["forecast"]),
        ],
        f"\nWhat it is made of, summed from {times[0]} to {times[-1]}",
    )
    console.print()
    print_rows(
        ("weight", "method", "candidate"),
        (
            (f"{row['weight']:.0%}", row["meaning"], row["candidate"])
            for row in make_up.weights
            if row["weight"] >= _LEAST_WEIGHT
        ),
        "The methods that it blends",
    )
    for sentence in make_up.safeguards:
        console.print(f"\n{cell(sentence)}")
