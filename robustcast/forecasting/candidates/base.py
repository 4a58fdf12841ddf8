"""What a model must offer to compete."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.packing import Tagged
from robustcast.forecasting.data.queries import Blocks, Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.panel import Panel


@dataclass(frozen=True)
class Proposal:
    """A candidate's forecasts. NaN abstains."""

    centre: Floats
    """(name, row, series) or, with one name, (row, series)."""
    quantiles: dict[float, Floats] = field(default_factory=dict)
    """By their level, each shaped like `centre`. They shape the band as far as it has weight."""
    diagnostics: dict[str, Floats] = field(default_factory=dict)
    """(row, series) arrays, by name."""


@dataclass
class Candidate(Tagged):
    """A model that competes for weight in the forecast.

    A subclass is a dataclass, whose fields are its state. It implements `forecast`, and `fit` or
    `learn` if it has state. Each epoch and cohort gets a new instance. A row's forecast must rest
    only on the targets before that row's origin, and not on how the blocks were cut into calls.
    """

    prior: ClassVar[float] = 1
    """Its share of the weight before there is evidence, beside the others' 1."""
    guest: ClassVar[bool] = False
    """It may often abstain, so it is weighed against the finished blend of the others."""
    forecasts_target: ClassVar[bool] = False
    """It forecasts `panel.target` itself, and not `panel.values`, to which effects are added."""

    @property
    def names(self) -> tuple[str, ...]:
        """One for each forecast that it gives. They do not change."""
        return (type(self).__name__,)

    def priors(self, blocks_ahead: float) -> tuple[float, ...]:
        """For each name, so far ahead. A series with no recent values is infinitely far."""
        return (self.prior,) * len(self.names)

    def fading(self, steps: Integers) -> Floats:
        """From 0 to 1: how far it yields to the stable model, so that abstaining makes no jump."""
        return np.zeros(len(steps))

    def reach(self, rhythm: Rhythm) -> float:
        """How many periods before an origin a forecast reads. Large panels are given no more."""
        return np.inf

    def prepare(self, panel: Panel) -> None:
        """Called first, with the window before the epoch's start, to choose scales and columns."""

    def fit(self, panel: Panel) -> None:
        """Called at the start of each round, with the whole window of history before it."""

    def learn(self, panel: Panel, blocks: Blocks) -> None:
        """Learn from some blocks, keeping in a `Timeline` what was known after each."""

    def forecast(self, panel: Panel, queries: Queries) -> Proposal | Floats:
        """A `Proposal`, or just its centre, in the units of `panel.values`."""
        raise NotImplementedError

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Proposal | Floats:
        """Learn the blocks, and forecast each row as at its origin."""
        if len(blocks):
            self.learn(panel, blocks)
        return self.forecast(panel, queries)

    def frozen(self) -> Self:
        """Without the state that only learning needs."""
        return self


def proposal_of(candidate: Candidate, panel: Panel, queries: Queries, blocks: Blocks) -> Proposal:
    """A candidate's replay, as (name, row, series) forecasts of the target in the user's units."""
    made = candidate.replay(panel, queries, blocks)
    made = made if isinstance(made, Proposal) else Proposal(made)
    shape = len(candidate.names), len(queries), len(panel.series)

    def of_target(given: Floats) -> Floats:
        values = np.asarray(given, float)
        if values.shape != shape and (1, *values.shape) != shape:
            raise InputError(
                f"{type(candidate).__name__}.forecast gave an array of shape {values.shape}. Give "
                f"one of rows by series, here {shape[1:]}, for each of its names."
            )
        values = values.reshape(shape)
        values = values if candidate.forecasts_target else panel.restored(values, queries)
        return np.where(np.isinf(values), np.nan, values)

    quantiles = {level: of_target(made.quantiles[level]) for level in sorted(made.quantiles)}
    return Proposal(of_target(made.centre), quantiles, made.diagnostics)
