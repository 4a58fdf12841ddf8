"""Names and labels are stored as they were spelt, and rare spellings are merged on loading.

Which ones are rare is judged by all that is stored, so the order of arrival does not matter.
"""

from collections.abc import Callable, Iterable, Mapping

import polars as pl
from sqlalchemy import Connection, select

from robustcast.tables.columns import Columns
from robustcast.tables.parse.aliases import (
    COUNT,
    LABEL,
    Aliases,
    count_labels,
    rare_spellings,
    respelt,
    without_rivals,
)
from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME
from robustcast_services.store.observations.schema import streams
from robustcast_services.store.observations.segments import EVERY_SERIES, NUMBER
from robustcast_services.store.observations.state import FIRST, LAST

COLUMN = "column"
NO_TALLY = pl.DataFrame(schema={LABEL: pl.String, COUNT: pl.Int64, COLUMN: pl.String})


def stored_tally(connection: Connection, name: str) -> pl.DataFrame:
    stored = connection.scalar(select(streams.c.tally).where(streams.c.stream == name))
    return NO_TALLY if stored is None else pl.read_parquet(stored)


def tally(statements: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """The COUNT of rows that have each LABEL of each COLUMN, the series' names among them."""
    counts = {cells.name: count_labels(cells) for cells in statements if cells.dtype == pl.String}
    numbers = statements[NUMBER].value_counts(name=COUNT).cast({COUNT: pl.Int64})
    counts[SERIES] = numbers.join(series, NUMBER).select(pl.col(SERIES).alias(LABEL), COUNT)
    return pl.concat(each.with_columns(pl.lit(name).alias(COLUMN)) for name, each in counts.items())


def add_up(tallies: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tallies).group_by(COLUMN, LABEL).sum().select(NO_TALLY.columns)


def find_aliases(
    counts: pl.DataFrame,
    series: pl.DataFrame,
    columns: Columns,
    read: Callable[[int | None, int | None], pl.DataFrame],
) -> dict[str, Aliases]:
    """By column. `read` gives at least the statements from one period up to another."""
    found = {
        name: rare_spellings(counts.filter(pl.col(COLUMN) == name))
        for name in counts[COLUMN].unique().sort()
        if name != SERIES or columns.series
    }
    rare = series.filter(pl.col(SERIES).is_in(list(found.get(SERIES, ()))))
    if rare.height:
        span = rare.select(pl.min(FIRST), pl.max(LAST) + 1).row(0)
        statements = read(None, None) if rare[FIRST].has_nulls() else read(*span)
        alike = series.filter(pl.col(SERIES).is_in([*found[SERIES], *found[SERIES].values()]))
        rows = statements.join(alike, NUMBER).rename({PERIOD: TIME})
        found[SERIES] = without_rivals(found[SERIES], rows.select(SERIES, TIME, TARGET), columns)
    return {name: aliases for name, aliases in found.items() if aliases}


def merged_series(series: pl.DataFrame, found: Mapping[str, Aliases]) -> pl.DataFrame:
    """The list of series under their usual names, numbered anew if any were merged."""
    if SERIES not in found:
        return series
    spans = respelt(series, found).group_by(SERIES, maintain_order=True)
    numbers = pl.int_range(1, pl.len() + 1, dtype=pl.Int32).alias(NUMBER)
    return spans.agg(pl.min(FIRST), pl.max(LAST)).select(SERIES, numbers, FIRST, LAST)


def merged(
    statements: pl.DataFrame, series: pl.DataFrame, found: Mapping[str, Aliases]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The statements and their list of series, with the usual spellings."""
    usual = merged_series(series, found)
    if SERIES in found:
        names = respelt(series.sort(NUMBER), found).select(SERIES)
        numbers = names.join(usual, SERIES, "left", maintain_order="left")[NUMBER]
        numbers = pl.concat([pl.Series(NUMBER, [EVERY_SERIES], pl.Int32), numbers])
        statements = statements.with_columns(numbers.gather(statements[NUMBER]))
    return respelt(statements, found), usual
