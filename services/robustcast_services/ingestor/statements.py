"""A source's table in the store's terms: numbered series, periods and UTC vintages."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.limits import MAX_SERIES, check_span
from robustcast.tables.strays import History, find_strays
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, Table
from robustcast_services.ingestor.pull import Delivery
from robustcast_services.store.observations import FIRST, LAST, LEFT_EMPTY, StreamState
from robustcast_services.store.observations.segments import (
    BOOKKEEPING,
    EVERY_SERIES,
    KEY,
    NUMBER,
    SEQUENCE,
    UTC_TIME,
    key,
    newest,
    value_names,
)


def number_series(
    table: Table, series: pl.DataFrame, columns: Columns, sequence: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows and columns that hold a value, and the list of series with the new ones added."""
    frame = table.frame
    names = [
        name
        for name in (TARGET, *columns.covariates)
        if name in frame.columns and frame[name].null_count() < frame.height
    ]
    if not names:
        return BOOKKEEPING.to_frame(), series
    if columns.gaps_are_zero and TARGET in names and frame[TARGET].has_nulls():
        frame = frame.with_columns(pl.when(pl.col(TARGET).is_null()).then(1.0).alias(LEFT_EMPTY))
        names.append(LEFT_EMPTY)
    runs = frame[SERIES].rle().struct.unnest().rename({"value": SERIES})
    if _applies_to_all(runs[SERIES], series, columns, has_target=TARGET in names):
        numbers = pl.repeat(EVERY_SERIES, frame.height, dtype=pl.Int32, eager=True)
    else:
        series = _with_new(series, runs[SERIES])
        runs = runs.join(series, SERIES, "left", maintain_order="left")
        numbers = pl.Series(runs[NUMBER].to_numpy().repeat(runs["len"].to_numpy()))
    values = pl.selectors.by_name(names)
    statements = frame.select(
        numbers.alias(NUMBER),
        pl.Series(PERIOD, table.periods()),
        known_at_in_utc(frame, table.grid),
        pl.lit(sequence, pl.Int64).alias(SEQUENCE),
        values,
    )
    return statements.filter(pl.any_horizontal(values.is_not_null())), series


def known_at_in_utc(rows: pl.DataFrame, grid: Grid) -> pl.Expr:
    """The rows' KNOWN_AT as the store keeps it, or nulls."""
    if KNOWN_AT not in rows.columns:
        return pl.lit(None, UTC_TIME).alias(KNOWN_AT)
    times = pl.col(KNOWN_AT).dt
    return times.convert_time_zone("UTC") if grid.timezone else times.replace_time_zone("UTC")


def reports_of(table: Table, series: pl.DataFrame) -> pl.DataFrame | None:
    """`Delivery.written`, with each series' NUMBER."""
    if not isinstance(table, Delivery) or table.written is None or table.written.is_empty():
        return None
    rows = table.written.join(series.select(SERIES, NUMBER), SERIES, "left")
    return rows.with_columns(pl.col(NUMBER).fill_null(EVERY_SERIES))


def _applies_to_all(
    labels: pl.Series, series: pl.DataFrame, columns: Columns, *, has_target: bool
) -> bool:
    """Rows that name no series bear the target's name."""
    unnamed = labels.to_list() == [columns.target]
    if unnamed and has_target and columns.series and columns.target not in series[SERIES]:
        raise InputError(
            f"These values of {columns.target!r} name no series. Add the column "
            f"{columns.series[0]!r}, or give their source a `series`."
        )
    if series.is_empty() or (columns.target in series[SERIES] and unnamed):
        return False
    if unnamed and has_target:
        raise InputError(
            f"These values of {columns.target!r} name no series, and the stream has several, such "
            f"as {series[SERIES][0]!r}. Add a column called 'series', or set the source's `series`."
        )
    if series[SERIES].to_list() == [columns.target] and not (columns.series or columns.wide):
        raise InputError(
            f"The stream was stored as one series, and these rows belong to {labels[0]!r}. If they "
            f'continue it, set series = "{columns.target}" on their source. If not, set '
            "`series_pattern` and give the stream a new name."
        )
    return unnamed


