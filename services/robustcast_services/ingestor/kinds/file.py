"""Files, folders and patterns. A pull reads what changed, and any old rows that it may repeat."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.io.naming import undated
from robustcast.tables.io.raw import FILE, listed
from robustcast.tables.read import expand
from robustcast.tables.table import PERIOD, Table
from robustcast_services.ingestor.files import parts
from robustcast_services.ingestor.files.boxes import Box, inside
from robustcast_services.ingestor.files.fingerprints import File, Fingerprint
from robustcast_services.ingestor.files.parts import Lines
from robustcast_services.ingestor.files.pile import Pile
from robustcast_services.ingestor.files.reader import FileReader, Piece
from robustcast_services.ingestor.files.writing import check_unchanged, when_quiet
from robustcast_services.ingestor.pull import Pull, Request
from robustcast_services.ingestor.settings import FileSource

_EMPTY_BYTES = 4096
_MISSED_FOR = timedelta(days=7)


def pull(source: FileSource, request: Request) -> Pull:
    files = find(source.path, source.folder, request.cursor)
    if half := [file.path for file in files if file.half_written]:
        note = (
            f"{half[0]} looks half written: it stops well before its old last line. The source "
            "will be read when that file is whole, or has been left alone for ten minutes."
        )
        return Pull(cursor=request.cursor, notes=(note,))
    cursor = {**request.cursor, "files": fingerprints(files), "missing": _missing(files, request)}
    notes = [
        f"{file.path} looks cut off, so its last line is left out. If it is whole, end it with a "
        "line break."
        for file in files
        if file.cut_off
    ]
    if missing := cursor["missing"]:
        notes.append(
            f"{listed(missing)} went missing. The stored values stay, but no new ones come."
        )
    is_changed = any(file.changed for file in files)
    tables = _tables(FileReader(source, request), files, cursor) if is_changed else ()
    return Pull(tables, cursor, tuple(notes), min(file.written for file in files))


def _missing(files: list[File], request: Request) -> dict[str, str]:
    """When each file went missing, for a week. One that a newly dated file replaces has not."""
    present, seen = {file.name for file in files}, request.cursor.get("files", {}).keys()
    heirs = {undated(name) for name in present - seen}
    gone = (name for name in sorted(seen - present) if undated(name) not in heirs)
    missing = request.cursor.get("missing", {}) | dict.fromkeys(gone, request.now.isoformat())
    return {
        name: since
        for name, since in missing.items()
        if name not in present and request.now - datetime.fromisoformat(since) < _MISSED_FOR
    }


def find(paths: tuple[str, ...], folder: Path, cursor: dict[str, Any]) -> list[File]:
    """The files meant, each compared with what the cursor says of it."""
    seen = {path: Fingerprint(*fields) for path, fields in cursor.get("files", {}).items()}
    places = []
    for path in (Path(path).expanduser() for path in paths):
        is_pattern = glob.has_magic(str(path)) and not (folder / path).exists()
        places.append(Path(glob.escape(str(folder)) if is_pattern else folder) / path)
    try:
        found = [file for file in expand(places) if isinstance(file, Path)]
        return when_quiet(found, seen)
    except OSError as error:
        raise _unreadable(error) from None


def fingerprints(files: list[File]) -> dict[str, Any]:
    return {file.name: file.remembered for file in files if file.remembered}


def _unreadable(error: OSError) -> InputError:
    if error.filename is None:
        return InputError(f"The files cannot be read: {error}. Check them, and TMPDIR's space.")
    return InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.")


def _tables(reader: FileReader, files: list[File], cursor: dict[str, Any]) -> Iterator[Table]:
    try:
        filled = [file for file in files if not _is_blank(file, cursor)]
        if not filled:
            raise InputError(f"{files[0].path} is empty. Export it again, with a header and rows.")
        if reader.columns.repeats != "refuse" and (cut := [f for f in files if f.cut_off]):
            raise InputError(
                f"{cut[0].path} looks cut off, so its periods may lack rows. Export it again, or "
                "end it with a line break if it is whole."
            )
        if reader.is_separable(filled):
            yield from _changes(reader, filled, cursor)
        else:
            yield reader.at_once(filled)
            cursor.update(boxes={}, weeks={})
        check_unchanged(files)
        cursor["dayfirst"], cursor["finer"] = reader.columns.dayfirst, reader.is_finer
        cursor["several tables"], cursor["named"] = reader.has_several_tables, reader.named
    except OSError as error:
        raise _unreadable(error) from None


def _changes(reader: FileReader, files: list[File], cursor: dict[str, Any]) -> Iterator[Table]:
    update = _Update(reader, cursor, skipping=not reader.has_several_tables)
    try:
        yield from update.tables(files)
    except InputError:
        if not update.has_skipped:
            raise
        # The whole files settle what a part of them cannot, or give the right line numbers.
        yield from _Update(reader, cursor, skipping=False).tables(files)


class _Update:
    """The cursor keeps each file's box, so the files that a change can touch are known unread."""

    def __init__(self, reader: FileReader, cursor: dict[str, Any], *, skipping: bool) -> None:
        self.reader, self.cursor, self.skipping = reader, cursor, skipping
        self.has_skipped = False
        self.pile = Pile()
        self.old = {name: box and Box(*box) for name, box in cursor.get("boxes", {}).items()}
        self.new: dict[str, Box] = {}
        """Around the changed rows that were read from each file."""
        self.boxes: dict[str, Box | None] = {}
        self.weeks: dict[str, dict[str, int]] = dict(cursor.get("weeks", {}))
        self.regions: set[Box] = set()
        """Where values may differ from the last pull's."""
        self.unread: list[tuple[File, range]] = []
        """Files with old rows that were not read, and the periods in which all were."""

    def tables(self, files: list[File]) -> Iterator[Table]:
        with self.pile:
            self._read_whole([file for file in files if not self._read_changes(file)])
            if self.reader.emptiness and not (self.new or self.has_skipped):
                raise self.reader.emptiness
            self._read_repeats()
            for rows in self.pile.spans(whole=not self.old):
                yield self.reader.settled(rows, partial=not self.pile.is_one_piece)
        weeks = {name: each for name, each in self.weeks.items() if each and name in self.boxes}
        self.cursor.update(boxes=self.boxes, weeks=weeks)

    def _read_changes(self, file: File) -> bool:
        """False where that takes the whole file."""
        old = self.boxes[file.name] = self.old.get(file.name)
        if file.name in self.old and not file.changed:
            self.unread.append((file, range(0)))
            return True
        return self._read_appended(file, old) or self._read_changed_weeks(file, old)

    def _read_appended(self, file: File, old: Box | None) -> bool:
        if not (self.skipping and old and file.appended and file.last):
            return False
        if (lines := Lines.of(file, self.reader.wanted)) is None:
            return False
        self.has_skipped = True
        self._add(self.reader.from_line(lines, file.last.size))
        self.unread.append((replace(file, now=file.last), range(0)))
        if added := self.new.get(file.name):
            self.regions.add(added)
            self.boxes[file.name] = old.joined(added)
        return True

    def _read_changed_weeks(self, file: File, old: Box | None) -> bool:
        reader, before = self.reader, self.weeks.get(file.name)
        now = parts.weekly_digests(file.path, reader.wanted, reader.columns.time)
        self.weeks[file.name], grid = now, reader.request.grid
        if not (self.skipping and old and before and now and grid):
            return False
        self.has_skipped, periods = True, range(0)
        if changed := [int(week) for week, _ in before.items() ^ now.items()]:
            first, last = parts.periods_around(grid, min(changed), max(changed))
            self._add(reader.in_periods(file, first, last))
            box = self.boxes[file.name] = old.joined(self.new.get(file.name))
            self.regions.add(box._replace(first_period=first, last_period=last))
            periods = range(first, last + 1)
        self.unread.append((file, periods))
        return True

    def _read_whole(self, files: list[File]) -> None:
        self._add(self.reader.pieces(files))
        for file in files:
            new = self.boxes[file.name] = self.new.get(file.name)
            # Where a file no longer repeats another, the other's values stand alone again.
            self.regions.update(filter(None, (self.old.get(file.name), new)))

    def _add(self, pieces: Iterable[Piece]) -> None:
        for placed, files in pieces:
            for number, box in Box.of_each(placed.rows, FILE).items():
                name = files[number].name
                self.new[name] = box.joined(self.new.get(name))
            self.pile.add(placed)

    def _read_repeats(self) -> None:
        """Add the old rows in the regions. Outside them, not every repeat has been read."""
        touched: dict[range, list[File]] = defaultdict(list)
        met = set()
        for file, read in self.unread:
            box = self.old[file.name]
            meeting = [
                region
                for region in self.regions
                if box and box.meets(region)
                if region.first_period not in read or region.last_period not in read
            ]
            if meeting:
                touched[read].append(file)
                met.update(meeting)
        for read, files in touched.items():
            for placed, _ in self.reader.pieces(files):
                rows = placed.rows.filter(~pl.col(PERIOD).is_between(read.start, read.stop - 1))
                self.pile.add(replace(placed, rows=inside(rows, met), notes=[]))


def _is_blank(file: File, cursor: dict[str, Any]) -> bool:
    if file.now.size > _EMPTY_BYTES or (file.name in cursor.get("boxes", ()) and not file.changed):
        return False
    return not file.path.read_bytes().strip()
