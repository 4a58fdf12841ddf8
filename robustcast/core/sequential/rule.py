"""The constants of a change test."""

from typing import NamedTuple


class Rule(NamedTuple):
    """What a change test looks for. Spans are in blocks, and sizes in scales of the white error."""

    small: float
    large: float
    """The two sizes of a change of slope, per standard deviation of the whitened input."""
    small_step: float
    large_step: float
    """The same for the level, in the second row after the step."""
    crossings: float
    """How often the sums of all slopes pass h by chance in a block, times e^h."""
    level_bar: float
    noise_bar: float
    pattern_bar: float
    """How much higher the threshold is for these channels than for a single slope."""
    level_cap: float
    noise_cap: float
    pattern_cap: float
    slope_cap: float
    """The share of the threshold that one block's length may give, so that a shock is no alarm."""
    dependence: float
    level_dependence: float
    """The span over which the scores' dispersion is measured; 0 assumes that there is none."""
    volatility: float
    """The span of the noise's present scale; 0 keeps the usual one."""
    calmest: float = 1.0
    """The share of the usual variance that the calmest spell is given."""
    more_noise: float = 2
    """The factor by which noise is expected to grow. One and a half times that is tested too."""
    memory: float = 365
    least_reference: float = 12
    drift_span: float = 18
    most_drift: float = 1.0
    """The span of the errors' recent mean, and the most of it that counts as a drifting level."""
    drift_doubt: float = 4
    """No drift is taken while its square is below this many times its estimate's variance."""
    delay: float = 12
    """The law of the errors is used from this long after it was estimated, until twice that."""
    lightest: float = 0.8
    """How far that law may go from heavy tails, at 0, to normal ones, at 1."""
    light_relief: float = 0
    """How much lower the threshold for noise is at normal tails, which come with few bursts."""
    padding: float = 6
    """The threshold is raised by this over the number of blocks learnt."""
    first_cycle: float = 1.5
    """And by this factor, until the shortest cycle has come round."""
    tolerance: float = 1.8
    """The dispersion that is put down to the noise of its own estimate, in standard errors."""
    caution: float = 0.0
    """How much less a row is learnt while a sum is at its threshold, as a share below 1."""
    pattern_size: float = 1.0
    """How many times larger the sizes are for the pattern than for a slope."""
    surge_gain: float = 0.15
    surge_fit: float = 0.55
    surge_variance: float = 4
    """In a surge, a slope's strength has gained this much within a block, and it explains this
    share of the last few errors, whose variance is this many times the usual."""
    relearning: float = 4
    """What an alarm leaves of the reference's memory."""
    absence: float = 30
    """A series that has been away for longer is learnt again before it is tested."""
    ridge: float = 1.0
    """The forecast's weight is halved if it adds this share of the error's variance."""
    count_mean: float = 8
    """Whole numbers with a lower mean are tested as counts."""
    count_size: float = 0.6
    """The one size of change for counts, as the logarithm of a factor."""
    count_relief: float = 3.8
    """How much lower the threshold is for a fall in the level of counts, which says little."""
    stake: float = 0.5
    """The share of a panel's budget that goes to its series by their volume."""
    least_pool: float = 4
    """The fewest series that are also tested together."""
    tail_margin: float = 1.15
    """How much heavier a panel's far tail is taken to be than the part that has been measured."""
    pooled_scale: float = 0.25
    """The pooled test looks for changes of at least this share of the two sizes."""
    inflation: float = 0.25
    """What each recent alarm after the second adds to the threshold, as a share. The caps stay."""
    most_inflation: float = 2.5

    def as_floats(self) -> "Rule":
        """One set of types compiles once."""
        return Rule(*map(float, self))
