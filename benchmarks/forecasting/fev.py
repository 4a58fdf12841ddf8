"""Sixteen tasks of fev-bench, beside its published scores, on one thread.

    python -m benchmarks.forecasting.fev [--pretrained amazon/chronos-2] [TASK...]

Figures are ratios to Chronos-2's, so below 1 is better. Each task is one stream.
"""

import argparse
import json

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import robustcast as rc
from benchmarks.forecasting import tasks
from benchmarks.places import DATA
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast.tables.tidy import tidy

LEVELS = tuple(k / 10 for k in range(1, 10))
LEADER = "TimeRSI-1.5"


def specifications():
    return json.loads((DATA / "fev/tasks.json").read_text())


def load(name):
    """The task, and the target that each of its series belongs to."""
    spec = specifications()[name]
    frame = pl.read_parquet(DATA / "fev" / spec["file"])
    columns = rc.Columns(("time",), "y", ("series",), tuple(spec["known"]), tuple(spec["past"]))
    table = tidy(frame, columns)
    origins = np.array([table.grid.period_of(origin) for origin in spec["origins"]])
    targets = frame.select(
        "series", target="s_target" if "s_target" in frame.columns else pl.lit("")
    )
    return tasks.Task(
        name, table, spec["horizon"], origins, spec["seasonality"], 0
    ), targets.unique()


def scored(task, targets, forecasts):
    """MASE and SQL of a frame with `series`, `origin`, `time` and a column for each level.

    A cell with an actual value and no forecast counts as a forecast of the series' last value.
    """
    frame = cells(task).join(forecasts, ["series", "origin", "time"], "left")
    frame = frame.join(targets, "series").join(tasks.scales(task), ["series", "origin"])
    misses = {
        level: (pl.col("truth") - pl.coalesce(f"q_{level}", "last")) / pl.col("scale")
        for level in LEVELS
    }
    losses = [2 * pl.max_horizontal(q * miss, (q - 1) * miss) for q, miss in misses.items()]
    frame = frame.with_columns(MASE=misses[0.5].abs(), SQL=pl.mean_horizontal(losses))
    means = pl.mean("MASE", "SQL")
    by_target = frame.group_by("origin", "target").agg(means)
    return np.array(by_target.group_by("origin").agg(means).select(means).row(0))


def cells(task):
    """Each actual value that is forecast, as `truth`, with the `last` one before its origin."""
    rows = task.table.frame.select(series=SERIES, time=TIME, truth=TARGET)
    rows = rows.with_columns(period=task.table.periods()).drop_nulls("truth")
    windows = []
    for origin in task.origins.tolist():
        past = rows.filter(pl.col("period") < origin).group_by("series").agg(last=pl.last("truth"))
        ahead = rows.filter(pl.col("period").is_between(origin, origin + task.horizon - 1))
        windows.append(ahead.join(past, "series").with_columns(origin=task.table.grid.time(origin)))
    return pl.concat(windows)


def check_scorer(task, targets, published):
    """The naive forecast must get its published score."""
    naive = cells(task).select("series", "origin", "time", **{f"q_{q}": "last" for q in LEVELS})
    mase = scored(task, targets, naive)[0]
    if abs(mase / published - 1) > 1e-3:
        raise SystemExit(f"{task.name}: the naive MASE is {mase}, and not {published}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pretrained")
    given, rows, losers = parser.parse_args(), [], []
    print(f"| task | MASE | SQL | {LEADER}'s SQL | in 80% | CPU s | lose by half | worst series |")
    for name in given.names or specifications():
        (task, targets), published = load(name), specifications()[name]["published"]
        check_scorer(task, targets, published["Naive"]["MASE"])
        result, cpu = tasks.ours(task, quantiles=LEVELS, pretrained=given.pretrained)
        bar = np.array([published["Chronos-2"][figure] for figure in ("MASE", "SQL")])
        ours = scored(task, targets, result.forecasts) / bar
        rows.append([*ours, published[LEADER]["SQL"] / bar[1]])
        losers.append(tasks.against_naive(result.forecasts))
        figures = " | ".join(f"{ratio:.3f}" for ratio in rows[-1])
        worst = tasks.worst_series(losers[-1])
        print(
            f"| {name} | {figures} | {result.coverage[80]:.0%} | {cpu:.1f} | {worst} |", flush=True
        )
    means = " | ".join(f"{ratio:.3f}" for ratio in np.exp(np.log(rows).mean(axis=0)))
    print(f"| geometric mean | {means} | | | {tasks.worst_series(pl.concat(losers))} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
