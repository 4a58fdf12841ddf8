"""What a check is shown: the stream as it stood at one look, and the cases that are open."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Integers
from robustcast.core.sequential.running import mean
from robustcast.monitoring import messages
from robustcast.monitoring.figures import Figures
from robustcast.monitoring.looks import ACTUAL, ERROR, RISK, Looks, Timing, Window
from robustcast.monitoring.report import Incident
from robustcast.monitoring.seasons import Seasons
from robustcast.monitoring.settings import MonitorSettings


@dataclass(eq=False)
class Case:
    """An incident, and what the rules need to follow it."""

    incident: Incident
    check: str
    """The name of the check that raised it."""
    members: Integers
    """The positions of its series."""
    onset: int
    first_alarm: int
    """Both are looks."""
    opened: int
    last_active: int
    """Both are ticks."""
    wide: bool
    """It concerns the stream as a whole, and takes in any series that follows."""


@dataclass(frozen=True)
class Revision:
    """Some series' judged rows have been corrected or withdrawn."""

    timing: Timing
    series: Integers
    history: Window
    """The looks that the checks have read, as they are now."""
    settings: MonitorSettings


@dataclass(frozen=True)
class Scene:
    """The stream as it stood at one of a batch's looks."""

    looks: Looks
    history: Window
    """The recent looks, with all of the batch."""
    figures: Figures
    seasons: Seasons
    cases: list[Case]
    """The open ones."""
    settings: MonitorSettings
    series: tuple[str, ...]
    columns: tuple[str, ...]
    """The target, the inputs and the forecast."""
    categorical: tuple[str, ...]
    transform: str
    look: int = 0
    """The position in `looks`."""

    @property
    def timing(self) -> Timing:
        return self.looks.timing

    @property
    def key(self) -> int:
        return int(self.looks.keys[self.look])

    @property
    def tick(self) -> int:
        return int(self.looks.ticks[self.look])

    @property
    def known(self) -> int:
        """How many series have had a row lately."""
        return int(np.isfinite(self.history.values[ACTUAL, :, self._span]).any(axis=1).sum())

    @property
    def _span(self) -> slice:
        stop = int(np.searchsorted(self.history.keys, self.key, "right"))
        return slice(max(stop - self.timing.history, 0), stop)

    def back(self, age: int) -> int:
        """The look that is `age` looks before this one."""
        return int(self.history.keys[self._span][-1 - age :][0])

    def recent(self, members: Integers) -> tuple[Integers, NDArray[np.float32]]:
        """The keys and columns of some series' history, up to this look."""
        return self.history.keys[self._span], self.history.values[:, members, self._span]

    def share(self, case: Case) -> float:
        """The part of the stream's volume that a case's series had before its onset."""
        before = self.history.keys[self._span] < case.onset
        sizes = np.abs(self.history.values[ACTUAL, :, self._span][:, before])
        volumes = np.nan_to_num(mean(sizes, axis=1))
        return float(volumes[case.members].sum() / volumes[~self.looks.is_sum].sum())

    def error(self, members: Integers, looks: int) -> float | None:
        """Some series' root mean squared error over the last so many looks."""
        return _root_mean(self.recent(members)[1][RISK, :, -looks:])

    def measured(self, case: Case) -> Incident:
        """A case's incident with its errors since the onset, and before."""
        (keys, values), details = self.recent(case.members), case.incident.details
        since = keys >= case.onset
        if details.usual_error is None:
            risks = mean(values[RISK][:, ~since], axis=0)
            known = np.isfinite(risks)
            blocks = len(np.unique(self.timing.rhythm.blocks(keys[~since][known])))
            # An earlier shock is not what is usual.
            usual = risks[known & (risks <= 10 * np.quantile(np.r_[risks[known], 0], 0.9))]
            details = replace(details, reference_blocks=blocks, usual_error=_root_mean(usual))
        details = replace(
            details,
            error=_root_mean(values[RISK][:, since]),
            window=messages.window(self.timing, min(case.onset, self.key), self.key),
            bias=float(np.nan_to_num(mean(values[ERROR][:, since]))),
        )
        return replace(case.incident, since=self.timing.block_start(case.onset), details=details)


def _root_mean(risks: NDArray[np.floating]) -> float | None:
    return float(np.sqrt(mean(risks))) if np.isfinite(mean(risks)) else None
