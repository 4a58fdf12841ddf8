"""Fits for when the inputs cannot be relied on. They are made once a round, from the long memory.

| fit | serves where |
|---|---|
| without the known covariates | those have no value for the period |
| at a high gamma | a known covariate lies outside its range in training |
| on an invariant subset | an effect has broken, and ICP accepts a set without that covariate |

The last two compete like any candidate where they serve, and abstain elsewhere.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.core.anchor import mean_squared_error
from robustcast.core.moments import GroupedMoments, Moments
from robustcast.forecasting.candidates.anchor.chain import apply
from robustcast.forecasting.candidates.anchor.search import DROPPED, solve
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.features.design import Design, Features
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import ROBUST as TUNED

NAMES = ("high gamma, for unusual inputs", "invariant inputs, after a break")


@dataclass
class RobustFits:
    """With no known covariates, it has no fits."""

    coefs: Timeline = field(default_factory=Timeline)
    """(round, fit, column), in the order of the table. The last is NaN while nothing has broken."""
    widening: Timeline = field(default_factory=Timeline)
    """The first fit's error over that of the fit with every covariate."""
    products: Floats = field(default_factory=lambda: np.zeros(0))
    """(block, column, column): of 1, each covariate's plainest column, and the residual."""
    broken: tuple[int, ...] = ()
    """The covariates that the invariant fit leaves out."""

    def frozen(self) -> Self:
        return replace(self, products=np.zeros(0))

    def learn(self, rows: TrainingRows, plainest: Integers, reference: Floats) -> None:
        """`plainest` holds a column for each covariate. The fit `reference` explains the rest."""
        design, others = rows.design, reference.copy()
        others[plainest] = 0
        data = np.array(
            [
                np.ones(design.base.shape),
                *design.columns[plainest],
                design.columns[-1] - design.fitted(others),
            ]
        )
        data = data.swapaxes(0, 1)
        added = np.add.reduceat(
            data * rows.weights[:, None] @ data.swapaxes(1, 2), rows.blocks.offsets[:-1]
        )
        self.products = np.concatenate([self.products.reshape(-1, *added.shape[1:]), added])[
            -TUNED.blocks :
        ]

    def refit(
        self,
        start: int,
        moments: tuple[Moments, Moments],
        gamma: float,
        ridge: Floats,
        features: Features,
        *,
        after_break: bool,
    ) -> None:
        """Make the fits that serve from the period `start`. `moments` are of rows and of groups."""
        if not len(features.known_columns):
            return
        variables, total = features.version.variables, moments[0]
        self.broken = self._broken() if after_break else ()
        blind = np.where(np.isin(range(len(ridge)), features.known_columns), DROPPED, 1) * ridge
        fits = np.array([solve(*moments, gamma, each) for each in (blind, ridge)])
        errors = (
            mean_squared_error(total, fits[:, :-1], fits[:, -1]) + 1e-9
            if total.weight
            else np.ones(2)
        )
        invariant = np.full(len(ridge) + 1, np.nan)
        if self.broken:
            invariant = solve(
                *moments, gamma, np.where(np.isin(variables, self.broken), DROPPED, 1) * ridge
            )
        coefs = np.array([[fits[0], solve(*moments, max(gamma, TUNED.gamma), ridge), invariant]])
        self.coefs = self.coefs.extended(starts := np.array([start]), coefs)
        self.widening = self.widening.extended(starts, np.sqrt(errors[:1] / errors[1]).clip(1, 100))

    def forecast(self, design: Design, origins: Integers, novelty: Floats) -> list[Floats]:
        """(row, series) arrays: the first fit, the `widening`, and any other fits."""
        if not len(self.coefs.starts):
            return [np.full(design.base.shape, np.nan), np.ones(design.base.shape)]
        blind, anchored, invariant = apply(
            design, self.coefs.values[:, None], self.coefs.serving(origins)
        )
        anchored[novelty < TUNED.unusual] = np.nan
        return [blind, self.widening.at(origins)[:, None], anchored, invariant]

    def _broken(self) -> tuple[int, ...]:
        """The covariates outside the largest set whose effect is the same lately as before."""
        # Only now, as breaks are rare and ICP is slow to import.
        from robustcast.core.icp.from_moments import icp_from_moments

        products = self.products[self.products[:, 0, 0] > 0]
        if len(products) < 3 * TUNED.recent_blocks:
            return ()
        weights, means = products[:, 0, 0], products[:, 0, 1:] / products[:, :1, 0]
        scatters = products[:, 1:, 1:] - weights[:, None, None] * means[:, :, None] * means[:, None]
        blocks = GroupedMoments(np.ceil(weights).astype(np.int64), means, scatters)
        recent = np.arange(len(blocks)) >= len(blocks) - TUNED.recent_blocks
        accepted = icp_from_moments(blocks, recent).accepted_sets
        return tuple(k for k in range(means.shape[1] - 1) if accepted and k not in accepted[-1])
