"""Raw tables or a frame to one Table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.finer.gathering import gathered
from robustcast.tables.gaps import gap_zeros
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.naming import are_one_series, names_from_files
from robustcast.tables.io.raw import FILE, EmptyTableError, Raw, counted, listed, place_of, quoted
from robustcast.tables.limits import check_shape
from robustcast.tables.parse.aliases import merge_spellings
from robustcast.tables.parse.numbering import renumbered
from robustcast.tables.parse.placing import on_grid
from robustcast.tables.parse.repeats import (
    check_overlap,
    combine_repeats,
    counted_once,
    drop_part_periods,
)
from robustcast.tables.parse.rows import KNOWN_OFFSET, Rows, prepare, typed_rows, wanted_for
from robustcast.tables.parse.stamps import are_exports, first_known
from robustcast.tables.parse.times import UnsettledOrderError
from robustcast.tables.parse.unfinished import only_ended
from robustcast.tables.parse.zones import (
    OFFSET,
    in_utc,
    localise,
    zone_of_midnights,
    zone_of_offsets,
)
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table

__all__ = ["EmptyTableError", "Placed", "assemble", "place", "settle", "tidy"]


@dataclass(frozen=True)
class Placed:
    """Rows on a grid, in order of their key and still with their repeats, FILE and LINE."""

    rows: pl.DataFrame
    grid: Grid
    columns: Columns
    raws: Sequence[Raw]
    notes: list[str]
    finer: dict[str, Grid] = field(default_factory=dict)
    """The grids of the inputs that come more often than the target."""


def tidy(
    frame: Any,
    columns: Columns,
    grid: Grid | None = None,
    *,
    partial: bool = False,
    name: str = "the table",
) -> Table:
    """Bring a polars or pandas frame to a Table.

    With `grid`, rows must fit it; otherwise it is inferred. With `partial`, the target, series and
    covariate columns may be absent, as in a file of future weather. Messages call the frame `name`.
    """
    return assemble([from_frame(name, frame, wanted_for(columns))], columns, grid, partial=partial)


def assemble(
    raws: Sequence[Raw],
    columns: Columns,
    grid: Grid | None,
    *,
    partial: bool,
    from_pattern: bool = False,
    as_spelt: bool = False,
    now: datetime | None = None,
) -> Table:
    """One Table from raw tables, whose cells are released as they are read.

    `as_spelt` leaves rare spellings to a caller that has more rows to judge them by. With `now`,
    targets and past covariates are left out for the periods that have not ended by then.
    """
    placed = place(
        raws,
        columns,
        grid,
        partial=partial,
        whole=True,
        from_pattern=from_pattern,
        as_spelt=as_spelt,
    )
    if now is not None:
        rows = only_ended(placed.rows, placed.grid, placed.columns, now, placed.raws, placed.notes)
        placed = replace(placed, rows=rows)
    return settle(placed, partial=partial)


def place(
    raws: Sequence[Raw],
    columns: Columns,
    grid: Grid | None,
    *,
    partial: bool,
    whole: bool,
    from_pattern: bool = False,
    as_spelt: bool = False,
) -> Placed:
    """The first half of `assemble`, which can be done for a part of the rows.

    Unless these are the `whole` data, a time far from the rest may be a correction, and is kept.
    """
    title = raws[0].name if len(raws) == 1 else f"The set of {len(raws):,} files"
    for raw in raws:
        if len(raws) == 1 or not raw.frame.is_empty():
            prepare(raw, columns)
    notes = [f"{raw.name} has no rows." for raw in raws if raw.frame.is_empty()]
    raws = [raw for raw in raws if not raw.frame.is_empty()]
    if not raws:
        raise EmptyTableError(f"{title} has no rows of data. Export it again.")

    raws, beside = _split(raws, columns)
    own = columns.only({n for n in columns.covariates if not any(raw.find(n) for raw in beside)})
    rows, zone, dayfirst = _stack(raws, own if beside else columns, partial, from_pattern, notes)
    for raw in beside:
        rows, raws = _with_covariates(rows, raw, len(raws), columns, dayfirst), [*raws, raw]
    check_shape(title, rows.height, 1)
    if not as_spelt:
        rows = merge_spellings(rows, columns, notes)
    rows, columns = renumbered(rows, replace(columns, dayfirst=dayfirst), grid, raws, notes)
    notes[:0] = dict.fromkeys(note for raw in raws for note in raw.notes)
    if not partial and rows[TARGET].null_count() == rows.height and grid is None:
        raise InputError(f"{title} has no value in {quoted(columns.target)}. Check --target.")
    rows = _in_one_zone(rows, zone, columns, grid, raws, notes)
    if rows.is_empty():
        raise EmptyTableError(f"{title} has no rows at times that exist. Check --timezone.")
    rows, grid, finer = on_grid(rows, columns, grid, title, raws, notes, whole=whole)
    if columns.repeats in ("sum", "count") and len(raws) > 1:
        check_overlap(rows, [name for name in _order(columns) if name in rows.columns], raws, notes)
    return with_stamps_read(Placed(rows, grid, columns, raws, notes, finer))


def with_stamps_read(placed: Placed) -> Placed:
    """With it settled whether events that became known later add to the others or replace them."""
    rows, columns = placed.rows, placed.columns
    if KNOWN_AT not in rows.columns or columns.repeats == "refuse" or columns.later_rows:
        return placed
    if are_exports(rows, placed.raws):
        placed.notes.append("Each known-at time repeats earlier rows, so the later replace them.")
        return replace(placed, columns=replace(columns, later_rows="replace"))
    values = [name for name in (TARGET, *columns.covariates) if name in rows.columns]
    return replace(placed, rows=first_known(rows, values))


def settle(placed: Placed, *, partial: bool) -> Table:
    """The second half of `assemble`, which needs every row of the periods that it is given."""
    rows, grid, columns, notes = placed.rows, placed.grid, placed.columns, placed.notes
    parts = None
    if columns.repeats != "refuse" and len(placed.raws) > 1:
        rows = counted_once(rows, [name for name in _order(columns) if name in rows.columns])
    if columns.repeats != "refuse" or placed.finer:
        parts = rows.select(name for name in (*_order(columns), PERIOD) if name in rows.columns)
    if placed.finer:
        rows = gathered(rows, grid, placed.finer, notes)
    if columns.repeats in ("sum", "count") and columns.frequency:
        rows = drop_part_periods(rows, grid, notes)
    rows = combine_repeats(rows, grid, columns, placed.raws, [] if placed.finer else notes)
    if columns.gaps_are_zero:
        rows = pl.concat([rows, gap_zeros(rows, SERIES)], how="diagonal")
        rows = rows.sort(SERIES, PERIOD, maintain_order=True)
    elif not partial:
        _note_gaps(rows, notes)
    rows = rows.with_columns(grid.times(rows[PERIOD].to_numpy()).alias(TIME))
    frame = pl.DataFrame([rows[name] for name in _order(columns) if name in rows.columns])
    return Table(frame, grid, columns, tuple(notes), parts=parts)


def _order(columns: Columns) -> list[str]:
    return [SERIES, TIME, TARGET, *columns.covariates, KNOWN_AT]


def _split(raws: Sequence[Raw], columns: Columns) -> tuple[list[Raw], list[Raw]]:
    """The files of the target, and those beside them that hold only the covariates they lack."""
    own = [raw for raw in raws if raw.find(columns.target)]
    lacked = [name for name in columns.covariates if not any(raw.find(name) for raw in own)]
    beside = [raw for raw in raws if not raw.find(columns.target) and any(map(raw.find, lacked))]
    return (own, beside) if own and len(own) + len(beside) == len(raws) else (list(raws), [])


def _with_covariates(
    rows: pl.DataFrame, raw: Raw, file: int, columns: Columns, dayfirst: bool | None
) -> pl.DataFrame:
    """With a file of covariates. If it names no series, it serves them all."""
    series = columns.series if any(map(raw.find, columns.series)) else ()
    order = columns.dayfirst if columns.dayfirst is not None else dayfirst
    more = typed_rows(raw, replace(columns, series=series, dayfirst=order), partial=True).frame
    if not series:
        check_shape(raw.name, more.height * rows[SERIES].n_unique(), 1)
        more = more.join(rows.select(SERIES).unique(), how="cross")
    return pl.concat(
        [rows, more.with_columns(pl.lit(file, pl.UInt16).alias(FILE))], how="diagonal_relaxed"
    )


def _stack(
    raws: Sequence[Raw], columns: Columns, partial: bool, from_pattern: bool, notes: list[str]
) -> tuple[pl.DataFrame, str | None, bool | None]:
    """Every file's rows with FILE and SERIES, the zone that they came with, and the date order."""
    absent = [name for name in columns.series if not any(raw.find(name) for raw in raws)]
    by_file = (
        len(absent) == 1
        and (len(raws) > 1 or from_pattern)
        and not any(raw.similar(absent[0]) for raw in raws[:10])
    )
    given = [raw.series for raw in raws if raw.series]
    if by_file or ((partial or given) and len(absent) == len(columns.series)):
        columns = replace(columns, series=tuple(n for n in columns.series if n not in absent))
    parsed = _parse_each(raws, columns, partial)
    frames = [rows.frame for rows in parsed]

    names = given or names_from_files([raw.name for raw in raws], asked=by_file)
    if given:
        by_file = by_file or SERIES not in frames[0].columns
    elif not by_file and len(raws) > 1 and SERIES not in frames[0].columns:
        by_file = len(set(names)) > 1 and not are_one_series(frames)
        if not by_file:
            notes.append("Read the files as parts of one series; --series NAME keeps them apart.")
    if by_file and not given:
        notes.append(f"Named the series after their files: {listed(sorted(set(names)))}.")
    for index, frame in enumerate(frames):
        series = pl.lit((by_file and names[index]) or columns.target)
        if SERIES in frame.columns:
            series = series + " / " + pl.col(SERIES) if by_file else pl.col(SERIES)
        frames[index] = frame.with_columns(
            series.alias(SERIES), pl.lit(index, pl.UInt16).alias(FILE)
        )

    for name in columns.covariates:
        _check_kinds_agree(name, frames, raws)
    rows = pl.concat(frames, how="diagonal_relaxed")
    zone = next((part.zone for part in parsed if part.zone), None)
    orders = {part.dayfirst for part in parsed} - {None}
    return rows, zone, orders.pop() if len(orders) == 1 else columns.dayfirst


