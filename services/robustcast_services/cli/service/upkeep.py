"""`robustcast backup`, `restore` and `prune`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from robustcast_services.cli.service.common import ConfigOption, JsonOption, open_store
from robustcast_services.config_file import DEFAULT_PATH


def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")],
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Copy the whole store to one file. The service may keep running."""
    from robustcast_services.store.upkeep.backup import back_up

    with open_store(config_path) as store:
        back_up(store, file)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `robustcast backup`.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard all that the store holds.")
    ] = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Fill the store from a backup of either kind of database."""
    from robustcast_services.store.upkeep import backup

    with open_store(config_path) as store:
        backup.restore(store, file, replace=replace)
    print(f"Restored {file}.")


def prune(
    days: Annotated[int, typer.Option(min=0, max=36_500, help="Keep this many days of results.")],
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Delete old forecasts, model versions, runs and resolved incidents. Observations stay."""
    from robustcast_services.cli.output import print_json
    from robustcast_services.store.upkeep import retention

    with open_store(config_path) as store:
        removed = retention.prune(store, datetime.now(UTC) - timedelta(days=days))
    if as_json:
        print_json({"removed": removed})
    else:
        print(f"Removed {', '.join(f'{count:,} {kind}' for kind, count in removed.items())}.")
