"""A backtest's plots, as SVG. They hold no text of the user's: the page names things."""

import io

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustcast.forecasting.evaluation.summary import METHODS, Backtest, figure_name
from robustcast.forecasting.plot import ACCENT, INK, draw_forecast, plain_axes

_ALARM = "#c2410c"
# Colour, dashes and width. Gamma = 1 is drawn last, so that it shows where it equals the model.
_LINES = {
    "seasonal_naive": ("#9aa3af", "-", 1.2),
    "forecast": (ACCENT, "-", 1.8),
    "unanchored": ("#d98a00", (0, (3, 3)), 1.2),
}
_WIDE, _NARROW = (10, 2.7), (4.9, 3)
# For ticks that are years, months, days, hours, minutes or seconds apart.
_DATES = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_ROUND_DATES = ["%Y", "%b %Y", "%d %b\n%Y", "%d %b", "%H:%M", "%H:%M:%S"]
_PERIODS_SHOWN, _MOST_POINTS = 240, 400


def forecasts(result: Backtest, series: str) -> bytes:
    """The last stretch of one series, each time by its newest forecast."""
    rows = result.forecasts.filter(pl.col("series") == series).sort("time", "step")
    rows = rows.unique("time", keep="first", maintain_order=True)
    rows = rows.tail(max(_PERIODS_SHOWN, min(2 * result.horizon, 10 * _PERIODS_SHOWN)))
    draw_forecast(axes := _axes(_WIDE), rows, result.grid)
    return _drawn(axes, dated=True)


def risk_over_time(result: Backtest) -> bytes:
    """Block risk over all series, averaged over longer spans where there are many blocks."""
    day = pl.col("time").dt.replace_time_zone(None).dt.truncate("1d")
    risk = result.blocks.group_by(day).agg(pl.col(_shown(result)).mean()).sort("time")
    risk = risk.group_by(
        span=pl.int_range(pl.len()) // -(-risk.height // _MOST_POINTS), maintain_order=True
    ).agg(pl.col("time").first(), pl.col(_shown(result)).mean())
    axes = _axes(_WIDE, "mean squared error")
    lines = {name: risk[name].to_numpy() for name in _shown(result)}
    _compare(axes, _clock(risk["time"]), lines, 0.6)
    _logarithmic(axes)
    for pages, colour, label in ((False, INK, "alert"), (True, _ALARM, "page")):
        opened = [a["opened"][:19] for a in result.alerts or () if a["pages"] == pages]
        if len(times := np.array(opened, "datetime64[s]")):
            where = axes.get_xaxis_transform()
            size = 7 if pages else 4
            axes.plot(
                times,
                [1] * len(times),
                "v",
                color=colour,
                ms=size,
                label=label,
                transform=where,
                clip_on=False,
            )
    return _drawn(axes, dated=True)


def risk_quantiles(result: Backtest) -> bytes:
    levels = np.linspace(0.5, 0.99, 50)
    axes = _axes(_NARROW, "block risk", "quantile")
    lines = {name: np.quantile(result.blocks[name].to_numpy(), levels) for name in _shown(result)}
    _compare(axes, levels, lines)
    _logarithmic(axes)
    return _drawn(axes)


def error_by_step(result: Backtest) -> bytes:
    steps, axes = result.by_step, _axes(_NARROW, "mean absolute error", "step")
    errors = {name: steps[figure_name(name, "mae")].to_numpy() for name in _shown(result)}
    _compare(axes, steps["step"].to_numpy(), errors)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _drawn(axes)


def _axes(size: tuple[float, float], ylabel: str = "", xlabel: str = "") -> Axes:
    axes = Figure(figsize=size, layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)
    plain_axes(axes)
    return axes


def _shown(result: Backtest) -> list[str]:
    return [name for name in _LINES if name in ("forecast", *result.compared)]


def _compare(axes: Axes, x: np.ndarray, lines: dict[str, np.ndarray], weight: float = 1) -> None:
    for name, line in lines.items():
        colour, dashes, width = _LINES[name]
        dot, label = "." if len(x) < 15 else "", METHODS[name]
        axes.plot(x, line, c=colour, ls=dashes, lw=width * weight, marker=dot, label=label)


def _logarithmic(axes: Axes) -> None:
    """Unless the values are close together."""
    low, high = axes.dataLim.minposy, axes.dataLim.ymax
    if 20 * low < high:
        axes.set_yscale("log")
        axes.set_ylim(max(low, high / 1e5) / 1.3, high * 1.3)


def _clock(times: pl.Series) -> np.ndarray:
    return times.dt.replace_time_zone(None).to_numpy()


def _drawn(axes: Axes, *, dated: bool = False) -> bytes:
    if dated:
        ticks = axes.xaxis.get_major_locator()
        axes.xaxis.set_major_formatter(
            ConciseDateFormatter(  # type: ignore[no-untyped-call]
                ticks, formats=_DATES, zero_formats=_ROUND_DATES, show_offset=False
            )
        )
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1.02),
        ncols=5,
        frameon=False,
        fontsize=9,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.6,
    )
    figure, image = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    # With a fixed salt and no date, equal results give equal files.
    with rc_context({"svg.hashsalt": "robustcast"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
