"""The HTTP API, the metrics and the dashboard, as one ASGI application."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select

from robustcast_services.config import Config
from robustcast_services.store.database import Store
from robustcast_services.web import metrics
from robustcast_services.web.errors import Problem, add_error_handlers
from robustcast_services.web.guard import Guard, is_public
from robustcast_services.web.routes import (
    effects,
    explain,
    forecasts,
    incidents,
    models,
    monitoring,
    observations,
    overrides,
    streams,
    what_if,
)
from robustcast_services.web.service import Service

_STATIC = Path(__file__).with_name("static")
_AREAS = (
    forecasts,
    what_if,
    overrides,
    effects,
    explain,
    streams,
    observations,
    monitoring,
    incidents,
    models,
)


def create_app(store: Store, config: Config) -> FastAPI:
    """Raises InputError if `config.web` would open the service to the network with no token."""
    app = FastAPI(
        title="robustcast",
        version=version("robustcast"),
        # The stock reference pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    )
    tokens = config.web.tokens()
    app.add_middleware(Guard, tokens=tokens)
    add_error_handlers(app)
    service = Service(store, config)
    for area in _AREAS:
        app.include_router(area.routes(service), prefix="/api")

    @app.get("/healthz", tags=["service"])
    def health() -> dict[str, str]:
        """Whether the service is up and can reach its store."""
        with store.read() as connection:
            connection.execute(select(1))
        return {"status": "ok"}

    @app.get("/metrics", tags=["service"], response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """The service's figures, for Prometheus."""
        return Response(metrics.render(store, config), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    def dashboard() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))
    if tokens.required:
        _declare_token(app.openapi())
    return app


def _declare_token(document: dict[str, Any]) -> None:
    """The guard checks tokens, not the routes, so FastAPI cannot know of them."""
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if is_public(path) else [{"token": []}]
