"""Files, folders and patterns. Only what has changed since the last pull is read."""

import glob
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from robustcast.core.errors import InputError
from robustcast.tables.formats import Upload
from robustcast.tables.naming import names_from_files
from robustcast.tables.raw import Raw
from robustcast.tables.read import expand, read_raws
from robustcast.tables.rows import wanted_for
from robustcast.tables.table import SERIES, TIME, Table
from robustcast.tables.tidy import EmptyTableError
from robustcast_services.ingestor import parts
from robustcast_services.ingestor.fingerprints import File, Fingerprint, inspect
from robustcast_services.ingestor.parts import Lines
from robustcast_services.ingestor.pull import Pull, Request, own_columns, read_rows
from robustcast_services.ingestor.settings import FileSource

_EMPTY_BYTES = 4096


def pull(source: FileSource, request: Request) -> Pull:
    files = find(source.path, source.folder, request.cursor)
    cursor = {**request.cursor, "files": fingerprints(files)}
    if not any(file.changed for file in files):
        return Pull(cursor=cursor)
    notes = tuple(
        f"{file.path} looks cut off, so its last line is left out. If it is whole, end it with a "
        "line break."
        for file in files
        if file.cut_off
    )
    return Pull(_Reader(source, request, cursor).tables(files), cursor, notes)


def find(paths: tuple[str, ...], folder: Path, cursor: dict[str, Any]) -> list[File]:
    """The files meant, each compared with what the cursor says of it."""
    seen = {path: Fingerprint(*fields) for path, fields in cursor.get("files", {}).items()}
    places = []
    for path in (Path(path).expanduser() for path in paths):
        is_pattern = glob.has_magic(str(path)) and not (folder / path).exists()
        places.append(Path(glob.escape(str(folder)) if is_pattern else folder) / path)
    try:
        found = [file for file in expand(places) if isinstance(file, Path)]
        return [inspect(file, seen.get(str(file))) for file in found]
    except OSError as error:
        raise _unreadable(error) from None


def fingerprints(files: list[File]) -> dict[str, Any]:
    return {str(file.path): file.remembered for file in files}


def _unreadable(error: OSError) -> InputError:
    return InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.")


