"""Why a forecast is what it is, why it moved, and how good the forecasts have been."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from robustcast_services.planning import explain, scores
from robustcast_services.store import forecasts
from robustcast_services.web.routes.forecasts import Issue
from robustcast_services.web.service import (
    MAX_INTEGER,
    Label,
    Number,
    Reply,
    Service,
    Text,
    not_found,
    require_issue,
    require_series,
)

Figure = Literal[
    "total_error", "wape", "bias", "mase", "rmse", "pinball", "coverage_80", "coverage_95", "rows"
]


class Parts(Reply):
    """`before` and the five parts add up to `after`."""

    before: float
    after: float
    change: float
    new_observations: float
    revisions: float
    covariates: float
    refit: float
    unexplained: float
    """Zero, unless the store no longer gives exactly what was issued."""


class PeriodParts(Parts):
    time: Label


class SeriesParts(Parts):
    series: str


class Change(Reply):
    """Means, over the series in question and the periods that both forecasts have."""

    before: Issue
    after: Issue
    series_count: int
    total: Parts
    reasons: dict[str, str]
    """What lies behind each part, in words."""
    items: list[PeriodParts]
    by_series: list[SeriesParts]
    """The 10 that moved most, where several are in question."""
    notes: list[str]


class Shares(Reply):
    """`history` and the covariates' `shares` add up to the mean, `forecast`."""

    forecast: float
    history: float
    shares: dict[str, float]


class PeriodShares(Shares):
    time: Label


class Weight(Reply):
    candidate: str
    meaning: str
    weight: float


class MakeUp(Reply):
    issue: Issue
    total: Shares
    items: list[PeriodShares]
    weights: list[Weight]
    """As they count in this forecast, so a method that abstains has none."""
    not_invariant: list[str]
    """The covariates whose effect has changed lately."""
    safeguards: list[str]
    """In words: any robust fit, invariant fit or cold start with weight, and breaks followed."""
    notes: list[str]


class Score(Reply):
    """Absolute errors are the median's; `rmse` and `bias` are the mean's."""

    forecast: str
    """Whose: `robustcast`, a naive forecast, or the column of an external one."""
    rows: int
    mase: float | None
    wape: float | None
    """This, `bias`, the coverages and the width are per cent."""
    bias: float | None
    mae: float | None
    total_error: float | None
    """The sum of the absolute errors."""
    rmse: float | None
    pinball: float | None
    coverage_80: float | None
    coverage_95: float | None
    width_80: float | None


class GroupScore(Score):
    group: int | float | str | Label | None


class Overridden(Reply):
    rows: int
    """The scored values that overrides changed."""
    error: float
    """The sum of their absolute errors as issued, and then as the model had them."""
    model_error: float


class Scorecard(Reply):
    """With nothing to score yet, it has no `items`."""

    items: list[Score]
    by: list[GroupScore]
    """For at most 100 of the `groups`: the first in the order asked for."""
    groups: int
    verdict: str | None
    since: Label | None
    """The first and the last period scored."""
    until: Label | None
    series_count: int
    issues: int
    """The forecasts scored: one for each origin, spaced out where they hold very many rows."""
    issues_in_window: int
    replays: int
    """Those scored that were made afterwards, as by a backfill."""
    cumulative: bool
    overrides: Overridden | None


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["planning"])

    @router.get("/forecasts/{issue}/change")
    async def show_change(
        stream: str,
        issue: Number,
        request: Request,
        against: Annotated[int | None, Query(ge=1, le=MAX_INTEGER)] = None,
        series: Text = None,
    ) -> Change:
        """The change from the forecast before, or from the forecast `against`, by its causes.

        With no `series` it is that of the sum of all.
        """
        settings = service.stream(stream)

        def answer() -> Change:
            with service.store.read() as connection:
                one = require_issue(connection, stream, issue)
                require_series(connection, stream, series)
                other = (
                    require_issue(connection, stream, against)
                    if against
                    else forecasts.previous(connection, one)
                )
            if other is None:
                raise not_found(f"No forecast from before number {issue} is kept.")
            return Change.model_validate(
                explain.change(service.store, settings, one, other, series)
            )

        return await service.remembered(request, stream, answer)

    @router.get("/forecasts/{issue}/make-up")
    async def show_make_up(
        stream: str, issue: Number, request: Request, series: Text = None
    ) -> MakeUp:
        """The covariates' shares of a forecast, and its candidates' weights."""
        settings = service.stream(stream)

        def answer() -> MakeUp:
            with service.store.read() as connection:
                found = require_issue(connection, stream, issue)
                require_series(connection, stream, series)
            return MakeUp.model_validate(explain.make_up(service.store, settings, found, series))

        return await service.remembered(request, stream, answer)

    @router.get("/scorecard")
    async def show_scorecard(
        stream: str,
        request: Request,
        series: Text = None,
        periods: Annotated[int | None, Query(ge=1, le=100_000)] = None,
        since: Text = None,
        until: Text = None,
        by: Text = None,
        sort: Figure | None = None,
        descending: bool = True,
    ) -> Scorecard:
        """The forecasts issued in the last `periods`, beside naive and external forecasts.

        The default is four horizons, and at least 28 periods. With `since` or `until` it scores
        the forecasts of those times instead. `by` splits it, as in a backtest, and `sort` orders
        the groups by the size of a figure; series come by `total_error` unless it does.
        """
        settings = service.stream(stream)
        window = scores.Window(periods or max(4 * settings.horizon, 28), since, until)

        def answer() -> Scorecard:
            with service.store.read() as connection:
                require_series(connection, stream, series)
                card = scores.score(connection, settings, series, window, by, sort, descending)
            return Scorecard.model_validate(card)

        return await service.remembered(request, stream, answer)

    return router
