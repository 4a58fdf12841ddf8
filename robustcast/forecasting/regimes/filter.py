"""One filter that judges every value of the target against the stable model.

A value is ordinary, or belongs to a run. A run either holds one value, as a closed shop and a stuck
sensor do, or lies far from the level, as a typo and a new level do. Values in a run are withheld
from learning, and the run has a chance of lasting, which grows with its length. When a new level is
likelier than not, the series is rescaled, so that candidates see no step. Its run goes on all the
same, until the old level is too unlikely to come back.

How often runs begin is learnt from each series, and how often they last from its siblings too.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, inner_kernel, kernel
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.stable.links import Links
from robustcast.forecasting.stable.moments import Dynamics
from robustcast.forecasting.tuning import REGIMES


class State(IntEnum):
    ORDINARY = 0
    NOT_OPEN = 1
    HELD = 2
    """Closed, if the value is zero, and otherwise stuck."""
    APART = 3
    """An outlier, or the start of a new level."""


@dataclass(frozen=True)
class Expectation:
    """What the filter is told. Arrays are (period, series), or (series,) from `links` on."""

    structure: Floats
    """Seasons, effects and drift, on the link's scale."""
    noise: Floats
    """Factors on the size of the errors."""
    doubt: Floats
    """Variance to add to that of the errors."""
    off_season: Flags
    links: Links
    dynamics: Dynamics
    spreads: Floats
    """(series, 2), as in `Stable`."""
    openings: Floats
    """The position at which its history begins. If that is infinite, its first sale opens it."""

    @classmethod
    def blind(
        cls, off_season: Flags, links: Links, dynamics: Dynamics, openings: Floats
    ) -> "Expectation":
        """Before anything has been fitted."""
        nothing, count = np.zeros(off_season.shape), off_season.shape[1]
        spreads = np.zeros((count, 2))
        return cls(nothing, nothing + 1, nothing, off_season, links, dynamics, spreads, openings)


@dataclass(frozen=True)
class Regimes:
    """Arrays are (period, series), as judged just after each period."""

    values: Floats
    """The ordinary values, at the level in force at the cutoff. NaN for any other."""
    shifts: Floats
    """The factor from those to the user's units; for series that can be negative, the summand."""
    states: NDArray[np.int8]
    lengths: NDArray[np.float32]
    """The periods that the run has lasted."""
    lasting: NDArray[np.float32]
    """The chance that it lasts for good."""
    others: Floats
    """What it holds, or how far it lies apart, as a further shift. After a step, the shift back."""
    signed: bool

    def levelled(self, target: Floats) -> Floats:
        """Any values, at the level in force at the cutoff."""
        return target - self.shifts if self.signed else target / self.shifts


def judge(
    target: Floats, expected: Expectation, kind: Kind, rhythm: Rhythm, cutoff: int
) -> Regimes:
    """Runs that were decided before the position `cutoff` are marked from their first value."""
    shape, links, dynamics = target.shape, expected.links, expected.dynamics
    regimes = Regimes(
        target.copy(),
        np.empty(shape),
        np.zeros(shape, np.int8),
        np.zeros(shape, np.float32),
        np.zeros(shape, np.float32),
        np.zeros(shape),
        kind is Kind.SIGNED,
    )
    series = np.zeros(shape[1], _SERIES)
    series["power"], series["size"], series["opening"] = (
        links.powers,
        links.sizes,
        expected.openings,
    )
    series["gain"], series["memory"] = dynamics.gains, dynamics.memories
    series["error"], series["departure"] = expected.spreads.T
    series["shift"] = series["earlier_shift"] = kind is not Kind.SIGNED
    series["last"], series["step_odds"] = np.nan, np.inf
    kinds = kind is Kind.SIGNED, kind is Kind.SPARSE
    _judge(
        target,
        np.ascontiguousarray(expected.structure),
        np.ascontiguousarray(expected.noise),
        np.ascontiguousarray(expected.doubt),
        expected.off_season,
        series,
        kinds,
        (rhythm.per_block, rhythm.per_season if rhythm.has_weekdays else 1),
        cutoff,
        tuple(vars(regimes).values())[:-1],
    )
    now = regimes.shifts[min(max(cutoff - 1, 0), len(target) - 1)].copy()
    if kind is Kind.SIGNED:
        regimes.values[:] += now
        regimes.shifts[:] -= now
    elif (now != 1).any():
        regimes.values[:] *= now
        regimes.shifts[:] /= now
    return regimes


