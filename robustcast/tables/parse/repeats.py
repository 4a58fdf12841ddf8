"""Rows that share a series and a period become one, whatever their order."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import FILE, LINE, Raw, counted, listed, place_of, quoted
from robustcast.tables.parse.zones import zone_that_repeats
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME


def combine_repeats(
    rows: pl.DataFrame, columns: Columns, raws: Sequence[Raw], notes: list[str]
) -> pl.DataFrame:
    """`rows` is sorted by its key; the result is too, and is unique on it."""
    key = [name for name in (SERIES, PERIOD, KNOWN_AT) if name in rows.columns]
    follows = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in key)
    repeated = rows.select(follows | follows.shift(-1, fill_value=False)).to_series()
    if not repeated.any():
        return rows.drop(FILE, LINE, TIME)
    repeats = rows.filter(repeated)
    covariates = [name for name in columns.covariates if name in rows.columns]
    if columns.repeats == "refuse":
        _refuse_conflicts(repeats, key, columns, raws)
    merged = combined(
        repeats, key, covariates, columns.repeats, columns.external, overlapping=len(raws) > 1
    )
    if columns.repeats == "refuse":
        varied = repeats.group_by(key).agg(
            pl.col(name).drop_nulls().n_unique() > 1 for name in covariates
        )
        differing = [quoted(name) for name in covariates if varied[name].any()]
        how = f" Where {listed(differing)} differed, took the mean or the commonest label."
        notes.append(
            f"Merged {counted(repeats.height - merged.height, 'row')} that repeated a time with "
            f"no other target.{how if differing else ''}"
        )
    return pl.concat([rows.filter(~repeated).select(merged.columns), merged]).sort(key)


def combined(
    rows: pl.DataFrame,
    key: list[str],
    covariates: list[str],
    rule: str,
    external: Sequence[str],
    *,
    overlapping: bool,
) -> pl.DataFrame:
    """One row for each `key`, in its order. `overlapping`: the rows are from more than one FILE.

    `external` forecasts of the target are combined as it is.
    """
    like_target = external if rule in ("sum", "min", "max") else ()
    values = [TIME, TARGET, *covariates]
    if rule == "refuse":
        rows = rows.unique([*key, *values])
    elif overlapping:
        # Equal events in one file are two events; in two overlapping exports they are one.
        nth = pl.int_range(pl.len()).over(FILE, *key, *values)
        rows = rows.with_columns(nth.alias(LINE)).unique([LINE, *key, *values])
    # Floating-point sums depend on their order, so the order is fixed.
    groups = rows.sort(*key, TARGET, *covariates).group_by(key, maintain_order=True)
    return groups.agg(
        _combined(TARGET, rule),
        *(
            pl.col(name).drop_nulls().mode().min()
            if rows.schema[name] == pl.String
            else _combined(name, rule if name in like_target else "mean")
            for name in covariates
        ),
    )


def drop_part_periods(rows: pl.DataFrame, grid: Grid, notes: list[str]) -> pl.DataFrame:
    """A total over part of the first or last period would pass for a collapse."""
    reach = (
        rows.filter(pl.col(TARGET).is_not_null())
        .group_by(PERIOD)
        .agg(first=pl.col(TIME).min(), last=pl.col(TIME).max())
        .sort(PERIOD)
    )
    if reach.height < 4:
        return rows
    periods = reach[PERIOD].to_numpy()
    before = (reach["first"] - grid.starts(periods)).dt.total_seconds().to_numpy()
    after = (grid.starts(periods + 1) - reach["last"]).dt.total_seconds().to_numpy()
    for edge, idle in ((0, before), (-1, after)):
        if idle[edge] > max(1.5 * np.quantile(idle[1:-1], 0.9), grid.seconds / 50):
            label = grid.time(int(periods[edge]))
            notes.append(f"Left out the period of {label}: the rows cover only part of it.")
            rows = rows.filter(pl.col(PERIOD) != periods[edge])
    return rows


def _combined(name: str, rule: str) -> pl.Expr:
    values = pl.col(name)
    if rule in ("sum", "count"):
        return pl.when(values.count() > 0).then(values.sum())
    if rule == "mean":
        return pl.when(values.min() == values.max()).then(values.min()).otherwise(values.mean())
    return values.min() if rule == "min" else values.max()


def _refuse_conflicts(
    repeats: pl.DataFrame, key: list[str], columns: Columns, raws: Sequence[Raw]
) -> None:
    conflicts = repeats.filter((pl.col(TARGET).min() != pl.col(TARGET).max()).over(key))
    if conflicts.is_empty():
        return
    first = conflicts.join(conflicts.select(key).head(1), on=key, nulls_equal=True)
    others = conflicts.n_unique(key) - 1
    values = listed((f"{value:.15g}" for value in first[TARGET].drop_nulls().unique().sort()), 4)
    series = f" of {quoted(first[SERIES][0])}" if first[SERIES][0] != columns.target else ""
    remedy = "Correct them, or combine them with --repeats mean, sum, min or max."
    if zone := zone_that_repeats(conflicts[TIME]):
        remedy = (
            f"The clocks went back then in {zone}. Set your --timezone, with --repeated-hour order "
            "if the rows are in the order in which they happened."
        )
    elif not raws[first[FILE][0]].is_one_table:
        remedy = "The file holds several tables. Save each as a file that is named for its series."
    elif others * 2 > conflicts[PERIOD].n_unique() > 2:
        remedy += " If a column tells these rows apart, add it to --series or --time."
    raise InputError(
        f"{place_of(first, raws)}: {quoted(columns.target)}{series} has different values for "
        f"{first[TIME][0]} ({values})"
        f"{f', as it has for {others:,} more of its times' if others else ''}. {remedy}"
    )
