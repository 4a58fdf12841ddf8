"""Whitening: removing first-order autocorrelation from errors, and from what they are tested on."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers, inner_kernel, kernel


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
