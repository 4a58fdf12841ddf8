"""The rolling state of a forecaster: cohorts of series, learning side by side."""

from collections.abc import Iterator
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast._utils.tasks import one_blas_thread, run_each
from robustcast.forecasting.data.panel import Rows
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.log import ForecastLog, join
from robustcast.forecasting.model import Model
from robustcast.forecasting.settings import MAX_HORIZON, ModelSettings
from robustcast.forecasting.training.cohort import Cohort
from robustcast.tables.columns import Columns
from robustcast.tables.grid import Grid
from robustcast.tables.table import Table

COHORT_SIZE = 1000
_CELLS_PER_SPAN = 3_000_000
_SHORTEST_SPAN = 64


@dataclass(frozen=True)
class Replayed:
    """What one span of blocks gave."""

    frontier: int
    scores: ForecastLog | None
    forecasts: pl.DataFrame | None
    """The forecast table, with `actual` and `unanchored`: the same model at gamma = 1."""


@dataclass
class Learner:
    """Rolling moments, forward scores and calibration. It holds no observations.

    The state after a block depends on the data alone: not on how it was cut into calls, nor on
    where the work ran. A large panel is learnt as cohorts of series, each with its own regression.
    """

    grid: Grid
    columns: Columns
    horizon: int
    settings: ModelSettings = field(default_factory=ModelSettings)
    frontier: int | None = None
    """The first period not yet learnt; None until there has been a whole block."""
    series: tuple[str, ...] = ()
    """Oldest first."""
    cohorts: list[Cohort] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 1 <= self.horizon <= MAX_HORIZON:
            raise InputError(f"The horizon is {self.horizon}. Use 1 to {MAX_HORIZON:,} periods.")
        for name in self.settings.delays:
            if name not in (self.columns.target, *self.columns.past):
                raise InputError(
                    f"{name!r} has a delay. Only the target and past covariates can have one."
                )

    def reads_from(self, until: int) -> int | None:
        """The earliest period that advancing to `until` depends on; None means all history."""
        return min((cohort.reads_from(until) for cohort in self.cohorts), default=None)

    def advance(
        self, table: Table | Rows, until: int | None = None, executor: Executor | None = None
    ) -> Iterator[ForecastLog]:
        """Learn every whole block before `until`, and yield its forward scores in batches."""
        for span in self.replay(table, until, watch=True, executor=executor):
            if span.scores is not None:
                yield from span.scores.in_batches()

    def replay(
        self,
        table: Table | Rows,
        until: int | None = None,
        *,
        origins: ArrayLike = (),
        watch: bool = False,
        executor: Executor | None = None,
    ) -> Iterator[Replayed]:
        """Learn every whole block before `until` (default: just past the last target).

        On the way, forecast from each of `origins` up to and including `until`, and keep the
        forward scores if `watch` is set. Each cohort is one task for the executor.
        """
        rows, rhythm = table if isinstance(table, Rows) else Rows(table), Rhythm(self.grid)
        until = rows.end if until is None else until
        if until is None or (self.frontier is None and rows.end is None):
            return
        first = int(rows.starts.min()) if self.frontier is None else self.frontier
        pending = np.sort(np.asarray(origins, dtype=np.int64))
        pending = pending[(pending >= first + (self.frontier is None)) & (pending <= until)]
        block, last = rhythm.block(first), rhythm.block(until)
        while block < last:
            if not self.cohorts:
                # The first block has no past to be forecast from.
                early = pending[pending < rhythm.edge(block + 1)]
                yield from self._from_the_model(rows, early)
                pending = pending[len(early) :]
            block = min(last, self._end_of_span(block, len(rows.series) * rhythm.per_block))
            stop = rhythm.edge(block)
            within, pending = pending[pending < stop], pending[pending >= stop]
            self._enrol(rows.newcomers(set(self.series), stop))
            yield self._span(rows, stop, within, watch, executor)
        yield from self._from_the_model(rows, pending)

    def model(self) -> Model:
        cohorts = self.cohorts or [self._cohort(0)]
        parts = tuple(cohort.model() for cohort in cohorts)
        return Model(self.grid, self.horizon, self.settings, self.frontier or 0, parts)

    def _end_of_span(self, block: int, cells_per_block: int) -> int:
        """Spans end where features are frozen anew, since each one works them out afresh."""
        if not self.cohorts:
            return block + _SHORTEST_SPAN
        longest = max(_SHORTEST_SPAN, _CELLS_PER_SPAN // max(1, cells_per_block))
        return min(block + longest, self.cohorts[0].next_version(block + _SHORTEST_SPAN // 2))

    def _enrol(self, newcomers: dict[str, int]) -> None:
        """Many series that start together form cohorts; a few join one that has experience."""
        for start, together in groupby(newcomers, newcomers.__getitem__):
            names = list(together)
            hosts = [cohort for cohort in self.cohorts if len(cohort.starts) < 2 * COHORT_SIZE]
            if hosts and len(names) < COHORT_SIZE // 2:
                hosts = [min(hosts, key=lambda cohort: len(cohort.starts))]
            else:
                count = -(-len(names) // COHORT_SIZE)
                # Cores come in twos, and an odd cohort would keep all but one waiting.
                hosts = [self._cohort(start) for _ in range(max(1, count - count % 2))]
                self.cohorts += hosts
            for host, members in zip(
                hosts, np.array_split(range(len(names)), len(hosts)), strict=True
            ):
                host.starts |= {names[member]: start for member in members}
        self.series += tuple(newcomers)

    def _cohort(self, start: int) -> Cohort:
        return Cohort.begin(self.grid, self.columns, self.horizon, self.settings, start)

    def _span(
        self, rows: Rows, stop: int, origins: Integers, watch: bool, executor: Executor | None
    ) -> Replayed:
        tasks = [
            (cohort, rows.part(cohort.series, cohort.reads_from(stop), stop + self.horizon))
            for cohort in self.cohorts
        ]
        done = run_each(partial(_replay, stop=stop, origins=origins, watch=watch), tasks, executor)
        self.cohorts, self.frontier = [cohort for cohort, _, _ in done], stop
        scores = [part for _, part, _ in done if part is not None]
        frames = [frame for _, _, frames in done for frame in frames]
        return Replayed(
            stop,
            join(scores, self.series) if scores else None,
            pl.concat(frames) if frames else None,
        )

    def _from_the_model(self, rows: Rows, origins: Integers) -> Iterator[Replayed]:
        """Origins in a block that is not yet whole."""
        for origin in origins.tolist():
            yield Replayed(self.frontier or origin, None, self.model().hindcast(rows, origin))


def _replay(
    task: tuple[Cohort, Rows], stop: int, origins: Integers, watch: bool
) -> tuple[Cohort, ForecastLog | None, list[pl.DataFrame]]:
    # A scheduler may run a task twice on the same input, so the input is left as it was.
    cohort = deepcopy(task[0])
    with one_blas_thread():
        return cohort, *cohort.replay(task[1], stop, origins, watch)
