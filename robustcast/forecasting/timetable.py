"""When the rare work happens. Everything goes by age: the blocks since the first target."""

from dataclasses import dataclass

from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings

_LONGEST_WINDOW = 1536


@dataclass(frozen=True)
class Timetable:
    rhythm: Rhythm
    settings: ModelSettings

    @property
    def round(self) -> int:
        """The blocks between two choices of gamma and the penalties."""
        return 16 if self.rhythm.has_weekdays else 8 if self.rhythm.per_year > 26 else 4

    @property
    def window(self) -> int:
        """The blocks from which a new feature version rebuilds its moments."""
        if self.settings.window is not None:
            return self.settings.window - self._longest_gap
        return _LONGEST_WINDOW

    @property
    def _longest_gap(self) -> int:
        # Moments cannot unlearn a block, so a window moves by being rebuilt.
        return 512 if self.settings.window is None else self.settings.window // 4

    def next_version(self, age: int) -> int:
        """The first age after this one at which the features are frozen anew."""
        gap = 1 << max(age.bit_length() - 1 - (not self.rhythm.has_weekdays), 0)
        gap = min(gap, self._longest_gap)
        return (age // gap + 1) * gap

    def next_round(self, age: int) -> int:
        return min((age // self.round + 1) * self.round, self.next_version(age))

    def begins_version(self, age: int) -> bool:
        return age > 0 and self.next_version(age - 1) == age

    def begins_round(self, age: int) -> bool:
        return age > 0 and self.next_round(age - 1) == age
