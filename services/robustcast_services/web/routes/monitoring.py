"""Conditional risk, evidence against invariance, and ICP results."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Query
from sqlalchemy import select

from robustcast_services.store.monitoring import risk
from robustcast_services.web.service import (
    Label,
    Limit,
    Offset,
    Page,
    Reply,
    Service,
    Text,
    require_series,
)

_MOST_BLOCKS = 1000


class BlockRisk(Reply):
    """Risks are mean squared errors of the last forecast that was issued for each row.

    They follow targets that are corrected or withdrawn within 90 blocks.
    """

    time: Label
    row_count: int
    risk: float | None
    q50: float | None
    """Rolling quantiles of block risk."""
    q90: float | None
    q95: float | None
    q99: float | None
    coverage_80: float | None
    coverage_95: float | None
    shift: float | None
    """The strength of the present shift, to be read beside `gamma`."""
    gamma: float | None
    inside_80: float | None
    """The share of this block's rows inside the band. Coverage is that of the last 90 blocks."""
    inside_95: float | None
    informed_risk: float | None
    """The risk had the known covariates been planned as they were later observed."""
    replayed_rows: int | None
    """The rows from before the stream went live, for which a replay stands in. Null in the
    figures of releases up to 0.2.0, which were all of replays."""
    replayed_blocks: int | None
    """The replayed blocks that the quantiles rest on, until there are 12 issued ones."""


class BlockEvidence(Reply):
    time: Label
    evidence: float | None
    """1 is the threshold for an alarm."""
    series: str | None
    """Where it is strongest. Null: in all series together."""


class VariableEvidence(Reply):
    variable: str | None
    """Null stands for the level of the target."""
    blocks: list[BlockEvidence]


class Invariance(Reply):
    """Invariant causal prediction on the rolling moments."""

    time: Label
    incident_id: int | None
    """The incident that called for it, or null for a routine one."""
    environments: list[str]
    variables: list[str]
    rejected: bool
    causes: list[str]
    accepted_sets: list[list[str]]
    p_values: dict[str, float]
    intervals: dict[str, tuple[float | None, float | None]]
    """Effects in the target's units per unit of the variable. Null is unbounded."""
    summary: str
    window: str = ""
    """The time that it describes, in words. Empty in results of releases up to 0.2.0."""


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/streams/{stream}", tags=["monitoring"])

    @router.get("/risk")
    def list_risk(
        stream: str, series: Text = None, limit: Limit = 100, offset: Offset = 0
    ) -> Page[BlockRisk]:
        """The risk of the stream, or of one series, newest block first."""
        with service.store.read() as connection:
            name = service.stream(stream).name
            if series is not None:
                require_series(connection, name, series)
            found = risk.blocks(connection, name, series=series, limit=limit + 1, offset=offset)
        return Page[BlockRisk].of(found.reverse().to_dicts(), limit, offset)

    @router.get("/evidence")
    def list_evidence(
        stream: str,
        blocks: Annotated[int, Query(ge=1, le=_MOST_BLOCKS)] = 100,
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Page[VariableEvidence]:
        """Evidence against invariance in the newest `blocks`, strongest variable first."""
        name, time = service.stream(stream).name, risk.invariance_evidence.c.time
        first = select(time).filter_by(stream=name).distinct().order_by(time.desc())
        first = first.offset(blocks - 1)
        with service.store.read() as connection:
            cells = risk.evidence(connection, name, since=connection.scalar(first.limit(1)))
        found = (
            cells.group_by("variable")
            .agg(blocks=pl.struct("time", "evidence", "series"), peak=pl.max("evidence"))
            .sort("peak", "variable", descending=[True, False], nulls_last=True)
            .slice(offset, limit + 1)
        )
        return Page[VariableEvidence].of(found.to_dicts(), limit, offset)

    @router.get("/invariance")
    def list_invariance(stream: str, limit: Limit = 20, offset: Offset = 0) -> Page[Invariance]:
        """ICP results, newest first."""
        with service.store.read() as connection:
            name = service.stream(stream).name
            found = risk.icp_history(connection, name, limit=limit + 1, offset=offset)
        return Page[Invariance].of([vars(icp) | icp.result for icp in found], limit, offset)

    return router
