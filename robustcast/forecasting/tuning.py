"""The forecaster's tuned constants, a record for each part.

Lengths are in blocks unless noted. docs/figures.md shows what each part buys.
"""

from dataclasses import dataclass, field

from robustcast.core.boosting import Growth


def _by_pace(*values: object) -> dict:  # type: ignore[type-arg]
    """For data by minutes, hours, days, weeks, months, quarters and years, in that order."""
    paces = "minutes", "hours", "days", "weeks", "months", "quarters", "years"
    table = dict(zip(paces, values, strict=True))
    return field(default_factory=lambda: table)


@dataclass(frozen=True)
class Schedule:
    epoch: dict[str, int] = _by_pace(64, 256, 128, 32, 16, 8, 8)
    """Powers of two, and under a year wherever calendar effects are learnt."""
    tree_epoch: int = 64
    warm_up: dict[str, int] = _by_pace(32, 112, 84, 52, 40, 28, 20)
    warm_up_horizons: int = 3
    window: dict[str, int] = _by_pace(384, 1100, 1100, 520, 480, 200, 100)
    rows_per_block: int = 2500
    """What a cohort's scored rows are held to, as far as the next two allow."""
    most_origins: int = 12
    least_targets: int = 12
    cohort_size: int = 1000
    rebuild_cells: int = 100_000
    least_sample: int = 80
    """The series whose older rows are learnt: as many as fill so many cells, and at least these."""
    log_cells: int = 200_000
    longest_log: int = 730
    """How much history a first load shows the monitor, beyond the present epoch."""


@dataclass(frozen=True)
class Kinds:
    blocks: int = 168
    zero_share: float = 0.25
    small_mean: float = 5
    regular_zeros: int = 3


@dataclass(frozen=True)
class Effects:
    years: float = 5.2
    threshold: float = 3
    """In standard errors, for a date that no calendar names. One more for a single series' own."""
    declared_threshold: float = 2
    feast_threshold: float = 1
    closed: float = 0.05
    """Below this factor a period is a closure, and says nothing about other periods."""
    stands_out: float = 6
    """In median distances from comparable blocks."""
    intraday_surge: float = 1.3


@dataclass(frozen=True)
class Doubts:
    blocks: int = 3
    """After so long, a run that may be a fault is believed."""
    shares: tuple[float, float] = (0.06, 0.2)
    """The chance given to the other reading, when it is unlikely and when it is less so."""
    forgotten: int = 28
    longest_closure: int = 56
    collapse: float = 0.4
    spike: float = 3
    surge: float = 1.5
    """Both in times the largest recent value: with no known cause, and under a rare flag."""
    one_off: float = 10
    """In median absolute changes from the year before."""
    least_count: float = 5
    """A count whose usual value is below this can be zero by chance."""
    closure_chance: float = 0.05
    empty_weeks: tuple[int, int] = (3, 26)
    """A time of the week is not forecast after so many weeks: all of a series', or the last."""
    retired: dict[str, int] = _by_pace(56, 56, 56, 13, 12, 4, 3)
    counter: int = 60
    """Periods. A series that has not fallen over so many changes is a counter."""


@dataclass(frozen=True)
class FeatureLimits:
    noise_blocks: int = 24
    spike_blocks: int = 7
    spike_limit: float = 2.5
    one_off_limit: float = 3
    least_limit: float = 6
    most_height: float = 50
    event_size: float = 4
    """An indicator's value, in noise: a declared event is expected to do so much."""


@dataclass(frozen=True)
class Regression:
    half_lives: tuple[float, ...] = (500, 30, 5)
    slow_half_lives: tuple[float, ...] = (200, 40, 10)
    priors: tuple[float, ...] = (0.4, 0.4, 0.2)
    own_ridge: float = 10
    medium_ridge: float = 30
    recent_ridge: float = 10
    own_fits_budget: float = 4e7
    """Operations a block."""
    rebuild_budget: float = 2e7
    """Rows times (columns + 100), for the blocks before the warm-up."""
    series_weights: tuple[float, float] = (0.2, 10)
    huber: float = 1.5
    huber_intraday: float = 1.8
    """In root mean squares. Within a day, large errors come in runs with a cause to be learnt."""
    round_blocks: dict[str, int] = _by_pace(32, 32, 16, 8, 4, 4, 4)
    wide: int = 100
    slow_every: int = 4


