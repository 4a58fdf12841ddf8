"""The causal Dantzig (Rothenhäusler, Bühlmann and Meinshausen, 2019).

A hidden confounder makes the true residual correlate with the covariates, so that no set is
invariant. If environments only add to the covariates, that correlation is still the same in all of
them, and the coefficients which make it so are the causal ones.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast.core.icp.result import Intervals, nearest_to_zero
from robustcast.core.icp.rows import Rows


@dataclass(frozen=True)
class HiddenResult:
    """The intervals are simultaneous and the p-values adjusted, both asymptotically.

    `rejected` says that the environments' intervals for some effect do not meet. There are then no
    causes and no intervals.
    """

    causes: list[Hashable]
    rejected: bool
    effects: dict[Hashable, float]
    p_values: dict[Hashable, float]
    intervals: Intervals | None

    @property
    def maximin(self) -> dict[Hashable, float] | None:
        return None if self.intervals is None else nearest_to_zero(self.intervals)


def causal_dantzig(
    rows: Rows, labels: Sequence[Hashable], alpha: float, intercept: bool
) -> HiddenResult:
    """Compare each environment with the rest, and intersect the intervals."""
    if rows.counts.min() <= len(labels) + 1:
        raise InputError(
            f"An environment has {rows.counts.min()} rows, too few for {len(labels)} columns. "
            "Merge environments or use fewer columns."
        )
    compared = [
        _compare(rows.values[span], np.delete(rows.values, span, axis=0), labels, intercept)
        for span in rows.spans[: 1 if len(rows.spans) == 2 else None]
    ]
    effects, errors = np.array(compared).transpose(1, 0, 2)
    reach = -special.ndtri(alpha / (2 * effects.size)) * errors
    lows, highs = (effects - reach).max(axis=0), (effects + reach).min(axis=0)
    weighted = np.average(effects, axis=0, weights=errors**-2)
    named = dict(zip(labels, weighted.tolist(), strict=True))
    if (lows > highs).any():
        return HiddenResult([], True, named, dict.fromkeys(labels, 1.0), None)
    tails = special.ndtr(-np.abs(effects / errors).max(axis=0))
    p_values = dict(zip(labels, np.minimum(2 * effects.size * tails, 1).tolist(), strict=True))
    intervals = dict(zip(labels, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
    causes = [label for label in labels if p_values[label] <= alpha]
    return HiddenResult(causes, False, named, p_values, intervals)


def _compare(
    first: Floats, second: Floats, labels: Sequence[Hashable], intercept: bool
) -> tuple[Floats, Floats]:
    """Solve E₁[x·r] = E₂[x·r] for the coefficients, and give their standard errors."""
    shift = np.zeros(len(labels))
    if intercept:
        # About the calmer side's mean, a shift in the mean adds to the change in variance. About
        # the other's, the two could cancel.
        spreads = np.array([side[:, :-1].var(axis=0) for side in (first, second)])
        if np.sign(spreads[0] - spreads[1]).sum() < 0:
            first, second = second, first
        first, second = first - second[0], second - second[0]
        first, second = first - second.mean(axis=0), second - second.mean(axis=0)
        shift = first[:, :-1].mean(axis=0)
    moments = [side.T @ side / len(side) for side in (first, second)]
    scale = np.sqrt((moments[0] + moments[1]).diagonal())
    scale[scale == 0] = 1.0
    change = ((moments[0] - moments[1]) / scale / scale[:, None])[:-1]
    values, vectors = np.linalg.eigh(change[:, :-1])
    weakest = np.abs(values).argmin()
    if abs(values[weakest]) < 1e-10:
        raise InputError(
            f"Column {labels[np.abs(vectors[:, weakest]).argmax()]!r} is constant, repeats other "
            "columns, or is the same in every environment. Leave it out."
        )
    inverse = (vectors / values) @ vectors.T / scale[:-1] / scale[:-1, None]
    effects = inverse @ (change[:, -1] * scale[:-1] * scale[-1])
    variance = np.full(len(labels), np.finfo(float).tiny ** 0.5)
    # The second side also moves the estimate through its mean, on which both are centred.
    for side, offset in ((first, 0.0), (second, shift)):
        residuals = side[:, -1] - side[:, :-1] @ effects
        influence = ((side[:, :-1] + offset) * residuals[:, None]) @ inverse
        variance += influence.var(axis=0, ddof=1) / len(side)
    return effects, np.sqrt(variance)
