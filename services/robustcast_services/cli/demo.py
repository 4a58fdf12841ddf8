"""`robustcast demo`."""

from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sqlalchemy import Connection


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Then open the dashboard on the demo's store.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for --serve.")] = 8080,
) -> None:
    """Replay a simulated stream of three cities, with one harmless shift and one real break."""
    from robustcast_services import demo as world
    from robustcast_services.cli.output import console, progress
    from robustcast_services.store.database import Store

    console.print("Simulated data: hourly pollution (pm10) in three cities.", style="bold")
    console.print(
        f"  {world.SHIFT_START:%Y-%m-%d}  Two hot, still weeks. The inputs move, and their effects "
        "stay: nobody should be paged.\n"
        f"  {world.BREAK_START:%Y-%m-%d}  In {world.BROKEN_CITY}, the effect of "
        f"{world.BROKEN_VARIABLE} doubles. The monitor is told of neither.\n"
    )
    with TemporaryDirectory(prefix="robustcast-demo-") as name:
        config = world.configure(Path(name)).listening_on(None, port)
        with Store(config.store) as store:
            with progress("Ingesting, fitting and monitoring") as done:
                world.replay(store, config, Path(name), done)
            with store.read() as connection:
                _print_forecast(connection)
                _print_risk(connection)
                _print_alerts(connection)
            if not serve:
                console.print("Next: `robustcast demo --serve` shows this in the dashboard.")
                return
            from robustcast_services import serving
            from robustcast_services.roles import Role

            serving.serve(store, config, {Role.WEB}, _open_dashboard)


def _open_dashboard(url: str) -> None:
    import webbrowser
    from threading import Thread

    print(f"The dashboard is at {url} until you press Ctrl+C.", flush=True)
    # A text-mode browser does not return until it is closed.
    Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _print_forecast(connection: "Connection") -> None:
    import polars as pl

    from robustcast_services.cli.output import console, print_frame
    from robustcast_services.demo import STREAM
    from robustcast_services.store import forecasts

    issue = forecasts.latest(connection, STREAM)
    assert issue is not None
    rows = forecasts.frame(connection, issue).filter(pl.col("step") % 8 == 1)
    print_frame(rows.drop("origin", "step", "model"), "Forecast (every 8th of the next 24 hours)")
    console.print()


def _print_risk(connection: "Connection") -> None:
    import polars as pl

    from robustcast_services import demo as world
    from robustcast_services.cli.output import console, print_rows
    from robustcast_services.store.monitoring import risk

    def mean_risk(city: str, start: datetime, end: datetime) -> object:
        blocks = risk.blocks(connection, world.STREAM, series=city)
        return blocks.filter(pl.col("time").is_between(start, end, "left"))["risk"].mean()

    spans = {
        "calm": (world.SHIFT_START - timedelta(weeks=8), world.SHIFT_START),
        "harmless shift": (world.SHIFT_START, world.SHIFT_END),
        "after the break": (world.BREAK_START, world.END),
    }
    print_rows(
        ("city", *spans),
        ((city, *(mean_risk(city, *span) for span in spans.values())) for city in world.CITIES),
        "Risk (mean squared error of each day's forecast, made before the day was learnt)",
    )
    console.print()


def _print_alerts(connection: "Connection") -> None:
    from textwrap import fill

    from robustcast_services.cli.output import console
    from robustcast_services.demo import STREAM
    from robustcast_services.store.monitoring import incidents

    found = sorted(incidents.history(connection, STREAM), key=lambda incident: incident.opened)
    console.print("Alerts" if found else "No alerts", style="bold")
    for incident in found:
        outcome, style = ("PAGED", "bold red") if incident.paged_at else ("recorded", "")
        console.print(f"{incident.opened:%Y-%m-%d}  {incident.kind}  {outcome}", style=style)
        width = min(console.width, 100)
        console.print(fill(incident.message, width, initial_indent="  ", subsequent_indent="  "))
    console.print()
