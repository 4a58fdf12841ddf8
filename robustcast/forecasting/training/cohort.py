"""Series of one kind that are learnt together through one epoch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from robustcast._utils.arrays import Flags, Integers
from robustcast.forecasting.candidates.anchor.regression import Regression
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.combine.distribution import BOUNDS, Distribution
from robustcast.forecasting.data.adjusted import Adjustments, Kind, Panel, kinds_of
from robustcast.forecasting.data.calendar.days import find_day_marks
from robustcast.forecasting.data.calendar.effects import CalendarEffects
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.closures import flagged_closed
from robustcast.forecasting.data.faults import is_code
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.panel import cut_panel
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.features.design import reach
from robustcast.forecasting.log import ForecastLog, join
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.ensemble import Ensemble, Replay, other_candidates
from robustcast.forecasting.training.schedule import Epochs, Sampling
from robustcast.forecasting.training.timeline import forgetting
from robustcast.forecasting.tuning import KINDS, SCHEDULE
from robustcast.tables.table import TARGET

CELLS_PER_SPAN = 700_000
"""Rows times series: what one pass through the pipeline holds in memory."""


@dataclass(frozen=True)
class Forecasts:
    """What a cohort gave for one span of blocks."""

    issued: Distribution | None = None
    """Every step from each origin that was asked for."""
    watched: Distribution | None = None
    """Each period of the span, from its block's start."""
    log: ForecastLog | None = None
    """Of those periods, with `watched` still to be reconciled and put in."""

    @classmethod
    def end_to_end(cls, runs: list["Forecasts"]) -> "Forecasts":
        issued, watched = (
            [run.issued for run in runs if run.issued],
            [run.watched for run in runs if run.watched],
        )
        joined = (Distribution.end_to_end(parts) if parts else None for parts in (issued, watched))
        return cls(
            next(joined),
            next(joined),
            join([run.log for run in runs if run.log]) if watched else None,
        )


