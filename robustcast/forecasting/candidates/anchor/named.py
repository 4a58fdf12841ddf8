"""The user's own anchors, beside series and time."""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.moments import Moments
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.features.covariates import Encoding


@dataclass
class NamedAnchors:
    """Within each round, the part of the design that they explain is anchored too."""

    encodings: tuple[Encoding, ...]
    moments: Moments | None = None
    """Of the round so far: the anchors, then the design."""

    @classmethod
    def begin(cls, panel: Panel) -> "NamedAnchors":
        return cls(tuple(map(Encoding.freeze, panel.anchors)))

    def learn(self, panel: Panel, rows: TrainingRows, weights: Floats) -> None:
        if not (self.encodings and weights.any()):
            return
        pairs, cells = zip(self.encodings, panel.anchors, strict=True), weights > 0
        lines = [
            line for each, anchor in pairs for line in each.standard(anchor, panel.rhythm.per_block)
        ]
        anchors = [np.nan_to_num(line[rows.queries.targets][cells]) for line in lines]
        added = Moments.from_rows(
            np.array([*anchors, *rows.design.columns[:, cells]]).T, weights[cells]
        )
        self.moments = added if self.moments is None else self.moments + added

    def end_round(self, width: int) -> Floats | None:
        """The (column, column) scatter of the design's projection on the anchors."""
        moments, self.moments = self.moments, None
        if moments is None:
            return None
        anchors, across = moments.scatter[:-width, :-width], moments.scatter[:-width, -width:]
        return np.asarray(across.T @ np.linalg.pinv(anchors, 1e-9, hermitian=True) @ across)
