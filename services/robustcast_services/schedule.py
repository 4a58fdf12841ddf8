"""When each job is due: crontab lines, with cron's own meaning, in a named time zone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from robustcast._utils.errors import InputError

_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Schedule:
    """`cycle` is the cadence of every job that has none of its own."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    cycle: str = "*/5 * * * *"
    ingest: str | None = None
    refit: str | None = None
    forecast: str | None = None
    monitor: str | None = None
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(
                f"{self.timezone!r} is not a time zone. Use a name such as 'Europe/Berlin'."
            ) from None
        for line in (self.cycle, self.ingest, self.refit, self.forecast, self.monitor):
            try:
                if line is not None:
                    next(CronSim(line, datetime(2000, 1, 1)))
            except (CronSimError, StopIteration) as error:
                raise InputError(
                    f"{line!r} is not a crontab line ({str(error).lower() or 'it never fires'}). "
                    "Write minute, hour, day, month and weekday, such as '30 6 * * 1-5'."
                ) from None

    def line(self, job: str) -> str:
        return str(getattr(self, job) or self.cycle)

    def last_slot(self, job: str, now: datetime) -> datetime:
        """The newest slot at or before `now`, in UTC."""
        passes = self._passes(job, now, reverse=True)
        return max(next(slot for slot in slots if slot <= now) for slots in passes)

    def next_slot(self, job: str, now: datetime) -> datetime:
        """The first slot after `now`, in UTC."""
        passes = self._passes(job, now, reverse=False)
        return min(next(slot for slot in slots if slot > now) for slots in passes)

    def _passes(self, job: str, now: datetime, *, reverse: bool) -> Iterator[Iterator[datetime]]:
        """The slots from about `now` on, in order, once for each reading of a repeated time.

        CronSim is given only wall-clock times, as it takes every clock change to be an hour.
        """
        line, zone = self.line(job), ZoneInfo(self.timezone)
        fields = line.split()
        runs_once = len(fields) == 5 and not any(field.startswith("*") for field in fields[:2])
        local = now.astimezone(zone)
        repeated = local.replace(fold=1).astimezone(UTC) - local.replace(fold=0).astimezone(UTC)
        start = local.replace(tzinfo=None) + (repeated + _SECOND if reverse else -repeated)
        for fold in (0,) if runs_once else (0, 1):
            yield _instants(CronSim(line, start, reverse=reverse), zone, fold, runs_once)


def _instants(
    readings: Iterable[datetime], zone: ZoneInfo, fold: int, runs_once: bool
) -> Iterator[datetime]:
    """A time that the clocks skip is dropped or, if it must run once, put where the gap ends."""
    for reading in readings:
        local = reading.replace(tzinfo=zone, fold=fold)
        while runs_once and _is_skipped(local):
            local += timedelta(minutes=1)
        if not _is_skipped(local):
            yield local.astimezone(UTC)


def _is_skipped(local: datetime) -> bool:
    # Times in one zone compare by their wall clocks.
    return local.astimezone(UTC).astimezone(local.tzinfo) != local
