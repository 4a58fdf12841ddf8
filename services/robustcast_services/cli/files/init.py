"""`robustcast init`: look at the data, say what is in it, and write robustcast.toml."""

import os
import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.files.model_options import with_model
from robustcast_services.cli.options import with_columns
from robustcast_services.cli.output import console
from robustcast_services.cli.service.common import ConfigOption
from robustcast_services.config_file import DEFAULT_PATH, DEFAULT_STORE, read_settings

if TYPE_CHECKING:
    from robustcast.tables.grid import Grid
    from robustcast.tables.profile.survey import Survey


@with_columns
@with_model
def init(
    column_settings: dict[str, Any],
    model_settings: dict[str, Any],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="DATA", help="Files, folders or patterns.", show_default=False),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, help="How many periods ahead. Default: by the frequency.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The stream's name. Default: the target.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="bike|air|economy", help="Use a public data set.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A preset's files, so that they are not downloaded.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace another configuration.")] = False,
    config: ConfigOption = DEFAULT_PATH,
) -> None:
    """Look at your data and write robustcast.toml. Columns that are not named are guessed."""
    model = _as_written(model_settings)
    if preset is not None:
        if files or column_settings or name:
            raise InputError("A preset names its own data and columns. Give its files with --data.")
        from robustcast_services.presets import preset_config

        settings = preset_config(preset, data)
        for stream in settings["streams"].values():
            stream["horizon"] = horizon or stream["horizon"]
            for source in stream["sources"]:
                if isinstance(paths := source.get("path"), str):
                    source["path"] = _as_seen_from(config, paths)
                elif paths:
                    source["path"] = [_as_seen_from(config, path) for path in paths]
    elif files and data is None:
        settings = _draft(files, column_settings, horizon, name, config)
    else:
        raise InputError("Name your data, as in `robustcast init sales.csv`, or use --preset.")
    for stream in settings["streams"].values() if model else ():
        stream["model"] = stream.get("model", {}) | model
    _write(config, {"store": DEFAULT_STORE, **settings}, force)


def _as_written(given: dict[str, Any]) -> dict[str, Any]:
    """The model's settings, checked, as TOML can hold them. It has `inf`, and no null."""
    from robustcast.forecasting.settings import ModelSettings

    def stated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value is not None and value != ()}

    checked = asdict(ModelSettings(**given), dict_factory=stated)
    return {name: value for name, value in checked.items() if name in given}


def _draft(
    files: list[str], given: dict[str, Any], horizon: int | None, name: str | None, config: Path
) -> dict[str, Any]:
    from robustcast.tables.profile.survey import survey
    from robustcast.tables.read import expand
    from robustcast.tables.table import SERIES

    found = survey(files, given)
    columns = found.table.columns
    chosen = horizon or _usual_horizon(found.table.grid)
    _report(found, given, None if horizon else chosen)
    settings = {
        field.name: getattr(columns, field.name)
        for field in fields(columns)
        if getattr(columns, field.name) != field.default
    }
    # A later export may be too short to show which columns hold labels.
    frame = found.table.frame
    if labels := [name for name in columns.covariates if not frame.schema[name].is_numeric()]:
        settings["categorical"] = labels
    paths = [_as_seen_from(config, file) for file in files]
    source = {"kind": "file", "path": paths if len(paths) > 1 else paths[0]}
    if (
        not columns.series
        and frame[SERIES].unique().to_list() == [columns.target]
        and len(expand(files)) > 1
    ):
        source["series"] = columns.target
    name = name or re.sub(r"\W+", "_", columns.target.lower()).strip("_")[:100] or "forecast"
    return {"streams": {name: {"horizon": chosen, "columns": settings, "sources": [source]}}}


def _usual_horizon(grid: "Grid") -> int:
    if grid.unit == "second":
        return min(max(86_400 // grid.count, 1), 288)
    if grid.unit in ("month", "half-month"):
        return max(12 // grid.count, 1)
    return 8 if grid.count > 1 else {"day": 14, "weekday": 10}[grid.unit]


def _as_seen_from(config: Path, file: str) -> str:
    """A path from the configuration's folder, so that the folder can be moved or mounted.

    An absolute path to somewhere outside that folder stays as it is.
    """
    path, folder = Path(file).expanduser(), config.parent.resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{file} could not be read again by `run`. Save the data to a file.")
    if not path.is_absolute() or path.is_relative_to(folder):
        path = Path(os.path.relpath(path, folder))
    return path.as_posix()


def _report(found: "Survey", given: dict[str, Any], horizon: int | None) -> None:
    from robustcast.tables.io.raw import as_option, listed, quoted

    columns = found.table.columns
    roles = {"time": columns.time, "target": (columns.target,), "series": columns.series}
    guesses = [
        f"--{role} {shlex.quote(as_option(names))}"
        for role, names in roles.items()
        if names and role not in given
    ]
    if horizon:
        guesses.append(f"--horizon {horizon}")
    if guesses:
        console.print(f"Guessed: {' '.join(guesses)}", style="bold")
    for finding in found.findings:
        console.print(finding)
    for warning in found.warnings:
        console.print(f"Check: {warning}", style="yellow")
    if found.unused:
        console.print(
            f"Not used: {listed(map(quoted, found.unused), 12)}. "
            "List a column under `known` if it is known ahead, or else under `past`."
        )


def _write(path: Path, settings: dict[str, Any], force: bool) -> None:
    import tomlkit

    from robustcast.tables.io.write import write_whole
    from robustcast_services.config import parse_config

    text = tomlkit.dumps(settings)
    settings = tomllib.loads(text)
    parse_config(settings, path)
    if path.exists() and not force:
        with suppress(InputError):
            if read_settings(path) == settings:
                console.print(f"{path} already says this. Next: robustcast run")
                return
        raise InputError(
            f"{path} exists, with other settings. Add --force to replace it, "
            "or write another file with --config."
        )
    write_whole(path, text.encode())
    console.print(f"Wrote {path}. Next: robustcast run")
