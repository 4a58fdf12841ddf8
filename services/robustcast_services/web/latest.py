"""Replies about the forecasts in force, kept ready to send."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from robustcast_services.store import forecasts
from robustcast_services.web.service import Service

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_TRUSTED_SECONDS = 0.25
_MOST_BYTES = 32 << 20


@dataclass
class _InForce:
    issue: int | None = None
    checked: float = -inf
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class _Replies:
    """An issue is never rewritten, so a reply holds until another issue is in force.

    Another process may publish one, so the store is asked, but at most four times a second.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._in_force = {name: _InForce() for name in service.config.streams}
        self._bodies: dict[tuple[int, bytes], bytes] = {}
        self._size = 0

    async def answer(self, request: Request, handler: Handler) -> Response:
        issue = await self._issue(self._service.stream(request.path_params["stream"]).name)
        if issue is None:
            return await handler(request)
        query = request.scope["query_string"]
        if (body := self._bodies.get((issue, query))) is None:
            response = await handler(request)
            if "content-disposition" in response.headers:
                return response
            body = bytes(response.body)
            if self._size > _MOST_BYTES:
                self._bodies, self._size = {}, 0
            self._bodies[issue, query] = body
            self._size += len(query) + len(body)
        return Response(body, media_type="application/json")

    async def _issue(self, stream: str) -> int | None:
        known = self._in_force[stream]
        async with known.turn:
            if monotonic() - known.checked > _TRUSTED_SECONDS:
                known.issue = await run_in_threadpool(self._ask_store, stream)
                known.checked = monotonic()
            return known.issue

    def _ask_store(self, stream: str) -> int | None:
        with self._service.store.read() as connection:
            issue = forecasts.latest(connection, stream)
        return None if issue is None else issue.id


def remembering_route(service: Service) -> type[APIRoute]:
    """A kind of route that repeats its replies without even parsing the query again."""
    replies = _Replies(service)

    class RememberingRoute(APIRoute):
        def get_route_handler(self) -> Handler:
            handler = super().get_route_handler()
            return partial(replies.answer, handler=handler)

    return RememberingRoute
