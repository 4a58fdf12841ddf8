"""What a forecast is made of, in plain words, for people who do not know the models."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from robustcast.forecasting.candidates.anchor.robust import NAMES
from robustcast.forecasting.cold_start.blending import cold_start_weights
from robustcast.forecasting.data.observations import Observations
from robustcast.forecasting.model import Model
from robustcast.tables.io.raw import listed
from robustcast.tables.table import Table

_HIGH_GAMMA, _INVARIANT = NAMES
_COLD_START = "cold start"
_NOTABLE_WEIGHT = 0.005
_WORDS = {
    _HIGH_GAMMA: "a regression made to withstand large shifts in the covariates",
    _INVARIANT: "a regression without the covariates whose effect has changed",
    _COLD_START: "a fit on covariates and other series, for want of its own recent history",
    "pretrained": "a pretrained model",
    "long": "a regression that remembers a long history",
    "medium": "a regression that favours the recent past",
    "recent": "a regression on the very latest data",
    "pooled": "a regression that all series share",
    "own": "a regression on this series' own history",
    "own recent": "a regression on this series' latest data",
    "trees": "the regression, corrected by decision trees",
    "autoregression": "the pattern of its own recent values, carried on",
    "smoothing": "a smoothed level, trend and season",
    "quick smoothing": "a smoothed level and trend, with a season that changes quickly",
    "day-ahead": "a separate regression for each time of day",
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
    shares: pl.DataFrame
    """As `Model.shares` gives them."""
    weights: pl.DataFrame
    """`series`, `candidate` and `weight`, as they count in this forecast, with the cold start."""

    @classmethod
    def of(cls, model: Model, table: Table, origin: int) -> "Ingredients":
        shares, own = model.make_up(observations := Observations(table), origin)
        borrowed = cold_start_weights(observations, origin, model.steps, model.settings)
        cold = pl.DataFrame({"series": observations.series, "cold": borrowed})
        rest = own.join(cold, "series", maintain_order="left").select(
            "series", "candidate", pl.col("weight") * (1 - pl.col("cold"))
        )
        cold = cold.select("series", candidate=pl.lit(_COLD_START), weight="cold")
        return cls(model, shares, pl.concat([rest, cold]).filter(pl.col("weight") > 0))

    def mean_weights(self, series: pl.Series) -> dict[str, float]:
        """By candidate. One that abstains throughout is left out."""
        return dict(self.methods(series).select("candidate", "weight").iter_rows())

    def methods(self, series: pl.Series) -> pl.DataFrame:
        """`candidate`, its `meaning` and its mean `weight` in some series, the heaviest first."""
        external = self.model.columns.external
        words = _WORDS | {name: f"the forecast in the column {name}" for name in external}
        weights = self.weights.filter(pl.col("series").is_in(series.implode()))
        # Series of different kinds have different candidates.
        share = pl.sum("weight") / max(weights["series"].n_unique(), 1)
        meaning = pl.col("candidate").replace(words).alias("meaning")
        weights = weights.group_by("candidate").agg(share).select("candidate", meaning, "weight")
        return weights.sort("weight", "candidate", descending=True)

    def not_invariant(self, series: pl.Series) -> list[str]:
        """The covariates whose effect has changed, in the cohorts of some series."""
        wanted, inputs = {*series}, self.model.columns.inputs
        cohorts = (each for each in self.model.cohorts if not wanted.isdisjoint(each.series))
        broken = {k for each in cohorts for k in each.ensemble.regression.robust.broken}
        return [inputs[k] for k in sorted(broken)]

    def safeguards(self, series: pl.Series) -> list[str]:
        """A sentence on each fit that has stepped in for some series, and each break followed."""
        found = self.methods(series).filter(pl.col("weight") >= _NOTABLE_WEIGHT)
        weight = {name: f"{share:.0%}" for name, _, share in found.rows()}
        sentences = []
        if _HIGH_GAMMA in weight:
            sentences.append(
                "A covariate is planned outside the range that the model has seen, so a fit made "
                f"to withstand such shifts has {weight[_HIGH_GAMMA]} of the weight."
            )
        if changed := self.not_invariant(series):
            sentences.append(
                f"The effect of {listed(changed)} has changed lately: it is not invariant. A fit "
                f"that does without it has {weight.get(_INVARIANT, 'next to none')} of the weight."
            )
        wanted, followed = {*series}, defaultdict(list)
        for each in self.model.explain()["breaks"]:
            if each["series"] in wanted:
                followed[each["variable"]].append(each["series"])
        for variable, names in followed.items():
            what = "level" if variable is None else f"effect of {variable}"
            where = f" in {listed(sorted(names), 3)}" if len(wanted) > 1 else ""
            sentences.append(f"The {what} has broken{where}, and the forecast follows the change.")
        if _COLD_START in weight:
            sentences.append(
                f"For want of recent history, {weight[_COLD_START]} of the weight goes to a cold "
                "start, which learns from other series. The covariates' shares do not describe it."
            )
        return sentences
