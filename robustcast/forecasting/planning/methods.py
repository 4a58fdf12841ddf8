"""The candidates in plain words, for people who do not know the models."""

import polars as pl

from robustcast.forecasting.model import Model

_WORDS = {
    "long": "a regression that remembers a long history",
    "medium": "a regression that favours the recent past",
    "recent": "a regression on the very latest data",
    "pooled": "a regression that all series share",
    "own": "a regression on this series' own history",
    "own recent": "a regression on this series' latest data",
    "trees": "the regression, corrected by decision trees",
    "autoregression": "the pattern of its own recent values, carried on",
    "theta": "a smoothed level and season, with a steady trend",
    "damped trend": "a smoothed level and season, with a trend that fades",
    "day-ahead": "a separate regression for each time of day",
    "last value": "the last value, repeated",
    "last season": "the last season, repeated",
    "last season, with growth": "the last season, with recent growth added",
    "recent rate": "the average rate of demand, lately",
    "medium rate": "the average rate of demand, over a longer time",
    "long rate": "the average rate of demand, over a long history",
}


def described_weights(model: Model, series: pl.Series) -> pl.DataFrame:
    """`candidate`, its `meaning` and its mean `weight` in some series, the heaviest first."""
    words = _WORDS | {name: f"the forecast in the column {name}" for name in model.columns.external}
    weights = model.weights().filter(pl.col("series").is_in(series.implode()))
    # Series of different kinds have different candidates.
    share = pl.sum("weight") / max(weights["series"].n_unique(), 1)
    weights = weights.group_by("candidate").agg(share).filter(pl.col("weight") > 0)
    meaning = pl.col("candidate").replace(words).alias("meaning")
    return weights.select("candidate", meaning, "weight").sort(
        "weight", "candidate", descending=True
    )
