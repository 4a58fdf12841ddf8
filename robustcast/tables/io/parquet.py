"""Parquet with times in a zone such as +05:30, which polars cannot work with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import polars as pl

from robustcast._utils.parquet import scanned


@contextmanager
def scan_parquet(content: Path | bytes) -> Iterator[pl.LazyFrame]:
    """Such times become text with their offset. Collect within the block."""
    with scanned(content) as scan:
        texts = []
        for place, kind in enumerate(scan.collect_schema().dtypes()):
            zone = getattr(kind, "time_zone", None) or ""
            if match := re.fullmatch(r"([+-])(\d\d):(\d\d)", zone):
                offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
                utc = pl.nth(place).dt.convert_time_zone("UTC").dt.replace_time_zone(None)
                wall = utc + offset if match[1] == "+" else utc - offset
                texts.append(wall.dt.to_string(f"%F %T%.f{zone}"))
        yield scan.with_columns(texts) if texts else scan
