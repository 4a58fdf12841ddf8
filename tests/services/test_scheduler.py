from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from polars.exceptions import PanicException

from rigs.shops import Shops, day, export, sales
from robustcast_services import scheduler
from robustcast_services.cycle import Cycle
from robustcast_services.roles import Role, lock_name
from robustcast_services.scheduler import StreamWorker
from robustcast_services.store import forecasts, runs
from robustcast_services.store.monitoring import incidents
from tests.services.alerts.servers import eventually

SALES = sales(days=30)
SIX = datetime(2025, 6, 2, 6, tzinfo=UTC)
DAY, HOUR, SECOND = timedelta(days=1), timedelta(hours=1), timedelta(seconds=1)


class Site(Shops):
    """A service whose clock stands where the test puts it."""

    time = SIX

    def worker(self, *jobs):
        cycle = Cycle(self.store, self.config, self.stream, clock=lambda: self.time)
        return StreamWorker(cycle, jobs or runs.JOBS)

    def receive(self, days):
        export(SALES, days).write_csv(self.folder / "sales.csv")

    def work_until(self, worker, end):
        while self.time < end:
            self.time = min(worker.work(), end)

    def ledger(self, job):
        with self.store.read() as connection:
            return [run for run in reversed(runs.history(connection)) if run.job == job]

    def published(self):
        with self.store.read() as connection:
            return [issue.slot for issue in reversed(forecasts.history(connection, "shops"))]

    def open_incidents(self):
        with self.store.read() as connection:
            return [incident.kind for incident in incidents.unresolved(connection)]


@pytest.fixture
def site(sqlite_store, tmp_path):
    site = Site(sqlite_store, tmp_path, schedule={"cycle": "0 6 * * *"})
    site.receive(10)
    return site


def test_downtime_gives_one_run_against_the_newest_slot_and_a_restart_none(site):
    site.time = SIX + 3 * DAY + timedelta(minutes=10)
    assert site.worker().work() == SIX + 4 * DAY
    site.receive(11)
    site.worker().work()
    for job in runs.JOBS:
        assert [(run.slot, run.status) for run in site.ledger(job)] == [
            (SIX + 3 * DAY, "succeeded")
        ]
    assert site.published() == [SIX + 3 * DAY]


def test_replicas_publish_each_slot_once(store, tmp_path):
    site = Site(store, tmp_path, schedule={"cycle": "0 6 * * *"})
    replicas = [site.worker() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for days in range(3):
            site.time = SIX + days * DAY
            site.receive(10 + days)
            list(pool.map(StreamWorker.work, replicas))
            replicas[days].work()
    assert site.published() == [SIX, SIX + DAY, SIX + 2 * DAY]
    assert [run.attempts for job in runs.JOBS for run in site.ledger(job)] == [1] * 12


def test_a_crash_between_publishing_and_the_ledger_publishes_nothing_again(site, monkeypatch):
    site.worker("ingest", "refit").work()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runs, "record", lambda *args, **facts: 1 / 0)
        site.worker("forecast").work()
    first = site.forecast()
    site.time += SECOND
    site.receive(11)
    Cycle(site.store, site.config, site.stream).run(["ingest"])
    site.worker("forecast").work()
    assert site.published() == [SIX]
    assert site.forecast().equals(first)
    site.time += DAY
    site.worker().work()
    assert site.published() == [SIX, SIX + DAY]


def test_the_night_when_the_clocks_go_back_has_one_slot(site):
    site.configure(schedule={"cycle": "30 2 * * *", "timezone": "Europe/Berlin"})
    first_pass = datetime(2025, 10, 26, 0, 30, tzinfo=UTC)
    for days, minutes in enumerate((0, 45, 60, 90)):
        site.time = first_pass + timedelta(minutes=minutes)
        site.receive(10 + days)
        site.worker().work()
    assert site.published() == [first_pass]


def test_forecasts_follow_new_data_between_refits(site):
    site.configure(schedule={"cycle": "0 6 * * *", "refit": "0 6 * * 1"})
    worker = site.worker()
    for days in range(8):
        site.time = SIX + days * DAY
        site.receive(10 + days)
        worker.work()
    assert [run.slot for run in site.ledger("refit")] == [SIX, SIX + 7 * DAY]
    assert len(site.published()) == 8


def test_a_trainer_in_its_own_process_waits_for_the_ingestor_but_not_for_ever(site):
    ingestor, trainer = site.worker("ingest"), site.worker("refit", "forecast")
    assert trainer.work() == SIX + SECOND
    assert site.ledger("refit") == []
    ingestor.work()
    trainer.work()
    assert site.published() == [SIX]
    site.time = SIX + DAY + timedelta(minutes=9, seconds=58)
    site.work_until(trainer, SIX + DAY + timedelta(hours=1))
    assert site.ledger("forecast")[1].started_at == SIX + DAY + timedelta(minutes=10)


def test_the_monitor_waits_for_a_long_refit_that_is_still_running(site):
    monitor = site.worker("monitor")
    site.worker("ingest").work()
    site.time = SIX + timedelta(hours=2)
    with site.store.lock(lock_name("shops", "refit")):
        monitor.work()
    assert site.ledger("monitor") == []
    site.worker("refit").work()
    monitor.work()
    assert site.ledger("monitor")[0].details["blocks"] == 9


