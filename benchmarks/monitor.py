"""The monitor's delays, causes and false pages.

python -m benchmarks.monitor [hourly] [slower] [counts] [panel] [peers] [real] [speed]

Simulated streams are forecast by a regression, as a user's might be. With --own they are forecast
by robustcast, which takes far longer, so there are a fifth as many runs. Real streams always are.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from river import drift
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.monitor_streams import REAL, START, Logged, Market, logged
from robustcast._utils.arrays import Floats
from robustcast._utils.packing import pack
from robustcast.forecasting.log import ForecastLog
from robustcast.monitoring.detector import InvarianceDetector
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast.tables.grid import Grid

WARM_UP, AFTER, QUIET = 30, 30, 730
OPTIONS = argparse.Namespace(own=False, seed=0)
HOURLY = {
    "hourly, bursty": Market("1h", 1.7),
    "hourly, normal, with a season": Market("1h", 1.7, bursty=False, drift=2),
}
SLOWER = {
    "daily, bursty": Market("1d", 0.5),
    "daily, normal, with a season": Market("1d", 0.5, bursty=False, drift=1, centre=2),
    "weekly": Market("1w", 0.5, centre=1),
    "monthly, with a trend": Market("1mo", 0.5, bursty=False, drift=0.3),
}
COUNTS = Market("1d", 1, counts=True)
# The block of the change.
ONSETS = {"15m": 120, "1h": 120, "1d": 240, "1w": 156, "1mo": 96}
CAUSES = {
    "halved": ("level", ()),
    "slope": ("slope", ("x0",)),
    "peaks": ("pattern", ("daily pattern",)),
}


@dataclass
class Run:
    """One stream through the monitor. Delays are in blocks, to the end of the row that paged."""

    data: Logged
    rows: int = 1
    onset: int = 0

    @classmethod
    def of(cls, market: Market, change: str, seed: int, onset: int = 0) -> "Run":
        onset = onset or ONSETS[market.step]
        quiet = {"1w": 520, "1mo": 360}.get(market.step, QUIET)
        blocks = quiet if change == "none" else onset + AFTER
        return cls(market.log(seed, blocks, change, onset, OPTIONS.own), market.rows, onset)

    @cached_property
    def incidents(self) -> tuple[Incident, ...]:
        return Monitor(self.data.grid).update(self.data.log).incidents

    @property
    def blocks(self) -> float:
        return (self.data.log.stop - self.data.grid.period_of(START)) / self.rows

    def raised(self, incident: Incident) -> float:
        return (
            self.data.grid.period_of(incident.raised) - self.data.grid.period_of(START)
        ) / self.rows

    def pages(self, since: float = WARM_UP) -> list[Incident]:
        return [one for one in self.incidents if one.pages and self.raised(one) > since]

    def delay(self) -> float:
        return min(
            (self.raised(page) - self.onset for page in self.pages(self.onset)), default=np.inf
        )

    def first_page(self) -> Incident | None:
        """As it was sent, before any review."""
        for page in self.pages(self.onset):
            known = self.data.log.cut(self.data.log.start, self.data.grid.period_of(page.raised))
            sent = Monitor(self.data.grid).update(known).incidents
            return next(one for one in sent if one.key == page.key)
        return None


def runs(market: Market, change: str, count: int, first: int = 0) -> list[Run]:
    seeds = range(count // 5 if OPTIONS.own else count)
    return [Run.of(market, change, OPTIONS.seed + first + seed) for seed in seeds]


def false_rate(quiet: list[Run]) -> float:
    return (
        1000 * sum(len(run.pages()) for run in quiet) / sum(run.blocks - WARM_UP for run in quiet)
    )


def median(broken: list[Run]) -> float:
    return float(np.median([run.delay() for run in broken]))


def within(broken: list[Run], blocks: float) -> float:
    return float(np.mean([run.delay() <= blocks for run in broken]))


def in_time(broken: list[Run], blocks: float) -> str:
    return f"{sum(run.delay() <= blocks for run in broken)} of {len(broken)}"


def named(broken: list[Run], change: str) -> Counter[str]:
    """How many first pages name the true cause, another one, or none."""
    kind, found = change.split()[0], Counter[str]()
    for page in filter(None, map(Run.first_page, broken)):
        cause = page.details.cause, page.variables
        found[
            "none"
            if not cause[0]
            else "right"
            if cause == CAUSES.get(kind, (kind, ()))
            else "wrong"
        ] += 1
    return found


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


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


def by_day(run: Run, values: Floats) -> Floats:
    """One hourly series' values as (..., day, hour), from the stream's first day."""
    absent = run.data.log.start - run.data.grid.period_of(START)
    whole = np.pad(np.nan_to_num(values[..., 0, :]), [*[(0, 0)] * (values.ndim - 2), (absent, 0)])
    return whole.reshape(*whole.shape[:-1], -1, 24)


def errors_of(run: Run) -> Floats:
    """Scaled to unit variance, which suits river's default settings."""
    errors = by_day(run, run.data.log.actual - run.data.log.forecast)
    return errors / errors[WARM_UP : 2 * WARM_UP].std()


