"""Feature versions, and the design matrices that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from robustcast.core.arrays import Flags, Floats, Integers
from robustcast.forecasting import history
from robustcast.forecasting.calendar import Calendar, DayMark, find_day_marks
from robustcast.forecasting.covariates import FEW_COVARIATES, Encoding, Known, Past
from robustcast.forecasting.faults import fault_reach
from robustcast.forecasting.filters import filled, trailing_mean
from robustcast.forecasting.history import History, to_power
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.rhythm import Rhythm
from robustcast.forecasting.seasons import Seasons
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.terms import Asks, Group, Term
from robustcast.forecasting.knobs import K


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

    marks: tuple[DayMark, ...]
    encodings: tuple[Encoding, ...]
    views: tuple[View, ...]
    groups: Integers
    variables: Integers
    quick: Flags


@dataclass(frozen=True)
class Design:
    """Rows for one view. Arrays are (row, series), or (column, row, series) for `columns`."""

    columns: Floats
    """The last is the target, less `base`, over `scale`; zero where it is unknown."""
    base: Floats
    scale: Floats
    """Zero where the series has no variation to learn from."""
    power: float

    def take(self, rows: slice, series: slice = slice(None)) -> "Design":
        cells = rows, series
        return Design(self.columns[:, *cells], self.base[cells], self.scale[cells], self.power)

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
        self.histories = [History(panel.trusted, view.power, seasons) for view in version.views]
        self.covariates: list[Known | Past] = []
        for variable, (covariate, encoding) in enumerate(
            zip(panel.covariates, version.encodings, strict=True)
        ):
            rich = sum(other.known == covariate.known for other in panel.covariates) <= FEW_COVARIATES
            kind = Known if covariate.known else Past
            self.covariates.append(kind(variable, covariate, encoding, seasons, rich))
        negative = trailing_mean((panel.trusted < 0) * 1.0, history.reach(panel.rhythm))
        self.floors = np.where(negative > 0, -np.inf, 0.0)
        """A series that has not been negative is not forecast to be."""

    @classmethod
    def frozen(cls, panel: Panel, sample: Asks, settings: ModelSettings) -> "Features":
        """Make a version from a panel's history, judging choices on a sample of its rows."""
        encodings = tuple(Encoding.freeze(covariate) for covariate in panel.covariates)
        powers = (1.0,) if (panel.trusted < 0).any() else K.powers
        nothing = np.zeros(0)
        views = tuple(View(power, 0, nothing, nothing) for power in powers)
        draft = FeatureVersion(find_day_marks(panel), encodings, views, *[nothing] * 3)
        features, frozen = cls(panel, draft, settings), []
        for view, past in zip(features.rescale(-1).views, features.histories, strict=True):
            scale = features._scale(view, past, sample)
            baselines = past.baselines(sample)
            with np.errstate(invalid="ignore", divide="ignore"):
                errors = np.abs(np.array(baselines) - past.values[sample.targets]) / scale
            errors = np.minimum(errors, 20)[:, np.isfinite(errors).all(axis=0)]
            # With nothing to go on, the last value is the safest guess.
            best = int(errors.sum(axis=1).argmin()) if errors.size else len(past.means) + 1
            view = replace(view, baseline=best)
            terms = list(features._terms(view, past, sample, baselines, scale))
            frozen.append(replace(view, limits=np.array([_limit(term) for term in terms])))
        groups, variables, quick = (np.array(part) for part in zip(*(t[1:] for t in terms), strict=True))
        features.version = FeatureVersion(draft.marks, encodings, tuple(frozen), groups, variables, quick)
        return features

    def rescale(self, position: int) -> FeatureVersion:
        """Freeze each series' scale at its noise in one period."""
        views = (
            replace(view, scales=np.where(past.noise[position] > 0, past.noise[position], np.nan))
            for view, past in zip(self.version.views, self.histories, strict=True)
        )
        self.version = replace(self.version, views=tuple(views))
        return self.version

    def lacks_known(self, asks: Asks) -> Flags:
        """Where there are known covariates, and none has a value."""
        absent = [np.isnan(c.values[asks.targets]) for c in self.panel.covariates if c.known]
        shape = len(asks.targets), len(self.panel.series)
        return np.all(absent, axis=0) if absent else np.zeros(shape, bool)

    def designs(self, asks: Asks) -> list[Design]:
        pairs = zip(self.version.views, self.histories, strict=True)
        return [self._design(view, past, asks) for view, past in pairs]

    def _design(self, view: View, past: History, asks: Asks) -> Design:
        baselines, scale = past.baselines(asks), self._scale(view, past, asks)
        base = baselines[view.baseline]
        columns = np.empty((len(view.limits) + 1, *base.shape))
        for position, term in enumerate(self._terms(view, past, asks, baselines, scale)):
            columns[position] = term.values
        columns[-1] = (to_power(self.panel.actual[asks.targets], view.power) - base) * _inverse(scale)
        _bound(columns.reshape(len(columns), -1), np.append(view.limits, 1e4))
        return Design(columns, base, scale, view.power)

    def _scale(self, view: View, past: History, asks: Asks) -> Floats:
        """The frozen noise, so that effects keep their size, unless the series has left it behind."""
        local = past.noise[asks.latest]
        frozen = np.full(local.shape[1], np.nan)
        frozen[: len(view.scales)] = view.scales[: len(frozen)]
        return np.clip(filled(frozen, local), local / 4, local * 4)

    def _terms(
        self, view: View, past: History, asks: Asks, baselines: list[Floats], scale: Floats
    ) -> Iterator[Term]:
        inverse, base = _inverse(scale), baselines[view.baseline]
        for term in past.terms(asks, baselines, base):
            yield term._replace(values=term.values * inverse)
        level = past.means[-1][asks.latest]
        size = np.tanh((baselines[0] - level) * _inverse(np.abs(level) + 4 * scale)) * 2
        if self.panel.rhythm.has_weekdays:
            for position in K.sizeint:
                gap = (baselines[position] - baselines[0]) * inverse * size
                for fade in asks.fades[:2]:
                    yield Term(gap * fade, Group.HISTORY)
        for fade in asks.fades[1:]:
            yield Term(fade, Group.CALENDAR)
        for wave in self.calendar.waves(asks.targets):
            yield Term(wave, Group.CALENDAR)
        for days in self.calendar.special_days(asks.targets):
            yield Term(days, Group.LINEAR)
            yield Term(days * size, Group.LINEAR)
        for covariate in self.covariates:
            yield from covariate.terms(asks, size)


def _inverse(scale: Floats) -> Floats:
    return np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)


def _limit(term: Term) -> float:
    """Covariates are bounded as they are read; the target's own past is bounded here."""
    if term.group != Group.HISTORY:
        return np.inf
    sizes = np.abs(term.values[np.isfinite(term.values)])
    return max(K.minlim, K.lim * float(np.quantile(sizes, 0.995))) if len(sizes) else K.minlim


from robustcast.core.arrays import kernel


@kernel
def _bound(columns: Floats, limits: Floats) -> None:
    for column in range(len(columns)):
        limit = limits[column]
        for cell in range(columns.shape[1]):
            value = columns[column, cell]
            columns[column, cell] = min(max(value, -limit), limit) if value == value else 0.0