_SERIES = np.dtype(
    [
        (name, "f8")
        for name in (
            # Given.
            *("power", "size", "gain", "memory", "opening"),
            # The ordinary state: its level, its last departure, and the usual sizes of both errors.
            *("count", "level", "last_departure", "gap", "error", "departure", "shift"),
            "earlier_shift",
            # How often a zero, a further zero, a repeat and a far value have come, and could have.
            *("zeros", "zero_chances", "rezeros", "rezero_chances", "repeats", "fars"),
            # The present run. `odds` are those of a held value against chance.
            *("state", "length", "began", "other", "odds", "last", "held_since", "lasting"),
            "repeated",
            # The last step: when it began, and the odds that it lasts, were it one period old.
            *("step_began", "step_odds"),
            # How many runs have ended, and how many have lasted.
            *("ended", "lasted"),
        )
    ]
)
_ORDINARY, _NOT_OPEN, _HELD, _APART = map(float, State)
_TAIL, _FAR, _FAR_INTRADAY = REGIMES.tail, REGIMES.far, REGIMES.far_intraday
_LASTING, _CLOSING, _STICKING = REGIMES.lasting, REGIMES.closing, REGIMES.sticking
_WARY, _SETTLED, _STRAY = REGIMES.wary, REGIMES.settled, REGIMES.stray
_SPARSE_TAIL = REGIMES.sparse_tail
_LEAST_COUNT, _SCALE_BLOCKS = REGIMES.least_count, REGIMES.scale_blocks


@kernel
def _judge(
    target: Floats,
    structure: Floats,
    noise: Floats,
    doubt: Floats,
    off_season: Flags,
    series: NDArray[Any],
    kinds: tuple[bool, bool],
    spans: tuple[int, int],
    cutoff: int,
    out: tuple[Floats, Floats, NDArray[np.int8], NDArray[np.float32], NDArray[np.float32], Floats],
) -> None:
    """Fills `out`, the arrays of `Regimes`. `spans` are the periods in a block and in a week."""
    values, shifts, states, lengths, lasting, others = out
    (signed, sparse), (per_block, per_week) = kinds, spans
    ended = lasted = 0.0
    for period in range(len(target)):
        present = in_runs = 0.0
        for k in range(len(series)):
            own, value = series[k], target[period, k]
            own.gap += 1
            if off_season[period, k] and own.state == _HELD:
                # The zeros just before a closed season belong to it.
                own.length -= 1
                own.state = _HELD if own.length > 0 else _ORDINARY
            if value != value:
                continue
            before = own.state
            cell = structure[period, k], noise[period, k], doubt[period, k]
            _step(own, value, period, cell, signed, sparse, per_block)
            if own.state == _ORDINARY:
                values[period, k] = value - own.shift if signed else value / own.shift
                ended += before >= _HELD
            else:
                values[period, k] = np.nan
            if own.state == _HELD and before != _HELD and period < cutoff:
                for earlier in range(int(own.began), period):
                    values[earlier, k] = np.nan
            present, in_runs = (
                present + 1,
                in_runs + (own.state >= _HELD and own.length <= 3 * per_week),
            )
        for k in range(len(series)):
            own = series[k]
            if own.state >= _HELD and target[period, k] == target[period, k]:
                together = max(in_runs - 1, 0) / max(present - 1, 1) * min((present - 1) / 3, 1)
                # Siblings share a storm too, so their first days of it settle little.
                speed = 1 + together * min(0.7 * (own.length / per_week) ** 2, 3.0)
                blocks = speed * own.length / per_block
                own.lasting = _lasting(own, blocks, lasted, ended, kinds, per_block)
                if own.state == _APART and _confirmed(own, period, signed):
                    lasted += 1 if own.step_odds < np.inf else -1
                    ended += own.step_odds == np.inf
                    for earlier in range(int(own.began) if period < cutoff else period, period + 1):
                        value = target[earlier, k]
                        values[earlier, k] = value - own.shift if signed else value / own.shift
            shifts[period, k], states[period, k] = own.shift, own.state
            if own.state != _ORDINARY:
                lengths[period, k], others[period, k] = own.length, own.other
                lasting[period, k] = own.lasting
            elif _step_odds(own, period) < _SETTLED:
                back = own.earlier_shift - own.shift if signed else own.earlier_shift / own.shift
                lengths[period, k], others[period, k] = period - own.step_began + 1, back
                lasting[period, k] = 1 - 1 / (1 + _step_odds(own, period))


