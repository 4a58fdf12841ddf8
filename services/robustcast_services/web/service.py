"""What the routes share: the store, the configuration, and the types of their parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any, Generic, Self, TypeVar, cast

import polars as pl
from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Path, Query, Request
from pydantic import BaseModel, ConfigDict, WithJsonSchema
from sqlalchemy import Connection

from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.tables.table import SERIES
from robustcast_services.config import Config, StreamConfig
from robustcast_services.planning.memo import Memo
from robustcast_services.store import forecasts, models, observations
from robustcast_services.store.database import Store
from robustcast_services.store.monitoring import incidents

MAX_PAGE = 10_000
SMALL_BODY = 4096
"""The most bytes in the body of a request that holds no table."""
MAX_INTEGER = 2**31 - 1
_WORK_AT_ONCE = 3
_REPLIES_KEPT = 64

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items to return.")]
Offset = Annotated[int, Query(ge=0, le=MAX_INTEGER, description="The items to skip.")]
Number = Annotated[int, Path(ge=1, le=MAX_INTEGER)]
# PostgreSQL refuses text that holds a NUL.
NO_NUL = r"^[^\x00]*$"
Text = Annotated[str | None, Query(pattern=NO_NUL)]
Label = Annotated[
    datetime,
    WithJsonSchema(
        {"type": "string", "description": "ISO 8601, with an offset only if the data has a zone."}
    ),
]

Item = TypeVar("Item")


class Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Page(Reply, Generic[Item]):
    items: list[Item]
    next: int | None
    """The `offset` of the next page, or null on the last."""

    @classmethod
    def of(cls, found: Sequence[object], limit: int, offset: int, **more: object) -> Self:
        """The page from a query that asked for `limit + 1` items, to see if more follow."""
        following = offset + limit if len(found) > limit else None
        return cls.model_validate({"items": found[:limit], "next": following, **more})


@dataclass(frozen=True)
class Service:
    store: Store
    config: Config
    _turns: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(_WORK_AT_ONCE))
    _replies: Memo[Any] = field(default_factory=lambda: Memo(_REPLIES_KEPT))

    def stream(self, name: str) -> StreamConfig:
        if name not in self.config.streams:
            raise not_found(f"There is no stream {name!r}. GET /api/streams lists them.")
        return self.config.streams[name]

    async def in_turn(self, work: Callable[[], Item]) -> Item:
        """For work that runs the model. Little of it runs at once, so that readers get threads."""
        return await to_thread.run_sync(work, limiter=self._turns)

    async def remembered(self, request: Request, stream: str, work: Callable[[], Item]) -> Item:
        """As `in_turn`, but keeps a reply until the stream's data, forecasts or incidents change.

        So a dashboard that refreshes itself costs nothing.
        """

        def key() -> tuple[Any, ...]:
            with self.store.read() as connection:
                live = models.live(connection, stream)
                state = observations.mark(connection, stream), forecasts.tally(connection, stream)
                opened = incidents.count(connection, stream, resolved=False)
            version = live and live.model.version
            return request.scope["path"], request.url.query, state, opened, version

        asked = await to_thread.run_sync(key)
        if (reply := self._replies.ready(asked)) is None:
            reply = await self.in_turn(lambda: self._replies.get(asked, work))
        return cast(Item, reply)


def require_series(connection: Connection, stream: str, series: str | None) -> Hierarchy:
    """Refuse a name that is no series and no total. Gives the hierarchy in force."""
    hierarchy = forecasts.hierarchy(connection, forecasts.latest(connection, stream))
    if series is None or series in hierarchy.totals:
        return hierarchy
    if series not in observations.list_series(connection, stream)[SERIES]:
        raise not_found(f"{stream!r} has no series {series!r}.")
    return hierarchy


def require_issue(connection: Connection, stream: str, number: int) -> forecasts.Issue:
    if (issue := forecasts.find(connection, stream, number)) is None:
        raise not_found(f"{stream!r} has no forecast {number}.")
    return issue


def has_words(column: str, search: str | None) -> pl.Expr:
    """Whether a name holds each word of a search, in any case."""
    names, words = pl.col(column).str.to_lowercase(), (search or "").lower().split()
    return pl.all_horizontal(True, *(names.str.contains(word, literal=True) for word in words))


def not_found(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.NOT_FOUND, message)
