"""Scan Parquet, also where its times have a zone such as +05:30, at which polars panics."""

import base64
import re
from datetime import timedelta
from pathlib import Path

import polars as pl

# In Arrow's schema, a text follows its length.
_PART_HOUR_ZONE = re.compile(rb"(?<=\x06\0\0\0)([+-]\d\d):(?!00)(\d\d)(?=\0)")


def scan_parquet(content: Path | bytes) -> pl.LazyFrame:
    stated = pl.read_parquet_metadata(content).get("ARROW:schema", "").encode()
    schema = base64.b64decode(stated)
    zone = _PART_HOUR_ZONE.search(schema)
    if zone is None:
        return pl.scan_parquet(content, glob=False, hive_partitioning=False)
    # The values are instants, whatever the zone. Read in UTC, they are given their offset as text.
    data = content.read_bytes() if isinstance(content, Path) else content
    in_utc = data.replace(stated, base64.b64encode(_PART_HOUR_ZONE.sub(b"+00:00", schema)))
    offset = timedelta(hours=int(zone[1]), minutes=int(zone[1][:1] + zone[2]))
    wall = pl.selectors.datetime(time_zone="UTC").dt.replace_time_zone(None) + offset
    return pl.scan_parquet(in_utc).with_columns(wall.dt.to_string(f"%F %T%.f{zone[0].decode()}"))
