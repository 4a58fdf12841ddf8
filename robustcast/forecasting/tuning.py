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
    round: dict[str, int] = _by_pace(64, 256, 32, 8, 4, 2, 2)
    warm_up: dict[str, int] = _by_pace(32, 112, 84, 52, 40, 28, 20)
    warm_up_horizons: int = 3
    window: dict[str, int] = _by_pace(384, 1120, 1500, 520, 480, 200, 100)
    young: dict[str, int] = _by_pace(4, 4, 14, 8, 6, 4, 3)
    retired: dict[str, int] = _by_pace(56, 56, 56, 13, 12, 4, 3)
    rows_per_block: int = 2500
    """What a cohort's scored rows are held to, as far as the next two allow."""
    most_per_band: int = 5
    least_targets: int = 12
    first_weight: float = 0.5
    band_weight: float = 0.7
    news: float = 0.3
    cohort_size: int = 1000
    small_cells: int = 150_000
    """A stream with no more cells in its window is refitted often, and richly."""
    log_cells: int = 200_000
    longest_log: int = 730
    """How much history a first load shows the monitor, beyond the present epoch."""


@dataclass(frozen=True)
class Kinds:
    blocks: int = 168
    zero_share: float = 0.2
    small_mean: float = 5
    regular_zeros: int = 2


@dataclass(frozen=True)
class StableFit:
    passes: int = 3
    updates: int = 6
    half_life: dict[str, float] = _by_pace(120, 730, 730, 156, 120, 60, 40)
    level_half_lives: tuple[float, ...] = (150, 20, 5, 1.5)
    usual_blocks: dict[str, float] = _by_pace(32, 64, 64, 26, 12, 8, 5)
    scepticism: tuple[float, float] = (0.3, 2.0)
    link_votes: tuple[float, ...] = (3, 1, 1)
    first_overlap: float = 0.3
    wild: float = 6
    huber: float = 2.5
    few_covariates: int = 12
    most_strong: int = 2
    strong: float = 0.7
    rows_for_strong: int = 500
    least_years: float = 0.95
    """The history from which a series shows a yearly season of its own."""
    season_doubt: float = 0.07
    sign_bar: float = 3
    choices: float = 1.7
    shape: float = 0.1
    """An effect's interval is so much wider, since its link, curve and delay were chosen on the
    same data; and allows for this share of it, since none of them is exact."""
    unseen_effect: float = 0.3
    least_factor: float = 0.01
    sample_cells: int = 50_000
    least_sample: int = 32
    most_correlations: int = 200_000


@dataclass(frozen=True)
class Inputs:
    knots: tuple[float, ...] = (0.15, 0.4, 0.6, 0.85)
    within_day: tuple[float, ...] = (0.1, 0.7)
    slow: tuple[float, ...] = (1, 4)
    most_labels: int = 12
    rare: float = 0.1
    level_blocks: float = 14
    longest_delay: dict[str, int] = _by_pace(3, 3, 28, 13, 12, 6, 3)
    delay_bar: float = 3.6
    delays_at_once: int = 5


@dataclass(frozen=True)
class Gamma:
    options: tuple[float, ...] = (0, 0.1, 1, 3, 10)
    parts: int = 3
    lead: dict[str, int] = _by_pace(1, 2, 7, 6, 6, 4, 3)
    least_spans: int = 12
    caution: float = 2
    most_labels: int = 30


@dataclass(frozen=True)
class OccasionLimits:
    bar: float = 3
    declared_bar: float = 2
    once: float = 0.8
    level_blocks: float = 3
    odd: float = 2.5
    least_blocks: int = 53


@dataclass(frozen=True)
class ClosureLimits:
    weeks: tuple[int, int] = (4, 52)
    chance: float = 0.002
    declared_chance: float = 0.05
    empty_weeks: tuple[int, int] = (3, 26)
    """A time of the week is not forecast after so many weeks: all of a series', or the last."""


