"""`robustcast models` and `robustcast rollback`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    one_stream,
    open_store,
    stream_names,
)
from robustcast_services.config_file import DEFAULT_PATH


def models(
    stream: StreamOption = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to show.")] = 20,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """List model versions, newest first, and why each is or is not live."""
    from robustcast_services.cli.output import print_json, print_rows
    from robustcast_services.store import models as stored

    listed: list[dict[str, Any]] = []
    names = stream_names(config_path, stream)
    with open_store(config_path) as store, store.read() as connection:
        for name in names:
            if (live := stored.live(connection, name)) is None:
                continue
            versions = stored.history(connection, name, limit=limit)
            versions += [] if live.model in versions else [live.model]
            listed += stored.with_standing(connection, name, versions)
    if as_json:
        print_json(listed)
        return
    print_rows(
        ("stream", "version", "live", "fitted", "learnt up to", "gamma", "last event"),
        (
            (
                *(model["stream"], model["version"]),
                "pinned" if model["pinned"] else "live" if model["live"] else "",
                *(model["created_at"], model["cutoff"], model["gamma"]),
                " ".join(f"{event.action}: {event.reason}" for event in model["events"][-1:]),
            )
            for model in listed
        ),
    )


def rollback(
    version: Annotated[
        int | None, typer.Argument(help="The version to pin.", show_default="the one before")
    ] = None,
    release: Annotated[
        bool, typer.Option("--release", help="End the pin, so that refits go live again.")
    ] = False,
    stream: StreamOption = None,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Go back to an earlier model version, and pin it through later refits."""
    from robustcast_services.cli.output import console, print_notes
    from robustcast_services.config import load_config
    from robustcast_services.store import forecasts
    from robustcast_services.store import models as stored
    from robustcast_services.store.database import Store
    from robustcast_services.trainer.publish import roll_back

    config = load_config(config_path)
    chosen = config.streams[one_stream(config_path, stream)]
    if release and version is not None:
        raise InputError("Give either a version to pin or --release.")
    with Store(config.store) as store:
        if release:
            with store.write(f"models {chosen.name}") as connection:
                model = stored.release(connection, chosen.name, datetime.now(UTC))
            console.print(f"Released version {model.version}. The next refit may replace it.")
            return
        model = roll_back(store, chosen, version, datetime.now(UTC))
        with store.read() as connection:
            issue = forecasts.latest(connection, chosen.name)
    print_notes(issue.notes if issue else ())
    console.print(
        f"Version {model.version} of {chosen.name} is live and has issued a forecast. It stays "
        "pinned until `robustcast rollback --release`."
    )
