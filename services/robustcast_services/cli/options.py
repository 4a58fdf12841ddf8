"""The options that say which columns mean what, shared by every command that reads data."""

import csv
import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from robustcast._utils.errors import InputError
from robustcast.tables.columns import LIST_ROLES, Columns

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA",
        help="Files, folders or patterns: CSV, TSV, Parquet, JSON Lines, xlsx, gzip or zip.",
        show_default=False,
    ),
]
Horizon = Annotated[int, typer.Option(min=1, help="How many periods ahead to forecast.")]
Scenario = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FILE",
        help="Also forecast with this file's values of the known covariates. Repeatable.",
    ),
]

_ROLES, _READING = "Columns", "Reading the data"
# Setting, placeholder, help panel and help.
_OPTIONS = [
    ("time", "COL[,COL]", _ROLES, "The time, or its parts, such as year,month,day,hour."),
    ("target", "COL", _ROLES, "What to forecast."),
    ("series", "COL[,COL]", _ROLES, "What tells series apart. For several files: their names."),
    ("known", "A,B", _ROLES, "Covariates known ahead, such as holidays or weather forecasts."),
    ("past", "A,B", _ROLES, "Covariates that are only ever used lagged."),
    ("static", "A,B", _ROLES, "Attributes of a series, for those with no history."),
    ("hierarchy", "A,B", _ROLES, "Labels that group the series, from the top down. Adds totals."),
    ("groups", "A,B", _ROLES, "Labels that each group the series their own way. Adds totals."),
    ("anchor", "A,B", _ROLES, "Columns whose shifts the fit must withstand."),
    ("external", "A,B", _ROLES, "Other people's forecasts: scored, and blended with ours."),
    ("watch", "COL", _ROLES, "The external forecast that the monitor judges in place of ours."),
    ("keep", "A,B", _ROLES, "Columns that no model reads, to split a scorecard by."),
    ("categorical", "A,B", _ROLES, "Covariates whose numbers are labels."),
    ("wide", "A,B|*", _ROLES, "Columns that each hold one series; --target names their values."),
    ("known_at", "COL", _ROLES, "When each value became known, for data that is revised."),
    (
        "missing",
        "V,V",
        _READING,
        "Values that mean no value, such as -9999, or temp=0 for one column.",
    ),
    ("timezone", "ZONE", _READING, "Where the times are local, such as Europe/Berlin."),
    ("frequency", "STEP", _READING, "Gather rows into periods: hourly, daily, 15min and so on."),
    ("repeats", "RULE", _READING, "Combine one period's rows by mean, sum, min, max or count."),
    ("gaps", "RULE", _READING, "A period with no row is missing (the default) or zero."),
    ("repeated_hour", "RULE", _READING, "When clocks go back: order, earlier or later."),
    ("later_rows", "RULE", _READING, "With --repeats and --known-at: later rows add or replace."),
    ("weeks", "RULE", _READING, "Numbered weeks are iso, or epidemiological ones from sunday."),
    ("periods_per_day", "N", _READING, "The time's last part numbers each day's N periods from 1."),
    ("decimal", ".|,", _READING, "The decimal mark, where the file does not settle it."),
    ("sheet", "NAME", _READING, "The sheet of a workbook."),
    ("encoding", "NAME", _READING, "For text that is not Unicode or Western: cp1251, gbk..."),
]


def split_names(text: str | list[str] | None) -> tuple[str, ...]:
    """The names in `a,b`, or in several such. A name with a comma goes in double quotes."""
    lines = [text] if isinstance(text, str) else text or []
    rows = csv.reader((" ".join(line.splitlines()) for line in lines), skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def named_files(scenarios: list[str] | None, out: Path | None) -> dict[str, str]:
    """The file of each `--scenario`, by name. None of them may be the output."""
    from robustcast.tables.read import would_read

    files: dict[str, str] = {}
    for text in scenarios or ():
        name, _, file = (part.strip() for part in text.partition("="))
        if not (name and file):
            raise InputError(f"--scenario is {text!r}. Write it as in --scenario sale=sale.csv.")
        if name in files:
            raise InputError(f"Two scenarios are called {name!r}. Rename one of them.")
        if out and would_read(file, out):
            raise InputError(
                f"--out {out} is the scenario {name!r}. Write the forecasts elsewhere."
            )
        files[name] = file
    return files


def with_columns(command: Callable[..., None]) -> Callable[..., None]:
    """Expand a command's `columns: Columns` parameter into the options that make one.

    A parameter `column_settings` gets the options that were given instead, as a dictionary, and
    then none is required.
    """
    complete = "columns" in inspect.signature(command).parameters
    options = _parameters(required=("time", "target") if complete else ())

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        given = {option.name: arguments.pop(option.name) for option in options}
        settings: dict[str, Any] = {
            name: split_names(value) if name in LIST_ROLES else value
            for name, value in given.items()
            if value is not None
        }
        if complete:
            command(**arguments, columns=Columns(**settings))
        else:
            command(**arguments, column_settings=settings)

    return with_options(expanded, command, ("columns", "column_settings"), options)


def with_options(
    wrapper: Callable[..., None],
    command: Callable[..., None],
    replaced: Sequence[str],
    options: Sequence[inspect.Parameter],
) -> Callable[..., None]:
    """Show typer the command's parameters, with `options` in place of those `replaced`."""
    hints = get_type_hints(command, include_extras=True)
    own = [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[name])
        for name, parameter in inspect.signature(command).parameters.items()
        if name not in replaced
    ]
    wrapper.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *options)}
    return wrapper


def _parameters(required: tuple[str, ...]) -> list[inspect.Parameter]:
    def parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
        needed = name in required
        return inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if needed else None,
            annotation=Annotated[kind if needed else kind | None, option],
        )

    order = typer.Option(
        "--dayfirst/--monthfirst",
        help="How to read 01/02/2024, where the column does not settle it.",
        rich_help_panel=_READING,
        show_default=False,
    )
    final = typer.Option(
        "--final",
        help="Values are final on arrival: use them before their period has ended.",
        rich_help_panel=_READING,
    )
    return [
        *(
            parameter(
                name,
                list[str] if name in LIST_ROLES else int if metavar == "N" else str,
                typer.Option(
                    f"--{name.replace('_', '-')}",
                    metavar=metavar,
                    help=text,
                    rich_help_panel=panel,
                    show_default=False,
                ),
            )
            for name, metavar, panel, text in _OPTIONS
        ),
        parameter("dayfirst", bool, order),
        parameter("final", bool, final),
    ]
