"""Append what a source newly says, and note when it became known.

A value with a vintage is known from its vintage. Any other counts as known on time (once its
period and publication delay are over; a known covariate, ahead of it) unless the store has seen
otherwise. It is then known from the pull that brought it:

- a revision: the store held another value;
- a late value: it fills a hole in its series, or fell due while the stream was being pulled and
  was not there at the next pull;
- a fresh forecast: a known covariate for a period still to come.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import polars as pl
import xxhash
from sqlalchemy import Connection, insert

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.parse.aliases import LABEL, alias_notes, folded
from robustcast.tables.table import KNOWN_AT, PERIOD, SERIES, TARGET, Table
from robustcast_services.config import StreamConfig
from robustcast_services.ingestor.arrival import provisional
from robustcast_services.ingestor.pull import PUSH
from robustcast_services.ingestor.statements import (
    aligned,
    check_labels,
    check_times,
    differences,
    number_series,
    only,
    reports_of,
    with_spans,
)
from robustcast_services.store.observations import (
    FIRST,
    LAST,
    LEFT_EMPTY,
    StreamState,
    delay,
    retractions,
    segments,
    stored_series,
    stored_state,
)
from robustcast_services.store.observations import state as observations_state
from robustcast_services.store.observations.aliases import add_up, find_aliases, stored_tally, tally
from robustcast_services.store.observations.labels import Kinds
from robustcast_services.store.observations.schema import changes
from robustcast_services.store.observations.segments import (
    EVERY_SERIES,
    NUMBER,
    SEQUENCE,
    UTC_TIME,
)

_WINDOW = "__window__"


def turn(stream: str) -> str:
    """Writers of one stream's observations go one at a time."""
    return f"observations {stream}"


@dataclass(frozen=True)
class Baseline:
    """The stream before a round of pulls, so that no source of the round makes another late."""

    state: StreamState | None
    series: pl.DataFrame

    @classmethod
    def read(cls, connection: Connection, stream: StreamConfig) -> "Baseline":
        state = stored_state(connection, stream.name)
        if state:
            state.check(stream.name, stream.columns)
        return cls(state, stored_series(connection, stream.name))


