"""Accuracy and CPU time beside Chronos-2 and statsforecast, on one thread.

    PEER_PYTHON=... python -m benchmarks.forecasting.contests [PART...]

The parts are contests, held-out, long, spells and pretrained.
PEER_PYTHON has benchmarks/peers/quantiles.txt installed. `pretrained` needs that extra here.
Figures are ratios to Chronos-2's, so below 1 is better.
"""

import sys

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.forecasting import tasks

PARTS = {
    "contests": lambda: map(tasks.contest, tasks.CONTESTS),
    "held-out": lambda: map(tasks.held_out, tasks.HELD_OUT),
    "long": lambda: map(tasks.long_series, tasks.LONG),
    "spells": tasks.spells,
    "pretrained": lambda: map(tasks.contest, tasks.CONTESTS),
}


def compare(part):
    settings = {"pretrained": "amazon/chronos-2"} if part == "pretrained" else {}
    peers = ["chronos", *["statsforecast"] * (part == "contests")]
    print(f"\n| {part} | error | pinball | tail risk | in 80% | in 95% | CPU s | peers |", end="")
    print(" lose by half | worst series |")
    ratios, seconds, losers = [], [], []
    for task in PARTS[part]():
        if not ratios:
            tasks.ours(tasks.contest("m3_yearly"), **settings)  # Loading is nobody's work.
        result, cpu = tasks.ours(task, **settings)
        (bar, bar_cpu), *others = (tasks.theirs(task, peer) for peer in peers)
        made = result.forecasts
        base = tasks.scores(task, bar, made)
        ratios.append([tasks.scores(task, each, made) / base for each in (made, *_first(others))])
        seconds.append([cpu, bar_cpu, *(cost for _, cost in others)])
        covers = " | ".join(f"{share:.0%}" for share in result.coverage.values())
        losers.append(tasks.against_naive(made))
        worst = tasks.worst_series(losers[-1])
        print(_row(task.name, ratios[-1], covers, seconds[-1]), worst, "|", flush=True)
    means, worst = np.exp(np.log(ratios).mean(axis=0)), tasks.worst_series(pl.concat(losers))
    print(_row("geometric mean", means, "|", np.sum(seconds, axis=0)), worst, "|")


def _first(pairs):
    return [first for first, _ in pairs]


def _row(name, ratios, covers, seconds):
    own = " | ".join(f"{ratio:.3f}" for ratio in ratios[0])
    peers = f"Chronos-2 {seconds[1]:.0f} s"
    if len(ratios) > 1:
        peers += f"; statsforecast {ratios[1][0]:.2f}, {ratios[1][1]:.2f}, {seconds[2]:.0f} s"
    return f"| {name} | {own} | {covers} | {seconds[0]:.1f} | {peers} |"


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["contests", "held-out", "long", "spells"]:
            compare(part)
