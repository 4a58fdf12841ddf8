"""What a model says of itself and of each forecast."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats
from robustcast.forecasting.candidates.anchor.robust import NAMES
from robustcast.forecasting.combine.distribution import Distribution
from robustcast.forecasting.combine.limits import Runs
from robustcast.forecasting.data.filters import to_power
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.training.ensemble import Replay
from robustcast.forecasting.tuning import ROBUST
from robustcast.tables.columns import Columns
from robustcast.tables.io.raw import listed

_FEW_BLOCKS = 20


def describe(cohorts: list[Cohort], columns: Columns, settings: ModelSettings) -> dict[str, Any]:
    """Gamma and why, the candidates' mean weights, dropped covariates and breaks."""
    if not cohorts:
        gamma, why = (
            1.0 if settings.gamma is None else settings.gamma,
            "No block has been scored yet.",
        )
        nothing = {
            "gamma_curve": [],
            "weights": {},
            "dropped": [],
            "not_invariant": [],
            "breaks": [],
            "blocks_scored": 0,
        }
        return {"gamma": gamma, "why": why, **nothing}
    ensemble = cohorts[0].ensemble
    choices, weights = ensemble.regression.choices, ensemble.combiner.latest(len(cohorts[0].series))
    return {
        "gamma": choices.gamma,
        "why": choices.why,
        "gamma_curve": list(choices.gamma_curve),
        "weights": dict(zip(ensemble.combiner.names, weights.mean(axis=1).tolist(), strict=True)),
        "dropped": [columns.inputs[variable] for variable in choices.dropped],
        "not_invariant": [columns.inputs[k] for k in ensemble.regression.robust.broken],
        "breaks": [found for cohort in cohorts for found in _breaks(cohort, columns)],
        "blocks_scored": choices.blocks_scored,
    }


def _breaks(cohort: Cohort, columns: Columns) -> Iterator[dict[str, Any]]:
    """Each change is for a standard deviation of its variable, or else of the level."""
    changes = cohort.ensemble.regression.changes.values[-1]
    for variable, series in np.argwhere(changes).tolist():
        name, change = (None, *columns.inputs)[variable], float(changes[variable, series])
        yield {"series": cohort.series[series], "variable": name, "change": change}


def input_shares(replay: Replay, forecasts: Distribution) -> Floats:
    """(covariate, row, series): what each adds beside its usual value, in the user's units."""
    panel, ensemble = replay.panel, replay.ensemble
    weights = ensemble.combiner.regulars.latest(len(panel.series))
    mix = weights[: len(ensemble.regression.memories)] + 1e-6
    effects = ensemble.regression.effects(panel, replay.queries, mix / mix.sum(axis=0))
    # The way back from the panel's scale is taken as straight, with its slope at halfway.
    power, factors = panel.kind.power, panel.factors[replay.queries.targets]
    halfway = to_power(forecasts.mean / factors, power) - effects.sum(axis=0) / 2
    shares = effects * np.abs(halfway) ** (1 / power - 1) / power * factors
    return np.asarray(np.nan_to_num(shares * (forecasts.mean != 0)))


def applied_weights(replay: Replay, forecasts: Distribution, gap: int) -> pl.DataFrame:
    """`series`, `candidate` and its mean `weight` over the periods delivered, where above zero."""
    combiner, names = replay.ensemble.combiner, replay.panel.series
    weights = combiner.applied((replay.served & np.isfinite(forecasts.mean))[:, gap:])
    summed = weights.sum(axis=1)
    candidates, series = np.nonzero(summed)
    return pl.DataFrame(
        {
            "series": pl.Series(names, dtype=pl.String).gather(series),
            "candidate": pl.Series(combiner.names).gather(candidates),
            "weight": (summed / summed.sum(axis=0))[candidates, series],
        }
    )


def caveats(replay: Replay, forecasts: Distribution) -> list[tuple[str, str]]:
    """Pairs of what should be said and the series that it concerns; empty for all of them."""
    panel, queries, made = replay.panel, replay.queries, np.isfinite(forecasts.mean)
    blind, retired = panel.lacks_known(queries), replay.retired(queries)
    found = {
        "the history is too short or does not vary, so this is a simple fallback forecast.": (
            (replay.regression.scale == 0) & made
        ),
        "where the known covariates have no future values, a model that needs none was used. "
        "Give them as rows with an empty target, or as a table of future values.": blind & made,
        "times of the week that have had no data are not forecast.": ~made & ~retired,
    }
    for covariate in panel.covariates:
        if covariate.known:
            absent = np.isnan(covariate.values[queries.targets]) & ~blind & made
            found[f"where {covariate.name!r} has no future value, a usual one stands in."] = absent
    weights = replay.ensemble.combiner.latest(len(panel.series))
    names, broken = replay.ensemble.combiner.names, replay.ensemble.regression.robust.broken
    counts = (weights[:, None] >= 0.02) & replay.served
    unusual = (replay.regression.novelty >= ROBUST.unusual) & made
    text = "a known covariate lies outside its range in training, so the band is wider"
    if NAMES[0] in names:
        heeded = counts[names.index(NAMES[0])]
        found[f"{text} and a fit at a high gamma has weight."] = unusual & heeded
        found[f"{text}."] = unusual & ~heeded
    if broken:
        left_out = listed([repr(panel.covariates[variable].name) for variable in broken])
        heeded = counts[names.index(NAMES[1])]
        found[f"the effect of {left_out} has changed, so a fit without it has weight."] = (
            made & heeded
        )
    if runs := Runs.of(panel, queries):
        both = "The band holds both readings."
        doubted = (runs.blocks > 0) & ~runs.believed & made
        found[
            f"the last values may be a fault, so the forecast does not follow them yet. {both}"
        ] = doubted
        found[f"the last values looked like a fault, but have lasted and are followed. {both}"] = (
            runs.believed & made
        )
    pairs = [
        (text, panel.series[series])
        for text, cells in found.items()
        for series in np.flatnonzero(cells.any(axis=0))
    ]
    if (scored := replay.ensemble.regression.choices.blocks_scored) < _FEW_BLOCKS:
        pairs.append((f"Only {scored} blocks have been scored, so the intervals are rough.", ""))
    return pairs
