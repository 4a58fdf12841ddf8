"""A process that serves until it is told to stop."""

import logging
import os
import signal
import socket
from collections.abc import Callable, Collection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import TYPE_CHECKING

from sqlalchemy import select

from robustcast._utils.errors import InputError
from robustcast_services.config import Config
from robustcast_services.roles import Role
from robustcast_services.store.database import Store

if TYPE_CHECKING:
    import uvicorn

_SECONDS_FOR_REQUESTS = 3
_SECONDS_FOR_JOBS = 5

_log = logging.getLogger(__name__)


def serve(
    store: Store,
    config: Config,
    roles: Collection[Role],
    on_listening: Callable[[str], object] = lambda url: None,
    health_port: int | None = None,
) -> None:
    """Run the roles until SIGTERM or SIGINT. `on_listening` is given the dashboard's address.

    Without the web role, `/healthz` alone is served on any `health_port`.
    """
    stop = Event()
    server = _web_server(store, config) if Role.WEB in roles else None
    listener = _listen(config.web.host, config.web.port) if server else None
    if health_port and not server:
        _serve_health(store, _listen(config.web.host, health_port))

    def ask_to_stop(*_: object) -> None:
        stop.set()
        if server:
            server.should_exit = True

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask_to_stop)
    scheduler = None
    if set(roles) != {Role.WEB}:
        from robustcast_services.scheduler import Scheduler

        scheduler = Scheduler(store, config, roles)
        scheduler.start()
    try:
        facts = {"roles": sorted(roles), "streams": list(config.streams)}
        if server and listener:
            host, port = listener.getsockname()[:2]
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
            _log.info("serving", extra=facts | {"url": url})
            on_listening(url)
            server.run([listener])
        else:
            _log.info("serving", extra=facts)
            stop.wait()
    finally:
        finished = scheduler is None or scheduler.stop(_SECONDS_FOR_JOBS)
        _log.info("stopped", extra={"jobs_finished": finished})
    if not finished:
        # A thread cannot be interrupted. Its transaction rolls back, and its slot stays due.
        os._exit(0)


def _web_server(store: Store, config: Config) -> "uvicorn.Server":
    import uvicorn

    from robustcast_services.web.app import create_app

    settings = uvicorn.Config(
        create_app(store, config),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_FOR_REQUESTS,
    )
    return uvicorn.Server(settings)


def _serve_health(store: Store, listener: socket.socket) -> None:
    class Health(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path != "/healthz":
                return self.send_error(404)
            try:
                with store.read() as connection:
                    connection.execute(select(1))
            except Exception:
                return self.send_error(503)
            self.send_response(200)
            return self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(listener.getsockname()[:2], Health, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    Thread(target=server.serve_forever, daemon=True).start()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another --host or --port."
        ) from None
    # asyncio sets this only on sockets that it made itself; without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
