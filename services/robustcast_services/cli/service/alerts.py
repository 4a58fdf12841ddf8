"""`robustcast alerts`: list, show, acknowledge, silence and test."""

import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    open_store,
    stream_names,
)
from robustcast_services.config_file import DEFAULT_PATH

if TYPE_CHECKING:
    from robustcast_services.store.monitoring.incidents import StoredIncident

app = typer.Typer(help="List, acknowledge and silence incidents, and test the notifiers.")

Number = Annotated[int, typer.Argument(metavar="ID", help="The incident's number.")]
OpenOption = Annotated[bool, typer.Option("--open", help="Only those not yet resolved.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="The most to list.")]
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LISTED = 50


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    config: ConfigOption = DEFAULT_PATH,
    stream: StreamOption = None,
    only_open: OpenOption = False,
    limit: LimitOption = _LISTED,
    as_json: JsonOption = False,
) -> None:
    """List, acknowledge and silence incidents, and test the notifiers. Alone, it lists them."""
    if (command := context.invoked_subcommand) is None:
        list_incidents(config, stream, only_open, limit, as_json)
    elif Path(os.environ.get("ROBUSTCAST_CONFIG") or config) != config:
        raise InputError(f"To override ROBUSTCAST_CONFIG, put --config after {command}.")
    else:
        # Options count before the subcommand too: ignoring --config would act on another store.
        context.default_map = {command: context.params}


@app.command("list")
def list_incidents(
    config: ConfigOption = DEFAULT_PATH,
    stream: StreamOption = None,
    only_open: OpenOption = False,
    limit: LimitOption = _LISTED,
    as_json: JsonOption = False,
) -> None:
    """List incidents: the open ones, then the newest."""
    from robustcast_services.cli.output import cell, console, print_json, print_notes, print_rows
    from robustcast_services.store.monitoring import incidents, reach

    stream_names(config, stream)
    now, resolved = datetime.now(UTC), False if only_open else None
    with open_store(config) as store, store.read() as connection:
        found = incidents.history(connection, stream, resolved=resolved, limit=limit)
        total = incidents.count(connection, stream, resolved=resolved)
        described = reach.described(connection, found, now)
    if as_json:
        print_json(described)
    elif not found:
        console.print("No open incidents." if only_open else "No incidents.")
    else:
        headers = ["id", "stream", "kind", "status", "page", "opened", "series", "variables"]
        print_rows(headers, map(_row, found, described))
        for incident, facts in zip(found, described, strict=True):
            if not incident.resolved_at:
                console.print(f"\n{incident.id}: {cell(incident.message)}")
            if facts["warning"]:
                console.print(facts["warning"], style="red")
    if total > len(found):
        print_notes([f"{total - len(found):,} more are not listed. Raise --limit to see them."])


def _row(incident: "StoredIncident", facts: dict[str, object]) -> list[object]:
    from robustcast_services.store.monitoring.incidents import some, when

    return [
        str(incident.id),
        incident.stream,
        incident.kind,
        facts["status"],
        str(facts["told"]).replace("_", " "),
        when(incident.opened),
        some(incident.series, 2),
        some(incident.variables, 2),
    ]


@app.command()
def show(number: Number, config: ConfigOption = DEFAULT_PATH, as_json: JsonOption = False) -> None:
    """Show one incident, and what became of each message about it."""
    from robustcast_services.cli.output import cell, console, print_json, print_rows
    from robustcast_services.store.monitoring import incidents, outbox, reach

    now = datetime.now(UTC)
    with open_store(config) as store, store.read() as connection:
        incident = incidents.require(connection, number)
        messages = outbox.about(connection, number)
        [described] = reach.described(connection, [incident], now)
    if as_json:
        print_json(described | {"messages": messages})
        return
    status = incident.status(now)
    console.print(
        f"Incident {number}: {incident.kind} in {incident.stream}, {status}", style="bold"
    )
    console.print(f"{cell(incident.message)}\n")
    facts = {
        "Warning": described["warning"],
        "Series": incidents.some(incident.series, 50),
        "Variables": incidents.some(incident.variables, 50),
        "Since": incidents.when(incident.since),
        "Opened": incidents.when(incident.opened),
        "Raised": incident.raised and incidents.when(incident.raised),
        "Closed": incident.closed and incidents.when(incident.closed),
        "Acknowledged": incident.acknowledged_at and incidents.when(incident.acknowledged_at),
        "Acknowledged by": incident.acknowledged_by,
        "Silenced until": status == incidents.SILENCED and incident.silenced_until,
    }
    for name, fact in facts.items():
        if fact:
            console.print(f"{name}: {cell(fact)}")
    if messages:
        console.print()
        print_rows(
            ["notifier", "event", "status", "last tried", "error"],
            [
                [m.notifier, m.event, m.status, m.tried_at and incidents.when(m.tried_at), m.error]
                for m in messages
            ],
        )


@app.command()
def acknowledge(
    number: Number,
    by: Annotated[str | None, typer.Option(help="Who is dealing with it.")] = None,
    config: ConfigOption = DEFAULT_PATH,
    as_json: JsonOption = False,
) -> None:
    """Say that someone is on it. Reminders stop; the resolution is still sent."""
    from robustcast_services.store.monitoring import incidents

    now = datetime.now(UTC)
    with open_store(config) as store, store.write(incidents.TURN) as connection:
        incident = incidents.acknowledge(connection, number, now, by)
    _confirm(incident, now, "is acknowledged", as_json)


@app.command()
def silence(
    number: Number,
    until: Annotated[
        str | None, typer.Option(help="An ISO 8601 time. With no offset, it is local.")
    ] = None,
    span: Annotated[str | None, typer.Option("--for", help="Such as 90m, 12h, 3d or 2w.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End the silence now.")] = False,
    config: ConfigOption = DEFAULT_PATH,
    as_json: JsonOption = False,
) -> None:
    """Send nothing about an incident for a while, except its resolution."""
    from robustcast_services.store.monitoring import incidents

    if [until is not None, span is not None, end].count(True) != 1:
        raise InputError("Give one of --for (such as --for 12h), --until TIME and --end.")
    now = datetime.now(UTC)
    ends_at = None if end else _time(until) if until is not None else now + _span(str(span))
    with open_store(config) as store, store.write(incidents.TURN) as connection:
        incident = incidents.silence(connection, number, ends_at, now)
    news = f"is silenced until {incidents.when(ends_at)}" if ends_at else "is no longer silenced"
    _confirm(incident, now, news, as_json)


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(f"--until {text!r} is not a time such as 2030-01-31T09:00.") from None


def _span(text: str) -> timedelta:
    if not (parts := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([mhdw])", text)):
        raise InputError(f"--for {text!r} is not a span such as 90m, 12h, 3d or 2w.")
    return timedelta(**{_UNITS[parts[2]]: float(parts[1])})


def _confirm(incident: "StoredIncident", now: datetime, news: str, as_json: bool) -> None:
    from robustcast_services.cli.output import console, print_json

    if as_json:
        print_json(incident.as_dict(now))
    else:
        console.print(f"Incident {incident.id} ({incident.kind} in {incident.stream}) {news}.")


@app.command()
def test(
    notifier: Annotated[str | None, typer.Option(help="Only the notifier of this name.")] = None,
    config: ConfigOption = DEFAULT_PATH,
    as_json: JsonOption = False,
) -> None:
    """Send a test message through each notifier. Exits 1 if any fails."""
    from robustcast_services.cli.output import console, print_json
    from robustcast_services.config import load_config
    from robustcast_services.monitor.notice import trial
    from robustcast_services.monitor.notifiers import send
    from robustcast_services.monitor.transport import DeliveryError

    notifiers = {each.name: each for each in load_config(config).notifiers}
    if not notifiers:
        raise InputError(f"{config} has no notifier. Add a [[notifiers]] table.")
    if notifier is not None and notifier not in notifiers:
        raise InputError(f"No notifier is called {notifier!r}. Choose from {', '.join(notifiers)}.")
    now = datetime.now(UTC)
    errors: dict[str, str | None] = dict.fromkeys([notifier] if notifier else notifiers)
    for name in errors:
        try:
            send(notifiers[name], trial(now), now)
        except DeliveryError as error:
            errors[name] = str(error)
    if as_json:
        print_json(
            [{"notifier": name, "sent": not why, "error": why} for name, why in errors.items()]
        )
    else:
        for name, why in errors.items():
            console.print(f"{name}: {f'failed: {why}' if why else 'sent'}")
    if any(errors.values()):
        raise typer.Exit(1)
