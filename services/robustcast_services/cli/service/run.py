"""`robustcast run`: one cycle, for a first look or for an orchestrator of your own."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.options import Scenario, named_files
from robustcast_services.cli.service.common import ConfigOption, JsonOption, StreamOption
from robustcast_services.config_file import DEFAULT_PATH, choose_streams
from robustcast_services.failures import describe, is_expected
from robustcast_services.roles import Job

if TYPE_CHECKING:
    import polars as pl

    from robustcast_services.config import Config
    from robustcast_services.cycle import Cycle
    from robustcast_services.store.database import Store
    from robustcast_services.store.forecasts import Issue


def run(
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="Use only what was known at this time.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the forecast to this .csv, .xlsx or .parquet file.")
    ] = None,
    scenario: Scenario = None,
    only: Annotated[
        list[Job] | None, typer.Option(help="Run just this job. May be given more than once.")
    ] = None,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Run one cycle: ingest, refit, forecast and monitor."""
    from robustcast_services.cli import output
    from robustcast_services.config import load_config
    from robustcast_services.cycle import Cycle, utc_now
    from robustcast_services.monitor.delivery import deliver
    from robustcast_services.store.database import Store

    config = load_config(config_path)
    names = choose_streams(list(config.streams), stream)
    jobs = [job for job in Job if job in (only or Job)]
    if as_of and Job.FORECAST in jobs and Job.REFIT not in jobs:
        raise InputError("A forecast --as-of needs the model of that time: add --only refit.")
    if (out or scenario) and Job.FORECAST not in jobs:
        raise InputError(
            f"{'--out' if out else '--scenario'} needs a forecast: add --only forecast."
        )
    if scenarios := named_files(scenario, out):
        if len(names) > 1:
            raise InputError(f"Name the scenarios' stream with --stream: {', '.join(names)}.")
        if as_json and not out:
            raise InputError("The JSON holds no forecast. Add --out to write the scenarios.")
    if out:
        check_out(out, config)
    # Failures are reported below, in words.
    logging.getLogger("robustcast_services.cycle").addHandler(logging.NullHandler())
    cycles, reports, frames, failures = {}, {}, {}, []
    with Store(config.store) as store:
        for name in names:
            with output.progress(f"Running {name}") as progress:
                cycle = Cycle(store, config, config.streams[name], as_of, progress=progress)
                cycle.run(jobs)
            cycles[name] = cycle
            failures += [(name, error) for error in cycle.failures.values()]
        undelivered = deliver(store, config, utc_now()).errors
        for name, cycle in cycles.items():
            reports[name], frame = _report(cycle)
            if frame is not None and scenarios:
                frame = _with_scenarios(cycle, reports[name]["forecast"], scenarios)
            if frame is not None:
                frames[name] = frame
        if out and frames:
            _write(store, frames, out, with_stream=len(names) > 1)
    output.print_notes(undelivered)
    if as_json:
        output.print_json({"streams": reports})
    else:
        for name, report in reports.items():
            _print_report(name, report, None if out else frames.get(name))
        if out and frames:
            output.console.print(f"Wrote {out}.")
    for name, error in failures:
        if not is_expected(error):
            raise error
        output.errors.print(f"Error in {name}: {describe(error)}")
    if failures:
        raise typer.Exit(2 if any(isinstance(error, InputError) for _, error in failures) else 1)
    if Job.FORECAST in jobs and not frames:
        raise InputError(
            f"No target is known before {as_of}. Give a later --as-of, or check the sources."
            if as_of
            else "There is nothing to forecast from yet. Check the sources, or push some data."
        )


def check_out(out: Path, config: "Config") -> None:
    """Refuse a path that cannot take a table, or that a stream would read back as its data."""
    from robustcast.tables.io.write import check_destination
    from robustcast.tables.read import would_read

    check_destination(out)
    for stream in config.streams.values():
        for source in stream.sources:
            for pattern in getattr(source, "path", ()):
                if would_read(source.folder / Path(pattern).expanduser(), out):
                    raise InputError(
                        f"--out {out} is among the files that {stream.name!r} reads ({pattern}). "
                        "Write the forecast elsewhere."
                    )


