"""A new feature version, with its moments rebuilt from a bounded window of rows."""

from dataclasses import replace

import numpy as np

from robustcast.core.arrays import Floats, Integers
from robustcast.forecasting.features import Features
from robustcast.forecasting.panel import Rows
from robustcast.forecasting.regression import Regression, Stakes
from robustcast.forecasting.sampling import blocks_at_once, rows_per_target
from robustcast.forecasting.search import Search
from robustcast.forecasting.seasons import SEASONS_READ
from robustcast.forecasting.timetable import Timetable
from robustcast.forecasting.trees import TreeRows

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

    asks = timetable.lesson(panel, range(first, age), per_target)[1].asks
    count = min(len(asks.targets), max(200, _ROWS_PER_FREEZE // len(panel.series)))
    sample = np.sort(np.random.default_rng(0).choice(len(asks.targets), count, replace=False))
    features = Features.frozen(panel, asks.take(sample), powers, settings)
    young = not rhythm.intraday and age < SEASONS_READ * rhythm.per_season
    regression = Regression.begin(
        replace(features.version, young=young), per_target, len(series), rhythm, settings
    )

    served, starts, entries = timetable.age(stop - timetable.horizon), [], []
    tree_rows = TreeRows.wanted(settings.method, len(asks.targets) * len(panel.series), rhythm)
    at_once = min(128, blocks_at_once(len(panel.series) * rhythm.per_block * per_target))
    done = first
    while done < age:
        # Early fits weigh the next rows badly, so the steps begin small.
        ages = range(done, min(age, done + min(max(16, (done - first) // 2), at_once)))
        edges, lesson, blocks = timetable.lesson(panel, ages, per_target, served)
        designs = features.designs(lesson.asks)
        stakes = Stakes.of(features, lesson, designs, thinning)
        coefs = regression.learn(features, lesson, designs, stakes, blocks, search)
        regression.renew_judge(coefs[-1])
        starts.append(edges[1:][blocks.refit])
        entries.append(coefs[blocks.refit])
        if tree_rows:
            tree_rows.add(designs[0], stakes.rows, panel.periods[lesson.asks.targets])
        done = ages.stop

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
