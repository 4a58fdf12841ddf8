"""`robustcast effects` and `robustcast stress`: on a file, or on a stream's live model."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast_services.cli.files.forecast import check_out
from robustcast_services.cli.files.model_options import numbers, with_model
from robustcast_services.cli.options import with_columns
from robustcast_services.cli.service.common import (
    ConfigOption,
    JsonOption,
    StreamOption,
    one_stream,
)
from robustcast_services.config_file import DEFAULT_PATH

if TYPE_CHECKING:
    import polars as pl

    from robustcast_services.planning.effects import Subject

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="DATA",
        help="Files, folders or patterns. With none, the configured stream's live model.",
        show_default=False,
    ),
]
Horizon = Annotated[int | None, typer.Option(min=1, help="The periods ahead. Default: 24.")]
Future = Annotated[
    str | None, typer.Option(metavar="FILE", help="Future values of the known covariates.")
]
Only = Annotated[str | None, typer.Option(metavar="NAME", help="One series or total.")]
Out = Annotated[Path | None, typer.Option(help="Write them to a .csv, .xlsx or .parquet file.")]


@with_columns
@with_model
def effects(
    column_settings: dict[str, Any],
    model_settings: dict[str, Any],
    files: Files = None,
    horizon: Horizon = None,
    future: Future = None,
    only: Only = None,
    out: Out = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each curve: PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
    stream: StreamOption = None,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Say what each covariate does to the forecast, how surely, and whether that has held."""
    from robustcast_services.cli import output
    from robustcast_services.cli.files.pictures import check_plot_path, save_curves

    check_out(out, [*(files or ()), *filter(None, [future])])
    if plot:
        check_plot_path(plot)
    with output.progress("Working out the effects"):
        given = column_settings, model_settings, horizon, future
        subject = _subject(files, *given, config_path, stream, only)
        found = subject.effects(only)
    if plot:
        drawn = subject.effects(only, summed=True)
        save_curves(drawn.curves, subject.model.columns.target, plot)
    frame, more = found.frame, {"curves": found.curves.to_dicts()} if as_json else {}
    _deliver("effects", frame, found.notes, subject, out, as_json, more)
    if not as_json:
        output.console.print(
            f"\nAn effect is what one unit more adds to {subject.model.columns.target} in a "
            "period, between the two values.",
            style="dim",
        )


@with_columns
@with_model
def stress(
    column_settings: dict[str, Any],
    model_settings: dict[str, Any],
    files: Files = None,
    horizon: Horizon = None,
    future: Future = None,
    shifts: Annotated[
        list[str] | None, typer.Option(metavar="1,4,9", help="The strengths of shift to try.")
    ] = None,
    only: Only = None,
    out: Out = None,
    as_json: JsonOption = False,
    stream: StreamOption = None,
    config_path: ConfigOption = DEFAULT_PATH,
) -> None:
    """Say how large the error would be if the world shifted more than it has."""
    from robustcast_services.cli import output

    check_out(out, [*(files or ()), *filter(None, [future])])
    strengths = numbers("shifts", shifts)
    with output.progress("Trying shifts"):
        given = column_settings, model_settings, horizon, future
        subject = _subject(files, *given, config_path, stream, only)
        found = subject.stress(only, strengths)
    _deliver("stress", found.frame, found.notes, subject, out, as_json, {})


def _subject(
    files: list[str] | None,
    columns: dict[str, Any],
    settings: dict[str, Any],
    horizon: int | None,
    future: str | None,
    config_path: Path,
    stream: str | None,
    only: str | None,
) -> "Subject":
    from robustcast.forecasting.data.observations import Observations
    from robustcast.forecasting.learner import Learner
    from robustcast.forecasting.settings import ModelSettings
    from robustcast.tables.read import read_future, read_table
    from robustcast_services.planning.effects import Subject

    if not files:
        if columns or settings or horizon or future:
            raise InputError(
                "These options describe a file. Name it, or leave them out to ask the live model."
            )
        return _live(config_path, stream, only)
    if stream:
        raise InputError("--stream picks from the configuration. Leave out either it or the data.")
    if not columns.keys() >= {"time", "target"}:
        raise InputError("Files need --time and --target. Give both.")
    chosen = ModelSettings(**settings)
    table = read_table(files, Columns(**columns), now=datetime.now().astimezone()).latest()
    if future:
        table = read_future(future, table, new_series=True)
    rows, learner = Observations(table), Learner(table.grid, table.columns, horizon or 24, chosen)
    return Subject(learner.fit(rows).model(), rows)


def _live(config_path: Path, stream: str | None, only: str | None) -> "Subject":
    from robustcast_services.config import load_config
    from robustcast_services.planning.effects import Subject
    from robustcast_services.store.database import Store

    config, name = load_config(config_path), one_stream(config_path, stream)
    with Store(config.store) as store, store.read() as connection:
        if (subject := Subject.live(connection, config.streams[name], only)) is None:
            raise InputError(f"{name!r} has no model yet. Run `robustcast run` first.")
    return subject


def _deliver(
    name: str,
    frame: "pl.DataFrame",
    notes: tuple[str, ...],
    subject: "Subject",
    out: Path | None,
    as_json: bool,
    more: dict[str, Any],
) -> None:
    from robustcast.tables.io.write import write_table
    from robustcast_services.cli import output

    if out:
        write_table(frame, out, subject.model.grid)
    output.print_notes(notes := (*subject.rows.table.notes, *notes))
    if as_json:
        output.print_json({name: frame.to_dicts(), **more, "notes": notes})
        return
    output.print_frame(frame[[each.name for each in frame if each.count()]])
    if out:
        output.console.print(f"Wrote {out}.")
