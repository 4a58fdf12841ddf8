"""The cause of an alarm: competing hypotheses, weighed by their marginal likelihood.

The errors are those of a reference model that is frozen before the onset. Each hypothesis is a
regression of them on a few columns, from an unknown onset on. It pays for its freedom, and for any
noise beyond the usual. A cause is named only if it holds most of the probability.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.sequential.reference import (
    MOST_INPUTS,
    Reference,
    RegressionRows,
    frozen_errors,
)
from robustcast.core.sequential.running import mean
from robustcast.core.sequential.whitening import whitened
from robustcast.monitoring import tuning
from robustcast.monitoring.looks import ERROR, RISK, Timing
from robustcast.monitoring.report import Cause

_MOST_ONSETS = 40
# The noise's standard deviation over the usual, and its log prior when calm and when raised.
_NOISE = np.exp(np.r_[-1:1.5:0.25, 1.5:7:0.4])
_CALM = -((np.log(_NOISE) / 0.35) ** 2) / 2
_RAISED = np.where(_NOISE > 1.6, -1.0 * np.log(_NOISE), -np.inf)
_CALM, _RAISED = (prior - np.logaddexp.reduce(prior) for prior in (_CALM, _RAISED))
_EITHER = np.logaddexp(_CALM + np.log(0.9), _RAISED + np.log(0.1))


@dataclass(frozen=True)
class Suspect:
    cause: Cause | None
    """None stands for anything else, such as several changes at once."""
    variable: int = -1
    """The position of the input, for a slope."""


@dataclass(frozen=True)
class Verdict:
    suspects: dict[Suspect, float]
    """Each one's probability, given that something changed. The likeliest is first."""
    log_odds: float
    """For the likeliest, against no change."""
    onset: int
    """Its likeliest first look."""
    size: float
    """The root mean square of the fitted change, over that of the forecast's usual error."""
    missed: Floats
    """The share of the fitted change that the forecast missed, up to each look after a block."""
    slopes: tuple[float, float]
    """For a slope: its value before the onset, and its change, in the user's units."""
    profile: Floats
    """(2, place in the shortest cycle): the pattern before the onset, and the mean error since."""

    @property
    def certainty(self) -> float:
        return next(iter(self.suspects.values()))

    @property
    def cause(self) -> Cause | None:
        """The likeliest, if something has changed and the evidence singles it out."""
        sure = self.log_odds > 0 and self.certainty >= tuning.DIAGNOSIS.certainty
        return next(iter(self.suspects)).cause if sure else None


@dataclass(frozen=True)
class Frozen:
    """A reference model's view of some looks. Arrays are (series, look, ...), over the spread."""

    errors: Floats
    deviations: Floats
    """The target and then each fitted input, less its profile."""
    signatures: Floats
    """The level, the pattern, and each centred input."""
    correlations: Floats
    slopes: Floats

    @classmethod
    def fit(cls, rows: RegressionRows, stop: int) -> "Frozen":
        """Learn the looks before position `stop` only."""
        reference = Reference.begin().sized_for(rows)
        ridge, fitted = tuning.DIAGNOSIS.ridge, reference.grams.shape[1]
        found, correlations, slopes = frozen_errors(reference, rows, stop, 1e6, ridge)
        deviations = found[..., [0, *range(3, fitted)]]
        return cls(found[..., -1], deviations, found[..., fitted:-1], correlations, slopes)


