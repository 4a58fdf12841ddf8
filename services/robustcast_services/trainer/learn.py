"""Bring a stream's learner up to date, from the newest checkpoint that the data still support."""

from concurrent.futures import Executor
from datetime import datetime
from time import monotonic

from sqlalchemy import Connection

from robustcast._utils.packing import pack, unpack
from robustcast.forecasting.data.panel import Rows
from robustcast.forecasting.learner import Learner
from robustcast.forecasting.log import ForecastLog
from robustcast_services.store import checkpoints, observations
from robustcast_services.store.checkpoints import Checkpoint
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import scores
from robustcast_services.trainer import spacing
from robustcast_services.trainer.view import Progress, View

_SECONDS_AT_RISK = 30


class LearningPass:
    """Reads all that it needs at once, so that no transaction stays open while it learns."""

    def __init__(self, connection: Connection, view: View) -> None:
        self._view, self._recipe = view, view.recipe
        saved = checkpoints.newest_first(connection, view.stream.name)
        usable = [checkpoint for checkpoint in saved if checkpoint.recipe == self._recipe]
        self._outdated = [checkpoint for checkpoint in saved if checkpoint not in usable]
        self._scored_until = usable[0].frontier if usable else view.start
        self.learner = self._resume(connection, usable)
        self._start = view.start if self.learner.frontier is None else self.learner.frontier
        self.table = view.load(connection, self.learner.reads_from(view.end))
        self.blocks = 0
        self.relearnt_blocks = 0

    def run(
        self, store: Store, now: datetime, progress: Progress, executor: Executor | None
    ) -> None:
        """Score and learn every whole block, and queue the scores of those that are new."""
        rows, end, saved_at = Rows(self.table), self._view.end, monotonic()
        for stop in spacing.stops(self._start, end, self._view.periods_per_day):
            # Each batch is held back for a while, so that the last is stored with its checkpoint.
            held = None
            for batch in self.learner.advance(rows, stop, executor):
                if held is not None:
                    self._commit(store, held, now, save=False)
                held = batch
                # The learner may be ahead of its batches, and then cannot be saved with this one.
                can_save = stop != end and self.learner.frontier == batch.edges[-1]
                if can_save and monotonic() - saved_at > _SECONDS_AT_RISK:
                    self._commit(store, batch, now, save=True)
                    held, saved_at = None, monotonic()
                progress((int(batch.edges[-1]) - self._start) / (end - self._start))
            if held is not None:
                self._commit(store, held, now, save=True, ends_pass=stop == end)

    def _resume(self, connection: Connection, usable: list[Checkpoint]) -> Learner:
        view, stream = self._view, self._view.stream
        for checkpoint in usable:
            if checkpoint.frontier > view.end:
                continue
            if self._still_holds(connection, checkpoint):
                return unpack(Learner, checkpoints.state(connection, checkpoint))
            self._outdated.append(checkpoint)
        return Learner(view.grid, stream.columns, stream.horizon, stream.model)

    def _still_holds(self, connection: Connection, checkpoint: Checkpoint) -> bool:
        """Whether what it learnt is what a load would give now."""
        view = self._view
        seen = observations.Mark(checkpoint.sequence, checkpoint.as_of)
        change = observations.earliest_change(connection, view.stream.name, seen, view.as_of)
        return change is None or change >= checkpoint.frontier

    def _commit(
        self,
        store: Store,
        batch: ForecastLog,
        now: datetime,
        *,
        save: bool,
        ends_pass: bool = False,
    ) -> None:
        name = self._view.stream.name
        is_new = batch.edges[1:] > self._scored_until
        self.blocks += len(is_new)
        self.relearnt_blocks += int((~is_new).sum())
        packed_scores = pack(batch) if is_new.any() else None
        packed_learner = pack(self.learner) if save else None
        with store.write(f"train {name}") as connection:
            if packed_scores:
                scores.enqueue(connection, name, packed_scores, now, ends_pass=ends_pass)
            if packed_learner:
                self._save(connection, int(batch.edges[-1]), packed_learner)

    def _save(self, connection: Connection, frontier: int, state: bytes) -> None:
        name, mark = self._view.stream.name, self._view.mark
        checkpoints.remove(connection, self._outdated)
        self._outdated = []
        checkpoint = Checkpoint(name, frontier, self._recipe, mark.sequence, mark.as_of)
        checkpoints.save(connection, checkpoint, state)
        # Those ahead stay: after a replay of the past, the next pass goes on from them.
        behind = [c for c in checkpoints.newest_first(connection, name) if c.frontier <= frontier]
        spare = spacing.redundant([c.frontier for c in behind], self._view.periods_per_day)
        checkpoints.remove(connection, [c for c in behind if c.frontier in spare])
