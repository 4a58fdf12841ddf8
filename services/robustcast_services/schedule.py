"""When each job is due: crontab lines, with cron's own meaning, in a named time zone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from robustcast.core.errors import InputError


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
        just_after = now.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
        last = next(slot for slot in self._slots(job, just_after, reverse=True) if slot <= now)
        # Looking back from within the repeated hour misses the slots of its first pass.
        while (following := self.next_slot(job, last)) <= now:
            last = following
        return last

    def next_slot(self, job: str, now: datetime) -> datetime:
        """The first slot after `now`, in UTC."""
        return next(slot for slot in self._slots(job, now, reverse=False) if slot > now)

    def _slots(self, job: str, start: datetime, *, reverse: bool) -> Iterator[datetime]:
        local = start.astimezone(ZoneInfo(self.timezone))
        return (slot.astimezone(UTC) for slot in CronSim(self.line(job), local, reverse=reverse))
