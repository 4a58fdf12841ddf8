"""What the forward errors of the members' sums say of each total.

They show how far the members err together, which gives the total its spread, and whether the
total's own forecast knows something that the sum does not.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.combine.combiner import hats, knots_for
from robustcast.forecasting.combine.dependence import Dependence
from robustcast.forecasting.combine.distribution import COLD_START, Distribution
from robustcast.forecasting.combine.tracking import faded
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.hierarchy import Hierarchy, Summing
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.schedule import Sampling
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import CALIBRATING, COMBINING
from robustcast.forecasting.tuning import RECONCILING as TUNED
from robustcast.tables.grid import Grid
from robustcast.tables.table import TARGET


@dataclass(frozen=True)
class Forward:
    """Forecasts beside what came of them. Arrays are (row, series), NaN with no forecast."""

    series: tuple[str, ...]
    mean: Floats
    spread: Floats
    actual: Floats
    unsettled: Flags
    """The series was late or new, or has an event. A total's history knows nothing of that."""

    @classmethod
    def of(cls, made: Distribution, observations: Observations, settings: ModelSettings) -> Self:
        latest = np.minimum(made.origins, observations.require_end()) - 1
        periods = np.arange(latest.min(), made.targets.max() + 1)
        values = observations.window(made.series, periods[0], periods[-1] + 1).column(TARGET)[0][1:]
        values[covered(settings.exclude, made.grid, periods, made.series)] = np.nan
        late = np.isnan(values[latest - periods[0]])
        unsettled = late & ~late.all(axis=1, keepdims=True)
        unsettled |= made.models == made.model_names.index(COLD_START)
        own = tuple(event for event in settings.events if event.series)
        unsettled |= covered(own, made.grid, made.targets, made.series)
        return cls(
            made.series, made.mean, made.spread, values[made.targets - periods[0]], unsettled
        )

    @classmethod
    def end_to_end(cls, runs: Sequence["Forward"]) -> Self:
        parts = zip(*((r.mean, r.spread, r.actual, r.unsettled) for r in runs), strict=True)
        return cls(runs[0].series, *map(np.concatenate, parts))


def trust(sizes: Floats, unsettled: Floats) -> Floats:
    """1 for a total whose members are settled, and 0 once a few per cent of its size are not."""
    return np.asarray(np.maximum(1 - unsettled / (TUNED.most_unsettled * sizes + 1e-300), 0))


@dataclass(frozen=True)
class Learnt:
    """Arrays are (row, total), as they were known at each row's origin."""

    correlation: Floats
    """Between the errors of two members."""
    weight: Floats
    """Of the total's own forecast, beside the sum."""
    usual_gap: Floats
    """The root mean square of the gap between the two, over the spread of independent members."""
    dependence: Floats
    """(2, row, total), as in a `Distribution`."""


@dataclass(frozen=True)
class Evidence:
    """It begins anew with each epoch."""

    sampling: Sampling
    totals: tuple[str, ...]
    """Those that the epoch began with. Any other has the correlation of its level."""
    levels: dict[str, Integers]
    dependence: list[Dependence]
    """For each level."""
    sums: Floats
    """(kind, knot, total), faded: those that `_terms` names."""
    learnt: Timeline = field(default_factory=Timeline)
    """(entry, the first three fields of `Learnt`, knot, total)"""

    @classmethod
    def begin(cls, hierarchy: Hierarchy, sampling: Sampling) -> Self:
        levels = hierarchy.summing(()).levels
        dependence = [Dependence(sampling, len(own)) for own in levels.values()]
        sums = np.zeros((8, len(knots_for(sampling.horizon)), len(hierarchy.totals)))
        learnt = Timeline.of(_estimates(sums[None], levels)[0])
        return cls(sampling, tuple(hierarchy.totals), levels, dependence, sums, learnt)

    @classmethod
    def none(cls, hierarchy: Hierarchy, grid: Grid) -> Self:
        """Before there is any."""
        return cls.begin(hierarchy, Sampling(Rhythm(grid), 1, 0, 1, 1))

    def frozen(self) -> Self:
        dependence = [each.frozen() for each in self.dependence]
        return replace(self, dependence=dependence, sums=self.sums[..., :0])

    def after(self, numbers: range, parts: Sequence[Forward], hierarchy: Hierarchy) -> Self:
        """Having learnt the training rows of some blocks, from each cohort's forecasts of them."""
        rhythm, knots = self.sampling.rhythm, knots_for(self.sampling.horizon)
        start = rhythm.edge(numbers.start) - self.sampling.horizon
        queries, blocks = self.sampling.rows(numbers, start)
        places = _places(self.totals, hierarchy.totals)
        terms = np.pad(_terms(parts, hierarchy), ((0, 0), (0, 0), (0, 1)))[..., places]
        # The rows of one block, and of forecasts that overlap, are far from independent.
        worth = 1 / rhythm.per_block / np.maximum(knots / rhythm.per_block, 1) ** 0.5
        basis = hats(queries.steps.astype(float), len(knots)) * blocks.weights * worth[:, None]
        cuts = map(slice, blocks.offsets, blocks.offsets[1:])
        added = np.array([basis[:, rows] @ terms[:-1, rows] for rows in cuts])
        sums = self.sums.copy()
        running = faded(added, sums, COMBINING.half_life[rhythm.pace])
        learnt = self.learnt.extended(blocks.ends, _estimates(running, self.levels))
        errors, dependence = np.where(terms[0] > 0, terms[-1], np.nan), deepcopy(self.dependence)
        shared = _by_row(learnt, queries.origins + start, queries.steps)[0]
        errors /= np.sqrt(np.maximum(1 + shared * terms[2], TUNED.least_variance))
        for totals, each in zip(self.levels.values(), dependence, strict=True):
            each.learn(queries, start, blocks, errors[:, totals])
        return replace(self, sums=sums, learnt=learnt, dependence=dependence)

    def at(self, forecasts: Distribution, hierarchy: Hierarchy, summing: Summing) -> Learnt:
        origins, places = forecasts.origins, _places(hierarchy.totals, self.totals)
        known = _by_row(self.learnt, origins, forecasts.targets - origins + 1)
        values, dependence = (
            known[..., places] * (places >= 0),
            np.zeros(known[:2, :, places].shape),
        )
        for (level, totals), paths in zip(summing.levels.items(), self.dependence, strict=True):
            new = totals[places[totals] < 0]
            values[0][:, new] = known[0][:, self.levels[level]].mean(axis=1, keepdims=True)
            dependence[..., totals] = paths.at(origins, CALIBRATING.attenuation[0])[..., None]
        return Learnt(values[0], values[1], values[2], dependence)