@dataclass
class Ledger:
    """One source's pull, within one write transaction."""

    connection: Connection
    stream: StreamConfig
    source: str
    now: datetime
    """The time as of which it is made."""
    clock: datetime
    """The real time, which says which periods have ended."""
    before: Baseline
    is_history: bool = False
    """The source's first pull: whatever it adds is on time."""
    last_digests: frozenset[str] = frozenset()
    """Windows of the last pull. One that comes again unchanged is not compared."""
    former_names: frozenset[str] = frozenset()
    """Sources that are no longer configured. This one may be any of them, under a new name."""
    digests: set[str] = field(default_factory=set)
    rows: int = 0
    revised: int = 0
    """Rows that are known only from this pull."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        connection, name, columns = self.connection, self.stream.name, self.stream.columns
        self.state = stored_state(connection, name)
        self.series = stored_series(connection, name)
        self.sequence = self.state.sequence + 1 if self.state else 1
        self.kinds = Kinds.read(connection, name, self.state, columns)
        self.retractions = retractions.in_force(connection, name)
        self.waiting = self._waiting_of(self.source)
        self.waiting.rows = self.kinds.typed(self.waiting.rows)
        self._overrules = False
        self._changes: list[pl.DataFrame] = []
        self._old_tally = self._tally = stored_tally(connection, name)

    @property
    def own_names(self) -> frozenset[str]:
        return self.former_names | {self.source}

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def add(self, table: Table, *, overrules: bool = False) -> None:
        """Store the values that this source has not given before.

        With `overrules`, store those that differ from the ones in force, whoever gave them.
        """
        columns = self.stream.columns
        frame, self.series = number_series(table, self.series, columns, self.sequence)
        self._overrules |= overrules
        self.waiting.hear(reports_of(table, self.series))
        if not segments.value_names(frame):
            return
        state = self._open(table.grid, frame)
        is_text = {name: name in self.kinds.labelled for name in state.is_text}
        check_labels(frame, is_text, columns)
        frame = segments.as_labels(frame, self.kinds.labelled)
        texts = {name: frame.schema[name] == pl.String for name in segments.value_names(frame)}
        texts |= {name: True for name, text in state.is_text.items() if text}
        self.state = replace(state, is_text=state.is_text | texts)
        self.kinds = self.kinds.with_labels(frame)
        frame = self.waiting.admit(frame, state.grid)
        if frame.is_empty():
            return
        if self.series[FIRST].count():
            check_times(frame, state.spanning(self.series), self.series.height, self.now)
        if overrules:
            self._append(self._news(frame, overrules=True))
        else:
            for window in self._unseen_windows(frame):
                self._append(self._news(window))

    def release(self, chosen: pl.Expr | None = None) -> None:
        """Store the provisional values that are due, or those `chosen`."""
        waiting = self.waiting
        if self.state is None or waiting.rows.is_empty():
            return
        due = (
            waiting.release(self.state.grid, self.series)
            if chosen is None
            else waiting.take(chosen)
        )
        self._append_now(due)
        if self.stream.columns.gaps_are_zero:
            # Where other series have moved on, a value that waits must not pass for a zero.
            passed = waiting.held.filter(
                pl.col(PERIOD) <= self.state.spanning(self.series).last_period
            )
            blanks = passed.drop_nulls(TARGET).select(NUMBER, PERIOD, pl.lit(1.0).alias(LEFT_EMPTY))
            self._append_now(segments.stack([blanks.unique()]))

    def outdate(self, cells: pl.DataFrame) -> None:
        """Drop other sources' waiting targets for these cells, by NUMBER and PERIOD."""
        for other in set(provisional.sources_waiting(self.connection, self.stream.name)) - {
            self.source
        }:
            waiting = self._waiting_of(other)
            waiting.give_way(cells.drop_nulls(TARGET))
            waiting.save(self.connection, self.stream.name, other)

    def close(self) -> None:
        """Record the pull, whether or not it changed anything."""
        if self.state is None:
            return
        connection, name = self.connection, self.stream.name
        self.waiting.save(connection, name, self.source)
        now = observations_state.clock(self.state.grid, self.now)
        old = state = replace(self.state, pulled_at=max(self.state.pulled_at, now))
        if self._changes:
            state = replace(
                self._respelt(state.spanning(self.series)),
                sequence=self.sequence,
                rows=state.rows + self.rows,
            )
            if (
                self.stream.columns.gaps_are_zero
                and not old.is_empty
                and state.last_period > old.last_period
            ):
                # The zeros up to the new last target are news too.
                self.changed_from(old.last_period + 1)
            log = (
                pl.concat(self._changes)
                .group_by("day")
                .agg(pl.min("first_period", "known_from"), pl.max("known_to"))
            )
            connection.execute(
                insert(changes).values(stream=name, sequence=self.sequence),
                log.drop("day").to_dicts(),
            )
            segments.compact(connection, name, self.source)
        series, counts = segments.to_parquet(self.series), segments.to_parquet(self._tally)
        observations_state.save(connection, name, state, series, counts)

    def read(
        self, since: int, until: int | None, numbers: tuple[int, int] | None = None
    ) -> list[tuple[str, pl.DataFrame]]:
        """As `segments.read`, with each column in its present kind."""
        stored = segments.read(self.connection, self.stream.name, since, until, numbers)
        return [(source, self.kinds.typed(frame)) for source, frame in stored]

    def standing(self, statements: pl.DataFrame) -> pl.DataFrame:
        """With nulls for the values that have been retracted."""
        aliases = self.state.aliases if self.state else {}
        return retractions.without_withdrawn(statements, self.retractions, self.series, aliases)

    def revised_at(self, grid: Grid) -> datetime:
        """Strictly after the last pull, so that asking as of that pull still gives what it saw."""
        now, before = observations_state.clock(grid, self.now), self.before.state
        return max(now, before.pulled_at + timedelta(microseconds=1)) if before else now

    def _waiting_of(self, source: str) -> provisional.Waiting:
        return provisional.Waiting.read(self.connection, self.stream, source, self.clock)

    def _append_now(self, waited: pl.DataFrame) -> None:
        if waited.height:
            waited = waited.with_columns(pl.lit(self.sequence, pl.Int64).alias(SEQUENCE))
            given = [name for name in segments.value_names(waited) if waited[name].count()]
            waited = waited.select(*segments.BOOKKEEPING, *given)
            self._append(self._news(waited, overrules=self._overrules))

    def _append(self, news: pl.DataFrame) -> None:
        if news.height:
            segments.append(self.connection, self.stream.name, self.source, news)
            self.rows += news.height
            self.series = with_spans(self.series, news)
            self._changes.append(_summary(news))
            if TARGET in news.columns:
                self.outdate(news)
            self._tally = add_up([self._tally, tally(news, self.series)])

    def changed_from(self, period: int) -> None:
        """Tell readers that the values from this period on may differ, though none was stored."""
        start = {PERIOD: [period], KNOWN_AT: pl.Series([None], dtype=UTC_TIME)}
        self._changes.append(_summary(pl.DataFrame(start)))

    def _respelt(self, state: StreamState) -> StreamState:
        """Judge the spellings again. If a stored one is now read otherwise, all history changed."""

        def read(since: int | None, until: int | None) -> pl.DataFrame:
            stored = segments.read(self.connection, self.stream.name, since, until)
            return segments.stack(frame for _, frame in stored)

        aliases = find_aliases(self._tally, self.series, self.stream.columns, read)
        for name in sorted(aliases | state.aliases):
            old, new = state.aliases.get(name, {}).items(), aliases.get(name, {}).items()
            self.notes += alias_notes({name: dict(sorted(new - old))})
            if self._old_tally[LABEL].is_in([rare for rare, _ in new ^ old]).any():
                self.changed_from(state.first_period)
        return replace(state, aliases=aliases)

    def _open(self, grid: Grid, frame: pl.DataFrame) -> StreamState:
        if self.state is not None:
            if self.state.grid != grid:
                raise InputError("The stream's first rows arrived twice at once. Send these again.")
            return self.state
        if TARGET not in frame.columns:
            raise InputError(
                f"The stream has no value of {self.stream.columns.target!r} yet, and these rows "
                "have none. Send the target first: its times settle the frequency."
            )
        now = observations_state.clock(grid, self.now)
        meaning = observations_state.meaning(self.stream.columns)
        return StreamState(grid, meaning, {}, 0, 0, 0, -1, now, now, {})

    def _unseen_windows(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Spans of time of about a segment each. Their edges stay put as the source grows."""
        first, last = frame.select(first=pl.min(PERIOD), last=pl.max(PERIOD)).row(0)
        periods = max(1, segments.capacity(frame) * (last - first + 1) // frame.height)
        window = (pl.col(PERIOD) // (1 << periods.bit_length() - 1)).alias(_WINDOW)
        content = frame.drop(SEQUENCE)
        sums = (
            content.select(window, hashes=content.hash_rows())
            .group_by(_WINDOW)
            .agg(pl.sum("hashes"), pl.len())
        )
        layout = f"{pl.__version__} {content.schema}"
        digests = {
            row[0]: xxhash.xxh3_64_hexdigest(f"{layout} {row}".encode()) for row in sums.iter_rows()
        }
        self.digests.update(digests.values())
        unseen = [number for number, digest in digests.items() if digest not in self.last_digests]
        frame = frame.with_columns(window)
        if len(unseen) < len(digests):
            frame = frame.filter(pl.col(_WINDOW).is_in(unseen))
        yield from frame.partition_by(_WINDOW, include_key=False)

    def _news(self, window: pl.DataFrame, *, overrules: bool = False) -> pl.DataFrame:
        """The window's values that this source has not given before, each with its KNOWN_AT."""
        since, last, low, high = window.select(
            since=pl.min(PERIOD), last=pl.max(PERIOD), low=pl.min(NUMBER), high=pl.max(NUMBER)
        ).row(0)
        stored = self.read(since, last + 1, (low, high))
        # Compared with what other sources said, a file would undo a pushed correction at each pull.
        is_own = {name: overrules or name in self.own_names for name, _ in stored}
        said = segments.stack((frame for name, frame in stored if is_own[name]), window)
        others = segments.stack((frame for name, frame in stored if not is_own[name]), window)
        # A push is sent on purpose, but a file that repeats a retracted value must not bring it
        # back, unless that value had come before its time.
        own = self.standing(said)
        if self.retractions and not (overrules or self.source == PUSH):
            is_early = pl.any_horizontal(
                pl.col(PERIOD).is_between(
                    max(made.current_period, made.first_period), made.last_period
                )
                for made in self.retractions
            )
            own = pl.concat([own.filter(is_early), said.filter(~is_early)])
        plain = pl.col(KNOWN_AT).is_null()
        # A vintage that repeats the one before is kept: one between them may be loaded later.
        vintages = differences(window.filter(~plain), own.filter(~plain), each_vintage=True)
        news = differences(window.filter(plain), own, each_vintage=False)
        if self.before.state is not None and news.height:
            earlier = others.filter(pl.col(SEQUENCE) <= self.before.state.sequence)
            news = self._stamp(news, segments.stack([said, earlier]), self.before.state)
        return pl.concat([vintages, news])

    def _stamp(self, news: pl.DataFrame, held: pl.DataFrame, before: StreamState) -> pl.DataFrame:
        """Split rows into what is on time and what is known only from now."""
        assert self.state is not None
        names = segments.value_names(news)
        now = max(observations_state.clock(before.grid, self.now), before.pulled_at)
        revised_at = self.revised_at(before.grid)
        old = aligned(news, held, each_vintage=False)
        revised = news.select(
            (pl.col(name).is_not_null() & old[name].is_not_null()).alias(name) for name in names
        )
        late = self._late(news, before, before.grid.period_of(now))
        parts = {
            "on time": (None, {name: ~revised[name] & ~late[name] for name in names}),
            "late": (now, {name: ~revised[name] & late[name] for name in names}),
            "revised": (revised_at, {name: revised[name] for name in names}),
        }
        frames = {
            kind: only(news, cells).with_columns(pl.lit(known_at, UTC_TIME).alias(KNOWN_AT))
            for kind, (known_at, cells) in parts.items()
        }
        if frames["revised"].height:
            # A second source may only repeat what the first has said.
            differs = pl.any_horizontal(pl.lit(news[name]) != pl.lit(old[name]) for name in names)
            self.revised += pl.select(differs.sum()).item()
            self.state = replace(self.state, pulled_at=max(self.state.pulled_at, revised_at))
        return pl.concat(frames.values())

    def _late(self, news: pl.DataFrame, before: StreamState, current: int) -> pl.DataFrame:
        watched_from = before.grid.period_of(before.first_pulled_at)
        watched_to = before.grid.period_of(before.pulled_at)
        everyone = {NUMBER: EVERY_SERIES, FIRST: before.first_period, LAST: before.last_period}
        # A late row is late however it spells its series.
        spans = self.before.series.group_by(folded(SERIES)).agg(pl.min(FIRST), pl.max(LAST))
        spans = self.series.select(folded(SERIES), NUMBER).join(spans, SERIES).drop(SERIES)
        spans = spans.vstack(pl.DataFrame([everyone], schema=spans.schema))
        rows = news.select(NUMBER, PERIOD).join(spans, NUMBER, "left", maintain_order="left")
        in_hole = pl.col(PERIOD).is_between(FIRST, LAST)

        def is_late(name: str) -> pl.Expr:
            due = pl.col(PERIOD) + 1 + delay(self.stream, name)
            late = (due <= watched_to) & ((due >= watched_from) | in_hole)
            if name in self.stream.columns.ahead:
                late |= pl.col(PERIOD) >= current
            expected = name in before.is_text and not self.is_history
            return (late & pl.col(FIRST).is_not_null() & expected).fill_null(False).alias(name)

        return rows.select(is_late(name) for name in segments.value_names(news))


def _summary(news: pl.DataFrame) -> pl.DataFrame:
    return news.group_by(day=pl.col(KNOWN_AT).dt.date()).agg(
        first_period=pl.min(PERIOD), known_from=pl.min(KNOWN_AT), known_to=pl.max(KNOWN_AT)
    )
