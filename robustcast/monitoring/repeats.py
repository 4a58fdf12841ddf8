"""Runs of one value, before the forecaster has proof that they are stuck and after it gives in.

A run takes some rows to prove, and a model test would page sooner. A run that lasts is learnt as
the new level, though the sensor is as stuck as ever.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.log import Fault
from robustcast.monitoring.rolling import LEAST_REFERENCE, blank, grown

_STUCK = int(Fault.STUCK)
# A run is only ever proven within so many rows, and where repeats and its value are this rare.
_LONGEST_DOUBT, _RARE, _MEMORY = 10, 0.1, 100
_LAST, _RUN, _CODE, _ODD, _BLOCKS, _REPEATS, _ZEROS, _WIDTH = range(8)


@dataclass
class Repeats:
    state: Floats = field(default_factory=blank())

    def update(
        self, values: Floats, codes: NDArray[np.int8], longest: int
    ) -> tuple[NDArray[np.int8], Integers, Flags]:
        """By (column, series, block): the fault, the run, and whether it may yet prove stuck.

        A run is the number of blocks on end that only repeated a value. It keeps its fault until
        it is `longest` blocks long. `values` also have rows.
        """
        self.state = grown(self.state, (*codes.shape[:2], _WIDTH))
        codes = codes.copy()
        runs, doubtful = np.zeros(codes.shape, np.int64), np.zeros(codes.shape, bool)
        _follow(values, longest, self.state, codes, runs, doubtful)
        return codes, runs, doubtful


@kernel
def _follow(
    values: Floats,
    longest: int,
    states: Floats,
    codes: NDArray[np.int8],
    runs: Integers,
    doubtful: Flags,
) -> None:
    for column, series in np.ndindex(states.shape[:2]):
        state = states[column, series]
        for block in range(codes.shape[2]):
            code, seen, same = codes[column, series, block], False, state[_BLOCKS] > 0
            for row in range(values.shape[3]):
                value = values[column, series, block, row]
                if not np.isnan(value):
                    seen, same, state[_LAST] = True, same and value == state[_LAST], value
            # A faulty input comes as missing.
            if not (seen or code == _STUCK):
                continue
            if column and code and code != _STUCK:
                same = False
            run = state[_RUN] = state[_RUN] + 1 if same else 0
            runs[column, series, block] = run
            if code or not same:
                state[_CODE] = code if same or code == _STUCK else 0
            elif run < longest:
                codes[column, series, block] = state[_CODE]
            zero = state[_LAST] == 0
            if not same:
                common = max(state[_REPEATS], zero * state[_ZEROS])
                state[_ODD] = state[_BLOCKS] >= LEAST_REFERENCE and common < _RARE
            doubtful[column, series, block] = state[_ODD] > 0 and 0 < run < _LONGEST_DOUBT
            state[_BLOCKS] = min(state[_BLOCKS] + 1, _MEMORY)
            state[_REPEATS] += (same - state[_REPEATS]) / state[_BLOCKS]
            state[_ZEROS] += (zero - state[_ZEROS]) / state[_BLOCKS]
