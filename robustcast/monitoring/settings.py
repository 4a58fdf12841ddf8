"""What the user may set about monitoring."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from robustcast._utils.errors import InputError


class Kind(StrEnum):
    """What an incident is about."""

    INVARIANCE_REJECTED = "invariance_rejected"
    RISK_HIGH = "risk_high"
    SHOCK = "shock"
    COVARIATE_SHIFT = "covariate_shift"
    DATA_FAULT = "data_fault"
    JOB_FAILED = "job_failed"


@dataclass(frozen=True)
class MonitorSettings:
    """A block is a day for data finer than daily, and otherwise one period."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    false_page_every: float = 730
    """The budget: on average at most one false page per stream in this many blocks."""
    risk_limit: float | None = None
    """The most that a series' rolling risk quantile may be, in the target's units squared."""
    risk_quantile: float = 0.9
    """The quantile of block risk that `risk_limit` applies to."""
    pages: tuple[Kind, ...] = (
        Kind.INVARIANCE_REJECTED,
        Kind.RISK_HIGH,
        Kind.DATA_FAULT,
        Kind.JOB_FAILED,
    )
    """The kinds that notify someone. The others are only recorded."""

    def __post_init__(self) -> None:
        if not 10 <= self.false_page_every < math.inf:
            raise InputError(
                f"false_page_every is {self.false_page_every}. Give a number of days, "
                "10 or more: 730 allows one false page in two years."
            )
        if self.risk_limit is not None and not self.risk_limit > 0:
            raise InputError(
                f"risk_limit is {self.risk_limit}. Give a mean squared error above 0, "
                "or leave it out."
            )
        if not 0 < self.risk_quantile < 1:
            raise InputError(
                f"risk_quantile is {self.risk_quantile}. Give a number between 0 and 1."
            )
        if unknown := [kind for kind in self.pages if kind not in tuple(Kind)]:
            raise InputError(f"pages names {unknown[0]!r}. Choose from {', '.join(Kind)}.")
