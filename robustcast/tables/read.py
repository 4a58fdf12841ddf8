"""Files, patterns and uploads to tables."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import Upload, from_frame, read_raw, table_files
from robustcast.tables.io.naming import names_from_files
from robustcast.tables.io.raw import FILE, LINE, EmptyTableError, Raw, Wanted, fold, listed, quoted
from robustcast.tables.limits import MAX_FILES, check_limit
from robustcast.tables.overlay import with_finer_rows
from robustcast.tables.parse.aliases import alias_notes, respelt, spelt_as_in
from robustcast.tables.parse.cells import CellReader, as_text
from robustcast.tables.parse.rows import drop_blank_rows, wanted_for
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, TIME, Table
from robustcast.tables.tidy import assemble, place, settle

__all__ = ["Upload", "read_frame", "read_future", "read_table"]

Source = str | os.PathLike[str] | Upload | bytes
Sources = Source | Sequence[Source]


def read_table(
    sources: Sources,
    columns: Columns,
    grid: Grid | None = None,
    *,
    partial: bool = False,
    now: datetime | None = None,
) -> Table:
    """Read files, folders, patterns or uploads as one Table. The rest is as for `tidy`.

    With `now`, the targets of periods that have not ended by then are left out, with a note.
    """
    raws = read_raws(sources, wanted_for(columns))
    return assemble(raws, columns, grid, partial=partial, from_pattern=is_pattern(sources), now=now)


def read_future(sources: Sources | Any, table: Table, *, new_series: bool = False) -> Table:
    """`table` with future values of its known covariates, from files or a frame.

    Rows that name no series serve them all. Targets, and periods that have one, are left alone.
    So are series that the table lacks, unless `new_series` is set.
    """
    new_series = new_series and bool(table.columns.series)
    if not new_series:
        _require_columns_ahead(table)
    frame, raws = table.frame, _raws(sources, table, "the future")
    last = pl.col(TIME).filter(pl.col(TARGET).is_not_null()).max().alias("__last__")
    ends = frame.group_by(SERIES).agg(last)
    rows, notes, are_finer = _read_ahead(raws, table, ends[SERIES], new_series)
    if SERIES in rows.columns:
        if new_series:
            notes += _new_series_notes(rows, ends[SERIES], table.columns, raws)
        rows = rows.join(ends, on=SERIES, how="left" if new_series else "inner")
    else:
        rows = rows.join(ends, how="cross")
    labels = table.grid.times(rows[PERIOD].to_numpy()) if are_finer else pl.col(TIME)
    rows = rows.filter((pl.col("__last__") < labels).fill_null(True)).drop("__last__")
    if rows.is_empty():
        raise InputError(
            f"{listed(raw.name for raw in raws)} has no row after the last target of any series of "
            f"the history, such as {quoted(frame[SERIES][0])}. Check its times and series names."
        )
    if are_finer:
        return with_finer_rows(table, rows, notes).latest()
    given = [name for name in table.columns.ahead if name in rows.columns]
    joined = table.latest().frame.join(
        rows, on=[SERIES, TIME], how="full", coalesce=True, suffix="__new__"
    )
    joined = joined.with_columns(
        joined[f"{name}__new__"].fill_null(joined[name]).alias(name) for name in given
    )
    kept = pl.DataFrame([joined[name] for name in frame.columns if name != KNOWN_AT])
    return replace(table, frame=kept.sort(SERIES, TIME), notes=(*table.notes, *notes))


def _new_series_notes(
    rows: pl.DataFrame, usual: pl.Series, columns: Columns, raws: list[Raw]
) -> list[str]:
    """A series that only a plan names may be misspelt. In a hierarchy it needs its place."""
    new = rows.filter(~pl.col(SERIES).is_in(usual.implode()))
    if new.is_empty():
        return []
    names = new[SERIES].unique().sort()
    problem = f"{listed(raw.name for raw in raws)} names series that the history lacks"
    for level in columns.levels:
        placed = set(new.drop_nulls(level)[SERIES]) if level in new.columns else set()
        if unplaced := [quoted(name) for name in names if name not in placed]:
            raise InputError(
                f"{problem}: {listed(unplaced)}. Correct the name or, for a new series, give its "
                f"{quoted(level)} in that file."
            )
    return [f"{problem}, which were taken to be new: {listed(map(quoted, names))}."]


def future_raws(sources: Sources | Any, table: Table, title: str) -> list[Raw]:
    """Files or a frame of values of the table's known covariates. Messages call a frame `title`."""
    _require_columns_ahead(table)
    return _raws(sources, table, title)


