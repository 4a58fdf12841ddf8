"""The HTTP API, the metrics and the dashboard, as one ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select

from robustcast_services.config import Config
from robustcast_services.store.database import Store
from robustcast_services.web import forecasts, models
from robustcast_services.web.errors import Problem, add_error_handlers
from robustcast_services.web.guard import Guard
from robustcast_services.web.service import Service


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
    app.add_middleware(Guard, tokens=config.web.tokens())
    add_error_handlers(app)
    service = Service(store, config)
    for area in (forecasts, models):
        app.include_router(area.routes(service), prefix="/api")

    @app.get("/healthz", tags=["service"])
    def health() -> dict[str, str]:
        """Whether the service is up and can reach its store."""
        with store.read() as connection:
            connection.execute(select(1))
        return {"status": "ok"}

    @app.get("/metrics", tags=["service"], response_class=Response)
    def prometheus_metrics() -> Response:
        """The service's figures, for Prometheus."""
        from robustcast_services.web import metrics

        return Response(metrics.render(store, config), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
