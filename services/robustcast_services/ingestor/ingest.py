"""Pull a stream's sources into the store, take a push, or collect the sources with no store."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xxhash
from sqlalchemy import Connection, delete, insert, select

from robustcast._utils.errors import InputError, RobustcastError
from robustcast.tables.columns import Columns
from robustcast.tables.parse.aliases import alias_notes
from robustcast.tables.table import KNOWN_AT, Table
from robustcast.tables.tidy import EmptyTableError
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor import sources
from robustcast_services.ingestor.opening import OpenPull, open_pulls, unsupplied
from robustcast_services.ingestor.pull import Request, SourceError
from robustcast_services.ingestor.pushed import read_body
from robustcast_services.ingestor.settings import PushSource, Source
from robustcast_services.ingestor.statements import number_series, with_spans
from robustcast_services.ingestor.writer import Baseline, Ledger
from robustcast_services.store import observations
from robustcast_services.store.database import Store, parse_url, sqlite_url
from robustcast_services.store.observations import StreamState, describe
from robustcast_services.store.observations import schema as observations_schema
from robustcast_services.store.observations import segments as observations_segments
from robustcast_services.store.observations.aliases import find_aliases, merged, tally
from robustcast_services.store.schema import to_utc
from robustcast_services.store.upkeep.backup import copy_rows

_progress = observations_schema.sources


@dataclass
class IngestResult:
    rows: int = 0
    """Rows stored because they held a new or changed value."""
    revised: int = 0
    """Those of them that changed a value, with no vintage of their own."""
    notes: list[str] = field(default_factory=list)
    failures: dict[str, RobustcastError] = field(default_factory=dict)
    """By source. Nothing of a failed source was stored, and its next pull starts over."""

    def raise_failure(self) -> None:
        """Raise if a source failed: InputError if any of them needs the user to act."""
        if self.failures:
            faults = self.failures.values()
            kind = InputError if any(isinstance(f, InputError) for f in faults) else SourceError
            raise kind("\n".join(f"Source {name}: {f}" for name, f in self.failures.items()))


def ingest(store: Store, stream: StreamConfig, now: str | datetime) -> IngestResult:
    """Pull every source, each in a transaction of its own. Pulling again changes nothing."""
    now, result = _as_time(now, stream.columns), IngestResult()
    named = sources.to_pull(stream)
    with store.read() as connection:
        before = Baseline.read(connection, stream)
        last = {name: _last_pull(connection, stream, name, "settings", "cursor") for name in named}
    # Read with other settings, the same bytes may say something else.
    settings = {name: _settings_digest(source, stream.columns) for name, source in named.items()}
    cursors = {n: last[n]["cursor"] for n in named if last[n].get("settings") == settings[n]}
    pulls, faults = open_pulls(named, _request(stream, before.state, now), cursors)
    if not faults and (fault := unsupplied(stream, pulls, before.state)):
        result.failures["list"] = fault
        # A source with nothing to say may be the one that has the column.
        if all(pull.first or not pull.notes for pull in pulls):
            return result
    for pull in pulls:
        try:
            _store(store, stream, pull, settings[pull.name], now, before, result)
        except RobustcastError as error:
            faults[pull.name] = error
    for name, failure in faults.items():
        if isinstance(failure, EmptyTableError) and last[name]:
            result.notes.append(f"Source {name}: It has no rows. The stored values stay.")
        else:
            result.failures[name] = failure
    return result


def _store(
    store: Store,
    stream: StreamConfig,
    pull: OpenPull,
    settings: str,
    now: datetime,
    before: Baseline,
    result: IngestResult,
) -> None:
    with store.write(f"observations {stream.name}") as connection:
        last = _last_pull(connection, stream, pull.name, "digests")
        digests = frozenset(last.get("digests", ()))
        ledger = Ledger(connection, stream, pull.name, now, before, not last, digests)
        notes = dict.fromkeys(pull.notes)
        for table in pull.tables():
            ledger.add(table)
            notes |= dict.fromkeys(table.notes)
        ledger.close()
        notes |= dict.fromkeys(ledger.notes)
        if ledger.state is not None:
            progress = {"cursor": pull.cursor, "digests": sorted(ledger.digests or digests)}
            _save_pull(connection, stream, pull.name, {"settings": settings, **progress})
    result.rows += ledger.rows
    result.revised += ledger.revised
    result.notes += [f"Source {pull.name}: {note}" for note in notes]


def push(
    store: Store, stream: StreamConfig, body: bytes, content_type: str, now: str | datetime
) -> IngestResult:
    """Store JSON, CSV or Parquet rows, all or none. Sending them again changes nothing."""
    now = _as_time(now, stream.columns)
    layouts = (source for source in stream.sources if isinstance(source, PushSource))
    source = next(layouts, PushSource(kind="push"))
    with store.read() as connection:
        state = describe(connection, stream.name)
    table = read_body(body, content_type, source, _request(stream, state, now))
    with store.write(f"observations {stream.name}") as connection:
        ledger = Ledger(connection, stream, "push", now, Baseline.read(connection, stream), False)
        ledger.add(table)
        ledger.close()
    return IngestResult(ledger.rows, ledger.revised, [*table.notes, *ledger.notes])


def collect(stream: StreamConfig, now: datetime | None = None) -> Table:
    """Every source joined into one table, with its vintages. A later source overrules."""
    named = sources.to_pull(stream)
    pulls, faults = open_pulls(named, _request(stream, None, now or datetime.now(UTC)), {})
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
        try:
            for table in pull.tables():
                frame, series = number_series(table, series, stream.columns, place)
                series = with_spans(series, frame)
                statements.append(frame)
                notes += [f"Source {pull.name}: {note}" for note in table.notes]
        except RobustcastError as error:
            IngestResult(failures={pull.name: error}).raise_failure()
    joined = observations_segments.stack(statements)
    aliases = find_aliases(tally(joined, series), series, stream.columns, lambda *_: joined)
    notes += alias_notes(aliases)
    joined, series = merged(joined, series, aliases)
    table = observations.assemble(joined, series, grid, stream.columns, each_vintage=True)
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
            result = ingest(copy, stream, now)
            result.raise_failure()
            with copy.read() as connection:
                table = observations.revisions(connection, stream)
    assert table is not None
    if KNOWN_AT in table.frame.columns:
        result.notes.append(
            "Each origin sees the stored values as they stood then; `robustcast revisions --late` "
            "lists what came later."
        )
    return replace(table, notes=tuple(result.notes))


def _as_time(now: str | datetime, columns: Columns) -> datetime:
    if isinstance(now, datetime):
        return now
    from robustcast.tables.parse.times import parse_time

    return parse_time(now, columns.dayfirst)


def _request(stream: StreamConfig, state: StreamState | None, now: datetime) -> Request:
    columns = stream.columns
    labelled = [name for name in columns.covariates if state and state.is_text.get(name)]
    # Zeros for gaps are made on loading: two pushed corrections say nothing of the time between.
    reading = replace(
        columns, gaps="missing", categorical=tuple(sorted({*columns.categorical, *labelled}))
    )
    grid = state.grid if state else None
    return Request(reading, to_utc(now), grid, partial=len(stream.sources) > 1)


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
