"""Finding the delays at which covariates act."""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.filters import filled, lagged, spread
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.stable.inputs import Encoding, Lines
from robustcast.forecasting.tuning import INPUTS


def with_delays(
    encodings: tuple[Encoding, ...],
    lines: list[Lines],
    errors: Floats,
    rhythm: Rhythm,
) -> list[Encoding]:
    """With the lags at which a covariate's surprises clearly go with a fit's errors.

    `errors` is (period, series), one period ahead.
    """
    longest = min(INPUTS.longest_delay[rhythm.pace] * rhythm.per_block, len(errors) // 5)
    errors, length = _standard(errors), len(errors) + longest
    spectrum, weights = np.fft.rfft(errors, length, 0), np.fft.rfft(errors**2, length, 0)
    bar = INPUTS.delay_bar + np.log10(len(encodings) or 1) / 2
    found = []
    for encoding, read in zip(encodings, lines, strict=True):
        if len(read.values) != 1 or longest < 1:
            found.append(encoding)
            continue
        line = np.where(read.unknown > 0, np.nan, read.values[0])
        surprises = _standard(line - encoding.memory * lagged(line, 1, np.nan))
        sums, squares = (
            np.fft.irfft(np.fft.rfft(part, length, 0).conj() * other, length, 0)[1 : longest + 1]
            for part, other in ((surprises, spectrum), (surprises**2, weights))
        )
        # Large errors beside large surprises may be an effect or a coincidence, so both count.
        variances = np.sqrt(squares.clip(1) * squares.mean(axis=0).clip(1))
        # Series that move together are not so many independent witnesses.
        alike = [
            np.sum(part.sum(axis=1) ** 2) / (np.sum(part**2) + 1e-9) for part in (surprises, errors)
        ]
        shared = 1 + max(alike[0] - 1, 0) * max(alike[1] - 1, 0) / max(errors.shape[1] - 1, 1)
        scores = np.abs(sums.sum(axis=1)) / np.sqrt(variances.sum(axis=1) * shared)
        alone = (np.abs(sums) / np.sqrt(variances)).max(axis=1) - np.log(errors.shape[1]) / 3
        scores = np.maximum(scores, alone)
        scores[[lag - 1 for lag in encoding.lags]] = 0
        best = np.argsort(-scores)[: INPUTS.delays_at_once]
        lags = {*encoding.lags, *(1 + best[scores[best] > bar]).tolist()}
        # Carry-over in the errors hides a lag whose neighbours both act.
        lags |= {lag + 1 for lag in lags if lag + 2 in lags}
        found.append(replace(encoding, lags=(*sorted(lags),)))
    return found


def _standard(values: Floats) -> Floats:
    means = np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    return filled((values - means) / (spread(values) + 1e-150), 0).clip(-6, 6)
