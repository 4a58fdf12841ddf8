"""The refit job: learn what is new, store a model version, and decide whether it goes live."""

from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from robustcast._utils.packing import pack
from robustcast.tables.table import Table
from robustcast_services import cluster
from robustcast_services.config import StreamConfig
from robustcast_services.store import forecasts, models, runs
from robustcast_services.store.database import Store
from robustcast_services.store.models import Live, ModelVersion
from robustcast_services.trainer.view import Progress, View, take_view

if TYPE_CHECKING:
    from robustcast.forecasting.model import Model


def refit(
    store: Store,
    stream: StreamConfig,
    now: datetime,
    as_of: str | None,
    progress: Progress,
    scheduler: str | None,
) -> dict[str, Any]:
    """Gives the ledger's details. `version` is the model fitted to the data, live or not."""
    with store.read() as connection:
        view = take_view(connection, stream, as_of)
        if view is None:
            return {"skipped": "no target is known yet"}
        last = runs.latest(connection, stream.name, "refit", runs.SUCCEEDED)
        is_same = last and last.details.get("inputs") == _inputs(connection, view)
        # Its version may have been pruned since.
        if last and is_same and models.find(connection, stream.name, last.details["version"]):
            return last.details | {"blocks": 0, "relearnt_blocks": 0, "idle": True}
        # Only now, as most cycles find nothing new and the kernels are slow to import.
        from robustcast_services.trainer.learn import LearningPass

        learning = LearningPass(connection, view)
    with cluster.connected(scheduler) as executor:
        learning.run(store, now, progress, executor)
    model = learning.learner.model()
    state = pack(model)
    digest = sha256(view.recipe.encode() + state).hexdigest()
    with store.read() as connection:
        fault = _examine(connection, view, learning.table, model, digest)
    with store.write(f"models {stream.name}") as connection:
        version = _register(connection, view, model, state, digest, now)
        _decide(connection, view, version, fault, now)
        return {
            "version": version.version,
            "blocks": learning.blocks,
            "relearnt_blocks": learning.relearnt_blocks,
            "refused": fault,
            "inputs": _inputs(connection, view),
        }


def _inputs(connection: Connection, view: View) -> str:
    """All that a refit's outcome depends on."""
    live = models.live(connection, view.stream.name)
    standing = live and (live.model.version, live.pinned)
    return f"{view.recipe} {view.mark.sequence} {view.mark.as_of} {standing}"


def _is_replay(connection: Connection, view: View, cutoff: int, live: Live) -> bool:
    """Whether a model was fitted as of a time that the stream has already passed."""
    if view.as_of is None:
        return False
    live_cutoff = view.grid.period_of(live.model.cutoff)
    if cutoff < live_cutoff:
        return True
    current = forecasts.latest(connection, view.stream.name)
    if current is None:
        return False
    if cutoff == live_cutoff and current.knows_more(view.as_of):
        return True
    # Where refits are rarer than forecasts, a fit of the past may be newer than the live model.
    return current.is_ahead_of(view.grid.time(view.origin), view.as_of)


def _examine(
    connection: Connection, view: View, table: Table, model: "Model", digest: str
) -> str | None:
    from robustcast_services.trainer.promotion import objection

    live = models.live(connection, view.stream.name)
    if live is None or live.pinned or live.model.digest == digest:
        return None
    if _is_replay(connection, view, model.cutoff, live):
        return None
    return objection(connection, table, view.end, model, live.model)


def _register(
    connection: Connection, view: View, model: "Model", state: bytes, digest: str, now: datetime
) -> ModelVersion:
    name = view.stream.name
    if known := models.with_digest(connection, name, digest):
        return known
    version = ModelVersion(
        stream=name,
        version=models.next_version(connection, name),
        created_at=now,
        cutoff=view.grid.starts(model.cutoff if model.series else view.start).item(),
        timezone=view.grid.timezone,
        gamma=model.gamma,
        known=list(view.stream.columns.known),
        past=list(view.stream.columns.past),
        digest=digest,
    )
    models.add(connection, version, state, model.explain())
    return version


def _decide(
    connection: Connection, view: View, version: ModelVersion, fault: str | None, now: datetime
) -> None:
    live = models.live(connection, view.stream.name)
    if live is None:
        action, reason = models.PROMOTED, "The first model."
    elif live.model.version == version.version:
        return
    elif _is_replay(connection, view, view.grid.period_of(version.cutoff), live):
        action, reason = models.REPLAYED, "Fitted as of a time that the stream had passed."
    elif live.pinned:
        action, reason = models.HELD, f"Version {live.model.version} is pinned."
    elif fault:
        action, reason = models.REFUSED, fault
    else:
        action, reason = models.PROMOTED, f"Replaces version {live.model.version}."
    earlier = models.events(connection, version.stream, since_version=version.version)
    repeats = any((e.version, e.action) == (version.version, action) for e in earlier)
    if action == models.PROMOTED or not repeats:
        models.log(connection, version, action, reason, now)
