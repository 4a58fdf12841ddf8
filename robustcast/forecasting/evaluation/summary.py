"""What a backtest showed, beside its baselines on the same rows."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from robustcast.forecasting.data.hierarchy import BOTTOM
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.evaluation import scorecard
from robustcast.forecasting.evaluation.anchoring import anchoring_verdict
from robustcast.forecasting.evaluation.baselines import NAIVE, SCALE
from robustcast.forecasting.layout import ID, Layout
from robustcast.forecasting.settings import ModelSettings
from robustcast.tables.grid import Grid
from robustcast.tables.table import SERIES, TARGET, TIME, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNANCHORED, UNANCHORED_MEDIAN = "unanchored", "__unanchored_median__"
"""The mean and the median of a run at gamma = 1, where a backtest makes one."""
BASELINES = {UNANCHORED: "at gamma = 1", **NAIVE}
METHODS = {"forecast": scorecard.OWN, **BASELINES}
"""Columns of a backtest's forecasts, and what people call them."""
BANDS = (80, 95)
_FRAMES = ("forecasts", "by_step", "by_series", "blocks")

_QUANTILES = (0.5, 0.9, 0.95, 0.99)
_SAME = 5e-4
"""Figures are shown to four digits, so a smaller share than this is no difference."""


@dataclass(frozen=True)
class Accuracy:
    mae: float
    """Of the median. The other figures are of the mean."""
    rmse: float
    bias: float
    """The mean of actual minus forecast."""
    block_risk: dict[float, float]
    """Quantiles of the mean squared error of a block: a series-day, or one slower period."""


@dataclass(frozen=True)
class Backtest(Accuracy):
    """The forecasts' accuracy. Frames are polars, or pandas where the data was.

    The totals of a hierarchy count only in `by_series`, and in a scorecard by series or level.
    """

    coverage: dict[int, float]
    """The share of actuals inside the 80% and the 95% interval."""
    baselines: dict[str, Accuracy]
    """An external forecast is scored on the rows where it has a value."""
    verdict: str
    """Whether a naive forecast would have done as well, and anything that anchoring changed."""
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
    scored: pl.DataFrame = field(repr=False)
    table: Table = field(repr=False)
    """`scorecard` reads these two: the forecasts that have an actual, and the data."""
    alerts: tuple[dict[str, Any], ...] | None = None
    """None unless a monitor watched."""
    shift: dict[str, Any] | None = None
    """For `unseen` and `freeze`: the risk in each environment, and at each gamma."""
    layout: Layout = field(default_factory=Layout, repr=False)
    plain: dict[str, Any] = field(default_factory=dict, repr=False)
    """The frames as they were before `layout` dressed them."""

    @property
    def block(self) -> str:
        """What a block is here, in words."""
        span = "day" if Rhythm(self.grid).intraday else "period"
        return f"one {span}" + (" of one series" if len(self.by_series) > 1 else "")

    @property
    def compared(self) -> tuple[str, ...]:
        """The baselines worth showing: all, but for gamma = 1 where its errors are ours."""
        plain = self.baselines.get(UNANCHORED, self)
        ours, theirs = ([a.mae, a.rmse, *a.block_risk.values()] for a in (self, plain))
        same = np.allclose(ours, theirs, rtol=_SAME, atol=0)
        return tuple(name for name in self.baselines if not (same and name == "unanchored"))

    def scorecard(self, by: str | None = None) -> Any:
        """MASE, WAPE, bias, pinball loss, coverage and width, beside the toughest naive forecast.

        `by` splits it by `series`, `step`, `level`, `weekday`, `hour`, `month` or a data column.
        """
        by = "series" if by == ID and self.layout.conventional else by
        rows = self.scored if by in ("series", "level") else _lowest(self.scored)
        if by and by not in rows.columns and by in self.table.columns.covariates:
            labels = self.table.frame.select(by, series=SERIES, time=TIME)
            rows = rows.join(labels, ["series", "time"], "left", maintain_order="left")
        card = scorecard.scorecard(rows, self.table.columns.external, by)
        return self.layout.dressed(card)

    def plot(self, series: Any = None, *, history: int | None = None) -> "Figure":
        """What happened beside the newest forecast of each time, with its bands.

        `series` is one id or several, by default the largest few. `history` is how many periods to
        show before the first forecast.
        """
        from robustcast.forecasting.plot import plot

        rows = self.in_polars().forecasts.sort("step").unique(["series", "time"], keep="first")
        targets = self.table.frame.select(TARGET, series=SERIES, time=TIME)
        # Totals over time do not continue the history of single periods.
        both = self.scored.join(targets, ["series", "time"])
        if not np.allclose(both["actual"], both[TARGET], equal_nan=True):
            history = 0
        elif history is None:
            history = max(self.horizon, rows["time"].n_unique() // 2)
        return plot(self.table, rows, series, history)

    def dressed(self, layout: Layout) -> Self:
        """With its frames as the user gets them."""
        plain = {name: getattr(self, name) for name in _FRAMES}
        frames = {name: layout.dressed(frame) for name, frame in plain.items()}
        return replace(self, **frames, layout=layout, plain=plain)

    def in_polars(self) -> Self:
        """With polars frames, under the forecaster's own names."""
        return replace(self, **self.plain, layout=Layout(), plain={})

    def _repr_html_(self) -> str:
        def line(cell: str, *texts: str) -> str:
            return f"<tr>{''.join(f'<{cell}>{escape(text)}</{cell}>' for text in texts)}</tr>"

        rows = [line("th", "forecast", *scorecard.TITLES.values())]
        for row in self.in_polars().scorecard().to_dicts():
            figures = (scorecard.shown(name, row[name]) for name in scorecard.TITLES)
            rows.append(line("td", row["forecast"], *figures))
        start = self.grid.text(self.grid.period_of(self.start))
        title = f"Backtest of {self.target} from {start}, with a horizon of {self.horizon}"
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self.notes)
        lead = f"<p><b>{escape(title)}</b><br>{escape(self.verdict)}</p>"
        return f"{lead}<table>{''.join(rows)}</table>{notes}"

    def __repr__(self) -> str:
        return f"<Backtest: MAE {self.mae:.4g}, RMSE {self.rmse:.4g}. {self.verdict}>"


