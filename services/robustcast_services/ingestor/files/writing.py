"""Files that are still being written are waited for, and never read by halves."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import sleep

from robustcast_services.ingestor.files.fingerprints import File, Fingerprint, inspect
from robustcast_services.ingestor.pull import SourceError

QUIET_SECONDS = 0.25
"""How long a file must have been left alone."""
PATIENCE_SECONDS = 5.0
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
    return list(files.values())


def check_unchanged(files: Iterable[File]) -> None:
    """After reading, make sure that what was read is what was looked at."""
    for file in files:
        if _is_rewritten(file) if file.growing else inspect(file.path, file.now).changed:
            raise _being_written(file.path)


def _is_rewritten(file: File) -> bool:
    """Whether it has changed, other than by growing."""
    now = inspect(file.path, file.now._replace(ends_line=True))
    return now.changed and not now.appended


def _being_written(path: Path) -> SourceError:
    return SourceError(f"{path} is being written. It will be read at the next pull.")
