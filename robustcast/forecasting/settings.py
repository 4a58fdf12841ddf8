"""What a user may say about the model. Whatever is left unsaid is chosen from forward scores."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar, Literal, get_args

from robustcast._utils.errors import InputError

Method = Literal["auto", "linear", "forest", "boost"]
MAX_HORIZON = 20_000


@dataclass(frozen=True)
class Span:
    """The periods from `start` through `end` (default: that one), for some series or all."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    name: str
    start: str
    end: str | None = None
    series: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Python callers give dates, and one series' name alone.
        object.__setattr__(self, "start", str(self.start))
        object.__setattr__(self, "end", self.end and str(self.end))
        series = [self.series] if isinstance(self.series, str) else self.series
        object.__setattr__(self, "series", tuple(map(str, series)))


@dataclass(frozen=True)
class ModelSettings:
    """Lengths are in blocks: days for data finer than daily, and periods otherwise."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    gamma: float | None = None
    """The anchor penalty itself, not its square root."""
    quantile: float = 0.9
    """The quantile of block risk that gamma and the penalties are chosen for."""
    half_life: float | None = None
    window: int | None = None
    """Learn evenly from at most this many recent blocks, in place of a half-life."""
    method: Method = "auto"
    """Which trees join the linear candidates. `auto` adds some once there are very many rows."""
    country: str | None = None
    """Whose public holidays apply: `US`, or `US-MN` for a region."""
    countries: dict[str, str] = field(default_factory=dict)
    """The same, for single series."""
    events: tuple[Span, ...] = ()
    """Planned events. Those of one name share an effect, and none of them pages."""
    exclude: tuple[Span, ...] = ()
    """Targets to treat as missing; the name is the reason."""
    delays: dict[str, int] = field(default_factory=dict)
    """The periods between the end of a period and the publication of a column's value for it."""

    @property
    def named_series(self) -> set[str]:
        spans = *self.events, *self.exclude
        return {*self.countries, *(name for span in spans for name in span.series)}

    def __post_init__(self) -> None:
        for name in ("gamma", "quantile", "half_life", "window"):
            if not isinstance(value := getattr(self, name), Real | None):
                raise InputError(f"{name} is {value!r}. Use a number.")
        for span in (*self.events, *self.exclude):
            if not isinstance(span, Span):
                raise InputError(f"{span!r} is no span. Give a name, a start and perhaps an end.")
        if self.gamma is not None and not 0 <= self.gamma <= 1e6:
            raise InputError(f"gamma is {self.gamma}. Use 0 to 1000000, or leave it to be chosen.")
        if not 0 < self.quantile < 1:
            raise InputError(f"quantile is {self.quantile}. Use a value between 0 and 1.")
        if self.half_life is not None and not 1 <= self.half_life < math.inf:
            raise InputError(f"half_life is {self.half_life}. Use 1 block or more.")
        if self.window is not None and self.window < 8:
            raise InputError(f"window is {self.window}. Use 8 blocks or more.")
        if self.window is not None and self.half_life is not None:
            raise InputError("Both window and half_life are set. Keep one of them.")
        if self.method not in get_args(Method):
            raise InputError(f"method is {self.method!r}. Use {', '.join(get_args(Method))}.")
        for column, delay in self.delays.items():
            if delay < 0:
                raise InputError(f"The delay of {column!r} is {delay}. Use 0 periods or more.")
