"""The interval plot of `robustcast causes`."""

import io
import math
import textwrap
from pathlib import Path

from robustcast._utils.errors import InputError
from robustcast.core.icp.result import ICPResult
from robustcast.core.icp.settings import BINARY_TESTS
from robustcast.tables.io.write import write_whole
from robustcast_services.cli.output import cell

_MOST_LINES = 60
_CAUSE, _OTHER = "#c2410c", "#64748b"


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw to {path}. End its name in .png, .svg or .pdf.")


def save_plot(found: ICPResult, target: str, path: Path) -> None:
    """A line for each candidate's interval. With no intervals, the verdict alone."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    lines = []
    if found.table is not None and found.intervals and found.status != "too_little_data":
        lines = [
            (textwrap.shorten(cell(str(label)), 80), name in found.causes, *found.intervals[label])
            for label, name in found.table.terms.owners.items()
            if name is not None
        ]
        lines = sorted(lines, key=lambda line: not line[1])[:_MOST_LINES]
    # A dollar sign in a column's name is not the start of a formula.
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 1.6 + 0.3 * len(lines)), layout="constrained")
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
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=120)
    write_whole(path, image.getvalue())
