"""An issued forecast in another shape than it was issued in: other quantiles, chances or sums."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast._utils.packing import OutdatedStateError, unpack
from robustcast.forecasting.settings import ModelSettings, Point
from robustcast_services.planning.memo import Memo
from robustcast_services.store import forecasts
from robustcast_services.store.forecasts import Issue

if TYPE_CHECKING:
    from robustcast.forecasting.combine.distribution import Distribution

_DISTRIBUTIONS: "Memo[Distribution]" = Memo(2)


class NoDistributionError(InputError):
    """The issue has only the rows that it was issued with."""


@dataclass(frozen=True)
class Shape:
    """The settings of the same names. None leaves one as it is."""

    point: Point | None = None
    quantiles: tuple[float, ...] | None = None
    exceeds: tuple[float, ...] | None = None
    cumulative: bool | None = None

    def over(self, settings: ModelSettings) -> ModelSettings:
        return replace(settings, **{k: v for k, v in vars(self).items() if v is not None})

    def is_running(self, issue: Issue) -> bool:
        """Whether an issue has running totals in this shape."""
        return issue.cumulative if self.cumulative is None else self.cumulative


def rows(
    connection: Connection,
    issue: Issue,
    shape: Shape,
    *,
    series: str | None = None,
    members: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> pl.DataFrame:
    """As `forecasts.frame`, in this shape. Raises NoDistributionError if that cannot be had.

    With `members`, a total comes with the series that it adds up.
    """
    wanted = set() if series is None else {series}
    if members and series is not None:
        wanted.update(forecasts.hierarchy(connection, issue).members(series))
    if shape == Shape() or shape.over(own := _settings(connection, issue)) == own:
        if len(wanted) < 2:
            return forecasts.frame(connection, issue, series=series, limit=limit, offset=offset)
        stored = forecasts.frame(connection, issue)
        return stored.filter(pl.col("series").is_in(list(wanted))).slice(offset, limit)
    from robustcast.forecasting.output import forecast_frame

    whole = distribution(connection, issue)
    counts = dict(zip(whole.series, np.isfinite(whole.mean).sum(axis=0).tolist(), strict=True))
    # Running totals are costly, so only the series on this page are worked out.
    names, skipped, reached = [], 0, 0
    for name in sorted(counts if series is None else counts.keys() & wanted):
        start, reached = reached, reached + counts[name]
        if reached <= offset:
            skipped = reached
        elif limit is None or start < offset + limit:
            names.append(name)
    return forecast_frame(whole.of(names), shape.over(own)).slice(offset - skipped, limit)


def about(issue: Issue, shape: Shape, target: str, columns: Sequence[str]) -> dict[str, str]:
    """Headings and texts that tell the reader of a file what its rows and `columns` hold."""
    is_running = shape.is_running(issue)
    values = "Running totals" if is_running else "Each period"
    each = "from the first period through its own" if is_running else "in its own period"
    texts = {
        "Forecast": f"Number {issue.id} of {issue.stream}, by model version {issue.model_version}.",
        "Issued": f"{issue.issued_at:%Y-%m-%d %H:%M} UTC",
        "Rows": f"{values}: a row holds {target} {each}.",
        "forecast": f"The {shape.point or issue.point}. Only means add up.",
        "lo_80 to hi_95": "The bands that should hold 80% and 95% of outcomes.",
    }
    for name in columns:
        if name.startswith("q_"):
            texts[name] = f"{100 * float(name[2:]):g}% of outcomes should fall below this."
        elif name.startswith("p_above_"):
            texts[name] = f"The chance of more than {name.removeprefix('p_above_')}, from 0 to 1."
        elif name == "level":
            texts[name] = "Where this is not `series`, the row is a total of other rows."
    return texts | {f"Note {number}": note for number, note in enumerate(issue.notes, 1)}


def notes_on(notes: Sequence[str], noted: Sequence[Sequence[str]], series: Set[str]) -> list[str]:
    """The notes that concern any of `series`, or none in particular. `noted` has each one's."""
    pairs = zip(notes, noted, strict=True)
    return [note for note, whose in pairs if not whose or not series.isdisjoint(whose)]


def total_bands(connection: Connection, issue: Issue, series: Sequence[str]) -> pl.DataFrame:
    """`series`, `lo_80` and `hi_80` of the sum over the horizon. No rows with no distribution."""
    from robustcast.forecasting.output import forecast_frame

    try:
        some = distribution(connection, issue).of(series)
    except NoDistributionError:
        return pl.DataFrame(schema={"series": pl.String, "lo_80": pl.Float64, "hi_80": pl.Float64})
    sums = forecast_frame(some, ModelSettings(cumulative=True))
    return sums.group_by("series").agg(pl.last("lo_80", "hi_80"))


def distribution(connection: Connection, issue: Issue) -> "Distribution":
    from robustcast.forecasting.combine.distribution import Distribution

    gone = NoDistributionError(
        f"Forecast {issue.id} can only be read as it was issued: just the newest "
        f"{forecasts.DISTRIBUTIONS_KEPT} live forecasts keep their whole distribution. Leave out "
        "`point`, `quantiles`, `exceeds` and `cumulative`, or set them in robustcast.toml to have "
        "them in every forecast."
    )

    def load() -> Distribution:
        if (state := forecasts.distribution(connection, issue)) is None:
            raise gone
        try:
            return unpack(Distribution, state)
        except OutdatedStateError:
            raise gone from None

    if not forecasts.has_distribution(connection, issue):
        raise gone
    return _DISTRIBUTIONS.get((issue.id, issue.digest), load)


def _settings(connection: Connection, issue: Issue) -> ModelSettings:
    """The shape that it was issued in."""
    names = forecasts.columns(connection, issue)
    quantiles, exceeds = (
        tuple(float(name.removeprefix(prefix)) for name in names if name.startswith(prefix))
        for prefix in ("q_", "p_above_")
    )
    point: Point = "mean" if issue.point == "mean" else "median"
    return Shape(point, quantiles, exceeds, issue.cumulative).over(ModelSettings())
