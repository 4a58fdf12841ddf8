"""Where no row means zero, a series whose source fails or whose file has gone is unknown."""

from collections.abc import Collection, Mapping
from typing import Any

from robustcast.tables.io.naming import undated
from robustcast_services.store.observations import SILENT

HOMES = "homes"
"""In a cursor, the undated name of the file with each series' newest target."""


def with_silence(
    cursors: Mapping[str, dict[str, Any]], failed: Collection[str], since: int
) -> dict[str, dict[str, Any]]:
    """Each source's cursor with its SILENT series. Those that newly are, are so from `since`."""
    heard: set[str] = set()
    for name, cursor in cursors.items():
        files = {undated(file) for file in cursor.get("files", ())}
        for series, home in cursor.get(HOMES, {}).items() if name not in failed else ():
            # An archive's member is named as if the archive were a folder.
            if not files or home in files or any(home.startswith(f"{file}/") for file in files):
                heard.add(series)
    marked = {}
    for name, cursor in cursors.items():
        before, silent = cursor.get(SILENT, {}), sorted(cursor.get(HOMES, {}).keys() - heard)
        marked[name] = cursor | {SILENT: {series: before.get(series, since) for series in silent}}
    return marked
