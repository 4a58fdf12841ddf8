"""How good forecasts were, in the figures that planners use, beside the toughest naive forecast.

Absolute errors are those of the median. Squared errors and bias are those of the mean.
"""

from collections.abc import Sequence

import polars as pl

from robustcast._utils.errors import InputError
from robustcast.forecasting.evaluation.baselines import NAIVE, SCALE
from robustcast.tables.io.raw import listed

OWN, ZEROS = "robustcast", "all zeros"
SPLITS = {
    "weekday": pl.col("time").dt.weekday(),
    "hour": pl.col("time").dt.hour(),
    "month": pl.col("time").dt.month(),
}
"""Ways to split a scorecard beside the columns of the forecasts. Monday is weekday 1."""
BUILT_IN = ("series", "step", "level", "origin", "time", "model", *SPLITS)

TITLES = {
    "mase": "MASE",
    "wape": "WAPE",
    "bias": "bias",
    "pinball": "pinball",
    "coverage_80": "in 80%",
    "coverage_95": "in 95%",
    "width_80": "80% width",
}
"""The figures that people are shown."""

_AS_GOOD = 1.01


def scorecard(
    rows: pl.DataFrame, others: Sequence[str] = (), by: str | None = None
) -> pl.DataFrame:
    """A row for our forecast, for the naive one with the least absolute error, and for each other.

    `rows` has `actual`, `mean`, `median`, the four bounds, `SCALE`, some of `NAIVE` and the columns
    `others`, each of which is scored where it has a value. With `by`, each of its values has such
    rows. The figures `wape`, `bias`, `coverage_80`, `coverage_95` and `width_80` are per cent: bias
    is forecast less actual, and it and the width are of the actual total.
    """
    if by is not None and by not in rows.columns:
        if by not in SPLITS:
            usable = [name for name in BUILT_IN if name in rows.columns or name in SPLITS]
            raise InputError(
                f"The scorecard cannot be split by {by!r}. Use {listed(usable, 12)}, a covariate, "
                "or a column that is named in `hierarchy` or `keep`."
            )
        rows = rows.with_columns(SPLITS[by].alias(by))
    rows, keys = (
        rows.drop_nulls("actual"),
        [pl.lit(0).alias("__key__") if by is None else pl.col(by).alias("__key__")],
    )
    naive = pl.concat(
        _figures(rows, keys, name, NAIVE[name]) for name in NAIVE if name in rows.columns
    )
    toughest = naive.sort("mae", maintain_order=True).unique(
        "__key__", keep="first", maintain_order=True
    )
    parts = [
        _figures(rows, keys, None, OWN),
        toughest,
        *(_figures(rows, keys, n, n) for n in others),
    ]
    card = pl.concat(parts, how="diagonal").sort("__key__", maintain_order=True)
    if by in card.columns:
        raise InputError(f"The scorecard has its own {by!r}. Rename that column to split by it.")
    return card.drop("__key__") if by is None else card.rename({"__key__": by})


def shown(figure: str, value: float | None) -> str:
    """One of the figures in `TITLES`, as text."""
    if value is None:
        return ""
    if figure in ("mase", "pinball"):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{value:+.1f}%" if figure == "bias" else f"{value:.1f}%"


def verdict(rows: pl.DataFrame) -> str:
    """Says whether a naive forecast, or all zeros, would have done as well."""
    rows, key = rows.drop_nulls("actual").with_columns(zero=0.0), [pl.lit(0).alias("__key__")]
    own = _figures(rows, key, None, OWN).row(0, named=True)
    names = {name: title for name, title in NAIVE.items() if name in rows.columns} | {"zero": ZEROS}
    naive = pl.concat(_figures(rows, key, name, title) for name, title in names.items())
    findings = []
    for figure, words in (("mae", "typical error (MAE)"), ("rmse", "error of the mean (RMSE)")):
        best = naive.sort(figure, maintain_order=True).row(0, named=True)
        name = best["forecast"] if best["forecast"] == ZEROS else f"the {best['forecast']} forecast"
        if best[figure] <= _AS_GOOD * own[figure]:
            findings.append(f"on the {words}, {name} would have done as well or better")
        else:
            findings.append(
                f"the {words} is {1 - own[figure] / best[figure]:.0%} below that of {name}"
            )
    text = "; ".join(findings)
    return f"{text[0].upper()}{text[1:]}."


def _figures(
    rows: pl.DataFrame, keys: list[pl.Expr], column: str | None, title: str
) -> pl.DataFrame:
    """Of one column of point forecasts, or else of our own distribution."""
    actual, total = pl.col("actual"), pl.col("actual").abs().sum() / 100
    median, mean = pl.col(column or "median"), pl.col(column or "mean")
    error, scale = (actual - median).abs(), pl.when(pl.col(SCALE) > 0).then(SCALE)
    figures = {
        "rows": pl.len(),
        "mase": (error / scale).mean(),
        "wape": error.sum() / total,
        "bias": (mean - actual).sum() / total,
        "mae": error.mean(),
        "rmse": (mean - actual).pow(2).mean().sqrt(),
        "pinball": error.mean(),
    }
    if column is None:
        low, high = actual - pl.col("lo_80"), actual - pl.col("hi_80")
        tails = pl.max_horizontal(0.1 * low, -0.9 * low) + pl.max_horizontal(
            0.9 * high, -0.1 * high
        )
        figures |= {"pinball": ((error + 2 * tails) / 3).mean()}
        figures |= {
            f"coverage_{n}": 100 * actual.is_between(f"lo_{n}", f"hi_{n}").mean() for n in (80, 95)
        }
        figures |= {"width_80": (pl.col("hi_80") - pl.col("lo_80")).sum() / total}
    scored = rows.filter(mean.is_not_null()).with_columns(keys).group_by("__key__").agg(**figures)
    finite = pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64))
    return scored.with_columns(finite).insert_column(1, pl.lit(title).alias("forecast"))
