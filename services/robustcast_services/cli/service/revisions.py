"""`robustcast revisions`: which stored values changed, and when that became known."""

from typing import Annotated, Any

import typer

from robustcast_services.cli.service.common import ConfigOption, JsonOption, StreamOption
from robustcast_services.config_file import DEFAULT_PATH, choose_streams


def revisions(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only what became known after this time.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only what was known by this time.")
    ] = None,
    late: Annotated[
        bool, typer.Option("--late", help="Also first values that have a time of arrival.")
    ] = False,
    limit: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="How many to show for each stream.")
    ] = 100,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """List revised values, old beside new, the most recently known first."""
    from robustcast_services.cli import output
    from robustcast_services.config import load_config
    from robustcast_services.store.database import Store
    from robustcast_services.store.observations.revised import list_revised

    config = load_config(config_path)
    names = choose_streams(list(config.streams), stream)
    with Store(config.store) as store, store.read() as connection:
        found = {
            name: list_revised(connection, config.streams[name], since, until, limit, late=late)
            for name in names
        }
    if as_json:
        output.print_json({"streams": found})
        return
    for name, revised in found.items():
        if not revised.count:
            output.console.print(f"{name}: no value was revised.")
            continue
        output.print_rows(
            ("known at", "series", "time", "column", "old", "new"),
            (
                [*map(_in_full, (change | {"new": _or_withdrawn(change["new"])}).values())]
                for change in revised.values
            ),
            name,
        )
        if (more := revised.count - len(revised.values)) > 0:
            output.console.print(f"… and {more:,} more; see --limit.", style="dim")


def _or_withdrawn(value: Any) -> Any:
    return "withdrawn" if value is None else value


def _in_full(value: Any) -> Any:
    """A revision may be in the last digit."""
    return f"{value:.15g}" if isinstance(value, float) else value
