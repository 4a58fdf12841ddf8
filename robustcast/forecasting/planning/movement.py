"""Why a forecast moved: the change between two issues as a sum of its causes.

The earlier forecast is turned into the later one step by step, and each step's part is what it
changes. Where two causes interact, the later step is credited.
"""

from dataclasses import dataclass, replace

import polars as pl

from robustcast.forecasting.model import Model
from robustcast.forecasting.output import long_frame
from robustcast.tables.table import SERIES, TARGET, TIME, Table

PARTS = {
    "new_observations": "new observations",
    "revisions": "revisions",
    "covariates": "changed covariates",
    "refit": "the refit",
    "unexplained": "unexplained",
}
"""The columns of the parts in the order of their steps, and what people call them."""

_KEYS = ["series", "time"]
_LATER = "__later__"
CELLS_NAMED = 3


@dataclass(frozen=True)
class Issued:
    """A forecast and what it was made from."""

    model: Model
    table: Table
    origin: int
    means: pl.DataFrame
    """`series`, `time` and `mean`, as published."""


@dataclass(frozen=True)
class Movement:
    frame: pl.DataFrame
    """`series`, `time`, `before`, `after`, `change` and `PARTS`, wherever both have a forecast.

    `unexplained` is what remains where a forecast cannot be made again as it was published.
    """
    causes: pl.DataFrame
    """How many `values` of each `column` and `series` count toward each `part`."""
    cells: pl.DataFrame
    """Each series' largest revisions and changes of plan, the largest first.

    It has `series`, `part`, `column`, `time`, and the `old` and the `new` value as text.
    """


def split_change(before: Issued, after: Issued) -> Movement:
    """Both tables span the same periods, and hold all that either forecast reads."""
    steps = _Steps(before, after)
    frame = before.means.rename({"mean": "before"}).join(
        after.means.rename({"mean": "after"}), _KEYS
    )
    frame = frame.with_columns(change=pl.col("after") - pl.col("before")).sort(_KEYS)

    def means(model: Model, table: Table, origin: int, otherwise: pl.Series) -> pl.Series:
        forecasts = model.distribution(replace(table, columns=model.columns), origin)
        made = long_frame(forecasts, {"mean": forecasts.mean})
        return (
            frame[_KEYS]
            .join(made, _KEYS, "left", maintain_order="left")["mean"]
            .fill_null(otherwise)
        )

    so_far = means(before.model, before.table, before.origin, frame["before"])
    for part in ("new_observations", "revisions", "covariates", "refit"):
        previous = so_far
        if part == "refit" and after.model is not before.model:
            so_far = means(after.model, after.table, after.origin, previous)
        elif part != "refit" and steps.changes_anything(part):
            so_far = means(before.model, steps.table(part), after.origin, previous)
        frame = frame.with_columns((so_far - previous).alias(part))
    rest = pl.col("change") - pl.sum_horizontal(list(PARTS)[:-1])
    is_rounding = rest.abs() <= 1e-9 * (pl.col("before").abs() + pl.col("after").abs())
    frame = frame.with_columns(unexplained=pl.when(is_rounding).then(0.0).otherwise(rest))
    return Movement(frame, steps.causes, steps.largest)


def _largest(cells: pl.DataFrame, name: str, part: pl.Expr) -> pl.DataFrame:
    """The cells of a column that changed most. A withdrawn value counts by its own size."""
    old, new = pl.col(name), pl.col(name + _LATER)
    is_number = cells.schema[name].is_float()
    size = (new.fill_null(0) - old.fill_null(0)).abs() if is_number else pl.lit(0.0)
    old, new = (side.round_sig_figs(10) if is_number else side for side in (old, new))
    cells = cells.select(series=SERIES, part=part, time=TIME, old=old, new=new, size=size)
    cells = cells.sort("size", descending=True, maintain_order=True)
    cells = cells.group_by("series", "part", maintain_order=True).head(CELLS_NAMED)
    texts = pl.col("old", "new").cast(pl.String)
    return cells.with_columns(texts.str.strip_suffix(".0") if is_number else texts)


class _Steps:
    """The tables on the way from the earlier data to the later."""

    def __init__(self, before: Issued, after: Issued) -> None:
        self._before, self._after, columns = before, after, before.model.columns
        self._names = [TARGET, *replace(columns, keep=(), categorical=()).covariates]
        self._attributes = {*columns.attributes}
        old, new = (side.table.frame.select(SERIES, TIME, *self._names) for side in (before, after))
        self._cells = old.join(new, [SERIES, TIME], "full", coalesce=True, suffix=_LATER)
        self._cells = self._cells.sort(SERIES, TIME)
        self._compared = pl.col(TIME) < before.table.grid.time(before.origin + before.model.steps)
        self._is_old = pl.col(SERIES).is_in(old[SERIES].unique().implode())
        counts, largest = [], []
        for name in self._names:
            is_news = pl.col(name).is_not_null() if name in self._attributes else self._compared
            cells = self._cells.select(SERIES, TIME, pl.selectors.by_name(name, name + _LATER))
            cells = cells.filter(pl.col(name).ne_missing(pl.col(name + _LATER)))
            title = pl.lit(columns.target if name == TARGET else name)
            groups = cells.group_by(series=SERIES, part=self._part(name))
            counts.append(groups.agg(column=title, values=is_news.sum()))
            cells = cells.filter(is_news, self._part(name) != "new_observations")
            largest.append(_largest(cells, name, self._part(name)).with_columns(column=title))
        self.largest = pl.concat(largest).sort("size", descending=True, maintain_order=True)
        found = pl.concat(counts)
        self._changed = {*found["part"].unique()}
        self.causes = found.filter(pl.col("values") > 0).sort("series", "part", "column")

    def changes_anything(self, part: str) -> bool:
        later = part == "new_observations" and self._after.origin != self._before.origin
        return later or part in self._changed

    def table(self, part: str) -> Table:
        """With the later values of this part and of those before it."""
        done = list(PARTS)[: list(PARTS).index(part) + 1]
        values = []
        for name in self._names:
            value = pl.when(self._part(name).is_in(done)).then(name + _LATER).otherwise(name)
            # A series keeps its place in a hierarchy for as long as it has any row.
            values.append(
                (value.fill_null(pl.col(name)) if name in self._attributes else value).alias(name)
            )
        frame = self._cells.select(SERIES, TIME, *values)
        frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in self._names))
        return replace(self._before.table, frame=frame)

    def _part(self, name: str) -> pl.Expr:
        """What a difference in this column counts as, in each row."""
        grid, is_new = self._before.table.grid, pl.col(name).is_null()
        part = pl.when(is_new).then(pl.lit("new_observations")).otherwise(pl.lit("revisions"))
        if name in self._attributes or name not in self._before.model.columns.ahead:
            return part
        first, second = (grid.time(side.origin) for side in (self._before, self._after))
        # A value that was never planned, of a period that has since passed, is an observation.
        is_plan = (pl.col(TIME) >= second) | ((pl.col(TIME) >= first) & ~is_new)
        part = pl.when(is_plan).then(pl.lit("covariates")).otherwise(part)
        # A plan that merely reaches further is no change to the periods that are compared,
        # and neither is that of a new series.
        return (
            pl.when(self._compared, self._is_old).then(part).otherwise(pl.lit("new_observations"))
        )
