"""`robustcast serve`."""

from typing import Annotated

import typer

from robustcast_services.cli.service.common import ConfigOption
from robustcast_services.config_file import DEFAULT_PATH
from robustcast_services.roles import Role


def serve(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 picks a free one.", show_default="8080")
    ] = None,
    role: Annotated[
        list[Role] | None,
        typer.Option(help="Run just this role. May be given more than once.", show_default="all"),
    ] = None,
    health_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            envvar="ROBUSTCAST_HEALTH_PORT",
            help="Where a process without the web role answers /healthz.",
        ),
    ] = None,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Run the schedule, and serve the dashboard, the API, /metrics and /healthz."""
    from robustcast_services import serving
    from robustcast_services.config import load_config
    from robustcast_services.logs import configure_logs
    from robustcast_services.store.database import Store

    config = load_config(config_path).listening_on(host, port)
    with Store(config.store) as store:
        configure_logs()
        serving.serve(store, config, set(role or Role), health_port=health_port)
