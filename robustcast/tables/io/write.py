"""Frames to files that are whole or absent, and safe to open in a spreadsheet."""

import io
import math
import os
import re
import secrets
from collections.abc import Mapping, Set
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.grid import DAY, Grid

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
_PARQUET = (".parquet", ".pq")
_DATE = "yyyy-mm-dd"
_SHEET_ROWS = 2**20 - 1
# Excel has no earlier days, and takes 1900 for a leap year.
_FIRST_SHEET_DAY = datetime(1900, 3, 1)


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would, before the work of filling it is done."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".xlsx", *_PARQUET) or path.is_dir():
        raise InputError(f"{path} is no name for a table. End it with .csv, .xlsx or .parquet.")


def write_table(
    frame: pl.DataFrame, path: str | os.PathLike[str], grid: Grid | None = None
) -> None:
    """Write CSV, a workbook or Parquet, by the extension."""
    check_destination(path)
    suffix = Path(path).suffix.lower()
    if suffix in _PARQUET:
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        content = buffer.getvalue()
    else:
        content = (to_csv if suffix == ".csv" else to_workbook)(frame, grid)
    write_whole(Path(path), content)


def write_streams(
    frames: Mapping[str, pl.DataFrame], path: Path, grids: Set[Grid], *, named: bool
) -> None:
    """Write the forecasts of several streams as one table, if `named` with a `stream` column."""
    parts = [
        frame.with_columns(stream=pl.lit(name)) if named else frame
        for name, frame in frames.items()
    ]
    if len({grid.timezone for grid in grids}) > 1:
        # One column cannot hold times of several zones, except as text.
        as_text = pl.selectors.datetime().dt.to_string("iso:strict").str.replace(r"\.0+", "")
        parts = [part.with_columns(as_text) for part in parts]
    table = pl.concat(parts, how="diagonal_relaxed")
    write_table(table, path, next(iter(grids)) if len(grids) == 1 else None)


def to_csv(frame: pl.DataFrame, grid: Grid | None = None) -> bytes:
    """CSV with ISO 8601 times, and a quote before any text that a spreadsheet would run.

    Times on a `grid` of whole days with no zone are written as dates.
    """
    columns = []
    for column in frame:
        if isinstance(column.dtype, pl.Datetime):
            layout = "%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else "")
            if not column.dtype.time_zone and _holds_dates(column, grid):
                layout = "%Y-%m-%d"
            column = column.dt.to_string(layout)
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = _as_plain_text(column.cast(pl.String))
        columns.append(column.alias(re.sub(_FORMULA, r"'\g<0>", column.name)))
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(buffer)
    return buffer.getvalue()


def to_workbook(
    frame: pl.DataFrame,
    grid: Grid | None = None,
    title: str | None = None,
    about: Mapping[str, str] | None = None,
) -> bytes:
    """An .xlsx file in which times are dates, numbers are numbers and text is text.

    The frame is the first sheet, called `title`. A second lists the headings and texts of `about`.
    A cell has no zone, so a time keeps its wall clock, and its format shows its offset.
    """
    from xlsxwriter import Workbook

    if frame.height > _SHEET_ROWS:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and the table has {frame.height:,}. Use CSV."
        )
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as book:
        sheet, bold = book.add_worksheet(title), book.add_format({"bold": True})
        style = cache(lambda layout: book.add_format({"num_format": layout}))
        for place, column in enumerate(frame):
            _write_text(sheet, 0, place, column.name, bold)
            cells = column.fill_nan(None) if column.dtype.is_float() else column
            layout = _time_layout(column, grid) if isinstance(column.dtype, pl.Datetime) else None
            for row, value in enumerate(cells, 1):
                if isinstance(value, datetime) and value.replace(tzinfo=None) >= _FIRST_SHEET_DAY:
                    offset = f' "{value:%z}"' if value.tzinfo and layout != _DATE else ""
                    cell = value.replace(tzinfo=None), style(f"{layout}{offset}")
                    sheet.write_datetime(row, place, *cell)
                elif isinstance(value, int | float) and math.isfinite(value):
                    sheet.write(row, place, value)
                elif value is not None:
                    _write_text(sheet, row, place, str(value))
            sheet.set_column(place, place, 24 if layout or column.dtype == pl.String else 12)
        sheet.freeze_panes(1, 0)
        if about:
            legend = book.add_worksheet("About")
            legend.set_column(0, 0, 24)
            for row, (heading, text) in enumerate(about.items()):
                _write_text(legend, row, 0, heading, bold)
                _write_text(legend, row, 1, text)
    return buffer.getvalue()


def _write_text(sheet: Any, row: int, place: int, text: str, *style: Any) -> None:
    # XlsxWriter takes a string between these tags for XML, and escapes it only in pieces.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, place, text[0], text[1], text[2:], *style)
    else:
        sheet.write_string(row, place, text, *style)


def _time_layout(times: pl.Series, grid: Grid | None) -> str:
    if _holds_dates(times, grid):
        return _DATE
    return f"{_DATE} hh:mm:ss" if (times.dt.second() > 0).any() else f"{_DATE} hh:mm"


def _holds_dates(times: pl.Series, grid: Grid | None) -> bool:
    whole_days = grid is not None and grid.unit != "second" and not grid.label_seconds % DAY
    return whole_days and times.equals(times.dt.truncate("1d"))


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    final = path.resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            if final.exists():
                draft.chmod(final.stat().st_mode)
            draft.write_bytes(content)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from None


def _as_plain_text(text: pl.Series) -> pl.Series:
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(text.name) if risky.any() else text
