"""Forecasts as whole distributions: the mean, any quantile, chances, sums and sample paths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast._utils.errors import InputError
from robustcast.forecasting.combine.joint import LEAST_PATHS, joined
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.tables.grid import Grid

_UPPER = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.998, 0.9999)
LEVELS = np.array([*(round(1 - level, 4) for level in reversed(_UPPER)), 0.5, *_UPPER])
"""Where a distribution's quantiles are kept. Between them it is linear in the normal score."""
BOUNDS = {"lo_80": 0.1, "hi_80": 0.9, "lo_95": 0.025, "hi_95": 0.975}
COLD_START, FALLBACK, CLOSED = "cold-start", "fallback", "closed"
SUM, OVERRIDE = "sum", "override"
"""What the `model` column holds, where it does not name a candidate."""

_PATHS = 1024
_NORMAL = NormalDist()
_CELLS = ("mean", "knots", "whole", "dependence", "models")


def normal_scores(levels: Floats) -> Floats:
    return np.array([_NORMAL.inv_cdf(level) for level in levels])


def _mean_weights() -> Floats:
    scores = np.linspace(-4, 4, 801)
    density = np.exp(-(scores**2) / 2)
    hats = [np.interp(scores, normal_scores(LEVELS), hat) for hat in np.eye(len(LEVELS))]
    return np.asarray(hats @ density / density.sum())


_MEAN_WEIGHTS = _mean_weights()


