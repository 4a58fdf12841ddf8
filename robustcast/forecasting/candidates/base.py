"""What a model must offer to compete."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast._utils.errors import InputError
from robustcast._utils.packing import Tagged
from robustcast.forecasting.data.adjusted import Panel
from robustcast.forecasting.data.queries import Blocks, Queries


@dataclass
class Candidate(Tagged):
    """A model that competes for weight in the forecast.

    A subclass is a dataclass, whose fields are its state. It implements `forecast`, and `learn` if
    it has state. Each epoch and cohort gets a new instance. A row's forecast must rest only on the
    targets before that row's origin, and not on how the blocks were cut into calls.
    """

    prior: ClassVar[float] = 1
    """Its share of the weight before there is evidence, beside the others' 1."""
    reads_inputs: ClassVar[bool] = True
    """If not, the regression's effects of the known covariates are added to its forecasts, and it
    is left out on days off and events."""
    guest: ClassVar[bool] = False
    """It may often abstain, so it is weighed against the finished blend of the others."""

    @property
    def names(self) -> tuple[str, ...]:
        """One for each forecast that it gives. They do not change."""
        return (type(self).__name__,)

    @property
    def priors(self) -> tuple[float, ...]:
        return (self.prior,) * len(self.names)

    def forecast(self, panel: Panel, queries: Queries) -> Floats:
        """(name, row, series) or, with one name, (row, series), in the units of `panel.values`.

        NaN abstains.
        """
        raise NotImplementedError

    def learn(self, panel: Panel, blocks: Blocks) -> None:
        """Learn from some blocks, keeping in a `Timeline` what was known after each."""

    def replay(self, panel: Panel, queries: Queries, blocks: Blocks) -> Floats:
        """Learn the blocks, and forecast each row as at its origin: (name, row, series)."""
        if len(blocks):
            self.learn(panel, blocks)
        shape = len(self.names), len(queries), len(panel.series)
        made = np.asarray(self.forecast(panel, queries), float)
        if made.shape != shape and (1, *made.shape) != shape:
            raise InputError(
                f"{type(self).__name__}.forecast gave an array of shape {made.shape}. Give one "
                f"of rows by series, here {shape[1:]}, for each of its names."
            )
        return made.reshape(shape)

    def frozen(self) -> Self:
        """Without the state that only learning needs."""
        return self


def refit_points(blocks: Blocks, every: int, *, first: bool) -> Integers:
    """The ends of the blocks after which a costly fit is made again, as periods.

    That is `every` so many blocks, and more often while the stream is young.
    """
    young = 2 ** np.log2(np.maximum(blocks.ages // 12, 1)).astype(np.int64)
    due = (blocks.numbers + 1) % np.minimum(every, young) == 0
    due[0] |= first
    return np.asarray(blocks.ends[due])