@dataclass(frozen=True)
class RegimeRates:
    far: float = 5.5
    far_intraday: float = 14
    wary: float = 1.5
    tail: float = 2.2
    sparse_tail: float = 1.0
    """The odds that a run lasts grow with its length to the power of its tail."""
    settled: float = 200
    """The odds from which a step is no longer expected to end."""
    stray: float = 0.003
    """The chance that an outlier lands on the level before a step."""
    lasting: float = 0.13
    opening: float = 1e-3
    take_off: float = 3
    """How many times its earlier sales, in all and in a period, begin a sparse series anew."""
    closing: float = 0.003
    stays_closed: float = 0.8
    """The chance that a closure outlasts the date at which it ended last year."""
    sticking: float = 1e-4
    least_count: float = 8
    scale_blocks: float = 40


@dataclass(frozen=True)
class ChangeLimits:
    pattern_bar: float = 4
    """In mean departures from the level."""
    effect_rows: float = 20
    effect_blocks: float = 5
    """The half-life is the longer of those two."""
    effect_bar: float = 3
    effect_share: float = 0.25
    slight: float = 0.01
    sudden_moves: tuple[int, ...] = (6, 12, 24)
    sudden_bar: float = 8
    """A log-likelihood ratio."""


@dataclass(frozen=True)
class Trend:
    wanders: tuple[float, ...] = (0, 0.01, 0.06, 0.3, 2, 30)
    dampings: tuple[float, ...] = (0.98, 0.93, 0.8)
    bends: tuple[tuple[float, float], ...] = ((0, 1e-5), (0, 1e-3), (0, 0.03), (1, 0.1), (10, 10))
    departures: tuple[tuple[float, float], ...] = (
        (0.5, 3),
        (0.8, 0.3),
        (0.8, 10),
        (0.93, 1),
        (0.93, 30),
    )
    first_slope: float = 3
    slope_prior: float = 1.0
    bend_prior: float = -0.5
    against_logs: float = 0.5
    half_life: float = 120
    sharpness: float = 0.8
    least_share: float = 0.02
    prior: float = 1
    prior_blocks: float = 20
    most_prior: float = 100
    rival_share: float = 0.5


@dataclass(frozen=True)
class FeatureLimits:
    noise_blocks: int = 24
    spike_blocks: int = 7
    spike_limit: float = 2.5
    one_off_limit: float = 3
    least_limit: float = 6
    most_height: float = 50
    ridges: tuple[float, ...] = (3.0, 10.0, 30.0, 3.0, 1.0)
    """By `Group`, in observations."""
    series_weights: tuple[float, float] = (0.5, 2)


@dataclass(frozen=True)
class Regression:
    half_life: tuple[float, float] = (500, 200)
    quick_half_lives: tuple[tuple[float, float], ...] = ((30, 4), (40, 10))
    quick_ridges: tuple[float, float] = (60, 15)
    priors: tuple[float, ...] = (0.4, 0.4, 0.2)
    steadying: float = 2e-3
    own_ridge: float = 10
    most_own_fits: int = 64
    furthest: dict[str, int] = _by_pace(7, 14, 56, 31, 31, 12, 8)
    solve_every: dict[str, int] = _by_pace(4, 8, 8, 4, 2, 1, 1)
    rebuild_cells: int = 100_000
    least_sample: int = 80
    """The series whose older rows are learnt: as many as fill so many cells, and at least these."""
    rebuild_rows: int = 100_000
    freezing_cells: int = 10_000
    huber: tuple[float, float] = (1.5, 1.8)
    """In root mean squares. Within a day, large errors come in runs with a cause to be learnt."""


@dataclass(frozen=True)
class Trees:
    least_cells: int = 3_000
    most_rows: int = 30_000
    prior: float = 2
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
    season_bar: float = 2
    """A season needs so many times the variance that noise alone would give it."""
    window: dict[str, int] = _by_pace(0, 0, 140, 520, 180, 80, 50)
    refit_every: dict[str, int] = _by_pace(0, 0, 14, 8, 3, 1, 1)