def river_alarms(detector: drift.ADWIN | drift.PageHinkley, values: Floats) -> Iterator[float]:
    for day, row in enumerate(values[WARM_UP:].tolist(), WARM_UP):
        if [detector.update(value) or detector.drift_detected for value in row].count(True):
            yield day + 1


def chow_alarms(run: Run) -> Iterator[float]:
    """Each day against the 60 before it, at 1%."""
    errors = errors_of(run)
    design = np.dstack([np.ones_like(errors), *by_day(run, run.data.log.inputs)])

    def rss(first: int, end: int) -> float:
        rows = design[first:end].reshape(-1, design.shape[-1])
        return float(np.linalg.lstsq(rows, errors[first:end].ravel())[1][0])

    freedom = 60 * 24 - design.shape[-1]
    bar = 1 + stats.f.isf(0.01, 24, freedom) * 24 / freedom
    return (d + 1 for d in range(61, len(errors)) if rss(d - 60, d + 1) > bar * rss(d - 60, d))


DETECTORS: dict[str, Callable[[Run], Iterator[float]]] = {
    "robustcast": lambda run: map(run.raised, run.pages()),
    "Chow, daily at 1%": chow_alarms,
    "ADWIN on squared errors": lambda run: river_alarms(drift.ADWIN(), errors_of(run) ** 2),
    "Page–Hinkley on daily MSE": lambda run: river_alarms(
        drift.PageHinkley(), (errors_of(run) ** 2).mean(axis=1, keepdims=True)
    ),
}


def peers() -> None:
    market, onset = HOURLY["hourly, bursty"], ONSETS["1h"]
    sets = runs(market, "none", 15), runs(market, "slope 2", 50), runs(market, "shift", 50)
    header(
        "detector", "false alarms per 1,000 days", "slope 2, within 14 days", "fires on the shift"
    )
    for name, alarms in DETECTORS.items():
        quiet, *changed = ([list(alarms(run)) for run in each] for each in sets)
        fired = (
            np.mean([any(onset < day <= onset + limit for day in days) for days in found])
            for found, limit in zip(changed, (14, AFTER), strict=True)
        )
        rate = 1000 * sum(map(len, quiet)) / (len(quiet) * (QUIET - WARM_UP))
        show(name, f"{rate:.2f}", *(f"{share:.0%}" for share in fired))


def real_runs() -> dict[str, Run]:
    return {name: Run(logged(name, *how)) for name, how in REAL.items()}


def years(run: Run) -> float:
    return (run.data.log.stop - run.data.log.start) * run.data.grid.seconds / (365.25 * 86_400)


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


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def speed() -> None:
    Run.of(HOURLY["hourly, bursty"], "slope 2", 0).pages()
    one = Run.of(HOURLY["hourly, bursty"], "none", 0)
    header("work", "CPU seconds")
    for name, alarms in DETECTORS.items():
        show(f"two hourly years: {name}", f"{seconds(lambda find=alarms: list(find(one))):.3f}")
    detector, errors = InvarianceDetector(), errors_of(one).ravel().tolist()
    alone = seconds(lambda: [detector.update(error) for error in errors])
    show("two hourly years: InvarianceDetector, value by value", f"{alone:.3f}")
    noise, *inputs = np.random.default_rng(0).normal(size=(4, 5000, 365))
    names, forecast = tuple(map(str, range(5000))), 30 + np.sum(inputs, axis=0)
    log = ForecastLog(
        names, ("a", "b", "c"), np.arange(366), forecast + noise, forecast, np.array(inputs)
    )
    monitor = Monitor(Grid("day"))
    cost = seconds(lambda: monitor.update(log))
    show(
        f"5,000 series, 365 days, 3 inputs (state: {len(pack(monitor)) / 1e6:.0f} MB)",
        f"{cost:.1f}",
    )


if __name__ == "__main__":
    benchmarks = (hourly, slower, counts, panel, peers, real, speed)
    parts = {part.__name__: part for part in benchmarks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--own", action="store_true", help="judge robustcast's own forecasts")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    with threadpool_limits(1):
        for name in parser.parse_args(namespace=OPTIONS).parts:
            parts[name]()