def _require_columns_ahead(table: Table) -> None:
    if not _future_columns(table).known:
        raise InputError("--future gives values of known covariates. Name them with --known.")


def _raws(sources: Sources | Any, table: Table, title: str) -> list[Raw]:
    wanted = wanted_for(_future_columns(table))
    if hasattr(sources, "columns"):
        return [from_frame(title, sources, wanted)]
    return read_raws(sources, wanted)


def future_rows(
    raws: list[Raw], table: Table, names: pl.Series, *, new_series: bool = False
) -> tuple[pl.DataFrame, list[str]]:
    """Their rows, spelt as the table and the series' `names` are, and notes on the reading.

    Rows that serve every series come without SERIES.
    """
    rows, notes, are_finer = _read_ahead(raws, table, names, new_series)
    if not are_finer:
        return rows, notes
    if SERIES not in rows.columns:
        rows = rows.join(table.frame.select(SERIES).unique(), how="cross")
    whole = with_finer_rows(table, rows, notes).latest()
    given = [name for name in table.columns.ahead if name in rows.columns]
    frame = whole.frame.filter(whole.periods() >= rows[PERIOD].to_numpy().min())
    return frame.join(rows, SERIES, "semi").select(SERIES, TIME, *given), notes


def _read_ahead(
    raws: list[Raw], table: Table, names: pl.Series, new_series: bool
) -> tuple[pl.DataFrame, list[str], bool]:
    """As `future_rows`, and whether they are finer parts of periods, which keep their own times."""
    columns = _future_columns(table)
    if table.has_finer_parts:
        columns = replace(columns, frequency=table.grid.name)
    if columns.known and not any(raw.find(name) for raw in raws for name in columns.known):
        raws[0].column(columns.known[0], "--known")
    future = place(raws, columns, table.grid, partial=True, whole=True, as_spelt=True)
    # Several times, each in a period of its own, speak for whole periods.
    times, periods = (future.rows[name].n_unique() for name in (TIME, PERIOD))
    are_finer = table.has_finer_parts and not times == periods > 1
    rows = future.rows.drop(FILE, LINE) if are_finer else settle(future, partial=True).frame
    rows = rows.drop(TARGET)
    usual = {SERIES: names} | {name: table.frame[name] for name in columns.categorical}
    aliases = {name: spelt_as_in(usual[name], rows[name]) for name in usual if name in rows.columns}
    # A row under the history's own spelling wins.
    rows = rows.sort(pl.col(SERIES).is_in(list(aliases[SERIES])), maintain_order=True)
    rows = respelt(rows, aliases).unique([SERIES, TIME], keep="first", maintain_order=True)
    for name in set(rows.columns) & set(columns.known) - set(columns.categorical):
        if rows.schema[name] == pl.String:
            raise InputError(
                f"{listed(raw.name for raw in raws)}: column {quoted(name)} holds "
                f"{quoted(rows[name].drop_nulls()[0])}, but numbers in the history. Correct it, or "
                "list it in --missing."
            )
    is_only = rows[SERIES].n_unique() == len(names) == 1 and not new_series
    if is_only or (rows[SERIES] == columns.target).all():
        rows = rows.drop(SERIES)
    return rows, [*future.notes, *alias_notes(aliases)], are_finer


def _future_columns(table: Table) -> Columns:
    known = [name for name in table.columns.ahead if name in table.frame.columns]
    return replace(
        table.columns.only(()),
        # The series of a wide table or of several files are named as in the forecast.
        series=table.columns.series or ("series",),
        known=tuple(known),
        categorical=tuple(name for name in known if table.frame.schema[name] == pl.String),
        wide=(),
        known_at=None,
        gaps="missing",
        repeats="refuse" if table.columns.repeats == "refuse" else "mean",
    )


