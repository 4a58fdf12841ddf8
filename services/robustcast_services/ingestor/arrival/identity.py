"""The columns of stored events, and when two of them are the same."""

from collections.abc import Sequence

import polars as pl

from robustcast.tables.io.raw import LINE
from robustcast.tables.table import PERIOD, SERIES, TIME
from robustcast_services.ingestor.pull import ORIGIN

SOURCE, RULE, ID = "__source__", "__rule__", "__id__"
CELL = [SERIES, PERIOD]
STAMPS = "__stamps__"
"""The KNOWN_AT of each stored statement about a cell."""


def identified(events: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Rows with equal series, time and `names` have one ID in two files, and two in one file."""
    content = events.with_columns(pl.struct(SERIES, TIME, *names).hash().alias(ID))
    nth = pl.int_range(pl.len(), dtype=pl.UInt64).over(ORIGIN, ID)
    return content.with_columns(pl.struct(ID, nth.alias(LINE)).hash().alias(ID))
