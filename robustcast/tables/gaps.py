"""Zeros for the periods that have no row."""

import polars as pl

from robustcast.tables.table import PERIOD, TARGET

START, END = "__start__", "__end__"


def gap_zeros(stated: pl.DataFrame, key: str, spans: pl.DataFrame | None = None) -> pl.DataFrame:
    """A row with `key`, PERIOD and a TARGET of zero for each period that `stated` lacks.

    `key` is the column that tells series apart. `spans` gives each series' START and END, which
    is just past its last period. By default a series runs from its first target to the last
    target of all series.
    """
    if spans is None:
        observed = stated.drop_nulls(TARGET).group_by(key)
        spans = observed.agg(pl.min(PERIOD).alias(START), pl.max(PERIOD).alias(END))
        spans = spans.with_columns(pl.max(END) + 1)
    every = spans.select(key, pl.int_ranges(START, END).alias(PERIOD)).explode(PERIOD).drop_nulls()
    return every.join(stated, [key, PERIOD], "anti").with_columns(pl.lit(0.0).alias(TARGET))
