"""The monitor's delays, causes and false pages.

python -m benchmarks.monitoring.detection [hourly] [slower] [counts] [minutes] [panel] [real]

The monitor watches robustcast's own forecasts, whose logs are kept on disk after the first run.
With --forecaster it watches a regression, or one that chases its recent errors, as a user's might.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.monitoring.logs import FORECASTERS
from benchmarks.monitoring.runs import (
    AFTER,
    COUNTS,
    HOURLY,
    OPTIONS,
    SLOWER,
    WARM_UP,
    Run,
    false_rate,
    header,
    in_time,
    median,
    named,
    real_runs,
    runs,
    show,
    years,
)
from simulations.markets import Market


def breaks(markets: dict[str, Market], changes: dict[str, int], count: int) -> None:
    """`changes` gives the blocks within which each should page."""
    header("stream", "change", "median delay", "paged in time", "cause: right, wrong, none")
    for name, market in markets.items():
        for change, limit in changes.items():
            broken = runs(market, change, count)
            causes, delay = named(broken, change), median(broken)
            told = (
                f"{delay * 24:.0f} h"
                if market.rows > 1
                else f"{delay:g}".replace("inf", f"over {AFTER}")
            )
            counts = ", ".join(str(causes[key]) for key in ("right", "wrong", "none"))
            show(name, change, told, f"{in_time(broken, limit)} in {limit}", counts)


def harmless(markets: dict[str, Market], count: int, quiet: int, first: int = 0) -> None:
    header("stream", "false pages per 1,000 blocks", "pages after a shift", "after a bad day")
    for name, market in markets.items():
        shifted, bad = runs(market, "shift", count), runs(market, "bad day", count // 4)
        rate = false_rate(runs(market, "none", quiet, first))
        show(name, f"{rate:.2f}", in_time(shifted, AFTER), in_time(bad, 5))


def hourly() -> None:
    breaks(HOURLY, {"slope 6": 1, "slope 2": 14, "peaks": 4}, 50)
    # The first quiet runs were used in tuning.
    harmless(HOURLY, 50, 25, first=100)


def slower() -> None:
    breaks(SLOWER, {"slope 4": 14, "level": 14, "noise": 14}, 30)
    harmless(SLOWER, 60, 25)


def counts() -> None:
    breaks({"daily counts": COUNTS}, {"halved": 28}, 200)
    print(f"\nFalse pages per 1,000 days: {false_rate(runs(COUNTS, 'none', 50)):.2f}")


def panel() -> None:
    header("series", "false pages", "days", "median delay of the 2 broken series")
    for name, count, seeds in (
        ("daily", 10, 10),
        ("daily", 100, 6),
        ("daily", 1000, 4),
        ("hourly", 10, 3),
    ):
        market = replace((SLOWER | HOURLY)[f"{name}, bursty"], series=count, broken=2)
        false, delays, onset = 0, [], 700
        for run in (Run.of(market, "slope 4", OPTIONS.seed + seed, onset) for seed in range(seeds)):
            false += sum(run.raised(page) <= onset for page in run.pages())
            for series in ("s0", "s1"):
                own = (
                    run.raised(page) - onset for page in run.pages(onset) if series in page.series
                )
                delays.append(min(own, default=np.inf))
        show(
            f"{count:,} {name}", false, f"{seeds * (onset - WARM_UP):,}", f"{np.median(delays):.1f}"
        )


def real() -> None:
    header("stream", "pages a year (worst)", "alerts a year (worst)", "recorded")
    events = {
        "bike": [("2011-08-27", "2011-08-28"), ("2012-10-29", "2012-10-30")],
        "FRED": [("2020-03-01", "2020-07-01")],
        "ansett": [("1989-08-01", "1989-09-30")],
    }
    for name, run in real_runs().items():
        rates = []
        for group in ([one for one in run.incidents if one.pages], run.incidents):
            worst = max(Counter(one.opened.year for one in group).values(), default=0)
            rates.append(f"{len(group) / years(run):.1f} ({worst})")
        spans = next((spans for key, spans in events.items() if name.startswith(key)), [])
        recorded = [
            f"{one.kind} {one.opened.date()} {one.variables if one.pages else ''}"
            for one in run.incidents
            if any(first <= str(one.opened.date()) <= last for first, last in spans)
        ]
        show(name, *rates, ", ".join(recorded))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hourly, slower, counts, panel, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--forecaster", choices=FORECASTERS, default="own")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    with threadpool_limits(1):
        for name in parser.parse_args(namespace=OPTIONS).parts:
            parts[name]()
