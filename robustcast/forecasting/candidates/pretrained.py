"""A pretrained Chronos model as one more candidate.

A call is costly, so it is scored only from a sparse schedule of origins, on a sample of the series,
and each of those forecasts is kept until its last step has been scored. It abstains on the other
training rows. A forecast that is issued costs one more call.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast._utils.progress import tell
from robustcast.forecasting.candidates.base import Candidate, Proposal
from robustcast.forecasting.combine.distribution import at_levels, expectation
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.tuning import COMBINING
from robustcast.forecasting.tuning import PRETRAINED as TUNED

_one_call_at_a_time = Lock()


@dataclass
class Pretrained(Candidate):
    guest = forecasts_target = True
    prior = COMBINING.blend_prior

    model: str = ""
    """As `pinned` gives it. If empty, it abstains."""
    every: int = 1
    """The periods between the origins from which it is scored."""
    sample: tuple[int, ...] = ()
    """The positions of the series on which it is scored."""
    pending: dict[int, Floats] = field(default_factory=dict)
    """The (step, series) forecasts from those origins that have steps yet to be scored."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("pretrained",)

    def frozen(self) -> Self:
        return replace(self, pending={})

    def reach(self, rhythm: Rhythm) -> float:
        return TUNED.context[rhythm.pace]

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Proposal:
        shape, rows = (len(queries), len(panel.series)), np.arange(len(queries))
        origins, training = queries.origins + panel.start, rows < len(blocks.weights)
        # The log's rows, one for each period, are not worth a call.
        issued = rows >= len(queries) - queries.issued
        scored = np.unique(origins[training & (origins % self.every == 0)]).tolist()
        calls = [(origin, False) for origin in scored if origin not in self.pending]
        calls += [(origin, True) for origin in origins[issued & (queries.steps == 1)].tolist()]
        centre = np.full(shape, np.nan)
        quantiles = np.full((len(TUNED.levels) * bool(queries.issued), *shape), np.nan)
        for done, (origin, is_issued) in enumerate(calls if self.model else ()):
            series = range(shape[1]) if is_issued else self.sample
            made = _call(self.model, panel, origin - panel.start, queries.horizon, series)
            if is_issued:
                some = issued & (origins == origin)
                quantiles[:, some] = made[:, queries.steps[some] - 1]
                centre[some] = _centre(quantiles[:, some], panel.kind)
            else:
                self.pending[origin] = _centre(made, panel.kind)
            tell("Pretrained model", (done + 1) / len(calls))
        for origin, made in self.pending.items():
            some = rows[training & (origins == origin)]
            centre[some[:, None], list(self.sample)] = made[queries.steps[some] - 1]
        if len(blocks):
            last = blocks.ends[-1] - queries.horizon
            self.pending = {origin: made for origin, made in self.pending.items() if origin > last}
        return Proposal(centre, dict(zip(TUNED.levels, quantiles, strict=False)))


def pinned(model: str) -> str:
    """A folder as it is, and a name on Hugging Face as `name@revision`.

    The revision is the one that this machine first loaded, so an update changes no forecast.
    """
    if "@" in model or Path(model).exists():
        return model
    with _loading(model):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        path = try_to_load_from_cache(model, "config.json") or hf_hub_download(model, "config.json")
    return f"{model}@{Path(path).parent.name}"


@cache
def load(model: str) -> Any:
    """The pipeline, on a GPU if there is one."""
    name, _, revision = (model, "", "") if Path(model).exists() else pinned(model).partition("@")
    with _loading(model):
        import torch
        from chronos import BaseChronosPipeline
        from transformers.utils import logging

        logging.disable_progress_bar()
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return BaseChronosPipeline.from_pretrained(
            name, revision=revision or None, device_map=device
        )


@contextmanager
def _loading(model: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"The pretrained model needs the extra `pretrained`: {error.name} is not installed. "
            "In robustcast's folder, run: pip install '.[pretrained]'"
        ) from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The pretrained model {model!r} cannot be loaded: {reason.rstrip('.')}. Give a "
            "Chronos model's folder, or its name on Hugging Face, such as amazon/chronos-2."
        ) from None


def why_unusable(model: str) -> str | None:
    try:
        load(model)
    except InputError as error:
        return str(error)
    return None


def _centre(quantiles: Floats, kind: Kind) -> Floats:
    """The median of (level, step, series) quantiles or, if sparse, the mean with its tails."""
    if kind is not Kind.SPARSE:
        return np.asarray(quantiles[len(quantiles) // 2])
    return expectation(at_levels(dict(zip(TUNED.levels, quantiles, strict=True))).clip(0))


def _call(model: str, panel: Panel, origin: int, horizon: int, series: Sequence[int]) -> Floats:
    """(level, step, series) quantiles. NaN with too little history."""
    start = max(origin - TUNED.context[panel.rhythm.pace], 1)
    inputs, served, result = [], [], np.full((len(TUNED.levels), horizon, len(series)), np.nan)
    for place, column in enumerate(series):
        seen = np.flatnonzero(np.isfinite(panel.target[start:origin, column]))
        if len(seen) < TUNED.least_history:
            continue
        past, target = slice(start + seen[0], origin), panel.target[:, column]
        # Single precision would lose the detail of a series that is far from zero.
        middle, spread = np.nanmean(target[past]), np.nanstd(target[past]) or 1
        before, ahead = {}, {}
        for covariate in panel.covariates[: TUNED.most_inputs]:
            values = covariate.values[:, column]
            if covariate.labels is not None:
                labels = np.array([*covariate.labels, ""])
                values = labels[np.nan_to_num(values, nan=-1).astype(int)]
            before[covariate.name] = values[past]
            if covariate.known:
                ahead[covariate.name] = values[origin : origin + horizon]
        covariates = {"past_covariates": before, "future_covariates": ahead}
        inputs.append(
            {"target": (target[past] - middle) / spread}
            | {k: v for k, v in covariates.items() if v}
        )
        served.append((place, middle, spread))
    if inputs:
        with _one_call_at_a_time:
            quantiles, _ = load(model).predict_quantiles(
                inputs, prediction_length=horizon, quantile_levels=list(TUNED.levels)
            )
        for (place, middle, spread), made in zip(served, quantiles, strict=True):
            result[..., place] = middle + spread * made[0].cpu().numpy().T.astype(float)
    return result
