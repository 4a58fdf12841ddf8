"""What a model says of itself and of each forecast."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from robustcast._utils.arrays import Flags, Floats
from robustcast.forecasting.combine.distribution import COLD_START, FALLBACK, Distribution
from robustcast.forecasting.regimes.filter import State
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable.invariance import Invariance
from robustcast.forecasting.training.cohort import Cohort
from robustcast.forecasting.training.replay import Replay


@dataclass(frozen=True)
class MakeUp:
    shares: pl.DataFrame
    """Each mean as a sum, in the user's units: `history`, and each covariate's share."""
    weights: pl.DataFrame
    """`series`, `candidate` and `weight`, as they count here: nothing where one abstains."""
    not_invariant: list[tuple[tuple[str, ...], list[str]]]
    """Each cohort's series, and the covariates whose effect on them has changed."""
    followed: list[tuple[str, str]]
    """As `followed_breaks` gives them."""
    caveats: list[tuple[str, str]]
    """As `caveats` gives them."""


def describe(cohorts: list[Cohort], settings: ModelSettings) -> dict[str, Any]:
    """Gamma and why, and the candidates' mean weights over the horizon, in the first cohort."""
    if not cohorts or (choice := cohorts[0].stable.gamma) is None:
        gamma, why = settings.gamma or 0.0, "No block has been scored yet."
        return {"gamma": gamma, "why": why, "gamma_curve": [], "weights": {}, "blocks_scored": 0}
    cohort = cohorts[0]
    return {
        "gamma": float(choice.value),
        "why": choice.why,
        "gamma_curve": list(choice.curve),
        "weights": cohort.combiner.mean_weights(cohort.epochs.horizon),
        "blocks_scored": cohort.scored,
    }


def input_effects(replay: Replay) -> Floats:
    """(covariate, row, series): what each adds beside its usual value, on the link's scale."""
    panel, queries, structure = replay.panel, replay.queries, replay.panel.structure
    effects = np.zeros((len(panel.covariates), len(queries), len(panel.series)))
    for variable, covariate in enumerate(panel.covariates):
        if covariate.known:
            effects[variable] = structure.parts[variable][queries.targets]
        else:
            effects[variable] = structure.past_effect(variable, queries)
    return effects


def input_shares(replay: Replay, forecasts: Distribution) -> Floats:
    """The same in the user's units, with any change of an effect that the forecast follows."""
    panel, queries, structure = replay.panel, replay.queries, replay.panel.structure
    effects = input_effects(replay)
    for variable, (effect, gains) in panel.changes.effects.items():
        effects[variable] += effect[queries.targets] * gains[queries.latest]
    mean, total = panel.shifted(forecasts.mean, queries, -1), effects.sum(axis=0)
    # The whole effect is shared out in proportion, as if the link were straight over it.
    total = np.where(np.abs(total) < 1e-6, 1e-6, total)
    without = panel.shifted(structure.links.moved(mean, -total), queries)
    return np.asarray(
        np.nan_to_num(effects * (forecasts.mean - without) / total * (forecasts.mean != 0))
    )


def applied_weights(replay: Replay, forecasts: Distribution, gap: int) -> pl.DataFrame:
    """`series`, `candidate` and its mean `weight` over the periods delivered."""
    summed = (replay.blend.shares * np.isfinite(forecasts.mean))[:, gap:].sum(axis=1)
    series, candidates = np.nonzero(np.broadcast_to(summed.any(axis=0), summed.shape).T)
    return pl.DataFrame(
        {
            "series": pl.Series(replay.panel.series, dtype=pl.String).gather(series),
            "candidate": pl.Series(replay.names).gather(candidates),
            "weight": (summed / summed.sum(axis=0))[candidates, series],
        }
    )


def not_invariant(replay: Replay) -> list[str]:
    """The covariates whose effect has changed within the panel."""
    panel = replay.panel
    holds = Invariance.of(panel.structure, panel.unexplained).holds()
    return [each.name for each, held in zip(panel.covariates, holds, strict=True) if held is False]


def followed_breaks(replay: Replay) -> list[tuple[str, str]]:
    """Pairs of a covariate and a series whose forecast follows a recent change of its effect."""
    panel = replay.panel
    return [
        (panel.covariates[variable].name, panel.series[series])
        for variable, (_, gains) in panel.changes.effects.items()
        for series in np.flatnonzero(gains[replay.queries.latest].any(axis=0))
    ]


def caveats(replay: Replay, forecasts: Distribution, steps: int) -> list[tuple[str, str]]:
    """Pairs of what should be said of the first `steps`, and the series that it concerns."""
    panel, queries, made = replay.panel, replay.queries, np.isfinite(forecasts.mean)
    is_fallback = forecasts.models == forecasts.model_names.index(FALLBACK)
    is_cold = forecasts.models == forecasts.model_names.index(COLD_START)
    found = {
        "with few or no recent targets, the forecast rests on its older values, on other series "
        "and on covariates.": is_cold,
        "the history does not vary, so this is a simple fallback forecast.": is_fallback,
        **_of_covariates(replay),
        **_of_runs(replay),
    }
    found = {text: cells & made for text, cells in found.items()}
    found["times of the week or year that have had no data are not forecast."] = (
        ~made & ~replay.retired(queries)
    )
    return [
        (text, panel.series[series])
        for text, cells in found.items()
        for series in np.flatnonzero(cells[queries.steps <= steps].any(axis=0))
    ]


def _of_covariates(replay: Replay) -> dict[str, Flags]:
    panel, targets, found = replay.panel, replay.queries.targets, {}
    for covariate, lines in zip(panel.covariates, panel.structure.lines, strict=True):
        if not covariate.known:
            continue
        name, beyond = repr(covariate.name), lines.beyond[targets]
        text = (
            f"where {name} has no future value, its usual one stands in, and the band is wider. "
            "Give values as rows with an empty target, or as a table of future values."
        )
        found[text] = lines.unknown[targets] > 0
        if lines.values:
            found[f"{name} lies outside its range in training, so the band is wider."] = (
                beyond >= 0.25
            )
        else:
            found[f"{name} has never varied, so its effect is not known and the band is wider."] = (
                beyond > 0
            )
    for proposal in replay.proposals:
        for name in proposal.diagnostics.keys() & panel.external.keys():
            text = f"some future values of {name!r} lie far outside the history, and are not used."
            found[text] = proposal.diagnostics[name] > 0
    return found


def _of_runs(replay: Replay) -> dict[str, Flags]:
    runs, both = replay.runs(replay.queries), "Its distribution holds both readings."
    in_run = runs.states >= State.HELD
    believed = runs.chances[:1] > 0.5
    return {
        "it has had only zeros, and is forecast to go on so.": runs.states == State.NOT_OPEN,
        f"the last values may be a fault, so the forecast does not follow them yet. {both}": in_run
        & ~believed,
        f"the last values looked like a fault, but have lasted and are followed. {both}": in_run
        & believed
        & (runs.chances < 0.975),
        f"it has moved to a new level, which may not last. {both}": (runs.states == State.ORDINARY)
        & (runs.chances > 0.025),
    }
