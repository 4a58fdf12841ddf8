"""What the routes share: the store, the configuration, and the types of their parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Generic, Self, TypeVar

from fastapi import HTTPException, Path, Query
from pydantic import BaseModel, ConfigDict, WithJsonSchema
from sqlalchemy import Connection

from robustcast.tables.table import SERIES
from robustcast_services.config import Config, StreamConfig
from robustcast_services.store import observations
from robustcast_services.store.database import Store

MAX_PAGE = 10_000
SMALL_BODY = 4096
"""The most bytes in the body of a request that holds no table."""
_MAX_INTEGER = 2**31 - 1

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items to return.")]
Offset = Annotated[int, Query(ge=0, le=_MAX_INTEGER, description="The items to skip.")]
Number = Annotated[int, Path(ge=1, le=_MAX_INTEGER)]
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

    def stream(self, name: str) -> StreamConfig:
        if name not in self.config.streams:
            raise not_found(f"There is no stream {name!r}. GET /api/streams lists them.")
        return self.config.streams[name]


def require_series(connection: Connection, stream: str, series: str) -> None:
    if series not in observations.list_series(connection, stream)[SERIES]:
        raise not_found(f"{stream!r} has no series {series!r}.")


def not_found(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.NOT_FOUND, message)