def _parse_each(raws: Sequence[Raw], columns: Columns, partial: bool) -> list[Rows]:
    """A file whose dates could be read two ways follows the others, if they agree."""
    parsed: dict[int, Rows] = {}

    def parse(index: int, dayfirst: bool | None) -> None:
        raw = raws[index]
        parsed[index] = typed_rows(raw, replace(columns, dayfirst=dayfirst), partial=partial)
        raw.frame = raw.frame.clear()

    for index in range(len(raws)):
        with suppress(UnsettledOrderError):
            parse(index, columns.dayfirst)
    orders = {rows.dayfirst for rows in parsed.values()} - {None}
    for index in range(len(raws)):
        if index not in parsed:
            parse(index, next(iter(orders)) if len(orders) == 1 else None)
    return [parsed[index] for index in range(len(raws))]


def _check_kinds_agree(name: str, frames: Sequence[pl.DataFrame], raws: Sequence[Raw]) -> None:
    kinds = {
        frame.schema[name] == pl.String: raw.name
        for frame, raw in zip(frames, raws, strict=True)
        if name in frame.columns and frame[name].count()
    }
    if len(kinds) > 1:
        raise InputError(
            f"Column {quoted(name)} holds numbers in {kinds[False]} but words in {kinds[True]}. "
            "List the words in --missing, or name the column in --categorical."
        )


