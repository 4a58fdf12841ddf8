"""Frames to files that are whole or absent, and safe to open in a spreadsheet."""

import io
import os
import re
import secrets
from collections.abc import Mapping, Set
from pathlib import Path

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.grid import DAY, Grid

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
_PARQUET = (".parquet", ".pq")


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would, before the work of filling it is done."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", *_PARQUET) or path.is_dir():
        raise InputError(f"{path} is no name for a table. End it with .csv or .parquet.")


def write_table(
    frame: pl.DataFrame, path: str | os.PathLike[str], grid: Grid | None = None
) -> None:
    """Write CSV or Parquet, by the extension."""
    check_destination(path)
    if Path(path).suffix.lower() in _PARQUET:
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        write_whole(Path(path), buffer.getvalue())
    else:
        write_whole(Path(path), to_csv(frame, grid))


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
    write_table(pl.concat(parts), path, next(iter(grids)) if len(grids) == 1 else None)


def to_csv(frame: pl.DataFrame, grid: Grid | None = None) -> bytes:
    """CSV with ISO 8601 times, and a quote before any text that a spreadsheet would run.

    Times on a `grid` of whole days with no zone are written as dates.
    """
    dates = grid is not None and grid.unit != "second" and not grid.label_seconds % DAY
    columns = []
    for column in frame:
        if isinstance(column.dtype, pl.Datetime):
            layout = "%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else "")
            if dates and not column.dtype.time_zone and column.equals(column.dt.truncate("1d")):
                layout = "%Y-%m-%d"
            column = column.dt.to_string(layout)
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = _as_plain_text(column.cast(pl.String))
        columns.append(column.alias(re.sub(_FORMULA, r"'\g<0>", column.name)))
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(buffer)
    return buffer.getvalue()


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
