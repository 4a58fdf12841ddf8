"""What a backtest showed, beside its baselines on the same rows."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.grid import Grid
from robustcast.tables.io.formats import from_frame
from robustcast.tables.io.raw import LINE, Wanted
from robustcast.tables.table import Table

BASELINES = {
    "unanchored": "at gamma = 1",
    "seasonal_naive": "seasonal naive",
    "last_value": "last value",
}
METHODS = {"forecast": "robustcast", **BASELINES}
"""Columns of a backtest's forecasts, and what people call them."""
LEVELS = (80, 95)
FRAMES = ("forecasts", "by_step", "by_series", "blocks")

_QUANTILES = (0.5, 0.9, 0.95, 0.99)
_FEWEST_SPANS, _MOST_SPANS, _RESAMPLES, _RANKS = 8, 50, 400, 2048
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Accuracy:
    mae: float
    rmse: float
    bias: float
    """The mean of actual minus forecast."""
    block_risk: dict[float, float]
    """Quantiles of the mean squared error of a block: a series-day, or one slower period."""


@dataclass(frozen=True)
class Backtest(Accuracy):
    """The forecasts' accuracy. Frames are polars, or pandas where the data was."""

    coverage: dict[int, float]
    """The share of actuals inside the 80% and the 95% interval."""
    baselines: dict[str, Accuracy]
    verdict: str
    """What anchoring bought."""
    forecasts: Any
    """The forecast table with `actual`, and a column for each baseline."""
    by_step: Any
    by_series: Any
    blocks: Any
    """Each block's risk: `series`, `time`, `forecast` and a column for each baseline."""
    target: str
    grid: Grid
    horizon: int
    start: datetime
    model: dict[str, Any]
    """How the last model explains itself."""
    notes: tuple[str, ...]
    alerts: tuple[dict[str, Any], ...] | None = None
    """None unless a monitor watched."""

    @property
    def block(self) -> str:
        """What a block is here, in words."""
        span = "day" if Rhythm(self.grid).intraday else "period"
        return f"one {span}" + (" of one series" if len(self.by_series) > 1 else "")

    def in_polars(self) -> Self:
        frames: dict[str, Any] = {
            name: from_frame(name, getattr(self, name), Wanted()).frame.drop(LINE)
            for name in FRAMES
        }
        return replace(self, **frames)

    def __repr__(self) -> str:
        naive = self.baselines["seasonal_naive"].mae
        return f"<Backtest: MAE {self.mae:.4g}, seasonal naive {naive:.4g}. {self.verdict}>"


