"""The regression's moments: a chain from a long memory to a short one.

One fit pools all series. Where the series are few, each also has its own, shrunk toward the pooled
one; a series with no fit of its own, such as one that training never saw, uses the pooled fit.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.anchor.rolling import RollingAnchor, Steps
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features.design import Design, FeatureVersion
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import REGRESSION as TUNED

CHOSEN, UNANCHORED = 0, 1
"""The variants of every fit: at the gamma in force, and at gamma = 1."""

_CHOICES_AT_ONCE = 32


@dataclass
class Chain:
    pooled: RollingAnchor
    own: list[RollingAnchor]

    @classmethod
    def begin(
        cls, version: FeatureVersion, n_series: int, rhythm: Rhythm, settings: ModelSettings
    ) -> "Chain":
        long, *shorter = TUNED.half_lives if rhythm.has_weekdays else TUNED.slow_half_lives
        long = np.inf if settings.window else settings.half_life or long
        lives = np.minimum([long, *shorter], long) / rhythm.blocks_per_group
        quick = np.append(version.quick, True)
        active = np.array([np.ones_like(quick), quick, quick])
        if 1 < n_series <= TUNED.own_fits_budget / (len(quick) ** 3 / 3 + 5e5):
            own = [RollingAnchor.empty(lives[[0, -1]], active[:2]) for _ in range(n_series)]
            return cls(RollingAnchor.empty(lives[:1], active[:1]), own)
        return cls(RollingAnchor.empty(lives, active), [])

    @property
    def names(self) -> tuple[str, ...]:
        return ("pooled", "own", "own recent") if self.own else ("long", "medium", "recent")

    def add_anchored(self, scatter: Floats) -> None:
        """Count more of the rows' scatter as explained by anchors, in every fit and memory."""
        for state in (self.pooled, *self.own):
            share = 1 if state is self.pooled else 1 / len(self.own)
            state.add_between(share * scatter)

    def roll(
        self,
        design: Design,
        weights: Floats,
        series_weights: Floats,
        steps: Steps,
        gamma: float,
        ridge: Floats,
    ) -> Floats:
        """Learn, and return coefficients by (block, fit, memory, variant, column).

        The last fit is the pooled one, in which rows also count by `series_weights`.
        """
        first, gammas = np.append(ridge, 1.0), np.array([gamma, 1.0][: 1 + (gamma != 1)])
        middle = first + (TUNED.own_ridge if self.own else TUNED.medium_ridge)
        penalties = np.array([first, middle, first + TUNED.recent_ridge])
        penalties = np.repeat(penalties[:, None], len(gammas), axis=1)
        priors, depth = (
            np.zeros((len(steps.refit), len(gammas), len(first))),
            len(self.pooled.decays),
        )
        pooled = self.pooled.roll(
            design.columns, weights * series_weights, steps, gammas, penalties[:depth], priors
        )
        fits = np.empty((len(pooled), len(self.own) + 1, 3, 2, len(first)))
        fits[:] = pooled[:, None]
        for series, state in enumerate(self.own):
            alone = design.of_series[series, ..., None], weights[:, series, None]
            fits[:, series, 1:] = state.roll(*alone, steps, gammas, penalties[1:], pooled[:, 0])
        return fits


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
