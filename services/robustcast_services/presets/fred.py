"""US unemployment and industrial production from FRED-MD, and real GDP from FRED-QD."""

import glob
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import Upload
from robustcast.tables.read import expand
from robustcast.tables.table import TARGET, Table
from robustcast_services.ingestor.kinds.fred_md import (
    DATE,
    VINTAGE,
    download_newest,
    month_after,
    named_month,
    read_panel,
)

URL = "https://www.stlouisfed.org/-/media/project/frbstl/stlouisfed/research/fred-md"
_TARGETS = {
    "monthly": {"unemployment": "UNRATE", "production": "INDPRO"},
    "quarterly": {"gdp": "GDPC1"},
}
_IN_BOTH = "UNRATE"
# A series that is later than this has been discontinued.
_LONGEST_DELAY = 6


@dataclass(frozen=True)
class _Release:
    levels: Table
    source: dict[str, Any]


def economy(data: Path | None) -> dict[str, Any]:
    releases = _published() if data is None else _newest_at(data)
    return {
        name: _stream(target, releases[frequency])
        for frequency, targets in _TARGETS.items()
        for name, target in targets.items()
        if frequency in releases
    }


def _levels(content: Path | Upload) -> Table:
    return read_panel(content, Columns((DATE,), _IN_BOTH), None, every_series=True).table


def _published() -> dict[str, _Release]:
    releases = {}
    for frequency in _TARGETS:
        url = f"{URL}/{frequency}/current.csv"
        upload, _ = download_newest(url, {}, datetime.now(UTC))
        assert upload is not None
        releases[frequency] = _Release(_levels(upload), {"url": url})
    return releases


def _newest_at(data: Path) -> dict[str, _Release]:
    """The newest file of each database, by a pattern that will also find later vintages."""
    files = [path for path in expand(data) if isinstance(path, Path)]
    files.sort(key=lambda path: named_month(path) or 0)
    newest = {_pattern(path) if data.is_dir() else str(path): path for path in files}
    found = []
    for pattern, path in newest.items():
        # A folder may hold other tables too; a single file must say what is wrong with it.
        with suppress(*([InputError] if data.is_dir() else [])):
            levels = _levels(path)
            release = _Release(levels, {"path": pattern, "vintages": False})
            found.append(((month_after(levels), named_month(path) or 0), release))
    found.sort(key=lambda pair: pair[0])
    releases = {release.levels.grid.name: release for _, release in found}
    if not releases.keys() & _TARGETS.keys():
        raise InputError(f"No file at {data} is FRED-MD or FRED-QD. Check --data.")
    return releases


def _pattern(path: Path) -> str:
    if not VINTAGE.search(path.name):
        return str(path)
    name = VINTAGE.sub(lambda month: f"????{month[0][4]}*", glob.escape(path.name))
    return str(Path(glob.escape(str(path.parent))) / name)


def _stream(target: str, release: _Release) -> dict[str, Any]:
    frame = release.levels.frame.rename({TARGET: _IN_BOTH})
    series = frame.select(pl.selectors.float())
    if target not in series.columns:
        raise InputError(f"The newest file has no series {target}. Check --data.")
    # The ragged end of the newest file shows how long each series takes to be published.
    ends = {cells.name: cells.is_not_null().arg_true()[-1] for cells in series if cells.count()}
    delays = {name: ends[target] - end for name, end in ends.items() if name != target}
    past = [name for name, delay in delays.items() if delay <= _LONGEST_DELAY]
    return {
        "horizon": 1,
        "columns": {"time": DATE, "target": target, "past": past},
        "sources": [{"kind": "fred_md", **release.source}],
        "model": {"delays": {name: delays[name] for name in past if delays[name] > 0}},
    }