def test_a_brief_failure_is_retried_and_pages_nobody(site):
    worker = site.worker()
    (site.folder / "sales.csv").unlink()
    site.work_until(worker, SIX + 5 * SECOND)
    assert "sales.csv" in site.ledger("ingest")[0].error
    site.receive(10)
    site.work_until(worker, SIX + 60 * SECOND)
    assert [(run.status, run.attempts) for run in site.ledger("ingest")] == [("succeeded", 2)]
    [failure] = site.ledger("ingest")[0].earlier_failures
    assert failure["started_at"] == SIX.isoformat()
    assert "sales.csv" in failure["error"]
    assert site.published() == [SIX]
    with site.store.read() as connection:
        assert incidents.count(connection, kind="job_failed") == 0


def test_any_failure_reaches_the_ledger(store, tmp_path, monkeypatch):
    def panic(*arguments):
        raise PanicException("bad\0byte")

    monkeypatch.setattr("robustcast_services.cycle.ingest", panic)
    site = Site(store, tmp_path)
    site.worker("ingest").work()
    assert site.ledger("ingest")[0].error == "PanicException: bad byte"


def test_a_lasting_failure_is_one_incident_and_the_other_jobs_go_on(site):
    worker = site.worker()
    worker.work()
    (site.folder / "sales.csv").unlink()
    site.work_until(worker, SIX + DAY + timedelta(hours=3))
    assert site.open_incidents() == ["job_failed"]
    assert site.ledger("ingest")[1].attempts <= 10
    assert site.ledger("forecast")[1].status == "succeeded"
    site.receive(11)
    site.work_until(worker, SIX + DAY + timedelta(hours=5))
    assert site.open_incidents() == []
    with site.store.read() as connection:
        [incident] = incidents.history(connection)
    assert "succeeded again" in incident.message
    assert "sales.csv" in incident.message
    assert "Fix the cause" not in incident.message


@pytest.mark.parametrize("apart", [False, True], ids=["one process", "a process a role"])
@pytest.mark.parametrize("ingest", ["0 6 * * *", "*/30 * * * *"])
@pytest.mark.slow(keep=1)
def test_a_file_that_comes_late_is_learnt_and_forecast_the_same_day(site, ingest, apart):
    def work_until(end):
        while site.time < end:
            site.time = min(end, *(worker.work() for worker in workers))

    site.configure(schedule={"cycle": "0 6 * * *", "ingest": ingest})
    roles = [["monitor"], ["refit", "forecast"], ["ingest"]] if apart else [runs.JOBS]
    workers = [site.worker(*jobs) for jobs in roles]
    work_until(SIX + 10 * SECOND)
    site.time = SIX + DAY
    (site.folder / "sales.csv").unlink()
    work_until(SIX + DAY + 2 * HOUR)
    assert (site.open_incidents(), len(site.published())) == (["job_failed"], 1)
    site.receive(11)
    work_until(SIX + DAY + 4 * HOUR)
    assert site.open_incidents() == []
    assert site.forecast()["origin"][0] == day(11)
    assert site.ledger("monitor")[-1].details["blocks"] == 1
    assert [len(site.ledger(job)) for job in ("refit", "forecast", "monitor")] == [3, 3, 3]


def test_a_failure_between_two_slots_of_a_rarer_job_does_not_repeat_it(site):
    site.configure(schedule={"cycle": "0 6 * * *", "ingest": "0 * * * *"})
    worker = site.worker()
    site.work_until(worker, SIX + HOUR / 2)
    (site.folder / "sales.csv").unlink()
    site.work_until(worker, SIX + 1.5 * HOUR)
    site.receive(11)
    site.work_until(site.worker(), SIX + 3 * HOUR)
    assert site.ledger("ingest")[-1].status == "succeeded"
    assert len(site.ledger("refit")) == 1


def test_after_one_cycle_with_a_fast_clock_a_failure_still_shows(store, tmp_path):
    site = Site(store, tmp_path)
    site.receive(10)
    site.time = SIX + 30 * DAY
    worker = site.worker()
    worker.work()
    site.time = SIX
    (site.folder / "sales.csv").unlink()
    site.work_until(worker, SIX + 60 * SECOND)
    assert site.open_incidents() == ["job_failed"]
    with store.read() as connection:
        assert runs.latest(connection, "shops", "ingest").status == "failed"


def test_a_slot_that_a_fast_clock_used_up_is_run_when_its_time_comes(site):
    worker = site.worker()
    for days, clock in enumerate((3, 1, 2, 3, 3)):
        site.time = SIX + clock * DAY + days * SECOND
        site.receive(10 + days)
        (worker if days < 4 else site.worker()).work()
    assert site.forecast()["origin"][0] == day(13)
    assert len(site.ledger("forecast")) == 4


def test_the_scheduler_wakes_when_the_clock_is_put_back(site, monkeypatch):
    monkeypatch.setattr(scheduler, "_AFTER_TROUBLE", SECOND / 20)
    monkeypatch.setattr(scheduler, "utc_now", lambda: datetime.now(UTC) + error)
    error = 30 * DAY
    running = scheduler.Scheduler(site.store, site.config, [Role.INGESTOR])
    running.start()
    try:
        eventually(lambda: site.ledger("ingest") and running._scheduler.get_jobs())
        error = 0 * DAY
        eventually(lambda: len(site.ledger("ingest")) > 1, seconds=30)
    finally:
        running.stop(5)
