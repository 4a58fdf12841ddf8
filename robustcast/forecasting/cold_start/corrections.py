"""What a cold start's fit has lately missed, in other series and in the series itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustcast._utils.arrays import Flags, Floats, Integers
from robustcast.forecasting.cold_start.stable import StableFit
from robustcast.forecasting.data.filters import decayed_mean, filled, profile
from robustcast.forecasting.data.queries import Queries
from robustcast.forecasting.data.rhythm import Rhythm
from robustcast.forecasting.tuning import COLD_START as TUNED


class Peers:
    """What the fit has lately missed in the other series, and how much of that lasts."""

    def __init__(
        self, rhythm: Rhythm, season_before: Integers, misses: Floats, is_donor: Flags
    ) -> None:
        limit = 4 * np.nanmean(np.abs(misses[:, is_donor]))
        counted = np.isfinite(misses) & is_donor
        own = np.where(counted, misses.clip(-limit, limit), 0)
        self._others = (own.sum(1, keepdims=True) - own) / (counted.sum(1, keepdims=True) - counted)
        self._others[~np.isfinite(self._others)] = np.nan
        lives = np.array([0.05, 0.4, 2, 14]) * rhythm.per_block if rhythm.intraday else [0.5, 3, 14]
        self._means = [decayed_mean(self._others, max(life, 0.5)) for life in lives]
        self._earlier, self._coefs = season_before, np.zeros(0)

    def calibrate(self, times: Integers, series: Integers, errors: Floats, horizon: int) -> Floats:
        """Learn from held-out errors in some cells, each at a random step. Return what is left."""
        ahead = np.random.default_rng(0).integers(horizon, size=len(self._others))
        each = np.arange(len(ahead))
        queries = Queries(each, np.maximum(each - ahead, 0), horizon)
        terms = np.array([term[times, series] for term in self._terms(queries)])
        # The others seem low beside any series that is high, so lasting gaps are left out.
        terms = np.array([_within(series, term) for term in terms])
        gram = terms @ terms.T
        ridge = (0.002 * np.trace(gram) + 1e-300) * np.eye(len(gram))
        self._coefs = np.linalg.solve(gram + ridge, terms @ errors)
        return np.asarray(errors - self._coefs @ terms)

    def carried(self, queries: Queries) -> Floats:
        if not len(self._coefs):
            return np.zeros((len(queries), self._others.shape[1]))
        return np.tensordot(self._coefs, self._terms(queries), 1)

    def _terms(self, queries: Queries) -> list[Floats]:
        any_day = np.zeros(self._others.shape, bool)
        usual = profile(self._others, any_day, any_day, self._earlier, queries, 2, 6)
        recent = [mean[queries.latest] * fade for mean in self._means for fade in queries.fades]
        return [filled(term, 0) for term in (usual, *recent)]


@dataclass(frozen=True)
class Own:
    """How far a series' own targets have run from the fit: as a factor, or if signed as a shift."""

    rhythm: Rhythm
    target: Floats
    fitted: Floats
    fit: StableFit
    series: Integers
    errors: Floats
    """The held-out errors, and the series of each."""
    apart: float
    """The variance of the donors' log sizes, if those were divided out of the errors; else 0."""

    def applied(self, queries: Queries, means: Floats, knots: Floats) -> tuple[Floats, Floats]:
        """The (variant, row, series) means and (level, row, series) quantiles, corrected."""
        neutral = 0.0 if self._signed else 1.0
        corrections, widths = np.full(means[0].shape, neutral), np.ones(means[0].shape)
        corrected = np.zeros(means[0].shape, bool)
        for origin in np.unique(queries.origins):
            rows = queries.origins == origin
            for series in np.flatnonzero(np.isfinite(self.target[:origin]).any(axis=0)).tolist():
                made = self._correction(series, origin, queries.targets[rows])
                corrections[rows, series], widths[rows, series] = made
                corrected[rows, series] = True
        spreads = (knots - means[0]) * widths
        if self._signed:
            return means + corrections, means[0] + corrections + spreads
        factors = np.maximum(corrections, 0)
        moved = np.maximum(means, self._least * corrected) * factors
        return moved, moved[0] + spreads * factors

    def _correction(self, series: int, origin: int, targets: Integers) -> tuple[Floats, float]:
        """The factor or shift at each target, and the factor on the band's width."""
        day, (noise, between) = self.rhythm.per_block, self._variation
        times = np.flatnonzero(np.isfinite(self.target[:origin, series]))[-56 * day :]
        actual, fitted = self.target[times, series], self.fitted[times, series]
        sizes = np.ones(len(times)) if self._signed else np.maximum(fitted, self._least)
        gaps = actual - fitted if self._signed else actual / sizes - 1
        level, ratio = np.average(gaps, weights=sizes), actual.sum() / sizes.sum()
        blocks = len(times) / day if day == 1 else (len(times) / day + 1) / 2
        trust = blocks * between / (blocks * between + 1 - between + 1e-12)
        # A gap far beyond chance is the series' own, however alike the donors are.
        gap = level if self._signed or not ratio else np.log(ratio)
        trust = max(trust, 1 - 4 * noise**2 / blocks / (gap**2 + 1e-300))
        # Series differ by factors, so a ratio is shrunk as a logarithm.
        own = trust * level if self._signed else ratio**trust if ratio else 1 - trust
        rise = self._rise(
            (times - times[-1]) / day, gaps - level, sizes, (targets - times[-1]) / day
        )
        variance = 1 + trust / blocks if self.apart else 1 - between * trust
        return own + rise, variance**0.5

    def _rise(self, ages: Floats, gaps: Floats, weights: Floats, ahead: Floats) -> Floats:
        """A launch's trend, damped, if it stands out from the noise. Times are in blocks."""
        day, centre = self.rhythm.per_block, np.average(ages, weights=weights)
        spread = ((ages - centre) ** 2).sum() / day + 1e-300
        slope = (ages - centre) @ gaps / day / spread
        doubt = 4 * max(self._variation[0] ** 2, np.var(gaps - slope * ages) / day) / spread
        slope *= max(0, 1 - doubt / (slope**2 + 1e-300)) * (spread > 0.4)
        damped = TUNED.damping * (1 - TUNED.damping**ahead) / (1 - TUNED.damping)
        return np.asarray(slope * (damped - centre))

    @cached_property
    def _variation(self) -> tuple[float, float]:
        """The donors' noise within a series, and the share of their variance between series."""
        noise = _within_noise(self.series, self.errors) / (1 if self._signed else self.fit.typical)
        if not self.apart:
            return noise, shared_error(self.series, self.errors, later=False)
        # A slow drift is no noise: the series has drifted too, and its last values show it.
        steps = np.diff(self.errors)[np.diff(self.series) == 0] / self.fit.typical
        noise = min(noise, float(np.sqrt(np.square(steps).sum() / max(2 * len(steps), 1))))
        return noise, self.apart / (self.apart + noise**2)

    @property
    def _signed(self) -> bool:
        return self.fit.floor < 0

    @property
    def _least(self) -> float:
        """A fit of zero could not be scaled."""
        return 1e-3 * self.fit.typical


def shared_error(series: Integers, errors: Floats, later: bool) -> float:
    """The share of the errors' variance that lies between series."""
    within = _within_noise(series, errors) ** 2 / (errors.var() + 1e-300)
    return float(np.clip(1 - within, 0.3 * later, 0.999))


def _within_noise(series: Integers, errors: Floats) -> float:
    return float(_within(series, errors).std())


def _within(series: Integers, values: Floats) -> Floats:
    """Each value less the mean of its series."""
    means = np.bincount(series, values) / np.maximum(np.bincount(series), 1)
    return np.asarray(values - means[series])
