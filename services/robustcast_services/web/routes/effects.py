"""What each covariate does to the forecast, and the error under stronger shifts."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from robustcast_services.planning.effects import Subject
from robustcast_services.web.service import Reply, Service, Text, not_found, require_series


class CovariateEffect(Reply):
    """What one unit more, between two usual values, adds to a period; or what a label adds."""

    covariate: str
    label: str | None
    from_value: float | None
    to_value: float | None
    effect: float | None
    lo_95: float | None
    hi_95: float | None
    at_once: float | None
    elasticity: float | None
    delay: int | None
    """The periods until it has half its effect."""
    invariant: bool | None
    icp: str | None


class CurvePoint(Reply):
    """A period's mean forecast, had the covariate long been held at a value or label."""

    covariate: str
    label: str | None
    value: float | None
    forecast: float
    lo_95: float | None
    hi_95: float | None


class Effects(Reply):
    model_version: int
    items: list[CovariateEffect]
    curves: list[CurvePoint]
    notes: list[str]


class StressRow(Reply):
    shift: float
    rmse: float
    gamma: float
    rmse_at_gamma: float
    tail_rmse: float
    past_shift: float | None
    plan_shift: float | None


class Stress(Reply):
    model_version: int
    items: list[StressRow]
    notes: list[str]


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["planning"])

    def live(stream: str, series: str | None) -> Subject:
        with service.store.read() as connection:
            require_series(connection, stream, series)
            subject = Subject.live(connection, service.stream(stream), series)
        if subject is None:
            raise not_found(f"{stream!r} has no model yet. Its first cycle will fit one.")
        return subject

    @router.get("/effects")
    async def show_effects(stream: str, request: Request, series: Text = None) -> Effects:
        """Each covariate's effect and curve in the live model: for a series, a total, or the sum
        of all."""
        service.stream(stream)

        def answer() -> Effects:
            subject = live(stream, series)
            found = subject.effects(series, summed=True)
            tables = {"items": found.frame.to_dicts(), "curves": found.curves.to_dicts()}
            return Effects.model_validate(
                {"model_version": subject.version, "notes": found.notes, **tables}
            )

        return await service.remembered(request, stream, answer)

    @router.get("/stress")
    async def show_stress(
        stream: str,
        request: Request,
        series: Text = None,
        shift: Annotated[list[float] | None, Query()] = None,
    ) -> Stress:
        """The stable model's error if the world shifted `shift` times as much as it has."""
        service.stream(stream)

        def answer() -> Stress:
            subject = live(stream, series)
            found = subject.stress(series, shift)
            rows = found.frame.to_dicts()
            return Stress.model_validate(
                {"model_version": subject.version, "items": rows, "notes": found.notes}
            )

        return await service.remembered(request, stream, answer)

    return router
