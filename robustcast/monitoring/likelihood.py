"""The test for a clear break where a block is one row: a bank of likelihood ratio CUSUMs.

A score of input × error wastes most of what a single row says. Here each row is weighed under
Student's t against definite breaks: of each input's slope and of the level, in either direction, of
two sizes, and with little or much of the break hidden by the lagged target. A row in which the
input is at its usual value then costs nothing, and one in which it is far out counts in full.

In the kernels, series are the last axis and precision is single, so that the loops vectorise.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, kernel
from robustcast.monitoring.accumulate import CLIP, LONGEST_RUN, TAIL_WIDTH, learn_tail, reach
from robustcast.monitoring.cusum import Alarms
from robustcast.monitoring.rolling import blank, grown

Singles = NDArray[np.float32]

# In scales of the error, per standard deviation of the input.
_SIZES = (1.7, 4.5)
# The share of the last row's effect that the lagged target passes on to the forecast.
_HIDDEN = (0.0, 0.45, 0.85)
# The variance of a break's true size about each of those tried, as a share of its square.
_VAGUENESS = 0.1
# The law of the errors: its degrees of freedom, and its scale in mean absolute errors.
_FREEDOM, _SCALE = 5, 1.1
_VOLATILITY_RATE = 0.07
# A page takes more rows than this, so that a shock is none. The level has more bad days.
_ROWS_FOR_SLOPE, _ROWS_FOR_LEVEL = 2.5, 3.2
# About how often a channel's best ratio passes r by chance, in blocks, times r.
_CROSSINGS = 0.3
# What a log ratio must gain in each row for its run to go on, and to be dated as abrupt.
_LEAST_GAIN, _STEEP_GAIN = np.float32(0.3), np.float32(1)
# So that a run ends after some 14 idle rows at the most.
_LONGEST_CLIMB = np.float32(4)
_WILD, _CEILING = 1e3, 1e20
_LOG, _CLIMB, _RUN, _STEEP_CLIMB, _STEEP_RUN, _SIZE, _LIMIT = range(7)
_ALARM, _EVER_ALARMED, _RUN_WIDTH = range(7, 10)


@dataclass
class Likelihood:
    """Channel 0 is the level, and the others are the inputs."""

    ratios: Singles = field(default_factory=blank(np.float32))
    """(channel, break, direction, series)."""
    last_moves: Singles = field(default_factory=blank(np.float32))
    volatility: Singles = field(default_factory=blank(np.float32))
    runs: Singles = field(default_factory=blank(np.float32))
    tails: Floats = field(default_factory=blank())

    def update(
        self, errors: Floats, shifts: Floats, sizes: Floats, run_length: float, least_size: float
    ) -> Alarms:
        """Test (series, block) errors of mean absolute size 1 against the inputs' `shifts`.

        `sizes` say how much each block matters, by channel. The alarms have no row for the stream,
        and a run of -1 where there is no error to judge.
        """
        channels, series, blocks = sizes.shape
        self.ratios = grown(self.ratios, (channels, len(_SIZES) * len(_HIDDEN), 2, series))
        self.last_moves = grown(self.last_moves, (channels, series))
        self.volatility = grown(self.volatility, (series,), 1)
        self.runs = grown(self.runs, (channels, _RUN_WIDTH, series))
        self.tails = grown(self.tails, (channels, TAIL_WIDTH))
        moves = np.ones((blocks, channels, series), np.float32)
        moves[:, 1:] = shifts.transpose(2, 0, 1)
        found = [np.zeros(moves.shape, kind) for kind in (np.float32, bool)]
        found.append(np.full(moves.shape, -1, np.int8))
        _test(
            np.ascontiguousarray(errors.T.clip(-_WILD, _WILD) / _SCALE, np.float32),
            moves,
            np.ascontiguousarray(sizes.transpose(2, 0, 1), np.float32),
            (float(run_length * channels), least_size),
            (self.ratios, self.last_moves, self.volatility, self.runs, self.tails),
            (found[0], found[1], found[2]),
        )
        return Alarms(*(part.transpose(1, 2, 0) for part in found))

    def ever_alarmed(self) -> Flags:
        """(channel, series)."""
        return self.runs[:, _EVER_ALARMED] > 0


@kernel
def _test(
    errors: Singles,
    moves: Singles,
    sizes: Singles,
    rule: tuple[float, float],
    state: tuple[Singles, Singles, Singles, Singles, Floats],
    found: tuple[Singles, Flags, NDArray[np.int8]],
) -> None:
    """Fill in `found`: the evidence, the alarms and the runs, by (block, channel, series)."""
    (run_length, least_size), (evidence, active, lengths) = rule, found
    ratios, last_moves, volatility, runs, tails = state
    series = errors.shape[1]
    scales, logs = np.empty(series, np.float32), np.empty(series, np.float32)
    for block in range(len(errors)):
        error = errors[block]
        reporting = _follow_volatility(error, volatility, scales)
        if not reporting:
            continue
        bar, tail_start = (
            np.log(_CROSSINGS * run_length * reporting),
            np.log(max(reporting / 4, 20)),
        )
        for channel in range(len(ratios)):
            cap = np.float32(np.exp(bar / (_ROWS_FOR_SLOPE if channel else _ROWS_FOR_LEVEL)))
            run, tail = runs[channel], tails[channel]
            _weigh(
                error,
                scales,
                moves[block, channel],
                last_moves[channel],
                cap,
                ratios[channel],
                logs,
            )
            limit = np.float32(max(bar, tail_start + reach(tail, run_length, 1.0)))
            _follow_runs(logs, sizes[block, channel], limit, run, lengths[block, channel])
            above = excess = 0.0
            for one in range(series):
                log = abs(logs[one])
                if np.isnan(log):
                    continue
                share = logs[one] / max(run[_LIMIT, one], bar)
                evidence[block, channel, one] = min(max(share, -1.25), 1.25)
                if log < min(tail_start, bar) and not run[_ALARM, one]:
                    continue
                if log > tail_start and not run[_ALARM, one]:
                    above, excess = above + 1, excess + max(min(log, bar) - tail_start, 0)
                matters = run[_RUN, one] > 0 and np.sign(share) * run[_SIZE, one] >= least_size
                if matters and (abs(share) >= 1 or run[_ALARM, one]):
                    run[_ALARM, one] = run[_EVER_ALARMED, one] = active[block, channel, one] = True
                elif run[_ALARM, one]:
                    # Evidence that has raised one alarm is spent.
                    run[:_EVER_ALARMED, one] = 0
                    ratios[channel, :, :, one] = 0
            learn_tail(tail, above, excess, 1.0)


@kernel
def _follow_volatility(errors: Singles, volatility: Singles, scales: Singles) -> int:
    """Fill in what each error is to be multiplied by, and return how many errors there are.

    A volatile spell widens the law, so that more noise does not pass for a slope.
    """
    reporting = 0
    for one in range(len(errors)):
        square, variance = errors[one] ** 2, max(volatility[one], np.float32(1))
        scales[one] = np.float32(1) / np.sqrt(variance)
        if not np.isnan(square):
            reporting += 1
            seen = (_FREEDOM + 1) * square / (_FREEDOM + square / variance)
            volatility[one] += _VOLATILITY_RATE * (seen - volatility[one])
    return reporting


@kernel
def _weigh(
    errors: Singles,
    scales: Singles,
    moves: Singles,
    last_moves: Singles,
    cap: np.float32,
    ratios: Singles,
    logs: Singles,
) -> None:
    """Take one block into a channel's ratios. `logs` get the best, negative for a fall."""
    unit, freedom, vagueness = np.float32(1), np.float32(_FREEDOM), np.float32(_VAGUENESS)
    ceiling, scratch = np.float32(_CEILING), np.empty((4, len(errors)), np.float32)
    rise, fall, fresh_rise, fresh_fall = scratch[0], scratch[1], scratch[2], scratch[3]
    for one in range(len(errors)):
        moves[one] = moves[one] if abs(moves[one]) < _WILD else 0
        rise[one] = fall[one] = unit
    for kind in range(len(ratios)):
        size = np.float32(_SIZES[kind // len(_HIDDEN)])
        hidden = np.float32(_HIDDEN[kind % len(_HIDDEN)])
        ups, downs = ratios[kind, 0], ratios[kind, 1]
        for one in range(len(errors)):
            z = errors[one] * scales[one]
            effect = size * scales[one] * (moves[one] - hidden * last_moves[one])
            width = unit + vagueness * effect * effect
            null, height = (freedom + z * z) * width, unit / np.sqrt(width)
            up = null / (freedom * width + (z - effect) * (z - effect))
            down = null / (freedom * width + (z + effect) * (z + effect))
            # The cube is the power (freedom + 1) / 2 of Student's density.
            up, down = min(up * up * up * height, cap), min(down * down * down * height, cap)
            # Nothing of a break is hidden in its first row.
            if not hidden:
                fresh_rise[one], fresh_fall[one] = up, down
            if not np.isnan(z):
                ups[one] = min(max(ups[one] * up, fresh_rise[one]), ceiling)
                downs[one] = min(max(downs[one] * down, fresh_fall[one]), ceiling)
            rise[one], fall[one] = max(rise[one], ups[one]), max(fall[one], downs[one])
    for one in range(len(errors)):
        logs[one] = np.copysign(np.log(max(rise[one], fall[one])), rise[one] - fall[one])
        if np.isnan(errors[one]):
            logs[one] = np.nan
        else:
            last_moves[one] = moves[one]


@kernel
def _follow_runs(
    logs: Singles, sizes: Singles, limit: np.float32, run: Singles, lengths: NDArray[np.int8]
) -> None:
    """Follow how long each log ratio has been climbing, and fill in the likeliest `lengths`."""
    zero, unit, clip = np.float32(0), np.float32(1), np.float32(CLIP)
    last, climb, steep_climb = run[_LOG], run[_CLIMB], run[_STEEP_CLIMB]
    rows, steep_rows, mean_size, limits = run[_RUN], run[_STEEP_RUN], run[_SIZE], run[_LIMIT]
    for one in range(len(logs)):
        log = abs(logs[one])
        if not np.isnan(log):
            gain = log - max(last[one] if logs[one] > 0 else -last[one], zero)
            last[one] = logs[one]
            climb[one] = min(max(climb[one] + gain - _LEAST_GAIN, zero), _LONGEST_CLIMB)
            steep_climb[one] = max(steep_climb[one] + gain - _STEEP_GAIN, zero)
    for one in range(len(logs)):
        if not np.isnan(logs[one]):
            # A break must not raise its own threshold.
            limits[one] = min(limits[one], limit) if rows[one] else limit
            rows[one] = min(rows[one] + unit, np.float32(LONGEST_RUN)) if climb[one] else zero
            steep_rows[one] = min(steep_rows[one] + unit, rows[one]) if steep_climb[one] else zero
    for one in range(len(logs)):
        if not np.isnan(logs[one] + sizes[one]):
            surprise = min(max(sizes[one], -clip), clip) - mean_size[one]
            mean_size[one] += surprise / min(max(rows[one], unit), np.float32(8))
        abrupt = np.float32(4) * steep_climb[one] > abs(last[one])
        lengths[one] = -1 if np.isnan(logs[one]) else steep_rows[one] if abrupt else rows[one]
