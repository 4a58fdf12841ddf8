"""History, forecast and bands as a matplotlib figure, for one series or a grid of them."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from robustcast._utils.errors import InputError
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import listed, quoted
from robustcast.tables.parse.cells import clean_labels
from robustcast.tables.table import SERIES, TARGET, TIME, Table

ACCENT, INK = "#1d5fd1", "#1c2430"
_USUAL_SERIES, _MOST_SERIES = 6, 60


class Plot(Figure):
    """A figure that a notebook shows, without pyplot having to keep it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(table: Table, forecasts: pl.DataFrame, series: Any, history: int | None) -> Plot:
    """A panel for each of `series`: one id, several, or None for the largest few.

    `forecasts` has a row for each series and time. Its `actual`, if any, continues the `history`,
    which is so many periods of the table's targets.
    """
    if history is not None and (not isinstance(history, int | np.integer) or history < 0):
        raise InputError(f"history is {history!r}. Use a whole number of periods, from 0.")
    names, grid = _chosen(forecasts, series), table.grid
    across = 1 + (len(names) > 1)
    down = -(-len(names) // across)
    figure = Plot(figsize=(11, 1.2 + 2.3 * down), layout="constrained")
    for place, name in enumerate(names, 1):
        rows = forecasts.filter(series=name).sort("time")
        first, last = grid.periods(rows["time"][[0, -1]])
        before = max(3 * int(last + 1 - first), 36) if history is None else history
        past = table.frame.filter(pl.col(SERIES) == name, pl.col(TIME) < grid.time(first))
        past = past.filter(pl.col(TIME) >= grid.time(first - before))
        axes = figure.add_subplot(down, across, place)
        both = pl.concat([past.select(time=TIME, actual=TARGET), rows], how="diagonal")
        draw_forecast(axes, both, grid)
        plain_axes(axes)
        ticks = AutoDateLocator(minticks=3, maxticks=12 // across + 2)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
        axes.yaxis.set_major_formatter("{x:,.10g}")
        if name != table.columns.target:
            axes.set_title(name[:60], loc="left", fontsize=10, parse_math=False)
    count, title = forecasts["series"].n_unique(), table.columns.target
    if series is None and count > len(names):
        title += f": the largest {len(names)} of {count:,} series"
    figure.suptitle(title, x=0.01, ha="left", weight="bold", parse_math=False)
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_forecast(axes: Axes, rows: pl.DataFrame, grid: Grid) -> None:
    """`forecast`, its bands and `actual` by `time`. No line crosses a period that has no value."""
    first, last = grid.periods(rows["time"][[0, -1]])
    every = grid.times(range(first, last + 1)).to_frame("time")
    rows = every.join(rows, "time", "left", maintain_order="left")
    times = rows["time"].dt.replace_time_zone(None).to_numpy()
    for level, alpha in ((95, 0.12), (80, 0.2)):
        low, high = rows[f"lo_{level}"].to_numpy(), rows[f"hi_{level}"].to_numpy()
        axes.fill_between(times, low, high, color=ACCENT, alpha=alpha, lw=0, label=f"{level}%")
        alone = _lonely(low)
        axes.vlines(times[alone], low[alone], high[alone], color=ACCENT, alpha=2 * alpha, lw=5)
    for name, colour, width in (("forecast", ACCENT, 1.5), ("actual", INK, 0.9)):
        values = rows[name].to_numpy()
        axes.plot(times, values, ".-", c=colour, lw=width, markevery=_lonely(values), label=name)


def plain_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e8ebef")
    axes.set_axisbelow(True)
    axes.margins(x=0.01)


def _lonely(values: np.ndarray) -> np.ndarray:
    """Which values have no neighbour, so that no line or area would show them."""
    there = np.pad(np.isfinite(values), 1)
    return np.asarray(there[1:-1] & ~there[:-2] & ~there[2:])


def _chosen(forecasts: pl.DataFrame, series: Any) -> list[str]:
    sizes = forecasts.group_by("series").agg(size=pl.col("forecast").abs().mean())
    known = sizes.sort("size", "series", descending=[True, False])["series"].to_list()
    if not known:
        raise InputError("No series has a forecast to plot. See `notes` for why.")
    if series is None:
        return known[:_USUAL_SERIES]
    is_many = isinstance(series, Iterable) and not isinstance(series, str)
    names = [clean_labels(pl.Series([each])).item() for each in (series if is_many else [series])]
    if not 0 < len(names) <= _MOST_SERIES:
        raise InputError(f"A plot takes 1 to {_MOST_SERIES} series, and was given {len(names):,}.")
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"There is no forecast for {quoted(unknown[0])}. Use {listed(map(quoted, known))}."
        )
    return names
