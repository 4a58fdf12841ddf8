"""How a forecast of a world is marked."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import robustcast as rc


@dataclass(frozen=True)
class Marks:
    failures: tuple
    """Why the world is failed, if it is."""
    regret: float
    """The median's absolute error over the true mean's, each plus 1% of the level."""
    excess: np.ndarray
    """(series,): the median's absolute error over what the exam allows."""
    coverage: float
    forecasts: np.ndarray
    """(3, step, series): the 80% band's lower end, the median and the upper end."""
    what_if: float | None
    """The what-if's error as a share of the true effect, where the data can identify that."""


def cells(world, frame, column):
    """A column of a forecast table as a (step, series) array. A missing row counts as zero."""
    values = np.zeros(world.mean.shape)
    frame = frame.filter(pl.col("series").is_in(world.series))
    places = [world.series.index(name) for name in frame["series"]]
    values[frame["step"].to_numpy() - 1, places] = frame[column].to_numpy()
    return values


def harm(world):
    """The errors of a panel's series, groups and total with a hierarchy, over those with none."""
    groups = np.arange(len(world.series)) % 2
    levels, errors = (np.eye(len(groups)), np.eye(2)[groups], np.ones((len(groups), 1))), []
    for hierarchy in ("group", None):
        made = rc.Forecaster(**world.options, hierarchy=hierarchy).fit(world.frame).predict()
        misses = world.futures - cells(world, made, "forecast")
        errors.append([np.abs(misses @ level).mean() + 1e-9 for level in levels])
    return np.divide(*errors)


def naive_errors(world):
    """(series,): the error of the best of the last value, recent means and last seasons."""
    frame = pl.DataFrame(world.history).fill_nan(None).fill_null(strategy="forward")
    history, steps = frame.fill_null(strategy="backward").to_numpy(), np.arange(len(world.mean))
    guesses = [history[-length:].mean(axis=0) for length in (1, 4, *world.cycles)]
    guesses += [history[steps % k - k] for k in world.cycles if k <= len(history)]
    return np.min([np.abs(world.futures - guess).mean(axis=(0, 1)) for guess in guesses], axis=0)


def identifiable(world):
    """Whether the history shows the effect well: to about 6%, were all else known."""
    traits = world.traits
    if world.effect is None or traits["life"] in ("short", "ended") or not world.effect.any():
        return False
    sizes = np.abs(world.effect).mean(axis=0)
    noise = world.futures.std(axis=0).mean(axis=0)
    rows = (np.nan_to_num(world.history) > 0).sum(axis=0)
    # Rows of one day share a covariate's value, and persistent noise counts several times.
    rows = (
        rows
        / (1 + 5 * (traits["noise"] == "persistent"))
        / (1 + 3 * (traits["pace"] in ("minutes", "hours")))
    )
    return bool((3 * noise / np.sqrt(np.maximum(rows, 1)) < 0.06 * sizes)[0])


def sit(world, **settings):
    """Forecast a world with default settings, and mark the result.

    It is failed if the median's absolute error is over 1.5 times the best naive forecast's plus 3%
    of the level, or the 80% band holds under 30%, or that band is wider than ten times the naive
    error plus 10% of the level. In a panel, each of those ratios is averaged over the series.
    """
    model = rc.Forecaster(**world.options, **settings).fit(world.frame)
    frame = model.predict()
    low, median, high = (cells(world, frame, name) for name in ("lo_80", "median", "hi_80"))
    futures, naive = world.futures, naive_errors(world)
    sales = np.where(world.history > 0, world.history, 0)
    typical = (sales.sum(axis=0) + 1) / (np.count_nonzero(sales, axis=0) + 1)
    level = np.where(world.mean.any(axis=0), world.mean.mean(axis=0), typical)
    error, least = (np.abs(futures - each).mean(axis=(0, 1)) for each in (median, world.mean))
    slack = 1e-6 * level
    inside = ((low - slack <= futures) & (futures <= high + slack)).mean(axis=(0, 1))
    excess = error / (1.5 * naive + 0.03 * level)
    checks = {
        "error": excess.mean() > 1,
        "narrow": inside.mean() < 0.3,
        "wide": ((high - low) / (10 * naive + 0.1 * level)).mean() > 1,
    }
    regret = np.exp(np.log((error + 0.01 * level) / (least + 0.01 * level)).mean())
    what_if = None
    if identifiable(world):
        moved = cells(world, model.predict(world.plan), "forecast") - cells(
            world, frame, "forecast"
        )
        what_if = np.abs(moved - world.effect)[:, 0].sum() / np.abs(world.effect[:, 0]).sum()
    failures = tuple(name for name, failed in checks.items() if failed)
    return Marks(failures, regret, excess, inside.mean(), np.array([low, median, high]), what_if)
