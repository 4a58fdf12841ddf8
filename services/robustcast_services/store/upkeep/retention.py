"""Delete old results. Observations stay, and so does whatever is in force or still open."""

from datetime import datetime

from sqlalchemy import Connection, Delete, exists, func, select

from robustcast_services.store import forecasts, models
from robustcast_services.store.database import Store
from robustcast_services.store.forecasts import forecast_issues
from robustcast_services.store.models import model_events, model_versions
from robustcast_services.store.monitoring.incidents import TURN, incidents
from robustcast_services.store.runs import runs


def prune(store: Store, before: datetime) -> dict[str, int]:
    """Remove what was written before a time. Gives the number removed of each kind."""
    removed = {"forecasts": 0, "models": 0}
    with store.read() as connection:
        streams = list(connection.scalars(select(model_versions.c.stream).distinct()))
    for stream in streams:
        removed["forecasts"] += _prune_forecasts(store, stream, before)
        with store.write(f"models {stream}") as connection:
            removed["models"] += connection.execute(
                _old_models(connection, stream, before)
            ).rowcount
            oldest = select(func.min(model_versions.c.version)).filter_by(stream=stream)
            gone = model_events.c.version < oldest.scalar_subquery()
            connection.execute(model_events.delete().filter_by(stream=stream).where(gone))
    # Each job's last success and failure stay: the schedule and the metrics go by them.
    newest = select(func.max(runs.c.id)).group_by(runs.c.stream, runs.c.job, runs.c.status)
    old_runs = runs.delete().where(runs.c.started_at < before, runs.c.id.not_in(newest))
    old_incidents = incidents.delete().where(incidents.c.resolved_at < before)
    with store.write(TURN) as connection:
        removed["runs"] = connection.execute(old_runs).rowcount
        removed["incidents"] = connection.execute(old_incidents).rowcount
    return removed


def _prune_forecasts(store: Store, stream: str, before: datetime) -> int:
    with store.read() as connection:
        current = forecasts.latest(connection, stream)
        query = select(forecast_issues.c.id).filter_by(stream=stream)
        old = set(connection.scalars(query.where(forecast_issues.c.issued_at < before)))
    old -= {current.id} if current else set()
    # One at a time, so that no writer waits long.
    for issue_id in sorted(old):
        with store.write(f"forecasts {stream}") as connection:
            forecasts.remove(connection, issue_id)
    return len(old)


def _old_models(connection: Connection, stream: str, before: datetime) -> Delete:
    live = models.live(connection, stream)
    # The newest keeps its number from being given out again.
    kept = [models.next_version(connection, stream) - 1, *([live.model.version] if live else [])]
    has_forecast = exists().where(
        forecast_issues.c.stream == stream,
        forecast_issues.c.model_version == model_versions.c.version,
    )
    return model_versions.delete().where(
        model_versions.c.stream == stream,
        model_versions.c.created_at < before,
        model_versions.c.version.not_in(kept),
        ~has_forecast,
    )
