"""The cause of an alarm: which hypothesis, from an unknown onset on, best explains the errors.

A cause is named only if it holds most of the probability.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.sequential.reference import RegressionRows
from robustcast.core.sequential.running import mean
from robustcast.monitoring import tuning
from robustcast.monitoring.diagnosis.frozen import Frozen
from robustcast.monitoring.diagnosis.hypotheses import CALM, NOISE, Suspect, hypotheses_for, regress
from robustcast.monitoring.looks import ACTUAL, ERROR, RISK, Timing
from robustcast.monitoring.report import Cause

_MOST_ONSETS = 40


@dataclass(frozen=True)
class Verdict:
    suspects: dict[Suspect, float]
    """Each one's probability, given that something changed. The likeliest is first."""
    log_odds: float
    """For the likeliest, against no change."""
    onset: int
    """Its likeliest first look."""
    size: float
    """The root mean square of the fitted change, over the `_yardstick`."""
    missed: float
    """The share of the fitted change that the forecast has missed, less its standard error."""
    surprise: float
    """By how many standard errors that share was ever above what may pass as foreseen."""
    of_forecast: bool
    """It is the forecast that has changed, and not the target."""
    frozen: Frozen
    """The reference of whichever has changed."""
    first: int
    """The onset's position among the looks of `frozen`."""

    @property
    def certainty(self) -> float:
        return next(iter(self.suspects.values()))

    @property
    def cause(self) -> Cause | None:
        """The likeliest, if something has changed and the evidence singles it out."""
        sure = self.log_odds > 0 and self.certainty >= tuning.DIAGNOSIS.certainty
        return next(iter(self.suspects)).cause if sure else None


