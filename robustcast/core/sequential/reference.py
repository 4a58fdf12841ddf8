"""The reference model: a slow regression, learnt row by row, whose errors are close to white.

    target = profile + slopes · inputs + weight × (what the forecast adds) + drift + AR(1) noise

The profile is a running mean plus one for each place in each cycle. It is taken out of every column
first, and so are the drift and the autocorrelation that `noise.py` estimates. The forecast's weight
has a ridge that never fades, so the forecast counts only as far as it explains what the rest
cannot. A forecaster that chases a break therefore does not hide it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel
from robustcast.core.sequential.noise import NOISE, learn_dependence, learn_scale, settle
from robustcast.core.sequential.rule import Rule
from robustcast.core.sequential.running import grown, learning_rate
from robustcast.core.sequential.whitening import whiten

MOST_INPUTS = 8
"""With more inputs than this, the reference leaves them all to the forecast."""
_MOMENTS = ("count", "fitted", "mean_square", "cross", "forecast_square")
_FIT = np.dtype(
    [("noise", NOISE), ("time", "i8"), ("came_round", "i8"), *((name, "f8") for name in _MOMENTS)]
)
# A working row: the two responses, the regressors, and then the signatures.
TARGET, FORECAST, PATTERN, INPUTS = range(4)


class RegressionRows(NamedTuple):
    """What a reference learns from. A NaN target leaves the row out."""

    values: Floats
    """(step, series, column): the target, the forecast, and then the inputs."""
    spreads: Floats
    """(step, series): the relative size of the noise."""
    times: Integers
    """(step,): consecutive steps differ by 1."""
    places: Integers
    """(step, cycle): the step's place in each cycle, the shortest cycle first."""
    lengths: Integers
    """(cycle,): the number of places. The first cycle has one, and holds the plain mean."""


class Reference(NamedTuple):
    """The state of one reference for each series, which is the first axis of every array."""

    fits: NDArray[np.void]
    profiles: Floats
    """(series, place, column), cycle after cycle: each place's mean, and then the mean of those."""
    visits: Floats
    grams: Floats
    """(series, column, column): running means of the whitened columns' products."""
    slopes: Floats
    """(series, column): the target's slope on each regressor."""
    last: Floats
    """(series, column): the last working row."""
    recent: Floats
    """(series, column): the recent mean of the working rows."""

    @classmethod
    def begin(cls) -> "Reference":
        return cls(np.zeros(0, _FIT), *(np.zeros(0) for _ in range(6)))

    def sized_for(self, rows: RegressionRows) -> "Reference":
        """The same state, with room for series and inputs that are new in `rows`."""
        (_, series, columns), places = rows.values.shape, int((rows.lengths + 1).sum())
        inputs = columns - 2
        fitted = INPUTS + (inputs if inputs <= MOST_INPUTS else 0)
        width = fitted + 2 + inputs
        shapes = (), (places, columns), (places,), (fitted, fitted), (fitted,), (width,), (width,)
        pairs: Any = zip(self, shapes, strict=True)
        return Reference(*(grown(part, (series, *shape)) for part, shape in pairs))


class Scratch(NamedTuple):
    """Working arrays, which `predict` fills for one row and `learn` then reads."""

    row: Floats
    """Deviations from the profile, then the signatures: 1, the pattern, and each centred input."""
    white: Floats
    slopes: Floats
    """(regressor, ·): after the regressors' own columns, the slopes of the two responses."""
    errors: Floats
    """The error, the same whitened, and the white errors of the target and the forecast alone."""
    left: Floats


class Uptake(NamedTuple):
    """How a row is learnt."""

    robust: bool
    """A large error counts for little, as under Student's t."""
    trust: float
    """Its weight, above 0 and up to 1, in all but the size of the noise."""
    leverage: float


@kernel
def scratch_for(reference: Reference) -> Scratch:
    width, regressors = reference.last.shape[1], reference.grams.shape[1] - PATTERN
    slopes = np.zeros((regressors, regressors + 3))
    return Scratch(
        np.zeros(width), np.zeros(width), slopes, np.zeros(4), np.zeros(reference.profiles.shape[2])
    )


