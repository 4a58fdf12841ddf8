"""What holidays, recurring dates and pay days do to the target, as factors.

A block's ratio is its value over that of the comparable blocks around it. An occasion's effect is
the median ratio of its past occurrences, kept only as far as it stands out from chance. Effects
are found for all series together, and then for each series on what is left. The candidates see the
target divided by these factors, so all of them share what was learnt.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.calendar.holidays import DAY_OFF_ROLES, ROLES, Occasions, occasions
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.tuning import EFFECTS

_ALL = -1


@dataclass(frozen=True)
class Effect:
    """The factors of one kind of occasion in one place, as a sparse table."""

    place: str
    kind: int
    """Its position among `occasions`."""
    keys: Integers
    series: Integers
    """Positions in the cohort, or -1 for every series of the place."""
    factors: Floats


@dataclass(frozen=True)
class CalendarEffects:
    effects: tuple[Effect, ...] = field(default=())

    @staticmethod
    def reach(rhythm: Rhythm) -> int:
        """How many periods of history they are learnt from; 0 for data slower than weekly."""
        return round(EFFECTS.years * rhythm.per_year) * (rhythm.per_year >= 52)

    @classmethod
    def fit(
        cls,
        rhythm: Rhythm,
        periods: Integers,
        target: Floats,
        places: list[str],
        *,
        sparse: bool,
    ) -> "CalendarEffects":
        """`target` is (period, series), and has no negative values. `places` is by series."""
        blocks, values = _by_block(rhythm, periods, target)
        hop, hops = 1, [2, 3]
        if rhythm.has_weekdays:
            hop, hops = rhythm.per_season // rhythm.per_block, [1, 2, 3, 4][: 4 if sparse else 2]
        found = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for place in dict.fromkeys(places):
                series = np.flatnonzero(np.array(places) == place)
                kinds = list(occasions(rhythm, blocks, place))
                actual = values[:, series]
                ordinary = np.where(_stands_out(actual, hop)[:, None], np.nan, actual)
                offsets = hop * np.r_[hops, np.negative(hops)]
                usual = _neighbours(np.ascontiguousarray(ordinary), offsets, not sparse)
                usable = np.isfinite(actual + usual) & (sparse | (usual > 0))
                weights = usable / (np.nansum(actual, axis=0) / usable.sum(axis=0) + 1e-300)
                sums = (
                    np.nansum(part * weights, axis=1, keepdims=True) for part in (actual, usual)
                )
                ratios = np.where(usable, actual / usual, np.nan)
                for kind, keys, _, factors in _estimate(np.divide(*sums), kinds, pooled=True):
                    found.append(Effect(place, kind, keys, np.full(len(keys), _ALL), factors))
                    ratios /= _spread(kinds[kind], found[-1], 1)[0].clip(EFFECTS.closed)
                if len(series) > 1 and not sparse:
                    for kind, keys, own, factors in _estimate(ratios, kinds, pooled=False):
                        found.append(Effect(place, kind, keys, series[own], factors))
        return cls(tuple(effect for effect in found if len(effect.keys)))

    def thinned(self, every: int) -> "CalendarEffects":
        """For only each `every`-th series."""
        effects = []
        for effect in self.effects:
            kept = (effect.series % every == 0) | (effect.series == _ALL)
            keys, series, factors = (
                effect.keys[kept],
                effect.series[kept] // every,
                effect.factors[kept],
            )
            effects += [Effect(effect.place, effect.kind, keys, series, factors)] * bool(kept.any())
        return CalendarEffects(tuple(effects))

    def factors(self, rhythm: Rhythm, periods: Integers, places: list[str]) -> tuple[Floats, Flags]:
        """(period, series): the factor, and whether it comes from a rare occasion."""
        blocks = rhythm.blocks(periods)
        numbers, shape = (
            np.arange(blocks[0], blocks[-1] + 1),
            (blocks[-1] - blocks[0] + 1, len(places)),
        )
        factors, learnt = np.ones(shape), np.zeros(shape, bool)
        for place in {effect.place for effect in self.effects}:
            kinds, here = list(occasions(rhythm, numbers, place)), np.array(places) == place
            for effect in (effect for effect in self.effects if effect.place == place):
                spread, hit = _spread(kinds[effect.kind], effect, len(places))
                factors *= np.where(here, spread, 1)
                learnt |= hit & here & kinds[effect.kind].rare
        if rhythm.intraday:
            # A day off has another shape, which the regression learns. A factor would blur it.
            learnt &= (factors < EFFECTS.closed) | (factors > EFFECTS.intraday_surge)
            factors = np.where(learnt, factors, 1)
        return factors[blocks - blocks[0]], learnt[blocks - blocks[0]]


def _by_block(rhythm: Rhythm, periods: Integers, target: Floats) -> tuple[Integers, Floats]:
    """Each block's mean, unless it lacks many of the periods that the series usually has."""
    if not rhythm.intraday:
        return periods, target
    blocks, firsts = np.unique(rhythm.blocks(periods), return_index=True)
    counts = np.add.reduceat(np.isfinite(target) * 1.0, firsts)
    sums = np.add.reduceat(np.nan_to_num(target), firsts)
    enough = counts >= np.maximum(0.8 * np.median(counts, axis=0), 1)
    return blocks, np.where(enough, sums / np.maximum(counts, 1), np.nan)


