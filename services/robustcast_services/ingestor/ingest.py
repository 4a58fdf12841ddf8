"""Pull a stream's sources into the store, take a push, or collect the sources with no store."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import xxhash
from sqlalchemy import Connection, delete, insert, select, update

from robustcast._utils.errors import InputError, RobustcastError
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import counted, listed, quoted
from robustcast.tables.parse.aliases import alias_notes
from robustcast.tables.parse.times import parse_time
from robustcast.tables.parse.unfinished import advice
from robustcast.tables.present import Present, has_any, measured
from robustcast.tables.table import KNOWN_AT, Table
from robustcast.tables.tidy import EmptyTableError
from robustcast_services.config import StreamConfig, with_setting_names
from robustcast_services.ingestor import sources
from robustcast_services.ingestor.arrival import clock as clocks
from robustcast_services.ingestor.arrival import provisional
from robustcast_services.ingestor.arrival.bare import fragment_notes
from robustcast_services.ingestor.arrival.joining import write
from robustcast_services.ingestor.arrival.silence import HOMES, with_silence
from robustcast_services.ingestor.opening import OpenPull, open_pulls, unsupplied
from robustcast_services.ingestor.pull import PUSH, Delivery, Request, SourceError
from robustcast_services.ingestor.pushed import read_body
from robustcast_services.ingestor.settings import PushSource, RemoteSource, Source
from robustcast_services.ingestor.statements import number_series, reports_of, with_spans
from robustcast_services.ingestor.writer import Baseline, Ledger, turn
from robustcast_services.store import observations
from robustcast_services.store.database import Store, parse_url, sqlite_url
from robustcast_services.store.observations import SILENT, StreamState, describe, stored_state
from robustcast_services.store.observations import schema as observations_schema
from robustcast_services.store.observations import segments as observations_segments
from robustcast_services.store.observations.aliases import find_aliases, merged, tally
from robustcast_services.store.observations.labels import Kinds
from robustcast_services.store.observations.segments import SEQUENCE
from robustcast_services.store.schema import to_utc
from robustcast_services.store.upkeep.backup import copy_rows

_progress = observations_schema.sources
_SET_ASIDE = "set aside from"
"""In a cursor, the first period whose values were left out for lying in the future."""


@dataclass
class IngestResult:
    rows: int = 0
    """Rows stored because they held a new or changed value."""
    revised: int = 0
    """Those of them that changed a value, with no vintage of their own."""
    notes: list[str] = field(default_factory=list)
    failures: dict[str, RobustcastError] = field(default_factory=dict)
    """By source. Nothing of a failed source was stored, and its next pull starts over."""

    def add(self, ledger: Ledger, notes: Iterable[str]) -> None:
        self.rows += ledger.rows + ledger.waiting.count
        self.revised += ledger.revised
        self.notes += notes

    def raise_failure(self) -> None:
        """Raise if a source failed: InputError if any of them needs the user to act."""
        if self.failures:
            faults = self.failures.values()
            kind = InputError if any(isinstance(f, InputError) for f in faults) else SourceError
            raise kind("\n".join(f"Source {name}: {f}" for name, f in self.failures.items()))


def ingest(
    store: Store, stream: StreamConfig, now: str | datetime, clock: datetime | None = None
) -> IngestResult:
    """Pull every source as if the time were `now`, each in a transaction of its own.

    `clock` is the real time, by default this machine's. Periods have ended if they have by either.
    Pulling again changes nothing.
    """
    now, result = _as_time(now, stream.columns), IngestResult()
    clock = max(now, clock or datetime.now(UTC), key=to_utc)
    named = sources.to_pull(stream)
    with store.read() as connection:
        is_ahead = clocks.ran_fast(stored_state(connection, stream.name), stream, clock)
    if is_ahead:
        with store.write(turn(stream.name)) as connection:
            result.notes += clocks.mend(connection, stream, clock)
    with store.read() as connection:
        before = Baseline.read(connection, stream)
        request = _request(connection, stream, now, clock)
        last = {name: _last_pull(connection, stream, name, "settings", "cursor") for name in named}
        pulled = connection.scalars(select(_progress.c.source).filter_by(stream=stream.name))
        former = frozenset(pulled).difference(named)
    # Read with other settings, the same bytes may say something else.
    settings = {name: _settings_digest(source, stream.columns) for name, source in named.items()}
    cursors = {n: last[n]["cursor"] for n in named if last[n].get("settings") == settings[n]}
    if before.state:
        # Rows that were set aside are read again when their time has come.
        latest = Present.at(before.state.grid, clock, final=stream.columns.final).latest
        cursors = {n: c for n, c in cursors.items() if c.get(_SET_ASIDE, latest + 1) > latest}
    pulls, faults = open_pulls(named, request, cursors)
    if not faults and (fault := unsupplied(stream, pulls, before.state)):
        result.failures["list"] = fault
        # A source with nothing to say may be the one that has the column.
        if all(pull.first or not pull.notes for pull in pulls):
            return result

    def ledger_of(connection: Connection, name: str) -> Ledger:
        progress = _last_pull(connection, stream, name, "digests")
        digests, is_first = frozenset(progress.get("digests", ())), not progress and name != PUSH
        others = frozenset() if name == PUSH else former
        return Ledger(connection, stream, name, now, clock, before, is_first, digests, others)

    for pull in pulls:
        try:
            with store.write(turn(stream.name)) as connection:
                ledger = ledger_of(connection, pull.name)
                cursor = cursors.get(pull.name, {})
                notes = _store(ledger, named[pull.name], pull, settings[pull.name], cursor)
            result.add(ledger, (f"Source {pull.name}: {note}" for note in notes))
        except RobustcastError as error:
            faults[pull.name] = error
    with store.read() as connection:
        waiting = provisional.sources_waiting(connection, stream.name)
    idle = set(waiting).difference(pull.name for pull in pulls if pull.name not in faults)
    for name in sorted(idle, key=lambda name: (name == PUSH, name)):
        with store.write(turn(stream.name)) as connection:
            ledger = ledger_of(connection, name)
            notes = _finish(ledger)
        result.add(ledger, (f"Source {name}: {note}" for note in notes))
    for name, failure in faults.items():
        if isinstance(failure, EmptyTableError) and last[name]:
            result.notes.append(f"Source {name}: It has no rows. The stored values stay.")
        else:
            result.failures[name] = failure
    if before.state and stream.columns.gaps_are_zero and named:
        with store.write(turn(stream.name)) as connection:
            ledger = ledger_of(connection, next(iter(named)))
            result.notes += _mark_silent(ledger, named, faults, before.state.last_period + 1)
    if before.state and before.state.unchecked_until is not None:
        with store.write(turn(stream.name)) as connection:
            result.notes += fragment_notes(connection, stream)
    result.notes += _future_notes(before.state, stream, clock)
    return result


def _store(
    ledger: Ledger, source: Source, pull: OpenPull, settings: str, before: dict[str, Any]
) -> list[str]:
    """Write one pull and its progress. Gives its notes."""
    notes, homes = list(pull.notes), dict(before.get(HOMES, {}))
    for table in pull.tables():
        homes |= table.homes if isinstance(table, Delivery) else {}
        notes += write(ledger, table, may_be_cut=not isinstance(source, RemoteSource))
    if pull.written is not None:
        ledger.waiting.hear_all(pull.written)
    notes += _finish(ledger)
    if ledger.state is not None:
        cursor = {key: value for key, value in pull.cursor.items() if key != _SET_ASIDE}
        if homes:
            cursor |= {HOMES: homes, SILENT: before.get(SILENT, {})}
        unread = [n for n in (before.get(_SET_ASIDE), ledger.waiting.first_future) if n is not None]
        # A remote source is asked for its recent periods anyway.
        if unread and not isinstance(source, RemoteSource):
            cursor[_SET_ASIDE] = min(unread)
        progress = {"cursor": cursor, "digests": sorted(ledger.digests or ledger.last_digests)}
        _save_pull(ledger.connection, ledger.stream, pull.name, {"settings": settings, **progress})
    return list(dict.fromkeys(notes))


def _mark_silent(
    ledger: Ledger, names: Iterable[str], failed: Collection[str], since: int
) -> list[str]:
    """Keep zeros from the series that no source speaks for now. Gives a note on those newly so."""
    connection, stream = ledger.connection, ledger.stream
    old = {n: _last_pull(connection, stream, n, "cursor").get("cursor", {}) for n in names}
    fell_silent: set[str] = set()
    for name, cursor in with_silence(old, failed, since).items():
        now, then = cursor[SILENT], old[name].get(SILENT, {})
        if now != then:
            row = update(_progress).filter_by(stream=stream.name, source=name)
            connection.execute(row, {"cursor": cursor})
            ledger.changed_from(min(period for _, period in now.items() ^ then.items()))
            fell_silent |= now.keys() - then.keys()
    if ledger.has_changes:
        ledger.close()
    silent = listed(map(quoted, sorted(fell_silent)))
    text = f"Until their source is back, periods with no row are unknown for {silent}."
    return [text] * bool(fell_silent)


def _finish(ledger: Ledger) -> list[str]:
    ledger.release()
    ledger.close()
    held = ledger.waiting.held.filter(has_any(measured(ledger.waiting.rows, ledger.stream.columns)))
    if ledger.state is None or held.is_empty():
        return ledger.notes
    return [
        *ledger.notes,
        f"Held {counted(held.height, 'row')} until the period has ended and the source has "
        f"reported again. {advice(ledger.state.grid)}",
    ]


def _future_notes(state: StreamState | None, stream: StreamConfig, clock: datetime) -> list[str]:
    """A store may hold such a target from an older release, or from a clock that ran fast."""
    if state is None or state.is_empty:
        return []
    latest = Present.at(state.grid, clock, final=stream.columns.final).latest
    if state.last_period <= latest:
        return []
    since = state.grid.time(latest + 1).isoformat()
    return [
        f"The store has a target for {state.grid.time(state.last_period)}, which lies in the "
        f"future. Check the clock, or withdraw it: robustcast retract --since {since}"
    ]


def push(
    store: Store, stream: StreamConfig, body: bytes, content_type: str, now: str | datetime
) -> IngestResult:
    """Store JSON, CSV or Parquet rows, all or none. Sending them again changes nothing."""
    now = _as_time(now, stream.columns)
    layouts = (source for source in stream.sources if isinstance(source, PushSource))
    source = next(layouts, PushSource(kind="push"))
    with store.read() as connection:
        request = _request(connection, stream, now, now)
    table, result = read_body(body, content_type, source, request), IngestResult()
    with store.write(turn(stream.name)) as connection:
        notes = clocks.mend(connection, stream, now)
        ledger = Ledger(connection, stream, PUSH, now, now, Baseline.read(connection, stream))
        notes += [*write(ledger, table), *_finish(ledger)]
    result.add(ledger, map(with_setting_names, notes))
    return result


def collect(stream: StreamConfig, now: datetime | None = None) -> Table:
    """Every source joined into one table, with its vintages. A later source overrules."""
    named = sources.to_pull(stream)
    now = now or datetime.now(UTC)
    pulls, faults = open_pulls(named, _request(None, stream, now, now), {})
    IngestResult(failures=faults).raise_failure()
    grid = next((pull.first.grid for pull in pulls if pull.first), None)
    if grid is None:
        raise InputError(
            f"No source of the stream {stream.name!r} gave a value of {stream.columns.target!r}. "
            "Check its sources, or push some rows."
        )
    if fault := unsupplied(stream, pulls, None):
        raise fault
    series, statements, notes = observations.NO_SERIES, [], []
    for pull in pulls:
        place = list(named).index(pull.name)
        waiting = provisional.Waiting(stream.columns, now)
        try:
            for table in pull.tables():
                frame, series = number_series(table, series, stream.columns, place)
                waiting.hear(reports_of(table, series))
                statements.append(waiting.admit(frame, grid))
                series = with_spans(series, statements[-1])
                notes += [f"Source {pull.name}: {note}" for note in table.notes]
        except RobustcastError as error:
            IngestResult(failures={pull.name: error}).raise_failure()
        if waiting.rows.height:
            due = waiting.release(grid, series)
            statements.append(due.with_columns(pl.lit(place, pl.Int64).alias(SEQUENCE)))
            series = with_spans(series, due)
    joined = observations_segments.stack(statements)
    aliases = find_aliases(tally(joined, series), series, stream.columns, lambda *_: joined)
    notes += alias_notes(aliases)
    joined, series = merged(joined, series, aliases)
    table = observations.assemble(joined, series, grid, stream.columns)
    return replace(table, notes=tuple(dict.fromkeys(notes)))


def preview(store_url: str, stream: StreamConfig, now: datetime) -> Table:
    """What the store would hold after a pull, with pushes and revisions. It is only read."""
    url = parse_url(store_url)
    if url.drivername == "sqlite" and not Path(str(url.database)).exists():
        return collect(stream, now)
    with Store(store_url) as store, TemporaryDirectory() as folder:
        with store.read() as connection:
            is_stored = describe(connection, stream.name) is not None
        if not is_stored:
            return collect(stream, now)
        with Store(sqlite_url(Path(folder) / "copy.db")) as copy:
            with store.read() as source, copy.write() as target:
                for kind in observations_schema.TABLES:
                    copy_rows(source, target, kind, kind.c.stream == stream.name)
            result = ingest(copy, stream, now, clock=now)
            result.raise_failure()
            with copy.read() as connection:
                table = observations.revisions(connection, stream, withdrawn=False)
    assert table is not None
    if KNOWN_AT in table.frame.columns:
        result.notes.append(
            "Each origin sees the stored values as they stood then; `robustcast revisions --late` "
            "lists what came later."
        )
    return replace(table, notes=tuple(result.notes))


def _as_time(now: str | datetime, columns: Columns) -> datetime:
    return now if isinstance(now, datetime) else parse_time(now, columns.dayfirst)


def _request(
    connection: Connection | None, stream: StreamConfig, now: datetime, clock: datetime
) -> Request:
    """What to ask of the sources, given what the store holds, if there is one."""
    columns, grid, labelled = stream.columns, None, frozenset(stream.columns.categorical)
    if connection and (state := stored_state(connection, stream.name)):
        grid, labelled = state.grid, Kinds.read(connection, stream.name, state, columns).labelled
    # Zeros for gaps are made on loading: two pushed corrections say nothing of the time between.
    reading = replace(columns, gaps="missing", categorical=tuple(sorted(labelled)))
    partial, zeros = len(stream.sources) > 1, columns.gaps_are_zero
    return Request(reading, to_utc(now), grid, partial=partial, clock=clock, gaps_are_zero=zeros)


def _settings_digest(source: Source, columns: Columns) -> str:
    return xxhash.xxh3_64_hexdigest(f"{source.model_dump_json()} {columns}".encode())


def _last_pull(
    connection: Connection, stream: StreamConfig, source: str, *fields: str
) -> dict[str, Any]:
    query = select(*_progress.c[fields]).filter_by(stream=stream.name, source=source)
    return dict(connection.execute(query).mappings().first() or {})


def _save_pull(
    connection: Connection, stream: StreamConfig, source: str, values: dict[str, Any]
) -> None:
    connection.execute(
        delete(_progress).where(_progress.c.stream == stream.name, _progress.c.source == source)
    )
    connection.execute(insert(_progress), {"stream": stream.name, "source": source, **values})
