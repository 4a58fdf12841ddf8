"""Rows that share a series and a period become one, whatever their order."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import FILE, LINE, Raw, counted, listed, place_of, quoted
from robustcast.tables.parse.stamps import as_exported, has_clock, seen_from
from robustcast.tables.parse.zones import zone_that_repeats
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME

_NTH, _ALL = "__nth__", "__all__"
_MATERIAL = 0.05
"""The share of the rows that may be taken for repeats with no more than a note."""
_AGREED = 0.85
"""The least share of a date's events that each export of it has."""


def combine_repeats(
    rows: pl.DataFrame, grid: Grid, columns: Columns, raws: Sequence[Raw], notes: list[str]
) -> pl.DataFrame:
    """`rows` is sorted by its key; the result is too, and is unique on it."""
    key = [name for name in (SERIES, PERIOD, KNOWN_AT) if name in rows.columns]
    covariates = [name for name in columns.covariates if name in rows.columns]
    if KNOWN_AT in key and columns.repeats != "refuse":
        if columns.later_rows == "replace":
            return combined(as_exported(rows, grid), key, covariates, columns)
        return combined_over_time(rows, grid, covariates, columns)
    follows = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in key)
    repeated = rows.select(follows | follows.shift(-1, fill_value=False)).to_series()
    if not repeated.any():
        return rows.drop(FILE, LINE, TIME)
    repeats = rows.filter(repeated)
    distinct = repeats
    if columns.repeats == "refuse":
        _refuse_conflicts(repeats, key, columns, raws)
        distinct = repeats.unique([*key, TIME, TARGET, *covariates])
    merged = combined(distinct, key, covariates, columns)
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


def counted_once(rows: pl.DataFrame, content: list[str], file: str = FILE) -> pl.DataFrame:
    """Equal events in one file are two events; in two overlapping exports they are one."""
    nth = pl.int_range(pl.len()).over(file, *content)
    return (
        rows.with_columns(nth.alias(_NTH)).unique([_NTH, *content], maintain_order=True).drop(_NTH)
    )


def check_overlap(
    rows: pl.DataFrame, content: list[str], raws: Sequence[Raw], notes: list[str]
) -> None:
    """With bare dates, equal rows of two files may be two events. Says so, or refuses the files.

    Exports of the same events agree on the dates inside them both. Those of two tills do not.
    """
    if has_clock(rows) or (KNOWN_AT in rows.columns and has_clock(rows, KNOWN_AT)):
        return
    once, date = counted_once(rows, content), [SERIES, TIME]
    if not (dropped := rows.height - once.height):
        return
    is_inside = pl.col(TIME).is_between(pl.min(TIME).over(FILE), pl.max(TIME).over(FILE), "none")
    shared = rows.filter(is_inside).group_by(*date, FILE).len()
    shared = shared.filter(pl.len().over(date) > 1).join(once.group_by(date).len(_ALL), date)
    fewest = shared.group_by(date).agg(pl.min("len"), pl.first(_ALL))
    differ = fewest.select(pl.sum("len") < _AGREED * pl.sum(_ALL)).item()
    if dropped > _MATERIAL * rows.height and differ:
        names = listed(raws[file].name for file in shared[FILE].unique().sort())
        raise InputError(
            f"{names} have equal rows, but differ too much to be exports of the same events. If "
            "each row is an event of its own, join the files into one, or add the time of day. "
            "If not, leave out the outdated files."
        )
    notes.append(f"Counted once {counted(dropped, 'row')} that another file has too.")


def combined(
    rows: pl.DataFrame, key: list[str], covariates: list[str], columns: Columns
) -> pl.DataFrame:
    """One row for each `key`, in its order."""
    # Floating-point sums depend on their order, so the order is fixed.
    groups = rows.sort(*key, TARGET, *covariates).group_by(key, maintain_order=True)
    return groups.agg(
        pl.col(name).drop_nulls().mode().min()
        if rows.schema[name] == pl.String
        else _combined(name, _rule(name, columns))
        for name in (TARGET, *covariates)
    )


