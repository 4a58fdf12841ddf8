"""Nowcasts of US growth, with one, two and three of the quarter's months known.

    python -m benchmarks.forecasting.nowcast [FIRST_YEAR LAST_YEAR]

Each is a fresh fit to the file as it would have stood, though with today's revised figures.
"""

import sys
from datetime import date

import numpy as np
import polars as pl

import robustcast as rc
from benchmarks.places import DATA


def main(first: int = 2005, last: int = 2019) -> None:
    rows = pl.read_csv(DATA / "us_gdp/growth.csv", try_parse_dates=True)
    indicators = [name for name in rows.columns if name not in ("date", "gdp")]
    is_tested = pl.col("date").is_between(date(first, 1, 1), date(last, 12, 31))
    quarters = rows.with_row_index().filter(is_tested).drop_nulls("gdp")
    print("months known  RMSE  in 80%")
    for months in range(4):
        model = rc.Forecaster(
            time="date", target="gdp", known=indicators if months else None, horizon=1
        )
        nowcasts = pl.concat(
            model.fit(
                rows.head(end - 2 + months).with_columns(pl.when(pl.col("date") < when).then("gdp"))
                if months
                else rows.head(end).drop_nulls("gdp")
            ).predict()
            for end, when in quarters.select("index", "date").rows()
        )
        actual = quarters["gdp"]
        rmse = np.sqrt(((nowcasts["forecast"] - actual) ** 2).mean())
        covered = ((nowcasts["lo_80"] <= actual) & (actual <= nowcasts["hi_80"])).mean()
        print(f"{months:12}  {rmse:.2f}  {covered:6.0%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
