"""The one path from candidates to a distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.candidates.base import Proposal
from robustcast.forecasting.combine.calibration import Calibrated, Calibration
from robustcast.forecasting.combine.combiner import Blend
from robustcast.forecasting.combine.distribution import (
    CLOSED,
    COLD_START,
    FALLBACK,
    Distribution,
    at_levels,
    before_rounding,
    mean_of,
)
from robustcast.forecasting.combine.limits import is_whole, limited
from robustcast.forecasting.data.filters import lagged, last_set, profile, trailing_count
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.regimes.mixture import Runs
from robustcast.forecasting.stable.closures import flagged_closed, never_observed
from robustcast.forecasting.tuning import SCHEDULE


@dataclass(frozen=True)
class Replay:
    """What a cohort made of some rows. Arrays are (row, series) unless noted."""

    panel: Panel
    queries: Queries
    names: tuple[str, ...]
    proposals: list[Proposal]
    blend: Blend
    calibration: Calibration
    calibrated: Calibrated
    dependence: Floats
    """(2, row)"""
    bounds: tuple[float, float]
    end: int
    """The period after the stream's last target."""

    def distribution(self, rows: slice = slice(None)) -> Distribution:
        panel, queries = self.panel, self.queries[rows]
        knots = self.calibration.quantiles(panel, self.queries, self.calibrated, rows)
        whole = is_whole(panel, queries) & np.array_equal(self.bounds, np.round(self.bounds))
        if panel.kind is not Kind.SPARSE:
            knots = before_rounding(knots, whole)
        knots = self._with_proposed_bands(knots, rows)
        runs, closed = self.runs(queries), self.closed(queries)
        knots = runs.mixed(knots, signed=panel.kind is Kind.SIGNED)
        knots = limited(panel, queries, np.where(closed, 0, knots), self.bounds)
        knots[:, self.absent(queries)] = np.nan
        # Whichever reading of a run is true stays true, so the errors of all steps go together.
        doubt = np.minimum(4 * runs.chances * (1 - runs.chances) * 3, 0.95)
        dependence = np.maximum(self.dependence[:, rows, None], doubt)
        names = (*self.names, COLD_START, FALLBACK, CLOSED)
        models = self.blend.heaviest[rows].copy()
        models[self.calibrated.size[0, rows] == 0] = names.index(FALLBACK)
        models[self.blend.coldness[rows] > 0.5] = names.index(COLD_START)
        shut = (runs.chances > 0.5) & (runs.others == 0)
        models[closed | shut] = names.index(CLOSED)
        return Distribution(
            panel.rhythm.grid,
            panel.series,
            queries.origins + panel.start,
            queries.targets + panel.start,
            mean_of(knots, whole),
            knots,
            whole,
            dependence,
            models,
            names,
        )

    def runs(self, queries: Queries) -> Runs:
        return Runs.at(self.panel.regimes, self.panel, queries)

    def closed(self, queries: Queries) -> Flags:
        """Targets that a schedule or a flag says are zero, unless the schedule has been broken."""
        panel, structure = self.panel, self.panel.structure
        closed, is_open = flagged_closed(panel, queries), np.abs(panel.target) > 0
        if structure.closed_weekly.any():
            last = profile(np.abs(panel.target), panel.season_before, queries, 0.01, 3)
            closed |= structure.closed_weekly[queries.targets] & ~(
                last > 1e-12 * structure.links.sizes
            )
        if (dated := structure.closed_dated).any():
            began = last_set(dated & ~lagged(dated, 1, False))[queries.targets]
            closed |= dated[queries.targets] & (
                last_set(dated & is_open)[queries.latest] < np.maximum(began, 1)
            )
        return closed

    def retired(self, queries: Queries) -> Flags:
        """Series that had no recent value at the origin, and were not expected to have any."""
        panel, rhythm, latest = self.panel, self.panel.rhythm, queries.latest
        last = last_set(np.isfinite(panel.observed))[latest]
        due = np.cumsum(~panel.structure.absent, 0)
        silence: Integers = due[latest] - np.take_along_axis(due, last, 0)
        off_season = (last == 0) & panel.structure.absent[latest]
        silent = ((last == 0) & ~off_season) | (
            silence > SCHEDULE.retired[rhythm.pace] * rhythm.per_block
        )
        if not silent.any():
            return np.asarray(silent)
        ends = np.minimum(latest + queries.horizon, len(panel.periods) - 1)
        ahead = trailing_count(panel.has_row, queries.horizon, ends) > 0
        # At a past origin, only its earlier rows show that anyone knew of a series.
        known = (
            trailing_count(panel.has_row, max(rhythm.per_season * rhythm.has_weekdays, 1), latest)
            > 0
        )
        is_live = (queries.origins + panel.start >= self.end)[:, None]
        return np.asarray(silent & ~np.where(is_live, ahead, known))

    def absent(self, queries: Queries) -> Flags:
        """Where there is no forecast."""
        never = never_observed(self.panel, queries) | self.panel.structure.absent[queries.targets]
        return self.retired(queries) | never

    @cached_property
    def members(self) -> Floats:
        """(candidate, row, series)"""
        return np.concatenate([proposal.centre for proposal in self.proposals])

    def _with_proposed_bands(self, knots: Floats, rows: slice) -> Floats:
        """A candidate's own quantiles shape the band as far as it has weight."""
        first, issued = len(self.queries) - self.queries.issued, np.arange(len(self.queries))[rows]
        if not any(proposal.quantiles for proposal in self.proposals) or issued[0] < first:
            return knots
        shares, place = self.blend.shares[:, issued - first], 0
        spreads, mixed = knots - self.blend.centre[rows], knots.copy()
        for proposal in self.proposals:
            for position, centre in enumerate(proposal.centre):
                if len(proposal.quantiles) > 1:
                    own = at_levels({k: v[position, rows] for k, v in proposal.quantiles.items()})
                    mixed += np.nan_to_num(shares[place] * (own - centre[rows] - spreads))
                place += 1
        return np.maximum.accumulate(mixed)
