"""The regression's design matrices, and what is frozen about them for an epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.filters import to_power
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.features import history
from robustcast.forecasting.features.covariates import Covariates
from robustcast.forecasting.features.history import History
from robustcast.forecasting.features.seasons import Seasons
from robustcast.forecasting.features.terms import Group, Term
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import FEATURES

_TARGET_LIMIT = 100


@dataclass(frozen=True)
class FeatureVersion:
    baseline: int
    """Which simple forecast the regression corrects."""
    limits: Floats
    """(column,): how large each may be."""
    ridges: Floats
    """(column,): in observations."""
    quick: Flags


@dataclass(frozen=True)
class Design:
    """Arrays are (row, series), or (column, row, series) for `columns` and `extras`."""

    columns: Floats
    """The last is the scaled target, less `base`, over `scale`; zero where it is unknown."""
    extras: Floats
    """Further inputs, which only trees can use."""
    base: Floats
    scale: Floats
    """Zero where the series has no variation to learn from."""
    level: Floats
    usable: Flags
    power: float

    def take(self, rows: slice) -> "Design":
        names = "base", "scale", "level", "usable"
        cells = {name: getattr(self, name)[rows] for name in names}
        return replace(self, columns=self.columns[:, rows], extras=self.extras[:, rows], **cells)

    def tree_inputs(self) -> Floats:
        """(column, cell)"""
        return np.vstack([self.columns[:-2], self.extras]).reshape(-1, self.base.size)

    def fitted(self, coefs: Floats) -> Floats:
        """By (series, column) coefficients."""
        return np.asarray(np.einsum("cs,crs->rs", coefs.T, self.columns[:-1]))

    def restore(self, fitted: Floats) -> Floats:
        """From the regression's scale to the units of the panel's values."""
        return to_power(self.base + self.scale * fitted, 1 / self.power)

    def cost(self, fitted: Floats) -> Floats:
        """In roots a rush hour is no noisier than a night, but its errors cost more."""
        height = np.clip(np.abs(self.base + self.scale * fitted) / self.level, 0.2, 4)
        return np.asarray(np.where(self.usable, height, 0) ** (1 / self.power - 1))

    @cached_property
    def sizes(self) -> Floats:
        """A series' errors over a typical one's, within bounds, so that none rules a pooled fit."""
        logs = np.log(np.where(self.usable, self.scale * self.level ** (1 / self.power - 1), 1))
        typical = logs.sum(axis=1, keepdims=True) / np.maximum(self.usable.sum(1, keepdims=True), 1)
        return np.asarray(np.clip(np.exp(logs - typical), *FEATURES.series_weights))


class Features:
    """Some series of a panel, as the regression reads them."""

    def __init__(
        self, panel: Panel, series: Integers, settings: ModelSettings, earliest: int = 0
    ) -> None:
        """It serves origins from the position `earliest` on."""
        self.panel, self.series = panel, series
        self._first = first = max(earliest - history.reach(panel.rhythm), 0)
        some = slice(None) if len(series) == len(panel.series) else series

        def cut(values: Floats) -> Floats:
            part = np.array(values[first:, some])
            part[0] = np.nan
            return part

        seasons = Seasons(panel.rhythm, panel.periods[first:], len(series))
        structure = panel.structure
        stable = cut(structure.seasons), cut(panel.remainder), structure.links[some]
        self._history = History(cut(panel.scaled), seasons, stable, panel.kind)
        self._covariates = Covariates(panel, cut, seasons, settings)

    def freeze(self, sample: Queries) -> FeatureVersion:
        """Make a version, judging choices on a sample of rows."""
        sample, past = self._shifted(sample), self._history
        baselines, scale = past.baselines(sample), self._scale(sample)
        errors = np.abs(np.array(baselines) - past.values[sample.targets]) * _inverse(scale)
        # Large errors are tamed, but keep their order.
        errors = np.arcsinh(errors / 10)[:, np.isfinite(errors).all(axis=0) & (scale > 0)]
        losses = errors**2 if self.panel.kind is Kind.SPARSE else errors
        best = int(losses.sum(axis=1).round(6).argmin()) if errors.size else past.last_value
        terms = list(self._terms(sample, baselines, baselines[best], scale))
        groups = np.array([term.group for term in terms])
        ridges = np.array(FEATURES.ridges)[groups]
        # Many past covariates share one budget: most of them will be noise.
        ridges[groups == Group.PAST] *= (groups == Group.PAST).sum()
        limits, quick = np.array(list(map(_limit, terms))), np.array([term.quick for term in terms])
        return FeatureVersion(best, limits, ridges, quick)

    def design(
        self, queries: Queries, version: FeatureVersion, *, for_trees: bool = False
    ) -> Design:
        queries, past = self._shifted(queries), self._history
        baselines, scale = past.baselines(queries), self._scale(queries)
        base, actual = baselines[version.baseline], past.values[queries.targets]
        columns = np.empty((len(version.limits) + 1, *base.shape))
        for column, term in zip(
            columns, self._terms(queries, baselines, base, scale), strict=False
        ):
            column[:] = term.values
        columns[-1] = (actual - base) * _inverse(scale)
        _bound(columns.reshape(len(columns), -1), np.append(version.limits, _TARGET_LIMIT))
        level = np.abs(past.means[-1][queries.latest]) + scale
        terms = [*self._extras(queries, base / level, level * _inverse(scale))] if for_trees else []
        extras = np.empty((len(terms), *base.shape))
        for column, values in zip(extras, terms, strict=True):
            column[:] = np.nan_to_num(values)
        usable = np.isfinite(actual + base) & (scale > 0)
        return Design(columns, extras, base, scale, level, usable, self.panel.kind.power)

    def _shifted(self, queries: Queries) -> Queries:
        first = self._first
        return Queries(
            queries.targets - first, np.maximum(queries.origins - first, 0), queries.horizon
        )

    def _terms(
        self, queries: Queries, baselines: list[Floats], base: Floats, scale: Floats
    ) -> Iterator[Term]:
        inverse, size = _inverse(scale), self._history.size(queries, baselines, scale)
        calendar, targets = self._history.seasons.calendar, queries.targets
        for term in self._history.terms(queries, baselines, base, size):
            yield Term(term.values * inverse, *term[1:])
        height = np.clip(base * inverse, -FEATURES.most_height, FEATURES.most_height)
        if self.panel.kind is Kind.SPARSE:
            # Rates seen through so much noise regress toward zero and toward one another.
            yield from (Term(part, Group.HISTORY, quick=True) for part in (height, inverse))
        yield from (Term(fade, Group.CALENDAR) for fade in queries.fades[1:])
        rhythm = calendar.rhythm
        harmonics = 2 if rhythm.has_weekdays else min(6, rhythm.per_year // 2)
        for wave in calendar.yearly_waves(range(1, harmonics + 1)):
            yield Term(wave[targets, None], Group.CALENDAR)
        yield from self._covariates.terms(queries)
        yield Term(np.ones(1), Group.CONSTANT, quick=True)

    def _extras(
        self, queries: Queries, height: Floats, clarity: Floats
    ) -> Iterator[Floats | Integers]:
        calendar, targets = self._history.seasons.calendar, queries.targets
        yield from (height, clarity, queries.steps[:, None])
        if calendar.rhythm.has_weekdays:
            yield calendar.weekday[targets, None]
        if calendar.rhythm.intraday:
            yield calendar.time_of_day[targets, None]
        yield from self._covariates.extras(queries)

    def _scale(self, queries: Queries) -> Floats:
        local = self._history.noise[queries.latest]
        if self.panel.kind is Kind.SPARSE:
            # The mean change of a rare count is far below its standard deviation.
            level = np.fmax(local, self._history.means[-1][queries.latest])
            return np.where(local > 0, np.fmax(local, np.sqrt(level / 2)), 0)
        return local


def _inverse(scale: Floats) -> Floats:
    return np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)


def _limit(term: Term) -> float:
    """Covariates are bounded as they are read; the target's own past is bounded here."""
    if term.group != Group.HISTORY:
        return np.inf
    sizes = np.abs(term.values[np.isfinite(term.values)])
    if not len(sizes):
        return FEATURES.least_limit
    rank = int(0.995 * (len(sizes) - 1))
    return max(FEATURES.least_limit, 2.5 * float(np.partition(sizes, rank)[rank]))


@kernel
def _bound(columns: Floats, limits: Floats) -> None:
    for column in range(len(columns)):
        values, limit = columns[column], limits[column]
        for cell in range(len(values)):
            value = values[cell]
            values[cell] = min(max(value, -limit), limit) if value == value else 0.0
