"""What a series is like. Series of one kind are learnt together."""

from enum import Enum

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.faults import is_code
from robustcast.forecasting.data.filters import last_set
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.tuning import KINDS


class Kind(Enum):
    POSITIVE = "positive"
    SIGNED = "signed"
    SPARSE = "sparse"

    @property
    def power(self) -> float:
        """The scale on which errors are about even: square roots, or the target itself."""
        return 0.5 if self is Kind.POSITIVE else 1.0


def kinds_of(target: Floats, rhythm: Rhythm, judged: int) -> list[Kind]:
    """From a (period, series) array of targets, of which the last `judged` periods count.

    A series is sparse if a zero often follows a sale. A closure is one such zero, however long.
    """
    target = np.where(is_code(target) & (target < 0), np.nan, target)
    negative = (target < 0).any(axis=0)
    # A series that has been closed for all of those is judged by what it did before.
    recent, was_open = target[-judged:], (target[-judged:] > 0).any(axis=0)
    if not was_open.all() and len(target) > judged:
        ends = np.maximum(last_set(target > 0)[-1], judged - 1)
        earlier = np.take_along_axis(target, ends + np.arange(1 - judged, 1)[:, None], 0)
        recent = np.where(was_open, recent, earlier)
    target = recent
    season = rhythm.per_block if rhythm.intraday else rhythm.per_season
    recent = np.vstack([np.full((-len(target) % season, target.shape[1]), np.nan), target])
    by_slot = recent.reshape(-1, season, target.shape[1])
    # Zeros that come round like clockwork, at night or on Sundays, do not make a series sparse.
    regular = ~(by_slot > 0).any(axis=0) & ((by_slot == 0).sum(axis=0) >= KINDS.regular_zeros)
    regular &= (season > 1) & (((by_slot > 0).sum(axis=0) >= KINDS.regular_zeros).any(axis=0))
    recent = np.where(regular, np.nan, by_slot).reshape(recent.shape)
    before = np.take_along_axis(recent, last_set(np.isfinite(recent))[:-1], 0)
    follows = (before > 0) & np.isfinite(recent[1:])
    drops, sales = (follows & (recent[1:] == 0)).sum(axis=0), (recent > 0).sum(axis=0)
    small = ~(recent % 1 > 0).any(axis=0) & (np.nansum(recent, axis=0) < KINDS.small_mean * sales)
    sparse = (drops >= KINDS.zero_share * follows.sum(axis=0)) & (drops > 1)
    sparse |= small & (recent == 0).any(axis=0)
    # One with hardly a sale yet is taken to be like most of the others.
    shown = sales > 2
    is_usual = (sparse & shown).sum() > shown.sum() / 2
    sparse |= is_usual & ~shown & ((recent == 0).any(axis=0) | (sales == 0))
    return [
        Kind.SIGNED if is_signed else Kind.SPARSE if is_sparse else Kind.POSITIVE
        for is_signed, is_sparse in zip(np.atleast_1d(negative), sparse, strict=True)
    ]
