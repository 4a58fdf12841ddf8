"""The hypotheses that compete to explain a change, and their marginal likelihoods.

Each is a regression of the errors on a few columns, with a prior for the size of the noise. It pays
for its freedom, and for any noise beyond the usual.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.sequential.reference import MOST_INPUTS
from robustcast.core.sequential.running import mean
from robustcast.monitoring import tuning
from robustcast.monitoring.diagnosis.frozen import Frozen
from robustcast.monitoring.report import Cause

NOISE = np.exp(np.r_[-1:1.5:0.25, 1.5:7:0.4])
"""The noise's standard deviation over the usual. Each prior below gives their log probabilities."""
CALM, _RAISED = (
    prior - np.logaddexp.reduce(prior)
    for prior in (
        -((np.log(NOISE) / 0.35) ** 2) / 2,
        np.where(NOISE > 1.6, -np.log(NOISE), -np.inf),
    )
)
_EITHER = np.logaddexp(CALM + np.log(0.9), _RAISED + np.log(0.1))
_LEVEL, _SCALE, _PATTERN = 1, 2, 3


@dataclass(frozen=True)
class Suspect:
    cause: Cause | None
    """None stands for anything else, such as several changes at once."""
    variable: int = -1
    """The position of the input, for a slope."""


@dataclass(frozen=True)
class Hypothesis:
    suspect: Suspect
    prior: float
    """Its weight beside more noise, which has 1."""
    noise: Floats
    columns: list[int]
    """The first is what sets it apart from simpler ones."""


def hypotheses_for(frozen: Frozen, noise: Floats) -> tuple[Floats, list[Hypothesis]]:
    """(series, look, column) from one look before the unlearnt ones, and the hypotheses on them.

    The errors come first. All are in units of each series' white `noise`, and a column is scaled
    by the prior standard deviation of its coefficient.
    """
    rows, part = frozen.rows, slice(frozen.stop - 1, None)
    errors = frozen.errors[:, part] / noise[:, None]
    level, pattern = frozen.signatures[:, part, 0], frozen.signatures[:, part, 1]
    size = max(2.5, float(np.sqrt(mean(errors[:, -max(errors.shape[1] // 2, 1) :] ** 2))))
    fitted = rows.values[part, :, 0].T * level / noise[:, None] - errors
    columns = [size * level, 0.3 * fitted, size * pattern / _root_mean(pattern)]
    found = [
        Hypothesis(Suspect(Cause.NOISE), 1, _RAISED, []),
        Hypothesis(Suspect(None), 0.1, _RAISED, [_LEVEL]),
        Hypothesis(Suspect(Cause.LEVEL), 0.6, CALM, [_LEVEL]),
        Hypothesis(Suspect(Cause.LEVEL), 0.4, CALM, [_SCALE]),
    ]

    inputs = frozen.signatures[..., 2:]
    spreads = _root_mean(inputs[:, frozen.settled.start :])
    centred = np.nan_to_num(inputs[:, part] / spreads, posinf=0, neginf=0)
    products = np.nansum(centred * errors[..., None], axis=(0, 1))
    closeness = products**2 / (centred**2).sum(axis=(0, 1))
    moving = np.flatnonzero(np.isfinite(closeness))
    # Of several inputs that are far out of their range at once, any would seem to explain it.
    bar = tuning.DIAGNOSIS.wild_input * _root_mean(inputs[:, : frozen.stop])
    confounded, slopes = (np.abs(inputs[:, part]) > bar).any(axis=1).sum(axis=1).mean() >= 3, []
    for variable in moving[np.argsort(-closeness[moving])][:MOST_INPUTS].tolist():
        # A slope turns about zero, or about some other value, and then moves the level as well.
        plain = rows.values[part, :, 2 + variable].T * level / spreads[..., variable]
        columns += [
            size * plain / np.maximum(_root_mean(plain), 1) ** 0.6,
            size * centred[..., variable],
        ]
        own, suspect = len(columns), Suspect(Cause.SLOPE, variable)
        suspect, law = (Suspect(None), _RAISED) if confounded else (suspect, _EITHER)
        turns = (0.7, [own - 1]), (0.42, [own]), (0.26, [own, _LEVEL])
        found += [Hypothesis(suspect, prior / len(moving), law, free) for prior, free in turns]
        slopes.append(own)
    several = [*slopes[1::-1], *slopes[2:], _LEVEL, _PATTERN]
    found.append(Hypothesis(Suspect(None), 0.05, _RAISED, several))

    shapes = []
    # A faint profile is mostly the noise of its own estimate, which later errors undo.
    if mean(pattern**2) > 0.5 * mean(frozen.errors[:, frozen.settled] ** 2):
        shapes += [[_PATTERN], [_PATTERN, _LEVEL]]
    # A new shape only shows once its cycle has come round again. Over more looks than the profile
    # was learnt from, the noise of that profile would pass for one.
    if len(rows.lengths) > 1 and rows.lengths[1] + 2 < errors.shape[1] < frozen.stop:
        places = rows.places[part, 1] == np.arange(rows.lengths[1])[:, None, None]
        shapes.append(list(range(len(columns) + 1, len(columns) + 1 + len(places))))
        columns += list(size / 2 * (places - 1 / len(places)) * level)
    found += [Hypothesis(Suspect(Cause.PATTERN), 0.15, _EITHER, free) for free in shapes]
    return np.dstack([errors, *np.nan_to_num(columns, posinf=0, neginf=0)]), found


def regress(grams: Floats, counts: Floats, free: list[int], prior: Floats) -> tuple[Floats, Floats]:
    """For each onset, the log marginal likelihood of a regression on `free`, and its coefficients.

    `grams` are (onset, column, column) sums of products over `counts` rows, the errors first. The
    coefficients are standard normal a priori, and the noise is one of `NOISE`, with this `prior`.
    """
    powers, axes = np.linalg.eigh(grams[:, free][:, :, free])
    powers, variances = powers.clip(0)[:, None], NOISE[:, None] ** 2
    products = np.einsum("oij,oi->oj", axes, grams[:, 0, free])[:, None]
    shrunk = products / (powers + variances)
    left = grams[:, :1, 0] - (shrunk * products).sum(axis=2)
    logs = prior - counts[:, None] * np.log(NOISE) - left / (2 * NOISE**2)
    logs -= np.log1p(powers / variances).sum(axis=2) / 2
    likeliest = logs.argmax(axis=1)
    coefficients = np.einsum("oij,oj->oi", axes, shrunk[np.arange(len(logs)), likeliest])
    doubts = np.einsum("oij,oj->oi", axes**2, 1 / (1 + powers[:, 0] / variances[likeliest]))
    # A change of no size is no change: the prior is weighted by the first coefficient's square.
    moments = (coefficients**2 + doubts)[:, :1]
    weights = np.log(2 * moments / (1 + moments)).sum(axis=1)
    return np.logaddexp.reduce(logs, axis=1) + weights, coefficients


def _root_mean(values: Floats) -> Floats:
    """The root mean square over looks, which stay as an axis of one."""
    return np.sqrt(mean(values**2, axis=1))[:, None]