def diagnose(
    timing: Timing, keys: Integers, values: NDArray[np.float32], age: int, latest: int
) -> Verdict | None:
    """Weigh the causes of a change about `age` looks ago, and not after the look `latest`.

    None with too little before it.
    """
    rows = timing.relation(keys, values)
    stop = max(len(keys) - age - max(3, timing.per_block // 4), len(keys) // 3)
    frozen = Frozen.fit(rows, stop)
    white = whitened(frozen.errors[..., None], rows.times, frozen.correlations)[..., 0]
    white[np.isnan(frozen.errors)] = np.nan
    noise = 1.3 * mean(np.abs(white[:, stop // 3 : stop]), axis=1)
    noise = np.maximum(noise, 1e-3 * mean(np.abs(white[:, stop:]), axis=1))
    usable = (
        (noise > 0)
        & np.isfinite(white[:, stop:]).any(axis=1)
        & (np.isfinite(white[:, :stop]).sum(axis=1) >= 6)
    )
    if not usable.any():
        return None
    noise[~usable] = np.nan
    # Series that move together say less than as many independent ones would.
    before = np.nan_to_num(white[:, stop // 3 : stop] / noise[:, None])
    overlap = max((before.sum(axis=0) ** 2).sum() / (before**2).sum(), 1.0) if before.any() else 1.0

    columns, hypotheses, units = _design(rows, frozen, stop, noise)
    filtered = whitened(columns, rows.times[stop - 1 :], frozen.correlations)[:, 1:]
    raw = np.where(np.isnan(columns[:, 1:, :1]), 0, columns[:, 1:])
    weights = _weights(filtered, timing.per_block)[..., None]
    tried = int((keys[stop:] <= latest).sum())
    onsets, grams, counts = _grams(raw * weights, filtered * weights, overlap, max(tried, 1))
    calm = _calm(grams[0, 0, 0] - grams[:, 0, 0], counts[0] - counts)
    suspects: dict[Suspect, float] = {}
    fits = []
    for suspect, log_prior, free in hypotheses:
        prior = {Cause.NOISE: _RAISED, Cause.LEVEL: _CALM, None: _RAISED}.get(
            suspect.cause, _EITHER
        )
        logs, coefficients = _regress(grams, counts, free, prior)
        logs += calm + log_prior - np.log(len(onsets))
        total, best = float(np.logaddexp.reduce(logs)), int(logs.argmax())
        suspects[suspect] = float(np.logaddexp(suspects.get(suspect, -np.inf), total))
        fits.append((total, suspect, free, int(onsets[best]), coefficients[best]))
    ranked = sorted(suspects, key=lambda suspect: -suspects[suspect])
    whole = np.logaddexp.reduce(list(suspects.values()))
    leader = ranked[0]
    # More noise has no shape, so the change is then measured by the best hypothesis that has one.
    shaped = [fit for fit in fits if fit[2] and leader in (fit[1], Suspect(Cause.NOISE))]
    _, _, free, onset, coefficients = max(shaped, key=lambda fit: fit[0])

    since = slice(stop + onset, None)
    change = raw[:, onset:, free] @ coefficients * noise[:, None] * rows.spreads.T[:, since]
    both = (
        np.dstack([values[ERROR][:, since], change])
        / (noise[:, None] * rows.spreads.T[:, since])[..., None]
    )
    errors, shape = whitened(both, rows.times[since], frozen.correlations).T
    power = np.nansum(shape**2, axis=1).cumsum()
    # Less its standard error, or chance would often make up a share of a short stretch.
    missed = np.nansum(errors * shape, axis=1).cumsum() / power - np.sqrt(overlap / power)
    slopes = 0.0, 0.0
    if leader.cause is Cause.SLOPE:
        slopes = _slopes(frozen, rows, leader.variable, since, units)
    return Verdict(
        suspects={suspect: float(np.exp(suspects[suspect] - whole)) for suspect in ranked},
        log_odds=suspects[leader] - float(_calm(grams[:1, 0, 0], counts[:1])[0]),
        onset=int(keys[stop + onset]),
        size=float(np.sqrt(mean(change**2) / mean(values[RISK][:, :stop]))),
        missed=missed[min(timing.per_block, len(missed)) - 1 :],
        slopes=slopes,
        profile=_profile(rows, frozen, since),
    )


def _design(
    rows: RegressionRows, frozen: Frozen, stop: int, noise: Floats
) -> tuple[Floats, list[tuple[Suspect, float, list[int]]], Floats]:
    """The errors and the columns that may explain them, from one look before `stop`.

    All are in units of each series' white `noise`, and a column is scaled by the prior standard
    deviation of its coefficient. Each hypothesis is a suspect, a log prior and its columns.
    """
    part = slice(stop - 1, None)
    errors = frozen.errors[:, part] / noise[:, None]
    level, pattern, *_ = np.moveaxis(frozen.signatures[:, part], 2, 0)
    size = max(2.5, float(np.sqrt(mean(errors[:, -max(errors.shape[1] // 2, 1) :] ** 2))))
    fitted = rows.values[part, :, 0].T * level / noise[:, None] - errors
    columns = [
        errors,
        size * level,
        0.3 * fitted,
        size * np.nan_to_num(pattern / np.sqrt(mean(pattern**2, axis=1))[:, None], posinf=0),
    ]
    hypotheses = [
        (Suspect(Cause.NOISE), 0.0, []),
        (Suspect(None), np.log(0.1), [1]),
        (Suspect(Cause.LEVEL), np.log(0.6), [1]),
        (Suspect(Cause.LEVEL), np.log(0.4), [2]),
    ]
    inputs = frozen.signatures[..., 2:]
    spreads = np.sqrt(mean(inputs[:, stop // 3 :] ** 2, axis=1))
    centred = np.nan_to_num(inputs[:, part] / spreads[:, None], posinf=0, neginf=0)
    closeness = np.nansum(centred * errors[..., None], axis=(0, 1)) ** 2 / (centred**2).sum(
        axis=(0, 1)
    )
    moving = np.flatnonzero(np.isfinite(closeness))
    # Of several inputs that are far out of their range at once, any would seem to explain it.
    wild = (
        inputs[:, part] ** 2
        > tuning.DIAGNOSIS.wild_input**2 * mean(inputs[:, :stop] ** 2, axis=1)[:, None]
    )
    confounded, slopes = wild.any(axis=1).sum(axis=1).mean() >= 3, []
    for variable in moving[np.argsort(-closeness[moving])][:MOST_INPUTS].tolist():
        # A slope turns about zero, or about some other value, and then moves the level as well.
        turned = rows.values[part, :, 2 + variable].T * level / spreads[:, variable, None]
        turned /= np.maximum(mean(turned**2, axis=1), 1)[:, None] ** 0.3
        columns += [size * centred[..., variable], size * np.nan_to_num(turned, posinf=0, neginf=0)]
        suspect, prior, own = (
            Suspect(None) if confounded else Suspect(Cause.SLOPE, variable),
            np.log(0.7 / len(moving)),
            len(columns) - 2,
        )
        hypotheses += [
            (suspect, prior, [own + 1]),
            (suspect, prior - 0.5, [own]),
            (suspect, prior - 1, [own, 1]),
        ]
        slopes.append(own)
    hypotheses.append((Suspect(None), np.log(0.05), [*slopes[1::-1], *slopes[2:], 1, 3]))
    if len(rows.lengths) > 1:
        places = rows.places[part, 1] == np.unique(rows.places[part, 1])[:, None, None]
        free = list(range(len(columns), len(columns) + len(places)))
        columns += list(size / 2 * (places - 1 / len(places)) * level)
        # A faint profile is mostly the noise of its own estimate, which later errors undo.
        clear = mean(pattern**2) > 0.5 * mean(frozen.errors[:, stop // 3 : stop] ** 2)
        shapes = [free, [3], [3, 1]] if clear else [free]
        hypotheses += [(Suspect(Cause.PATTERN), np.log(0.15), own) for own in shapes]
    return np.stack(columns, axis=-1), hypotheses, noise


def _weights(filtered: Floats, per_block: int) -> Floats:
    """(series, look): weights that even out wild rows and volatile days, where rows are many."""
    rows = filtered.reshape(-1, filtered.shape[-1])
    if len(rows) < 2 * rows.shape[1]:
        return np.ones(filtered.shape[:2])
    gram = rows.T @ rows
    fit = np.linalg.solve(gram[1:, 1:] + np.eye(len(gram) - 1), gram[1:, 0])
    squares = (filtered[..., 0] - filtered[..., 1:] @ fit) ** 2
    looks = np.arange(squares.shape[1])
    near = np.abs(looks - looks[:, None]) <= max(per_block // 2, 6)
    variances = (
        0.7 * squares @ near / near.sum(axis=0) + 0.2 * squares + 0.1 * squares.mean() + 1e-12
    )
    # The errors keep their overall size, which is what speaks for more noise.
    return np.asarray(np.sqrt(squares.sum() / (squares / variances + 1e-300).sum() / variances))


def _grams(
    raw: Floats, filtered: Floats, overlap: float, tried: int
) -> tuple[Integers, Floats, Floats]:
    """Each onset to try, and from there on the sums of products of the columns, and the rows."""
    counts = raw[..., 0].astype(bool).sum(axis=0) / overlap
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
    logs = _CALM - counts[:, None] * np.log(_NOISE) - squares[:, None] / (2 * _NOISE**2)
    return np.asarray(np.logaddexp.reduce(logs, axis=1))


def _regress(
    grams: Floats, counts: Floats, free: list[int], prior: Floats
) -> tuple[Floats, Floats]:
    """For each onset, the log marginal likelihood of a regression on `free`, and its coefficients.

    The coefficients are standard normal a priori, and the noise is one of `_NOISE`.
    """
    powers, axes = np.linalg.eigh(grams[:, free][:, :, free])
    powers, variances = powers.clip(0)[:, None], _NOISE[:, None] ** 2
    products = np.einsum("oij,oi->oj", axes, grams[:, 0, free])[:, None]
    shrunk = products / (powers + variances)
    left = grams[:, :1, 0] - (shrunk * products).sum(axis=2)
    logs = prior - counts[:, None] * np.log(_NOISE) - left / (2 * _NOISE**2)
    logs -= np.log1p(powers / variances).sum(axis=2) / 2
    likeliest = logs.argmax(axis=1)
    coefficients = np.einsum("oij,oj->oi", axes, shrunk[np.arange(len(logs)), likeliest])
    doubts = np.einsum("oij,oj->oi", axes**2, 1 / (1 + powers[:, 0] / variances[likeliest]))
    # A change of no size is no change: the prior is weighted by the first coefficient's square.
    moments = (coefficients**2 + doubts)[:, :1]
    return np.logaddexp.reduce(logs, axis=1) + np.log(2 * moments / (1 + moments)).sum(
        axis=1
    ), coefficients


def _slopes(
    frozen: Frozen, rows: RegressionRows, variable: int, since: slice, noise: Floats
) -> tuple[float, float]:
    """An input's slope before the onset and its change, by least squares beside the level."""
    errors, before = frozen.errors, np.nan
    if frozen.slopes.size:
        # Without the forecast, which may have learnt part of the change.
        errors = frozen.deviations[..., 0] - np.einsum(
            "sti,si->st", frozen.deviations[..., 1:], frozen.slopes
        )
        before = float(np.median(frozen.slopes[noise > 0, variable]))
    columns = np.dstack([errors, frozen.signatures[..., [2 + variable, 0]]])[:, since]
    white = whitened(columns, rows.times[since], frozen.correlations).reshape(-1, 3)
    return before, float(np.linalg.lstsq(white[:, 1:], white[:, 0])[0][0])


def _profile(rows: RegressionRows, frozen: Frozen, since: slice) -> Floats:
    places = rows.places[since, min(len(rows.lengths) - 1, 1)]
    both = (
        np.stack([frozen.signatures[:, since, 1], frozen.errors[:, since]])
        * rows.spreads.T[:, since]
    )
    return np.stack(
        [mean(both[..., places == place], axis=(1, 2)) for place in range(rows.lengths[:2].max())],
        axis=1,
    )