def _with_new(series: pl.DataFrame, labels: pl.Series) -> pl.DataFrame:
    new = labels.to_frame().join(series, SERIES, "anti").unique().sort(SERIES)
    if series.height + new.height > MAX_SERIES:
        raise InputError(
            f"The stream would have {series.height + new.height:,} series, and the limit is "
            f"{MAX_SERIES:,}. Check the series columns, or split the stream."
        )
    numbers = pl.int_range(pl.len(), dtype=pl.Int32) + series.height + 1
    return pl.concat([series, new.with_columns(numbers.alias(NUMBER))], how="diagonal")


def with_spans(series: pl.DataFrame, statements: pl.DataFrame) -> pl.DataFrame:
    """Widen each series' span to take in these targets."""
    if TARGET not in statements.columns:
        return series
    spans = (
        statements.filter(pl.col(TARGET).is_not_null())
        .group_by(NUMBER)
        .agg(low=pl.min(PERIOD), high=pl.max(PERIOD))
    )
    return series.join(spans, NUMBER, "left", maintain_order="left").select(
        SERIES, NUMBER, pl.min_horizontal(FIRST, "low"), pl.max_horizontal(LAST, "high")
    )


def check_labels(statements: pl.DataFrame, is_text: Mapping[str, bool], columns: Columns) -> None:
    """A stray word must not turn a stored column of numbers into labels."""
    for name in value_names(statements):
        cells = statements[name]
        if cells.dtype == pl.String and is_text.get(name) is False:
            if name in columns.categorical:
                continue
            words = cells.filter(cells.cast(pl.Float64, strict=False).is_null()).drop_nulls()
            raise InputError(
                f"The column {name!r} has held numbers so far, and now holds text such as "
                f"{words.first()!r}. Add that to `missing`, or the column to `categorical`."
            )


def check_times(statements: pl.DataFrame, state: StreamState, series: int, now: datetime) -> None:
    """A mistyped year among a few rows shows only beside the stored ones, and would stay."""
    grid, periods = state.grid, np.unique(statements[PERIOD].to_numpy())
    history = History(grid, state.first_period, state.last_period)
    if strays := find_strays(grid.times(periods), history, now=now):
        raise strays.error()
    outside = np.union1d(periods - periods.clip(history.first, history.last), [0])
    gap = np.diff(outside).max(initial=0)
    check_span("The gap between these rows and the stored ones", series, int(gap))


def aligned(rows: pl.DataFrame, stored: pl.DataFrame, *, each_vintage: bool) -> pl.DataFrame:
    """What is stored for each of the rows, in their order."""
    keys = [KEY, KNOWN_AT] if each_vintage else [KEY]
    held = newest(stored, each_vintage=each_vintage).with_columns(key())
    wanted = rows.with_columns(key()).select(keys)
    return wanted.join(held, keys, "left", maintain_order="left")


def differences(rows: pl.DataFrame, stored: pl.DataFrame, *, each_vintage: bool) -> pl.DataFrame:
    """The rows' values that are not stored as they are."""
    if rows.is_empty() or stored.is_empty():
        return rows
    old = aligned(rows, stored, each_vintage=each_vintage)
    return only(rows, {name: rows[name].ne_missing(old[name]) for name in value_names(rows)})


def only(rows: pl.DataFrame, cells: dict[str, pl.Series]) -> pl.DataFrame:
    """Blank every other cell, and drop the rows that then say nothing."""
    kept = rows.with_columns(
        pl.when(wanted).then(rows[name]).alias(name) for name, wanted in cells.items()
    )
    return kept.filter(pl.any_horizontal(pl.selectors.by_name(list(cells)).is_not_null()))
