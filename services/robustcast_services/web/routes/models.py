"""Model versions and the history of runs."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from robustcast._utils.packing import unpack_field
from robustcast_services.due import next_try
from robustcast_services.store import models, runs
from robustcast_services.trainer.publish import roll_back
from robustcast_services.web.service import (
    SMALL_BODY,
    Label,
    Limit,
    Number,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    not_found,
)


class ModelEvent(Reply):
    happened_at: datetime
    action: str
    reason: str


class ModelVersion(Reply):
    version: int
    created_at: datetime
    cutoff: Label
    """It has learnt only targets from before this time."""
    gamma: float
    live: bool
    pinned: bool
    events: list[ModelEvent]


class ExplainedModel(ModelVersion):
    horizon: int
    explanation: dict[str, Any]


class Rollback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int | None = Field(default=None, ge=1, lt=2**31, strict=True)
    wait: bool = Field(
        default=True, strict=True, description="If false, a running refit gives 423 and no change."
    )


class Failure(Reply):
    started_at: datetime
    error: str


class Run(Reply):
    id: int
    stream: str
    job: str
    slot: datetime
    status: str
    attempts: int
    started_at: datetime
    seconds: float
    error: str | None
    details: dict[str, Any]
    earlier_failures: list[Failure]
    """The slot's earlier attempts: the first for each cause."""


class ListedRun(Run):
    next_try: datetime | None
    """When a running scheduler tries again, if this is the job's newest run and it failed."""


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["models and runs"], max_body_size=SMALL_BODY)

    def standing(model: models.ModelVersion) -> ModelVersion:
        with service.store.read() as connection:
            return ModelVersion(**models.with_standing(connection, model.stream, [model])[0])

    @router.post("/streams/{stream}/rollback")
    def roll_back_model(stream: str, body: Rollback | None = None) -> ModelVersion:
        """Pin a version, by default the one that was live before, and forecast from it at once."""
        asked, settings = body or Rollback(), service.stream(stream)
        return standing(
            roll_back(service.store, settings, asked.version, datetime.now(UTC), wait=asked.wait)
        )

    @router.post("/streams/{stream}/release")
    def release_model(stream: str) -> ModelVersion:
        """End the pin, so that the next refit may go live."""
        with service.store.write(f"models {service.stream(stream).name}") as connection:
            released = models.release(connection, stream, datetime.now(UTC))
        return standing(released)

    @router.get("/streams/{stream}/models")
    def list_models(stream: str, limit: Limit = 100, offset: Offset = 0) -> Page[ModelVersion]:
        """Model versions, newest first, with why each was promoted, refused or pinned."""
        with service.store.read() as connection:
            name = service.stream(stream).name
            found = models.history(connection, name, limit=limit + 1, offset=offset)
            listed = models.with_standing(connection, name, found)
        return Page[ModelVersion].of(listed, limit, offset)

    @router.get("/streams/{stream}/models/{version}")
    def explain_model(stream: str, version: Number) -> ExplainedModel:
        """One version, with its weights and the trade-off behind its gamma."""
        with service.store.read() as connection:
            model = models.find(connection, service.stream(stream).name, version)
            if model is None:
                raise not_found(f"{stream!r} has no model version {version}.")
            [fields] = models.with_standing(connection, stream, [model])
            horizon = unpack_field(int, models.state(connection, model), "horizon")
            explanation = models.explanation(connection, model)
        return ExplainedModel(**fields, horizon=horizon, explanation=explanation)

    @router.get("/runs")
    def list_runs(
        stream: Text = None, failed: bool = False, limit: Limit = 100, offset: Offset = 0
    ) -> Page[ListedRun]:
        """The jobs that have run, newest first. `failed` keeps those with a failed attempt."""
        name, now = None if stream is None else service.stream(stream).name, datetime.now(UTC)
        listed = []
        with service.store.read() as connection:
            found = runs.history(connection, name, failed=failed, limit=limit + 1, offset=offset)
            for run in found:
                settings = service.config.streams.get(run.stream)
                again = settings and next_try(connection, settings, run, now)
                listed.append(vars(run) | {"next_try": again})
        return Page[ListedRun].of(listed, limit, offset)

    return router
