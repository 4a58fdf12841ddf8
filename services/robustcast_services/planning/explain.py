"""What an issued forecast is made of, and why it differs from an earlier one."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import counted, listed, quoted
from robustcast_services.config import StreamConfig
from robustcast_services.planning.bases import issued_bases
from robustcast_services.planning.issued import on_overrides
from robustcast_services.planning.memo import Memo
from robustcast_services.store import forecasts, observations
from robustcast_services.store.database import Store
from robustcast_services.store.forecasts import Issue

if TYPE_CHECKING:
    from robustcast.forecasting.planning.methods import Ingredients
    from robustcast.forecasting.planning.movement import Movement

_MOVEMENTS: "Memo[Movement]" = Memo(2)
_INGREDIENTS: "Memo[Ingredients]" = Memo(2)
_MOST_SERIES = 10
_KEYS = ["series", "time"]
_NOT_AS_ISSUED = (
    "The stored data and model no longer give exactly what was issued, as happens after an upgrade "
    "or a change of settings."
)

Rows = list[dict[str, Any]]


class NothingSharedError(InputError):
    """Two forecasts have no period in common."""


@dataclass(frozen=True)
class Change:
    """Figures are means, summed over the series in question."""

    before: Issue
    after: Issue
    series_count: int
    total: dict[str, float]
    """`before`, `after`, `change` and the parts, over the periods that both forecast."""
    reasons: dict[str, str]
    """What lies behind each part, in words."""
    items: Rows
    """The same figures by `time`."""
    by_series: Rows
    """The same for the series that moved most, where several are in question."""
    notes: list[str]


@dataclass(frozen=True)
class MakeUp:
    issue: Issue
    total: dict[str, Any]
    """`forecast` as the sum of `history` and each covariate's entry in `shares`."""
    items: Rows
    """The same by `time`."""
    weights: Rows
    """`candidate`, `meaning` and `weight`, averaged over the periods and series in question."""
    not_invariant: list[str]
    """The covariates whose effect has changed over time."""
    safeguards: list[str]
    """In words: effects that have changed, cold starts, and values in doubt."""
    notes: list[str]


def change(
    store: Store, stream: StreamConfig, one: Issue, other: Issue, series: str | None
) -> Change:
    """From the earlier of two issues to the later, for a series, a total, or the sum of all.

    A total is the sum of its members in each issue, so the top one agrees with the sum of all.
    """
    from robustcast.forecasting.planning.movement import PARTS, Issued, split_change

    if one.id == other.id:
        raise InputError(f"Both forecasts are number {one.id}. Name two different ones.")
    before, after = issues = sorted((one, other), key=lambda issue: (issue.origin, issue.id))
    with store.read() as connection:
        state = observations.stored_state(connection, stream.name)
        assert state is not None
        overridden = on_overrides(connection, issues)
        hierarchies = [forecasts.hierarchy(connection, issue) for issue in issues]
        # In a hierarchy every series is worked out anyway, so one result serves them all.
        only = None if any(each.totals for each in hierarchies) else series
        means = [forecasts.means(connection, issue, only, own=True) for issue in issues]
        shown = [_members(*pair, series) for pair in zip(means, hierarchies, strict=True)]
        for issue, rows in zip(issues, shown, strict=True):
            _require(issue, rows, series)
        shared = shown[0].select("time").join(shown[1], "time", "semi").unique()
        if shared.is_empty():
            raise NothingSharedError(
                f"Forecasts {before.id} and {after.id} share no period, so there is no change to "
                "split. Choose two whose origins are less than a horizon apart."
            )

    def split() -> "Movement":
        with store.read() as connection:
            bases = issued_bases(connection, stream, issues, None if only is None else [only])
        return split_change(
            *(Issued(b.model, b.table, b.origin, m) for b, m in zip(bases, means, strict=True))
        )

    moved = _MOVEMENTS.get((_key(before), _key(after), only), split)
    figures = pl.sum("before", "after", "change", *PARTS)
    old, new = (part.join(shared, "time", "semi") for part in shown)
    common = moved.frame.join(old, _KEYS, "semi").join(new, _KEYS, "semi")
    apart = _entering_and_leaving(old, new)
    rows = pl.concat([common, apart], how="diagonal").with_columns(pl.col(*PARTS).fill_null(0))
    by_series = rows.group_by("series", maintain_order=True).agg(figures)
    by_series = by_series.sort(pl.col("change").abs(), descending=True, maintain_order=True)
    notes = [_NOT_AS_ISSUED] * bool(rows["unexplained"].abs().sum())
    notes += overridden
    return Change(
        before,
        after,
        by_series.height,
        rows.select(figures).row(0, named=True),
        _reasons(moved, common["series"], apart, before, after, state.grid),
        rows.group_by("time").agg(figures).sort("time").to_dicts(),
        by_series.head(_MOST_SERIES).to_dicts() if by_series.height > 1 else [],
        notes,
    )