class _Reader:
    def __init__(self, source: FileSource, request: Request, cursor: dict[str, Any]) -> None:
        self.source, self.request, self.cursor = source, request, cursor
        columns = own_columns(source, request.columns)
        if source.series_pattern and source.columns.series is None:
            columns = replace(columns, series=())
        # A few new lines may not show the order of day and month that the whole file did.
        if columns.dayfirst is None:
            columns = replace(columns, dayfirst=cursor.get("dayfirst"))
        self.columns, self.wanted = columns, wanted_for(columns)
        self.newest = cursor.get("newest", -math.inf)
        self.is_pattern = any(glob.has_magic(path) for path in source.path)

    def tables(self, files: list[File]) -> Iterator[Table]:
        try:
            yield from self._tables(files)
        except OSError as error:
            raise _unreadable(error) from None

    def _tables(self, files: list[File]) -> Iterator[Table]:
        filled = [file for file in files if not _is_blank(file)]
        if not filled:
            raise InputError(f"{files[0].path} is empty. Export it again, with a header and rows.")
        if self.columns.repeats != "refuse" and (cut := [f for f in files if f.cut_off]):
            raise InputError(
                f"{cut[0].path} looks cut off, so its periods may lack rows. Export it again, or "
                "end it with a line break if it is whole."
            )
        if not self._is_separable(filled):
            yield self._whole(filled)
            return
        together: list[File] = []
        for file in (file for file in filled if file.changed):
            if file.appended and (tail := self._appended(file)) is not None:
                yield tail
            elif (pieces := self._in_parts(file)) is not None:
                yield from pieces
            else:
                together.append(file)
                if sum(file.now.size for file in together) > parts.PART_BYTES:
                    yield self._whole(together)
                    together = []
        if together:
            try:
                yield self._whole(together)
            except EmptyTableError:
                if len(together) == sum(file.changed for file in filled):
                    raise

    def _is_separable(self, files: list[File]) -> bool:
        """Whether some of the rows, read alone, mean what they mean among all."""
        columns = self.columns
        if columns.repeats != "refuse" or columns.repeated_hour == "order":
            return False
        if self.source.series or self.source.series_pattern:
            return True
        if not columns.series:
            names = names_from_files([str(file.path) for file in files], asked=False)
            return len(set(names)) == 1
        if len(files) == 1 and not self.is_pattern:
            return True
        # A series column that the files lack is filled from all their names together.
        sample = self._sample(min(files, key=lambda file: file.now.size))
        return all(sample.find(name) for name in columns.series)

    def _sample(self, file: File) -> Raw:
        if lines := Lines.of(file, self.wanted):
            with file.path.open("rb") as stream:
                head = b"".join(stream.readlines(len(lines.heading) + _EMPTY_BYTES))
            return read_raws(Upload(str(file.path), head), self.wanted)[0]
        first = next(parts.parquet_parts(file.path, self.wanted, cells=1), None)
        return first or read_raws(file.path, self.wanted)[0]

    def _whole(self, files: list[File]) -> Table:
        raws = []
        for file in files:
            content: Path | Upload = file.path
            if file.cut_off:
                text = file.path.read_bytes()
                content = Upload(str(file.path), text[: text.rfind(b"\n") + 1])
            raws += self._labelled(read_raws(content, self.wanted), file)
        return self._table(raws)

    def _appended(self, file: File) -> Table | None:
        """None where the new lines are not enough: the whole file then settles or explains it."""
        assert file.last is not None
        lines = Lines.of(file, self.wanted)
        if lines is None or file.now.size - file.last.size > parts.PART_BYTES:
            return None
        try:
            table = next(self._text_parts(lines, file.last.size), None)
        except InputError:
            return None
        if table is None or self.columns.known_at:
            return table
        # A line for an earlier time may contradict one far above it.
        later = table.frame[TIME].filter(table.periods() > self.newest)
        accounted = later.n_unique() if self.columns.wide else len(later)
        return table if accounted >= lines.count_from(file.last.size) else None

    def _in_parts(self, file: File) -> Iterator[Table] | None:
        """None for a file that is small, or cannot be cut."""
        if file.now.size > parts.PART_BYTES and (lines := Lines.of(file, self.wanted)):
            self.request = replace(self.request, piece=True)
            return self._text_parts(lines, 0)
        if parts.is_large_parquet(file.path, self.wanted):
            self.request = replace(self.request, piece=True)
            raws = parts.parquet_parts(file.path, self.wanted)
            return (self._table(self._labelled([raw], file)) for raw in raws)
        return None

    def _text_parts(self, lines: Lines, start: int) -> Iterator[Table]:
        def read(text: bytes, lines_before: int) -> Table:
            return self._table(
                self._labelled(lines.raws(text, self.wanted, lines_before), lines.file)
            )

        count = 0
        for overlap, text in lines.parts(start):
            before = max(0, count - overlap.count(b"\n"))
            try:
                table = read(overlap + text, before)
                if overlap.strip() and table.grid.timezone:
                    # The overlap may begin between the two hours that share a local time.
                    old = read(overlap, before).frame.select(SERIES, TIME)
                    table = replace(table, frame=table.frame.join(old, old.columns, "anti"))
            except EmptyTableError:
                continue
            yield table
            count += text.count(b"\n")

    def _labelled(self, raws: list[Raw], file: File) -> list[Raw]:
        label = self.source.series
        if self.source.series_pattern:
            match = re.search(self.source.series_pattern, file.path.name)
            if not (match and match[1]):
                raise InputError(
                    f"`series_pattern` finds no series in the name {file.path.name!r}. "
                    "Correct it, or narrow `path`."
                )
            label = match[1]
        return [replace(raw, series=label) for raw in raws]

    def _table(self, raws: list[Raw]) -> Table:
        table = read_rows(raws, self.columns, self.source, self.request, self.is_pattern)
        dayfirst = table.columns.dayfirst
        self.request = replace(self.request, grid=table.grid)
        self.columns = replace(self.columns, dayfirst=dayfirst)
        self.cursor["dayfirst"] = dayfirst
        if table.frame.height:
            newest = int(table.grid.periods(table.frame.select(pl.max(TIME))[TIME])[0])
            self.cursor["newest"] = max(newest, self.cursor.get("newest", newest))
        return table


def _is_blank(file: File) -> bool:
    if file.now.size > _EMPTY_BYTES or not file.changed:
        return file.now.size == 0
    return not file.path.read_bytes().strip()
