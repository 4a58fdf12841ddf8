"""Run each stream's jobs when they are due, in any number of processes.

APScheduler only wakes the workers. What is due is worked out from the clock and the ledger, so
nothing depends on a process having been awake, or on its being the only one.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from threading import Event, Lock, Thread
from time import monotonic

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from robustcast_services.config import Config
from robustcast_services.cycle import Cycle, utc_now
from robustcast_services.due import Due, find_due, retry_time
from robustcast_services.failures import describe, is_expected
from robustcast_services.monitor.delivery import deliver
from robustcast_services.roles import JOBS_OF, UPSTREAM, Role, lock_name
from robustcast_services.store import runs
from robustcast_services.store.database import Store
from robustcast_services.store.upkeep.retention import prune

ATTEMPTS_BEFORE_ALARM = 3
_LONGEST_WAIT = timedelta(minutes=10)
_LONGEST_SLEEP = timedelta(minutes=1)
_SOON = timedelta(seconds=1)
_AFTER_TROUBLE = timedelta(seconds=5)
_DELIVERY = timedelta(seconds=10)
_PRUNING = timedelta(days=1)
_MOST_STREAMS_AT_ONCE = 16

_log = logging.getLogger(__name__)


class Stopping(BaseException):
    """Unwinds a long job when the service is asked to stop."""


class StreamWorker:
    """Does whichever of its jobs are due. After downtime that is each job's newest slot, once."""

    def __init__(self, cycle: Cycle, jobs: Collection[str]) -> None:
        self._cycle, self._schedule = cycle, cycle.stream.schedule
        self._jobs = [job for job in runs.JOBS if job in jobs]
        self._started = cycle.clock()
        self._done: dict[str, datetime] = {}

    def work(self) -> datetime:
        """Gives the time at which to look again."""
        # One reading of the clock, so that a slow job cannot put those after it out of step.
        now = self._cycle.clock()
        self._started = min(self._started, now)
        wake = [self._schedule.next_slot(job, now) for job in self._jobs]
        for job in self._jobs:
            scheduled = self._schedule.last_slot(job, now)
            if self._done.get(job) == scheduled:
                continue
            self._cycle.progress(0)
            if retry := self._settle(job, now):
                wake.append(retry)
            else:
                self._done[job] = scheduled
        return min(wake)

    def _settle(self, job: str, now: datetime) -> datetime | None:
        """Try to finish a job's slot. If it stays open, gives the time for the next try."""
        due = self._due(job, now)
        if due.run is None or due.run.status == runs.FAILED:
            if due.run and due.run.started_at <= now < retry_time(due.run):
                return retry_time(due.run)
            if now < (deadline := self._patience(job, due.slot, now)):
                return min(deadline, now + _SOON)
            with self._try_lock(job) as held:
                # A replica may have had its turn since the ledger was read.
                if not (held and self._due(job, now) == due and self._attempt(job, due.slot)):
                    return now + _SOON
        return None if due.is_fed else now + _LONGEST_SLEEP

    def _attempt(self, job: str, slot: datetime) -> bool:
        cycle = replace(self._cycle, details={}, failures={})
        if cycle.attempt(job, slot):
            return True
        with cycle.store.read() as connection:
            failures = runs.failures_in_a_row(connection, cycle.stream.name, job)
        if failures >= ATTEMPTS_BEFORE_ALARM:
            cycle.raise_alarm(job)
        return False

    def _patience(self, job: str, slot: datetime, now: datetime) -> datetime:
        """Until when to wait for the jobs that feed this one, which other processes may run."""
        unfinished = [
            other
            for other in UPSTREAM[job]
            if (run := self._due(other, now).run) is None
            or (run.status == runs.FAILED and run.attempts < ATTEMPTS_BEFORE_ALARM)
        ]
        if not unfinished:
            return now
        since = max(slot, self._started)
        halfway = since + (self._schedule.next_slot(job, now) - since) / 2
        is_coming = now < since + _LONGEST_WAIT or any(map(self._is_running, unfinished))
        return halfway if is_coming else now

    def _is_running(self, job: str) -> bool:
        with self._try_lock(job) as held:
            return not held

    def _try_lock(self, job: str) -> AbstractContextManager[bool]:
        return self._cycle.store.lock(lock_name(self._cycle.stream.name, job), wait=False)

    def _due(self, job: str, now: datetime) -> Due:
        with self._cycle.store.read() as connection:
            return find_due(connection, self._cycle.stream, job, now)


