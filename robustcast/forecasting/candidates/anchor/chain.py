"""The regressions that compete: for each view of the target, a chain from long memory to short.

One fit pools all series. Where the series are few, each also has its own, shrunk toward the pooled
one; a series with no fit of its own, such as one that training never saw, uses the pooled fit.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.anchor.rolling import Blocks, RollingAnchor
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import Design, FeatureVersion
from robustcast.forecasting.settings import ModelSettings

CHOSEN, UNANCHORED, BLIND = 0, 1, 2
"""Variants of every candidate: as chosen, at gamma = 1, and without the known covariates."""

MEMORIES = 3
_HALF_LIVES = (500.0, 30.0, 5.0)
_SLOW_HALF_LIVES = (200.0, 40.0, 10.0)
_OWN_FITS_BUDGET = 4e7
_CHOICES_AT_ONCE = 32


def lasting_memory(n_fits: int) -> int:
    """The candidate that is a series' best long-memory fit: its own, if series have their own."""
    return int(n_fits > 1)


@dataclass
class Chain:
    """One view's moments."""

    pooled: RollingAnchor
    own: list[RollingAnchor]

    @classmethod
    def begin(
        cls, version: FeatureVersion, n_series: int, rhythm: Rhythm, settings: ModelSettings
    ) -> "Chain":
        long, *shorter = _HALF_LIVES if rhythm.has_weekdays else _SLOW_HALF_LIVES
        long = np.inf if settings.window else settings.half_life or long
        lives = np.minimum([long, *shorter], long) / rhythm.blocks_per_level
        quick = np.append(version.quick, True)
        active = np.array([np.ones_like(quick), quick, quick])
        if 1 < n_series <= _OWN_FITS_BUDGET / (len(quick) ** 3 / 3 + 5e5):
            own = [RollingAnchor.empty(lives[[0, -1]], active[:2]) for _ in range(n_series)]
            return cls(RollingAnchor.empty(lives[:1], active[:1]), own)
        return cls(RollingAnchor.empty(lives, active), [])

    @property
    def names(self) -> tuple[str, ...]:
        return ("pooled", "own", "own recent") if self.own else ("long", "medium", "recent")

    def roll(
        self,
        design: Design,
        weights: Floats,
        series_weights: Floats,
        blocks: Blocks,
        gamma: float,
        ridge: Floats,
        known: Integers,
    ) -> Floats:
        """Learn, and return coefficients by (block, fit, candidate, variant, column).

        The last fit is the pooled one. `known` lists the columns of known covariates.
        """
        first = np.append(ridge, 1.0)
        middle, recent = first + (10 if self.own else 30), first + 10
        # Variants that would come out the same are solved once.
        solved = [CHOSEN] + [UNANCHORED] * (gamma != 1) + [BLIND] * bool(len(known))
        penalties = np.repeat(np.array([first, middle, recent])[:, None], len(solved), axis=1)
        penalties[:, -1, known] = np.inf
        gammas = np.array([1.0 if variant == UNANCHORED else gamma for variant in solved])
        priors = np.zeros((len(blocks.refit), len(solved), len(first)))
        depth = len(self.pooled.decays)
        pooled = self.pooled.roll(
            design.columns, weights * series_weights, blocks, gammas, penalties[:depth], priors
        )
        fits = np.empty((len(pooled), len(self.own) + 1, 3, *priors.shape[1:]))
        fits[:] = pooled[:, None]
        for series, state in enumerate(self.own):
            alone = design.of_series[series, ..., None], weights[:, series, None]
            fits[:, series, 1:] = state.roll(*alone, blocks, gammas, penalties[1:], pooled[:, 0])
        return fits[:, :, :, [solved.index(v) if v in solved else 0 for v in range(3)]]


def apply(design: Design, coefs: Floats, which: Integers) -> Floats:
    """Fitted values, by (output, row, series).

    `coefs` is (choice, fit, output, column), and `which` gives each row's choice.
    """
    width, n_rows, n_series = design.columns.shape
    own = coefs.shape[1] - 1
    singly = n_series if n_series < 8 else min(own, n_series)
    fitted = np.empty((coefs.shape[2], n_rows, n_series))
    length = n_rows // (1 + len(coefs) // _CHOICES_AT_ONCE) + 1
    for first in range(0, n_rows if singly else 0, length):
        # One product for a few choices is quicker than copying a choice for every row.
        rows = slice(first, first + length)
        low, chosen = which[rows].min(), which[rows]
        for series in range(singly):
            fit = coefs[low : chosen.max() + 1, min(series, own)]
            every = fit[..., :-1].reshape(-1, width - 1) @ design.of_series[series, :-1, rows]
            every = every.reshape(len(fit), -1, len(chosen))[
                chosen - low, :, np.arange(len(chosen))
            ]
            fitted[:, rows, series] = (every + fit[chosen - low, :, -1]).T
    if singly < n_series:
        pooled, rest = coefs[which, -1], design.columns[:-1, :, singly:].swapaxes(0, 1)
        fitted[:, :, singly:] = (pooled[..., :-1] @ rest + pooled[..., -1:]).swapaxes(0, 1)
    return fitted
