"""Rows that were read piece by piece, brought together by time so that their repeats meet."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

import polars as pl

from robustcast.tables.io.raw import FILE, Raw
from robustcast.tables.parse.placing import in_key_order, refuse_stray_times
from robustcast.tables.table import PERIOD, TIME
from robustcast.tables.tidy import Placed

HELD_CELLS = 1 << 24
_SPANS_HELD = 4
_ROWS_IN_GROUP = 1 << 15


class Pile(ExitStack):
    """Beyond HELD_CELLS, rows wait in temporary files, which no crash leaves behind."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[Placed] = []
        self._held: list[pl.DataFrame] = []
        self._spilled: list[IO[bytes]] = []
        self._raws: dict[str, Raw] = {}
        self._numbers: dict[str, int] = {}

    @property
    def is_one_piece(self) -> bool:
        return len(self._pieces) == 1

    def add(self, piece: Placed) -> None:
        if piece.rows.is_empty():
            return
        for raw in piece.raws:
            self._raws.setdefault(raw.name, replace(raw, sample=()))
            self._numbers.setdefault(raw.name, len(self._numbers))
        numbers = pl.Series(FILE, [self._numbers[raw.name] for raw in piece.raws], pl.UInt32)
        self._held.append(piece.rows.with_columns(numbers.gather(piece.rows[FILE])))
        self._pieces.append(replace(piece, rows=piece.rows.clear(), raws=()))
        cells = sum(rows.height * rows.width for rows in self._held)
        if cells > HELD_CELLS and not self.is_one_piece:
            self._spill()

    def spans(self, *, whole: bool) -> Iterator[Placed]:
        """All the rows, a span of time at once. If they are the `whole` data, none may stray."""
        if not self._pieces:
            return
        raws = list(self._raws.values())
        notes = list(dict.fromkeys(note for piece in self._pieces for note in piece.notes))
        like = replace(self._pieces[-1], raws=raws, notes=notes)
        if self.is_one_piece:
            yield replace(like, rows=self._held.pop())
            return
        counts = pl.concat(scan.group_by(PERIOD, TIME).len().collect() for scan in self._scans())
        times = counts[TIME].unique().sort()
        size = max(1, HELD_CELLS // _SPANS_HELD // like.rows.width)
        counts = counts.group_by(PERIOD).agg(pl.col("len").cast(pl.Int64).sum()).sort(PERIOD)
        spans = counts.group_by(pl.col("len").cum_sum() // size, maintain_order=True).agg(
            first=pl.min(PERIOD), last=pl.max(PERIOD)
        )
        for _, first, last in spans.iter_rows():
            wanted = pl.col(PERIOD).is_between(first, last)
            found = (scan.filter(wanted).collect() for scan in self._scans())
            rows = in_key_order(pl.concat(found, how="diagonal_relaxed"))
            if whole:
                refuse_stray_times(rows, times, raws)
            yield replace(like, rows=rows, notes=list(notes))

    def _spill(self) -> None:
        while self._held:
            file = self.enter_context(TemporaryFile())  # noqa: SIM115
            # In order of time, a span is read without the rest.
            self._held.pop(0).sort(PERIOD, maintain_order=True).write_parquet(
                file, compression="lz4", row_group_size=_ROWS_IN_GROUP
            )
            self._spilled.append(file)

    def _scans(self) -> Iterator[pl.LazyFrame]:
        for file in self._spilled:
            file.seek(0)
            yield pl.scan_parquet(file)
        yield from (rows.lazy() for rows in self._held)
