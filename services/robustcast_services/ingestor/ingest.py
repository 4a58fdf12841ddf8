"""Pull a stream's sources into the store, take a push, or collect the sources with no store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import xxhash
from sqlalchemy import Connection, delete, insert, select

from robustcast.core.errors import InputError, RobustcastError
from robustcast.tables.columns import Columns
from robustcast.tables.raw import listed
from robustcast.tables.table import TARGET, Table
from robustcast.tables.tidy import EmptyTableError
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor import sources
from robustcast_services.ingestor.ledger import Baseline, Ledger
from robustcast_services.ingestor.pull import Pull, Request, SourceError
from robustcast_services.ingestor.pushed import read_body
from robustcast_services.ingestor.settings import PushSource, Source
from robustcast_services.ingestor.statements import number_series, with_spans
from robustcast_services.store import observations, observations_schema, observations_segments
from robustcast_services.store.database import Store
from robustcast_services.store.observations import StreamState, describe
from robustcast_services.store.schema import to_utc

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
    with store.read() as connection:
        before = Baseline.read(connection, stream)
    waiting = sources.to_pull(stream)
    # The target's times settle the grid, so at first a source without it gets a second turn.
    for _ in range(2):
        waiting = {
            name: source
            for name, source in waiting.items()
            if not _pull(store, stream, name, source, now, before, result)
        }
    with store.read() as connection:
        state = describe(connection, stream.name)
    if not result.failures and (fault := _unsupplied(stream, state.is_text if state else ())):
        result.failures["list"] = fault
    return result


def _pull(
    store: Store,
    stream: StreamConfig,
    name: str,
    source: Source,
    now: datetime,
    before: Baseline,
    result: IngestResult,
) -> bool:
    """Whether the source is done with, for better or worse."""
    with store.read() as connection:
        state, last = describe(connection, stream.name), _last_pull(connection, stream, name)
    if state is None and source.promised and stream.columns.target not in source.promised:
        return False
    # Read with other settings, the same bytes may say something else.
    settings = xxhash.xxh3_64_hexdigest(f"{source.model_dump_json()} {stream.columns}".encode())
    cursor = last["cursor"] if last.get("settings") == settings else {}
    try:
        pull = sources.pull(source, _request(stream, state, now, cursor))
        tables = _with_a_grid(pull, state is not None)
        if tables is None:
            return False
        with store.write(f"observations {stream.name}") as connection:
            digests = frozenset(_last_pull(connection, stream, name).get("digests", ()))
            ledger = Ledger(connection, stream, name, now, before, not last, digests)
            notes = dict.fromkeys(pull.notes)
            for table in tables:
                ledger.add(table)
                notes |= dict.fromkeys(table.notes)
            ledger.close()
            if ledger.state is not None:
                progress = {"cursor": pull.cursor, "digests": sorted(ledger.digests or digests)}
                _save_pull(connection, stream, name, {"settings": settings, **progress})
    except RobustcastError as error:
        if isinstance(error, EmptyTableError) and last:
            result.notes.append(f"Source {name}: It has no rows. The stored values stay.")
        else:
            result.failures[name] = error
        return True
    result.rows += ledger.rows
    result.revised += ledger.revised
    result.notes += [f"Source {name}: {note}" for note in notes]
    return True


def _with_a_grid(pull: Pull, has_grid: bool) -> Iterator[Table] | None:
    """The pull's tables, the first of them read already. None if they cannot settle a grid."""
    tables = iter(pull.tables)
    first = next(tables, None)
    if first is None:
        return tables
    return chain([first], tables) if has_grid or first.frame[TARGET].count() else None


