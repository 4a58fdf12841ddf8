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
    ("risk_quantile", float, "Q", "The quantile of block risk to keep low. Default: 0.9."),
    ("half_life", float, "BLOCKS", "How fast to forget, in days or slower periods."),
    ("window", int, "BLOCKS", "Learn evenly from this many days or slower periods."),
    ("method", str, "auto|linear|forest|boost", "Which trees join the linear models."),
    ("country", str, "CODE", "Whose public holidays apply, such as US or US-MN."),
    ("delay", list[str], "COL=N", "The target or a past covariate is published N periods late."),
    ("sign", list[str], "COL=+|-", "The known direction of a covariate's effect."),
    ("event", list[str], "NAME=START[..END]", "A planned event. One name, one effect."),
    ("exclude", list[str], "START[..END]", "Treat these targets as missing."),
    ("pretrained", str, "NAME", "A Chronos model or folder that joins the candidates."),
]
_OUTPUT = [
    ("point", str, "mean|median", "What the forecast column holds. Default: the mean."),
    ("quantiles", list[str], "0.1,0.99", "Add a column for each quantile."),
    ("exceeds", list[str], "VALUE", "Add the chance that the target is above a value."),
    ("cumulative", bool, None, "Each row is the total from the first step to its own."),
    ("totals", str, "week|month|quarter|year", "Each row is one calendar period's total."),
    ("bounds", str, "LOW,HIGH", "Limits on the target; either may be empty."),
    ("gap", int, "N", "Skip N periods after the origin, as a day-ahead market does."),
]


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Expand a command's `model_settings` parameter into options. It gets those that were given."""

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name, *_ in (*_OPTIONS, *_OUTPUT)}
        command(**arguments, model_settings=_settings(given))

    parameters = []
    for name, kind, metavar, text in (*_OPTIONS, *_OUTPUT):
        flag = f"--{name.replace('_', '-')}"
        panel = "Output" if any(name == each[0] for each in _OUTPUT) else "Model"
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel)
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
    for name in settings.keys() & {"quantiles", "exceeds"}:
        settings[name] = numbers(name, settings[name])
    if "bounds" in settings:
        ends = settings["bounds"].split(",")
        settings["bounds"] = tuple(_number("bounds", end) if end.strip() else None for end in ends)
    if "delay" in settings:
        delays = dict(
            _pair("--delay", text, "sales=2") for text in split_names(settings.pop("delay"))
        )
        for column, periods in delays.items():
            if not periods.isdecimal():
                raise InputError(f"The delay of {column!r} is {periods!r}. Use 0 periods or more.")
        settings["delays"] = {column: int(periods) for column, periods in delays.items()}
    if "sign" in settings:
        signs = split_names(settings.pop("sign"))
        settings["signs"] = dict(_pair("--sign", text, "price=-") for text in signs)
    if "event" in settings:
        events = (_pair("--event", text, "sale=2024-11-29") for text in settings.pop("event"))
        settings["events"] = tuple(span(*event) for event in events)
    if "exclude" in settings:
        settings["exclude"] = tuple(span("--exclude", times) for times in settings["exclude"])
    return settings


def numbers(option: str, given: list[str] | None) -> tuple[float, ...]:
    return tuple(_number(option, text) for text in split_names(given))


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{option} has {text!r}. Use numbers, with commas between.") from None


def _pair(flag: str, text: str, example: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not (name.strip() and value.strip()):
        raise InputError(f"{flag} is {text!r}. Write it as in {flag} {example}.")
    return name.strip(), value.strip()
