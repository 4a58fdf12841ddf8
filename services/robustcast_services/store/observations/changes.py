"""Which values differ between two readings of a stream."""

from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import polars as pl
from sqlalchemy import Connection

from robustcast.tables.table import PERIOD, SERIES, TARGET, TIME, Table
from robustcast_services.store import observations
from robustcast_services.store.observations import Mark

if TYPE_CHECKING:
    from robustcast_services.config import StreamConfig

WITHDRAWN = "withdrawn"
_NO_CELLS = pl.DataFrame(schema={SERIES: pl.String, PERIOD: pl.Int64, WITHDRAWN: pl.Boolean})


def changed_cells(
    connection: Connection, stream: "StreamConfig", seen: Mark, as_of: str | date | None = None
) -> pl.DataFrame:
    """The cells in which a `load` now differs from the one at `seen`, by SERIES and PERIOD.

    A cell is listed if its target or a covariate is new, revised or gone. WITHDRAWN says that it
    had a target and now has none. As for `earliest_change`, history that has merely come into
    view, because `as_of` has moved on, need not be listed.
    """
    since = observations.earliest_change(connection, stream.name, seen, as_of)
    if since is None:
        return _NO_CELLS
    now = observations.mark(connection, stream.name, as_of)
    old, new = (observations.load_at(connection, stream, mark, since) for mark in (seen, now))
    cells = [
        differences(old, new, name).select(
            SERIES, TIME, (pl.col("new").is_null() & (name == TARGET)).alias(WITHDRAWN)
        )
        for name in (TARGET, *stream.columns.covariates)
    ]
    found = pl.concat(cells).group_by(SERIES, TIME).agg(pl.any(WITHDRAWN)).sort(SERIES, TIME)
    periods = replace(new, frame=found).periods()
    return found.select(SERIES, pl.Series(PERIOD, periods), WITHDRAWN)


def differences(old: Table, new: Table, name: str) -> pl.DataFrame:
    """SERIES, TIME, `old` and `new` wherever one column differs between two tables."""
    before, after = (
        table.frame.select(SERIES, TIME, pl.selectors.by_name(name).alias(side)).drop_nulls()
        for table, side in ((old, "old"), (new, "new"))
    )
    both = before.join(after, [SERIES, TIME], "full", coalesce=True)
    return both.filter(pl.col("old").ne_missing(pl.col("new"))).sort(SERIES, TIME)