@inner_kernel
def _step(
    own: Any,
    value: float,
    period: int,
    cell: tuple[float, float, float],
    signed: bool,
    sparse: bool,
    per_block: int,
) -> None:
    """Set a series' state after one value, and learn the value if it is ordinary."""
    structure, noise, doubt = cell
    if period < own.opening and (value == 0 or own.opening < np.inf):
        own.state, own.other, own.lasting = _NOT_OPEN, 0.0, 1.0
        return
    own.opening = 0.0
    departure = (
        _linked(own, value - own.shift if signed else value / own.shift) - structure - own.level
    )
    carried = own.last_departure * (own.memory if own.gap == 1 else own.memory**own.gap)
    # While a series is not seen, its level goes on wandering.
    wander = 1 + (own.gap - 1) * (own.gain + own.memory * (1 - own.gain)) ** 2
    error_size = np.sqrt((own.error * noise) ** 2 * wander + doubt) + 1e-9
    far = min(
        abs(departure - carried) / error_size,
        abs(departure) / (np.sqrt((own.departure * noise) ** 2 + doubt) + 1e-9) * 1.3,
    )
    own.repeated *= value == own.last
    is_held = (value == own.last or value == 0) and _is_held(
        own, value, period, far, signed, sparse
    )
    if value != own.last and value != 0:
        own.zero_chances += own.last != 0
        own.rezero_chances += own.last == 0
    own.last, judged = value, own.count >= _LEAST_COUNT * min(per_block, 4) and not sparse
    # Far values that keep coming are the series' ordinary tail.
    bar = (
        (_FAR_INTRADAY if per_block > 1 else _FAR)
        * np.sqrt(1 + 100 * own.fars / (own.count + 100))
        * _WARY**own.lasted
    )
    expected = _unlinked(own, own.level + carried + structure)
    if is_held:
        own.length = own.length + 1 if own.state == _HELD else period - own.held_since + 1
        own.state, own.other, own.began = _HELD, value, own.held_since
        return
    if judged and (signed or (value > 0 and expected > 0)):
        other = value - own.shift - expected if signed else value / own.shift / expected
        if own.state == _APART:
            # A run goes on while values are nearer to it than to the old level.
            moved = expected + own.other if signed else expected * own.other
            run = _linked(own, moved) - structure - own.level - carried
            if (departure - carried) / run > 0.5 and (far > 2 or abs(run) < 4 * error_size):
                own.length += 1
                own.other += (other - own.other) / min(own.length, 2.0 * per_block)
                return
        if _step_odds(own, period) < _SETTLED and _leads_back(own, other, signed):
            bar = min(bar, _FAR_INTRADAY if per_block > 1 else _FAR)
        if far > bar:
            own.ended += own.state == _APART
            own.state, own.length, own.began, own.other = _APART, 1.0, period, other
            own.fars += 1
            return
    own.ended += own.state >= _HELD
    own.state = _ORDINARY
    own.count += 1
    if own.count > 1:
        rate = max(1 / (own.count + 4), 1 / (_SCALE_BLOCKS * per_block))
        limit = 4 * error_size if own.count > _LEAST_COUNT else np.inf
        own.error += rate * (
            min(abs(departure - carried), limit) / noise / np.sqrt(wander) - own.error
        )
        own.departure += rate * (
            min(abs(departure), 4 * own.departure * noise + limit) / noise - own.departure
        )
    gain = max(1 / own.count, min(own.gain * own.gap, 1.0))
    own.level += gain * departure
    own.last_departure, own.gap = (
        departure * (1 - gain) if own.gap > 1 or own.count == 1 else departure,
        0.0,
    )


