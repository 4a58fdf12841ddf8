"""Files in parts: the lines that were appended, or a large file a piece at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from robustcast.core.errors import InputError
from robustcast.tables.formats import Upload, as_utf8, from_frame
from robustcast.tables.parquet import scan_parquet
from robustcast.tables.raw import LINE, Raw, Wanted, fold
from robustcast.tables.read import read_raws
from robustcast_services.ingestor.fingerprints import HEAD_BYTES, File, has_lines

PART_BYTES = 32 << 20
PART_CELLS = 1 << 24
_OVERLAP_BYTES = 1 << 15
"""Old lines that are read again with new ones, to show how numbers and dates are written."""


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

    def count_from(self, start: int) -> int:
        """How many lines that are not blank follow."""
        with self.file.path.open("rb") as stream:
            stream.seek(start)
            return sum(not line.isspace() for line in stream)

    def _next_lines(self, stream: BinaryIO, left: int) -> bytes:
        lines = stream.read(min(left, PART_BYTES))
        if len(lines) == left:
            return lines[: lines.rfind(b"\n") + 1] if self.file.cut_off else lines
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


def parquet_parts(path: Path, wanted: Wanted, cells: int | None = None) -> Iterator[Raw]:
    """Nothing, unless the file is Parquet."""
    if not _is_parquet(path):
        return
    with _reading_parquet(path) as scan:
        size = max(1, (cells or PART_CELLS) // _width(path, scan, wanted))
        for start in range(0, _height(scan), size):
            raw = from_frame(str(path), scan.slice(start, size), wanted)
            raw.frame = raw.frame.with_columns(pl.col(LINE) + start)
            yield raw


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def _reading_parquet(path: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield scan_parquet(path)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{path} is damaged or cut off. Export it again.") from None


def _height(scan: pl.LazyFrame) -> int:
    return int(scan.select(pl.len()).collect().item())


def _width(path: Path, scan: pl.LazyFrame, wanted: Wanted) -> int:
    return max(1, len(wanted.pick(str(path), scan.collect_schema().names())))