@dataclass(frozen=True)
class Autoregression:
    window: dict[str, int] = _by_pace(42, 120, 450, 800, 0, 0, 0)
    most_rows: int = 3000
    ridge: float = 150
    """In residual variances."""
    huber: float = 2.5
    least_rows: int = 5
    """For each coefficient."""


@dataclass(frozen=True)
class DayAhead:
    most_series: int = 12
    least_days: int = 60
    window: int = 520
    half_life: float = 300
    refit_every: int = 14
    ridge: float = 6
    input_size: float = 1.8
    weekday_size: float = 9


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
    levels: tuple[float, ...] = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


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
    knot_ratio: float = 6.0
    fresh_prior: float = 0.5
    young_share: float = 0.35
    """The half-life is at most this share of the stream's age, as young models err differently."""
    overlap: float = 0.7
    """A forecast's error counts for one over its distance in blocks, to this power."""
    softness: float = 0.15
    """Between absolute loss, at 0, and squared loss, at 1."""
    wild: float = 4
    """A row counts for at most so many usual ones."""
    blend_prior: float = 3
    """That of the other candidates' blend, beside each guest's."""
    gain_half_life: float = 15
    gain_caution: float = 0.2
    """For how much the guests lower the error. The caution is in blocks' worth of naive errors."""
    group_evidence: float = 1
    ridge: float = 0.03
    series_caution: float = 5
    group_caution: float = 1
    """Blocks' worth of belief in the group's weights, and in the prior ones."""


@dataclass(frozen=True)
class Calibrating:
    slow: float = 40
    fast: float = 4
    pooled: float = 120
    """Half-lives: of each series' errors by step, lately and by slot; and of all that is pooled."""
    series_caution: float = 2
    ridge: float = 3
    skew_ridge: float = 40
    independence: float = 0.6
    """The power of its number of rows that a block counts for."""
    wild_block: float = 3.5
    most_ratio: float = 6
    shape_caution: float = 15
    spans: float = 8
    """So many forecasts that do not overlap earn half of their correction."""
    short: float = 16
    """In periods."""
    tails: float = 5.5
    """The degrees of freedom of the errors' shape, before there is evidence."""
    widest_tails: float = 2
    """How far the errors' quantiles may lie out, over those of that shape."""
    corrections: tuple[float, float] = (-2.5, 1.5)
    unknown_noise: float = 0.25
    counter: int = 60
    attenuation: tuple[float, float] = (0.95, 0.75)
    """How much of the correlation of normal scores shows in errors: usually, and if sparse."""


@dataclass(frozen=True)
class Reconciling:
    wild: float = 4
    """A member's error counts for at most so many of its standard deviations."""
    shock: float = 8
    least_members: int = 16
    """A total with fewer has no forecast of its own."""
    many: float = 30
    """The number of like members at which forward errors can easily earn that the whole weight."""
    prior_correlation: float = 0.2
    caution: float = 15
    """Blocks' worth of belief that a total's members err together as in the rest of its level."""
    least_variance: float = 0.4
    """A total's, as a share of that of independent members."""
    most_unsettled: float = 0.05
    """A total's own forecast loses its weight as late and new members grow to this share of it."""
    widest_gap: float = 2.5
    silence: int = 3
    """Periods, after which a member with a successor is taken to have ended."""


SCHEDULE, KINDS, FEATURES, REGIMES = Schedule(), Kinds(), FeatureLimits(), RegimeRates()
CHANGES = ChangeLimits()
STABLE, INPUTS, GAMMA, OCCASIONS, CLOSURES = (
    StableFit(),
    Inputs(),
    Gamma(),
    OccasionLimits(),
    ClosureLimits(),
)
REGRESSION, TREES, TREND, PRETRAINED = Regression(), Trees(), Trend(), Pretrained()
SMOOTHING, AUTOREGRESSION, SPARSE, DAY_AHEAD = Smoothing(), Autoregression(), Sparse(), DayAhead()
COMBINING, CALIBRATING, RECONCILING = Combining(), Calibrating(), Reconciling()
