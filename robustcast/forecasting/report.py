"""Backtests as one HTML page that needs no other file, no script and no network."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from robustcast.forecasting.evaluation import plots, scorecard
from robustcast.forecasting.evaluation.summary import METHODS, Backtest
from robustcast.tables.io.raw import counted, listed
from robustcast.tables.io.write import write_whole

_SERIES_PLOTTED, _MOST_ROWS = 5, 200


def write_report(
    results: Mapping[str, Backtest], path: str | os.PathLike[str], by: Sequence[str] = ()
) -> None:
    """Write a section for each named backtest, with its scorecard also split by each of `by`."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": _number,
        "percent": "{:.1%}".format,
        "image": lambda svg: f"data:image/svg+xml;base64,{b64encode(svg).decode()}",
        "counted": counted,
        "listed": listed,
    }
    template = files(__package__).joinpath("evaluation/report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        results={name: result.in_polars() for name, result in results.items()},
        plots=plots,
        scorecard=scorecard,
        splits=by,
        methods=METHODS,
        series_plotted=_SERIES_PLOTTED,
        most_rows=_MOST_ROWS,
    )
    write_whole(Path(path), page.encode())


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
