"""Groups of series, nested or crossed, and their totals as further series."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.tables.io.raw import quoted
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table

TOTAL, BOTTOM = "total", "series"
"""The names of the top level, which is also that of its one series, and of the lowest."""

_CARRIED = "__carried__"
_MOST_CARRIED = 0.1


@dataclass(frozen=True)
class Hierarchy:
    """Empty for a stream that has no totals. A member is a series of the data."""

    parents: dict[str, str] = field(default_factory=dict)
    """The nested total just above each member and each total."""
    totals: dict[str, str] = field(default_factory=dict)
    """Each total's level: the nested ones from the top down, and then the crossed ones."""
    groups: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each crossed level, the total that each member counts toward."""

    @classmethod
    def of(cls, table: Table) -> "Hierarchy":
        """A series belongs where its newest row with a label says."""
        nested, levels = table.columns.hierarchy, table.columns.levels
        if not levels:
            return cls()
        labels = [
            pl.nth(table.frame.columns.index(name)) if name in table.frame.columns else pl.lit(None)
            for name in levels
        ]
        places = table.frame.group_by(SERIES, maintain_order=True).agg(
            each.drop_nulls().last().alias(str(k)) for k, each in enumerate(labels)
        )
        parents: dict[str, str] = {}
        groups: dict[str, dict[str, str]] = {level: {} for level in table.columns.groups}
        found = {TOTAL: TOTAL}
        for name, *path in places.rows():
            if None in path:
                raise InputError(
                    f"The series {quoted(name)} has no {quoted(levels[path.index(None)])}. "
                    "Fill it in on at least one of its rows."
                )
            chain = [" / ".join([*path[:depth], TOTAL]) for depth in range(len(nested) + 1)]
            parents |= dict(zip([*chain[1:], name], chain, strict=True))
            found |= dict(zip(chain[1:], nested, strict=True))
            for level, label in zip(groups, path[len(nested) :], strict=True):
                # Two columns may share labels, as an origin and a destination do.
                groups[level][name] = total = f"{level}={label} / {TOTAL}"
                parents[total], found[total] = TOTAL, level
        order = (TOTAL, *levels)
        totals = dict(sorted(found.items(), key=lambda pair: (order.index(pair[1]), pair[0])))
        own = {name.casefold(): name for name in places[SERIES]}
        if clashes := own.keys() & map(str.casefold, totals):
            raise InputError(
                f"The series {quoted(own[min(clashes)])} has the name of a total, and would be "
                "counted twice. Remove the totals from the data: they are added for you."
            )
        return cls(parents, totals, groups)

    def lineage(self, name: str) -> list[str]:
        """A member or a total, and then each nested total above it, from the bottom up."""
        return [name, *(self.lineage(self.parents[name]) if name in self.parents else ())]

    def above(self, member: str) -> list[str]:
        """Every total that a member counts toward. Each comes before those that hold it."""
        crossed = [totals[member] for totals in self.groups.values() if member in totals]
        nested = self.lineage(member)[1:]
        return [*nested[:-1], *crossed, *nested[-1:]]

    def members(self, name: str) -> list[str]:
        """The members that a total adds up. Any other name stands for itself."""
        if name not in self.totals:
            return [name]
        return [n for n in self.parents if n not in self.totals and name in self.above(n)]

    def below(self, total: str) -> dict[str, list[str]]:
        """By level, each way in which a total splits into the next smaller series."""
        ways = defaultdict(list)
        for name, parent in self.parents.items():
            if parent == total:
                ways[self.totals.get(name, BOTTOM)].append(name)
        order = [*dict.fromkeys(self.totals.values()), BOTTOM]
        return {k: ways[k] for k in order if k in ways} or {BOTTOM: self.members(total)}

    def levels(self, series: pl.Series) -> pl.Series:
        return series.replace_strict(self.totals, default=BOTTOM).alias("level")

    def summing(self, members: Sequence[str]) -> "Summing":
        """For these members and all totals. A name that is no member counts toward none."""
        from scipy.sparse import csr_array

        places = {name: place for place, name in enumerate(self.totals)}
        pairs = [
            (places[total], place)
            for place, name in enumerate(members)
            for total in (() if name in places else self.above(name))
        ]
        cells = np.array(pairs, np.int64).reshape(-1, 2).T
        matrix = csr_array((np.ones(len(pairs)), tuple(cells)), (len(places), len(members)))
        by_level = defaultdict(list)
        for place, level in enumerate(self.totals.values()):
            by_level[level].append(place)
        return Summing(matrix, {level: np.array(own) for level, own in by_level.items()})


@dataclass(frozen=True)
class Summing:
    matrix: Any
    """(total, member), sparse: 1 where the member counts toward the total."""
    levels: dict[str, Integers]
    """The totals of each level. No two of them share a member."""

    def up(self, values: NDArray[Any]) -> Floats:
        """(..., total) sums of (..., member) values, in which NaN counts as nothing."""
        flat = np.where(np.isnan(values), 0.0, values).reshape(-1, values.shape[-1])
        return np.asarray((self.matrix @ flat.T).T.reshape(*values.shape[:-1], -1))

    def down(self, values: Floats, totals: Integers) -> Floats:
        """(..., member): for each, the (..., total) value of the one of `totals` that holds it."""
        flat = values[..., totals].reshape(-1, len(totals))
        return np.asarray((flat @ self.matrix[totals]).reshape(*values.shape[:-1], -1))

    def finest_first(self) -> list[Integers]:
        return sorted(self.levels.values(), key=len)[::-1]


def with_totals(table: Table, hierarchy: Hierarchy) -> Table:
    """The table with a series for each total: the sums of the targets and external forecasts.

    A member that is missing for up to a season stands in with its last value. Where such members
    make up over a tenth of a total, the total is missing.
    """
    if not hierarchy.totals:
        return table
    runs = table.frame[SERIES].rle().struct.unnest()
    summing, names = hierarchy.summing(runs["value"].to_list()), pl.Series([*hierarchy.totals])
    added = [name for name in table.columns.external if name in table.frame.columns]
    rows = table.frame[TARGET, *added].with_columns(
        pl.Series(SERIES, np.repeat(np.arange(len(runs), dtype=np.int32), runs["len"].to_numpy())),
        pl.Series(PERIOD, table.periods()),
    )
    stand_ins, keys, parts = _stand_ins(rows, Rhythm(table.grid)), [SERIES, PERIOD], []
    for totals in summing.levels.values():
        places = summing.down(np.arange(1.0, len(names) + 1), totals).astype(np.int32) - 1
        total = pl.lit(pl.Series(places)).gather(pl.col(SERIES)).alias(SERIES)
        sums = rows.group_by(total, PERIOD).agg(
            pl.sum(TARGET, *added),
            *(pl.col(name).null_count().alias(f"__lacks_{k}__") for k, name in enumerate(added)),
            __count__=pl.count(TARGET),
            __size__=pl.col(TARGET).abs().sum(),
        )
        carried = stand_ins.group_by(total, PERIOD).agg(
            pl.sum(_CARRIED), __missing__=pl.col(_CARRIED).abs().sum()
        )
        parts.append(sums.join(carried, keys, "left").filter(pl.col(SERIES) >= 0))
    sums = pl.concat(parts).fill_null(0).sort(keys)
    whole = (pl.col("__count__") > 0) & (
        pl.col("__missing__") <= _MOST_CARRIED * pl.col("__size__")
    )
    sums = sums.select(
        names.gather(sums[SERIES]).alias(SERIES),
        table.grid.times(sums[PERIOD].to_numpy()).alias(TIME),
        pl.when(whole).then(pl.col(TARGET) + pl.col(_CARRIED)),
        *(pl.when(pl.col(f"__lacks_{k}__") == 0).then(name) for k, name in enumerate(added)),
    )
    return replace(table, frame=pl.concat([table.frame, sums], how="diagonal_relaxed"))


def _stand_ins(rows: pl.DataFrame, rhythm: Rhythm) -> pl.DataFrame:
    """Each series' last target, for the periods just after it that have none."""
    seen = rows.drop_nulls(TARGET)
    goes_on = pl.col(SERIES).shift(-1) == pl.col(SERIES)
    following = pl.when(goes_on).then(pl.col(PERIOD).shift(-1)).otherwise(pl.max(PERIOD) + 1)
    stop = pl.min_horizontal(following, pl.col(PERIOD) + 1 + rhythm.per_season)
    gaps = seen.select(SERIES, PERIOD, pl.col(TARGET).alias(_CARRIED), stop=stop)
    gaps = gaps.filter(pl.col("stop") > pl.col(PERIOD) + 1)
    periods = pl.int_ranges(pl.col(PERIOD) + 1, "stop").alias(PERIOD)
    return gaps.select(SERIES, _CARRIED, periods).explode(PERIOD)
