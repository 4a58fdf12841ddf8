"""Worlds with a known truth, drawn from independent traits.

A series' mean is its size times a level, its seasons and its covariate's effect. Each world also
holds many draws of its future, so that a forecast is judged on its merit and not on one outcome.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from dateutil.easter import easter
from scipy.signal import lfilter

# Each pace's interval, its periods in a day and in a year, and the range of a history's length.
PACES = {
    "minutes": ("15m", 96, 35064, (1400, 4000)),
    "hours": ("1h", 24, 8766, (700, 4000)),
    "days": ("1d", 1, 365, (200, 1500)),
    "weeks": ("1w", 0, 52, (110, 320)),
    "months": ("1mo", 0, 12, (40, 180)),
    "quarters": ("1q", 0, 4, (24, 100)),
    "years": ("1y", 0, 1, (16, 60)),
}
# A value that stands more than once is drawn more often.
TRAITS = {
    "pace": ["minutes", *["hours", "days", "days", "weeks", "months"] * 2, "quarters", "years"],
    "horizon": ["one step", "near", "near", "a season", "far"],
    "level": ["flat", "linear", "growing", "saturating", "decaying", "wandering", "step"],
    "season": ["none", "plain", "plain", "interacting", "part open", "month end", "feast"],
    "life": [*["whole"] * 5, "short", "opened", "reopened", "silent", "ended"],
    "covariate": [*["none"] * 4, "price", "flag", "curve", "delay", "useless", "trending"],
    "noise": ["small", "ordinary", "persistent", "counts", "sparse", "skewed", "seasonal"],
    "fault": [*["none"] * 6, "typo", "stuck", "code"],
    "panel": [*["single"] * 8, "unlike", "groups", "late", "new", "replaced"],
}  # fmt: skip
FUTURES = 48


@dataclass(frozen=True)
class World:
    seed: int
    traits: dict
    frame: pl.DataFrame
    """`series`, `group`, `time`, `y` and perhaps `x`. `y` is empty over the horizon."""
    options: dict
    """The keywords of a `Forecaster`."""
    series: list
    history: np.ndarray
    """(period, series): `y` before the horizon, NaN where it is missing."""
    mean: np.ndarray
    """(step, series): the true mean of the future, given the true state at its start."""
    futures: np.ndarray
    """(draw, step, series)"""
    cycles: tuple
    """The lengths of its seasons, in periods."""
    plan: pl.DataFrame | None
    """Other future values of `x`, where that has an effect."""
    effect: np.ndarray | None
    """(step, series): what that plan adds to the true mean."""
    held: Callable[[float], np.ndarray]
    """The (step, series) true mean, had `x` long been held at a value."""


class Clock:
    """The times of a world. The first `past` of them are its history."""

    def __init__(self, random, pace, horizon, short):
        every, self.day, self.year, lengths = PACES[pace]
        self.cycle = self.day if self.day > 1 else 7 if self.day else self.year
        self.past = int(random.integers(*lengths))
        if short:
            self.past = max(int(self.cycle * random.uniform(1.2, 3.5)), int(random.integers(8, 16)))
        steps = {"one step": 1, "near": max(self.cycle // 3, 3), "a season": 2 * self.cycle}
        self.steps = max(min(steps.get(horizon, 400), self.past // 3), 1)
        count, unit = self.past + self.steps, every.lstrip("0123456789")
        start = date(2024 - count // self.year - int(random.integers(1, 5)), 1, 1)
        offsets = int(every.removesuffix(unit)) * np.arange(count)
        offsets += int(every.removesuffix(unit)) * int(random.integers(self.year))
        starts = pl.Series([start] * count).cast(pl.Datetime("us"))
        self.times = starts.dt.offset_by(pl.Series([f"{k}{unit}" for k in offsets]))
        self.at = np.arange(count)
        self.age = self.at / self.past
        self.of_year = (self.times.dt.ordinal_day().to_numpy() - 1) / 365.25
        self.of_day = self.at % max(self.day, 1) / max(self.day, 1)
        if self.day > 1:
            clock = self.times.dt
            self.of_day = (clock.hour().to_numpy() + clock.minute().to_numpy() / 60) / 24
        self.weekday = self.times.dt.weekday().to_numpy() - 1
        self.block = max(self.day, 1)

    def lately(self, random, least, most):
        """A position so many blocks before the history's end, and in its last third."""
        back = int(random.integers(least, most + 1)) * self.block
        return self.past - min(back, max(self.past // 3, 1))


def level(random, clock, kind):
    """(draw, period). The draws differ only over the horizon, and only where the level wanders."""
    age = clock.age
    if kind == "wandering":
        moves = random.normal(0, 0.3 / clock.past**0.5, (FUTURES, len(age)))
        moves[:, : clock.past] = moves[0, : clock.past]
        return np.exp(moves.cumsum(axis=1))
    shapes = {
        "flat": lambda: np.ones(len(age)),
        "linear": lambda: 1 + random.choice([-0.45, 0.5, 1, 2]) * age,
        "growing": lambda: np.exp(random.uniform(0.7, 2.5) * (age - 0.5)),
        "saturating": lambda: 0.1 + 2 / (1 + np.exp(-8 * (age - random.uniform(0.3, 0.7)))),
        "decaying": lambda: np.exp(-random.uniform(0.7, 2.5) * (age - 0.5)),
        "step": lambda: np.where(
            clock.at < clock.lately(random, 5, 20), 1, random.choice([0.4, 0.6, 1.6, 2.5])
        ),
    }
    return np.tile(shapes[kind](), (FUTURES, 1))


def wave(random, phase, size):
    """A smooth shape that repeats, with two harmonics."""
    first, second = (np.sin(2 * np.pi * (k * phase + random.random())) for k in (1, 2))
    return size * (first + random.uniform(0, 0.5) * second)


def seasons(random, clock, kind):
    """(period,) factors."""
    if kind == "none" or clock.year == 1:
        return np.ones(len(clock.at))
    yearly = wave(random, clock.of_year, random.uniform(0.1, 0.3))
    short = np.zeros(len(clock.at))
    if clock.day:
        short += random.normal(0, 0.15, 7)[clock.weekday]
    if clock.day > 1:
        short += wave(random, clock.of_day, random.uniform(0.2, 0.6))
    factors = np.exp(yearly + short)
    if kind == "interacting" and clock.day > 1:
        factors *= np.exp((clock.weekday >= 5) * wave(random, clock.of_day, 0.4))
    elif kind == "interacting":
        factors *= np.exp(short * np.sin(2 * np.pi * clock.of_year))
    elif kind == "part open":
        phase = clock.of_day if clock.day > 1 else clock.of_year
        factors *= (phase - random.uniform(0.2, 0.4)) % 1 < random.uniform(0.45, 0.7)
    elif kind == "month end" and clock.day:
        days = clock.times.dt.date().to_numpy()
        ends = (days.astype("datetime64[M]") + 1).astype("datetime64[D]") - 1
        factors *= np.where(days == np.busday_offset(ends, 0, roll="backward"), 1.7, 1)
    elif kind == "feast":
        days = clock.times.dt.date().to_numpy()
        ends = np.append(days[1:], days[-1] + (days[-1] - days[-2])) if not clock.day else days + 1
        for year in clock.times.dt.year().unique():
            week = np.datetime64(easter(year)) - np.arange(1, 4)
            inside = ((days[:, None] <= week) & (week < ends[:, None])).sum(axis=1)
            factors *= 1 + inside * 0.8 / np.sqrt((ends - days).astype(int) * 3 ** (not clock.day))
    return factors


def covariate(random, clock, kind):
    """Its (period,) values, a function from values to factors, and other values to plan."""
    count, block = len(clock.at), clock.block
    ahead = clock.at >= clock.past

    def spells(chance):
        return np.repeat(random.random(count // block + 1) < chance, block)[:count]

    def drifting(memory):
        noise = random.normal(size=count + 200)
        return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[200:]

    if kind == "price":
        cuts = np.repeat(random.uniform(0.1, 0.35, count // block + 1), block)[:count]
        x, elasticity = np.round(4 * (1 - cuts * spells(0.3)), 2), random.uniform(-2.5, -0.8)
        return x, lambda x: (x / 4) ** elasticity, np.where(ahead, np.where(x < 4, 4, 3.2), x)
    if kind == "flag":
        x, lift = spells(0.15) * 1.0, random.uniform(0.4, 1.5)
        return x, lambda x: 1 + lift * x, np.where(ahead, 1 - x, x)
    if kind == "curve":
        x = 15 + 7 * drifting(0.6 ** (1 / block))
        return x, lambda x: 1 + 0.004 * (x - 12) ** 2, np.where(ahead, 24, x)
    if kind == "delay":
        x, lag = spells(0.3) * np.repeat(random.uniform(20, 100, count), block)[:count], block
        lag *= int(random.integers(1, 4))
        return x, lambda x: 1 + np.append(np.zeros(lag), x)[:count] / 100, np.where(ahead, 70, x)
    if kind == "trending":
        x, slope = 50 + 40 * clock.age + 6 * drifting(0.5 ** (1 / block)), random.uniform(0.6, 1.5)
        return x, lambda x: np.exp(slope * (x - 70) / 100), np.where(ahead, x - 10, x)
    return drifting(0.8), lambda x: np.ones(count), None


def noisy(random, clock, kind, mean):
    """(draw, period) values around a mean of that shape."""
    normal = random.normal(size=mean.shape)
    if kind in ("counts", "sparse"):
        return random.poisson(mean).astype(float)
    if kind == "skewed":
        return mean * np.exp(0.45 * normal - 0.45**2 / 2)
    if kind == "persistent":
        normal[:, : clock.past] = normal[0, : clock.past]
        memory = 0.7 ** (2 / (1 + clock.block))
        normal = lfilter([(1 - memory**2) ** 0.5], [1, -memory], normal)
    phase = clock.of_day if clock.day > 1 else clock.of_year
    sizes = {"small": 0.015, "seasonal": np.where(np.sin(2 * np.pi * phase) > 0, 0.2, 0.04)}
    return np.maximum(mean * (1 + sizes.get(kind, 0.1) * normal), 0)


def lived(random, clock, kind):
    """(period,) factors: 1 while it is open, 0 while it is closed, and NaN while it is silent."""
    factors = np.ones(len(clock.at))
    if kind == "opened":
        factors[: int(clock.past * random.uniform(0.3, 0.7))] = 0
    elif kind in ("reopened", "silent"):
        stop = clock.lately(random, 4, 30)
        length = max(int(clock.past * random.uniform(0.05, 0.2)), 2)
        factors[stop - length : stop] = 0 if kind == "reopened" else np.nan
    elif kind == "ended":
        factors[clock.lately(random, 8, 30) :] = 0
    return factors


def spoil(random, clock, kind, values):
    """Write one fault into the last part of the (period,) history."""
    at = clock.past - int(random.integers(2, max(min(clock.past // 4, 20 * clock.block), 3)))
    if kind == "typo":
        values[at] *= random.choice([10, 3, 0.1])
    elif kind == "code":
        values[at] = -9999
    elif kind == "stuck":
        values[max(at - min(6 * clock.block, clock.past // 6), 1) : at] = values[at]


def draw(seed, members=None, **fixed):
    """The world of a seed. Keywords fix some of its traits, and the size of a panel."""
    random = np.random.default_rng([seed, 1])
    traits = {name: str(random.choice(values)) for name, values in TRAITS.items()} | fixed
    clock = Clock(random, traits["pace"], traits["horizon"], traits["life"] == "short")
    count = members or (
        1 if traits["panel"] == "single" else 4 if clock.day > 1 else int(random.integers(4, 13))
    )
    base = {"counts": random.uniform(8, 40), "sparse": random.uniform(0.15, 1.2)}
    sizes = base.get(traits["noise"], 10 ** random.uniform(1.5, 4)) * np.exp(
        random.normal(0, 1.5 if traits["panel"] == "unlike" else 0.3, count) * (count > 1)
    )
    shared, past = seasons(random, clock, traits["season"]), clock.past
    groups = [level(random, clock, traits["level"]) for _ in range(2)]
    replaced, frames, plans, parts, curves = clock.lately(random, 6, 12), [], [], [], []
    for number, size in enumerate(sizes):
        x, factors, other = covariate(random, clock, traits["covariate"])
        own = groups[number % 2 * (traits["panel"] == "groups")]
        life = lived(random, clock, traits["life"] if number == 0 else "whole")
        if traits["panel"] == "unlike" and number:
            own = level(random, clock, str(random.choice(TRAITS["level"])))
        elif traits["panel"] == "late" and number == 1:
            life[clock.lately(random, 1, min(max(clock.year // 4, 2), 14)) : past] = np.nan
        elif traits["panel"] == "new" and number == 1:
            life[: clock.lately(random, 3, 8)] = np.nan
        elif traits["panel"] == "replaced" and number == 1:
            life[:replaced] = np.nan
        elif traits["panel"] == "replaced" and number == 2:
            life[replaced:] = 0
        plain = size * own * shared * np.nan_to_num(life, nan=1)
        mean = plain * factors(x)
        curves.append((plain.mean(axis=0), factors))
        values = noisy(random, clock, traits["noise"], mean)
        history = np.where(np.isnan(life), np.nan, values[0])[:past]
        spoil(random, clock, traits["fault"] if number == 0 else "none", history)
        effect = 0 * mean if other is None else plain * factors(other) - mean
        parts.append((history, mean.mean(0)[past:], values[:, past:], effect.mean(0)[past:]))
        keys = pl.DataFrame({"series": f"s{number:02}", "time": clock.times})
        rows = keys.with_columns(
            group=pl.lit("AB"[number % 2]),
            y=pl.Series(np.append(history, np.full(clock.steps, np.nan))).fill_nan(None),
            x=x,
        )
        frames.append(rows[int(np.isfinite(history).argmax()) :])
        plans += [] if other is None else [keys.with_columns(x=other)[past:]]
    options = {"time": "time", "target": "y", "series": "series", "horizon": clock.steps}
    frame = pl.concat(frames)
    if traits["covariate"] == "none":
        frame = frame.drop("x")
    else:
        options["known"] = "x"
    history, mean, futures, effect = (np.stack(part, axis=-1) for part in zip(*parts, strict=True))
    names = [f"s{number:02}" for number in range(count)]
    cycles = tuple({clock.cycle, 7 * clock.day or 1, 364 * clock.day or clock.year})
    what_if = (pl.concat(plans), effect) if plans else (None, None)

    def held(value):
        values = np.full(len(clock.at), value)
        return np.column_stack([plain * factors(values) for plain, factors in curves])[past:]

    truths = history, mean, futures, cycles, *what_if, held
    return World(seed, traits, frame, options, names, *truths)


def unchanged(seed):
    """A world in which nothing breaks: no step, opening, closure, fault, or late or lost series."""
    random = np.random.default_rng([seed, 2])
    changes = {"step", "opened", "reopened", "silent", "ended", "late", "replaced"}
    fixed = {
        name: str(random.choice([value for value in TRAITS[name] if value not in changes]))
        for name in ("level", "life", "panel")
    }
    return draw(seed, fault="none", **fixed)
