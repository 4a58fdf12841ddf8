"""Rouse's college data, as the published study of it by ICP had it."""

from pathlib import Path

import polars as pl


def college_distance(folder: Path) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    table = pl.read_csv(folder / "college_distance/CollegeDistance.csv")
    x = table.drop("rownames", "education", "distance", "ethnicity").with_columns(
        (table["ethnicity"] == group).alias(group) for group in ("afam", "hispanic")
    )
    return x, table["education"] >= 16, table["distance"]
