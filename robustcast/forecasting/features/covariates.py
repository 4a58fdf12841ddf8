"""The regression's columns from covariates: what remains of known ones, and news of past ones."""

from collections.abc import Callable, Iterator

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.filters import carried, decayed_mean, lagged
from robustcast.forecasting.data.kinds import Kind
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.features.seasons import Seasons
from robustcast.forecasting.features.terms import Group, Term
from robustcast.forecasting.panel import Panel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.tuning import STABLE


class Covariates:
    """Each has the same columns through an epoch, whatever the stable model makes of it."""

    def __init__(
        self,
        panel: Panel,
        cut: Callable[[Floats], Floats],
        seasons: Seasons,
        settings: ModelSettings,
    ) -> None:
        """`cut` takes the periods and series that are wanted out of a panel's array."""
        structure, block = panel.structure, panel.rhythm.per_block
        kinds = [covariate.known for covariate in panel.covariates]
        self._few_past = kinds.count(False) <= STABLE.few_covariates
        # A sparse series shows too little of what remains, and a given sign or gamma must hold.
        reads_known = sum(kinds) <= STABLE.few_covariates and panel.kind is not Kind.SPARSE
        reads_known &= (settings.gamma or 0) <= 1
        self._lines, self._departures, self._signals = [], [], []
        order = sorted(range(len(kinds)), key=lambda k: _fingerprint(panel, k))
        for variable in order:
            covariate, lines = panel.covariates[variable], structure.lines[variable]
            is_number = len(lines.values) == 1
            line = cut(lines.values[0] if is_number else np.zeros(panel.values.shape))
            if not covariate.known:
                memory = structure.stable.basis.encodings[variable].memory
                self._signals += self._news(line, memory, block)
            elif reads_known and covariate.name not in settings.signs:
                noise = structure.stable.spreads[structure.entries, 1] + 1e-9
                effect = cut(structure.parts[variable] / noise)
                self._lines += [line, effect]
                self._departures += [
                    (part, decayed_mean(part - seasons.usual(part, seasons.each), max(2, block)))
                    for part in (line, effect)
                ]
        self._seasons = seasons

    def terms(self, queries: Queries) -> Iterator[Term]:
        targets, latest = queries.targets, queries.latest
        fade = queries.fades[min(2, len(queries.fades) - 1)]
        for position, (part, recent) in enumerate(self._departures):
            departure = part[targets] - self._seasons.usual(part, queries)
            yield Term(departure, Group.KNOWN, quick=not position % 2)
            yield Term((part[targets] - part[latest]) * fade, Group.KNOWN)
            yield Term(recent[latest], Group.KNOWN)
        for signal in self._signals:
            for each in queries.fades if self._few_past else queries.fades[:1]:
                yield Term(signal[latest] * each, Group.PAST)

    def extras(self, queries: Queries) -> Iterator[Floats]:
        return (line[queries.targets] for line in self._lines)

    def _news(self, line: Floats, memory: float, block: int) -> list[Floats]:
        """A covariate that has no level to return to says more by its changes."""
        change = line - lagged(line, 1, np.nan)
        change = np.clip(change / decayed_mean(np.abs(change), 24 * block), -4, 4)
        wanders = memory**block > 0.97
        plain = change if wanders else line
        signals = [plain, decayed_mean(plain, max(1.5, block / 4))]
        return (
            [*signals, line if wanders else lagged(carried(line, 1), 1, np.nan)]
            if self._few_past
            else signals
        )


def _fingerprint(panel: Panel, variable: int) -> tuple[float, ...]:
    """Orders covariates by what they hold, so that their names and order change nothing."""
    return (
        panel.covariates[variable].known,
        panel.structure.stable.basis.encodings[variable].memory,
    )
