"""Which columns of a table mean what, and how their cells are to be read."""

import codecs
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from robustcast._utils.errors import InputError

Unit = Literal["second", "day", "weekday", "half-month", "month"]
Repeats = Literal["refuse", "mean", "sum", "min", "max", "count"]
RepeatedHour = Literal["refuse", "order", "earlier", "later"]
Gaps = Literal["missing", "zero"]
Weeks = Literal["iso", "sunday"]
LaterRows = Literal["add", "replace"]
Decimal = Literal[".", ","]

FREQUENCIES: dict[str, tuple[Unit, int]] = {
    "minutely": ("second", 60),
    "half-hourly": ("second", 1800),
    "hourly": ("second", 3600),
    "daily": ("day", 1),
    "business-daily": ("weekday", 1),
    "weekly": ("day", 7),
    "fortnightly": ("day", 14),
    "semi-monthly": ("half-month", 1),
    "monthly": ("month", 1),
    "quarterly": ("month", 3),
    "half-yearly": ("month", 6),
    "yearly": ("month", 12),
}
# No bare "m": some tools read it as minutes and others as months.
_STEPS: dict[str, tuple[Unit, int]] = {
    "s|sec|second": ("second", 1),
    "min|minute": ("second", 60),
    "h|hr|hour": ("second", 3600),
    "d|day": ("day", 1),
    "b|weekday|business|business day": ("weekday", 1),
    "w|week": ("day", 7),
    "mo|month": ("month", 1),
    "q|quarter": ("month", 3),
    "y|year|annual": ("month", 12),
}
DESCRIBING = ("static", "hierarchy", "groups", "anchor", "external", "keep")
"""The roles of columns that are kept with the data, and are not inputs of the regression."""
LIST_ROLES = ("time", "series", "known", "past", "missing", "categorical", "wide", *DESCRIBING)


def parse_frequency(text: str) -> tuple[Unit, int]:
    """The unit and the number of units meant by `hourly`, `15min`, `2 weeks` and the like."""
    spelling = text.strip().lower()
    if spelling in FREQUENCIES:
        return FREQUENCIES[spelling]
    for names, (unit, size) in _STEPS.items():
        if match := re.fullmatch(rf"([1-9]\d{{0,4}})?[ -]?(?:{names})s?", spelling):
            count = int(match[1] or 1) * size
            if unit == "second" and count % 86400 == 0:
                return "day", count // 86400
            return unit, count
    raise InputError(
        f"The frequency {text!r} is not known. Use one of {', '.join(FREQUENCIES)}, "
        "or a step such as 15min, 6h, 2d, 4w or 2mo."
    )


def check_encoding(encoding: str | None) -> None:
    try:
        codecs.lookup(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"The encoding {encoding!r} is not known. Use a name such as cp1250, cp1251 or gbk."
        ) from None


