"""Feature versions, and the design matrices that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.forecasting.data.adjusted import Kind, Panel
from robustcast.forecasting.data.faults import fault_reach
from robustcast.forecasting.data.filters import filled, to_power
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features import history
from robustcast.forecasting.features.covariates import FEW_COVARIATES, Encoding, Known, Past
from robustcast.forecasting.features.history import History
from robustcast.forecasting.features.seasons import Seasons
from robustcast.forecasting.features.terms import Group, Term
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import FEATURES

_TARGET_LIMIT = 1e4
_CELLS_IN_CACHE = 16_000


@dataclass(frozen=True)
class FeatureVersion:
    """Everything that turns a panel into a design matrix. It is frozen for an epoch."""

    encodings: tuple[Encoding, ...]
    baseline: int
    """Which simple forecast the regression corrects."""
    scales: Floats
    """(series,): the noise of each; NaN where there was too little history to say."""
    limits: Floats
    """(column,): how large each may be. The next three hold the fields of each `Term`."""
    groups: Integers
    variables: Integers
    quick: Flags


@dataclass(frozen=True)
class Design:
    """Arrays are (row, series), or (column, row, series) for `columns`."""

    columns: Floats
    """The last is the scaled target, less `base`, over `scale`; zero where it is unknown."""
    base: Floats
    scale: Floats
    """Zero where the series has no variation to learn from."""
    power: float

    @cached_property
    def of_series(self) -> Floats:
        """`columns` as (series, column, row)."""
        if self.columns.shape[2] == 1:
            return self.columns.transpose(2, 0, 1)
        by_series = np.empty((self.columns.shape[2], *self.columns.shape[:2]))
        # A few columns at a time stay in the cache while each series is picked out.
        size = _CELLS_IN_CACHE // max(self.base.size, 1) + 1
        for first in range(0, len(self.columns), size):
            some = slice(first, first + size)
            by_series[:, some] = self.columns[some].transpose(2, 0, 1)
        return by_series

    def take(self, rows: slice | Integers, series: slice = slice(None)) -> "Design":
        cells = rows, series
        return Design(self.columns[:, *cells], self.base[cells], self.scale[cells], self.power)

    def fitted(self, coefs: Floats) -> Floats:
        """By one set of coefficients, the intercept last."""
        return np.asarray(coefs[-1] + np.einsum("c,crs->rs", coefs[:-1], self.columns[:-1]))

    def restore(self, fitted: Floats) -> Floats:
        """From the regression's scale to the units of the panel's values."""
        return to_power(self.base + self.scale * fitted, 1 / self.power)


def reach(rhythm: Rhythm, settings: ModelSettings) -> int:
    """How many periods before its origin a forecast can depend on."""
    delay = max(settings.delays.values(), default=0)
    return history.reach(rhythm) + fault_reach(rhythm.per_block) + delay


class Features:
    """A panel read through a feature version."""

    def __init__(self, panel: Panel, version: FeatureVersion) -> None:
        self.panel, self.version, seasons = panel, version, Seasons(panel)
        self.history = History(panel.scaled, seasons)
        kinds = [covariate.known for covariate in panel.covariates]
        self.covariates: list[Known | Past] = [
            Known(i, covariate, encoding, seasons, sum(kinds) <= FEW_COVARIATES, panel.surged)
            if known
            else Past(i, covariate, encoding, seasons, kinds.count(False) <= FEW_COVARIATES)
            for i, (known, covariate, encoding) in enumerate(
                zip(kinds, panel.covariates, version.encodings, strict=True)
            )
        ]
        shapes = [shape + 0 * panel.factors for shape in panel.calendar.month_shapes()]
        self._month_shapes = [
            shape - filled(seasons.by_season(shape, seasons.each, 3), usual)
            for shape, usual in zip(shapes, (1.0146, 0.29, 0.0), strict=False)
        ]

    @classmethod
    def frozen(cls, panel: Panel, sample: Queries) -> "Features":
        """Make a version from a panel's history, judging choices on a sample of its rows."""
        encodings = tuple(Encoding.freeze(covariate) for covariate in panel.covariates)
        nothing = np.zeros(0), np.zeros(0), np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool)
        features = cls(panel, FeatureVersion(encodings, 0, *nothing))
        past, scales = features.history, features.rescale(-1).scales
        baselines, scale = past.baselines(sample), features._scale(sample)
        errors = np.abs(np.array(baselines) - past.values[sample.targets]) * _inverse(scale)
        errors = np.minimum(errors, 20)[:, np.isfinite(errors).all(axis=0) & (scale > 0)]
        losses = errors**2 if panel.kind is Kind.SPARSE else errors
        best = int(losses.sum(axis=1).round(6).argmin()) if errors.size else past.last_value
        terms = list(features._terms(sample, baselines, baselines[best], scale))
        limits = np.array(list(map(_limit, terms)))
        groups, variables, quick = map(np.array, zip(*(term[1:] for term in terms), strict=True))
        features.version = FeatureVersion(encodings, best, scales, limits, groups, variables, quick)
        return features

    def rescale(self, position: int) -> FeatureVersion:
        """Freeze each series' scale at its noise in one period."""
        noise = self.history.noise[position]
        self.version = replace(self.version, scales=np.where(noise > 0, noise, np.nan))
        return self.version

    @cached_property
    def known_columns(self) -> Integers:
        known = [i for i, covariate in enumerate(self.panel.covariates) if covariate.known]
        return np.flatnonzero(np.isin(self.version.variables, known))

    def novelty(self, queries: Queries) -> Floats:
        """(row, series): the furthest that a known number lies outside its range in training."""
        furthest = np.zeros((len(queries), len(self.panel.series)))
        for known, encoding in zip(self.covariates, self.version.encodings, strict=True):
            if isinstance(known, Known) and encoding.knots:
                line = known.lines[0][queries.targets]
                furthest = np.fmax(furthest, np.fmax(line - encoding.high, encoding.low - line))
        return furthest

    def design(self, queries: Queries) -> Design:
        baselines, scale = self.history.baselines(queries), self._scale(queries)
        base, limits = baselines[self.version.baseline], self.version.limits
        columns = np.empty((len(limits) + 1, *base.shape))
        terms = self._terms(queries, baselines, base, scale)
        for column, term in zip(columns, terms, strict=False):
            column[:] = term.values
        actual = to_power(self.panel.actual[queries.targets], self.panel.kind.power)
        columns[-1] = (actual - base) * _inverse(scale)
        _bound(columns.reshape(len(columns), -1), np.append(limits, _TARGET_LIMIT))
        return Design(columns, base, scale, self.panel.kind.power)

    def _terms(
        self, queries: Queries, baselines: list[Floats], base: Floats, scale: Floats
    ) -> Iterator[Term]:
        inverse, size = _inverse(scale), self.history.size(queries, baselines, scale)
        calendar, targets = self.panel.calendar, queries.targets
        for term in self.history.terms(queries, baselines, base, size):
            yield Term(term.values * inverse, *term[1:])
        height = np.clip(base * inverse, -FEATURES.most_height, FEATURES.most_height)
        if self.panel.kind is Kind.SPARSE:
            # Rates seen through so much noise regress toward zero and toward one another.
            yield from (Term(part, Group.HISTORY, quick=True) for part in (height, inverse))
        for shape in self._month_shapes:
            yield Term(shape[targets] * height, Group.LINEAR)
        for wave in (*queries.fades[1:], *calendar.waves(targets)):
            yield Term(wave, Group.CALENDAR)
        events = [days[targets].astype(float) * FEATURES.event_size for days in calendar.events]
        for position, days in enumerate(events + calendar.special_days(targets)):
            yield Term(days, Group.LINEAR, quick=position < len(events))
            yield Term(days * size, Group.LINEAR)
        for covariate in self.covariates:
            yield from covariate.terms(queries, size)

    def _scale(self, queries: Queries) -> Floats:
        """The frozen noise, so that effects keep their size, unless the series has left it."""
        local, scales = self.history.noise[queries.latest], self.version.scales
        if self.panel.kind is Kind.SPARSE:
            # The mean change of a rare count is far below its standard deviation.
            return np.where(local > 0, np.fmax(local, np.sqrt(local / 2)), 0)
        frozen = np.full(local.shape[1], np.nan)
        frozen[: len(scales)] = scales[: len(frozen)]
        return np.clip(filled(frozen, local), local / 4, local * 4)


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
