"""What a user may say about the model. Whatever is left unsaid is chosen from forward scores."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import ClassVar, Literal, get_args

from robustcast._utils.errors import InputError

Method = Literal["auto", "linear", "forest", "boost"]
Point = Literal["mean", "median"]
Unit = Literal["week", "month", "quarter", "year"]
MAX_HORIZON = 20_000
MAX_CELLS = 5_000_000
"""The most series times periods that one forecast may have."""
MAX_EXTRA_COLUMNS = 200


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
    RENAMED: ClassVar = {"quantile": "risk_quantile"}
    """The names that stored settings of earlier releases have."""

    gamma: float | None = None
    """The anchor penalty itself, not its square root."""
    risk_quantile: float = 0.9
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
    signs: dict[str, str] = field(default_factory=dict)
    """The known direction of some covariates' effects: "+" or "-"."""
    point: Point = "mean"
    """What the `forecast` column holds."""
    quantiles: tuple[float, ...] = ()
    """Each adds a column such as `q_0.99`."""
    exceeds: tuple[float, ...] = ()
    """Each adds the chance that the target is above it, in a column such as `p_above_150`."""
    cumulative: bool = False
    """Each row describes the total from the first step to its own."""
    totals: Unit | None = None
    """Each row describes the total of one such calendar period."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The least and the most that the target can be."""
    gap: int = 0
    """The periods after the origin that are not delivered. The horizon follows them."""
    pretrained: str | None = None
    """A Chronos model that joins the candidates: a folder, or `name[@revision]` on Hugging Face."""
    candidates: tuple[str, ...] = ()
    """Subclasses of `Candidate` that join too, each as `module:Class`. From Python, also
    scikit-learn regressors."""

    def places(self, series: tuple[str, ...]) -> list[str]:
        """Whose holidays apply to each series; empty for nobody's."""
        return [self.countries.get(name, self.country) or "" for name in series]

    @property
    def named_series(self) -> set[str]:
        spans = *self.events, *self.exclude
        return {*self.countries, *(name for span in spans for name in span.series)}

    def __post_init__(self) -> None:
        for name in ("gamma", "risk_quantile", "half_life", "window"):
            if not isinstance(value := getattr(self, name), Real | None):
                raise InputError(f"{name} is {value!r}. Use a number.")
        for span in (*self.events, *self.exclude):
            if not isinstance(span, Span):
                raise InputError(f"{span!r} is no span. Give a name, a start and perhaps an end.")
        if self.gamma is not None and not 0 <= self.gamma <= 1e6:
            raise InputError(f"gamma is {self.gamma}. Use 0 to 1000000, or leave it to be chosen.")
        if not 0 < self.risk_quantile < 1:
            raise InputError(f"risk_quantile is {self.risk_quantile}. Use a value between 0 and 1.")
        if self.half_life is not None and not 1 <= self.half_life < math.inf:
            raise InputError(f"half_life is {self.half_life}. Use 1 block or more.")
        if self.window is not None and self.window < 8:
            raise InputError(f"window is {self.window}. Use 8 blocks or more.")
        if self.window is not None and self.half_life is not None:
            raise InputError("Both window and half_life are set. Keep one of them.")
        if self.method not in get_args(Method):
            raise InputError(f"method is {self.method!r}. Use {', '.join(get_args(Method))}.")
        self._check_output()
        for column, sign in self.signs.items():
            if sign not in ("+", "-"):
                raise InputError(f"The sign of {column!r} is {sign!r}. Use + or -.")
        for column, delay in self.delays.items():
            if delay < 0:
                raise InputError(f"The delay of {column!r} is {delay}. Use 0 periods or more.")

    def _check_output(self) -> None:
        for name in ("quantiles", "exceeds", "bounds"):
            given = getattr(self, name)
            values = [given] if isinstance(given, Real | str) else list(given)
            if name == "bounds" and len(values) == 2:
                ends = zip(values, (-math.inf, math.inf), strict=True)
                values = [end if value is None else value for value, end in ends]
            if not all(isinstance(value, Real) and not math.isnan(value) for value in values):
                raise InputError(f"{name} is {given!r}. Use numbers.")
            if len(values) > MAX_EXTRA_COLUMNS:
                raise InputError(
                    f"{name} has {len(values):,} values. Use {MAX_EXTRA_COLUMNS} at most."
                )
            numbers = tuple(map(float, values))
            object.__setattr__(
                self, name, numbers if name == "bounds" else (*dict.fromkeys(numbers),)
            )
        if wrong := [level for level in self.quantiles if not 0.0001 <= level <= 0.9999]:
            raise InputError(
                f"quantiles has {wrong[0]:g}. Use 0.0001 to 0.9999, such as 0.9 for 90%."
            )
        if len(self.bounds) != 2 or not self.bounds[0] < self.bounds[1]:
            raise InputError(f"bounds is {self.bounds}. Give the least value and then the most.")
        if self.point not in get_args(Point):
            raise InputError(f"point is {self.point!r}. Use mean or median.")
        if self.totals not in (None, *get_args(Unit)):
            raise InputError(f"totals is {self.totals!r}. Use {', '.join(get_args(Unit))}.")
        if isinstance(self.gap, bool) or not isinstance(self.gap, Integral) or self.gap < 0:
            raise InputError(f"gap is {self.gap!r}. Use a whole number of periods, from 0.")
