"""Simulated data for the ICP benchmarks and tests."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from robustcast._utils.arrays import Floats, Integers

Data = tuple[Floats, Floats, Integers]


@dataclass(frozen=True)
class Setting:
    """A linear Gaussian structural model, observed and intervened on. The target is last."""

    effects: Floats
    deviations: Floats
    sizes: tuple[int, int]

    @classmethod
    def draw(cls, rng: np.random.Generator, covariates: int | None = None) -> "Setting":
        """Table 1 of Richard Guo's 2018 report on invariant prediction."""

        def tenth(highest: float) -> float:
            return int(rng.integers(1, round(highest * 10) + 1)) / 10

        def weights(low: float, high: float) -> Floats:
            return np.asarray(rng.uniform(low, high, (p, p)) * rng.choice([-1, 1], (p, p)) * edges)

        p = int(rng.integers(5, 41)) if covariates is None else covariates + 1
        order = rng.permutation(p)
        edges = (order[:, None] > order) & (rng.random((p, p)) < rng.integers(1, 5) / (p - 1))
        low = tenth(2)
        effects = np.stack([weights(low, low + tenth(1))] * 2)
        quietest, loudest = sorted([tenth(2), tenth(2)])
        deviations = np.stack([np.sqrt(rng.uniform(quietest, loudest, p))] * 2)
        count = 1 if rng.random() < 1 / 6 else round((p - 1) / (1 + tenth(2)))
        moved = rng.choice(p - 1, count, replace=False)
        least, span = tenth(4), 0 if rng.random() < 1 / 3 else tenth(2)
        deviations[1, moved] *= np.sqrt(rng.uniform(least, least + span, count))
        if rng.random() > 2 / 3:
            effects[1, moved] = weights(*sorted([tenth(2), tenth(2)]))[moved]
        observed, intervened = (100 * rng.integers(1, 6, 2)).tolist()
        return cls(effects, deviations, (observed, intervened))

    @property
    def parents(self) -> set[int]:
        return set(np.flatnonzero(self.effects[0, -1]).tolist())

    def sample(self, rng: np.random.Generator, persistence: float = 0.0) -> Data:
        """`persistence` is the lag-one correlation of every variable's noise."""
        p = self.deviations.shape[1]

        def noise(size: int) -> Floats:
            return autoregressive(rng.normal(size=(size, p)), persistence)

        rows = np.vstack(
            [
                np.linalg.solve(np.eye(p) - effects, (noise(size) * spread).T).T
                for effects, spread, size in zip(
                    self.effects, self.deviations, self.sizes, strict=True
                )
            ]
        )
        return rows[:, :-1], rows[:, -1], np.repeat([0, 1], self.sizes)


def autoregressive(shocks: Floats, correlation: float) -> Floats:
    """AR(1) along the first axis, stationary from the start, with the variance of the shocks."""
    scaled = shocks * np.sqrt(1 - correlation**2)
    scaled[0] = shocks[0]
    return np.asarray(lfilter([1], [1, -correlation], scaled, axis=0))


def draw_noise(rng: np.random.Generator, kind: str, n: int) -> Floats:
    """Noise of variance about 1."""
    shocks = rng.standard_t(5, n) * 0.6**0.5 if "t(5)" in kind else rng.normal(size=n)
    if kind == "skewed":
        shocks = rng.exponential(size=n) - 1
    if "AR(1)" in kind:
        shocks = autoregressive(shocks, 0.95 if "0.95" in kind else 0.8)
    if "volatile" in kind:
        shocks *= np.exp(0.4 * rng.normal(size=n // 24 + 1) - 0.16).repeat(24)[:n]
    return shocks


def two_causes(
    rng: np.random.Generator,
    size: int,
    environments: int = 3,
    covariates: int = 5,
    noise: str = "Gaussian",
    persistence: float = 0.0,
) -> Data:
    """Columns 0 and 1 cause the target, column 2 is its effect, and the rest are bystanders.

    Each environment after the first shifts and stretches one cause, in turn, and shifts the effect.
    """
    env = np.repeat(np.arange(environments), size)
    x = autoregressive(rng.normal(size=(len(env), covariates)), persistence)
    for moved in range(1, environments):
        x[env == moved, (moved - 1) % 2] = 2 * x[env == moved, (moved - 1) % 2] + 1.5
    y = x[:, 0] - 0.8 * x[:, 1] + draw_noise(rng, noise, len(env))
    x[:, 2] += y + env
    return x, y, env
