"""Choosing gamma, the penalties and the covariates from forward errors.

Each question has a few options. Once a round, every option is fitted with the other questions
left at their present answers, and those challengers forecast the round's blocks beside each other.
"""

from dataclasses import dataclass

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.core.anchor import anchor_fit
from robustcast.core.moments import Moments
from robustcast.forecasting.candidates.anchor.chain import apply
from robustcast.forecasting.candidates.anchor.weights import TrainingRows
from robustcast.forecasting.features.design import FeatureVersion
from robustcast.forecasting.features.terms import Group
from robustcast.forecasting.settings import ModelSettings
from robustcast.forecasting.training.timeline import Timeline
from robustcast.forecasting.tuning import SEARCH as TUNED

GAMMA, OWN_PAST, COVARIATES, FIRST_VARIABLE = 0, 1, 2, 3
DROPPED = 1e9
"""The factor on its penalties that takes a covariate out."""

_MOST_SERIES = 100


@dataclass(frozen=True)
class Choices:
    """What forward errors chose, and the evidence."""

    gamma: float
    why: str
    gamma_curve: tuple[dict[str, float], ...]
    dropped: tuple[int, ...]
    """Positions among the covariates."""
    blocks_scored: int


@dataclass
class Search:
    options: list[tuple[float, ...]]
    """For each question. The first option is the default, which another must clearly beat."""
    answers: list[int]
    losses: Floats
    """(block, option): block risk, with the options of all questions side by side."""
    challengers: Timeline
    """(round, option, column)"""

    @classmethod
    def begin(cls, n_covariates: int, settings: ModelSettings, *, named_anchors: bool) -> "Search":
        gammas = tuple(gamma for gamma in TUNED.gammas if gamma >= named_anchors)
        gammas = gammas if settings.gamma is None else (settings.gamma,)
        options = [gammas, TUNED.factors, TUNED.factors if n_covariates else (1.0,)]
        options += [(1.0, DROPPED)] * (n_covariates if n_covariates <= TUNED.most_droppable else 0)
        return cls(options, [0] * len(options), np.zeros((0, sum(map(len, options)))), Timeline())

    @property
    def gamma(self) -> float:
        return self.options[GAMMA][self.answers[GAMMA]]

    @property
    def dropped(self) -> list[int]:
        return [variable for variable, answer in enumerate(self.answers[FIRST_VARIABLE:]) if answer]

    def penalties(self, version: FeatureVersion, answers: list[int] | None = None) -> Floats:
        """The ridge of each column, as a number of observations."""
        chosen = [o[a] for o, a in zip(self.options, answers or self.answers, strict=True)]
        penalties = np.array(TUNED.ridges)[version.groups]
        # Many past covariates share one budget: most of them will be noise.
        past = version.groups == Group.PAST
        penalties[past] *= max(1, past.sum())
        penalties *= np.where(version.variables < 0, chosen[OWN_PAST], chosen[COVARIATES])
        for variable, factor in enumerate(chosen[FIRST_VARIABLE:]):
            penalties[version.variables == variable] *= factor
        return penalties

    def next_round(
        self, start: int, total: Moments, between: Moments, version: FeatureVersion
    ) -> None:
        """Fit the challengers that forecast from the period `start` on."""
        coefs, fits = [], {}
        for question, options in enumerate(self.options):
            for option in range(len(options)):
                answers = (*self.answers[:question], option, *self.answers[question + 1 :])
                if answers not in fits:
                    gamma, ridge = (
                        self.options[GAMMA][answers[GAMMA]],
                        self.penalties(version, [*answers]),
                    )
                    fits[answers] = solve(total, between, gamma, ridge)
                coefs.append(fits[answers])
        self.challengers = self.challengers.extended(np.array([start]), np.array([coefs]))

    def score(self, rows: TrainingRows, start: int) -> None:
        """Record each option's risk in each block. `start` is the panel's first period."""
        some, blocks = slice(_MOST_SERIES), rows.blocks
        design, origins = rows.design.take(slice(None), some), rows.queries.origins + start
        which = self.challengers.serving(origins)
        fitted = design.restore(apply(design, self.challengers.values[:, None], which))
        weights = rows.weights[:, some] * (origins >= self.challengers.starts[0])[:, None]
        errors = np.where(
            weights > 0, (fitted - rows.actual[:, some]) * rows.error_scale[:, some], 0
        )
        totals = np.add.reduceat(weights.sum(axis=1), blocks.offsets[:-1])
        sums = np.add.reduceat((errors**2 * weights).sum(axis=2).T, blocks.offsets[:-1])
        self.losses = np.vstack([self.losses, sums[totals > 0] / totals[totals > 0, None]])

    def choices(self, settings: ModelSettings) -> Choices:
        evidence = self._gamma_evidence(settings)
        return Choices(self.gamma, *evidence, tuple(self.dropped), len(self.losses))

    def _gamma_evidence(self, settings: ModelSettings) -> tuple[str, tuple[dict[str, float], ...]]:
        """Why gamma is what it is, and the block risk that each gamma has had."""
        losses, name = self.of(GAMMA), f"q{100 * settings.risk_quantile:g}"
        if not len(losses):
            return "No block has been scored yet.", ()
        tails = tail_risk(losses, settings.risk_quantile)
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
        mean, tail = (r[self.answers[GAMMA]] / r[0] - 1 for r in (losses.mean(axis=0), tails))
        lower = f"Its forward risk was clearly lower {span}"
        return f"{lower}: against gamma = 1, the mean is {mean:+.1%} and {name} {tail:+.1%}.", curve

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
            self.answers[question] = int((risk + noise + TUNED.margin * (noise > 0)).argmin())

    def of(self, question: int) -> Floats:
        """(block, option) risk for one question."""
        first = sum(map(len, self.options[:question]))
        return self.losses[:, first : first + len(self.options[question])] + 1e-300


def solve(total: Moments, between: Moments, gamma: float, ridge: Floats) -> Floats:
    """Coefficients with the intercept last; zeros while there are no rows."""
    if not total.weight:
        return np.zeros(len(total.mean))
    fit = anchor_fit(total, between, gamma, ridge / total.weight)
    return np.append(fit.coef, fit.intercept)


def tail_risk(losses: Floats, quantile: float) -> Floats:
    """A quantile of each column, smoothed over its neighbours so that no one block decides."""
    width = max(min(quantile, 1 - quantile) / 2, 1 / len(losses))
    ranks = (np.arange(len(losses)) + 0.5) / len(losses)
    weights = np.exp(-0.5 * ((ranks - quantile) / width) ** 2)
    return np.asarray(weights @ np.sort(losses, axis=0) / weights.sum())