def _stands_out(values: Floats, hop: int) -> Flags:
    """(block,): where the series together are far from the median of six comparable blocks.

    Such a block is no yardstick for others: the days before Christmas would all seem high.
    """
    shares = pl.DataFrame({"share": _mean(values / _mean(values, 0), 1)}).fill_nan(None)
    around = pl.concat_list(pl.col("share").shift(hop * k) for k in (-3, -2, -1, 1, 2, 3))
    gap = (pl.col("share") / around.list.median() - 1).abs().fill_nan(None)
    far = gap > pl.max_horizontal(EFFECTS.stands_out * gap.median(), 0.1)
    return np.asarray(shares.select(far.fill_null(False)).to_series())


def _mean(values: Floats, axis: int) -> Floats:
    return np.asarray(np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis))


def _spread(kind: Occasions, effect: Effect, n_series: int) -> tuple[Floats, Flags]:
    """(block, series or 1): the factor of each block's key, and whether it has one."""
    known, rows = np.unique(effect.keys, return_inverse=True)
    table = np.full((len(known) + 1, n_series if (effect.series != _ALL).any() else 1), np.nan)
    table[rows, effect.series] = effect.factors
    keys = kind.keys
    if kind.declared and effect.series[:1].tolist() == [_ALL]:
        # A holiday that has not been seen has the common effect.
        keys = np.where(np.isin(keys, known) | (keys < 0), keys, keys % ROLES)
    places = np.searchsorted(known, keys)
    found = table[np.where(np.append(known, -2)[places] == keys, places, -1)]
    return np.where(np.isnan(found), 1, found), ~np.isnan(found)


def _estimate(
    ratios: Floats, kinds: list[Occasions], *, pooled: bool
) -> list[tuple[int, Integers, Integers, Floats]]:
    """For each kind of occasion in turn: its position, and its keys, series and factors."""
    ratios, found = np.ascontiguousarray(ratios.T), []
    sizes = np.minimum(np.abs(ratios - 1), 1)
    noise = 1.25 * np.nansum(sizes, axis=1) / np.isfinite(sizes).sum(axis=1) + 1e-3
    for position, kind in enumerate(kinds):
        order = np.flatnonzero(kind.keys >= 0)
        order = order[np.argsort(kind.keys[order], kind="stable")]
        keys, firsts = np.unique(kind.keys[order], return_index=True)
        threshold = EFFECTS.declared_threshold if kind.declared else EFFECTS.threshold
        priors, thresholds = np.ones(len(keys)), np.full(len(keys), threshold + (not pooled))
        common = _common_effects(ratios[0], kind.keys) if pooled and kind.declared else {}
        for role, factor in common.items():
            priors[keys % ROLES == role] = factor
            thresholds[keys % ROLES == role] = EFFECTS.feast_threshold
        groups, least = (order, np.append(firsts, len(order))), 1 if kind.declared else 2
        factors = _medians(ratios, *groups, noise, priors, thresholds, least, EFFECTS.closed)
        if kind.declared:
            keys, factors = _completed(keys, factors, common)
        # A day off that has been seen to do nothing is learnt too.
        seen = np.isin(keys % ROLES, list(common)) & np.isfinite(factors)
        series, rows = np.nonzero((np.abs(factors - 1) > 0) | seen)
        found.append((position, keys[rows], series, factors[series, rows]))
    return found


