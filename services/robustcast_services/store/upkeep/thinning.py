"""Thin out forecasts and model versions that were replaced within hours.

Each is considered once, when it is no longer among the newest, and is then deleted or marked as
`kept`. What a release without thinning stored is marked so already. No clock is read, so a wrong
one deletes nothing.
"""

from datetime import timedelta
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Row, exists, select

from robustcast_services.store import forecasts, models
from robustcast_services.store.database import Store
from robustcast_services.store.forecasts import forecast_issues
from robustcast_services.store.models import model_events, model_versions

NEWEST_KEPT = 12
LONGEST_GAP = timedelta(hours=6)
_ISSUES_AT_ONCE = 100


def thin(store: Store, stream: str) -> None:
    with store.write(f"forecasts {stream}") as connection:
        _thin_forecasts(connection, stream)
    with store.write(f"models {stream}") as connection:
        _thin_models(connection, stream)


def _thin_forecasts(connection: Connection, stream: str) -> None:
    column = forecast_issues.c
    issues = select(column.id, column.origin, column.last_time, column.issued_at)
    issues = issues.filter_by(stream=stream, replay=False)
    waiting = issues.filter_by(kept=False).order_by(column.id).limit(_ISSUES_AT_ONCE + NEWEST_KEPT)
    undecided = connection.execute(waiting).all()
    if len(undecided) <= NEWEST_KEPT:
        return
    newest_kept = issues.filter_by(kept=True).order_by(column.id.desc()).limit(1)
    before = connection.execute(newest_kept).first()
    for issue, after in pairwise(undecided[: 1 - NEWEST_KEPT]):
        if before and _leaves_no_gap(before, after):
            forecasts.remove(connection, issue.id)
        else:
            connection.execute(forecast_issues.update().filter_by(id=issue.id).values(kept=True))
            before = issue


def _leaves_no_gap(before: Row[*tuple[Any, ...]], after: Row[*tuple[Any, ...]]) -> bool:
    """Whether two issues are close, by the clock and by origin, and cover every time between."""
    return bool(
        before.last_time
        and after.origin <= before.last_time
        and abs(after.origin - before.origin) <= LONGEST_GAP
        and abs(after.issued_at - before.issued_at) <= LONGEST_GAP
    )


def _thin_models(connection: Connection, stream: str) -> None:
    """A version stays if a forecast that stays was made by it, or if someone pinned it."""
    versions = select(model_versions.c.version).filter_by(stream=stream, kept=False)
    old = versions.order_by(model_versions.c.version.desc()).offset(NEWEST_KEPT)
    for version in connection.scalars(old).all():
        row = {"stream": stream, "version": version}
        issues = select(forecast_issues.c.kept).filter_by(stream=stream, model_version=version)
        issues_kept = set(connection.scalars(issues.distinct()))
        pin = select(model_events.c.id).filter_by(**row, action=models.PINNED)
        live = models.live(connection, stream)
        if True in issues_kept or connection.scalar(select(exists(pin))):
            connection.execute(model_versions.update().filter_by(**row).values(kept=True))
        elif not issues_kept and not (live and live.model.version == version):
            connection.execute(model_events.delete().filter_by(**row))
            connection.execute(model_versions.delete().filter_by(**row))
