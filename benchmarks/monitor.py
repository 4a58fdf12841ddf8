"""The monitor beside river's ADWIN and Page–Hinkley and a repeated Chow test.

python -m benchmarks.monitor [peers] [varied] [panel] [recovery] [real] [speed]

Every detector reads the forward errors of the default forecaster.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from river import drift
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.monitor_streams import REAL, START, World, forward_scores
from robustcast.core.arrays import Floats
from robustcast.core.packing import pack
from robustcast.monitoring.detector import InvarianceDetector
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast.tables.table import Table

WARM_UP, BREAK, AFTER, CAUGHT = 60, 240, 30, 14
FIRST_SEED = 1000
WORLDS = {
    "around zero, independent inputs": World(level=0, noise=2.4, input_memory=0),
    "AR(1) 0.95, t3": World(noise_memory=0.95, freedom=3),
    "lasting volatility, yearly season": World(volatility_memory=0.9, season=1.5),
    "little noise, slow inputs": World(noise=0.5, input_memory=0.98),
    "15-minute rows": World(rows_per_day=96, noise_memory=0.95, input_memory=0.97),
    "daily rows": World(rows_per_day=1, noise=0.5, noise_memory=0.5, input_memory=0.5),
}


@dataclass
class Run:
    table: Table
    horizon: int

    @classmethod
    def of(cls, world: World, seed: int, change: str, days: int = BREAK + AFTER) -> "Run":
        table = world.table(FIRST_SEED + seed, days, change, BREAK)
        return cls(table, world.rows_per_day if world.rows_per_day > 1 else 7)

    def __post_init__(self) -> None:
        self.scores = forward_scores(self.table, self.horizon)
        self.monitor = Monitor(self.table.grid, target=self.table.columns.target)

    @cached_property
    def incidents(self) -> list[Incident]:
        reports = (self.monitor.update(batch) for batch in self.scores)
        return list({one.key: one for report in reports for one in report.incidents}.values())

    def pages(self, since: int = WARM_UP) -> list[Incident]:
        return [one for one in self.incidents if one.pages and day(one) >= since]

    def by_day(self, name: str) -> Floats:
        """One hourly series' values as (..., day, hour). The first day has no forecast."""
        values = np.concatenate([getattr(batch, name)[..., 0, :] for batch in self.scores], -1)
        days = values.reshape(*values.shape[:-1], -1, 24)
        return np.concatenate([np.zeros_like(days[..., :1, :]), np.nan_to_num(days)], axis=-2)

    def errors(self) -> Floats:
        """Scaled to unit variance, which suits river's default settings."""
        errors = self.by_day("actual") - self.by_day("forecast")
        return errors / errors[WARM_UP // 2 : WARM_UP].std()


def day(incident: Incident) -> int:
    return (incident.opened - START).days


def river_alarms(detector: drift.ADWIN | drift.PageHinkley, values: Floats) -> list[int]:
    days = set()
    for number, row in enumerate(values[WARM_UP // 2 :].tolist(), WARM_UP // 2):
        for value in row:
            detector.update(value)
            if detector.drift_detected:
                days.add(number)
    return sorted(days)


def chow_alarms(run: Run) -> list[int]:
    """Each day against the 60 before it, at 1%."""
    errors = run.errors()
    design = np.dstack([np.ones_like(errors), *run.by_day("inputs")])

    def rss(first: int, end: int) -> float:
        rows = design[first:end].reshape(-1, design.shape[-1])
        return float(np.linalg.lstsq(rows, errors[first:end].ravel())[1][0])

    freedom = 60 * 24 - design.shape[-1]
    bar = 1 + stats.f.isf(0.01, 24, freedom) * 24 / freedom
    return [d for d in range(61, len(errors)) if rss(d - 60, d + 1) > bar * rss(d - 60, d)]


DETECTORS: dict[str, Callable[[Run], list[int]]] = {
    "robustcast": lambda run: [day(page) for page in run.pages()],
    "Chow, daily at 1%": chow_alarms,
    "ADWIN on squared errors": lambda run: river_alarms(drift.ADWIN(), run.errors() ** 2),
    "Page–Hinkley on daily MSE": lambda run: river_alarms(
        drift.PageHinkley(), (run.errors() ** 2).mean(axis=1, keepdims=True)
    ),
}


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


def false_rate(alarms: list[list[int]], days: int) -> str:
    count = sum(alarm >= WARM_UP for run in alarms for alarm in run)
    return f"{1000 * count / (len(alarms) * (days - WARM_UP)):.2f}"


def delays(alarms: list[list[int]]) -> Floats:
    return np.array([min((a - BREAK for a in run if a >= BREAK), default=np.inf) for run in alarms])


def caught(alarms: list[list[int]]) -> str:
    median = np.median(delays(alarms))
    return f"{np.mean(delays(alarms) < CAUGHT):.0%} ({median:g})".replace("inf", f"over {AFTER}")


def fired(alarms: list[list[int]]) -> str:
    return f"{np.mean(delays(alarms) < AFTER):.0%}"


def named(runs: list[Run]) -> str:
    firsts = [[page.variables[:1] for page in run.pages(BREAK)][:1] for run in runs]
    return f"{np.mean([first == [('x0',)] for first in firsts]):.0%}"


def peers() -> None:
    quiet = [Run.of(World(), seed, "none", 730) for seed in range(40)]
    broken = [Run.of(World(), seed, "slope") for seed in range(100)]
    shifted = [Run.of(World(), seed, "shift") for seed in range(100)]
    header("detector", "false alarms per 1,000 days", "slope 1 to 2", "fires on the shift")
    for name, alarms in DETECTORS.items():
        found = [[alarms(run) for run in runs] for runs in (quiet, broken, shifted)]
        show(name, false_rate(found[0], 730), caught(found[1]), fired(found[2]))
    print(f"\nThe right variable was named first in {named(broken)} of runs.")


def varied(count: int = 16) -> None:
    pages = DETECTORS["robustcast"]
    header("stream", "false pages per 1,000 days", "slope 1 to 2", "named", "page on the shift")
    for name, world in WORLDS.items():
        quiet = [pages(Run.of(world, seed, "none", 730)) for seed in range(count // 2)]
        broken = [Run.of(world, seed, "slope") for seed in range(count)]
        shifted = [pages(Run.of(world, seed, "shift")) for seed in range(count)]
        found = caught([pages(run) for run in broken])
        show(name, false_rate(quiet, 730), found, named(broken), fired(shifted))
    header("break", "caught in 14 days (median delay)", "pages per break")
    for change in ("slope lost", "slope ramp", "level", "noise"):
        runs = [Run.of(World(), seed, change, BREAK + 90) for seed in range(count)]
        each = np.mean([len(run.pages(BREAK)) for run in runs])
        show(change, caught([pages(run) for run in runs]), f"{each:.2f}")


def panel() -> None:
    header("1,000 series", "false pages", "days", "five broken series' delays", "named")
    daily = WORLDS["daily rows"]
    for name, world, count in (("hourly", World(), 2), ("daily", daily, 3)):
        false, found, right = 0, [], []
        for seed in range(count):
            days, onset = 730, 700
            table = replace(world, series=1000, broken=5).table(seed, days, "slope", onset)
            pages = Run(table, 24 if name == "hourly" else 7).pages()
            false += sum(day(page) < onset for page in pages)
            for series in range(5):
                own = [page for page in pages if day(page) >= onset and f"s{series}" in page.series]
                found.append(day(own[0]) - onset if own else np.inf)
                right += [page.variables[:1] == ("x0",) for page in own[:1]]
        spread = f"median {np.median(found):g}, {np.mean(np.array(found) < CAUGHT):.0%} in 14 days"
        show(name, false, count * (onset - WARM_UP), spread, f"{sum(right)} of {len(right)}")


def recovery() -> None:
    """The forecast's MSE after a break, over that of the same stream without one."""
    spans = [(0, 3), (3, 7), (7, 14), (14, 28), (28, 56), (56, 90)]
    header("break", *(f"days {first + 1}–{end}" for first, end in spans))

    def risks(change: str) -> Floats:
        runs = (Run.of(World(), seed, change, BREAK + 90) for seed in range(20))
        errors = np.array([run.by_day("actual") - run.by_day("forecast") for run in runs])
        return np.array([(errors[:, BREAK + a : BREAK + b] ** 2).mean() for a, b in spans])

    unbroken = risks("none")
    for change in ("slope", "level", "shift"):
        show(change, *(f"{ratio:.2f}" for ratio in risks(change) / unbroken))


def real() -> None:
    header("stream", "pages a year (worst)", "alerts a year (worst)", "recorded")
    events = {
        "bike": [("2011-08-27", "2011-08-28"), ("2012-10-29", "2012-10-30")],
        "metro": [("2016-07-01", "2016-07-31")],
        "FRED": [("2020-03-01", "2020-06-01")],
        "ansett": [("1989-08-01", "1989-12-31")],
    }
    for name, (load, horizon) in REAL.items():
        run = Run(load(), horizon)
        years = (run.scores[-1].edges[-1] - run.scores[0].edges[0]) * run.table.grid.seconds
        years /= 365.25 * 86_400
        rates = []
        for group in ([one for one in run.incidents if one.pages], run.incidents):
            worst = max(Counter(one.opened.year for one in group).values(), default=0)
            rates.append(f"{len(group) / years:.1f} ({worst})")
        spans = next((spans for key, spans in events.items() if name.startswith(key)), [])
        recorded = [
            f"{one.kind} {one.opened.date()}" + f" ({len(one.series)} series)" * (name == "ansett")
            for one in run.incidents
            if any(first <= str(one.opened.date()) <= last for first, last in spans)
        ]
        show(name, *rates, ", ".join(recorded))


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def speed() -> None:
    Run.of(World(), 0, "slope").pages()
    one = Run.of(World(), 0, "slope", 730)
    header("work", "CPU seconds")
    for name, alarms in DETECTORS.items():
        show(f"two hourly years: {name}", f"{seconds(alarms, one):.3f}")
    detector, errors = InvarianceDetector(), one.errors().ravel().tolist()
    alone = seconds(lambda: [detector.update(error) for error in errors])
    show("two hourly years: InvarianceDetector, value by value", f"{alone:.3f}")
    many = Run.of(replace(WORLDS["daily rows"], series=5000), 0, "none", 1095)
    cost = seconds(many.pages)
    size = len(pack(many.monitor)) / 1e6
    show(f"5,000 series, 1,095 days, 3 inputs (state: {size:.0f} MB)", f"{cost:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, varied, panel, recovery, real, speed)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
