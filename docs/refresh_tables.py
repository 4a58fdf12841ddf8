"""Rewrite the parts of the manual that come from the code: `python -m docs.refresh_tables`.

Each stands between a comment with its name and an `end` comment.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from typer.main import get_group

import robustcast
from robustcast_services.cli.app import app
from robustcast_services.web.metrics import GAUGES

PAGES = [Path(__file__).with_name(name) for name in ("reference.md", "deployment.md")]
_PART = re.compile(r"<!--(\w+)-->\n.*?<!--end-->", re.DOTALL)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) + "."


def _options(*panels: str) -> str:
    rows = ["| option | meaning |", "|---|---|"]
    for option in get_group(app).commands["forecast"].params:
        if option.rich_help_panel in panels:
            flags = ", ".join(option.opts + option.secondary_opts)
            usage = f"{flags} {option.metavar or ''}".strip().replace("|", r"\|")
            rows.append(f"| `{usage}` | {option.help} |")
    return "\n".join(rows)


def refreshed(page: Path) -> str:
    parts = {
        "commands": f"The commands are {_listed(get_group(app).commands)}",
        "columns": _options("Columns", "Reading the data"),
        "model": _options("Model", "Output"),
        "names": _listed(robustcast.__all__),
        "metrics": _listed(GAUGES),
    }
    text = page.read_text(encoding="utf-8")
    return _PART.sub(lambda found: f"<!--{found[1]}-->\n{parts[found[1]]}\n\n<!--end-->", text)


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(refreshed(each), encoding="utf-8")
