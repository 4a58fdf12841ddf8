"""What commands print. Results go to standard output; notes and progress to standard error."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from datetime import date, datetime
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any

from rich.console import Console

from robustcast._utils.progress import listening

if TYPE_CHECKING:
    import polars as pl

# A pipe on Windows, or an ASCII locale, cannot take every letter of a name.
if isinstance(sys.stdout, TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")

# Markup is off so that a name such as "[red]" stays text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def plain(value: Any) -> Any:
    """A value as JSON can hold it: ISO times, and null for NaN and infinity."""
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        errors.print(f"Note: {note}", style="yellow")


def cell(value: Any) -> str:
    """A value for people to read."""
    if value is None or value != value:
        return "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, datetime):
        precision = "seconds" if value.second else "minutes"
        return value.isoformat(" ", precision).replace("+00:00", " UTC")
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def print_rows(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None
) -> None:
    from rich import box
    from rich.table import Table

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        numeric = any(isinstance(row[position], int | float) for row in rows)
        table.add_column(header, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    if title:
        console.print(title, style="bold")
    # A pipe has no width to fold at.
    wide = Console(markup=False, highlight=False, emoji=False, width=240)
    (console if console.is_terminal else wide).print(table, soft_wrap=False)


def print_frame(frame: "pl.DataFrame", title: str | None = None, limit: int = 48) -> None:
    print_rows(frame.columns, frame.head(limit).rows(), title)
    if frame.height > limit:
        console.print(f"… and {frame.height - limit:,} more rows", style="dim")


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal. Call what it gives with the share done, from 0 to 1."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        inner = bar.add_task("", total=1, visible=False)

        def show(step: str, share: float) -> None:
            bar.update(inner, description=step, completed=share, visible=share < 1)

        with listening(show):
            yield lambda share: bar.update(task, total=1, completed=share)
