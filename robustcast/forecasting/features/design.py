"""Feature versions, and the design matrices that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers, kernel
from robustcast.core.trees import Trees
from robustcast.forecasting.combine.combiner import REPEATS, SIMPLE, TREES
from robustcast.forecasting.data.calendar import Calendar, DayMark, find_day_marks
from robustcast.forecasting.data.faults import fault_reach
from robustcast.forecasting.data.filters import filled, trailing_mean
from robustcast.forecasting.data.panel import Panel
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.features import history
from robustcast.forecasting.features.covariates import FEW_COVARIATES, Encoding, Known, Past
from robustcast.forecasting.features.history import History, to_power
from robustcast.forecasting.features.seasons import Seasons
from robustcast.forecasting.features.terms import Asks, Group, Term
from robustcast.forecasting.settings import ModelSettings

_LEAST_LIMIT = 6.0
_TARGET_LIMIT = 1e4


@dataclass(frozen=True)
class View:
    """The target on one power scale."""

    power: float
    baseline: int
    """Which simple forecast the regression corrects."""
    scales: Floats
    """Each series' noise; NaN where there was too little history to say."""
    limits: Floats
    """How large each column may be."""


@dataclass(frozen=True)
class FeatureVersion:
    """Everything that turns data into rows. Moments belong to one version."""

    signed: bool
    """The target has been negative, so it is only read on the plain scale."""
    marks: tuple[DayMark, ...]
    encodings: tuple[Encoding, ...]
    views: tuple[View, ...]
    groups: Integers
    """Each column's `Term.group`; the next two likewise."""
    variables: Integers
    quick: Flags
    trees: Trees | None = None
    """They read the first view's columns."""
    young: bool = False
    """There have been too few seasons for the regression to know their shape."""

    @property
    def others(self) -> tuple[str, ...]:
        """The candidates besides the regressions."""
        return (TREES,) * bool(self.trees) + REPEATS * self.young + (SIMPLE,)


@dataclass(frozen=True)
class Design:
    """Rows for one view. Arrays are (row, series), or (column, row, series) for `columns`."""

    columns: Floats
    """The last is the target, less `base`, over `scale`; zero where it is unknown."""
    base: Floats
    scale: Floats
    """Zero where the series has no variation to learn from."""
    power: float

    @cached_property
    def of_series(self) -> Floats:
        """`columns` as (series, column, row)."""
        return np.ascontiguousarray(self.columns.transpose(2, 0, 1))

    def take(self, rows: slice | Integers, series: slice = slice(None)) -> "Design":
        cells = rows, series
        return Design(self.columns[:, *cells], self.base[cells], self.scale[cells], self.power)

    def fitted(self, coefs: Floats) -> Floats:
        """By one set of coefficients, the intercept last."""
        return np.asarray(coefs[-1] + np.einsum("c,crs->rs", coefs[:-1], self.columns[:-1]))

    def restore(self, fitted: Floats) -> Floats:
        """From the regression's scale to the user's units."""
        return to_power(self.base + self.scale * fitted, 1 / self.power)


def reach(rhythm: Rhythm, settings: ModelSettings) -> int:
    """How many periods before its origin a row can depend on."""
    delay = max(settings.delays.values(), default=0)
    return history.reach(rhythm) + fault_reach(rhythm.per_block) + delay