def expectation(knots: Floats) -> Floats:
    """The mean of (level, ...) quantiles at `LEVELS`. It is exact where they are all equal."""
    middle = knots[len(LEVELS) // 2]
    return np.asarray(middle + np.tensordot(_MEAN_WEIGHTS, knots - middle, 1))


def at_levels(quantiles: dict[float, Floats]) -> Floats:
    """(level, row, series) at `LEVELS`, from those given: linear in the normal score."""
    given, scores = np.array(list(quantiles.values())), normal_scores(np.array(list(quantiles)))
    lower = np.searchsorted(scores, normal_scores(LEVELS)).clip(1, len(scores) - 1) - 1
    shares = (normal_scores(LEVELS) - scores[lower]) / np.diff(scores)[lower]
    return np.asarray(given[lower] + shares[:, None, None] * (given[lower + 1] - given[lower]))


def mean_of(knots: Floats, whole: Flags) -> Floats:
    """The mean of (level, step, series) quantiles, allowing for the rounding of `whole` series."""
    mean = expectation(knots)
    # Rounding evens out over a wide band.
    if (cells := whole & (knots[-4] - knots[3] < 12)).any():
        mean[cells] = _rounded_means(np.ascontiguousarray(knots[:, cells].T), normal_scores(LEVELS))
    return mean


def before_rounding(knots: Floats, whole: Flags) -> Floats:
    """Quantiles moved inward by up to a half, so that rounding does not widen a band."""
    gaps = knots - knots[len(knots) // 2]
    return np.asarray(knots - whole * np.sign(gaps) * np.clip((np.abs(gaps) - 0.5) / 3, 0, 0.5))


@dataclass(frozen=True)
class Distribution:
    """The forecasts of some series. Arrays are (step, series), NaN where there is no forecast.

    In a backtest the steps of several origins follow one another.
    """

    RETIRED: ClassVar = ("unanchored",)

    grid: Grid
    series: tuple[str, ...]
    origins: Integers
    targets: Integers
    """(step,): both are grid periods."""
    mean: Floats
    knots: Floats
    """(level, step, series): the quantiles at `levels`, before any rounding."""
    whole: Flags
    """The series has had whole numbers only, so its quantiles are rounded."""
    dependence: Floats
    """(2, step, series): the share of error that all steps have in common, and the carry-over."""
    models: NDArray[np.int8]
    """Positions in `model_names`."""
    model_names: tuple[str, ...] = ("anchor", "anchor-without-covariates", FALLBACK, COLD_START)
    """The default is that of forecasts which were stored without them."""
    levels: tuple[float, ...] = tuple(LEVELS.tolist())
    hierarchy: Hierarchy = field(default_factory=Hierarchy)
    unadjusted: Floats | None = None
    """The model's own mean where an override moved it, and else NaN. None with no overrides."""

    def __repr__(self) -> str:
        return f"<Distribution of {len(self.series)} series over {len(self.targets)} steps>"

    @property
    def times(self) -> pl.Series:
        return self.grid.times(self.targets)

    @property
    def median(self) -> Floats:
        return self.quantile(0.5)

    @property
    def spread(self) -> Floats:
        """The standard deviation."""
        gaps = self.knots - self.knots[len(self.levels) // 2]
        first, second = (np.tensordot(_MEAN_WEIGHTS, each, 1) for each in (gaps, gaps**2))
        return np.asarray(np.sqrt(np.maximum(second - first**2, 0)))

    def quantile(self, level: float) -> Floats:
        """The value that the target stays at or below with this chance, from 0.0001 to 0.9999."""
        if not LEVELS[0] <= level <= LEVELS[-1]:
            raise InputError(f"The quantile is {level}. Use 0.0001 to 0.9999, such as 0.9 for 90%.")
        return self._rounded(self._latent(level))

    def exceeds(self, threshold: float) -> Floats:
        """The chance that the target is above a value. It is 0 or 1 beyond one in 10,000."""
        from scipy.special import ndtr

        limit = np.where(self.whole, np.floor(threshold) + 0.5, threshold)
        count, scores = (self.knots <= limit).sum(axis=0), normal_scores(np.array(self.levels))
        upper = np.clip(count, 1, len(scores) - 1)
        low, high = (np.take_along_axis(self.knots, at[None], 0)[0] for at in (upper - 1, upper))
        share = np.divide(limit - low, high - low, out=np.zeros(low.shape), where=high > low)
        chance = ndtr(-scores[upper - 1] - share.clip(0, 1) * (scores[upper] - scores[upper - 1]))
        chance = np.where(count == 0, 1, np.where(count == len(scores), 0, chance))
        return np.asarray(chance + 0 * self.mean)

    def sample(self, count: int, seed: int = 0) -> Floats:
        """(path, step, series). A path's errors depend on each other from step to step.

        Where it holds totals and all their members, those err together and add up to them. Other
        series are independent.
        """
        totals, names = tuple(self.hierarchy.totals), {*self.series}
        lowest = tuple(name for name in self.series if name not in self.hierarchy.totals)
        is_joint = bool(totals and lowest) and names.issuperset(self.hierarchy.parents)
        random, paths = np.random.default_rng(seed), np.empty((count, *self.mean.shape))
        for rows in self.each_origin():
            some = self.steps(rows)
            if not is_joint:
                paths[:, rows] = some._values(some._scores(random, count))
                continue
            members, sums, drawn = some.of(lowest), some.of(totals), max(count, LEAST_PATHS)
            summing = self.hierarchy.summing(lowest)
            wanted = sums._values(sums._scores(random, drawn))
            made = joined(members._scores(random, drawn), members._values, wanted, summing)[:count]
            places = {name: place for place, name in enumerate((*lowest, *totals))}
            made = np.concatenate([made, summing.up(made)], axis=2)
            paths[:, rows] = made[..., [places[name] for name in self.series]]
        return np.asarray(paths + 0 * self.mean)

    def cumulative(self, spans: Integers | None = None) -> Self:
        """The distribution of the total from the first step to each one.

        A step with no forecast, such as an hour at which a shop is never open, adds nothing. With
        `spans`, a number for each step, the total starts again wherever that changes.
        """
        knots, missing = np.empty_like(self.knots), np.isnan(self.mean)
        ranks = np.array(self.levels) * _PATHS - 0.5
        mean, models = self.mean.copy(), self.models.copy()
        before = None if self.unadjusted is None else self.unadjusted.copy()
        # Whole sums are spread over their unit, as `before_rounding` expects. Otherwise each
        # would be moved to a half, and rounded to an even number.
        spread = (np.arange(_PATHS) + 0.5) / _PATHS - 0.5
        for rows in self.each_origin(spans):
            half = np.random.default_rng(0).normal(size=(rows.stop - rows.start + 1, _PATHS // 2))
            kinds, kind = np.unique(self.dependence[:, rows.start], axis=1, return_inverse=True)
            for position, (shared, carry) in enumerate(kinds.T):
                segments = self._segments(
                    _stratified(_correlated(np.hstack([half, -half]), shared, carry))
                )
                for series in np.flatnonzero(kind == position):
                    own = np.ascontiguousarray(np.nan_to_num(self.knots[:, rows, series].T))
                    sums = _values(own, self.whole[rows, series].copy(), *segments).cumsum(axis=0)
                    sums += self.whole[rows, series, None] * spread
                    sums.sort(axis=1)
                    knots[:, rows, series] = sums[
                        :, ranks.round().astype(int).clip(0, _PATHS - 1)
                    ].T
            knots[:, rows] = before_rounding(knots[:, rows], self.whole[rows])
            knots[:, rows.start] = self.knots[:, rows.start]
            if before is not None:
                moved = np.cumsum(np.isfinite(before[rows]), 0) > 0
                sums = np.nancumsum(np.where(np.isnan(before[rows]), mean[rows], before[rows]), 0)
                before[rows] = np.where(moved, sums, np.nan)
                models[rows][moved] = self.model_names.index(OVERRIDE)
            mean[rows] = np.nancumsum(mean[rows], 0)
        mean[missing] = knots[:, missing] = np.nan
        return replace(self, mean=mean, knots=knots, models=models, unadjusted=before)

    def each_origin(self, spans: Integers | None = None) -> list[slice]:
        """The steps of each origin, cut again wherever `spans` changes."""
        changes = np.diff(self.origins) | (0 if spans is None else np.diff(spans))
        cuts = [0, *(np.flatnonzero(changes) + 1).tolist(), len(self.origins)]
        return list(map(slice, cuts, cuts[1:]))

    def steps(self, rows: Integers | Flags | slice) -> Self:
        """Some of the steps."""
        cells: dict[str, Any] = {name: getattr(self, name)[..., rows, :] for name in self._cells}
        return replace(self, origins=self.origins[rows], targets=self.targets[rows], **cells)

    def of(self, series: str | Sequence[str]) -> Self:
        """Some of the series, in the order given."""
        names = (series,) if isinstance(series, str) else tuple(series)
        places = {name: place for place, name in enumerate(self.series)}
        if unknown := [name for name in names if name not in places]:
            raise InputError(
                f"There is no forecast for {unknown[0]!r}. See `series` for the names."
            )
        columns = [places[name] for name in names]
        cells: dict[str, Any] = {name: getattr(self, name)[..., columns] for name in self._cells}
        return replace(self, series=names, **cells)

    def including(self, series: Sequence[str]) -> "Distribution":
        """With those of these series that it lacks, as yet without forecasts."""
        if not (added := tuple(sorted({*series} - {*self.series}))):
            return self
        cells: dict[str, Any] = {}
        for name in self._cells:
            like = getattr(self, name)
            empty = np.nan if like.dtype.kind == "f" and name != "dependence" else 0
            cells[name] = np.full((*like.shape[:-1], len(added)), empty, like.dtype)
        return self.side_by_side([self, replace(self, series=added, **cells)])

    def with_mean(self, mean: Floats) -> Self:
        """Moved to another mean: by a factor where no quantile is negative, else by a shift.

        Past a few times the former mean, the spread grows only as that of a count does.
        """
        scalable = (self.knots[0] >= 0) & (self.mean > 0) & (mean >= 0)
        factor = np.divide(mean, self.mean, out=np.ones(mean.shape), where=scalable)
        stretch = np.minimum(factor, np.sqrt(3 * factor))
        knots = self.knots * stretch + np.where(
            scalable & (factor <= 3), 0, mean - self.mean * stretch
        )
        knots = np.where((self.knots[0] >= 0) & (mean >= 0), np.maximum(knots, 0), knots)
        return replace(self, mean=mean, knots=knots)

    @classmethod
    def side_by_side(cls, parts: Sequence["Distribution"]) -> "Distribution":
        """Distributions of other series over the same steps, as one."""
        if len(parts) == 1:
            return parts[0]
        parts = _with_same_names(parts)
        cells: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts], -1)
            for name in parts[0]._cells
        }
        return replace(parts[0], series=tuple(n for part in parts for n in part.series), **cells)

    @classmethod
    def end_to_end(cls, parts: Sequence["Distribution"]) -> "Distribution":
        """Distributions of the same series over further steps, as one."""
        parts = _with_same_names(parts)
        cells: dict[str, Any] = {
            name: np.concatenate(
                [getattr(part, name) for part in parts], 0 if name in ("origins", "targets") else -2
            )
            for name in (*parts[0]._cells, "origins", "targets")
        }
        return replace(parts[0], **cells)

    @property
    def _cells(self) -> tuple[str, ...]:
        """The fields that hold arrays whose last axes are (step, series)."""
        return _CELLS if self.unadjusted is None else (*_CELLS, "unadjusted")

    def _latent(self, level: float) -> Floats:
        if level in self.levels:
            return np.asarray(self.knots[self.levels.index(level)])
        lower, share = (part[0] for part in self._segments(np.array([_NORMAL.inv_cdf(level)])))
        return np.asarray(self.knots[lower] + share * (self.knots[lower + 1] - self.knots[lower]))

    def _segments(self, scores: Floats) -> tuple[Integers, Floats]:
        """The knot below each normal score, and how far it is from there to the next."""
        places = np.interp(scores, normal_scores(np.array(self.levels)), range(len(self.levels)))
        lower = np.minimum(places.astype(np.int64), len(self.levels) - 2)
        return lower, places - lower

    def _rounded(self, values: Floats) -> Floats:
        return np.where(self.whole, np.round(values) + 0.0, values)

    def _scores(self, random: np.random.Generator, count: int) -> Floats:
        """(path, step, series) normal scores for one origin, independent between series."""
        noise = random.normal(size=(len(self.targets) + 1, count, len(self.series)))
        return _correlated(noise, *self.dependence[:, 0]).swapaxes(0, 1)

    def _values(self, scores: Floats) -> Floats:
        """The values at (path, step, series) normal scores, and zero where there is no forecast."""
        values = np.empty(scores.shape)
        for step, knots in enumerate(np.nan_to_num(self.knots).transpose(1, 2, 0)):
            segments = self._segments(np.ascontiguousarray(scores[:, step].T))
            values[:, step] = _values(knots.copy(), self.whole[step].copy(), *segments).T
        return values


def _with_same_names(parts: Sequence[Distribution]) -> list[Distribution]:
    names = tuple(dict.fromkeys(name for part in parts for name in part.model_names))
    codes = (np.array(list(map(names.index, part.model_names)), np.int8) for part in parts)
    return [
        replace(part, models=own[part.models], model_names=names)
        for part, own in zip(parts, codes, strict=True)
    ]


def _correlated(noise: Floats, shared: Floats, carry: Floats) -> Floats:
    """(step, ...) standard normal scores, from one more line of independent ones."""
    scores = noise[1:].copy()
    for step in range(1, len(scores)):
        scores[step] = carry * scores[step - 1] + (1 - carry**2) ** 0.5 * scores[step]
    return np.asarray(shared**0.5 * noise[0] + (1 - shared) ** 0.5 * scores)


def _stratified(scores: Floats) -> Floats:
    """The same ranks, with each step's scores spread exactly as a normal's are."""
    even = normal_scores((np.arange(_PATHS) + 0.5) / _PATHS)
    return np.asarray(even[scores.argsort(axis=1).argsort(axis=1)])


@kernel
def _rounded_means(knots: Floats, scores: Floats) -> Floats:
    """(cell,), from (cell, level) knots: each half that can be passed adds its chance."""
    means = np.empty(len(knots))
    for cell, own in enumerate(knots):
        mean = whole = np.rint(own[0])
        for level in range(len(own) - 1):
            # A far tail is stepped through coarsely.
            stride = 1 + (own[level + 1] - own[level]) // 16
            while whole + 0.5 < own[level + 1]:
                share = (whole + stride / 2 - own[level]) / (own[level + 1] - own[level])
                score = scores[level] + share * (scores[level + 1] - scores[level])
                mean, whole = mean + stride * math.erfc(score / 2**0.5) / 2, whole + stride
        means[cell] = mean
    return means


@kernel
def _values(knots: Floats, whole: Flags, lower: Integers, shares: Floats) -> Floats:
    """(step, path) values, from (step, level) knots."""
    values = np.empty(shares.shape)
    for step in range(len(values)):
        own = knots[step]
        for path in range(len(values[step])):
            below = own[lower[step, path]]
            value = below + shares[step, path] * (own[lower[step, path] + 1] - below)
            values[step, path] = np.rint(value) if whole[step] else value
    return values
