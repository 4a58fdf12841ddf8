"""`robustcast forecast` and `robustcast backtest`: the service's work on a file, with no store."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast_services.cli.files.model_options import with_model
from robustcast_services.cli.files.splits import check_splits, no_split
from robustcast_services.cli.options import (
    Data,
    Horizon,
    Scenario,
    named_files,
    split_names,
    with_columns,
)
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StepOption,
    StreamOption,
)
from robustcast_services.config_file import DEFAULT_PATH, choose_streams

if TYPE_CHECKING:
    from robustcast.forecasting.evaluation.summary import Backtest
    from robustcast.forecasting.forecaster import Forecaster
    from robustcast.monitoring.settings import MonitorSettings
    from robustcast.tables.table import Table

    Trial = tuple[str, Forecaster, Table, MonitorSettings | None, str | None]
    """A name, what to run on which data, and the configured monitor and scheduler."""

Out = Annotated[
    Path | None, typer.Option(help="Write the forecasts to this .csv, .xlsx or .parquet file.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Share a large panel out on this Dask cluster."),
]
Explain = Annotated[bool, typer.Option("--explain", help="Say what the model chose, and why.")]


@with_columns
@with_model
def forecast(
    files: Data,
    columns: Columns,
    model_settings: dict[str, Any],
    horizon: Horizon,
    future: Annotated[
        str | None, typer.Option(metavar="FILE", help="Future values of the known covariates.")
    ] = None,
    scenario: Scenario = None,
    override: Annotated[
        str | None, typer.Option(metavar="FILE", help="A planner's own numbers, in place of ours.")
    ] = None,
    out: Out = None,
    explain: Explain = False,
    as_json: JsonOption = False,
    scheduler: Scheduler = None,
) -> None:
    """Forecast the periods after the last target in your data."""
    from robustcast.forecasting.data.observations import Observations
    from robustcast.forecasting.learner import Learner
    from robustcast.forecasting.planning.scenarios import forecast_scenarios
    from robustcast.forecasting.settings import ModelSettings
    from robustcast.forecasting.totals.reading import read_overrides
    from robustcast.tables.io.write import write_table
    from robustcast.tables.read import read_future, read_table
    from robustcast_services.cli import output
    from robustcast_services.cli.files import forecast_text
    from robustcast_services.cluster import connected

    settings, scenarios = ModelSettings(**model_settings), named_files(scenario, out)
    check_out(out, [*files, *filter(None, [future, override])])
    with output.progress("Forecasting") as progress, connected(scheduler) as executor:
        table = read_table(files, columns, now=datetime.now().astimezone()).latest()
        if future:
            table = read_future(future, table, new_series=True)
        overrides = read_overrides(override, table, settings)
        learner, history = (
            Learner(table.grid, table.columns, horizon, settings),
            Observations(table),
        )
        for done, _ in enumerate(learner.replay(history, executor=executor), start=1):
            progress(done / (done + 1))
        model = replace(learner.model(), overrides=overrides)
        result = (
            forecast_scenarios(model, table, scenarios) if scenarios else model.forecast(history)
        )
    notes = (*table.notes, *result.notes)
    if not future and any("has no future value" in note for note in notes):
        notes += ("--future FILE takes a table of future values.",)
    if out:
        write_table(result.frame, out, table.grid)
    output.print_notes(notes)
    choices, parts = model.explain(), None
    if explain:
        from robustcast.forecasting.planning.methods import Ingredients

        parts = Ingredients.of(model, table, history.require_end())
        choices["weights"] = parts.mean_weights(result.frame["series"])
    if as_json:
        shares = {"shares": parts.shares.to_dicts()} if parts else {}
        rows = result.frame.to_dicts()
        output.print_json({"forecast": rows, "model": choices, **shares, "notes": notes})
        return
    forecast_text.print_forecast(result.frame, table, out, settings.totals)
    if parts:
        forecast_text.print_choices(choices)
        forecast_text.print_shares(parts.shares, table.grid)


@with_columns
@with_model
def backtest(
    column_settings: dict[str, Any],
    model_settings: dict[str, Any],
    start: Annotated[str, typer.Option(metavar="TIME", help="The first time to forecast.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DATA",
            help="Files, folders or patterns. With none, the streams of the configuration.",
            show_default=False,
        ),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, help="How many periods ahead to forecast.")
    ] = None,
    step: StepOption = None,
    out: Out = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write one page with plots.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Split the scorecard by series, step, level or a column."),
    ] = None,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Forecast each series without its own targets.")
    ] = False,
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Use no target from --start on.")
    ] = False,
    alerts: Annotated[bool, typer.Option(help="Replay the monitor too.")] = True,
    explain: Explain = False,
    as_json: JsonOption = False,
    scheduler: Scheduler = None,
    stream: StreamOption = None,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Forecast the past from what was known at each origin, and compare with baselines."""
    from robustcast_services.cli import output
    from robustcast_services.cli.files import forecast_text
    from robustcast_services.cluster import connected

    check_out(out, files or [])
    if report and (report.suffix.lower() not in (".html", ".htm") or report.is_dir()):
        raise InputError(f"{report} is no name for a report. End it with .html.")
    if files and stream:
        raise InputError("--stream picks from the configuration. Leave out either it or the data.")
    if column_settings and not files:
        raise InputError("Name the data that these columns are in, or leave the columns out.")
    splits = split_names(by)
    trials = (
        _of_files(files, column_settings, model_settings, horizon, splits)
        if files
        else _of_streams(config_path, stream, model_settings, horizon, out, splits)
    )
    results: dict[str, Backtest] = {}
    for name, forecaster, table, monitor, configured in trials:
        with (
            output.progress(f"Backtesting {name}") as progress,
            connected(scheduler or configured) as executor,
        ):
            forecaster.executor = executor
            if alerts and not (unseen or freeze):
                from robustcast.monitoring.history import backtest_with_alerts

                results[name] = backtest_with_alerts(
                    forecaster, table, start=start, step=step, monitor=monitor, progress=progress
                )
            else:
                results[name] = forecaster.backtest(
                    table, start=start, step=step, unseen=unseen, freeze=freeze, progress=progress
                )
    # Files first: printing ends the command where the reader stops early, as `head` does.
    if out:
        _write_forecasts(results, out)
    if report:
        from robustcast.forecasting.report import write_report

        write_report(results, report, splits)
    for name, result in results.items():
        if not as_json:
            forecast_text.print_backtest(name, result, explain, splits)
        output.print_notes(result.notes)
    if as_json:
        figures = {name: forecast_text.as_json(result, splits) for name, result in results.items()}
        output.print_json({"streams": figures} if len(figures) > 1 else figures[name])
    elif out or report:
        output.console.print(f"Wrote {' and '.join(str(path) for path in (out, report) if path)}.")