def read_frame(
    sources: Sources,
    *,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    file_column: str | None = None,
) -> pl.DataFrame:
    """Read any table, with no time column needed. Text columns become Float64 or String.

    `file_column`, if no file has it, is added with each file's name.
    """
    raws = read_raws(sources, Wanted(sheet=sheet, encoding=encoding))
    frames = []
    for raw in raws:
        drop_blank_rows(raw)
        if raw.frame.is_empty():
            raise InputError(f"{raw.name} has a header but no rows. Export it again.")
        _drop_units_and_totals(raw)
        reader = CellReader(raw, missing, decimal)
        cells = [raw.frame[name] for name in raw.names]
        typed = [
            reader.numbers_or_labels(column)
            if column.dtype == pl.String or (column.dtype.is_numeric() and missing)
            else column
            for column in cells
            if column.count() or column.name in raw.header
        ]
        frames.append(pl.DataFrame(typed))
    spellings = {fold(name): name for frame in reversed(frames) for name in frame.columns}
    if len(frames) > 1 and all(len(set(map(fold, f.columns))) == f.width for f in frames):
        frames = [frame.rename(lambda name: spellings[fold(name)]) for frame in frames]
    if file_column and fold(file_column) not in spellings:
        names = names_from_files([raw.name for raw in raws], asked=True)
        frames = [
            frame.with_columns(pl.lit(name).alias(file_column))
            for frame, name in zip(frames, names, strict=True)
        ]
    return pl.concat(frames, how="diagonal_relaxed")


def read_raws(sources: Sources, wanted: Wanted) -> list[Raw]:
    files = expand(sources)
    raws = []
    for file in files:
        try:
            raws += read_raw(file, wanted)
        except EmptyTableError:
            if len(files) == 1:
                raise
            raws.append(Raw(file.name, pl.DataFrame(), ()))
    check_limit("The data", len(raws), MAX_FILES, "files", "Join them into fewer.")
    return raws


def expand(sources: Sources) -> list[Path | Upload]:
    """Every file meant, once."""
    files: dict[object, Path | Upload] = {}
    for source in _each(sources):
        if isinstance(source, bytes | Upload):
            files[len(files)] = (
                Upload("the upload", source) if isinstance(source, bytes) else source
            )
            continue
        path = Path(source).expanduser()
        if path.is_dir():
            inside = [p.relative_to(path).as_posix() for p in path.iterdir() if p.is_file()]
            found = [path / name for name in table_files(inside)]
        elif is_pattern(source):
            matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
            found = [match for match in matches if match.is_file() and match.name[:2] != "~$"]
        else:
            found = [path]
        if not found:
            raise InputError(f"No table was found at {source}. Check the path.")
        for file in found:
            files.setdefault(file.absolute(), file)
    if not files:
        raise InputError("No data was given. Name at least one file.")
    check_limit("The data", len(files), MAX_FILES, "files", "Join them into fewer.")
    return list(files.values())


def would_read(source: str | Path, file: Path) -> bool:
    """Whether a file, a folder or a pattern takes in this file, even one yet to be written."""
    path = Path(source).expanduser().resolve()
    if path.is_dir():
        if file.parent.resolve() == path and table_files([file.name]):
            return True
    elif path == file.resolve() or (
        is_pattern(source) and _matches((file.parent.resolve() / file.name).parts, path.parts)
    ):
        return True
    if not file.exists():
        return False
    # Links, and a file system that ignores case, give one file several names.
    with suppress(InputError):
        found = (each for each in expand(source) if isinstance(each, Path))
        return any(each.exists() and each.samefile(file) for each in found)
    return False


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    alike = parts[0] == pattern[0] or fnmatch(parts[0], pattern[0])
    return alike and _matches(parts[1:], pattern[1:])


def _each(sources: Sources) -> Sequence[Source]:
    return [sources] if isinstance(sources, str | bytes | os.PathLike | Upload) else sources


def is_pattern(sources: Sources) -> bool:
    """Whether any source is a pattern, such as `exports/*.csv`."""
    paths = (source for source in _each(sources) if not isinstance(source, bytes | Upload))
    return any(set(str(path)) & set("*?[") and not Path(path).exists() for path in paths)


def _drop_units_and_totals(raw: Raw) -> None:
    """With no time column to go by, such rows show by their cells."""
    if raw.frame.height < 5:
        return
    cells = [as_text(raw.frame[name]) for name in raw.names if raw.frame.schema[name] == pl.String]
    digits = [column.head(20).str.contains(r"^\W*\d").fill_null(False) for column in cells]
    numeric = [column for column in digits if column.slice(1).all()]
    if numeric and not any(column[0] for column in numeric):
        raw.frame = raw.frame.slice(1)
    total = r"(?i)^\s*((grand )?totals?|sum|```):?\s*$"
    if any(c.tail(1).str.contains(total).any() and c.str.contains(total).sum() == 1 for c in cells):
        raw.frame = raw.frame.head(-1)
