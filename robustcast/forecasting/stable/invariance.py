"""Whether each covariate's effect has held in every span of time, and what ICP makes of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.icp.from_moments import icp_from_moments
from robustcast.core.moments import GroupedMoments
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.stable.model import Structure
from robustcast.forecasting.stable.moments import Rows
from robustcast.forecasting.stable.terms import Design, Role, Term
from robustcast.forecasting.tuning import STABLE

Verdict = Literal["cause", "not shown", "every set rejected", "too little data"]
_SPANS, _BLOCKS_PER_SPAN = 8, 12
_ALPHA = 0.05
_MATERIAL = 0.5
"""An effect has changed if, in some span, it is clearly off by over this share of itself."""


@dataclass(frozen=True)
class Invariance:
    """The rows of a panel, cut into blocks, which make up equal spans of time."""

    products: Floats
    """(block, column, column): of each covariate's effect, and last of the target less seasons."""
    counts: Floats

    @classmethod
    def of(cls, structure: Structure, remainder: Floats) -> "Invariance":
        """`remainder` is (period, series): what the model leaves, on the link's scale."""
        seen = np.isfinite(remainder) & structure.is_fitted
        times, count = np.flatnonzero(seen.any(axis=1)), _SPANS * _BLOCKS_PER_SPAN
        if len(times) < count or not structure.parts:
            return cls(np.zeros((0, *[len(structure.parts) + 1] * 2)), np.zeros(0))
        cuts = np.append(times[len(times) * np.arange(1, count) // count], len(seen))
        terms = [Term(part, Role.MAIN, "") for part in structure.parts]
        design = Design([Term(np.zeros(len(seen)), Role.DRIFT, ""), *terms], seen.shape)
        target = filled(remainder + sum(structure.parts), 0)[..., None]
        noise = structure.stable.spreads[structure.entries, 0] * structure.noise + 1e-9
        series = np.flatnonzero(seen.any(axis=0))
        series = series[:: -(-len(series) // (4 * STABLE.least_sample))]
        rows = Rows(design, target, seen.astype(float), noise**-2)
        products = rows.products(structure.dynamics, series, cuts).sum(axis=0)[:, 1:, 1:]
        return cls(products, np.add.reduceat(seen[:, series].sum(axis=1), np.append(0, cuts[:-1])))

    def holds(self) -> list[bool | None]:
        """For each covariate. None if it has no effect, or the history is too short to tell."""
        from scipy.special import stdtrit

        width = self.products.shape[1] - 1
        if not len(self.products):
            return [None] * width
        blocks = self.products.reshape(_SPANS, _BLOCKS_PER_SPAN, width + 1, width + 1)
        information = np.einsum("sbii->sbi", blocks)[..., :-1]
        scores = blocks[..., :-1, -1] - blocks[..., :-1, :-1].sum(axis=3)
        totals = information.sum(axis=1) + 1e-300
        # By span: the effect's departure from the fit, as a share of it, and its standard error.
        shifts = scores.sum(axis=1) / totals
        errors = np.sqrt(((scores - shifts[:, None] * information) ** 2).sum(axis=1)) / totals
        # A few blocks that hold all of a span's evidence cannot show their own noise.
        errors = np.maximum(errors, 1.25 / np.sqrt(totals))
        bar = stdtrit(_BLOCKS_PER_SPAN - 1, 1 - _ALPHA / 2 / _SPANS / width)
        changed = (np.abs(shifts) > np.maximum(bar * errors, _MATERIAL)).any(axis=0)
        pairs = zip(changed.tolist(), totals.sum(axis=0).tolist(), strict=True)
        return [False if moved else True if evidence > 9 else None for moved, evidence in pairs]

    def verdicts(self) -> list[Verdict]:
        """ICP's, for each covariate, with the spans as environments."""
        width = self.products.shape[1] - 1
        sizes = np.einsum("bii->i", self.products)[:-1]
        # Those of the largest effect, as many as an exact search can afford.
        tried = np.sort(np.argsort(-sizes)[: min(STABLE.few_covariates, (sizes > 1e-6).sum())])
        if not len(tried):
            return ["not shown" if len(self.products) else "too little data"] * width
        kept = np.append(tried, width)
        scatters = self.products[:, kept[:, None], kept]
        blocks = GroupedMoments(self.counts.astype(int), np.zeros(scatters.shape[:2]), scatters)
        found = icp_from_moments(blocks, np.arange(len(scatters)) // _BLOCKS_PER_SPAN, alpha=_ALPHA)
        if found.status in ("rejected", "too_little_data"):
            return ["every set rejected" if found.rejected else "too little data"] * width
        causes = {tried[place] for place in range(len(tried)) if place in found.causes}
        return ["cause" if variable in causes else "not shown" for variable in range(width)]
