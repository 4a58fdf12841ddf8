"""The law of a reference model's errors, estimated as they come and used only after a delay.

    error = drift × (the errors' recent mean) + AR(1) noise, with Student's t innovations

A change that is being learnt looks like drift, dependence and more noise, each of which hides it.
So a test reads the law as it was estimated a week or two ago, before the change began.
"""

from typing import Any

import numpy as np

from robustcast._utils.arrays import kernel
from robustcast.core.sequential.cusum import FREEDOM
from robustcast.core.sequential.rule import Rule

_LAW = np.dtype([(name, "f4") for name in ("correlation", "drift", "scale", "freedom")])
_PRODUCTS = ("last_last", "last_mean", "mean_mean", "next_last", "next_mean")
NOISE = np.dtype(
    [
        ("law", _LAW),
        ("next_law", _LAW),
        *((name, "f8") for name in ("wait", "last", "mean", "variance", "tails", *_PRODUCTS)),
    ]
)
"""`law` is in use, and `next_law` follows it in `wait` steps. The rest is what they come from: the
last error and the recent mean; the innovations' squared scale, and their mean square in that unit;
and running means of the products of the last error, the recent mean and the next error."""
_HIGHEST, _FIRST_ERRORS = 0.98, 10
# The mean square of a normal law and of one with `FREEDOM`, clipped, in the scale of the latter.
_NORMAL_TAILS, _HEAVY_TAILS, _LARGEST_SQUARE = 1.5, 2.1, 25.0


@kernel
def learn_scale(noise: Any, square: float, rate: float, count: float) -> float:
    """Add squared innovation number `count`, and return its weight under Student's t."""
    # A scale that began too small would take every error for an outlier, and hardly grow.
    known = noise.variance > 0 and count > _FIRST_ERRORS
    weight = (FREEDOM + 1) / (FREEDOM + square / noise.variance) if known else 1.0
    noise.variance += rate * (weight * square - noise.variance)
    noise.tails += rate * (min(square / (noise.variance + 1e-300), _LARGEST_SQUARE) - noise.tails)
    return float(weight)


@kernel
def learn_dependence(noise: Any, error: float, rate: float, span: float) -> None:
    """Add the next error, with weight `rate`. The recent mean is of about `span` errors."""
    noise.last_last += rate * (noise.last**2 - noise.last_last)
    noise.last_mean += rate * (noise.last * noise.mean - noise.last_mean)
    noise.mean_mean += rate * (noise.mean**2 - noise.mean_mean)
    noise.next_last += rate * (error * noise.last - noise.next_last)
    noise.next_mean += rate * (error * noise.mean - noise.next_mean)
    noise.last = error
    noise.mean += (error - noise.mean) / span


@kernel
def settle(noise: Any, count: float, delay: float, rule: Rule) -> bool:
    """After `delay` steps, put the next law in use and estimate another. Says whether it did.

    `count` is the number of errors learnt. A young estimate is delayed less.
    """
    noise.wait -= 1
    if noise.wait > 0:
        return False
    noise.wait = min(count / 10, delay)
    _copy(noise.next_law, noise.law)
    _estimate(noise, count, rule, noise.next_law)
    if noise.wait < 2:
        _copy(noise.next_law, noise.law)
    return True


@kernel
def _estimate(noise: Any, count: float, rule: Rule, law: Any) -> None:
    # Least squares of each error on the last one and on the recent mean, both kept from 0 to 1.
    determinant = noise.last_last * noise.mean_mean * (1 + 1e-9) - noise.last_mean**2
    of_mean = noise.last_last * noise.next_mean - noise.last_mean * noise.next_last
    of_mean /= determinant + 1e-300
    # A drift that is only the noise of its own estimate would still hide a step.
    doubt = np.sqrt(noise.variance * noise.last_last / (count * abs(determinant) + 1e-300))
    of_mean -= rule.drift_doubt * doubt**2 / max(of_mean, 1e-9)
    of_mean = min(max(of_mean, 0.0), rule.most_drift)
    of_last = (noise.next_last - of_mean * noise.last_mean) / (noise.last_last + 1e-300)
    law.correlation = min(max(of_last, 0.0), _HIGHEST)
    law.drift = min(of_mean / (1 - law.correlation), 1.0)
    # Tails count as light only as far as the estimate's own noise cannot explain it.
    light = (_HEAVY_TAILS - noise.tails - 1 / np.sqrt(count)) / (_HEAVY_TAILS - _NORMAL_TAILS)
    light = min(max(light, 0.0), rule.lightest)
    law.freedom = FREEDOM / (1 - light)
    law.scale = np.sqrt(noise.variance) * (1 + light * (np.sqrt(_NORMAL_TAILS) - 1))


@kernel
def _copy(source: Any, law: Any) -> None:
    law.correlation, law.drift = source.correlation, source.drift
    law.scale, law.freedom = source.scale, source.freedom
