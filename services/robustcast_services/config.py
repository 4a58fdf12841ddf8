"""robustcast.toml, checked. An unknown setting is refused: a misspelt one would do nothing."""

import re
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Self, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from robustcast._utils.errors import InputError
from robustcast.forecasting.settings import MAX_HORIZON, ModelSettings
from robustcast.monitoring.settings import MonitorSettings
from robustcast.tables.columns import LIST_ROLES, Columns
from robustcast_services.cluster import checked_address
from robustcast_services.config_file import DEFAULT_PATH, DEFAULT_STORE, read_settings, store_url
from robustcast_services.ingestor.settings import Source
from robustcast_services.monitor.settings import Notifier, check_notifiers
from robustcast_services.schedule import Schedule
from robustcast_services.settings import Settings
from robustcast_services.web.settings import WebSettings


class StreamConfig(Settings):
    """One table of series with one target, forecast by one model."""

    name: str
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON, strict=True)]
    columns: Columns
    sources: tuple[Source, ...] = ()
    model: ModelSettings = Field(default_factory=ModelSettings)
    monitor: MonitorSettings = Field(default_factory=MonitorSettings)
    schedule: Schedule = Field(default_factory=Schedule)
    stale_hours: float | None = Field(default=None, gt=0)
    """How long the feed may bring nothing new. None: learnt from its arrivals."""

    @field_validator("name")
    @classmethod
    def _fits_in_an_address(cls, name: str) -> str:
        if not (name.strip(". ") and name.isprintable()) or len(name) > 100 or set(name) & {*"/\\"}:
            raise ValueError("a stream's name takes 1 to 100 characters and no slash")
        return name

    @field_validator("model")
    @classmethod
    def _import_candidates(cls, model: ModelSettings) -> ModelSettings:
        """Only the configuration may name code to import. A stored model may not."""
        for name in model.candidates:
            try:
                resolve_name(name)
            except (ImportError, AttributeError, ValueError) as error:
                raise ValueError(
                    f"the candidate {name!r} cannot be imported: {error}. Give it as "
                    "module:Class, with the module installed or on PYTHONPATH"
                ) from None
        return model

    @field_validator("columns", mode="before")
    @classmethod
    def _allow_single_names(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        lists = {role: columns[role] for role in LIST_ROLES if role in columns}
        return columns | {
            role: [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
            for role, names in lists.items()
        }


class Config(Settings):
    store: str = Field(default=DEFAULT_STORE, repr=False)
    retention_days: int | None = Field(default=None, ge=1, le=36_500)
    """`serve` prunes what is older once a day. None sets no limit."""
    thinning: bool = True
    """Delete old forecasts and model versions that were replaced within hours."""
    scheduler: Annotated[str, AfterValidator(checked_address)] | None = None
    """The Dask scheduler whose workers do the refits. None: this machine."""
    streams: dict[str, StreamConfig] = Field(min_length=1)
    notifiers: tuple[Notifier, ...] = ()
    web: WebSettings = Field(default_factory=WebSettings)

    @field_validator("streams", mode="before")
    @classmethod
    def _name_streams(cls, streams: Any) -> Any:
        if not isinstance(streams, dict):
            return streams
        return {
            name: {**stream, "name": name} if isinstance(stream, dict) else stream
            for name, stream in streams.items()
        }

    @model_validator(mode="after")
    def _check_notifiers(self) -> Self:
        check_notifiers(self.notifiers, set(self.streams))
        return self

    def listening_on(self, host: str | None, port: int | None) -> Self:
        given = {"host": host, "port": port}
        web = self.web.model_copy(update={k: v for k, v in given.items() if v is not None})
        return self.model_copy(update={"web": web})


def load_config(path: Path = DEFAULT_PATH) -> Config:
    return parse_config(read_settings(path), path)


def parse_config(settings: dict[str, Any], path: Path = DEFAULT_PATH) -> Config:
    """Check settings as if they stood in the file at `path`, where relative paths start."""
    try:
        return Config.model_validate(
            {**settings, "store": store_url(path, settings)},
            context={"folder": path.absolute().parent},
        )
    except ValidationError as error:
        faults = "\n".join(f"  {_describe(fault)}" for fault in error.errors()[:10])
        raise InputError(f"{path} cannot be used:\n{faults}") from None


def with_setting_names(message: str) -> str:
    """The table reader names the options of `init`, which in the service are settings."""
    settings = {f"--{field.name}".replace("_", "-"): field.name for field in fields(Columns)}
    settings |= {
        "--final": "final = true",
        "--dayfirst": "dayfirst = true",
        "--monthfirst": "dayfirst = false",
    }
    return re.sub(
        r"(?<=[ (])--[a-z-]+",
        lambda option: f"columns.{settings[option[0]]}" if option[0] in settings else option[0],
        message,
    )


def _describe(fault: ErrorDetails) -> str:
    # A fault's input is never quoted: it may be a secret.
    place = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in fault["loc"])
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        names = _setting_names(Config) - {fault["loc"][-1]}
        similar = get_close_matches(str(fault["loc"][-1]), names, n=1, cutoff=0.75)
        remedy = f"Did you mean {similar[0]!r}?" if similar else "Remove it, or move it."
        if "model" in fault["loc"] and (new := ModelSettings.RENAMED.get(str(fault["loc"][-1]))):
            return f"{place[1:]} is now called {new!r}. Rename it."
        return f"{place[1:]} is not a known setting. {remedy}"
    if fault["type"] == "missing":
        return f"{place[1:]} is missing. Add it."
    message = fault["msg"].removeprefix("Value error, ").replace("tuple", "list")
    return f"{place[1:]}: {message}" if place else message


def _setting_names(kind: Any) -> set[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        members = {name: field.annotation for name, field in kind.model_fields.items()}
    elif isinstance(kind, type) and is_dataclass(kind):
        members = {field.name: get_type_hints(kind)[field.name] for field in fields(kind)}
    else:
        return set().union(*map(_setting_names, get_args(kind)))
    return set(members).union(*map(_setting_names, members.values()))
