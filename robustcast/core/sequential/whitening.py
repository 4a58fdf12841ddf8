"""Whitening: removing first-order autocorrelation from errors, and from what they are tested on."""

from typing import Any

import numpy as np

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel

AUTOCORRELATION = np.dtype([("last", "f8"), ("product", "f8"), ("square", "f8")])
"""The state of one estimate: the last error, and running means of lag products and squares."""
_HIGHEST = 0.98


@kernel
def autocorrelation(state: Any) -> float:
    """The estimate in an `AUTOCORRELATION` record, from 0 to 0.98."""
    return float(min(max(state.product / (state.square + 1e-300), 0.0), _HIGHEST))


@kernel
def learn_autocorrelation(state: Any, error: float, rate: float) -> None:
    """Add the next error, with weight `rate`, to an `AUTOCORRELATION` record."""
    state.product += rate * (error * state.last - state.product)
    state.square += rate * (state.last**2 - state.square)
    state.last = error


@inner_kernel
def whiten(row: Floats, last: Floats, correlation: float, gap: int, white: Floats) -> None:
    """Set `white` to `row` less what `last` predicts of it, and then store `row` in `last`.

    `last` is `gap` steps away. The result has the variance of an innovation whatever the gap, as
    in the Prais-Winsten transform.
    """
    carry, shrink = correlation, 1.0
    if gap != 1:
        carry = correlation**gap
        shrink = np.sqrt((1 - correlation**2) / (1 - carry**2))
    for column in range(len(row)):
        white[column] = shrink * (row[column] - carry * last[column])
        last[column] = row[column]


@kernel
def whitened(rows: Floats, times: Integers, correlations: Floats) -> Floats:
    """`whiten` over (series, step, column). A row whose first column is NaN becomes zeros."""
    white = np.zeros(rows.shape)
    for series in range(len(rows)):
        last, then = np.zeros(rows.shape[2]), times[0] - 1000
        for step in range(len(times)):
            if not np.isnan(rows[series, step, 0]):
                gap, then = max(times[step] - then, 1), times[step]
                whiten(rows[series, step], last, correlations[series], gap, white[series, step])
    return white
