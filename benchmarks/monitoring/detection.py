"""The monitor's delays, causes and false pages.

python -m benchmarks.monitoring.detection [hourly] [slower] [counts] [minutes] [watched] ...
Other parts are panel and real.

The monitor watches robustcast's own forecasts, whose logs are kept on disk after the first run.
With --forecaster it watches a regression, or one that chases its recent errors, as a user's might.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.monitoring.logs import FORECASTERS, market_log
from benchmarks.monitoring.runs import (
    AFTER,
    COUNTS,
    HOURLY,
    MINUTES,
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
            broken = runs(market, change, _count(count))
            causes, delay = named(broken, change), median(broken)
            told = (
                f"{delay * 24:.0f} h"
                if market.rows > 1
                else f"{delay:g}".replace("inf", f"over {AFTER}")
            )
            counts = ", ".join(str(causes[key]) for key in ("right", "wrong", "none"))
            show(name, change, told, f"{in_time(broken, limit)} in {limit}", counts)


def harmless(markets: dict[str, Market], count: int, quiet: int) -> None:
    header("stream", "false pages per 1,000 blocks", "pages after a shift", "after a bad day")
    for name, market in markets.items():
        shifted = runs(market, "shift", _count(count))
        bad = runs(market, "bad day", _count(count // 4))
        rate = false_rate(runs(market, "none", _count(quiet)))
        show(name, f"{rate:.2f}", in_time(shifted, AFTER), in_time(bad, 5))


def hourly() -> None:
    breaks(HOURLY, {"slope 6": 1, "slope 2": 14, "peaks": 4}, 50)
    harmless(HOURLY, 50, 25)


def slower() -> None:
    breaks(SLOWER, {"slope 4": 14, "level": 14, "noise": 14}, 30)
    harmless(SLOWER, 60, 25)


def counts() -> None:
    breaks({"daily counts": COUNTS}, {"halved": 28}, 200)
    print(f"\nFalse pages per 1,000 days: {false_rate(runs(COUNTS, 'none', _count(50))):.2f}")


def minutes() -> None:
    """Gross events are recorded, with three days of history and with twenty."""
    changes = ("spike", "dip", "brief jump", "jump")
    header("stream", "days of history", *changes)
    for (name, market), onset in product(MINUTES.items(), (3, 20)):
        cells = []
        for number, change in enumerate(changes):
            seeds = range(OPTIONS.seed + 100 * number, OPTIONS.seed + 100 * number + _count(10))
            found = sum(_is_recorded(market, change, seed, onset) for seed in seeds)
            cells.append(f"{found} of {len(seeds)}")
        show(name, onset, *cells)
    header("stream", "stray records a month")
    for name, market in MINUTES.items():
        quiet = runs(market, "none", _count(5))
        strays = sum(one.kind != "covariate_shift" for run in quiet for one in run.incidents)
        show(name, f"{30 * strays / sum(run.blocks for run in quiet):.2f}")


def _is_recorded(market: Market, change: str, seed: int, onset: int) -> bool:
    """Within six hours of its first row."""
    run, start = Run.of(market, change, seed, onset, after=2), onset + market.delay(seed)
    return any(0 < run.raised(one) - start <= 0.25 for one in run.incidents if one.kind == "shock")


def watched() -> None:
    """A bad release of a watched regression triples its error."""
    header("stream", "median delay", "paged in a day", "names the input", "blames the forecast")
    for name, market in HOURLY.items():
        market, seeds = replace(market, noise=1), range(OPTIONS.seed, OPTIONS.seed + _count(50))
        logs = (market_log(market, "regression", seed, 125, "release", 120) for seed in seeds)
        broken = [Run(log, market.rows, 120) for log in logs]
        pages = list(filter(None, map(Run.first_page, broken)))
        show(
            name,
            f"{24 * median(broken):.0f} h",
            in_time(broken, 1),
            sum(page.variables == ("x0",) for page in pages),
            sum(page.details.of_forecast for page in pages),
        )


def _count(full: int) -> int:
    return max(round(full * OPTIONS.share), 1)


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
    parts = {
        part.__name__: part for part in (hourly, slower, counts, minutes, watched, panel, real)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--forecaster", choices=FORECASTERS, default="own")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of runs")
    with threadpool_limits(1):
        for name in parser.parse_args(namespace=OPTIONS).parts:
            parts[name]()