@dataclass
class Cohort:
    series: tuple[str, ...]
    """Those that it began with, and then any that joined, in order of arrival."""
    settings: ModelSettings
    sampling: Sampling
    adjustments: Adjustments
    ensemble: Ensemble
    of_totals: bool

    @classmethod
    def begin(
        cls,
        observations: Observations,
        plan: "CohortPlan",
        epochs: Epochs,
        start: int,
        watch: bool,
        stop: int | None = None,
    ) -> tuple["Cohort", list[Forecasts]]:
        """Build it for the epoch that starts at the block `start`, and warm it up.

        It reads the periods before `stop`, by default those before the epoch.
        """
        rhythm, settings, series = epochs.rhythm, epochs.settings, plan.series
        window = range(max(start - epochs.window, epochs.first + 1), start)
        warm_up = range(max(start - epochs.warm_up, window.start), start)
        stop, back = stop or rhythm.edge(start), reach(rhythm, settings)
        sampling = Sampling.affordable(epochs, len(series))
        # A sample of a large cohort's series pins its few shared coefficients down as well as all.
        affordable = SCHEDULE.rebuild_cells // max(len(window) * rhythm.per_block, 1)
        thinning = -(-len(series) // max(SCHEDULE.least_sample, affordable))
        periods = range(rhythm.edge(window.start) - epochs.horizon - back, stop)
        raw = cut_panel(observations, series[::thinning], periods, settings)
        effects = _calendar_effects(observations, plan, epochs, stop)
        adjustments = Adjustments(stop, plan.kind, back, find_day_marks(raw), effects)
        panel = replace(adjustments, effects=effects.thinned(thinning)).apply(raw, settings)
        regression, features = Regression.begin(
            panel, settings, sampling, window, warm_up, len(series)
        )
        bounds = (-np.inf, np.inf) if plan.of_totals else settings.bounds
        ensemble = Ensemble.begin(regression, plan.others, plan.kind, bounds)
        cohort, made = cls(series, settings, sampling, adjustments, ensemble, plan.of_totals), []
        for span in spans(warm_up, [cohort]):
            made.append(cohort.replay(observations, span, np.zeros(0, np.int64), watch))
        if regression.has_trees:
            cohort.ensemble.regression.grow_trees(features, window)
        return cohort, made

    def frozen(self, frontier: int) -> Self:
        return replace(self, ensemble=forgetting(self.ensemble.frozen(), np.array([frontier])))

    def panel(
        self, observations: Observations, start: int, stop: int, known_until: int | None = None
    ) -> Panel:
        """For origins from the period `start` on, and targets before `stop`."""
        periods = range(start - self.adjustments.reach, stop)
        raw = cut_panel(observations, self.series, periods, self.settings)
        return self.adjustments.apply(raw, self.settings, known_until)

    def replay(
        self, observations: Observations, numbers: range, origins: Integers, watch: bool
    ) -> Forecasts:
        """Learn some blocks, forecasting on the way from `origins`, which are periods in them."""
        rhythm, horizon = self.sampling.rhythm, self.sampling.horizon
        edges = rhythm.edges(np.arange(numbers.start, numbers.stop + 1))
        # Some candidates read the known covariates of a row's whole horizon.
        panel = self.panel(observations, edges[0] - horizon, edges[-1] + horizon)
        known = panel.one_offs_known[panel.one_offs_known > self.adjustments.start]
        if len(origins) and len(known) and known[0] <= origins[-1]:
            return self._in_stages(observations, numbers, origins, origins >= known[0], watch)
        queries, blocks = self.sampling.rows(numbers, panel.start)
        watched = slice(0, len(queries), blocks.per_target)
        if watch and self.sampling.share < 1:
            first, queries = (
                len(queries),
                queries + Queries.from_block_starts(edges - panel.start, horizon),
            )
            watched = slice(first, len(queries))
        issued = slice(len(queries), None)
        queries += Queries.from_origins(origins - panel.start, horizon)
        replay = self.ensemble.replay(panel, queries, blocks)
        made = Forecasts(replay.distribution(issued) if len(origins) else None)
        if watch:
            made = replace(_logged(replay, watched, edges), issued=made.issued)
        self.ensemble = forgetting(self.ensemble, self.sampling.pending(edges[-1]))
        return made

    def _in_stages(
        self,
        observations: Observations,
        numbers: range,
        origins: Integers,
        alone: Flags,
        watch: bool,
    ) -> Forecasts:
        """An origin that knows of a one-off has another past, and so needs a panel of its own."""
        made, cuts = [], [numbers.start, *origins[alone].tolist(), numbers.stop]
        for position, (first, stop) in enumerate(pairwise(cuts)):
            if position:
                made.append(Forecasts(self.forecast(observations, first).distribution()))
            if first < stop:
                shared = origins[~alone & (origins >= first) & (origins < stop)]
                made.append(self.replay(observations, range(first, stop), shared, watch))
        return Forecasts.end_to_end(made)

    def forecast(self, observations: Observations, origin: int) -> Replay:
        """Every step from one origin, with what has been learnt."""
        panel = self.panel(observations, origin, origin + self.sampling.horizon, origin)
        queries = Queries.from_origins(np.array([origin - panel.start]), self.sampling.horizon)
        return self.ensemble.replay(panel, queries, Blocks.none())

    def log(self, observations: Observations, edges: Integers) -> Forecasts:
        """Each period between `edges` from its block's start, with what has been learnt."""
        panel = self.panel(observations, edges[0], edges[-1] + self.sampling.horizon)
        queries = Queries.from_block_starts(edges - panel.start, self.sampling.horizon)
        return _logged(self.ensemble.replay(panel, queries, Blocks.none()), slice(None), edges)


@dataclass(frozen=True)
class CohortPlan:
    series: tuple[str, ...]
    kind: Kind
    of_totals: bool
    others: list[Candidate]


def plan_cohorts(observations: Observations, epochs: Epochs, stop: int) -> list[CohortPlan]:
    """The series with a recent target before `stop`, by kind. The largest kind is first."""
    rhythm, totals = epochs.rhythm, observations.hierarchy.totals
    start = stop - max(rhythm.per_year, KINDS.blocks * rhythm.per_block * rhythm.has_weekdays, 60)
    start = max(start, rhythm.edge(epochs.first))
    series = tuple(sorted(observations.active(start, stop)))
    kinds = kinds_of(observations.window(series, start, stop).column(TARGET)[0], rhythm)
    groups, plans = defaultdict(list), []
    for name, kind in zip(series, kinds, strict=True):
        groups[kind, name in totals].append(name)
    for (kind, of_totals), names in sorted(groups.items(), key=lambda g: (g[0][1], -len(g[1]))):
        count = -(-len(names) // SCHEDULE.cohort_size)
        # Cores come in twos, and an odd cohort would keep all but one waiting.
        count = max(1, count - count % 2)
        for members in (tuple(names[k::count]) for k in range(count)):
            others = other_candidates(epochs, kind, len(members), observations.table.columns)
            plans.append(CohortPlan(members, kind, of_totals, others))
    return plans


def spans(numbers: range, cohorts: list[Cohort], extra_rows: float = 0) -> Iterator[range]:
    """The blocks in runs that every cohort can hold, with so many more rows for each block."""
    cells = max(
        len(each.series)
        * (extra_rows + (each.sampling.per_target + 1) * each.sampling.rhythm.per_block)
        for each in cohorts
    )
    count = int(np.ceil(len(numbers) * cells / CELLS_PER_SPAN))
    cuts = np.unique(np.linspace(numbers.start, numbers.stop, count + 1).astype(int)).tolist()
    return map(range, cuts, cuts[1:])


def _calendar_effects(
    observations: Observations, plan: CohortPlan, epochs: Epochs, stop: int
) -> CalendarEffects:
    rhythm, settings = epochs.rhythm, epochs.settings
    start = max(stop - CalendarEffects.reach(rhythm), rhythm.edge(epochs.first))
    if plan.kind is Kind.SIGNED or stop - start < 28 * rhythm.per_block:
        return CalendarEffects()
    periods, target = (
        np.arange(start, stop),
        observations.window(plan.series, start, stop).column(TARGET)[0][1:],
    )
    declared = covered(settings.exclude + settings.events, rhythm.grid, periods, plan.series)
    target[declared | (target < 0) | (is_code(target) & (target > 9000))] = np.nan
    places = settings.places(plan.series)
    return CalendarEffects.fit(rhythm, periods, target, places, sparse=plan.kind is Kind.SPARSE)


def _logged(replay: Replay, rows: slice, edges: Integers) -> Forecasts:
    panel, queries = replay.panel, replay.queries[rows]
    watched, targets = replay.distribution(rows).only_bounds(), queries.targets
    inputs = np.empty((len(panel.covariates), *watched.mean.shape))
    for position, covariate in enumerate(panel.covariates):
        inputs[position] = covariate.values[targets if covariate.known else queries.latest]
    closed = flagged_closed(panel, queries, panel.reach)
    log = ForecastLog(
        series=panel.series,
        variables=tuple(covariate.name for covariate in panel.covariates),
        edges=edges,
        actual=panel.observed[targets].T,
        forecast=watched.mean.T,
        inputs=inputs.swapaxes(1, 2),
        labels={each.name: each.labels for each in panel.covariates if each.labels is not None},
        bounds=np.array([watched.quantile(level).T for level in BOUNDS.values()]),
        steady=(replay.regression.steady[rows] * panel.factors[targets] * ~closed).T,
        planned=(panel.calendar.planned[targets] | closed).T,
        faults=panel.faults[:, targets].swapaxes(1, 2),
        gamma=replay.ensemble.regression.gammas.at(edges[:-1]),
        external={name: values[targets].T for name, values in panel.external.items()},
    )
    return Forecasts(watched=watched, log=log)