@inner_kernel
def predict(
    reference: Reference, rows: RegressionRows, step: int, series: int, ridge: float, work: Scratch
) -> float:
    """Fill `work` for one row, and return its leverage. `ridge` shrinks the forecast's weight."""
    row, white, slopes, errors, _ = work
    fit, profiles, grams = reference.fits[series], reference.profiles, reference.grams
    fitted, scale, visits = grams.shape[1], 1 / rows.spreads[step, series], reference.visits
    count = fitted - PATTERN
    for one in range(count):
        for other in range(count):
            slopes[one, other] = grams[series, PATTERN + one, PATTERN + other]
        slopes[one, count] = grams[series, PATTERN + one, TARGET]
        slopes[one, count + 1] = grams[series, PATTERN + one, FORECAST]
    pattern = longest = 0.0
    for column in range(rows.values.shape[2]):
        value, cyclic, own, first = rows.values[step, series, column], 0.0, 0.0, 2
        if not visits[series, 0] and not np.isnan(value):
            profiles[series, 0, column] = value
        mean = profiles[series, 0, column]
        for cycle in range(1, len(rows.lengths)):
            place, centre = first + rows.places[step, cycle], first + rows.lengths[cycle]
            own = profiles[series, place, column] - profiles[series, centre, column]
            cyclic, mean, first = cyclic + own, mean + profiles[series, centre, column], centre + 1
        centred = cyclic if np.isnan(value) else value - mean
        # The pattern is the target's profile, less what the inputs' profiles explain.
        share = 1.0 * (column == TARGET)
        if column < PATTERN:
            row[column] = (centred - cyclic) * scale
        else:
            row[fitted + column] = centred * scale
            if fitted > INPUTS:
                row[column + 1], share = (
                    (centred - cyclic) * scale,
                    -reference.slopes[series, column + 1],
                )
        pattern, longest = pattern + share * cyclic, longest + share * own
    # As a regressor, the longest cycle's profile is shrunk as far as it is noise.
    row[PATTERN], row[fitted], row[fitted + 1] = longest * scale, scale, pattern * scale
    gap, fit.time = max(abs(rows.times[step] - fit.time), 1), rows.times[step]
    law, last, recent = fit.noise.law, reference.last[series], reference.recent[series]
    whiten(row, last, law.correlation, gap, white)
    # This is what `whiten` leaves of a constant.
    carry = law.correlation if gap == 1 else law.correlation**gap
    kept = (1 - carry) * np.sqrt((1 - law.correlation**2) / (1 - carry**2))
    for column in range(len(row)):
        white[column] -= kept * law.drift * recent[column]

    for one in range(count):
        slopes[one, count + 2] = white[PATTERN + one]
        # The ridge only has to tame a column that copies another, or has never moved before.
        slopes[one, one] += 1e-4 * slopes[one, one] + 1e-4 * white[PATTERN + one] ** 2 + 1e-200
    _solve(slopes)
    weight = fit.cross / (fit.forecast_square + ridge * fit.mean_square + 1e-300)
    weight = min(max(weight, 0.0), 1.0)
    error, leverage = row[TARGET] - weight * row[FORECAST], 0.0
    errors[2], errors[3] = white[TARGET], white[FORECAST]
    for one in range(count):
        error -= (slopes[one, count] - weight * slopes[one, count + 1]) * row[PATTERN + one]
        errors[2] -= slopes[one, count] * white[PATTERN + one]
        errors[3] -= slopes[one, count + 1] * white[PATTERN + one]
        leverage += slopes[one, count + 2] * white[PATTERN + one]
    errors[0], errors[1] = error, errors[2] - weight * errors[3]
    leverage /= 1 + fit.fitted
    if len(rows.lengths) > 1:
        leverage += 1 / max(visits[series, 2 + rows.places[step, 1]], 1.0)
    return float(leverage)


@inner_kernel
def learn(
    reference: Reference,
    rows: RegressionRows,
    step: int,
    series: int,
    rule: Rule,
    per_block: int,
    uptake: Uptake,
    work: Scratch,
) -> None:
    """Learn the row that `predict` left in `work`."""
    (row, white, slopes, errors, left), (robust, trust, leverage) = work, uptake
    fit, grams, recent = reference.fits[series], reference.grams, reference.recent[series]
    known = len(rows.lengths) == 1 or reference.visits[series, 2 + rows.places[step, 1]] > 0
    if known and not fit.came_round:
        # Until now, the errors were mostly the shape of the cycle.
        fit.came_round, fit.count, fit.fitted = 1, min(fit.count, 3), min(fit.fitted, 3)
        fit.noise.mean = fit.noise.last = fit.noise.wait = 0
        for column in range(len(row)):
            recent[column] = 0
    fit.count += 1
    # A row that the fit could not foresee at all has a boundless leverage, and says nothing.
    square, memory = errors[1] ** 2 / (1 + min(leverage, 3.0)), rule.memory * per_block
    # The first errors are mostly those of the fit itself, so they fade faster than in other means.
    rate, span = max(3.5 / (fit.count + 2.5), 1 / memory), rule.drift_span * per_block
    student = learn_scale(fit.noise, square, rate, fit.count)
    weight = trust * (min(student, 1.0) if robust else 1.0)
    fit.mean_square += rate * (weight / trust * square - fit.mean_square)
    fit.cross += rate * weight * (errors[2] * errors[3] - fit.cross)
    fit.forecast_square += rate * weight * (errors[3] ** 2 - fit.forecast_square)
    learn_dependence(fit.noise, errors[0], rate * weight, span / trust)
    for column in range(len(row)):
        recent[column] += trust * (row[column] - recent[column]) / span

    fit.fitted = min(fit.fitted + 1, 2 * memory)
    rate = learning_rate(fit.fitted, memory)
    for one in range(PATTERN, grams.shape[1]):
        for other in range(grams.shape[1]):
            product = weight * white[one] * white[other]
            grams[series, one, other] += rate * (product - grams[series, one, other])
        reference.slopes[series, one] = slopes[one - PATTERN, len(slopes)]
    for column in range(len(left)):
        left[column] = rows.values[step, series, column]
    _learn_profile(reference, rows, step, series, weight, memory, known, left)


