"""What a check is. A new one is a subclass in a file of its own, named in `Monitor.checks`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from robustcast._utils.arrays import Flags
from robustcast._utils.packing import Tagged
from robustcast.monitoring.report import Incident
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.settings import Kind


@dataclass(frozen=True)
class Findings:
    """What one check found in some looks. All but `alarms` are optional."""

    alarms: NDArray[Any]
    """(channel, series, look): not zero where there is an alarm. A channel is one thing tested."""
    ages: NDArray[Any] | None = None
    """Likewise, how many looks ago the trouble began."""
    early: Flags | None = None
    """(series, look): the alarm comes before the proof. It may open an incident, but joins none."""
    near: Flags | None = None
    """(series, look): an alarm is well on the way, which counts toward an event's extent."""
    sound: Flags | None = None
    """(series, look): the trouble is known to be over, so its incident need not wait."""
    evidence: dict[str | None, NDArray[Any]] | None = None
    """For `Report.evidence`, by variable: (series, look) statistics over their threshold, with one
    more series for all of them pooled."""


@dataclass
class Check(Tagged, ABC):
    """Finds one sort of trouble, and says what its incidents mean. Its fields are its stored state.

    A series is in at most one open incident of each check. The rules in `rules.py` decide which
    alarms are one incident, whether that pages, and when it closes.
    """

    name: ClassVar[str]
    """Begins the keys of its incidents."""
    kind: ClassVar[Kind]
    patience: ClassVar[int]
    """The quiet blocks after which an incident closes."""
    passing: ClassVar[bool] = False
    """Its trouble passes by itself: all series share one incident, which is then forgotten."""

    @abstractmethod
    def update(self, scene: Scene) -> Findings:
        """Read all of the scene's looks, each of which comes once."""

    @abstractmethod
    def describe(self, scene: Scene, case: Case, found: Findings) -> Incident:
        """The case's incident with its figures and its message, as of the scene's look."""

    def open(self, scene: Scene, case: Case, found: Findings) -> Incident | None:
        """A new case's incident, or None if the alarm is worth none. It may be kept from paging."""
        return self.describe(scene, case, found)

    def renew(self, scene: Scene, case: Case, found: Findings) -> Incident:
        """An open case's incident, after another alarm of one of its series."""
        return self.describe(scene, case, found)

    def review(self, scene: Scene, case: Case, *, closing: bool) -> Incident:
        """An open case's incident at the start of a block."""
        return case.incident

    def excused(self, scene: Scene) -> list[Case]:
        """The open cases of other checks, whose series' alarms are no news."""
        return []

    def retest(self, revision: Revision, cases: list[Case]) -> list[Case]:
        """Take in revised values, and return those of its open `cases` that no longer show."""
        return []
