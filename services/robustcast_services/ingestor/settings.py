"""A stream's sources, as `robustcast.toml` declares them."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from robustcast.tables.columns import Decimal, LaterRows, RepeatedHour, Repeats, Weeks
from robustcast_services.settings import Settings, VariableName


def _as_list(value: object) -> object:
    return [str(value)] if isinstance(value, str | Path) else value


def _web_address(url: str) -> str:
    if not re.match(r"https?://[^/\s]+", url):
        raise ValueError("an address must begin with http:// or https://")
    return url


def _pattern_with_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    if groups != 1:
        raise ValueError("put one pair of brackets around the series' name, as in '(.+)_2024'")
    return pattern


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Address = Annotated[str, AfterValidator(_web_address)]


class Layout(Settings):
    """Where one source is laid out differently from the stream's `columns`."""

    time: Names | None = None
    series: Names | None = None
    wide: Names | None = None
    known_at: str | None = None
    missing: Names | None = None
    dayfirst: bool | None = None
    decimal: Decimal | None = None
    sheet: str | None = None
    encoding: str | None = None
    repeats: Repeats | None = None
    repeated_hour: RepeatedHour | None = None
    later_rows: LaterRows | None = None
    weeks: Weeks | None = None
    periods_per_day: int | None = None


class BaseSource(Settings):
    """Relative paths start from `folder` in the validation context, or the working directory."""

    name: str | None = Field(default=None, min_length=1, max_length=100)
    """What messages call the source, and the key under which its progress is kept."""
    series: str | None = Field(default=None, min_length=1)
    """The series to which every row belongs."""
    _folder: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _remember_folder(self, info: ValidationInfo) -> Self:
        if info.context and "folder" in info.context:
            self._folder = Path(info.context["folder"])
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def promised(self) -> tuple[str, ...]:
        """The stream's columns that the settings say this source has."""
        return ()


class TableSource(BaseSource):
    """A source whose layout is the user's own."""

    columns: Layout = Layout()
    rename: dict[str, str] = Field(default_factory=dict)
    """The source's name for a target or covariate, and the stream's name for it."""


class RemoteSource(BaseSource):
    """A source that is asked only for recent periods, and now and then for everything."""

    lookback: int | None = Field(default=None, ge=0)
    """Periods before the newest stored one to ask for again. None: a week, or 12 if more."""
    compare_every_days: float = Field(default=7, gt=0)


class FileSource(TableSource):
    kind: Literal["file"] = "file"
    path: Names = Field(min_length=1)
    series_pattern: Annotated[str, AfterValidator(_pattern_with_group)] | None = None
    """Finds the series in each file's name."""


class UrlSource(TableSource):
    kind: Literal["url"]
    url: Address
    member: str | None = None
    """The file to take from a zip archive."""
    token_env: VariableName | None = None


class PushSource(TableSource):
    kind: Literal["push"]


class SqlSource(TableSource, RemoteSource):
    kind: Literal["sql"]
    query: str
    """`:since` stands for the earliest time wanted."""
    url: str | None = Field(default=None, repr=False)
    url_env: VariableName | None = None

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give the database as either url or url_env")
        return self


class FredSource(RemoteSource):
    kind: Literal["fred"]
    ids: dict[str, str] = Field(min_length=1)
    """The FRED series for each of the stream's columns."""
    vintages: bool = True
    key_env: VariableName = "FRED_API_KEY"
    url: Address = "https://api.stlouisfed.org/fred"

    @property
    def promised(self) -> tuple[str, ...]:
        return tuple(self.ids)


class FredCsvSource(RemoteSource):
    kind: Literal["fred_csv"]
    ids: dict[str, str] = Field(min_length=1)
    url: Address = "https://fred.stlouisfed.org/graph/fredgraph.csv"

    @property
    def promised(self) -> tuple[str, ...]:
        return tuple(self.ids)


class FredMdSource(BaseSource):
    """FRED-MD or FRED-QD. A file with `YYYY-MM` in its name is that month's vintage."""

    kind: Literal["fred_md"]
    path: Names = ()
    url: Address | None = None
    vintages: bool = True
    """False: the newest file is plain history, whatever its name."""

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if bool(self.path) == (self.url is not None):
            raise ValueError("give the data as either path or url")
        return self


class OpenAqSource(RemoteSource):
    kind: Literal["openaq"]
    sensors: dict[str, int] = Field(min_length=1)
    """The sensor for each of the stream's columns."""
    start: date
    min_coverage: float = Field(default=0, ge=0, le=100)
    key_env: VariableName = "OPENAQ_API_KEY"
    url: Address = "https://api.openaq.org/v3"

    @property
    def promised(self) -> tuple[str, ...]:
        return tuple(self.sensors)


class OpenMeteoSource(RemoteSource):
    kind: Literal["open_meteo"]
    api: Literal["forecast", "archive", "air_quality"] = "forecast"
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)
    variables: dict[str, str] = Field(min_length=1)
    """The hourly variable for each of the stream's columns."""
    start: date | None = None
    key_env: VariableName | None = None
    url: Address | None = None

    @property
    def promised(self) -> tuple[str, ...]:
        return tuple(self.variables)

    @model_validator(mode="after")
    def _archive_has_start(self) -> Self:
        if self.api == "archive" and self.start is None:
            raise ValueError("the archive needs a start date")
        return self


def _file_by_default(source: Any) -> Any:
    return {"kind": "file", **source} if isinstance(source, dict) else source


Source = Annotated[
    FileSource
    | UrlSource
    | PushSource
    | SqlSource
    | FredSource
    | FredCsvSource
    | FredMdSource
    | OpenAqSource
    | OpenMeteoSource,
    Field(discriminator="kind"),
    BeforeValidator(_file_by_default),
]
