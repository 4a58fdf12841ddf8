"""The rows of a run of blocks, ready to be learnt, and how much each one matters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.core.anchor.rolling import Blocks
from robustcast.forecasting.features.design import Design, Features
from robustcast.forecasting.training.sampling import Lesson, sample_rows
from robustcast.forecasting.training.schedule import Timetable

# Under this many rows, building a design costs more in calls than in arithmetic.
_ROWS_TOGETHER = 6000


@dataclass(frozen=True)
class Stakes:
    """Arrays are (row, series)."""

    rows: Floats
    """Zero where there is nothing sound to learn."""
    series: Floats
    """A large series matters more than a typical one, within bounds, so that none rules."""
    tempering: Floats
    """What brings errors in the user's units within those bounds."""
    level: Floats
    """The series' size on the first view's scale."""
    actual: Floats
    """NaN where `rows` is zero."""
    planned: Flags

    @classmethod
    def of(cls, features: Features, lesson: Lesson, designs: list[Design], copies: int) -> "Stakes":
        """Each series stands for `copies` series."""
        first, targets = designs[0], lesson.asks.targets
        usable = features.panel.learnable[targets]
        for design in designs:
            usable &= (design.scale > 0) & np.isfinite(design.base)
        level = np.abs(features.histories[0].means[-1][lesson.asks.latest]) + first.scale
        logs = np.log(np.where(usable, first.scale * level ** (1 / first.power - 1), 1))
        typical = logs.sum(axis=1, keepdims=True) / np.maximum(usable.sum(axis=1, keepdims=True), 1)
        sizes = np.exp(logs - typical)
        bounded, rows = np.clip(sizes, 0.2, 10), usable * lesson.weights[:, None] * copies
        actual = np.where(rows > 0, features.panel.actual[targets], np.nan)
        return cls(
            rows, bounded, bounded / sizes, level, actual, features.calendar.planned[targets]
        )

    def take(self, rows: slice) -> "Stakes":
        return Stakes(*(getattr(self, part.name)[rows] for part in fields(self)))


@dataclass(frozen=True)
class Batch:
    features: Features
    ages: range
    edges: Integers
    lesson: Lesson
    designs: list[Design]
    stakes: Stakes

    @classmethod
    def of(
        cls, features: Features, timetable: Timetable, ages: range, per_target: int, copies: int = 1
    ) -> "Batch":
        edges = timetable.edges(ages)
        lesson = sample_rows(
            edges, features.panel.start, timetable.horizon, per_target, timetable.rhythm.intraday
        )
        designs = features.designs(lesson.asks)
        stakes = Stakes.of(features, lesson, designs, copies)
        return cls(features, ages, edges, lesson, designs, stakes)

    def part(self, ages: range) -> "Batch":
        if ages == self.ages:
            return self
        blocks = slice(ages.start - self.ages.start, ages.stop - self.ages.start + 1)
        lesson, offsets = self.lesson, self.lesson.offsets[blocks]
        rows = slice(offsets[0], offsets[-1])
        return Batch(
            self.features,
            ages,
            self.edges[blocks],
            Lesson(
                lesson.asks.take(rows), lesson.weights[rows], offsets - offsets[0], lesson.watched
            ),
            [design.take(rows) for design in self.designs],
            self.stakes.take(rows),
        )

    def blocks(self, refit_from: int = 0) -> Blocks:
        """The last block is refitted, and all from the age `refit_from`."""
        after = np.array(self.ages) + 1
        closes = after % self.features.panel.rhythm.blocks_per_level == 0
        return Blocks(self.lesson.offsets, closes, after >= min(refit_from, self.ages.stop))


def together(steps: Iterable[range], rows_per_block: int) -> Iterator[tuple[range, list[range]]]:
    """Consecutive runs of ages, in groups that one batch can hold: each whole, and its parts."""
    groups: list[list[range]] = []
    for step in steps:
        if groups and (step.stop - groups[-1][0].start) * rows_per_block <= _ROWS_TOGETHER:
            groups[-1].append(step)
        else:
            groups.append([step])
    return ((range(group[0].start, group[-1].stop), group) for group in groups)
