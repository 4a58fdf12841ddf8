"""Choosing gamma, the penalties and the covariates from forward scores.

Each question has a few options. Once a round, every option is fitted with the other questions
left at their present answers, and those challengers forecast the round's blocks beside each other.
"""

from dataclasses import dataclass, field

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.anchor import anchor_fit
from robustcast.core.anchor.rolling import LEVELS, ROWS, RollingAnchor
from robustcast.forecasting.candidates.anchor.batch import Batch
from robustcast.forecasting.candidates.anchor.chain import apply
from robustcast.forecasting.features.design import FeatureVersion
from robustcast.forecasting.features.terms import Group
from robustcast.forecasting.settings import ModelSettings

BLOCKS_KEPT = 365
_MOST_DROPPABLE = 8
_MOST_SERIES = 250

GAMMA, OWN_PAST, COVARIATES, FIRST_VARIABLE = 0, 1, 2, 3
# The first option is the default, which another must clearly beat.
_GAMMAS = (1.0, 0.0, 0.3, 3.0, 10.0, 100.0)
_FACTORS = (1.0, 0.1, 10.0, 100.0)
_KEEP_OR_DROP = (1.0, 1e9)
_MARGIN = 0.005
_RIDGES = {
    Group.HISTORY: 3.0,
    Group.CALENDAR: 10.0,
    Group.LINEAR: 1.0,
    Group.CURVED: 30.0,
    Group.PAST: 3.0,
}


