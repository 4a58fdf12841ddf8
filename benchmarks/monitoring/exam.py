"""False pages in the exam's unchanged worlds, by trait.

python -m benchmarks.monitoring.exam [--worlds 600] [--first 0]
"""

import argparse

from threadpoolctl import threadpool_limits

from benchmarks.monitoring.logs import own_log
from benchmarks.monitoring.runs import header, show
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.monitor import Monitor
from robustcast.tables.columns import Columns
from robustcast.tables.tidy import tidy
from simulations import worlds


def unchanged_log(seed: int) -> tuple[dict[str, str], ForecastLog]:
    """The traits of an unchanged world, and the default forecaster's log of its history."""
    world = worlds.unchanged(seed)
    known = ("x",) if "known" in world.options else ()
    columns = Columns(("time",), "y", ("series",), known=known)
    log = own_log(
        repr((seed, world.traits)), lambda: tidy(world.frame, columns), world.options["horizon"]
    )
    if world.traits["panel"] == "unlike":
        # Some of its series take a step, within their last 20 blocks.
        log = log.cut(log.start, log.edges[-21:][0])
    return world.traits, log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=600)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    given, runs = parser.parse_args(), []
    for seed in range(given.first, given.first + given.worlds):
        traits, log = unchanged_log(seed)
        pages = sum(one.pages for one in Monitor(log.grid).update(log).incidents)
        runs.append((traits, pages, len(log.edges) - 1))
    header("trait", "worlds", "pages", "blocks", "pages per 1,000 blocks")
    groups = {"all": runs} | {
        f"{name}: {value}": [run for run in runs if run[0][name] == value]
        for name, values in worlds.TRAITS.items()
        for value in values
    }
    for name, group in groups.items():
        if group:
            pages, blocks = (sum(run[column] for run in group) for column in (1, 2))
            show(name, len(group), pages, f"{blocks:,}", f"{1000 * pages / blocks:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