def _common_effects(ratios: Floats, keys: Integers) -> dict[int, float]:
    """What holidays and days in lieu have in common, on weekdays and at weekends."""
    seen = ((role, ratios[(keys >= 0) & (keys % ROLES == role)]) for role in range(DAY_OFF_ROLES))
    return {
        role: float(np.clip(np.nanmedian(values), 0.2, 2))
        for role, values in seen
        if np.isfinite(values).any()
    }


def _completed(
    keys: Integers, factors: Floats, common: dict[int, float]
) -> tuple[Integers, Floats]:
    """With the holidays that have fallen only on weekdays, or only at weekends, or not at all."""
    every = np.union1d(np.r_[keys, keys ^ 1], list(common)).astype(np.int64)
    table = np.full((len(factors), len(every)), np.nan)
    table[:, np.searchsorted(every, keys)] = factors
    twins = table[:, np.searchsorted(every, every ^ 1).clip(0, len(every) - 1)]
    own, other = (
        np.array([common.get(r, np.nan) for r in part % ROLES]) for part in (every, every ^ 1)
    )
    moved = np.minimum(
        twins * np.where(np.isnan(own + other), 1, own / other), np.maximum(twins, 1)
    )
    return every, np.where(every < ROLES, own, np.where(np.isnan(table), moved, table))


@kernel
def _neighbours(values: Floats, offsets: Integers, trimmed: bool) -> Floats:
    """The mean of the values at some offsets, if `trimmed` without the highest and the lowest."""
    result, width = np.full(values.shape, np.nan), values.shape[1]
    for row in range(len(values)):
        total, count = np.zeros(width), np.zeros(width)
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        for offset in offsets:
            for series in range(width if 0 <= row + offset < len(values) else 0):
                value = values[row + offset, series]
                if value == value:
                    total[series], count[series] = total[series] + value, count[series] + 1
                    low[series], high[series] = min(low[series], value), max(high[series], value)
        for series in range(width):
            if trimmed and count[series] > 2:
                rest = total[series] - low[series] - high[series]
                result[row, series] = max(rest, 0.0) / (count[series] - 2)
            elif count[series] > 1:
                result[row, series] = total[series] / count[series]
    return result


@kernel
def _medians(
    ratios: Floats,
    order: Integers,
    firsts: Integers,
    noise: Floats,
    priors: Floats,
    thresholds: Floats,
    least: int,
    closed: float,
) -> Floats:
    """(series, key): the shrunk factors, NaN with too few occurrences. They divide `ratios`."""
    factors, seen = np.full((len(ratios), len(priors)), np.nan), np.empty(len(order))
    for series in range(len(ratios)):
        own = ratios[series]
        for key in range(len(priors)):
            count, far, prior = 0, 0.0, priors[key]
            for block in order[firsts[key] : firsts[key + 1]]:
                if own[block] == own[block]:
                    seen[count], far, count = own[block], far + own[block] - prior, count + 1
            if count < least:
                continue
            factor, bar = prior, thresholds[key] * 1.25 / count**0.5
            # Most occasions do nothing, which the mean shows at less cost.
            if abs(far) / count > bar * noise[series] / 2:
                middle = _median(seen[:count])
                for position in range(count):
                    seen[position] = abs(seen[position] - middle)
                chance = (
                    bar * max(noise[series], 1.48 * _median(seen[:count])) / abs(middle - prior)
                )
                if chance < 1:
                    # A closure is not shrunk: a shop is shut or it is not.
                    factor += (middle - prior) * (1 - chance**4 * (middle > 0))
            factors[series, key] = factor
            for block in order[firsts[key] : firsts[key + 1] if factor != 1 else firsts[key]]:
                own[block] = own[block] / factor if factor >= closed else np.nan
    return factors


@kernel
def _median(values: Floats) -> float:
    """Sorts its few values in place."""
    for stop in range(1, len(values)):
        while stop and values[stop - 1] > values[stop]:
            values[stop - 1], values[stop], stop = values[stop], values[stop - 1], stop - 1
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
