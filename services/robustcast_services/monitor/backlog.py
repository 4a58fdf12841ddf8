"""Take a stream's queued logs through the monitor, and store the outcome in one transaction."""

import hashlib
from dataclasses import asdict, replace
from datetime import datetime, timedelta

import polars as pl
from pydantic import TypeAdapter
from sqlalchemy import Connection

from robustcast._utils.packing import OutdatedStateError, pack, unpack
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES
from robustcast_services.config import Config, StreamConfig
from robustcast_services.ingestor.settings import FredMdSource
from robustcast_services.monitor import lifecycle, logs
from robustcast_services.monitor.findings import Outcome
from robustcast_services.monitor.issued import Issued
from robustcast_services.store import observations
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents, risk, scores
from robustcast_services.store.monitoring.risk import Standing
from robustcast_services.store.observations.state import StreamState
from robustcast_services.store.schema import to_utc

ICP_EVERY = 7
"""Blocks between routine runs of ICP."""
_FRED_MD = "Each input is transformed by its FRED-MD code, often to a monthly change of its log."


def consume(
    store: Store,
    config: Config,
    stream: StreamConfig,
    data: StreamState,
    queued: list[int],
    now: datetime,
    as_of: str | None = None,
    ahead: str | None = None,
) -> int:
    """Gives the number of new blocks. A crash leaves the queue and the monitor as they were.

    `ahead` marks the stored data, if the rows that the trainer has yet to learn are wanted too.
    """
    with store.read() as connection:
        before = risk.standing(connection, stream.name)
        outcome = _resume(connection, store, stream, before) if before else None
        last_icp = risk.icp_history(connection, stream.name, limit=1)
        listed = observations.list_series(connection, stream.name)
    emptied = set(listed.filter(pl.col(observations.FIRST).is_null())[SERIES])
    batches, is_new = logs.read(store, stream, queued, ahead is not None, as_of), False
    if before and not outcome:
        outcome = _take_over(store, stream, data, batches, now)
        if outcome is None:
            return 0
    for log, ends_pass in batches:
        if outcome is None or outcome.layout != _layout(stream, data.grid, log):
            outcome, is_new, last_icp = _begin(store, stream, data.grid, log), True, []
        outcome.add(_with_withdrawn(log, outcome.monitor, data, emptied), ends_pass)
    if outcome is None:
        return 0
    rhythm = outcome.monitor.timing.rhythm
    stop = rhythm.edge(rhythm.block(data.last_period) + 1)
    if outcome.end_period > stop or (before and before.end_period > stop):
        outcome.withdraw(stop)

    place = Standing(
        stream=stream.name,
        verdict=outcome.monitor.state.value,
        timezone=data.grid.timezone,
        updated_at=now,
        end_period=outcome.end_period,
        history_end=outcome.history_end,
        layout=outcome.layout,
        looked_ahead=ahead,
    )
    week_ago = to_utc(outcome.time_back(ICP_EVERY * outcome.block_length))
    icp_is_due = outcome.caught_up and all(to_utc(last.time) < week_ago for last in last_icp)
    invariance = outcome.monitor.invariance() if outcome.blocks and icp_is_due else None
    state = pack(outcome.monitor)

    with store.write(incidents.TURN) as connection:
        # The lock that keeps replicas apart goes with a lost connection. This check does not.
        if risk.standing(connection, stream.name) != before:
            return 0
        for batch_id in queued:
            scores.remove(connection, batch_id)
        if is_new:
            risk.forget(connection, stream.name)
        risk.save_monitor(connection, place, state)
        _store_figures(connection, stream.name, outcome)
        if invariance:
            result = lifecycle.finite(asdict(invariance))
            risk.add_icp(connection, place, outcome.newest_block, result)
        _store_incidents(connection, config, place, outcome, now)
    return outcome.blocks


def _with_withdrawn(
    log: ForecastLog, monitor: Monitor, data: StreamState, emptied: set[str]
) -> ForecastLog:
    """With empty rows for what a trainer no longer sees: whole series, and a day's last hours."""
    rhythm, stop = monitor.timing.rhythm, log.stop
    if stop == data.last_period + 1:
        stop = min(monitor.end, rhythm.edge(rhythm.block(data.last_period) + 1))
    return log.padded(tuple(name for name in monitor.series if name in emptied), stop)


def _layout(stream: StreamConfig, grid: Grid, log: ForecastLog) -> str:
    return hashlib.sha256(repr((grid, log.variables, stream.columns.watch)).encode()).hexdigest()


