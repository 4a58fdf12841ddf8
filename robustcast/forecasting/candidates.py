"""The regressions that compete: for each view of the target, a chain from long memory to short.

One fit pools all series. Where the series are few, each also has its own, shrunk toward the pooled
one; a series with no fit of its own, such as one that training never saw, uses the pooled fit.
"""

from dataclasses import dataclass

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.core.rolling import Blocks, RollingAnchor
from robustcast.forecasting.features import FeatureVersion
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.knobs import K

CHOSEN, UNANCHORED, BLIND = 0, 1, 2
"""Variants of every candidate: as chosen, at gamma = 1, and without the known covariates."""

MEMORIES = 3
_OWN_FITS_BUDGET = 4e7


def long_half_life(rhythm: Rhythm, settings: ModelSettings) -> float:
    if settings.window is not None:
        return np.inf
    return settings.half_life or K.hls[0]


@dataclass
class Chain:
    """One view's moments."""

    pooled: RollingAnchor
    own: list[RollingAnchor]

    @classmethod
    def begin(cls, width: int, n_series: int, rhythm: Rhythm, settings: ModelSettings) -> "Chain":
        long = long_half_life(rhythm, settings)
        lives = np.minimum([long, *K.hls[1:]], long) / rhythm.blocks_per_level
        if 1 < n_series <= _OWN_FITS_BUDGET / (width**3 / 3 + 5e5) and K.own:
            own = [RollingAnchor.empty(width, lives[[0, -1]]) for _ in range(n_series)]
            return cls(RollingAnchor.empty(width, lives[:1]), own)
        return cls(RollingAnchor.empty(width, lives), [])

    @property
    def names(self) -> tuple[str, ...]:
        return ("pooled", "own", "own recent") if self.own else ("long", "medium", "recent")

    def roll(
        self,
        columns: Floats,
        weights: Floats,
        blocks: Blocks,
        gamma: float,
        ridge: Floats,
        version: FeatureVersion,
        known: Integers,
    ) -> Floats:
        """Learn, and return coefficients by (block, fit, candidate, variant, column).

        The last fit is the pooled one. `known` lists the columns of known covariates.
        """
        first = np.append(ridge, 1.0)
        middle = first * K.midf + (K.own if self.own else K.mid)
        recent = np.where(np.append(version.quick, True), first + K.quick, np.inf)
        # Variants that would come out the same are solved once.
        solved = [CHOSEN] + [UNANCHORED] * (gamma != 1) + [BLIND] * bool(len(known))
        penalties = np.repeat(np.array([first, middle, recent])[:, None], len(solved), axis=1)
        penalties[:, -1, known] = np.inf
        gammas = np.array([1.0 if variant == UNANCHORED else gamma for variant in solved])
        priors = np.zeros((len(blocks.refit), len(solved), len(first)))
        depth = len(self.pooled.decays)
        pooled = self.pooled.roll(columns, weights, blocks, gammas, penalties[:depth], priors)
        fits = np.empty((len(pooled), len(self.own) + 1, 3, *priors.shape[1:]))
        fits[:] = pooled[:, None]
        for series, state in enumerate(self.own):
            alone = columns[:, :, series, None], weights[:, series, None]
            fits[:, series, 1:] = state.roll(*alone, blocks, gammas, penalties[1:], pooled[:, 0])
        return fits[:, :, :, [solved.index(v) if v in solved else 0 for v in range(3)]]


def apply(columns: Floats, coefs: Floats, which: Integers) -> Floats:
    """Fitted values, by (output, row, series).

    `coefs` is (choice, fit, output, column), and `which` gives each row's choice.
    """
    own = coefs.shape[1] - 1
    fitted = np.empty((coefs.shape[2], *columns.shape[1:]))
    pooled = coefs[which, -1]
    rest = pooled[..., :-1] @ columns[:-1, :, own:].transpose(1, 0, 2) + pooled[..., -1:]
    fitted[:, :, own:] = rest.transpose(1, 0, 2)
    for series in range(min(own, columns.shape[2])):
        mine = coefs[which, series]
        rows = np.ascontiguousarray(columns[:-1, :, series].T)[..., None]
        fitted[:, :, series] = (mine[..., :-1] @ rows + mine[..., -1:])[..., 0].T
    return fitted
