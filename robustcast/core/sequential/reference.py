"""The reference model: a slow regression, learnt row by row, whose errors are close to white.

    target = profile + slopes · inputs + weight × (what the forecast adds) + AR(1) noise

The profile is a running mean plus one for each place in each cycle. It is taken out of every column
first. The forecast's weight has a ridge that never fades, so the forecast counts only as far as it
explains what the rest cannot. A forecaster that chases a break therefore does not hide it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel
from robustcast.core.sequential.cusum import FREEDOM
from robustcast.core.sequential.running import grown, learning_rate
from robustcast.core.sequential.whitening import (
    AUTOCORRELATION,
    autocorrelation,
    learn_autocorrelation,
    whiten,
)

MOST_INPUTS = 8
"""With more inputs than this, the reference leaves them all to the forecast."""
_MOMENTS = ("count", "fitted", "variance", "mean_square", "cross", "forecast_square")
_FIT = np.dtype([("noise", AUTOCORRELATION), ("time", "i8"), *((name, "f8") for name in _MOMENTS)])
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

    @classmethod
    def begin(cls) -> "Reference":
        return cls(np.zeros(0, _FIT), *(np.zeros(0) for _ in range(5)))

    def sized_for(self, rows: RegressionRows) -> "Reference":
        """The same state, with room for series and inputs that are new in `rows`."""
        (_, series, columns), places = rows.values.shape, int((rows.lengths + 1).sum())
        inputs = columns - 2
        fitted = INPUTS + (inputs if inputs <= MOST_INPUTS else 0)
        width = fitted + 2 + inputs
        shapes = (), (places, columns), (places,), (fitted, fitted), (fitted,), (width,)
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
    fitted, scale = grams.shape[1], 1 / rows.spreads[step, series]
    count = fitted - PATTERN
    for one in range(count):
        for other in range(count):
            slopes[one, other] = grams[series, PATTERN + one, PATTERN + other]
        slopes[one, count] = grams[series, PATTERN + one, TARGET]
        slopes[one, count + 1] = grams[series, PATTERN + one, FORECAST]
    pattern = longest = 0.0
    for column in range(rows.values.shape[2]):
        value, cyclic, own, first = rows.values[step, series, column], 0.0, 0.0, 2
        if not fit.count and not np.isnan(value):
            profiles[series, 0, column] = value
        for cycle in range(1, len(rows.lengths)):
            place, centre = first + rows.places[step, cycle], first + rows.lengths[cycle]
            own = profiles[series, place, column] - profiles[series, centre, column]
            cyclic, first = cyclic + own, centre + 1
        centred = cyclic if np.isnan(value) else value - profiles[series, 0, column]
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
    # Too little whitening leaves slow swings that pass for a change, and too much does no harm.
    correlation = min(autocorrelation(fit.noise) * (1 + 1 / np.sqrt(fit.count + 1)), 0.98)
    gap, fit.time = max(abs(rows.times[step] - fit.time), 1), rows.times[step]
    whiten(row, reference.last[series], correlation, gap, white)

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
    return float(leverage / (1 + fit.fitted))


@inner_kernel
def learn(
    reference: Reference,
    rows: RegressionRows,
    step: int,
    series: int,
    memory: float,
    robust: bool,
    work: Scratch,
) -> None:
    """Learn the row that `predict` left in `work`.

    `memory` is in steps. If `robust`, a large error counts for little, as under Student's t.
    """
    _, white, slopes, errors, left = work
    fit, profiles, grams = reference.fits[series], reference.profiles, reference.grams
    fit.count += 1
    square, rate = errors[1] ** 2, learning_rate(fit.count, memory)
    student = (FREEDOM + 1) / (FREEDOM + square / fit.variance) if fit.variance > 0 else 1.0
    fit.variance += rate * (student * square - fit.variance)
    weight = min(student, 1.0) if robust else 1.0
    fit.mean_square += rate * (weight * square - fit.mean_square)
    fit.cross += rate * weight * (errors[2] * errors[3] - fit.cross)
    fit.forecast_square += rate * weight * (errors[3] ** 2 - fit.forecast_square)
    learn_autocorrelation(fit.noise, errors[0], rate * weight)

    fit.fitted = min(fit.fitted + 1, 2 * memory)
    rate = learning_rate(fit.fitted, memory)
    for one in range(PATTERN, grams.shape[1]):
        for other in range(grams.shape[1]):
            product = weight * white[one] * white[other]
            grams[series, one, other] += rate * (product - grams[series, one, other])
        reference.slopes[series, one] = slopes[one - PATTERN, len(slopes)]
    first = 0
    for column in range(len(left)):
        left[column] = rows.values[step, series, column]
    for cycle, length in enumerate(rows.lengths):
        place, centre = first + rows.places[step, cycle], first + length
        reference.visits[series, place] += 1
        # The longer the cycle, the more its first visits are shrunk towards the shorter ones.
        visits = reference.visits[series, place] + cycle
        # Weights rise at first, and are then equal, so that a change is slow to be absorbed.
        span = max(memory / length, 4.0)
        rate = weight / min(max((visits + 1) / 2, visits - max(span / 20, 4.0)), span)
        for column in range(len(left)):
            if not np.isnan(left[column]):
                left[column] -= profiles[series, place, column] - profiles[series, centre, column]
                profiles[series, place, column] += rate * left[column]
                profiles[series, centre, column] += rate * left[column] / length * (cycle > 0)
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
    reference: Reference, rows: RegressionRows, stop: int, memory: float, ridge: float
) -> tuple[Floats, Floats, Floats]:
    """Learn the steps before `stop`, and predict them all.

    Returns the working rows as (series, step, column) with the error last and NaN where there is
    no row, each series' autocorrelation, and its (series, input) slopes.
    """
    work, (steps, count, _) = scratch_for(reference), rows.values.shape
    found = np.full((count, steps, len(work.row) + 1), np.nan)
    correlations = np.zeros(count)
    for series in range(count):
        for step in range(steps):
            if not np.isnan(rows.values[step, series, TARGET]):
                predict(reference, rows, step, series, ridge, work)
                found[series, step, :-1], found[series, step, -1] = work.row, work.errors[0]
                if step < stop:
                    learn(reference, rows, step, series, memory, True, work)
        correlations[series] = autocorrelation(reference.fits[series].noise)
    return found, correlations, reference.slopes[:, INPUTS:]