def _places(
    names: Sequence[str] | dict[str, str], among: Sequence[str] | dict[str, str]
) -> Integers:
    places = {name: place for place, name in enumerate(among)}
    return np.array([places.get(name, -1) for name in names], np.int64)


def _by_row(learnt: Timeline, origins: Integers, steps: Integers) -> Floats:
    entries, basis = learnt.serving(origins), hats(steps.astype(float), learnt.values.shape[2])
    rows = sum(hat[:, None, None] * learnt.values[entries, :, k] for k, hat in enumerate(basis))
    return np.asarray(rows).swapaxes(0, 1)


def _terms(parts: Sequence[Forward], hierarchy: Hierarchy) -> Floats:
    """(term, row, total). Errors and gaps are over the spread that independent members would give.

    The terms are: 1 where there is an error; its size; what a correlation of 1 would add to the
    variance; the trust in the own forecast; that times the squared error, the error times the gap,
    and the squared gap; the number of members, in effect; and last the error itself.
    """
    sums = np.zeros((6, len(parts[0].mean), len(hierarchy.totals)))
    own = np.full(sums.shape[1:], np.nan)
    for part in parts:
        places = _places(part.series, hierarchy.totals)
        own[:, places[places >= 0]] = part.mean[:, places >= 0]
        summing = hierarchy.summing(part.series)
        spread, size = part.spread + 0 * part.actual, np.abs(part.mean)
        errors = np.clip(part.actual - part.mean, -TUNED.wild * spread, TUNED.wild * spread)
        cells = errors, spread, spread**2, part.mean, size, size * part.unsettled
        for total, each in zip(sums, cells, strict=True):
            total += summing.up(each)
    errors, together, apart, mean, size, unsettled = sums
    seen, unit = apart > 0, np.sqrt(np.where(apart > 0, apart, np.inf))
    errors, gaps = errors / unit, np.nan_to_num(own - mean) / unit
    trusted, count = trust(size, unsettled) * seen * np.isfinite(own), (together / unit) ** 2
    # A shock that hits all members at once would outweigh every other row.
    fair = trusted / np.maximum((errors**2 + gaps**2) / (TUNED.shock * count**0.5 + 1e-300), 1)
    products = fair * errors**2, fair * errors * gaps, fair * gaps**2
    return np.array(
        [seen, np.abs(errors), count - seen, trusted, *products, trusted * count, errors]
    )


def _estimates(sums: Floats, levels: dict[str, Integers]) -> Floats:
    """(entry, 3, knot, total) from (entry, term, knot, total) sums."""
    rows, sizes, room, trusted, squares, products, gaps, count = sums.swapaxes(0, 1) + 1e-12
    # A mean absolute error is about 0.78 of the standard deviation, with tails a little heavy.
    excess = rows * ((sizes / rows / 0.78) ** 2 - 1)
    correlation, weight = np.zeros((2, *rows.shape))
    for totals in levels.values():
        pooled = [each[..., totals].mean(axis=-1, keepdims=True) for each in (excess, room, rows)]
        usual = np.clip(pooled[0] / pooled[1], -1, 1)
        usual += (TUNED.prior_correlation - usual) / (1 + pooled[2] * len(totals) ** 0.5)
        own = np.clip(excess / room, -1, 1)[..., totals]
        correlation[..., totals] = own + (usual - own) / (1 + rows[..., totals] / TUNED.caution)
        n, errors, both, apart = (
            each[..., totals].sum(axis=-1, keepdims=True)
            for each in (trusted, squares, products, gaps)
        )
        # The slope of the sum's errors on the gaps, shrunk toward none by its standard error.
        slope, noise = both / apart, errors / apart
        doubt = np.maximum(noise - slope**2, noise / 10) / n * len(totals) ** 0.5
        # Only among many members can a sum show what each one's noise hides.
        prior = ((count / trusted)[..., totals] / TUNED.many) ** 4
        weight[..., totals] = np.clip(slope * prior / (prior + doubt), 0, 1)
    return np.stack([correlation, weight, np.sqrt(gaps / trusted)], axis=1)
