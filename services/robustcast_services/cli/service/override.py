"""`robustcast override`: put a planner's own numbers in place of the model's."""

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
    from robustcast_services.store.overrides import StoredOverride


def override(
    file: Annotated[
        str | None,
        typer.Argument(help="The time, perhaps the series, and the target's column or scale."),
    ] = None,
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help="A series or a total. Default: each series.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--since", "--start", metavar="TIME", help="The first period.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--end", metavar="TIME", help="The last period, day or month."),
    ] = None,
    value: Annotated[
        float | None, typer.Option("--set", metavar="VALUE", help="The mean of each period.")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(metavar="FACTOR", help="0.8 takes a fifth off the forecast.")
    ] = None,
    why: Annotated[str | None, typer.Option(metavar="TEXT", help="The reason.")] = None,
    who: Annotated[str | None, typer.Option(metavar="NAME", help="Default: your login.")] = None,
    withdraw: Annotated[int | None, typer.Option(metavar="ID", help="End an override.")] = None,
    show: Annotated[
        bool, typer.Option("--list", help="List the overrides, and say whether they helped.")
    ] = False,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Set or scale the forecast of a series or a total, until that is past or withdrawn."""
    from datetime import UTC, datetime
    from getpass import getuser

    from robustcast_services.cli import output
    from robustcast_services.config import load_config
    from robustcast_services.planning import scores
    from robustcast_services.planning.overrides import Planner
    from robustcast_services.store import forecasts, overrides
    from robustcast_services.store.database import Store

    is_typed = any(each is not None for each in (series, since, until, value, scale))
    if bool(file) + is_typed + (withdraw is not None) + show != 1 or (is_typed and not since):
        raise InputError("Give one of: a file; --since with --set or --scale; --withdraw; --list.")
    config = load_config(config_path)
    settings, verdict = config.streams[one_stream(config_path, stream)], None
    with Store(config.store) as store:
        planner = Planner(store, settings, who or getuser(), datetime.now(UTC))
        if since:
            made = planner.add(lambda scope: [scope.entry(series, since, until, value, scale)], why)
        elif file:
            made = planner.add(lambda scope: scope.read(file), why)
        elif withdraw is not None:
            made = [planner.withdraw(withdraw)]
        with store.read() as connection:
            issue = forecasts.latest(connection, settings.name)
            if show and (made := overrides.history(connection, settings.name)):
                window = scores.Window(0, min(each.since for each in made).isoformat())
                verdict = scores.score(connection, settings, None, window).overrides
    if as_json:
        output.print_json({"overrides": made, "forecast": issue, "scored": verdict})
        return
    _print(made)
    if verdict:
        output.console.print(verdict.verdict)
    if issue and not show:
        output.console.print(f"Forecast {issue.id} is in force.")
        output.print_notes([note for note in issue.notes if "override" in note])


def _print(made: list["StoredOverride"]) -> None:
    from robustcast_services.cli import output

    if not made:
        output.console.print("There are no overrides.")
        return
    names = (
        "id",
        "series",
        "since",
        "until",
        "how",
        "value",
        "who",
        "why",
        "made_at",
        "withdrawn_at",
    )
    rows = (vars(each) | {"series": each.series or "each series"} for each in made)
    output.print_rows([n.replace("_", " ") for n in names], ([r[n] for n in names] for r in rows))
