"""`robustcast status`. It reads a few rows and imports no numerical library."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    open_store,
    stream_names,
)
from robustcast_services.config_file import DEFAULT_PATH, read_settings

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from robustcast_services.schedule import Schedule
    from robustcast_services.store.database import Store
    from robustcast_services.store.upkeep.size import Size


def status(
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Show each stream's data, model, forecast, incidents and jobs, and the store's size."""
    from robustcast_services.cli.output import console, print_json
    from robustcast_services.store.upkeep.size import measure

    settings = {name: _settings(config_path, name) for name in stream_names(config_path, stream)}
    now = datetime.now(UTC)
    with open_store(config_path) as store, store.read() as connection:
        reports = {
            name: _report(connection, name, plan, now) | {"watch": watched}
            for name, (plan, watched) in settings.items()
        }
        size = measure(connection, now)
    if as_json:
        print_json({"streams": reports, "store": size})
        return
    for name, report in reports.items():
        _print_report(name, report)
    console.print(_describe_store(store, size))


def _describe_store(store: "Store", size: "Size") -> str:
    from rich.filesize import decimal

    place = store.file or ".".join(filter(None, (store.url.database, store.schema)))
    held = f"The store {place} holds {decimal(size.bytes)}."
    if size.bytes_per_day is None:
        return f"{held} Its growth shows after a day of use."
    span = "day" if round(size.days or 0) == 1 else f"{size.days:.0f} days"
    if size.bytes_per_day <= 0:
        return f"{held} It has not grown in the last {span}."
    daily, yearly = (decimal(round(size.bytes_per_day * days)) for days in (1, 365))
    return f"{held} In the last {span} it grew by {daily} a day, which is {yearly} a year."


def _settings(path: Path, name: str) -> tuple["Schedule", str | None]:
    """A stream's schedule, and its watched column."""
    from robustcast_services.schedule import Schedule

    try:
        given = read_settings(path)["streams"][name]
        return Schedule(**given.get("schedule", {})), given.get("columns", {}).get("watch")
    except (TypeError, AttributeError, InputError):
        from robustcast_services.config import load_config

        # The full check is slow to import, but names the place.
        stream = load_config(path).streams[name]
        return stream.schedule, stream.columns.watch


def _report(
    connection: "Connection", name: str, schedule: "Schedule", now: datetime
) -> dict[str, Any]:
    from robustcast_services.store import forecasts, models, runs
    from robustcast_services.store.monitoring import incidents, reach, recent, risk

    ingested = runs.latest(connection, name, "ingest", runs.SUCCEEDED)
    live, standing = models.live(connection, name), risk.standing(connection, name)
    newest = recent.recent(connection, name)
    window = {"blocks": len(newest.blocks), "replayed": newest.replayed}
    return {
        "last_target": ingested and ingested.details.get("last_target"),
        "notes": ingested.details.get("notes", []) if ingested else [],
        "model": live and vars(live.model) | {"pinned": live.pinned},
        "forecast": forecasts.latest(connection, name),
        "invariance": standing and standing.verdict,
        "risk": risk.latest(connection, name),
        "recent": next((window | figures for figures in newest.figures(connection)), None),
        "open_incidents": reach.described(connection, incidents.unresolved(connection, name), now),
        "jobs": {
            job: {"last": runs.latest(connection, name, job), "next": schedule.next_slot(job, now)}
            for job in runs.JOBS
        },
    }


def _error(recent: dict[str, Any]) -> str:
    from robustcast_services.cli.output import cell

    error, informed = recent["error"], recent["informed_error"]
    source = "in a replay" if recent["replayed"] else "as issued"
    text = f"RMSE {cell(error)} {source}, over {recent['blocks']} of the newest blocks"
    if informed**2 < 0.9 * error**2:
        text += f"; {cell(informed)} if the known covariates had been planned as observed"
    return text


def _print_report(name: str, report: dict[str, Any]) -> None:
    from robustcast_services.cli.output import cell, console, print_rows

    model, issue, last_target = report["model"], report["forecast"], report["last_target"]
    watched = f"{report['watch']}: invariance and incidents describe it, and not our forecast"
    facts = {
        "Data": last_target and f"targets up to {cell(datetime.fromisoformat(last_target))}",
        "Model": model
        and f"version {model['version']}{' (pinned)' if model['pinned'] else ''}, "
        f"gamma {cell(model['gamma'])}, learnt up to {cell(model['cutoff'])}",
        "Forecast": issue
        and f"{issue.series_count:,} series from {cell(issue.origin)}, "
        f"issued {cell(issue.issued_at)}",
        **({"Watched": watched} if report["watch"] else {}),
        "Error": report["recent"] and _error(report["recent"]),
        "Invariance": report["invariance"] and report["invariance"].replace("_", " "),
        "Incidents": ", ".join(f"{i['id']} {i['kind']}" for i in report["open_incidents"])
        or "none open",
    }
    console.print(name, style="bold")
    for label, fact in facts.items():
        console.print(f"  {label:<11} {fact or 'none yet'}")
    for note in report["notes"]:
        console.print(f"  {note}", style="yellow")
    for incident in report["open_incidents"]:
        if incident["warning"]:
            console.print(f"  Incident {incident['id']}. {incident['warning']}", style="red")
    console.print()
    rows = []
    for job, times in report["jobs"].items():
        last = times["last"]
        outcome = (last.started_at, last.status, last.seconds) if last else (None, None, None)
        rows.append((job, *outcome, times["next"]))
    print_rows(("job", "last run", "outcome", "seconds", "next slot"), rows)
    for job, times in report["jobs"].items():
        if times["last"] and times["last"].error:
            console.print(f"{job} failed: {times['last'].error}", style="red")
    console.print()
