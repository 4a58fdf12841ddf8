"""Prometheus metrics, read from the store at each scrape, so that every replica agrees.

No label holds a series, a block or a model version. A value that is unknown is left out.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from robustcast.monitoring.report import State
from robustcast.monitoring.settings import Kind
from robustcast_services.config import Config, StreamConfig
from robustcast_services.store import forecasts, models, observations, runs
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import arrivals, incidents, outbox, risk, scores
from robustcast_services.store.schema import to_utc

PREFIX = "robustcast_"
MOST_VARIABLES = 20

# The name of each gauge, its labels, and its help. Prometheus keeps the label `job` for itself.
GAUGES = {
    "block_risk": ("stream", "Mean squared error of the newest block."),
    "informed_block_risk": ("stream", "The same, with the known covariates as later observed."),
    "replayed_blocks": ("stream", "Blocks behind the quantiles that were issued to nobody."),
    "risk_quantile": ("stream level", "Rolling quantile of block risk."),
    "interval_coverage_ratio": ("stream level", "Share of recent values inside the interval."),
    "shift_strength": ("stream", "Size of the present shift, on the scale of gamma."),
    "invariance_evidence": ("stream variable", "Evidence against invariance. 1 is the threshold."),
    "level_evidence": ("stream", "Evidence that the level has moved. 1 is the threshold."),
    "invariance_state": ("stream state", "1 for the monitor's present verdict, 0 for the others."),
    "icp_rejected": ("stream", "1 if the newest ICP run accepted no set of inputs."),
    "gamma": ("stream", "Anchor penalty of the live model."),
    "model_version": ("stream", "Version of the live model."),
    "model_pinned": ("stream", "1 while a rollback holds the live model in place."),
    "open_incidents": ("stream kind", "Incidents that are not resolved."),
    "paging_incidents": (
        "stream kind",
        "Open incidents that paged, unless acknowledged or silenced.",
    ),
    "data_newest_timestamp_seconds": ("stream", "End of the newest period that has a target."),
    "data_arrival_timestamp_seconds": ("stream", "When a newer target was last noticed."),
    "data_stale_timestamp_seconds": ("stream", "When the feed counts as stale, if nothing comes."),
    "forecast_issued_timestamp_seconds": ("stream", "When the forecast in force was issued."),
    "queued_score_batches": ("stream", "Batches of scores that wait for the monitor."),
    "job_last_success_timestamp_seconds": ("stream task", "When the job last ended well."),
    "job_due_timestamp_seconds": ("stream task", "The first slot after its last success."),
    "job_duration_seconds": ("stream task", "How long the job's last successful run took."),
    "job_failing": ("stream task", "1 if the job's last run failed."),
    "notifiers": ("stream kind", "Notifiers that are told about the stream."),
    "outbox_pending": ("notifier", "Messages that wait to be delivered."),
    "notifier_failing": ("notifier", "1 if the last attempt to deliver a message failed."),
}

Sample = tuple[str, tuple[str, ...], float | datetime | None]
"""A gauge, its label values (after the stream's name, where that comes first) and a value."""


def render(store: Store, config: Config) -> bytes:
    """The page for Prometheus to scrape."""
    registry = CollectorRegistry()
    registry.register(StoreCollector(store, config))
    return generate_latest(registry)


class StoreCollector(Collector):
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config

    def collect(self) -> list[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(PREFIX + name, meaning, labels=labels.split())
            for name, (labels, meaning) in GAUGES.items()
        }
        with self._store.read() as connection:
            for name, labels, value in _samples(connection, self._config):
                if isinstance(value, datetime):
                    gauges[name].add_metric(labels, to_utc(value).timestamp())
                elif value is not None:
                    gauges[name].add_metric(labels, value)
        return [gauge for gauge in gauges.values() if gauge.samples]


def _samples(connection: Connection, config: Config) -> Iterator[Sample]:
    for stream in config.streams.values():
        for part in (_risk, _invariance, _model, _incidents, _freshness, _jobs):
            for name, labels, value in part(connection, stream):
                yield name, (stream.name, *labels), value
        kinds = Counter(each.kind for each in config.notifiers if each.covers(stream.name))
        for kind, count in kinds.items():
            yield "notifiers", (stream.name, kind), count
    for notifier in config.notifiers:
        waiting = outbox.pending(connection, notifier.name)
        yield "outbox_pending", (notifier.name,), len(waiting)
        if last := outbox.last_tried(connection, notifier.name):
            yield "notifier_failing", (notifier.name,), last.error is not None


def _risk(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    figures = risk.latest(connection, stream.name)
    if figures is None:
        return
    yield "block_risk", (), figures["risk"]
    yield "informed_block_risk", (), figures["informed_risk"]
    yield "replayed_blocks", (), figures["replayed_blocks"]
    for column, level in risk.QUANTILES.items():
        yield "risk_quantile", (str(level),), figures[column]
    yield "interval_coverage_ratio", ("0.8",), figures["coverage_80"]
    yield "interval_coverage_ratio", ("0.95",), figures["coverage_95"]
    yield "shift_strength", (), figures["shift"]


def _invariance(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    standing = risk.standing(connection, stream.name)
    verdict = standing.verdict if standing else State.INSUFFICIENT_EVIDENCE
    for state in State:
        yield "invariance_state", (state.value,), state == verdict
    evidence = risk.latest_evidence(connection, stream.name)
    yield "level_evidence", (), evidence.pop(None, None)
    for variable, strength in islice(evidence.items(), MOST_VARIABLES):
        yield "invariance_evidence", (str(variable),), strength
    for newest in risk.icp_history(connection, stream.name, limit=1):
        yield "icp_rejected", (), newest.rejected


def _model(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    if live := models.live(connection, stream.name):
        yield "gamma", (), live.model.gamma
        yield "model_version", (), live.model.version
        yield "model_pinned", (), live.pinned


def _incidents(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    now = datetime.now(UTC)
    still_open = incidents.unresolved(connection, stream.name)
    kinds = Counter(incident.kind for incident in still_open)
    paging = Counter(
        incident.paged_kind
        for incident in still_open
        if incident.paged_at and incident.status(now) == incidents.OPEN
    )
    for kind in Kind:
        yield "open_incidents", (kind.value,), kinds[kind.value]
        yield "paging_incidents", (kind.value,), paging[kind.value]


def _freshness(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    if data := observations.describe(connection, stream.name):
        yield "data_newest_timestamp_seconds", (), data.grid.starts(data.last_period + 1).item()
    if feed := arrivals.find(connection, stream.name):
        yield "data_arrival_timestamp_seconds", (), feed.advanced_at
        yield "data_stale_timestamp_seconds", (), feed.stale_at
    if issue := forecasts.latest(connection, stream.name):
        yield "forecast_issued_timestamp_seconds", (), issue.issued_at
    yield "queued_score_batches", (), len(scores.waiting(connection, stream.name))


def _jobs(connection: Connection, stream: StreamConfig) -> Iterator[Sample]:
    for job in runs.JOBS:
        if last := runs.latest(connection, stream.name, job):
            yield "job_failing", (job,), last.status == runs.FAILED
        if success := runs.latest(connection, stream.name, job, runs.SUCCEEDED):
            ended = success.started_at.timestamp() + success.seconds
            due = stream.schedule.next_slot(job, success.started_at)
            yield "job_last_success_timestamp_seconds", (job,), ended
            yield "job_due_timestamp_seconds", (job,), due
            yield "job_duration_seconds", (job,), success.seconds
