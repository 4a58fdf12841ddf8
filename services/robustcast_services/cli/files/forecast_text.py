"""Forecasts and backtests as people read them, and as JSON."""

from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from robustcast.forecasting.evaluation import scorecard
from robustcast.forecasting.evaluation.summary import METHODS, Accuracy, Backtest, figure_name
from robustcast.tables.grid import Grid
from robustcast.tables.io.raw import counted, listed
from robustcast.tables.table import Table
from robustcast_services.cli.output import cell, console, print_frame, print_rows

_MOST_ROWS, _MOST_STEPS, _MOST_SERIES, _MOST_ALERTS, _MOST_SHARES = 200, 8, 10, 20, 6
_BESIDE = {"unanchored": "gamma = 1", "seasonal_naive": "seasonal naive"}


def print_forecast(
    frame: pl.DataFrame, table: Table, out: Path | None, totals: str | None = None
) -> None:
    if frame.is_empty():
        console.print("No series has recent history, so there is no forecast.")
        return
    lowest = frame.filter(level="series") if "level" in frame.columns else frame
    count, origin = lowest["series"].n_unique(), _time(frame["origin"][0], table.grid)
    steps = counted(
        frame["step"].n_unique(), f"calendar {totals}" if totals else f"{table.grid.name} step"
    )
    title = f"{cell(table.columns.target)}: {steps} from {origin}"
    title += f", for {count:,} series" if count > 1 else ""
    if out:
        console.print(f"{title}. Wrote {out}.")
        return
    print_frame(_readable(frame, table.grid), title, _MOST_ROWS)
    if frame.height > _MOST_ROWS:
        console.print("--out FILE writes them all.", style="dim")


def print_choices(choices: dict[str, Any]) -> None:
    console.print(f"\nGamma is {choices['gamma']:g}. {cell(choices['why'])}")
    if len(curve := choices["gamma_curve"]) > 1:
        print_rows(list(curve[0]), [list(point.values()) for point in curve])
    weights = sorted(choices["weights"].items(), key=lambda member: -member[1])
    if weights:
        console.print()
        print_rows(("candidate", "weight"), [pair for pair in weights if pair[1] >= 0.005])


def print_shares(shares: pl.DataFrame, grid: Grid) -> None:
    names = [name for name in shares.columns if name.startswith("share_")]
    names.sort(key=lambda name: -shares[name].abs().sum())
    if not (names and shares[names[0]].abs().sum()):
        console.print("The forecast comes from the target's own history alone.")
        return
    parts = [shares[name].alias(f"+ {cell(name.removeprefix('share_'))}") for name in names]
    if rest := names[_MOST_SHARES:]:
        parts[_MOST_SHARES:] = [shares[rest].sum_horizontal().alias("+ the rest")]
    shares = shares.select("series", "origin", "time", "step", "forecast", "history", *parts)
    console.print()
    print_frame(_readable(shares, grid), "Each forecast as a sum")


def print_backtest(name: str, result: Backtest, explain: bool, splits: tuple[str, ...]) -> None:
    grid, forecasts = result.grid, result.forecasts
    console.print(
        f"{cell(name)}: {counted(forecasts['origin'].n_unique(), 'origin')} from "
        f"{_time(result.start, grid)}, {counted(result.horizon, f'{grid.name} step')} ahead; "
        f"{result.by_step['rows'].sum():,} forecasts scored",
        style="bold",
    )
    _print_scorecard(result.scorecard())
    console.print(f"{result.verdict}\n", style="bold")
    if result.shift:
        _print_shift(result.shift)
    for split in _splits(result, splits):
        _print_scorecard(result.scorecard(split))
        console.print()
    methods: dict[str, Accuracy] = {"forecast": result}
    methods |= {name: result.baselines[name] for name in result.compared}
    print_rows(
        ("", "MAE", "RMSE", *(f"risk q{100 * quantile:g}" for quantile in result.block_risk)),
        [
            (METHODS.get(key, key), a.mae, a.rmse, *a.block_risk.values())
            for key, a in methods.items()
        ],
    )
    console.print(f"Risk is the mean squared error of {result.block}.")
    if result.by_step.height > 1:
        last = result.by_step.height - 1
        shown = np.unique(np.linspace(0, last, _MOST_STEPS).round().astype(int))
        _print_figures(result.by_step[shown], "step", _titles(result, "mae", "MAE"))
    if result.by_series.height > 1:
        worst = result.by_series.sort("mae", descending=True, maintain_order=True)
        titles = _titles(result, "mae", "MAE") | _titles(result, "q95", "risk q95")
        _print_figures(worst.head(_MOST_SERIES), "series", titles)
        if (more := worst.height - _MOST_SERIES) > 0:
            console.print(f"… and {more:,} with smaller errors; --json has them all.", style="dim")
    if explain:
        print_choices(result.model)
    if result.alerts is not None:
        _print_alerts(result.alerts)
    console.print()


