"""Page's CUSUM of log likelihood ratios, tempered for dependent observations.

A test keeps one sum for each of four alternatives: a small and a large change, up and down. Under
the null law a sum passes h about e^-h times as often as it leaves zero. Real observations depend on
each other, so their ratios are first divided by the scores' measured dispersion, as in
quasi-likelihood.
"""

from typing import Any

import numpy as np

from robustcast._utils.arrays import Floats, inner_kernel, kernel

ALTERNATIVES = 4
CUSUM = np.dtype(
    [
        ("sums", "f4", ALTERNATIVES),
        ("ages", "i4", ALTERNATIVES),
        *((name, "f4") for name in ("score", "squares", "observed", "expected")),
    ]
)
"""The state of one test. `ages` count the observations since each sum left zero."""
FREEDOM = 3.5
"""The degrees of freedom of Student's t, the null law of a standardised error."""


@kernel
def signed_size(alternative: int, small: float, large: float) -> float:
    """The change that one of the four sums looks for."""
    return (large if alternative & 2 else small) * (-1 if alternative & 1 else 1)


@kernel
def student_ratio(error: float, effect: float, freedom: float) -> float:
    """The log likelihood ratio of a standardised `error` for a mean of `effect` against 0."""
    return float(
        (freedom + 1) / 2 * np.log((freedom + error**2) / (freedom + (error - effect) ** 2))
    )


@kernel
def scale_ratio(error: float, factor: float, freedom: float) -> float:
    """The log likelihood ratio of a standardised `error` for a scale of `factor` against 1."""
    gain = (freedom + error**2) / (freedom + (error / factor) ** 2)
    return float((freedom + 1) / 2 * np.log(gain) - np.log(factor))


@kernel
def count_ratio(count: float, mean: float, spread: float, log_factor: float) -> float:
    """The log likelihood ratio of a `count` for its `mean` times a factor, against that mean.

    The law is negative binomial, with a variance of `spread` times the mean.
    """
    size = mean / max(spread - 1, 1e-6)
    return float(
        count * log_factor - (count + size) * np.log1p(mean * np.expm1(log_factor) / (mean + size))
    )


@inner_kernel
def accumulate(test: Any, ratios: Floats, ceiling: float) -> int:
    """Add one log likelihood ratio to each sum of a `CUSUM` record, and return the largest's index.

    Sums stay between 0 and `ceiling`.
    """
    best, highest = 0, 0.0
    for one in range(ALTERNATIVES):
        total = test.sums[one] + ratios[one]
        test.sums[one] = min(max(total, 0.0), ceiling)
        test.ages[one] = test.ages[one] + 1 if total > 0 else 0
        if total > highest:
            best, highest = one, total
    return best


@kernel
def dispersion(test: Any) -> float:
    """The long-run variance of the scores over their plain variance; at least 1."""
    return float(max(test.observed / (test.expected + 1e-30), 1.0))


@kernel
def learn_dispersion(test: Any, score: float, span: float, rate: float) -> None:
    """Add a score, with weight `rate`. Dependence is measured over about `span` scores."""
    decay = 1 - 1 / span
    test.score = decay * test.score + score
    test.squares = decay**2 * test.squares + score**2
    # One wild spell is not the usual dependence.
    square = min(test.score**2, 9 * dispersion(test) * test.squares)
    test.observed += rate * (square - test.observed)
    test.expected += rate * (test.squares - test.expected)
