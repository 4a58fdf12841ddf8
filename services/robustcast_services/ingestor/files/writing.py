"""Files that are still being written are waited for, and never read by halves."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from time import sleep

import numpy as np
import polars as pl

from robustcast.tables.io.raw import FILE, LINE, quoted
from robustcast.tables.table import PERIOD, SERIES, TARGET
from robustcast.tables.tidy import Placed
from robustcast_services.ingestor.files.fingerprints import File, Fingerprint, inspect
from robustcast_services.ingestor.pull import SourceError

QUIET_SECONDS = 0.25
"""How long a file must have been left alone."""
PATIENCE_SECONDS = 5.0
_FEWEST_PERIODS = 8
_LOG_GROWTH = 1.02
"""A file that grows by less than this while it is waited for is a log, and no export."""


def when_quiet(paths: Sequence[Path], seen: Mapping[str, Fingerprint]) -> list[File]:
    """Each file compared with what was `seen` of it, once its writer has paused."""
    files = {path: inspect(path, seen.get(str(path))) for path in paths}
    first, deadline = dict(files), time.monotonic() + PATIENCE_SECONDS
    busy = [
        path
        for path, file in files.items()
        if file.changed and abs(time.time() - path.stat().st_mtime) < QUIET_SECONDS
    ]
    while busy and time.monotonic() < deadline:
        sleep(QUIET_SECONDS)
        busy = [path for path in busy if inspect(path, files[path].now).changed]
        files |= {path: inspect(path, seen.get(str(path))) for path in busy}
    for path in busy:
        if files[path].now.size > _LOG_GROWTH * first[path].now.size or _is_rewritten(first[path]):
            raise _being_written(path)
        files[path] = replace(files[path], unfinished=not files[path].now.ends_line, growing=True)
    # Among files that have come whole, a new one that only looks cut off is believed in the end.
    return [
        replace(file, cut_off=False) if seen and not (file.last or file.is_fresh) else file
        for file in files.values()
    ]


def check_unchanged(files: Iterable[File]) -> None:
    """After reading, make sure that what was read is what was looked at."""
    for file in files:
        if _is_rewritten(file) if file.growing else inspect(file.path, file.now).changed:
            raise _being_written(file.path)


def check_not_stalled(file: File, placed: Placed) -> None:
    """Refuse a file whose order promises a next row, of a series that was never silent so long."""
    names = [raw.name for raw in placed.raws]
    if file.name not in names:
        return
    everywhere = placed.rows.select(SERIES, PERIOD, FILE, LINE, TARGET)
    rows = everywhere.filter(pl.col(FILE) == names.index(file.name)).sort(LINE)
    ends = rows.drop_nulls(TARGET).group_by(SERIES).agg(pl.max(PERIOD))
    if ends.is_empty():
        return
    name, end = rows[SERIES][-1], ends.select(pl.max(PERIOD)).item()
    if rows[PERIOD].is_sorted():
        # In order of time, the next is the series that followed this one in the period before.
        order = rows.filter(pl.col(PERIOD) == end - 1)[SERIES].to_list()
        name = next((after for before, after in pairwise(order) if before == name != after), name)
    elif rows[SERIES].rle().len() > rows[SERIES].n_unique():
        return
    periods = np.unique(everywhere.filter(pl.col(SERIES) == name).drop_nulls(TARGET)[PERIOD])
    others = ends.filter(pl.col(SERIES) != name)[PERIOD]
    # A few rows say little of a series' gaps, unless no other series has stopped so early.
    is_telling = len(periods) >= _FEWEST_PERIODS or (len(periods) and (others > periods[-1]).all())
    if is_telling and end - periods[-1] > 2 * (np.diff(periods).max(initial=1) - 1):
        sign = (
            "has been left alone for ten minutes" if file.now.ends_line else "ends in a line break"
        )
        raise SourceError(
            f"{file.path} looks half written: it stops at {placed.grid.time(periods[-1])} for "
            f"{quoted(name)}, while other series go on. It will be read when it {sign}."
        )


def _is_rewritten(file: File) -> bool:
    """Whether it has changed, other than by growing."""
    now = inspect(file.path, file.now._replace(ends_line=True))
    return now.changed and not now.appended


def _being_written(path: Path) -> SourceError:
    return SourceError(f"{path} is being written. It will be read at the next pull.")
