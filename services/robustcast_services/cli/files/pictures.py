"""The pictures of `robustcast causes` and `robustcast effects`."""

import io
import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.settings import BINARY_TESTS
from robustcast.tables.io.write import write_whole
from robustcast_services.cli.output import cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES, _MOST_CURVES = 60, 24
_CAUSE, _OTHER, _CURVE, _BAND = "#c2410c", "#64748b", "#1d5fd1", "#d2dff6"


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw to {path}. End its name in .png, .svg or .pdf.")


def save_intervals(found: ICPResult, target: str, path: Path) -> None:
    """A line for each candidate's interval. With no intervals, the verdict alone."""
    lines = []
    if found.table is not None and found.intervals and found.status != "too_little_data":
        lines = [
            (textwrap.shorten(cell(str(label)), 80), name in found.causes, *found.intervals[label])
            for label, name in found.table.terms.owners.items()
            if name is not None
        ]
        lines = sorted(lines, key=lambda line: not line[1])[:_MOST_LINES]
    with _figure(path, (8, 1.6 + 0.3 * len(lines))) as figure:
        figure.suptitle(textwrap.fill(cell(found.verdict), 80), fontsize=11)
        if lines:
            axes = figure.add_subplot()
            ends = [0.0, *(end for line in lines for end in line[2:] if math.isfinite(end))]
            margin = 0.05 * (max(ends) - min(ends)) or 1.0
            left, right = min(ends) - margin, max(ends) + margin
            axes.axvline(0, color="black", linewidth=0.6)
            for row, (_, is_cause, low, high) in enumerate(lines):
                axes.plot(
                    [max(low, left), min(high, right)],
                    [row, row],
                    "|-" if math.isfinite(high - low) else ":",
                    color=_CAUSE if is_cause else _OTHER,
                    linewidth=3 if is_cause else 1.5,
                    markersize=8,
                )
            axes.set_yticks(range(len(lines)), [line[0] for line in lines])
            scale = "the log odds of " if found.test in BINARY_TESTS else ""
            label = f"Effect per unit on {scale}{target}; joint coverage {found.coverage:.3g}"
            axes.set(xlim=(left, right), ylim=(len(lines) - 0.5, -0.5), xlabel=cell(label))
            axes.spines[["top", "right"]].set_visible(False)


def save_curves(curves: pl.DataFrame, target: str, path: Path) -> None:
    """A panel for each covariate, from one series' `Effects.curves`."""
    parts = curves.partition_by("covariate")[:_MOST_CURVES]
    if not parts:
        raise InputError("No covariate has varied, so there is no curve to draw.")
    across = min(len(parts), 3)
    down = -(-len(parts) // across)
    with _figure(path, (1 + 3 * across, 0.4 + 2.5 * down)) as figure:
        figure.suptitle(cell(f"{curves['series'][0]}, with 95% of the doubt"), fontsize=11)
        for place, rows in enumerate(parts):
            axes, middle = figure.add_subplot(down, across, place + 1), rows["forecast"]
            low, high = (rows[end].fill_null(middle) for end in ("lo_95", "hi_95"))
            if rows["value"].count() > 2:
                axes.fill_between(rows["value"], low, high, color=_BAND)
                axes.plot(rows["value"], middle, color=_CURVE)
            else:
                names = rows["label" if rows["label"].count() else "value"]
                axes.vlines(range(len(rows)), low, high, color=_BAND, linewidth=8)
                axes.plot(middle, "o", color=_CURVE)
                axes.set_xticks(range(len(rows)), [cell(each)[:20] for each in names])
                axes.tick_params("x", rotation=90 * (len(rows) > 3))
                axes.set_xlim(-0.5, len(rows) - 0.5)
            axes.set(xlabel=cell(rows["covariate"][0]), ylabel=cell(target) * (not place % across))
            axes.spines[["top", "right"]].set_visible(False)


@contextmanager
def _figure(path: Path, inches: tuple[float, float]) -> Iterator["Figure"]:
    """It is saved once it has been drawn."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # A dollar sign in a column's name is not the start of a formula.
    with rc_context({"text.parse_math": False}):
        figure, image = Figure(figsize=inches, layout="constrained"), io.BytesIO()
        yield figure
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=120)
    write_whole(path, image.getvalue())
