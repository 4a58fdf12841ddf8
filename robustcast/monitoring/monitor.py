"""The monitor: forward scores in; risk, evidence and incidents out."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring import frames, messages
from robustcast.monitoring.blocks import Blocks
from robustcast.monitoring.cusum import Cusum, Rule
from robustcast.monitoring.feeds import Feeds
from robustcast.monitoring.findings import Findings
from robustcast.monitoring.incidents import Incidents
from robustcast.monitoring.invariance import find_invariance
from robustcast.monitoring.moments import Adjustment, RollingMoments
from robustcast.monitoring.reference import Reference, seasons
from robustcast.monitoring.relation import Relation
from robustcast.monitoring.report import Incident, Invariance, Report, State
from robustcast.monitoring.risk import RiskTests, RiskTracker
from robustcast.monitoring.rolling import WINDOW, Running, blank, block_mean, grown
from robustcast.monitoring.settings import Kind, MonitorSettings
from robustcast.tables.grid import DAY, Grid

# Shares of the false-page budget. Risk has a small one, so that three bad days are not yet a
# lasting rise. The rest is a margin for what the theory leaves out.
_RELATION_SHARE, _RISK_SHARE = 0.7, 0.02
_SHIFT = Rule(run_length=200, drift=0.5, least_size=1.25, least_spread=0.2)
_CELLS_AT_ONCE = 1_000_000
_MOST_ENVIRONMENTS = 12


@dataclass
class Monitor:
    """Watches one stream. The result is the same however the scores are cut into batches."""

    grid: Grid
    settings: MonitorSettings = field(default_factory=MonitorSettings)
    target: str = "the target"
    """What messages call the target's column."""
    frontier: int | None = None
    """The first period not yet seen."""
    series: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    blocks_seen: int = 0
    starts: Integers = field(default_factory=blank(np.int64))
    planned_share: Running = field(default_factory=Running, repr=False)
    usual_unit: Running = field(default_factory=lambda: Running(730), repr=False)
    unplanned_level: Running = field(default_factory=lambda: Running(28), repr=False)
    quick_echo: Running = field(default_factory=lambda: Running(2), repr=False)
    slow_echo: Running = field(default_factory=lambda: Running(14), repr=False)
    feeds: Feeds = field(default_factory=Feeds, repr=False)
    reference: Reference = field(default_factory=Reference, repr=False)
    relation: Relation = field(default_factory=Relation, repr=False)
    shift: Cusum = field(default_factory=Cusum, repr=False)
    adjustment: Adjustment = field(default_factory=Adjustment, repr=False)
    risk_tests: RiskTests = field(default_factory=RiskTests, repr=False)
    tracker: RiskTracker = field(default_factory=RiskTracker, repr=False)
    moments: RollingMoments = field(default_factory=RollingMoments, repr=False)
    cases: Incidents = field(default_factory=Incidents, repr=False)

    def __post_init__(self) -> None:
        self.relation.rows_per_block = int(np.ceil(DAY / self.grid.seconds))

    @property
    def incidents(self) -> tuple[Incident, ...]:
        """The open ones, oldest first."""
        return tuple(case.incident for case in self.cases.open)

    @property
    def state(self) -> State:
        if any(incident.kind is Kind.INVARIANCE_REJECTED for incident in self.incidents):
            return State.BROKEN
        if not self.blocks_seen:
            return State.INSUFFICIENT_EVIDENCE
        needed = 60 if self.grid.seconds < 2 * DAY else 24
        if self.relation.reference() < needed or not self.moments.counts[:, -7:].any():
            return State.INSUFFICIENT_EVIDENCE
        return State.NEVER_INVARIANT if self.relation.leaning() else State.HOLDS

    def update(self, scores: ForecastLog) -> Report:
        """Test each new block. Those already seen are skipped: a revision is not new evidence."""
        if self.blocks_seen and scores.variables != self.variables:
            raise InputError(
                f"The monitor follows {list(self.variables)}, but the scores are for "
                f"{list(scores.variables)}. Start a new monitor when the covariates change."
            )
        self.variables, self.categorical = scores.variables, tuple(scores.labels)
        order = self._admit(scores.series)
        first = 0 if self.frontier is None else int(np.searchsorted(scores.edges, self.frontier))
        # Single rows go through more steps.
        cells = len(self.series) * (len(self.variables) + 3) * max(self.relation.rows_per_block, 2)
        last = len(scores.edges) - 1
        cuts = [*range(first, last, max(_CELLS_AT_ONCE // max(cells, 1), 1)), last]
        risk, evidence = frames.no_rows(self.grid)
        changed: dict[str, Incident] = {}
        # A block with no data, or a column that never varies, is 0 / 0: NaN, which says nothing.
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            for start, end in pairwise(cuts if self.series else []):
                blocks = Blocks.cut(
                    scores, slice(start, end + 1), self.relation.rows_per_block, order
                )
                found, figures = self._test(blocks)
                changed |= {incident.key: incident for incident in self.cases.follow(found)}
                gamma = np.asarray(scores.gamma)[start:end]
                times = self.grid.times(scores.edges[start:end])
                risk.append(frames.risk(self.series, times, figures, gamma))
                evidence.append(frames.evidence(self.series, self.variables, times, found.relation))
        return Report(pl.concat(risk), pl.concat(evidence), tuple(changed.values()))

    def invariance(self, across: Literal["time", "series"] | None = None) -> Invariance | None:
        """ICP on the rolling moments, or None while there is too little to compare.

        The environments are the series if there are a few, and otherwise three spans of time.
        """
        if not self.blocks_seen:
            return None
        every = slice(None)
        reporting = np.flatnonzero(self.moments.counts.any(axis=1))
        few = 2 <= len(reporting) <= _MOST_ENVIRONMENTS
        environments: dict[str, tuple[Integers | slice, slice]]
        if across == "series" or (across is None and few):
            environments = {self.series[row]: (np.array([row]), every) for row in reporting}
        else:
            cuts = np.linspace(max(WINDOW - self.blocks_seen, 0), WINDOW, 4).astype(int).tolist()
            environments = {
                f"from {messages.date(self.grid.time(self.starts[start]))}": (
                    every,
                    slice(start, end),
                )
                for start, end in pairwise(cuts)
            }
        with np.errstate(invalid="ignore", divide="ignore"):
            found = find_invariance(self.moments, environments, self.variables)
        if found and found.rejected and self.state is not State.BROKEN:
            return replace(found, summary=f"{found.summary} {messages.NO_OPEN_BREAK}")
        return found

    def _admit(self, series: tuple[str, ...]) -> Integers | None:
        """Each known series' row in the scores (-1 if absent), unless they are in that order."""
        if series[: len(self.series)] == self.series:
            self.series = series
            return None
        self.series = tuple(dict.fromkeys(self.series + series))
        rows = {name: row for row, name in enumerate(series)}
        return np.array([rows.get(name, -1) for name in self.series])

    def _test(self, blocks: Blocks) -> tuple[Findings, dict[str, Floats]]:
        rows_per_block = self.relation.rows_per_block
        present = blocks.present()
        planned = self._planned(blocks.planned)
        # A closure on a planned day looks like a dead sensor.
        faults = np.where(planned & (blocks.actual == 0), 0, blocks.faults)
        excused = np.asarray(planned.any(axis=-1))
        feeds = self.feeds.update(blocks.values(), faults, present, excused, self.blocks_seen)
        errors = blocks.errors()
        residual, unit = self._rescaled(blocks.trusted_residual(), blocks.unit)
        residual[feeds.shaken] = np.nan
        tracked = self.tracker.update(errors, blocks.covered(), residual, self.settings)

        # The risk of a single row is far from lognormal, so its test gets a wider margin, which
        # does not shrink for slower data either.
        calm = self.settings.false_page_every * (2 if rows_per_block == 1 else 1) / _RISK_SHARE
        rise, shocks = self.risk_tests.update(residual, errors[0], excused, calm)
        residual[planned] = np.nan
        usable = ~np.isnan(residual)
        inputs, target = (np.where(usable, part, np.nan) for part in (blocks.inputs, blocks.actual))
        adjusted = self.adjustment.columns(inputs, target, rows_per_block)
        echo = self._echo(blocks.believed(), excused)
        budget, white = self.settings.run_length(self.grid.seconds / DAY), None
        if rows_per_block == 1:
            season = seasons(self.grid, blocks.edges[:-1])
            white = self.reference.errors(
                target[..., 0], blocks.steady[..., 0], unit[..., 0], inputs[..., 0], season
            )
        tested = self.relation.update(
            residual, inputs, adjusted, budget / _RELATION_SHARE, echo, white
        )
        # A category's effect moves with every refit, which is no shift of the category.
        shifts = tested.shifts
        shifts[[name in self.categorical for name in self.variables]] = np.nan
        scales = np.stack([block_mean(errors[0]), block_mean(unit)], axis=-1)
        moves = self.adjustment.moves(inputs)
        moments = self.moments.extended(tested.whitened, usable, scales, moves, rows_per_block)

        found = Findings(
            grid=self.grid,
            settings=self.settings,
            series=self.series,
            columns=(self.target, *self.variables),
            first_block=self.blocks_seen,
            starts=np.append(grown(self.starts, (WINDOW,), blocks.edges[0]), blocks.edges[:-1]),
            relation=tested.relation,
            rise=rise,
            shift=self.shift.update(shifts, shifts, _SHIFT),
            shocks=shocks,
            over_limit=tracked.over_limit,
            feeds=feeds,
            planned=excused,
            categorical=self.categorical,
            reporting=present[0].sum(axis=0),
            risk=tracked.history,
            moments=moments,
        )
        count = len(blocks.edges) - 1
        self.moments, self.starts = moments.window(count - 1), found.starts[-WINDOW:]
        self.blocks_seen, self.frontier = self.blocks_seen + count, int(blocks.edges[-1])
        return found, tracked.columns

    def _rescaled(self, residual: Floats, unit: Floats) -> tuple[Floats, Floats]:
        """In about the user's units, so that a model's change of scale is no change of risk."""
        mean = block_mean(np.where(np.isnan(residual), np.nan, unit))
        transformed = mean != 1
        usual = self.usual_unit.after(np.where(transformed, mean, np.nan))
        factor = np.where(transformed, usual, 1)[..., None]
        return residual * factor, unit / factor

    def _echo(self, target: Floats, excused: Flags) -> Floats:
        """How far planned days may pull later forecasts, through the lags and then the profile."""
        level = block_mean(target)
        usual = self.unplanned_level.before(np.where(excused, np.nan, level))
        excess = np.nan_to_num(np.where(excused, level - usual, 0))
        return np.nan_to_num(self.quick_echo.before(excess)) + 2 * self.slow_echo.after(excess)

    def _planned(self, planned: Flags) -> Flags:
        """Most months hold a holiday. What is usual excuses nothing."""
        usual = self.planned_share.before(np.asarray(planned.any(axis=-1), float)) > 0.3
        unusual: Flags = planned & ~usual[..., None]
        return unusual
