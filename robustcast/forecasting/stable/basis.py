"""What turns a panel into the stable model's columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.data.calendar.days import Calendar
from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.data.panel import RawPanel
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.stable.inputs import Encoding, Lines
from robustcast.forecasting.stable.seasons import Seasons
from robustcast.forecasting.stable.terms import Design, Role, Term
from robustcast.forecasting.tuning import STABLE


class Reading(NamedTuple):
    """A panel as a basis reads it."""

    design: Design
    lines: list[Lines]
    """For each covariate."""


@dataclass(frozen=True)
class Basis:
    seasons: Seasons
    encodings: tuple[Encoding, ...]

    @classmethod
    def freeze(cls, raw: RawPanel, settings: ModelSettings, *, rich: bool) -> "Basis":
        first = raw.start + int(np.isfinite(raw.target).any(axis=1).argmax())
        seasons = Seasons.of(raw.calendar, first, settings.places(raw.series), rich=rich)
        usual = _season_columns(list(seasons.terms(raw.calendar, [])), raw.calendar)
        encodings = tuple(Encoding.freeze(each, raw, usual) for each in raw.covariates)
        return cls(seasons, encodings)

    def read(self, raw: RawPanel, settings: ModelSettings) -> Reading:
        calendar = raw.calendar
        terms = list(self.seasons.terms(calendar, settings.places(raw.series)))
        usual = _season_columns(terms, calendar)
        pairs = list(zip(raw.covariates, self.encodings, strict=True))
        lines = [encoding.read(covariate, calendar, usual) for covariate, encoding in pairs]
        few = sum(covariate.known for covariate in raw.covariates) <= STABLE.few_covariates

        def every_term() -> Iterator[Term]:
            yield from terms
            yield from _events(raw, settings)
            for variable, (covariate, encoding) in enumerate(pairs):
                # Curves could turn against a sign that the user has given.
                shaped = few and covariate.name not in settings.signs
                yield from encoding.terms(
                    variable, lines[variable], calendar, known=covariate.known, shaped=shaped
                )

        return Reading(Design(every_term(), raw.target.shape), lines)


def _season_columns(terms: list[Term], calendar: Calendar) -> Floats:
    columns = [term.values for term in terms if term.role in (Role.SEASON, Role.YEARLY)]
    return np.reshape(columns, (len(columns), len(calendar.periods))).T


def _events(raw: RawPanel, settings: ModelSettings) -> Iterator[Term]:
    for name in dict.fromkeys(event.name for event in settings.events):
        spans = tuple(event for event in settings.events if event.name == name)
        days = covered(spans, raw.rhythm.grid, raw.periods, raw.series)
        yield Term(1.0 * days, Role.MAIN, f"event {name}")
