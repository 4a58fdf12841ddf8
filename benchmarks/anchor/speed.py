"""Anchor regression beside ivmodels, river and anchorboosting: CPU time on one thread.

pip install -r benchmarks/peers/anchor.txt    # best in an environment of its own
python -m benchmarks.anchor.speed [linear] [online] [boosting] [first]
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from os import environ
from typing import Any

import anchorboosting
import lightgbm
import numpy as np
import polars as pl
from ivmodels.models import anchor_regression
from river import linear_model
from threadpoolctl import threadpool_limits

from benchmarks.places import DATA
from robustcast._utils.arrays import Floats, Integers
from robustcast.estimators.boosting import AnchorBoosting
from robustcast.estimators.linear import AnchorRegression
from robustcast.estimators.river import AnchorRegressor

BIKE = DATA / "bike/hour.csv"
GAMMA = 5


def race(*runners: Callable[[], Any], repeats: int = 3) -> tuple[list[float], list[Any]]:
    """Median CPU seconds and the last results. Runners take turns, so all meet the same load."""
    seconds, results = np.zeros((repeats, len(runners))), [None] * len(runners)
    for repeat in range(repeats):
        for position, run in enumerate(runners):
            start = time.process_time()
            results[position] = run()
            seconds[repeat, position] = time.process_time() - start
    return np.median(seconds, axis=0).tolist(), results


def simulate(n: int, p: int, levels: int) -> tuple[Floats, Floats, Integers]:
    rng = np.random.default_rng(0)
    level, hidden = rng.integers(levels, size=n), rng.normal(size=n)
    X = rng.normal(size=(n, p)) + rng.normal(size=(levels, p))[level] + hidden[:, None]
    signal = X[:, 0] + 2 * np.sin(X[:, 1]) + X[:, 2] * (X[:, 3] > 0)
    return X, signal + 2 * hidden + rng.normal(size=n), level


def compare_linear(name: str, X: Floats, y: Floats, labels: Any) -> None:
    # The peer's dummies are built outside the timing; it needs the first one dropped.
    dummies = (labels[:, None] == np.unique(labels)[1:]).astype(float)
    (ours, theirs), (fit, peer) = race(
        lambda: AnchorRegression(GAMMA).fit(X, y, labels),
        lambda: anchor_regression.AnchorRegression(gamma=GAMMA).fit(X, y, dummies),
    )
    tracemalloc.start()
    AnchorRegression(GAMMA).fit(X, y, labels)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{name}: {ours * 1e3:.1f} ms, ivmodels {theirs * 1e3:.0f} ms, {theirs / ours:.0f}x; "
        f"extra memory {extra / 2**20:.1f} MiB, {extra / X.nbytes:.1%} of X; "
        f"coefficients differ by {np.abs(fit.coef_ - peer.coef_).max():.0e}"
    )


def linear() -> None:
    compare_linear("n = 1,000,000, p = 20, 20 levels", *simulate(1_000_000, 20, 20))
    bike = pl.read_csv(BIKE, try_parse_dates=True)
    weather = bike.select("temp", "atemp", "hum", "windspeed").to_numpy()
    compare_linear(
        "bike, 731 levels", weather, np.sqrt(bike["cnt"].to_numpy()), bike["dteday"].to_numpy()
    )


def online() -> None:
    X, y, level = simulate(30_000, 20, 20)
    names = [f"x{column}" for column in range(20)]
    # Scaled down so that the peer's gradient descent converges.
    rows = [dict(zip(names, row, strict=True)) for row in (X / 4).tolist()]
    stream = list(zip(rows, y.tolist(), level.tolist(), strict=True))

    def ours(predict: bool) -> None:
        model = AnchorRegressor(GAMMA)
        for x, target, label in stream:
            if predict:
                model.predict_one(x)
            model.learn_one(x, target, anchor=label)
        model.predict_one(x)

    def theirs(model: Any, predict: bool) -> None:
        for x, target, _ in stream:
            if predict:
                model.predict_one(x)
            model.learn_one(x, target)

    for predict in (False, True):
        seconds, _ = race(
            partial(ours, predict),
            lambda predict=predict: theirs(linear_model.LinearRegression(), predict),
            lambda predict=predict: theirs(linear_model.BayesianLinearRegression(), predict),
            repeats=5,
        )
        own, descent, bayesian = (len(stream) / spent for spent in seconds)
        print(
            f"{'predict, then learn' if predict else 'learn_one'}: {own:,.0f} rows/s; "
            f"LinearRegression {descent:,.0f} ({own / descent:.2f}x); "
            f"BayesianLinearRegression {bayesian:,.0f} ({own / bayesian:.2f}x)"
        )


def boosting() -> None:
    X, y, level = simulate(200_000, 10, 5)
    settings = {"max_depth": 3, "num_threads": 1, "verbosity": -1}
    (ours, theirs, plain, sampled), models = race(
        lambda: AnchorBoosting(GAMMA, n_jobs=1).fit(X, y, level),
        lambda: anchorboosting.AnchorBooster(GAMMA, **settings).fit(X, y, Z=level),
        lambda: lightgbm.train(settings, lightgbm.Dataset(X, y), 100),
        lambda: lightgbm.train(
            {**settings, "subsample_for_bin": 30_000}, lightgbm.Dataset(X, y), 100
        ),
        repeats=9,
    )
    losses = []
    for model in models:
        residual = y - model.predict(X)
        means = (np.bincount(level, residual) / np.bincount(level))[level]
        losses.append(np.mean(residual**2) + (GAMMA - 1) * np.mean(means**2))
    print(
        f"boosting: {ours:.2f} s; anchorboosting {theirs:.2f} s ({theirs / ours:.2f}x); "
        f"plain LightGBM {plain:.2f} s (ours {ours / plain - 1:+.0%}); "
        f"placing bins from 30,000 rows as we do, {sampled:.2f} s ({ours / sampled - 1:+.0%}); "
        f"anchor losses {', '.join(f'{loss:.4f}' for loss in losses)}"
    )


def first() -> None:
    """A new process's first call, after imports: with an empty kernel cache, then a filled one."""
    calls = {
        "linear": ("AnchorRegression", "m.fit(X, X[:, 0], np.arange(500) % 5)"),
        "river": ("AnchorRegressor", "m.learn_one({0: 1.0}, 1.0); m.predict_one({})"),
        "boosting": ("AnchorBoosting", "m.fit(X, X[:, 0], np.arange(500) % 5)"),
    }
    for module, (name, call) in calls.items():
        code = (
            f"import time, numpy as np; from robustcast.estimators.{module} import {name}; "
            f"m = {name}(); X = np.random.default_rng(0).normal(size=(500, 3)); "
            f"start = time.process_time(); {call}; print(time.process_time() - start)"
        )
        with tempfile.TemporaryDirectory() as cache:
            variables = {**environ, "NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
            cold, cached = (
                float(subprocess.check_output([sys.executable, "-c", code], env=variables))
                for _ in range(2)
            )
        print(f"first call of {name}: {cold:.3f} s compiling, {cached:.3f} s cached")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (linear, online, boosting, first)}
    with threadpool_limits(1):
        for chosen in sys.argv[1:] or parts:
            parts[chosen]()
