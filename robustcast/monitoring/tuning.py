"""Every tuned constant of the monitor. Spans are in blocks.

`python -m benchmarks.monitoring.ablation` switches off each heuristic in turn.
"""

from dataclasses import dataclass

from robustcast.core.sequential.rule import Rule

RELATION_DAILY = Rule(
    small=1.6,
    large=4,
    crossings=0.7,
    level_cap=0.3,
    pattern_cap=0.35,
    slope_cap=0.35,
    dependence=6,
    volatility=10,
)
"""For daily and slower data."""
RELATION_HOURLY = Rule(
    small=0.5,
    large=0.85,
    crossings=6,
    padding=3,
    level_cap=0.45,
    pattern_cap=0.55,
    slope_cap=0.6,
    dependence=1.5,
    volatility=0.2,
    calmest=0.3,
    pattern_bar=2.5,
    pattern_size=2,
)
RISK_DAILY = RELATION_DAILY._replace(
    small=1.4, large=2.6, crossings=25, volatility=0, rises_only=True
)
RISK_HOURLY = RISK_DAILY._replace(small=0.45, large=1.0, crossings=100, tolerance=1)


@dataclass(frozen=True)
class Memory:
    """How much the monitor keeps."""

    figures: int = 90
    """The span of a rolling quantile and of coverage, and how far back corrections reach them."""
    least: int = 12
    """The reference that any judgement needs."""
    lateness: int = 42
    """A row that comes later than this is not judged."""
    history_daily: int = 120
    history_hourly: int = 42
    """The rows that a diagnosis reads."""
    usual: int = 250
    """The span of what counts as usual."""
    awaited_days: int = 10
    """How long a row waits for an input."""


@dataclass(frozen=True)
class Screening:
    """What counts as no evidence, and as a lesser event."""

    usually_planned: float = 0.3
    """Where a larger share of the rows is planned, as in monthly data, that excuses nothing."""
    rare_repeats: float = 0.1
    doubted_looks: int = 6
    """Where repeats are rare, a run of one value is no evidence while it may yet prove stuck."""
    steepest_spread: float = 1.0
    """The noise may grow with the forecast, up to this power."""
    revision: float = 3.0
    """A revision that moves an error by this many usual errors has its series tested again."""
    shock_deviations: float = 2.9
    least_shock: float = 3.0
    """A shock's log risk is so many standard deviations up, and its risk so many times up."""
    least_shift: float = 1.25
    """In standard deviations of the input."""
    shortest_absence: int = 3
    longest_absence: int = 14
    """A series is stale after twice its longest recent pause, within these limits."""
    retirement: int = 30
    """An absence or a stuck value that lasts this long is let go."""


@dataclass(frozen=True)
class Diagnosis:
    """What a diagnosis needs before it names a cause, and an alarm before it opens an incident."""

    certainty: float = 0.8
    """The probability at which a cause is named."""
    ridge: float = 3.0
    """That of the forecast's weight. It is high, since a forecast that adapts distorts a change."""
    surge_doubt: float = 0.01
    surge_log_odds: float = 8.0
    """What a slope needs to page within a day: the most that other causes may hold of the
    probability, and its log odds against no change."""
    least_change: float = 0.2
    """A change of relation matters from this share of the usual error."""
    least_surprise: float = 0.25
    """And only if the forecast missed at least this share of it, at least at first."""
    gradual_looks: int = 144
    """A change that takes longer to show is a drift. The forecast must miss twice that share."""
    least_rise: float = 2.0
    """A rise in risk matters from this factor."""
    shifted_change: float = 0.8
    shifted_rise: float = 4.0
    """What both need instead while inputs are outside their usual range, where any model errs."""
    wild_input: float = 6.0
    """No slope is named if three inputs are this many standard deviations out at once."""


@dataclass(frozen=True)
class Paging:
    """When alarms are one incident."""

    same_event: int = 14
    reviews: tuple[int, ...] = (7, 14)
    """When a model incident is diagnosed again."""
    wide_share: float = 0.2
    most_separate: int = 15
    """From this share of a panel, or beyond this many series, they are one incident."""
    most_early: int = 2
    """After so many incidents a surge waits for its alarm, which shows how wide the event is."""
    crowd: int = 50
    large_share: float = 0.05
    """Among more series than this, one that stops or drops to zero pages only if it has this
    share of the volume."""
    slow_patience: int = 3
    """In weekly or slower data, the most quiet blocks that an incident waits for."""
    lasting_fault: int = 3


MEMORY, SCREENING, DIAGNOSIS, PAGING = Memory(), Screening(), Diagnosis(), Paging()