@inner_kernel
def _learn_profile(
    reference: Reference,
    rows: RegressionRows,
    step: int,
    series: int,
    weight: float,
    memory: float,
    known: bool,
    left: Floats,
) -> None:
    """Share out the values in `left`. A place that is not yet `known` takes all that is new."""
    profiles, first, last = reference.profiles, 0, 0
    for cycle, length in enumerate(rows.lengths):
        last = first + rows.places[step, cycle]
        for column in range(len(left)):
            left[column] -= profiles[series, last, column]
        first += length + 1
    first = 0
    for cycle, length in enumerate(rows.lengths):
        place, centre = first + rows.places[step, cycle], first + length
        reference.visits[series, place] += 1
        # The longer of two cycles is at first shrunk towards the other.
        visits = reference.visits[series, place] + (cycle > 1)
        # A young place must be free to move far, or a peak would pass for an outlier for ever.
        rate = max(weight, 1 / visits) / min(visits, max(memory / length, 4.0))
        for column in range(len(left) if known or cycle == 1 else 0):
            if not np.isnan(left[column]):
                # The longest cycle must not cover for a shorter one's noise, or that would stay.
                covered = profiles[series, last, column] if cycle and place != last else 0.0
                move = rate * (left[column] + covered)
                profiles[series, place, column] += move
                profiles[series, centre, column] += move / length * (cycle > 0)
                left[column] -= move
        first = centre + 1


@kernel
def loosen(reference: Reference, series: int, steps: float) -> None:
    """Let all that a reference has learnt count as `steps` rows, so that it learns a change."""
    fit = reference.fits[series]
    profiles = reference.profiles[series]
    for place in range(2, len(profiles)):
        reference.visits[series, place] = min(reference.visits[series, place], 3.0)
        # The inputs' profiles are settled at the old slopes, which are about to change.
        for column in range(INPUTS, reference.slopes.shape[1]):
            for response in (TARGET, FORECAST):
                profiles[place, response] -= (
                    reference.slopes[series, column] * profiles[place, column - 1]
                )
            profiles[place, column - 1] = 0
    reference.visits[series, 0] = max(steps / 4, 2)
    fit.noise.wait = 0
    fit.fitted, fit.count = min(fit.fitted, 2 * steps), min(fit.count, 12 * steps)


@inner_kernel
def _solve(system: Floats) -> None:
    """Gauss-Jordan elimination in place: the columns after the square part become the solutions."""
    for pivot in range(len(system)):
        inverse = 1 / system[pivot, pivot]
        for column in range(pivot + 1, system.shape[1]):
            value = system[pivot, column] = system[pivot, column] * inverse
            for other in range(len(system)):
                if other != pivot:
                    system[other, column] -= system[other, pivot] * value


@kernel
def frozen_errors(
    reference: Reference, rows: RegressionRows, stop: int, rule: Rule, per_block: int
) -> tuple[Floats, Floats, Floats]:
    """Learn the steps before `stop`, and predict them all.

    Returns the working rows as (series, step, column) with the error, less its drift, last and NaN
    where there is no row; each series' autocorrelation; and its (series, input) slopes.
    """
    work, (steps, count, _) = scratch_for(reference), rows.values.shape
    found = np.full((count, steps, len(work.row) + 1), np.nan)
    correlations = np.zeros(count)
    for series in range(count):
        fit = reference.fits[series]
        for step in range(steps):
            if not np.isnan(rows.values[step, series, TARGET]):
                leverage = predict(reference, rows, step, series, rule.ridge, work)
                found[series, step, :-1] = work.row
                found[series, step, -1] = work.errors[0] - fit.noise.law.drift * fit.noise.mean
                if step < stop:
                    uptake = Uptake(True, 1.0, leverage)
                    learn(reference, rows, step, series, rule, per_block, uptake, work)
                    settle(fit.noise, fit.count, 0.0, rule)
        correlations[series] = fit.noise.law.correlation
    return found, correlations, reference.slopes[:, INPUTS:]
