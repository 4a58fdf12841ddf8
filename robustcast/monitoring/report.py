"""What the monitor hands back: incidents, their diagnosis, and the tracked figures."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import polars as pl

from robustcast.monitoring.settings import Kind

if TYPE_CHECKING:
    from robustcast._utils.arrays import Flags, Floats
    from robustcast.forecasting.log import ForecastLog

QUANTILES = {"q50": 0.5, "q90": 0.9, "q95": 0.95, "q99": 0.99}
_NUMBERS = ("risk", *QUANTILES, "coverage_80", "coverage_95", "shift", "gamma")
RISK_COLUMNS: dict[str, pl.DataType] = {
    "rows": pl.Int64(),
    **dict.fromkeys((*_NUMBERS, "inside_80", "inside_95", "informed_risk"), pl.Float64()),
    **dict.fromkeys(("replayed_rows", "replayed_blocks"), pl.Int64()),
}
"""Those of `Report.risk`, after `series` and `time`."""


class State(StrEnum):
    """Whether the relation between the inputs and the target holds."""

    INSUFFICIENT_EVIDENCE = "insufficient_evidence"
    HOLDS = "holds"
    NEVER_INVARIANT = "never_invariant"
    """The errors have leant on an input all along. That is not new, so it pages nobody."""
    BROKEN = "broken"


class Cause(StrEnum):
    """What a diagnosis can name."""

    SLOPE = "slope"
    LEVEL = "level"
    PATTERN = "pattern"
    NOISE = "noise"


@dataclass(frozen=True)
class Invariance:
    """Invariant causal prediction on the recent looks."""

    environments: tuple[str, ...]
    """The time segments or the series that were compared."""
    variables: tuple[str, ...]
    """The variables that were searched."""
    rejected: bool
    """No set of them gives one relation in every environment."""
    causes: tuple[str, ...]
    accepted_sets: tuple[tuple[str, ...], ...]
    """The smallest sets that still hold."""
    p_values: dict[str, float]
    intervals: dict[str, tuple[float | None, float | None]]
    """Effects in the target's units per unit of the variable. None is unbounded."""
    summary: str
    window: str = ""
    """The time that it describes, in words."""


@dataclass(frozen=True)
class Change:
    """How far one variable's effect has moved."""

    variable: str
    slope: float
    """The change in the target's units per unit of the variable."""
    before: float
    """The slope of a linear fit before the onset, in the same units."""


@dataclass(frozen=True)
class Details:
    """The figures behind a message. Errors are in the target's units."""

    reference_blocks: int = 0
    """The blocks with data that the judgement rests on."""
    error: float | None = None
    """The root mean squared error in the `window`."""
    window: str = ""
    """When `error` and `bias` were measured, in words: from the onset to the last report."""
    usual_error: float | None = None
    bias: float | None = None
    """The mean of actual minus forecast in the `window`."""
    cause: Cause | None = None
    """None unless the evidence singles one out."""
    of_forecast: bool = False
    """The forecast has changed and the target has not. The cause and `changes` are then its own."""
    suspects: dict[str, float] = field(default_factory=dict)
    """The likeliest causes in words, with their probabilities."""
    changes: tuple[Change, ...] = ()
    pattern: str = ""
    """How the pattern has changed, in words."""
    icp: Invariance | None = None
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with each faulty column."""


@dataclass(frozen=True)
class Incident:
    """One event, from its first alarm to its end. Times are the starts of blocks."""

    key: str
    """The same in every update, restart and replay; unique within a stream."""
    kind: Kind
    """Fixed, except that a review may swap `risk_high` and `invariance_rejected`."""
    series: tuple[str, ...]
    opened: datetime
    """The block at which the alert was raised."""
    since: datetime
    """The block at which the change most likely began."""
    closed: datetime | None
    variables: tuple[str, ...]
    """The input or the pattern that is named as the cause, or the faulty or shifted columns."""
    pages: bool
    """Whether it notifies someone when it happens live."""
    message: str
    details: Details = field(default_factory=Details)
    raised: datetime | None = None
    """The end of the last period that the alert needed."""

    def as_dict(self) -> dict[str, Any]:
        """The incident, ready for `json.dumps`."""
        return asdict(self) | {
            "kind": self.kind.value,
            "series": list(self.series),
            "opened": self.opened.isoformat(),
            "raised": (self.raised or self.opened).isoformat(),
            "since": self.since.isoformat(),
            "closed": self.closed and self.closed.isoformat(),
            "variables": list(self.variables),
        }


@dataclass(frozen=True)
class Scored:
    """Rows beside the forecasts that their figures describe. Arrays are (series, period)."""

    log: "ForecastLog"
    """Its `actual` is NaN in all other rows, and in one that has been withdrawn."""
    rows: "Flags"
    replayed: "Flags | bool" = False
    """The forecast was issued to nobody, and was made later from the history."""
    informed: "Floats | None" = None
    """What the forecast would have been, given the inputs that were then observed."""


@dataclass(frozen=True)
class Report:
    """What one log showed. A row for a block replaces any earlier report's row for it."""

    risk: pl.DataFrame
    """A row per series and block with data, and one per block for the stream (`series` is null).

    docs/monitoring.md explains the columns. Where `rows` is 0, all of the block's targets have
    been withdrawn.
    """
    evidence: pl.DataFrame
    """A row per variable and block.

    `time`, `variable` (null for the level), `evidence` (1 is the threshold; null with too little
    reference) and the `series` where it is strongest (null for all of them together).
    """
    incidents: tuple[Incident, ...]
    """Those opened, updated or closed in the batch, each once, as it stood at the batch's end."""
    judged: tuple[Scored, ...] = ()
    """The rows that were judged now."""
    correction: Scored | None = None
    """The rows that were scored again, since a target in their block has changed."""
