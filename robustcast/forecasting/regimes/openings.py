"""Where each series' history begins, as judged in hindsight."""

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.filters import filled
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.tuning import REGIMES


def openings(target: Floats, kind: Kind) -> Floats:
    """(series,): the position in the (period, series) target; infinite if it has only zeros.

    The zeros before a first sale are history only if chance explains them, as in sparse demand.
    """
    sold, seen = np.abs(target) > 0, np.isfinite(target)
    since = np.maximum.accumulate(sold, axis=0)
    firsts = np.where(since[-1], sold.argmax(axis=0), np.inf)
    if kind is not Kind.SPARSE:
        return firsts
    from scipy.special import betaln

    sales, leading = sold.sum(axis=0), (seen & ~since).sum(axis=0)
    zeros = (seen & since & ~sold).sum(axis=0)
    # The likelihoods of one chance of a sale throughout, and of one since the first sale.
    always = betaln(sales + 0.5, leading + zeros + 1)
    opened = betaln(np.maximum(sales, 1) - 0.5, zeros + 1) + np.log(REGIMES.opening)
    firsts -= np.minimum(zeros // np.maximum(sales, 1), leading)
    return np.asarray(np.maximum(np.where(always > opened, 0, firsts), _take_offs(target)))


def _take_offs(target: Floats) -> Integers:
    """(series,): the position from which sales have dwarfed all earlier ones, or else 0.

    They must also come more often, so that one large order is no take-off.
    """
    from scipy.special import betaln

    parts = np.array([filled(target, 0), target > 0, target == 0])
    before = np.cumsum(parts, axis=1) - parts
    after = parts.sum(axis=1, keepdims=True) - before
    rates = [volume / (sales + zeros) for volume, sales, zeros in (before, after)]
    dwarfs = (after[0] > REGIMES.take_off * before[0]) & (rates[1] > REGIMES.take_off * rates[0])
    cells = dwarfs & (before[1] > 0)

    def likelihood(sums: Floats) -> Floats:
        return np.asarray(betaln(sums[1] + 1, sums[2] + 1))

    early, late, evidence = before[:, cells], after[:, cells], np.zeros(target.shape)
    evidence[cells] = likelihood(early) + likelihood(late) - likelihood(early + late)
    return np.asarray((evidence * (evidence > -2 * np.log(REGIMES.opening))).argmax(axis=0))
