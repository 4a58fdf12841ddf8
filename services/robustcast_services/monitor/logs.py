"""The forecast logs that a stream's monitor reads: of the forecast in use, up to the newest row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from robustcast._utils.packing import OutdatedStateError, unpack
from robustcast.forecasting.log import ForecastLog, join
from robustcast_services.config import StreamConfig
from robustcast_services.monitor.plans import cells
from robustcast_services.store import forecasts, models, observations, overrides
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import issues, scores
from robustcast_services.trainer.learn import LearningPass
from robustcast_services.trainer.versions import load_model
from robustcast_services.trainer.view import take_view

Batches = Iterator[tuple[ForecastLog, bool]]
"""Each log, and whether the data ended with it."""


def read(
    store: Store, stream: StreamConfig, queued: list[int], ahead: bool, as_of: str | None
) -> Batches:
    """The trainer's `queued` logs. If `ahead`, then also the rows that it has yet to learn."""
    for batch_id in queued:
        with store.read() as connection:
            batch = scores.find(connection, batch_id)
        try:
            log = batch and unpack(ForecastLog, batch.state)
        except OutdatedStateError:
            continue  # The trainer's checkpoints are outdated too, so it logs these periods again.
        if batch and log:
            yield _overridden(store, stream, _as_used(store, stream, log, as_of)), batch.ends_pass
    if ahead:
        with store.read() as connection:
            view = take_view(connection, stream, as_of)
            learning = view and LearningPass(connection, view)
        # With no checkpoint to go on from, it would be a whole refit.
        if view and learning and learning.learner.frontier is not None:
            for log in learning.logs():
                yield (
                    _overridden(store, stream, _as_used(store, stream, log, as_of)),
                    log.stop == view.end,
                )


def _overridden(store: Store, stream: StreamConfig, log: ForecastLog) -> ForecastLog:
    """With the means that overrides put in force, so that what a planner foresaw pages nobody."""
    means, done = np.full(log.actual.shape, np.nan), log.stop
    with store.read() as connection:
        state = observations.stored_state(connection, stream.name)
        if state is None or stream.columns.watch:
            return log
        grid, found = (
            state.grid,
            overrides.history(connection, stream.name, state.grid.time(log.start)),
        )
        if (
            not found
            or (start := max(grid.period_of(min(o.since for o in found)), log.start)) >= done
        ):
            return log
        for number in issues.reaching(connection, stream.name, *grid.times([start, done - 1])):
            issue = forecasts.find(connection, stream.name, number)
            assert issue is not None
            if done > start and "model_forecast" in forecasts.columns(connection, issue):
                frame = issues.rows(connection, issue, *grid.times([start, done - 1]))
                rows, places, (values,) = cells(
                    log, grid, frame.drop_nulls("model_mean"), pl.col("mean")
                )
                means[rows, places] = values
            done = min(done, grid.period_of(issue.origin))
    assert log.bounds is not None and log.steady is not None and log.planned is not None
    kept = np.isnan(means + log.forecast)
    return replace(
        log,
        forecast=np.where(kept, log.forecast, means),
        bounds=np.where(kept, log.bounds, log.bounds - log.forecast + means),
        steady=np.where(kept, log.steady, means),
        planned=log.planned | ((means == 0) & (log.actual == 0)),
    )


def _as_used(
    store: Store, stream: StreamConfig, log: ForecastLog, as_of: str | None
) -> ForecastLog:
    """The log with the watched column, or a pinned version's forecasts, in place of the newest."""
    if watched := stream.columns.watch:
        # A log that was queued before the column was named lacks it, and is sent again.
        absent = {watched: log.actual * float("nan")}
        return replace(log, external=absent | log.external).watching(watched)
    with store.read() as connection:
        live = models.live(connection, stream.name)
        view = take_view(connection, stream, as_of) if live and live.pinned else None
        if live is None or view is None:
            return log
        # The version has learnt all that came before its cutoff.
        start = max(log.start, view.grid.period_of(live.model.cutoff))
        if start >= log.stop or view.start >= log.stop:
            return log
        model, _ = load_model(connection, view, live.model)
        table = view.load(connection, model.reads_from(start - view.periods_per_day), log.stop)
    pinned = join([model.log(replace(table, columns=model.columns), start, log.stop)], log.series)
    used = {name: getattr(pinned, name) for name in ("forecast", "bounds", "steady")}
    newest = replace(join([log.cut(start, log.stop)], pinned.series), gamma=pinned.gamma, **used)
    return join([log.cut(log.start, start), newest] if start > log.start else [newest])
