"""Forecasts from the live model under other values of the known covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.tables.io.raw import quoted
from robustcast.tables.parse.aliases import COUNT, LABEL
from robustcast.tables.table import SERIES, TIME, Table
from robustcast_services.planning.issued import notes_on
from robustcast_services.store import observations
from robustcast_services.store.observations.aliases import COLUMN, stored_tally
from robustcast_services.trainer.publish import Basis
from robustcast_services.trainer.view import View

if TYPE_CHECKING:
    from robustcast.forecasting.planning.scenarios import Change, Scenarios

_MOST_SERIES = 10
_MOST_LABELS = 50


@dataclass(frozen=True)
class Effect:
    """Figures are means, summed over the series that were changed."""

    model_version: int
    series_count: int
    total: dict[str, float]
    """`baseline`, `forecast` and their `difference`, over the horizon."""
    span: dict[str, Any]
    """The same over the periods that were changed, which run from `since` through `until`."""
    items: list[dict[str, Any]]
    """The same by `time`, with the covariate as `planned` and as `supposed`."""
    by_series: list[dict[str, Any]]
    """The same for the series that differ most, where several were changed."""
    notes: list[str]


def effect(
    basis: Basis, change: "Change", shown: str | None, history: Callable[[], Table]
) -> Effect:
    """`shown` is the one series or total that the changed series make up, which then has bands.

    `history` loads all stored rows, which are needed only to refuse a value.
    """
    from robustcast.forecasting.planning.scenarios import BASELINE, forecast_scenarios

    settings = replace(basis.model.settings, point="mean", cumulative=False)
    model, name = replace(basis.model, settings=settings), "what-if"
    made = forecast_scenarios(model, basis.table, {name: change}, basis.origin)
    supposed = made.plans[name][change.covariate]
    if _why_impossible(supposed, basis.table.frame[change.covariate]) and (
        reason := _why_impossible(supposed, history().frame[change.covariate], is_whole=True)
    ):
        raise InputError(f"{quoted(change.covariate)} {reason}")
    hierarchy, rows = made.forecasts[name].distribution.hierarchy, side_by_side(made, name)
    rows = rows.with_columns(difference=pl.col("forecast") - pl.col("baseline"))
    lowest = rows.filter(~pl.col("series").is_in(list(hierarchy.totals)))
    if change.series:
        members = [member for each in change.series for member in hierarchy.members(each)]
        lowest = lowest.filter(pl.col("series").is_in(members))
    if lowest.is_empty():
        raise InputError("None of these series has a forecast. Choose one with recent history.")
    figures = pl.sum("baseline", "forecast", "difference")
    items = lowest.group_by("time").agg(figures)
    items = items.join(
        rows.filter(pl.col("series") == pl.lit(shown))["time", "lo_80", "hi_80"], "time", "left"
    )
    for column, scenario in (("planned", BASELINE), ("supposed", name)):
        plan = made.plans[scenario].filter(
            pl.col(SERIES).is_in(lowest["series"].unique().implode())
        )
        values = _by_time(plan, [change.covariate])
        items = items.join(values.select(pl.nth(1).alias(column), time=TIME), "time", "left")
    by_series = lowest.group_by("series", maintain_order=True).agg(figures)
    by_series = by_series.sort(pl.col("difference").abs(), descending=True, maintain_order=True)
    changed = lowest.filter(change.holds(lowest["time"], basis.table))
    meant = {*lowest["series"].unique(), *change.series}
    return Effect(
        basis.version.version,
        by_series.height,
        lowest.select(figures).row(0, named=True),
        changed.select(figures, since=pl.min("time"), until=pl.max("time")).row(0, named=True),
        items.sort("time").to_dicts(),
        by_series.head(_MOST_SERIES).to_dicts() if by_series.height > 1 else [],
        notes_on(made.notes, [getattr(note, "series", []) for note in made.notes], meant),
    )


def _why_impossible(supposed: pl.Series, seen: pl.Series, *, is_whole: bool = False) -> str | None:
    """What speaks against a covariate's values. A flag may have stayed the same lately."""
    if not seen.dtype.is_numeric():
        return None
    seen, supposed, flag = seen.drop_nulls(), supposed.drop_nulls(), [0.0, 1.0]
    is_flag = seen.is_in(flag).all() and (seen.n_unique() == len(flag) or not is_whole)
    if is_flag and len(odd := supposed.filter(~supposed.is_in(flag))):
        return f"has only ever been 0 or 1, and would be {odd[0]:g}. Set it to 0 or to 1."
    if len(negative := supposed.filter(supposed < 0)) and len(seen) and (seen >= 0).all():
        return (
            f"has never been negative, and would be {negative[0]:g}. Choose a smaller change, or "
            "write a scenario file if that is meant."
        )
    return None


def side_by_side(made: "Scenarios", name: str) -> pl.DataFrame:
    """One scenario's forecast table, with the plan's forecast as `baseline`."""
    from robustcast.forecasting.planning.scenarios import BASELINE

    baseline = made.forecasts[BASELINE].frame.select("series", "step", baseline="forecast")
    return made.forecasts[name].frame.join(
        baseline, ["series", "step"], "left", maintain_order="left"
    )


def stored_plan(
    connection: Connection, view: View, hierarchy: Hierarchy, series: str | None
) -> dict[str, Any]:
    """The periods that a what-if forecasts, as `times`, and each known covariate's `values`.

    One that holds labels also has the commonest `labels`.
    """
    stream, origin = view.stream, view.origin
    span = range(origin + stream.model.gap, origin + stream.model.gap + stream.horizon)
    only = None if series is None else hierarchy.members(series)
    frame = observations.load_at(connection, stream, view.mark, span.start, span.stop, only).frame
    times = view.grid.times(span).alias(TIME).to_frame()
    values = times.join(_by_time(frame, stream.columns.known), TIME, "left", maintain_order="left")
    tally = stored_tally(connection, stream.name).sort(COUNT, LABEL, descending=[True, False])
    covariates = [
        {
            "name": name,
            "values": values[name].to_list(),
            "labels": tally.filter(pl.col(COLUMN) == name)[LABEL].head(_MOST_LABELS).to_list()
            if frame.schema[name] == pl.String
            else None,
        }
        for name in stream.columns.known
    ]
    return {"times": times[TIME].to_list(), "covariates": covariates}


def _by_time(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """The mean over series of each column, or its commonest label."""
    columns = {name: pl.selectors.by_name(name).as_expr() for name in names}
    return rows.group_by(TIME).agg(
        column.drop_nulls().mode().min() if rows.schema[name] == pl.String else column.mean()
        for name, column in columns.items()
    )