def summarise(
    forecasts: pl.DataFrame,
    observations: Observations,
    settings: ModelSettings,
    horizon: int,
    start: int,
    model: dict[str, Any],
    notes: tuple[str, ...],
) -> Backtest:
    """`forecasts` has the columns of `with_baselines` and `with_actuals`."""
    table, actual = observations.table, pl.col("actual")
    grid, rhythm = table.grid, Rhythm(table.grid)
    methods = [name for name in (*METHODS, *table.columns.external) if name in forecasts.columns]
    means = {name: pl.col(name) for name in methods} | {"forecast": pl.col("mean")}
    medians = means | {"forecast": pl.col("median"), UNANCHORED: pl.col(UNANCHORED_MEDIAN)}
    scored = forecasts.drop_nulls("actual")
    every = scored.select(
        pl.col("^(series|step|time|level)$"),
        *((actual - means[name]).alias(name) for name in methods),
        *((actual - medians[name]).abs().alias(figure_name(name, "mae")) for name in methods),
        *(actual.is_between(f"lo_{n}", f"hi_{n}").alias(f"coverage_{n}") for n in BANDS),
        block=pl.Series(rhythm.blocks(grid.periods(scored["time"]))),
    )
    risks = [pl.col(name).pow(2).mean() for name in methods]
    all_blocks = every.group_by("series", "block").agg(
        pl.col("^level$").first(), pl.col("time").min(), *risks
    )
    errors, blocks = (
        _lowest(every),
        _lowest(all_blocks).drop("level", strict=False).sort("series", "block"),
    )
    quantiles = sorted({*_QUANTILES, settings.risk_quantile})

    def accuracy(name: str) -> Accuracy:
        error, sizes = (
            errors[key].drop_nulls().to_numpy() for key in (name, figure_name(name, "mae"))
        )
        risk = np.quantile(blocks[name].drop_nulls().to_numpy(), quantiles).tolist()
        figures = sizes.mean(), np.sqrt(np.square(error).mean()), error.mean()
        mae, rmse, bias = map(float, figures)
        return Accuracy(mae, rmse, bias, dict(zip(quantiles, risk, strict=True)))

    def by(key: str, rows: pl.DataFrame) -> pl.DataFrame:
        figures = rows.group_by(key).agg(
            pl.len().alias("rows"),
            *(pl.mean(figure_name(name, "mae")) for name in methods),
            pl.col("forecast").pow(2).mean().sqrt().alias("rmse"),
            *(pl.mean(f"coverage_{n}") for n in BANDS),
        )
        return figures.sort(key)

    tails = all_blocks.group_by("series").agg(
        pl.col(name).quantile(0.95, "linear").alias(figure_name(name, "q95")) for name in methods
    )
    anchoring = ""
    if UNANCHORED in methods:
        anchoring = anchoring_verdict(blocks, settings, horizon // rhythm.per_block)
    # The columns of the first release keep their places.
    first = [*forecasts.columns[: forecasts.columns.index("median")], "actual"]
    first += [name for name in (UNANCHORED, "seasonal_naive", "last_value") if name in methods]
    hidden = [SCALE, UNANCHORED_MEDIAN, *["mean"] * (settings.point == "mean")]
    return Backtest(
        **vars(accuracy("forecast")),
        coverage={n: float(errors[f"coverage_{n}"].to_numpy().mean()) for n in BANDS},
        baselines={name: accuracy(name) for name in methods[1:] if errors[name].count()},
        verdict=f"{scorecard.verdict(_lowest(scored))} {anchoring}".strip(),
        forecasts=forecasts.select(*first, pl.exclude(*first, *hidden)),
        by_step=by("step", errors),
        by_series=by("series", every).join(tails, on="series", maintain_order="left"),
        blocks=blocks.drop("block"),
        target=table.columns.target,
        grid=grid,
        horizon=horizon,
        start=grid.time(start),
        model=model,
        notes=notes,
        scored=scored,
        table=table,
    )


def figure_name(method: str, figure: str) -> str:
    """The column of `by_step` or `by_series` that holds a method's figure."""
    return figure if method == "forecast" else f"{method}_{figure}"


def _lowest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(level=BOTTOM) if "level" in rows.columns else rows