@dataclass(frozen=True)
class Search:
    gammas: tuple[float, ...] = (1.0, 0.0, 0.3, 3.0, 10.0, 100.0)
    factors: tuple[float, ...] = (1.0, 0.1, 10.0, 100.0)
    ridges: tuple[float, ...] = (3.0, 10.0, 1.0, 30.0, 3.0)
    """By `Group`, in observations."""
    most_droppable: int = 8
    margin: float = 0.02


@dataclass(frozen=True)
class Robust:
    gamma: float = 10
    priors: tuple[float, ...] = (0.4, 0.4)
    unusual: float = 0.25
    """Standard deviations beyond its range in training, from which an input is unusual."""
    blocks: int = 96
    recent_blocks: int = 12
    """ICP compares the last few blocks with the rest of those kept."""


@dataclass(frozen=True)
class Trees:
    least_rows: int = 6_000
    most_rows: int = 30_000
    prior: float = 3
    growth: Growth = field(default_factory=lambda: Growth(60, 6, 0.12, 50, 0.6, 0.25))


@dataclass(frozen=True)
class Smoothing:
    alphas: tuple[float, ...] = (0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
    trends: tuple[tuple[float, ...], ...] = (
        *((0, 1, share) for share in (0, 0.5, 1)),
        *((beta, damping, 1) for beta, damping in ((0.05, 0.98), (0.15, 0.9), (0.4, 0.8))),
    )
    """Each is beta, the damping, and the share of the history's slope that it starts with."""
    families: tuple[tuple[str, float, int], ...] = (
        ("smoothing", 4, 6),
        ("quick smoothing", 1.5, 0),
    )
    """Each is a name, the season's half-life in seasons, and how many periods further than the
    next its filters are also judged on."""
    loss_half_life: float = 50
    sharpness: float = 1.2
    window: dict[str, int] = _by_pace(0, 0, 140, 520, 180, 80, 50)
    refit_every: dict[str, int] = _by_pace(0, 0, 14, 8, 3, 1, 1)


@dataclass(frozen=True)
class Autoregression:
    window: dict[str, int] = _by_pace(42, 120, 450, 800, 0, 0, 0)
    most_rows: int = 3000
    refit_every: dict[str, int] = _by_pace(16, 16, 64, 16, 0, 0, 0)
    ridge: float = 150
    """In residual variances."""
    huber: float = 2.5
    least_rows: int = 5
    """For each coefficient."""


@dataclass(frozen=True)
class DayAhead:
    most_series: int = 12
    most_days: int = 3
    """Of horizon."""
    most_inputs: int = 8
    least_days: int = 60
    window: int = 520
    half_life: float = 300
    refit_every: int = 14
    ridge: float = 6
    input_size: float = 1.8
    weekday_size: float = 9
    asinh_width: float = 2.2


@dataclass(frozen=True)
class Pretrained:
    context: dict[str, int] = _by_pace(4096, 2048, 730, 1024, 512, 256, 128)
    """In periods."""
    scored_origins: int = 5
    """In a warm-up."""
    most_scored: int = 48
    """Series, each of whose covariates costs as much as another series."""
    most_inputs: int = 12
    least_history: int = 8
    levels: tuple[float, ...] = tuple(k / 20 for k in range(1, 20))


@dataclass(frozen=True)
class Sparse:
    half_lives: dict[str, tuple[float, ...]] = _by_pace(
        *[(1, 7, 28)] * 2, (7, 28, 100), (3, 10, 26), (3, 8, 20), (2, 5, 12), (1, 3, 8)
    )
    seasons: int = 26
    prior_events: float = 30
    order_gain: float = 1.5
    prior_dispersion: float = 3
    """Periods' worth of belief in what the history says of a series' zeros and variance."""


@dataclass(frozen=True)
class Combining:
    half_life: dict[str, float] = _by_pace(45, 45, 60, 26, 24, 24, 24)
    young_share: float = 0.35
    """The half-life is at most this share of the stream's age, as young models err differently."""
    softness: float = 0.15
    """Between absolute loss, at 0, and squared loss, at 1."""
    wild: float = 4
    """A row counts for at most so many usual ones."""
    blend_prior: float = 3
    """That of the other candidates' blend, beside each guest's."""
    gain_half_life: float = 15
    gain_caution: float = 0.2
    """For how much the guests lower the error. The caution is in blocks' worth of naive errors."""
    group_evidence: float = 3
    ridge: float = 0.03
    series_caution: float = 5
    group_caution: float = 1
    """Blocks' worth of belief in the group's weights, and in the prior ones."""


@dataclass(frozen=True)
class Calibrating:
    slow: float = 40
    fast: float = 4
    slot: float = 60
    pooled: float = 120
    """Half-lives: of each series' errors by step, lately and by slot; and of all that is pooled."""
    series_caution: float = 2
    ridge: float = 3
    skew_ridge: float = 40
    independence: float = 0.6
    """The power of its number of rows that a block counts for."""
    novelty: float = 0.1
    wild_block: float = 3.5
    most_ratio: float = 6
    shape_caution: float = 15
    tails: float = 4
    """The degrees of freedom of the errors' shape, before there is evidence."""
    most_times_largest: float = 4
    attenuation: tuple[float, float] = (0.95, 0.75)
    """How much of the correlation of normal scores shows in errors: usually, and if sparse."""


@dataclass(frozen=True)
class ColdStart:
    young: dict[str, int] = _by_pace(4, 4, 14, 8, 6, 4, 3)
    """A series passes to the ordinary forecast over so many blocks of its own."""
    refit_every: dict[str, int] = _by_pace(128, 128, 64, 16, 8, 4, 2)
    most_cells: int = 200_000
    least_donors: int = 12
    most_rows: int = 16_000
    folds: int = 6
    gammas: tuple[float, ...] = (0, 0.3, 1, 3, 10, 30, 100)
    subset_gammas: tuple[float, ...] = (0.3, 1, 10)
    most_droppable: int = 12
    most_invariant_sets: int = 4
    temperatures: tuple[float, float] = (0.02, 0.25)
    """A fit whose log risk is so much above the best one's has 1/e of its weight: on other series,
    and on later spans, which say less about the spans to come."""
    plain_handicap: float = 1.5
    """In temperatures. Roots keep forecasts of a positive target sound far from the data."""
    drift: float = 2
    ridge: float = 3
    most_labels: int = 30
    daily_waves: int = 6
    launch_blocks: tuple[float, ...] = (1.5, 6, 24)
    least_tree_rows: int = 600
    growth: Growth = field(default_factory=lambda: Growth(60, 5, 0.12, 40, 0.5, 0.5))
    damping: float = 0.6
    novelty: float = 0.15


@dataclass(frozen=True)
class Reconciling:
    own_share: float = 0.7
    """Of a total's own forecast, beside the sum of its members'."""
    most_cold: float = 0.05
    """That share falls to none as cold starts grow to so much of the total."""


SCHEDULE, KINDS, EFFECTS, DOUBTS, FEATURES = (
    Schedule(),
    Kinds(),
    Effects(),
    Doubts(),
    FeatureLimits(),
)
REGRESSION, SEARCH, ROBUST, TREES = Regression(), Search(), Robust(), Trees()
SMOOTHING, AUTOREGRESSION, DAY_AHEAD, SPARSE = Smoothing(), Autoregression(), DayAhead(), Sparse()
COMBINING, CALIBRATING, RECONCILING = Combining(), Calibrating(), Reconciling()
COLD_START, PRETRAINED = ColdStart(), Pretrained()
