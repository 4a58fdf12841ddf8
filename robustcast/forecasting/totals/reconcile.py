"""Totals as the sums of their members, and how far a total's own forecast moves those."""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.combine.distribution import (
    LEVELS,
    SUM,
    Distribution,
    normal_scores,
)
from robustcast.forecasting.data.hierarchy import Hierarchy, Summing
from robustcast.forecasting.totals.evidence import Forward, Learnt, trust
from robustcast.forecasting.tuning import RECONCILING as TUNED

_SCORES = normal_scores(LEVELS)
# Close to Student's t with eight degrees of freedom, at a standard deviation of 1.
_SHAPE = (0.88 * _SCORES + 0.038 * _SCORES**3)[:, None, None]


def reconciled(
    members: Distribution,
    forward: Forward,
    own: Floats,
    summing: Summing,
    learnt: Learnt,
    bounds: tuple[float, float],
) -> Distribution:
    """The members, moved toward the (row, total) `own` means as far as those have earned.

    A gap is shared out by the members' spreads, so one that is sure, as when closed, stays.
    """
    mean, spread, size = members.mean, forward.spread, np.abs(members.mean)
    weights = learnt.weight * trust(summing.up(size), summing.up(size * forward.unsettled))
    # Forward errors say nothing for a gap far wider than those that they saw.
    usual = TUNED.widest_gap * learnt.usual_gap * np.sqrt(summing.up(spread**2))
    strange = np.abs(own - summing.up(mean)) / (usual + 1e-300)
    weights = np.nan_to_num(weights * np.clip(2 - strange, 0, 1))
    floors = np.where(members.knots[0] >= 0, max(bounds[0], 0), bounds[0])
    for totals in summing.finest_first():
        moves = weights * np.nan_to_num(own - summing.up(mean)) / (summing.up(spread) + 1e-300)
        mean = np.clip(mean + summing.down(moves, totals) * spread, floors, bounds[1])
    moved = members.with_mean(mean)
    return replace(moved, knots=moved.knots.clip(*bounds))


def with_sums(
    members: Distribution, hierarchy: Hierarchy, summing: Summing, learnt: Learnt
) -> Distribution:
    """The members and then their totals. A member with no forecast adds nothing."""
    spread, made = members.spread, np.isfinite(members.mean)
    mean = np.where(summing.up(1.0 * made) > 0, summing.up(members.mean), np.nan)
    # Powers of spreads are taken relative to the largest, which keeps them finite.
    unit = np.nanmax(spread, initial=1e-300)
    together, apart, cubes = (summing.up((spread / unit) ** power) for power in (1, 2, 3))
    variance = apart + learnt.correlation * (together**2 - apart)
    variance = np.maximum(variance, TUNED.least_variance * apart) + 1e-200
    # A sum keeps its members' shape as far as one dominates it, or all move as one.
    kept = np.minimum(cubes / variance**1.5 + np.maximum(learnt.correlation, 0) ** 2, 1)
    shape = np.array([summing.up((k - members.mean) * (spread / unit) ** 2) for k in members.knots])
    shape = kept * shape / (cubes + 1e-300) + (1 - kept) * _SHAPE * unit
    knots = np.clip(mean + shape * np.sqrt(variance), *summing.up(members.knots[[0, -1]]))
    theirs = summing.up(members.dependence * (spread / unit) ** 2) / (apart + 1e-300)
    alone = np.minimum(cubes / variance**1.5, 1)
    names, before = (*members.model_names, SUM), _unadjusted(members, summing)
    totals = replace(
        members,
        series=tuple(hierarchy.totals),
        mean=mean,
        knots=knots,
        whole=summing.up(1.0 * (made & ~members.whole)) == 0,
        dependence=alone * theirs + (1 - alone) * learnt.dependence,
        models=np.full(mean.shape, names.index(SUM), np.int8),
        model_names=names,
        unadjusted=before,
    )
    return replace(Distribution.side_by_side([members, totals]), hierarchy=hierarchy)


def _unadjusted(members: Distribution, summing: Summing) -> Floats | None:
    if (before := members.unadjusted) is None:
        return None
    sums = summing.up(np.where(np.isnan(before), members.mean, before))
    return np.where(summing.up(1.0 * np.isfinite(before)) > 0, sums, np.nan)