def push(
    store: Store, stream: StreamConfig, body: bytes, content_type: str, now: str | datetime
) -> IngestResult:
    """Store JSON, CSV or Parquet rows, all or none. Sending them again changes nothing."""
    now = _as_time(now, stream.columns)
    layouts = (source for source in stream.sources if isinstance(source, PushSource))
    source = next(layouts, PushSource(kind="push"))
    with store.read() as connection:
        state = describe(connection, stream.name)
    table = read_body(body, content_type, source, _request(stream, state, now, {}))
    with store.write(f"observations {stream.name}") as connection:
        ledger = Ledger(connection, stream, "push", now, Baseline.read(connection, stream), False)
        ledger.add(table)
        ledger.close()
    return IngestResult(ledger.rows, ledger.revised, list(table.notes))


def collect(stream: StreamConfig, now: datetime | None = None) -> Table:
    """Every source joined into one table, with its vintages. A later source overrules."""
    request = _request(stream, None, now or datetime.now(UTC), {})
    waiting = dict(enumerate(sources.to_pull(stream).items()))
    series, statements, notes = observations.NO_SERIES, [], []
    for place, (name, source) in [*waiting.items()] * 2:
        if place not in waiting:
            continue
        try:
            pull = sources.pull(source, request)
            tables = _with_a_grid(pull, request.grid is not None)
            for table in tables or ():
                request = replace(request, grid=table.grid)
                frame, series = number_series(table, series, stream.columns, place)
                series = with_spans(series, frame)
                statements.append(frame)
                notes += [f"Source {name}: {note}" for note in table.notes]
        except RobustcastError as error:
            IngestResult(failures={name: error}).raise_failure()
        if tables is not None:
            del waiting[place]
    if request.grid is None:
        raise InputError(
            f"No source of the stream {stream.name!r} gave a value of {stream.columns.target!r}. "
            "Check its sources; rows that were pushed are only in the store."
        )
    joined = observations_segments.stack(statements)
    if fault := _unsupplied(stream, joined.columns):
        raise fault
    table = observations.assemble(joined, series, request.grid, stream.columns, each_vintage=True)
    return replace(table, notes=tuple(dict.fromkeys(notes)))


def _as_time(now: str | datetime, columns: Columns) -> datetime:
    if isinstance(now, datetime):
        return now
    from robustcast.tables.times import parse_time

    return parse_time(now, columns.dayfirst)


def _request(
    stream: StreamConfig, state: StreamState | None, now: datetime, cursor: dict[str, Any]
) -> Request:
    columns = stream.columns
    labelled = [name for name in columns.covariates if state and state.is_text.get(name)]
    # Zeros for gaps are made on loading: two pushed corrections say nothing of the time between.
    reading = replace(
        columns, gaps="missing", categorical=tuple(sorted({*columns.categorical, *labelled}))
    )
    grid = state.grid if state else None
    return Request(reading, to_utc(now), grid, cursor, partial=len(stream.sources) > 1)


def _unsupplied(stream: StreamConfig, stored: Iterable[str]) -> InputError | None:
    """Among several sources each may lack a column, so a misspelt one shows only at the end."""
    if len(stream.sources) < 2 or any(isinstance(s, PushSource) for s in stream.sources):
        return None
    columns = stream.columns
    present = {columns.target if name == TARGET else name for name in stored}
    present.update(name for source in stream.sources for name in source.promised)
    absent = [repr(name) for name in (columns.target, *columns.covariates) if name not in present]
    if not absent:
        return None
    return InputError(
        f"No source has a value of {listed(absent)}. Check the spelling, or use `rename` on the "
        "source that has it."
    )


def _last_pull(connection: Connection, stream: StreamConfig, source: str) -> dict[str, Any]:
    query = select(_progress).where(_progress.c.stream == stream.name, _progress.c.source == source)
    return dict(connection.execute(query).mappings().first() or {})


def _save_pull(
    connection: Connection, stream: StreamConfig, source: str, values: dict[str, Any]
) -> None:
    connection.execute(
        delete(_progress).where(_progress.c.stream == stream.name, _progress.c.source == source)
    )
    connection.execute(insert(_progress), {"stream": stream.name, "source": source, **values})