def diagnose(
    timing: Timing,
    keys: Integers,
    values: NDArray[np.float32],
    rows: RegressionRows,
    age: int,
    latest: int,
) -> Verdict | None:
    """Weigh the causes of a change in `rows`, about `age` looks ago and not after look `latest`.

    `values` are the columns of the looks `keys`, and `rows` are made from them. None with too
    little before or after the onset.
    """
    stop = max(len(keys) - age - max(3, timing.per_block // 4), len(keys) // 3, 1)
    frozen = Frozen.fit(rows, stop, timing.per_block)
    white = frozen.whitened(frozen.errors[..., None])[..., 0] + 0 * frozen.errors
    before, after = (
        mean(np.abs(white[:, part]), axis=1) for part in (frozen.settled, slice(stop, None))
    )
    usable = (after > 0) & (np.isfinite(white[:, frozen.settled]).sum(axis=1) >= 6)
    if not usable.any():
        return None
    noise = np.where(usable, np.maximum(1.3 * before, 1e-3 * after), np.nan)
    # Series that move together say less than as many independent ones would.
    past = np.nan_to_num(white[:, frozen.settled] / noise[:, None])
    overlap = np.fmax((past.sum(axis=0) ** 2).sum() / (past**2).sum(), 1.0)

    columns, hypotheses = hypotheses_for(frozen, noise)
    filtered = frozen.whitened(columns, stop - 1)[:, 1:]
    raw = np.where(np.isnan(columns[:, 1:, :1]), 0, columns[:, 1:])
    weights, tried = _weights(filtered, timing.per_block), int((keys[stop:] <= latest).sum())
    onsets, grams, counts = _grams(raw * weights, filtered * weights, overlap, tried)
    calm = _calm(grams[0, 0, 0] - grams[:, 0, 0], counts[0] - counts) - np.log(len(onsets))
    totals, fits = dict[Suspect, float](), []
    for each in hypotheses:
        logs, coefficients = regress(grams, counts, each.columns, each.noise)
        logs += calm + np.log(each.prior)
        total, best = float(np.logaddexp.reduce(logs)), int(logs.argmax())
        totals[each.suspect] = float(np.logaddexp(totals.get(each.suspect, -np.inf), total))
        fits.append((total, each, int(onsets[best]), coefficients[best]))
    ranked, whole = (
        sorted(totals, key=lambda one: -totals[one]),
        np.logaddexp.reduce([*totals.values()]),
    )
    # More noise has no shape, so the change is then measured by the best hypothesis that has one.
    shaped = (
        fit
        for fit in fits
        if fit[1].columns and ranked[0] in (fit[1].suspect, Suspect(Cause.NOISE))
    )
    _, chosen, onset, coefficients = max(shaped, key=lambda fit: fit[0])

    first = stop + onset
    change, unit = (
        raw[:, onset:, chosen.columns] @ coefficients,
        noise[:, None] * frozen.rows.spreads.T[:, first:],
    )
    own = timing.column(keys, values, values[ACTUAL] - values[ERROR])
    forecast = Frozen.fit(own, stop, timing.per_block)
    missed, doubts = _shares(frozen, values[ERROR] / rows.spreads.T, noise, change, overlap)
    followed, margins = _shares(frozen, forecast.errors, noise, change, overlap)
    # The errors are the target's move less the forecast's, so a move against them is their cause.
    of_forecast = followed[-1] < -max(0.5, 3 * margins[-1])
    return Verdict(
        suspects={suspect: float(np.exp(totals[suspect] - whole)) for suspect in ranked},
        log_odds=totals[ranked[0]] - float(_calm(grams[:1, 0, 0], counts[:1])[0]),
        onset=int(keys[first]),
        size=float(np.sqrt(mean((change * unit) ** 2)) / _yardstick(values[..., :stop])),
        missed=float(missed[-1] - doubts[-1]),
        surprise=float(np.fmax.reduce((missed - tuning.DIAGNOSIS.foreseen) / doubts)),
        of_forecast=bool(of_forecast),
        frozen=forecast if of_forecast else frozen,
        first=first,
    )


def _shares(
    frozen: Frozen, values: Floats, noise: Floats, change: Floats, overlap: float
) -> tuple[Floats, Floats]:
    """How much of a change shows in (series, look) values, and the standard error of that share.

    Both are given up to each look of the `change`, which is in units of each series' `noise`.
    """
    values, first = values / noise[:, None] + 0 * frozen.errors, values.shape[1] - change.shape[1]
    usual = frozen.whitened(values[..., None])[:, frozen.settled]
    white, shape = frozen.whitened(np.dstack([values[:, first:], change]), first).T
    power = (shape**2).sum(axis=1).cumsum()
    variance = (usual**2).sum() / np.isfinite(values[:, frozen.settled]).sum()
    return (white * shape).sum(axis=1).cumsum() / power, np.sqrt(overlap * variance / power)


def _yardstick(values: NDArray[np.float32]) -> Floats:
    """The forecast's usual error, or half the level of a series that is never negative, if less.

    Sparse counts can halve, and still move by less than their usual error.
    """
    level = np.inf if (values[ACTUAL] < 0).any() else mean(values[ACTUAL])
    return np.asarray(np.minimum(np.sqrt(mean(values[RISK])), level / 2))


def _weights(filtered: Floats, per_block: int) -> Floats:
    """(series, look, 1): weights that even out wild rows and volatile days, where rows are many."""
    rows = filtered.reshape(-1, filtered.shape[-1])
    if len(rows) < 2 * rows.shape[1]:
        return np.ones((1, 1, 1))
    gram = rows.T @ rows
    ridge = np.diag(1 + 1e-9 * gram.diagonal()[1:])
    fit = np.linalg.solve(gram[1:, 1:] + ridge, gram[1:, 0])
    squares = (filtered[..., 0] - filtered[..., 1:] @ fit) ** 2
    looks = np.arange(squares.shape[1])
    near = np.abs(looks - looks[:, None]) <= max(per_block // 2, 6)
    variances = (
        0.7 * squares @ near / near.sum(axis=0) + 0.2 * squares + 0.1 * squares.mean() + 1e-12
    )
    # The errors keep their overall size, which is what speaks for more noise.
    return np.asarray(np.sqrt(squares.sum() / (squares / variances + 1e-300).sum() / variances))[
        ..., None
    ]


def _grams(
    raw: Floats, filtered: Floats, overlap: float, tried: int
) -> tuple[Integers, Floats, Floats]:
    """Each onset to try, and from there on the sums of products of the columns, and the rows."""
    counts = raw.any(axis=2).sum(axis=0) / overlap
    onsets = np.flatnonzero(counts)
    onsets = onsets[onsets <= max(tried - 1, onsets[0])]
    onsets = onsets[:: -(-len(onsets) // _MOST_ONSETS)]
    by_look = filtered.transpose(1, 0, 2)
    # Nothing of a change is in the row before its onset, so its first row is not filtered.
    first = np.concatenate([filtered[:, onsets, :1], raw[:, onsets, 1:]], axis=2).transpose(1, 0, 2)
    products = by_look.mT @ by_look
    grams = products[::-1].cumsum(axis=0)[::-1][onsets] - products[onsets] + first.mT @ first
    return onsets, grams / overlap, counts[::-1].cumsum()[::-1][onsets]


def _calm(squares: Floats, counts: Floats) -> Floats:
    """The log likelihood of errors with these sums of squares, if nothing has changed."""
    logs = CALM - counts[:, None] * np.log(NOISE) - squares[:, None] / (2 * NOISE**2)
    return np.asarray(np.logaddexp.reduce(logs, axis=1))
