"""Groups of series, and their totals as further series."""

from dataclasses import dataclass, field, replace

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.io.raw import quoted
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table

TOTAL, BOTTOM = "total", "series"
"""The names of the top level, which is also that of its one series, and of the lowest."""

_PARENT, _CARRIED = "__parent__", "__carried__"
_MOST_CARRIED = 0.1


@dataclass(frozen=True)
class Hierarchy:
    """Empty for a stream that has none."""

    parents: dict[str, str] = field(default_factory=dict)
    """The total that each series or lower total counts toward."""
    totals: dict[str, str] = field(default_factory=dict)
    """Each total's level, from the top down."""

    @classmethod
    def of(cls, table: Table) -> "Hierarchy":
        """A series belongs where its newest row with a label says."""
        levels = table.columns.hierarchy
        if not levels:
            return cls()
        labels = [
            table.frame.get_column(name, default=pl.Series(name, [None] * table.frame.height))
            for name in levels
        ]
        places = pl.DataFrame([table.frame[SERIES], *labels]).group_by(SERIES, maintain_order=True)
        parents: dict[str, str] = {}
        found = [{TOTAL: TOTAL}, *({} for _ in levels)]
        for name, *path in places.agg(pl.all().drop_nulls().last()).rows():
            if None in path:
                raise InputError(
                    f"The series {quoted(name)} has no {quoted(levels[path.index(None)])}. "
                    "Fill it in on at least one of its rows."
                )
            chain = [" / ".join([*path[:depth], TOTAL]) for depth in range(len(path) + 1)]
            parents |= dict(zip([*chain[1:], name], chain, strict=True))
            for depth, level in enumerate(levels, start=1):
                found[depth][chain[depth]] = level
        totals = {name: level for each in found for name, level in sorted(each.items())}
        own = {name.casefold(): name for name in table.frame[SERIES].unique()}
        if clashes := own.keys() & map(str.casefold, totals):
            raise InputError(
                f"The series {quoted(own[min(clashes)])} has the name of a total, and would be "
                "counted twice. Remove the totals from the data: --hierarchy adds them."
            )
        return cls(parents, totals)

    def lineage(self, name: str) -> list[str]:
        """A series or a total, and then each total that it counts toward, from the bottom up."""
        return [name, *(self.lineage(self.parents[name]) if name in self.parents else ())]

    def members(self, name: str) -> list[str]:
        """The lowest series that a total adds up. Any other name stands for itself."""
        if name not in self.totals:
            return [name]
        return [n for n in self.parents if n not in self.totals and name in self.lineage(n)]

    def levels(self, series: pl.Series) -> pl.Series:
        return series.replace_strict(self.totals, default=BOTTOM).alias("level")


def with_totals(table: Table, hierarchy: Hierarchy) -> Table:
    """The table with a series for each total, whose numeric inputs are its members' means.

    A member that is missing for up to a season stands in with its last value. Where such members
    make up over a tenth of a total, the total is missing.
    """
    if not hierarchy.totals:
        return table
    frame, columns = table.frame, table.columns
    inputs = [name for name in columns.inputs if frame.schema.get(name) == pl.Float64]
    added = [name for name in columns.external if name in frame.columns]
    rows = frame.select(SERIES, TARGET, *inputs, *added).with_columns(
        pl.Series(PERIOD, table.periods()), pl.lit(0.0).alias(_CARRIED)
    )
    rows = pl.concat([rows, _stand_ins(rows, Rhythm(table.grid))], how="diagonal")
    totals: list[pl.DataFrame] = []
    rows = rows.with_columns(pl.col(SERIES).replace_strict(hierarchy.parents).alias(_PARENT))
    for _ in range(len(columns.hierarchy) + 1):
        target, carried = pl.col(TARGET), pl.col(_CARRIED)
        whole = (target.count() > 0) & (carried.abs().sum() <= _MOST_CARRIED * target.abs().sum())
        sums = rows.group_by(pl.col(_PARENT).alias(SERIES), PERIOD).agg(
            pl.when(whole).then(target.sum() + carried.sum()).alias(TARGET),
            *(pl.mean(name) for name in inputs),
            *(pl.when(pl.col(name).is_not_null().all()).then(pl.sum(name)) for name in added),
        )
        totals.insert(0, sums.sort(SERIES, PERIOD))
        rows = rows.with_columns(pl.col(_PARENT).replace_strict(hierarchy.parents, default=None))
    sums = pl.concat(totals)
    sums = sums.with_columns(table.grid.times(sums[PERIOD].to_numpy()).alias(TIME)).drop(PERIOD)
    return replace(table, frame=pl.concat([frame, sums], how="diagonal_relaxed"))


def _stand_ins(rows: pl.DataFrame, rhythm: Rhythm) -> pl.DataFrame:
    """Each series' last target, for the periods just after it that have none."""
    seen = rows.drop_nulls(TARGET)
    following = pl.col(PERIOD).shift(-1).over(SERIES).fill_null(pl.col(PERIOD).max() + 1)
    stop = pl.min_horizontal(following, pl.col(PERIOD) + 1 + rhythm.per_season)
    gaps = seen.select(SERIES, PERIOD, pl.col(TARGET).alias(_CARRIED), stop=stop)
    gaps = gaps.filter(pl.col("stop") > pl.col(PERIOD) + 1)
    periods = pl.int_ranges(pl.col(PERIOD) + 1, "stop").alias(PERIOD)
    return gaps.select(SERIES, _CARRIED, periods).explode(PERIOD)
