"""A window of a table as dense arrays, so that a lag counts time and never rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.faults import Fault, Faults, find_faults, input_role
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.table import TARGET


@dataclass(frozen=True)
class Covariate:
    """One column. A category's values are positions in its `labels`."""

    name: str
    known: bool
    values: Floats
    """(period, series), or (series,) for an attribute. A past covariate stands where it became
    known."""
    labels: tuple[str, ...] | None


@dataclass(frozen=True)
class RawPanel:
    """Arrays are (period, series), NaN where missing.

    Position 0 is always empty, so a look-up that reaches back too far is clipped to it.
    """

    rhythm: Rhythm
    series: tuple[str, ...]
    periods: Integers
    observed: Floats
    """The target as it came, less excluded spans."""
    target: Floats
    """The same without codes for "no value", such as -9999."""
    has_row: Flags
    covariates: tuple[Covariate, ...]
    input_faults: Faults
    """(covariate, period, series): each value's `Fault`, judged by it and earlier ones."""
    static: tuple[Covariate, ...]
    """The attributes of each series. Its groups are not, so that totals change no member."""
    anchors: tuple[Covariate, ...]
    external: dict[str, Floats]
    """Other people's forecasts, by column."""

    @property
    def start(self) -> int:
        """The period at position 0."""
        return int(self.periods[0])

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.rhythm, self.periods)

    @cached_property
    def season_before(self) -> Integers:
        """The position of the same time a week earlier, or a year for data slower than daily."""
        return self.rhythm.seasons_before(self.periods)


def cut_panel(
    observations: Observations,
    series: tuple[str, ...],
    periods: range,
    settings: ModelSettings,
    cutoff: int,
) -> RawPanel:
    """These series in this order, with their attributes as they stood at the period `cutoff`.

    Periods before the table's first are left out.
    """
    grid, columns = observations.table.grid, observations.table.columns
    rhythm, start = Rhythm(grid), min(max(periods.start, observations.first), periods.stop - 1)
    window = observations.window(series, start, periods.stop)
    numbers = np.arange(start - 1, periods.stop)
    observed = window.column(TARGET)[0]
    observed[covered(settings.exclude, grid, numbers, series)] = np.nan
    codes = find_faults(observed.T, "plan", rhythm.per_block).T
    covariates, faults = [], np.zeros((len(columns.inputs), *observed.shape), np.int8)
    for name, marks in zip(columns.inputs, faults, strict=True):
        known = name in columns.known
        delay = settings.delays.get(name, 0) - settings.delays.get(columns.target, 0)
        values, labels = window.column(name, 0 if known else max(delay, 0))
        if labels is None:
            marks[:] = find_faults(values.T, input_role(known, rhythm), rhythm.per_block).T
            # A known covariate may be a plan that holds for hours, so that is still read.
            values[(marks > 0) & ~(known & (marks == Fault.STUCK))] = np.nan
        covariates.append(Covariate(name, known, values, labels))
    static = []
    for name in columns.static:
        values, labels = window.column(name)
        static.append(Covariate(name, True, _as_at(values, cutoff - start + 1), labels))
    return RawPanel(
        rhythm,
        series,
        numbers,
        observed,
        np.where(codes > 0, np.nan, observed) if codes.any() else observed,
        window.has_row(),
        tuple(covariates),
        faults,
        tuple(static),
        tuple(Covariate(name, True, *window.column(name)) for name in columns.anchor),
        {name: window.column(name)[0] for name in columns.external},
    )


def _as_at(values: Floats, position: int) -> Floats:
    """(series,): the last value before a position or, failing that, the first from there on."""
    present = np.isfinite(values)
    earlier = present[: max(position, 1)]
    last = len(earlier) - 1 - earlier[::-1].argmax(axis=0)
    rows = np.where(earlier.any(axis=0), last, present.argmax(axis=0))
    return np.asarray(values[rows, np.arange(values.shape[1])])
