"""The `robustcast` command. Commands import what they need when called, so it starts quickly."""

import atexit
import gc
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from robustcast._utils.errors import InputError
from robustcast_services.cli import demo
from robustcast_services.cli.files import causes, effects, forecast, init
from robustcast_services.cli.service import (
    alerts,
    backfill,
    compare,
    explain,
    models,
    override,
    retract,
    revisions,
    run,
    serve,
    status,
    upkeep,
)
from robustcast_services.failures import describe, is_expected


class Commands(TyperGroup):
    """Ends on a message instead of a traceback: 2 for bad input, 1 for a failure outside."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(error, BrokenPipeError) or not is_expected(error):
                raise
            print(f"Error: {describe(error)}", file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"robustcast {version('robustcast')}")
        raise typer.Exit


@app.callback()
def robustcast(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Forecasts that hold up when the world shifts."""


app.command()(demo.demo)
app.command()(forecast.forecast)
app.command()(forecast.backtest)
app.command()(effects.effects)
app.command()(effects.stress)
app.command()(causes.causes)
app.command()(init.init)
app.command()(run.run)
app.command()(backfill.backfill)
app.command()(serve.serve)
app.command()(status.status)
app.command()(revisions.revisions)
app.command()(retract.retract)
app.command()(override.override)
app.command()(models.models)
app.command()(compare.compare)
app.command()(explain.explain)
app.command()(models.rollback)
app.command()(upkeep.backup)
app.command()(upkeep.restore)
app.command()(upkeep.prune)
app.add_typer(alerts.app, name="alerts")


def main() -> None:
    # Searching the libraries' own objects for garbage, as they load and again at exit, takes a
    # fifth of a short command's time.
    if "serve" not in sys.argv:
        gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app()
