"""`robustcast compare`: two model versions side by side, on the newest data."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    one_stream,
)
from robustcast_services.config_file import DEFAULT_PATH

if TYPE_CHECKING:
    import polars as pl
    from sqlalchemy import Connection

    from robustcast_services.store.models import ModelVersion
    from robustcast_services.trainer.view import View

_MOST_SERIES = 10
_MOST_CANDIDATES = 5
_LEAST_WEIGHT = 0.005


def compare(
    version: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="A model version.")],
    other: Annotated[
        int | None,
        typer.Argument(min=1, max=2**31 - 1, help="Another.", show_default="the live one"),
    ] = None,
    stream: StreamOption = None,
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Compare two model versions: their choices, recent errors and next forecasts."""
    from robustcast_services.cli.output import print_json
    from robustcast_services.config import load_config
    from robustcast_services.store import forecasts, models
    from robustcast_services.store.database import Store
    from robustcast_services.trainer.view import take_view

    config, name = load_config(config_path), one_stream(config_path, stream)
    with Store(config.store) as store, store.read() as connection:
        live, current = models.live(connection, name), forecasts.latest(connection, name)
        view = take_view(connection, config.streams[name], current.as_of if current else None)
        if live is None or view is None:
            raise InputError(f"{name!r} has no model yet. Fit one with `robustcast run`.")
        pair = [_find(connection, name, n) for n in (version, other or live.model.version)]
        # A version that is behind is judged only on what it has not learnt.
        behind = [end for each in pair if (end := view.grid.period_of(each.cutoff)) < view.end]
        origin = max(
            view.start + 1, view.end - view.stream.horizon - view.stream.model.gap, *behind
        )
        (first, ahead), (second, other_ahead) = (
            _examine(connection, view, each, origin) for each in pair
        )
    report = {"versions": [first, second], "forecasts": _differences(ahead, other_ahead)}
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _find(connection: "Connection", name: str, number: int) -> "ModelVersion":
    from robustcast_services.store import models

    if (version := models.find(connection, name, number)) is None:
        raise InputError(f"{name!r} has no version {number}. `robustcast models` lists them.")
    return version


def _examine(
    connection: "Connection", view: "View", version: "ModelVersion", origin: int
) -> tuple[dict[str, Any], "pl.DataFrame"]:
    """A version's facts, with its error from `origin` on, and its next forecast.

    The weights are those of that forecast, in which a candidate may abstain.
    """
    import polars as pl

    from robustcast.forecasting.data.observations import Observations
    from robustcast.forecasting.evaluation.baselines import with_actuals
    from robustcast.forecasting.planning.methods import Ingredients
    from robustcast.tables.table import TARGET, TIME
    from robustcast_services.store import models
    from robustcast_services.trainer.publish import basis_of

    ahead = basis_of(connection, view, version)
    # The versions may have been set to show their forecasts in different ways.
    plain = replace(ahead.model.settings, point="mean", cumulative=False)
    model, since = replace(ahead.model, settings=plain), view.grid.time(origin)
    table = replace(ahead.table, frame=view.load(connection, model.reads_from(origin)).frame)
    mae = None
    if table.frame.filter(pl.col(TIME) < since)[TARGET].count():
        known = Observations(table)
        scored = with_actuals(model.forecast(known, origin).frame, known, model.settings)
        scored = _lowest(scored)
        mae = (scored["median"] - scored["actual"]).abs().mean() if scored.height else None
    [facts] = models.with_standing(connection, version.stream, [version])
    recent = {"since": since, "mae": mae, "had_learnt": model.cutoff > origin}
    forecast = _lowest(model.forecast(ahead.table, ahead.origin).frame)
    weights = Ingredients.of(model, ahead.table, ahead.origin).mean_weights(forecast["series"])
    explanation = models.explanation(connection, version) | {"weights": weights}
    return facts | {"explanation": explanation, "recent": recent}, forecast


def _lowest(forecasts: "pl.DataFrame") -> "pl.DataFrame":
    """A hierarchy's totals would count each series again."""
    return forecasts.filter(level="series") if "level" in forecasts.columns else forecasts


def _differences(first: "pl.DataFrame", second: "pl.DataFrame") -> dict[str, Any]:
    import polars as pl

    both = first.join(second, ["series", "time"])
    figures = {
        "first": pl.mean("forecast"),
        "second": pl.mean("forecast_right"),
        "difference": (pl.col("forecast") - pl.col("forecast_right")).abs().mean(),
    }
    by_series = both.group_by("series", maintain_order=True).agg(**figures)
    return {
        **both.select(pl.max("origin"), **figures).row(0, named=True),
        "by_series": by_series.sort("difference", descending=True, maintain_order=True).to_dicts(),
    }


def _print_report(report: dict[str, Any]) -> None:
    from robustcast_services.cli.output import cell, console, print_rows

    versions, ahead = report["versions"], report["forecasts"]
    titles = [f"version {version['version']}" for version in versions]
    weights = [
        {
            name: round(weight, 3)
            for name, weight in version["explanation"]["weights"].items()
            if weight >= _LEAST_WEIGHT
        }
        for version in versions
    ]
    candidates = sorted(
        weights[0] | weights[1], key=lambda name: -max(each.get(name, 0) for each in weights)
    )
    columns = [
        {
            "live": "pinned" if version["pinned"] else "yes" if version["live"] else "no",
            "learnt up to": version["cutoff"],
            "gamma": version["gamma"],
            "covariates": ", ".join([*version["known"], *version["past"]]) or None,
            **{f"weight of {name}": own.get(name) for name in candidates[:_MOST_CANDIDATES]},
            f"MAE since {cell(version['recent']['since'])}": version["recent"]["mae"],
            "had learnt that time": "yes" if version["recent"]["had_learnt"] else "no",
        }
        for version, own in zip(versions, weights, strict=True)
    ]
    print_rows(("", *titles), ([key, *(cell(each[key]) for each in columns)] for key in columns[0]))
    if any(version["recent"]["had_learnt"] for version in versions):
        console.print("A version's error is flattered where it had learnt the time.", style="dim")
    console.print()
    print_rows(
        ("series", *titles, "mean absolute difference"),
        (list(row.values()) for row in ahead["by_series"][:_MOST_SERIES]),
        f"Mean forecasts from {cell(ahead['origin'])}",
    )
    if (more := len(ahead["by_series"]) - _MOST_SERIES) > 0:
        console.print(f"… and {more:,} that differ less; --json has them all.", style="dim")
