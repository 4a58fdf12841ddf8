"""A pretrained Chronos-2 model as one more candidate.

A call is costly, so it is scored only from a sparse schedule of origins, on a sample of the series,
and each of those forecasts is kept until its last step has been scored. It abstains on the other
training rows. A forecast that is issued costs one more call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from threading import Lock
from typing import Any, Self

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast._utils.errors import InputError
from robustcast._utils.progress import tell
from robustcast.forecasting.candidates.base import Candidate
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.tuning import PRETRAINED as TUNED

_one_call_at_a_time = Lock()


@dataclass
class Pretrained(Candidate):
    guest = True

    model: str = ""
    """Its name on the Hugging Face hub, or its folder. If empty, it abstains."""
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

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        result, count = np.full((1, len(queries), len(panel.series)), np.nan), len(panel.series)
        origins, training = (
            queries.origins + panel.start,
            np.arange(len(queries)) < len(blocks.weights),
        )
        # The log's rows, one for each period, are not worth a call.
        wanted = np.arange(len(queries)) >= len(queries) - queries.issued
        starts = np.flatnonzero(wanted & (queries.steps == 1))
        scored = np.unique(origins[training & (origins % self.every == 0)])
        calls = [(origin, False) for origin in scored.tolist() if origin not in self.pending]
        calls += [(origin, True) for origin in origins[starts].tolist()]
        issued: dict[int, Floats] = {}
        for done, (origin, whole) in enumerate(calls if self.model else ()):
            series = range(count) if whole else self.sample
            made = _call(self.model, panel, origin - panel.start, queries.horizon, series)
            (issued if whole else self.pending)[origin] = made
            tell("Pretrained model", (done + 1) / len(calls))
        for rows, series, forecasts in (
            (training, self.sample, self.pending),
            (wanted, range(count), issued),
        ):
            for origin, made in forecasts.items():
                some = np.flatnonzero(rows & (origins == origin))
                result[0, some[:, None], list(series)] = made[queries.steps[some] - 1]
        if len(blocks):
            self.pending = {
                o: made for o, made in self.pending.items() if o + queries.horizon > blocks.ends[-1]
            }
        return result


@cache
def load(model: str) -> Any:
    """The pipeline, on a GPU if there is one."""
    try:
        import torch
        from chronos import Chronos2Pipeline
        from transformers.utils import logging
    except ImportError as error:
        raise InputError(
            f"The pretrained model needs the extra `pretrained`: {error.name} is not installed. "
            "In robustcast's folder, run: pip install '.[pretrained]'"
        ) from None
    logging.disable_progress_bar()
    try:
        return Chronos2Pipeline.from_pretrained(
            model, device_map="cuda" if torch.cuda.is_available() else "cpu"
        )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The pretrained model {model!r} cannot be loaded: {reason.rstrip('.')}. Give a "
            "Chronos-2 model's folder, or its name on Hugging Face, such as amazon/chronos-2."
        ) from None


def why_unusable(model: str) -> str | None:
    try:
        load(model)
    except InputError as error:
        return str(error)
    return None


def _call(model: str, panel: Panel, origin: int, horizon: int, series: Sequence[int]) -> Floats:
    """The (step, series) median, or the mean of a sparse series. NaN with too little history."""
    start = max(origin - min(TUNED.context[panel.rhythm.pace], panel.reach), 1)
    inputs, served, result = [], [], np.full((horizon, len(series)), np.nan)
    for place, column in enumerate(series):
        seen = np.flatnonzero(np.isfinite(panel.values[start:origin, column]))
        if len(seen) < TUNED.least_history:
            continue
        past, target = slice(start + seen[0], origin), panel.values[:, column]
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
            quantiles, _ = load(model).predict_quantiles(inputs, horizon, list(TUNED.levels))
        for (place, middle, spread), made in zip(served, quantiles, strict=True):
            values = middle + spread * made[0].cpu().numpy().astype(float)
            sparse = panel.kind is Kind.SPARSE
            result[:, place] = (
                values.clip(0).mean(axis=1) if sparse else values[:, len(TUNED.levels) // 2]
            )
    return result
