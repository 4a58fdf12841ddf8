"""Backtests of forecasts that have no recent targets: of unseen series, and from a frozen fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Integers
from robustcast._utils.errors import InputError
from robustcast._utils.tasks import one_blas_thread
from robustcast.forecasting.cold_start.blending import cutoff_for, donors_at
from robustcast.forecasting.cold_start.model import ColdForecast, Task, forecast
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.output import long_frame
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.table import TARGET

_MOST_FOLDS = 12
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Shifted:
    forecasts: list[Distribution]
    by_gamma: pl.DataFrame
    """`series`, `origin` and `time`, the mean as `chosen`, and that at each gamma."""
    explanation: dict[str, Any]


def forecast_shifted(
    observations: Observations,
    origins: Integers,
    horizon: int,
    settings: ModelSettings,
    progress: Callable[[float], None],
    *,
    unseen: bool,
    freeze: bool,
) -> Shifted:
    """Cold-start forecasts of `horizon` steps from each origin, with some targets withheld.

    With `unseen`, series are held out one by one, or in twelve groups if there are more. Where the
    target has a delay, the distributions start that much before each origin.
    """
    delay = settings.delays.get(observations.table.columns.target, 0)
    origins, horizon = origins - delay, horizon + delay
    names = tuple(name for name in observations.series if name not in observations.hierarchy.totals)
    if unseen and len(names) < 2:
        raise InputError("--unseen learns from other series, and there is only one. Try --freeze.")
    folds = (
        [names[k::_MOST_FOLDS] for k in range(min(len(names), _MOST_FOLDS))] if unseen else [names]
    )
    cutoffs = np.array(
        [origins[0] if freeze else cutoff_for(observations, o) for o in origins.tolist()]
    )
    runs: list[list[ColdForecast]] = []
    for cutoff in np.unique(cutoffs).tolist():
        donors, some = donors_at(observations, cutoff, settings), origins[cutoffs == cutoff]
        runs.append([])
        for done, fold in enumerate(folds):
            progress(
                float(np.mean(cutoffs < cutoff) + np.mean(cutoffs == cutoff) * done / len(folds))
            )
            hidden = fold if unseen else ()
            others = tuple(name for name in donors if name not in hidden)
            task = Task(
                fold, others, cutoff, some, horizon, not unseen, hidden=hidden, frozen=freeze
            )
            with one_blas_thread(), np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                made = forecast(observations, task, settings) if others else None
            runs[-1] += [made] if made else []
    if not (runs := [run for run in runs if run]):
        raise InputError(
            "There are too few targets before --start to learn from. Give a later one."
        )
    frames = [
        long_frame(
            replace(made.distribution, origins=made.distribution.origins + delay),
            {"chosen": made.distribution.mean} | {f"{g:g}": m for g, m in made.by_gamma.items()},
        )
        for run in runs
        for made in run
    ]
    forecasts = [Distribution.side_by_side([made.distribution for made in run]) for run in runs]
    explanation = {
        "gamma_curve": [],
        "weights": {},
        "not_invariant": [],
        "breaks": [],
        "blocks_scored": 0,
    }
    return Shifted(forecasts, pl.concat(frames), runs[-1][-1].explanation | explanation)


def risks(
    shifted: Shifted, observations: Observations, scored: pl.DataFrame, *, unseen: bool
) -> dict[str, Any]:
    """The mean squared error of each period's forecast, by environment and gamma, ready for JSON.

    An environment is an `unseen` series, or else a month or, for slow data, a year.
    """
    keys, grid = ["series", "origin", "time"], observations.table.grid
    rows = shifted.by_gamma.join(scored.select(keys), keys, "semi")
    rows = rows.join(
        observations.table.frame.select(series=pl.nth(0), time=pl.nth(1), actual=TARGET),
        ["series", "time"],
    )
    kind = "series" if unseen else "month" if Rhythm(grid).has_weekdays else "year"
    key = (
        pl.col("series")
        if unseen
        else pl.col("time").dt.strftime("%Y-%m" if kind == "month" else "%Y")
    )
    variants = shifted.by_gamma.columns[4:]
    table = rows.group_by(environment=key).agg(
        pl.len().alias("rows"), (pl.col(variants) - pl.col("actual")).pow(2).mean()
    )
    # A stub of a month would be the worst or the best by chance.
    table = table.filter(pl.col("rows") >= pl.col("rows").median() / 4).sort("environment")
    figures = {name: {"mean": table[name].mean(), "worst": table[name].max()} for name in variants}
    return {
        "environment": kind,
        **figures["chosen"],
        "unanchored": figures["1"],
        "environments": table.select(
            "environment", "rows", mse="chosen", unanchored_mse="1"
        ).to_dicts(),
        "gamma_curve": [{"gamma": float(name), **figures[name]} for name in variants[1:]],
    }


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
        f"Choosing for the shift {finding} here: against gamma = 1 with every covariate, the mean "
        f"squared error is {worst:+z.0%} in the worst {kind} and {mean:+z.0%} on average."
    )
