"""About the quickest that any monitor could be, on a simulated stream with one row per block.

The oracle is a likelihood ratio CUSUM that is given the true model, the law of the noise and the
size of the break. It is not told when, in which series or variable, or in which direction.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.monitor_streams import LEVEL_RISE, World
from robustcast._utils.arrays import Floats

_RUNS, _QUIET_BLOCKS, _LOW_BAR = 1000, 500, 5.0


def oracle_delays(world: World, change: str, run_length: float, watched: int) -> Floats:
    """The delay in each of many runs, at one false alarm in `run_length` blocks of the stream."""
    many = replace(world, series=_RUNS, broken=_RUNS)
    over = _evidence(many, "none", _QUIET_BLOCKS, 0) > _LOW_BAR
    rate = (over[:, 1:] & ~over[:, :-1]).mean()
    # A likelihood ratio passes a bar e times as rarely for each unit that the bar rises.
    bar = _LOW_BAR + np.log(rate * run_length * world.series)
    alarms = _evidence(many, change, 2 * watched, watched)[:, watched:] > bar
    return np.where(alarms.any(axis=1), alarms.argmax(axis=1), np.inf)


def _evidence(world: World, change: str, blocks: int, at: int) -> Floats:
    """(series, block): the largest log likelihood ratio of any break so far."""
    inputs, noise = world.draw(0, blocks, change, at)
    effects = np.vstack([world.rise * inputs, np.full_like(inputs[:1], LEVEL_RISE * world.noise)])
    effects = np.vstack([effects, -effects])
    memory = world.noise_memory
    scale = world.noise * np.sqrt((1 - memory**2) * (1 - 2 / world.freedom))
    grid = np.sinh(np.linspace(-8, 8, 4001))
    spreads = np.exp(world.volatility * stats.norm.ppf(np.linspace(0.005, 0.995, 100)))[:, None]
    density = np.log(stats.t.pdf(grid, world.freedom, scale=scale * spreads).mean(axis=0))

    sums, best = np.full(effects.shape[:2], -np.inf), np.zeros(noise.shape)
    for block in range(1, blocks):
        shock = noise[:, block] - memory * noise[:, block - 1]
        begun = shock - effects[..., block]
        lasting = begun + memory * effects[..., block - 1]
        sums = np.maximum(sums + np.interp(lasting, grid, density), np.interp(begun, grid, density))
        sums -= np.interp(shock, grid, density)
        best[:, block] = sums.max(axis=0)
    return best