def summarise(
    forecasts: pl.DataFrame,
    table: Table,
    settings: ModelSettings,
    horizon: int,
    start: int,
    model: dict[str, Any],
    notes: tuple[str, ...],
) -> Backtest:
    grid, actual, rhythm = table.grid, pl.col("actual"), Rhythm(table.grid)
    errors = forecasts.drop_nulls(["actual", *METHODS]).select(
        "series",
        "step",
        "time",
        *((actual - pl.col(name)).alias(name) for name in METHODS),
        *(actual.is_between(f"lo_{n}", f"hi_{n}").alias(f"coverage_{n}") for n in LEVELS),
    )
    blocks = (
        errors.group_by("series", block=pl.Series(rhythm.blocks(grid.periods(errors["time"]))))
        .agg(pl.col("time").min(), pl.col(*METHODS).pow(2).mean())
        .sort("series", "block")
    )
    quantiles = sorted({*_QUANTILES, settings.quantile})

    def accuracy(name: str) -> Accuracy:
        error, risk = errors[name].to_numpy(), np.quantile(blocks[name].to_numpy(), quantiles)
        sizes = np.abs(error).mean(), np.sqrt(np.square(error).mean()), error.mean()
        mae, rmse, bias = map(float, sizes)
        return Accuracy(mae, rmse, bias, dict(zip(quantiles, risk.tolist(), strict=True)))

    def by(key: str) -> pl.DataFrame:
        figures = errors.group_by(key).agg(
            pl.len().alias("rows"),
            *(pl.col(name).abs().mean().alias(figure_name(name, "mae")) for name in METHODS),
            pl.col("forecast").pow(2).mean().sqrt().alias("rmse"),
            pl.col("^coverage_.*$").mean(),
        )
        return figures.sort(key)

    tails = blocks.group_by("series").agg(
        pl.col(name).quantile(0.95, "linear").alias(figure_name(name, "q95")) for name in METHODS
    )
    own, baselines = accuracy("forecast"), {name: accuracy(name) for name in BASELINES}
    return Backtest(
        **vars(own),
        coverage={n: float(errors[f"coverage_{n}"].to_numpy().mean()) for n in LEVELS},
        baselines=baselines,
        verdict=_verdict(own, baselines, blocks, settings, horizon // rhythm.per_block),
        forecasts=forecasts,
        by_step=by("step"),
        by_series=by("series").join(tails, on="series", maintain_order="left"),
        blocks=blocks.drop("block"),
        target=table.columns.target,
        grid=grid,
        horizon=horizon,
        start=grid.time(start),
        model=model,
        notes=notes,
    )


def figure_name(method: str, figure: str) -> str:
    """The column of `by_step` or `by_series` that holds a method's figure."""
    return figure if method == "forecast" else f"{method}_{figure}"


def _verdict(
    own: Accuracy,
    baselines: dict[str, Accuracy],
    blocks: pl.DataFrame,
    settings: ModelSettings,
    blocks_per_forecast: int,
) -> str:
    plain, quantile = baselines["unanchored"], settings.quantile
    ours, theirs = own.block_risk[quantile], plain.block_risk[quantile]
    figures = (
        f"Against gamma = 1, the {quantile:g} quantile of block risk is {_change(ours, theirs)} "
        f"and the MAE is {_change(own.mae, plain.mae)}."
    )
    spans = min(_MOST_SPANS, blocks["block"].n_unique() // max(4, blocks_per_forecast))
    if settings.gamma == 1:
        verdict = "Gamma was fixed at 1, so there was no anchoring."
    elif np.allclose(blocks["forecast"], blocks["unanchored"], rtol=1e-9, atol=0):
        verdict = "Anchoring bought nothing: the forecasts are those of gamma = 1."
    elif abs(ours - theirs) <= _NEGLIGIBLE * theirs:
        verdict = f"Anchoring bought nothing to speak of. {figures}"
    elif spans < _FEWEST_SPANS:
        verdict = f"The test is too short to judge anchoring. {figures}"
    elif not _beyond_chance(blocks, quantile, spans):
        verdict = f"What anchoring changed cannot be told from chance. {figures}"
    else:
        verdict = f"Anchoring {'helped' if ours < theirs else 'hurt'}. {figures}"
    best = min(("seasonal_naive", "last_value"), key=lambda name: baselines[name].mae)
    if baselines[best].mae < own.mae * (1 - _NEGLIGIBLE):
        verdict += f" The {BASELINES[best]} forecast has a lower MAE than the model."
    return verdict


def _change(ours: float, theirs: float) -> str:
    if abs(ours - theirs) <= 0.0005 * theirs:
        return "the same"
    size = f"{abs(ours / theirs - 1):.1%} " if theirs else ""
    return size + ("lower" if ours < theirs else "higher")


def _beyond_chance(blocks: pl.DataFrame, quantile: float, count: int) -> bool:
    """Whether the same side wins in 97.5% of resamples.

    Time is cut into `count` spans, which are drawn whole: errors go together across series and
    from day to day.
    """
    times, positions = np.unique(blocks["block"].to_numpy(), return_inverse=True)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    ours, theirs = (
        _resampled(blocks[name].to_numpy(), positions * count // len(times), draws, quantile)
        for name in ("forecast", "unanchored")
    )
    return bool(max((ours < theirs).mean(), (ours > theirs).mean()) >= 0.975)


def _resampled(risk: Floats, spans: Integers, draws: Integers, quantile: float) -> Floats:
    """The quantile in each resample, from counts by span and rank: the rows are read once."""
    order, ranks = np.argsort(risk), min(len(risk), _RANKS)
    cells = spans[order] * ranks + np.arange(len(risk)) * ranks // len(risk)
    counts = np.bincount(cells, minlength=draws.shape[1] * ranks).reshape(-1, ranks)
    below = draws.astype(float) @ counts.cumsum(axis=1).astype(float)
    rank = (below < quantile * below[:, -1:]).sum(axis=1)
    return np.asarray(risk[order[rank * len(risk) // ranks]])
