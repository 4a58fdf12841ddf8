"""The monitor: a forecast log in; risk, evidence and incidents out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring import messages, tuning
from robustcast.monitoring.checks.base import Check
from robustcast.monitoring.checks.feeds import FaultCheck, StaleCheck
from robustcast.monitoring.checks.limit import LimitCheck
from robustcast.monitoring.checks.model import ModelCheck
from robustcast.monitoring.checks.shift import ShiftCheck
from robustcast.monitoring.checks.shock import ShockCheck
from robustcast.monitoring.corrections import Checksums
from robustcast.monitoring.diagnosis.invariance import errors_lean, find_invariance
from robustcast.monitoring.evidence import Strongest, no_evidence
from robustcast.monitoring.figures import Figures, no_risk
from robustcast.monitoring.intake import Intake
from robustcast.monitoring.looks import ACTUAL, SPREAD, Looks, Timing, Window
from robustcast.monitoring.report import Incident, Invariance, Report, Scored, State
from robustcast.monitoring.rules import Cases
from robustcast.monitoring.scene import Case, Revision, Scene
from robustcast.monitoring.seasons import Seasons
from robustcast.monitoring.settings import Kind, MonitorSettings
from robustcast.tables.grid import Grid

_MOST_ENVIRONMENTS, _MOST_SERIES = 12, 200
# A look with no data, or a column that never varies, is 0 / 0: NaN, which says nothing.
_quietly = np.errstate(invalid="ignore", divide="ignore", over="ignore")


def _checks() -> list[Check]:
    return [ModelCheck(), FaultCheck(), StaleCheck(), LimitCheck(), ShiftCheck(), ShockCheck()]


@dataclass
class Monitor:
    """Watches one stream of forecasts, whoever made them.

    Rows that come in order of time give the same result however they are cut into logs.
    """

    grid: Grid
    settings: MonitorSettings = field(default_factory=MonitorSettings)
    target: str = "the target"
    """What messages call the target's column."""
    transform: str = ""
    """A sentence on how the inputs were transformed, for messages that give an effect."""
    variables: tuple[str, ...] = ()
    checks: list[Check] = field(default_factory=_checks, repr=False)
    """In the order in which their alarms are heard."""
    intake: Intake = field(default_factory=Intake, repr=False)
    figures: Figures = field(default_factory=Figures, repr=False)
    seasons: Seasons = field(default_factory=Seasons, repr=False)
    strongest: Strongest = field(default_factory=Strongest, repr=False)
    cases: Cases = field(default_factory=Cases, repr=False)
    checksums: Checksums = field(default_factory=Checksums, repr=False)

    def __post_init__(self) -> None:
        self.timing = Timing(self.grid)

    @property
    def series(self) -> tuple[str, ...]:
        return self.intake.series

    @property
    def blocks(self) -> int:
        """How many blocks it has met."""
        return self.intake.ticks

    @property
    def end(self) -> int:
        """The period after the newest judged row."""
        return self.intake.end

    @property
    def incidents(self) -> tuple[Incident, ...]:
        """The open ones, oldest first."""
        return tuple(case.incident for case in self.cases.open)

    @property
    @_quietly
    def state(self) -> State:
        if any(incident.kind is Kind.INVARIANCE_REJECTED for incident in self.incidents):
            return State.BROKEN
        needed, values = 24 if self.timing.is_slow else 60, self.intake.history.values
        if (
            self.intake.ticks < needed
            or np.isnan(values[SPREAD, :, -7 * self.timing.per_block :]).all()
        ):
            return State.INSUFFICIENT_EVIDENCE
        return State.NEVER_INVARIANT if errors_lean(values[:, :_MOST_SERIES]) else State.HOLDS

    @_quietly
    def update(
        self,
        log: ForecastLog,
        *,
        complete: bool = False,
        as_issued: Callable[[Scored], Scored] = lambda scored: scored,
    ) -> Report:
        """Judge each row of the log that is whole and has not been judged before.

        A revised row is no new evidence, but a large revision has its series tested again. If the
        log is `complete`, a judged row that it lacks counts as withdrawn.

        A block with a changed target is scored again. If the log's forecasts are not those that
        were issued, `as_issued` should put those in their place, for the figures.
        """
        if self.series and log.variables != self.variables:
            raise InputError(
                f"The monitor follows {list(self.variables)}, but the log is of "
                f"{list(log.variables)}. Start a new monitor when the inputs change."
            )
        self.variables = log.variables
        timing, changes, judged = self.timing, list[Incident](), []
        risk, evidence = [no_risk(timing)], [no_evidence(timing)]
        if correction := self.checksums.compare(log, self.intake, timing, complete=complete):
            correction = as_issued(correction)
            risk.append(self.figures.add(correction, timing, afresh=True))
        for delivery in self.intake.take(log, timing, complete):
            changes += self._retest(delivery.revised, delivery.looks)
            if not delivery.looks.keys.size:
                continue
            fresh = replace(
                delivery.log, actual=np.where(delivery.fresh, delivery.log.actual, np.nan)
            )
            self.checksums.add(fresh, timing)
            judged.append(as_issued(Scored(fresh, delivery.fresh)))
            _add(risk, self.figures.add(judged[-1], timing), "series")
            self.seasons.add(delivery.looks)
            scene = self._scene(delivery.looks)
            findings = [(check, check.update(scene)) for check in self.checks]
            changes += self.cases.follow(scene, findings)
            shown = {k: v for _, found in findings for k, v in (found.evidence or {}).items()}
            if shown:
                _add(evidence, self.strongest.add(delivery.looks, shown, self.series), "variable")
            self.figures.keep()
        return Report(
            pl.concat(risk),
            pl.concat(evidence),
            tuple({incident.key: incident for incident in changes}.values()),
            tuple(judged),
            correction,
        )

    @_quietly
    def truncate(self, stop: int) -> tuple[Incident, ...]:
        """Forget the periods from `stop` on, which were withdrawn. Returns the incidents closed."""
        first_gone = self.timing.rhythm.block(stop - 1) + 1
        self.figures.keep(before=first_gone)
        self.checksums.truncate(first_gone)
        self.strongest.best.keep(self.strongest.best.keys < first_gone)
        return tuple(self._retest(self.intake.truncate(stop)))

    def adopt(self, incidents: Iterable[Incident]) -> None:
        """Follow the open incidents of an earlier monitor, in place of this one's own."""
        self.cases, reviewed = Cases(tick=self.intake.ticks), max(tuning.PAGING.reviews) + 1
        for incident in incidents:
            check, _, where = incident.key.split(":", 2)
            members = np.flatnonzero(np.isin(self.series, incident.series))
            onset, now = self.grid.period_of(incident.since), self.intake.ticks
            case = Case(incident, check, members, onset, onset, now - reviewed, now, where == "*")
            self.cases.open.append(case)

    @_quietly
    def invariance(self, across: Literal["time", "series"] | None = None) -> Invariance | None:
        """ICP on the recent looks, or None while there is too little to compare.

        The environments are the series if there are a few, and otherwise three spans of time.
        """
        keys, values = self.intake.history.keys, self.intake.history.values
        if (
            len(keys) < 3
            or not (reporting := np.flatnonzero((values[SPREAD] > 0).any(axis=1))).size
        ):
            return None
        reporting = reporting[:: -(-len(reporting) // _MOST_SERIES)]
        rows, looks = np.indices((len(reporting), len(keys)))
        if across == "series" or (across is None and 2 <= len(reporting) <= _MOST_ENVIRONMENTS):
            environments = {self.series[one]: rows == row for row, one in enumerate(reporting)}
        else:
            environments = {
                f"from {messages.date(self.grid.time(keys[start]))}": (looks >= start)
                & (looks < end)
                for start, end in pairwise(np.linspace(0, len(keys), 4).astype(int))
            }
        found = find_invariance(
            self.timing, keys, values[:, reporting], environments, self.variables
        )
        if found and found.rejected and self.state is not State.BROKEN:
            return replace(found, summary=f"{found.summary} {messages.NO_OPEN_BREAK}")
        return found

    def _scene(self, looks: Looks) -> Scene:
        return Scene(
            looks,
            self.intake.history,
            self.figures,
            self.seasons,
            self.cases.open,
            self.settings,
            self.series,
            (self.target, *self.variables, "the forecast"),
            tuple(self.intake.labels),
            self.transform,
        )

    def _retest(self, series: Integers, new: Looks | None = None) -> Iterator[Incident]:
        """Show the checks some series' revised history, less the `new` looks."""
        keys, values = self.intake.history.keys, self.intake.history.values
        if series.size and keys.size:
            if new:
                values, places = values.copy(), np.searchsorted(keys, new.keys)
                values[..., places] *= np.where(np.isnan(new.values[ACTUAL]), 1, np.nan)
            revision = Revision(self.timing, series, Window(keys, values), self.settings)
            yield from self.cases.retest(self.checks, revision)


def _add(frames: list[pl.DataFrame], new: pl.DataFrame, key: str) -> None:
    """Append `new`, and drop the rows that it replaces: those of the same time and `key`."""
    if new.height and frames[-1].height and frames[-1]["time"][-1] >= new["time"][0]:
        both = pl.concat([frames.pop(), new])
        new = both.unique(["time", key], keep="last", maintain_order=True)
        new = new.sort("time", maintain_order=True)
    frames += [new] * bool(new.height)
