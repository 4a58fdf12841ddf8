"""Results for people who passed pandas."""

from typing import Any

import polars as pl


def like_pandas(frame: pl.DataFrame) -> Any:
    """Through numpy, so that pyarrow need not be installed."""
    import pandas as pd

    converted = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    for name, kind in frame.schema.items():
        if isinstance(kind, pl.Datetime) and kind.time_zone:
            converted[name] = converted[name].dt.tz_localize("UTC").dt.tz_convert(kind.time_zone)
    return converted
