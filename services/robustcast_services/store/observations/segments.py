"""Observations as immutable Parquet segments in database rows.

A stored row is a statement: one source gave these values for this series and period. A null says
nothing, so a row holds only what was new and no export can delete a value. KNOWN_AT is null for
values that count as known on time. Of two statements the later known wins, then the later stored.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from io import BytesIO

import numpy as np
import polars as pl
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from robustcast._utils.arrays import Integers
from robustcast.tables.parse.cells import as_text
from robustcast.tables.table import KNOWN_AT, PERIOD
from robustcast_services.store.observations.schema import segments

NUMBER = "__number__"
"""The series' place in the stream's list of series."""
EVERY_SERIES = 0
"""The number under which covariates are kept that apply to all series."""
SEQUENCE = "__sequence__"
KEY = "__key__"
UTC_TIME = pl.Datetime("us", "UTC")
BOOKKEEPING = pl.Schema(
    {NUMBER: pl.Int32(), PERIOD: pl.Int64(), KNOWN_AT: UTC_TIME, SEQUENCE: pl.Int64()}
)

_MAX_ROWS = 1 << 16
_MAX_CELLS = 1 << 21
_SMALL = 0.25
_MERGE_AFTER = 16
_SPARSE = 8
_DECODED_AT_ONCE = 16


def key() -> pl.Expr:
    """Series and period as one integer in the same order, which sorts and joins much faster."""
    return (pl.col(NUMBER).cast(pl.Int64) * (1 << 40) + pl.col(PERIOD)).alias(KEY)


def value_names(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name not in BOOKKEEPING]


def capacity(frame: pl.DataFrame) -> int:
    """How many such rows one segment holds."""
    return min(_MAX_ROWS, _MAX_CELLS // frame.width)


def stack(frames: Iterable[pl.DataFrame], like: pl.DataFrame | None = None) -> pl.DataFrame:
    """One frame with every column, also those of `like`. Labels anywhere make labels everywhere."""
    parts = [BOOKKEEPING.to_frame() if like is None else like.clear(), *frames]
    text = {name for part in parts for name, kind in part.schema.items() if kind == pl.String}
    return pl.concat([as_labels(part, text) for part in parts], how="diagonal")


def as_labels(frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """For numbers that were stored before their column was declared categorical."""
    numeric = [name for name, kind in frame.schema.items() if name in names and kind != pl.String]
    if not numeric:
        return frame
    return frame.with_columns(as_text(frame[name]) for name in numeric)


def newest(
    statements: pl.DataFrame, *, each_vintage: bool = False, without: Collection[str] = ()
) -> pl.DataFrame:
    """Each column's winning value, in order of series and period, and then of any vintage."""
    if statements.is_empty():
        return statements.drop(without)
    cells, size = _cells(statements, each_vintage)
    rows = np.arange(len(cells), dtype=np.int32)
    owners = np.full(size, -1, np.int32)
    owners[cells] = rows
    filled = owners >= 0
    # Most cells have one statement, so only the others' are ranked.
    contested = np.zeros(size, bool)
    contested[cells[owners[cells] != rows]] = True
    rivals = rows[contested[cells]]
    ranks = statements.select(KNOWN_AT, SEQUENCE)[rivals].select(pl.arg_sort_by(KNOWN_AT, SEQUENCE))
    rivals = rivals[ranks.to_series().to_numpy()]
    # Of several assignments to one cell, the last stands.
    owners[cells[rivals]] = rivals
    latest = pl.Series(owners[filled], dtype=pl.UInt32)

    def settled(column: pl.Series) -> pl.Series:
        if column.name in BOOKKEEPING or not (len(rivals) and column.has_nulls()):
            return column.gather(latest)
        stated = rivals[column.is_not_null().to_numpy()[rivals]]
        owners[cells[stated]] = stated
        return column.gather(pl.Series(owners[filled], dtype=pl.UInt32))

    return pl.DataFrame([settled(column.rechunk()) for column in statements.drop(without)])