def combined_over_time(
    events: pl.DataFrame, grid: Grid, covariates: list[str], columns: Columns
) -> pl.DataFrame:
    """For each series, period and KNOWN_AT, in that order: all the events known by then."""
    cell, key, names = [SERIES, PERIOD], [SERIES, PERIOD, KNOWN_AT], [TARGET, *covariates]
    events = seen_from(events, grid)
    stamps = events.group_by(cell).agg(pl.max(KNOWN_AT))
    # The last is combined as if there were no stamps, so that they cannot change its rounding.
    last = combined(events, cell, covariates, columns).join(stamps, cell).select(*key, *names)
    revised = events.filter(pl.col(KNOWN_AT).n_unique().over(cell) > 1).sort(*key, *names)
    earlier = revised.select(
        *key,
        *(
            _so_far(revised[name], _rule(name, columns)).forward_fill().over(cell).alias(name)
            for name in names
        ),
    )
    earlier = earlier.unique(key, keep="last").join(last, key, "anti", nulls_equal=True)
    return pl.concat([earlier, last]).sort(key)


def drop_part_periods(rows: pl.DataFrame, grid: Grid, notes: list[str]) -> pl.DataFrame:
    """A total over part of the first or last period would pass for a collapse."""
    stated = pl.col(TIME).filter(pl.col(TARGET).is_not_null())
    # An odd blank is an event like any other. Blanks at the end may stand for what is to come.
    has_few_blanks = pl.col(TARGET).null_count() <= (pl.len() // 10).clip(1)
    first = pl.when(has_few_blanks).then(pl.min(TIME)).otherwise(stated.min())
    last, stamped = stated.max(), rows
    if KNOWN_AT in rows.columns and not has_clock(rows):
        # With bare dates, only the stamps show how far into a period the rows go.
        stamped = rows.with_columns(grid.conform(rows[KNOWN_AT]))
        last = pl.max_horizontal(last, pl.col(KNOWN_AT).filter(pl.col(TARGET).is_not_null()).max())
    reach = stamped.group_by(PERIOD).agg(first=first, last=last).drop_nulls().sort(PERIOD)
    if reach.height < 4:
        return rows
    periods = reach[PERIOD].to_numpy()
    before = (reach["first"] - grid.starts(periods)).dt.total_seconds().to_numpy()
    after = (grid.starts(periods + 1) - reach["last"]).dt.total_seconds().to_numpy().clip(0)
    for edge, idle in ((0, before), (-1, after)):
        if idle[edge] > max(1.5 * np.quantile(idle[1:-1], 0.9), grid.seconds / 50):
            label = grid.time(int(periods[edge]))
            notes.append(f"Left out the period of {label}: the rows cover only part of it.")
            rows = rows.filter(pl.col(PERIOD) != periods[edge])
    return rows


def _rule(name: str, columns: Columns) -> str:
    """Other people's forecasts of the target are combined as it is."""
    is_alike = name in columns.external and columns.repeats in ("sum", "min", "max")
    return columns.repeats if name == TARGET or is_alike else "mean"


def _so_far(cells: pl.Series, rule: str) -> pl.Expr:
    """As `combined`, of each row and those before it."""
    values = pl.col(cells.name)
    if cells.dtype == pl.String:
        # Counts only rise, so the commonest label so far has the highest score so far.
        labels = cells.drop_nulls().unique().sort(descending=True)
        size, code = max(1, len(labels)), values.cast(pl.Enum(labels)).to_physical()
        score = values.cum_count().over(values).cast(pl.Int64) * size + code
        return (score.cum_max() % size).replace_strict(
            dict(enumerate(labels)), default=None, return_dtype=pl.String
        )
    if rule == "mean":
        return values.cum_sum() / values.cum_count()
    return {"min": values.cum_min(), "max": values.cum_max()}.get(rule, values.cum_sum())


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
