"""The options that change the model, shared by `forecast` and `backtest`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from robustcast._utils.errors import InputError
from robustcast_services.cli.options import split_names, with_options

# Setting, type, placeholder and help.
_OPTIONS = [
    ("gamma", float, "G", "Fix the anchor penalty; 1 is none. Default: chosen."),
    ("quantile", float, "Q", "The quantile of block risk to keep low. Default: 0.9."),
    ("half_life", float, "BLOCKS", "How fast to forget, in days or slower periods."),
    ("window", int, "BLOCKS", "Learn evenly from this many days or slower periods."),
    ("method", str, "auto|linear|forest|boost", "Which trees join the linear models."),
    ("country", str, "CODE", "Whose public holidays apply, such as US or US-MN."),
    ("delay", list[str], "COL=N", "The target or a past covariate is published N periods late."),
    ("event", list[str], "NAME=START[..END]", "A planned event. One name, one effect."),
    ("exclude", list[str], "START[..END]", "Treat these targets as missing."),
]


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Expand a command's `model_settings` parameter into options. It gets those that were given."""

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name, *_ in _OPTIONS}
        command(**arguments, model_settings=_settings(given))

    parameters = []
    for name, kind, metavar, text in _OPTIONS:
        flag = f"--{name.replace('_', '-')}"
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Model")
        annotation: Any = Annotated[kind | None, option]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    return with_options(expanded, command, ("model_settings",), parameters)


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    from robustcast.forecasting.settings import Span

    def span(name: str, times: str) -> Span:
        start, _, end = times.partition("..")
        return Span(name, start.strip(), end.strip() or None)

    settings = {name: value for name, value in given.items() if value is not None}
    if "delay" in settings:
        delays = dict(
            _pair("--delay", text, "sales=2") for text in split_names(settings.pop("delay"))
        )
        for column, periods in delays.items():
            if not periods.isdecimal():
                raise InputError(f"The delay of {column!r} is {periods!r}. Use 0 periods or more.")
        settings["delays"] = {column: int(periods) for column, periods in delays.items()}
    if "event" in settings:
        events = (_pair("--event", text, "sale=2024-11-29") for text in settings.pop("event"))
        settings["events"] = tuple(span(*event) for event in events)
    if "exclude" in settings:
        settings["exclude"] = tuple(span("--exclude", times) for times in settings["exclude"])
    return settings


def _pair(flag: str, text: str, example: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not (name.strip() and value.strip()):
        raise InputError(f"{flag} is {text!r}. Write it as in {flag} {example}.")
    return name.strip(), value.strip()
