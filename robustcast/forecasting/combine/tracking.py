"""Sums over the training rows that fade block by block."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers, kernel


def faded(increments: Floats, state: Floats, half_life: float) -> Floats:
    """The (block, ...) sums after each block's increments. `state` ends as the last of them."""
    flat = np.ascontiguousarray(increments).reshape(len(increments), -1)
    return _faded(flat, state.reshape(-1), 0.5 ** (1 / half_life)).reshape(increments.shape)


@kernel
def _faded(increments: Floats, state: Floats, decay: float) -> Floats:
    sums = np.empty_like(increments)
    for block in range(len(sums)):
        for cell in range(len(state)):
            sums[block, cell] = state[cell] = decay * state[cell] + increments[block, cell]
    return sums


@kernel
def tracked_ratios(
    tops: Floats,
    bottoms: Floats,
    basis: Floats,
    offsets: Integers,
    decays: Floats,
    priors: Floats,
    state: Floats,
) -> Floats:
    """(block, tracker, series): after each block, a faded sum of `tops` over that of `bottoms`.

    `tops` and `bottoms` are (row, series), and a NaN in `tops` leaves the cell out. `basis` is
    (row, tracker): each row's weight in each. `state` is (2, tracker, series), and is updated. The
    first ratio is shrunk toward 1 and the others toward the first, by `priors` on both sums. The
    result is the first ratio less 1, and the others over the first less 1, so 0 is no evidence.
    """
    count, width = state.shape[1:]
    ratios = np.empty((len(offsets) - 1, count, width))
    for block in range(len(ratios)):
        for k in range(count):
            top, bottom = state[0, k], state[1, k]
            for s in range(width):
                top[s], bottom[s] = decays[k] * top[s], decays[k] * bottom[s]
            for row in range(offsets[block], offsets[block + 1]):
                weight = basis[row, k]
                for s in range(width if weight else 0):
                    value = tops[row, s]
                    top[s] += weight * value if value == value else 0.0
                    bottom[s] += weight * bottoms[row, s] if value == value else 0.0
            for s in range(width):
                first = 1 + ratios[block, 0, s] if k else 1.0
                ratios[block, k, s] = (top[s] / first + priors[k]) / (bottom[s] + priors[k]) - 1
    return ratios
