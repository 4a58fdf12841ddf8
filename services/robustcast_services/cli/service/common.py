"""The options that commands on a configured service share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robustcast._utils.errors import InputError
from robustcast_services.config_file import choose_streams, read_settings, store_url

if TYPE_CHECKING:
    from robustcast_services.store.database import Store

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="ROBUSTCAST_CONFIG", help="The configuration file.")
]
StreamOption = Annotated[str | None, typer.Option("--stream", help="Only this stream.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
StepOption = Annotated[
    int | None, typer.Option(min=1, help="Periods between origins. Default: the horizon.")
]


def open_store(path: Path) -> "Store":
    """The configured store, without the imports that checking every setting takes."""
    from robustcast_services.store.database import Store

    return Store(store_url(path, read_settings(path)))


def stream_names(path: Path, wanted: str | None = None) -> list[str]:
    streams = read_settings(path).get("streams")
    if not (streams and isinstance(streams, dict)):
        raise InputError(f"{path} has no [streams.NAME] table. `robustcast init` drafts one.")
    return choose_streams(list(streams), wanted)


def one_stream(path: Path, wanted: str | None) -> str:
    names = stream_names(path, wanted)
    if len(names) > 1:
        raise InputError(f"Name the stream with --stream: {', '.join(names)}.")
    return names[0]
