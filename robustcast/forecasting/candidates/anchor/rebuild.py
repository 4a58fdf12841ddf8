"""A new feature version, with its moments rebuilt from a bounded window of rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.candidates.anchor.batch import Batch, together
from robustcast.forecasting.candidates.anchor.regression import Regression
from robustcast.forecasting.candidates.anchor.search import Search
from robustcast.forecasting.candidates.anchor.trees import TreeRows
from robustcast.forecasting.data.panel import Rows
from robustcast.forecasting.features.design import Features
from robustcast.forecasting.features.seasons import SEASONS_READ
from robustcast.forecasting.training.sampling import blocks_at_once, rows_per_target, sample_rows
from robustcast.forecasting.training.schedule import Timetable

_ROWS_PER_REBUILD = 300_000
_LEAST_SERIES = 100
_ROWS_PER_FREEZE = 20_000


def rebuild(
    rows: Rows,
    series: tuple[str, ...],
    age: int,
    timetable: Timetable,
    powers: tuple[float, ...],
    search: Search,
) -> tuple[Regression, Integers, Floats]:
    """Return the regression, and the starts and coefficients of its fits of the last horizon."""
    rhythm, settings = timetable.rhythm, timetable.settings
    first, stop = max(0, age - timetable.window), timetable.edge(age)
    per_target = rows_per_target(timetable.horizon, rhythm.intraday, len(series))
    # A sample of a large cohort's series pins its few coefficients down as well as all do.
    affordable = _ROWS_PER_REBUILD // ((age - first) * rhythm.per_block * max(per_target, 3))
    thinning = -(-len(series) // max(_LEAST_SERIES, affordable))
    panel = timetable.panel(rows, series[::thinning], first, stop)

    edges = timetable.edges(range(first, age))
    asks = sample_rows(edges, panel.start, timetable.horizon, per_target, rhythm.intraday).asks
    count = min(len(asks.targets), max(200, _ROWS_PER_FREEZE // len(panel.series)))
    sample = np.sort(np.random.default_rng(0).choice(len(asks.targets), count, replace=False))
    features = Features.frozen(panel, asks.take(sample), powers, settings)
    young = not rhythm.intraday and age < SEASONS_READ * rhythm.per_season
    regression = Regression.begin(
        replace(features.version, young=young), per_target, len(series), rhythm, settings
    )

    served, starts, entries = timetable.age(stop - timetable.horizon), [], []
    tree_rows = TreeRows.wanted(settings.method, len(asks.targets) * len(panel.series), features)
    per_block = len(panel.series) * rhythm.per_block * per_target
    for ages, steps in together(_steps(first, age, blocks_at_once(per_block)), per_block):
        batch = Batch.of(features, timetable, ages, per_target, thinning)
        for step in map(batch.part, steps):
            blocks = step.blocks(served)
            coefs = regression.learn(step, blocks, search)
            regression.renew_judge(coefs[-1])
            starts.append(step.edges[1:][blocks.refit])
            entries.append(coefs[blocks.refit])
        if tree_rows:
            tree_rows.add(batch, regression.judge)

    if tree_rows:
        trees = tree_rows.fit(entries[-1][-1, 0], search.gamma)
        regression.version = replace(regression.version, trees=trees)
    if thinning > 1:
        # What is kept by series is the sample's. The next panel gives all series their scales.
        views = tuple(replace(view, scales=np.zeros(0)) for view in regression.version.views)
        regression.version = replace(regression.version, views=views)
        for chain in regression.chains:
            chain.pooled.drop_open_levels()
    return regression, np.concatenate(starts), np.concatenate(entries)


def _steps(first: int, age: int, longest: int) -> Iterator[range]:
    """Early fits weigh the next rows badly, so the steps begin small."""
    done = first
    while done < age:
        stop = min(age, done + min(max(16, (done - first) // 2), 128, longest))
        yield range(done, stop)
        done = stop
