"""A model version: everything that a forecast needs but the data. It never changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.tasks import run_each
from robustcast.forecasting import output
from robustcast.forecasting.candidates.pretrained import Pretrained
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.explanation import (
    MakeUp,
    applied_weights,
    caveats,
    describe,
    followed_breaks,
    input_shares,
    not_invariant,
)
from robustcast.forecasting.log import ForecastLog
from robustcast.forecasting.publish import publish
from robustcast.forecasting.settings import MAX_CELLS, ModelSettings
from robustcast.forecasting.totals import calendar, reading
from robustcast.forecasting.totals.evidence import Evidence
from robustcast.forecasting.totals.overrides import Override
from robustcast.forecasting.totals.succession import REPLACED, replaced_names
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.training.lineup import lineups
from robustcast.forecasting.training.outputs import Outputs
from robustcast.forecasting.training.replay import Replay
from robustcast.forecasting.training.schedule import Epochs
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table

Result = TypeVar("Result")


@dataclass(frozen=True)
class Forecast:
    frame: pl.DataFrame
    notes: tuple[str, ...]
    distribution: Distribution


@dataclass(frozen=True)
class Model:
    grid: Grid
    columns: Columns
    horizon: int
    """The periods delivered, which follow the gap. It may be less than the cohorts learnt."""
    settings: ModelSettings
    cutoff: int
    """The first period that it has not learnt."""
    cohorts: list[Cohort]
    """The first also serves any series that training never saw. None before a whole block."""
    evidence: Evidence | None = None
    overrides: tuple[Override, ...] = ()
    """Whoever publishes puts them here. A stored model has none."""

    @property
    def gamma(self) -> float:
        return float(self.explain()["gamma"])

    @cached_property
    def series(self) -> tuple[str, ...]:
        return tuple(name for cohort in self.cohorts for name in cohort.series)

    @property
    def steps(self) -> int:
        """How many periods from an origin a forecast reads and covers, the gap included."""
        return self.horizon + self.settings.gap

    def reads_from(self, origin: int) -> int:
        """The earliest period that a forecast from this origin depends on."""
        starts = (min(each.stable.cutoff, origin) - each.reach for each in self.cohorts)
        delay = max(self.settings.delays.values(), default=0)
        return min(starts, default=origin - 2 * Rhythm(self.grid).per_season) - delay

    def forecast(self, table: Table | Observations, origin: int | None = None) -> Forecast:
        """Forecast every series. Known covariates come from the table's rows from the origin on."""
        observations, origin = self._checked(table, origin)
        parts = self._each(
            observations,
            origin,
            lambda made: (d := made.distribution(), caveats(made, d, self.steps)),
        )
        forecasts = self.published(observations, [part for part, _ in parts])
        totals = observations.hierarchy.totals
        found = [
            pair for made, own in parts for pair in own if totals.keys().isdisjoint(made.series)
        ]
        found += reading.remarks(forecasts, self.overrides)
        found += [(REPLACED, name) for name in replaced_names(forecasts, observations)]
        begun = None
        if self.settings.totals:
            begun = calendar.Begun.of(forecasts, observations, self.settings)
            found += calendar.remarks(forecasts, begun)
        frame = output.forecast_frame(forecasts, self.settings, begun)
        notes = output.notes(found, forecasts, observations, self.settings, origin)
        return Forecast(frame, notes, forecasts)

    def distribution(
        self, table: Table | Observations, origin: int | Integers | None = None
    ) -> Distribution:
        """From one origin, or from several in rising order."""
        observations, first = self._checked(table, None if origin is None else int(np.min(origin)))
        origins = first if origin is None else origin
        return self.published(observations, self._each(observations, origins, Replay.distribution))

    def make_up(self, table: Table | Observations, origin: int | None = None) -> MakeUp:
        """What the forecast is made of."""
        observations, origin = self._checked(table, origin)
        changed, followed, found = [], [], []

        def finish(replay: Replay) -> tuple[Distribution, Floats, pl.DataFrame]:
            made = replay.distribution()
            changed.append((made.series, not_invariant(replay)))
            followed.extend(followed_breaks(replay))
            found.extend(caveats(replay, made, self.steps))
            weights = applied_weights(replay, made, self.settings.gap)
            return made, input_shares(replay, made), weights

        parts, shared, weights = zip(*self._each(observations, origin, finish), strict=True)
        forecasts = self.published(observations, parts)
        places = {name: k for k, name in enumerate(n for part in parts for n in part.series)}
        shares = np.concatenate(shared, axis=2)[:, self.settings.gap : self.steps]
        shares = np.pad(shares, ((0, 0), (0, 0), (0, 1)))[
            ..., [places.get(n, -1) for n in forecasts.series]
        ]
        named = dict(zip(self.columns.inputs, shares, strict=True))
        frame = output.shares_frame(forecasts, named)
        return MakeUp(frame, pl.concat(weights), changed, followed, sorted(found))

    def without_pretrained(self) -> "Model":
        """For when that model cannot be loaded. Its weight goes to the other candidates."""
        cohorts = []
        for cohort in self.cohorts:
            others = [
                replace(c, model="") if isinstance(c, Pretrained) else c for c in cohort.candidates
            ]
            cohorts.append(replace(cohort, candidates=others))
        return replace(self, cohorts=cohorts)

    def explain(self) -> dict[str, Any]:
        """The first cohort's choices, ready for JSON."""
        return describe(self.cohorts, self.settings)

    def log(self, table: Table | Observations, start: int, stop: int) -> ForecastLog:
        """The periods from `start` up to `stop`, each forecast from its block's start."""
        observations, rhythm = self._checked(table, stop)[0], Rhythm(self.grid)
        edges = rhythm.edges(np.arange(rhythm.block(start), rhythm.block(stop - 1) + 2))
        edges[-1] = stop
        made = self._run(
            observations, int(edges[0]), stop, lambda cohort, rows: cohort.log(rows, edges)
        )
        log = publish(made, observations, self.settings, self.evidence).log
        assert log is not None
        return log.cut(start, stop)

    def fitted_cohorts(self) -> list[Cohort]:
        """Those of the lowest series, for questions about what has been learnt."""
        if not (found := [each for each in self.cohorts if not each.of_totals]):
            raise InputError("Nothing has been learnt yet. Give a longer history.")
        return found

    def published(self, observations: Observations, parts: Sequence[Distribution]) -> Distribution:
        made = [Outputs(part) for part in parts]
        issued = publish(made, observations, self.settings, self.evidence, self.overrides).issued
        assert issued is not None
        return issued.steps(issued.targets - issued.origins < self.steps)

    def _checked(self, table: Table | Observations, origin: int | None) -> tuple[Observations, int]:
        observations = Observations.of(table)
        if observations.table.grid != self.grid:
            raise InputError(
                f"The model is for {self.grid.name} data on another grid than this "
                f"{observations.table.grid.name} table's. Give data like its history, or fit "
                "a new model."
            )
        origin = observations.require_end() if origin is None else origin
        if observations.start is None or observations.start >= origin:
            raise InputError(f"There is no target before {self.grid.time(origin)}. Give history.")
        check_size(len(observations.series), self.steps)
        return observations, origin

    def _each(
        self, observations: Observations, origin: int | Integers, finish: Callable[[Replay], Result]
    ) -> list[Result]:
        origins = np.atleast_1d(origin)

        def one(cohort: Cohort, rows: Observations) -> Result:
            return finish(cohort.forecast(rows, origins))

        return self._run(observations, int(origins[0]), int(origins[-1]), one)

    def _run(
        self,
        observations: Observations,
        start: int,
        stop: int,
        work: Callable[[Cohort, Observations], Result],
    ) -> list[Result]:
        """Give each cohort that has series here its rows, for origins from `start` to `stop`."""
        first = self.reads_from(start)
        present = set(observations.series)
        cohorts = enrolled(
            self.cohorts or self._untrained(observations, stop),
            observations,
            first,
            stop + self.steps,
        )

        def one(cohort: Cohort) -> Result:
            with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                end = stop + cohort.epochs.horizon
                return work(cohort, observations.part(cohort.series, first, end))

        return run_each(
            one, [each for each in cohorts if not present.isdisjoint(each.series)] or cohorts[:1]
        )

    def _untrained(self, observations: Observations, stop: int) -> list[Cohort]:
        """With no whole block to learn from, cohorts that give simple forecasts."""
        rhythm = Rhythm(self.grid)
        epochs = Epochs(rhythm, self.settings, self.steps, rhythm.block(observations.start or 0))
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            return [
                Cohort.begin(observations, each, epochs, stop, False)[0]
                for each in lineups(observations, epochs, stop)
            ]


def enrolled(
    cohorts: list[Cohort], observations: Observations, start: int, stop: int
) -> list[Cohort]:
    """With any other member that has a row in these periods, in the first cohort."""
    known = {name for each in cohorts for name in each.series} | {*observations.hierarchy.totals}
    if not (newcomers := observations.with_rows(start, stop, but=known)) or not cohorts:
        return cohorts
    return [replace(cohorts[0], series=cohorts[0].series + newcomers), *cohorts[1:]]


def check_size(n_series: int, steps: int) -> None:
    if n_series * steps > MAX_CELLS:
        raise InputError(
            f"{n_series:,} series over {steps:,} periods make {n_series * steps:,} forecasts; the "
            f"limit is {MAX_CELLS:,}. Shorten the horizon, or split the series into streams."
        )
