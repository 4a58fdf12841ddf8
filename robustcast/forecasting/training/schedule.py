"""When the rare work happens. Everything goes by age: the blocks since the first target."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.data.panel import Panel, Rows
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import reach
from robustcast.forecasting.settings import ModelSettings

_LONGEST_WINDOW = 1536


@dataclass(frozen=True)
class Timetable:
    rhythm: Rhythm
    settings: ModelSettings
    horizon: int
    first_block: int

    def age(self, period: int) -> int:
        return self.rhythm.block(period) - self.first_block

    def edge(self, age: int) -> int:
        return self.rhythm.edge(self.first_block + age)

    def earliest(self, age: int) -> int:
        """The first period that the rows from this age on depend on."""
        return self.edge(age) - self.horizon - reach(self.rhythm, self.settings)

    def panel(self, rows: Rows, series: tuple[str, ...], age: int, stop: int) -> Panel:
        start = self.edge(age)
        return Panel.cut(
            rows, series, range(start, stop), start - self.earliest(age), self.settings
        )

    def edges(self, ages: range) -> Integers:
        """Where each block begins, and where the last one ends."""
        return self.rhythm.edges(self.first_block + np.arange(ages.start, ages.stop + 1))

    def rounds(self, ages: range, longest: int) -> Iterator[range]:
        """The ages in runs that each lie within one round."""
        age = ages.start
        while age < ages.stop:
            stop = min(ages.stop, self.next_round(age), age + longest)
            yield range(age, stop)
            age = stop

    @property
    def window(self) -> int:
        """The blocks from which a new feature version rebuilds its moments."""
        if self.settings.window is not None:
            return self.settings.window - self._longest_gap
        return _LONGEST_WINDOW

    def next_version(self, age: int) -> int:
        """The first age after this one at which the features are frozen anew.

        That is when history has doubled; for slow data, where it takes years, twice as often.
        """
        gap = 1 << max(age.bit_length() - 1 - (not self.rhythm.has_weekdays), 0)
        gap = min(gap, self._longest_gap)
        return (age // gap + 1) * gap

    def next_round(self, age: int) -> int:
        """The first age after this one at which gamma and the penalties are chosen anew."""
        length = 16 if self.rhythm.has_weekdays else 8 if self.rhythm.per_year > 26 else 4
        return min((age // length + 1) * length, self.next_version(age))

    def begins_version(self, age: int) -> bool:
        return self.next_version(age - 1) == age

    def begins_round(self, age: int) -> bool:
        return self.next_round(age - 1) == age

    @property
    def _longest_gap(self) -> int:
        # Neither moments nor trees can unlearn a block, so they move on by being rebuilt.
        longest = 64 if self.settings.method in ("forest", "boost") else 512
        return min(longest, (self.settings.window or _LONGEST_WINDOW * 2) // 4)