@inner_kernel
def _is_held(own: Any, value: float, period: int, far: float, signed: bool, sparse: bool) -> bool:
    """Whether chance cannot explain a zero or a repeat, going by how often those have come."""
    if value != own.last:
        own.held_since, own.odds = period, _CLOSING / (30 if sparse or signed else 1)
        chance = (own.zeros + 0.5 * sparse) / (own.zero_chances + 1)
        # A zero is no surprise where the series was expected to be near it.
        chance = max(chance, 1e-4 + 1 / (1 + (far / 3) ** 8))
        own.zeros, own.zero_chances = own.zeros + 1, own.zero_chances + 1
        own.odds /= min(chance, 1.0)
        return bool(own.odds > 1)
    if value == 0:
        if own.state == _HELD:
            return True
        usual = (own.zeros + sparse) / (own.zero_chances + 1 + sparse)
        chance = (own.rezeros + 2 * usual) / (own.rezero_chances + 2)
        own.rezeros, own.rezero_chances = own.rezeros + 1, own.rezero_chances + 1
        own.odds /= min(max(chance, 1e-4), 1.0)
    else:
        if own.state == _HELD:
            return True
        if not own.repeated:
            own.held_since, own.odds = period, _STICKING
        own.odds /= min(
            (own.repeats - own.repeated + 1) / (max(own.count - own.repeated, 0) + 10), 1.0
        )
        own.repeats, own.repeated = own.repeats + 1, own.repeated + 1
    # Only a series that has varied can be stuck.
    return bool(own.odds > 1 and own.count - own.repeated >= 3)


@inner_kernel
def _lasting(
    own: Any, blocks: float, lasted: float, ended: float, kinds: tuple[bool, bool], per_block: int
) -> float:
    """The chance that the present run is for good, after so many `blocks` of evidence.

    `lasted` and `ended` count the earlier runs of all the series.
    """
    prior, (signed, sparse) = _LASTING, kinds
    if own.state == _APART:
        size = 0.0 if signed else abs(np.log(own.other))
        # In a series whose moves persist, so does a large one, unless it is a slipped digit.
        prior += 0.5 * own.memory * (per_block == 1) * np.exp(-size / 0.3)
        prior = (lasted + 10 * prior) / (lasted + ended + 10) / 2 + prior / 2
        prior = (own.lasted + 2 * prior) / (own.lasted + own.ended + 2)
        if _leads_back(own, own.other, signed):
            blocks *= 2
        if own.length == 1 and not signed:
            prior /= max(own.other, 1.0) ** 2
    else:
        prior = 2 * prior / (own.ended + 2) ** 0.5 / 2**0.5
    if blocks < 1:
        return float(prior * blocks)
    return float(prior / (prior + (1 - prior) * blocks ** -(_SPARSE_TAIL if sparse else _TAIL)))


@inner_kernel
def _leads_back(own: Any, other: float, signed: bool) -> bool:
    """Whether a further shift by `other` gives the level before the last step."""
    if signed:
        return bool(abs(own.shift + other - own.earlier_shift) < abs(other) / 4)
    return bool(abs(np.log(own.shift * other / own.earlier_shift)) < abs(np.log(other)) / 4)


@inner_kernel
def _step_odds(own: Any, period: int) -> float:
    """That the last step is for good. They are infinite if there is none to undo."""
    return float(own.step_odds * (period - own.step_began + 1) ** _TAIL)


@inner_kernel
def _confirmed(own: Any, period: int, signed: bool) -> bool:
    """Move the level if the present run is likelier than not to last, or to end the last step."""
    odds, old = _step_odds(own, period), own.shift
    # A step that is not for good ends in this period with the chance tail / age.
    ends = _TAIL / (period - own.step_began + 1) / (1 + odds) * own.length**_TAIL
    is_back = odds < _SETTLED and _leads_back(own, own.other, signed)
    if is_back and (ends > _STRAY or own.lasting > 0.5):
        own.shift, own.step_odds = own.earlier_shift, np.inf
        own.lasted, own.ended, own.fars = own.lasted - 1, own.ended + 1, own.fars - 1
    elif own.lasting > 0.5:
        own.shift = old + own.other if signed else old * own.other
        own.step_odds = own.lasting / (1 + 1e-9 - own.lasting) / (period - own.began + 1) ** _TAIL
        own.step_began, own.lasted = own.began, own.lasted + 1
    else:
        return False
    own.state, own.gap, own.earlier_shift = _ORDINARY, 0.0, old
    # The noise may not have been rescaled with the level.
    if not signed:
        own.error *= max(1 / own.other, 1.0) ** 0.5
        own.departure *= max(1 / own.other, 1.0) ** 0.5
    return True


@inner_kernel
def _linked(own: Any, value: float) -> float:
    share = value / own.size
    if own.power == 0:
        return float(np.log(max(share, 1e-6)))
    return float(share - 1 if own.power == 1 else 2 * (np.sqrt(max(share, 0.0)) - 1))


@inner_kernel
def _unlinked(own: Any, linked: float) -> float:
    if own.power == 0:
        return float(own.size * np.exp(linked))
    return float(own.size * (1 + linked if own.power == 1 else max(1 + linked / 2, 0.0) ** 2))
