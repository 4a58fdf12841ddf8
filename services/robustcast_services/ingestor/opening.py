"""Read the start of every source before any is stored, so that they can be judged together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from robustcast._utils.errors import InputError, RobustcastError
from robustcast.tables.io.raw import listed
from robustcast.tables.table import TARGET, Table
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor import sources
from robustcast_services.ingestor.pull import Request
from robustcast_services.ingestor.settings import PushSource, Source
from robustcast_services.store.observations import StreamState


@dataclass
class OpenPull:
    name: str
    first: Table | None
    rest: Iterator[Table]
    cursor: dict[str, Any]
    notes: tuple[str, ...]
    written: float | None

    def tables(self) -> Iterator[Table]:
        """Can be taken once: the first table is let go, to keep memory bounded."""
        first, self.first = [self.first] if self.first else [], None
        while first:
            yield first.pop()
        yield from self.rest


def open_pulls(
    named: Mapping[str, Source], request: Request, cursors: Mapping[str, dict[str, Any]]
) -> tuple[list[OpenPull], dict[str, RobustcastError]]:
    """The pulls, in the order in which to store them, and the faults of the sources that failed."""
    pulls: dict[str, OpenPull] = {}
    faults: dict[str, RobustcastError] = {}
    # The target's times settle the grid, so at first a source without it gets a second turn.
    for name, source in [*named.items()] * 2:
        lacks_target = source.promised and request.columns.target not in source.promised
        if name in pulls or name in faults or (request.grid is None and lacks_target):
            continue
        try:
            pull = sources.pull(source, replace(request, cursor=cursors.get(name, {})))
            tables = iter(pull.tables)
            first = next(tables, None)
        except RobustcastError as error:
            faults[name] = error
            continue
        if first and request.grid is None:
            if not first.frame[TARGET].count():
                continue
            request = replace(request, grid=first.grid)
        pulls[name] = OpenPull(name, first, tables, pull.cursor, pull.notes, pull.written)
    return list(pulls.values()), faults


def unsupplied(
    stream: StreamConfig, pulls: Sequence[OpenPull], state: StreamState | None
) -> InputError | None:
    """Among several sources each may lack a column, so a misspelt one shows only in them all."""
    if len(stream.sources) < 2 or any(isinstance(s, PushSource) for s in stream.sources):
        return None
    columns = stream.columns
    present = {name for source in stream.sources for name in source.promised}
    present.update(state.is_text if state else ())
    for table in filter(None, (pull.first for pull in pulls)):
        present.update(cells.name for cells in table.frame if cells.count())
    if TARGET in present:
        present.add(columns.target)
    # With no target, the sources of covariates have not been read.
    needed = columns.covariates if state or any(pull.first for pull in pulls) else ()
    absent = [repr(name) for name in (columns.target, *needed) if name not in present]
    if not absent:
        return None
    return InputError(
        f"No source has a value of {listed(absent)}. Check the spelling, or use `rename` on the "
        "source that has it."
    )
