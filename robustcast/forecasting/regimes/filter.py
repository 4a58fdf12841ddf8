"""One filter that judges every value of the target against the stable model.

A value is ordinary, or belongs to a run. A run either holds one value, as a closed shop and a stuck
sensor do, or lies far from the level, as a typo and a new level do. Values in a run are withheld
from learning, and the run has a chance of lasting, which grows with its length. When a new level is
likelier than not, the series is rescaled, so that candidates see no step.

How often runs begin is learnt from each series, and how often they last from its siblings too.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers, inner_kernel, kernel
from robustcast.forecasting.data.kinds import Kind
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
    openings: Integers
    """The position from which a zero is a value. Any other value opens a series too."""

    @classmethod
    def blind(
        cls, off_season: Flags, links: Links, dynamics: Dynamics, openings: Integers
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
    """What it holds, or how far it lies apart, as a further shift."""
    signed: bool

    def levelled(self, target: Floats) -> Floats:
        """Any values, at the level in force at the cutoff."""
        return target - self.shifts if self.signed else target / self.shifts


def openings(target: Floats, kind: Kind) -> Integers:
    """(series,): in hindsight, the position at which each opened; past the end if it has not.

    The zeros before a first sale are history only if chance explains them, as in sparse demand.
    """
    sold, seen = np.abs(target) > 0, np.isfinite(target)
    since = np.maximum.accumulate(sold, axis=0)
    firsts = np.where(since[-1], sold.argmax(axis=0), len(target))
    if kind is not Kind.SPARSE:
        return firsts
    from scipy.special import betaln

    sales, leading = sold.sum(axis=0), (seen & ~since).sum(axis=0)
    zeros = (seen & since & ~sold).sum(axis=0)
    # The likelihoods of one chance of a sale throughout, and of one since the first sale.
    always = betaln(sales + 0.5, leading + zeros + 1)
    opened = betaln(np.maximum(sales, 1) - 0.5, zeros + 1) + np.log(REGIMES.opening)
    return np.where(always > opened, 0, firsts - np.minimum(zeros // np.maximum(sales, 1), leading))


def judge(
    target: Floats, expected: Expectation, kind: Kind, per_block: int, cutoff: int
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
    series["last"] = np.nan
    kinds = kind is Kind.SIGNED, kind is Kind.SPARSE
    _judge(
        target,
        np.ascontiguousarray(expected.structure),
        np.ascontiguousarray(expected.noise),
        np.ascontiguousarray(expected.doubt),
        expected.off_season,
        series,
        kinds,
        per_block,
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
            # How many runs have ended, and how many have lasted.
            *("ended", "lasted"),
        )
    ]
)
_ORDINARY, _NOT_OPEN, _HELD, _APART = map(float, State)
_TAIL, _FAR, _FAR_INTRADAY = REGIMES.tail, REGIMES.far, REGIMES.far_intraday
_LASTING, _CLOSING, _STICKING = REGIMES.lasting, REGIMES.closing, REGIMES.sticking
_WARY = REGIMES.wary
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
    per_block: int,
    cutoff: int,
    out: tuple[Floats, Floats, NDArray[np.int8], NDArray[np.float32], NDArray[np.float32], Floats],
) -> None:
    values, shifts, states, lengths, lasting, others = out
    signed, sparse = kinds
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
                in_runs + (own.state >= _HELD and own.length <= 3 * per_block),
            )
        for k in range(len(series)):
            own = series[k]
            if own.state >= _HELD and target[period, k] == target[period, k]:
                together = max(in_runs - 1, 0) / max(present - 1, 1) * min((present - 1) / 3, 1)
                own.lasting = _lasting(own, lasted, ended, together, signed, per_block)
                if own.state == _APART and own.lasting > 0.5:
                    _confirm(own, signed)
                    lasted += 1
                    for earlier in range(int(own.began) if period < cutoff else period, period + 1):
                        value = target[earlier, k]
                        values[earlier, k] = value - own.shift if signed else value / own.shift
            shifts[period, k], states[period, k] = own.shift, own.state
            if own.state != _ORDINARY:
                lengths[period, k], others[period, k] = own.length, own.other
                lasting[period, k] = own.lasting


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
    if period < own.opening and value == 0:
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
        if own.held_since + own.length != period:
            own.held_since, own.odds, own.length = period, _STICKING, 0.0
        own.odds /= min((own.repeats - own.length + 1) / (own.count - own.length + 10), 1.0)
        own.repeats, own.length = own.repeats + 1, own.length + 1
    # Only a series that has varied can be stuck.
    return bool(own.odds > 1 and own.count - own.length * (value != 0) >= 3)


@inner_kernel
def _lasting(
    own: Any, lasted: float, ended: float, together: float, signed: bool, per_block: int
) -> float:
    """The chance that the present run is for good. `together` is the share of siblings in one."""
    prior, blocks = _LASTING, own.length / per_block
    if own.state == _APART:
        size = 0.0 if signed else abs(np.log(own.other))
        # In a series whose moves persist, so does a large one, unless it is a slipped digit.
        prior += 0.5 * own.memory * (per_block == 1) * np.exp(-size / 0.3)
        prior = (lasted + 10 * prior) / (lasted + ended + 10) / 2 + prior / 2
        prior = (own.lasted + 2 * prior) / (own.lasted + own.ended + 2)
        if signed and abs(own.shift + own.other - own.earlier_shift) < abs(own.other) / 4:
            blocks *= 2
        if not signed and abs(np.log(own.shift * own.other / own.earlier_shift)) < size / 4:
            blocks *= 2
        if own.length == 1 and not signed:
            prior /= max(own.other, 1.0) ** 2
    else:
        prior = 2 * prior / (own.ended + 2) ** 0.5 / 2**0.5
    # Siblings share a storm too, so one period of it settles nothing.
    blocks *= 1 + together * min(0.7 * own.length**2, 3.0)
    if blocks < 1:
        return float(prior * blocks)
    return float(prior / (prior + (1 - prior) * blocks**-_TAIL))


@inner_kernel
def _confirm(own: Any, signed: bool) -> None:
    own.earlier_shift = own.shift
    own.shift = own.shift + own.other if signed else own.shift * own.other
    own.state, own.lasted, own.gap = _ORDINARY, own.lasted + 1, 0.0
    # The noise may not have been rescaled with the level.
    if not signed:
        own.error *= max(1 / own.other, 1.0) ** 0.5
        own.departure *= max(1 / own.other, 1.0) ** 0.5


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