def _of_files(
    files: list[str],
    columns: dict[str, Any],
    settings: dict[str, Any],
    horizon: int | None,
    splits: Sequence[str],
) -> Iterator["Trial"]:
    from robustcast.forecasting.evaluation.scorecard import BUILT_IN
    from robustcast.forecasting.forecaster import Forecaster
    from robustcast.tables.io.raw import MissingColumnError
    from robustcast.tables.read import read_table

    if horizon is None or not columns.keys() >= {"time", "target"}:
        raise InputError(
            "A backtest of files needs --time, --target and --horizon. Give all three."
        )
    named = Columns(**columns).covariates
    added = [name for name in splits if name not in (*BUILT_IN, *named)]
    columns = columns | {"keep": (*columns.get("keep", ()), *added)}
    forecaster = Forecaster(horizon=horizon, **columns, **settings)
    check_splits(splits, forecaster.columns, "the data")
    try:
        table = read_table(files, forecaster.columns, now=datetime.now().astimezone())
    except MissingColumnError as error:
        if error.name not in added:
            raise
        raise no_split(error.name, forecaster.columns, error.header, "the data") from None
    yield columns["target"], forecaster, table, None, None


def _of_streams(
    path: Path,
    wanted: str | None,
    settings: dict[str, Any],
    horizon: int | None,
    out: Path | None,
    splits: Sequence[str],
) -> Iterator["Trial"]:
    """The configured streams. Options overrule their settings, to try a change before making it."""
    from robustcast.forecasting.forecaster import Forecaster
    from robustcast_services.cli.service import run
    from robustcast_services.config import load_config
    from robustcast_services.ingestor.ingest import preview

    config = load_config(path)
    if out:
        run.check_out(out, config)
    if settings.keys() & {"half_life", "window"}:
        settings = {"half_life": None, "window": None} | settings
    names = choose_streams(list(config.streams), wanted)
    for name in names:
        remedy = f" To store another column, list it as `keep` under [streams.{name}.columns]."
        check_splits(splits, config.streams[name].columns, f"the stream {name!r}", remedy)
    for name in names:
        stream = config.streams[name]
        model = replace(stream.model, **settings)
        added = {
            "delays": stream.model.delays | settings.get("delays", {}),
            "events": stream.model.events + settings.get("events", ()),
            "exclude": stream.model.exclude + settings.get("exclude", ()),
        }
        options = vars(stream.columns) | vars(model) | added
        forecaster = Forecaster(horizon=horizon or stream.horizon, **options)
        table = preview(config.store, stream, datetime.now(UTC))
        yield name, forecaster, table, stream.monitor, config.scheduler


def check_out(out: Path | None, sources: Sequence[str]) -> None:
    from robustcast.tables.io.write import check_destination
    from robustcast.tables.read import would_read

    if out is None:
        return
    check_destination(out)
    if any(would_read(source, out) for source in sources):
        raise InputError(f"--out {out} is among the data. Write the forecasts elsewhere.")


def _write_forecasts(results: dict[str, "Backtest"], out: Path) -> None:
    from robustcast.forecasting.evaluation.summary import BASELINES
    from robustcast.tables.io.write import write_streams

    frames = {
        name: result.forecasts.drop(*BASELINES, *result.table.columns.external, strict=False)
        for name, result in results.items()
    }
    grids = {result.grid for result in results.values()}
    write_streams(frames, out, grids, named=len(frames) > 1)
