"""What a check is."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from numpy.typing import NDArray

from robustcast.monitoring.looks import Looks
from robustcast.monitoring.settings import MonitorSettings


class Family(StrEnum):
    """A series is in at most one open incident of each family."""

    FAULT = "fault"
    STALE = "stale"
    MODEL = "model"
    LIMIT = "limit"
    SHIFT = "shift"
    SHOCK = "shock"


@dataclass(frozen=True)
class Findings:
    """What one check found. Arrays are (channel, series, look); a channel is one thing tested."""

    family: Family
    alarms: NDArray[Any]
    """Not zero where there is an alarm. A family may give the value a meaning."""
    ages: NDArray[Any] | None = None
    """How many looks ago the trouble began."""
    evidence: NDArray[Any] | None = None
    """The test's statistic over its threshold, with one more series for all of them pooled."""
    of_risk: bool = False
    """Its alarms are about the size of the forecast's errors, and not about the relation."""


class Check(Protocol):
    """Reads each look once, and keeps what it needs of the past."""

    def update(self, looks: Looks, settings: MonitorSettings) -> Findings: ...
