"""Rival causes of a few large errors, weighed by marginal likelihood, where a block is one row.

Three or four rows fit any story, and stepwise regression then blames an input for a change of level
or of noise. Here each story pays for its freedom, and for any scatter beyond that of the rows
before. The errors are those of a fit without lags, frozen before the onset, which chases nothing.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.monitoring.moments import PAST, TARGET, RollingMoments
from robustcast.monitoring.rolling import WINDOW

# The blocks by which an onset may have been dated late.
_LEEWAY = 2
_MOST_SERIES = 16
# Prior standard deviations: of a change of level and of slope (per standard deviation of the input)
# in those of the noise, and of the share by which every effect changes along with the level.
_LEVEL, _SLOPE, _SHARE = 6.0, 3.0, 0.3
# The law of the variance since the onset, over that before: degrees of freedom, and scale.
_SAME_NOISE, _MORE_NOISE = (12.0, 1.2), (4.0, 6.0)
# Log prior odds. Noise leads, as `risk_high` can still become a break, and so does a test in alarm.
_FOR_NOISE, _FOR_ALARM, _FOR_SEVERAL = 1.5, 3.0, -3.0


class Cause(Enum):
    NOISE = auto()
    LEVEL = auto()
    SLOPE = auto()
    SLOPES = auto()
    SLIGHT = auto()
    """Too small to tell series by series: only their pooled rows can name it."""


@dataclass(frozen=True)
class Verdict:
    """For one slope, also its input, its change and its earlier value."""

    cause: Cause
    variable: int = 0
    slope: float = 0
    before: float = 0


@dataclass(frozen=True)
class _Story:
    cause: Cause
    spreads: Floats
    """The prior standard deviations for the level, each input, and the fitted value."""
    log_prior: float
    variable: int = 0


def likeliest_cause(
    moments: RollingMoments, length: int, season: Floats, evidence: Floats
) -> Verdict | None:
    """For the last `length` blocks. None if they have several rows, or too few came before.

    `evidence` is that of the sequential tests, for the level and then each input.
    """
    if moments.scatters.size:
        return None
    support = _FOR_ALARM * evidence.clip(0, 1) ** 4
    # The test of an input that has rested since the onset can only have seen the level.
    resting = np.append(True, ~moments.moves[:, WINDOW - length + 1 :].any(axis=(0, 1)))
    support[0], support[1:] = support[resting].max(), np.where(resting, 0, support)[1:]
    stories = _stories(support, moments.move_counts() > 0)
    if len(moments.means) > 1:
        stories.append(_Story(Cause.SLIGHT, _LEVEL / 8 * np.eye(len(support) + 1)[0], support[0]))
    weighed = [
        found
        for series in range(min(len(moments.means), _MOST_SERIES))
        if (found := _weigh(moments, series, length, season, stories))
    ]
    if not weighed:
        return None
    logs = sum(found[0] for found in weighed) + np.array([story.log_prior for story in stories])
    best = int(logs.argmax())
    story = stories[best]
    if story.cause is not Cause.SLOPE:
        return Verdict(story.cause)
    slopes = np.median([found[1][best] for found in weighed], axis=0)
    before = np.median([found[2] for found in weighed], axis=0)
    column = 1 + story.variable
    return Verdict(story.cause, story.variable, float(slopes[column]), float(before[column]))


def _stories(support: Floats, moving: Flags) -> list[_Story]:
    own = np.eye(len(support) + 1)
    level, movers = _LEVEL * own[0], np.flatnonzero(moving).tolist()
    stories = [
        _Story(Cause.NOISE, 0 * level, _FOR_NOISE),
        _Story(Cause.LEVEL, level, support[0]),
        _Story(Cause.LEVEL, level + _SHARE * own[-1], support[0]),
    ]
    for variable in movers:
        slope, prior = _SLOPE * own[1 + variable], support[1 + variable] - math.log(len(movers))
        # A slope also moves the level, unless its input is near zero.
        for moved in (level / 8, 2 * level):
            stories.append(_Story(Cause.SLOPE, slope + moved, prior, variable))
    if len(movers) > 1:
        stories.append(
            _Story(Cause.SLOPES, level + _SLOPE * own[1:-1][moving].sum(axis=0), _FOR_SEVERAL)
        )
    return stories


def _weigh(
    moments: RollingMoments, series: int, length: int, season: Floats, stories: list[_Story]
) -> tuple[Floats, Floats, Floats] | None:
    """Each story's log likelihood and changes of coefficient, and the coefficients before."""
    used = moments.counts[series] > 0
    means = moments.means[series, used].astype(float)
    design, target = np.hstack([means[:, :PAST], season.T[used]]), means[:, TARGET]
    cut = int(used[: WINDOW - length - _LEEWAY].sum())
    if cut < 2 * design.shape[1] + 4 or len(design) - cut < 3:
        return None
    moves = moments.moves[series, used]
    seen = moves[:cut].any(axis=0)
    if (moves[cut:].any(axis=0) & ~seen).any():
        return None
    # An input that stood still, less its profile, would pass for a trend.
    design[:, 1 + np.flatnonzero(~seen)] = 0
    scale = np.abs(design[:cut]).max(axis=0)
    scale[scale == 0] = np.inf
    fit = np.linalg.lstsq(design[:cut] / scale, target[:cut], 1e-6)[0] / scale
    errors = target - design @ fit
    rows = np.column_stack([means[:, :PAST], design @ fit, errors])
    memory = np.clip(errors[1:cut] @ errors[: cut - 1] / (errors[:cut] @ errors[:cut]), 0, 0.9)
    spread = design[:, 1 : 1 + len(seen)].std(axis=0)
    rows[1:] -= memory * rows[:-1]
    noise = math.sqrt((rows[1:cut, -1] ** 2).sum() / (cut - 1 - len(fit)))
    if not noise > 0:
        return None
    units = np.concatenate([[noise], noise / np.where(spread > 0, spread, np.inf), [1]])
    logs, changes = _tell(stories, rows[cut:, :-1] * units / noise, rows[cut:, -1] / noise)
    return logs, changes * units, fit


