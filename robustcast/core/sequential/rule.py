"""The constants of a change test."""

from typing import NamedTuple


class Rule(NamedTuple):
    """What a change test looks for. Spans are in blocks, and sizes in scales of the white error."""

    small: float
    large: float
    """The two sizes of change, per standard deviation of the whitened signature."""
    crossings: float
    """How often a channel's sums pass h by chance in a block, times e^h."""
    level_cap: float
    pattern_cap: float
    slope_cap: float
    """The share of the threshold that one block's length may give, so that a shock is no alarm."""
    dependence: float
    """The span over which the scores' dispersion is measured; 0 assumes that there is none."""
    volatility: float
    """The span of the noise's present scale; 0 keeps the usual one."""
    calmest: float = 1.0
    """The share of the usual variance that the calmest spell is given."""
    memory: float = 365
    least_reference: float = 12
    padding: float = 6
    """The threshold is raised by this over the number of blocks learnt."""
    tolerance: float = 1.2
    """The dispersion that is put down to the noise of its own estimate."""
    pattern_bar: float = 1.0
    pattern_size: float = 1.0
    """How much higher the threshold is for the pattern, and how many times larger the sizes."""
    surge_gain: float = 0.15
    surge_fit: float = 0.55
    surge_variance: float = 4
    """In a surge, a slope's strength has gained this much within a block, and it explains this
    share of the last few errors, whose variance is this many times the usual."""
    relearning: float = 4
    """What an alarm leaves of the reference's memory."""
    ridge: float = 0.25
    """The forecast's weight is halved if it adds this share of the error's variance."""
    count_mean: float = 8
    """Whole numbers with a lower mean are tested as counts."""
    count_size: float = 0.55
    """The one size of change for counts, as the logarithm of a factor."""
    count_relief: float = 2.0
    """How much lower the threshold is for the level of counts, whose rows say little."""
    least_pool: float = 4
    """The fewest series that are also tested together."""
    tail_margin: float = 1.15
    """How much heavier a panel's far tail is taken to be than the part that has been measured."""
    pooled_scale: float = 0.25
    """The pooled test looks for changes of at least this share of the two sizes."""
    inflation: float = 0.25
    """What each recent alarm after the second adds to the threshold, as a share. The caps stay."""
    most_inflation: float = 2.5
    rises_only: bool = False
    """Only the level is tested, and only for a rise."""