def _report(cycle: "Cycle") -> tuple[dict[str, Any], "pl.DataFrame | None"]:
    from robustcast_services.planning import issued
    from robustcast_services.store import forecasts
    from robustcast_services.store.monitoring import incidents, reach

    name = cycle.stream.name
    issue_id = cycle.details.get(Job.FORECAST, {}).get("issue")
    with cycle.store.read() as connection:
        issue = forecasts.find(connection, name, issue_id) if issue_id else None
        frame, shape = None, issued.Shape(totals=cycle.stream.model.totals)
        if issue and shape.totals and not forecasts.has_distribution(connection, issue):
            shape = issued.Shape()
            issue = replace(issue, notes=[*issue.notes, "A replay has no calendar totals."])
        if issue:
            notes = issued.calendar_notes(connection, cycle.stream, issue, shape, None)
            frame = issued.rows(connection, cycle.stream, issue, shape)
            issue = replace(issue, notes=[*issue.notes, *notes])
        still_open = reach.described(
            connection, incidents.unresolved(connection, name), cycle.clock()
        )
    report = {
        "jobs": cycle.details,
        "errors": {job: describe(error) for job, error in cycle.failures.items()},
        "forecast": issue,
        "open_incidents": still_open,
    }
    return report, frame


def _with_scenarios(cycle: "Cycle", issue: "Issue", files: dict[str, str]) -> "pl.DataFrame":
    """Nothing of them is stored."""
    from robustcast.forecasting.planning.scenarios import forecast_scenarios
    from robustcast_services.cli.output import print_notes
    from robustcast_services.planning.bases import issued_bases
    from robustcast_services.trainer.publish import overrides_from

    with cycle.store.read() as connection:
        [basis] = issued_bases(connection, cycle.stream, [issue])
        planned = overrides_from(connection, issue.stream, basis.table.grid, issue.origin)
    model = replace(basis.model, overrides=() if issue.replay else (*planned.values(),))
    made = forecast_scenarios(model, basis.table, files, basis.origin)
    print_notes(note for note in made.notes if note not in issue.notes)
    return made.frame


def _write(
    store: "Store", frames: dict[str, "pl.DataFrame"], out: Path, *, with_stream: bool
) -> None:
    from robustcast.tables.io.write import write_streams
    from robustcast_services.store import observations

    with store.read() as connection:
        states = [observations.describe(connection, name) for name in frames]
    grids = {state.grid for state in states if state}
    write_streams(frames, out, grids, named=with_stream)


def _print_report(name: str, report: dict[str, Any], frame: "pl.DataFrame | None") -> None:
    from robustcast.tables.io.raw import counted
    from robustcast_services.cli.output import cell, console, print_frame, print_notes

    jobs, issue = report["jobs"], report["forecast"]
    ingested, refitted = jobs.get(Job.INGEST, {}), jobs.get(Job.REFIT, {})
    done = []
    if "rows" in ingested:
        done.append(f"stored {counted(ingested['rows'], 'row')} ({ingested['revised']:,} revised)")
    if "blocks" in refitted:
        done.append(f"learnt {counted(refitted['blocks'], 'block')}")
    if issue:
        done.append(
            f"forecast {issue.series_count:,} series from {cell(issue.origin)} "
            f"with model version {issue.model_version}"
        )
    if Job.MONITOR in jobs:
        done.append(f"open incidents: {len(report['open_incidents'])}")
    if done:
        console.print(f"{name}: {'; '.join(done)}.")
    print_notes([*ingested.get("notes", ()), *(issue.notes if issue else ())])
    if refitted.get("refused"):
        print_notes([f"Model version {refitted['version']} was refused. {refitted['refused']}"])
    if frame is not None:
        print_frame(frame.drop("origin"))
    for incident in report["open_incidents"]:
        console.print(f"Incident {incident['id']} ({incident['kind']}): {incident['message']}")
        if incident["warning"]:
            console.print(incident["warning"], style="red")
