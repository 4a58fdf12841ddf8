"""Saved learners to go back to when the past changes."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace

from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.learner import Learner
from robustcast.tables.overlay import first_change
from robustcast.tables.table import Table

_OLDEST = 32


def worth_keeping(frontiers: Iterable[int], rhythm: Rhythm) -> set[int]:
    """The newest, and the oldest of each quadrupling of age in blocks: five at most.

    Most corrections are recent. An older one costs a first fit, which is bounded.
    """
    newest_first = sorted(frontiers, reverse=True)
    ages = rhythm.blocks(newest_first[:1]) - rhythm.blocks(newest_first)
    pairs = zip(ages.tolist(), newest_first, strict=True)
    return {
        *{
            (age.bit_length() + 2) // 2 * (age > 0): at for age, at in pairs if age < _OLDEST
        }.values()
    }


@dataclass
class CheckpointedLearner:
    """Goes back to before the first changed value, so that learning on equals learning at once."""

    learner: Learner
    seen: Table | None = None
    checkpoints: dict[int, Learner] = field(default_factory=dict)
    """By their frontier. A learner replaces its cohorts and never changes them, so they share."""

    def ready_for(self, table: Table) -> "CheckpointedLearner":
        """A copy whose learner has learnt nothing that `table` contradicts."""
        saved = dict(self.checkpoints)
        if self.learner.frontier is not None:
            saved[self.learner.frontier] = self.learner
        changed = None if self.seen is None else first_change(self.seen, table)
        kept = worth_keeping(
            (at for at in saved if changed is None or at <= changed), Rhythm(table.grid)
        )
        fresh = replace(self.learner, start=None, frontier=None, cohorts=[])
        learner = copy(saved[max(kept)]) if kept else fresh
        return CheckpointedLearner(learner, table, {at: saved[at] for at in kept})