def _tell(stories: list[_Story], columns: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Each story's log likelihood over every onset, and its coefficients at the likeliest."""
    # By onset: the rows before it are ordinary, its own fits neither side, and the rest are told.
    lead = np.append(0, np.cumsum(_log_student(errors**2, 1, *_SAME_NOISE)))[:-3]
    lead += _log_student(errors[:-2] ** 2, 1, 1, _MORE_NOISE[1])
    joined = np.column_stack([columns, errors])[:0:-1]
    grams = np.cumsum(joined[:, :, None] * joined[:, None], axis=0)[:0:-1]
    counts = np.arange(len(errors) - 1, 1, -1, dtype=float)
    logs, changes = np.empty(len(stories)), np.zeros((len(stories), columns.shape[1]))
    for number, story in enumerate(stories):
        free = np.flatnonzero(story.spreads)
        prior = story.spreads[free]
        precision = grams[:, free[:, None], free] * np.outer(prior, prior) + np.eye(len(free))
        products = grams[:, free, -1] * prior
        fits = np.linalg.solve(precision, products[..., None])[..., 0]
        left = np.maximum(grams[:, -1, -1] - (fits * products).sum(axis=1), 0)
        law = _MORE_NOISE if story.cause is Cause.NOISE else _SAME_NOISE
        by_onset = lead + _log_student(left, counts, *law) - np.linalg.slogdet(precision)[1] / 2
        logs[number] = np.logaddexp.reduce(by_onset)
        changes[number, free] = fits[by_onset.argmax()] * prior
    return logs, changes


def _log_student(squares: Floats, rows: Floats | int, freedom: float, scale: float) -> Floats:
    """The log density of `rows` errors that share one unknown variance, less a constant a row."""
    half = (freedom + rows) / 2
    gammas = np.vectorize(math.lgamma)(half) - math.lgamma(freedom / 2)
    base = freedom * scale
    return np.asarray(gammas + freedom / 2 * math.log(base) - half * np.log(base + squares))
