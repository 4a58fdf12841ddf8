"""What each series was like a year ago, so that a season's return is not taken for news."""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.monitoring.looks import ACTUAL, RISK, Looks, Timing, Window

_MONTHS_KEPT = 15


@dataclass
class Seasons:
    months: Window = field(default_factory=lambda: Window(values=np.zeros(0, np.float32)))
    """By month: the sums of the target's size and of the risk, and the number of looks in each."""

    def add(self, looks: Looks) -> None:
        self.months.keep(slice(-_MONTHS_KEPT, None))
        months, starts = np.unique(_months(looks.timing, looks.keys), return_index=True)
        values = np.abs(looks.values[[ACTUAL, RISK]])
        sums = np.add.reduceat(np.vstack([np.nan_to_num(values), ~np.isnan(values)]), starts, -1)
        places = self.months.place(months, sums.shape[:2], 0)
        self.months.values[..., places] += sums

    def year_before(self, timing: Timing, members: Integers, look: int) -> tuple[Floats, Floats]:
        """Some series' mean size and mean risk in each of three months, from a year before a look.

        A month with no data is NaN, or is left out.
        """
        ago = _months(timing, np.array([look])) - self.months.keys
        sums = self.months.values[:, members][..., (ago > 9) & (ago <= 12)].sum(axis=1, dtype=float)
        return sums[0] / sums[2], sums[1] / sums[3]


def _months(timing: Timing, looks: Integers) -> Integers:
    return timing.grid.local(looks).astype("datetime64[M]").astype(np.int64)
