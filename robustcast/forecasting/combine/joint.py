"""Sample paths of members whose sums spread as their totals do."""

from collections.abc import Callable

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.hierarchy import Summing

LEAST_PATHS = 500
"""Fewer would not show how far a sum spreads."""
_SWEEPS = 8


def joined(
    scores: Floats, values: Callable[[Floats], Floats], totals: Floats, summing: Summing
) -> Floats:
    """(path, step, member) values that err together as far as the totals' spreads demand.

    `scores` are such independent normal scores, which `values` turns into values, and `totals` are
    (path, step, total) draws of the totals by themselves. Level by level, the part of the scores
    that moves a sum is stretched or shrunk, for each step and for all steps together. Each member's
    scores stay standard, so it keeps its own distribution.
    """
    paths = values(scores)
    sizes = paths.std(axis=0)
    unit = np.sqrt(summing.up(sizes**2)) + 1e-300
    wanted, wanted_whole = _spread(totals), _spread(totals.sum(axis=1))
    for _ in range(_SWEEPS):
        for level in reversed(summing.finest_first()):
            sums = summing.up(paths)
            by_step = _ratio(wanted, _spread(sums))
            whole = _ratio(wanted_whole, _spread((sums * by_step).sum(axis=1)))
            common = summing.up(scores * sizes) * by_step
            lasting = common.sum(axis=1, keepdims=True) * unit / unit.sum(axis=0)
            moves = common + (whole - 1) * lasting - common / by_step
            # Members move alike where they must err together, and else the larger move more.
            scores = scores + summing.down(moves / (summing.up(sizes) + 1e-300), level)
            scores /= np.sqrt(np.mean(scores**2, axis=0))
            paths = values(scores)
    return paths


def _spread(paths: Floats) -> Floats:
    """The mean distance from the middle, with the tails cut back so that they do not rule."""
    inner = np.clip(paths, *np.quantile(paths, [0.05, 0.95], axis=0))
    return np.asarray(np.abs(inner - inner.mean(axis=0)).mean(axis=0))


def _ratio(wanted: Floats, found: Floats) -> Floats:
    return np.asarray(np.clip((wanted + 1e-300) / (found + 1e-300), 0.5, 3))