@dataclass
class Search:
    options: list[tuple[float, ...]]
    answers: list[int]
    losses: Floats
    """(block, option): block risk, with the options of all questions side by side."""
    scored: int = 0
    rounds: list[tuple[int, Floats]] = field(default_factory=list)
    """The first period and the challengers of each round that still has rows to be scored."""

    @classmethod
    def begin(cls, n_covariates: int, settings: ModelSettings) -> "Search":
        gammas = _GAMMAS if settings.gamma is None else (settings.gamma,)
        options: list[tuple[float, ...]] = [gammas, _FACTORS, _FACTORS if n_covariates else (1.0,)]
        options += [_KEEP_OR_DROP] * (n_covariates if n_covariates <= _MOST_DROPPABLE else 0)
        return cls(options, [0] * len(options), np.zeros((0, sum(map(len, options)))))

    @property
    def gamma(self) -> float:
        return self.options[GAMMA][self.answers[GAMMA]]

    @property
    def dropped(self) -> list[int]:
        return [variable for variable, answer in enumerate(self.answers[FIRST_VARIABLE:]) if answer]

    def penalties(self, version: FeatureVersion, answers: list[int] | None = None) -> Floats:
        """The ridge of each column, as a number of observations."""
        chosen = [o[a] for o, a in zip(self.options, answers or self.answers, strict=True)]
        penalties = np.array([_RIDGES[group] for group in Group])[version.groups]
        # Many past covariates share one budget: most of them will be noise.
        past = version.groups == Group.PAST
        penalties[past] *= max(1, past.sum())
        penalties *= np.where(version.variables < 0, chosen[OWN_PAST], chosen[COVARIATES])
        for variable, factor in enumerate(chosen[FIRST_VARIABLE:]):
            penalties[version.variables == variable] *= factor
        return penalties

    def challengers(self, state: RollingAnchor, version: FeatureVersion) -> Floats:
        """(option, column) coefficients from the longest memory, the intercept last."""
        total, between = state.moments(0, ROWS), state.moments(0, LEVELS)
        coefs = np.zeros((self.losses.shape[1], len(total.mean)))
        fits: dict[tuple[int, ...], Floats] = {}
        for position, (question, option) in enumerate(self._each() if total.weight else ()):
            answers = [*self.answers[:question], option, *self.answers[question + 1 :]]
            if tuple(answers) not in fits:
                ridge = self.penalties(version, answers) / total.weight
                fit = anchor_fit(total, between, self.options[GAMMA][answers[GAMMA]], ridge)
                fits[tuple(answers)] = np.append(fit.coef, fit.intercept)
            coefs[position] = fits[tuple(answers)]
        return coefs

    def next_round(
        self, start: int, horizon: int, state: RollingAnchor, version: FeatureVersion
    ) -> None:
        self.rounds.append((start, self.challengers(state, version)))
        while len(self.rounds) > 1 and self.rounds[1][0] <= start - horizon:
            del self.rounds[0]

    def forget_challengers(self) -> None:
        self.rounds.clear()

    def score(self, batch: Batch) -> None:
        """Record each option's risk in each block, over the rows whose origin it was ready for."""
        design, lesson, stakes = batch.designs[0], batch.lesson, batch.stakes
        starts, coefs = zip(*self.rounds, strict=True)
        origins = lesson.asks.origins + batch.features.panel.start
        ready = np.searchsorted(starts, origins, side="right") - 1
        actual, tempering = stakes.actual, stakes.tempering
        if actual.shape[1] > _MOST_SERIES:
            some = slice(None), slice(_MOST_SERIES)
            design, actual, tempering = design.take(*some), actual[some], tempering[some]
        fitted = design.restore(apply(design, np.array(coefs)[:, None], np.maximum(ready, 0)))
        weights = np.isfinite(actual) * (lesson.weights * (ready >= 0))[:, None]
        squares = np.where(weights > 0, (fitted - actual) * tempering, 0) ** 2 * weights
        totals = np.add.reduceat(weights.sum(axis=1), lesson.offsets[:-1])
        sums = np.add.reduceat(squares.sum(axis=2).T, lesson.offsets[:-1])
        losses = sums[totals > 0] / totals[totals > 0, None]
        self.losses = np.vstack([self.losses, losses])[-BLOCKS_KEPT:]
        self.scored += len(losses)

    def gamma_evidence(self, settings: ModelSettings) -> tuple[str, tuple[dict[str, float], ...]]:
        """Why gamma is what it is, and the block risk that each gamma has had."""
        losses, name = self.of(GAMMA), f"q{100 * settings.quantile:g}"
        if not len(losses):
            return "No block has been scored yet.", ()
        tails = tail_risk(losses, settings.quantile)
        points = zip(self.options[GAMMA], losses.mean(axis=0).tolist(), tails.tolist(), strict=True)
        curve = tuple(
            {"gamma": gamma, "mean": mean, name: tail} for gamma, mean, tail in sorted(points)
        )
        span = f"over the last {len(losses)} blocks"
        if settings.gamma is not None:
            return "It is fixed in the settings.", curve
        if self.gamma == 1:
            return (
                f"No other gamma had clearly lower forward risk than least squares {span}.",
                curve,
            )
        change = tails[self.answers[GAMMA]] / tails[0] - 1
        lower = f"Its forward risk was clearly lower {span}"
        return f"{lower}: {name} is {change:+.1%} against gamma = 1.", curve

    def choose(self, quantile: float, overlap: float) -> None:
        """`overlap` is how many blocks a forecast spans, and so how many share their errors."""
        if len(self.losses) < 8:
            return
        for question in range(len(self.options)):
            losses = self.of(question)
            risk = np.log(tail_risk(losses, quantile)) / 2 + np.log(np.sqrt(losses).mean(axis=0))
            # Options that are far apart differ by chance too, so each is charged its own noise.
            roots = np.sqrt(losses)
            noise = 2 * (roots - roots[:, :1]).std(axis=0) / roots[:, 0].mean()
            noise *= (overlap / len(losses)) ** 0.5
            self.answers[question] = int((risk + noise + _MARGIN * (noise > 0)).argmin())

    def of(self, question: int) -> Floats:
        """(block, option) risk for one question."""
        first = sum(map(len, self.options[:question]))
        return self.losses[:, first : first + len(self.options[question])] + 1e-300

    def _each(self) -> list[tuple[int, int]]:
        return [
            (q, option) for q, options in enumerate(self.options) for option in range(len(options))
        ]


def tail_risk(losses: Floats, quantile: float) -> Floats:
    """A quantile of each column, smoothed over its neighbours so that no one block decides."""
    width = max(min(quantile, 1 - quantile) / 2, 1 / len(losses))
    ranks = (np.arange(len(losses)) + 0.5) / len(losses)
    weights = np.exp(-0.5 * ((ranks - quantile) / width) ** 2)
    return np.asarray(weights @ np.sort(losses, axis=0) / weights.sum())