def as_json(result: Backtest, splits: tuple[str, ...]) -> dict[str, Any]:
    figures = [field.name for field in fields(Accuracy)]
    figures += ["coverage", "baselines", "verdict", "alerts", "start", "horizon", "model", "notes"]
    figures += ["shift"] * bool(result.shift)
    return {
        **{name: getattr(result, name) for name in figures},
        "scorecard": result.scorecard().to_dicts(),
        "scorecard_by": {by: result.scorecard(by).to_dicts() for by in _splits(result, splits)},
        "origins": result.forecasts["origin"].n_unique(),
        "rows": result.by_step["rows"].sum(),
        "by_step": result.by_step.to_dicts(),
        "by_series": result.by_series.to_dicts(),
    }


def _splits(result: Backtest, asked: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*["level"] * bool(result.table.columns.levels), *asked)))


def _print_scorecard(card: pl.DataFrame) -> None:
    keys = card.columns[: card.columns.index("forecast") + 1]
    rows = [
        (
            *(row[key] for key in keys),
            *(scorecard.shown(name, row[name]) for name in scorecard.TITLES),
        )
        for row in card.head(_MOST_ROWS).to_dicts()
    ]
    print_rows((*keys, *scorecard.TITLES.values()), rows)
    if card.height > _MOST_ROWS:
        console.print(f"… and {card.height - _MOST_ROWS:,} more; --json has them all.", style="dim")


def _print_shift(shift: dict[str, Any]) -> None:
    kind, plain = shift["environment"], shift["unanchored"]
    rows = [
        ("as chosen", shift["mean"], shift["worst"]),
        ("gamma = 1", plain["mean"], plain["worst"]),
    ]
    print_rows(("mean squared error", "on average", f"in the worst {kind}"), rows)
    console.print()


def _titles(result: Backtest, figure: str, title: str) -> dict[str, str]:
    """The columns that hold a figure, ours and then the baselines', and their headings."""
    beside = (name for name in _BESIDE if name in result.compared)
    return {figure: title} | {figure_name(name, figure): _BESIDE[name] for name in beside}


def _print_figures(frame: pl.DataFrame, key: str, titles: dict[str, str]) -> None:
    rows = frame.select(key, *titles, "coverage_80", "coverage_95").rows()
    console.print()
    print_rows(
        (key, *titles.values(), "in 80%", "in 95%"),
        [(*row[:-2], *(f"{share:.1%}" for share in row[-2:])) for row in rows],
    )


def _print_alerts(alerts: tuple[dict[str, Any], ...]) -> None:
    if not alerts:
        console.print("\nThe monitor would have raised no alert.")
        return
    pages = sum(alert["pages"] for alert in alerts)
    shown = sorted(alerts, key=lambda alert: not alert["pages"])[:_MOST_ALERTS]
    rows = [
        (
            alert["opened"][:10],
            (alert["closed"] or "open")[:10],
            alert["kind"],
            "yes" if alert["pages"] else "",
            listed(alert["series"], 2),
            listed(alert["variables"], 3),
        )
        for alert in sorted(shown, key=lambda alert: alert["opened"])
    ]
    title = f"\nThe monitor would have raised {counted(len(alerts), 'alert')}, {pages:,} paging"
    print_rows(("opened", "closed", "kind", "pages", "series", "variables"), rows, title)
    if len(alerts) > len(shown):
        console.print(f"… and {len(alerts) - len(shown):,} more; --json has them all.", style="dim")


def _readable(frame: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Without what the title or the next column says."""
    frame = frame.drop("origin", "step", *["series"] * (frame["series"].n_unique() == 1))
    return frame if grid.unit == "second" else frame.with_columns(pl.col("time").dt.date())


def _time(time: datetime, grid: Grid) -> str:
    return cell(time if grid.unit == "second" else time.date())
