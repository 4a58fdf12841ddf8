"""The exam: forecasts of generated worlds, marked against their truth.

    python -m benchmarks.forecasting.exam [--worlds 1000] [--first 0] [--plot worst.png] [--jobs 2]

It prints the failed share and the regret by trait, and plots the worst worlds.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from simulations import exam, worlds


def marked(seed):
    world, began = worlds.draw(seed), time.process_time()
    return seed, world.traits, exam.sit(world), time.process_time() - began


def summary(marks):
    failed = np.mean([bool(each.failures) for each in marks])
    regret = np.exp(np.mean([np.log(each.regret) for each in marks]))
    coverage = np.mean([each.coverage for each in marks])
    what_ifs = [each.what_if < 0.2 for each in marks if each.what_if is not None]
    right = f"{np.mean(what_ifs):.0%} of {len(what_ifs)}" if what_ifs else ""
    return f"{len(marks)} | {failed:.1%} | {regret:.3f} | {coverage:.0%} | {right} |"


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(22, 13), layout="tight")
    for axes, (seed, traits, marks, _) in zip(figure.subplots(5, 4).flat, results, strict=False):
        world, series = worlds.draw(seed), marks.excess.argmax()
        past, steps = len(world.history), len(world.mean)
        shown = np.arange(max(past - max(8 * steps, 120), 0), past)
        history, ahead = world.history[shown, series], np.arange(past, past + steps)
        low, median, high = marks.forecasts[..., series]
        axes.plot(shown, np.where(history < 0, np.nan, history), "k", linewidth=0.5)
        axes.plot(ahead, world.mean[:, series], "g.-", linewidth=0.8, markersize=2)
        axes.plot(ahead, median, "r.-", linewidth=0.8, markersize=2)
        axes.fill_between(ahead, low, high, color="r", alpha=0.2)
        named = ", ".join(value for value in traits.values() if value not in ("none", "whole"))
        axes.set_title(f"{seed}: {' '.join(marks.failures)}\n{named}", fontsize=10)
    figure.savefig(path, dpi=70)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--plot", default="worst.png")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        seeds = range(given.first, given.first + given.worlds)
        results = list(pool.map(marked, seeds, chunksize=10))
    print("| trait | worlds | failed | regret | in 80% | what-ifs within 20% |")
    for name, values in worlds.TRAITS.items():
        for value in dict.fromkeys(values):
            if some := [marks for _, traits, marks, _ in results if traits[name] == value]:
                print(f"| {name}: {value} | {summary(some)}")
    print(f"| all | {summary([marks for _, _, marks, _ in results])}")
    print(f"{sum(result[-1] for result in results):.0f} CPU seconds")
    results.sort(key=lambda result: (not result[2].failures, -result[2].excess.max()))
    print("Failed:", *(seed for seed, _, marks, _ in results if marks.failures))
    plot(results, given.plot)


if __name__ == "__main__":
    main()
