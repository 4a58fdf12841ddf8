"""`robustcast retract`: withdraw stored values, list what was withdrawn, or bring it back."""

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
    from robustcast_services.ingestor.retract import Summary


def retract(
    series: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this series. May be given more than once."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option("--since", "--start", metavar="TIME", help="The first period to withdraw."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--end", metavar="TIME", help="The last period, day or month."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Only this column. Default: the target and --past ones."),
    ] = None,
    undo: Annotated[
        int | None, typer.Option(metavar="ID", help="Bring back what a retraction withdrew.")
    ] = None,
    show: Annotated[bool, typer.Option("--list", help="List the retractions.")] = False,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Withdraw stored values by series and span, as a revision that can be undone."""
    from datetime import UTC, datetime

    from robustcast.tables.io.raw import counted
    from robustcast_services.cli import output
    from robustcast_services.config import load_config
    from robustcast_services.ingestor import retract as retracting
    from robustcast_services.store.database import Store

    if bool(series or since or until or column) + (undo is not None) + show > 1:
        raise InputError("Give only one of --undo, --list and the values to withdraw.")
    config, now = load_config(config_path), datetime.now(UTC)
    settings = config.streams[one_stream(config_path, stream)]
    with Store(config.store) as store:
        with store.read() as connection:
            earlier = retracting.list_retractions(connection, settings)
        if show:
            _print_list(earlier, as_json)
            return
        if undo is not None:
            made = retracting.undo(store, settings, undo, now)
        else:
            made = retracting.retract(
                store,
                settings,
                now,
                series=series or (),
                since=since,
                until=until,
                columns=column or (),
            )
    span = f"from {output.cell(made.since)} to {output.cell(made.until)}"
    what = f"{counted(made.values, 'value')} {span}"
    if as_json:
        output.print_json(made)
    elif made in earlier:
        output.console.print(
            f"Retraction {made.id}, of {what}, was already undone. Nothing changed."
        )
    elif made.undone_at:
        output.console.print(f"Undid retraction {made.id}, of {what}. The next cycle learns them.")
    else:
        output.console.print(
            f"Withdrew {what}. The next cycle forecasts without them; "
            f"`robustcast retract --undo {made.id}` brings them back."
        )


def _print_list(made: list["Summary"], as_json: bool) -> None:
    from robustcast.tables.io.raw import listed
    from robustcast_services.cli import output

    if as_json:
        output.print_json({"retractions": made})
    elif not made:
        output.console.print("No value was withdrawn.")
    else:
        shown = (
            {"series": listed(m.series or ["all"]), "columns": listed(m.columns)} for m in made
        )
        output.print_rows(
            ("id", "series", "since", "until", "columns", "values", "retracted at", "undone at"),
            (list((vars(each) | names).values()) for each, names in zip(made, shown, strict=True)),
        )