@dataclass(frozen=True)
class Columns:
    """The roles of a table's columns. Columns that are not named are ignored."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    time: tuple[str, ...]
    """One column, or its parts from the largest to the smallest."""
    target: str
    series: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    """Covariates that are known ahead."""
    past: tuple[str, ...] = ()
    """Covariates that are only ever used lagged."""
    missing: tuple[str, ...] = ()
    """Cells that mean "no value", beyond the usual markers: `-9999`, or `temp=0` for one column."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is in February. None: the column must settle it."""
    timezone: str | None = None
    frequency: str | None = None
    """Put each row in the period that holds it, instead of inferring the frequency."""
    repeats: Repeats = "refuse"
    """How different targets for one series and period are combined."""
    known_at: str | None = None
    """The column that says when each value became known."""
    gaps: Gaps = "missing"
    """Whether a period with no row has an unknown target, or a target of zero."""
    repeated_hour: RepeatedHour = "refuse"
    """Which instant a local time means when the clocks go back and two rows bear it."""
    decimal: Decimal | None = None
    """The decimal mark. None: the file must settle it."""
    categorical: tuple[str, ...] = ()
    """Covariates whose values are labels, even where they look like numbers."""
    wide: tuple[str, ...] = ()
    """Columns that each hold the target of one series; `*` means all that have no other role."""
    sheet: str | None = None
    encoding: str | None = None
    """That of text files that are not Unicode. None: Windows-1252 or Latin-1."""
    final: bool = False
    """Values are final on arrival, so one counts even if its period has not ended."""
    static: tuple[str, ...] = ()
    """Attributes of a series, by which one with no history is likened to others."""
    hierarchy: tuple[str, ...] = ()
    """Labels that group the series, from the top down."""
    anchor: tuple[str, ...] = ()
    """Labels or numbers whose shifts a fit must withstand, beside series and time."""
    external: tuple[str, ...] = ()
    """Other people's forecasts of the target, each for its row's time."""
    keep: tuple[str, ...] = ()
    """Columns that no model reads, for a scorecard to be split by."""
    watch: str | None = None
    """The external forecast that the monitor judges in place of ours."""
    weeks: Weeks | None = None
    """The day on which numbered weeks begin. None: Monday, unless the numbers show otherwise."""
    periods_per_day: int | None = None
    """The last part of the time numbers so many periods from 1. None: the numbers must show it."""
    later_rows: LaterRows | None = None
    """What rows with a later `known_at` do under `repeats`. None: the rows must show it."""
    groups: tuple[str, ...] = ()
    """Labels that each group the series in a way of their own."""

    def __post_init__(self) -> None:
        for role in LIST_ROLES:
            given = getattr(self, role)
            values = (given,) if isinstance(given, str) else given
            object.__setattr__(self, role, tuple(str(value) for value in values))
        if self.watch and self.watch not in self.external:
            object.__setattr__(self, "external", (*self.external, self.watch))
        if not self.time or not self.target:
            raise InputError("Name a time column (--time) and a target column (--target).")
        self._check_roles()
        rules = {"repeats": Repeats, "gaps": Gaps, "repeated_hour": RepeatedHour}
        optional = {"weeks": Weeks, "later_rows": LaterRows}
        for setting, choices in (rules | optional).items():
            value = getattr(self, setting)
            if value not in get_args(choices) and (setting in rules or value is not None):
                raise InputError(
                    f"{setting} is {value!r}. Use one of: {', '.join(get_args(choices))}."
                )
        if self.decimal not in (None, *get_args(Decimal)):
            raise InputError(f"decimal is {self.decimal!r}. Use '.' or ','.")
        if (count := self.periods_per_day) is not None and (count < 1 or 24 * 60 % count):
            raise InputError(f"periods_per_day is {count}. Use a number such as 24, 48 or 96.")
        check_encoding(self.encoding)
        if self.frequency is not None:
            parse_frequency(self.frequency)
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise InputError(
                    f"The time zone {self.timezone!r} is not known. "
                    "Use a name such as Europe/Berlin, America/New_York or UTC."
                ) from None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The covariates that the regression reads."""
        return self.known + self.past

    @property
    def levels(self) -> tuple[str, ...]:
        """The labels by which the series are added up."""
        return self.hierarchy + self.groups

    @property
    def attributes(self) -> tuple[str, ...]:
        """The columns that describe a series as a whole."""
        return tuple(dict.fromkeys((*self.levels, *self.static)))

    @property
    def ahead(self) -> tuple[str, ...]:
        """The columns that can have values for periods to come."""
        return tuple(name for name in self.covariates if name not in self.past)

    @property
    def covariates(self) -> tuple[str, ...]:
        """Every column that is kept beside the target."""
        described = (name for role in DESCRIBING for name in getattr(self, role))
        return tuple(dict.fromkeys((*self.inputs, *described)))

    def only(self, present: Container[str]) -> "Columns":
        """Without the covariates that a table lacks."""
        roles = ("known", "past", "categorical", *DESCRIBING)
        kept: dict[str, Any] = {
            role: tuple(name for name in getattr(self, role) if name in present) for role in roles
        }
        return replace(self, **kept, watch=self.watch if self.watch in kept["external"] else None)

    @property
    def gaps_are_zero(self) -> bool:
        return self.gaps == "zero" or self.repeats == "count"

    def _check_roles(self) -> None:
        # A part of the time or a series key may also be a covariate; these may not overlap.
        for names in (
            (self.target, *self.inputs, *self.external),
            (self.target, *self.levels),
            (self.target, *self.static),
            (self.target, *self.anchor),
            (self.target, *self.time, *self.series, *self.wide),
        ):
            for name, uses in Counter(name.strip().casefold() for name in names).items():
                if uses > 1:
                    raise InputError(f"The column {name!r} is named twice. Give it one role.")
        if taken := [name for name in self.groups if name in ("total", "series")]:
            raise InputError(f"The group {taken[0]!r} has the name of another level. Rename it.")
        for name in self.categorical:
            if name not in self.covariates:
                raise InputError(
                    f"The categorical column {name!r} is no covariate. Add it to --known or --past."
                )
