"""An issued forecast in another shape than it was issued in: other quantiles, chances or sums."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast._utils.packing import OutdatedStateError, unpack
from robustcast.forecasting.settings import ModelSettings, Point, Unit
from robustcast_services.config import StreamConfig
from robustcast_services.planning.bases import issue_mark
from robustcast_services.planning.memo import Memo
from robustcast_services.store import forecasts, observations
from robustcast_services.store.forecasts import Issue

if TYPE_CHECKING:
    from robustcast.forecasting.combine.distribution import Distribution
    from robustcast.forecasting.totals.calendar import Begun

_DISTRIBUTIONS: "Memo[Distribution]" = Memo(2)
_BEGUN: "Memo[Begun]" = Memo(2)
_MEANINGS = {
    "level": "Where this is not `series`, the row is a total of other rows.",
    "actual_so_far": "What had already happened. The forecast includes it.",
    "model_forecast": "The model's own mean, where an override has changed the forecast.",
}


class NoDistributionError(InputError):
    """The issue has only the rows that it was issued with."""


@dataclass(frozen=True)
class Shape:
    """The settings of the same names. None leaves one as it is."""

    point: Point | None = None
    quantiles: tuple[float, ...] | None = None
    exceeds: tuple[float, ...] | None = None
    cumulative: bool | None = None
    totals: Unit | None = None

    def over(self, settings: ModelSettings) -> ModelSettings:
        return replace(settings, **{k: v for k, v in vars(self).items() if v is not None})

    def is_running(self, issue: Issue) -> bool:
        """Whether an issue has running totals in this shape."""
        return issue.cumulative if self.cumulative is None else self.cumulative


def rows(
    connection: Connection,
    stream: StreamConfig,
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
    lengths, begun = np.isfinite(whole.mean).sum(axis=0), None
    if shape.totals:
        begun = _begun(connection, stream, issue, shape.over(own), series)
        lengths = (lengths > 0) * begun.calendar.ends(whole.targets).sum()
    counts = dict(zip(whole.series, lengths.tolist(), strict=True))
    # Running totals are costly, so only the series on this page are worked out.
    names, skipped, reached = [], 0, 0
    for name in sorted(counts if series is None else counts.keys() & wanted):
        start, reached = reached, reached + counts[name]
        if reached <= offset:
            skipped = reached
        elif limit is None or start < offset + limit:
            names.append(name)
    return forecast_frame(whole.of(names), shape.over(own), begun).slice(offset - skipped, limit)


def calendar_notes(
    connection: Connection, stream: StreamConfig, issue: Issue, shape: Shape, series: str | None
) -> tuple[str, ...]:
    """What is to be said of an issue's calendar totals, if the shape has any."""
    from robustcast.forecasting.output import worded
    from robustcast.forecasting.totals.calendar import remarks

    if not shape.totals:
        return ()
    begun = _begun(connection, stream, issue, shape.over(_settings(connection, issue)), series)
    return worded(remarks(distribution(connection, issue), begun))


def _begun(
    connection: Connection,
    stream: StreamConfig,
    issue: Issue,
    settings: ModelSettings,
    series: str | None,
) -> "Begun":
    """From the actuals as they stood at the issue. It is right for one series or total, or all."""
    from robustcast.forecasting.data.observations import Observations
    from robustcast.forecasting.totals.calendar import Begun, Calendar

    def work_out() -> Begun:
        whole, mark = distribution(connection, issue), issue_mark(connection, issue)
        assert settings.totals is not None
        first = int(whole.targets[0])
        since = Calendar(whole.grid, settings.totals, stream.columns.weeks == "sunday").reads_from(
            first
        )
        only = None if series is None else whole.hierarchy.members(series)
        table = observations.load_at(connection, stream, mark, since, first, only)
        return Begun.of(
            whole, Observations(replace(table, columns=table.columns.only(()))), settings
        )

    key = issue.id, issue.digest, settings.totals, settings.cumulative, series
    return _BEGUN.get(key, work_out)


def about(issue: Issue, shape: Shape, target: str, columns: Sequence[str]) -> dict[str, str]:
    """Headings and texts that tell the reader of a file what its rows and `columns` hold."""
    is_running = shape.is_running(issue)
    unit = shape.totals or "period"
    values = "Running totals" if is_running else f"Each {unit}"
    each = f"from the first {unit} through its own" if is_running else f"in its own {unit}"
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
        elif name in _MEANINGS:
            texts[name] = _MEANINGS[name]
    return texts | {f"Note {number}": note for number, note in enumerate(issue.notes, 1)}


def notes_on(notes: Sequence[str], noted: Sequence[Sequence[str]], series: Set[str]) -> list[str]:
    """The notes that concern any of `series`, or none in particular. `noted` has each one's."""
    pairs = zip(notes, noted, strict=True)
    return [note for note, whose in pairs if not whose or not series.isdisjoint(whose)]


def on_overrides(connection: Connection, issues: Sequence[Issue]) -> tuple[str, ...]:
    """A note for figures of the model alone, if overrides were in force in any of these."""
    found = any("model_forecast" in forecasts.columns(connection, each) for each in issues)
    return ("These are the model's own numbers, before any override.",) * found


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
        "`totals`, `point`, `quantiles`, `exceeds` and `cumulative`, or set the last four in "
        "robustcast.toml to have them in every forecast."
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
