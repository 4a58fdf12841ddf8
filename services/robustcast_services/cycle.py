"""The four jobs, each entered in the ledger, and one cycle of them for a stream.

Every job can be repeated without harm, so one that was cut short is simply run again.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any

from polars.exceptions import PanicException

from robustcast._utils.errors import InputError
from robustcast.tables.parse.times import parse_time
from robustcast_services.config import Config, StreamConfig, with_setting_names
from robustcast_services.failures import describe, is_expected
from robustcast_services.ingestor.ingest import ingest
from robustcast_services.monitor.watch import job_failed, job_succeeded, watch
from robustcast_services.roles import Job, lock_name
from robustcast_services.store import observations, runs
from robustcast_services.store.database import Store
from robustcast_services.store.schema import to_utc
from robustcast_services.store.upkeep import size
from robustcast_services.store.upkeep.thinning import thin
from robustcast_services.trainer.publish import publish
from robustcast_services.trainer.refit import refit
from robustcast_services.trainer.view import Progress

Clock = Callable[[], datetime]

# Tomorrow's date, in any zone, is still a fair way to ask for tomorrow's forecast.
_FURTHEST_AHEAD = timedelta(days=2)

_PRETRAINED = "pretrained model"

_log = logging.getLogger(__name__)


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass
class Cycle:
    """Runs a stream's jobs."""

    store: Store
    config: Config
    stream: StreamConfig
    as_of: str | None = None
    clock: Clock = utc_now
    progress: Progress = lambda share: None
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    failures: dict[str, BaseException] = field(default_factory=dict)

    def run(self, jobs: Iterable[str] = runs.JOBS) -> None:
        """Each job once, now. A failure opens an incident, and bad input also ends the cycle."""
        slot = self.clock()
        self._check_as_of(slot)
        for job in jobs:
            # The live model may have learnt what was not yet known at that time.
            if job == Job.FORECAST and self.as_of and Job.REFIT in self.failures:
                continue
            with self.store.lock(lock_name(self.stream.name, job)):
                if not self.attempt(job, slot):
                    self.raise_alarm(job)
            if isinstance(self.failures.get(job), InputError):
                return

    def attempt(self, job: str, slot: datetime) -> bool:
        """Do a job under the caller's lock, and enter it in the ledger. True if it succeeded."""
        name, started_at, started = self.stream.name, self.clock(), monotonic()
        try:
            self.details[job] = self._work(job, slot, started_at)
        # A panic inside polars is no Exception.
        except (Exception, PanicException) as error:
            self.failures[job] = error
        failure, seconds = self.failures.get(job), round(monotonic() - started, 3)
        facts = {"stream": name, "job": job, "slot": slot.isoformat(), "seconds": seconds}
        if failure is not None:
            trace = None if is_expected(failure) else failure
            _log.error("job failed", extra=facts | {"error": describe(failure)}, exc_info=trace)
        else:
            # Before the entry, after which the slot is never looked at again.
            job_succeeded(self.store, self.config, name, job, self.clock())
        with self.store.write(f"runs {name}") as connection:
            runs.record(
                connection,
                name,
                job,
                slot,
                started_at=started_at,
                seconds=seconds,
                details=self.details.get(job),
                error=None if failure is None else describe(failure),
            )
        if failure is None:
            _log.info("job succeeded", extra=facts | {"details": self.details[job]})
        return failure is None

    def raise_alarm(self, job: str) -> None:
        reason = describe(self.failures[job])
        job_failed(self.store, self.config, self.stream.name, job, reason, self.clock())

    def _check_as_of(self, now: datetime) -> None:
        """A stream's clock never runs backwards, so a mistyped year would stop it for good."""
        as_of = self.as_of and parse_time(self.as_of, self.stream.columns.dayfirst)
        if as_of and to_utc(as_of) > now + _FURTHEST_AHEAD:
            raise InputError(
                f"--as-of {self.as_of} is in the future. Correct it, or leave it out to use all "
                "that is known."
            )

    def _work(self, job: str, slot: datetime, now: datetime) -> dict[str, Any]:
        if job == Job.INGEST:
            return self._ingest(now)
        if job == Job.REFIT:
            stream = self._usable_stream(now)
            return refit(self.store, stream, now, self.as_of, self.progress, self.config.scheduler)
        if job == Job.FORECAST:
            self._usable_stream(now)
            refitted = self.details.get(Job.REFIT, {})
            fitted = None if refitted.get("refused") or not self.as_of else refitted.get("version")
            details = publish(self.store, self.stream, slot, now, self.as_of, fitted)
            if self.config.thinning:
                thin(self.store, self.stream.name)
            return details
        watched = watch(self.store, self.config, self.stream, now, self.as_of)
        size.note(self.store, now)
        return {"blocks": watched.blocks, "opened": watched.opened, "resolved": watched.resolved}

    def _usable_stream(self, now: datetime) -> StreamConfig:
        """Without its pretrained model while that cannot be loaded, which is an incident."""
        stream, reason = self.stream, None
        if stream.model.pretrained:
            from robustcast.forecasting.candidates.pretrained import why_unusable

            reason = why_unusable(stream.model.pretrained)
        if reason is None:
            job_succeeded(self.store, self.config, stream.name, _PRETRAINED, now)
            return stream
        reason = f"The other candidates carry on. {reason}"
        job_failed(self.store, self.config, stream.name, _PRETRAINED, reason, now)
        return stream.model_copy(update={"model": replace(stream.model, pretrained=None)})

    def _ingest(self, now: datetime) -> dict[str, Any]:
        result = ingest(self.store, self.stream, self.as_of or now, now)
        try:
            result.raise_failure()
        except InputError as error:
            raise InputError(with_setting_names(str(error))) from None
        with self.store.read() as connection:
            state = observations.describe(connection, self.stream.name)
        return {
            "rows": result.rows,
            "revised": result.revised,
            "notes": list(map(with_setting_names, result.notes)),
            "last_target": state and state.grid.time(state.last_period).isoformat(),
        }
