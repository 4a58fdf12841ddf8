"""Backtests of forecasts that have no recent targets: of unseen series, and from a frozen fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.hierarchy import BOTTOM
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.evaluation.summary import UNANCHORED
from robustcast.forecasting.publish import publish
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.outputs import Outputs
from robustcast.tables.table import SERIES, TARGET, Table

_MOST_FOLDS = 12
_NEGLIGIBLE = 0.02


def folds(observations: Observations) -> list[tuple[str, ...]]:
    """The series to hold out: one by one, or in twelve groups if there are more."""
    members = {*observations.series} - {*observations.hierarchy.totals}
    names = observations.by_content(members, observations.first, observations.require_end())
    if len(names) < 2:
        raise InputError("--unseen learns from other series, and there is only one. Try --freeze.")
    return [names[k::_MOST_FOLDS] for k in range(min(len(names), _MOST_FOLDS))]


def without(table: Table, series: tuple[str, ...], since: int | None) -> Table:
    """The table without the targets of some series, nor any from a period on."""
    hidden = pl.col(SERIES).is_in(series)
    if since is not None:
        hidden |= pl.Series(table.periods() >= since)
    return replace(table, frame=table.frame.with_columns(pl.when(~hidden).then(TARGET)))


def together(
    parts: list[list[Distribution]], unseen: Observations | None, settings: ModelSettings
) -> Iterator[Distribution]:
    """The folds' forecasts. If they are of `unseen` series, any totals are added."""
    if not unseen or not unseen.hierarchy.totals:
        yield from (each for fold in parts for each in fold if each.series)
        return
    names = [sorted({name for each in fold for name in each.series}) for fold in parts]
    whole = [
        Distribution.end_to_end([each.including(own).of(own) for each in fold])
        for fold, own in zip(parts, names, strict=True)
    ]
    issued = publish([Outputs(each) for each in whole], unseen, settings).issued
    assert issued is not None
    yield issued


def risks(scored: pl.DataFrame, observations: Observations, *, unseen: bool) -> dict[str, Any]:
    """The mean squared error by environment, beside that at gamma = 1, ready for JSON.

    An environment is an `unseen` series, or else a month or, for slow data, a year.
    """
    grid = observations.table.grid
    rows = scored.filter(level=BOTTOM) if "level" in scored.columns else scored
    kind = "series" if unseen else "month" if Rhythm(grid).has_weekdays else "year"
    key = (
        pl.col("series")
        if unseen
        else pl.col("time").dt.strftime("%Y-%m" if kind == "month" else "%Y")
    )
    plain = UNANCHORED if UNANCHORED in rows.columns else "mean"
    squares = {"mse": "mean", "unanchored_mse": plain}
    table = rows.group_by(environment=key).agg(
        rows=pl.len(),
        **{k: (pl.col(name) - pl.col("actual")).pow(2).mean() for k, name in squares.items()},
    )
    # A stub of a month would be the worst or the best by chance.
    table = table.filter(pl.col("rows") >= pl.col("rows").median() / 4).sort("environment")
    ours, theirs = ({"mean": table[name].mean(), "worst": table[name].max()} for name in squares)
    return {"environment": kind, **ours, "unanchored": theirs, "environments": table.to_dicts()}


def shift_verdict(shift: dict[str, Any]) -> str:
    """One sentence on the result of `risks`, against gamma = 1."""
    plain, kind = shift["unanchored"], shift["environment"]
    worst, mean = (
        shift[name] / plain[name] - 1 if plain[name] else 0 for name in ("worst", "mean")
    )
    finding = (
        "helped" if worst < -_NEGLIGIBLE else "hurt" if worst > _NEGLIGIBLE else "bought little"
    )
    return (
        f"Anchoring {finding} here: against gamma = 1, the mean "
        f"squared error is {worst:+z.0%} in the worst {kind} and {mean:+z.0%} on average."
    )
