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

UPSTREAM: dict[str, tuple[Job, ...]] = {
    Job.INGEST: (),
    Job.REFIT: (Job.INGEST,),
    Job.FORECAST: (Job.INGEST, Job.REFIT),
    Job.MONITOR: (Job.INGEST, Job.REFIT),
}
"""The jobs that feed each job."""


def lock_name(stream: str, job: str) -> str:
    """Within a stream, each role does one job at a time, however many replicas it has."""
    return next(f"role {role} {stream}" for role, jobs in JOBS_OF.items() if job in jobs)
