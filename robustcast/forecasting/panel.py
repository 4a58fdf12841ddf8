"""The panel that candidates read: effects taken out, steps levelled, doubtful values missing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.data.filters import last_set, to_power, trailing_count
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.regimes.changes import Changes
from robustcast.forecasting.regimes.filter import Regimes, State, judge
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable.closures import scheduled_closed
from robustcast.forecasting.stable.links import LOG
from robustcast.forecasting.stable.model import Stable, Structure
from robustcast.forecasting.tuning import COMBINING, SCHEDULE


@dataclass(frozen=True)
class Panel(RawPanel):
    """What a candidate is given. Arrays are (period, series), NaN where missing.

    `values` runs past the origins, so a candidate must read only the positions before each.
    """

    kind: Kind
    structure: Structure
    changes: Changes
    regimes: Regimes
    values: Floats
    """The target as candidates forecast it. It has the user's units and keeps its seasons, but not
    the effects of holidays and covariates, nor steps, closures and faults."""

    @classmethod
    def of(cls, raw: RawPanel, stable: Stable, settings: ModelSettings) -> "Panel":
        structure = Structure(stable, raw, settings)
        closed = scheduled_closed(raw, structure.closed_weekly, structure.closed_dated)
        target, cutoff = np.where(closed, np.nan, raw.target), stable.cutoff - raw.start
        changes, each = Changes.of(raw, target, structure, settings), np.arange(len(target))
        changed, expected = changes.ahead(Queries(each, each, 1)), structure.expectation()
        expected = replace(expected, structure=expected.structure + changed)
        regimes = judge(target, expected, stable.kind, raw.rhythm, cutoff)
        values = regimes.values
        if changes or structure.effects.any():
            values = structure.links.moved(values, -structure.effects - changed)
        fields = {name: getattr(raw, name) for name in raw.__dataclass_fields__}
        return cls(
            **fields,
            kind=stable.kind,
            structure=structure,
            changes=changes,
            regimes=regimes,
            values=values,
        )

    @cached_property
    def scaled(self) -> Floats:
        """`values` on the kind's scale."""
        return to_power(self.values, self.kind.power)

    def unscaled(self, scaled: Floats) -> Floats:
        return to_power(scaled, 1 / self.kind.power)

    @cached_property
    def remainder(self) -> Floats:
        """`values` on each series' link and without its seasons: its level, and noise."""
        links, seasons = self.structure.links, self.structure.seasons
        if self.kind is Kind.SPARSE:
            # One sale in a dead season says little of the level.
            return np.asarray(self.values / links.sizes * np.exp(-seasons.clip(-1.5)))
        values = np.where((links.powers == LOG) & (self.values <= 0), np.nan, self.values)
        return np.asarray(links.forward(values) - seasons)

    @property
    def unexplained(self) -> Floats:
        """`remainder` with outliers and changes left in, since a broken effect makes both."""
        if self.kind is Kind.SPARSE:
            return self.remainder
        structure, values = self.structure, self._with_outliers(slice(None))
        values = np.where((structure.links.powers == LOG) & (values <= 0), np.nan, values)
        return np.asarray(structure.links.forward(values) - structure.seasons - structure.effects)

    @cached_property
    def last_value_at(self) -> Integers:
        """The position of the latest of `values`, up to each period."""
        return last_set(np.isfinite(self.values))

    def restored(self, forecasts: Floats, queries: Queries) -> Floats:
        """(..., row, series) forecasts of `values`, as forecasts of the target."""
        if self.changes or self.structure.effects.any():
            effects = self.structure.effects_ahead(queries) + self.changes.ahead(queries)
            forecasts = self.structure.links.moved(forecasts, effects)
        return self.shifted(forecasts, queries)

    def shifted(self, values: Floats, queries: Queries, way: int = 1) -> Floats:
        """From the level at the cutoff to that at each row's origin; back, if `way` is -1."""
        shifts = self.regimes.shifts[queries.latest]
        return np.asarray(
            values + way * shifts if self.kind is Kind.SIGNED else values * shifts**way
        )

    def actual(self, queries: Queries) -> Floats:
        """(row, series): what each forecast is scored on, which is the target less later steps."""
        return self.shifted(self._with_outliers(queries.targets), queries)

    def _with_outliers(self, targets: Integers | slice) -> Floats:
        regimes = self.regimes
        actual = regimes.values[targets]
        if (apart := regimes.states[targets] == State.APART).any():
            signed, others = self.kind is Kind.SIGNED, regimes.others[targets]
            # An outlier is part of what a band must hold, unless it is gross.
            apart &= signed | (np.abs(np.log(others)) < 1)
            actual = np.where(apart, regimes.levelled(self.target)[targets], actual)
        return np.asarray(actual)

    def distances(self, queries: Queries) -> Floats:
        """(row, series): the periods from each series' last value to each target."""
        last = self.last_value_at[queries.latest]
        earlier = self.structure.stable.lasts[self.structure.entries] - self.start
        last = np.where((last == 0) & self.structure.is_fitted, np.minimum(earlier, 0), last)
        return np.asarray(np.maximum(queries.targets[:, None] - last, 1.0))

    def step_variance(self, queries: Queries) -> Floats | float:
        """(row, series), on the link: what further steps may add, if lasting ones keep coming."""
        regimes = self.regimes
        if (regimes.shifts == regimes.shifts[0]).all():
            return 0.0
        sizes = self.structure.links.sizes
        levels = regimes.shifts / sizes if regimes.signed else np.log(regimes.shifts)
        settled = np.take_along_axis(levels, last_set(regimes.lengths == 0), 0)
        squares = np.diff(settled, axis=0, prepend=settled[:1]) ** 2
        # One step is no habit.
        total = np.cumsum(squares, axis=0) - np.maximum.accumulate(squares)
        seen = np.cumsum(np.isfinite(self.target), axis=0).clip(1)
        return np.asarray((total / seen)[queries.latest] * queries.steps[:, None])

    def staleness(self, queries: Queries) -> Floats:
        """(row, series): from 0 to 1, how far a target lies beyond the distances ever scored."""
        scored = max(queries.horizon, 4 * self.rhythm.per_block)
        beyond = np.log(self.distances(queries) / scored) / np.log(COMBINING.knot_ratio)
        return np.asarray(beyond.clip(0, 1))

    def coldness(self, queries: Queries) -> Floats:
        """(row, series): 1 for a series with no recent values, falling to 0 once it has enough."""
        enough = SCHEDULE.young[self.rhythm.pace] * self.rhythm.per_block
        recent = trailing_count(np.isfinite(self.values), 4 * enough, queries.latest)
        return np.asarray(np.clip(1 - recent / enough * (1 + 2 * self.rhythm.intraday), 0, 1))

    def ranges(self, queries: Queries) -> Floats:
        """(row, series): from the lowest target so far to the highest; NaN if it has not varied."""
        ranges = np.fmax.accumulate(self.target) - np.fmin.accumulate(self.target)
        return np.asarray(np.where(ranges > 0, ranges, np.nan)[queries.latest])

    def floors(self, queries: Queries) -> Floats:
        """(row, series): a series that has not been negative is not forecast to be."""
        negative: Flags = self.target < 0
        if not negative.any() and self.kind is not Kind.SIGNED:
            return np.zeros((len(queries), len(self.series)))
        seen = trailing_count(negative, len(negative), queries.latest) > 0
        return np.where(seen | (self.kind is Kind.SIGNED), -np.inf, 0.0)
