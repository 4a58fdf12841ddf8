"""Every tuned constant of the monitor. Spans are in blocks.

`python -m benchmarks.monitoring.ablation` switches off each heuristic in turn.
"""

import math
from dataclasses import dataclass

from robustcast.core.sequential.rule import Rule

DAILY = Rule(
    small=2.2,
    large=5.5,
    small_step=2.7,
    large_step=3.5,
    crossings=4,
    level_bar=0.3,
    noise_bar=3.4,
    pattern_bar=2.5,
    level_cap=0.36,
    noise_cap=0.33,
    pattern_cap=0.35,
    slope_cap=0.38,
    dependence=6,
    level_dependence=0,
    volatility=9,
    light_relief=6,
    caution=0.5,
    ridge=3,
)
"""For daily and slower data."""
HOURLY = Rule(
    small=0.5,
    large=0.8,
    small_step=0.5,
    large_step=0.85,
    more_noise=2.8,
    crossings=8,
    level_bar=3.5,
    noise_bar=5.4,
    pattern_bar=3.6,
    level_cap=0.45,
    noise_cap=0.3,
    pattern_cap=0.55,
    slope_cap=0.6,
    dependence=1.5,
    level_dependence=1.5,
    volatility=0.2,
    calmest=0.3,
    padding=3,
    pattern_size=2,
    count_relief=2,
)


def rule_for(per_block: int) -> Rule:
    """The rule for blocks of so many looks: between the two, by the logarithm of that number."""
    share = min(math.log(per_block, 24), 1)
    return Rule(*(a + share * (b - a) for a, b in zip(DAILY, HOURLY, strict=True)))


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
    shock_doubt: float = 1.0
    """Hours depend on each other, so their scatter counts as known only after so many blocks."""
    range_deviations: float = 3.2
    least_range: float = 4.0
    """The same for the errors' range within an hour, and its least size in usual errors."""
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
    least_error: float = 0.6
    """And not while the errors are below this share of their usual size."""
    foreseen: float = 0.25
    least_surprise: float = 1.1
    """At some time the forecast must have missed over this share of it, by so many standard
    errors."""
    gradual_blocks: int = 24
    gradual_looks: int = 144
    least_missed: float = 0.45
    """A change that takes longer than either to show is a drift, unless the forecast has missed
    this share of it throughout, and errs more than usual."""
    errors_rarity: float = 20
    errors_relief: float = 2.0
    """How many times rarer a false alarm is in the test of the forecast's errors, and how much
    lower its threshold then is for noise."""
    last_year: float = 0.5
    """High errors page nobody if their mean square was this share of it at this time last year."""
    least_rise: float = 2.0
    """A rise in risk matters from this factor."""
    shifted_change: float = 0.4
    shifted_rise: float = 4.0
    """What both need instead while inputs are outside their usual range, where any model errs."""
    switched_rise: float = 16.0
    """The rise that is needed while a rare flag is on, unless an input's effect has changed."""
    wild_input: float = 6.0
    """No slope is named if three inputs are this many standard deviations out at once."""


@dataclass(frozen=True)
class Paging:
    """When alarms are one incident."""

    same_event: int = 14
    reviews: tuple[int, ...] = (3, 7, 14)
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
