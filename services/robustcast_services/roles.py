"""A stream's jobs, and the roles that can each run in a process of their own."""

from enum import StrEnum


class Job(StrEnum):
    """In the order in which they run."""

    INGEST = "ingest"
    REFIT = "refit"
    FORECAST = "forecast"
    MONITOR = "monitor"


class Role(StrEnum):
    INGESTOR = "ingestor"
    TRAINER = "trainer"
    MONITOR = "monitor"
    WEB = "web"


JOBS_OF: dict[Role, tuple[Job, ...]] = {
    Role.INGESTOR: (Job.INGEST,),
    Role.TRAINER: (Job.REFIT, Job.FORECAST),
    Role.MONITOR: (Job.MONITOR,),
    Role.WEB: (),
}


def cycle_lock(stream: str) -> str:
    """The name of the lock under which a stream's jobs run, one at a time."""
    return f"cycle {stream}"
