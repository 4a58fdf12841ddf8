"""`robustcast backfill`: issue the forecasts of a past range, from what was known at each time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StepOption,
    StreamOption,
    one_stream,
)
from robustcast_services.config_file import DEFAULT_PATH
from robustcast_services.roles import Job, lock_name

if TYPE_CHECKING:
    from datetime import datetime

    from robustcast.tables.grid import Grid
    from robustcast_services.config import Config, StreamConfig
    from robustcast_services.store.database import Store
    from robustcast_services.store.forecasts import Issue


def backfill(
    start: Annotated[str, typer.Option(metavar="TIME", help="The first origin.")],
    end: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The last origin. Default: the forecast in force's."),
    ] = None,
    step: StepOption = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write the range's forecasts to this .csv, .xlsx or .parquet."),
    ] = None,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Issue the forecasts that a past range lacks. It pulls nothing and pages nobody."""
    import polars as pl

    from robustcast.tables.io.write import write_table
    from robustcast_services.cli import output
    from robustcast_services.cli.service.run import check_out
    from robustcast_services.config import load_config
    from robustcast_services.cycle import utc_now
    from robustcast_services.store import forecasts
    from robustcast_services.store.database import Store

    config = load_config(config_path)
    chosen = config.streams[one_stream(config_path, stream)]
    if out:
        check_out(out, config)
    started = utc_now()
    issued: dict[int, Issue] = {}
    kept: dict[int, Issue] = {}
    with Store(config.store) as store, output.progress(f"Backfilling {chosen.name}") as progress:
        grid, origins = _origins(store, chosen, start, end, step or chosen.horizon)
        for done, origin in enumerate(origins, 1):
            with store.read() as connection:
                held = forecasts.history(connection, chosen.name, origin=grid.time(origin), limit=1)
            issue = held[0] if held else _replay(store, config, chosen, grid.starts(origin).item())
            if issue:
                (kept if issue.issued_at < started else issued)[issue.id] = issue
            progress(done / len(origins))
        issues = sorted((kept | issued).values(), key=lambda issue: issue.origin)
        if not issues:
            raise InputError("No target was known at any of these times. Give a later --end.")
        if out:
            with store.read() as connection:
                frames = [forecasts.frame(connection, issue) for issue in issues]
            write_table(pl.concat(frames, how="diagonal_relaxed"), out, grid)
    if as_json:
        output.print_json({"issued": list(issued.values()), "kept": list(kept.values())})
        return
    first, last = (output.cell(issue.origin) for issue in (issues[0], issues[-1]))
    output.console.print(
        f"{chosen.name}: forecasts from {first} to {last}: issued {len(issued):,}, and "
        f"{len(kept):,} were there already.{f' Wrote {out}.' if out else ''}"
    )


def _origins(
    store: "Store", stream: "StreamConfig", start: str, end: str | None, step: int
) -> tuple["Grid", range]:
    """None lies past the forecast in force, so each is a replay, and the monitor has seen it."""
    from robustcast_services.cli.output import cell
    from robustcast_services.store import forecasts, observations

    with store.read() as connection:
        state = observations.describe(connection, stream.name)
        current = forecasts.latest(connection, stream.name)
    if state is None or current is None:
        raise InputError(f"{stream.name!r} has no forecast yet. Run `robustcast run` first.")
    grid, dayfirst = state.grid, stream.columns.dayfirst
    first, last = grid.period_of(start, dayfirst), grid.period_of(current.origin)
    if first > last:
        raise InputError(
            f"--start {start} is after the forecast in force, which is from "
            f"{cell(current.origin)}. Give an earlier time, or use `robustcast run`."
        )
    if first <= state.first_period:
        raise InputError(
            f"No target is known before {start}. Give a --start after "
            f"{cell(grid.time(state.first_period))}."
        )
    if end and (last := min(last, grid.period_of(end, dayfirst))) < first:
        raise InputError(f"--start {start} is after --end {end}. Swap them.")
    return grid, range(first, last + 1, step)


def _replay(
    store: "Store", config: "Config", stream: "StreamConfig", as_of: "datetime"
) -> "Issue | None":
    """Outside a cycle, so that a failure is the caller's to see and opens no incident."""
    from robustcast_services.cycle import utc_now
    from robustcast_services.store import forecasts
    from robustcast_services.trainer.publish import publish
    from robustcast_services.trainer.refit import refit

    with store.lock(lock_name(stream.name, Job.REFIT)):
        fit = refit(store, stream, utc_now(), as_of.isoformat(), lambda _: None, config.scheduler)
    if "version" not in fit:
        return None
    with store.lock(lock_name(stream.name, Job.FORECAST)):
        now = utc_now()
        published = publish(store, stream, now, now, as_of, fit["version"])
    with store.read() as connection:
        return forecasts.find(connection, stream.name, published["issue"])
