"""Bring a stream's learner up to date, from the newest checkpoint that the data still support."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime
from time import monotonic

from sqlalchemy import Connection

from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast.forecasting.training.checkpoints import worth_keeping
from robustcast.monitoring.tuning import MEMORY
from robustcast_services.store import checkpoints, observations
from robustcast_services.store.checkpoints import Checkpoint
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import scores
from robustcast_services.trainer.view import Progress, View

_SECONDS_AT_RISK = 30


class LearningPass:
    """Reads all that it needs at once, so that no transaction stays open while it learns."""

    def __init__(self, connection: Connection, view: View) -> None:
        self._view, self._recipe = view, view.recipe
        saved = checkpoints.newest_first(connection, view.stream.name)
        usable = [checkpoint for checkpoint in saved if checkpoint.recipe == self._recipe]
        self._outdated = [checkpoint for checkpoint in saved if checkpoint not in usable]
        self.learner = learner = self._resume(connection, usable)
        self._learnt_until = usable[0].frontier if usable else view.start
        count = observations.list_series(connection, view.stream.name).height
        history = learner.history_for_monitor(view.end, count)
        self._since = min(max(history, self._learnt_until), view.end)
        if usable and (change := self._first_change(connection, usable[0])) is not None:
            # The monitor scores corrected blocks again, and learns of them from the log alone.
            rhythm = Rhythm(view.grid)
            oldest = rhythm.edge(rhythm.block(view.end - 1) + 1 - MEMORY.figures)
            self._since = min(self._since, max(change, oldest))
        self.table = view.load(connection, learner.reads_from(view.end, self._since))
        self.blocks = 0
        self.relearnt_blocks = 0

    def logs(self, executor: Executor | None = None) -> Iterator[ForecastLog]:
        """Learn every whole block, and yield the forecast log. Nothing is stored."""
        return self.learner.advance(Observations(self.table), self._view.end, executor, self._since)

    def run(
        self, store: Store, now: datetime, progress: Progress, executor: Executor | None
    ) -> None:
        """Learn every whole block, and queue the forecast log for the monitor."""
        learner, end, saved_at = self.learner, self._view.end, monotonic()
        start, held = learner.frontier, None
        for log in self.logs(executor):
            # Each log is held back for a while, so that the last is stored with its checkpoint.
            if held is not None:
                self._commit(store, held, now, save=False)
            held, start = log, log.start if start is None else start
            # The learner may be ahead of its logs, and then cannot be saved with this one.
            if learner.frontier == log.stop < end and monotonic() - saved_at > _SECONDS_AT_RISK:
                self._commit(store, log, now, save=True)
                held, saved_at = None, monotonic()
            progress((log.stop - start) / (end - start))
        if held is not None:
            self._commit(store, held, now, save=True, ends_pass=True)

    def _resume(self, connection: Connection, usable: list[Checkpoint]) -> Learner:
        view, stream = self._view, self._view.stream
        for checkpoint in usable:
            if checkpoint.frontier > view.end:
                continue
            if self._still_holds(connection, checkpoint):
                return unpack(Learner, checkpoints.state(connection, checkpoint))
            self._outdated.append(checkpoint)
        # Forecasts are stored by period. Calendar totals are worked out as they are read.
        settings = replace(stream.model, totals=None)
        return Learner(view.grid, stream.columns, stream.horizon, settings, view.start)

    def _still_holds(self, connection: Connection, checkpoint: Checkpoint) -> bool:
        """Whether what it learnt is what a load would give now."""
        change = self._first_change(connection, checkpoint)
        return change is None or change >= checkpoint.frontier

    def _first_change(self, connection: Connection, checkpoint: Checkpoint) -> int | None:
        view = self._view
        seen = observations.Mark(checkpoint.sequence, checkpoint.as_of)
        return observations.earliest_change(connection, view.stream.name, seen, view.as_of)

    def _commit(
        self, store: Store, log: ForecastLog, now: datetime, *, save: bool, ends_pass: bool = False
    ) -> None:
        name, frontier = self._view.stream.name, self.learner.frontier
        ends = log.edges[1:][log.edges[1:] <= (frontier or 0)]
        self.blocks += len(ends)
        self.relearnt_blocks += int((ends <= self._learnt_until).sum())
        # A replay of the past shows the monitor nothing new.
        is_replay = self._view.as_of is not None and self._view.end < self._learnt_until
        packed_log = None if is_replay else pack(log)
        packed_learner = pack(self.learner) if save else None
        with store.write(f"train {name}") as connection:
            if packed_log:
                scores.enqueue(connection, name, packed_log, now, ends_pass=ends_pass)
            if packed_learner and frontier is not None:
                self._save(connection, frontier, packed_learner)

    def _save(self, connection: Connection, frontier: int, state: bytes) -> None:
        name, mark = self._view.stream.name, self._view.mark
        checkpoints.remove(connection, self._outdated)
        self._outdated = []
        checkpoint = Checkpoint(name, frontier, self._recipe, mark.sequence, mark.as_of)
        checkpoints.save(connection, checkpoint, state)
        # Those ahead stay: after a replay of the past, the next pass goes on from them.
        behind = [c for c in checkpoints.newest_first(connection, name) if c.frontier <= frontier]
        kept = worth_keeping((c.frontier for c in behind), Rhythm(self._view.grid))
        checkpoints.remove(connection, [c for c in behind if c.frontier not in kept])