def _in_one_zone(
    rows: pl.DataFrame,
    typed_zone: str | None,
    columns: Columns,
    grid: Grid | None,
    raws: Sequence[Raw],
    notes: list[str],
) -> pl.DataFrame:
    zone = columns.timezone or (grid.timezone if grid else typed_zone)
    if zone is None and OFFSET in rows.columns:
        stamped = rows[OFFSET].is_not_null()
        if grid or not stamped.all():
            raise InputError(
                f"{place_of(rows.filter(stamped).head(1), raws)}: this time has an offset from "
                "UTC, but others have none. Say where those are local, with --timezone."
            )
        zone = zone_of_offsets(rows, notes)
    if zone == "UTC" and not (columns.timezone or grid) and not rows[OFFSET].has_nulls():
        zone = zone_of_midnights(in_utc(rows[TIME], rows[OFFSET]), notes)
    if zone:
        rule = columns.repeated_hour
        if rule == "refuse" and columns.repeats != "refuse":
            rule = "earlier"
        rows = localise(rows, zone, rule, raws, notes)
    if KNOWN_AT in rows.columns:
        clock = Grid("second", timezone=zone)
        known_at = clock.conform(rows[KNOWN_AT])
        if KNOWN_OFFSET in rows.columns:
            known_at = clock.conform(in_utc(rows[KNOWN_AT], rows[KNOWN_OFFSET])).fill_null(known_at)
        rows = rows.with_columns(known_at.alias(KNOWN_AT)).drop(KNOWN_OFFSET, strict=False)
    if grid:
        times = [name for name in (TIME, KNOWN_AT) if name in rows.columns]
        rows = rows.with_columns(grid.conform(rows[name]) for name in times)
    return rows


def _note_gaps(rows: pl.DataFrame, notes: list[str]) -> None:
    steps = np.diff(rows[PERIOD].to_numpy())
    jumps = np.flatnonzero(steps > 1)
    inside = (rows[SERIES].gather(jumps) == rows[SERIES].gather(jumps + 1)).to_numpy()
    if inside.any():
        skipped = steps[jumps[inside]] - 1
        total, longest = int(skipped.sum()), int(skipped.max())
        notes.append(f"No row for {counted(total, 'period')}; the longest gap is {longest:,}.")
