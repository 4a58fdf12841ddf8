"""Forecasts from one model under other future values of the known covariates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.model import Forecast, Model
from robustcast.forecasting.tuning import SCHEDULE
from robustcast.tables.io.raw import fold, listed, quoted
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import future_raws, future_rows
from robustcast.tables.table import SERIES, TARGET, TIME, Table

BASELINE = "baseline"
"""The name of the scenario that leaves the plan as it is."""
MAX_SCENARIOS = 50
_NOTABLE_SHARE = 0.05

How = Literal["set", "add", "percent"]


@dataclass(frozen=True)
class Change:
    """One known covariate set to a value, or raised by an amount or by a percentage.

    It holds from `since` through `until`, by default over the whole horizon, and for `series`, by
    default all. A total stands for its members.
    """

    covariate: str
    how: How
    value: float | str
    series: tuple[str, ...] = ()
    since: str | date | None = None
    until: str | date | None = None

    def holds(self, times: pl.Series, table: Table) -> pl.Series:
        """Whether each of these times lies from `since` through `until`."""
        grid, dayfirst = table.grid, table.columns.dayfirst
        first = -math.inf if self.since is None else grid.period_of(self.since, dayfirst)
        last = math.inf if self.until is None else grid.last_period_of(str(self.until), dayfirst)
        return pl.Series(grid.periods(times)).is_between(first, last)


@dataclass(frozen=True)
class Scenarios:
    forecasts: dict[str, Forecast]
    """By name, with `BASELINE` first."""
    plans: dict[str, pl.DataFrame]
    """SERIES, TIME and the known covariates that each was given for the periods ahead."""
    notes: tuple[str, ...]

    @property
    def frame(self) -> pl.DataFrame:
        """The forecast tables one after the other, with a column `scenario`."""
        return pl.concat(
            made.frame.with_columns(scenario=pl.lit(name)) for name, made in self.forecasts.items()
        )


def forecast_scenarios(
    model: Model,
    table: Table,
    scenarios: Mapping[str, Any],
    origin: int | None = None,
    absent: Sequence[str] = (),
) -> Scenarios:
    """Forecast the table's plan, and that plan as each scenario alters it.

    A scenario is a `Change`, or files or a frame laid out like the data, whose values replace the
    plan's. Rows that name no series serve them all, and rows that name a total serve its members.
    `absent` are series that were left out of the table, and that a scenario may name.
    """
    _check_names(list(scenarios))
    if not table.columns.known:
        raise InputError("There are no known covariates to vary. Name them with --known.")
    plan = _Plan(model, table.latest(), origin, absent)
    given = {
        name: plan.changed(each) if isinstance(each, Change) else plan.read(each, name)
        for name, each in scenarios.items()
    }
    varied = [n for n in table.columns.known if any(n in rows.columns for rows in given.values())]
    baseline = plan.with_stand_ins(varied)
    plans = {BASELINE: baseline}
    for name, rows in given.items():
        _check_labels(model, table, rows)
        plans[name] = baseline.update(rows, on=[SERIES, TIME])
    forecasts = {
        name: model.forecast(plan.table(rows), plan.origin) for name, rows in plans.items()
    }
    notes = (
        *plan.notes,
        *_fixed_parts(model, plan.table(baseline), plan.origin),
        *(note for made in forecasts.values() for note in made.notes),
    )
    return Scenarios(forecasts, plans, tuple(dict.fromkeys(notes)))


def _fixed_parts(model: Model, table: Table, origin: int) -> Iterator[str]:
    if not model.columns.external:
        return
    weights = model.make_up(table, origin).weights
    fixed = weights.filter(pl.col("candidate").is_in(model.columns.external))["weight"].sum()
    if (share := float(fixed) / max(weights["series"].n_unique(), 1)) >= _NOTABLE_SHARE:
        yield (
            f"{share:.0%} of the forecast comes from {listed(model.columns.external)}, which no "
            "scenario changes. The differences are smaller by about that share."
        )


def _check_names(names: list[str]) -> None:
    if len(names) > MAX_SCENARIOS:
        raise InputError(f"There are {len(names):,} scenarios. Give {MAX_SCENARIOS} at most.")
    for name in names:
        if not isinstance(name, str) or fold(name) in ("", BASELINE):
            raise InputError(
                f"A scenario is called {name!r}. Give it a name of its own: {BASELINE!r} is the "
                "plan as it stands."
            )


def _check_labels(model: Model, table: Table, rows: pl.DataFrame) -> None:
    """A label that has never occurred has no effect to show, and is most likely mistyped."""
    for position, name in enumerate(model.columns.known):
        if rows.schema.get(name) != pl.String:
            continue
        bases = (cohort.stable.basis for cohort in model.cohorts)
        seen = {label for each in bases for label in each.encodings[position].labels or ()}
        seen.update(table.frame[name].drop_nulls().unique())
        if new := {*rows[name].drop_nulls().unique()} - seen:
            raise InputError(
                f"{quoted(name)} has never been {quoted(min(new))}, so its effect is not known. "
                f"Use one of {listed(map(quoted, sorted(seen)))}."
            )


def _active_series(table: Table, origin: int) -> pl.Series:
    """Those whose targets before the origin are recent enough to forecast from."""
    rhythm = Rhythm(table.grid)
    ends = table.grid.times([origin - 1 - SCHEDULE.retired[rhythm.pace] * rhythm.per_block, origin])
    is_recent = (
        pl.col(TIME).is_between(ends[0], ends[1], closed="left") & pl.col(TARGET).is_not_null()
    )
    return table.frame.filter(is_recent)[SERIES].unique()


class _Plan:
    """The periods ahead, with a row for each of them and each series that will be forecast."""

    def __init__(
        self, model: Model, table: Table, origin: int | None, absent: Sequence[str]
    ) -> None:
        frame, grid = table.frame, table.grid
        if origin is None:
            origin = int(grid.periods(frame.drop_nulls(TARGET)[TIME]).max()) + 1
        self.origin, self.notes = origin, list[str]()
        self._table, self._absent, self._hierarchy = table, absent, Hierarchy.of(table)
        self._times = grid.times(range(origin, origin + model.steps)).alias(TIME)
        is_past = pl.col(TIME) < self._times[0]
        self._past, ahead = frame.filter(is_past), frame.filter(~is_past)
        # Rows ahead would bring a retired series back.
        names = pl.concat([_active_series(table, origin), ahead[SERIES].unique()]).unique()
        cells = names.to_frame().join(self._times.to_frame(), how="cross")
        self._rows = cells.join(ahead, [SERIES, TIME], "left").sort(SERIES, TIME)

    def table(self, rows: pl.DataFrame) -> Table:
        """The history with these rows ahead."""
        frame = pl.concat([self._past, rows.select(self._past.columns)])
        return replace(self._table, frame=frame.sort(SERIES, maintain_order=True))

    def with_stand_ins(self, names: Sequence[str]) -> pl.DataFrame:
        """The rows, with these covariates' latest values where they have no plan.

        With no value to compare with, the baseline would come from a model that ignores them.
        """
        if not (unplanned := [name for name in names if self._rows[name].has_nulls()]):
            return self._rows
        time, frame = pl.col(TIME).dt, self.table(self._rows).frame
        weekly = (time.weekday(), time.time()) if Rhythm(self._table.grid).has_weekdays else ()
        alike = (pl.col(name).forward_fill().over(SERIES, *weekly) for name in unplanned)
        frame = frame.with_columns(
            each.fill_null(pl.col(name).forward_fill().over(SERIES))
            for name, each in zip(unplanned, alike, strict=True)
        )
        self.notes.append(
            f"Where no future value of {listed(unplanned)} is given, the latest one"
            f"{' for the same time of the week' if weekly else ''} stands in. So the baseline "
            "differs from the plain forecast."
        )
        self._rows = frame.filter(pl.col(TIME) >= self._times[0]).select(self._rows.columns)
        return self._rows

    def read(self, source: Any, scenario: str) -> pl.DataFrame:
        """SERIES, TIME and the values that a file or a frame gives."""
        raws, columns = future_raws(source, self._table, scenario), self._table.columns
        place, known = listed(raw.name for raw in raws), columns.known
        readable = {fold(name) for name in (*wanted_for(columns).names, "series")}
        # A mistyped name would leave its covariate as it is, and the answer would look right.
        if unread := [name for raw in raws for name in raw.header if fold(name) not in readable]:
            raise InputError(
                f"{place} has a column {quoted(unread[0])}, which the model does not read. "
                f"It can vary {listed(known)} (--known)."
            )
        names = pl.Series([*self._series, *self._hierarchy.totals], dtype=pl.String)
        try:
            rows, notes = future_rows(raws, self._table, names)
        except InputError as error:
            raise InputError(f"{error} The forecast runs {self._span}.") from None
        self.notes += notes
        given = [name for name in known if name in rows.columns and rows[name].count()]
        rows = rows.filter(pl.col(TIME).is_in(self._times.implode()))
        if rows.is_empty() or not given:
            raise InputError(f"{place} changes nothing {self._span}. Give values for those times.")
        if SERIES not in rows.columns:
            return self._rows[[SERIES]].unique().join(rows[[TIME, *given]], how="cross")
        rows = rows.join(self._members(rows[SERIES].unique().sort(), place), SERIES)
        # What is said of a series itself goes before what is said of its total.
        cells = rows.sort("__distance__").group_by(pl.col("__member__").alias(SERIES), TIME)
        return cells.agg(pl.col(name).drop_nulls().first() for name in given)

    def changed(self, change: Change) -> pl.DataFrame:
        """SERIES, TIME and the covariate's values under a change."""
        name, table = change.covariate, self._table
        if name not in table.columns.known:
            raise InputError(
                f"{quoted(name)} is no known covariate. Use {listed(table.columns.known)}."
            )
        rows = self.with_stand_ins([name]).select(SERIES, TIME, name)
        if change.series:
            members = self._members(pl.Series(change.series), "The change")["__member__"]
            rows = rows.filter(pl.col(SERIES).is_in(members.implode()))
            if rows.is_empty():
                raise InputError(
                    f"There is no forecast for {listed(map(quoted, change.series), 3)}. Choose a "
                    "series with recent history."
                )
        rows = rows.filter(change.holds(rows[TIME], table))
        if rows.is_empty():
            raise InputError(f"The change holds for no forecast. Choose periods {self._span}.")
        return rows.with_columns(self._value(change).alias(name))

    def _value(self, change: Change) -> pl.Expr:
        name, history = change.covariate, self._table.frame[change.covariate]
        if history.dtype == pl.String:
            if change.how != "set":
                raise InputError(f"{quoted(name)} holds labels. Set it to one of them.")
            return pl.lit(str(change.value))
        try:
            number = float(change.value)
        except ValueError:
            number = math.nan
        if not abs(number) < 1e100:
            raise InputError(f"{quoted(name)} holds numbers, and {quoted(change.value)} is none.")
        ways = {"set": pl.lit(number), "add": pl.col(name) + number}
        return ways.get(change.how, pl.col(name) * (1 + number / 100))

    def _members(self, names: pl.Series, place: str) -> pl.DataFrame:
        """Each name, as SERIES, with each series that it stands for and the levels between them."""
        pairs = [
            (above, member, distance)
            for member in self._series
            for distance, above in enumerate([member, *self._hierarchy.above(member)])
        ]
        found = pl.DataFrame(pairs, [SERIES, "__member__", "__distance__"], orient="row")
        if unknown := names.filter(~names.is_in(found[SERIES].implode())).to_list():
            raise InputError(
                f"{place} names the series {quoted(unknown[0])}, which the data lacks. "
                f"Name them as the forecast does, such as {quoted(found[SERIES][0])}."
            )
        return found.filter(pl.col(SERIES).is_in(names.implode()))

    @property
    def _series(self) -> list[str]:
        return sorted({*self._table.frame[SERIES].unique(), *self._absent})

    @property
    def _span(self) -> str:
        return f"from {self._times[0].isoformat()} to {self._times[-1].isoformat()}"
