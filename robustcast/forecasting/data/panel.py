"""A window of a table as dense arrays, so that a lag counts time and never rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.faults import Fault, find_faults
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.table import TARGET


@dataclass(frozen=True)
class Covariate:
    name: str
    known: bool
    values: Floats
    """Positions in `labels` for a category. A past covariate stands where it became known."""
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
    faults: NDArray[np.int8]
    """(1 + covariate, period, series): each value's `Fault`, judged by it and earlier ones."""
    sound: Flags
    """Nothing in the row is faulty, as judged at the end of its block."""
    covariates: tuple[Covariate, ...]
    anchors: tuple[Covariate, ...]
    external: dict[str, Floats]
    """Other people's forecasts, by column."""

    @property
    def start(self) -> int:
        """The period at position 0."""
        return int(self.periods[0])

    def lacks_known(self, queries: Queries) -> Flags:
        """(row, series): where there are known covariates, and none has a value."""
        absent = [np.isnan(each.values[queries.targets]) for each in self.covariates if each.known]
        return (
            np.all(absent, axis=0) if absent else np.zeros((len(queries), len(self.series)), bool)
        )

    @cached_property
    def season_before(self) -> Integers:
        """The position of the same time a week earlier, or a year for data slower than daily."""
        return self.rhythm.seasons_before(self.periods)


def cut_panel(
    observations: Observations, series: tuple[str, ...], periods: range, settings: ModelSettings
) -> RawPanel:
    """These series in this order. Periods before the table's first are left out."""
    grid, columns = observations.table.grid, observations.table.columns
    rhythm, start = Rhythm(grid), min(max(periods.start, observations.first), periods.stop - 1)
    window, numbers = (
        observations.window(series, start, periods.stop),
        np.arange(start - 1, periods.stop),
    )
    edges = 1 + np.flatnonzero(np.diff(rhythm.blocks(numbers)))
    observed = window.column(TARGET)[0]
    observed[covered(settings.exclude, grid, numbers, series)] = np.nan
    faults, sound = (
        np.zeros((1 + len(columns.inputs), *observed.shape), np.int8),
        ~np.isnan(observed),
    )
    online, settled = find_faults(observed.T, edges, "target", rhythm.per_block)
    faults[0], sound = online.T, sound & (settled.T == 0)

    covariates = []
    for position, name in enumerate(columns.inputs, start=1):
        known = name in columns.known
        delay = settings.delays.get(name, 0) - settings.delays.get(columns.target, 0)
        values, labels = window.column(name, 0 if known else max(delay, 0))
        if labels is None:
            # From day to day a known covariate may be a plan, which can hold or jump at will.
            role = "plan" if known and not rhythm.intraday else "sensor"
            online, settled = find_faults(values.T, edges, role, rhythm.per_block)
            faults[position] = online.T
            # Within a day it may be one too, so a value that holds is still read.
            values[(online.T > 0) & ~(known & (online.T == Fault.STUCK))] = np.nan
            # A faulty past covariate is only ever read as missing, so it spoils no row.
            sound &= (settled.T == 0) | (not known)
        covariates.append(Covariate(name, known, values, labels))
    anchors = tuple(Covariate(name, True, *window.column(name)) for name in columns.anchor)
    external = {name: window.column(name)[0] for name in columns.external}
    return RawPanel(
        rhythm, series, numbers, observed, faults, sound, tuple(covariates), anchors, external
    )