def make_up(store: Store, stream: StreamConfig, issue: Issue, series: str | None) -> MakeUp:
    """Of a series, of a total as the sum of its members, or of the sum of all."""
    from robustcast.forecasting.planning.methods import Ingredients

    with store.read() as connection:
        hierarchy = forecasts.hierarchy(connection, issue)
        overridden = on_overrides(connection, [issue])
        issued = _in_question(
            forecasts.means(connection, issue, series, own=True), hierarchy, series
        )
        _require(issue, issued, series)
    only = None if hierarchy.totals else series

    def work_out() -> Ingredients:
        with store.read() as connection:
            [basis] = issued_bases(connection, stream, [issue], None if only is None else [only])
        return Ingredients.of(basis.model, basis.table, basis.origin)

    made = _INGREDIENTS.get((_key(issue), only), work_out)
    rows = _members(made.shares, hierarchy, series)
    shares = {name: pl.col(f"share_{name}") for name in made.model.columns.inputs}
    sums = rows.group_by("time").agg(pl.selectors.float().sum()).sort("time")

    def described(frame: pl.DataFrame, *keys: str) -> Rows:
        parts = frame.select(**shares).to_dicts() if shares else [{}] * frame.height
        own = frame.select(*keys, "forecast", "history").to_dicts()
        return [row | {"shares": part} for row, part in zip(own, parts, strict=True)]

    [total] = described(sums.drop("time").sum())
    differs = not math.isclose(total["forecast"], issued["mean"].sum(), rel_tol=1e-6, abs_tol=1e-9)
    names = rows["series"].unique()
    return MakeUp(
        issue,
        total,
        described(sums, "time"),
        made.methods(names).to_dicts(),
        made.not_invariant(names),
        made.safeguards(names),
        [_NOT_AS_ISSUED] * differs + [*overridden],
    )


def _key(issue: Issue) -> tuple[object, ...]:
    return issue.id, issue.issued_at, issue.digest


def _in_question(rows: pl.DataFrame, hierarchy: Hierarchy, series: str | None) -> pl.DataFrame:
    """The rows of one series or total, or else those of all series and no total."""
    if series is not None:
        return rows.filter(series=series)
    return rows.filter(~pl.col("series").is_in(list(hierarchy.totals)))


def _members(rows: pl.DataFrame, hierarchy: Hierarchy, series: str | None) -> pl.DataFrame:
    """The rows of the lowest series that make up one series, a total, or else all."""
    if series is None:
        return _in_question(rows, hierarchy, None)
    return rows.filter(pl.col("series").is_in(hierarchy.members(series)))


def _entering_and_leaving(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The means that only one of two issues has, as changes that new observations brought."""
    entering = new.join(old, _KEYS, "anti").select(*_KEYS, before=0.0, after="mean", enters=True)
    leaving = old.join(new, _KEYS, "anti").select(*_KEYS, before="mean", after=0.0, enters=False)
    change = pl.col("after") - pl.col("before")
    return pl.concat([entering, leaving]).with_columns(change=change, new_observations=change)


def _require(issue: Issue, rows: pl.DataFrame, series: str | None) -> None:
    if rows.is_empty():
        raise InputError(
            f"Forecast {issue.id} has no series {quoted(series)}. Check its name, and that it had "
            "recent history."
        )


def _reasons(
    moved: "Movement",
    series: pl.Series,
    apart: pl.DataFrame,
    before: Issue,
    after: Issue,
    grid: Grid,
) -> dict[str, str]:
    """For the `series` that both issues have, and the rows of those that stand `apart`."""
    from robustcast.forecasting.planning.movement import CELLS_NAMED

    is_meant = pl.col("series").is_in(series.unique().implode())
    causes, cells = moved.causes.filter(is_meant), moved.cells.filter(is_meant)

    def largest(part: str) -> str:
        named = [
            f"{cell['column']}{(' of ' + cell['series']) * (after.series_count > 1)} on "
            f"{grid.text(grid.period_of(cell['time']))} from {cell['old'] or 'nothing'} to "
            f"{cell['new'] or 'nothing'}"
            for cell in cells.filter(part=part).head(CELLS_NAMED).to_dicts()
        ]
        are_all = len(named) == causes.filter(part=part)["values"].sum()
        return f"{':' if are_all else ', most of all'} {'; '.join(named)}."

    def values(part: str) -> str:
        counts = causes.filter(part=part).group_by("column").agg(pl.sum("values"))
        pairs = counts.sort("values", "column", descending=[True, False]).rows()
        return listed((f"{counted(count, 'value')} of {name}" for name, count in pairs), 4)

    new, revised, planned = map(values, ("new_observations", "revisions", "covariates"))
    versions = before.model_version, after.model_version
    later = "Nothing new arrived, but the forecast starts later." * (after.origin > before.origin)
    news = f"{new} arrived." if new else later or "Nothing new arrived."
    for enters, which in ((True, after), (False, before)):
        if names := sorted(apart.filter(enters=enters)["series"].unique()):
            news += f" Only forecast {which.id} counts {listed(names)}."
    return {
        "new_observations": news,
        "revisions": f"{revised} changed in the past{largest('revisions')}"
        if revised
        else "No past value changed.",
        "covariates": f"{planned} changed in the plan{largest('covariates')}"
        if planned
        else "The plan for these periods is the same.",
        "refit": "Model version {1} replaced version {0}.".format(*versions)
        if versions[0] != versions[1]
        else f"Both come from model version {versions[0]}.",
    }
