"""The scorecard of what was issued, beside naive and external forecasts."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import polars as pl
from sqlalchemy import Connection, func, select

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import BOTTOM, Hierarchy
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import counted
from robustcast.tables.table import SERIES, TIME
from robustcast_services.config import StreamConfig
from robustcast_services.planning import actuals
from robustcast_services.planning.bases import issue_mark
from robustcast_services.store import forecasts, observations
from robustcast_services.store.bulk import select_frame
from robustcast_services.store.forecasts import Issue

MOST_ROWS = 150_000
MOST_ISSUES = 200
_MOST_GROUPS = 100
_TOTAL_ERROR = (pl.col("mae") * pl.col("rows")).alias("total_error")
_BANDS = ("lo_80", "hi_80", "lo_95", "hi_95")


@dataclass(frozen=True)
class Overridden:
    """The values that overrides changed, and the sums of their means' absolute errors."""

    rows: int
    error: float
    model_error: float

    @property
    def verdict(self) -> str:
        finding = "helped" if self.error < self.model_error else "did not help"
        return (
            f"Overrides {finding}: on the {counted(self.rows, 'value')} that they changed, the "
            f"errors add up to {self.error:,.6g}, and the model's own to {self.model_error:,.6g}."
        )


@dataclass(frozen=True)
class Scorecard:
    items: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `scorecard.scorecard`: ours, each naive forecast and each external one."""
    by: list[dict[str, Any]] = field(default_factory=list)
    """Its rows for each `group`, if a split was asked for."""
    groups: int = 0
    verdict: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """The first and the last period scored."""
    series_count: int = 0
    issues: int = 0
    """The forecasts scored: the last for each origin, spaced out if they hold too many rows."""
    issues_in_window: int = 0
    replays: int = 0
    """Those of them that were made afterwards, as by a backfill."""
    cumulative: bool = False
    overrides: Overridden | None = None


@dataclass(frozen=True)
class Window:
    """The forecasts issued in the last `periods`, or those of the times `since` through `until`."""

    periods: int
    since: str | None = None
    until: str | None = None


def score(
    connection: Connection,
    stream: StreamConfig,
    series: str | None,
    window: Window,
    by: str | None = None,
    sort: str | None = None,
    descending: bool = True,
) -> Scorecard:
    """Scores one series or total, or else pools all series. Totals then count only by `level`.

    The groups of a split `by` a column are in order of the size of our own figure `sort`.
    """
    from robustcast.forecasting.evaluation import scorecard
    from robustcast.forecasting.evaluation.baselines import NAIVE

    state, current = (
        observations.describe(connection, stream.name),
        forecasts.latest(connection, stream.name),
    )
    if state is None or current is None:
        return Scorecard()
    grid, end, gap = state.grid, state.last_period + 1, stream.model.gap
    start = first_origin = max(end - window.periods, state.first_period)
    if window.since or window.until:
        start = grid.period_of(window.since) if window.since else state.first_period
        stop = grid.last_period_of(window.until) + 1 if window.until else end
        if window.since and window.until and stop <= start:
            raise InputError(f"The window ends before it starts. End it after {grid.text(start)}.")
        end, first_origin = min(end, stop), start + 1 - gap - stream.horizon
    origins = grid.times([first_origin, end - 1 - gap])
    found = forecasts.last_for_each_origin(connection, stream.name, *origins)
    found = [issue for issue in found if issue.cumulative == current.cumulative]
    issues = forecasts.spaced_out(found, series, MOST_ROWS, MOST_ISSUES)
    hierarchy = forecasts.hierarchy(connection, current)
    totals = series is not None or by == "level"
    rows = _scored(connection, stream, grid, end, issues, hierarchy, series, totals, by)
    if rows.is_empty() or (rows := rows.filter(pl.col("time") >= grid.time(start))).is_empty():
        return Scorecard()
    pooled = rows if series is not None else rows.filter(level=BOTTOM)
    if pooled.is_empty():
        return Scorecard()
    external = stream.columns.external
    card = scorecard.scorecard(pooled, [*NAIVE, *external]).with_row_index()
    # Its second row repeats the toughest naive forecast.
    card = card.filter(pl.col("index") != 1).drop("index").with_columns(_TOTAL_ERROR)
    split = pl.DataFrame({"group": []})
    if by is not None:
        split = scorecard.scorecard(rows, external, by).rename({by: "group"})
        split = split.with_columns(_TOTAL_ERROR)
    groups = split["group"].n_unique()
    if by is not None and (sort or by == "series"):
        own = pl.col(sort or "total_error").abs().first().over("group")
        split = split.sort(own, descending=descending, nulls_last=True, maintain_order=True)
    elif by == "level":
        levels = pl.Enum([*dict.fromkeys(hierarchy.totals.values()), BOTTOM])
        split = split.sort(pl.col("group").cast(levels, strict=False), maintain_order=True)
    shown = split["group"].unique(maintain_order=True).head(_MOST_GROUPS)
    used = set(pooled["issue"].unique())
    errors = [(pl.col(name) - pl.col("actual")).abs().sum().alias(name) for name in ("mean", "own")]
    changed = Overridden(*pooled.drop_nulls("model_mean").select(pl.len(), *errors).row(0))
    return Scorecard(
        card.with_columns(pl.col("forecast").replace(NAIVE)).to_dicts(),
        split.filter(pl.col("group").is_in(shown.implode(), nulls_equal=True)).to_dicts(),
        groups,
        scorecard.verdict(pooled) + f" {changed.verdict}" * bool(changed.rows),
        **pooled.select(since=pl.min("time"), until=pl.max("time")).row(0, named=True),
        series_count=pooled["series"].n_unique(),
        issues=len(used),
        issues_in_window=len(found) - len(issues) + len(used),
        replays=sum(issue.replay for issue in issues if issue.id in used),
        cumulative=current.cumulative,
        overrides=changed if changed.rows else None,
    )


def _scored(
    connection: Connection,
    stream: StreamConfig,
    grid: Grid,
    end: int,
    issues: list[Issue],
    hierarchy: Hierarchy,
    series: str | None,
    totals: bool,
    by: str | None,
) -> pl.DataFrame:
    """The issued rows that have an actual value, with what `scorecard.scorecard` reads."""
    from robustcast.forecasting.data.observations import Observations
    from robustcast.forecasting.evaluation.baselines import with_actuals, with_baselines

    if not issues:
        return pl.DataFrame()
    settings, rhythm = replace(stream.model, cumulative=issues[0].cumulative), Rhythm(grid)
    # Enough for each naive forecast, and for MASE's scale.
    seasons = (8 if rhythm.has_weekdays else 4) * rhythm.per_season
    span = range(grid.period_of(issues[0].origin) - max(seasons, 24), end)
    table = actuals.load(connection, stream, hierarchy, span, series, totals=totals)
    known = Observations(replace(table, columns=table.columns.only(())))
    rows = _issued(connection, grid, issues, series, end)
    rows = rows.filter(pl.col("series").is_in(known.series))
    if known.end is None or rows.is_empty():
        return pl.DataFrame()
    # A forecast as of a time had not seen the targets that were still unpublished.
    delay, replayed = (
        observations.delay(stream, stream.columns.target),
        [i.id for i in issues if i.as_of],
    )
    waits = rows.group_by(pl.col("issue").is_in(replayed) & bool(delay), maintain_order=True)
    rows = pl.concat(with_baselines(part, known, settings, delay * late) for (late,), part in waits)
    if stream.columns.external:
        stated = [_external(connection, stream, grid, hierarchy, i, series, totals) for i in issues]
        rows = rows.join(
            pl.concat(stated), ["issue", "series", "time"], "left", maintain_order="left"
        )
        if settings.cumulative:
            sums = pl.selectors.by_name(stream.columns.external).fill_null(float("nan")).cum_sum()
            rows = rows.with_columns(sums.over("series", "origin").fill_nan(None))
    rows = with_actuals(rows, known, settings)
    if rows.is_empty():
        return rows
    if by in stream.columns.covariates and by not in rows.columns:
        labels = table.frame.select(pl.selectors.by_name(by), series=SERIES, time=TIME)
        rows = rows.join(labels, ["series", "time"], "left")
    return rows.with_columns(hierarchy.levels(rows["series"])).drop_nulls("actual")


def _issued(
    connection: Connection, grid: Grid, issues: list[Issue], series: str | None, end: int
) -> pl.DataFrame:
    row = forecasts.forecasts.c
    median = func.coalesce(row.median, row.forecast).label("median")
    query = select(row.issue_id.label("issue"), *row["series", "step", "model", *_BANDS])
    query = query.add_columns(median, forecasts.MEAN.label("mean"), row.model_mean)
    query = query.add_columns(func.coalesce(row.model_mean, forecasts.MEAN).label("own"))
    query = query.where(row.issue_id.in_([issue.id for issue in issues]), row.time < grid.time(end))
    rows = select_frame(connection, query if series is None else query.filter_by(series=series))
    # Times follow from the steps, which are much quicker to fetch.
    periods = {issue.id: grid.period_of(issue.origin) for issue in issues}
    origins = rows["issue"].replace_strict(periods, return_dtype=pl.Int64).to_numpy()
    rows = rows.with_columns(
        origin=grid.times(origins), time=grid.times(origins + rows["step"].to_numpy() - 1)
    ).sort("series", "origin", "step")
    if issues[0].cumulative:
        rows = rows.with_columns(pl.col("mean", "own").cum_sum().over("series", "origin"))
    return rows


def _external(
    connection: Connection,
    stream: StreamConfig,
    grid: Grid,
    hierarchy: Hierarchy,
    issue: Issue,
    series: str | None,
    totals: bool,
) -> pl.DataFrame:
    """The external forecasts as they stood at the issue. Later ones would have known more."""
    origin, seen = grid.period_of(issue.origin), issue_mark(connection, issue)
    span = range(origin, origin + stream.model.gap + stream.horizon)
    frame = actuals.load(
        connection, stream, hierarchy, span, series, totals=totals, seen=seen
    ).frame
    values = pl.selectors.by_name(stream.columns.external)
    return frame.select(values, issue=pl.lit(issue.id, pl.Int64), series=SERIES, time=TIME)