class Scheduler:
    """The background work of a process with these roles."""

    def __init__(self, store: Store, config: Config, roles: Collection[Role]) -> None:
        self._store, self._config, self._roles = store, config, roles
        self._stopping = Event()
        self._next_pruning = monotonic()
        # Adding a job while APScheduler waits for that same job to end would block both.
        self._adding = Lock()
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # By default a job that starts a second late is dropped.
            job_defaults={"misfire_grace_time": None},
            executors={
                "default": ThreadPoolExecutor(_MOST_STREAMS_AT_ONCE),
                "chores": ThreadPoolExecutor(2),
            },
        )

    def start(self) -> None:
        jobs = {job for role in self._roles for job in JOBS_OF[role]}
        for stream in self._config.streams.values() if jobs else ():
            cycle = Cycle(self._store, self._config, stream, None, utc_now, self._check_for_stop)
            self._repeat(StreamWorker(cycle, jobs).work, "default", {"stream": stream.name})
        if Role.MONITOR in self._roles:
            self._repeat(self._deliver, "chores", {"job": "deliver"})
        if Role.TRAINER in self._roles and self._config.retention_days:
            self._repeat(self._prune, "chores", {"job": "prune"})
        self._scheduler.start()
        Thread(target=self._follow_the_clock, daemon=True).start()

    def stop(self, seconds: float) -> bool:
        """Let running jobs reach a place to stop. Gives whether they all did in time."""
        with self._adding:
            self._stopping.set()
        waiter = Thread(target=self._scheduler.shutdown, daemon=True)
        waiter.start()
        waiter.join(seconds)
        return not waiter.is_alive()

    def _repeat(self, work: Callable[[], datetime], executor: str, facts: dict[str, str]) -> None:
        """Call `work` now, and then by each time that it gives. It must bear being called early."""

        def turn() -> None:
            try:
                wanted = work()
            except Stopping:
                return
            except BaseException as error:
                # Mostly the store itself. Whatever it is, the next turn must still be booked.
                trace = None if is_expected(error) else error
                _log.error("will retry", extra=facts | {"error": describe(error)}, exc_info=trace)
                wanted = utc_now() + _AFTER_TROUBLE
            # Short naps keep the time through a suspended machine or a corrected clock.
            wake = min(wanted, utc_now() + _LONGEST_SLEEP)
            with self._adding:
                if self._stopping.is_set():
                    return
                self._scheduler.add_job(turn, "date", run_date=wake, executor=executor)

        self._scheduler.add_job(turn, executor=executor)

    def _follow_the_clock(self) -> None:
        """Bring forward the turns that were booked before the clock was put back."""
        while not self._stopping.wait(_AFTER_TROUBLE.total_seconds()):
            with self._adding, suppress(JobLookupError):
                for turn in () if self._stopping.is_set() else self._scheduler.get_jobs():
                    if turn.next_run_time > utc_now() + _LONGEST_SLEEP:
                        turn.modify(next_run_time=utc_now())

    def _check_for_stop(self, share: float) -> None:
        if self._stopping.is_set():
            raise Stopping

    def _deliver(self) -> datetime:
        deliver(self._store, self._config, utc_now())
        return utc_now() + _DELIVERY

    def _prune(self) -> datetime:
        if monotonic() >= self._next_pruning:
            before = utc_now() - timedelta(days=self._config.retention_days or 0)
            _log.info("pruned", extra={"removed": prune(self._store, before)})
            self._next_pruning = monotonic() + _PRUNING.total_seconds()
        return utc_now() + _PRUNING
