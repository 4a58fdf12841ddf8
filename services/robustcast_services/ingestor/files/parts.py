"""Files in parts: the lines that were appended, or a large file a piece at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import polars as pl
import xxhash

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import Upload, as_utf8, from_frame
from robustcast.tables.io.parquet import scan_parquet
from robustcast.tables.io.raw import LINE, Raw, Wanted, fold
from robustcast.tables.read import read_raws
from robustcast_services.ingestor.files.fingerprints import HEAD_BYTES, File, has_lines

PART_BYTES = 32 << 20
PART_CELLS = 1 << 24
_OVERLAP_BYTES = 1 << 15
"""Old lines that are read again with new ones, to show how numbers and dates are written."""
_FILLED_LINE = re.compile(rb"\S.*")
DIGESTED_CELLS = 1 << 20
"""A smaller Parquet file is quick to read whole."""
_WEEK_DAYS = 7


@dataclass(frozen=True)
class Lines:
    """A text file whose later lines can be read under a copy of its heading."""

    file: File
    heading: bytes

    @classmethod
    def of(cls, file: File, wanted: Wanted) -> "Lines | None":
        with file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
        if not has_lines(head):
            return None
        if head.startswith(b"{"):
            return cls(file, b"")
        names = [fold(name) for name in wanted.names]
        lines = head.split(b"\n")[:-1][:200]
        text, _ = as_utf8(str(file.path), b"\n".join(lines), wanted)
        hits = [sum(name in fold(line) for name in names) for line in text.decode().split("\n")]
        if max(hits, default=0) < 2:
            return None
        return cls(file, b"\n".join(lines[: hits.index(max(hits)) + 1]) + b"\n")

    def parts(self, start: int = 0) -> Iterator[tuple[bytes, bytes]]:
        """From a line's start: for each part, some lines before it, and its own lines."""
        start = max(start, len(self.heading))
        with self.file.path.open("rb") as stream:
            while start < self.file.now.size:
                back = stream.seek(max(len(self.heading), start - _OVERLAP_BYTES))
                overlap = stream.read(start - back)
                if back > len(self.heading):
                    overlap = overlap.partition(b"\n")[2]
                if overlap.count(b'"') % 2:
                    overlap = b""
                lines = self._next_lines(stream, self.file.now.size - start)
                if not lines:
                    return
                yield overlap, lines
                start += len(lines)

    def count(self, text: bytes) -> int:
        """How far these lines advance LINE, which in JSON Lines counts records."""
        return text.count(b"\n") if self.heading else len(_FILLED_LINE.findall(text))

    def _next_lines(self, stream: BinaryIO, left: int) -> bytes:
        lines = stream.read(min(left, PART_BYTES))
        if len(lines) == left:
            return lines[: lines.rfind(b"\n") + 1] if self.file.stops_short else lines
        rest = stream.readline(PART_BYTES)
        # A line break within quotes ends no row.
        quotes = lines.count(b'"') if self.heading else 0
        while self.heading and (quotes + rest.count(b'"')) % 2 and len(rest) < HEAD_BYTES:
            if not (line := stream.readline(HEAD_BYTES)):
                break
            rest += line
        return lines + rest

    def raws(self, lines: bytes, wanted: Wanted, lines_before: int = 0) -> list[Raw]:
        raws = read_raws(Upload(str(self.file.path), self.heading + lines), wanted)
        return [
            replace(raw, frame=raw.frame.with_columns(pl.col(LINE) + lines_before)) for raw in raws
        ]


def is_large_parquet(path: Path, wanted: Wanted) -> bool:
    if not _is_parquet(path):
        return False
    with _reading_parquet(path) as scan:
        return _height(scan) * _width(path, scan, wanted) > PART_CELLS


def parquet_parts(
    path: Path, wanted: Wanted, cells: int | None = None, chosen: pl.Expr | None = None
) -> Iterator[Raw]:
    """Nothing, unless the file is Parquet. Only all the rows have their right numbers."""
    if not _is_parquet(path):
        return
    with _reading_parquet(path) as scan:
        size = max(1, (cells or PART_CELLS) // _width(path, scan, wanted))
        for start in range(0, _height(scan), size):
            rows = scan.slice(start, size)
            if chosen is not None:
                rows = rows.filter(chosen).select(_picked(path, scan, wanted)).collect().lazy()
            raw = from_frame(str(path), rows, wanted)
            raw.frame = raw.frame.with_columns(pl.col(LINE) + start)
            yield raw


def weekly_digests(path: Path, wanted: Wanted, time: Sequence[str]) -> dict[str, int]:
    """A checksum of each week's rows. None for a file that is small or has no typed times."""
    if not _is_parquet(path):
        return {}
    with _reading_parquet(path) as scan:
        if _height(scan) * _width(path, scan, wanted) < DIGESTED_CELLS:
            return {}
        cells = pl.struct(_picked(path, scan, wanted)).hash()
        weeks = scan.group_by(week_of(path, time)).agg(cells.sum().alias(LINE))
        digests = weeks.collect(engine="streaming")
        # Under other names, the same cells say something else.
        layout = xxhash.xxh3_64_intdigest(str(scan.collect_schema()).encode())
    if digests.to_series().has_nulls():
        return {}
    return {str(week): digest ^ layout for week, digest in digests.iter_rows()}


def week_of(path: Path, time: Sequence[str]) -> pl.Expr:
    """The week of each row of a Parquet file, or null."""
    with _reading_parquet(path) as scan:
        schema = scan.collect_schema()
    for position, (name, kind) in enumerate(schema.items()):
        if [fold(name)] == list(map(fold, time)) and kind in (pl.Date, pl.Datetime):
            return pl.nth(position).dt.date().to_physical() // _WEEK_DAYS
    return pl.lit(None)


def periods_around(grid: Grid, first_week: int, last_week: int) -> tuple[int, int]:
    """The periods that rows of these weeks can go to, in any zone and if moved to the grid."""
    days = pl.Series([first_week * _WEEK_DAYS - 1, (last_week + 1) * _WEEK_DAYS + 1])
    first, last = grid.periods(days.cast(pl.Date))
    return int(first) - 1, int(last) + 1


def weeks_around(grid: Grid, first: int, last: int) -> tuple[int, int]:
    """The weeks that rows of these periods can come from."""
    start, end = grid.starts([first - 1, last + 2]).dt.date().to_physical()
    return (start - 2) // _WEEK_DAYS, (end + 2) // _WEEK_DAYS


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def _reading_parquet(path: Path) -> Iterator[pl.LazyFrame]:
    try:
        with scan_parquet(path) as scan:
            yield scan
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{path} is damaged or cut off. Export it again.") from None


def _height(scan: pl.LazyFrame) -> int:
    return int(scan.select(pl.len()).collect().item())


def _width(path: Path, scan: pl.LazyFrame, wanted: Wanted) -> int:
    return max(1, len(_picked(path, scan, wanted)))


def _picked(path: Path, scan: pl.LazyFrame, wanted: Wanted) -> list[pl.Expr]:
    return [pl.nth(place) for place in wanted.pick(str(path), scan.collect_schema().names())]
