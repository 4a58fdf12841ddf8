"""Scan Parquet, also where its times have a zone such as +05:30, at which polars panics."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import polars as pl

_PART_HOUR_ZONE = re.compile(rb"[+-]\d\d:(?!00)\d\d")
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_environment = Lock()
_settings_before: list[str | None] = []
"""One for each open scan, so that the last to close puts back what the first one found."""


@contextmanager
def scanned(content: Path | bytes) -> Iterator[pl.LazyFrame]:
    """Collect within the block: only the environment can tell polars to accept such a zone."""
    schema = base64.b64decode(pl.read_parquet_metadata(content).get("ARROW:schema", ""))
    if not _PART_HOUR_ZONE.search(schema):
        yield pl.scan_parquet(content, glob=False, hive_partitioning=False)
        return
    with _environment:
        _settings_before.append(os.environ.get(_ANY_ZONE))
        os.environ[_ANY_ZONE] = "1"
    try:
        yield pl.scan_parquet(content, glob=False, hive_partitioning=False)
    finally:
        with _environment:
            if (before := _settings_before.pop()) is None:
                del os.environ[_ANY_ZONE]
            else:
                os.environ[_ANY_ZONE] = before
