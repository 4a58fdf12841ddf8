"""What a forecast is made of, in plain words, for people who do not know the models."""

from dataclasses import dataclass

import polars as pl

from robustcast.forecasting.explanation import MakeUp
from robustcast.forecasting.model import Model
from robustcast.forecasting.output import worded
from robustcast.tables.io.raw import listed
from robustcast.tables.table import Table

_WORDS = {
    "stable": "the level and its trend, with the seasons of the whole history",
    "pretrained": "a pretrained model",
    "regression": "a regression on recent values, which all series share",
    "own regression": "the same, adapted to this series",
    "recent regression": "the same, adapted to its latest data",
    "trees": "the regression, corrected by decision trees",
    "autoregression": "the pattern of its own recent values, carried on",
    "smoothing": "a smoothed level, trend and season",
    "quick smoothing": "a smoothed level and trend, with a season that changes quickly",
    "last value": "the last value, repeated",
    "last season": "the last season, repeated",
    "last season, with growth": "the last season, with recent growth added",
    "recent rate": "the average rate of demand, lately",
    "medium rate": "the average rate of demand, over a longer time",
    "long rate": "the average rate of demand, over a long history",
}


@dataclass(frozen=True)
class Ingredients:
    model: Model
    parts: MakeUp

    @classmethod
    def of(cls, model: Model, table: Table, origin: int) -> "Ingredients":
        return cls(model, model.make_up(table, origin))

    @property
    def shares(self) -> pl.DataFrame:
        return self.parts.shares

    def mean_weights(self, series: pl.Series) -> dict[str, float]:
        """By candidate. One that abstains throughout is left out."""
        return dict(self.methods(series).select("candidate", "weight").iter_rows())

    def methods(self, series: pl.Series) -> pl.DataFrame:
        """`candidate`, its `meaning` and its mean `weight` in some series, the heaviest first."""
        external = self.model.columns.external
        words = _WORDS | {name: f"the forecast in the column {name}" for name in external}
        weights = self.parts.weights.filter(
            pl.col("series").is_in(series.implode()), pl.col("weight") > 0
        )
        # Series of different kinds have different candidates.
        share = pl.sum("weight") / max(weights["series"].n_unique(), 1)
        meaning = pl.col("candidate").replace(words).alias("meaning")
        weights = weights.group_by("candidate").agg(share).select("candidate", meaning, "weight")
        return weights.sort("weight", "candidate", descending=True)

    def not_invariant(self, series: pl.Series) -> list[str]:
        """The covariates whose effect has changed, in the cohorts of some series."""
        wanted = {*series}
        found = (names for whose, names in self.parts.not_invariant if not wanted.isdisjoint(whose))
        changed = {name for names in found for name in names}
        return [name for name in self.model.columns.inputs if name in changed]

    def safeguards(self, series: pl.Series) -> list[str]:
        """A sentence on each effect that has changed, and on each doubt about some series."""
        wanted, sentences = {*series}, []
        for variable in self.model.columns.inputs:
            names = {name for each, name in self.parts.followed if each == variable} & wanted
            if names:
                where = f" in {listed(sorted(names), 3)}" if len(wanted) > 1 else ""
                sentences.append(
                    f"The effect of {variable} has broken{where}, and the forecast follows it."
                )
        if changed := self.not_invariant(series):
            sentences.append(
                f"The effect of {listed(changed)} has changed over time: it is not invariant, so "
                "its share is less certain."
            )
        caveats = [(text, name) for text, name in self.parts.caveats if name in wanted]
        return [*sentences, *worded(caveats)]
