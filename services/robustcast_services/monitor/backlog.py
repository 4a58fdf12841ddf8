"""Take a stream's queued scores through the monitor, and store the outcome in one transaction."""

import hashlib
from dataclasses import asdict, replace
from datetime import datetime

import polars as pl
from sqlalchemy import Connection

from robustcast._utils.packing import OutdatedStateError, pack, unpack
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.tables.grid import Grid
from robustcast_services.config import Config, StreamConfig
from robustcast_services.monitor import lifecycle
from robustcast_services.monitor.findings import Findings
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents, risk, scores
from robustcast_services.store.monitoring.risk import Standing
from robustcast_services.store.schema import to_utc

ICP_EVERY = 7
"""Blocks between routine runs of ICP."""


def consume(
    store: Store, config: Config, stream: StreamConfig, grid: Grid, queued: list[int], now: datetime
) -> int:
    """Gives the number of new blocks. A crash leaves the queue and the monitor as they were."""
    with store.read() as connection:
        before = risk.standing(connection, stream.name)
        findings = _resume(connection, stream, before) if before else None
        last_icp = risk.icp_history(connection, stream.name, limit=1)
    for batch_id in queued:
        with store.read() as connection:
            batch = scores.find(connection, batch_id)
        if batch is None:
            return 0
        try:
            scored = unpack(ForecastLog, batch.state)
        except OutdatedStateError:
            continue  # The trainer's checkpoints are outdated too, so it logs these periods again.
        layout = hashlib.sha256(repr((grid, scored.variables)).encode()).hexdigest()
        if findings is None or findings.layout != layout:
            monitor = Monitor(grid, stream.monitor, target=stream.columns.target)
            findings = Findings(monitor, layout, int(scored.edges[0]))
            last_icp = []
        findings.add(scored, batch.ends_pass)
    if findings is None:
        return 0

    place = Standing(
        stream=stream.name,
        verdict=findings.monitor.state.value,
        timezone=grid.timezone,
        updated_at=now,
        end_period=findings.end_period,
        history_end=findings.history_end,
        layout=findings.layout,
    )
    week_ago = to_utc(findings.time_back(ICP_EVERY * findings.block_length))
    icp_is_due = findings.caught_up and all(to_utc(last.time) < week_ago for last in last_icp)
    invariance = findings.monitor.invariance() if findings.blocks and icp_is_due else None
    state = pack(findings.monitor)

    with store.write(incidents.TURN) as connection:
        # The lock that keeps replicas apart goes with a lost connection. This check does not.
        if risk.standing(connection, stream.name) != before:
            return 0
        for batch_id in queued:
            scores.remove(connection, batch_id)
        if before is None or before.layout != place.layout:
            risk.forget(connection, stream.name)
        risk.save_monitor(connection, place, state)
        if findings.blocks:
            _store_figures(connection, stream.name, findings)
        if invariance:
            result = lifecycle.finite(asdict(invariance))
            risk.add_icp(connection, place, findings.newest_block, result)
        _store_incidents(connection, config, place, findings, now)
    return findings.blocks


def _resume(connection: Connection, stream: StreamConfig, place: Standing) -> Findings:
    monitor = unpack(Monitor, risk.monitor_state(connection, stream.name))
    monitor.settings = stream.monitor
    return Findings(monitor, place.layout, place.end_period, place.history_end)


def _store_figures(connection: Connection, stream: str, findings: Findings) -> None:
    risks = pl.concat([*findings.stream_risk, findings.series_risk.rows])
    risk.add_blocks(connection, stream, risks, pl.concat(findings.evidence))
    risk.add_scored(connection, stream, findings.scored.rows)
    risk.drop_before(connection, risk.series_risk, stream, findings.series_risk.start)
    risk.drop_before(connection, risk.scored_forecasts, stream, findings.scored.start)


def _store_incidents(
    connection: Connection, config: Config, place: Standing, findings: Findings, now: datetime
) -> None:
    lasting = {incident.key for incident in findings.monitor.incidents}
    for incident in sorted(findings.incidents.values(), key=lambda each: to_utc(each.opened)):
        unheard = findings.is_recent_fault(incident) and not incidents.find_key(
            connection, place.stream, incident.key
        )
        if unheard:
            # Its bad values still want mending, so it stays open until the next batch of scores.
            lasting.add(incident.key)
        told = replace(incident, closed=None) if unheard else incident
        stored = lifecycle.record(connection, place.stream, told, place.timezone, now)
        if incident.details.icp and not risk.has_icp(connection, stored.id, place.stream):
            risk.add_icp(connection, place, stored.opened, stored.details["icp"], stored.id)
    if not findings.caught_up:
        return
    for stored in incidents.unresolved(connection, place.stream):
        if stored.key.startswith(lifecycle.OWN_KEY):
            continue
        if stored.key not in lasting:
            # Held open for one cycle, or raised by a monitor that has since been replaced.
            lifecycle.resolve(connection, stored, findings.newest_block, now)
        elif findings.is_live:
            lifecycle.page(connection, config.notifiers, stored, now)
