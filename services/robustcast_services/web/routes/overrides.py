"""A planner's own numbers in place of the model's."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from robustcast.tables.read import Upload
from robustcast_services.planning.overrides import Planner
from robustcast_services.store import forecasts, overrides
from robustcast_services.web.service import (
    NO_NUL,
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
from robustcast_services.web.uploads import TABLE_BODY, read_upload

_ANYONE = "the API"


class Override(Reply):
    id: int
    series: str | None
    """A series or a total. Null: each series."""
    since: Label
    until: Label
    how: Literal["set", "scale"]
    value: float
    who: str
    why: str | None
    made_at: datetime
    withdrawn_at: datetime | None
    withdrawn_by: str | None


class Signed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    who: str = Field(default=_ANYONE, min_length=1)
    wait: bool = True
    """For a running refit or forecast. Otherwise that gives 423, and changes nothing."""


class NewOverride(Signed):
    """Give `value` or `scale`."""

    series: str | None = Field(default=None, pattern=NO_NUL)
    since: str
    until: str | None = None
    """By default, the end of the period, day or month that `since` names."""
    value: float | None = None
    """The mean of each period."""
    scale: float | None = None
    why: str | None = None


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["planning"])
    small = APIRouter(max_body_size=SMALL_BODY)

    def planner(stream: str, signed: Signed) -> Planner:
        now = datetime.now(UTC)
        return Planner(service.store, service.stream(stream), signed.who, now, signed.wait)

    @router.get("/overrides")
    def list_overrides(
        stream: str,
        series: Text = None,
        in_force: Annotated[bool, Query(description="Leave out the past and withdrawn.")] = False,
        limit: Limit = 100,
        offset: Offset = 0,
    ) -> Page[Override]:
        """The newest first. With `series`, those that can change that series or total."""
        with service.store.read() as connection:
            current = forecasts.latest(connection, service.stream(stream).name)
            hierarchy = forecasts.hierarchy(connection, current)
            if in_force and current:
                found = overrides.in_force(connection, stream, current.origin)
            else:
                found = overrides.history(connection, stream)
        if series is not None:
            members = hierarchy.members(series)
            related = {None, *members, *(total for m in members for total in hierarchy.above(m))}
            found = [each for each in found if each.series in related]
        return Page[Override].of(found[::-1][offset:], limit, offset)

    @small.post("/overrides")
    def add_override(stream: str, new: NewOverride) -> Override:
        """Set or scale the forecast of a series, a total or each series, and issue it at once."""
        given = new.series, new.since, new.until, new.value, new.scale
        [made] = planner(stream, new).add(lambda scope: [scope.entry(*given)], new.why)
        return Override.model_validate(made)

    @router.post("/overrides/table", openapi_extra=TABLE_BODY)
    async def add_overrides(
        stream: str, request: Request, who: Text = None, why: Text = None
    ) -> Page[Override]:
        """The same for each row of a table, as `--override` takes it: all of them, or none."""
        someone, body = planner(stream, Signed(who=who or _ANYONE)), await read_upload(request)
        made = await service.in_turn(
            lambda: someone.add(lambda scope: scope.read(Upload("The table", body)), why)
        )
        return Page[Override].of(made, len(made), 0)

    @small.post("/overrides/{number}/withdraw")
    def withdraw_override(stream: str, number: Number, signed: Signed | None = None) -> Override:
        """End an override, and issue the forecast without it. It stays on record."""
        with service.store.read() as connection:
            if overrides.find(connection, service.stream(stream).name, number) is None:
                raise not_found(f"{stream!r} has no override {number}.")
        return Override.model_validate(planner(stream, signed or Signed()).withdraw(number))

    router.include_router(small)
    return router
