"""From the learner's strides to the monitor's scores."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.forecasting.candidates import CHOSEN
from robustcast.forecasting.covariates import Past
from robustcast.forecasting.fits import Prediction
from robustcast.forecasting.history import to_power
from robustcast.forecasting.sampling import Lesson
from robustcast.forecasting.scores import Scores

_VALUES_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class Stride:
    """Some blocks just learnt, with the forecasts that were made of them beforehand."""

    edges: Integers
    lesson: Lesson
    prediction: Prediction
    gamma: float

    def scores(self) -> Scores:
        prediction = self.prediction.take(self.lesson.watched)
        features, asks, fits = prediction.features, prediction.asks, prediction.fits
        panel, power = features.panel, prediction.designs[0].power
        actual, point = panel.actual[asks.targets], prediction.published()
        # A short memory would soon absorb the very break that the monitor is there to find.
        lasting = 1 if fits.coefs.shape[2] > 1 else 0
        views = len(prediction.designs)
        shares = fits.weights[:, :-1].reshape(len(fits.weights), views, -1).sum(axis=2) + 1e-6
        shares = (shares / shares.sum(axis=1, keepdims=True))[prediction.entries]
        steady = np.einsum("vrs,rv->rs", prediction.members(CHOSEN)[:-1][lasting::3], shares)
        residual = np.where(prediction.fallback, np.nan, to_power(actual, power) - to_power(steady, power))
        effects = prediction.effects(0, np.tile(np.eye(3)[lasting], (len(fits.weights), 1)))
        inputs = effects.copy()
        for position, covariate in enumerate(panel.covariates):
            if covariate.labels is None:
                inputs[position] = covariate.values[asks.targets if covariate.known else asks.latest]
        centre = np.abs(to_power(steady, power)) + prediction.designs[0].scale / 2
        return Scores(
            series=panel.series,
            variables=tuple(covariate.name for covariate in panel.covariates),
            edges=self.edges,
            actual=actual.T,
            forecast=point.T,
            unanchored=prediction.unanchored().T,
            bounds=prediction.bounds(point).swapaxes(1, 2),
            residual=residual.T,
            unit=(centre ** (1 / power - 1) / power).T,
            inputs=inputs.swapaxes(1, 2),
            effects=effects.swapaxes(1, 2),
            planned=features.calendar.planned[asks.targets].T,
            faults=panel.faults[:, asks.targets].swapaxes(1, 2),
            gamma=np.full(len(self.edges) - 1, self.gamma),
        )


def batched_scores(strides: Iterator[Stride]) -> Iterator[Scores]:
    """The strides' scores, joined into batches of a bounded size."""
    batch: list[Scores] = []
    for stride in strides:
        batch.append(scores := stride.scores())
        cells = (scores.edges[-1] - batch[0].edges[0]) * len(scores.series)
        if cells * (10 + 2 * len(scores.variables)) > _VALUES_PER_BATCH:
            yield _joined(batch)
            batch = []
    if batch:
        yield _joined(batch)


def _joined(batch: list[Scores]) -> Scores:
    arrays = {
        part.name: np.concatenate([getattr(scores, part.name) for scores in batch], axis=-1)
        for part in fields(Scores)
        if part.name not in ("series", "variables", "edges")
    }
    edges = np.unique(np.concatenate([scores.edges for scores in batch]))
    return replace(batch[0], edges=edges, **arrays)
