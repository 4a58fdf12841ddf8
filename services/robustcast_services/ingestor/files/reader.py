"""A source's files as rows on the grid: whole, in parts, or only where they changed."""

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.io.formats import Upload
from robustcast.tables.io.naming import names_from_files, undated
from robustcast.tables.io.raw import LINE, Raw
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import read_raws
from robustcast.tables.table import PERIOD, SERIES, Table
from robustcast.tables.tidy import EmptyTableError, Placed, place
from robustcast_services.ingestor.files import parts
from robustcast_services.ingestor.files.fingerprints import File
from robustcast_services.ingestor.files.parts import Lines
from robustcast_services.ingestor.files.writing import check_not_stalled
from robustcast_services.ingestor.pull import Request, delivered, own_columns, read_rows
from robustcast_services.ingestor.settings import FileSource

_SAMPLE_BYTES = 4096

Piece = tuple[Placed, list[File]]
"""Rows, and the file of each of their raw tables."""


class FileReader:
    def __init__(self, source: FileSource, request: Request) -> None:
        self.source, self.request = source, request
        self._is_first_load = request.grid is None
        columns = own_columns(source, request.columns)
        if source.series_pattern and source.columns.series is None:
            columns = replace(columns, series=())
        # A few new lines may not show the order of day and month that the whole file did.
        if columns.dayfirst is None:
            columns = replace(columns, dayfirst=request.cursor.get("dayfirst"))
        self.columns, self.wanted = columns, wanted_for(columns)
        self.is_pattern = any(glob.has_magic(path) for path in source.path)
        self.emptiness: EmptyTableError | None = None
        """Why the last piece that had no rows had none."""
        self.has_several_tables: bool = request.cursor.get("several tables", False)
        """Lines that are appended to such a file may belong to another table."""
        self.named: dict[str, str] = request.cursor.get("named", {})
        """The series that were named after files, by undated path, for when only one is left."""
        self.is_finer: bool = request.cursor.get("finer", False)
        """Some covariates come more often than the target, and a period's value needs them all."""

    def is_separable(self, files: list[File]) -> bool:
        """Whether some of the rows, read alone, mean what they mean among all."""
        columns = self.columns
        rules = self.source.columns.repeated_hour, self.request.columns.repeated_hour
        if columns.repeats != "refuse" or "order" in rules or self.is_finer:
            return False
        if self.source.series or self.source.series_pattern:
            return True
        if not columns.series:
            names = names_from_files([file.name for file in files], asked=False)
            return len(set(names)) == 1 and not self.named
        if len(files) == 1 and not self.is_pattern:
            return True
        # A series column that the files lack is filled from all their names together.
        sample = self._sample(min(files, key=lambda file: file.now.size))
        return all(sample.find(name) for name in columns.series)

    def at_once(self, files: list[File]) -> Table:
        raws = [raw for file in files for raw in self._raws(file)]
        paths = [undated(raw.name) for raw in raws]
        if len(set(paths)) == 1 and paths[0] in self.named:
            raws = [replace(raw, series=self.named[paths[0]]) for raw in raws]
        check = partial(self._check_whole, files=files)
        table = read_rows(raws, self.columns, self.source, self.request, self.is_pattern, check)
        self.columns = replace(self.columns, dayfirst=table.columns.dayfirst)
        names = names_from_files([raw.name for raw in raws], asked=False)
        is_unnamed = not (self.columns.series or raws[0].series) and len(set(names)) > 1
        if is_unnamed and set(names) == set(table.frame[SERIES].unique()):
            self.named = self.named | dict(zip(paths, names, strict=True))
        return table

    def settled(self, rows: Placed, *, partial: bool) -> Table:
        """Gaps among `partial` rows are not noted, as other rows may fill them."""
        return delivered(rows, self.source, self.request, partial=partial or self.request.partial)

    def pieces(self, files: list[File]) -> Iterator[Piece]:
        """Small files together, and large ones in parts."""
        together: list[File] = []
        size = 0
        for file in files:
            if file.now.size > parts.PART_BYTES and (lines := Lines.of(file, self.wanted)):
                yield from self.from_line(lines, 0)
            elif parts.is_large_parquet(file.path, self.wanted):
                for raw in parts.parquet_parts(file.path, self.wanted):
                    yield from self._placed([(self._labelled(raw, file), file)], whole=False)
            else:
                together.append(file)
                size += file.now.size
                if size > parts.PART_BYTES:
                    yield from self._together(together)
                    together, size = [], 0
        if together:
            yield from self._together(together)

    def from_line(self, lines: Lines, start: int) -> Iterator[Piece]:
        """The rows from a byte on, with their lines counted as if they followed the heading."""
        count, file, last = 0, lines.file, None
        for overlap, text in lines.parts(start):
            shift = max(0, count - lines.count(overlap))
            own = pl.col(LINE) > shift + lines.count(lines.heading + overlap)
            raws = lines.raws(overlap + text, self.wanted, shift)
            labelled = [(self._labelled(raw, file), file) for raw in raws]
            for placed, files in self._placed(
                labelled, whole=start > 0 and not self.columns.known_at
            ):
                last = replace(placed, rows=placed.rows.filter(own))
                yield last, files
            count += lines.count(text)
        if last:
            self._check_whole(last, [file])

    def in_periods(self, file: File, first: int, last: int) -> Iterator[Piece]:
        """Those rows of a Parquet file that has `parts.weekly_digests`."""
        grid = self.request.grid
        assert grid is not None
        weeks = parts.weeks_around(grid, first, last)
        chosen = parts.week_of(file.path, self.columns.time).is_between(*weeks)
        for raw in parts.parquet_parts(file.path, self.wanted, chosen=chosen):
            for placed, files in self._placed([(self._labelled(raw, file), file)], whole=False):
                rows = placed.rows.filter(pl.col(PERIOD).is_between(first, last))
                yield replace(placed, rows=rows), files

    def _check_whole(self, placed: Placed, files: list[File]) -> None:
        """A first load has no earlier export to be held against. Only text is read by halves."""
        makes_zeros = self.request.gaps_are_zero or self.columns.repeats != "refuse"
        for file in files if self._is_first_load and makes_zeros else ():
            if file.now.beginning and (file.is_fresh or not file.now.ends_line):
                check_not_stalled(file, placed)

    def _sample(self, file: File) -> Raw:
        if lines := Lines.of(file, self.wanted):
            with file.path.open("rb") as stream:
                head = b"".join(stream.readlines(len(lines.heading) + _SAMPLE_BYTES))
            return read_raws(Upload(str(file.path), head), self.wanted)[0]
        first = next(parts.parquet_parts(file.path, self.wanted, cells=1), None)
        return first or self._raws(file)[0]

    def _together(self, files: list[File]) -> Iterator[Piece]:
        raws = [(raw, file) for file in files for raw in self._raws(file)]
        # Among other files, a row far from the rest of its own may be a late one.
        cursor = self.request.cursor
        for piece in self._placed(raws, whole=cursor.get("files", {}).keys() <= {files[0].name}):
            self._check_whole(piece[0], files)
            yield piece

    def _raws(self, file: File) -> list[Raw]:
        content: Path | Upload = file.path
        if file.cut_off or file.growing:
            with file.path.open("rb") as stream:
                text = stream.read(file.now.size)
            content = Upload(
                str(file.path), text[: text.rfind(b"\n") + 1] if file.stops_short else text
            )
        try:
            return [self._labelled(raw, file) for raw in read_raws(content, self.wanted)]
        except EmptyTableError:
            return [Raw(file.name, pl.DataFrame(), ())]

    def _labelled(self, raw: Raw, file: File) -> Raw:
        label = self.source.series
        if self.source.series_pattern:
            match = re.search(self.source.series_pattern, file.path.name)
            if not (match and match[1]):
                raise InputError(
                    f"`series_pattern` finds no series in the name {file.path.name!r}. "
                    "Correct it, or narrow `path`."
                )
            label = match[1]
        raw.series, raw.written = label, file.written
        self.has_several_tables |= not raw.is_one_table
        return raw

    def _placed(self, raws: list[tuple[Raw, File]], *, whole: bool) -> Iterator[Piece]:
        """One piece, or none if there are no rows."""
        request = self.request
        try:
            placed = place(
                [raw for raw, _ in raws],
                self.columns,
                request.grid,
                partial=request.partial,
                from_pattern=self.is_pattern,
                whole=whole or request.grid is None,
                as_spelt=True,
            )
        except EmptyTableError as error:
            self.emptiness = error
            return
        self.request = replace(request, grid=placed.grid)
        self.is_finer |= bool(placed.finer)
        self.columns = replace(self.columns, dayfirst=placed.columns.dayfirst)
        files = {raw.name: file for raw, file in raws}
        yield placed, [files[raw.name] for raw in placed.raws]
