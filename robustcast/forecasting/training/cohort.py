"""Series of one kind that are learnt together through one epoch.

An epoch is cut into rounds. At the start of each, the stable model is fitted again. Within a round,
the candidates, their weights and the bands learn from each block in turn.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from robustcast._utils.arrays import Integers
from robustcast.forecasting.candidates.base import Candidate, proposal_of
from robustcast.forecasting.candidates.stable import DRIFT_VARIANCE
from robustcast.forecasting.combine.calibration import Calibration
from robustcast.forecasting.combine.combiner import Combiner, far_knots
from robustcast.forecasting.combine.counts import CountCalibration
from robustcast.forecasting.combine.dependence import Dependence
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.panel import RawPanel, cut_panel
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.stable.fit import Fit
from robustcast.forecasting.stable.model import Stable
from robustcast.forecasting.training.lineup import Lineup
from robustcast.forecasting.training.outputs import Outputs, forward_of, logged
from robustcast.forecasting.training.replay import Replay
from robustcast.forecasting.training.schedule import Epochs, Sampling
from robustcast.forecasting.training.timeline import forgetting
from robustcast.forecasting.tuning import CALIBRATING, SCHEDULE

CELLS_PER_SPAN = 700_000
"""Rows times series: what one pass through the pipeline holds in memory."""


@dataclass
class Cohort:
    series: tuple[str, ...]
    """Those that it began with, and then any that joined, in order of arrival."""
    kind: Kind
    of_totals: bool
    is_small: bool
    epochs: Epochs
    sampling: Sampling
    candidates: list[Candidate]
    combiner: Combiner
    calibration: Calibration
    dependence: Dependence
    stable: Stable = field(default=None)  # type: ignore[assignment]
    scored: int = 0
    """The blocks that it has been scored on."""

    @classmethod
    def begin(
        cls, observations: Observations, lineup: Lineup, epochs: Epochs, start: int, watch: bool
    ) -> tuple["Cohort", list[Outputs]]:
        """Build it for the epoch that starts at the period `start`, and warm it up."""
        rhythm, sampling = epochs.rhythm, lineup.sampling
        cohort = cls(
            lineup.series,
            lineup.kind,
            lineup.of_totals,
            lineup.is_small,
            epochs,
            sampling,
            lineup.candidates,
            Combiner.begin(lineup.candidates, rhythm, epochs.horizon),
            CountCalibration() if lineup.kind is Kind.SPARSE else Calibration(),
            Dependence(sampling, len(lineup.series)),
        )
        made, nowhere = [], np.zeros(0, np.int64)
        last = cohort._fitted(observations, start)
        cohort.stable = last.structure.stable
        for candidate in cohort.candidates:
            candidate.prepare(last)
        for first, stop in pairwise(epochs.warm_up_rounds(rhythm.block(start), lineup.is_small)):
            cohort._start_round(cohort._fitted(observations, rhythm.edge(first)))
            for span in spans(range(first, stop), [cohort]):
                panel = cohort.panel(observations, *rhythm.edges([span.start, span.stop]))
                made.append(cohort._learn(observations, panel, span, nowhere, watch))
        cohort._start_round(last)
        return cohort, made

    @property
    def reach(self) -> int:
        """How many periods before its round's start a panel begins."""
        rhythm, window = self.epochs.rhythm, self.epochs.window * self.epochs.rhythm.per_block
        if self.is_small and not rhythm.intraday:
            return window
        wanted = max(candidate.reach(rhythm) for candidate in self.candidates)
        return int(min(wanted + 2 * self.epochs.horizon, window))

    def frozen(self, frontier: int) -> Self:
        """Without the state that only learning needs."""
        parts = {
            name: getattr(self, name).frozen() for name in ("combiner", "calibration", "dependence")
        }
        candidates = [candidate.frozen() for candidate in self.candidates]
        return forgetting(replace(self, candidates=candidates, **parts), np.array([frontier]))

    def window(self, observations: Observations, cutoff: int) -> RawPanel:
        """What a fit at the period `cutoff` learns from."""
        epochs, settings = self.epochs, self.epochs.settings
        periods = range(cutoff - epochs.window * epochs.rhythm.per_block, cutoff)
        raw = cut_panel(observations, self.series, periods, settings, cutoff)
        # A series that has joined with rows still to come must not touch the fit.
        count = np.flatnonzero(np.isfinite(raw.observed).any(axis=0)).max(initial=0) + 1
        if count < len(self.series):
            return cut_panel(observations, self.series[:count], periods, settings, cutoff)
        return raw

    def panel(self, observations: Observations, start: int, stop: int) -> Panel:
        """For origins from the period `start` up to and including `stop`."""
        cutoff, settings = self.stable.cutoff, self.epochs.settings
        periods = range(min(cutoff, start) - self.reach, stop + self.epochs.horizon)
        raw = cut_panel(observations, self.series, periods, settings, cutoff)
        return Panel.of(raw, self.stable, settings)

    def replay(
        self, observations: Observations, numbers: range, origins: Integers, watch: bool
    ) -> Outputs:
        """Learn some blocks of its epoch, forecasting on the way from `origins`, which are periods.

        The last origin may be the period just after the blocks.
        """
        rhythm, made, first = self.epochs.rhythm, [], numbers.start
        while first < numbers.stop:
            due = self.epochs.round_after(first, self.is_small)
            panel = self.panel(observations, *rhythm.edges([first, min(due, numbers.stop)]))
            due = min(due, _outgrown_at(panel, first, min(due, numbers.stop)))
            stop = min(due, numbers.stop)
            within = origins < rhythm.edge(stop) + (due > stop)
            made.append(
                self._learn(observations, panel, range(first, stop), origins[within], watch)
            )
            first, origins = stop, origins[~within]
            if due == stop < self.epochs.after(numbers.start):
                self._start_round(self._fitted(observations, rhythm.edge(stop)))
        if len(origins):
            made.append(Outputs(self.forecast(observations, origins).distribution()))
        return Outputs.end_to_end(made)

    def forecast(self, observations: Observations, origins: Integers) -> Replay:
        """Every step from some origins, with what has been learnt."""
        panel = self.panel(observations, origins[0], origins[-1])
        queries = Queries.from_origins(origins - panel.start, self.epochs.horizon)
        return self.compete(observations, panel, queries, Blocks.none())

    def log(self, observations: Observations, edges: Integers) -> Outputs:
        """Each period between `edges` from its block's start, with what has been learnt."""
        panel = self.panel(observations, edges[0], edges[-1])
        queries = Queries.from_block_starts(edges - panel.start, self.epochs.horizon)
        return logged(
            self.compete(observations, panel, queries, Blocks.none()),
            slice(None),
            edges,
            self.epochs.settings,
        )

    def compete(
        self, observations: Observations, panel: Panel, queries: Queries, blocks: Blocks
    ) -> Replay:
        """Learn the blocks, and forecast every row as at its origin. No blocks, no change."""
        proposals = [proposal_of(each, panel, queries, blocks) for each in self.candidates]
        members = np.concatenate([each.centre for each in proposals])
        fading = [each.fading(queries.steps) for each in self.candidates for _ in each.names]
        for member, shares in zip(members, fading, strict=True):
            rows = shares > 0
            member[rows] += shares[rows, None] * (members[0, rows] - member[rows])
        members = np.maximum(members, panel.floors(queries))
        # A model that has hardly learnt can run off by more than the series has ever varied.
        regulars = members[: self.combiner.regulars.priors.shape[1]]
        regulars[np.abs(regulars - regulars[0]) > panel.ranges(queries)] = np.nan
        scored = queries[blocks.rows]
        # A series that is not there, or is in a run, is not forecast by the candidates alone.
        is_plain = (panel.last_value_at[scored.latest] > 0) & (
            panel.regimes.states[scored.latest] == 0
        )
        actual = np.where(is_plain, panel.actual(scored), np.nan)
        blend = self.combiner.replay(panel, queries, blocks, members, actual)
        drift = proposals[0].diagnostics[DRIFT_VARIANCE]
        calibrated = self.calibration.replay(panel, queries, blocks, blend, actual, drift)
        if len(blocks):
            self.dependence.learn(queries, panel.start, blocks, calibrated.errors)
        attenuation = CALIBRATING.attenuation[self.kind is Kind.SPARSE]
        dependence = self.dependence.at(queries.origins + panel.start, attenuation)
        bounds = (-np.inf, np.inf) if self.of_totals else self.epochs.settings.bounds
        end = observations.end or 0
        return Replay(
            panel,
            queries,
            self.combiner.names,
            proposals,
            blend,
            self.calibration,
            calibrated,
            dependence,
            bounds,
            end,
        )

    def _fitted(self, observations: Observations, cutoff: int) -> Panel:
        """Gamma is chosen by the fit at the epoch's start, and kept through its rounds."""
        raw, settings = self.window(observations, cutoff), self.epochs.settings
        fit = Fit(raw, self.kind, settings, rich=self.is_small)
        return Panel.of(raw, fit.stable(self.stable.gamma if self.stable else None), settings)

    def _start_round(self, fitted: Panel) -> None:
        before, self.stable = self.stable, fitted.structure.stable
        if self.stable.basis.seasons.has_year and not before.basis.seasons.has_year:
            self.combiner.regulars.forget(far_knots(self.epochs.rhythm))
        for candidate in self.candidates:
            candidate.fit(fitted)

    def _learn(
        self,
        observations: Observations,
        panel: Panel,
        numbers: range,
        origins: Integers,
        watch: bool,
    ) -> Outputs:
        horizon = self.epochs.horizon
        edges = self.epochs.rhythm.edges(np.arange(numbers.start, numbers.stop + 1))
        queries, blocks = self.sampling.rows(numbers, panel.start)
        watched = slice(0, len(queries), blocks.per_target)
        if watch and self.sampling.share < 1:
            first = len(queries)
            queries += Queries.from_block_starts(edges - panel.start, horizon)
            watched = slice(first, len(queries))
        issued = slice(len(queries), None)
        queries += Queries.from_origins(origins - panel.start, horizon)
        replay = self.compete(observations, panel, queries, blocks)
        made = logged(replay, watched, edges, self.epochs.settings) if watch else Outputs()
        made = replace(made, issued=replay.distribution(issued) if len(origins) else None)
        if observations.table.columns.levels:
            forward = forward_of(replay, blocks.rows.stop, observations, self.epochs.settings)
            made = replace(made, forward=forward)
        pending, self.scored = self.sampling.pending(edges[-1]), self.scored + len(numbers)
        for name in ("candidates", "combiner", "calibration", "dependence"):
            setattr(self, name, forgetting(getattr(self, name), pending))
        return made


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


def _outgrown_at(panel: Panel, first: int, stop: int) -> int:
    """The block by whose start the rows since the fit could move it far; else one after `stop`.

    So a first promotion or a heat wave is learnt the next day, and not at the round's end.
    """
    structure, rhythm = panel.structure, panel.rhythm
    noise = structure.stable.spreads[structure.entries, 1] ** 2 * 1.6 + 1e-12
    news = np.minimum((structure.doubt + structure.novelty) / noise, 1) * np.isfinite(panel.target)
    news[: structure.stable.cutoff - panel.start] = 0
    fitted = structure.is_fitted
    by_block = (
        panel.calendar.block_sums(news[:, fitted]).sum(axis=1)
        / max(fitted.sum(), 1)
        / rhythm.per_block
    )
    ends = panel.calendar.numbers[by_block >= SCHEDULE.news] + 1
    return int(min([stop + 1, *ends[ends > first][:1]]))
