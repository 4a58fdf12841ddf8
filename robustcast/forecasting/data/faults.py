"""Values that a sensor or a feed got wrong: stuck runs, sentinels and jumps of unit.

A value is judged against its own series' recent past, and only what that past makes absurd is
flagged: a wrongly distrusted value costs the forecast more than a missed one. A cheap pass finds
the few cells where a fault could begin, and only those are compared with their reference.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.rhythm import Rhythm


class Fault(IntEnum):
    """Why a value is distrusted."""

    NONE = 0
    STUCK = 1
    SENTINEL = 2
    UNIT_JUMP = 3


Faults = NDArray[np.int8]

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999990, 999999)
_CODES = np.array([*_NINES, 8888, 9999999, 32767, 32768, 65535, 2**31 - 1, 2**31])
_CODES = np.union1d(_CODES, _CODES.astype(np.float32))  # As a single-precision column holds them.
_LEAST_REFERENCE = 20
_STUCK_CHANCE = 1e-9
_SHORTEST_RUN = 5
_SHORTEST_DROP = 3
_CELLS_AT_ONCE = 2_000_000


def _spans(periods_per_block: int) -> tuple[int, int]:
    """The length of a reference, and how long a fault lasts before it counts as the new level."""
    return max(28 * periods_per_block, 100), max(7 * periods_per_block, 10)


def fault_reach(periods_per_block: int) -> int:
    """How many earlier columns a verdict can depend on."""
    return sum(_spans(periods_per_block)) + 1


def is_code(values: Floats) -> Flags:
    """Which values are among the numbers that systems write for "no value"."""
    size = np.abs(values)
    coded = (size >= _CODES.min()) & (size <= _CODES.max())
    coded[coded] = np.isin(size[coded], _CODES)
    return np.asarray(coded)


def input_role(known: bool, rhythm: Rhythm) -> str:
    """From day to day a known covariate may be a plan, which can hold or jump at will."""
    return "plan" if known and not rhythm.intraday else "sensor"


def find_faults(values: Floats, role: str, periods_per_block: int) -> Faults:
    """The `Fault` of each (series, period), judged by that value and earlier ones.

    `role` is "target", "sensor" or "plan". A plan is only checked for codes.
    """
    search, faults = (
        _Search(values, periods_per_block, role == "target"),
        np.zeros_like(values, np.int8),
    )
    searches = [
        (Fault.UNIT_JUMP, search.jumps_up()),
        (Fault.UNIT_JUMP, search.jumps_down()),
        (Fault.STUCK, search.stuck_runs()),
        (Fault.SENTINEL, search.zeros()),
        (Fault.SENTINEL, search.codes()),
    ]
    for fault, findings in searches[-1:] if role == "plan" else searches:
        for series, onsets, wrong, proof in findings:
            event, offset = np.nonzero(wrong & np.logical_or.accumulate(proof, axis=1))
            faults[series[event], onsets[event] + offset] = fault
    return faults


# Each event's series and first column; then, by offset from that column, the cells that are wrong
# if it is a fault, and the cells that prove it one.
_Findings = Iterator[tuple[Integers, Integers, Flags, Flags]]


@dataclass
class _Search:
    values: Floats
    periods_per_block: int
    target: bool

    def __post_init__(self) -> None:
        self.reference, self.hold = _spans(self.periods_per_block)
        self.size = np.abs(self.values)
        self.repeats = np.zeros_like(self.values, bool)
        self.repeats[:, 1:] = self.values[:, 1:] == self.values[:, :-1]

    @cached_property
    def recent(self) -> Floats:
        """The largest size among the four values before each."""
        recent = np.full_like(self.values, np.nan)
        for lag in range(1, 5):
            np.fmax(recent[:, lag:], self.size[:, :-lag], out=recent[:, lag:])
        return recent

    @cached_property
    def present_count(self) -> NDArray[np.int32]:
        return _running_count(~np.isnan(self.values))

    @cached_property
    def repeat_count(self) -> NDArray[np.int32]:
        return _running_count(self.repeats)

    @cached_property
    def zero_count(self) -> NDArray[np.int32]:
        return _running_count(self.size == 0)

    @cached_property
    def _padded(self) -> Floats:
        return np.pad(self.values, ((0, 0), (self.reference, self.hold)), constant_values=np.nan)

    def codes(self) -> _Findings:
        """Codes such as -9999 that lie far outside everything else."""
        for series, onsets, past, ahead in self._events(is_code(self.values), 1, varied=False):
            code = ahead[:, 0]
            past[is_code(past)] = np.nan
            low, high, count = _extent(past)
            beyond = np.maximum(low - code, code - high)
            # 99 and 999 are also honest readings, at the top of a spike or of a price list.
            margin = np.where(code < 0, 2, 10) * (high - low)
            far = (beyond > margin) & (beyond > np.abs(code) * np.where(code < 0, 0.5, 0.9))
            far &= (high > low) | (code < 0) | (code >= 9999)
            wrong = np.where(count >= _LEAST_REFERENCE, far, (code <= -999) & (far | (count == 0)))
            yield series, onsets, wrong[:, None], wrong[:, None]

    def zeros(self) -> _Findings:
        """Zeros that lie far below everything else."""
        for series, onsets, past, ahead in self._events(self._rare_zeros()):
            past[(past == 0) | is_code(past)] = np.nan
            low, high, _ = _extent(past)
            # A target may well be zero for a day: shops close.
            far = (high > low) & (low > (6 if self.target else 4) * (high - low))
            wrong = _leading(ahead == 0) & far[:, None]
            yield series, onsets, wrong, wrong

    def _rare_zeros(self) -> Flags:
        """The starts of runs of zeros whose reference has few."""
        begins = (self.size == 0) & ~self.repeats
        if begins.any():
            series, onsets = np.nonzero(begins)
            zeros = self._count_before(self.zero_count, series, onsets)
            begins[begins] = zeros / self.reference < 0.05
        return np.asarray(begins)

    def stuck_runs(self) -> _Findings:
        """Runs of one value, far longer than the series' own repeats could explain."""
        for series, onsets, past, ahead in self._events(self._run_starts()):
            value = ahead[:, :1]
            low, high, count = _extent(past)
            same = past[:, 1:] == past[:, :-1]
            seen = (past == value).sum(axis=1)
            chance = (np.maximum(same.sum(axis=1), seen) + 1) / (count + 2)
            needed = np.maximum(_improbable_length(chance), 2 * _long_run(same) + 2)
            if not self.target:
                # Calm, saturated and coarse readings rest for hours on end.
                needed = np.maximum(needed, np.where(chance > 0.02, self.periods_per_block, 0))
            # A drop to a zero that was never seen before needs less proof.
            new_zero = (value[:, 0] == 0) & (seen == 0)
            abrupt = np.abs(past[:, -1]) > (high - low) / 5
            needed[new_zero & (low > 0) & (abrupt | self.target)] = _SHORTEST_RUN
            needed[new_zero & (low > (high - low) / 2)] = _SHORTEST_DROP
            needed = np.maximum(needed, self.periods_per_block / 3)
            ceiling = (value[:, 0] == high) & (seen > 2)
            usual = (seen > 0.1 * count) | ceiling
            wrong = _leading(ahead == value) & ~usual[:, None]
            yield series, onsets, wrong, wrong & (np.arange(self.hold) + 1 >= needed[:, None])

    def _run_starts(self) -> Flags:
        """The starts of the runs that could be long enough."""
        begins = np.zeros_like(self.repeats)
        begins[:, :-2] = ~self.repeats[:, :-2] & self.repeats[:, 1:-1] & self.repeats[:, 2:]
        if not begins.any():
            return begins
        series, onsets = np.argwhere(begins).T
        repeats = self._count_before(self.repeat_count, series, onsets, skip=1)
        present = self._count_before(self.present_count, series, onsets)
        needed = _improbable_length((repeats + 1) / (present + 2)).astype(int)
        ends = np.minimum(onsets + needed, self.values.shape[1])
        long = self.repeat_count[series, ends] - self.repeat_count[series, onsets] >= needed - 1
        zeros = self._count_before(self.zero_count, series, onsets)
        begins[series, onsets] = long | ((self.size[series, onsets] == 0) & (zeros == 0))
        return begins

    def _count_before(
        self, counts: NDArray[np.int32], series: Integers, onsets: Integers, skip: int = 0
    ) -> NDArray[np.int32]:
        """A running count's rise over each onset's reference, less its first `skip` columns."""
        starts = np.minimum(np.maximum(onsets - self.reference, 0) + skip, onsets)
        return np.asarray(counts[series, onsets] - counts[series, starts])

    def jumps_up(self) -> _Findings:
        """Values a hundred times the largest usual ones."""
        begins = (self.size > 0) & ~(self.size <= 10 * self.recent)
        for series, onsets, past, ahead in self._events(begins):
            # The third largest, so that one earlier fault does not hide the next.
            top = np.partition(np.nan_to_num(np.abs(past)), -3, axis=1)[:, -3, None]
            wrong = (np.abs(ahead) > 3 * top) & (top > 0) & (np.abs(ahead[:, :1]) > top)
            yield series, onsets, wrong, np.abs(ahead) > 100 * top

    def jumps_down(self) -> _Findings:
        """Values of a positive series that shrink hundreds of times, to below any seen before."""
        begins = (self.values > 0) & (self.size * 100 < self.recent)
        if begins.any():
            series, onsets = np.nonzero(begins)
            negatives = self._count_before(_running_count(self.values < 0), series, onsets)
            begins[begins] = negatives == 0
        for series, onsets, past, ahead in self._events(begins):
            past[past == 0] = np.nan
            low, high, _ = (bound[:, None] for bound in _extent(past))
            small = (ahead < low) & (ahead < high / 500)
            wrong = _leading(small | np.isnan(ahead)) & (ahead > 0)
            # A count can truly collapse, and one wild value can land next to zero.
            fraction = (ahead < low / 100) & (ahead != np.round(ahead))
            needed = np.where(fraction, np.where(low > 0.8 * high, 1, 3), _SHORTEST_RUN)
            yield series, onsets, wrong, wrong & (wrong.cumsum(axis=1) >= needed)

    def _events(
        self, begins: Flags, length: int | None = None, *, varied: bool = True
    ) -> Iterator[tuple[Integers, Integers, Floats, Floats]]:
        """The series and column of each beginning, the values before it, and those from it on."""
        length = length or self.hold
        if not begins.any():
            return
        series, onsets = np.nonzero(begins)
        if varied:
            # In a binary, mostly-zero or step-like column, nothing is absurd.
            present = self._count_before(self.present_count, series, onsets)
            repeats = self._count_before(self.repeat_count, series, onsets, skip=1)
            enough = present >= max(_LEAST_REFERENCE, 7 * self.periods_per_block)
            kept = enough & (repeats < 0.6 * present)
            series, onsets = series[kept], onsets[kept]
        offsets = np.arange(-self.reference, length)
        step = max(_CELLS_AT_ONCE // len(offsets), 1)
        for start in range(0, len(series), step):
            rows, firsts = series[start : start + step], onsets[start : start + step]
            window = sliding_window_view(self._padded, len(offsets), axis=1)[rows, firsts]
            yield rows, firsts, window[:, : self.reference], window[:, self.reference :]


def _running_count(flags: Flags) -> NDArray[np.int32]:
    """Column `t` counts the flags before `t`."""
    counts = np.zeros_like(flags, np.int32, shape=(len(flags), flags.shape[1] + 1))
    np.cumsum(flags, axis=1, out=counts[:, 1:])
    return counts


def _extent(past: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's least and greatest value, and its number of values."""
    count = (~np.isnan(past)).sum(axis=1, dtype=float)
    return np.fmin.reduce(past, axis=1), np.fmax.reduce(past, axis=1), count


def _improbable_length(chance: Floats) -> Floats:
    """The length of a run that is out of the question, given the chance of one repeat."""
    return np.asarray(1 + np.log(_STUCK_CHANCE) / np.log(chance)).clip(min=_SHORTEST_RUN)


def _leading(flags: Flags) -> Flags:
    return np.logical_and.accumulate(flags, axis=1)


def _long_run(same: Flags) -> Integers:
    """The length of each row's second longest run: the longest may have been a fault."""
    position = np.arange(same.shape[1])
    lengths = position - np.maximum.accumulate(np.where(same, -1, position), axis=1)
    lengths[:, :-1][same[:, 1:]] = 0
    second: Integers = np.partition(lengths, -2, axis=1)[:, -2] + 1
    return second
