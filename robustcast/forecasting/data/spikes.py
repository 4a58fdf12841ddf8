"""Values so far above the recent ones that a forecast must not carry them on."""

import numpy as np

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.data.closures import flag_states
from robustcast.forecasting.data.filters import trailing_count, trailing_max
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.tuning import DOUBTS


def spikes(panel: RawPanel, values: Floats) -> tuple[Flags, Flags]:
    """(period, series), twice: values far above the largest of late.

    The first have no known cause, as when a digit has slipped. The second bear a rare flag, as a
    promotion does.
    """
    sizes, length = np.abs(values), max(16 * panel.rhythm.per_block, 64)
    before, flagged = np.maximum(np.arange(len(values)) - 1, 0), np.zeros(values.shape, bool)
    for state in flag_states(panel):
        if state.any():
            flagged |= state & (trailing_count(state, length, before) < length // 5)
    ordinary = np.where(flagged, np.nan, sizes)
    heights = sizes / trailing_max(ordinary, length)[before]
    if (heights > DOUBTS.surge).any():
        heights[trailing_count(ordinary > 0, length, before) < length // 4] = 0
    odd = (heights > DOUBTS.spike) & ~flagged
    for covariate in panel.covariates if odd.any() else ():
        if covariate.known and covariate.labels is None:
            high, low = (s * trailing_max(s * covariate.values, length)[before] for s in (1, -1))
            odd &= ~(np.abs(covariate.values - (high + low) / 2) > high - low)
    return odd, (heights > DOUBTS.surge) & flagged
