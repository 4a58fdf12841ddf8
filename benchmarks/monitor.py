"""The monitor beside river's ADWIN and Page–Hinkley and a repeated Chow test.

python -m benchmarks.monitor [peers] [varied] [panel] [hourly_panel] [recovery] [real] [speed]

Every detector reads the forward errors of the default forecaster.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from river import drift
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.monitor_oracle import oracle_delays
from benchmarks.monitor_streams import REAL, START, World, forward_scores
from robustcast._utils.arrays import Floats
from robustcast._utils.packing import pack
from robustcast.monitoring.detector import InvarianceDetector
from robustcast.monitoring.monitor import Monitor
from robustcast.monitoring.report import Incident
from robustcast.tables.grid import DAY
from robustcast.tables.table import TIME, Table

WARM_UP, BREAK, AFTER, CAUGHT = 60, 240, 30, 14
FIRST_SEED = 1000
WORLDS = {
    "around zero, independent inputs": World(level=0, noise=2.4, input_memory=0),
    "AR(1) 0.95, t3": World(noise_memory=0.95, freedom=3),
    "lasting volatility, yearly season": World(volatility_memory=0.9, season=1.5),
    "little noise, slow inputs": World(noise=0.5, input_memory=0.98),
    "15-minute rows": World("15m", noise_memory=0.95, input_memory=0.97),
}
DAILY = World("1d", noise=0.5, noise_memory=0.5, input_memory=0.5)
# Each stream, the block of its break, and the length of a quiet run.
SINGLE_ROWS = {
    "daily": (DAILY, BREAK, 730),
    "daily: slow inputs, lasting volatility": (
        replace(DAILY, input_memory=0.95, noise_memory=0.8, volatility_memory=0.9, season=1.5),
        BREAK,
        730,
    ),
    "daily: weekends, inputs far from zero": (replace(DAILY, weekend=3, input_level=5), BREAK, 730),
    "weekly": (replace(DAILY, step="1w", noise_memory=0.3, input_memory=0.7), 156, 520),
    "monthly: a peak in December": (replace(DAILY, step="1mo", noise_memory=0.3, peak=4), 96, 360),
}
# A marginal break is twice the noise for each standard deviation of x0, and a clear one six times.
RISES = {"marginal": 1.0, "clear": 3.0}


@dataclass
class Run:
    table: Table
    horizon: int

    @classmethod
    def of(cls, world: World, seed: int, change: str, blocks: int = 0, at: int = BREAK) -> "Run":
        table = world.table(FIRST_SEED + seed, blocks or at + AFTER, change, at)
        return cls(table, world.pace.horizon)

    def __post_init__(self) -> None:
        self.scores = forward_scores(self.table, self.horizon)
        self.monitor = Monitor(self.table.grid, target=self.table.columns.target)

    @cached_property
    def incidents(self) -> list[Incident]:
        reports = (self.monitor.update(batch) for batch in self.scores)
        return list({one.key: one for report in reports for one in report.incidents}.values())

    def pages(self, since: int = WARM_UP) -> list[Incident]:
        return [one for one in self.incidents if one.pages and self.block(one) >= since]

    def block(self, incident: Incident) -> int:
        grid = self.table.grid
        periods = grid.period_of(incident.opened) - grid.period_of(START)
        return periods // self.monitor.relation.rows_per_block

    def as_sent(self, page: Incident) -> Incident:
        """A page on single rows as it was first raised, before any review."""
        known = replace(self.table, frame=self.table.frame.filter(pl.col(TIME) <= page.opened))
        return next(one for one in Run(known, self.horizon).incidents if one.key == page.key)

    def alarms(self) -> list[int]:
        return [self.block(page) for page in self.pages()]

    def by_day(self, name: str) -> Floats:
        """One hourly series' values as (..., day, hour). The first day has no forecast."""
        values = np.concatenate([getattr(batch, name)[..., 0, :] for batch in self.scores], -1)
        days = values.reshape(*values.shape[:-1], -1, 24)
        return np.concatenate([np.zeros_like(days[..., :1, :]), np.nan_to_num(days)], axis=-2)

    def errors(self) -> Floats:
        """Scaled to unit variance, which suits river's default settings."""
        errors = self.by_day("actual") - self.by_day("forecast")
        return errors / errors[WARM_UP // 2 : WARM_UP].std()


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
    "robustcast": Run.alarms,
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


def delays(alarms: list[list[int]], at: int = BREAK) -> Floats:
    return np.array([min((a - at for a in run if a >= at), default=np.inf) for run in alarms])


def caught(alarms: list[list[int]]) -> str:
    return in_time(delays(alarms))


def in_time(found: Floats) -> str:
    return f"{np.mean(found < CAUGHT):.0%} ({np.median(found):g})".replace("inf", f"over {AFTER}")


def oracle(world: World, change: str, run: Run) -> str:
    """At the budget that this run's monitor has."""
    budget = run.monitor.settings.run_length(run.table.grid.seconds / DAY)
    return in_time(oracle_delays(world, change, budget, AFTER))


def fired(alarms: list[list[int]], at: int = BREAK) -> str:
    return f"{np.mean(delays(alarms, at) < AFTER):.0%}"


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
    single_rows(2 * count)


def single_rows(count: int) -> None:
    breaks = [(f"{size} slope", "slope", rise) for size, rise in RISES.items()]
    breaks += [("level", "level", 1), ("noise", "noise", 1)]
    rows = []
    header(
        "stream",
        "break",
        "caught in 14 blocks (median delay)",
        "oracle",
        "cause in the page",
        "cause after review",
    )
    for name, (world, at, length) in SINGLE_ROWS.items():
        for label, change, rise in breaks:
            broken = replace(world, rise=rise)
            runs = [Run.of(broken, seed, change, at=at) for seed in range(count)]
            firsts = [page for run in runs for page in run.pages(at)[:1]]
            found = in_time(delays([run.alarms() for run in runs], at))
            sent = [run.as_sent(page) for run in runs for page in run.pages(at)[:1]]
            causes = blamed(sent, change), blamed(firsts, change)
            bound = "" if change == "noise" else oracle(broken, change, runs[0])
            show(name, label, found, bound, *causes)
        quiet = [Run.of(world, seed, "none", length).alarms() for seed in range(count)]
        shifted = [Run.of(world, seed, "shift", at=at).alarms() for seed in range(count)]
        rows.append((name, false_rate(quiet, length), fired(shifted, at)))
    header("stream", "false pages per 1,000 blocks", "page in the 30 blocks after a shift")
    for row in rows:
        show(*row)


def blamed(pages: list[Incident], change: str) -> str:
    """How many pages give the true cause: x0 first, or no variable for the level or the noise."""
    kind = "risk_high" if change == "noise" else "invariance_rejected"
    cause = (kind, ("x0",) if change == "slope" else ())
    return f"{sum((page.kind, page.variables[:1]) == cause for page in pages)} of {len(pages)}"


def panel() -> None:
    header("1,000 series", "false pages", "blocks", "five broken series", "oracle", "named")
    for name, onset in (("daily", 700), ("weekly", 260), ("monthly: a peak in December", 120)):
        for number, (size, rise) in enumerate(RISES.items()):
            world = replace(SINGLE_ROWS[name][0], rise=rise)
            among_many(f"{name}, {size}", world, onset, range(3 * number, 3 * number + 3))


def hourly_panel() -> None:
    header("1,000 series", "false pages", "blocks", "five broken series", "oracle", "named")
    among_many("hourly", World(), 700, range(2))


def among_many(name: str, world: World, onset: int, seeds: range) -> None:
    world = replace(world, series=1000, broken=5)
    false, found, firsts = 0, [], []
    for seed in seeds:
        run = Run.of(world, seed, "slope", at=onset)
        false += sum(block < onset for block in run.alarms())
        for series in range(world.broken):
            own = [page for page in run.pages(onset) if f"s{series}" in page.series][:1]
            found.append(run.block(own[0]) - onset if own else np.inf)
            firsts += own
    bound = oracle(world, "slope", run) if world.pace.rows == 1 else ""
    watched = len(seeds) * (onset - WARM_UP)
    show(name, false, watched, in_time(np.array(found)), bound, blamed(firsts, "slope"))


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
    many = Run.of(replace(DAILY, series=5000), 0, "none", 1095)
    cost = seconds(many.pages)
    size = len(pack(many.monitor)) / 1e6
    show(f"5,000 series, 1,095 days, 3 inputs (state: {size:.0f} MB)", f"{cost:.1f}")


if __name__ == "__main__":
    benchmarks = (peers, varied, panel, hourly_panel, recovery, real, speed)
    parts = {part.__name__: part for part in benchmarks}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
