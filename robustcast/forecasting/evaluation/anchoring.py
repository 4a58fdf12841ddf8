"""What anchoring bought in a backtest, against the same model at gamma = 1."""

import numpy as np
import polars as pl

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.settings import ModelSettings

_FEWEST_SPANS, _MOST_SPANS, _RESAMPLES, _RANKS = 8, 50, 400, 2048
_NEGLIGIBLE = 0.005


def anchoring_verdict(
    blocks: pl.DataFrame, settings: ModelSettings, blocks_per_forecast: int
) -> str:
    """A sentence on whether anchoring helped, or none if it changed nothing and gamma was free.

    `blocks` has `block`, and each one's risk as `forecast` and `unanchored`.
    """
    quantile, names = settings.risk_quantile, ("forecast", "unanchored")
    ours, theirs = (float(np.quantile(blocks[name].to_numpy(), quantile)) for name in names)
    means = (float(blocks[name].to_numpy().mean()) for name in names)
    figures = (
        f"Against gamma = 1, the {quantile:g} quantile of block risk is {_change(ours, theirs)} "
        f"and its mean is {_change(*means)}."
    )
    spans = min(_MOST_SPANS, blocks["block"].n_unique() // max(4, blocks_per_forecast))
    if abs(ours - theirs) <= _NEGLIGIBLE * theirs:
        return (
            ""
            if settings.gamma in (None, 1)
            else f"Anchoring bought nothing to speak of. {figures}"
        )
    if spans < _FEWEST_SPANS:
        return f"The test is too short to judge anchoring. {figures}"
    if not _beyond_chance(blocks, quantile, spans):
        return f"What anchoring changed cannot be told from chance. {figures}"
    return f"Anchoring {'helped' if ours < theirs else 'hurt'}. {figures}"


def _change(ours: float, theirs: float) -> str:
    if abs(ours - theirs) <= 0.0005 * theirs:
        return "the same"
    size = f"{abs(ours / theirs - 1):.1%} " if theirs else ""
    return size + ("lower" if ours < theirs else "higher")


def _beyond_chance(blocks: pl.DataFrame, quantile: float, count: int) -> bool:
    """Whether the same side wins in 97.5% of resamples.

    Time is cut into `count` spans, which are drawn whole: errors go together across series and
    from day to day.
    """
    times, positions = np.unique(blocks["block"].to_numpy(), return_inverse=True)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    ours, theirs = (
        _resampled(blocks[name].to_numpy(), positions * count // len(times), draws, quantile)
        for name in ("forecast", "unanchored")
    )
    return bool(max((ours < theirs).mean(), (ours > theirs).mean()) >= 0.975)


def _resampled(risk: Floats, spans: Integers, draws: Integers, quantile: float) -> Floats:
    """The quantile in each resample, from counts by span and rank: the rows are read once."""
    order, ranks = np.argsort(risk), min(len(risk), _RANKS)
    cells = spans[order] * ranks + np.arange(len(risk)) * ranks // len(risk)
    counts = np.bincount(cells, minlength=draws.shape[1] * ranks).reshape(-1, ranks)
    below = draws.astype(float) @ counts.cumsum(axis=1).astype(float)
    rank = (below < quantile * below[:, -1:]).sum(axis=1)
    return np.asarray(risk[order[rank * len(risk) // ranks]])
