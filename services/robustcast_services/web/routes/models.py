"""Model versions and the history of runs."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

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
    explanation: dict[str, Any]


class Rollback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int | None = Field(default=None, ge=1, lt=2**31, strict=True)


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


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["models and runs"], max_body_size=SMALL_BODY)

    def standing(model: models.ModelVersion) -> ModelVersion:
        with service.store.read() as connection:
            return ModelVersion(**models.with_standing(connection, model.stream, [model])[0])

    @router.post("/streams/{stream}/rollback")
    def roll_back_model(stream: str, body: Rollback | None = None) -> ModelVersion:
        """Pin a version, by default the one that was live before, and forecast from it at once."""
        version = body.version if body else None
        return standing(
            roll_back(service.store, service.stream(stream), version, datetime.now(UTC))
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
            return ExplainedModel(**fields, explanation=models.explanation(connection, model))

    @router.get("/runs")
    def list_runs(stream: Text = None, limit: Limit = 100, offset: Offset = 0) -> Page[Run]:
        """The jobs that have run, newest first."""
        name = None if stream is None else service.stream(stream).name
        with service.store.read() as connection:
            found = runs.history(connection, name, limit=limit + 1, offset=offset)
        return Page[Run].of(found, limit, offset)

    return router