def _begin(store: Store, stream: StreamConfig, grid: Grid, log: ForecastLog) -> Outcome:
    transformed = any(isinstance(source, FredMdSource) for source in stream.sources)
    monitor = Monitor(grid, stream.monitor, stream.columns.target, _FRED_MD if transformed else "")
    return Outcome(monitor, Issued(store, stream, grid), _layout(stream, grid, log), log.start)


def _resume(
    connection: Connection, store: Store, stream: StreamConfig, place: Standing
) -> Outcome | None:
    """None if the stored monitor is of another format."""
    try:
        monitor = unpack(Monitor, risk.monitor_state(connection, stream.name))
    except OutdatedStateError:
        return None
    monitor.settings = stream.monitor
    issued = Issued(store, stream, monitor.grid, resumed=True)
    return Outcome(monitor, issued, place.layout, place.end_period, place.history_end)


def _take_over(
    store: Store, stream: StreamConfig, data: StreamState, batches: logs.Batches, now: datetime
) -> Outcome | None:
    """A new monitor that learns what an outdated one had judged, and follows its open incidents.

    None until the trainer has logged that much.
    """
    grid, outcome = data.grid, None
    # A target from the future may have thrown the old monitor ahead of what it had really seen.
    end = min(data.last_period + 1, grid.period_of(now + timedelta(days=1)))
    with store.read() as connection:
        newest = risk.newest_before(connection, stream.name, grid.starts(end).item())
        stored = incidents.unresolved(connection, stream.name)
    for log, ends_pass in batches:
        outcome = outcome or _begin(store, stream, grid, log)
        monitor, rhythm = outcome.monitor, outcome.monitor.timing.rhythm
        handover = rhythm.edge(rhythm.block(grid.period_of(newest)) + 1) if newest else log.start
        # These rows' figures are stored already, so their plans are not looked at again.
        monitor.update(log.cut(log.start, handover), as_issued=replace(outcome.issued, remakes=0))
        if ends_pass or log.stop >= handover:
            own = (vars(each) for each in stored if not each.key.startswith(lifecycle.OWN_KEY))
            monitor.adopt(map(TypeAdapter(Incident).validate_python, own))
            outcome.end_period = outcome.history_end = min(handover, log.stop)
            outcome.add(log, ends_pass)
            return outcome
    return None


def _store_figures(connection: Connection, stream: str, outcome: Outcome) -> None:
    if outcome.evidence:
        evidence = pl.concat(outcome.evidence).unique(["time", "variable"], keep="last")
        risk.put_blocks(
            connection, stream, outcome.stream_risk.rows, outcome.series_risk.rows, evidence
        )
        risk.add_scored(connection, stream, outcome.scored.rows)
        risk.drop_before(connection, risk.series_risk, stream, outcome.series_risk.start)
        risk.drop_before(connection, risk.scored_forecasts, stream, outcome.scored.start)
    if outcome.withdrawn_from:
        risk.forget(connection, stream, since=outcome.withdrawn_from)


def _store_incidents(
    connection: Connection, config: Config, place: Standing, outcome: Outcome, now: datetime
) -> None:
    lasting = {incident.key for incident in outcome.monitor.incidents}
    known = {stored.key for stored in incidents.unresolved(connection, place.stream)}
    # One that was held back as perhaps only late is told once it has lasted.
    held_back = {each.key: each for each in outcome.monitor.incidents if each.key not in known}
    for incident in sorted(
        (held_back | outcome.incidents).values(), key=lambda each: to_utc(each.opened)
    ):
        is_stored = incidents.find_key(connection, place.stream, incident.key) is not None
        if is_stored and incident.key not in outcome.incidents:
            continue
        if not is_stored and outcome.may_be_late(incident):
            continue
        unheard = outcome.is_recent_fault(incident) and not is_stored
        if unheard:
            # Its bad values still want mending, so it stays open until the next log.
            lasting.add(incident.key)
        told = replace(incident, closed=None) if unheard else incident
        stored = lifecycle.record(connection, place.stream, told, place.timezone, now)
        if incident.details.icp and not risk.has_icp(connection, stored.id, place.stream):
            risk.add_icp(connection, place, stored.opened, stored.details["icp"], stored.id)
    if not outcome.caught_up:
        return
    for stored in incidents.unresolved(connection, place.stream):
        if stored.key.startswith(lifecycle.OWN_KEY):
            continue
        if stored.key not in lasting:
            # Held open for one cycle, or raised by a monitor that has since been replaced.
            lifecycle.resolve(connection, stored, outcome.newest_block, now)
        elif outcome.is_live:
            lifecycle.page(connection, config.notifiers, stored, now)