def _cells(statements: pl.DataFrame, each_vintage: bool) -> tuple[Integers, int]:
    """For each statement, a number that rises with its key, and a bound on those numbers."""
    numbers, periods = statements[NUMBER].to_numpy(), statements[PERIOD].to_numpy()
    first, span = periods.min(), np.ptp(periods) + 1
    cells = (numbers - numbers.min()) * span + (periods - first)
    if each_vintage and statements[KNOWN_AT].count():
        vintages = statements[KNOWN_AT].rank("dense").fill_null(0).to_numpy().astype(np.int64)
        cells = np.unique(cells, return_inverse=True)[1] * (vintages.max() + 1) + vintages
    if cells.max() > _SPARSE * len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    return cells, int(cells.max()) + 1


def to_parquet(frame: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    frame.write_parquet(buffer, compression_level=1, statistics=False)
    return buffer.getvalue()


def append(connection: Connection, stream: str, source: str, statements: pl.DataFrame) -> None:
    size = capacity(statements)
    if statements.height > size:
        statements = statements.sort(PERIOD)
    for part in statements.iter_slices(size):
        connection.execute(
            insert(segments),
            {
                "stream": stream,
                "source": source,
                "first_period": part[PERIOD].min(),
                "last_period": part[PERIOD].max(),
                "first_series": part[NUMBER].min(),
                "last_series": part[NUMBER].max(),
                "fullness": part.height / size,
                "parquet": to_parquet(part),
            },
        )


def read(
    connection: Connection,
    stream: str,
    since: int | None = None,
    until: int | None = None,
    numbers: tuple[int, int] | None = None,
    only: Sequence[int] | None = None,
) -> list[tuple[str, pl.DataFrame]]:
    """Each source's statements about the periods from `since` up to, but not with, `until`.

    Segments with no series in the span `numbers` are skipped. `only` lists the numbers to keep.
    """
    query = select(segments.c.source, segments.c.parquet).where(segments.c.stream == stream)
    wanted = pl.lit(True) if only is None else pl.col(NUMBER).is_in(only)
    if since is not None:
        query = query.where(segments.c.last_period >= since)
        wanted &= pl.col(PERIOD) >= since
    if until is not None:
        query = query.where(segments.c.first_period < until)
        wanted &= pl.col(PERIOD) < until
    if numbers is not None:
        query = query.where(
            segments.c.last_series >= numbers[0], segments.c.first_series <= numbers[1]
        )
    found: list[tuple[str, pl.DataFrame]] = []
    for rows in connection.execute(query).partitions(_DECODED_AT_ONCE):
        frames = pl.collect_all(pl.scan_parquet(row.parquet).filter(wanted) for row in rows)
        found += zip((row.source for row in rows), frames, strict=True)
    return found


def each(connection: Connection, stream: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Every segment with its source, one at a time."""
    query = select(segments.c.source, segments.c.parquet).where(segments.c.stream == stream)
    for source, parquet in connection.execute(query.execution_options(yield_per=4)):
        yield source, pl.read_parquet(parquet)


def extent(connection: Connection, stream: str) -> list[int]:
    """The first and last period of any statement, or nothing."""
    ends = func.min(segments.c.first_period), func.max(segments.c.last_period)
    found = connection.execute(select(*ends).where(segments.c.stream == stream)).one()
    return [period for period in found if period is not None]


def compact(connection: Connection, stream: str, source: str) -> None:
    """Merge a source's small segments with their neighbours in time, once there are many."""
    small = connection.execute(
        select(segments.c.id, segments.c.fullness)
        .where(segments.c.stream == stream, segments.c.source == source)
        .where(segments.c.fullness < _SMALL)
        .order_by(segments.c.first_period)
    ).all()
    if len(small) < _MERGE_AFTER:
        return
    for group in _groups([(row.id, row.fullness) for row in small]):
        chosen: ColumnElement[bool] = segments.c.id.in_(group)
        parts = connection.scalars(select(segments.c.parquet).where(chosen))
        merged = stack(pl.read_parquet(parquet) for parquet in parts)
        connection.execute(delete(segments).where(chosen))
        append(connection, stream, source, merged)


def _groups(small: Sequence[tuple[int, float]]) -> list[list[int]]:
    groups: list[list[int]] = [[]]
    filled = 0.0
    for segment, fullness in small:
        if filled + fullness > 1 or len(groups[-1]) == 500:
            groups.append([])
            filled = 0.0
        groups[-1].append(segment)
        filled += fullness
    return groups