class Features:
    """A panel read through a feature version."""

    def __init__(self, panel: Panel, version: FeatureVersion, settings: ModelSettings) -> None:
        self.panel, self.version = panel, version
        self.calendar = Calendar(panel, version.marks, settings)
        seasons = Seasons(panel, self.calendar)
        ordinary = np.where(self.calendar.brief_events, np.nan, panel.trusted)
        self.histories = [History(ordinary, view.power, seasons) for view in version.views]
        kinds = [covariate.known for covariate in panel.covariates]
        self.covariates = [
            (Known if known else Past)(
                i, covariate, encoding, seasons, kinds.count(known) <= FEW_COVARIATES
            )
            for i, (known, covariate, encoding) in enumerate(
                zip(kinds, panel.covariates, version.encodings, strict=True)
            )
        ]
        negative = trailing_mean((panel.trusted < 0).astype(float), history.reach(panel.rhythm))
        self.floors = np.where(negative > 0, -np.inf, 0.0)
        """A series that has not been negative is not forecast to be."""

    @classmethod
    def frozen(
        cls, panel: Panel, sample: Asks, powers: tuple[float, ...], settings: ModelSettings
    ) -> "Features":
        """Make a new version from a panel's history, judging choices on a sample of its rows."""
        encodings = tuple(Encoding.freeze(covariate) for covariate in panel.covariates)
        signed, nothing = bool((panel.trusted < 0).any()), np.zeros(0)
        views = [View(power, 0, nothing, nothing) for power in ((1.0,) if signed else powers)]
        draft = signed, find_day_marks(panel), encodings
        columns = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool)
        features = cls(panel, FeatureVersion(*draft, tuple(views), *columns), settings)
        for position, view in enumerate(features.rescale(-1).views):
            past = features.histories[position]
            baselines, scale = past.baselines(sample), _scale(view, past, sample)
            errors = np.abs(np.array(baselines) - past.values[sample.targets]) * _inverse(scale)
            errors = np.minimum(errors, 20)[:, np.isfinite(errors).all(axis=0) & (scale > 0)]
            best = int(errors.sum(axis=1).round(6).argmin()) if errors.size else past.last_value
            terms = list(features._terms(past, sample, baselines, baselines[best], scale))
            views[position] = View(
                view.power, best, view.scales, np.array(list(map(_limit, terms)))
            )
        groups, variables, quick = map(np.array, zip(*(term[1:] for term in terms), strict=True))
        features.version = FeatureVersion(*draft, tuple(views), groups, variables, quick)
        return features

    def rescale(self, position: int) -> FeatureVersion:
        """Freeze each series' scale at its noise in one period."""
        views = (
            replace(view, scales=np.where(past.noise[position] > 0, past.noise[position], np.nan))
            for view, past in zip(self.version.views, self.histories, strict=True)
        )
        self.version = replace(self.version, views=tuple(views))
        return self.version

    @cached_property
    def known_columns(self) -> Integers:
        known = [i for i, covariate in enumerate(self.panel.covariates) if covariate.known]
        return np.flatnonzero(np.isin(self.version.variables, known))

    def lacks_known(self, asks: Asks) -> Flags:
        """Where there are known covariates, and none has a value."""
        absent = [np.isnan(c.values[asks.targets]) for c in self.panel.covariates if c.known]
        shape = len(asks.targets), len(self.panel.series)
        return np.all(absent, axis=0) if absent else np.zeros(shape, bool)

    def designs(self, asks: Asks) -> list[Design]:
        pairs = zip(self.version.views, self.histories, strict=True)
        return [self._design(view, past, asks) for view, past in pairs]

    def _design(self, view: View, past: History, asks: Asks) -> Design:
        baselines, scale = past.baselines(asks), _scale(view, past, asks)
        base = baselines[view.baseline]
        columns = np.empty((len(view.limits) + 1, *base.shape))
        terms = self._terms(past, asks, baselines, base, scale)
        for column, term in zip(columns, terms, strict=False):
            column[:] = term.values
        actual = to_power(self.panel.actual[asks.targets], view.power)
        columns[-1] = (actual - base) * _inverse(scale)
        _bound(columns.reshape(len(columns), -1), np.append(view.limits, _TARGET_LIMIT))
        return Design(columns, base, scale, view.power)

    def _terms(
        self, past: History, asks: Asks, baselines: list[Floats], base: Floats, scale: Floats
    ) -> Iterator[Term]:
        inverse, size = _inverse(scale), past.size(asks, baselines, scale)
        for term in past.terms(asks, baselines, base, size):
            yield Term(term.values * inverse, *term[1:])
        for wave in (*asks.fades[1:], *self.calendar.waves(asks.targets)):
            yield Term(wave, Group.CALENDAR)
        events = [days[asks.targets].astype(float) for days in self.calendar.events]
        for position, days in enumerate(events + self.calendar.special_days(asks.targets)):
            yield Term(days, Group.LINEAR, quick=position < len(events))
            yield Term(days * size, Group.LINEAR)
        for covariate in self.covariates:
            yield from covariate.terms(asks, size)


def _scale(view: View, past: History, asks: Asks) -> Floats:
    """The frozen noise, so that effects keep their size, unless the series has left it behind."""
    local = past.noise[asks.latest]
    frozen = np.full(local.shape[1], np.nan)
    frozen[: len(view.scales)] = view.scales[: len(frozen)]
    return np.clip(filled(frozen, local), local / 4, local * 4)


def _inverse(scale: Floats) -> Floats:
    return np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)


def _limit(term: Term) -> float:
    """Covariates are bounded as they are read; the target's own past is bounded here."""
    if term.group != Group.HISTORY:
        return np.inf
    sizes = np.abs(term.values[np.isfinite(term.values)])
    if not len(sizes):
        return _LEAST_LIMIT
    rank = int(0.995 * (len(sizes) - 1))
    return max(_LEAST_LIMIT, 2.5 * float(np.partition(sizes, rank)[rank]))


@kernel
def _bound(columns: Floats, limits: Floats) -> None:
    for column in range(len(columns)):
        values, limit = columns[column], limits[column]
        for cell in range(len(values)):
            value = values[cell]
            values[cell] = min(max(value, -limit), limit) if value == value else 0.0
