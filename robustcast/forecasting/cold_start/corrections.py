"""What a cold start's fit has lately missed, in other series and in the series itself."""

from dataclasses import dataclass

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
        between = shared_error(self.series, self.errors, later=False)
        signed, day = self.fit.floor < 0, self.rhythm.per_block
        shifts, kept = np.full(means[0].shape, float(not signed)), np.ones(means[0].shape)
        least = 1e-3 * self.fit.typical
        noise = _within_noise(self.series, self.errors) * (1 if signed else 1 / self.fit.typical)
        if self.apart:
            # A slow drift is no noise: the series has drifted too, and its last values show it.
            steps = np.diff(self.errors)[np.diff(self.series) == 0] / self.fit.typical
            noise = min(noise, float(np.sqrt(np.square(steps).sum() / max(2 * len(steps), 1))))
            between = self.apart / (self.apart + noise**2)
        for origin in np.unique(queries.origins):
            rows = queries.origins == origin
            for series in np.flatnonzero(np.isfinite(self.target[:origin]).any(axis=0)):
                times = np.flatnonzero(np.isfinite(self.target[:origin, series]))[-56 * day :]
                actual, fitted = self.target[times, series], self.fitted[times, series]
                sizes = np.ones(len(times)) if signed else np.maximum(fitted, least)
                gaps = actual - fitted if signed else actual / sizes - 1
                ages = (times - times[-1]) / day
                blocks = len(times) / day if day == 1 else (len(times) / day + 1) / 2
                trust = blocks * between / (blocks * between + 1 - between + 1e-12)
                level, centre = (np.average(part, weights=sizes) for part in (gaps, ages))
                spread = ((ages - centre) ** 2).sum() / day
                slope = (ages - centre) @ (gaps - level) / day / (spread + 1e-300)
                # A launch's rise goes on for a while, if it stands out from the donors' noise.
                doubt = 4 * max(noise**2, np.var(gaps - slope * ages) / day) / (spread + 1e-300)
                slope *= max(0, 1 - doubt / (slope**2 + 1e-300)) * (spread > 0.4)
                ahead = (queries.targets[rows] - times[-1]) / day
                rise = TUNED.damping * (1 - TUNED.damping**ahead) / (1 - TUNED.damping)
                # A gap far beyond chance is the series' own, however alike the donors are.
                ratio = actual.sum() / sizes.sum()
                gap = level if signed or not ratio else np.log(ratio)
                trust = max(trust, 1 - 4 * noise**2 / blocks / (gap**2 + 1e-300))
                # Series differ by factors, so a ratio is shrunk as a logarithm.
                own = trust * level if signed else ratio**trust if ratio else 1 - trust
                shifts[rows, series] = own + slope * (rise - centre)
                doubt = 1 + trust / blocks if self.apart else 1 - between * trust
                kept[rows, series] = doubt**0.5
        factors = 1 if signed else np.maximum(shifts, 0)
        moved = means + shifts if signed else np.maximum(means, least * (kept != 1)) * factors
        return moved, moved[0] + (knots - means[0]) * kept * factors


def shared_error(series: Integers, errors: Floats, later: bool) -> float:
    """The share of the errors' variance that lies between series."""
    within = _within_noise(series, errors) ** 2 / (errors.var() + 1e-300)
    return float(np.clip(1 - within, 0.3 * later, 0.999))


def _within_noise(series: Integers, errors: Floats) -> float:
    means = np.bincount(series, errors) / np.maximum(np.bincount(series), 1)
    return float((errors - means[series]).std())
