import subprocess

from prometheus_client.parser import text_string_to_metric_families

from robustcast_services.store import runs
from robustcast_services.store.monitoring import incidents, risk
from robustcast_services.web import metrics
from tests.services.alerts.servers import program
from tests.services.alerts.world import DAY, NOW, START, World, configure, report


def scrape(store, config):
    """Values by name and label values, the stream's aside."""
    families = text_string_to_metric_families(metrics.render(store, config).decode())
    samples = [sample for family in families for sample in family.samples]
    values = {
        (name.removeprefix("robustcast_"), *(v for k, v in labels.items() if k != "stream")): value
        for name, labels, value, *_ in samples
    }
    assert len(values) == len(samples)
    return values


def test_what_is_unknown_is_absent(store):
    values = scrape(store, configure())
    counts = {"open_incidents", "paging_incidents", "queued_score_batches"}
    assert {key[0] for key in values} == {"invariance_state", *counts}
    assert [key for key in values if values[key]] == [("invariance_state", "insufficient_evidence")]


def test_values_are_the_stores_and_labels_do_not_grow_with_series(store, config):
    World(store, config, 70, series=40).cycle(0, 70)
    with store.write() as connection:
        runs.record(connection, "shops", "refit", NOW, started_at=NOW, seconds=2.5)
        runs.record(connection, "shops", "ingest", NOW, started_at=NOW, seconds=1, error="down")
        newest = risk.latest(connection, "shops")
    values = scrape(store, config)
    assert values["risk_quantile", "0.9"] == newest["q90"]
    assert values[("block_risk",)] == newest["risk"]
    assert abs(values["interval_coverage_ratio", "0.8"] - 0.8) < 0.02
    assert values["invariance_state", "holds"] == 1
    assert values["invariance_evidence", "price"] < 1
    assert values["job_last_success_timestamp_seconds", "refit"] == NOW.timestamp() + 2.5
    assert values["job_due_timestamp_seconds", "refit"] == NOW.timestamp() + 300
    assert values["job_failing", "ingest"] == 1
    assert ("job_last_success_timestamp_seconds", "ingest") not in values
    assert not [key for key in values if "s0" in key]


def test_only_incidents_that_paged_and_are_not_dealt_with_count_as_paging(sqlite_store, config):
    report(sqlite_store, config)
    report(sqlite_store, config, key="recorded", pages=False)
    report(sqlite_store, config, key="over", closed=START)
    silenced = report(sqlite_store, config, key="silenced")
    acknowledged = report(sqlite_store, config, key="acknowledged")
    with sqlite_store.write() as connection:
        incidents.acknowledge(connection, acknowledged, NOW)
        incidents.change(
            connection, incidents.find(connection, silenced), silenced_until=NOW + 99_999 * DAY
        )
    values = scrape(sqlite_store, config)
    assert (values["open_incidents", "risk_high"], values["paging_incidents", "risk_high"]) == (
        4,
        1,
    )


def test_a_removed_stream_disappears_and_promtool_accepts_the_rest(sqlite_store, config):
    World(sqlite_store, config, 70).cycle(0, 70)
    lint = [program("promtool", "prometheus"), "check", "metrics"]
    subprocess.run(lint, input=metrics.render(sqlite_store, config), check=True)
    report(sqlite_store, config)
    other = config.streams["shops"].model_copy(update={"name": 'a "b"'})
    page = metrics.render(sqlite_store, config.model_copy(update={"streams": {'a "b"': other}}))
    assert b'outbox_pending{notifier="webhook"} 1' in page
    assert b"shops" not in page and rb'stream="a \"b\""' in page
